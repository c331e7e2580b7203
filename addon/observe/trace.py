"""The facts about one call, for its log line, the metrics, its spans and its record."""

import random
import time
from dataclasses import dataclass, field

from ...providers.core.errors import ApiError
from ...providers.core.events import Usage
from ...providers.core.jsonio import Json, without_none
from ...providers.core.steps import Origin

CALLER_LEFT = 499  # nginx's status for that
UPGRADE_REQUIRED = 426  # no failure: the app repeats its call over HTTP
FORWARDED = "(passed on)"  # in place of a provider's name; records and metrics have it so
_MAX_CHANGED_NAMES = 48


def milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 10_000) / 10


def _new_id() -> str:
    return "req_" + random.randbytes(12).hex()  # it is no secret, and this needs no system call


def outcome_of_status(status: int) -> str:
    if status < 400:
        return "ok"
    if status == 429:
        return "rate_limited"
    return "client_error" if status < 500 else "server_error"


def outcome_of_error(error: ApiError) -> str:
    """One of a fixed set of words, as it labels a metric."""
    if error.code == "upstream_timeout":
        return "timeout"
    if error.code == "upstream_unreachable":
        return "unreachable"
    return outcome_of_status(error.status) if error.upstream else "not_sent"


@dataclass(slots=True, kw_only=True)
class AttemptTrace:
    route: str
    provider: str
    type: str  # of the provider
    origin: Origin
    model: str
    began: float  # in seconds since the call began, like `ended`
    ended: float = 0
    outcome: str = ""  # empty while it runs
    error_status: int | None = None


@dataclass(slots=True)
class Trace:
    id: str = field(default_factory=_new_id)
    began: float = field(default_factory=time.monotonic)
    endpoint: str = "other"
    caller: str | None = None  # the name of its key
    conversation: str | None = None
    asked: str | None = None  # the caller's name for the model
    route: str | None = None
    provider: str | None = None
    model: str | None = None
    status: int = CALLER_LEFT
    first_token: float | None = None
    duration: float = 0
    attempts: int = 0
    history: list[AttemptTrace] = field(default_factory=list[AttemptTrace])
    usage: Usage | None = None
    usage_is_estimate: bool = False  # the provider gave no count, or the call ended before it came
    earlier_tokens: int = 0  # billed for attempts that failed
    cost: float | None = None  # in dollars, of all attempts; None if the price or the usage is unknown
    finish_reason: str | None = None
    changed: dict[str, str] = field(default_factory=dict[str, str])
    warnings: list[str] | None = None
    error: str | None = None
    error_status: int | None = None  # differs from `status` when a stream broke
    prompt: str | None = None

    def elapsed(self) -> float:
        return time.monotonic() - self.began

    def fields(self) -> Json:
        usage = self.usage
        return without_none(
            {
                "endpoint": self.endpoint,
                "status": self.status,
                "asked": self.asked,
                "route": self.route,
                "provider": self.provider,
                "model": self.model,
                "ttft_ms": milliseconds(self.first_token),
                "total_ms": milliseconds(self.duration),
                "prompt_tokens": usage and usage.prompt,
                "completion_tokens": usage and usage.completion,
                "cached_tokens": usage and usage.cached,
                "cache_write_tokens": usage and usage.cache_write,
                "usage_is_estimate": self.usage_is_estimate or None,
                "cost": self.cost,
                "finish_reason": self.finish_reason,
                "attempts": self.attempts,
                "id": self.id,
                "caller": self.caller,
                "conversation": self.conversation,
                "changed": list(self.changed)[:_MAX_CHANGED_NAMES] if self.changed else None,
                "warnings": self.warnings or None,
                "error": self.error,
                "prompt": self.prompt,
            }
        )

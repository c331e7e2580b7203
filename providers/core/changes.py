"""Keeps track of the request fields that were dropped or altered."""

from urllib.parse import quote

from .errors import ApiError
from .jsonio import Json

# OpenAI's defaults. Dropping a field that has its default changes nothing, so it is not reported.
_DEFAULT_VALUES: Json = {
    "n": 1,
    "best_of": 1,
    "temperature": 1,
    "top_p": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "logprobs": False,
    "top_logprobs": 0,
    "logit_bias": {},
    "store": False,
    "modalities": ["text"],
    "service_tier": "auto",
    "verbosity": "medium",
}
# These label a request for its sender's own records, and cannot affect the answer.
_BOOKKEEPING = frozenset(
    {"client_metadata", "metadata", "prompt_cache_key", "prompt_cache_retention", "safety_identifier", "user"}
)
_MAX_FIELDS = 256  # unknown fields are named by the caller
_MAX_REASON_LENGTH = 500
_MAX_NAMES_IN_HEADER = 48


class Changes:
    """The reason for each changed field, by the field's name."""

    def __init__(self, strict: bool = False, earlier: "Changes | None" = None) -> None:
        self.strict = strict
        self.reasons: dict[str, str] = dict(earlier.reasons) if earlier else {}
        self.lost: set[str] = set(earlier.lost) if earlier else set()  # the fields that were dropped, also in part
        self.lacking: set[str] = set()  # those that lost media or a hosted tool, which another model might have
        self.callers_names: dict[str, str] = {}  # of the fields that the caller's API names differently from chat

    def note(self, name: str, reason: str) -> None:
        """Report a change. A strict route refuses the request instead."""
        if self.strict:
            name = self.callers_names.get(name, name)
            message = f"{name}: {reason}. The route is strict, so the request is refused instead."
            raise ApiError(400, message, param=name, code="unsupported_parameter")
        self.inform(name, reason)

    def inform(self, name: str, reason: str) -> None:
        """Report a change that a strict route allows, such as one that the caller or the route asked for."""
        name = self.callers_names.get(name, name)
        if len(self.reasons) >= _MAX_FIELDS and name not in self.reasons:
            return
        known = self.reasons.setdefault(name, reason)
        if reason not in known and len(known) < _MAX_REASON_LENGTH:
            self.reasons[name] = f"{known}; {reason}"

    def lose(self, name: str, reason: str) -> None:
        """`note`, for a change that drops something."""
        self.note(name, reason)
        self.lost.add(self.callers_names.get(name, name))

    def lack(self, name: str, reason: str) -> None:
        """`lose`, for media or a hosted tool that the model lacks."""
        self.lose(name, reason)
        self.lacking.add(self.callers_names.get(name, name))

    def omit(self, name: str, reason: str) -> None:
        """`inform`, for a change that drops something."""
        self.inform(name, reason)
        self.lost.add(self.callers_names.get(name, name))

    def go_back_to(self, reasons: dict[str, str]) -> None:
        self.reasons = dict(reasons)
        self.lost &= reasons.keys()
        self.lacking &= reasons.keys()

    def drop(self, fields: Json, reason: str = "the provider has no such setting") -> None:
        for name, value in fields.items():
            if name not in _BOOKKEEPING and value != _DEFAULT_VALUES.get(name):
                self.lose(name, f"dropped: {reason}")

    def header(self) -> str:
        # Unknown fields are named by the caller, so the names are escaped and the header is bounded.
        names = [quote(name[:64], safe="[]") for name in self.reasons]
        if len(names) > _MAX_NAMES_IN_HEADER:
            names = [*names[:_MAX_NAMES_IN_HEADER], "..."]
        return ", ".join(names)

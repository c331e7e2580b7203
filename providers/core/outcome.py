"""What a reply has shown so far, whether it is translated, passes through or is forwarded."""

from dataclasses import dataclass, field

from .errors import ApiError
from .events import FinishReason, Usage

TOKEN_COUNT_HEADER = "x-dragoman-token-count"


@dataclass(slots=True)
class Outcome:
    model: str = ""  # as it was sent to the provider
    reported_model: str = ""  # as the reply names it
    response_id: str = ""
    usage: Usage | None = None
    usage_is_estimate: bool = False
    is_cut_short: bool = False  # the provider's last count never came
    output_size: int = 0  # characters that the model wrote
    finish_reason: FinishReason | None = None
    relayed_error: ApiError | None = None  # the provider's own failure, which the caller has got as it was
    headers: dict[str, str] = field(default_factory=dict[str, str])  # for the reply

    def mark_as_estimate(self) -> None:
        """For counts that go to the caller."""
        self.usage_is_estimate = True
        self.headers[TOKEN_COUNT_HEADER] = "estimate"

    def ended(self, reason: FinishReason, has_calls: bool) -> None:
        """Of several choices, one that was cut matters most, and then one with calls."""
        if reason not in ("stop", "tool_calls"):
            self.finish_reason = reason
        elif self.finish_reason in (None, "stop"):
            self.finish_reason = "tool_calls" if has_calls else "stop"

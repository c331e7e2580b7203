"""Sums of calls' tokens, cost and time, and a table of them."""

from dataclasses import dataclass
from typing import Protocol

from ...providers.apis import ENDPOINTS
from ...providers.apis.base import ModelEndpoint
from ..observe.secrets import printable

_HEADINGS = ("calls", "errors", "prompt", "cached", "completion", "seconds", "cost")
_FREE = {each.name for _, each in ENDPOINTS if isinstance(each, ModelEndpoint) and each.operation == "count"}


class Counted(Protocol):
    endpoint: str
    prompt_tokens: int | None
    completion_tokens: int | None
    cached_tokens: int | None
    usage_is_estimate: bool
    cost: float | None
    total_ms: float
    status: int
    error: str | None


@dataclass(slots=True)
class Totals:
    """`dragoman usage --json` prints these fields."""

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None  # None if no call has a price
    errors: int = 0
    estimated_calls: int = 0
    unpriced_calls: int = 0
    total_ms: float = 0

    def add(self, call: Counted) -> None:
        has_failed = bool(call.error) or call.status >= 400
        self.calls += 1
        self.prompt_tokens += call.prompt_tokens or 0
        self.completion_tokens += call.completion_tokens or 0
        self.cached_tokens += call.cached_tokens or 0
        self.errors += has_failed
        self.estimated_calls += call.usage_is_estimate
        self.total_ms = round(self.total_ms + call.total_ms, 1)
        if call.cost is not None:
            self.cost = round((self.cost or 0) + call.cost, 12)
        elif call.prompt_tokens is not None or not (has_failed or call.endpoint in _FREE):
            self.unpriced_calls += 1

    def cells(self) -> list[str]:
        about = "~" if self.estimated_calls else ""
        tokens = [f"{about}{count:,}" for count in (self.prompt_tokens, self.cached_tokens, self.completion_tokens)]
        cost = "unknown" if self.unpriced_calls else "-"
        if self.cost is not None:
            digits = 6 if 0 < self.cost < 0.001 else 4
            cost = f"{'at least ' if self.unpriced_calls else ''}{about}${self.cost:.{digits}f}"
        return [f"{self.calls:,}", f"{self.errors:,}", *tokens, f"{self.total_ms / 1000:,.1f}", cost]


def table(heading: str, rows: list[tuple[str, Totals]]) -> str:
    cells = [[heading, *_HEADINGS]]
    cells += [[printable(name).replace("\n", "\\n"), *totals.cells()] for name, totals in rows]
    first, *others = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in cells]
    if any(totals.estimated_calls for _, totals in rows):
        lines.append("~ Some calls' tokens are estimates.")
    return "\n".join(lines)

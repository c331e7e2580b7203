"""What a driver needs of the front that a request came through."""

from typing import Protocol

from ...providers.core.steps import Respond
from ..exchange.forwarding import Forward


class Caller(Protocol):
    """A front's end of one exchange."""

    def identity(self) -> str:
        """Callers with the same one share their turns at the threads."""
        ...

    def respond(self, step: Respond) -> None: ...
    def write(self, data: bytes) -> None: ...
    def flush(self) -> None:
        """Called when the exchange must wait, so that what one read gave goes out in one write."""

    def finish(self, forward: Forward | None) -> None: ...
    def break_off(self) -> None:
        """In place of `finish`: what was written goes out, and the caller can tell that the rest is missing."""

    def abort(self) -> None: ...
    def backlog(self) -> int:
        """The bytes that the caller has yet to take."""
        ...

    def is_present(self) -> bool:
        """Whether the caller is still there. Asking also keeps mitmproxy from closing its connection as idle."""
        ...


class NoCaller:
    """For steps that run in the background."""

    def identity(self) -> str:
        return ""

    def respond(self, step: Respond) -> None: ...
    def write(self, data: bytes) -> None: ...
    def flush(self) -> None: ...
    def finish(self, forward: Forward | None) -> None: ...
    def break_off(self) -> None: ...
    def abort(self) -> None: ...

    def backlog(self) -> int:
        return 0

    def is_present(self) -> bool:
        return True

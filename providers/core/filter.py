"""The class that users' filters extend."""

from collections.abc import Awaitable

from .events import Event
from .request import Request


class Filter:
    """Sees one call, whatever its API and its provider. Each attempt has an instance, made with the `options`.

    Either method may be `async`. To refuse the call, raise an `ApiError`. Any other exception fails it.
    """

    def on_request(self, request: Request) -> str | Awaitable[str | None] | None:
        """Change the request in place. Return a text to answer with that, and no provider is called."""
        return None

    def on_events(self, events: list[Event]) -> list[Event] | Awaitable[list[Event]]:
        """Return the events to pass on for the reply's next ones. `Finish` ends a choice, and must stay last."""
        return events

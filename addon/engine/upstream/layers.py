"""Runs mitmproxy's layers on a socket of our own: for an outer proxy, and for TLS where its own is needed."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from mitmproxy import connection
from mitmproxy.proxy import commands, events, tunnel
from mitmproxy.proxy.context import Context

from ..internals import Commands, EventLayer


class LayerUser(Protocol):
    """What speaks through the layers."""

    def on_layers_open(self) -> None: ...
    def on_layers_data(self, data: bytes) -> None: ...
    def close(self, error: str | None = None) -> None: ...


@dataclass
class _Send(events.Event):
    data: bytes


class _Innermost(EventLayer):
    def __init__(self, context: Context, user: LayerUser) -> None:
        super().__init__(context)
        self._user = user

    def on_event(self, event: events.Event) -> Commands:
        if isinstance(event, events.DataReceived):
            self._user.on_layers_data(event.data)
        elif isinstance(event, _Send):
            yield commands.SendData(self.context.server, event.data)
        elif isinstance(event, events.Start):
            error = yield commands.OpenConnection(self.context.server)
            if error:
                self._user.close(error)
            else:
                self._user.on_layers_open()
        else:
            self._user.close()


class Layers:
    """`perform` carries out the commands of the outermost layer."""

    def __init__(
        self, stack: tunnel.LayerStack, context: Context, user: LayerUser, perform: Callable[[commands.Command], None]
    ) -> None:
        stack /= _Innermost(context, user)
        self._outermost = stack[0]
        self._perform = perform
        self._events = deque[events.Event]()

    def send(self, data: bytes) -> None:
        self.handle(_Send(data))

    def received(self, server: connection.Server, data: bytes) -> None:
        self.handle(events.DataReceived(server, data))

    def handle(self, event: events.Event) -> None:
        """Layers are not re-entrant, so an event that one of them causes waits its turn."""
        self._events.append(event)
        if len(self._events) > 1:
            return
        while self._events:
            for command in self._outermost.handle_event(self._events[0]):
                self._perform(command)
            self._events.popleft()

"""A WebSocket that Dragoman answers itself. Each of the caller's messages is one ordinary exchange."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from wsproto import ConnectionType, events
from wsproto.connection import Connection, ConnectionState

from ....providers.apis.sockets import SocketSession, SocketTurn
from ....providers.core.errors import ApiError
from ....providers.core.steps import Reserve, Respond, Signal, Steps, Wait, compute
from ...exchange.exchange import Exchange
from ...exchange.forwarding import Forward
from ...incoming import Incoming, read_body, too_large
from ..clients import Client
from ..driver import Driver
from ..engine import Engine
from ..memory_budget import Reservation, estimate, out_of_memory
from ..relay import relay
from .admission import admit, caller_identity

_MAX_TURNS = 32  # under way or waiting, on one socket
_WAIT_FOR_CLOSE = 1  # seconds; closing under a caller that still writes could destroy our last frame on its way
_POLICY_VIOLATION = 1008
_INTERNAL_ERROR = 1011
_HANDSHAKE_HEADERS = ("sec-websocket-", "upgrade", "connection", "content-", "accept")


def _as_post(upgrade: Incoming) -> Incoming:
    headers = {name: value for name, value in upgrade.headers.items() if not name.startswith(_HANDSHAKE_HEADERS)}
    headers |= {"content-type": "application/json", "accept": "text/event-stream", "accept-encoding": "identity"}
    if beta := headers.pop("openai-beta", None):
        others = [each.strip() for each in beta.split(",") if "websocket" not in each]
        headers |= {"openai-beta": ", ".join(others)} if others else {}
    return replace(upgrade, method="POST", headers=headers)


class ServedSocket:
    """`upgrade` is its request, before any rule. `send` takes bytes for the caller, and `backlog` counts the unread."""

    def __init__(
        self,
        client: Client,
        upgrade: Incoming,
        session: SocketSession,
        send: Callable[[bytes], None],
        backlog: Callable[[], int],
    ) -> None:
        self.engine = Engine.current
        self.client = client
        self.head = _as_post(upgrade)
        self.session = session
        self.backlog = backlog
        self.lanes: dict[str, Signal] = {}  # the end of each one's latest turn
        self.is_open = True
        self._send = send
        self._frames = Connection(ConnectionType.SERVER)
        self._message = bytearray()
        self._refusal: ApiError | None = None  # of the message that is arriving
        self._arriving = Reservation(self.engine.memory)
        self._deadline: asyncio.TimerHandle | None = None  # for that message's end
        self._held = Reservation(self.engine.memory)
        self._turns = set[_Turn]()
        self._unparsed = deque[_Turn]()  # one at a time is parsed, so that they join their lanes in order
        client.became_idle()

    def received(self, data: bytes) -> None:
        if not self.is_open:
            return
        self._frames.receive_data(data)
        for event in self._frames.events():
            if isinstance(event, events.TextMessage | events.BytesMessage):
                self._add(event.data.encode() if isinstance(event.data, str) else event.data)
                if event.message_finished:
                    self._end_message()
            elif isinstance(event, events.Ping):
                self.send([event.response()])
            elif isinstance(event, events.CloseConnection):
                self.close(event.code, event.reason)
            if not self.is_open:
                return
        if (self._message or self._refusal) and not self._deadline:
            too_slow = partial(self.close, _POLICY_VIOLATION, "The message did not arrive within body_timeout.")
            self._deadline = asyncio.get_running_loop().call_later(self.engine.config.body_timeout, too_slow)

    def _add(self, piece: bytes | bytearray) -> None:
        if self._refusal:
            return
        self._message += piece
        if len(self._message) > self.engine.config.max_request_size:
            self._refusal = too_large(self.engine.config)
        elif not self._arriving.grow_to(2 * len(self._message)):
            self._refusal = out_of_memory()
        if self._refusal:
            self._forget_message()

    def _forget_message(self) -> None:
        self._message.clear()
        self._arriving.release()

    def _cancel_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def _end_message(self) -> None:
        self._cancel_deadline()
        message = bytes(self._message)
        refusal = self._refusal
        self._refusal = None
        self._forget_message()
        if len(self._turns) >= _MAX_TURNS:
            refusal = ApiError(429, f"A socket may have {_MAX_TURNS} responses under way.", code="rate_limit_exceeded")
        if refusal:
            self.send_messages(self.session.turn({}, 0).failure(refusal))
            return
        turn = _Turn(self, message)
        self.client.became_busy()
        self._turns.add(turn)
        self._unparsed.append(turn)
        if len(self._unparsed) == 1:
            turn.driver.start()

    def parsed(self) -> None:
        self._unparsed.popleft()
        if self._unparsed:
            asyncio.get_running_loop().call_soon(self._unparsed[0].driver.start)

    def ended(self, turn: "_Turn") -> None:
        self._turns.discard(turn)
        self.lanes = {lane: end for lane, end in self.lanes.items() if not end.is_set}
        memory = self.engine.memory
        self._held.release()
        # An idle socket must not crowd out calls. An app whose response is forgotten sends its history again.
        self.session.shrink_to(min(self.engine.config.max_request_size, memory.limit() // 2 - memory.used))
        self._held.add(self.session.size)
        if not self._turns:
            self.client.became_idle()

    def send(self, outgoing: list[events.Event]) -> None:
        if self.is_open:
            self._send(b"".join(map(self._frames.send, outgoing)))

    def send_messages(self, messages: list[bytes]) -> None:
        if messages:
            self.send([events.TextMessage(message.decode(errors="replace")) for message in messages])

    def close(self, code: int, reason: str | None) -> None:
        is_answer = self._frames.state is ConnectionState.REMOTE_CLOSING
        self.send([events.CloseConnection(code, reason)])
        self.release()
        self.client.set_deadline(0 if is_answer else _WAIT_FOR_CLOSE, self.client.close)

    def release(self) -> None:
        self.is_open = False
        self._cancel_deadline()
        self._forget_message()
        self._held.release()
        self.session.shrink_to(0)
        self._unparsed.clear()
        while self._turns:
            self._turns.pop().driver.cancel()


class _Turn:
    """One message's steps, and their driver's `Caller`."""

    def __init__(self, socket: ServedSocket, message: bytes) -> None:
        engine = socket.engine
        self._socket = socket
        self._turn: SocketTurn = socket.session.turn({}, 0)  # until the message is parsed
        self._end = Signal()
        self._out: list[bytes] = []
        self._reservation = Reservation(engine.memory)
        self._reservation.add(len(message))
        self.driver = Driver(engine.runner, self, self._steps(message), engine.config, self._reservation)

    def _steps(self, message: bytes) -> Steps[None]:
        try:
            changed = yield from self._parse(message)
            yield from self._wait_for_lane()
            yield Reserve(self._socket.session.size)
            body = yield from compute(len(message), self._turn.request)
            if body is None:
                self._out += self._turn.own_answer()
            else:
                yield from self._exchange(body, changed)
                self._out += self._turn.end()
        except ApiError as error:
            self._out += self._turn.failure(error)

    def _parse(self, message: bytes) -> Steps[dict[str, str]]:
        socket = self._socket
        config = socket.engine.config
        try:
            yield Reserve((yield from compute(len(message), partial(estimate, message))))
            parsed = yield from compute(len(message), partial(read_body, message, "", config))
        finally:
            if socket.is_open:
                socket.parsed()
        self._turn = socket.session.turn(parsed.body, config.max_event_size)
        return parsed.changed

    def _wait_for_lane(self) -> Steps[None]:
        lanes = self._socket.lanes
        earlier = lanes.get(self._turn.lane)
        lanes[self._turn.lane] = self._end
        while earlier and not earlier.is_set:
            yield Wait(earlier, timeout=60)

    def _exchange(self, body: bytes, changed: dict[str, str]) -> Steps[None]:
        socket = self._socket
        engine = socket.engine
        headers = socket.head.headers | {"content-length": str(len(body))}
        exchange = Exchange(engine.gateway, replace(socket.head, headers=headers))
        for name, reason in changed.items():
            exchange.edge.changes.inform(name, reason)
        forward = yield from admit(exchange, body, socket.client, engine.memory, self._reservation)
        if forward:
            yield from relay(forward, body, engine.destination_of(forward, socket.client))

    def identity(self) -> str:
        socket = self._socket
        return caller_identity(socket.engine.gateway.setup, socket.head, socket.client)

    def respond(self, step: Respond) -> None:
        self._turn.begin(step.status, step.headers)
        if step.body:
            self.write(step.body)

    def write(self, data: bytes) -> None:
        self._out += self._turn.feed(data)
        if data.startswith(b":") and not self._out:  # a keep-alive
            self._socket.send([events.Ping()])

    def flush(self) -> None:
        messages = self._out
        self._out = []
        self._socket.send_messages(messages)

    def finish(self, forward: Forward | None) -> None:
        self._end.set()
        self._socket.ended(self)
        self.flush()
        del self.driver  # it refers to this

    def break_off(self) -> None:
        self.finish(None)  # the turn has told of its missing end

    def abort(self) -> None:
        self._socket.close(_INTERNAL_ERROR, "Dragoman failed; its log has more.")

    def backlog(self) -> int:
        return self._socket.backlog()

    def is_present(self) -> bool:
        self._socket.client.handler.timeout_watchdog.register_activity()
        return self._socket.is_open

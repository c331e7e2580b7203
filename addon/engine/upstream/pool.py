"""Upstream connections, kept between calls and shared by all clients."""

import asyncio
import time

from mitmproxy import ctx
from mitmproxy.proxy.mode_specs import ProxyMode, UpstreamMode

from ....providers.errors import ApiError, bad_gateway
from ....providers.steps import Head, Origin
from .protocols import Http1, Http2
from .proxies import UpstreamProxies, UpstreamProxy
from .reply_buffer import ReplyBuffer
from .transport import Transport

_SLICE = 256 * 1024  # of a large upload; other streams get their turn between slices
_SWEEP = 2  # seconds; a burst's connections go after this long
_KEPT_IDLE = 4  # ... but for so many to each origin,
_LONGEST_IDLE = 50  # ... which go before load balancers usually drop them
_LAST_BYTES_WAIT = 1  # for the end of a reply of which all that matters was read


def _unreachable(origin: Origin, cause: str, proxy: UpstreamProxy | None) -> ApiError:
    advice = "Check that it runs, and the provider's base_url."
    if "Certificate verify failed" in cause:
        advice = "If it has a private CA, name that in the provider's ca_file."
    elif "destination unknown" in cause:
        cause, advice = "that is Dragoman's own address", "Correct the provider's base_url, or listen elsewhere."
    through = f" through the proxy {proxy.via[1][0]}:{proxy.via[1][1]}" if proxy else ""
    return bad_gateway(
        f"Cannot connect to {origin.url}{through}: {cause.rstrip('.')}. {advice}", "upstream_unreachable"
    )


class Connection(Transport):
    """Carries one call at a time, with HTTP/2 too: a reader that is slow then holds up no other."""

    def __init__(self, pool: "Pool", origin: Origin, offers_h2: bool, proxy: UpstreamProxy | None) -> None:
        super().__init__(origin, offers_h2, proxy)
        self._pool, self.key = pool, (origin, offers_h2)
        self._http: Http1 | Http2 | None = None
        self._reply: ReplyBuffer | None = None
        self._busy = self._reused = self._answered = self._congested = False
        self._unsent = memoryview(b"")
        self._last_bytes: asyncio.TimerHandle | None = None
        self.idle_since = 0.0

    def start(self, reply: ReplyBuffer) -> None:
        self._reply, reply.source, self._busy, self._answered = reply, self, True, False
        if self._http is None:
            return self.connect()
        self._reused = True
        self._request()

    def opened(self) -> None:
        if self.context.server.alpn == b"h2":
            self._http = Http2(self, self.context)
        else:
            self._http = Http1(self, None if self.origin.tls else self.proxy)
        self._request()

    def _request(self) -> None:
        if self._reply and self._http:
            call, http = self._reply.call, self._http
            self._unsent = memoryview(call.body)[_SLICE:]
            http.request(call, call.body[:_SLICE])
            self._upload() if self._unsent else http.uploaded()

    def _upload(self) -> None:
        if (http := self._http) and self._unsent and not self._congested:
            piece, self._unsent = self._unsent[:_SLICE], self._unsent[_SLICE:]
            http.upload(bytes(piece))
            asyncio.get_running_loop().call_soon(self._upload) if self._unsent else http.uploaded()

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        asyncio.get_running_loop().call_soon(self._upload)

    def received(self, data: bytes) -> None:
        if self._http is None or (not self._busy and type(self._http) is Http1):
            return self.close("it spoke unasked")
        reply = self._reply
        self._http.feed(data)
        if reply:
            reply.arrived()

    def on_head(self, head: Head) -> None:
        self._answered = True
        if not self._busy:
            self.close()
        elif self._reply:
            self._reply.begin(head)

    def on_data(self, data: bytes) -> None:
        if self._reply:
            self._reply.add(data)

    def on_end(self, reusable: bool) -> None:
        reply, self._reply, self._busy = self._reply, None, False
        if self._last_bytes:
            self._last_bytes.cancel()
            self._last_bytes = None
        if reply:
            reply.end()
        if reusable and not (self._unsent or self.is_closed):
            self.pause(False)
            self._pool.keep(self)
        else:
            self.close()

    def pause(self, paused: bool) -> None:
        if self.transport:
            self.transport.pause_reading() if paused else self.transport.resume_reading()

    def abandon(self) -> None:
        reply, self._reply = self._reply, None
        if reply and reply.call.settled and not self.is_closed:
            self.pause(False)
            self._last_bytes = asyncio.get_running_loop().call_later(_LAST_BYTES_WAIT, self.close)
        else:
            self.close()  # it may be dead, and a reset would not show that

    def closed(self, error: str | None) -> None:
        self._pool.forget(self)
        reply, http, self._reply, self._http, self._unsent = self._reply, self._http, None, None, memoryview(b"")
        if reply is None:
            return
        reply.source = None
        if http is None:
            reply.fail(_unreachable(self.origin, error or "the connection closed", self.proxy))
        elif self._reused and not self._answered:  # it had closed the idle connection, unknown to us
            return self._pool.start(reply, fresh=True)
        elif http.ends_at_close and not error:
            reply.end()
        else:
            when = "its reply was complete" if self._answered else "it replied"
            message = f"The connection to {self.origin.url} ended before {when}{f': {error}' if error else ''}."
            reply.fail(bad_gateway(message, "upstream_incomplete"))
        reply.arrived()


class Pool:
    def __init__(self, proxies: UpstreamProxies) -> None:
        self._proxies = proxies
        self._idle: dict[tuple[Origin, bool], dict[Connection, None]] = {}  # oldest first
        self._sweeper: asyncio.TimerHandle | None = None

    def _proxy_for(self, origin: Origin) -> UpstreamProxy | None:
        for mode in map(ProxyMode.parse, ctx.options.mode):
            if isinstance(mode, UpstreamMode):
                return UpstreamProxy((mode.scheme, mode.address), None)
        return self._proxies.find(origin.tls, origin.host, origin.port)

    def start(self, reply: ReplyBuffer, fresh: bool = False) -> None:
        origin = reply.call.origin
        offers_h2 = origin.tls and (reply.offers_h2 if origin.http2 is None else origin.http2)
        idle = None if fresh else self._idle.get((origin, offers_h2))
        connection = idle.popitem()[0] if idle else Connection(self, origin, offers_h2, self._proxy_for(origin))
        connection.start(reply)

    def keep(self, connection: Connection) -> None:
        connection.idle_since = time.monotonic()
        self._idle.setdefault(connection.key, {})[connection] = None
        self._sweeper = self._sweeper or asyncio.get_running_loop().call_later(_SWEEP, self._sweep)

    def forget(self, connection: Connection) -> None:
        self._idle.get(connection.key, {}).pop(connection, None)

    def _sweep(self) -> None:
        now = time.monotonic()
        for idle in self._idle.values():
            for connection in list(idle):
                if now - connection.idle_since > (_SWEEP if len(idle) > _KEPT_IDLE else _LONGEST_IDLE):
                    connection.close()
        self._idle = {key: idle for key, idle in self._idle.items() if idle}
        self._sweeper = asyncio.get_running_loop().call_later(_SWEEP, self._sweep) if self._idle else None

    def close(self) -> None:
        for connection in [connection for idle in self._idle.values() for connection in idle]:
            connection.close()

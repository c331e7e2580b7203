"""Upstream connections, kept between calls and shared by all clients."""

import asyncio
import re
import time

from mitmproxy import ctx
from mitmproxy.proxy.mode_specs import ProxyMode, UpstreamMode

from ....providers.core.errors import ApiError, bad_gateway
from ....providers.core.steps import Head, Origin
from ..memory_budget import out_of_files
from .protocols import Http1, Http2
from .proxies import UpstreamProxies, UpstreamProxy
from .reply_buffer import RelayedCall, ReplyBuffer
from .stream_timer import StreamTimer
from .transport import Transport

_UPLOAD_SLICE = 256 * 1024  # other streams get their turn between the slices of a large body
_SWEEP_INTERVAL = 2  # seconds; also how long the spare connections of a burst are kept
_MAX_KEPT_IDLE = 32  # to each origin, after that
_MAX_IDLE_SECONDS = 50  # load balancers usually drop a connection at 60
_WAIT_FOR_LAST_BYTES = 1  # seconds, for the end of a reply of which all that matters was read
_SHORTAGE_RETRY_INTERVAL = 0.1
_CLOSE_RACE_SECONDS = 0.25
_STREAM_TYPE = re.compile("event-?stream|ndjson")
_QUICK_READ = 0.25  # seconds after the one before
_READS_BEFORE_TOKENS = 8


def crossed_with_close(seconds_since_sent: float, round_trip: float) -> bool:
    """Whether a kept connection ended so soon after a request that the server was already closing it.

    If it ends later, the provider may have taken the call, and may bill for it.
    """
    return seconds_since_sent < _CLOSE_RACE_SECONDS + min(round_trip, _CLOSE_RACE_SECONDS)


def _unreachable(origin: Origin, cause: str, proxy: UpstreamProxy | None, status: int) -> ApiError:
    advice = "Check that it runs, and the provider's base_url."
    if "mismatch" in cause:
        advice = "Use a name that its certificate has in the provider's base_url."
    elif "Certificate verify failed" in cause:
        advice = "If it has a private CA, name that in the provider's ca_file."
    elif "refused HTTP CONNECT" in cause:
        advice = "Check the outer proxy's login and rules, or name this host in NO_PROXY."
    elif "destination unknown" in cause:
        cause = "that is Dragoman's own address"
        advice = "Correct the provider's base_url, or listen elsewhere."
    through = f" through the proxy {proxy.via[1][0]}:{proxy.via[1][1]}" if proxy else ""
    message = f"Cannot connect to {origin.url}{through}: {cause.rstrip('.')}. {advice}"
    return ApiError(status, message, code="upstream_unreachable", upstream=True)


class Connection(Transport):
    """Carries one call at a time, with HTTP/2 too: a reader that is slow then holds up no other."""

    def __init__(self, pool: "Pool", origin: Origin, offers_h2: bool, proxy: UpstreamProxy | None) -> None:
        super().__init__(origin, offers_h2, proxy)
        self.key = (origin, offers_h2)
        self.idle_since = 0.0
        self._pool = pool
        self._http: Http1 | Http2 | None = None
        self._reply: ReplyBuffer | None = None
        self._unsent = memoryview(b"")
        self._sent_at = 0.0
        self._timer: asyncio.TimerHandle | None = None  # for connecting, or for a reply's last bytes
        self._is_busy = False
        self._is_reused = False
        self._has_head = False
        self._is_congested = False
        self._timed_out = False
        self._stream_interval = 0.0  # at which the reply may be read, if it is a stream
        self._last_read_at = 0.0
        self._quick_reads = 0

    @property
    def is_connected(self) -> bool:
        return self._http is not None

    def start(self, reply: ReplyBuffer) -> None:
        self._reply = reply
        reply.source = self
        self._is_busy = True
        self._has_head = False
        if self._http:
            self._is_reused = True
            self._send_request()
            return
        timeout = reply.call.connect_timeout
        if timeout is not None:
            self._timer = asyncio.get_running_loop().call_later(timeout, self._give_up_connecting, timeout)
        self.connect()

    def _give_up_connecting(self, timeout: float) -> None:
        self._timed_out = True
        self.close(f"{self.stage} took longer than connect_timeout ({timeout:g} seconds)")

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def opened(self) -> None:
        self._cancel_timer()
        if self.context.server.alpn == b"h2":
            self._http = Http2(self, self.context)
        else:
            self._http = Http1(self, None if self.origin.tls else self.proxy)
        self._send_request()

    def _send_request(self) -> None:
        http = self._http
        if not (self._reply and http):
            return
        call = self._reply.call
        if type(call) is RelayedCall and not self._may_carry(call, self._reply):
            return
        self._sent_at = time.monotonic()
        http.request(call, call.body[:_UPLOAD_SLICE])
        if len(call.body) > _UPLOAD_SLICE:
            self._unsent = memoryview(call.body)[_UPLOAD_SLICE:]
            self._upload()
        else:
            http.end_request()

    def _may_carry(self, call: RelayedCall, reply: ReplyBuffer) -> bool:
        server = self.context.server
        try:
            if call.destination and server.peername and server.sockname and not self.proxy:
                call.destination.check_connected(server.peername[0], server.sockname[0])
        except ApiError as error:
            reply.fail(error)
            asyncio.get_running_loop().call_soon(reply.arrived)
            return False
        return True

    def _upload(self) -> None:
        http = self._http
        if not (http and self._unsent) or self._is_congested:
            return
        piece = bytes(self._unsent[:_UPLOAD_SLICE])
        self._unsent = self._unsent[_UPLOAD_SLICE:]
        self._sent_at = time.monotonic()
        http.upload(piece)
        if self._unsent:
            asyncio.get_running_loop().call_soon(self._upload)
        else:
            self._unsent = memoryview(b"")  # an empty view would still hold the body
            http.end_request()

    def pause_writing(self) -> None:
        self._is_congested = True

    def resume_writing(self) -> None:
        self._is_congested = False
        asyncio.get_running_loop().call_soon(self._upload)

    def received(self, data: bytes) -> None:
        http = self._http
        if http is None or (not self._is_busy and type(http) is Http1):
            self.close("it sent data before any request")
            return
        reply = self._reply
        http.feed(data)
        if reply:
            reply.arrived()
            if self._stream_interval and reply is self._reply:
                self._note_read(reply)

    def _note_read(self, reply: ReplyBuffer) -> None:
        """Where nothing reads the events, many reads in a row show the first token: pings are few or far apart."""
        now = time.monotonic()
        self._quick_reads = self._quick_reads + 1 if now - self._last_read_at < _QUICK_READ else 0
        self._last_read_at = now
        if reply.call.is_past_first_token or self._quick_reads >= _READS_BEFORE_TOKENS:
            self._pool.stream_timer.add(self, self._stream_interval)
            self._stream_interval = 0

    def on_head(self, head: Head) -> None:
        self._has_head = True
        if not self._is_busy:
            self.close()
        elif self._reply:
            is_stream = _STREAM_TYPE.search(head.headers.get("content-type", ""))
            self._stream_interval = self._reply.config.stream_read_interval if is_stream else 0
            self._quick_reads = 0
            self._reply.begin(head)

    def on_data(self, data: bytes) -> None:
        if self._reply:
            self._reply.add(data)

    def on_end(self, reusable: bool) -> None:
        if self._reply:
            self._reply.end()
        self._reply = None
        self._is_busy = False
        self._stream_interval = 0
        self._pool.stream_timer.remove(self)
        self._cancel_timer()
        if reusable and not (self._unsent or self.is_closed):
            self.resume()
            self._pool.keep(self)
        else:
            self.close()

    def pause(self) -> None:
        self._stream_interval = 0
        self._pool.stream_timer.remove(self)
        if self.transport:
            self.transport.pause_reading()

    def resume(self) -> None:
        if self.transport:
            self.transport.resume_reading()

    def abandon(self) -> None:
        reply = self._reply
        self._reply = None
        if reply and reply.call.settled and not self.is_closed:
            self.resume()
            self._timer = asyncio.get_running_loop().call_later(_WAIT_FOR_LAST_BYTES, self.close)
        else:
            self.close()  # with HTTP/2 too: the connection may be dead, and resetting the stream would not show that

    def _was_already_dead(self, http: Http1 | Http2) -> bool:
        """Whether the provider cannot have taken the call, so that sending it again bills nothing twice."""
        if not self._is_reused or http.was_heard:
            return False
        if self._unsent or (type(http) is Http1 and self.has_undelivered_bytes()):
            return True
        return crossed_with_close(time.monotonic() - self._sent_at, self.connect_seconds)

    def closed(self, error: str | None) -> None:
        self._pool.forget(self)
        self._pool.stream_timer.remove(self)
        self._cancel_timer()
        reply = self._reply
        http = self._http
        was_dead = bool(reply and http and self._was_already_dead(http))
        self._reply = None
        self._http = None
        self._unsent = memoryview(b"")
        if reply is None:
            return
        reply.source = None
        if was_dead:
            self._pool.start(reply, fresh=True)
            return
        if self.hit_shortage:
            self._pool.wait_for_files(reply)
        elif http is None:
            cause = error or f"it closed the connection during {self.stage}"
            reply.fail(_unreachable(self.origin, cause, self.proxy, 504 if self._timed_out else 502))
        elif http.ends_at_close and not error:
            reply.end()
        else:
            when = "its reply was complete" if self._has_head else "it replied"
            cause = f": {error}" if error else ""
            message = f"The connection to {self.origin.url} ended before {when}{cause}."
            reply.fail(bad_gateway(message, "upstream_incomplete"))
        reply.arrived()


class _DelayedStart:
    """Stands in for a connection while the process has no file for one."""

    is_connected = False

    def __init__(self, timer: asyncio.TimerHandle) -> None:
        self._timer = timer

    def pause(self) -> None: ...
    def resume(self) -> None: ...

    def abandon(self) -> None:
        self._timer.cancel()


class Pool:
    def __init__(self, proxies: UpstreamProxies) -> None:
        self._proxies = proxies
        self.stream_timer = StreamTimer()
        self._idle: dict[tuple[Origin, bool], dict[Connection, None]] = {}  # oldest first
        self._sweeper: asyncio.TimerHandle | None = None

    def _proxy_for(self, origin: Origin) -> UpstreamProxy | None:
        for mode in map(ProxyMode.parse, ctx.options.mode):
            if isinstance(mode, UpstreamMode):
                return UpstreamProxy((mode.scheme, mode.address), None)
        return self._proxies.find(origin.tls, origin.host, origin.port)

    def start(self, reply: ReplyBuffer, fresh: bool = False) -> None:
        origin = reply.call.origin
        offers_h2 = origin.tls and bool(origin.http2)
        idle = None if fresh else self._idle.get((origin, offers_h2))
        if idle:
            connection, _ = idle.popitem()
        else:
            connection = Connection(self, origin, offers_h2, self._proxy_for(origin))
        connection.start(reply)

    def wait_for_files(self, reply: ReplyBuffer) -> None:
        reply.seconds_without_files += _SHORTAGE_RETRY_INTERVAL
        if reply.seconds_without_files > reply.config.overload_timeout:
            reply.fail(out_of_files())
            return
        self.close()
        reply.source = _DelayedStart(asyncio.get_running_loop().call_later(_SHORTAGE_RETRY_INTERVAL, self.start, reply))

    def keep(self, connection: Connection) -> None:
        connection.idle_since = time.monotonic()
        self._idle.setdefault(connection.key, {})[connection] = None
        if self._sweeper is None:
            self._sweeper = asyncio.get_running_loop().call_later(_SWEEP_INTERVAL, self._sweep)

    def forget(self, connection: Connection) -> None:
        self._idle.get(connection.key, {}).pop(connection, None)

    def _sweep(self) -> None:
        now = time.monotonic()
        for idle in self._idle.values():
            for connection in list(idle):
                max_idle = _SWEEP_INTERVAL if len(idle) > _MAX_KEPT_IDLE else _MAX_IDLE_SECONDS
                if now - connection.idle_since > max_idle:
                    connection.close()
        self._idle = {key: idle for key, idle in self._idle.items() if idle}
        self._sweeper = asyncio.get_running_loop().call_later(_SWEEP_INTERVAL, self._sweep) if self._idle else None

    def close(self) -> None:
        """Close the idle connections."""
        for idle in list(self._idle.values()):
            for connection in list(idle):
                connection.close()

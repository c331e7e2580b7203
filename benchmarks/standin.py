"""A TLS server on loopback that does what each request's order says: `python -m benchmarks.standin PORT PEM`."""

import asyncio
import random
import ssl
import sys
from typing import cast

import httptools
import orjson

from . import formats
from .workloads import Json, Order

_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ntransfer-encoding: chunked\r\n\r\n"
_WHOLE_HEAD = b"HTTP/1.1 %d -\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
_ERROR_TYPES = {400: "invalid_request_error", 404: "not_found_error", 429: "rate_limit_error", 529: "overloaded_error"}


def _chunks(events: list[bytes]) -> list[bytes]:
    return [b"%x\r\n%b\r\n" % (len(event), event) for event in events]


class StandIn(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpRequestParser(self)
        self._loop = asyncio.get_running_loop()

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_begin(self) -> None:
        self._url = b""
        self._body: list[bytes] = []

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        path = self._url.decode().partition("?")[0]
        body = b"".join(self._body)
        self._body = []
        order = Order.find(body)
        if path == f"/v2/models/{formats.TRITON_METADATA['name']}":
            self._send(200, formats.TRITON_METADATA)
        elif not order:
            self._fail(404, f"The request for {path} holds no order.")
        elif len(body) < order.least_bytes:
            self._fail(400, f"Only {len(body)} of {order.least_bytes} bytes arrived.")
        elif order.act.isdigit():
            self._fail(int(order.act), f"Refused {order.nonce}, as ordered.")
        elif path.endswith("/audio/transcriptions"):
            self._send(200, {"text": order.answer()})
        elif order.act != "mute":
            self._answer(path, order, orjson.loads(body))

    def _answer(self, path: str, order: Order, request: Json) -> None:
        match path.rpartition("/")[2]:
            case "messages":
                reply = formats.anthropic(order, request)
            case "count_tokens":
                reply = {"input_tokens": order.tokens}
            case "rerank":
                reply = formats.ranking(request)
            case "converse" | "converse-stream":
                reply = formats.bedrock(order, path.endswith("stream"))
            case "generate" | "generate_stream":
                reply = formats.triton(order, request, path.endswith("stream"))
            case _:
                return self._fail(404, f"Nothing is served at {path}.")
        if isinstance(reply, formats.Stream):
            self._stream(order, reply)
        else:
            self._send(200, reply)

    def _send(self, status: int, payload: Json) -> None:
        body = orjson.dumps(payload)
        self._transport.write(_WHOLE_HEAD % (status, len(body)) + body)

    def _fail(self, status: int, message: str) -> None:
        error = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
        self._send(status, {"type": "error", "error": error})

    def _stream(self, order: Order, stream: formats.Stream) -> None:
        """Every event is an HTTP chunk of its own, as on the real servers, even when all leave in one write."""
        writes = _chunks(stream.tokens)
        writes[0] = _STREAM_HEAD % stream.content_type.encode() + b"".join(_chunks(stream.opening)) + writes[0]
        if order.act not in ("drop", "stall"):
            writes[-1] += b"".join(_chunks(stream.closing)) + b"0\r\n\r\n"
        self._write(order, writes[::-1] if order.pace_ms else [b"".join(writes)], self._loop.time())

    def _write(self, order: Order, remaining: list[bytes], due: float) -> None:
        if self._transport.is_closing():
            return
        self._transport.write(remaining.pop())
        if remaining:
            gap_ms = order.pace_ms + random.uniform(-order.jitter_ms, order.jitter_ms)
            due += gap_ms / 1000  # a fixed timetable, so that late timers do not add up to latency
            self._loop.call_at(due, self._write, order, remaining, due)
        elif order.act == "drop":
            self._transport.close()


async def serve(port: int, certificate: str) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    server = await asyncio.get_running_loop().create_server(StandIn, "127.0.0.1", port, backlog=4096, ssl=tls)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), sys.argv[2]))

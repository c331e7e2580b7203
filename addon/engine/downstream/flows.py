"""Between mitmproxy's flows and an exchange's plain data."""

import copy
import re
import time
from dataclasses import replace
from typing import Any

from mitmproxy import http
from mitmproxy.net.http import http1, status_codes
from mitmproxy.proxy import commands

from ....providers.core.errors import ApiError
from ....providers.core.steps import Respond
from ...exchange.forwarding import Forward
from ...observe.secrets import Masker
from ...rules.edits import HeaderEdits
from ..internals import Commands

_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


def malformed_head(request: http.Request) -> ApiError | None:
    """mitmproxy lets folded lines and control characters through, and some headers are forwarded to providers."""
    parts = [request.data.path, *(value for _, value in request.headers.fields)]
    if not any(map(_CONTROL_CHARACTER.search, parts)):
        return None
    message = "The request is not valid HTTP: its target or a header has a control character, or a folded line."
    return ApiError(400, message, headers={"connection": "close"})


def closes_connection(message: http.Message) -> bool:
    return http1.connection_close(message.http_version, message.headers)  # pyright: ignore[reportUnknownMemberType]


def plain_headers(headers: http.Headers) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, value in headers.fields:
        key = name.decode("latin-1").lower()
        text = value.decode(errors="surrogateescape")
        found[key] = f"{found[key]}, {text}" if key in found else text
    return found


def edit_headers(headers: http.Headers, edits: HeaderEdits) -> None:
    for name, value in edits.items():
        if value is not None:
            headers[name] = value
        elif name in headers:
            del headers[name]


def response_for(step: Respond, request: http.Request) -> http.Response:
    is_http1 = request.is_http11 or request.is_http10
    headers = {name: value for name, value in step.headers.items() if name != "connection"}
    if step.status == 101:
        headers["connection"] = "upgrade"
    elif step.body is not None:
        headers["content-length"] = str(len(step.body))
    elif request.is_http11:
        headers["transfer-encoding"] = "chunked"
    if is_http1 and ("connection" in step.headers or closes_connection(request)):
        headers["connection"] = "close"
    fields = http.Headers([(name.encode(), value.encode(errors="replace")) for name, value in headers.items()])
    version = b"HTTP/1.1" if is_http1 else request.data.http_version
    reason = status_codes.RESPONSES.get(step.status, "").encode()
    response = http.Response(version, step.status, reason, fields, None, None, time.time(), None)
    response.stream = step.body is None
    return response


def rewrite_request(request: http.Request, forward: Forward) -> None:
    incoming = forward.incoming
    origin = incoming.origin
    if forward.moved:
        request.scheme = "https" if origin.tls else "http"
        request.data.host = origin.host
        request.data.port = origin.port
        request.host_header = origin.authority
    if request.path != incoming.target:
        request.path = incoming.target
    if forward.body is not None:
        request.raw_content = forward.body
    edit_headers(request.headers, forward.headers)


def masked_request(request: http.Request, masker: Masker) -> http.Request:
    """A copy for views and saved flows. The request itself may still be waiting to be sent."""
    fields = [(name, value.decode("latin-1")) for name, value in request.headers.fields]
    headers = [(name, masker.header(name.decode("latin-1"), value).encode("latin-1")) for name, value in fields]
    masked = copy.copy(request)
    masked.data = replace(request.data, headers=http.Headers(headers))
    masked.path = masker.url(request.path)
    return masked


def without_hooks(steps: Commands, names: frozenset[str]) -> Commands:
    """A layer's commands, but for these hooks, after which it goes on at once."""
    result: Any = None
    while True:
        try:
            command = steps.send(result)
        except StopIteration:
            return
        is_skipped = isinstance(command, commands.StartHook) and command.name in names
        result = None if is_skipped else (yield command)

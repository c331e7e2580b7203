"""Reads and writes HTTP/1.1 heads for the fast front.

It reads only the plainest form, and judges nothing. mitmproxy gets all else, so the fronts cannot disagree.
"""

import re
from typing import NamedTuple

from mitmproxy.net.http import status_codes

from ....providers.core.steps import Respond
from ..upstream.protocols import BETWEEN_COOKIES

PLAIN_STARTS = (b"POST /", b"GET /", b"DELETE /", b"OPTIONS /")
END_OF_HEAD = re.compile(rb"\n\r?\n")

_PLAIN_HEAD = re.compile(rb"[A-Z]+ /[!-~]*+ HTTP/1\.1\r\n(?:[-!#$%&'*+.^_`|~0-9A-Za-z]++:[\t -~]*+\r\n)++\r\n")
_PLAIN_LENGTH = re.compile(r"0|[1-9][0-9]{0,17}")
_PLAIN_CONNECTIONS = ("keep-alive", "Keep-Alive", "close")
_UNUSUAL_HEADERS = frozenset({"transfer-encoding", "expect", "upgrade"})


class RequestHead(NamedTuple):
    method: str
    target: str
    headers: dict[str, str]  # names in lower case
    body_size: int
    closes: bool


def parse_plain_head(raw: bytes) -> RequestHead | None:
    if not _PLAIN_HEAD.fullmatch(raw):
        return None
    request_line, *lines = raw[:-4].decode().split("\r\n")
    headers: dict[str, str] = {}
    for line in lines:
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    if len(headers) < len(lines) or not _UNUSUAL_HEADERS.isdisjoint(headers):
        return None
    length = headers.get("content-length", "0")
    connection = headers.get("connection", "keep-alive")
    if not _PLAIN_LENGTH.fullmatch(length) or connection not in _PLAIN_CONNECTIONS:
        return None
    method, target, _ = request_line.split(" ")
    return RequestHead(method, target, headers, int(length), connection == "close")


def response_head(step: Respond, closes: bool) -> bytes:
    lines = [f"HTTP/1.1 {step.status} {status_codes.RESPONSES.get(step.status, '')}"]
    lines += [f"{name}: {value}" for name, value in step.headers.items() if name != "connection"]
    if step.body is not None:
        lines.append(f"content-length: {len(step.body)}")
    elif "content-length" not in step.headers:
        lines.append("transfer-encoding: chunked")
    if "set-cookie" in step.headers:
        lines = [line.replace(BETWEEN_COOKIES, "\r\nset-cookie: ") for line in lines]
    if closes:
        lines.append("connection: close")
    lines.append("\r\n")
    return "\r\n".join(lines).encode(errors="replace")

"""Serves the page and a record's data on loopback, to whoever has the printed address."""

import json
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from ....providers.core.jsonio import Json
from ...observe.records import open_seekable
from ..index import RecordIndex
from . import data
from .document import document

_READING_TIME = 0.5  # seconds for one request, so that a large record's first calls show at once
_FINGERPRINT_SIZE = 512  # bytes
_MAX_TURNS = 100
_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


class FollowedRecord:
    """A record file that may grow, or be replaced. Raises `OSError` if it cannot be opened."""

    def __init__(self, path: Path, skipped: Callable[[int, str], object]) -> None:
        self._path = path
        self._skipped = skipped
        self._lock = threading.Lock()
        self._generation = 0  # counts the times that the file began anew
        self._open()

    def _open(self) -> None:
        with self._path.open("rb") as original:  # what is read may be a copy in another encoding
            self._status = os.fstat(original.fileno())
            self._start = original.read(_FINGERPRINT_SIZE)
        self._file = open_seekable(self._path)
        self._index = RecordIndex(self._file, self._skipped)
        self._generation += 1

    def _was_replaced(self) -> bool:
        try:
            with self._path.open("rb") as current:
                status = os.fstat(current.fileno())
                start = current.read(_FINGERPRINT_SIZE)
        except OSError:
            return False  # what is open can still be shown
        is_same_file = os.path.samestat(status, self._status)
        if not is_same_file or status.st_size < self._status.st_size or not start.startswith(self._start):
            return True
        self._status = status
        self._start = start
        return False

    def _read_for_a_while(self) -> bool:
        """Returns whether time ran out before the file did."""
        deadline = time.monotonic() + _READING_TIME
        return any(time.monotonic() > deadline for _ in self._index.read_on(is_growing=True))

    def overview(self, start: int, generation: int) -> Json:
        with self._lock:
            if self._was_replaced():
                self._file.close()
                self._open()
            has_more = self._read_for_a_while()
            found = data.overview(self._index, start if generation == self._generation else 0)
            return found | {"name": self._path.name, "generation": self._generation, "has_more": has_more}

    def turns(self, numbers: list[int]) -> list[Json]:
        with self._lock:
            return [data.turn(self._index, number, self._index.record(number)) for number in numbers[:_MAX_TURNS]]

    def details(self, number: int) -> Json:
        with self._lock:
            return data.details(self._index, number, self._index.record(number))


class _Handler(BaseHTTPRequestHandler):
    timeout = 60

    def __init__(self, record: FollowedRecord, token: str, *arguments: Any) -> None:
        self._record = record
        self._token = token
        super().__init__(*arguments)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _answer(self, status: HTTPStatus, body: str, content_type: str = "text/plain") -> None:
        content = body.encode()
        self.send_response(status)
        headers = {"content-type": f"{content_type}; charset=utf-8", "content-length": str(len(content))}
        for name, value in (_HEADERS | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def _is_from_another_site(self) -> bool:
        """Another site's page shows in `Origin`, or in `Host` if it has pointed its own name at this machine."""
        host = self.headers.get("host", "")
        own_origin = f"http://{host}"
        is_fetch = self.headers.get("sec-fetch-mode", "navigate") != "navigate"
        return (
            host.partition(":")[0] not in ("127.0.0.1", "localhost")
            or self.headers.get("origin", own_origin) != own_origin
            or (is_fetch and self.headers.get("sec-fetch-site", "same-origin") != "same-origin")
        )

    def _data(self, path: str, query: dict[str, str]) -> Any:
        match path:
            case "/overview":
                return self._record.overview(int(query["start"]), int(query["generation"]))
            case "/turns":
                return self._record.turns([int(number) for number in query["numbers"].split(",")])
            case "/details":
                return self._record.details(int(query["number"]))
            case _:
                raise KeyError(path)

    def do_GET(self) -> None:
        path, _, query_text = self.path.partition("?")
        query = dict(parse_qsl(query_text))
        if self._is_from_another_site():
            self._answer(HTTPStatus.FORBIDDEN, "This page answers only to its own address.")
        elif path == "/":
            self._answer(HTTPStatus.OK, "".join(document()), "text/html")
        elif not secrets.compare_digest(query.get("token", "").encode(), self._token.encode()):
            self._answer(HTTPStatus.FORBIDDEN, "Open the whole address that `dragoman view` printed.")
        else:
            try:
                found = self._data(path, query)
            except (KeyError, ValueError):
                self._answer(HTTPStatus.NOT_FOUND, "The record has no such call. It may have been replaced.")
            else:
                self._answer(HTTPStatus.OK, json.dumps(found), "application/json")


class PageServer(ThreadingHTTPServer):
    def __init__(self, record: FollowedRecord, port: int) -> None:
        token = secrets.token_urlsafe(16)  # a record is its owner's alone, and any local user can reach a port
        super().__init__(("127.0.0.1", port), partial(_Handler, record, token))
        self.url = f"http://127.0.0.1:{self.server_port}/?token={token}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a tab was closed
            super().handle_error(request, client_address)

"""Follows a reply that is forwarded, for its usage and its ending."""

import contextlib
import json
import re
from collections import deque
from collections.abc import Mapping

from ...providers.apis.facts import Facts
from ...providers.core.errors import ApiError
from ...providers.core.jsonio import Json, load_object
from ...providers.wire.framing import framing_for
from ..compression import Decompressor, is_encoded

_USAGE_FIELD = re.compile(rb'"(usage\w*)"\s*:\s*(?=\{)')
_MAX_KEPT_BODY = 512 * 1024
_MAX_EVENT_SIZE = 16 * 1024 * 1024
_MAX_DECOMPRESSED = 128 * 1024 * 1024


class ReplyMeter:
    """Follows a reply as it is on the wire. It gives up on one that it cannot read, which goes on all the same."""

    def __init__(self, facts: Facts, headers: Mapping[str, str], stream_wanted: bool) -> None:
        self._facts = facts
        self._encoding = headers.get("content-encoding", "")
        self._decompressor: Decompressor | None = None
        self._framing = framing_for(headers.get("content-type", ""), stream_wanted, _MAX_EVENT_SIZE)
        self._tail = bytearray()  # of a reply that is no stream
        self._is_readable = True

    def feed(self, data: bytes) -> None:
        if self._is_readable:
            try:
                self._read(data)
            except (ApiError, ValueError):
                self._is_readable = False

    def _read(self, data: bytes) -> None:
        if is_encoded(self._encoding):
            self._decompressor = self._decompressor or Decompressor(self._encoding, _MAX_DECOMPRESSED)
            data = self._decompressor.feed(data)
        if self._framing is None:
            self._tail += data
            del self._tail[:-_MAX_KEPT_BODY]
            return
        for _, event in self._framing.feed(data):
            self._see_event(event)

    def _see_event(self, event: bytes) -> None:
        if self._facts.telling.search(event):
            self._facts.see(load_object(event) or {})
        self._facts.outcome.output_size += sum(map(len, self._facts.output.findall(event)))

    def _trailing_usage(self) -> Json:
        """Of a reply that is too large to parse between two others, or that is a list of events, as Gemini's can be."""
        found = deque(_USAGE_FIELD.finditer(self._tail), maxlen=1)
        if not found:
            return {}
        try:
            usage, _ = json.JSONDecoder().raw_decode(self._tail[found[0].end() :].decode(errors="replace"))
        except (ValueError, RecursionError):
            return {}
        return {found[0][1].decode(): usage}

    def end(self) -> None:
        if self._framing is None:
            self._facts.see(load_object(bytes(self._tail)) or self._trailing_usage())
        elif self._is_readable:
            with contextlib.suppress(ApiError):
                for _, event in self._framing.end():
                    self._see_event(event)

"""Lets several parties pause the reading of one socket."""

import asyncio
from collections.abc import Hashable

_STREAM_READER = "stream reader"


class ReadGate:
    """A socket is read only while no party has it paused.

    asyncio keeps one flag for all, so whoever resumed would undo the others' pauses and let their buffers grow.
    """

    def __init__(self, socket: asyncio.ReadTransport) -> None:
        self._socket = socket
        self._paused_by = set[Hashable]()

    def pause(self, party: Hashable) -> None:
        self._paused_by.add(party)
        self._socket.pause_reading()

    def resume(self, party: Hashable) -> None:
        self._paused_by.discard(party)
        if not self._paused_by:
            self._socket.resume_reading()

    # mitmproxy's `StreamReader` takes the gate for its transport, and calls these.

    def pause_reading(self) -> None:
        self.pause(_STREAM_READER)

    def resume_reading(self) -> None:
        self.resume(_STREAM_READER)

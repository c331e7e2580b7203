"""Reads open streams together, on one timer. Waking the process for each token costs more than translating it."""

import asyncio
import logging
import selectors
import sys

from .transport import Transport

logger = logging.getLogger("dragoman")

_SEVERAL = 4  # fewer streams than this are read as each token comes
_TIMER_SLACK = 0.001  # the event loop rounds a wait up to whole milliseconds


class StreamTimer:
    def __init__(self) -> None:
        self._streams: dict[Transport, None] = {}
        self._taken: dict[Transport, int] = {}  # from the event loop, with their sockets' descriptors
        self._selector: selectors.BaseSelector | None = None  # while the timer runs
        self._interval = 0.0

    def add(self, stream: Transport, interval: float) -> None:
        self._streams[stream] = None
        self._interval = max(interval - _TIMER_SLACK, 0)
        if self._selector:
            self._take(stream, self._selector)
        elif len(self._streams) >= _SEVERAL and sys.platform != "win32":
            self._start()

    def remove(self, stream: Transport) -> None:
        if stream in self._streams:
            del self._streams[stream]
            self._give_back(stream)

    def _start(self) -> None:
        try:
            self._selector = selectors.DefaultSelector()
        except OSError:
            return  # no file is left for it, and the event loop reads on
        for stream in self._streams:
            self._take(stream, self._selector)
        asyncio.get_running_loop().call_later(self._interval, self._sweep, self._selector)

    def _take(self, stream: Transport, selector: selectors.BaseSelector) -> None:
        if stream.transport and stream.transport.is_reading():
            stream.transport.pause_reading()
            self._taken[stream] = stream.transport.get_extra_info("socket").fileno()
            selector.register(self._taken[stream], selectors.EVENT_READ, stream)

    def _give_back(self, stream: Transport) -> None:
        if self._selector and stream in self._taken:
            self._selector.unregister(self._taken.pop(stream))
            if stream.transport:
                stream.transport.resume_reading()

    def _sweep(self, selector: selectors.BaseSelector) -> None:
        if len(self._streams) < _SEVERAL:
            for stream in list(self._taken):
                self._give_back(stream)
            self._selector = None
            selector.close()
            return
        asyncio.get_running_loop().call_later(self._interval, self._sweep, selector)
        for key, _ in selector.select(0):
            stream: Transport = key.data
            try:
                if stream in self._taken:  # reading one may have ended another
                    stream.read_now(key.fd)
            except Exception as error:  # as the event loop does, so that the others are still read
                logger.exception("A connection to %s failed inside Dragoman.", stream.origin.url)
                stream.close(repr(error))

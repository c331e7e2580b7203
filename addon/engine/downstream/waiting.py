"""Lets one of mitmproxy's layers wait for work on a thread, such as judging a caller's destination."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mitmproxy import connection
from mitmproxy.proxy import commands, layer

from ....providers.core.errors import ApiError
from ...access.destinations import Destination


@dataclass
class Work:
    function: Callable[[], Any]
    result: Any = None
    error: ApiError | None = None

    async def run(self) -> None:
        try:
            self.result = await asyncio.to_thread(self.function)
        except ApiError as error:
            self.error = error.with_traceback(None)
        else:
            self.error = None


@dataclass
class DragomanWorkHook(commands.StartHook):
    work: Work


def on_thread(function: Callable[[], Any]) -> layer.CommandGenerator[Work]:
    work = Work(function, error=ApiError(500, "Dragoman failed; its log has more."))  # unless it runs to its end
    yield DragomanWorkHook(work)
    return work


def refusal_before(destination: Destination | None) -> layer.CommandGenerator[ApiError | None]:
    if destination is None:
        return None
    work = yield from on_thread(destination.check)
    return work.error


def refusal_once_connected(destination: Destination | None, server: connection.Server) -> ApiError | None:
    if destination and server.peername and server.sockname:
        try:
            destination.check_connected(server.peername[0], server.sockname[0])
        except ApiError as error:
            return error.with_traceback(None)
    return None

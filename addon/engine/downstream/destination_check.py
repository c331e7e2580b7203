"""Lets one of mitmproxy's layers wait while a caller's destination is resolved and judged."""

import asyncio
from dataclasses import dataclass

from mitmproxy import connection
from mitmproxy.proxy import commands, layer

from ....providers.core.errors import ApiError
from ...access.destinations import Destination


@dataclass
class DestinationCheck:
    destination: Destination
    refusal: ApiError | None

    async def run(self) -> None:
        try:
            await asyncio.to_thread(self.destination.check)
        except ApiError as error:
            self.refusal = error.with_traceback(None)
        else:
            self.refusal = None


@dataclass
class DragomanDestinationHook(commands.StartHook):
    check: DestinationCheck


def refusal_before(destination: Destination | None) -> layer.CommandGenerator[ApiError | None]:
    if destination is None:
        return None
    check = DestinationCheck(destination, ApiError(500, "Dragoman could not check the destination."))
    yield DragomanDestinationHook(check)
    return check.refusal


def refusal_once_connected(destination: Destination | None, server: connection.Server) -> ApiError | None:
    if destination and server.peername and server.sockname:
        try:
            destination.check_connected(server.peername[0], server.sockname[0])
        except ApiError as error:
            return error.with_traceback(None)
    return None

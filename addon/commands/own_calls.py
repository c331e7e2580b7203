"""Lets a command make calls of its own, through the same rules, routes and translation as an app's."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Mapping
from typing import Any

from ...providers.core.steps import KeepAlive, Origin, Respond, Step, Steps, Write, through
from ..exchange.exchange import Exchange
from ..exchange.reload import ConfigWatcher
from ..exchange.setup import Setup
from ..incoming import Incoming
from ..observe.recording import Recording
from ..observe.records import Record
from .proxy import Launch, Proxy, running_proxy

_OWN_ORIGIN = Origin(False, "127.0.0.1", 80)


def _without_caller(step: Step) -> Steps[Any]:
    """The recording has seen the reply by now."""
    if not isinstance(step, Respond | Write | KeepAlive):
        return (yield step)


class OwnCaller:
    def __init__(self, proxy: Proxy) -> None:
        self.proxy = proxy

    async def post(
        self, target: str, body: bytes, headers: Mapping[str, str] = {}, host: Origin | None = None
    ) -> Record:
        """The finished call, with its keys masked. A failure is in its `status` and `error`.

        With `host`, it is taken as a call that was meant for that host and intercepted. It never goes there.
        """
        gateway = self.proxy.gateway
        headers = {"content-type": "application/json", **headers}
        incoming = Incoming("POST", host or _OWN_ORIGIN, target, headers, not host, reversed=bool(host), trusted=True)
        exchange = Exchange(gateway, incoming)
        exchange.check_size(len(body))
        report = exchange.report
        report.recording = Recording(report.trace, gateway.setup.config.max_record_size)
        priced = asyncio.Event()
        report.when_closed(lambda _: priced.set())
        forward = await self.proxy.run(through(exchange.run(body), _without_caller))
        if forward:
            report.trace.status = 404
            report.trace.error = "A rule sends this call on untranslated, so it was not made."
            report.close()
        await priced.wait()
        return Record.model_validate(await asyncio.to_thread(report.record))


@contextlib.asynccontextmanager
async def own_caller(setup: Setup) -> AsyncGenerator[OwnCaller]:
    """It listens on no port, and logs only errors. Calls may run side by side."""
    setup.config.log.level = "error"
    async with running_proxy(ConfigWatcher(setup, []), [], Launch()) as proxy:
        yield OwnCaller(proxy)

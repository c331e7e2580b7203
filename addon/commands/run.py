"""`dragoman run`: an unmodified app, behind a proxy of its own."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from mitmproxy.proxy.mode_specs import ProxyMode

from ...providers.core.settings import listed
from ..config.document import ConfigError
from ..config.patterns import parse_listen
from ..exchange.reload import ConfigWatcher
from ..exchange.setup import Setup
from ..observe.log import StandardError
from ..observe.log_output import LogOutput, SharedTerminal
from ..observe.secrets import printable
from ..observe.tally import Tally
from ..routing.windows import context_window
from .app_environment import ca_bundle, proxy_variables
from .app_settings import app_command, app_settings
from .closing_line import closing_line, needs_attention
from .known_apps import APPS, KnownApp, find_app
from .proxy import Launch, Proxy, listening_hosts, running_proxy
from .serve import on_signal
from .sockets import bind

logger = logging.getLogger("dragoman")

_FORWARDED_SIGNALS = ("SIGTERM", "SIGINT", "SIGQUIT", "SIGHUP", "SIGUSR1", "SIGUSR2")
_TERMINAL_SIGNALS = ("SIGINT", "SIGQUIT")  # a terminal sends these to the app as well
_NOT_FOUND = 127  # the exit statuses of a shell
_NOT_EXECUTABLE = 126


def _is_in_foreground() -> bool:
    with contextlib.suppress(OSError, AttributeError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _forward_signal(process: subprocess.Popen[bytes], name: str) -> None:
    if name not in _TERMINAL_SIGNALS or not _is_in_foreground():
        process.send_signal(getattr(signal, name))


async def _wait_for(process: subprocess.Popen[bytes]) -> int:
    for name in _FORWARDED_SIGNALS:
        if hasattr(signal, name):
            on_signal(getattr(signal, name), partial(_forward_signal, process, name))
    return await asyncio.to_thread(process.wait)


def _log_output(given: LogOutput, app: KnownApp) -> LogOutput:
    if given.path or not os.isatty(2):
        return given
    return SharedTerminal(app_draws=app.draws and os.isatty(1))


def _write_closing_line(tally: Tally, watcher: ConfigWatcher, log: LogOutput) -> None:
    """The proxy has stopped, so no line of its log comes after this one."""
    level = logging.WARNING if needs_attention(tally) else logging.INFO
    if not logger.isEnabledFor(level):
        return
    line = closing_line(tally)
    record = logger.makeRecord(logger.name, level, "", 0, line, (), None)
    StandardError(watcher.log_settings, threaded=False, output=log).handle(record)
    if log.path:  # the app has left the terminal by now
        with contextlib.suppress(OSError):
            print(printable(f"dragoman: {line} The log is in {log.path}"), file=sys.stderr)


async def _windows(proxy: Proxy, setup: Setup) -> dict[str, int | None]:
    """For each name that stands for an app's models."""
    by_route: dict[str, int | None] = {}
    windows: dict[str, int | None] = {}
    for name in {app.any_model for app in APPS}:
        target = setup.router.find(name)
        if target is None:
            continue
        route = target.route.settings.model
        if route not in by_route:
            by_route[route] = await proxy.run(context_window(target, may_ask=not setup.source.offline))
        windows[name] = by_route[route]
    return windows


async def _run(watcher: ConfigWatcher, sockets: list[socket.socket], launch: Launch, command: list[str]) -> int:
    setup = watcher.setup
    tally = Tally()
    launch = replace(launch, log=_log_output(launch.log, find_app(command)), tally=tally)
    async with running_proxy(watcher, sockets, launch) as proxy:
        if proxy.web_url:
            logger.info("The flows are at %s", proxy.web_url)
        settings = app_settings(setup, command, await _windows(proxy, setup), replays=launch.replay is not None)
        with tempfile.TemporaryDirectory(prefix="dragoman-") as folder:
            bundle = Path(folder, "roots.pem")
            bundle.write_bytes(ca_bundle(proxy.certificate))
            through_proxy = proxy_variables(setup, sockets[0], bundle)
            environment = settings.laid_over(os.environ) | through_proxy
            arguments = app_command(command, settings, through_proxy, folder)
            try:
                # Files that it was given stay open for it; ours are not inheritable.
                process = subprocess.Popen(arguments, env=environment, close_fds=False)
            except OSError as error:
                print(f"dragoman run: {command[0]}: {error.strerror}", file=sys.stderr)
                return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
            status = await _wait_for(process)
        proxy.hurry = True
        await proxy.drain()
    _write_closing_line(tally, watcher, launch.log)
    return status


def _die_of(number: int) -> int:
    """A signal ended the app, and whoever started us should see the same."""
    with contextlib.suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    return 128 + number


def _require_interception(setup: Setup) -> None:
    """A file that was written for `serve` may have options with which the app would go round the proxy, or hang."""
    options = setup.config.mitmproxy
    place = f"{setup.source.path}: mitmproxy"
    if options.get("allow_hosts"):
        raise ConfigError(f"{place}.allow_hosts: would let prompts pass `run` unseen; remove it.")
    modes = [ProxyMode.parse(mode) for mode in listed(options.get("mode") or "regular")]
    if not any(mode.type_name in ("regular", "upstream") and mode.custom_listen_port is None for mode in modes):
        raise ConfigError(f"{place}.mode: `run` needs the mode regular or upstream, without an address of its own.")


def run(setup: Setup, launch: Launch, command: list[str]) -> int:
    _require_interception(setup)
    host, port = parse_listen(setup.config.listen)
    hosts = listening_hosts(setup, host)
    setup.require_guarded(hosts)
    [sockets] = bind(host, port)
    if hasattr(signal, "SIGCHLD"):
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if our parent ignores it, every exit status would read as 0
    status = asyncio.run(_run(ConfigWatcher(setup, hosts), sockets, launch, command))
    return status if status >= 0 else _die_of(-status)

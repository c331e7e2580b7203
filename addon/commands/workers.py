"""Keeps several workers running. The sockets stay with the supervisor, so a replacement finds its queue intact."""

import logging
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from mitmproxy import certs, options

from ..config.document import ConfigError
from ..config.watcher import INTERVAL, ConfigWatcher
from ..observe.log import StandardError
from ..observe.metrics import SHARED_FOLDER

logger = logging.getLogger("dragoman")

_FAULT = 2  # a worker's exit status when starting another would not help
_FORWARDED = ("SIGTERM", "SIGINT", "SIGHUP")


def _make_ca(watcher: ConfigWatcher) -> None:
    """First, or each worker would make its own."""
    given = watcher.setup.config.mitmproxy
    folder, passphrase = Path(str(given.get("confdir") or options.CONF_DIR)).expanduser(), given.get("cert_passphrase")
    size = int(str(given.get("key_size") or options.KEY_SIZE))
    certs.CertStore.from_store(folder, options.CONF_BASENAME, size, str(passphrase).encode() if passphrase else None)


def _fork(work: Callable[[int], int], slot: int) -> int:
    if pid := os.fork():
        return pid
    status = 1
    try:
        for name in _FORWARDED:
            signal.signal(getattr(signal, name), signal.SIG_IGN if name == "SIGHUP" else signal.SIG_DFL)
        logging.getLogger().handlers.clear()
        status = work(slot)
    except ConfigError as fault:
        print(fault, file=sys.stderr)
        status = _FAULT
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


def supervise(watcher: ConfigWatcher, count: int, work: Callable[[int], int], on_stop: Callable[[], None]) -> int:
    if not hasattr(os, "fork"):
        raise ConfigError("--workers needs Linux or macOS. Run several proxies behind a load balancer instead.")
    workers: dict[int, int] = {}  # the slot of each process
    status: int | None = None  # set once it is stopping

    def forward(number: int, _: object = None) -> None:
        nonlocal status
        if number != signal.SIGHUP:
            number, status = signal.SIGINT if status is not None else number, status or 0
            on_stop()
        for pid in workers:
            os.kill(pid, number)

    logging.getLogger().addHandler(StandardError(watcher.log_settings, threaded=False))  # a thread and fork don't mix
    if watcher.setup.config.store == "memory":
        logger.warning(
            "Each worker has a store of its own, so previous_response_id, fetching a response and signed thinking "
            "will miss whenever another worker gets the next request. Share them with `store: redis://HOST:PORT`."
        )
    _make_ca(watcher)
    with tempfile.TemporaryDirectory(prefix="dragoman-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        from prometheus_client import multiprocess

        for name in _FORWARDED:
            signal.signal(getattr(signal, name), forward)
        while status is None or workers:
            for slot in set(range(count if status is None else 0)).difference(workers.values()):
                workers[_fork(work, slot)] = slot
            time.sleep(INTERVAL if status is None else 0.05)
            logger.disabled = True  # the workers tell of reloads; this one is for their replacements
            watcher.poll()
            logger.disabled = False
            while workers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                code = os.waitstatus_to_exitcode(ended[1])
                if workers.pop(ended[0], None) is None:  # an orphan, if this is a container's first process
                    continue
                multiprocess.mark_process_dead(ended[0])  # pyright: ignore[reportUnknownMemberType]
                if status is None and code == _FAULT:
                    forward(signal.SIGTERM)
                    status = _FAULT
                elif status is None:
                    logger.warning("Worker %d ended with status %d, and is replaced.", ended[0], code)
    return status

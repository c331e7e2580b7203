"""Keeps several workers running. The sockets stay with the supervisor, so a replacement finds its queue intact."""

import contextlib
import logging
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Generator

from ..config.document import ConfigError
from ..exchange.reload import INTERVAL, ConfigWatcher
from ..observe.log import StandardError
from ..observe.log_output import LogOutput
from ..observe.metrics import SHARED_FOLDER

logger = logging.getLogger("dragoman")

_CONFIG_ERROR = 2  # a worker's exit status when starting another would not help
_FORWARDED = ("SIGTERM", "SIGINT", "SIGHUP")
_MAX_LOG_WAIT = 0.2  # seconds


def _raise_timeout(_number: int, _frame: object) -> None:
    raise TimeoutError


@contextlib.contextmanager
def _unless_blocked() -> Generator[None]:
    """Gives up a write to a standard error that nobody reads. A thread for the log would not mix with fork."""
    signal.signal(signal.SIGALRM, _raise_timeout)
    with contextlib.suppress(TimeoutError):
        signal.setitimer(signal.ITIMER_REAL, _MAX_LOG_WAIT)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _fork(work: Callable[[int], int], slot: int) -> int:
    pid = os.fork()
    if pid:
        return pid
    status = 1
    try:
        for name in _FORWARDED:
            signal.signal(getattr(signal, name), signal.SIG_IGN if name == "SIGHUP" else signal.SIG_DFL)
        logging.getLogger().handlers.clear()
        status = work(slot)
    except ConfigError as error:
        status = _CONFIG_ERROR
        with _unless_blocked():
            print(error, file=sys.stderr)
    except Exception:
        with _unless_blocked():
            traceback.print_exc()
    finally:
        os._exit(status)


class _Supervisor:
    def __init__(
        self,
        watcher: ConfigWatcher,
        log: LogOutput,
        count: int,
        work: Callable[[int], int],
        on_stop: Callable[[], None],
    ) -> None:
        self._watcher = watcher
        self._log = log
        self._count = count
        self._work = work
        self._on_stop = on_stop
        self._slots: dict[int, int] = {}  # by process id
        self._is_stopping = False
        self._status = 0

    def run(self) -> int:
        for name in _FORWARDED:
            signal.signal(getattr(signal, name), self._forward)
        while not self._is_stopping:
            for slot in set(range(self._count)).difference(self._slots.values()):
                self._slots[_fork(self._work, slot)] = slot
            time.sleep(INTERVAL)
            self._reload_quietly()
            self._reap()
        while self._slots:
            time.sleep(0.05)
            self._reap()
        return self._status

    def _forward(self, number: int, _frame: object = None) -> None:
        if number == signal.SIGHUP:
            self._log.reopen()
        else:
            if self._is_stopping:
                number = signal.SIGINT  # a second signal ends the drain
            self._is_stopping = True
            self._on_stop()
        for pid in self._slots:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def _reload_quietly(self) -> None:
        """So that replacements start with the current configuration. The workers log their own reloads."""
        logger.disabled = True
        self._watcher.poll()
        logger.disabled = False

    def _reap(self) -> None:
        from prometheus_client import multiprocess  # it reads SHARED_FOLDER when it is first imported

        while self._slots:
            pid, wait_status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            if self._slots.pop(pid, None) is None:  # an orphan, if this is a container's first process
                continue
            multiprocess.mark_process_dead(pid)  # pyright: ignore[reportUnknownMemberType]
            if self._is_stopping:
                continue
            status = os.waitstatus_to_exitcode(wait_status)
            if status == _CONFIG_ERROR:
                self._status = status
                self._forward(signal.SIGTERM)
            else:
                with _unless_blocked():
                    logger.warning("Worker %d ended with status %d, and is replaced.", pid, status)


def supervise(
    watcher: ConfigWatcher, log: LogOutput, count: int, work: Callable[[int], int], on_stop: Callable[[], None]
) -> int:
    if not hasattr(os, "fork"):
        raise ConfigError("--workers needs Linux or macOS. Run several proxies behind a load balancer instead.")
    logging.getLogger().addHandler(StandardError(watcher.log_settings, threaded=False, output=log))
    if watcher.setup.config.store == "memory":
        with _unless_blocked():
            logger.warning(
                "Each worker has a store of its own, so previous_response_id, fetching a response and signed thinking "
                "will miss whenever another worker gets the next request. Share them with `store: redis://HOST:PORT`."
            )
    for name, upstream in watcher.setup.upstreams.items():
        if limit := upstream.provider.settings.max_calls:
            with _unless_blocked():
                logger.warning("Each worker counts max_calls apart: %s may get %d at an address.", name, limit * count)
    with tempfile.TemporaryDirectory(prefix="dragoman-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        return _Supervisor(watcher, log, count, work, on_stop).run()

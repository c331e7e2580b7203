"""Loads the configuration again when its files change."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

from ..config.document import ConfigError
from ..observe.secrets import Masker
from .setup import Setup

logger = logging.getLogger("dragoman")

INTERVAL = 0.4  # seconds; a file must look the same twice, so that one being written is left alone
_NEED_A_RESTART = ("listen", "tls", "mitmproxy")


def _version(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_size, status.st_ino


class ConfigWatcher:
    """`hosts` are those that the proxy listens on."""

    def __init__(self, setup: Setup, hosts: list[str]) -> None:
        self.setup = setup
        self.hosts = hosts
        self._seen: list[tuple[int, ...]] = self._versions()
        self._loaded: list[tuple[int, ...]] = self._seen
        self._woken = threading.Event()
        self._stopped = False

    def log_settings(self) -> tuple[Masker, bool]:
        return self.setup.masker, self.setup.config.log.format == "json"

    def _versions(self) -> list[tuple[int, ...]]:
        return [_version(path) for path in self.setup.files]

    def poll(self, forced: bool = False) -> bool:
        """Returns whether `setup` is a new one."""
        seen_before = self._seen
        self._seen = self._versions()
        is_unchanged = self._seen == self._loaded
        is_being_written = self._seen != seen_before
        if not forced and (is_unchanged or is_being_written):
            return False
        self._loaded = self._seen
        old = self.setup
        try:
            new = Setup(old.source, old)
            new.require_guarded(self.hosts)
        except ConfigError as error:
            logger.error("The configuration was not reloaded, and the old one stays. %s", error)
            return False
        except Exception:
            logger.exception("The configuration was not reloaded, and the old one stays.")
            return False
        self.setup = new
        if new.files != old.files:
            # mitm.conf comes first. It keeps the version that was read, in case it has changed again since.
            self._seen = [self._seen[0], *self._versions()[1:]]
            self._loaded = self._seen
        logger.info("Reloaded %s", new.source.path)
        for key in _NEED_A_RESTART:
            if getattr(new.config, key) != getattr(old.config, key):
                logger.warning("The change to `%s` takes effect at the next start.", key)
        return True

    def start(self, adopt: Callable[[Setup], None]) -> None:
        def watch() -> None:
            while True:
                forced = self._woken.wait(INTERVAL)
                if forced:
                    self._woken.clear()
                if self._stopped:
                    return
                if self.poll(forced):
                    adopt(self.setup)

        if self.setup.files:
            threading.Thread(target=watch, name="dragoman-watcher", daemon=True).start()

    def reload(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self._woken.set()

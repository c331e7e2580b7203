"""Makes the proxy's CA, once for all processes that start at the same time."""

import contextlib
from pathlib import Path

from mitmproxy import certs, options

from ..config.document import ConfigError
from ..exchange.setup import Setup


def _create(folder: Path, key_size: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "dragoman.lock", "w") as lock:
        with contextlib.suppress(ImportError):  # Windows
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / f"{options.CONF_BASENAME}-ca.pem").exists():
            certs.CertStore.from_store(folder, options.CONF_BASENAME, key_size)


def make_ca(setup: Setup) -> None:
    """Left to mitmproxy, each process would make its own, and one's certificate could end up with another's key."""
    given = setup.config.mitmproxy
    folder = Path(str(given.get("confdir") or options.CONF_DIR)).expanduser()
    try:
        if not (folder / f"{options.CONF_BASENAME}-dhparam.pem").exists():  # the last file to be written
            _create(folder, int(str(given.get("key_size") or options.KEY_SIZE)))
    except OSError as error:
        raise ConfigError(
            f"The proxy's CA cannot be kept in {folder}: {error.strerror}. "
            "Set HOME to a folder that you can write to, or `mitmproxy: {confdir: FOLDER}` in mitm.conf."
        ) from None

"""Listening sockets, bound before any worker starts."""

import contextlib
import errno
import socket
import sys

from ..config.document import ConfigError

_BACKLOG = 2048
_WANTED_FILES = 65536
_MACOS_MAX_FILES = 10240  # there the hard limit is infinite, but more than this is refused


def _bound(host: str, port: int, shared: bool) -> list[socket.socket]:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
    sockets: list[socket.socket] = []
    for family, kind, protocol, _, address in dict.fromkeys(found):
        try:
            # asyncio turns off Nagle's delay only on sockets that name their protocol.
            listener = socket.socket(family, kind, protocol)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform != "win32")
            if shared:
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            listener.bind((address[0], port, *address[2:]))
            port = listener.getsockname()[1]  # if it was 0, the other addresses get the same one
            listener.listen(_BACKLOG)
            sockets.append(listener)
        except OSError as error:
            # localhost may also name ::1 on a machine without IPv6.
            if len(found) == 1 or error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                raise
    if not sockets:
        raise OSError(errno.EADDRNOTAVAIL, "this machine has no such address")
    return sockets


def close_all(sockets: list[socket.socket]) -> None:
    for listener in sockets:
        listener.close()


def bind(host: str, port: int, workers: int = 1) -> list[list[socket.socket]]:
    """Each worker's sockets. On Linux it has its own, and the kernel spreads the connections evenly."""
    try:
        first = _bound(host, port, shared=False)  # fails if another program has the port, even one that would share
        if workers == 1 or sys.platform != "linux":
            return [first] * workers
        port = first[0].getsockname()[1]
        close_all(first)
        return [_bound(host, port, shared=True) for _ in range(workers)]
    except OSError as error:
        other = f"--listen {host}:{port + 1}" if error.errno == errno.EADDRINUSE else "--listen 127.0.0.1:8080"
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Try another address, like {other}"
        ) from None


def url_of(listener: socket.socket, tls: bool = False) -> str:
    host, port = listener.getsockname()[:2]
    if ":" in host:
        host = f"[{host}]"
    return f"{'https' if tls else 'http'}://{host}:{port}"


def allow_many_files() -> None:
    """A stream takes two sockets, and the usual soft limit is 1024."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _MACOS_MAX_FILES if hard == resource.RLIM_INFINITY else min(hard, _WANTED_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))

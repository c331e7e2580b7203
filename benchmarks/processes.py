"""Starts a server on one core, reads from the kernel what it uses, and stops it."""

import ctypes
import http.client
import os
import resource
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_CORES = sorted(os.sched_getaffinity(0))
LOAD_CORE = _CORES[0]
GATEWAY_CORE = _CORES[-1]

_INHERITED = ("PATH", "HOME", "LANG", "LD_LIBRARY_PATH")  # no real keys and no proxy settings
_PR_SET_PDEATHSIG = 1
_LISTENING = "0A"
_LOOPBACK = ("0100007F", "00000000000000000000000001000000")  # 127.0.0.1 and ::1, as /proc/net writes them
_MAX_START_SECONDS = 120


class ServerError(Exception):
    pass


def prepare() -> None:
    """Moves this process to the load generator's core, and lets it and its children open many sockets."""
    if LOAD_CORE == GATEWAY_CORE:
        raise SystemExit("Two cores are needed: one for the gateway and one for the load.")
    os.sched_setaffinity(0, {LOAD_CORE})
    max_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


def accepts(port: int) -> bool:
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


def answers_200(port: int, path: str) -> bool:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", path)
            reply = connection.getresponse()
            reply.read()
        except (OSError, http.client.HTTPException):
            return False
        return reply.status == 200


@dataclass
class Server:
    """Every figure covers the whole process tree."""

    process: subprocess.Popen[bytes]
    log: Path
    startup_seconds: float = 0

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Adds the end of the server's output to any failure."""
        try:
            yield
        except Exception as error:
            if tail := self.log.read_text(errors="replace")[-2000:].strip():
                error.add_note(f"The end of the output of {self.log.parent.name}:\n{tail}")
            raise

    def _members(self) -> Iterator[tuple[int, list[str]]]:
        """The server and its descendants, each with the fields of its `stat` that follow the name."""
        if self.process.poll() is not None:
            raise ServerError(f"it ended with status {self.process.returncode}")
        stats: dict[int, list[str]] = {}
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                stats[int(path.parent.name)] = path.read_bytes().rpartition(b")")[2].decode().split()
        unvisited = [self.process.pid]
        while unvisited:
            pid = unvisited.pop()
            yield pid, stats[pid]
            unvisited += [child for child, fields in stats.items() if int(fields[1]) == pid]

    def cpu_seconds(self) -> float:
        """User and system time. `stat` counts in 10 ms ticks, so it serves only for children that have ended."""
        total = 0.0
        for pid, fields in self._members():
            total += time.clock_gettime(~pid << 3 | 2)  # the clock that clock_getcpuclockid(3) names
            total += (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
        return total

    def memory_mb(self) -> float:
        return sum(int(fields[21]) for _, fields in self._members()) * resource.getpagesize() / 1e6

    def peak_memory_mb(self) -> float:
        """The most that has ever been resident, as the kernel counted it."""
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid, _ in self._members()]
        return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) * 1024 / 1e6

    def descriptors(self) -> list[str]:
        found = []
        for pid, _ in self._members():
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(FileNotFoundError):
                    found.append(os.readlink(link))
        return found

    def listens_beyond_loopback(self) -> bool:
        own = set(self.descriptors())
        rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
        return any(
            row[3] == _LISTENING and f"socket:[{row[9]}]" in own and row[1].partition(":")[0] not in _LOOPBACK
            for row in rows
        )


@contextmanager
def start(
    command: Sequence[str | Path],
    folder: Path,
    ready: Callable[[], bool],
    environment: dict[str, str] | None = None,
    core: int = GATEWAY_CORE,
) -> Iterator[Server]:
    """Runs the command in `folder`, with its output in a log there."""
    prctl = ctypes.CDLL(None).prctl
    log = folder / "output.log"

    def confine() -> None:
        os.sched_setaffinity(0, {core})
        prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))  # it must not outlive a benchmark that is killed

    began = time.perf_counter()
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={name: os.environ[name] for name in _INHERITED if name in os.environ} | (environment or {}),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=confine,
        )
    server = Server(process, log)
    try:
        with server.explaining():
            while not ready():
                if process.poll() is not None:
                    raise ServerError(f"it ended with status {process.returncode} before it was ready")
                if time.perf_counter() - began > _MAX_START_SECONDS:
                    raise ServerError(f"it was not ready after {_MAX_START_SECONDS} s")
                time.sleep(0.01)
            server.startup_seconds = time.perf_counter() - began
            if server.listens_beyond_loopback():
                raise ServerError("it listens on an address other than loopback")
            yield server
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

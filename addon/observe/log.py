"""One line for each call, and the log's way to standard error or a file."""

import json
import logging
import re
import time
from collections.abc import Callable
from functools import lru_cache

from ...providers.core.jsonio import Json
from .log_output import LogOutput
from .secrets import Masker, printable
from .spool import Spool
from .trace import Trace

logger = logging.getLogger("dragoman")

_needs_no_quotes = re.compile(r"[\w.:/*@,~+\[\]-]+", re.ASCII).fullmatch
_is_plain = re.compile(r"[\w.:/*@,~+\[\]= -]+", re.ASCII).fullmatch  # of a whole line
_MAX_VALUE_LENGTH = 2000
_MAX_WAITING_BYTES = 8 * 1024 * 1024
_ENTRY_SIZE = 1000  # bytes, roughly, and likewise the next
_CHANGE_SIZE = 200
_PATIENCE = 2  # seconds

type _Entry = tuple[float, int, Trace | logging.LogRecord]  # when, at what level, and about what


def dollars(amount: float) -> str:
    """In full, and never with an exponent."""
    return f"{amount:.10f}".rstrip("0").rstrip(".")


def _joined(fields: Json) -> str:
    return " ".join([f"{name}={value}" for name, value in fields.items()])


def _as_pairs(fields: Json) -> str:
    """Foreign text is quoted and escaped, so that it can forge no line and no field."""
    if "changed" in fields:
        fields["changed"] = ",".join(fields["changed"])
    if "warnings" in fields:
        fields["warnings"] = " ".join(fields["warnings"])
    if "usage_is_estimate" in fields:
        fields["usage_is_estimate"] = "true"
    if "cost" in fields:
        fields["cost"] = dollars(fields["cost"])
    line = _joined(fields)
    has_only_our_separators = line.count(" ") + 1 == line.count("=") == len(fields)
    if has_only_our_separators and _is_plain(line):
        return line
    for name, value in fields.items():
        if isinstance(value, str) and not _needs_no_quotes(value):
            fields[name] = printable(json.dumps(value[:_MAX_VALUE_LENGTH], ensure_ascii=False))
    return _joined(fields)


def _call_message(trace: Trace, compact: bool) -> str:
    return json.dumps(trace.fields()) if compact else _as_pairs(trace.fields())


@lru_cache(maxsize=1)
def _timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))


def log_call(trace: Trace, compact: bool) -> None:
    level = logging.WARNING if (trace.error_status or 0) >= 500 else logging.INFO
    if not logger.isEnabledFor(level):
        return
    handlers = logger.handlers + logger.root.handlers
    if len(handlers) == 1 and isinstance(handlers[0], StandardError):
        handlers[0].add_call(trace, level)  # a `LogRecord` would cost more than the line itself
    else:
        logger.log(level, _call_message(trace, compact), extra={"dragoman_trace": trace})


class StandardError(logging.Handler):
    """The log of `dragoman serve` and `run`. mitmproxy's own tools have theirs."""

    def __init__(
        self, settings: Callable[[], tuple[Masker, bool]], threaded: bool = True, output: LogOutput | None = None
    ) -> None:
        """`settings` gives the current masker, and whether lines are JSON."""
        super().__init__()
        self._output = output or LogOutput()
        self._settings = settings
        self._unwritten = 0  # lines that the output refused
        self._spool = Spool[_Entry](self._write, _MAX_WAITING_BYTES) if threaded else None

    def emit(self, record: logging.LogRecord) -> None:
        subject: Trace | logging.LogRecord = getattr(record, "dragoman_trace", record)
        self._add((record.created, record.levelno, subject), len(str(record.msg)))

    def add_call(self, trace: Trace, level: int) -> None:
        size = len(trace.error or "") + len(trace.prompt or "") + _CHANGE_SIZE * len(trace.changed)
        self._add((time.time(), level, trace), size)

    def _add(self, entry: _Entry, size: int) -> None:
        if self._spool:
            self._spool.add(entry, _ENTRY_SIZE + size)
        else:
            self._write([entry], lost=0)

    def flush(self) -> None:
        if self._spool:
            self._spool.flush(_PATIENCE)

    def finish(self) -> None:
        """At a stop. If standard error is itself the log, there is nowhere left to tell of a loss."""
        waiting = self._spool.flush(_PATIENCE) if self._spool else 0
        self._spool = None
        if (lost := waiting + self._unwritten) and self._output.path:
            LogOutput().write(f"{lost} log lines are missing from {self._output.path}.\n".encode(errors="replace"))

    def _line(self, entry: _Entry, masker: Masker, compact: bool) -> str:
        created, level, subject = entry
        if isinstance(subject, Trace):
            message = masker.text(_call_message(subject, compact))
        elif compact:
            message = json.dumps({"message": masker.text(self.format(subject))})
        else:
            message = printable(masker.text(self.format(subject))).replace("\n", "\n  ")
        when = _timestamp(int(created))
        if level == logging.INFO and not compact:
            return f"{when} {message}\n"
        level_name = logging.getLevelName(level).lower()
        if compact:
            return f'{{"time":"{when}","level":"{level_name}",{message[1:]}\n'
        return f"{when} {level_name}: {message}\n"

    def _write(self, entries: list[_Entry], lost: int) -> None:
        count = len(entries)
        lost += self._unwritten
        if lost:
            cause = "could not be written" if self._unwritten else "was not being read"
            notice = logging.makeLogRecord({"msg": f"{lost} log lines were lost, because the log {cause}."})
            entries.append((notice.created, logging.WARNING, notice))
        masker, compact = self._settings()
        lines: list[str] = []
        for entry in entries:
            try:
                lines.append(self._line(entry, masker, compact))
            except Exception:
                self.handleError(logging.makeLogRecord({"msg": "A line of the log could not be made."}))
        is_written = self._output.write("".join(lines).encode(errors="replace"))
        self._unwritten = 0 if is_written else lost + count

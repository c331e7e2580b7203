"""One line for each call, and the log's way to standard error or a file."""

import json
import logging
import re
import time
from collections.abc import Callable

from ...providers.jsonio import Json
from .log_output import LogOutput
from .secrets import Masker, printable
from .spool import Spool
from .trace import Trace

logger = logging.getLogger("dragoman")

_needs_no_quotes = re.compile(r"[\w.:/*@,~+\[\]-]+", re.ASCII).fullmatch
_MAX_VALUE_LENGTH = 2000
_MAX_WAITING_BYTES = 8 * 1024 * 1024
_RECORD_OVERHEAD = 1000  # bytes, roughly


def dollars(amount: float) -> str:
    """In full, and never with an exponent."""
    return f"{amount:.10f}".rstrip("0").rstrip(".")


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
    all_text = "".join([value for value in fields.values() if type(value) is str])
    if not _needs_no_quotes(all_text):
        for name, value in fields.items():
            if type(value) is str and not _needs_no_quotes(value):
                fields[name] = printable(json.dumps(value[:_MAX_VALUE_LENGTH], ensure_ascii=False))
    return " ".join([f"{name}={value}" for name, value in fields.items()])


def log_call(trace: Trace, as_json: bool) -> None:
    level = logging.WARNING if (trace.error_status or 0) >= 500 else logging.INFO
    if logger.isEnabledFor(level):
        fields = trace.fields()
        line = json.dumps(fields) if as_json else _as_pairs(fields)
        # Made by hand, because `logger.log` searches the stack for its caller.
        logger.handle(logger.makeRecord(logger.name, level, "", 0, line, (), None, extra={"is_call": True}))


class StandardError(logging.Handler):
    """The log of `dragoman serve` and `run`. mitmproxy's own tools have theirs."""

    def __init__(
        self, settings: Callable[[], tuple[Masker, bool]], threaded: bool = True, output: LogOutput | None = None
    ) -> None:
        """`settings` gives the current masker, and whether lines are JSON."""
        super().__init__()
        self._output = output or LogOutput()
        self._settings = settings
        self._spool = Spool[logging.LogRecord](self._write, _MAX_WAITING_BYTES) if threaded else None

    def emit(self, record: logging.LogRecord) -> None:
        if self._spool:
            self._spool.add(record, _RECORD_OVERHEAD + len(str(record.msg)))
        else:
            self._write([record], lost=0)

    def flush(self) -> None:
        if self._spool:
            self._spool.flush(timeout=2)

    def _line(self, record: logging.LogRecord) -> str:
        masker, as_json = self._settings()
        is_call = hasattr(record, "is_call")  # then it is formatted and escaped already
        message = masker.text(record.msg if is_call else self.format(record))
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        level = record.levelname.lower()
        if as_json:
            fields = message if is_call and message.startswith("{") else json.dumps({"message": message})
            return f'{{"time":"{when}","level":"{level}",{fields[1:]}\n'
        if not is_call:
            message = printable(message).replace("\n", "\n  ")
        prefix = "" if record.levelno == logging.INFO else f"{level}: "
        return f"{when} {prefix}{message}\n"

    def _write(self, records: list[logging.LogRecord], lost: int) -> None:
        if lost:
            notice = f"{lost} log lines were lost, because the log was not being read."
            records.append(logger.makeRecord(logger.name, logging.WARNING, "", 0, notice, (), None))
        lines: list[str] = []
        for record in records:
            try:
                lines.append(self._line(record))
            except Exception:
                self.handleError(record)
        self._output.write("".join(lines).encode(errors="replace"))

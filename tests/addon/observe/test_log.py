"""The log's lines, and their way out."""

import logging
import os
import threading

import pytest
from dragoman.addon.observe.log import StandardError
from dragoman.addon.observe.log_output import LogFile, LogOutput
from dragoman.addon.observe.secrets import Masker
from dragoman.addon.observe.trace import Trace


@pytest.mark.parametrize(
    ("asked", "written"),
    [("a/b", "a/b"), ("a b", '"a b"'), ("a=b", '"a=b"'), ("a status=200", '"a status=200"'), ("a\nb", '"a\\nb"')],
)
def test_a_callers_text_forges_no_field(tmp_path, asked, written):
    log = StandardError(lambda: (Masker([]), False), threaded=False, output=LogFile(tmp_path / "log"))
    log.add_call(Trace(asked=asked), logging.INFO)
    assert f" asked={written} total_ms=" in (tmp_path / "log").read_text()


def test_nothing_is_lost_on_a_pipe_that_an_app_made_non_blocking(monkeypatch):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    output = LogOutput()
    monkeypatch.setattr(output, "_descriptor", lambda: writer)
    lines = b"a line\n" * 100_000  # far more than a pipe holds

    def write_and_close():
        output.write(lines)
        os.close(writer)

    threading.Thread(target=write_and_close, daemon=True).start()
    with open(reader, "rb") as pipe:
        assert len(pipe.read()) == len(lines)

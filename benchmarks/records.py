"""How long a large record takes to list and to view, and in how much memory: python -m benchmarks.records

The record is made up. Its calls are agents' tool loops, translated for Claude, each of which repeats its history.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

DRAGOMAN = str(Path(sys.executable).with_name("dragoman"))
CALLS_IN_A_CONVERSATION = 100
REPLY_EVENTS = 50
SYSTEM = "".join(f"Rule {number}: read a file before you change it.\n" for number in range(400))
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
FUNCTIONS = [{"name": f"tool_{n}", "description": "It does a thing. " * 30, "parameters": SCHEMA} for n in range(20)]
BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

type Json = dict[str, Any]


class Result(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _stream(events: list[Json]) -> Json:
    body = "".join(f"data: {_compact(event)}\n\n" for event in events)
    return {"status": 200, "headers": {"content-type": "text/event-stream"}, "body": body}


def _request(url: str, body: Json) -> Json:
    return {"method": "POST", "url": url, "headers": {"content-type": "application/json"}, "body": _compact(body)}


def _conversation(name: int, calls: int, breaks_cache: bool) -> Iterator[Json]:
    asked: list[Json] = [{"role": "user", "content": f"Task {name}"}]
    sent: list[Json] = [{"role": "user", "content": [{"type": "text", "text": f"Task {name}"}]}]
    for turn in range(calls):
        system = f"It is turn {turn}.\n{SYSTEM}" if breaks_cache else SYSTEM
        call_id = f"toolu_{name:012}{turn:012}"
        arguments = {"path": f"module_{turn}.py"}
        call = {"id": call_id, "type": "function", "function": {"name": "tool_1", "arguments": _compact(arguments)}}
        deltas = [*[{"content": "word "}] * REPLY_EVENTS, {"tool_calls": [{"index": 0, **call}]}]
        events = [{"id": call_id, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]})
        claudes = [{"type": "content_block_delta", "index": 0, "delta": {"text": "word "}}] * REPLY_EVENTS
        tools = [{"type": "function", "function": function} for function in FUNCTIONS]
        body = {"model": "m", "messages": [{"role": "system", "content": system}, *asked], "tools": tools}
        translated = {"model": "claude", "system": system, "messages": sent, "tools": FUNCTIONS}
        upstream = {"attempt": 1, "fingerprint": call_id, "sent_ms": 1, "response": _stream(claudes)}
        tokens = 8000 + 400 * turn
        cached = 0 if breaks_cache or not turn else tokens - 400
        yield {
            "version": 1,
            "time": "2026-01-01T00:00:00+00:00",
            "id": f"req_{name}_{turn}",
            "endpoint": "chat/completions",
            "status": 200,
            "total_ms": 900,
            "prompt_tokens": tokens,
            "completion_tokens": REPLY_EVENTS,
            "cached_tokens": cached,
            "cache_write_tokens": tokens - cached,
            "request": _request("http://127.0.0.1/v1/chat/completions", body),
            "upstream": [upstream | {"request": _request("http://127.0.0.1/v1/messages", translated)}],
            "reply": _stream(events),
        }
        words = "word " * REPLY_EVENTS
        output = "".join(f'value_{name}_{turn}_{line} = read("setting", {line})\n' for line in range(31))
        use = {"type": "tool_use", "id": call_id, "name": "tool_1", "input": arguments}
        asked.append({"role": "assistant", "content": words, "tool_calls": [call]})
        asked.append({"role": "tool", "tool_call_id": call_id, "content": output})
        sent.append({"role": "assistant", "content": [{"type": "text", "text": words}, use]})
        sent.append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": output}]})


def write_record(path: Path, calls: int, breaks_cache: bool) -> None:
    with path.open("w") as file:
        for first in range(0, calls, CALLS_IN_A_CONVERSATION):
            records = _conversation(first, min(CALLS_IN_A_CONVERSATION, calls - first), breaks_cache)
            file.writelines(_compact(record) + "\n" for record in records)


def _reap(process: subprocess.Popen[bytes], seconds: float | None, began: float) -> Result:
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return Result(seconds or time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def run_command(*arguments: str | Path) -> Result:
    began = time.monotonic()
    process = subprocess.Popen([DRAGOMAN, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    result = _reap(process, None, began)
    if process.returncode:
        sys.exit(f"dragoman {arguments[0]} failed")
    return result


def serve_page(record: Path, browser: Any, words: str) -> Result:
    """From the command's start until the page shows these words. The memory is the server's."""
    page = browser.new_page()
    began = time.monotonic()
    with subprocess.Popen([DRAGOMAN, "view", record], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            page.goto(re.findall(r"http://\S+", process.stdout.readline().decode())[0])
            page.get_by_text(words).first.wait_for(timeout=300_000)
            seconds = time.monotonic() - began
        finally:
            page.close()
            process.terminate()
        return _reap(process, seconds, began)


def open_page(path: Path, browser: Any) -> float:
    page = browser.new_page()
    began = time.monotonic()
    page.goto(path.as_uri(), timeout=300_000)
    page.get_by_text("module_0.py").first.wait_for()
    seconds = time.monotonic() - began
    page.close()
    return seconds


def main() -> None:
    from playwright.sync_api import sync_playwright

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--break-cache", action="store_true", help="change the system prompt with every call")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        record = Path(folder, "calls.jsonl")
        page = Path(folder, "calls.html")
        write_record(record, options.calls, options.break_cache)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)
        results = {
            "`show --list`": run_command("show", "--list", record),
            "`view`, to its first screen": serve_page(record, browser, "module_0.py"),
            "`view`, to its last call": serve_page(record, browser, "Following the file"),
            "`view --output`": run_command("view", record, "--output", page),
        }
        print(f"{options.calls} calls in {record.stat().st_size / 1e6:.0f} MB\n")
        print("| Command | Seconds | CPU seconds | Peak memory, MB |\n|---|---|---|---|")
        for name, result in results.items():
            print(f"| {name} | {result.seconds:.1f} | {result.cpu_seconds:.1f} | {result.megabytes:.0f} |")
        print(
            f"\nThe written page has {page.stat().st_size / 1e6:.0f} MB, and opens in {open_page(page, browser):.1f} s."
        )


if __name__ == "__main__":
    main()

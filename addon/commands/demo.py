"""`dragoman demo`: one streamed request through the real proxy, to a stand-in for Triton."""

import asyncio
import http.client
import json
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from ...providers.core.jsonio import Json
from ..config.source import ConfigSource
from ..exchange.reload import ConfigWatcher
from ..exchange.setup import Setup
from ..observe.records import read_records
from ..viewer.render import render
from .proxy import Launch, running_proxy
from .sockets import bind

_ANSWER = "A dragoman was an interpreter between the courts and embassies of the Middle East."
_INPUTS = ("text_input", "stream", "sampling_parameters", "exclude_input_in_output", "return_finish_reason")
_REQUEST = {
    "model": "gpt-4o",
    "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is a dragoman?"}],
    "temperature": 0.2,
    "logprobs": True,
    "stream": True,
}


class _StandIn(BaseHTTPRequestHandler):
    """Speaks like Triton's vLLM backend, and always gives the same answer."""

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _begin(self, content_type: str) -> None:
        self.send_response_only(200)
        self.send_header("content-type", content_type)
        self.end_headers()

    def do_GET(self) -> None:
        self._begin("application/json")
        self.wfile.write(json.dumps({"inputs": [{"name": name, "datatype": "BYTES"} for name in _INPUTS]}).encode())

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self._begin("text/event-stream")
        first, *others = _ANSWER.split()
        for text in (first, *(f" {word}" for word in others), ""):
            event = {"model_name": "llama3", "text_output": text, "finish_reason": "None" if text else "stop"}
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
            time.sleep(0.03)


def _ask(port: int) -> str:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("POST", "/v1/chat/completions", json.dumps(_REQUEST), {"content-type": "application/json"})
    answer = ""
    for line in connection.getresponse():
        if line.startswith(b"data: {"):
            for choice in json.loads(line.removeprefix(b"data: ")).get("choices", ()):
                piece = choice["delta"].get("content", "")
                answer += piece
                print(piece, end="", flush=True)
    connection.close()
    return answer


async def _through_proxy(config: Json, record: Path) -> str:
    sockets = bind("127.0.0.1", 0)[0]
    watcher = ConfigWatcher(Setup(ConfigSource(None, defaults=config)), [])
    async with running_proxy(watcher, sockets, Launch(record)):
        return await asyncio.to_thread(_ask, sockets[0].getsockname()[1])


def demo() -> int:
    print("An OpenAI request goes through the real proxy to a stand-in for Triton: a script, not a model.\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), _StandIn) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        config = {
            "providers": {"stand-in": {"type": "triton", "base_url": f"http://127.0.0.1:{server.server_port}"}},
            "routes": [{"model": "gpt-*", "to": "stand-in/llama3", "template": "llama3"}],
            "mitmproxy": {"confdir": folder},
            "log": {"level": "warning"},
        }
        record = Path(folder, "demo.jsonl")
        answer = asyncio.run(_through_proxy(config, record))
        server.shutdown()
        for _, call in read_records(record, print):
            call.upstream = [each for each in call.upstream if each.request.method == "POST"]  # no look-ups
            print(f"\n\n{render(call)}\n")
    if answer != _ANSWER:
        print("The demo failed: the client did not get the stand-in's answer.", file=sys.stderr)
        return 1
    print("Next, with a real provider: dragoman run --to anthropic/claude-sonnet-4-6 -- python app.py")
    return 0

"""Runs the installed `dragoman` and mitmproxy commands."""

import contextlib
import itertools
import json
import os
import random
import signal
import socket
import ssl
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState
from prometheus_client.parser import text_string_to_metric_families

BIN = Path(sys.executable).parent
DRAGOMAN = str(BIN / "dragoman")
ROOT = Path(__file__).parents[2]
HOST = "llm.invalid"


def own_ports():
    """Below those that the kernel hands out, and apart from other workers', so that none is taken before its use."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    ports = list(range(20_000 + worker, 32_000, workers))
    random.Random(os.getpid()).shuffle(ports)  # two runs may share a machine
    return itertools.cycle(ports)


PORTS = own_ports()


def free_port():
    for port in itertools.islice(PORTS, 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def eventually(check, seconds=15):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return found


def status_of(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url, verify=False).status_code


def command(*arguments, env=None, **options):
    argv = [DRAGOMAN, *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=90, env=os.environ | (env or {}), **options)


def write_config(folder, config):
    options = {"confdir": str(Path.home() / ".mitmproxy")} | config.get("mitmproxy", {})
    (folder / "mitm.conf").write_text(json.dumps({"intercept": [HOST]} | config | {"mitmproxy": options}, indent=1))
    return folder / "mitm.conf"


@contextlib.contextmanager
def started(argv, log, env=None):
    with log.open("w") as out:
        environment = os.environ | (env or {})
        process = subprocess.Popen([*map(str, argv)], stdout=out, stderr=out, env=environment, start_new_session=True)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@dataclass
class Proxy:
    port: int
    process: subprocess.Popen
    folder: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return (self.folder / "proxy.log").read_text()

    def wait_for_log(self, text):
        """A thread writes the log, so a line may come after the reply that it is about."""
        eventually(lambda: text in self.log)

    def logged(self, reply):
        """The call's line in a JSON log."""
        name = reply.headers["x-dragoman-request-id"]
        return json.loads(eventually(lambda: next((line for line in self.log.splitlines() if name in line), None)))

    @property
    def ca(self):
        return Path.home() / ".mitmproxy" / "mitmproxy-ca-cert.pem"

    def trust(self):
        return ssl.create_default_context(cafile=self.ca)

    def http(self, way="direct", **options):
        """`way` is direct, or intercepted over h1 or h2."""
        if way == "direct":
            return httpx.Client(base_url=self.url, timeout=20, verify=False, **options)
        trust = self.trust()
        if way == "h2":  # httpx would name HTTP/1.1 first, and mitmproxy takes the client's first
            trust.set_alpn_protocols(["h2", "http/1.1"])
            trust.set_alpn_protocols = lambda _: None
        settings = {"proxy": self.url, "verify": trust, "timeout": 20} | options
        return httpx.Client(base_url=f"https://{HOST}", http2=way == "h2", **settings)

    def sdk(self, way="direct", key="caller-key"):
        if way == "direct":
            return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, timeout=60)
        client = openai.DefaultHttpxClient(proxy=self.url, verify=self.trust(), http2=way == "h2")
        return openai.OpenAI(base_url=f"https://{HOST}/v1", api_key=key, max_retries=0, timeout=60, http_client=client)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=10)

    def megabytes(self):
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.process.pid)])) / 1024

    def metric(self, name, **labels):
        families = text_string_to_metric_families(httpx.get(f"{self.url}/metrics", verify=False).text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"dragoman_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@contextlib.contextmanager
def serving(folder, config, *arguments, env=None, tool=None, expects_crash=False):
    """`tool` is one of mitmproxy's own commands, to load the addon as a script."""
    path, port = write_config(folder, config), free_port()
    scheme = "https://" if "tls" in config else ""
    argv = [DRAGOMAN, "serve", "--config", path, "--listen", f"{scheme}127.0.0.1:{port}"]
    if tool:
        argv = [BIN / tool, "-p", port, "-s", command("script").stdout.strip(), "--set", f"dragoman_config={path}"]
    with started([*argv, *arguments], folder / "proxy.log", {"PYTHONUNBUFFERED": "1"} | (env or {})) as process:
        proxy = Proxy(port, process, folder)
        eventually(lambda: status_of(f"{proxy.url}/healthz") or process.poll() is not None, 60)
        assert process.poll() is None, proxy.log
        yield proxy
    assert expects_crash or "Traceback" not in proxy.log, proxy.log


def chat(model="m", stream=False, content="Hi", **fields):
    return {"model": model, "messages": [{"role": "user", "content": content}], "stream": stream, **fields}


def claude_at(upstream, **more):
    """A configuration with the model `m` on a stand-in for Anthropic."""
    provider = {"type": "anthropic", "base_url": upstream.url, "api_key": "secret-provider-key"}
    return {"providers": {"up": provider}, "routes": [{"model": "m", "to": "up/claude-haiku-4-5"}]} | more


def raw_request(body, *headers, length=True):
    lines = ["POST /v1/chat/completions HTTP/1.1", "host: localhost", *headers]
    if length:
        lines.append(f"content-length: {len(body)}")
    return "\r\n".join([*lines, "", ""]).encode() + body


def read_until(peer, marker=None):
    """Up to the marker, or to the connection's end."""
    data = b""
    while not (marker and marker in data) and (piece := peer.recv(65536)):
        data += piece
    return data


def ask(client, model, stream, content="Hi", **fields):
    """The final completion, put together by the SDK itself."""
    fields = {"model": model, "messages": [{"role": "user", "content": content}]} | fields
    if not stream:
        return client.chat.completions.create(**fields)
    state = ChatCompletionStreamState()
    for chunk in client.chat.completions.create(**fields, stream=True, stream_options={"include_usage": True}):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot

"""Runs real apps where they can reach nothing but the test: in a network namespace that has only loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .fakes import claude, claude_error, converse, openai_host, vllm_on_triton
from .native_fakes import call_item, gemini, message_item, reasoning_item, responses_host
from .process import DRAGOMAN
from .servers import installed, program
from .upstream import as_events, as_json

SECONDS_FOR_AN_APP = 300  # far above the usual few, for a slow and busy machine


def _interfaces():
    return [name for _, name in socket.if_nameindex()]


@contextlib.contextmanager
def only_loopback():
    """Moves this thread, and the threads and processes that it starts, to a new network namespace. It needs root."""
    with open("/proc/thread-self/ns/net") as before:
        os.unshare(os.CLONE_NEWNET)
        try:
            subprocess.run([program("ip"), "link", "set", "lo", "up"], check=True)
            yield
        finally:
            os.setns(before, os.CLONE_NEWNET)


@dataclass(frozen=True)
class Host:
    """A provider of Claude, as a stand-in that refuses what the real one does."""

    kind: str
    model: str
    says: object  # makes the stand-in's reply from blocks

    @property
    def to(self):
        return f"{self.kind}/{self.model}"

    @property
    def overflow(self):
        if self.kind == "bedrock":
            body = {"message": "Input is too long for requested model."}
            return as_json(body, 400, x_amzn_errortype="ValidationException")
        return claude_error(400, "prompt is too long: 201000 tokens > 200000 maximum", "invalid_request_error")

    def config(self, upstream):
        provider = {"type": self.kind, "base_url": upstream.url, "api_key": "provider-key"}
        if self.kind == "bedrock":
            provider["region"] = "us-east-1"
        return {"providers": {self.kind: provider}, "routes": [{"model": "*", "to": self.to}]}

    def variables(self, upstream):
        """For `--to` without a configuration file."""
        if self.kind == "bedrock":
            return {"AWS_BEARER_TOKEN_BEDROCK": "provider-key", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": upstream.url}
        return {"ANTHROPIC_API_KEY": "provider-key", "ANTHROPIC_BASE_URL": upstream.url}


ANTHROPIC = Host("anthropic", "claude-sonnet-4-5", claude)
BEDROCK = Host("bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", converse)


@dataclass(frozen=True)
class OtherModel:
    """A model that is not Claude, on a stand-in."""

    provider: dict
    route: dict
    calls: object  # makes a reply from a tool's name and its arguments
    says: object  # makes a reply from a text
    state: bytes  # what the provider wants back from the turn with the call

    def config(self, upstream):
        provider = self.provider | {"base_url": upstream.url}
        return {"providers": {"up": provider}, "routes": [{"model": "*"} | self.route]}


def _chat_call(name, arguments):
    call = {"index": 0, "id": "call_0", "function": {"name": name, "arguments": json.dumps(arguments)}}
    choice = {"index": 0, "delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
    return as_events([{"choices": [choice]}, "[DONE]"])


def _gemini_call(name, arguments):
    return gemini({"functionCall": {"name": name, "args": arguments}, "thoughtSignature": "c2lnbmVk"})


def _responses_call(name, arguments):
    return responses_host(reasoning_item(sealed="c2VhbGVk"), call_item(name, **arguments))


def _hermes_call(name, arguments):
    return vllm_on_triton(f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>")


OTHER_MODELS = {
    "chat": OtherModel({"type": "openai", "responses": False}, {"to": "up/qwen"}, _chat_call, openai_host, b"call_0"),
    "gemini": OtherModel(
        {"type": "google", "api_key": "provider-key"},
        {"to": "up/gemini-3-pro"},
        _gemini_call,
        lambda words: gemini({"text": words}),
        b"c2lnbmVk",
    ),
    "responses": OtherModel(
        {"type": "openai", "api": "responses"},
        {"to": "up/gpt-5.5"},
        _responses_call,
        lambda words: responses_host(message_item(words)),
        b"c2VhbGVk",
    ),
    "triton": OtherModel(
        {"type": "triton", "backend": "vllm"},
        {"to": "up/llm", "tools": "hermes"},
        _hermes_call,
        vllm_on_triton,
        b"<tool_response>",
    ),
}


class Sandbox:
    """A fresh HOME, a project's folder, and an environment that has nothing else."""

    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.project = folder / "project"
        self._bin = folder / "bin"
        for each in (self.home, self.project, self._bin, folder / "tmp"):
            each.mkdir()
        modules = installed("apps/node/node_modules")
        programs = {
            "codex": modules / "@openai/codex/bin/codex.js",
            "claude": modules / "@anthropic-ai/claude-code-linux-x64/claude",
            "opencode": modules / "opencode-linux-x64-baseline/bin/opencode",
            "node": Path(program("node")),
            "dragoman": Path(DRAGOMAN),
        }
        for name, path in programs.items():
            (self._bin / name).symlink_to(path)
        self.environment = {
            "HOME": str(self.home),
            "TMPDIR": str(folder / "tmp"),
            "PATH": f"{self._bin}:/usr/bin:/bin",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @contextlib.contextmanager
    def started(self, argv, env=None, **streams):
        assert _interfaces() == ["lo"], "a real app may run only inside `only_loopback`"
        environment = self.environment | (env or {})
        process = subprocess.Popen(
            [*map(str, argv)], cwd=self.project, env=environment, start_new_session=True, **streams
        )
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def run(self, *argv, env=None, check=True):
        """Output goes to files, since a helper that the app leaves behind would hold a pipe open."""
        stdout = self.folder / "stdout"
        stderr = self.folder / "stderr"
        with (
            stdout.open("w") as out,
            stderr.open("w") as err,
            self.started(argv, env, stdin=subprocess.DEVNULL, stdout=out, stderr=err) as process,
        ):
            process.wait(SECONDS_FOR_AN_APP)
        done = subprocess.CompletedProcess(argv, process.returncode, stdout.read_text(), stderr.read_text())
        assert not check or done.returncode == 0, f"{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        return done

"""Drives real exchanges against a script, with no socket, for tests of the translation itself."""

import json
from dataclasses import dataclass
from functools import cached_property

from dragoman.addon.config.source import ConfigSource
from dragoman.addon.exchange.exchange import Exchange
from dragoman.addon.exchange.gateway import Gateway
from dragoman.addon.exchange.setup import Setup
from dragoman.addon.incoming import Incoming
from dragoman.providers.core.errors import cut_short
from dragoman.providers.core.steps import (
    Background,
    Call,
    Head,
    Offload,
    Origin,
    Read,
    ReadHead,
    Respond,
    Sleep,
    Write,
    through,
)

from .upstream import Asked, Script

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The weather in a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
            "required": ["city"],
        },
    },
}


def user(content):
    return {"role": "user", "content": content}


def assistant(content=None, *calls):
    """Each call is (id, name, arguments)."""
    listed = [{"id": i, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}} for i, n, a in calls]
    return {"role": "assistant", "content": content} | ({"tool_calls": listed} if listed else {})


def system(content):
    return {"role": "system", "content": content}


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


@dataclass
class Answer:
    status: int = 0
    headers: dict = None
    body: bytes = b""
    passed: object = None

    @property
    def json(self):
        return json.loads(self.body)

    @cached_property
    def events(self):
        if "event-stream" not in self.headers["content-type"]:
            return [self.json]
        return [json.loads(line[6:]) for line in self.body.split(b"\n") if line.startswith(b"data: {")]

    @property
    def error(self):
        return self.events[-1].get("error")

    @property
    def changed(self):
        return set(filter(None, self.headers.get("x-dragoman-changed", "").split(", ")))

    def _said(self):
        assert self.status == 200, self.body
        choices = [choice for each in self.events for choice in each.get("choices", ())]
        return [choice.get("message") or choice.get("delta") or {"content": choice.get("text")} for choice in choices]

    @property
    def text(self):
        return "".join(each.get("content") or "" for each in self._said())

    @property
    def reasoning(self):
        return "".join(each.get("reasoning_content", "") for each in self._said())

    @property
    def tool_calls(self):
        calls = []
        for piece in (call for each in self._said() for call in each.get("tool_calls", ())):
            if "id" in piece:
                assert piece.get("index", len(calls)) == len(calls)
                calls.append([piece["id"], piece["function"]["name"], ""])
            calls[-1][2] += piece["function"]["arguments"]
        return calls

    @property
    def calls(self):
        return [(name, json.loads(arguments)) for _, name, arguments in self.tool_calls]

    @property
    def finish(self):
        reasons = [choice["finish_reason"] for each in self.events for choice in each.get("choices", ())]
        return reasons[-1] if reasons else None

    @property
    def usage(self):
        return self.events[-1].get("usage")

    @property
    def tokens(self):
        return self.usage and (self.usage["prompt_tokens"], self.usage["completion_tokens"])


def _as_it_is(step):
    return (yield step)


class Offline(Script):
    """`split` cuts each reply's bytes anew."""

    def __init__(self, config, folder=None):
        super().__init__()
        if isinstance(config, str):
            (folder / "mitm.conf").write_text(config)
        source = ConfigSource(folder / "mitm.conf") if isinstance(config, str) else ConfigSource(None, defaults=config)
        self.gateway = Gateway(Setup(source))
        self.split, self.slept, self.hosts = None, [], []
        self.spawned = []

    @property
    def sent(self):
        return self.last.json

    def _start(self, call):
        self.hosts.append(call.origin.url)
        reply = self.answer(Asked(call.method, call.path, call.headers, call.body))
        pieces = self.split(b"".join(reply.pieces)) if self.split else reply.pieces
        return Head(reply.status, reply.headers), [*filter(None, pieces), b"" if reply.end == "clean" else cut_short()]

    def request(self, method, path, body=b"", headers=None, host=None):
        origin = Origin(bool(host), host or "127.0.0.1", 443 if host else 8080)
        incoming = Incoming(method, origin, path, dict(headers or {}), direct=not host)
        steps = Exchange(self.gateway, incoming).run(body if isinstance(body, bytes) else json.dumps(body).encode())
        steps = through(steps, _as_it_is)  # which spells out each Delegate
        answer, replies, outcome = Answer(), {}, None
        try:
            while True:
                step, outcome = steps.throw(outcome) if isinstance(outcome, Exception) else steps.send(outcome), None
                match step:
                    case Call():
                        replies[step] = self._start(step)
                    case ReadHead():
                        outcome = replies[step.call][0]
                    case Read():
                        outcome = replies[step.call][1].pop(0)
                    case Respond():
                        answer = Answer(step.status, step.headers, step.body or b"")
                    case Write():
                        answer.body += step.data
                    case Background():
                        self.spawned.append(step.steps)
                    case Sleep():
                        self.slept.append(step.seconds)
                    case Offload():
                        try:
                            outcome = step.work()
                        except Exception as error:
                            outcome = error
        except StopIteration as stop:
            answer.passed = stop.value
        return answer

    def post(self, endpoint, headers=None, **body):
        return self.request("POST", f"/v1/{endpoint}", body, headers)

    def chat(self, messages="Hi", model="m", stream=False, **fields):
        streaming = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        messages = [user(messages)] if isinstance(messages, str) else messages
        return self.post("chat/completions", **{"model": model, "messages": messages} | streaming | fields)


def routed(kind, model, *replies, provider=None, **route):
    """One provider, and a route to it for the model `m`."""
    usual = {"type": kind, "base_url": "http://up.invalid", "api_key": "provider-key"}
    usual |= {"bedrock": {"region": "us-east-1"}, "triton": {"backend": "vllm"}}.get(kind, {})
    settings = {name: value for name, value in (usual | (provider or {})).items() if value is not None}
    proxy = Offline({"providers": {"up": settings}, "routes": [{"model": "m", "to": f"up/{model}", **route}]})
    proxy.play(*replies)
    return proxy


def random_cuts(sequence, chance):
    cuts = sorted({chance.randrange(len(sequence) + 1) for _ in range(chance.choice([1, 3, 10, len(sequence) + 1]))})
    return [sequence[start:end] for start, end in zip([0, *cuts], [*cuts, len(sequence)], strict=True)]

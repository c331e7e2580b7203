"""Reads a reply of Ollama's /api/chat or /api/generate."""

from ...core.events import new_id
from ...core.jsonio import Json, compact, text_in
from ..decoder import Decoder
from .facts import finish_reason, message_in, read_usage


def _with_bytes(entry: Json) -> Json:
    token = text_in(entry["token"])
    return {
        "token": token,
        "logprob": float(entry["logprob"]),
        "bytes": [*bytes([*entry.get("bytes", token.encode())])],
    }


def _logprob(entry: Json) -> Json:
    return _with_bytes(entry) | {"top_logprobs": [*map(_with_bytes, entry.get("top_logprobs") or ())]}


class OllamaDecoder(Decoder):
    def whole(self, reply: Json) -> None:
        self.event("", reply)

    def event(self, name: str, payload: Json) -> None:
        is_last = payload["done"]
        message = message_in(payload)
        self.reasoning(message.get("thinking"))
        self.text(message.get("content"))
        if payload.get("logprobs"):
            self.logprobs([*map(_logprob, payload["logprobs"])])
        for call in message.get("tool_calls") or ():
            function = call["function"]
            self.call(call.get("id") or new_id("call_"), function["name"])
            self.arguments(compact(function.get("arguments") or {}))
            self._close_call()  # Ollama sends only whole calls, so a token limit cannot have cut it
        if is_last:
            self.done = True
            self.reason = finish_reason(payload)
            self.usage = read_usage(payload)

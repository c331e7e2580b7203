"""Reads the replies of Gemini's generateContent."""

from ...core.errors import bad_gateway
from ...core.events import new_id
from ...core.jsonio import Json, compact
from ...wire.payloads import load_leniently, load_payload
from ..decoder import Decoder
from .facts import finish_reason, is_reply, read_usage


class GeminiDecoder(Decoder):
    def __init__(self, state_format: str) -> None:
        super().__init__()
        self.state_format = state_format

    def feed(self, name: str, data: bytes) -> bool:
        if name == "error" or b'"functionCall"' not in data:
            return super().feed(name, data)
        load_payload(data)  # raises if it reports an error
        self.event(name, load_leniently(data))  # a call comes as an object, whose long integers orjson would round
        return False

    def _part(self, part: Json) -> None:
        if "functionCall" in part:
            call = part["functionCall"]
            signature = part.get("thoughtSignature")
            state = {"thoughtSignature": signature} if signature and isinstance(signature, str) else None
            self.call(call.get("id") or new_id("call_"), call["name"], state)
            self.arguments(compact(call.get("args") or {}))
            self.end_call()
        elif part.get("thought"):
            self.reasoning(part.get("text"))
        elif "inlineData" in part:
            kind = part["inlineData"].get("mimeType")
            raise bad_gateway(f"The model answered with {kind}, and a translated reply has room only for text.")
        else:  # parts without text are work that the server did itself
            self.text(part.get("text"))

    def whole(self, reply: Json) -> None:
        if not is_reply(reply):
            raise ValueError("not a reply of Gemini's")
        self.event("", reply)

    def event(self, name: str, payload: Json) -> None:
        self.usage = read_usage(payload.get("usageMetadata") or {}) or self.usage
        self.reason = finish_reason(payload) or self.reason  # before the parts: no call of a failed event may go out
        for candidate in payload.get("candidates") or ():
            content: Json = candidate.get("content") or {}
            for part in content.get("parts") or ():
                self._part(part)

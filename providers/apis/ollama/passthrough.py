"""A request on its way from an app of Ollama's to an Ollama, and its reply."""

from ...core.errors import ApiError, bad_request, cut_short
from ...core.jsonio import Json, is_object, object_in, text_in, without_none
from ...wire.payloads import load_payload
from ..passage import Passage
from ..reply_io import ReplyWatcher
from .facts import OllamaFacts, message_in
from .parse import PROVIDER_OPTIONS
from .write import error_body, line

_THINK = {"none": False, "minimal": "low", "xhigh": "high"}  # a route's `reasoning_effort` has more levels


def native_body(body: Json, passage: Passage) -> Json:
    if not is_object(body.get("options") or {}):
        raise bad_request("options", "should be an object.")
    defaults = passage.native.defaults
    sent = body | {name: value for name, value in defaults.items() if body.get(name) is None}
    sent["model"] = passage.model
    if "options" in defaults:
        sent["options"] = defaults["options"] | without_none(object_in(body.get("options")))
    if text_in(body.get("think")) in _THINK:
        sent["think"] = _THINK[body["think"]]
    passage.changes.drop(object_in(sent.pop(PROVIDER_OPTIONS, None)))
    return sent


class OllamaWatcher(ReplyWatcher):
    def __init__(self, passage: Passage) -> None:
        super().__init__(passage)
        self._facts = OllamaFacts(passage.outcome)
        self._is_complete = False
        self.is_opening = True

    def whole(self, reply: Json) -> None:
        if not (reply["done"] or "_debug_info" in reply):
            raise cut_short()
        self._facts.see(reply)

    def feed(self, name: str, data: bytes) -> bool:
        payload = load_payload(data)
        self._is_complete = bool(payload["done"])
        message = message_in(payload)
        self._outcome.output_size += len(message.get("content") or message.get("thinking") or "")
        self._facts.see(payload)
        if self.is_opening:
            self._hold_opening(is_empty=not (self._outcome.output_size or self._facts.has_calls))
        self._output += (data, b"\n")
        return self._is_complete

    def end(self) -> None:
        if not self._is_complete:
            raise cut_short()

    def failure(self, error: ApiError) -> bytes:
        return line(error_body(error))

"""A request to Gemini on its way to one of Google's hosts, and the reply on its way back."""

from typing import Any

from ...core.changes import Changes
from ...core.errors import ApiError, cut_short
from ...core.jsonio import Json, compact_bytes, is_list, is_object, object_in, objects_in, text_in
from ...core.reply import Framing
from ...fitting.body_fields import fit_fields
from ...fitting.options import fit_limit
from ...fitting.reasoning import fit_effort
from ...quirks.model import Quirks
from ...wire.json_paths import objects_at, value_at, with_value
from ...wire.payloads import load_payload, raise_if_error_event
from ..fields import effort_of_budget
from ..passage import Passage, fit_raw
from ..reply_io import ReplyWatcher
from .facts import GeminiFacts, is_reply
from .parse import PROVIDER_OPTIONS, THOUGHTS_FIELD
from .shapes import spelt
from .signatures import PLACEHOLDER_SIGNATURE, is_own_signature
from .thinking import effort_fields
from .write import Chunks

_SIGNATURE_NAMES = ("thoughtSignature", "thought_signature")


def _signature_of(part: Json) -> Any:
    return part.get("thoughtSignature") or part.get("thought_signature")


def _with_googles_signatures(content: Any, passage: Passage) -> Any:
    """For a turn that another model wrote: Google refuses the proxy's signatures, and a first call that has none."""
    if not is_object(content) or content.get("role") != "model" or not is_list(content.get("parts")):
        return content
    changes = passage.changes
    needs_signature = passage.native.quirks.thinking_field == "thought_signature"
    parts: list[Any] = []
    for part in content["parts"]:
        signature = _signature_of(object_in(part))
        if signature and (passage.drops_thinking or is_own_signature(signature)):
            changes.omit(THOUGHTS_FIELD, "dropped thinking that another provider wrote")
            part = {name: value for name, value in part.items() if name not in _SIGNATURE_NAMES}
        if needs_signature and is_object(part) and ("functionCall" in part or "function_call" in part):
            needs_signature = False
            if not _signature_of(part):
                changes.inform("contents", "gave Google's placeholder to a call that has no signature")
                part = part | {"thoughtSignature": PLACEHOLDER_SIGNATURE}
        parts.append(part)
    return content | {"parts": parts}


def _fit_thinking(body: Json, quirks: Quirks, changes: Changes) -> Json:
    """The route may lead to a Gemini of another generation than the caller had in mind."""
    path = spelt(body, "generationConfig", "thinkingConfig")
    config = dict(object_in(value_at(body, *path)))
    level = text_in(config.pop(spelt(config, "thinkingLevel")[0], None))
    budget = config.pop(spelt(config, "thinkingBudget")[0], None)
    has_budget = type(budget) is int
    takes_budget = quirks.thinking == "budget" or quirks.takes_budget
    if has_budget and takes_budget and (budget or quirks.thinking_off or quirks.takes_budget):
        return with_value(body, path, config | {"thinkingBudget": budget}) if level else body
    takes_level = quirks.thinking == "adaptive" and level.lower() in quirks.efforts
    if not has_budget and (not level or takes_level or level.lower().endswith("unspecified")):
        return body
    fields = {"reasoning_effort": effort_of_budget(budget) if has_budget else level.lower()}
    changes.callers_names["reasoning_effort"] = ".".join(path)
    fit_effort(fields, quirks, changes)
    if quirks.thinking == "none":
        return with_value(body, path, None)
    changes.inform("reasoning_effort", "sent in the form that the model takes")
    effort = fields["reasoning_effort"]
    return with_value(body, path, config | effort_fields(effort, quirks) if effort else config)


def can_pass(body: Json, quirks: Quirks) -> bool:
    """False for what an older model refuses, and a translation can say in another way."""
    wants_json = value_at(body, *spelt(body, "generationConfig", "responseMimeType")) == "application/json"
    media_in_results = objects_at(body, ("contents", "parts", "functionResponse", "parts"))
    return not (
        (not quirks.json_beside_tools and wants_json and body.get("tools"))
        or (not quirks.system and value_at(body, *spelt(body, "systemInstruction")))
        or (not quirks.media_in_results and any(media_in_results))
    )


def _fit(body: Json, quirks: Quirks, changes: Changes) -> Json:
    path = spelt(body, "generationConfig", "maxOutputTokens")
    limit = value_at(body, *path)
    if type(limit) is int:
        body = with_value(body, path, fit_limit(limit, ".".join(path), quirks.max_output_tokens, changes))
    return fit_fields(_fit_thinking(body, quirks, changes), quirks, changes)


def _with_context(body: Json, context: str) -> Json:
    [name] = spelt(body, "systemInstruction")
    given = body.get(name)
    parts = [{"text": given}] if isinstance(given, str) else value_at(given, "parts")
    return body | {name: {"parts": [{"text": context}, *objects_in(parts if is_list(parts) else [parts])]}}


def native_body(body: Json, passage: Passage) -> Json:
    changes = passage.changes
    sent = dict(fit_raw(body, passage, _fit))
    sent.pop("model", None)  # the path has it
    for name in object_in(sent.pop(PROVIDER_OPTIONS, None)):
        changes.omit(name, "dropped: the provider has no such setting")
    if is_list(sent.get("contents")):
        sent["contents"] = [_with_googles_signatures(each, passage) for each in sent["contents"]]
    return _with_context(sent, passage.context) if passage.context else sent


class GeminiWatcher(ReplyWatcher):
    def __init__(self, passage: Passage, framing: Framing) -> None:
        super().__init__(passage)
        self._facts = GeminiFacts(passage.outcome)
        self._chunks = Chunks(framing)
        self.is_opening = True

    def whole(self, reply: Json) -> None:
        if not is_reply(reply):
            raise ValueError("not a reply of Gemini's")
        self._facts.see(reply)
        if self._chunks.is_wrapped:
            self._output.append(compact_bytes({"response": reply}))

    def feed(self, name: str, data: bytes) -> bool:
        raise_if_error_event(name, data)
        payload = load_payload(data)
        self._facts.see(payload)
        if self.is_opening:
            parts = objects_at(payload, ("candidates", "content", "parts"))
            self._hold_opening(is_empty=not any(any(part.values()) for part in parts))
        self._outcome.output_size += sum(map(len, self._facts.output.findall(data)))
        self._output.append(self._chunks.chunk(data))
        return False  # Gemini has no end marker

    def end(self) -> None:
        if not (self._outcome.finish_reason or self._outcome.relayed_error):
            raise cut_short()
        self._output.append(self._chunks.end())

    def failure(self, error: ApiError) -> bytes:
        return self.take_output() + self._chunks.failure(error)  # what was held back may open the array

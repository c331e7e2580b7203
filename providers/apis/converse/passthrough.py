"""A request to Converse on its way to Bedrock, and the replies of Bedrock on their way back."""

from typing import Any

from ...core.changes import Changes
from ...core.errors import ApiError, cut_short
from ...core.jsonio import Json, is_list, object_in, objects_in, text_in, without_none
from ...fitting.body_fields import fit_fields
from ...fitting.options import fit_limit, fit_sampling
from ...quirks.model import NO_QUIRKS, Quirks
from ...wire.json_paths import objects_at, value_at, with_value
from ...wire.payloads import load_payload
from ..facts import Facts
from ..messages.parse import PROVIDER_OPTIONS
from ..packed_state import is_packed
from ..passage import Passage, fit_raw
from ..reply_io import ReplyWatcher
from .frames import error_frame, frame
from .parse import MODEL_FIELDS

_BLOCKS = ("messages", "content")
_CLAUDES_FIELDS = ("thinking", "anthropic_beta", "output_config")
_NOVAS_FIELDS = ("inferenceConfig", "reasoningConfig", "reasoning_effort")


def _has_proxys_signature(body: Json) -> bool:
    texts = objects_at(body, (*_BLOCKS, "reasoningContent", "reasoningText"))
    return any(is_packed(text_in(each.get("signature"))) for each in texts)


def _has_refused_cache_point(body: Json, quirks: Quirks) -> bool:
    refused = {
        "all": [],
        "messages": [("toolConfig", "tools")],
        "none": [("toolConfig", "tools"), ("system",), _BLOCKS],
    }
    return any("cachePoint" in block for path in refused[quirks.caching] for block in objects_at(body, path))


def has_result_status(body: Json) -> bool:
    return any("status" in result for result in objects_at(body, (*_BLOCKS, "toolResult")))


def takes_thinking(thinking: object, quirks: Quirks) -> bool:
    """Whether the model takes Claude's field `thinking` in this form."""
    kind = value_at(thinking, "type")
    if kind == "enabled":
        return quirks.thinking == "budget" or quirks.takes_budget
    return kind is None or (quirks.thinking == "adaptive" if kind == "adaptive" else quirks.claude)


def can_pass(body: Json, quirks: Quirks) -> bool:
    """One body serves every family of models, but not every family takes the same. A translation makes it fit."""
    if PROVIDER_OPTIONS in body or _has_proxys_signature(body):
        return False
    if quirks is NO_QUIRKS:
        return True
    fields = object_in(body.get(MODEL_FIELDS))
    is_forced = not object_in(value_at(body, "toolConfig", "toolChoice")).keys().isdisjoint(("any", "tool"))
    last_roles = [message.get("role") for message in objects_in(body.get("messages"))[-1:]]
    return not (
        (is_forced and not quirks.forced_tools)
        or (body.get("system") and not quirks.system)
        or (value_at(body, "inferenceConfig", "stopSequences") and not quirks.stop_sequences)
        or (not quirks.prefill and last_roles == ["assistant"])
        or (value_at(body, "outputConfig", "textFormat") and not quirks.structured_output)
        or not fields.keys().isdisjoint(_NOVAS_FIELDS if quirks.claude else _CLAUDES_FIELDS)
        or (quirks.claude and not takes_thinking(fields.get("thinking"), quirks))
        or _has_refused_cache_point(body, quirks)
    )


def _fit(body: Json, quirks: Quirks, changes: Changes) -> Json:
    config = object_in(body.get("inferenceConfig"))
    changes.callers_names |= {"temperature": "inferenceConfig.temperature", "top_p": "inferenceConfig.topP"}
    sampling = {"temperature": config.get("temperature"), "top_p": config.get("topP")}
    fit_sampling(sampling, quirks.sampling, False, changes)
    fitted = config | {"temperature": sampling.get("temperature"), "topP": sampling.get("top_p")}
    if type(limit := config.get("maxTokens")) is int:
        fitted["maxTokens"] = fit_limit(limit, "inferenceConfig.maxTokens", quirks.max_output_tokens, changes)
    if config:
        body = body | {"inferenceConfig": without_none(fitted)}
    return fit_fields(body, quirks, changes)


def _without_thinking(message: Any) -> Any:
    content = value_at(message, "content")
    if not is_list(content):
        return message
    return message | {"content": [block for block in content if "reasoningContent" not in object_in(block)]}


def native_body(body: Json, passage: Passage) -> Json:
    sent = {name: value for name, value in fit_raw(body, passage, _fit).items() if name not in ("model", "modelId")}
    if isinstance(stop := value_at(sent, "inferenceConfig", "stopSequences"), str):  # as a route's `stop` may be
        sent = with_value(sent, ("inferenceConfig", "stopSequences"), [stop])
    if passage.drops_thinking and is_list(sent.get("messages")):
        sent["messages"] = [*map(_without_thinking, sent["messages"])]
    system: Any = sent.get("system") or []
    if passage.context and is_list(system):
        sent["system"] = [{"text": passage.context}, *system]
    return sent


class BedrockWatcher(ReplyWatcher):
    """Without `must_end`, the model's own format is unknown, and so is what a finished reply looks like."""

    def __init__(self, passage: Passage, facts: Facts, must_end: bool = True) -> None:
        super().__init__(passage)
        self._facts = facts
        self._must_end = must_end
        self._has_begun = False

    def _is_unfinished(self) -> bool:
        return self._must_end and not (self._outcome.finish_reason or self._outcome.relayed_error)

    def whole(self, reply: Json) -> None:
        self._facts.see(reply)
        if self._is_unfinished():
            raise ValueError("a reply with no ending")

    def feed(self, name: str, data: bytes) -> bool:
        payload = load_payload(data)
        if self._facts.telling.search(data):
            self._facts.see(payload)
        self._outcome.output_size += sum(map(len, self._facts.output.findall(data)))
        self.is_opening = self._must_end and not self._has_begun
        self._has_begun = True
        self._output.append(frame(name, data))
        return False

    def end(self) -> None:
        if self._is_unfinished():
            raise cut_short()

    def failure(self, error: ApiError) -> bytes:
        return error_frame(error)

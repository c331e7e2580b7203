"""Bedrock's paths `/model/ID/ACTION` for Converse, and for counting tokens."""

import base64
from collections.abc import Mapping
from urllib.parse import unquote

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, is_object, object_in, text_in, without_none
from ...core.request import TOKEN_LIMIT_FIELDS, Request
from ...core.store import CallerStore
from ...quirks.model import Quirks
from ...wire.json_paths import objects_at, value_at
from ...wire.request_json import load_request_json
from ..base import Asked, CountingEndpoint, GenerationEndpoint, ModelEndpoint, PathParts, Translation
from ..messages.parse import PROVIDER_OPTIONS, parse_messages
from ..passage import Passage
from .facts import ConverseFacts
from .frames import EVENT_STREAM, KEEP_ALIVE
from .parse import EFFORT_PATHS, MODEL_FIELDS, THINKING_PATHS, TOP_K_PATHS, parse_converse
from .passthrough import BedrockWatcher, can_pass, native_body
from .write import ConverseWriter

_INFERENCE_NAMES = {"temperature": "temperature", "top_p": "topP", "stop": "stopSequences"} | dict.fromkeys(
    TOKEN_LIMIT_FIELDS, "maxTokens"
)
_OWN_FIELDS = ("inferenceConfig", "toolConfig", "outputConfig", "guardrailConfig", "serviceTier", MODEL_FIELDS)
_INNER_LIMITS = (64, 1_000_000)  # on the depth and the values of a body that comes as base64 inside another


class Action(ModelEndpoint):
    streams = False

    @property
    def action(self) -> str:
        return self.name

    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        if self.action not in path:
            return None
        resource, _, action = path.rpartition("/")
        _, _, model = resource.partition("/model/")
        return PathParts(unquote(model)) if model and action == self.action else None

    def usual_paths(self, parts: PathParts) -> list[str]:
        return [f"/model/{parts.model}/{self.action}"] if parts.model else []

    def model_name(self, path: PathParts, body: Json | None) -> str:
        return super().model_name(path, body) or text_in(body and body.get("modelId"))

    def read(self, path: PathParts, query: str, headers: Mapping[str, str], body: Json) -> Asked:
        return Asked(self, self.model_name(path, body), self.streams, body, headers, EVENT_STREAM)

    def keep_alive(self, asked: Asked) -> bytes:
        return KEEP_ALIVE


class Converse(Action, GenerationEndpoint):
    name = "converse"

    def recognises(self, body: Json) -> bool:
        first_block = next(objects_at(body, ("messages", "content")), {"type": ""})
        return "messages" in body and ("type" not in first_block or not body.keys().isdisjoint(_OWN_FIELDS))

    def settings(self, body: Json) -> Json:
        config = object_in(body.get("inferenceConfig"))
        return super().settings({name: config.get(own) for name, own in _INFERENCE_NAMES.items()})

    def price_options(self, body: Json) -> tuple[tuple[str, str], ...]:
        return super().price_options(without_none({"service_tier": value_at(body, "serviceTier", "type")}))

    def route_field_paths(self, name: str, body: Json) -> list[tuple[str, ...]]:
        if name in _INFERENCE_NAMES:
            return [("inferenceConfig", _INFERENCE_NAMES[name])]
        if name in _OWN_FIELDS:
            return [(name,)]
        same = {"reasoning_effort": EFFORT_PATHS + THINKING_PATHS, "top_k": TOP_K_PATHS, "thinking": THINKING_PATHS}
        return [(PROVIDER_OPTIONS, name), *same.get(name, ())]

    def parse(self, asked: Asked, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        request, reply_options = parse_converse(asked.body, asked.stream, changes)
        return Translation(request, ConverseWriter(reply_options))

    def can_pass(self, body: Json, quirks: Quirks) -> bool:
        return can_pass(body, quirks)

    def passthrough_body(self, body: Json, passage: Passage) -> Json:
        return native_body(body, passage)

    def watcher(self, asked: Asked, passage: Passage) -> BedrockWatcher:
        return BedrockWatcher(passage, ConverseFacts(passage.outcome))


class ConverseStream(Converse):
    name = "converse-stream"
    streams = True


class CountTokens(Action, CountingEndpoint):
    name = "count-tokens"

    def parse(self, asked: Asked, history: list[Json] | None, changes: Changes) -> Request:
        conversation = value_at(asked.body, "input", "converse")
        if is_object(conversation):
            return parse_converse(conversation, False, changes).request
        try:
            data = base64.b64decode(value_at(asked.body, "input", "invokeModel", "body"), validate=True)
        except (TypeError, ValueError):
            raise bad_request("input", "should hold `converse`, or `invokeModel` with a body in base64.") from None
        return parse_messages(as_messages_body(load_request_json(data, *_INNER_LIMITS).body), changes).request

    def can_pass(self, body: Json, quirks: Quirks) -> bool:
        return can_pass(object_in(value_at(body, "input", "converse")), quirks)

    def passthrough_body(self, body: Json, passage: Passage) -> Json:
        return {"input": body.get("input")}

    def reply(self, tokens: int) -> Json:
        return {"inputTokens": tokens}


def as_messages_body(body: Json) -> Json:
    """Refuses the body of any model but Claude."""
    if "anthropic_version" not in body or "messages" not in body:
        cause = "is required beside `messages`: of the models' own bodies, only Claude's is translated."
        raise bad_request("anthropic_version", cause)
    return body

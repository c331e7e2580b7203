"""The paths of the Gemini API and of Vertex: `models/MODEL:ACTION`, and the list of models."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from ...core.changes import Changes
from ...core.jsonio import Json, is_object, object_in, objects_in, without_none
from ...core.request import TOKEN_LIMIT_FIELDS, Request
from ...core.store import CallerStore
from ...quirks.model import Quirks
from ...wire.json_paths import objects_at, value_at
from ..base import (
    Asked,
    CountingEndpoint,
    GenerationEndpoint,
    ModelEndpoint,
    ModelInfo,
    PathParts,
    Translation,
)
from ..models import Models
from ..passage import COMMON_QUIRKS, Passage
from .parse import PROVIDER_OPTIONS, SETTINGS, parse_contents
from .passthrough import GeminiWatcher, can_pass, native_body
from .shapes import Path, spelt
from .write import ARRAY, EVENTS, GeminiWriter, keep_alive

_MODEL_IN_PATH = re.compile(r"/(?:models|tunedModels|endpoints)/(.+)")
_LIST_PATH = re.compile(r"/v1(?P<stage>alpha|beta)?/models(?:/(?P<rest>(?!.*:[a-z]+[A-Z]).+))?/?")
_CONFIG_NAMES = SETTINGS | {"stop": "stopSequences"} | dict.fromkeys(TOKEN_LIMIT_FIELDS, "maxOutputTokens")
_TOP_LEVEL_FIELDS = ("safetySettings", "cachedContent", "labels")
_GOOGLES_DEFAULTS = {"temperature": 1, "topP": 0.95, "topK": 64}  # Gemini CLI sends them with every call


def _setting(body: Json, *names: str) -> object:
    return value_at(body, *spelt(body, "generationConfig", *names))


class Action(ModelEndpoint):
    """Its name is the action."""

    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        if self.name not in path:
            return None
        resource, _, action = unquote(path).rpartition(":")
        found = _MODEL_IN_PATH.search(resource) if action == self.name else None
        return PathParts(found[1]) if found else None

    def usual_paths(self, parts: PathParts) -> list[str]:
        return [f"/{version}/models/{parts.model}:{self.name}" for version in ("v1beta", "v1") if parts.model]

    def field_path(self, body: Json, names: list[str]) -> Path:
        is_wrapped = is_object(body.get("request")) and names[0] not in ("model", "request")  # by Code Assist
        return spelt(body, "request", *names) if is_wrapped else spelt(body, *names)

    def model_name(self, path: PathParts, body: Json | None) -> str:
        return super().model_name(path, body).removeprefix("models/")

    def read(self, path: PathParts, query: str, headers: Mapping[str, str], body: Json) -> Asked:
        return Asked(self, self.model_name(path, body), False, body, headers, EVENTS)


class GenerateContent(Action, GenerationEndpoint):
    name = "generateContent"
    passthrough_quirks = COMMON_QUIRKS - {"sampling"} | {"thinking", "efforts", "takes_budget", "thinking_off"}
    passthrough_headers = ("x-vertex-ai-llm-request-type", "x-vertex-ai-llm-shared-request-type")

    def recognises(self, body: Json) -> bool:
        return "contents" in body

    def settings(self, body: Json) -> Json:
        names = (*SETTINGS, "stop", "max_tokens")
        given = {name: _setting(body, _CONFIG_NAMES[name]) for name in names}
        return super().settings(given | {"reasoning_effort": _setting(body, "thinkingConfig", "thinkingLevel")})

    def price_options(self, body: Json) -> tuple[tuple[str, str], ...]:
        return super().price_options(without_none({"service_tier": body.get("serviceTier")}))

    def routine_losses(self, body: Json) -> tuple[str, ...]:
        config = object_in(body.get("generationConfig"))
        return tuple(
            f"generationConfig.{name}" for name, usual in _GOOGLES_DEFAULTS.items() if config.get(name) == usual
        )

    def conversation_key(self, body: Json) -> bytes:
        question = value_at(next(objects_at(body, ("contents",)), None), "parts")
        return super().conversation_key({"messages": [{"role": "user", "content": question}]})

    def continues_conversation(self, body: Json) -> bool:
        return any(content.get("role") == "model" for content in objects_in(body.get("contents")))

    def route_field_paths(self, name: str, body: Json) -> list[Path]:
        if name in _CONFIG_NAMES:
            return [spelt(body, "generationConfig", _CONFIG_NAMES[name])]
        if name == "reasoning_effort":
            forms = ("thinkingLevel", "thinkingBudget")
            return [spelt(body, "generationConfig", "thinkingConfig", form) for form in forms]
        return [spelt(body, name)] if name in _TOP_LEVEL_FIELDS else [(PROVIDER_OPTIONS, name)]

    def parse(self, asked: Asked, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        request, shows_thoughts = parse_contents(asked.body, asked.stream, changes)
        return Translation(request, GeminiWriter(asked.model, asked.framing, shows_thoughts))

    def can_pass(self, body: Json, quirks: Quirks) -> bool:
        return can_pass(body, quirks)

    def passthrough_body(self, body: Json, passage: Passage) -> Json:
        return native_body(body, passage)

    def watcher(self, asked: Asked, passage: Passage) -> GeminiWatcher:
        return GeminiWatcher(passage, asked.framing)


class StreamGenerateContent(GenerateContent):
    name = "streamGenerateContent"

    def read(self, path: PathParts, query: str, headers: Mapping[str, str], body: Json) -> Asked:
        framing = EVENTS if "alt=sse" in query else ARRAY
        return Asked(self, self.model_name(path, body), True, body, headers, framing)

    def keep_alive(self, asked: Asked) -> bytes:
        return keep_alive(asked.framing)


def _counted(body: Json) -> Json:
    """The Gemini API wraps a request that has more than contents, and Vertex doesn't."""
    return object_in(value_at(body, *spelt(body, "generateContentRequest"))) or body


class CountTokens(Action, CountingEndpoint):
    name = "countTokens"

    def parse(self, asked: Asked, history: list[Json] | None, changes: Changes) -> Request:
        return parse_contents(_counted(asked.body), False, changes).request

    def passthrough_body(self, body: Json, passage: Passage) -> Json:
        sent = native_body(_counted(body), passage)
        if "/publishers/" in passage.native.path or sent.keys() == {"contents"}:
            return sent
        return {"generateContentRequest": sent | {"model": f"models/{passage.model.removeprefix('models/')}"}}

    def reply(self, tokens: int) -> Json:
        return {"totalTokens": tokens}


class GeminiModels(Models):
    """Under /v1, OpenAI's list has the same path. Google's callers are known by their headers there."""

    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        found = _LIST_PATH.fullmatch(path)
        if found and (found["stage"] or "x-goog-api-key" in headers or "x-goog-api-client" in headers):
            return PathParts(rest=found["rest"] or "")
        return None

    def entry(self, model: ModelInfo) -> Json:
        actions = ["generateContent", "countTokens", "embedContent"]
        entry = {"name": f"models/{model.name}", "displayName": model.name, "supportedGenerationMethods": actions}
        return entry | without_none({"inputTokenLimit": model.context_window})

    def listing(self, entries: list[Json]) -> Json:
        return {"models": entries}

"""/api/chat, /api/generate and the embeddings."""

from collections.abc import Mapping
from typing import Any

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, is_list, object_in, objects_in, read_count, without_none
from ...core.request import TOKEN_LIMIT_FIELDS, EmbeddingRequest
from ...core.steps import Steps
from ...core.store import CallerStore
from ..base import Asked, EmbeddingEndpoint, Endpoint, GenerationEndpoint, PathParts, Translation
from ..fields import Count, Items, Shape, validate, with_context
from ..passage import Passage
from .call_ids import with_call_ids
from .facts import JSON_LINES, OPTIONS, RUNNER_OPTIONS
from .parse import PROVIDER_OPTIONS, parse_chat, parse_generate
from .passthrough import OllamaWatcher, native_body
from .write import OllamaWriter, line, piece

_MAX_INPUTS = 16384
_RUNNER_FIELDS = ("keep_alive", "options", "truncate")  # of a request for embeddings
_OWN_FIELDS = ("format", "keep_alive", "logprobs", "shift", "think", "tools", "top_logprobs", "truncate")
# Where a route's `defaults` and `overrides` stand. Any that is not listed is a provider's option.
_ROUTE_FIELDS: dict[str, tuple[str, ...]] = {
    "reasoning_effort": ("think",),
    **{name: (name,) for name in _OWN_FIELDS},
    **{name: ("options", name) for name in (*OPTIONS, "stop")},
    **dict.fromkeys((*TOKEN_LIMIT_FIELDS, "num_predict"), ("options", "num_predict")),
}


class OllamaEndpoint(Endpoint):
    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        """An Ollama behind a gateway has a prefix. OpenAI's SDKs come to /api/embeddings if their base URL is /api."""
        is_mine = path[1:] == self.name if direct else path.endswith(f"/{self.name}")
        return PathParts() if is_mine and "x-stainless-lang" not in headers else None

    def usual_paths(self, parts: PathParts) -> list[str]:
        return [f"/{self.name}"]


class _Generation(OllamaEndpoint, GenerationEndpoint):
    passthrough_quirks = frozenset[str]()
    is_chat: bool

    def read(self, path: PathParts, query: str, headers: Mapping[str, str], body: Json) -> Asked:
        stream = body.get("stream") is not False and not self._only_loads(body)
        return Asked(self, self.model_name(path, body), stream, body, headers, JSON_LINES)

    def _only_loads(self, body: Json) -> bool:
        return body.get("messages" if self.is_chat else "prompt") in (None, "", []) and not body.get("images")

    def own_answer(self, asked: Asked) -> Json | None:
        if not self._only_loads(asked.body):
            return None
        reason = "unload" if asked.body.get("keep_alive") in (0, "0", "0s", "0m") else "load"
        return piece(asked.model, self.is_chat) | {"done": True, "done_reason": reason}

    def keep_alive(self, asked: Asked) -> bytes:
        return line(piece(asked.model, self.is_chat))  # its clients fail at a blank line

    def settings(self, body: Json) -> Json:
        options = object_in(body.get("options"))
        return super().settings(options | {"max_tokens": options.get("num_predict")})

    def routine_losses(self, body: Json) -> tuple[str, ...]:
        return (*RUNNER_OPTIONS, "keep_alive", "truncate", "shift")

    def route_field_paths(self, name: str, body: Json) -> list[tuple[str, ...]]:
        return [_ROUTE_FIELDS.get(name, (PROVIDER_OPTIONS, name))]

    def watcher(self, asked: Asked, passage: Passage) -> OllamaWatcher:
        return OllamaWatcher(passage)


class OllamaChat(_Generation):
    name = "api/chat"
    is_chat = True

    def recognises(self, body: Json) -> bool:
        messages = objects_in(body.get("messages"))
        has_own_fields = any(name in body for name in ("options", "think", "keep_alive", "format"))
        return bool(messages) and (has_own_fields or any("images" in each or "tool_name" in each for each in messages))

    def load_history(self, body: Json, store: CallerStore) -> Steps[list[Json] | None]:
        return with_call_ids(store, body.get("messages"))

    def parse(self, asked: Asked, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        body = asked.body | {"messages": history} if history else asked.body
        request = parse_chat(body, changes)
        return Translation(request, OllamaWriter(asked.model, body["messages"][-1], store))

    def passthrough_body(self, body: Json, passage: Passage) -> Json:
        messages = body.get("messages")
        if passage.context and messages and is_list(messages):
            first = object_in(messages[0])
            has_system = first.get("role") == "system"  # some models see only one
            system = with_context(first if has_system else {"role": "system"}, "content", passage.context)
            body = body | {"messages": [system, *messages[has_system:]]}
        return native_body(body, passage)


class OllamaGenerate(_Generation):
    name = "api/generate"
    is_chat = False

    def recognises(self, body: Json) -> bool:
        return "prompt" in body and any(name in body for name in ("options", "think", "keep_alive", "raw", "system"))

    def parse(self, asked: Asked, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        return Translation(parse_generate(asked.body, changes), OllamaWriter(asked.model, None, store))

    def passthrough_body(self, body: Json, passage: Passage) -> Json:
        if not self._only_loads(body):
            body = with_context(body, "prompt" if body.get("raw") else "system", passage.context)
        return native_body(body, passage)


class _Embed(Shape):
    input: str | Items[str]
    dimensions: Count | None = None
    provider_options: Json | None = None


class _OneEmbedding(Shape):
    prompt: str
    dimensions: Count | None = None
    provider_options: Json | None = None


class OllamaEmbed(OllamaEndpoint, EmbeddingEndpoint):
    name = "api/embed"

    def route_field_paths(self, name: str, body: Json) -> list[tuple[str, ...]]:
        return [(name,) if name == "dimensions" else (PROVIDER_OPTIONS, name)]

    def parse(self, asked: Asked) -> EmbeddingRequest:
        parsed = validate(_Embed, without_none(asked.body))
        texts = [parsed.input] if isinstance(parsed.input, str) else parsed.input
        if not (0 < len(texts) <= _MAX_INPUTS and all(texts)):
            raise bad_request("input", f"should be from 1 to {_MAX_INPUTS} texts, none of them empty.")
        return _embedding_request(texts, parsed)

    def tokens_in(self, reply: Json) -> int | None:
        if not is_list(reply.get("embeddings", reply.get("embedding"))):
            raise TypeError("no vectors")
        return read_count(reply.get("prompt_eval_count"))

    def unread_fields(self, body: Json) -> Json:
        return {name: body[name] for name in _RUNNER_FIELDS if body.get(name)}

    def routine_losses(self, body: Json) -> tuple[str, ...]:
        return _RUNNER_FIELDS

    def reply(self, asked: Asked, request: EmbeddingRequest, vectors: list[Any], tokens: int) -> Json:
        return {"model": asked.model, "embeddings": vectors, "prompt_eval_count": tokens}


class OllamaEmbedding(OllamaEmbed):
    """The older form, for one text."""

    name = "api/embeddings"

    def parse(self, asked: Asked) -> EmbeddingRequest:
        parsed = validate(_OneEmbedding, without_none(asked.body))
        if not parsed.prompt:
            raise bad_request("prompt", "must not be empty.")
        return _embedding_request([parsed.prompt], parsed)

    def reply(self, asked: Asked, request: EmbeddingRequest, vectors: list[Any], tokens: int) -> Json:
        return {"embedding": vectors[0]}


def _embedding_request(texts: list[str], parsed: _Embed | _OneEmbedding) -> EmbeddingRequest:
    given = parsed.provider_options or {}
    options = {name: given[name] for name in ("input_type", "truncate", "user") if name in given}
    return EmbeddingRequest(texts, parsed.dimensions, options=options)

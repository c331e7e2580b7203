"""The three forms in which Google's callers ask for embeddings."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from ...core.errors import bad_request
from ...core.jsonio import Json, object_in, text_in, without_none
from ...core.request import EmbeddingRequest
from ..base import Asked, EmbeddingEndpoint, PathParts
from ..fields import Count, Items, validate
from .endpoints import Action
from .parse import PROVIDER_OPTIONS
from .shapes import Content, GoogleShape, Path, unread

_MAX_TEXTS = 16384


class _EmbeddingOptions(GoogleShape):
    task_type: str | None = None
    title: str | None = None
    output_dimensionality: Count | None = None
    auto_truncate: bool | None = None


class _Embedding(_EmbeddingOptions):
    content: Content | str
    embed_content_config: _EmbeddingOptions | None = None
    model: str | None = None

    def text(self, param: str) -> str:
        texts = [self.content] if isinstance(self.content, str) else [part.text for part in self.content.parts or ()]
        if not texts or not all(texts):
            raise bad_request(f"{param}content", "each part should be a text that is not empty.")
        return "\n".join(map(text_in, texts))


class _Batch(GoogleShape):
    requests: Annotated[Items[_Embedding], Field(min_length=1, max_length=_MAX_TEXTS)]


class _Prediction(GoogleShape):
    instances: Annotated[Items[_Embedding], Field(min_length=1, max_length=_MAX_TEXTS)]
    parameters: _EmbeddingOptions | None = None


def _embedding_options(*shapes: _EmbeddingOptions | None) -> Json:
    options: Json = {}
    for shape in filter(None, shapes):
        options |= without_none({name: getattr(shape, name) for name in _EmbeddingOptions.model_fields})
    return options


class _EmbeddingAction(Action, EmbeddingEndpoint):
    def takes_route_field(self, name: str) -> bool:
        return name in ("dimensions", "input_type", "truncate")

    def route_field_paths(self, name: str, body: Json) -> list[Path]:
        return [(PROVIDER_OPTIONS, name)]

    def _request(
        self, body: Json, field: str, entries: list[_Embedding], shared: _EmbeddingOptions | None = None
    ) -> EmbeddingRequest:
        """`field` is the list that holds the entries, if one does."""
        each = [_embedding_options(shared, entry, entry.embed_content_config) for entry in entries]
        texts: list[str] = []
        for at, entry in enumerate(entries):
            param = f"{field}[{at}]." if field else ""
            if each[at] != each[0]:
                raise bad_request(param[:-1], "all texts of a batch must have the same settings here.")
            if names := [name for name in unread(entry) if name != "providerOptions"]:
                raise bad_request(param + names[0], "is not a setting that a route can take.")
            texts.append(entry.text(param))
        options = dict(object_in(body.get(PROVIDER_OPTIONS)))
        usual = validate(_EmbeddingOptions, {"outputDimensionality": options.pop("dimensions", None)})
        hints = _embedding_options(usual) | each[0]
        return EmbeddingRequest(texts, hints.pop("output_dimensionality", None), options=options, hints=hints)


def _with_usage(reply: Json, tokens: int | None) -> Json:
    return reply if tokens is None else reply | {"usageMetadata": {"promptTokenCount": tokens}}


class EmbedContent(_EmbeddingAction):
    name = "embedContent"

    def parse(self, asked: Asked) -> EmbeddingRequest:
        return self._request(asked.body, "", [validate(_Embedding, asked.body)])

    def reply(self, asked: Asked, request: EmbeddingRequest, vectors: list[list[float]], tokens: int | None) -> Json:
        return _with_usage({"embedding": {"values": vectors[0]}}, tokens)


class BatchEmbedContents(_EmbeddingAction):
    name = "batchEmbedContents"

    def parse(self, asked: Asked) -> EmbeddingRequest:
        return self._request(asked.body, "requests", validate(_Batch, asked.body).requests)

    def reply(self, asked: Asked, request: EmbeddingRequest, vectors: list[list[float]], tokens: int | None) -> Json:
        return _with_usage({"embeddings": [{"values": vector} for vector in vectors]}, tokens)


class PredictEmbeddings(_EmbeddingAction):
    """Vertex's form. Models of every kind have this action, so it goes by the model's name."""

    name = "predict"

    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        parts = super().match(path, headers, direct)
        return parts if parts and "embed" in (parts.model or "") else None

    def parse(self, asked: Asked) -> EmbeddingRequest:
        parsed = validate(_Prediction, asked.body)
        return self._request(asked.body, "instances", parsed.instances, parsed.parameters)

    def reply(self, asked: Asked, request: EmbeddingRequest, vectors: list[list[float]], tokens: int | None) -> Json:
        """Vertex's older SDK needs a count for each text, and providers give only the total."""
        tokens_per_character = (tokens or 0) / sum(map(len, request.inputs))
        predictions: list[Json] = []
        for text, vector in zip(request.inputs, vectors, strict=True):
            statistics = {"token_count": round(len(text) * tokens_per_character), "truncated": False}
            predictions.append({"embeddings": {"values": vector, "statistics": statistics}})
        return {"predictions": predictions}

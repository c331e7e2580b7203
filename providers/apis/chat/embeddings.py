"""/v1/embeddings."""

from typing import Any, Literal

from pydantic import StrictInt

from ...core.errors import bad_request
from ...core.jsonio import Json, without_none
from ...core.request import EmbeddingRequest
from ..base import Asked, EmbeddingEndpoint
from ..fields import Count, Integer, Items, Shape, validate

_MAX_INPUTS = 16384

type _TokenIds = Items[StrictInt] | Items[Integer]  # the second takes 20.0, and is too slow to be tried first


class _Embeddings(Shape):
    input: str | Items[str] | _TokenIds | Items[_TokenIds]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = None


class Embeddings(EmbeddingEndpoint):
    name = "embeddings"

    def recognises(self, body: Json) -> bool:
        has_signs = "embed" in str(body.get("model")).lower() or "encoding_format" in body or "dimensions" in body
        return "input" in body and has_signs

    def parse(self, asked: Asked) -> EmbeddingRequest:
        fields = without_none(asked.body)
        parsed = validate(_Embeddings, fields)
        given = parsed.input
        is_single = isinstance(given, str) or (given and isinstance(given[0], int))
        inputs: list[Any] = [given] if is_single else [*given]
        if not 0 < len(inputs) <= _MAX_INPUTS:
            raise bad_request("input", f"must not be empty, and may hold at most {_MAX_INPUTS} texts.")
        for index, entry in enumerate(inputs):
            if not entry:
                raise bad_request("input", f"entry {index} is empty.")
        options = {name: value for name, value in fields.items() if name not in (*_Embeddings.model_fields, "model")}
        return EmbeddingRequest(inputs, parsed.dimensions, parsed.encoding_format == "base64", options)

    def reply(self, asked: Asked, request: EmbeddingRequest, vectors: list[Any], tokens: int) -> Json:
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "data": data, "model": asked.model, "usage": usage}

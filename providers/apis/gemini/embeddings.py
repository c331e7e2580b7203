"""The three forms in which Google's hosts embed texts."""

import math
from collections.abc import Sequence

from ...core.jsonio import Json, without_none
from ...core.request import EmbeddingRequest


def embedding_options(request: EmbeddingRequest) -> Json:
    task = request.options.pop("task_type", None) or request.hints.pop("task_type", None)
    title = request.hints.pop("title", None)
    return without_none({"outputDimensionality": request.dimensions, "taskType": task, "title": title})


def _content(text: str) -> Json:
    return {"parts": [{"text": text}]}


def batch_body(model: str, texts: Sequence[str], options: Json) -> Json:
    """For the Gemini API's batchEmbedContents."""
    return {"requests": [{"model": f"models/{model}", "content": _content(text), **options} for text in texts]}


def single_body(text: str, options: Json) -> Json:
    """For embedContent on Vertex."""
    return without_none({"content": _content(text), "embedContentConfig": options or None})


def predict_body(texts: Sequence[str], options: Json) -> Json:
    """For predict on Vertex."""
    task = without_none({"task_type": options.get("taskType"), "title": options.get("title")})
    parameters = without_none({"outputDimensionality": options.get("outputDimensionality")})
    return {"instances": [{"content": text, **task} for text in texts], "parameters": parameters}


def _normalised(vector: list[float]) -> list[float]:
    """OpenAI's vectors have a length of 1, and apps count on it. Google's shortened ones don't."""
    length = math.hypot(*vector)
    if length == 0 or abs(length - 1) < 1e-3:
        return vector
    return [value / length for value in vector]


def read_embeddings(reply: Json, is_shortened: bool) -> tuple[list[list[float]], int | None]:
    """The vectors in a reply of any of the three forms, and the tokens if it gives them."""
    if "predictions" in reply:
        embeddings = [prediction["embeddings"] for prediction in reply["predictions"]]
        counts = [each.get("statistics", {}).get("token_count") for each in embeddings]
        tokens = None if None in counts else int(sum(counts))
    else:
        embeddings = reply["embeddings"] if "embeddings" in reply else [reply["embedding"]]
        tokens = reply.get("usageMetadata", {}).get("promptTokenCount")
    vectors = [each["values"] for each in embeddings]
    return [_normalised(vector) for vector in vectors] if is_shortened else vectors, tokens

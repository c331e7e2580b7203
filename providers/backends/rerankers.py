"""Reranking at hosts that copy Cohere's API, and at Bedrock."""

from collections.abc import Sequence
from typing import Any

from ..apis.rerank.decode import read_scores
from ..core.errors import unintelligible
from ..core.jsonio import Json, compact_bytes, load_any
from ..core.ranking import Ranked, RerankRequest
from ..core.steps import Call, Head, Steps
from ..wire.payloads import SHAPE_ERRORS
from .base import Provider
from .batches import merged_scores, rerank_in_batches, split
from .job import Job

_BATCH_SIZE = 1000  # Bedrock's limit, and Cohere's advice
_COHERES_OPENAI_PATH = "/compatibility/v1"  # it has no rerank there
_TOP_FIELDS = {"api.voyageai.com": "top_k"}
# The options that a type of host reads. Any other type is sent them all.
_OPTIONS = {"llamacpp": (), "cohere": ("max_tokens_per_doc", "priority", "relevant_spans")}


def _take_options(request: RerankRequest, names: Sequence[str]) -> Json:
    return {name: request.options.pop(name) for name in names if name in request.options}


def rerank_at_host(provider: Provider[Any], job: Job, request: RerankRequest, path: str) -> Steps[Ranked]:
    settings = provider.settings
    options = _take_options(request, _OPTIONS.get(settings.type, list(request.options)))
    fields = options | {"model": job.model, "query": request.query}
    top_field = _TOP_FIELDS.get(provider.origin.host, "top_n")

    def encode(batch: Sequence[str]) -> Call:
        call = provider.call(path, fields | {"documents": batch, top_field: min(request.top_n, len(batch))})
        call.path = call.path.replace(_COHERES_OPENAI_PATH, "/v2")
        return call

    def decode(body: bytes, head: Head) -> Ranked:
        return read_scores(load_any(body))

    return rerank_in_batches(job, settings, request, settings.batch_size or _BATCH_SIZE, encode, decode)


def _bedrock_body(request: RerankRequest, batch: Sequence[str], model: Json) -> Json:
    documents = [{"type": "TEXT", "textDocument": {"text": text}} for text in batch]
    configuration = {"numberOfResults": min(request.top_n, len(batch)), "modelConfiguration": model}
    return {
        "queries": [{"type": "TEXT", "textQuery": {"text": request.query}}],
        "sources": [{"type": "INLINE", "inlineDocumentSource": document} for document in documents],
        "rerankingConfiguration": {"type": "BEDROCK_RERANKING_MODEL", "bedrockRerankingConfiguration": configuration},
    }


def _bedrock_pages(provider: Provider[Any], job: Job, body: Json) -> Steps[Ranked]:
    origin = provider.origin
    if origin.host.startswith("bedrock-runtime"):
        origin = origin._replace(host=origin.host.replace("bedrock-runtime", "bedrock-agent-runtime", 1))
    scores: dict[int, float] = {}
    while True:
        call = yield from job.compute(lambda: provider.call("/rerank", body))
        call.origin = origin
        reply = yield from job.fetch(call)
        try:
            page = read_scores(reply).scores
        except SHAPE_ERRORS:
            raise unintelligible(compact_bytes(reply)) from None
        is_news = not page.keys() <= scores.keys()
        scores |= page
        if not (is_news and reply.get("nextToken")) or len(scores) >= len(body["sources"]):
            return Ranked(scores)
        body["nextToken"] = reply["nextToken"]


def rerank_on_bedrock(provider: Provider[Any], job: Job, request: RerankRequest, region: str) -> Steps[Ranked]:
    arn = job.model if job.model.startswith("arn:") else f"arn:aws:bedrock:{region}::foundation-model/{job.model}"
    model: Json = {"modelArn": arn}
    if "cohere" in arn and (options := _take_options(request, ["max_tokens_per_doc"])):
        model["additionalModelRequestFields"] = options
    batches = split(request.documents, provider.settings, _BATCH_SIZE)
    results: list[Ranked] = []
    for batch in batches:
        results.append((yield from _bedrock_pages(provider, job, _bedrock_body(request, batch, model))))
    return merged_scores(batches, results, request.top_n)

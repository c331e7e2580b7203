"""Amazon Bedrock: addresses, credentials and embeddings."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

from pydantic import BeforeValidator, Field

from ..apis.converse.encode import CONVERSE
from ..apis.converse.passthrough import has_result_status
from ..apis.decoder import Decoder
from ..apis.passage import Native
from ..core.errors import ApiError, bad_request
from ..core.jsonio import Json, is_object
from ..core.ranking import Ranked, RerankRequest
from ..core.request import EmbeddingRequest, Request
from ..core.settings import lower
from ..core.steps import Call, HangUp, Head, Steps, immediately
from ..fitting.capabilities import Capabilities, Wants
from ..quirks.model import NO_QUIRKS
from .aws_signing import Signer, default_region
from .base import path_segment
from .batches import Embedded, embed_in_batches, texts_of
from .claude_host import ClaudeHost, ClaudeHostSettings
from .job import Job
from .rerankers import rerank_on_bedrock

_KEY_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"
_SIGNS_OF_AWS = (_KEY_VARIABLE, "AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION")
_CLAUDE_ID = re.compile(r"anthropic\.claude[^/]*$")  # also at the end of an inference profile's id, or of an ARN
_COUNTED_FIELDS = ("messages", "system", "toolConfig", "additionalModelRequestFields")
_CONVERSE_ACTIONS = ("converse", "converse-stream")
_INVOKE_ACTIONS = ("invoke", "invoke-with-response-stream")
_INPUT_TYPES = {  # Cohere's, by Google's task
    "RETRIEVAL_QUERY": "search_query",
    "RETRIEVAL_DOCUMENT": "search_document",
    "CLASSIFICATION": "classification",
    "CLUSTERING": "clustering",
}
_COHERE_BATCH_SIZE = 96
_COHERE_V3_MAX_CHARACTERS = 2048


class BedrockSettings(ClaudeHostSettings):
    region: Annotated[str, Field(pattern=r"^[a-z0-9-]+$"), BeforeValidator(lower)] | None = None
    """The default is AWS_REGION, AWS_DEFAULT_REGION, or that of the profile."""
    profile: str | None = None
    """A named AWS profile, in place of the usual credential chain."""
    input_type: str = "search_document"
    """For Cohere's embeddings, unless the request has one."""


def _counting_model(job: Job) -> str | None:
    """CountTokens takes only the plain id of a Claude."""
    found = _CLAUDE_ID.search(job.quirks.get("like") or job.model)
    return found[0] if found else None


class Bedrock(ClaudeHost[BedrockSettings]):
    settings_model = BedrockSettings
    key_variable = _KEY_VARIABLE

    @classmethod
    def from_environment(cls, kind: str) -> Json | None:
        if not any(map(os.environ.get, _SIGNS_OF_AWS)):
            return None
        url = os.environ.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME") or None
        return {"type": kind, "region": default_region(None) or "us-east-1", "base_url": url}

    @cached_property
    def _signer(self) -> Signer:
        region = self.settings.region or default_region(self.settings.profile)
        if not region:
            raise ValueError("Bedrock needs a region, like `region: us-east-1`")
        return Signer(region, self.settings.profile)

    def address(self) -> str:
        region = self._signer.region
        return self.settings.base_url or f"https://bedrock-runtime.{region}.amazonaws.com"

    def problem(self) -> str | None:
        return None  # botocore's chain may find credentials where nothing here could

    def authorize(self, job: Job, call: Call) -> Steps[None]:
        if job.key:
            call.headers |= self.key_header(job.key)
        elif not job.offline:
            yield from self._signer.sign(job, call)

    def prepare(self, job: Job, wants: Wants) -> Steps[Capabilities]:
        # One family's signatures mean nothing to another, though Converse writes them all alike.
        state_format = "converse" if self._quirks(job, CONVERSE.rows).claude else f"converse:{job.model}"
        return immediately(self._capabilities(job, CONVERSE, state_format))

    def native(self, job: Job, endpoint: str, body: Json) -> Steps[Native | None]:
        if endpoint == "count-tokens":
            model = _counting_model(job)
        else:
            model = job.model if endpoint in (*_CONVERSE_ACTIONS, *_INVOKE_ACTIONS) else None
        if model is None or (self.takes_prompt(model) and "prompt" not in body):
            return immediately(None)
        # A caller that chose the model knows what it takes, and an ARN may not show its family.
        is_callers_risk = job.model_is_callers or "application-inference-profile" in model
        quirks = NO_QUIRKS if is_callers_risk and not job.quirks else self._quirks(job, CONVERSE.rows)
        if quirks is not NO_QUIRKS and not (quirks.claude or "nova" in model) and has_result_status(body):
            return immediately(None)  # the other families refuse it
        return immediately(Native(f"/model/{path_segment(model)}/{endpoint}", quirks))

    def _invoke(self, job: Job, action: str, body: Json) -> Call:
        return self.call(f"/model/{path_segment(job.model)}/{action}", body)

    def list_models(self, job: Job) -> Steps[list[str]]:
        raise bad_request("model", "Bedrock's runtime lists no models; name one in the route.")

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        body, decoder = job.encode(request)
        whole, streamed = _CONVERSE_ACTIONS if request.prompt is None else _INVOKE_ACTIONS
        return self._invoke(job, streamed if request.stream else whole, body), decoder

    def count_tokens(self, job: Job, request: Request) -> Steps[int | None]:
        """CountTokens serves only some Claude models, and needs a permission of its own."""
        model_id = _counting_model(job)
        if model_id is None or request.prompt is not None:
            return None

        def count_call() -> Call:
            counted = job.counted_fields(request, *_COUNTED_FIELDS)
            return self.call(f"/model/{path_segment(model_id)}/count-tokens", {"input": {"converse": counted}})

        try:
            return (yield from job.count(count_call, "inputTokens"))
        except ApiError as error:
            if error.status not in (400, 403, 404):
                raise
        yield HangUp()
        return None

    def _hinted_input_type(self, request: EmbeddingRequest) -> str:
        if str(request.hints.get("task_type")) in _INPUT_TYPES:
            return _INPUT_TYPES[request.hints.pop("task_type")]
        return request.hints.pop("input_type", self.settings.input_type)

    def _embed_with_cohere(self, job: Job, request: EmbeddingRequest, family: str) -> Steps[Embedded]:
        texts = texts_of(request)
        fields: Json = {"input_type": request.options.pop("input_type", None) or self._hinted_input_type(request)}
        if "v4" in family and request.dimensions in (256, 512, 1024, 1536):
            fields["output_dimension"] = request.dimensions
        if "v3" in family and any(len(text) > _COHERE_V3_MAX_CHARACTERS for text in texts):
            job.changes.note("input", f"cut to {_COHERE_V3_MAX_CHARACTERS} characters, the model's limit")
            texts = [text[:_COHERE_V3_MAX_CHARACTERS] for text in texts]

        def encode(batch: Sequence[str]) -> Call:
            return self._invoke(job, "invoke", {"texts": batch} | fields)

        def decode(reply: Json, head: Head) -> Embedded:
            vectors = reply["embeddings"]
            return Embedded(vectors["float"] if is_object(vectors) else vectors, _embedded_tokens(reply, head))

        return embed_in_batches(job, self.settings, texts, _COHERE_BATCH_SIZE, encode, decode)

    def _embed_with_titan(self, job: Job, request: EmbeddingRequest, family: str) -> Steps[Embedded]:
        fields: Json = {}
        if "text-v2" in family and request.dimensions in (256, 512, 1024):
            fields["dimensions"] = request.dimensions

        def encode(batch: Sequence[str]) -> Call:
            return self._invoke(job, "invoke", {"inputText": batch[0]} | fields)

        def decode(reply: Json, head: Head) -> Embedded:
            return Embedded([reply["embedding"]], _embedded_tokens(reply, head))

        return embed_in_batches(job, self.settings, texts_of(request), 1, encode, decode)

    def rerank(self, job: Job, request: RerankRequest) -> Steps[Ranked]:
        return rerank_on_bedrock(self, job, request, self._signer.region)

    def embed(self, job: Job, request: EmbeddingRequest) -> Steps[Embedded]:
        family = job.quirks.get("like") or job.model
        if "cohere" in family:
            return self._embed_with_cohere(job, request, family)
        if "titan" in family:
            return self._embed_with_titan(job, request, family)
        cause = "only Titan and Cohere embed here. If this is one of them, give the route `quirks: {like: MODEL_ID}`."
        raise bad_request("model", cause)


def _embedded_tokens(reply: Json, head: Head) -> int | None:
    count = reply.get("inputTextTokenCount", head.headers.get("x-amzn-bedrock-input-token-count"))
    return None if count is None else int(count)

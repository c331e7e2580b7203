"""Bedrock's `invoke`, which takes each model's own body: Claude's, and those of Titan's and Cohere's embeddings."""

import base64
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

import orjson
from pydantic import ConfigDict, Field

from ...core.changes import Changes
from ...core.errors import ApiError, bad_request
from ...core.events import Event, Finish, Usage, new_id
from ...core.jsonio import Json, load_object, object_in, read_count, without_none
from ...core.request import EmbeddingRequest
from ...core.store import CallerStore
from ...quirks.model import NO_QUIRKS, Quirks
from ..base import Asked, EmbeddingEndpoint, GenerationEndpoint, PathParts, Translation
from ..fields import Count, Items, Shape, validate
from ..messages.endpoints import Messages
from ..messages.facts import MessagesFacts
from ..messages.parse import parse_messages
from ..messages.passthrough import report_native_changes
from ..messages.write import MessagesWriter
from ..passage import Passage
from .endpoints import Action, as_messages_body
from .frames import error_frame, frame
from .passthrough import BedrockWatcher, takes_thinking

_MESSAGES = Messages()
_GUARDRAIL_HEADER = "x-amzn-bedrock-guardrailidentifier"
_METRICS = "amazon-bedrock-invocationMetrics"


def is_claudes(body: Json) -> bool:
    return "anthropic_version" in body and "messages" in body


class InvokeFacts(MessagesFacts):
    """A stream has each of the model's events as base64."""

    telling = re.compile(rb'"bytes"')

    def read(self, payload: Json) -> None:
        if "bytes" in payload:
            data = base64.b64decode(payload["bytes"])
            self.outcome.output_size += sum(map(len, self.output.findall(data)))
            payload = load_object(data) or {}
        super().read(payload)
        metrics = object_in(payload.get(_METRICS))
        prompt = read_count(metrics.get("inputTokenCount", payload.get("inputTextTokenCount")))
        if self.outcome.usage is None and prompt is not None:
            self.outcome.usage = Usage(prompt, read_count(metrics.get("outputTokenCount")) or 0)


class InvokeWriter(MessagesWriter):
    def _last_event(self, usage: Usage) -> bytes:
        """LangChain reads a stream's usage only here."""
        counts = {"inputTokenCount": usage.prompt, "outputTokenCount": usage.completion}
        return orjson.dumps({"type": "message_stop", _METRICS: counts})

    def stream(self, events: Iterable[Event]) -> bytes:
        events = list(events)
        payloads = [line[6:] for line in super().stream(events).split(b"\n") if line.startswith(b"data: ")]
        if events and type(finish := events[-1]) is Finish and finish.usage:
            payloads[-1] = self._last_event(finish.usage)
        return b"".join(frame("chunk", b'{"bytes":"%b"}' % base64.b64encode(data)) for data in payloads)

    def failure(self, error: ApiError) -> bytes:
        return error_frame(error)


class Invoke(Action, GenerationEndpoint):
    name = "invoke"
    passthrough_headers = (
        _GUARDRAIL_HEADER,
        "x-amzn-bedrock-guardrailversion",
        "x-amzn-bedrock-trace",
        "x-amzn-bedrock-performanceconfig-latency",
        "x-amzn-bedrock-service-tier",
    )

    def recognises(self, body: Json) -> bool:
        return is_claudes(body)

    def route_field_paths(self, name: str, body: Json) -> list[tuple[str, ...]]:
        return _MESSAGES.route_field_paths(name, body)

    def parse(self, asked: Asked, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        if _GUARDRAIL_HEADER in asked.headers:
            raise bad_request("guardrailIdentifier", "only Bedrock can apply this, and this route translates.")
        request, reply_options = parse_messages(as_messages_body(asked.body), changes)
        request.stream = asked.stream
        return Translation(request, InvokeWriter(asked.model, reply_options))

    def can_pass(self, body: Json, quirks: Quirks) -> bool:
        if quirks is NO_QUIRKS or not is_claudes(body):
            return True
        return quirks.claude and takes_thinking(body.get("thinking"), quirks)

    def passthrough_body(self, body: Json, passage: Passage) -> Json:
        if not is_claudes(body):
            if passage.context:
                raise bad_request("model", "this route has a context, which can be added only to Claude's body.")
            return body
        sent = _MESSAGES.fitted_body(body, passage)
        return {name: value for name, value in sent.items() if name not in ("model", "stream")}

    def watcher(self, asked: Asked, passage: Passage) -> BedrockWatcher:
        if is_claudes(asked.body):
            report_native_changes(asked.body, passage.changes)
        return BedrockWatcher(passage, InvokeFacts(passage.outcome), must_end=is_claudes(asked.body))


class InvokeStream(Invoke):
    name = "invoke-with-response-stream"
    streams = True


class _Embeddings(Shape):
    model_config = ConfigDict(extra="allow")

    text: Annotated[str, Field(min_length=1)] | None = Field(None, alias="inputText")
    texts: Annotated[Items[Annotated[str, Field(min_length=1)]], Field(min_length=1)] | None = None
    dimensions: Count | None = None
    output_dimension: Count | None = None
    embedding_types: list[Literal["float"]] | None = None
    titans_types: list[Literal["float"]] | None = Field(None, alias="embeddingTypes")
    normalize: bool = True
    images: None = None
    image: None = Field(None, alias="inputImage")


class InvokeEmbeddings(Action, EmbeddingEndpoint):
    """Known by the model's name."""

    name = "invoke/embeddings"

    @property
    def action(self) -> str:
        return "invoke"

    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        parts = super().match(path, headers, direct)
        return parts if parts and "embed" in (parts.model or "") else None

    def parse(self, asked: Asked) -> EmbeddingRequest:
        parsed = validate(_Embeddings, asked.body)
        texts = [parsed.text] if parsed.text else parsed.texts
        if texts is None:
            raise bad_request("inputText", "is required, or else `texts`.")
        hints = without_none(parsed.model_extra or {})
        if not parsed.normalize:
            hints["normalize"] = False
        return EmbeddingRequest(texts, parsed.dimensions or parsed.output_dimension, hints=hints)

    def reply(self, asked: Asked, request: EmbeddingRequest, vectors: list[list[float]], tokens: int | None) -> Json:
        if asked.body.get("inputText"):
            return {"embedding": vectors[0], "embeddingsByType": {"float": vectors[0]}, "inputTextTokenCount": tokens}
        is_by_type = bool(asked.body.get("embedding_types"))
        return {
            "id": new_id(""),
            "embeddings": {"float": vectors} if is_by_type else vectors,
            "response_type": "embeddings_by_type" if is_by_type else "embeddings_floats",
            "texts": request.inputs,
        }

"""OpenTelemetry: a span for each call and each attempt, by the GenAI conventions.

Spans are made on another thread once a call has ended, so the event loop only hands the call over.
"""

import atexit
import importlib.util
import logging
import os
import time
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points, version
from typing import Any, NamedTuple

from ...providers.apis.base import Asked
from ...providers.apis.transcript import Block
from ...providers.core.errors import missing_extra
from ...providers.core.jsonio import Json, compact, load_any, read_count, text_in, without_none
from .recording import Recording
from .records import Record
from .secrets import Masker
from .spool import Spool
from .trace import AttemptTrace, Trace

logger = logging.getLogger("dragoman")

_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}
_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_COUNTS = ("max_tokens", "seed", "choice.count")
_OPERATIONS = {"completions": "text_completion", "generate": "chat", "count": "count_tokens", "embed": "embeddings"}
_MAX_STOP_SEQUENCES = 16
_MAX_TEXT_LENGTH = 200
_MAX_WAITING_BYTES = 64 * 1024 * 1024
_CALL_SIZE = 4096  # bytes, roughly, without content
_FLUSH_TIMEOUT = 5  # seconds


class FinishedCall(NamedTuple):
    trace: Trace
    headers: Mapping[str, str]  # the caller's
    attributes: Json  # from `request_attributes`
    recording: Recording | None
    masker: Masker


def _checked(name: str, value: Any) -> Any:
    if name == "stop_sequences":
        return [each[:_MAX_TEXT_LENGTH] for each in value[:_MAX_STOP_SEQUENCES] if isinstance(each, str)] or None
    if name in _COUNTS:
        return read_count(value)
    if name == "reasoning.level":
        return text_in(value)[:_MAX_TEXT_LENGTH] or None
    return float(value) if type(value) in (int, float) else None


def request_attributes(asked: Asked) -> Json:
    endpoint = asked.endpoint
    settings = {name: _checked(name, value) for name, value in endpoint.settings(asked.body).items()}
    settings["stream"] = asked.stream or None
    operation = _OPERATIONS.get(endpoint.name) or _OPERATIONS.get(endpoint.operation, endpoint.operation)
    return {f"gen_ai.request.{name}": value for name, value in settings.items()} | {"gen_ai.operation.name": operation}


def _result_attributes(trace: Trace) -> Json:
    attributes: Json = {
        "gen_ai.response.model": trace.model,
        "gen_ai.response.finish_reasons": trace.finish_reason and [trace.finish_reason],
        "gen_ai.usage.cost": trace.cost,
    }
    if usage := trace.usage:
        attributes |= {
            "gen_ai.usage.input_tokens": usage.prompt,
            "gen_ai.usage.output_tokens": usage.completion,
            "gen_ai.usage.cache_read.input_tokens": usage.cached,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
        }
    return attributes


def _call_attributes(trace: Trace) -> Json:
    return {
        "gen_ai.request.model": trace.asked,
        "gen_ai.provider.name": _provider_name(trace.history[-1]) if trace.history else None,
        "http.response.status_code": trace.status,
        "error.type": trace.error_status and str(trace.error_status),
        "dragoman.request.id": trace.id,
        "dragoman.endpoint": trace.endpoint,
        "dragoman.caller": trace.caller,
        "dragoman.route": trace.route,
    }


def _provider_name(attempt: AttemptTrace) -> str:
    return _PROVIDER_NAMES.get(attempt.type, attempt.type)


def _attempt_attributes(attempt: AttemptTrace) -> Json:
    return {
        "gen_ai.provider.name": _provider_name(attempt),
        "gen_ai.request.model": attempt.model or None,
        "server.address": attempt.origin.host,
        "server.port": attempt.origin.port,
        "error.type": None if attempt.outcome in ("ok", "cancelled") else attempt.outcome,
        "dragoman.provider": attempt.provider,
        "dragoman.outcome": attempt.outcome,
    }


def _part(block: Block) -> Json:
    match block.kind:
        case "call":
            arguments = load_any(block.text) or block.text
            return {"type": "tool_call", "id": block.call_id, "name": block.name, "arguments": arguments}
        case "result":
            return {"type": "tool_call_response", "id": block.call_id, "response": block.text}
        case "thinking":
            return {"type": "reasoning", "content": block.text}
        case "text":
            return {"type": "text", "content": block.text}
        case _:
            return {"type": block.name or block.kind}


def _content_attributes(record: Record) -> Json:
    prompt = record.prompt()
    messages = [
        {"role": blocks[0].role, "parts": [_part(block) for block in blocks]}
        for blocks in map(prompt.blocks, range(len(prompt.items)))
        if blocks
    ]
    answer = record.answer()
    output = {"role": "assistant", "parts": [_part(block) for block in answer.blocks]}
    output["finish_reason"] = record.finish_reason or "error"
    return {
        "gen_ai.input.messages": compact(messages),
        "gen_ai.output.messages": compact([output]),
        "gen_ai.response.id": answer.facts.response_id or None,
    }


class Telemetry:
    def __init__(self, exporters: list[Any], captures_content: bool) -> None:
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        self.captures_content = captures_content
        resource = Resource.create({"service.name": "dragoman"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource)
        for exporter in exporters:
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("dragoman", version("dragoman"))
        self._spool = Spool[FinishedCall](self._write, _MAX_WAITING_BYTES)
        atexit.register(self._spool.flush)  # before the SDK's own last export

    def add(self, call: FinishedCall) -> None:
        self._spool.add(call, call.recording.size if call.recording else _CALL_SIZE)

    def flush(self) -> None:
        if left := self._spool.flush(_FLUSH_TIMEOUT):
            logger.warning("The spans of %d calls were lost, as the proxy stopped.", left)
        self._provider.force_flush(_FLUSH_TIMEOUT * 1000)

    def _write(self, calls: list[FinishedCall], lost: int) -> None:
        if lost:
            logger.warning("The spans of %d calls were lost, as they could not be made fast enough.", lost)
        for call in calls:
            try:
                self._make_spans(call)
            except Exception as error:
                logger.error("The spans of %s were lost: %r", call.trace.id, error)

    def _make_spans(self, call: FinishedCall) -> None:
        from opentelemetry import propagate
        from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context

        trace = call.trace
        began = time.time() - trace.elapsed()
        operation = call.attributes.get("gen_ai.operation.name", trace.endpoint)
        shared = call.attributes | {"gen_ai.conversation.id": trace.conversation}
        result = _result_attributes(trace)

        def make_span(parent: Any, kind: SpanKind, start: float, end: float, attributes: Json) -> Span:
            attributes = without_none(shared | attributes)
            attributes |= {name: call.masker.text(text) for name, text in attributes.items() if isinstance(text, str)}
            name = f"{operation} {attributes.get('gen_ai.request.model', '')}".strip()
            span = self._tracer.start_span(name, parent, kind, attributes, start_time=int((began + start) * 1e9))
            if "error.type" in attributes:
                span.set_status(StatusCode.ERROR)  # without the message, which may quote the prompt
            span.end(int((began + end) * 1e9))
            return span

        callers_span = propagate.extract(call.headers)
        call_span = make_span(callers_span, SpanKind.SERVER, 0, trace.duration, _call_attributes(trace) | result)
        for attempt in trace.history:
            attributes = _attempt_attributes(attempt)
            if attempt is trace.history[-1]:
                attributes |= result
                if trace.first_token is not None and call.attributes.get("gen_ai.request.stream"):
                    attributes["gen_ai.response.time_to_first_chunk"] = trace.first_token - attempt.began
                if self.captures_content and call.recording and trace.conversation:
                    attributes |= _content_attributes(Record.model_validate(call.recording.record(call.masker)))
            make_span(set_span_in_context(call_span), SpanKind.CLIENT, attempt.began, attempt.ended, attributes)


def _setting(*names: str) -> str:
    """The first of these variables that is set."""
    values = (os.environ.get(f"OTEL_{name}", "").strip().lower() for name in names)
    return next(filter(None, values), "")


def _exporter_names() -> list[str]:
    if _setting("SDK_DISABLED") == "true":
        return []
    has_endpoint = _setting("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    listed = _setting("TRACES_EXPORTER") or ("otlp" if has_endpoint else "none")
    protocol = _setting("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
    names = [name.strip() for name in listed.split(",")]
    return [_EXPORTERS.get(protocol, protocol) if name == "otlp" else name for name in names if name != "none"]


@cache
def configured_telemetry() -> Telemetry | None:
    """None unless the OTEL_ variables ask for traces. The first call loads the SDK and starts threads."""
    names = _exporter_names()
    if not names:
        return None
    if not importlib.util.find_spec("opentelemetry") or not importlib.util.find_spec("opentelemetry.sdk"):
        logger.warning(
            "OTEL_ variables ask for traces, but none are sent. %s", missing_extra("Tracing", "otel").message
        )
        return None
    installed = entry_points(group="opentelemetry_traces_exporter")
    for name in set(names) - installed.names:
        logger.warning("No traces are sent by %r: the installed exporters are %s.", name, sorted(installed.names))
    try:
        exporters = [installed[name].load()() for name in names if name in installed.names]
        capture = _setting("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
        return Telemetry(exporters, capture in ("true", "span_only", "span_and_event")) if exporters else None
    except Exception as error:  # each exporter has its own errors for its own variables
        logger.warning("No traces are sent, as an OTEL_ variable cannot be used: %s", error)
        return None

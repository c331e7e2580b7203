"""What a running proxy tells of its calls: ids, costs, attempts and spans."""

import json
import signal

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from support.fakes import claude, claude_error, claude_events, text
from support.process import chat, claude_at, serving
from support.upstream import Reply, Upstream, as_events, as_json

PATH = "/v1/chat/completions"
HAIKU = (10 * 1 + 5 * 5) / 1e6  # what the stand-in's usage costs
TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT_ID = "00f067aa0ba902b7"


def with_fallback(upstream, **more):
    config = claude_at(upstream, log={"format": "json"}, **more)
    config["providers"]["spare"] = config["providers"]["up"]
    config["routes"] += [
        {"model": "backed", "to": "spare/no-such-model", "fallback": ["m"]},
        {"model": "unpriced", "to": "spare/no-such-model"},
    ]
    return config


def test_ids_costs_and_attempts(tmp_path, upstream):
    record = tmp_path / "calls.jsonl"
    config = with_fallback(upstream, client_keys=[{"key": "key-of-alice", "name": "alice"}])
    config["intercept"] = [f"127.0.0.1:{upstream.port}"]
    with serving(tmp_path, config, "--record", record) as proxy:
        http = proxy.http(headers={"authorization": "Bearer key-of-alice"})
        upstream.play(claude("ok"))
        first = http.post(PATH, json=chat())  # it ends while the prices are loading
        assert http.get("/v1/models").is_success  # this needs no price, yet must not come first in the record
        assert (proxy.logged(first)["cost"], proxy.logged(first)["caller"]) == (pytest.approx(HAIKU), "alice")
        assert http.post(PATH, json=chat()).headers["x-dragoman-cost"] == "0.000035"
        assert first.headers["x-request-id"] == "req_1"

        unpriced = http.post(PATH, json=chat("unpriced", stream=True))
        assert "cost" not in proxy.logged(unpriced) and unpriced.headers["x-request-id"] == proxy.logged(unpriced)["id"]

        upstream.play(claude_error(529), claude("ok"))
        assert "fell back to up/" in proxy.logged(http.post(PATH, json=chat("backed")))["warnings"][0]
        address = f"127.0.0.1:{upstream.port}"
        assert proxy.metric("attempts_total", provider="spare", address=address, outcome="server_error") == 1
        assert proxy.metric("attempts_total", provider="up") == proxy.metric("attempts_total", outcome="ok") - 1 == 3
        assert (proxy.metric("retries_total", provider="spare"), proxy.metric("retries_total", provider="up")) == (1, 0)
        assert proxy.metric("cost_dollars_total", caller="alice") == pytest.approx(3 * HAIKU)
        assert proxy.metric("caller_tokens_total", caller="alice", kind="prompt") == 40

        relayed = proxy.http("h1", proxy=f"http://alice:key-of-alice@127.0.0.1:{proxy.port}")
        relayed.headers["anthropic-version"] = "2023-06-01"
        body = chat("claude-haiku-4-5", True, [text("Hi")], max_tokens=9)
        broken = [*claude_events("ok")[:3], {"type": "error", "error": {"message": "Overloaded"}}]
        upstream.play(claude("ok"), as_events(broken))
        whole, cut = (proxy.logged(relayed.post(f"{upstream.url}/v1/messages", json=body)) for _ in range(2))
        assert (whole["provider"], whole["cost"], whole["finish_reason"]) == (
            "(passed on)",
            pytest.approx(HAIKU),
            "stop",
        )
        assert (cut["error"], cut["usage_is_estimate"]) == ("Overloaded", True)

        uncounted = [{"choices": [{"delta": {"content": "four" * 10}, "finish_reason": "stop"}]}, "[DONE]"]
        upstream.play(as_events(uncounted))
        stream = proxy.logged(relayed.post(upstream.url + PATH, json=chat("gpt-4o", True, "four" * 100)))
        assert (stream["completion_tokens"], stream["usage_is_estimate"]) == (10, True)
        assert 100 <= stream["prompt_tokens"] < 110 and stream["cost"] > 0

        upstream.play(claude("ok"))
        assert http.post("/v1/messages", json=chat(max_tokens=9)).headers["x-dragoman-cost"] == "0.000035"
    recorded = json.loads(record.read_text().splitlines()[0])
    assert (recorded["id"], recorded["cost"]) == (first.headers["x-dragoman-request-id"], pytest.approx(HAIKU))


def received_spans(receiver):
    exports = [ExportTraceServiceRequest.FromString(asked.body) for asked in receiver.asked]
    scopes = [scope for export in exports for resource in export.resource_spans for scope in resource.scope_spans]
    return [span for scope in scopes for span in scope.spans]


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


@pytest.mark.parametrize("captures", [False, True])
def test_spans_continue_the_callers_trace_and_are_sent_before_the_exit(tmp_path, upstream, captures):
    upstream.play(claude_error(529, "about the private question"), claude("private answer"))
    with Upstream() as receiver:
        receiver.play(Reply(headers={"content-type": "application/x-protobuf"}))
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": str(captures),
        }
        with serving(tmp_path, with_fallback(upstream), env=env) as proxy:
            body = chat("backed", True, "private question secret-provider-key", temperature=0.5)
            proxy.http().post(PATH, json=body, headers={"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-01"})
            proxy.process.send_signal(signal.SIGTERM)
            proxy.process.wait(30)
    call, failed, answered = spans = received_spans(receiver)
    assert receiver.last.path == "/v1/traces" and {span.trace_id.hex() for span in spans} == {TRACE_ID}
    assert (call.name, call.parent_span_id.hex(), call.kind) == ("chat backed", PARENT_ID, Span.SPAN_KIND_SERVER)
    assert failed.parent_span_id == answered.parent_span_id == call.span_id
    assert (failed.status.code, attributes(failed)["error.type"]) == (Status.STATUS_CODE_ERROR, "server_error")
    assert call.start_time_unix_nano <= failed.end_time_unix_nano <= answered.start_time_unix_nano
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": "claude-haiku-4-5",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.cost": pytest.approx(HAIKU),
        "server.port": upstream.port,
    }
    assert {name: attributes(answered)[name] for name in expected} == expected
    sent = b"".join(asked.body for asked in receiver.asked)
    assert (b"private question" in sent, b"private answer" in sent) == (captures, captures)
    assert b"secret-provider-key" not in sent


def test_llama_servers_usage_of_single_choices_is_added_up(tmp_path, upstream):
    def usage(prompt, completion):
        return {"prompt_tokens": prompt, "completion_tokens": completion}

    def ended(index, **more):
        return {"choices": [{"index": index, "text": "four" * 5, "finish_reason": "length"}]} | more

    providers = {"up": {"type": "llamacpp", "base_url": upstream.url}}
    config = {"providers": providers, "routes": [{"model": "m", "to": "up/x"}], "log": {"format": "json"}}
    with serving(tmp_path, config) as proxy, proxy.http() as http:

        def counted(reply, **fields):
            upstream.play(reply)
            line = proxy.logged(http.post("/v1/completions", json={"model": "m"} | fields))
            return line["prompt_tokens"], line["completion_tokens"], line.get("usage_is_estimate", False)

        prompts = ["four" * 7, [1, 2, 3]]
        chunks = [ended(index, usage=usage(size, 5)) for index, size in ((2, 3), (0, 7), (3, 3), (1, 7))]
        assert counted(as_events([*chunks, "[DONE]"]), prompt=prompts, n=2, stream=True) == (10, 20, False)

        choices = [chunk["choices"][0] for chunk in chunks]
        assert counted(as_json({"choices": choices, "usage": usage(7, 5)}), prompt=prompts, n=2) == (10, 20, True)
        assert counted(as_json(ended(0, usage=usage(2, 3))), prompt="four" * 7) == (2, 3, False)

"""One odd value costs that value, and no more; and a provider's overflow reads like OpenAI's."""

import json

import pytest
import tiktoken
from dragoman.providers.core.errors import ApiError, error_from_payload
from dragoman.providers.wire.request_json import load_request_json
from support.fakes import claude_events
from support.offline import routed
from support.upstream import Reply, as_events, as_json


def load(data, max_values=1000, **options):
    return load_request_json(data.encode() if isinstance(data, str) else data, 8, max_values, **options)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (r"a\ud83d", "a\ufffd"),
        (r"\ude00\ud83d\ude00\uD83D", "\ufffd\U0001f600\ufffd"),
        (r"\\ud83d\ud83d", "\\ud83d\ufffd"),
    ],
)
def test_half_a_pair_in_a_request_is_replaced_and_reported(written, read):
    parsed = load(f'{{"model": "m", "input": ["{written}"]}}')
    assert (parsed.body["input"], list(parsed.changed)) == ([read], ["input"])


def test_a_rounded_integer_is_reported_and_a_large_float_is_not():
    assert list(load(json.dumps({"tools": [{"maximum": 2**64}], "seed": 2**64 - 1})).changed) == ["tools"]
    assert load('{"tools": [{"maximum": 1.7e308}]}').changed == {}


def test_values_are_counted_outside_strings_only():
    assert load(json.dumps({"input": '\\",[{' * 2000})).body
    assert load(json.dumps({"input": list(range(999))})).body
    assert load(json.dumps({"input": list(range(5000))}), counts_numbers=False).body
    for many, counts_numbers in (([0] * 1100, True), ([{}] * 1100, False), (['\\"'] * 1100, False)):
        with pytest.raises(ApiError, match="max_json_values"):
            load(json.dumps({"input": many}), counts_numbers=counts_numbers)


def test_depth():
    assert load('{"a":' * 8 + "1" + "}" * 8).body
    with pytest.raises(ApiError, match="max_json_depth"):
        load('{"a":' * 9 + "1" + "}" * 9)


def claude_writing(*pieces):
    events = claude_events("x")
    at = next(at for at, event in enumerate(events) if event["type"] == "content_block_delta")
    events[at : at + 1] = [events[at] | {"delta": {"type": "text_delta", "text": piece}} for piece in pieces]
    return as_events([json.dumps(event) for event in events])


@pytest.mark.parametrize(
    ("pieces", "text"),
    [(["a\ud83d", "\ude00b"], "a\U0001f600b"), (["a\ud83dz", "b"], "a\ufffdzb"), (["a", "\ude00b"], "a\ufffdb")],
    ids=["split", "high", "low"],
)
def test_surrogates_in_a_stream(pieces, text):
    assert routed("anthropic", "claude-haiku-4-5", claude_writing(*pieces)).chat(stream=True).text == text


def test_cut_utf8_and_infinity_in_a_reply():
    body = b'{"content": [{"type": "text", "text": "a\xf0\x9f"}], "stop_reason": "end_turn", "score": -Infinity}'
    reply = Reply([body], headers={"content-type": "application/json"})
    assert routed("anthropic", "claude-haiku-4-5", reply).chat().text == "a\ufffd"


@pytest.mark.parametrize(
    ("status", "message", "limit"),
    [
        (400, "prompt is too long: 201234 tokens > 200000 maximum", "200000 tokens"),
        (400, "Input is too long for requested model.", "less than"),
        (400, "request (9000 tokens) exceeds the available context size (8192 tokens)", "8192 tokens"),
        (400, "The decoder prompt (length 9000) is longer than the maximum model length of 4096.", "4096 tokens"),
        (500, "Prompt length (9000) exceeds maximum input length (2048).", "2048 tokens"),
        (None, "The input token count (1200293) exceeds the maximum number of tokens allowed (1048576).", "1048576"),
    ],
)
def test_an_overflow_has_openais_code_and_words_and_keeps_the_providers(status, message, limit):
    error = error_from_payload({"error": {"message": message}}, status)
    assert (error.status, error.code) == (400, "context_length_exceeded")
    assert error.message.startswith(f"This model's maximum context length is {limit}")
    assert message in error.message


def test_a_rate_limit_is_no_overflow():
    assert error_from_payload({"message": "Too many input tokens a minute."}, 429).code is None


def test_an_overflow_inside_a_stream():
    failure = {"type": "error", "error": {"type": "invalid_request_error", "message": "prompt is too long"}}
    proxy = routed("anthropic", "claude-haiku-4-5", as_events([*claude_events("Hello")[:4], failure]))
    answer = proxy.chat(stream=True)
    assert (answer.status, answer.error["code"]) == (200, "context_length_exceeded")


def test_token_arrays_are_decoded_for_a_provider_that_takes_text(monkeypatch):
    ranks = {b"high": 0, b" tide": 1}
    vocabulary = tiktoken.Encoding("cl100k_base", pat_str=".", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setattr("tiktoken.get_encoding", lambda name: vocabulary)
    monkeypatch.setattr("dragoman.providers.text.openai_tokens._failed_at", {})
    proxy = routed("bedrock", "amazon.titan-embed-text-v2", as_json({"embedding": [1.0]}))
    assert proxy.post("embeddings", model="m", input=[[0, 1]]).status == 200
    assert proxy.sent["inputText"] == "high tide"
    for wrong in (7, -1):
        assert "no token" in proxy.post("embeddings", model="m", input=[wrong]).error["message"]


@pytest.mark.parametrize("tokens", [[1, 20.0], [[1, 20.0]]])
def test_a_token_id_may_be_written_with_a_fraction_of_zero(tokens):
    proxy = routed("openai", "m", as_json({"data": [{"index": 0, "embedding": [1.0]}]}))
    assert proxy.post("embeddings", model="m", input=tokens).status == 200
    assert b"[[1,20]]" in proxy.last.body

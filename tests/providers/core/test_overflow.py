"""Each provider's way of saying that the prompt is too long comes out as OpenAI's."""

import pytest
from dragoman.providers.core.errors import error_from_payload
from support.offline import routed
from support.upstream import as_events

UNKNOWN = "less than this request needs"


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        ("prompt is too long: 213462 tokens > 200000 maximum", "200000 tokens"),
        ("Input length (69970 tokens) exceeds the maximum allowed length (53050 tokens).", "53050 tokens"),
        ("You passed 16385 input tokens. However, the model's context length is only 16384 tokens", "16384 tokens"),
        ("Input prompt (5000 tokens) is too long and exceeds limit of 4096", UNKNOWN),
        ("input (600 tokens) is larger than the max context size (512 tokens). skipping", "512 tokens"),
        ("input (3001 tokens) is too large to process. increase the physical batch size", UNKNOWN),
        ("Prompt length (5000) exceeds maximum input length (4096).", "4096 tokens"),
        ("Input length 9000 exceeds maximum allowed token size 8192", UNKNOWN),
    ],
)
def test_an_overflow_has_openais_code_and_keeps_the_providers_words(words, limit):
    error = error_from_payload({"error": {"message": words}}, 500)
    assert (error.status, error.code) == (400, "context_length_exceeded")
    start = f"This model's maximum context length is {limit}."
    assert error.message == f"{start} The provider says: {words} (context_length_exceeded)"


@pytest.mark.parametrize(
    ("status", "words"),
    [(429, "Too many input tokens, please wait."), (400, "max_tokens: 64000 > 8192, which is the maximum allowed")],
)
def test_other_limits_on_tokens_are_no_overflow(status, words):
    assert error_from_payload({"error": {"message": words}}, status).code is None


def test_an_overflow_in_a_stream_that_passes_through_has_openais_words():
    error = {"code": "context_length_exceeded", "message": "Your input exceeds the context window of this model."}
    failed = {"type": "response.failed", "response": {"id": "resp_1", "status": "failed", "output": [], "error": error}}
    created = {"type": "response.created", "response": {"id": "resp_1", "status": "in_progress", "output": []}}
    proxy = routed("openai", "gpt-5.5", as_events([created, failed]), provider={"responses": True})
    sent = proxy.post("responses", model="m", input="Hi", stream=True).events[-1]["response"]["error"]
    assert sent["code"] == error["code"]
    assert sent["message"].startswith(f"This model's maximum context length is {UNKNOWN}. The provider says: Your")

"""A host of OpenAI's API that lacks an operation."""

import pytest
from support.offline import Offline, routed
from support.upstream import Reply, as_json

BODY = {"model": "m", "input": "Hi", "prompt": "Hi", "query": "Hi", "documents": ["Hi"]}
NO_PATH = as_json({"detail": "Not Found"}, 404)
SCORES = as_json({"results": [{"index": 0, "relevance_score": 1}]})


def failure(message, status=404, **fields):
    return as_json({"error": {"message": message, **fields}}, status)


@pytest.mark.parametrize("endpoint", ["rerank", "embeddings", "audio/speech", "images/generations", "moderations"])
@pytest.mark.parametrize(
    "reply",
    [
        NO_PATH,
        Reply([b"404 page not found"], 404, {"content-type": "text/plain"}),
        Reply([], 404),
        failure("Invalid URL (POST /v1/deployments/model/rerank)"),
        failure("no Route matched with those values"),
        as_json({"detail": "Method Not Allowed"}, 405),
        failure("This server does not support reranking. Start it with `--reranking`", 501),
    ],
)
def test_it_is_a_400_that_says_so(endpoint, reply):
    answer = routed("vllm", "small", reply).post(endpoint, **BODY)
    assert answer.status == 400 and f"does not support {endpoint}" in answer.error["message"]


@pytest.mark.parametrize(
    "reply",
    [
        failure("The model `org/small` does not exist."),
        failure("Not found", code="model_not_found"),
        failure("The API deployment for this resource does not exist. Check the URL."),
        failure("Voice 'alloy' not found"),
    ],
)
def test_an_unknown_model_or_voice_stays_a_404(reply):
    assert routed("vllm", "small", reply).post("audio/speech", **BODY).status == 404


@pytest.mark.parametrize(
    ("replies", "status"),
    [
        ([NO_PATH, SCORES], 200),
        ([NO_PATH, NO_PATH, SCORES], 200),
        ([NO_PATH], 400),
        ([failure("Busy.", 503), failure("Busy.", 503), NO_PATH], 503),
    ],
)
def test_replicas_and_fallbacks_are_tried_and_an_outage_stays_one(replies, status):
    providers = {
        "own": {"type": "vllm", "base_url": ["http://one.invalid", "http://two.invalid"]},
        "spare": {"type": "vllm", "base_url": "http://spare.invalid"},
    }
    proxy = Offline({"providers": providers, "routes": [{"model": "m", "to": "own/a", "fallback": "spare/b"}]})
    proxy.play(*replies)
    assert proxy.post("rerank", **BODY).status == status

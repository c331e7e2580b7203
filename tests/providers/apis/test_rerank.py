import json

import numpy
import pytest
from onnx import TensorProto, helper, numpy_helper, save
from support.models import write_tokenizer
from support.offline import routed
from support.upstream import as_json

DOCUMENTS = [str(number * 37 % 101) for number in range(101)]  # each is its own score


def best(texts, count):
    return sorted(enumerate(map(float, texts)), key=lambda entry: -entry[1])[:count]


def host(asked):
    body = asked.json
    results = [{"index": at, "relevance_score": score} for at, score in best(body["documents"], body["top_n"])]
    meta = {"billed_units": {"search_units": 1}, "tokens": {"input_tokens": len(body["documents"])}}
    return as_json({"results": results, "meta": meta})


def bedrock(asked):
    """It sends two results to a page."""
    body = asked.json
    texts = [source["inlineDocumentSource"]["textDocument"]["text"] for source in body["sources"]]
    ranked = best(texts, body["rerankingConfiguration"]["bedrockRerankingConfiguration"]["numberOfResults"])
    start = int(body.get("nextToken", 0))
    page = [{"index": at, "relevanceScore": score} for at, score in ranked[start : start + 2]]
    return as_json({"results": page} | ({"nextToken": str(start + 2)} if ranked[start + 2 :] else {}))


def triton(inputs, max_batch_size=0):
    """As Triton does, it refuses tensors that do not fit the model's shapes."""

    def answer(asked):
        if asked.method == "GET":
            tensors = [{"name": name, "datatype": "BYTES", "shape": shape} for name, shape in inputs.items()]
            metadata = {"inputs": tensors, "outputs": [{"name": "out", "datatype": "FP32"}]}
            return as_json({"max_batch_size": max_batch_size} if asked.path.endswith("config") else metadata)
        given = {each["name"]: numpy.array(each["data"]).reshape(each["shape"]) for each in asked.json["inputs"]}
        for name, shape in inputs.items():
            assert all(wanted in (-1, size) for wanted, size in zip(shape, given[name].shape, strict=True))
        assert not max_batch_size or {len(each) for each in given.values()} in ({n + 1} for n in range(max_batch_size))
        texts = [text for tensor in given.values() for text in tensor.reshape(-1)]
        assert "tides" in (texts[0], texts[-1])
        return as_json({"outputs": [{"name": "out", "data": [float(text) for text in texts if text != "tides"]}]})

    return answer


def rerank(proxy, documents=DOCUMENTS, **fields):
    return proxy.post("rerank", **{"model": "m", "query": "tides", "documents": documents} | fields)


def scores(answer):
    assert answer.status == 200, answer.body
    return [(each["index"], each["relevance_score"]) for each in answer.json["results"]]


@pytest.mark.parametrize("batch_size", [None, 1, 7])
@pytest.mark.parametrize("top_n", [None, 5, 500])
@pytest.mark.parametrize(
    ("kind", "provider"), [("vllm", host), ("bedrock", bedrock), ("triton", triton({"pairs": [-1, 2]}, 16))]
)
def test_indexes_are_the_callers_whatever_the_batching(kind, provider, top_n, batch_size):
    proxy = routed(kind, "r", provider, provider={"batch_size": batch_size})
    assert scores(rerank(proxy, top_n=top_n)) == best(DOCUMENTS, top_n)


@pytest.mark.parametrize(
    ("inputs", "max_batch_size"),
    [
        ({"text": [2]}, 0),
        ({"text": [-1, -1]}, 4),
        ({"text": [-1, -1, 2]}, 4),
        ({"query": [1], "documents": [-1]}, 0),
        ({"QUERY": [-1], "TEXT": [-1]}, 0),
        ({"passage": [-1, 1], "question": [-1, 1]}, 4),
        ({"query": [-1, 1], "documents": [-1, -1]}, 4),
        ({"query": [1], "document": [1]}, 0),
    ],
)
def test_tritons_tensors_are_found(inputs, max_batch_size):
    answer = rerank(routed("triton", "r", triton(inputs, max_batch_size)))
    assert scores(answer) == best(DOCUMENTS, None)
    assert answer.headers["x-dragoman-token-count"] == "estimate" and answer.json["usage"]["total_tokens"] == 303


def test_tritons_unclear_tensors_are_named_in_the_settings():
    model = triton({"a": [-1], "b": [1]})
    assert "query_tensor" in rerank(routed("triton", "r", model)).error["message"]
    assert scores(rerank(routed("triton", "r", model, provider={"query_tensor": "b"}), ["3"])) == [(0, 3)]
    assert "is no reranker" in rerank(routed("triton", "r", triton({"text": [-1, 1]}))).error["message"]


@pytest.mark.parametrize(
    ("kind", "url"),
    [
        ("cohere", "https://api.cohere.ai/v2/rerank"),
        ("vllm", "http://localhost:8000/v1/rerank"),
        ("llamacpp", "http://localhost:8080/v1/rerank"),
        ("bedrock", "https://bedrock-agent-runtime.us-east-1.amazonaws.com/rerank"),
    ],
)
def test_each_host_is_called_at_its_address(kind, url):
    proxy = routed(kind, "r", bedrock if kind == "bedrock" else host, provider={"base_url": None})
    assert scores(rerank(proxy, ["1"])) == [(0, 1)]
    assert proxy.hosts[-1] + proxy.last.path == url


def test_usage_is_summed_over_batches():
    answer = rerank(routed("cohere", "r", host, provider={"batch_size": 50}))
    assert (answer.json["usage"]["total_tokens"], answer.json["meta"]["billed_units"]) == (101, {"search_units": 3})


def test_options_are_sent_or_reported():
    proxy = routed("cohere", "r", host)
    assert rerank(proxy, max_tokens_per_doc=9, max_chunks_per_doc=2).changed == {"max_chunks_per_doc"}
    assert proxy.sent["max_tokens_per_doc"] == 9 and "max_chunks_per_doc" not in proxy.sent
    assert rerank(routed("llamacpp", "r", host), max_tokens_per_doc=9).changed == {"max_tokens_per_doc"}


def test_objects_are_ranked_by_their_fields_and_returned_whole():
    proxy = routed("vllm", "r", as_json([{"index": 0, "score": 1}]))
    document = {"title": "Tides", "text": "They turn.", "id": 7}
    answer = rerank(proxy, [document], rank_fields=["title", "text"], return_documents=True)
    assert proxy.sent["documents"] == ["title: Tides\ntext: They turn."]
    assert answer.json["results"][0]["document"] == document


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"documents": []}, "documents"),
        ({"documents": ["a", {"image": "x"}]}, "documents[1]"),
        ({"documents": ["a", 5]}, "documents[1]"),
        ({"query": ""}, "query"),
        ({"top_n": -1}, "top_n"),
    ],
)
def test_bad_input_is_named(fields, param):
    answer = rerank(routed("vllm", "r"), **fields)
    assert (answer.status, answer.error["param"]) == (400, param)


@pytest.mark.parametrize(
    "results",
    [[(0, 1)], [(0, 1), (0, 2)], [(0, 1), (2, 1)], [(0, 1), (-1, 1)], [(0, 1), ("1", 1)], [(0, 1), (1, None)]],
)
def test_scores_that_do_not_fit_are_an_error(results):
    reply = as_json({"results": [{"index": index, "relevance_score": score} for index, score in results]})
    assert rerank(routed("vllm", "r", reply), ["a", "b"]).status == 502


def test_a_provider_without_rerank_says_so():
    answer = rerank(routed("anthropic", "claude-haiku-4-5"))
    assert answer.status == 400 and "does not support rerank" in answer.error["message"]


def test_onnx_scores_are_raw_only_if_the_model_asks_for_that(tmp_path):
    """This model's score is the number of the document's tokens."""
    write_tokenizer(tmp_path, marks_start=True)
    nodes = [
        helper.make_node("Cast", ["token_type_ids"], ["types"], to=TensorProto.FLOAT),
        helper.make_node("ReduceSum", ["types", "axes"], ["logits"]),
    ]
    inputs = [helper.make_tensor_value_info("token_type_ids", TensorProto.INT64, ["n", "t"])]
    outputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["n", 1])]
    graph = helper.make_graph(nodes, "tiny", inputs, outputs, [numpy_helper.from_array(numpy.array([1]), "axes")])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), tmp_path / "model.onnx")

    def ranked():
        return scores(rerank(routed("onnx", tmp_path, provider={"base_url": None}), ["", "a b"]))

    assert ranked() == [(1, pytest.approx(0.8808, abs=1e-4)), (0, 0.5)]
    (tmp_path / "config.json").write_text(json.dumps({"sentence_transformers": {"activation_fn": "torch.nn.Identity"}}))
    assert ranked() == [(1, 2), (0, 0)]

import base64
import struct
import sys

import numpy
import pytest
from support.models import write_model
from support.offline import routed
from support.upstream import as_json

TEXTS = [str(number) for number in range(1, 201)]


def host(asked):
    """Each vector holds its text's number, in the form of whichever provider is asked."""
    if asked.method == "GET":
        tensors = {
            "inputs": [{"name": "in", "datatype": "BYTES", "shape": [-1, 1]}],
            "outputs": [{"name": "out", "datatype": "FP32"}],
        }
        return as_json({"max_batch_size": 16} if asked.path.endswith("config") else tensors)
    body = asked.json
    texts = (
        body.get("input")
        or body.get("texts")
        or (body["inputs"][0]["data"] if "inputs" in body else [body["inputText"]])
    )
    vectors = [[float(text), 0.0] for text in texts]
    reply = {
        "data": [{"index": at, "embedding": vector} for at, vector in enumerate(vectors)][::-1],
        "usage": {"prompt_tokens": len(texts)},
        "embedding": vectors[0],
        "embeddings": {"float": vectors},
        "outputs": [{"name": "out", "shape": [len(texts), 2], "data": [each for vector in vectors for each in vector]}],
    }
    return as_json(reply, x_amzn_bedrock_input_token_count=str(len(texts)))


def embed(proxy, texts, **fields):
    return proxy.post("embeddings", model="m", input=texts, **fields)


def vectors(answer):
    return [entry["embedding"] for entry in answer.json["data"]]


@pytest.mark.parametrize(
    ("kind", "model", "calls", "tokens"),
    [
        ("mistral", "e", 7, 200),
        ("llamacpp", "e", 4, 200),
        ("bedrock", "amazon.titan-embed-text-v2:0", 200, 200),
        ("bedrock", "cohere.embed-english-v3", 3, 200),
        ("triton", "e", 13 + 2, 200),
    ],
)
def test_large_inputs_are_split_and_come_back_in_order(kind, model, calls, tokens):
    proxy = routed(kind, model, host)
    answer = embed(proxy, TEXTS)
    assert vectors(answer) == [[float(text), 0] for text in TEXTS] and len(proxy.asked) == calls
    assert answer.json.get("usage", {}).get("total_tokens") == tokens


def test_base64_and_dimensions():
    proxy = routed("bedrock", "cohere.embed-english-v3", host)
    assert struct.unpack("<2f", base64.b64decode(vectors(embed(proxy, "7", encoding_format="base64"))[0])) == (7, 0)
    shortened = embed(proxy, "7", dimensions=1)
    assert (vectors(shortened), shortened.changed) == ([[1]], {"dimensions"})
    assert embed(proxy, "7", dimensions=3).error["param"] == "dimensions"


@pytest.mark.parametrize("texts", ["", [], ["a", ""], [[]], None, 5, [1.5], ["1", 2]])
def test_empty_input(texts):
    assert embed(routed("openai", "e"), texts).error["param"].startswith("input")


def test_token_arrays_name_langchains_switch():
    assert "check_embedding_ctx_length=False" in embed(routed("triton", "e", host), [[1, 2]]).error["message"]


def test_too_few_vectors_are_an_error():
    assert embed(routed("openai", "e", as_json({"data": [{"embedding": [1.0]}]})), ["1", "2"]).status == 502


def onnx(folder, strict=False, **settings):
    return routed("onnx", str(folder), provider={"base_url": None, "api_key": None} | settings, strict=strict)


def unit(*vector):
    return pytest.approx(list(numpy.array(vector) / numpy.linalg.norm(vector)))


def test_onnx_pooling(tmp_path):
    answer = embed(onnx(write_model(tmp_path)), ["a", "a b b b", "b"])
    assert vectors(answer) == [unit(4, 0, 2), unit(4, 12, 2), unit(0, 4, 2)]
    assert answer.json["usage"]["prompt_tokens"] == 9
    assert vectors(embed(onnx(tmp_path, pooling="cls"), "a")) == [unit(0, 0, 1)]
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling" / "config.json").write_text('{"pooling_mode_cls_token": true}')
    assert vectors(embed(onnx(tmp_path), "a")) == [unit(0, 0, 1)]
    assert vectors(embed(onnx(write_model(tmp_path, pools_itself=True)), "a b b")) == [unit(4, 4, 2)]


def test_onnx_truncation_is_reported_or_refused(tmp_path):
    fitting, cut = (embed(onnx(write_model(tmp_path), max_length=3), text) for text in ("a a", "a a b"))
    assert (fitting.changed, cut.changed, vectors(cut)) == (set(), {"input"}, vectors(fitting))
    assert embed(onnx(tmp_path, strict=True, max_length=3), "a a b").status == 400


def test_onnx_input_is_cut_at_the_published_length(tmp_path):
    (write_model(tmp_path) / "tokenizer_config.json").write_text('{"model_max_length": 5}')
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 3}', encoding="utf-8-sig")
    proxy = onnx(tmp_path, strict=True)
    cut = embed(proxy, "a a b")
    assert (vectors(cut), cut.changed) == (vectors(embed(proxy, "a a")), {"input"})
    assert embed(proxy, "a a b b b").status == 400  # more than the model can take
    assert embed(onnx(tmp_path, max_length=4), "a a b").changed == set()


def test_a_huge_text_is_cut_before_it_is_tokenized(tmp_path):
    answer = embed(onnx(write_model(tmp_path), max_length=3), "a" + " " * 10_000 + "b")
    assert (vectors(answer), answer.changed) == ([unit(4, 0, 2)], {"input"})


def test_a_caller_cannot_name_a_folder(tmp_path):
    assert onnx(write_model(tmp_path)).post("embeddings", model=f"up/{tmp_path}", input="a").status == 404


def test_without_the_extra_the_error_has_the_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install '.[onnx]'" in embed(onnx(write_model(tmp_path)), "a").error["message"]

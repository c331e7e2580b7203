"""cross-encoder/ms-marco-MiniLM-L6-v2, in the proxy and on NVIDIA's tritonserver, and Haystack in front of it."""

import json
import shutil
from pathlib import Path

import pytest
from support.process import free_port, serving
from support.servers import installed
from support.tritonserver import tritonserver

pytestmark = pytest.mark.real

HERE = Path(__file__).parent
QUERY = "What causes the tides?"
# What `CrossEncoder.predict` of sentence-transformers 5.3.0 gives with the published weights.
SCORES = {
    "Bread needs flour, water and salt.": -11.1104,
    "Tides are caused by the pull of the moon and the sun on the sea.": 9.1001,
    "Tides turn twice a day.": -2.5434,
    "": -8.331,
    "Flo og fjære skyldes månen 🌙, 潮汐.": -10.968,
    "The moon pulls the sea. " * 150 + "Bread needs flour.": -5.9865,
    "A [SEP] in a text.": -10.4924,
}
DOCUMENTS = list(SCORES)
LAYOUTS = {
    "pairs": ({"pairs": 2}, "FP32", 1),
    "beside": ({"documents": -1, "query": 1}, "FP16", -1),
}


def write_model(folder, inputs, output_type, output_size):
    lines = [
        'backend: "python"',
        "instance_group { kind: KIND_CPU }",
        "max_batch_size: 3",
        *(f'input {{ name: "{name}" data_type: TYPE_STRING dims: [{size}] }}' for name, size in inputs.items()),
        f'output {{ name: "scores" data_type: TYPE_{output_type} dims: [{output_size}] }}',
        f'parameters {{ key: "folder" value {{ string_value: "{installed("cross-encoder")}" }} }}',
    ]
    (folder / "1").mkdir(parents=True)
    shutil.copy(HERE / "servers/triton_cross_encoder.py", folder / "1/model.py")
    (folder / "config.pbtxt").write_text("\n".join(lines))


def onnx_routes():
    embedder = installed("huggingface/hub/models--Xenova--all-MiniLM-L6-v2/snapshots/*")
    return [
        {"model": "onnx", "to": f"onnx/{installed('cross-encoder')}"},
        {"model": "vectors", "to": f"onnx/{embedder}"},
    ]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rerank")
    port = free_port()
    for name, layout in LAYOUTS.items():
        write_model(folder / "models" / name, *layout)
    providers = {"gpu": {"type": "triton", "base_url": f"http://127.0.0.1:{port}"}, "onnx": {"type": "onnx"}}
    with (
        tritonserver(folder / "models", port, folder / "triton.log"),
        serving(folder, {"providers": providers, "routes": onnx_routes()}) as proxy,
        proxy.http() as http,
    ):
        http.timeout = 120
        yield http


@pytest.mark.parametrize("model", ["onnx", "gpu/pairs", "gpu/beside"])
def test_scores_are_those_of_the_models_own_library(client, model):
    reply = client.post("/v1/rerank", json={"model": model, "query": QUERY, "documents": DOCUMENTS})
    scores = {DOCUMENTS[each["index"]]: each["relevance_score"] for each in reply.json()["results"]}
    assert scores == pytest.approx(SCORES, abs=5e-3 if model == "gpu/beside" else 2e-4)
    assert list(scores) == sorted(SCORES, key=SCORES.get, reverse=True)


def test_a_long_query_is_cut_as_the_library_cuts_it(client):
    body = {"model": "onnx", "query": "tides and moon " * 200, "documents": [DOCUMENTS[5]]}
    reply = client.post("/v1/rerank", json=body)
    assert reply.json()["results"][0]["relevance_score"] == pytest.approx(6.0803, abs=2e-4)
    assert (reply.json()["usage"]["total_tokens"], reply.headers["x-dragoman-changed"]) == (512, "documents")


def test_an_embedder_and_a_reranker_are_not_taken_for_each_other(client):
    ranked = client.post("/v1/rerank", json={"model": "vectors", "query": "a", "documents": ["b"]})
    embedded = client.post("/v1/embeddings", json={"model": "onnx", "input": "a"})
    assert "is no reranker" in ranked.json()["error"]["message"]
    assert "is for rerank" in embedded.json()["error"]["message"]


def test_haystack_embeds_retrieves_and_reranks(sandbox):
    env = {"OPENAI_API_KEY": "key", "COHERE_API_KEY": "key", "HAYSTACK_TELEMETRY_ENABLED": "false"}
    texts = [*DOCUMENTS[:3], "Interest rates rose again.", "A cat sleeps on the sofa."]
    with serving(sandbox.folder, {"routes": onnx_routes()}) as proxy:
        python = installed("apps/haystack/bin/python")
        done = sandbox.run(python, HERE / "apps/haystack_app.py", proxy.url, QUERY, *texts, env=env)
    assert json.loads(done.stdout) == pytest.approx({text: SCORES[text] for text in DOCUMENTS[1:3]}, abs=2e-4)

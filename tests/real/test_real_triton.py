"""NVIDIA's tritonserver, the real proxy and the real SDK. The models are scripts."""

import json
import shutil
from pathlib import Path

import openai
import pytest
from support.offline import WEATHER, result, user
from support.process import ask, chat, eventually, free_port, serving
from support.tritonserver import tritonserver

pytestmark = pytest.mark.real

COUNTS = "return_num_input_tokens:BOOL return_num_output_tokens:BOOL"
COUNTED = "num_input_tokens:INT32 num_output_tokens:INT32"
VLLM_INPUTS = (
    "text_input:STRING image:STRING stream:BOOL sampling_parameters:STRING exclude_input_in_output:BOOL "
    f"return_finish_reason:BOOL return_logprobs:BOOL {COUNTS}"
)
VLLM_OUTPUTS = f"text_output:STRING finish_reason:STRING logprobs:STRING {COUNTED}"
LLM_API = (
    "text_input:STRING streaming:BOOL sampling_param_max_tokens:INT32 sampling_param_stop:STRING stop:BOOL "
    "sampling_param_exclude_input_from_output:BOOL return_finish_reason:BOOL",
    "text_output:STRING finish_reason:STRING",
)
# Inputs and outputs. The first input is required, and the others are optional.
MODELS = {
    "vllm": (f"{VLLM_INPUTS} embedding_request:STRING", VLLM_OUTPUTS),
    "vllm-25.05": (VLLM_INPUTS, VLLM_OUTPUTS),
    "trtllm": (
        "text_input:STRING max_tokens:INT32 stop_words:STRING stream:BOOL exclude_input_in_output:BOOL "
        f"temperature:FP32 top_p:FP32 top_k:INT32 seed:UINT64 {COUNTS}",
        f"text_output:STRING {COUNTED}",
    ),
    "llmapi": LLM_API,
    "llmapi-as-shipped": LLM_API,
    "generic": ("text_input:STRING", "text_output:STRING"),
    "embed": ("text:STRING", "vector:FP32"),
    "embed16": ("text:STRING", "vector:FP16"),
}
BATCHED = ("trtllm", "embed", "embed16")
NOT_DECOUPLED = ("llmapi-as-shipped", "generic", "embed", "embed16")


def write_model(folder, inputs, outputs):
    name = folder.name
    lines = ['backend: "python"', "version_policy { all {} }", "instance_group { kind: KIND_CPU }"]
    lines.append(f"max_batch_size: {4 if name in BATCHED else 0}")
    if name not in NOT_DECOUPLED:
        lines.append("model_transaction_policy { decoupled: true }")
    for side, tensors in (("input", inputs), ("output", outputs)):
        for at, (tensor, kind) in enumerate(each.split(":") for each in tensors.split()):
            size = -1 if side == "output" or tensor in ("stop_words", "sampling_param_stop", "image") else 1
            optional = "optional: true" if at and side == "input" else ""
            lines.append(f'{side} {{ name: "{tensor}" data_type: TYPE_{kind} dims: [{size}] {optional} }}')
    for version in ("1", "2") if name == "vllm" else ("2",):
        (folder / version).mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("servers") / "triton_model.py", folder / version / "model.py")
    (folder / "config.pbtxt").write_text("\n".join(lines))


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    port = free_port()
    for name, tensors in MODELS.items():
        write_model(folder / "models" / name, *tensors)
    gpu = {"type": "triton", "base_url": f"http://127.0.0.1:{port}"}
    config = {
        "providers": {
            "gpu": gpu,
            "first": gpu | {"version": 1},
            "ninth": gpu | {"version": 9},
            "named": gpu | {"backend": "tensorrt-llm-api"},
            "named-vllm": gpu | {"backend": "vllm"},
        },
        "routes": [{"model": f"agent-{name}", "to": f"gpu/{name}", "tools": "hermes"} for name in MODELS],
    }
    config["routes"] += [{"model": f"plain-{name}", "to": f"gpu/{name}"} for name in MODELS]
    config["routes"].append({"model": "agent-named-25.05", "to": "named-vllm/vllm-25.05", "tools": "hermes"})
    with tritonserver(folder / "models", port, folder / "triton.log"), serving(folder, config) as running:
        yield running


def answer_of(proxy, model, question="Hi", stream=False, **fields):
    return ask(proxy.sdk(), model, stream, question, **fields).choices[0].message.content


@pytest.mark.parametrize("way", ["direct", "h1", "h2"])
@pytest.mark.parametrize("model", ["vllm", "vllm-25.05", "trtllm", "llmapi", "llmapi-as-shipped", "generic"])
def test_each_backend_as_a_base_url_and_as_a_proxy(proxy, way, model, stream):
    [choice] = ask(proxy.sdk(way), f"plain-{model}", stream, stop=" END", temperature=0.5, seed=-1).choices
    emoji = "\ufffd" * 3 if stream and model == "trtllm" else "😀"  # an ensemble's stream has lost it
    assert (choice.message.content, choice.finish_reason) == (f"Version 2 {emoji}", "stop")


def test_a_named_model_that_is_not_decoupled_still_streams(proxy):
    assert answer_of(proxy, "named/llmapi-as-shipped", stream=True) == "Version 2 😀 END."


@pytest.mark.parametrize("model", ["vllm", "vllm-25.05", "trtllm"])
def test_values_that_the_engine_refuses(proxy, model):
    for fields in ({"top_p": 0}, {"temperature": 0}, {"extra_body": {"top_k": 0}}, {"extra_body": {"top_k": -1}}):
        assert answer_of(proxy, f"gpu/{model}", **fields) == "Version 2 😀 END."


def test_tensorrt_samples_anew_for_each_request(proxy):
    assert len({answer_of(proxy, "gpu/trtllm", "dice") for _ in range(3)}) > 1
    assert answer_of(proxy, "gpu/trtllm", "dice", seed=5) == "5"
    assert answer_of(proxy, "gpu/trtllm", "dice", temperature=0) == "greedy"


@pytest.mark.parametrize("model", ["vllm", "vllm-25.05", "named-25.05"])
def test_a_named_call_is_held_to_its_schema(proxy, model, stream):
    named = {"type": "function", "function": {"name": "weather"}}
    [call] = (
        ask(proxy.sdk(), f"agent-{model}", stream, tools=[WEATHER], tool_choice=named).choices[0].message.tool_calls
    )
    assert json.loads(call.function.arguments) == {"city": "Held"}


def test_logprobs(proxy, stream):
    [choice] = ask(proxy.sdk(), "gpu/vllm", stream, logprobs=True, max_tokens=2).choices
    assert [(entry.token, entry.logprob) for entry in choice.logprobs.content] == [("Version ", -0.5), ("2", -0.5)]


@pytest.mark.parametrize(("model", "tokens"), [("vllm", 13), ("trtllm", 13), ("llmapi", None)])
def test_the_limit_and_usage(proxy, model, tokens, stream):
    answer = ask(proxy.sdk(), f"gpu/{model}", stream, max_tokens=2)
    assert (answer.choices[0].finish_reason, answer.usage and answer.usage.total_tokens) == ("length", tokens)


def test_versions(proxy, stream):
    assert ask(proxy.sdk(), "first/vllm", stream).choices[0].message.content.startswith("Version 1")
    for model in ("ninth/vllm", "gpu/unknown"):
        with pytest.raises(openai.NotFoundError, match="unknown model"):
            ask(proxy.sdk(), model, stream)


def test_errors(proxy, stream):
    with pytest.raises(openai.APIStatusError, match="the model broke"):
        ask(proxy.sdk(), "gpu/vllm", stream, "fail")
    with pytest.raises(openai.APIError, match="the model broke"):
        ask(proxy.sdk(), "gpu/vllm", stream, "fail late")
    with pytest.raises(openai.InternalServerError, match="unhealthy") as caught:
        ask(proxy.sdk(), "gpu/vllm", stream, "dead")
    assert caught.value.status_code == 503
    with pytest.raises(openai.BadRequestError, match="LoRA alpine"):
        ask(proxy.sdk(), "gpu/vllm", stream, extra_body={"lora_name": "alpine"})


def test_leaving_cancels_the_model(proxy):
    def cancellations():
        return (proxy.folder / "triton.log").read_text().count("saw a cancellation")

    before = cancellations()
    with proxy.sdk().chat.completions.create(**chat("gpu/vllm", True, "endless")) as chunks:
        next(chunks)
    assert eventually(lambda: cancellations() > before)


@pytest.mark.parametrize("model", ["agent-vllm", "agent-trtllm"])
def test_a_call_a_result_and_an_answer(proxy, model, stream):
    message = ask(proxy.sdk(), model, stream, tools=[WEATHER]).choices[0].message
    [call] = message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Tromsø"})
    history = [user("Hi"), message.model_dump(), result(call.id, "raining")]
    assert (
        ask(proxy.sdk(), model, stream, messages=history, tools=[WEATHER]).choices[0].message.content
        == "It is raining."
    )


@pytest.mark.parametrize("model", ["embed", "embed16", "vllm"])
def test_embeddings_beyond_the_batch_size(proxy, model):
    reply = proxy.sdk().embeddings.create(model=f"gpu/{model}", input=["x" * size for size in range(1, 12)])
    assert [entry.embedding for entry in reply.data] == [[size, 1] for size in range(1, 12)]

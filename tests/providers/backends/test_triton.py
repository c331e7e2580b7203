import json
import struct
from dataclasses import replace

import pytest
from dragoman.providers.apis.triton.encode import TRITON, TritonInfo
from dragoman.providers.apis.triton.models import CURRENT_MODELS
from dragoman.providers.backends.triton import Triton, TritonSettings
from dragoman.providers.core.changes import Changes
from dragoman.providers.core.errors import ApiError
from dragoman.providers.core.request import MediaPart, Request
from dragoman.providers.fitting.capabilities import Capabilities
from support.fakes import vllm_on_triton
from support.offline import WEATHER, routed, user
from support.upstream import Reply, as_events, as_json

VLLM = ["text_input", "stream", "sampling_parameters", "return_finish_reason", "return_logprobs"]
ENSEMBLE = ["text_input", "max_tokens", "stop_words", "stream", "exclude_input_in_output"]
ENSEMBLE += ["temperature", "top_p", "top_k", "seed", "min_tokens", "lora_task_id", "guided_decoding_guide_type"]
LLM_API = ["text_input", "streaming", "sampling_param_max_tokens", "sampling_param_stop", "lora_path"]
SCHEMA = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}}}
OK = as_json({"text_output": "ok"})


def triton(inputs, *replies, config=None, steps=None, route=None, **settings):
    """A model that is known only by its pages. `steps` has the parameters of each model in its ensemble."""
    pages = {"llm": {"inputs": [{"name": name, "datatype": "BYTES"} for name in inputs]}, "llm/config": config or {}}
    if steps:
        pages["llm/config"] = {"ensemble_scheduling": {"step": [{"model_name": name} for name in steps]}}
        pages |= {f"{name}/config": parameters(**values) for name, values in steps.items()}
    waiting = list(replies)

    def answer(asked):
        if asked.method == "GET":
            return as_json(pages[asked.path.removeprefix("/v2/models/")])
        return waiting.pop(0) if len(waiting) > 1 else waiting[0]

    return routed("triton", "llm", answer, provider={"backend": "auto"} | settings, **(route or {}))


def parameters(**values):
    return {"parameters": {name: {"string_value": value} for name, value in values.items()}}


def sampling(proxy):
    return json.loads(proxy.sent["sampling_parameters"])


def outputs(*texts):
    return as_events([{"text_output": text} for text in texts])


def test_only_inputs_that_the_model_has_are_sent_and_it_is_looked_up_once():
    proxy = triton(["text_input", "max_tokens", "stop_words", "random_seed"], outputs("a"), outputs("b"))
    assert proxy.chat(stream=True, seed=3, temperature=0.5, stop="END").changed == {"temperature"}
    assert set(proxy.sent) == {"text_input", "max_tokens", "stop_words", "random_seed"}
    proxy.chat(stream=True)
    assert [each.method for each in proxy.asked] == ["GET", "GET", "POST", "POST"]


def test_an_echoed_prompt_is_removed_and_usage_is_not_invented():
    prompt = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    for echo in (prompt, "user\nHi\nassistant\n", ""):
        answer = triton(["text_input"], outputs(echo[:7], f"{echo[7:]}Hello", "<|im_", "end|>more")).chat(stream=True)
        assert (answer.text, answer.usage) == ("Hello", None)


def test_accumulated_tokens_become_deltas():
    config = {"parameters": {"accumulate_tokens": {"string_value": "true"}}}
    proxy = triton(["text_input", "max_tokens", "stop_words"], outputs("a", "a\ufffd", "a😀", "a😀b"), config=config)
    assert proxy.chat(stream=True).text == "a😀b"


def test_a_character_split_over_two_events_is_joined():
    pieces = [b'data: {"text_output": "%s"}\n\n' % half for half in (b"\xf0\x9f", b"\x98\x80", b"\xff!")]
    assert triton(["text_input"], as_events(pieces)).chat(stream=True).text == "😀\ufffd!"


def test_output_counts_are_summed():
    events = [{"text_output": "a", "num_input_tokens": 9, "num_output_tokens": count} for count in (1, 2)]
    assert routed("triton", "llm", as_events(events)).chat(stream=True).tokens == (9, 3)


def test_json_schema():
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}}}
    vllm = routed("triton", "llm", vllm_on_triton("{}"))
    assert vllm.chat(response_format=wanted).changed == set()
    assert json.loads(json.loads(vllm.sent["sampling_parameters"])["structured_outputs"]) == {
        "json": {"type": "object"}
    }
    generic = triton(["text_input"], as_json({"text_output": "{}"}))
    assert generic.chat(response_format=wanted).changed == {"response_format"} and "JSON" in generic.sent["text_input"]


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (as_events([]), 502),
        (as_events([{"error": "broke"}], 400), 400),
        (as_json({"error": "broke"}), 502),
        (Reply([b"{}"]), 502),
        (Reply([b"[" * 100_000]), 502),
    ],
)
def test_errors(reply, status):
    assert routed("triton", "llm", reply).chat(stream=True).status == status


def test_paths_can_be_overridden():
    settings = {"base_url": "http://up.invalid/edge/", "version": 3, "paths": {"generate": "/x/{model}/{version}"}}
    proxy = routed("triton", "llm", vllm_on_triton("ok"), provider=settings)
    proxy.chat(), proxy.chat(stream=True)
    assert [each.path for each in proxy.asked] == ["/edge/x/llm/3", "/edge/v2/models/llm/versions/3/generate_stream"]


@pytest.mark.parametrize("name", ["..", "a/b", "a%2Fb", "a b", "a?b", "é"])
def test_a_name_that_would_change_the_path_is_refused(name):
    proxy = routed("triton", "llm")
    assert proxy.chat(model=f"up/{name}").error["param"] == "model" and not proxy.asked


def test_an_image_is_refused():
    image = {"type": "image_url", "image_url": {"url": "https://a.invalid/b.png"}}
    assert "only text" in routed("triton", "llm").chat([user([image])]).error["message"]


@pytest.mark.parametrize(
    ("template", "echo"),
    [
        ("mistral", "[INST] Is it so?[/INST]"),
        ("chatml", "<s> <|im_start|>user\nIs it so ?<|im_end|>\n<|im_start|>assistant\n"),
        ("llama3", "<|begin_of_text|><|begin_of_text|>user\n\nIs it so?assistant\n\n"),
        ("mistral", ""),
    ],
)
def test_an_inexact_echo_is_removed_however_it_is_split(template, echo):
    answer = " Is it so? Yes." if echo else "Is it so? Yes."
    for pieces in ([echo + answer], list(echo + answer)):
        inputs = as_json({"inputs": [{"name": "text_input", "datatype": "BYTES"}]})
        proxy = routed("triton", "llm", inputs, outputs(*pieces), provider={"backend": "auto"}, template=template)
        assert proxy.chat("Is it so ?", stream=True).text == answer


@pytest.mark.parametrize(
    ("inputs", "settings", "key"),
    [
        (VLLM, {}, "guided_decoding"),
        ([*VLLM, "embedding_request"], {}, "structured_outputs"),
        ([], {"backend": "vllm", "json_parameter": "guided_decoding"}, "guided_decoding"),
        (VLLM[:3], {}, None),
    ],
)
def test_each_release_of_the_vllm_backend_gets_a_schema_its_own_way(inputs, settings, key):
    proxy = triton(inputs, OK, **settings)
    assert proxy.chat(response_format=SCHEMA).changed == (set() if key else {"response_format"})
    assert sampling(proxy).keys() & {"guided_decoding", "structured_outputs"} == ({key} if key else set())


NAMED_CALL = {"tools": [WEATHER], "tool_choice": {"type": "function", "function": {"name": "weather"}}}
UNKNOWN_KEY = "'NoneType' object has no attribute 'lora_name'"


def refusing_keys(refusals, **settings):
    """A named vLLM backend. `refusals` has the error for each key of a schema that it refuses."""

    def answer(asked):
        for key in refusals.keys() & json.loads(asked.json["sampling_parameters"]).keys():
            return as_json({"error": refusals[key]}, 400)
        return vllm_on_triton('{"city": "Oslo"}')(asked)

    return routed("triton", "llm", answer, provider=settings, tools="hermes", strict=True)


@pytest.mark.parametrize("fields", [NAMED_CALL, {"response_format": SCHEMA}], ids=["call", "json"])
def test_a_named_backend_learns_its_key_for_a_schema_from_a_refusal(fields, stream):
    refusals = {"structured_outputs": UNKNOWN_KEY}
    proxy = refusing_keys(refusals)
    for count in (2, 3):
        answer = proxy.chat(stream=stream, **fields)
        assert (answer.status, answer.changed, len(proxy.asked)) == (200, set(), count)
        assert "guided_decoding" in sampling(proxy)
    refusals["guided_decoding"] = refusals.pop("structured_outputs")  # the server is upgraded
    assert proxy.chat(stream=stream, **fields).status == 200 and "structured_outputs" in sampling(proxy)


@pytest.mark.parametrize(("error", "count"), [(UNKNOWN_KEY, 2), ("Grammar error: no type 'dict'", 1)])
def test_a_forced_call_goes_without_a_schema_that_is_refused_but_json_does_not(error, count, stream):
    proxy = refusing_keys({"structured_outputs": error, "guided_decoding": error})
    refused = proxy.chat(stream=stream, response_format=SCHEMA)
    assert (refused.status, len(proxy.asked)) == (400, count) and error in refused.error["message"]
    answer = proxy.chat(stream=stream, **NAMED_CALL)
    assert (answer.calls, answer.changed) == ([("weather", {"city": "Oslo"})], {"tool_choice"})


@pytest.mark.parametrize("error", ["EngineDeadError", "LoRA feature is not enabled."])
def test_an_error_with_another_cause_is_not_asked_again(error):
    proxy = refusing_keys({"structured_outputs": error})
    assert error in proxy.chat(**NAMED_CALL).error["message"] and len(proxy.asked) == 1


def test_the_release_is_looked_up_again_after_vllm_refuses_its_parameters():
    proxy = triton(VLLM, as_json({"error": "'NoneType' object has no attribute 'lora_name'"}, 400), OK)
    assert "refused a sampling parameter" in proxy.chat(response_format=SCHEMA).error["message"]
    proxy.chat()
    assert [each.method for each in proxy.asked] == ["GET", "POST", "GET", "POST"]


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"top_p": 0}, {"top_p": 1e-6}),
        ({"top_k": 0}, {}),
        ({"seed": -1}, {"seed": 2**63 - 1}),
        ({"seed": -2}, {"seed": -2}),
        ({"lora_name": "sea"}, {"lora_name": "sea"}),
    ],
)
def test_sampling_on_vllm(given, sent):
    proxy = triton(VLLM, OK, route={"strict": True})
    assert proxy.post("completions", model="m", prompt="Hi", max_tokens=5, **given).status == 200
    assert sampling(proxy) == sent | {"max_tokens": 5}


def test_vllm_keeps_special_tokens_if_it_is_to_stop_at_one():
    proxy = triton(VLLM, OK)
    for stop, skips in (("<|eot_id|>", False), ("END", None)):
        proxy.post("completions", model="m", prompt="Hi", stop=stop)
        assert sampling(proxy).get("skip_special_tokens") is skips


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"seed": 3}, {"temperature": 1, "top_p": 1, "seed": 3}),
        ({"seed": -1, "top_k": -1, "top_p": 0, "temperature": 2}, {"temperature": 2, "top_p": 1e-6, "seed": 2**64 - 1}),
        ({"temperature": 0, "top_p": 0.9, "top_k": 40}, {"top_k": 1}),
    ],
)
def test_sampling_on_tensorrt_means_what_it_means_at_openai(given, sent):
    proxy = triton(ENSEMBLE, OK)
    proxy.chat(**given)
    assert {name: proxy.sent[name] for name in proxy.sent.keys() & {"temperature", "top_p", "top_k", "seed"}} == sent


def test_only_tensorrt_gets_a_new_seed_for_each_request():
    proxy = triton(ENSEMBLE, OK)
    assert [proxy.chat().changed for _ in range(3)] == [set()] * 3
    assert len({each.json["seed"] for each in proxy.asked[-3:]}) > 1
    generic = triton(ENSEMBLE, OK, backend="generic")
    generic.chat()
    assert "seed" not in generic.sent and "top_p" not in generic.sent


def test_a_tensor_gets_a_number_of_its_type():
    proxy = triton(ENSEMBLE, OK)
    proxy.chat(min_tokens=2.0)
    assert b'"min_tokens":2,' in proxy.last.body
    assert [proxy.chat(min_tokens=value).error["param"] for value in ("2", 2.5, True)] == ["min_tokens"] * 3


def test_adapters_on_tensorrt():
    adapters = {"sea": {"id": 7, "path": "/loras/sea"}}
    ensemble = triton(ENSEMBLE, OK, adapters=adapters)
    assert ensemble.chat(lora_name="sea").changed == set() and ensemble.sent["lora_task_id"] == 7
    assert ensemble.chat(lora_name="land").error["param"] == "lora_name"
    api = triton(LLM_API, OK, adapters=adapters)
    assert api.chat(lora_name="sea", lora_path="/etc").changed == {"lora_path"}
    assert (api.sent["lora_id"], api.sent["lora_name"], api.sent["lora_path"]) == (7, "sea", "/loras/sea")


def test_the_proxy_cuts_for_the_llm_api_model():
    proxy = triton(LLM_API, outputs("one", "one END two"))
    assert proxy.chat(stream=True, stop=" END").text == "one" and "sampling_param_stop" not in proxy.sent


def test_a_named_backend_reads_its_configuration():
    config = {"input": [{"name": name} for name in ("text_input", "max_tokens", "stream", "random_seed")]}
    proxy = triton([], outputs("ok"), config=config, backend="tensorrt-llm", route={"strict": True})
    assert proxy.chat(stream=True, seed=4, min_p=0.1).changed == {"min_p"}
    assert proxy.sent.keys() == {"text_input", "max_tokens", "stream", "random_seed"} and not proxy.sent["stream"]


@pytest.mark.parametrize(("status", "look_ups"), [(403, 1), (404, 1), (429, 2), (503, 2)])
def test_without_a_configuration_the_model_is_taken_to_be_decoupled(status, look_ups):
    def answer(asked):
        return as_json({"error": "no"}, status) if asked.method == "GET" else outputs("ok")

    proxy = routed("triton", "llm", answer, provider={"backend": "tensorrt-llm-api"})
    assert [proxy.chat(stream=True).text for _ in range(2)] == ["ok", "ok"] and proxy.sent["streaming"]
    assert len(proxy.asked) == 2 + look_ups


@pytest.mark.parametrize(
    ("inputs", "steps", "bos", "has_first_token"),
    [
        (VLLM, None, None, False),
        (LLM_API, None, None, False),
        (ENSEMBLE, {"pre": {"add_special_tokens": "${add_special_tokens}"}}, None, False),
        (ENSEMBLE, {"pre": {"add_special_tokens": "False"}}, None, True),
        (["text_input"], None, None, True),
        (VLLM, None, True, True),
    ],
)
def test_the_first_token_is_there_once(inputs, steps, bos, has_first_token):
    proxy = triton(inputs, OK, steps=steps, route={"template": "llama3", "bos": bos})
    proxy.chat()
    assert proxy.sent["text_input"].startswith("<|begin_of_text|>") == has_first_token


@pytest.mark.parametrize(("guide", "is_enforced"), [("xgrammar", True), ("${guided_decoding_backend}", False)])
def test_an_ensemble_gets_a_schema_only_if_its_engine_can_follow_one(guide, is_enforced):
    proxy = triton(ENSEMBLE, OK, steps={"engine": {"gpt_model_type": "v1", "guided_decoding_backend": guide}})
    assert proxy.chat(response_format=SCHEMA).changed == (set() if is_enforced else {"response_format"})
    assert ("guided_decoding_guide" in proxy.sent) == is_enforced


def test_characters_that_an_ensemble_broke_are_reported():
    assert triton(ENSEMBLE, outputs("\ufffd", "\ufffd")).chat(stream=True).changed == {"stream"}
    assert triton(ENSEMBLE, outputs("é")).chat(stream=True).changed == set()


def encoded(model, request):
    body, _ = TRITON.encode(request, Capabilities(TRITON, model_info=TritonInfo(model, {}, False)), Changes())
    return body


@pytest.mark.parametrize("accumulates", [False, True])
def test_calls_are_not_streamed_from_a_model_that_would_break_them(accumulates):
    model = replace(CURRENT_MODELS["tensorrt-llm"], cumulative=accumulates)
    body = encoded(model, Request(prompt="Hi", stream=True, expects_calls=True))
    assert body["stream"] == accumulates


def test_images_go_to_vllm_as_base64():
    def encode(*images):
        return encoded(CURRENT_MODELS["vllm"], Request(prompt="Hi", images=list(images)))

    assert encode(MediaPart("image", data="AAAA"), MediaPart("image", data="BBBB"))["image"] == ["AAAA", "BBBB"]
    with pytest.raises(ApiError, match="data: URL"):
        encode(MediaPart("image", url="https://a.invalid/b.png"))


def test_bls_accumulates_text_but_not_counts():
    events = [{"text_output": text, "num_input_tokens": 9, "num_output_tokens": 1} for text in ("a", "ab", "abc")]
    answer = triton(ENSEMBLE, as_events(events), config=parameters(accumulate_tokens="true")).chat(stream=True)
    assert (answer.text, answer.tokens) == ("abc", (9, 3))


def candidates(*tokens):
    """Each is (text, rank). The chosen one comes first."""
    logprobs = {1: -0.5, 2: -1.5, 9: float("-inf")}
    return {text: {"logprob": logprobs[rank], "rank": rank, "decoded_token": text} for text, rank in tokens}


def test_logprobs_are_of_the_chosen_token_and_leave_out_the_end_token():
    places = [candidates(("é", 9), ("a", 1), ("b", 2)), candidates(("<|im_end|>", 1), ("c", 2))]
    proxy = triton(VLLM, as_json({"text_output": "é", "finish_reason": "stop", "logprobs": json.dumps(places)}))
    answer = proxy.chat(logprobs=True, top_logprobs=2)
    likeliest = [{"token": "a", "logprob": -0.5, "bytes": [97]}, {"token": "b", "logprob": -1.5, "bytes": [98]}]
    entry = {"token": "é", "logprob": -9999, "bytes": [195, 169], "top_logprobs": likeliest}
    assert answer.json["choices"][0]["logprobs"]["content"] == [entry] and answer.changed == set()
    assert sampling(proxy)["logprobs"] == 2 and proxy.sent["return_logprobs"]


@pytest.mark.parametrize(("inputs", "logprobs"), [(ENSEMBLE, None), (VLLM, "null"), (VLLM, "[{}]"), (VLLM, "[")])
def test_logprobs_that_cannot_be_had_are_reported(inputs, logprobs):
    answer = triton(inputs, as_json({"text_output": "ok", "logprobs": logprobs})).chat(logprobs=True)
    assert (answer.text, answer.changed) == ("ok", {"logprobs"})


def test_one_odd_value_loses_only_itself():
    events = [
        rb'{"text_output": "\ud83da", "cum_log_probs": -Infinity, "num_input_tokens": 9.0, "num_output_tokens": 1.0}',
        rb'{"text_output": "b", "finish_reason": 7, "num_input_tokens": "many", "num_output_tokens": NaN}',
    ]
    answer = triton(["text_input"], as_events([b"data: %s\n\n" % each for each in events])).chat(stream=True)
    assert (answer.text, answer.tokens, answer.finish) == ("\ufffdab", (9, 1), "stop")


@pytest.mark.parametrize(
    ("message", "given", "status"),
    [
        ("Error generating stream: EngineCore encountered an issue. See stack trace (above)", 400, 503),
        ("Failed to process the request(s), message: Stub process 'llm_0_0' is not healthy.", 400, 503),
        ("Request for unknown model: 'llm' has no available versions", 404, 503),
        ("Exceeds maximum queue size", 400, 503),
        ("Encountered an error in forwardAsync function: CUDA runtime error in cudaMalloc", 400, 502),
        ("Encountered an error in forwardAsync function: Prompt length (9) exceeds maximum input length (8)", 400, 400),
        ("LoRA out of memory is not supported, we currently support []", 400, 400),
        ("LoRA feature is not enabled.", 500, 400),
        ("Request for unknown model: 'llm' is not found", 404, 404),
        ("something new", 400, 400),
    ],
)
def test_an_errors_status_says_whose_fault_it_is(message, given, status, stream):
    reply = as_events([{"error": message}], given) if stream else as_json({"error": message}, given)
    answer = routed("triton", "llm", reply).chat(stream=stream)
    assert answer.status == status and message in answer.error["message"]


@pytest.mark.parametrize(
    ("settings", "model", "paths"),
    [
        ({}, "llm", ["/v2/models/llm/ready"]),
        ({"version": 2}, "llm", ["/v2/models/llm/versions/2/ready"]),
        ({}, "a/b", ["/v2/health/ready"]),
        ({"paths": {"generate": "/x/{model}"}}, "llm", []),
        ({"paths": {"generate": "/x/{model}", "ready": "/up/{model}"}}, "llm", ["/up/llm"]),
    ],
)
def test_readiness_paths(settings, model, paths):
    assert Triton(TritonSettings(type="triton", **settings)).readiness_paths(model) == paths


def embed(proxy, texts, **fields):
    return proxy.post("embeddings", model="m", input=texts, **fields)


@pytest.mark.parametrize(
    ("datatype", "data"),
    [("FP16", struct.pack("<5e", 0.5, -2, 1, 0, float("inf"))), ("BF16", bytes.fromhex("003f 00c0 803f 0000 807f"))],
)
def test_half_precision_embeddings_come_as_binary(datatype, data):
    text_input = {"name": "in", "datatype": "BYTES", "shape": [-1]}
    metadata = as_json({"inputs": [text_input], "outputs": [{"name": "out", "datatype": datatype}]})
    head = json.dumps({"outputs": [{"name": "out", "shape": [2, 2]}]}).encode()
    headers = {"content-type": "application/octet-stream", "inference-header-content-length": str(len(head))}
    whole, cut, infinite = (Reply([head + each], 200, headers) for each in (data[:8], data[:4], data[2:]))
    proxy = routed("triton", "llm", metadata, as_json({}), whole, cut, infinite)
    answer = embed(proxy, ["a", "b"])
    assert [entry["embedding"] for entry in answer.json["data"]] == [[0.5, -2], [1, 0]]
    assert proxy.sent["outputs"] == [{"name": "out", "parameters": {"binary_data": True}}]
    assert embed(proxy, ["a", "b"]).status == 502
    assert "not finite" in embed(proxy, ["a", "b"]).error["message"]


def test_embeddings_on_the_vllm_backend():
    proxy = triton([*VLLM, "embedding_request"], as_json({"text_output": "[0.6, 0.8]", "num_input_tokens": 2}))
    answer = embed(proxy, [[1, 2], [3, 4]])
    assert [entry["embedding"] for entry in answer.json["data"]] == [[0.6, 0.8]] * 2
    assert answer.json["usage"]["prompt_tokens"] == 4 and json.loads(proxy.sent["embedding_request"])["input"] == [3, 4]
    assert "25.11" in embed(triton(VLLM), "a").error["message"]


@pytest.mark.parametrize(("text", "finish"), [("High water.", "stop"), ("High water is at six, and low", "length")])
def test_an_answer_without_counts_or_reason_is_judged_by_its_size(text, finish):
    assert triton(ENSEMBLE, as_json({"text_output": text})).chat(max_tokens=7).finish == finish

"""`n` above 1 and lists of prompts, by parallel calls."""

import json

import pytest
from dragoman.providers.pipeline.choices import MAX_PARALLEL_CALLS
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from support.fakes import claude, claude_error, openai_host, use, vllm_on_triton
from support.offline import WEATHER, routed


def completion(answer):
    if len(answer.events) == 1:
        return ChatCompletion.model_validate(answer.json)
    state = ChatCompletionStreamState()
    for chunk in answer.events:
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    return state.get_final_completion()


def test_each_choice_has_its_own_text_calls_and_reason_and_usage_is_summed(stream):
    replies = claude("one"), claude(use("weather", {"city": "Oslo"})), claude("three", use("weather", {}))
    proxy = routed("anthropic", "claude-haiku-4-5", replies[0])
    single = proxy.chat().tokens
    proxy.play(*replies)
    answer = proxy.chat(n=3, tools=[WEATHER], stream=stream)
    found = [
        (each.index, each.message.content or "", len(each.message.tool_calls or ()), each.finish_reason)
        for each in completion(answer).choices
    ]
    assert found == [(0, "one", 0, "stop"), (1, "", 1, "tool_calls"), (2, "three", 1, "tool_calls")]
    assert answer.tokens == (3 * single[0], 3 * single[1])
    assert answer.changed == set()
    assert answer.body.count(b"[DONE]") == stream


def test_one_refusal_fails_the_reply_with_its_status(stream):
    proxy = routed("anthropic", "claude-haiku-4-5", claude("one"), claude_error(429), claude("three"))
    assert proxy.chat(n=3, stream=stream).status == 429


def test_more_choices_than_run_at_once(stream):
    count = MAX_PARALLEL_CALLS + 4
    proxy = routed("anthropic", "claude-haiku-4-5", *(claude(f"answer {number}") for number in range(count)))
    texts = [choice.message.content for choice in completion(proxy.chat(n=count, stream=stream)).choices]
    assert texts == [f"answer {number}" for number in range(count)]


def test_a_seed_does_not_make_the_choices_equal():
    proxy = routed("triton", "llm", vllm_on_triton("ok"))
    proxy.chat(n=3, seed=7.0)
    seeds = [json.loads(asked.json["sampling_parameters"])["seed"] for asked in proxy.asked]
    assert seeds[0] == 7
    assert len(set(seeds)) == 3


def test_choices_are_numbered_by_prompt_and_then_by_n(stream):
    proxy = routed("triton", "llm", lambda asked: vllm_on_triton(asked.json["text_input"].upper())(asked))
    answer = proxy.post("completions", model="m", prompt=["a", "b"], n=2, echo=True, stream=stream)
    texts = [""] * 4
    for choice in (choice for event in answer.events for choice in event["choices"]):
        texts[choice["index"]] += choice["text"]
    assert texts == ["aA", "aA", "bB", "bB"]


@pytest.mark.parametrize(
    ("fields", "param"), [({"prompt": ["a"] * 129}, "prompt"), ({"prompt": ["a"] * 65, "n": 2}, "n")]
)
def test_too_many_choices_are_refused_before_any_call(fields, param):
    proxy = routed("triton", "llm", vllm_on_triton("ok"))
    assert proxy.post("completions", model="m", **fields).error["param"] == param
    assert not proxy.asked


def test_n_cannot_multiply_a_long_echo():
    proxy = routed("anthropic", "claude-haiku-4-5", claude("ok"))
    assert proxy.post("completions", model="m", prompt="x" * 40_000, n=128, echo=True).error["param"] == "echo"


def test_a_routes_context_goes_before_each_prompt_of_a_list_that_passes_through(tmp_path):
    (tmp_path / "context").write_text("Be brief.")
    proxy = routed("openai", "qwen", openai_host("ok"), context=str(tmp_path / "context"))
    proxy.post("completions", model="m", prompt=["a", "b"])
    assert proxy.sent["prompt"] == ["Be brief.\n\na", "Be brief.\n\nb"]

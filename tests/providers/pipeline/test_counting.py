import pytest
from support.fakes import vllm_on_triton
from support.models import write_tokenizer
from support.offline import WEATHER, assistant, result, routed, system, user

HISTORY = [
    system("keep"),
    user("old " * 50),
    assistant(None, ("1", "weather", {})),
    result("1", "rain " * 50),
    user("last"),
]


@pytest.fixture
def proxy(tmp_path):
    return routed("triton", "llm", vllm_on_triton("a b c"), tools="hermes", tokenizer=str(write_tokenizer(tmp_path)))


def test_usage_comes_from_the_tokenizer_where_the_provider_has_none(proxy, stream):
    assert proxy.chat("a b", stream=stream).tokens == (len(proxy.sent["text_input"].split()), 3)


def test_the_oldest_turns_go_and_a_call_goes_with_its_result(proxy):
    full = proxy.chat(HISTORY, tools=[WEATHER]).tokens[0]
    for room, dropped in ((full, None), (full - 1, "1, 2, 3")):
        answer = proxy.chat(HISTORY, tools=[WEATHER], max_prompt_tokens=room)
        assert answer.headers.get("x-dragoman-discarded-messages") == dropped and answer.tokens[0] <= room
        assert "keep" in proxy.sent["text_input"] and "last" in proxy.sent["text_input"]
    assert answer.json["statistics"] == {"discarded_messages": [1, 2, 3]}
    assert proxy.chat(HISTORY, tools=[WEATHER], max_prompt_tokens=3).error["code"] == "context_length_exceeded"


def test_without_a_tokenizer_the_limit_is_reported_as_dropped():
    assert routed("triton", "llm", vllm_on_triton("ok")).chat(max_prompt_tokens=1).changed == {"max_prompt_tokens"}


def test_in_one_long_exchange_the_question_stays_and_old_calls_go(proxy):
    history = [user("question"), *HISTORY[2:4], assistant(None, ("2", "weather", {})), result("2", "sun")]
    room = proxy.chat(history, tools=[WEATHER]).tokens[0] - 1
    assert proxy.chat(history, tools=[WEATHER], max_prompt_tokens=room).json["statistics"]["discarded_messages"] == [
        1,
        2,
    ]

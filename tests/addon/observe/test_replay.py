"""A record replays although the bytes that go upstream have changed since it was made."""

import json

from dragoman.addon.observe.records import parse_record
from dragoman.addon.observe.replay import Replay
from support.fakes import claude, claude_error
from support.offline import routed
from support.recorded import recording
from support.upstream import as_json


def replaying(recorded, kind="anthropic", model="claude-sonnet-4-5", **route):
    """No fingerprint matches, as after a release that changed the translation."""
    records = [parse_record(json.dumps(record).encode()) for record in recorded.gateway.records]
    for record in records:
        for call in record.upstream:
            call.fingerprint = "of another release"
    proxy = routed(kind, model, as_json({}, 500), **route)
    proxy.gateway.replay = Replay(enumerate(records, 1))
    return proxy


def test_equal_requests_get_their_answers_in_order_with_their_retries(stream):
    recorded = recording("anthropic", "claude-sonnet-4-5", claude_error(529), claude("one"), claude("two"), retries=1)
    recorded.chat(stream=stream)
    recorded.chat(stream=stream)
    proxy = replaying(recorded, retries=1)
    assert [proxy.chat(stream=stream).text for _ in range(3)] == ["one", "two", "two"]
    assert len(proxy.slept) == 1 and not proxy.asked
    assert proxy.chat("Another question", stream=stream).error["code"] == "replay_miss"


def test_a_recorded_failure_outlasts_more_retries():
    recorded = recording("anthropic", "claude-sonnet-4-5", claude_error(500, "still down"))
    recorded.chat()
    assert "still down" in replaying(recorded, retries=2).chat().error["message"]


def test_another_models_answer_is_not_given():
    recorded = recording()
    recorded.chat()
    assert replaying(recorded, model="claude-haiku-4-5").chat().error["code"] == "replay_miss"


def test_each_batch_gets_its_own_vectors():
    def embed(asked):
        return as_json({"data": [{"index": 0, "embedding": [float(asked.json["input"][0])]}]})

    recorded = recording("openai", "e", embed, provider={"batch_size": 1})
    recorded.post("embeddings", model="m", input=["1", "2", "3"])
    proxy = replaying(recorded, "openai", "e", provider={"batch_size": 1})
    for _ in range(2):
        vectors = proxy.post("embeddings", model="m", input=["1", "2", "3"]).json["data"]
        assert [each["embedding"] for each in vectors] == [[1], [2], [3]]


def test_a_follow_up_replays_although_its_response_id_is_new():
    def converse(proxy):
        first = proxy.post("responses", model="m", input="one").json
        return proxy.post("responses", model="m", input="two", previous_response_id=first["id"]).json

    recorded = recording("anthropic", "claude-sonnet-4-5", claude("first"), claude("second"))
    converse(recorded)
    assert converse(replaying(recorded))["output"][0]["content"][0]["text"] == "second"


def test_a_history_replays_although_earlier_replies_were_written_in_another_way():
    def follow_up(proxy, earlier_reply, question="two", **labels):
        history = [{"role": "user", "content": "one"}, *earlier_reply, {"role": "user", "content": question}]
        return proxy.post("responses", model="m", input=history, **labels)

    recorded = recording("anthropic", "claude-sonnet-4-5", claude("second"))
    follow_up(recorded, [{"role": "assistant", "content": "first"}], prompt_cache_key="monday")
    thinking = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "first"}]}
    proxy = replaying(recorded)
    assert follow_up(proxy, [thinking, message], prompt_cache_key="tuesday").status == 200
    assert follow_up(proxy, [message], question="three").status == 404
    assert follow_up(proxy, [{"role": "assistant", "content": "another"}]).status == 404

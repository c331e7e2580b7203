"""Stored conversations: how they grow, how long they last, and who may reach them."""

import tracemalloc

import pytest
from dragoman.providers.apis.responses.storage import pack_input
from dragoman.providers.core.store import MemoryStore
from support.fakes import claude, openai_host
from support.offline import Offline, routed, user
from support.upstream import as_events, as_json

ALICE, BOB = {"api-key": "alice"}, {"api-key": "bob"}


def proxy_for(kind="anthropic", *replies, **settings):
    providers = {"up": {"type": kind, "base_url": "http://up.invalid/v1", "api_key": "k"}}
    if kind == "anthropic":
        providers["up"]["base_url"] = "http://up.invalid"
    else:
        providers["up"]["responses"] = True
    proxy = Offline({"providers": providers, "routes": [{"model": "m", "to": "up/claude-haiku-4-5"}], **settings})
    proxy.play(*(replies or [claude("ok")]))
    return proxy


def respond(proxy, items="Hi", key=None, **fields):
    return proxy.post("responses", key, model="m", input=items, **fields)


def reference(item_id):
    return {"type": "item_reference", "id": item_id}


def long_text(turn):
    return f"turn-{turn}-" + "word " * 400


def stored_values(proxy):
    shares = proxy.gateway.setup.store._shares.values()
    return {key: entry.value for share in shares for key, entry in share.entries.items()}


def chain(proxy, turns):
    ids = [None]
    for turn in range(turns):
        ids.append(respond(proxy, long_text(turn), previous_response_id=ids[-1]).json["id"])
    return ids[1:]


@pytest.mark.parametrize("way", ["previous_response_id", "resent", "item_reference"])
def test_each_turn_is_stored_once(way):
    proxy = proxy_for()
    if way == "previous_response_id":
        chain(proxy, 20)
    else:
        items = []
        for turn in range(20):
            items.append(user(long_text(turn)))
            [said] = respond(proxy, items).json["output"]
            items.append(said if way == "resent" else reference(said["id"]))
    everything = b"".join(stored_values(proxy).values())
    assert [everything.count(b"turn-%d-" % turn) for turn in range(20)] == [1] * 20
    texts = [block["text"] for message in proxy.sent["messages"] for block in message["content"]]
    assert texts == [text for turn in range(20) for text in (long_text(turn), "ok")][:-1]


def test_a_long_conversation_takes_few_reads(monkeypatch):
    proxy = proxy_for()
    last = chain(proxy, 64)[-1]
    reads = []
    get = MemoryStore.get
    monkeypatch.setattr(MemoryStore, "get", lambda store, keys: reads.append(keys) or get(store, keys))
    assert respond(proxy, previous_response_id=last).status == 200
    assert len(reads) <= 8


def test_a_conversation_in_use_outlives_its_first_turns(monkeypatch):
    proxy = proxy_for(store_ttl=10)
    previous = None
    for turn in range(5):
        monkeypatch.setattr("time.monotonic", lambda turn=turn: 1000 + 8 * turn)
        previous = respond(proxy, long_text(turn), previous_response_id=previous).json["id"]
    assert b"turn-0-" in proxy.last.body


def test_a_conversation_that_lost_a_turn_is_refused_and_not_shortened():
    proxy = proxy_for()
    last = chain(proxy, 4)[-1]
    proxy.gateway.setup.store.delete([key for key, value in stored_values(proxy).items() if b"turn-1-" in value])
    assert respond(proxy, previous_response_id=last).error["code"] == "previous_response_not_found"


def test_deleting_a_response_removes_only_what_no_other_needs():
    proxy = proxy_for()
    first, second, third = chain(proxy, 3)
    for deleted in (first, third):
        assert proxy.request("DELETE", f"/v1/responses/{deleted}").status == 200
    assert b"turn-2-" not in b"".join(stored_values(proxy).values())
    assert respond(proxy, previous_response_id=second).status == 200 and b"turn-0-" in proxy.last.body


def test_a_large_history_is_translated_on_a_thread(monkeypatch):
    proxy = proxy_for()
    first = respond(proxy, "word " * 200_000).json["id"]
    sizes = []
    monkeypatch.setattr(
        "dragoman.providers.backends.job.Job.start", lambda job, call: sizes.append(job.size) or iter([call])
    )
    respond(proxy, previous_response_id=first)
    assert sizes[0] > 1_000_000


def test_input_items_are_listed_in_pages():
    proxy = proxy_for()
    path = f"/v1/responses/{chain(proxy, 2)[-1]}/input_items?order=asc&limit=2"
    first = proxy.request("GET", path).json
    second = proxy.request("GET", f"{path}&after={first['last_id']}").json
    assert (first["has_more"], second["has_more"]) == (True, False)
    assert [item["content"][0]["text"] for item in first["data"] + second["data"]] == [long_text(0), "ok", long_text(1)]


def test_a_response_is_found_under_any_hosts_prefix():
    proxy = proxy_for(intercept=["host.invalid"])
    made = proxy.request("POST", "/api/v2/responses", {"model": "m", "input": "Hi"}, host="host.invalid").json
    assert proxy.request("GET", f"/api/v2/responses/{made['id']}", host="host.invalid").json == made


def test_an_item_cannot_be_referred_to_twice():
    proxy = proxy_for()
    item = reference(respond(proxy).json["output"][0]["id"])
    assert respond(proxy, [item, item]).error["param"] == "input[1].id"


SAID = {"id": "msg_1", "type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Noted."}]}
THOUGHT = {"id": "rs_1", "type": "reasoning", "summary": []}
NATIVE = {"id": "resp_1", "status": "completed", "output": [THOUGHT, SAID]}


def native(asked):
    if not asked.json.get("stream"):
        return as_json(NATIVE)
    created = {"type": "response.created", "response": NATIVE | {"status": "in_progress", "output": []}}
    return as_events([created, {"type": "response.completed", "response": NATIVE}])


@pytest.mark.parametrize(("kind", "reply"), [("anthropic", claude("ok")), ("openai", native), ("groq", native)])
@pytest.mark.parametrize("endpoint", ["responses", "responses/compact", "responses/input_tokens"])
def test_one_key_cannot_reach_anothers_response_or_item(kind, reply, endpoint):
    proxy = proxy_for(kind, reply, client_keys=["alice", "bob"])
    made = respond(proxy, key=ALICE).json
    item_id = made["output"][-1]["id"]
    for fields in ({"input": [reference(item_id)]}, {"input": [{"id": item_id}]}, {"previous_response_id": made["id"]}):
        assert proxy.post(endpoint, BOB, model="m", **fields).status == 400
    assert len(proxy.asked) == 1
    assert respond(proxy, [reference(item_id), user("More.")], ALICE).status == 200


def test_a_provider_is_not_asked_to_fill_in_anothers_item(stream):
    proxy = proxy_for("openai", native, client_keys=["alice", "bob"])
    respond(proxy, key=ALICE, stream=stream)
    assert respond(proxy, [THOUGHT, user("Hi")], BOB).changed == {"input.id"} and b'"rs_1"' not in proxy.last.body
    assert respond(proxy, [THOUGHT, user("Hi")], ALICE).changed == set() and proxy.sent["input"][0] == THOUGHT


def test_a_conversation_is_the_first_keys_that_uses_it():
    proxy = proxy_for("openai", native, client_keys=["alice", "bob"])
    uses = [(ALICE, "conv_1"), (BOB, "conv_1"), (BOB, {"id": "conv_1"}), (ALICE, {"id": "conv_1"})]
    assert [respond(proxy, key=key, conversation=given).status for key, given in uses] == [200, 404, 404, 200]


def test_a_host_that_keeps_nothing_gets_the_history_written_out(stream):
    proxy = proxy_for("openrouter", native)
    respond(proxy, "First.", stream=stream)
    respond(proxy, "Second.", previous_response_id="resp_1", tools=[{"type": "web_search"}])
    assert proxy.last.path == "/v1/responses" and "previous_response_id" not in proxy.sent
    assert proxy.sent["input"] == [user("First."), THOUGHT, SAID, user("Second.")]
    assert proxy.request("GET", "/v1/responses/resp_1").json == NATIVE


def test_a_providers_response_is_reached_with_the_key_that_made_it():
    providers = {"up": {"type": "openai", "base_url": "http://up.invalid", "api_key": ["a", "b", "c"]}}
    proxy = Offline({"providers": providers, "routes": [{"model": "m", "to": "up/x"}]})
    proxy.play(as_json(NATIVE | {"store": True}))
    respond(proxy)
    proxy.request("GET", "/v1/responses/resp_1")
    respond(proxy, previous_response_id="resp_1")
    respond(proxy, [reference("msg_1")])
    assert [asked.headers["authorization"] for asked in proxy.asked] == ["Bearer a"] * 4


def test_a_response_that_the_host_says_it_did_not_keep_can_be_continued():
    proxy = proxy_for("openai", as_json(NATIVE | {"store": False}), openai_host("ok"))
    respond(proxy, "First.")
    assert respond(proxy, "Second.", previous_response_id="resp_1").status == 200
    assert [message["content"] for message in proxy.sent["messages"]] == ["First.", "Noted.", "Second."]


LLAMA_REFUSAL = {"error": {"code": 400, "message": "llama.cpp does not support 'previous_response_id'."}}


def forgetful(asked):
    """Like llama-server, it keeps no responses, and says so only when it is asked for one."""
    if not asked.path.endswith("/responses"):
        return openai_host("ok")(asked)
    if "previous_response_id" in asked.json:
        return as_json(LLAMA_REFUSAL, 400)
    if b"item_reference" in asked.body:
        return as_json({"error": {"code": 400, "message": "Cannot determine type of 'item'"}}, 400)
    return native(asked)


@pytest.mark.parametrize("way", ["previous_response_id", "item_reference"])
def test_a_conversation_goes_on_when_the_host_turns_out_to_keep_nothing(stream, way):
    proxy = proxy_for("openai", forgetful)
    respond(proxy, "First.", stream=stream)
    if way == "previous_response_id":
        answer = respond(proxy, "Second.", previous_response_id="resp_1", stream=stream)
    else:
        answer = respond(proxy, [user("First."), reference("msg_1"), user("Second.")], stream=stream)
    assert answer.status == 200
    assert [message["content"] for message in proxy.sent["messages"]] == ["First.", "Noted.", "Second."]


def test_the_copy_has_the_turns_that_the_host_kept_until_it_lost_them():
    second = NATIVE | {"id": "resp_2"}
    proxy = proxy_for("openai", as_json(NATIVE), as_json(second), forgetful)
    respond(proxy, "First.")
    respond(proxy, "Second.", previous_response_id="resp_1")
    assert (proxy.sent["previous_response_id"], proxy.sent["input"]) == ("resp_1", "Second.")
    respond(proxy, "Third.", previous_response_id="resp_2")
    assert [message["content"] for message in proxy.sent["messages"]][::2] == ["First.", "Second.", "Third."]


def test_another_refusal_is_the_callers_and_a_host_that_keeps_responses_needs_no_copy():
    proxy = proxy_for("openai", as_json(NATIVE), as_json({"error": {"message": "Bad tool."}}, 400))
    respond(proxy, "First.")
    assert respond(proxy, previous_response_id="resp_1").error["message"] == "Bad tool."
    assert len(proxy.asked) == 2
    proxy = proxy_for("openai", as_json(NATIVE | {"store": True}))
    respond(proxy, "First.")
    assert b"First." not in b"".join(stored_values(proxy).values())


@pytest.mark.parametrize("status", [200, 404])
def test_deleting_a_providers_response_deletes_its_copy(status):
    proxy = proxy_for("openai", as_json(NATIVE), as_json(NATIVE, status))
    respond(proxy, long_text(0))
    for method in ("GET", "DELETE"):
        assert proxy.request(method, "/v1/responses/resp_1").status == status
        assert proxy.last.method == method
    assert b"turn-0-" not in b"".join(stored_values(proxy).values())


def test_a_key_that_fills_the_store_still_owns_its_conversation():
    proxy = proxy_for("openai", native, client_keys=["alice", "bob"], store_size="20k")
    respond(proxy, key=ALICE, conversation="conv_1")
    for turn in range(20):
        respond(proxy, long_text(turn), ALICE)
    assert respond(proxy, key=BOB, conversation="conv_1").status == 404


def test_reasoning_with_made_up_text_does_not_reach_anothers_by_its_id():
    proxy = proxy_for("openai", native, client_keys=["alice", "bob"])
    respond(proxy, key=ALICE)
    respond(proxy, [THOUGHT | {"content": [{"type": "reasoning_text", "text": "x"}]}, user("Hi")], BOB)
    assert b'"rs_1"' not in proxy.last.body


def test_many_small_items_are_packed_in_little_memory():
    items = [user("a")] * 5000
    tracemalloc.start()
    packed = pack_input(items)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2 * packed.size


def test_an_odd_sequence_number_or_item_does_not_lose_a_hosts_stream():
    completed = {"type": "response.completed", "sequence_number": None, "response": NATIVE | {"output": [SAID, None]}}
    assert respond(proxy_for("openai", as_events([completed])), stream=True).events == [completed]


def test_tokens_are_counted_after_a_response_that_the_host_has_not_kept():
    proxy = proxy_for("openai", native, as_json({"error": "File Not Found"}, 404))
    respond(proxy, long_text(0))
    counted = proxy.post("responses/input_tokens", model="m", input="Hi", previous_response_id="resp_1")
    assert counted.json["input_tokens"] > 400


def test_a_preset_that_is_said_to_speak_responses_gets_the_previous_id_as_it_is():
    proxy = routed("vllm", "x", as_json(NATIVE), provider={"responses": True})
    respond(proxy, "First.")
    respond(proxy, "Second.", previous_response_id="resp_1")
    assert (proxy.sent["previous_response_id"], proxy.sent["input"]) == ("resp_1", "Second.")

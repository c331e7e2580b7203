import pytest
from dragoman.providers.apis.base import PathParts
from dragoman.providers.apis.responses.endpoints import Responses
from dragoman.providers.core.changes import Changes
from dragoman.providers.core.events import Finish, Logprobs, Text
from dragoman.providers.core.store import CallerStore, MemoryStore
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter
from support import fakes
from support.fakes import claude, claude_events, thought, use
from support.offline import WEATHER, Offline, routed
from support.upstream import as_events, as_json

TOOL = {"type": "function", **WEATHER["function"]}
EVENT = TypeAdapter(ResponseStreamEvent)


@pytest.fixture
def proxy():
    return routed("anthropic", "claude-haiku-4-5", claude("ok"))


def respond(proxy, text="Hi", headers=None, **fields):
    return proxy.post("responses", headers, model="m", input=text, **fields)


def final(answer):
    assert answer.status == 200, answer.body
    return Response.model_validate(answer.events[-1].get("response", answer.events[-1]))


@pytest.mark.parametrize(
    ("kind", "model", "fake"),
    [
        ("anthropic", "claude-haiku-4-5", claude),
        ("bedrock", "amazon.nova-pro", fakes.converse),
        ("bedrock", "anthropic.claude-v2", fakes.legacy_claude),
        ("triton", "llm", fakes.vllm_on_triton),
        ("together", "llm", fakes.openai_host),
    ],
)
def test_every_chat_provider_answers(kind, model, fake, stream):
    proxy = routed(kind, model, fake("Hello there"))
    response = final(respond(proxy, instructions="Be brief.", stream=stream))
    assert (response.output_text, response.status) == ("Hello there", "completed") and b"Be brief." in proxy.last.body


def test_the_event_sequence(proxy):
    proxy.play(claude(thought("Hm."), "So", use("weather", {})))
    events = [EVENT.validate_python(each) for each in respond(proxy, tools=[TOOL], stream=True).events]
    assert [each.sequence_number for each in events] == list(range(len(events)))
    assert [each.type.removeprefix("response.") for each in events] == [
        *(
            "created",
            "in_progress",
            "output_item.added",
            "reasoning_summary_part.added",
            "reasoning_summary_text.delta",
        ),
        *("reasoning_summary_text.done", "reasoning_summary_part.done", "output_item.done", "output_item.added"),
        *("content_part.added", "output_text.delta", "output_text.done", "content_part.done", "output_item.done"),
        *("output_item.added", "function_call_arguments.delta", "function_call_arguments.done", "output_item.done"),
        "completed",
    ]


def test_incomplete_and_failed_are_told(proxy):
    proxy.play(claude("cut", stop="max_tokens"), as_events(claude_events("abcdef")[:3]))
    assert final(respond(proxy, stream=True)).incomplete_details.reason == "max_output_tokens"
    broken = respond(proxy, stream=True)
    assert (broken.events[-1]["type"], final(broken).status) == ("response.failed", "failed")


def test_a_tool_loop_by_previous_response_id(proxy, stream):
    proxy.play(claude(thought("Hm.", "sig-7"), use("weather", {"city": "Oslo"})), claude("Rain."))
    first = final(respond(proxy, "Weather?", tools=[TOOL], instructions="Old.", stream=stream))
    output = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "rain"}
    assert final(respond(proxy, [output], tools=[TOOL], previous_response_id=first.id)).output_text == "Rain."
    kinds = [[block["type"] for block in message["content"]] for message in proxy.sent["messages"]]
    assert kinds == [["text"], ["thinking", "tool_use"], ["tool_result"]] and "system" not in proxy.sent


def test_get_delete_and_store_false(proxy):
    kept, unkept = final(respond(proxy)).id, final(respond(proxy, store=False)).id
    assert final(proxy.request("GET", f"/v1/responses/{kept}")).output_text == "ok"
    assert proxy.request("DELETE", f"/v1/responses/{kept}").json["deleted"] is True
    for gone in (kept, unkept):
        assert proxy.request("GET", f"/v1/responses/{gone}").status == 404
        assert respond(proxy, previous_response_id=gone).error["code"] == "previous_response_not_found"


NATIVE = {"id": "resp_theirs", "output": []}


@pytest.mark.parametrize(("kind", "reply"), [("anthropic", claude("ok")), ("openai", as_json(NATIVE))])
def test_one_key_cannot_reach_anothers_response(kind, reply):
    providers = {"up": {"type": kind, "base_url": "http://up.invalid", "api_key": "k"}}
    proxy = Offline(
        {"client_keys": ["one", "two"], "providers": providers, "routes": [{"model": "m", "to": "up/claude"}]}
    )
    proxy.play(reply)
    owner, other = {"api-key": "one"}, {"api-key": "two"}
    response_id = respond(proxy, headers=owner).json["id"]
    assert respond(proxy, headers=other, previous_response_id=response_id).status == 400
    for method in ("GET", "DELETE"):
        statuses = [proxy.request(method, f"/v1/responses/{response_id}", headers=key).status for key in (other, owner)]
        assert statuses == [404, 200]


def test_hosted_tools_are_refused_unless_the_provider_speaks_responses(proxy):
    assert "web_search" in respond(proxy, tools=[{"type": "web_search"}]).error["message"]
    native = routed("openai", "gpt", as_json(NATIVE))
    assert respond(native, tools=[{"type": "web_search"}]).json == NATIVE and native.last.path == "/responses"


def test_a_host_without_responses_is_tried_once():
    proxy = routed("openai", "x", as_json({"error": "Not Found"}, 404), fakes.openai_host("ok"))
    assert [final(respond(proxy)).output_text for _ in range(2)] == ["ok", "ok"]
    assert [each.path for each in proxy.asked] == ["/responses", "/chat/completions", "/chat/completions"]


def test_format_effort_and_limit(proxy):
    wanted = {
        "format": {
            "type": "json_schema",
            "name": "n",
            "schema": {"type": "object", "properties": {"a": {"type": "string"}}},
        }
    }
    final(
        proxy.post("responses", model="m", input="x", text=wanted, reasoning={"effort": "low"}, max_output_tokens=4000)
    )
    assert proxy.sent["output_config"]["format"]["schema"]["properties"] == {"a": {"type": "string"}}
    assert (proxy.sent["thinking"]["budget_tokens"], proxy.sent["max_tokens"]) == (2048, 4000)


def test_a_chat_host_gets_only_what_chat_has():
    proxy = routed("mistral", "x", fakes.openai_host("ok"))
    image = {"type": "input_image", "image_url": "https://a.invalid/b.png"}
    call = {"type": "function_call", "call_id": "1", "name": "weather", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "1", "output": [image]}
    answer = respond(proxy, [call, output], truncation="auto", max_tool_calls=1)
    assert answer.changed == {"truncation", "max_tool_calls", "messages"} and set(proxy.sent) == {"model", "messages"}
    assert [(each["role"], type(each["content"])) for each in proxy.sent["messages"][1:]] == [
        ("tool", str),
        ("assistant", str),
        ("user", list),
    ]


def test_a_routes_default_effort_joins_the_callers_reasoning():
    proxy = routed("anthropic", "claude-haiku-4-5", claude("ok"), defaults={"reasoning_effort": "low", "stop": "END"})
    assert respond(proxy, reasoning={"summary": "auto"}).changed == set()
    assert (proxy.sent["thinking"]["budget_tokens"], proxy.sent["stop_sequences"]) == (2048, ["END"])


@pytest.mark.parametrize("summary", ["concise", "detailed"])
def test_a_summarys_length_cannot_be_chosen_and_is_reported(summary):
    proxy = routed("anthropic", "claude-haiku-4-5", claude("ok"))
    assert respond(proxy, reasoning={"effort": "low", "summary": summary}).changed == {"reasoning.summary"}


def test_log_probabilities_come_with_their_text():
    entries = [{"token": "ok", "logprob": -0.5, "bytes": [111, 107], "top_logprobs": []}]
    body = {"model": "m", "input": "Hi", "include": ["message.output_text.logprobs"]}
    translation = Responses().parse(
        Responses().read(PathParts(), "", {}, body), None, CallerStore(MemoryStore(), ""), Changes(strict=True)
    )
    [message] = translation.writer.whole([Text("ok"), Logprobs(entries), Finish("stop")])["output"]
    assert translation.request.options == {"logprobs": True}
    assert [(part["text"], part["logprobs"]) for part in message["content"]] == [("ok", entries)]

"""One filter serves every API and provider, and nothing gets past it."""

import base64
import json
import random
import re
import shutil
import sys

import anthropic
import pytest
from dragoman.providers import CallArguments, CallEnd, CallStart, Finish, Request, Text
from dragoman.providers.core.request import text_message
from support.fakes import claude, claude_error, openai_host, thought, use
from support.offline import WEATHER, Offline, random_cuts, user
from support.process import ROOT, ask, chat, command, serving, write_config
from support.upstream import as_json

EXAMPLE = ROOT / "docs" / "example-filter"
SECRET = "sk-proj-0123456789abcdefghij"
PEM = "-----BEGIN PRIVATE KEY-----\nProc-Type: 4\nMIIE\nvQ==\n-----END PRIVATE KEY-----"
OWN_FILTERS = """
import asyncio, threading
from dragoman.providers import ApiError, Filter, Text

class Moody(Filter):
    async def on_request(self, request):
        said = self.said = request.messages[-1].text
        if said == "refuse":
            raise ApiError(403, "Not that.")
        if said == "fail":
            raise KeyError(said + " in private")
        if said == "exit":
            raise SystemExit
        if said == "overrun":
            await asyncio.Event().wait()
        return {"answer": "From the filter.", "odd": 7}.get(said)

    def on_events(self, events):
        if self.said == "block":
            threading.Event().wait(4)
        if self.said == "swallow":
            return []
        return [Text(event.text.upper()) if isinstance(event, Text) else event for event in events]
"""


def configuration(folder, upstream):
    shutil.copy(EXAMPLE / "mask.py", folder)
    (folder / "own.py").write_text(OWN_FILTERS)
    return {
        "providers": {
            "hosted": {"type": "anthropic", "base_url": upstream.url, "api_key": "k"},
            "own": {"type": "vllm", "base_url": upstream.url.replace("127.0.0.1", "localhost")},
        },
        "routes": [
            {"model": "m", "to": "hosted/claude-haiku-4-5", "fallback": "own/llm"},
            {"model": "moody", "to": "hosted/claude-haiku-4-5"},
            {"model": "vectors", "to": "own/embedder"},
        ],
        "filters": [
            {"use": "mask.py:MaskSecrets", "match": {"provider": "hosted"}},
            {"use": "mask.py:MaskSecrets", "match": {"model": "vectors"}},
            {"use": "own.py:Moody", "match": {"model": "moody"}, "timeout": 3},
        ],
        "rules": [{"match": {"header": {"x-forward": "*"}}, "request": {"host": upstream.url}}],
    }


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, upstream):
    folder = tmp_path_factory.mktemp("filters")
    with serving(folder, configuration(folder, upstream)) as running:
        yield running


def echo(asked):
    """It says the stand-ins that it was sent, and writes them into a call."""
    said = " ".join(dict.fromkeys(re.findall(r"SECRET_\w+", asked.body.decode())))
    return claude(f"You said {said}", use("weather", {"city": said}))(asked)


def test_secrets_are_masked_and_restored_for_chat(proxy, upstream, stream):
    upstream.play(echo)
    choices = ask(proxy.sdk(), "m", stream, f"Use {SECRET} and {PEM}.", tools=[WEATHER], n=2).choices
    for message in (choice.message for choice in choices):
        assert message.content == f"You said {SECRET} {PEM}"
        assert json.loads(message.tool_calls[0].function.arguments) == {"city": f"{SECRET} {PEM}"}
    assert len(choices) == 2 and not re.search("0123456789abc|MIIE", str(upstream.asked))


def test_a_body_that_would_pass_through_is_filtered_too(proxy, upstream):
    upstream.play(echo)
    client = anthropic.Anthropic(base_url=proxy.url, api_key="any", max_retries=0)
    call = {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": PEM}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": json.dumps(f"keys:\n{SECRET}")}
    turns = [("user", "Hi"), ("assistant", [call]), ("user", [result])]
    fields = {"model": "m", "messages": [{"role": role, "content": content} for role, content in turns]}
    fields["tools"] = [{"name": "weather", "input_schema": {"type": "object"}}]
    with client.messages.stream(max_tokens=99, **fields) as events:
        assert events.get_final_message().content[1].input == {"city": f"{PEM} {SECRET}"}
    upstream.replies = [as_json({"input_tokens": 9})]
    assert client.messages.count_tokens(**fields).input_tokens == 9
    assert len(upstream.asked) == 2 and not re.search("0123456789abc|MIIE", str(upstream.asked))


def test_signed_thinking_goes_back_as_the_provider_wrote_it(proxy, upstream):
    def think(asked):
        return claude(thought(re.search(r"SECRET_\w+", asked.body.decode())[0]), "Done.")(asked)

    upstream.play(think)
    messages = [{"role": "user", "content": SECRET}]
    body = {"model": "m", "max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1024}}
    with proxy.http() as http:
        content = http.post("/v1/messages", json=body | {"messages": messages}).json()["content"]
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": "More."}]
        assert http.post("/v1/messages", json=body | {"messages": messages}).status_code == 200
    question, answer, _ = upstream.last.json["messages"]
    assert content[0]["thinking"] == SECRET and SECRET not in upstream.last.body.decode()
    assert answer["content"][0] == thought(question["content"][0]["text"])


def test_an_async_filter_that_exits_fails_only_its_own_call(proxy):
    with proxy.http() as http:
        replies = [http.post("/v1/chat/completions", json=chat("moody", content=said)) for said in ("exit", "answer")]
    assert [reply.status_code for reply in replies] == [500, 200]


def masking(kind, **route):
    providers = {name: {"type": kind, "base_url": f"http://{name}.invalid", "api_key": "k"} for name in ("own", "up")}
    filters = [{"use": f"{EXAMPLE}/mask.py:MaskSecrets", "match": {"provider": "up"}}]
    proxy = Offline({"providers": providers, "routes": [{"model": "m", "to": "up/x"} | route], "filters": filters})
    proxy.gateway.assumptions = []  # so that filters run without an event loop
    proxy.play(claude_error(503))
    return proxy


@pytest.mark.parametrize("media_type", ["text/plain", "application/json", "application/octet-stream"])
def test_the_example_masks_a_file_of_any_type(media_type):
    proxy = masking("google")
    file = {"file_data": f"data:{media_type};base64,{base64.b64encode(SECRET.encode()).decode()}"}
    proxy.chat([user([{"type": "file", "file": file}])])
    assert re.search(r"SECRET_|U0VDUkVU", proxy.last.body.decode())


def test_the_title_of_a_text_to_embed_is_filtered():
    proxy = masking("google")
    proxy.request("POST", "/v1beta/models/m:embedContent", {"content": {"parts": [{"text": "Hi"}]}, "title": SECRET})
    assert '"title":"SECRET_' in proxy.last.body.decode()


def test_a_fallback_whose_filter_cannot_see_the_request_is_skipped():
    proxy = masking("openai", to="own/x", fallback="up/x")
    assert proxy.post("audio/speech", model="m", input="Hi").status == 503 and proxy.hosts == ["http://own.invalid"]


def test_another_provider_gets_the_callers_own_request(proxy, upstream):
    upstream.play(claude_error(429), openai_host("ok"))
    assert ask(proxy.sdk(), "m", False, SECRET, user=SECRET).choices[0].message.content == "ok"
    assert [asked.body.count(SECRET.encode()) for asked in upstream.asked] == [0, 2]


def test_texts_to_embed_are_filtered(proxy, upstream):
    upstream.play(as_json({"data": [{"index": 0, "embedding": [1.0]}]}))
    assert proxy.sdk().embeddings.create(model="vectors", input=SECRET, user=SECRET).data[0].embedding == [1.0]
    assert upstream.last.json["input"][0].startswith("SECRET_") and SECRET.encode() not in upstream.last.body


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("/v1/messages", chat("m"), {"x-forward": "1"}),
        ("/v1/embeddings", {"model": "vectors", "input": SECRET}, {"x-forward": "1"}),
        ("/v1/files", {}, {"x-forward": "1"}),
        ("/v1/audio/speech", {"model": "vectors", "input": SECRET}, {}),
        ("/v1/embeddings", {"model": "vectors", "input": [1, 2]}, {}),
    ],
)
def test_what_a_filter_cannot_see_is_refused(proxy, upstream, path, body, headers):
    upstream.play(as_json({}))
    reply = proxy.http().post(path, json=body, headers=headers)
    assert (reply.status_code, "filter" in reply.text, upstream.asked) == (403, True, [])


@pytest.mark.parametrize(
    ("said", "status", "words", "calls"),
    [
        ("hello", 200, '"OK"', 1),
        ("answer", 200, "From the filter.", 0),
        ("refuse", 403, "Not that.", 0),
        ("fail", 500, "Moody failed with KeyError", 0),
        ("odd", 500, "neither a text nor None", 0),
        ("overrun", 500, "longer than its timeout", 0),
        ("block", 500, "longer than its timeout", 1),
        ("swallow", 500, "dropped a Finish", 1),
    ],
)
def test_a_filter_changes_answers_refuses_or_fails(proxy, upstream, said, status, words, calls):
    upstream.play(claude("ok"))
    reply = proxy.http().post("/v1/chat/completions", json=chat("moody", said == "answer", said))
    assert (reply.status_code, words in reply.text, len(upstream.asked)) == (status, True, calls)
    assert "in private" not in reply.text + proxy.log.replace('said + " in private"', "")


def test_explain_shows_the_filtered_call_and_check_names_a_mistake(tmp_path, upstream):
    config = configuration(tmp_path, upstream)
    (tmp_path / "request.json").write_text(json.dumps(chat(content=SECRET)))
    assert "SECRET_" in command("explain", "-c", write_config(tmp_path, config), tmp_path / "request.json").stdout
    done = command("check", "-c", write_config(tmp_path, config | {"filters": [{"use": "own.py:Modoy"}]}))
    assert done.returncode == 2 and "filters[0].use" in done.stderr and "Modoy" in done.stderr


@pytest.mark.parametrize("seed", range(20))
def test_the_example_restores_a_secret_however_the_stream_is_cut(seed, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    masking = __import__("mask").MaskSecrets()
    request = Request([text_message("user", PEM)])
    masking.on_request(request)
    chance = random.Random(seed)
    said = f"SS{request.messages[0].text} SECRET_1 SEC"
    events = [*map(Text, random_cuts(said, chance)), CallStart("a", "f")]
    events += [CallArguments("a", piece) for piece in random_cuts(json.dumps([said]), chance)]
    passed = [each for event in (*events, CallEnd("a"), Finish("stop")) for each in masking.on_events([event])]
    text, arguments = ("".join(each.text for each in passed if type(each) is kind) for kind in (Text, CallArguments))
    assert [text] == json.loads(arguments) == [f"SS{PEM} SECRET_1 SEC"]

"""A new API needs no change outside its own code. support/toy_api.py is one."""

import json

import pytest
from support.fakes import claude, claude_events
from support.process import ROOT, claude_at, command, eventually, serving
from support.upstream import Reply, as_events

KEY = {"x-toy-pass": "key-of-ann"}


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (installed := folder / "toy-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[dragoman.apis]\ntoy = support.toy_api:Toy\n")
    return {"PYTHONPATH": f"{folder}:{ROOT / 'tests'}"}


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, upstream, env):
    folder = tmp_path_factory.mktemp("proxy")
    rules = [
        {"match": {"model": "banned"}, "reply": {"status": 403}},
        {"match": {"path": "/toy/theirs/talk"}, "request": {"host": upstream.url, "keep_credentials": True}},
    ]
    config = claude_at(
        upstream, client_keys=[{"key": "key-of-ann", "name": "ann"}], rules=rules, log={"format": "json"}
    )
    with serving(folder, config, "--record", folder / "calls.jsonl", env=env) as running:
        yield running


def talk(proxy, target, headers=KEY):
    return proxy.http().post(f"/toy/{target}", json={"ask": "Name a bird."}, headers=headers)


def test_it_is_routed_streamed_logged_and_shown(proxy, upstream, env):
    upstream.play(claude("A heron."))
    assert talk(proxy, "m/talk").json() == {"said": "A heron."}
    reply = talk(proxy, "m/talk?drip")
    *pieces, last = map(json.loads, reply.text.splitlines())
    assert reply.headers["content-type"] == "application/x-ndjson"
    assert ("".join(piece["said"] for piece in pieces), last) == ("A heron.", {"spent": 10})
    assert proxy.logged(reply).items() >= {"endpoint": "talk", "asked": "m", "caller": "ann"}.items()
    record = proxy.folder / "calls.jsonl"
    eventually(lambda: reply.headers["x-dragoman-request-id"] in record.read_text())
    assert "A heron." in command("show", "--new", record, env=env).stdout
    assert "key-of-ann" not in record.read_text()


def test_its_errors_have_its_shape(proxy, upstream):
    assert "client_keys" in talk(proxy, "m/talk", headers={}).json()["oops"]
    assert "rule" in talk(proxy, "banned/talk").json()["oops"]
    upstream.play(as_events(claude_events("A heron.")[:4]))
    assert "oops" in json.loads(talk(proxy, "m/talk?drip").text.splitlines()[-1])


def test_a_forwarded_call_is_metered_and_leaves_the_client_key_behind(proxy, upstream):
    upstream.play(Reply(headers={"content-type": "application/x-ndjson"}, pieces=[b'{"said":"a"}\n{"spe', b'nt":7}\n']))
    reply = talk(proxy, "theirs/talk?drip&pass=key-of-ann")
    assert proxy.logged(reply)["prompt_tokens"] == 7
    assert "key-of-ann" not in f"{upstream.last.path} {upstream.last.headers}"

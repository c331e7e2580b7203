"""Records, `show`, `--replay`, `explain` and the smaller commands."""

import gzip
import json
import re
import shutil
import stat

import httpx
import pytest
from support import fakes
from support.fakes import claude, claude_error
from support.offline import WEATHER
from support.process import DRAGOMAN, ROOT, chat, claude_at, command, eventually, serving, started, write_config
from support.upstream import Reply, Upstream, as_json

PATH = "/v1/chat/completions"
VERSION_1 = ROOT / "tests" / "addon" / "record-v1.jsonl"


def test_a_record_of_version_1_still_opens():
    listing = command("show", VERSION_1).stdout
    assert "2 attempts" in listing and '"from Bedrock"' in listing and "amazon.nova" in listing
    first = command("show", VERSION_1, 1).stdout
    assert all(
        words in first for words in ("status 529", "attempt 2", '"recorded words"', '{"city": "Oslo"}', "changed seed")
    )
    assert "contentBlockDelta" in command("show", VERSION_1, 2, "--raw").stdout


def test_a_record_is_private_masked_bounded_and_survives_a_torn_line(tmp_path, upstream):
    (record := tmp_path / "calls.jsonl").write_bytes(VERSION_1.read_bytes()[:-40])
    config = claude_at(upstream, max_record_size="40k")
    config["providers"]["aws"] = {"type": "bedrock", "region": "us-east-1", "base_url": upstream.url}
    aws = {
        "AWS_ACCESS_KEY_ID": "AKIDEXAMPLE",
        "AWS_SECRET_ACCESS_KEY": "aws-secret",
        "AWS_SESSION_TOKEN": "aws-session",
    }
    headers = {"authorization": "Bearer callers-own-key"}
    with serving(tmp_path, config, "--record", record, env=aws) as proxy, proxy.http(headers=headers) as http:
        upstream.play(
            claude_error(401, "no secret-provider-key \x1b[2J"), lambda asked: claude_error(403, str(asked.headers))
        )
        http.post(f"{PATH}?api-key=in-the-query", json=chat(content="callers-own-key " + "x" * 100_000))
        http.post(PATH, json=chat("aws/amazon.nova-pro"))
    signature = upstream.last.headers["authorization"][-64:]
    shown = command("show", record, 3)
    everything = record.read_text() + proxy.log + shown.stdout
    for secret in (
        "secret-provider-key",
        "callers-own-key",
        "in-the-query",
        "aws-session",
        "AKIDEXAMPLE",
        signature,
        "\x1b",
    ):
        assert secret not in everything
    assert stat.S_IMODE(record.stat().st_mode) == 0o600 and record.stat().st_size < 50_000
    assert "were not kept" in shown.stdout and "calls.jsonl:2: skipped" in shown.stderr


def test_replay_runs_the_real_translation_with_no_network(tmp_path, stream):
    record, inputs = tmp_path / "calls.jsonl", {"inputs": [{"name": "text_input", "datatype": "BYTES"}]}
    with Upstream() as gone:
        config = claude_at(gone)
        config["providers"] |= {"gpu": {"type": "triton", "base_url": gone.url}}
        config["providers"] |= {"aws": {"type": "bedrock", "region": "us-east-1", "base_url": gone.url, "api_key": "k"}}
        config["routes"][0]["retries"] = 1
        gone.play(claude_error(529), claude("one"), as_json(inputs), fakes.vllm_on_triton("two"), fakes.converse("six"))
        with serving(tmp_path, config, "--record", record) as proxy:
            for model in ("m", "gpu/llm", "aws/nova"):
                proxy.http().post(PATH, json=chat(model, stream, f"A question for {model}"))
    del config["providers"]["aws"]["api_key"]
    with serving(tmp_path, config, "--replay", record) as proxy, proxy.http() as http:
        for model, word in (("aws/nova", "six"), ("m", "one"), ("gpu/llm", "two"), ("m", "one")):
            assert f'"{word}"' in http.post(PATH, json=chat(model, stream, f"A question for {model}")).text
        miss = http.post(PATH, json=chat("gpu/llm", stream, "A different question")).json()["error"]
        assert miss["code"] == "replay_miss" and "call 2" in miss["message"] and "A question for" in miss["message"]
        assert proxy.http("h1").post(PATH, json=chat("unrouted")).json()["error"]["code"] == "replay_miss"


def test_calls_that_are_passed_on_are_recorded_and_replayed_too(tmp_path):
    record = tmp_path / "calls.jsonl"
    with Upstream() as host:
        host.play(Reply([gzip.compress(b'{"said": "untranslated"}')], headers={"content-encoding": "gzip"}))
        config = {"intercept": [f"127.0.0.1:{host.port}"]}
        with serving(tmp_path, config, "--record", record) as proxy:
            proxy.http("h1").post(host.url + PATH, json=chat(), headers={"authorization": "Bearer callers-own-key"})
    assert (
        command("show", record).stdout.count('said: "untranslated"') == 2
        and "callers-own-key" not in record.read_text()
    )
    with serving(tmp_path, config, "--replay", record) as proxy:
        assert proxy.http("h1").post(host.url + PATH, json=chat()).json() == {"said": "untranslated"}


def test_other_endpoints_are_replayed_by_their_bodies(tmp_path):
    record = tmp_path / "calls.jsonl"
    with Upstream() as host:
        host.play(lambda asked: as_json(asked.json))
        config, url = {"intercept": [f"127.0.0.1:{host.port}"]}, f"{host.url}/v1/moderations"
        with serving(tmp_path, config, "--record", record) as proxy:
            assert [proxy.http("h1").post(url, json=word).json() for word in ("cat", "dog")] == ["cat", "dog"]
    with serving(tmp_path, config, "--replay", record) as proxy, proxy.http("h1") as http:
        assert [http.post(url, json=word).json() for word in ("dog", "cat")] == ["dog", "cat"]
        assert http.post(url, json="bird").status_code == 404


def test_explain(tmp_path, upstream):
    upstream.play(claude("wrong"))
    config = claude_at(
        upstream,
        rules=[
            {
                "match": {"path": "/{team}/v1/{rest*}"},
                "request": {"path": "/{rest}", "set_headers": {"x-team": "{team}"}},
            }
        ],
    )
    config["providers"]["gpu"] = {"type": "triton", "base_url": upstream.url}
    config["routes"].append({"model": "llama", "to": "gpu/llm", "tools": "hermes"})

    def explain(body, *more, **options):
        return command("explain", "-c", write_config(tmp_path, config), "-", *more, input=json.dumps(body), **options)

    assert "\\u65e5" in explain(chat(content="日"), env={"PYTHONIOENCODING": "ascii"}).stdout
    said = explain(chat(seed=1), "--url", f"/blue{PATH}").stdout
    assert all(
        words in said for words in ("rule 1", "route: m", "changed seed", "x-team: blue", "/v1/messages", "[masked]")
    )
    prompt = explain(chat("llama", tools=[WEATHER])).stdout
    assert "assumed" in prompt and "    <|im_start|>user\n    Hi<|im_end|>\n" in prompt
    refused = explain(chat(n=0))
    assert refused.returncode == 2 and "400" in refused.stderr and not upstream.asked


def test_the_example_configuration_needs_no_key(tmp_path):
    shutil.copy(ROOT / "mitm.conf", tmp_path)
    done = command("check", cwd=tmp_path)
    assert done.returncode == 0 and "gpu/llama3" in done.stdout and "Set ANTHROPIC_API_KEY" in done.stdout


def test_the_demo_prints_four_messages(tmp_path):
    done = command("demo", cwd=tmp_path)
    assert (done.returncode, done.stdout.count("\n== ")) == (0, 4) and "stand-in" in done.stdout


@pytest.mark.parametrize(
    "name", [[], ["serve"], ["run"], ["demo"], ["check"], ["explain"], ["show"], ["view"], ["script"]]
)
def test_every_help_has_an_example(name):
    assert "example:" in command(*name, "--help").stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", "-c", "none"],
        ["show", "none"],
        ["view", "none"],
        ["explain", "none"],
        ["serve", "--listen", "none"],
        ["serve", "--to", "none/x"],
    ],
)
def test_mistakes_exit_with_2_and_no_traceback(tmp_path, arguments):
    done = command(*arguments, cwd=tmp_path)
    assert done.returncode == 2 and done.stderr and "Traceback" not in done.stderr


def test_the_list_as_json_and_from_a_pipe():
    listed = command("show", "--list", "--json", "/dev/stdin", input=VERSION_1.read_text()).stdout
    first, second = map(json.loads, listed.splitlines())
    assert (first["number"], first["attempts"], first["tool_calls"]) == (1, 2, ["weather"]) and second["conversation"]
    assert "retried" in first["warnings"][0] and "request" not in first


def test_the_served_page_follows_its_file_and_answers_only_to_its_own_address(tmp_path):
    first, second = VERSION_1.read_text().splitlines(keepends=True)
    record = tmp_path / "calls.jsonl"
    record.write_text(first)
    with started([DRAGOMAN, "view", record], tmp_path / "view.log"):
        url = httpx.URL(eventually(lambda: re.search(r"http://\S+", (tmp_path / "view.log").read_text()))[0])

        def overview(start=0, headers=None, **query):
            query = dict(url.params) | {"start": start, "generation": 1} | query
            return httpx.get(url.join("/overview"), params=query, headers=headers, verify=False)

        def numbers(start):
            return [call["number"] for call in overview(start).json()["calls"]]

        assert httpx.get(url, verify=False).status_code == 200 and numbers(0) == [1]
        with record.open("a") as file:
            file.write(second)
        assert numbers(1) == [2]
        record.write_text(second)
        assert numbers(2) == [1]
        foreign = [
            {"host": "other.invalid"},
            {"origin": "http://other.invalid"},
            {"sec-fetch-mode": "no-cors", "sec-fetch-site": "cross-site"},
        ]
        assert [overview(headers=headers).status_code for headers in foreign] == [403] * 3
        assert overview(token="wrong").status_code == 403


def test_a_written_page_is_private_and_never_replaces_its_record(tmp_path):
    record = shutil.copy(VERSION_1, tmp_path)
    assert command("view", record, "--output", record).returncode == 2
    assert command("view", record, "--output", tmp_path / "calls.html").returncode == 0
    assert stat.S_IMODE((tmp_path / "calls.html").stat().st_mode) == 0o600

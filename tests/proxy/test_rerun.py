"""`rerun`, `usage` and `show --export`, and the files of a proxy that is rotated."""

import json
import signal

import pytest
from support.fakes import claude, claude_error, use
from support.offline import WEATHER
from support.process import ROOT, chat, claude_at, command, eventually, serving
from support.upstream import Upstream

PATH = "/v1/chat/completions"
OSLO = use("weather", {"city": "Oslo", "days": 2})
ROME = use("weather", {"city": "Rome"}, "toolu_2")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    keys = [{"key": "key-of-ann", "name": "ann"}]
    flags = ["--record", folder / "calls.jsonl", "--log-format", "json"]
    with Upstream() as host:
        host.play(claude(OSLO, ROME), claude(OSLO), claude(OSLO), claude("A heron."), claude("Grey."))
        with serving(folder, claude_at(host, client_keys=keys), *flags) as proxy:
            http = proxy.http(headers={"authorization": "Bearer key-of-ann"})
            for stream in (True, False, True):
                http.post(PATH, json=chat(stream=stream, content="The weather? " * 50, tools=[WEATHER]))
            first = http.post("/v1/responses", json={"model": "m", "input": "Which bird?"}).json()
            http.post("/v1/responses", json={"model": "m", "input": "Colour?", "previous_response_id": first["id"]})
            http.get("/v1/models")
        yield folder, host


def rerun(folder, *arguments):
    return command("rerun", "-c", folder / "mitm.conf", "--to", "up/claude-sonnet-4-5", *arguments)


def test_each_call_is_compared_and_stored_replies_come_from_the_record(recorded):
    folder, host = recorded
    reordered = use("weather", {"days": 2, "city": "Oslo"})
    host.play(claude(ROME, reordered), claude(use("weather", {"city": "Oslo"})), claude("No."), claude("A heron."))
    done = rerun(folder, "--record", folder / "again.jsonl", folder / "calls.jsonl")
    verdicts = [line.partition(": ")[2] for line in done.stdout.splitlines() if line.startswith("[")]
    expected = ["same calls", "other arguments (weather.days)", "text in place of calls", "same text", "other text"]
    assert (done.returncode, verdicts) == (0, expected), done.stderr
    assert "About to send 5 calls" in done.stderr and "1 left out" in done.stderr
    assert {asked.json["model"] for asked in host.asked} == {"claude-sonnet-4-5"}
    assert [turn["content"][0]["text"] for turn in host.last.json["messages"]] == ["Which bird?", "A heron.", "Colour?"]
    last = json.loads(command("show", "--export", folder / "again.jsonl", 5).stdout)
    assert (last["version"], last["original_number"]) == (1, 5) and "Grey." in last["original"]["reply"]["body"]


def test_a_failure_is_no_success_and_a_wrong_number_sends_nothing(recorded):
    folder, host = recorded
    host.play(claude_error(401, "no such key"))
    assert rerun(folder, folder / "calls.jsonl", 1, 6).returncode == 2 and not host.asked
    done = rerun(folder, folder / "calls.jsonl", 1)
    assert done.returncode == 1 and "no such key" in done.stdout and "1 failed" in done.stdout


def test_usage_counts_a_call_once_that_is_in_a_log_and_a_record(recorded):
    folder, _ = recorded
    log, record = folder / "proxy.log", folder / "calls.jsonl"
    [row] = map(json.loads, command("usage", "--by", "caller", "--json", log, record).stdout.splitlines())
    costs = [json.loads(line).get("cost", 0) for line in record.read_text().splitlines()]
    assert (row["caller"], row["calls"], row["prompt_tokens"]) == ("ann", 5, 50)
    assert row["cost"] == pytest.approx(sum(costs)) and row["cost"] > 0


def test_usage_reads_the_oldest_records_and_refuses_other_files():
    assert "amazon.nova" in command("usage", ROOT / "tests/addon/record-v1.jsonl").stdout
    assert command("usage", ROOT / "README.md").returncode == 2


def test_usage_counts_an_old_call_once_and_takes_no_count_of_tokens_for_unpriced(tmp_path):
    old = ROOT / "tests/addon/record-v1.jsonl"
    assert command("usage", old, old).stdout == command("usage", old).stdout
    common = {"time": "2026-12-25T09:30:00Z", "status": 200, "asked": "m"}
    lines = [{"endpoint": "messages", "prompt_tokens": 9, "cost": 0.5}, {"endpoint": "messages/count_tokens"}]
    (log := tmp_path / "calls.log").write_text("\n".join(json.dumps(common | line) for line in lines), "utf-16")
    row = json.loads(command("usage", "--json", log).stdout)
    assert (row["calls"], row["cost"], row["unpriced_calls"]) == (2, 0.5, 0)


def test_workers_reopen_their_files_on_sighup(tmp_path, upstream):
    upstream.play(claude("ok"))
    record, log = tmp_path / "calls.jsonl", tmp_path / "calls.log"
    with serving(tmp_path, claude_at(upstream), "--workers", 2, "--record", record, "--log-file", log) as proxy:
        record.unlink()
        log.rename(tmp_path / "calls.log.1")
        proxy.process.send_signal(signal.SIGHUP)
        eventually(lambda: record.exists() and log.exists())
        for _ in range(6):
            proxy.http().post(PATH, json=chat())
    assert record.read_text().count("\n") == log.read_text().count("status=200") == 6

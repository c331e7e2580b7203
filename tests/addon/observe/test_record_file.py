"""Version 2: small, whole again when it is read, and little hurt by a lost line."""

import copy
import json
import random
import threading

import pytest
from dragoman.addon.observe import records
from dragoman.addon.observe.deltas import apply_delta, delta
from dragoman.addon.observe.packing import MAX_FAMILY
from dragoman.addon.observe.record_file import RecordFile
from dragoman.addon.observe.records import RecordReader, read_records
from support.fakes import claude, converse
from support.offline import assistant, system, user
from support.recorded import recording


def prose(chance, words):
    return " ".join("".join(chance.choices("etaoinshré", k=5)) for _ in range(words))


def session(turns, kind="anthropic", model="claude-sonnet-4-5", fake=claude):
    """Its records, and the size of what was said."""
    chance = random.Random(1)
    answers = [prose(chance, 15) for _ in range(turns)]
    provider = {"region": "us-east-1", "api_key": "k"} if kind == "bedrock" else None
    proxy = recording(kind, model, *map(fake, answers), provider=provider)
    messages = [system(prose(chance, 1000))]
    for answer in answers:
        messages.append(user(prose(chance, 250)))
        assert proxy.chat(messages, stream=True).text == answer
        messages.append(assistant(answer))
    return list(proxy.gateway.records), len(json.dumps(messages, ensure_ascii=False).encode())


@pytest.fixture(scope="module")
def long_session():
    return session(100)


def write(file, calls):
    for call in calls:
        file.add(copy.deepcopy(call).copy, 0)
    file.flush()


def bodies(line):
    upstream = [call[side] for call in line["upstream"] for side in ("request", "response")]
    return [each.get("body") or each["body_base64"] for each in (line["request"], *upstream, line["reply"])]


def bodies_in(path):
    return [bodies(record.whole_fields()) for _, record in read_records(path, pytest.fail)]


def test_a_delta_gives_back_its_text():
    chance = random.Random(2)
    for _ in range(200):
        parts = [prose(chance, chance.randrange(60)) * chance.randrange(1, 4) for _ in range(6)]
        source, text = ("".join(chance.choices(parts, k=chance.randrange(8))) for _ in range(2))
        assert apply_delta(*delta(text, source, 64), source) == text


def test_a_long_session_is_small_and_whole_in_any_order(tmp_path, long_session, monkeypatch):
    calls, said = long_session
    write(RecordFile(path := tmp_path / "calls.jsonl"), calls)
    assert path.stat().st_size < 10 * said
    assert bodies_in(path) == list(map(bodies, calls))
    monkeypatch.setattr(records, "_MAX_CACHED", 0)
    with path.open("rb") as file:
        reader = RecordReader(file)
        offsets = [offset for _, offset, _ in reader.read_all(pytest.fail)]
        for index in (74, 3, 99, 50):
            assert bodies(reader.at(offsets[index]).whole_fields()) == bodies(calls[index])


def test_binary_streams_come_back(tmp_path):
    calls, _ = session(3, "bedrock", "amazon.nova-pro", converse)
    write(RecordFile(path := tmp_path / "calls.jsonl"), calls)
    assert "packed_binary" in path.read_text() and bodies_in(path) == list(map(bodies, calls))


@pytest.mark.parametrize("harm", [lambda line: line[:90] + b"\n", lambda _: b"", lambda line: line.replace(b"ta", b"")])
def test_a_harmed_line_costs_few_calls_and_never_gives_a_wrong_body(tmp_path, long_session, harm):
    calls = {call["id"]: call for call in long_session[0]}
    write(RecordFile(path := tmp_path / "calls.jsonl"), calls.values())
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([*lines[:25], harm(lines[25]), *lines[26:]]))
    notices = []
    found = [record for _, record in read_records(path, notices.append)]
    whole = [record for record in found if not record.is_incomplete]
    assert len(found) >= 99 and 100 - MAX_FAMILY <= len(whole) < 99 and "copies from" in notices[-1]
    assert all(bodies(record.whole_fields()) == bodies(calls[record.id]) for record in whole)


def test_two_workers_append_to_an_old_file(tmp_path, long_session):
    calls = long_session[0][:20]
    (path := tmp_path / "calls.jsonl").write_text(json.dumps(calls[0]) + "\n")
    workers = [RecordFile(path), RecordFile(path)]
    for index, call in enumerate(calls[1:]):
        write(workers[index % 2], [call])
    assert bodies_in(path) == list(map(bodies, calls))


@pytest.mark.parametrize(
    "rotate", [lambda path: path.unlink(), lambda path: path.rename(f"{path}.1"), lambda path: path.write_text("")]
)
def test_a_file_stands_alone_after_a_rotation(tmp_path, long_session, rotate):
    calls = long_session[0]
    path = tmp_path / "calls.jsonl"
    first, second = RecordFile(path), RecordFile(path)
    write(first, calls[:2])
    rotate(path)
    write(second, calls[10:12])  # so the file is longer than before
    write(first, calls[2:4])
    assert bodies_in(path) == list(map(bodies, calls[10:12] + calls[2:4]))


def test_calls_that_a_stop_leaves_unwritten_are_counted(tmp_path, long_session, monkeypatch, caplog):
    monkeypatch.setattr("dragoman.addon.observe.record_file._PATIENCE", 0.01)
    file = RecordFile(tmp_path / "calls.jsonl")
    disk = threading.Event()
    for call in long_session[0][:3]:
        file.add(lambda call=call: disk.wait() and copy.deepcopy(call), 1)
    file.flush()
    disk.set()
    assert "3 calls are missing" in caplog.text


def test_a_long_stream_is_kept_whole():
    proxy = recording("anthropic", "claude-sonnet-4-5", claude("word " * 3000))
    answer = proxy.chat(stream=True)
    assert len(answer.body) > 500_000 and proxy.gateway.records[0]["reply"]["body"] == answer.body.decode()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved_is_whole(tmp_path, long_session, encoding):
    calls = long_session[0][:3]
    write(RecordFile(path := tmp_path / "calls.jsonl"), calls)
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert bodies_in(path) == list(map(bodies, calls))

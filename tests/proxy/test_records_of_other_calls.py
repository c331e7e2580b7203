"""Uploads, sounds, rankings and a WebSocket's responses are recorded, masked and replayed like chats."""

import json
import random

from dragoman.addon.observe.records import read_records
from support.fakes import openai_host
from support.process import serving
from support.upstream import Reply, as_json
from websockets.sync.client import connect

KEY = "sk-proj-Ab3dEf6hIj9kLmN0pQrStUv12345"
SOUND = random.Random(1).randbytes(90_000)
SPEECH = {"model": "m", "input": "Hi"}
RERANK = {"model": "m", "query": "Hi", "documents": ["a", "b"]}
SCORES = [{"index": 1, "relevance_score": 0.9}, {"index": 0, "relevance_score": 0.1}]


def respond_over_a_socket(proxy):
    with connect(f"ws://127.0.0.1:{proxy.port}/v1/responses", proxy=None) as socket:
        socket.send(json.dumps({"type": "response.create", "model": "m", "input": "Hi"}))
        while (event := json.loads(socket.recv(20)))["type"] != "response.completed":
            pass
    return event["response"]["output"][0]["content"][0]["text"]


def test_each_is_whole_but_for_keys_and_replays(tmp_path, upstream):
    config = {"providers": {"up": {"type": "vllm", "base_url": upstream.url}}, "routes": [{"model": "m", "to": "up/x"}]}
    file = tmp_path / "calls.jsonl"
    speech = Reply([SOUND], headers={"content-type": "audio/mpeg"})
    upstream.play(as_json({"text": KEY}), speech, as_json({"results": SCORES}), openai_host(f"It is {KEY}"))
    with serving(tmp_path, config, "--record", file) as proxy, proxy.http() as http:
        http.post("/v1/audio/transcriptions", data={"model": "m", "prompt": KEY}, files={"file": ("a.mp3", SOUND)})
        http.post("/v1/audio/speech", json=SPEECH)
        http.post("/v1/rerank", json=RERANK)
        respond_over_a_socket(proxy)
    records = {record.endpoint: record for _, record in read_records(file, print)}
    assert list(records) == ["audio/transcriptions", "audio/speech", "rerank", "responses"]
    upload = records["audio/transcriptions"]
    assert SOUND in upload.request.content and KEY.encode() not in upload.request.content + upload.reply.content

    with serving(tmp_path, config, "--replay", file) as proxy, proxy.http() as http:
        assert http.post("/v1/audio/speech", json=SPEECH).content == SOUND
        assert http.post("/v1/rerank", json=RERANK).json()["results"] == SCORES
        assert respond_over_a_socket(proxy) == "It is [masked]"
    assert len(upstream.asked) == 4

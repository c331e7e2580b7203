"""Audio, images and moderation, through real sockets and OpenAI's SDK."""

import email
import random
import threading

import openai
import pytest
from support.process import serving
from support.upstream import Reply, Upstream, as_events, as_json

SOUND = random.Random(1).randbytes(600_000) + b'\r\n--\r\nname="model"\r\n'
DELTA = {"type": "transcript.text.delta", "delta": "High "}
DONE = {"type": "transcript.text.done", "text": "High water.", "usage": {"input_tokens": 20, "output_tokens": 3}}
BUSY = as_json({"error": {"message": "Busy."}}, 503)


@pytest.fixture(scope="module")
def host():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="module")
def proxy(host, tmp_path_factory):
    providers = {
        name: {"type": kind, "base_url": f"{host.url}/{name}", "api_key": f"key-of-{name}"}
        for name, kind in {"own": "openai", "spare": "openai", "claude": "anthropic", "box": "llamacpp"}.items()
    }
    routes = [
        {"model": "m", "to": "own/small", "price": {"input": 1, "output": 10}},
        {"model": "two", "to": "own/first", "fallback": ["claude/claude-haiku-4-5", "spare/second"]},
        {"model": "voiced", "to": "own/small", "overrides": {"voice": "bella", "language": "no", "max_tokens": 5}},
        {"model": "omni-moderation-*", "to": "own/guard"},
    ]
    passed_on = {"match": {"path": "/direct/{rest*}"}, "request": {"host": host.url, "path": "/v1/{rest}"}}
    config = {"providers": providers, "routes": routes, "rules": [passed_on], "log": {"format": "json"}}
    with serving(tmp_path_factory.mktemp("media"), config) as running:
        yield running


@pytest.fixture
def client(proxy):
    with proxy.sdk() as sdk:
        yield sdk


def parts(asked):
    message = email.message_from_bytes(f"content-type: {asked.headers['content-type']}\r\n\r\n".encode() + asked.body)
    return [
        (part.get_param("name", header="content-disposition"), part.get_payload(decode=True))
        for part in message.get_payload()
    ]


def transcribe(client, model="m", **fields):
    return client.audio.transcriptions.create(model=model, file=("note.wav", SOUND), **fields)


def speak(client, model="m"):
    return client.audio.speech.create(model=model, voice="alloy", input="High water.")


@pytest.mark.parametrize("way", ["direct", "h1", "h2"])
def test_an_upload_arrives_whole_at_the_fallback_that_can_take_it(proxy, host, way):
    host.play(BUSY, Reply([b"1\n00:00:00,000"], headers={"content-type": "text/plain"}))
    with proxy.sdk(way) as client:
        heard = transcribe(client, "two", response_format="srt", timestamp_granularities=["word", "segment"])
    assert heard == "1\n00:00:00,000"
    assert (host.last.path, host.last.headers["authorization"]) == (
        "/spare/audio/transcriptions",
        "Bearer key-of-spare",
    )
    granularities = [("timestamp_granularities[]", each) for each in (b"word", b"segment")]
    assert parts(host.last) == [("model", b"second"), ("response_format", b"srt"), *granularities, ("file", SOUND)]


def test_images_are_edited_and_priced(client, host):
    host.play(as_json({"data": [{"b64_json": "aGk="}], "usage": {"input_tokens": 1000, "output_tokens": 100}}))
    reply = client.images.with_raw_response.edit(model="m", prompt="Æ", image=[("a.png", SOUND), ("b.png", b"B")])
    assert (reply.parse().data[0].b64_json, float(reply.headers["x-dragoman-cost"])) == ("aGk=", 0.002)
    assert [data for name, data in parts(host.last) if name == "image[]"] == [SOUND, b"B"]


def test_a_request_without_a_model_asks_for_openais_default(client, host):
    host.play(as_json({"id": "modr-1", "results": [{"flagged": True}]}))
    assert client.moderations.create(input="Hi").results[0].flagged
    assert host.last.json == {"input": "Hi", "model": "guard"}


def test_a_routes_fields_apply_but_not_those_of_chat(client, host):
    host.play(Reply([SOUND], headers={"content-type": "audio/mpeg"}), as_json({"text": "Flo."}))
    assert speak(client, "voiced").content == SOUND
    assert host.last.json["voice"] == "bella" and "max_tokens" not in host.last.json
    assert transcribe(client, "voiced").text == "Flo."
    assert ("language", b"no") in parts(host.last)


def test_a_stream_is_relayed_and_counted(proxy, client, host):
    host.play(as_events([DELTA, DONE, "[DONE]"]))
    stream = transcribe(client, stream=True)
    assert [event.type for event in stream] == [DELTA["type"], DONE["type"]]
    assert proxy.logged(stream.response)["cost"] == pytest.approx(50e-6)


@pytest.mark.parametrize("end", ["clean", "drop"])
def test_a_stream_without_its_last_event_fails(client, host, end):
    host.play(as_events([DELTA], end=end))
    with pytest.raises(openai.APIError):
        list(transcribe(client, stream=True))


def test_a_whole_reply_that_is_labelled_as_a_stream_is_still_whole(client, host):
    host.play(Reply([b'{"text": "High water."}'], headers={"content-type": "text/event-stream"}))
    assert transcribe(client).text == "High water."


def test_an_error_before_the_first_event_falls_back(client, host):
    host.play(as_events([{"error": {"message": "Busy.", "code": 503}}]), as_events([DONE]))
    assert [event.text for event in transcribe(client, "two", stream=True)] == ["High water."]


@pytest.mark.parametrize(
    "reply",
    [
        as_json({"error": {"message": "No voice."}}),
        Reply([b"<html>Sign in</html>"], headers={"content-type": "text/html"}),
        Reply([], headers={"content-type": "audio/mpeg"}),
    ],
)
def test_a_failure_inside_a_200_is_an_error(client, host, reply):
    host.play(reply)
    for call in (speak, transcribe):
        with pytest.raises(openai.InternalServerError):
            call(client)


def test_speech_can_play_before_its_end_is_made(client, host):
    heard = threading.Event()
    host.play(Reply([b"start", heard, SOUND], headers={"content-type": "audio/wav"}))
    with client.audio.speech.with_streaming_response.create(model="m", voice="alloy", input="Hi") as reply:
        pieces = reply.iter_bytes()
        assert (next(pieces), reply.headers["content-type"]) == (b"start", "audio/wav")
        heard.set()
        assert b"".join(pieces) == SOUND


@pytest.mark.parametrize("way", ["direct", "h1", "h2"])
def test_speech_that_breaks_off_does_not_look_whole(proxy, host, way):
    host.play(Reply([SOUND], headers={"content-type": "audio/wav"}, end="drop"))
    with proxy.sdk(way) as client, pytest.raises(openai.APIConnectionError):
        speak(client)


def test_audio_is_priced_by_its_length_and_speech_by_its_characters(proxy, client, host):
    host.play(
        as_json({"text": "High water.", "usage": {"type": "duration", "seconds": 600}}),
        Reply([b"High water. " * 750], headers={"content-type": "text/plain"}),
        Reply([SOUND], headers={"content-type": "audio/mpeg"}),
    )
    create = client.audio.transcriptions.with_raw_response.create
    counted = create(model="own/whisper-1", file=b"RIFF")
    estimated = create(model="own/whisper-1", file=b"RIFF", response_format="text")
    spoken = speak(client, "own/tts-1").response
    costs = [proxy.logged(reply)["cost"] for reply in (counted, estimated, spoken)]
    assert costs == pytest.approx([0.06, 0.06, 11 * 15e-6])


@pytest.mark.parametrize(
    ("path", "reply", "tokens"),
    [
        ("rerank", as_json({"results": [], "meta": {"tokens": {"input_tokens": 9}}}), (9, 0)),
        ("images/generations", as_json({"data": [], "usage": {"input_tokens": 9, "output_tokens": 4}}), (9, 4)),
        ("audio/transcriptions", as_events([DELTA, DONE]), (20, 3)),
    ],
)
def test_a_forwarded_reply_gives_its_usage(proxy, host, path, reply, tokens):
    host.play(reply)
    with proxy.http() as http:
        line = proxy.logged(http.post(f"/direct/{path}", json={"model": "theirs"}))
    assert (line["prompt_tokens"], line["completion_tokens"]) == tokens


@pytest.mark.parametrize("model", ["claude/claude-haiku-4-5", "box/small"])
def test_a_provider_without_the_operation_says_so(client, model):
    with pytest.raises(openai.BadRequestError, match="does not support audio/speech"):
        speak(client, model)

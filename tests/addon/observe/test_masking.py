"""Keys stay out of records, however they are cut, and words stay in."""

import base64
import io
import json
import random
import re

import pytest
from dragoman.addon.observe.credential_fields import credentials_in
from dragoman.addon.observe.records import Message, RecordReader, parse_record
from dragoman.addon.observe.secrets import Masker
from dragoman.addon.observe.stream_masking import mask_across_events
from dragoman.providers.apis.gemini.signatures import Carried, read_signature, sign
from dragoman.providers.apis.packed_state import unpack_state
from dragoman.providers.core.request import Thinking
from support.fakes import claude, claude_error, frame, text, thought, use
from support.native_fakes import gemini
from support.offline import user
from support.recorded import recording

KEY = "a-key/of-no-known-shape-42"
VENDORS_KEY = "sk-ant-api03-Zq81LmXw72KpRt55VbNc09Hs"
EVENTS = {
    "chat": lambda index, piece: {"choices": [{"index": 0, "delta": {"tool_calls": [{"index": index, "x": piece}]}}]},
    "messages": lambda index, piece: {"type": "content_block_delta", "index": index, "delta": {"x": piece}},
    "responses": lambda index, piece: {"sequence_number": len(piece), "output_index": index, "x": piece},
    "converse": lambda index, piece: {"contentBlockIndex": index, "delta": {"toolUse": {"x": piece}}, "p": "ab"},
}
AWS = "application/vnd.amazon.eventstream"


def wrapped(event):
    return frame("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()})


def on_several_lines(event):
    return "".join(f"data: {line}\r\n" for line in json.dumps(event, indent=1).split("\n")).encode() + b"\r\n"


FRAMINGS = {
    "events": ("text/event-stream", lambda event: f": note\nevent: e\ndata: {json.dumps(event)}\n\n".encode()),
    "long events": ("text/event-stream", on_several_lines),
    "lines": ("application/x-ndjson", lambda event: f"{json.dumps(event)}\n".encode()),
    "aws": (AWS, lambda event: frame("contentBlockDelta", event)),
    "wrapped": (AWS, wrapped),
}


def cut(words, chance):
    ends = sorted(chance.sample(range(1, len(words)), chance.randrange(len(words) - 1)))
    return [words[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("api", EVENTS)
def test_a_key_is_masked_however_parallel_calls_are_cut(api, framing):
    content_type, framed = FRAMINGS[framing]
    for seed in range(10):
        chance = random.Random(seed)
        queues = [cut(f"A={KEY} é {KEY}", chance), cut(f"B=\\n{VENDORS_KEY}\\n", chance)]
        order = [index for index, pieces in enumerate(queues) for _ in pieces]
        chance.shuffle(order)
        body = b"".join(framed(EVENTS[api](index, queues[index].pop(0))) for index in order)
        masked = mask_across_events(body, content_type, Masker([KEY]))
        message = Message(headers={"content-type": content_type}, body_base64=base64.b64encode(masked).decode())
        said = ["", ""]
        for index, event in zip(order, message.payloads(), strict=True):
            said[index] += json.loads(re.search(r'"x": (".*?")[,}]', json.dumps(event))[1])
        assert said == ["A=[masked] é [masked]", "B=\\n[masked]\\n"]


def test_a_stream_that_is_one_array_is_masked_and_one_without_keys_is_untouched():
    events = [{"candidates": [{"content": {"parts": [{"text": piece}]}}]} for piece in (KEY[:9], KEY[9:])]
    body = json.dumps(events, indent=1).encode()
    assert b"shape" not in mask_across_events(body, "application/json", Masker([KEY]))
    assert mask_across_events(body, "application/json", Masker([])) == body


def test_a_translated_stream_is_masked_on_both_sides():
    proxy = recording("anthropic", "claude-sonnet-4-5", claude(text(VENDORS_KEY), use("write", {"text": VENDORS_KEY})))
    assert proxy.chat(stream=True).text == VENDORS_KEY
    record = parse_record(json.dumps(proxy.gateway.records[0]).encode())
    for answer in (record.answer(), record.answering_call.answer()):
        assert [block.text for block in answer.blocks] == ["[masked]", '{"text": "[masked]"}']


def test_an_older_record_is_masked_as_it_is_read():
    events = [{"choices": [{"index": 0, "delta": {"content": letter}}]} for letter in VENDORS_KEY]
    body = json.dumps({"mcp_servers": [{"authorization_token": "of-the-tools"}]})
    request = {"method": "POST", "url": "http://h/v1/chat/completions", "body": body}
    reply = {"status": 200, "body": "".join(f"data: {json.dumps(event)}\n\n" for event in events)}
    line = {"version": 1, "time": "", "endpoint": "chat/completions", "status": 200, "total_ms": 1, "upstream": []}
    record = parse_record(json.dumps(line | {"request": request, "reply": reply}).encode())
    assert record.answer().blocks[0].text == "[masked]" and "of-the-tools" not in record.request.body


def test_credentials_are_found_in_settings_but_not_in_what_was_said():
    server = {"server_url": "https://h.invalid/?team=a&token=one", "headers": {"X-Api-Key": "two", "Accept": "json"}}
    call = {"role": "assistant", "content": [{"type": "tool_use", "input": {"api_key": "an example"}}]}
    body = {"tools": [server | {"authorization": "Bearer three"}], "messages": [call]}
    assert credentials_in(body) == ["one", "two", "three"]


@pytest.mark.parametrize("word", ["anything", "placeholder", "not-needed", "lm-studio", "sk-no-key-required"])
def test_a_placeholder_is_no_secret(word):
    assert Masker([word]).data(word.encode()) == word.encode() and Masker([word]).message(word) == word


def test_a_word_is_a_secret_only_if_it_was_configured():
    assert Masker([]).knowing(["swordfish", "qzvkxjwpt"]).text("swordfish qzvkxjwpt") == "swordfish [masked]"
    assert Masker(["swordfish"]).knowing(["swordfish"]).text("swordfish") == "[masked]"


@pytest.mark.parametrize(
    "words",
    [
        "task-0123456789abcdef0123456789",
        "sk-fading-circle-of-some-length-2",
        "sk-" + "X" * 40,
        "b/AKIA" + "QW12" * 9,
        "b/ABSK" + "QWer1234ty" * 12,
        "https://news.invalid/sk-hynix-semiconductors-results-2026",
    ],
)
def test_what_only_resembles_a_key_stays(words):
    assert Masker([]).data(words.encode()) == words.encode()


@pytest.mark.parametrize(
    "start", ["sk-", "csk-", "xai-", "pplx-", "nvapi-", "hf_", "gsk_", "ghp_", "github_pat_", "AIza"]
)
def test_each_vendors_key_is_found_wherever_its_start_is_cut(start):
    key = start + "Zq81LmXw72KpRt55VbNc09Hs" + "q" * 11
    for at in range(1, 12):
        body = b"".join(FRAMINGS["lines"][1]({"text": piece}) for piece in (key[:at], *key[at:]))
        assert b"[masked]" in mask_across_events(body, "application/x-ndjson", Masker([]))


def test_the_events_of_an_array_are_read():
    assert Message(body='[{"a": 1},\n{"a": 2}]').payloads() == [{"a": 1}, {"a": 2}]


def test_scores_do_not_spell_a_key_again(stream):
    def choice(tokens):
        entries = [{"token": token, "logprob": -1, "bytes": list(token.encode())} for token in tokens]
        scores = {"content": [entry | {"top_logprobs": [entry, {"token": "x"}]} for entry in entries]}
        return {"choices": [{"index": 0, "delta": {"content": "".join(tokens)}, "logprobs": scores}]}

    tokens = ["Key: ", KEY[:6], KEY[6:14], KEY[14:]]
    events = [choice([token]) for token in tokens] if stream else [choice(tokens)]
    body = "".join(f"data: {json.dumps(each)}\n\n" if stream else json.dumps(each) for each in events).encode()
    masked = mask_across_events(body, "text/event-stream" if stream else "application/json", Masker([KEY])).decode()
    assert "[masked]" in masked and KEY[6:14] not in masked
    assert masked.count('"bytes"') == (2 if stream else 0)  # those of the event before the key


@pytest.mark.parametrize("before", [r"\u003d", r"\u0022", "Bearer%20", "${KEY:-", r"\n+", "\n-", r"\u001b[1;32m"])
def test_a_vendors_key_is_found_after_an_escape_or_a_sign(before):
    assert Masker([]).content(before + VENDORS_KEY) == f"{before}[masked]"


@pytest.mark.parametrize(
    "key",
    [
        VENDORS_KEY,
        "sk-or-v1-" + "0123456789abcdef" * 4,
        "AIzaZq81LmXw72KpRt-5VbNc09Hs_q81LmXw72K",
        "AKIAQW12ER34TY56UI78",
    ],
)
def test_a_vendors_key_is_found_in_a_path(key):
    assert Masker([]).content(f"https://h.invalid/v1/{key}?a=b") == "https://h.invalid/v1/[masked]?a=b"


@pytest.mark.parametrize("written", [r"ab.c\u002Bd/ef=", r"ab.c+d\\/ef=", r"ab.c+d/ef\u003d", "ab.c%2Bd%2Fef%3D"])
def test_a_known_key_is_found_however_it_is_escaped(written):
    assert Masker(["ab.c+d/ef="]).text(f"{written} abxc+d/ef=") == "[masked] abxc+d/ef="


def test_the_state_that_the_proxy_packs_holds_no_key(stream):
    proxy = recording("anthropic", "claude-sonnet-4-5", claude(thought(f"It is {VENDORS_KEY}."), "ok"))
    proxy.post("responses", model="m", input="Hi", stream=stream, include=["reasoning.encrypted_content"])
    states = re.findall(r"dgm1_[^\"]+", proxy.gateway.records[0]["reply"]["body"])
    assert {unpack_state(state).data["thinking"] for state in states} == {"It is [masked]."}
    signature = Masker([KEY]).content(sign(Carried([Thinking(f"It is {KEY}")], [])))
    assert read_signature(signature).before_text[0].text == "It is [masked]"


def test_an_error_that_quotes_a_key_is_masked():
    proxy = recording("anthropic", "claude-sonnet-4-5", claude_error(400, f"{VENDORS_KEY} is no city"))
    proxy.chat()
    [record] = proxy.gateway.records
    assert "[masked] is no city" in record["error"] and VENDORS_KEY not in json.dumps(record)


def test_an_older_records_requests_whole_replies_and_errors_are_masked():
    proxy = recording("anthropic", "claude-sonnet-4-5", claude("ok"), claude("SECRET"), claude_error(400, "SECRET"))
    for words in ("", "SECRET", "SECRET"):
        proxy.chat([user(f"{'Read this. ' * 200}{words}{' Thanks.' * 200}")])
    lines = "\n".join(map(json.dumps, proxy.gateway.records))
    reader = RecordReader(io.BytesIO(lines.replace("SECRET", VENDORS_KEY).encode()))
    exported = json.dumps([record.whole_fields() for _, _, record in reader.read_all(pytest.fail)])
    assert VENDORS_KEY not in exported and exported.count("[masked]") == lines.replace("SECRET", "[masked]").count(
        "[masked]"
    )


def gemini_events(*parts):
    return [{"candidates": [{"content": {"parts": [part]}}]} for part in parts]


def test_a_key_in_one_call_takes_nothing_from_the_next():
    calls = [{"functionCall": {"name": "set", "args": {"value": value}}} for value in (VENDORS_KEY, "production")]
    body = b"".join(map(FRAMINGS["events"][1], gemini_events(*calls)))
    masked = Masker([]).data(mask_across_events(body, "text/event-stream", Masker([])))
    assert masked == body.replace(VENDORS_KEY.encode(), b"[masked]")


def test_an_array_that_broke_off_is_masked_and_read():
    events = gemini_events({"text": "Hm", "thought": True}, {"text": VENDORS_KEY[:9]}, {"text": VENDORS_KEY[9:]})
    events[1]["candidates"][0]["index"] = 0
    masked = mask_across_events(json.dumps(events)[:-1].encode() + b',{"cand', "application/json", Masker([]))
    parts = [each["candidates"][0]["content"]["parts"][0] for each in Message(body=masked.decode()).payloads()]
    assert [part["text"] for part in parts] == ["Hm", "[masked]", ""] and masked.endswith(b'},{"cand')


def test_an_unlabelled_stream_may_begin_with_a_comment():
    body = b"".join(FRAMINGS["events"][1]({"text": letter}) for letter in KEY)
    assert b"[masked]" in mask_across_events(body, "text/plain", Masker([KEY]))


def test_a_key_that_is_cut_across_geminis_turns_or_parts_is_masked():
    parts = [{"text": VENDORS_KEY[:14]}, {"text": VENDORS_KEY[14:]}]
    proxy = recording("google", "gemini-2.5-pro", gemini(*parts))
    question = {"role": "user", "parts": [{"text": "So?"}]}
    turns = [question, *({"role": "model", "parts": [part]} for part in parts), question]
    assert proxy.request("POST", "/v1beta/models/m:generateContent", {"contents": turns}).status == 200
    line = json.dumps(proxy.gateway.records[0])
    assert VENDORS_KEY[14:] not in line and line.count("So?") == 4


@pytest.mark.parametrize("at", [1, 3, 14])
def test_an_older_records_key_is_masked_across_geminis_turns(at):
    def line(*turns):
        body = json.dumps({"contents": [{"role": role, "parts": [{"text": words}]} for role, words in turns]})
        request = {"method": "POST", "url": "http://h/v1beta/models/m:generateContent", "body": body}
        fields = {"version": 1, "time": "", "endpoint": "", "status": 200, "total_ms": 1, "upstream": []}
        return json.dumps(fields | {"request": request, "reply": {"status": 200, "body": "{}"}})

    question = ("user", "Read this. " * 200)
    lines = [line(question), line(question, ("model", VENDORS_KEY[:at]), ("model", VENDORS_KEY[at:]), ("user", "So?"))]
    *_, (_, _, record) = RecordReader(io.BytesIO("\n".join(lines).encode())).read_all(pytest.fail)
    said = [turn["parts"][0]["text"] for turn in record.request.document["contents"]]
    assert said[1:] == ["[masked]", "", "So?"]

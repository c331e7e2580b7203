"""Responses over a WebSocket: each message is one ordinary call."""

import json
import socket
import threading

import pytest
from support.fakes import claude, claude_error
from support.process import HOST, claude_at, eventually, read_until, serving, write_config
from support.upstream import as_events
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")
KEY = "key-without-limits"
FEW_TOKENS = "key-of-few-tokens"


@pytest.fixture(scope="module", params=[None, "mitmdump"], ids=["serve", "mitmdump"])
def proxy(request, tmp_path_factory, upstream):
    keys = [{"key": KEY}, {"key": FEW_TOKENS, "limits": {"tokens": "1000/d"}}]
    rules = [
        {"match": {"model": "barred"}, "reply": {"status": 403, "message": "Not that one."}},
        {"match": {"model": "elsewhere"}, "request": {"host": upstream.url}},
        {"match": {"path": "/v1/realtime"}, "request": {"host": upstream.url}},
    ]
    config = claude_at(upstream, client_keys=keys, rules=rules, max_request_size="100k", log={"format": "json"})
    with serving(tmp_path_factory.mktemp("sockets"), config, tool=request.param) as running:
        yield running


def opened(proxy, key=KEY, path="/v1/responses", intercepted=False):
    headers = {"authorization": f"Bearer {key}"}
    if intercepted:
        through = f"http://x:{key}@127.0.0.1:{proxy.port}"
        return connect(f"wss://{HOST}{path}", additional_headers=headers, proxy=through, ssl=proxy.trust())
    return connect(f"ws://127.0.0.1:{proxy.port}{path}", additional_headers=headers, proxy=None)


def send(app, **fields):
    app.send(json.dumps({"type": "response.create", "model": "m", "store": False, "input": "Hi"} | fields))


def events_of(app):
    events = [json.loads(app.recv(20))]
    while events[-1]["type"] not in ENDINGS:
        events.append(json.loads(app.recv(20)))
    return events


def create(app, **fields):
    send(app, **fields)
    return events_of(app)[-1]


def said(upstream):
    contents = [message["content"] for message in upstream.last.json["messages"]]
    return [block["text"] for content in contents for block in content]


def hosts_response(tokens):
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": "Yes"}]},
    ]
    usage = {"input_tokens": tokens, "output_tokens": 1}
    response = {"id": "resp_1", "status": "completed", "output": output, "usage": usage}
    return as_events([{"type": "response.completed", "response": response}])


@pytest.mark.parametrize("intercepted", [False, True], ids=["direct", "intercepted"])
def test_a_conversation_goes_on_from_a_warm_up_with_nothing_stored(proxy, upstream, intercepted):
    upstream.play(claude("one"), claude("two"))
    with opened(proxy, intercepted=intercepted) as app:
        warm = create(app, input="warm", generate=False)["response"]
        assert warm["output"] == [] and not upstream.asked
        first = create(app, input="first", previous_response_id=warm["id"])["response"]
        send(app, input="second", previous_response_id=first["id"])
        events = events_of(app)
    assert said(upstream) == ["warm", "first", "one", "second"]
    assert events[-1]["response"]["previous_response_id"] == first["id"]
    assert "".join(event.get("delta", "") for event in events) == "two"
    proxy.wait_for_log(events[0]["headers"]["x-dragoman-request-id"])
    with opened(proxy) as other:
        assert create(other, previous_response_id=first["id"])["error"]["code"] == "previous_response_not_found"


def test_openais_sdk_reads_the_events_and_the_errors(proxy, upstream):
    upstream.play(claude_error(429), claude("ok"))
    with proxy.sdk(key=KEY).responses.connect() as app:
        app.response.create(model="m", input="Hi")
        assert app.recv().status == 429
        app.response.create(model="m", input="Hi")
        assert next(event for event in app if event.type in ENDINGS).response.output_text == "ok"


def test_an_unstored_response_may_continue_a_stored_one(proxy, upstream):
    upstream.play(claude("one"), claude("two"), claude("three"))
    with opened(proxy) as app:
        stored = create(app, input="first", store=True)["response"]
    with opened(proxy) as app:
        held = create(app, input="second", previous_response_id=stored["id"])["response"]
        create(app, input="third", previous_response_id=held["id"])
    assert said(upstream) == ["first", "one", "second", "two", "third"]


def test_errors_leave_the_socket_open(proxy, upstream):
    upstream.play(claude_error(429), claude("ok"))
    with opened(proxy) as app:
        assert create(app)["status"] == 429
        assert create(app, model="barred")["error"]["message"] == "Not that one."
        assert create(app, model="unknown")["status"] == 404
        assert create(app, input="x" * 200_000)["status"] == 413
        for field in ("type", "input", "generate", "stream_id", "previous_response_id"):
            assert create(app, **{field: 7})["error"]["param"] == field
        for message in ("not JSON", "[]", b"\xff"):
            app.send(message)
            assert events_of(app)[0]["status"] == 400
        app.send(['{"type": "response.create", ', '"model": "m", "input": "Hi"}'])
        assert events_of(app)[-1]["type"] == "response.completed"


def test_a_lane_keeps_its_order_and_holds_up_no_other(proxy, upstream):
    release = threading.Event()
    upstream.play(lambda asked: (b"slow" not in asked.body or release.wait(20)) and claude("ok")(asked))
    with opened(proxy) as app:
        send(app, input="slow", stream_id="a")
        send(app, model="barred", stream_id="a")
        send(app, stream_id="b")
        assert {event["stream_id"] for event in events_of(app)} == {"b"}
        release.set()
        endings = [events_of(app)[-1] for _ in range(2)]
    assert [(each["type"], each["stream_id"]) for each in endings] == [("response.completed", "a"), ("error", "a")]


def test_what_a_socket_holds_is_bounded(proxy, upstream):
    upstream.play(claude("ok"))
    with opened(proxy) as app:
        ids = [create(app, input="x" * 60_000, generate=False, stream_id=lane)["response"]["id"] for lane in "ab"]
        assert create(app, previous_response_id=ids[0])["error"]["code"] == "previous_response_not_found"
        assert create(app, previous_response_id=ids[1])["type"] == "response.completed"


def test_forwarded_responses_are_posts_that_count_towards_a_limit(proxy, upstream):
    upstream.play(hosts_response(600))
    with opened(proxy, FEW_TOKENS) as app:
        assert create(app, model="elsewhere")["type"] == "response.completed"
        assert create(app, model="elsewhere", previous_response_id="resp_1")["type"] == "response.completed"
        assert create(app, model="elsewhere")["status"] == 429
    assert [item.get("role") for item in upstream.last.json["input"]] == ["user", "assistant", "user"]
    assert FEW_TOKENS not in str(upstream.last.headers) and b"msg_1" not in upstream.last.body
    with pytest.raises(InvalidStatus, match="403"), opened(proxy, FEW_TOKENS, "/v1/realtime"):
        pass


def test_a_forwarded_stream_that_ends_early_is_an_error(proxy, upstream):
    upstream.play(as_events([{"type": "response.created", "response": {"id": "resp_1"}}]))
    with opened(proxy) as app:
        assert create(app, model="elsewhere")["error"]["code"] == "upstream_incomplete"


def test_a_socket_needs_a_key(proxy):
    with pytest.raises(InvalidStatus, match="401"), opened(proxy, "wrong"):
        pass


def test_a_caller_that_leaves_ends_its_call(proxy, upstream):
    release = threading.Event()
    upstream.play(as_events([{"type": "response.created", "response": {"id": "resp_1"}}, release]))
    with opened(proxy) as app:
        send(app, model="elsewhere")
        name = json.loads(app.recv(20))["headers"]["x-dragoman-request-id"]
    proxy.wait_for_log(name)
    release.set()


def test_a_socket_is_forwarded_until_a_route_needs_its_calls(tmp_path, upstream):
    with socket.create_server(("127.0.0.1", 0)) as listener, serving(tmp_path, {"intercept": ["127.0.0.1"]}) as proxy:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        upgrade = "connection: Upgrade\r\nupgrade: websocket\r\n\r\n"
        listener.settimeout(10)
        with proxy.connect() as app:
            app.sendall(f"GET http://{address}/v1/responses HTTP/1.1\r\nhost: {address}\r\n{upgrade}".encode())
            with listener.accept()[0] as host:
                read_until(host, b"\r\n\r\n")
                host.sendall(f"HTTP/1.1 101 Switching Protocols\r\n{upgrade}".encode())
                read_until(app, b"\r\n\r\n")
                app.sendall(b"before")
                assert host.recv(100) == b"before"
                write_config(tmp_path, claude_at(upstream, intercept=["127.0.0.1"]))
                eventually(lambda: [model.id for model in proxy.sdk().models.list()] == ["m"])
                app.sendall(b"after")
                assert read_until(host) == b""

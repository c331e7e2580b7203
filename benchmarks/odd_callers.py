"""The soak's callers that are heavy, slow or broken, or that need more than one request.

Each scene returns its last reply, or raises `WrongAnswerError`.
"""

import gzip
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import orjson

from .answers import WrongAnswerError, check
from .client import Client, Reply
from .servers import MODEL
from .workloads import Json, Order, Workload, chat_request, messages_request, png_data_url, responses_request

type Scene = Callable[[Client, Order], Awaitable[Reply]]

_WHOLE = Workload("whole")
_CHAT = "/v1/chat/completions"
_RESPONSES = "/v1/responses"
_IMAGE_MARK = "IMAGE"


def _request(client: Client, payload: Json | bytes, path: str = _CHAT, **headers: str) -> bytes:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return replace(client.target, path=path, headers=named).encode(payload)


def _expect(reply: Reply, *statuses: int) -> Reply:
    """A 503 is right only if it is the proxy's own, and says when to come back."""
    if reply.status not in statuses or b'"error"' not in reply.body():
        raise WrongAnswerError(f"not an error with a status of {statuses}", reply)
    if reply.status == 503 and not (b"overloaded" in reply.body() and b"retry-after" in dict(reply.headers)):
        raise WrongAnswerError("a 503 that is not about load", reply)
    return reply


def _answered_or_refused(reply: Reply, order: Order, *statuses: int) -> Reply:
    if reply.status != 200:
        return _expect(reply, *statuses)
    check(reply, _CHAT, order, stream=False)
    return reply


@cache
def _image() -> bytes:
    return png_data_url(20_000_000).encode()


async def large_image(client: Client, order: Order) -> Reply:
    body = orjson.dumps(chat_request(MODEL, _WHOLE, order, image=_IMAGE_MARK)).replace(_IMAGE_MARK.encode(), _image())
    return _answered_or_refused(await client.send(_request(client, body)), order, 503)


async def tiny_values(client: Client, order: Order) -> Reply:
    body = orjson.dumps(chat_request(MODEL, _WHOLE, order))[:-1] + b',"x":[' + b"{}," * 3_000_000 + b"{}]}"
    return _expect(await client.send(_request(client, body)), 400, 413, 503)


@cache
def _bomb() -> bytes:
    return gzip.compress(b" " * 100_000_000)


async def compression_bomb(client: Client, _: Order) -> Reply:
    return _expect(await client.send(_request(client, _bomb(), content_encoding="gzip")), 413)


async def compressed(client: Client, order: Order) -> Reply:
    body = gzip.compress(orjson.dumps(chat_request(MODEL, _WHOLE, order)))
    return _answered_or_refused(await client.send(_request(client, body, content_encoding="gzip")), order)


async def swelling_schema(client: Client, order: Order) -> Reply:
    properties = {f"p{number}": {"$ref": "#/$defs/d"} for number in range(2000)}
    schema = {"type": "object", "properties": properties, "$defs": {"d": {"description": "word " * 12_000}}}
    tools = [{"type": "function", "function": {"name": "wide", "parameters": schema}}]
    reply = await client.send(_request(client, chat_request(MODEL, _WHOLE, order) | {"tools": tools}))
    return _answered_or_refused(reply, order, 400)


async def many_stop_strings(client: Client, order: Order) -> Reply:
    stops = [f"stop{number}" for number in range(40_000)]
    reply = await client.send(_request(client, chat_request(MODEL, _WHOLE, order) | {"stop": stops}))
    return _answered_or_refused(reply, order, 400)


async def stalled_head(client: Client, order: Order) -> Reply:
    return _expect(await client.send(_request(client, chat_request(MODEL, _WHOLE, order))[:40]), 408)


async def stalled_body(client: Client, order: Order) -> Reply:
    return _expect(await client.send(_request(client, chat_request(MODEL, _WHOLE, order))[:-1]), 408)


async def malformed_head(client: Client, order: Order) -> Reply:
    request = _request(client, chat_request(MODEL, _WHOLE, order), transfer_encoding="chunked")
    return _expect(await client.send(request), 400)


async def slow_reader(client: Client, order: Order) -> Reply:
    order = replace(order, tokens=20_000)
    request = _request(client, chat_request(MODEL, replace(_WHOLE, stream=True), order))
    reply = await client.send(request, reads_after=2)
    check(reply, _CHAT, order, stream=True)
    return reply


async def several_choices(client: Client, order: Order) -> Reply:
    reply = await client.send(_request(client, chat_request(MODEL, _WHOLE, order) | {"n": 3}))
    choices = orjson.loads(reply.body()).get("choices", [])
    if [choice["message"]["content"] for choice in choices] != [order.answer()] * 3:
        raise WrongAnswerError("not three right choices", reply)
    return reply


async def stored_conversation(client: Client, order: Order) -> Reply:
    fields: Json = {"store": True}
    for _ in range(3):
        reply = await client.send(_request(client, responses_request(MODEL, _WHOLE, order) | fields, _RESPONSES))
        check(reply, _RESPONSES, order, stream=False)
        fields["previous_response_id"] = orjson.loads(reply.body())["id"]
    return reply


async def compaction(client: Client, order: Order) -> Reply:
    payload = {"model": MODEL, "input": order.prompt()}
    reply = await client.send(_request(client, payload, f"{_RESPONSES}/compact"))
    if "compaction" not in [item.get("type") for item in orjson.loads(reply.body()).get("output", [])]:
        raise WrongAnswerError("no compaction item", reply)
    return reply


async def counted_tokens(client: Client, order: Order) -> Reply:
    messages = messages_request(MODEL, _WHOLE, order)["messages"]
    for path, field in (("/v1/messages/count_tokens", "messages"), (f"{_RESPONSES}/input_tokens", "input")):
        reply = await client.send(_request(client, {"model": MODEL, field: messages}, path))
        if orjson.loads(reply.body()).get("input_tokens") != order.tokens:
            raise WrongAnswerError("not the provider's count", reply)
    return reply


class OddCaller(NamedTuple):
    name: str
    weight: float  # beside about 155 for all ordinary cases
    scene: Scene


ODD_CALLERS = [
    OddCaller("compressed", 1, compressed),
    OddCaller("three choices", 1, several_choices),
    OddCaller("stored conversation", 1, stored_conversation),
    OddCaller("compaction", 0.5, compaction),
    OddCaller("counted tokens", 0.5, counted_tokens),
    OddCaller("malformed head", 0.05, malformed_head),
    OddCaller("stalled head", 0.03, stalled_head),
    OddCaller("stalled body", 0.02, stalled_body),
    OddCaller("slow reader", 0.01, slow_reader),
    OddCaller("swelling schema", 0.05, swelling_schema),
    OddCaller("40,000 stop strings", 0.02, many_stop_strings),
    OddCaller("three million tiny values", 0.01, tiny_values),
    OddCaller("compression bomb", 0.01, compression_bomb),
]

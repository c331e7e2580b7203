"""Reads a reply, whole or streamed, and holds it against what was ordered."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import orjson
from botocore.eventstream import EventStreamBuffer

from .client import Reply
from .workloads import CONVERSE, GEMINI, OLLAMA, TOOL_NAME, Json, Order

_FINISH_REASONS = {"end_turn": "stop", "tool_use": "tool_calls"}


class WrongAnswerError(Exception):
    def __init__(self, problem: str, reply: Reply) -> None:
        body = reply.body()
        excerpt = body if len(body) < 500 else body[:200] + b" ... " + body[-300:]
        super().__init__(f"{problem} (status {reply.status}, body {excerpt!r})")


@dataclass
class Answer:
    text: str = ""
    tool: str = ""
    arguments: str = ""
    finish: str = ""
    error: str = ""
    token_times: list[float] = field(default_factory=list)

    def add_call(self, name: str, arguments: Json | str) -> None:
        self.tool += name
        self.arguments += arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()

    def finish_properly(self) -> None:
        self.finish = "tool_calls" if self.tool else "stop"


def _aws_events(reply: Reply) -> Iterator[tuple[float, Json]]:
    frames = EventStreamBuffer()
    for arrived, piece in reply.pieces:
        frames.add_data(piece)
        for frame in frames:
            payload = orjson.loads(frame.payload)
            yield arrived, {"error": payload} if ":exception-type" in frame.headers else payload


def _events(reply: Reply) -> Iterator[tuple[float, Json]]:
    if (b"content-type", b"application/vnd.amazon.eventstream") in reply.headers:
        yield from _aws_events(reply)
        return
    if not reply.streamed:
        yield reply.ended, orjson.loads(reply.body())
        return
    rest = b""
    for arrived, piece in reply.pieces:
        *lines, rest = (rest + piece).split(b"\n")
        for line in lines:
            if (data := line.removeprefix(b"data:").strip()).startswith(b"{"):
                yield arrived, orjson.loads(data)


def _read_chat(answer: Answer, event: Json) -> None:
    for choice in event["choices"]:
        message = choice.get("delta") or choice.get("message") or {}
        answer.text += message.get("content") or ""
        for call in message.get("tool_calls") or ():
            answer.tool += call["function"].get("name") or ""
            answer.arguments += call["function"].get("arguments") or ""
        answer.finish = choice.get("finish_reason") or answer.finish


def _read_responses(answer: Answer, event: Json) -> None:
    match event:
        case {"type": "response.output_text.delta", "delta": text}:
            answer.text += text
        case {"type": "response.function_call_arguments.delta", "delta": arguments}:
            answer.arguments += arguments
        case {"type": "response.output_item.added", "item": {"type": "function_call", "name": name}}:
            answer.tool += name
        case {"type": "response.failed", "response": {"error": {"message": message}}}:
            answer.error = message
        case {"object": "response", "output": items}:
            for item in items:
                answer.text += "".join(part["text"] for part in item.get("content", ()))
                answer.tool += item.get("name", "")
                answer.arguments += item.get("arguments", "")
    if event.get("response", event).get("status") == "completed":
        answer.finish_properly()


def _read_anthropic(answer: Answer, event: Json) -> None:
    fields = event.get("delta") or event.get("content_block") or event
    for block in fields.get("content", [fields]):
        answer.text += block.get("text", "")
        answer.tool += block.get("name", "")
        answer.arguments += block.get("partial_json", "")
        if block.get("input"):
            answer.arguments += orjson.dumps(block["input"]).decode()
    answer.finish = _FINISH_REASONS.get(fields.get("stop_reason"), answer.finish)


def _read_gemini(answer: Answer, event: Json) -> None:
    for candidate in event.get("candidates", ()):
        for part in candidate.get("content", {}).get("parts", ()):
            answer.text += part.get("text", "")
            if call := part.get("functionCall"):
                answer.add_call(call["name"], call["args"])
        if candidate.get("finishReason") == "STOP":
            answer.finish_properly()


def _read_converse(answer: Answer, event: Json) -> None:
    piece = event.get("delta") or event.get("start") or {}
    for block in event["output"]["message"]["content"] if "output" in event else [piece]:
        answer.text += block.get("text", "")
        call = block.get("toolUse", {})
        answer.add_call(call.get("name", ""), call.get("input", ""))
    answer.finish = _FINISH_REASONS.get(event.get("stopReason"), answer.finish)


def _read_ollama(answer: Answer, event: Json) -> None:
    answer.text += event["message"]["content"]
    for call in event["message"].get("tool_calls", ()):
        answer.add_call(call["function"]["name"], call["function"]["arguments"])
    if event["done"] and event["done_reason"] == "stop":
        answer.finish_properly()


_READERS = {
    "/v1/responses": _read_responses,
    "/v1/messages": _read_anthropic,
    GEMINI: _read_gemini,
    CONVERSE: _read_converse,
    OLLAMA: _read_ollama,
}


def read(reply: Reply, path: str) -> Answer:
    """The path that was asked says which format the reply must be in."""
    answer = Answer()
    reader = _READERS.get(path, _read_chat)
    try:
        for arrived, event in _events(reply):
            before = len(answer.text)
            if error := event.get("error"):
                answer.error = error if isinstance(error, str) else error["message"]
            else:
                reader(answer, event)
            if len(answer.text) > before:
                answer.token_times.append(arrived)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise WrongAnswerError(f"unreadable: {error!r}", reply) from error
    return answer


def check(reply: Reply, path: str, order: Order, stream: bool) -> Answer:
    """Raises unless the reply is the complete answer to the order."""
    answer = read(reply, path)
    if reply.status != 200 or answer.error:
        raise WrongAnswerError("an error", reply)
    if reply.streamed != stream:
        raise WrongAnswerError("not a stream" if stream else "a stream", reply)
    if order.act == "tool":
        right = (answer.text, answer.tool) == ("", TOOL_NAME) and _same_json(answer.arguments, order.answer())
    else:
        right = (answer.text, answer.tool) == (order.answer(), "")
    if not right:
        raise WrongAnswerError(f"not the answer to {order.nonce}", reply)
    if answer.finish != ("tool_calls" if order.act == "tool" else "stop"):
        raise WrongAnswerError(f"finish reason {answer.finish!r}", reply)
    return answer


def _same_json(left: str, right: str) -> bool:
    try:
        return orjson.loads(left) == orjson.loads(right)
    except orjson.JSONDecodeError:
        return False

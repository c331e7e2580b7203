"""Carries thinking through a tool loop whose chat bodies pass through, as thinking.py does for translated ones."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ...backends.openai import OpenAICompatible
from ...core.events import CallStart, Event, Reasoning
from ...core.jsonio import Json, is_list, is_object, load_object
from ...core.request import Message, ProviderState, ToolCall
from ...core.steps import Respond, Step, Steps, Write, through
from ...core.thinking import ThinkingRecorder, restore_thinking
from ...pipeline.attempt import Attempt
from .encode import STATE_FORMAT
from .passthrough_messages import calls_of, thought_signature, with_thought_signature


def _outline(message: Any) -> Message:
    """As much of a message as finds its entry in the store: its calls, unless it has its thinking already."""
    calls = calls_of(message) if is_object(message) else []
    if not calls or message.get("reasoning_content") or thought_signature(calls[0]):
        return Message("assistant", [])
    return Message("assistant", [ToolCall(str(call.get("id")), "", "") for call in calls])


def _filled_in(message: Json, restored: Message, field: str | None) -> Json:
    if restored.thinking and field == "reasoning_content":
        return message | {"reasoning_content": restored.thinking[0].text}
    if not any(call.state for call in restored.calls):
        return message
    calls = [
        with_thought_signature(given, call.state.data["thought_signature"]) if call.state else given
        for given, call in zip(calls_of(message), restored.calls, strict=True)
    ]
    return message | {"tool_calls": calls}


def _events(message: Json) -> list[Event]:
    """`message` may be a delta. It has been tidied, so only a call's first piece has an id."""
    events: list[Event] = []
    if isinstance(message.get("reasoning_content"), str):
        events.append(Reasoning(message["reasoning_content"]))
    for call in calls_of(message):
        signature = thought_signature(call)
        state = ProviderState(STATE_FORMAT, {"thought_signature": signature}) if signature else None
        if isinstance(call.get("id"), str) and call["id"]:
            events.append(CallStart(call["id"], "", state))
    return events


class _ReplyRecorder:
    """Reads what goes to the caller, and stores each choice's thinking before its end does."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._recorders: defaultdict[str, ThinkingRecorder] = defaultdict(ThinkingRecorder)  # by the choice's index

    def _read(self, document: bytes) -> Steps[None]:
        choices: list[Json] = (load_object(document) or {}).get("choices") or []
        for choice in choices:
            recorder = self._recorders[str(choice.get("index"))]
            recorder.feed(_events(choice.get("delta") or choice.get("message") or {}))
            if choice.get("finish_reason") or "message" in choice:
                yield from recorder.save(self._attempt)

    def handle(self, step: Step) -> Steps[Any]:
        if type(step) is Respond and step.body:
            yield from self._read(step.body)
        elif type(step) is Write:
            for event in step.data.split(b"\n\n"):
                yield from self._read(event.partition(b"data: ")[2].replace(b"\ndata: ", b"\n"))
        return (yield step)


def carry_chat_thinking(attempt: Attempt, body: Json, send: Callable[[Json], Steps[None]]) -> Steps[None]:
    """Runs `send`, which passes a body through, on this one with its stored thinking."""
    messages = body.get("messages")
    field = attempt.provider.thinking_field(attempt.job) if isinstance(attempt.provider, OpenAICompatible) else None
    if field is None or not is_list(messages):
        yield from send(body)
        return
    restored = yield from restore_thinking(attempt, [_outline(message) for message in messages])
    if restored:
        body = body | {"messages": [_filled_in(*pair, field) for pair in zip(messages, restored, strict=True)]}
    yield from through(send(body), _ReplyRecorder(attempt).handle)

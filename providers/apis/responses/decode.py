"""Reads the replies of OpenAI's Responses API, as a provider's."""

from dataclasses import dataclass, field
from typing import Any

from ...core.errors import bad_gateway, error_from_payload
from ...core.events import new_id
from ...core.jsonio import Json, compact, is_object, load_object, without_none
from ..decoder import Decoder
from .facts import LAST_EVENTS, incomplete_reason, read_usage

RESPONSES_STATE = "responses"
PHASES = ("commentary", "final_answer")


def _reasoning_state(item: Json) -> Json | None:
    """The item as it must go back. Nothing is stored, so its id is good only beside encrypted content."""
    summary: list[Json] = item.get("summary") or []
    if item.get("encrypted_content"):
        state = {"id": item.get("id"), "summary": summary, "encrypted_content": item["encrypted_content"]}
        return {"type": "reasoning"} | without_none(state)
    if item.get("content"):
        return {"type": "reasoning", "summary": summary, "content": item["content"]}
    return None


def _arguments(item: Json) -> str:
    given = item.get("arguments") or ""
    return compact(given) if is_object(given) else given


def _is_same_json(one: str, other: str) -> bool:
    parsed = load_object(one)
    return parsed is not None and parsed == load_object(other)


@dataclass(slots=True)
class _Item:
    """What has been seen of one output item."""

    fields: Json = field(default_factory=dict[str, Any])  # as it was added, and then as it was finished
    delta_type: str | None = None  # of the text or reasoning that was passed on
    pieces: list[str] = field(default_factory=list[str])  # of a call's arguments
    whole_arguments: str = ""  # from their own closing event
    is_finished: bool = False


class ResponsesDecoder(Decoder):
    """An item's deltas are passed on as they come. What they lacked is taken from the finished item."""

    def __init__(self, token_limit: int | None, state_format: str = RESPONSES_STATE) -> None:
        super().__init__()
        self.state_format = state_format
        self._token_limit = token_limit
        self._ends_in_whole_call = False
        self._items: dict[Any, _Item] = {}  # by index, or by id on a host that sends no indices
        self._finished_count = 0
        self._streamed_call: _Item | None = None
        self._waiting: list[_Item] = []  # finished while that call was open
        self._phase: str | None = None  # of the last message, until a call has taken it along

    def _item_of(self, payload: Json) -> _Item:
        key = payload.get("output_index")
        if key is None:
            fields: Json = payload.get("item") or {}
            key = payload.get("item_id") or fields.get("id") or fields.get("call_id")
        item = self._items.get(key)
        if item is None or item.is_finished:  # a host may give all its items one index
            item = _Item()
            self._items[key] = item
        return item

    def _start_call(self, call_id: str, name: str) -> None:
        """No other API has a place for a message's phase, so it travels as the state of the next call."""
        self.call(call_id, name, {"phase": self._phase} if self._phase else None)
        self._phase = None

    def _pass_on(self, item: _Item) -> None:
        """Items of other types are tools that ran on the server."""
        fields = item.fields
        if fields["type"] == "function_call":
            if not fields["name"]:
                raise ValueError("a call with no name")
            self._start_call(fields.get("call_id") or new_id("call_"), fields["name"])
            self.arguments(_arguments(fields) or item.whole_arguments or "".join(item.pieces))
            self.end_call()
        elif fields["type"] == "message" and not item.delta_type:
            for part in fields.get("content") or ():
                self.text(part.get("text") or part.get("refusal"))
        elif fields["type"] == "reasoning":
            if not item.delta_type:
                parts: list[Json] = fields.get("summary") or fields.get("content") or []
                self.reasoning("\n\n".join(part["text"] for part in parts))
            state = _reasoning_state(fields)
            if state:
                self.signed(state)

    def _finish_streamed_call(self, item: _Item) -> None:
        sent = "".join(item.pieces)
        complete = _arguments(item.fields) or item.whole_arguments or sent
        if complete.startswith(sent):
            self.arguments(complete[len(sent) :])
        elif not _is_same_json(sent, complete):
            raise bad_gateway("The provider's finished call differs from the one that it streamed.")
        self.end_call()
        self._streamed_call = None
        for waiting in self._waiting:
            self._pass_on(waiting)
        self._waiting = []

    def _item_added(self, item: _Item, fields: Json) -> None:
        item.fields = fields
        is_named_call = fields["type"] == "function_call" and fields.get("name") and fields.get("call_id")
        if is_named_call and self._streamed_call is None:
            self._streamed_call = item
            self._start_call(fields["call_id"], fields["name"])

    def _item_done(self, item: _Item, fields: Json) -> None:
        item.fields = fields
        item.is_finished = True
        self._finished_count += 1
        if fields.get("phase") in PHASES:
            self._phase = fields["phase"]
        self._ends_in_whole_call = fields["type"] == "function_call" and load_object(_arguments(fields)) is not None
        if item is self._streamed_call:
            self._finish_streamed_call(item)
        elif self._streamed_call is None:
            self._pass_on(item)
        else:
            self._waiting.append(item)

    def _finish_items(self, output: list[Json], is_completed: bool) -> None:
        """Those that had no closing event of their own."""
        for index in range(self._finished_count, len(output)):
            fields = output[index]
            item = self._items.get(index) or self._items.get(fields.get("id")) or _Item()
            if not item.is_finished:
                self._item_done(item, fields)
        for item in self._items.values():
            if item.is_finished or item.fields.get("type") != "function_call":
                continue
            if is_completed and load_object(item.whole_arguments or "".join(item.pieces)) is None:
                raise bad_gateway("The provider never finished a call that it began.")
            self._item_done(item, item.fields | {"arguments": ""})

    def _is_at_limit(self) -> bool:
        """llama-server calls a response completed even when the token limit has cut it."""
        if not (self._token_limit and self.usage) or self._ends_in_whole_call:
            return False
        return self.usage.completion == self._token_limit

    def _finish(self, response: Json) -> None:
        self.usage = read_usage(response)
        status = response.get("status") or "completed"
        if response.get("error"):
            raise error_from_payload(response)
        if status not in ("completed", "incomplete"):
            raise bad_gateway(f"The provider's response ended with the status {status!r}.")
        self._finish_items(response.get("output") or [], is_completed=status == "completed")
        if status == "completed":
            self.reason = "length" if self._is_at_limit() else "stop"
        else:
            self.reason = incomplete_reason(response)

    def whole(self, reply: Json) -> None:
        if "output" not in reply:
            raise ValueError("not a response")
        self._finish(reply)

    def event(self, name: str, payload: Json) -> None:
        kind = payload["type"]  # some hosts name no events
        match kind:
            case "response.output_text.delta" | "response.refusal.delta":
                self._item_of(payload).delta_type = kind
                self.text(payload["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                item = self._item_of(payload)
                item.delta_type = item.delta_type or kind
                if item.delta_type == kind:  # a host may send the same text as both
                    self.reasoning(payload["delta"])
            case "response.reasoning_summary_part.added" if self._item_of(payload).delta_type:
                self.reasoning("\n\n")
            case "response.function_call_arguments.delta":
                item = self._item_of(payload)
                item.pieces.append(payload["delta"])
                if item is self._streamed_call:
                    self.arguments(payload["delta"])
            case "response.function_call_arguments.done":
                self._item_of(payload).whole_arguments = _arguments(payload)
            case "response.output_item.added":
                self._item_added(self._item_of(payload), payload["item"])
            case "response.output_item.done":
                self._item_done(self._item_of(payload), payload["item"])
            case "error":
                raise error_from_payload(payload)
            case _ if kind in LAST_EVENTS:
                self._finish(payload["response"] | {"status": kind.removeprefix("response.")})
                self.done = True
            case _:
                pass

"""Reads the replies of OpenAI's Responses API, as a provider's."""

from collections.abc import Mapping

from ..errors import bad_gateway, error_from_payload
from ..events import FinishReason
from ..jsonio import Json, without_none
from ..payloads import openai_usage
from .decoder import Decoder

STATE_FORMAT = "responses"
_INCOMPLETE_REASONS: dict[str, FinishReason] = {
    "max_output_tokens": "length",
    "max_messages": "length",
    "reasoning_deadline_exceeded": "length",
    "steered": "length",
    "content_filter": "content_filter",
}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def _reasoning_state(item: Json) -> Json | None:
    """The item as it must go back. Nothing is stored, so its id is good only beside encrypted content."""
    summary: list[Json] = item.get("summary") or []
    if item.get("encrypted_content"):
        state = {"id": item.get("id"), "summary": summary, "encrypted_content": item["encrypted_content"]}
        return {"type": "reasoning"} | without_none(state)
    if item.get("content"):
        return {"type": "reasoning", "summary": summary, "content": item["content"]}
    return None


class ResponsesDecoder(Decoder):
    """An item's deltas are passed on as they come. What they lacked is taken from the finished item."""

    state_format = STATE_FORMAT

    def __init__(self, tool_names: Mapping[str, str]) -> None:
        super().__init__(tool_names)
        self._streamed: dict[int, str] = {}  # by each unfinished item's index: the type of its deltas
        self._finished_count = 0
        self._call_index: int | None = None  # of the call being streamed
        self._call_pieces: list[str] = []
        self._waiting: list[tuple[Json, bool]] = []  # items that finished while that call was open

    def _item(self, item: Json, text_was_streamed: bool) -> None:
        """Items of other types are tools that ran on the server."""
        if item["type"] == "function_call":
            self.call(item["call_id"], item["name"])
            self.arguments(item.get("arguments"))
            self.end_call()
        elif item["type"] == "message" and not text_was_streamed:
            for part in item.get("content") or ():
                self.text(part.get("text") or part.get("refusal"))
        elif item["type"] == "reasoning":
            if not text_was_streamed:
                self.reasoning("\n\n".join(part["text"] for part in item.get("summary") or item.get("content") or ()))
            state = _reasoning_state(item)
            if state:
                self.signed(state)

    def _finish_streamed_call(self, item: Json) -> None:
        sent = "".join(self._call_pieces)
        complete = item.get("arguments") or sent
        if not complete.startswith(sent):
            raise bad_gateway("The provider's finished call differs from the one that it streamed.")
        self.arguments(complete[len(sent) :])
        self.end_call()
        self._call_index = None
        for waiting, text_was_streamed in self._waiting:
            self._item(waiting, text_was_streamed)
        self._waiting = []

    def _item_added(self, index: int, item: Json) -> None:
        if item["type"] == "function_call" and item.get("name") and item.get("call_id") and self._call_index is None:
            self._call_index = index
            self._call_pieces = []
            self.call(item["call_id"], item["name"])

    def _item_done(self, index: int, item: Json) -> None:
        self._finished_count += 1
        text_was_streamed = self._streamed.pop(index, None) is not None
        if index == self._call_index:
            self._finish_streamed_call(item)
        elif self._call_index is None:
            self._item(item, text_was_streamed)
        else:
            self._waiting.append((item, text_was_streamed))

    def _finish(self, response: Json) -> None:
        status = response.get("status") or "completed"
        if response.get("error"):
            raise error_from_payload(response)
        if status not in ("completed", "incomplete"):
            raise bad_gateway(f"The provider's response ended with the status {status!r}.")
        output: list[Json] = response.get("output") or []
        for index in range(self._finished_count, len(output)):
            self._item_done(index, output[index])
        if self._waiting:
            raise bad_gateway("The provider never finished a call that it began.")
        self.usage = openai_usage(response.get("usage"))
        if status == "completed":
            self.reason = "stop"
        else:
            details: Json = response.get("incomplete_details") or {}
            self.stop(details.get("reason") or "max_output_tokens", _INCOMPLETE_REASONS)

    def whole(self, reply: Json) -> None:
        self._finish(reply | {"output": reply["output"]})

    def event(self, name: str, payload: Json) -> None:
        kind = payload["type"]  # some hosts name no events
        index = payload.get("output_index", 0)
        match kind:
            case "response.output_text.delta" | "response.refusal.delta":
                self._streamed[index] = kind
                self.text(payload["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                if self._streamed.setdefault(index, kind) == kind:  # a host may send the same text as both
                    self.reasoning(payload["delta"])
            case "response.reasoning_summary_part.added" if index in self._streamed:
                self.reasoning("\n\n")
            case "response.function_call_arguments.delta" if index == self._call_index:
                self._call_pieces.append(payload["delta"])
                self.arguments(payload["delta"])
            case "response.output_item.added":
                self._item_added(index, payload["item"])
            case "response.output_item.done":
                self._item_done(index, payload["item"])
            case "error":
                raise error_from_payload(payload)
            case _ if kind in _LAST_EVENTS:
                self._finish(payload["response"] | {"status": kind.removeprefix("response.")})
                self.done = True
            case _:
                pass

"""Writes the replies that carry a model's summary of a conversation."""

import time
from collections.abc import Iterable

from ...core.changes import Changes
from ...core.errors import bad_gateway
from ...core.events import Event, Finish, Text, Usage
from ...core.jsonio import Json
from ...core.store import CallerStore
from ..reply_io import Writer
from .compaction import pack_summary, retained_items
from .objects import item_id, listed_item, new_response_id, usage_object
from .parse import ParsedRequest
from .write import INCOMPLETE_REASONS, ResponsesWriter


def _summary(events: list[Event]) -> str:
    """It will replace the conversation, so one that is cut short or empty is a failure."""
    finish = events[-1]
    assert type(finish) is Finish
    if finish.reason in INCOMPLETE_REASONS:
        message = f"The model's summary was cut short ({INCOMPLETE_REASONS[finish.reason]})."
        raise bad_gateway(message, "compaction_failed")
    summary = "".join(event.text for event in events if type(event) is Text).strip()
    if finish.reason == "tool_calls" or not summary:
        raise bad_gateway("The model wrote no summary of the conversation.", "compaction_failed")
    return summary


class TriggeredCompactionWriter(ResponsesWriter):
    """Answers a compaction_trigger. Nothing is sent until the summary is whole, so a failure can still be retried."""

    def __init__(self, body: Json, parsed: ParsedRequest, store: CallerStore, changes: Changes) -> None:
        super().__init__(body, parsed._replace(items=retained_items(parsed.items)), store, changes)
        self._held: list[Event] = []

    def stream(self, events: Iterable[Event]) -> bytes:
        self._held += events
        return b""

    def whole(self, events: list[Event]) -> Json:
        content = pack_summary(_summary(self._held + events))
        self._begin()
        self._open("compaction", "cmp_", encrypted_content=content)
        return super().whole(events[-1:])


class CompactWriter(Writer):
    """Answers /v1/responses/compact, which never streams."""

    def __init__(self, items: list[Json]) -> None:
        super().__init__()
        self._id = new_response_id()
        retained = enumerate(retained_items(items))
        self._retained = [listed_item(item, item_id("msg_", self._id, index)) for index, item in retained]

    def stream(self, events: Iterable[Event]) -> bytes:
        raise NotImplementedError

    def whole(self, events: list[Event]) -> Json:
        finish = events[-1]
        assert type(finish) is Finish
        compaction = {
            "id": item_id("cmp_", self._id, len(self._retained)),
            "type": "compaction",
            "encrypted_content": pack_summary(_summary(events)),
        }
        return {
            "id": self._id,
            "object": "response.compaction",
            "created_at": int(time.time()),
            "output": [*self._retained, compaction],
            "usage": usage_object(finish.usage or Usage(0, 0)),  # it may not be null here
            **self._extra_fields,
        }

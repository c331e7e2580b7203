"""A recorded request as a list of items and the tools on offer, and its reply as blocks."""

from typing import Any, NamedTuple

from ..core.jsonio import Json, is_list, object_in, text_in
from ..core.outcome import Outcome
from .api import Api
from .transcript import Block, Draft


class Answer(NamedTuple):
    blocks: list[Block]
    facts: Outcome


def read_answer(api: Api, payloads: list[Json], telling: list[Json] | None = None) -> Answer:
    """`telling` are those of the payloads that may hold facts, and not only output. By default all may."""
    draft = Draft()
    facts = api.facts(Outcome())
    for payload in payloads:
        api.transcript.see(draft, payload)
    for payload in payloads if telling is None else telling:
        facts.see(payload)
    return Answer(list(draft.blocks()), facts.outcome)


class Prompt:
    """An item is read only when it is asked for, since most of a request repeats the one before."""

    def __init__(self, api: Api, body: Json) -> None:
        self.transcript = api.transcript
        self.body = body
        if wrapper := api.transcript.wrapper_field:
            body = object_in(body.get(wrapper))
        self._instruction_fields = [name for name in api.transcript.instruction_fields if body.get(name)]
        self._history_field = next((name for name in api.transcript.history_fields if body.get(name)), "")
        history = body.get(self._history_field, [])
        self._is_listed = is_list(history)
        self.items: list[Any] = [{"role": "system", "content": body[name]} for name in self._instruction_fields]
        self.items += history if is_list(history) else [history]

    def blocks(self, index: int) -> list[Block]:
        return self.transcript.read(self.items[index])

    def place(self, index: int) -> str:
        """Where an item stands in the body."""
        if index < len(self._instruction_fields):
            return self._instruction_fields[index]
        if not self._is_listed:
            return self._history_field
        return f"{self._history_field}[{index - len(self._instruction_fields)}]"

    @property
    def previous_response_id(self) -> str:
        return text_in(self.body.get("previous_response_id"))

    @property
    def continued_id(self) -> str:
        """The id of the reply that this goes on from, if the provider keeps the history."""
        return self.previous_response_id or text_in(object_in(self.body.get("thread")).get("previous_message_id"))

    def tools(self) -> dict[str, Json]:
        """By name."""
        return {text_in(tool.get("name") or tool.get("type")): tool for tool in self.transcript.tools(self.body)}

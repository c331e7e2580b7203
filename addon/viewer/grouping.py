"""Finds the call that each call continues, and so its conversation."""

from array import array
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import dropwhile, filterfalse, takewhile
from typing import Any, NamedTuple

from ...providers.apis.recorded import Answer, Prompt
from ...providers.apis.sessions import Session, conversation_id
from ...providers.apis.transcript import Block, Transcript
from ...providers.core.jsonio import compact
from .context import split_context

_MAX_REMEMBERED_ITEMS = 100_000
_MAX_CANDIDATES = 16  # of the calls that had the very same history, or of a session's conversations
_MAX_TITLE_LENGTH = 120
_MIN_DISTINCT_LENGTH = 80  # characters; a shorter reply may well be given in two conversations
_MIN_DISTINCT_ID_LENGTH = 16


class _Item(NamedTuple):
    """An entry of a history, reduced to what recognises it."""

    key: int  # the same wherever its cache marks stand
    role: str
    marks: frozenset[int]  # of an assistant's texts and calls, which a later request may repeat in another form


class CallRequest(NamedTuple):
    number: int
    caller: str
    session: Session | None
    logged_id: str  # of its conversation, as the running proxy saw it; empty in an older record
    prompt: Prompt
    is_cut: bool  # the record has too little of it to be read


@dataclass(slots=True)
class Conversation:
    id: str
    title: str
    is_subagent: bool
    instructions: frozenset[int]  # the lines of its first system prompt, if it belongs to a session
    last_call: int = 0


@dataclass(slots=True)
class Placement:
    conversation: Conversation
    previous: int | None  # the number of the call that this one follows
    added: list[int]  # the indexes of the items that the previous call neither sent nor got
    departure: str = ""  # how its history is not simply that of the conversation's last call and its reply


@dataclass(slots=True)
class _Call:
    number: int
    conversation: Conversation
    keys: "array[int]"
    system_keys: tuple[int, ...]
    reply_marks: frozenset[int]
    reply_gist: int
    has_failed: bool


@dataclass(slots=True)
class _Scope:
    """The calls of one caller's session, or those of its calls that name none."""

    by_history: dict[int, list[_Call]] = field(default_factory=dict[int, list[_Call]])
    by_reply: dict[int, _Call] = field(default_factory=dict[int, _Call])
    conversations: list[Conversation] = field(default_factory=list[Conversation])


def _marks(blocks: list[Block], only_distinct: bool = False) -> frozenset[int]:
    marks: set[int] = set()
    for block in blocks:
        if block.kind == "call" and (len(block.call_id) >= _MIN_DISTINCT_ID_LENGTH or not only_distinct):
            marks.add(hash((block.call_id, block.name)))
        elif block.kind == "text" and (len(block.text) >= _MIN_DISTINCT_LENGTH or not only_distinct):
            marks.add(hash(block.text.strip()))
    return frozenset(marks)


def _gist(blocks: list[Block]) -> int:
    """Of a reply. Apps add, change or drop the ids of its calls, and may keep each piece of a stream as a message."""
    text = "".join(block.text for block in blocks if block.kind == "text")
    return hash(("".join(text.split()), *(block.name for block in blocks if block.kind == "call")))


def _reworded_reply(prompt: Prompt, items: list[_Item], new: list[int], gist: int) -> list[int]:
    """The first of the new items that are the assistant's, if together they are the reply with that gist."""
    from_assistant = dropwhile(lambda index: items[index].role != "assistant", new)
    indexes = list(takewhile(lambda index: items[index].role == "assistant", from_assistant))
    return indexes if _gist([block for index in indexes for block in prompt.blocks(index)]) == gist else []


def _title(prompt: Prompt, items: list[_Item]) -> str:
    """The user's first words of their own."""
    texts = (
        block.text
        for index, item in enumerate(items)
        if item.role == "user"
        for block in prompt.blocks(index)
        if block.kind == "text"
    )
    title = ""
    for text in texts:
        if own_words := split_context(text)[1].strip():
            title = own_words
            break
        title = title or text
    title = " ".join(title[: 4 * _MAX_TITLE_LENGTH].split())
    return title if len(title) <= _MAX_TITLE_LENGTH else f"{title[:_MAX_TITLE_LENGTH]}..."


def _instructions(prompt: Prompt, items: list[_Item]) -> frozenset[int]:
    lines: set[str] = set()
    for index, item in enumerate(items):
        if item.role != "system":
            break
        for block in prompt.blocks(index):
            lines.update(block.text.splitlines())
    return frozenset(map(hash, lines - {""}))


def _are_alike(first: frozenset[int], second: frozenset[int]) -> bool:
    return 2 * len(first & second) >= len(first | second)


def _new_and_missing(call: _Call, previous: _Call) -> tuple[list[int], Counter[int]]:
    """The indexes of the items that were not sent before, and the keys of those that were not sent again."""
    length = len(previous.keys)
    if call.keys[:length] == previous.keys:  # a history mostly grows at its end
        return list(range(length, len(call.keys))), Counter()
    sent_before = Counter(previous.keys)
    new: list[int] = []
    for index, key in enumerate(call.keys):
        if sent_before.get(key):
            sent_before[key] -= 1
        else:
            new.append(index)
    return new, sent_before


def _compare(prompt: Prompt, items: list[_Item], call: _Call, previous: _Call) -> tuple[list[int], str]:
    """The indexes of the new items, and a sentence if something that came before is missing."""
    new, left_out = _new_and_missing(call, previous)
    reply = set(_reworded_reply(prompt, items, new, previous.reply_gist) if previous.reply_marks else ())
    added: list[int] = []
    has_reply = bool(reply) or not previous.reply_marks
    for index in filterfalse(reply.__contains__, new):
        item = items[index]
        has_reply = has_reply or not item.marks.isdisjoint(previous.reply_marks)
        if not (item.role == "assistant" and previous.reply_marks and item.marks <= previous.reply_marks):
            added.append(index)
    missing = left_out.total() - sum(left_out[key] for key in set(previous.system_keys))
    count = len(previous.keys) - len(previous.system_keys)
    if missing:
        what = "replaced, as in a compaction" if 2 * missing > count else "edited"
        lost = f"{missing} of its {count} messages" + ("" if has_reply else ", and its reply")
        return added, f"The history was {what}. Changed or left out since call {previous.number}: {lost}."
    if has_reply:
        return added, ""
    if all(items[index].role == "system" for index in added):
        return added, f"The request of call {previous.number} was sent again, without its reply."
    return added, f"The reply of call {previous.number} was changed or left out of the history."


def _branch(previous: int, last_call: int) -> str:
    if previous == last_call:
        return ""
    return f"A branch: this goes on from call {previous}, and not from call {last_call}."


def _histories(turns: list[_Item]) -> list[int]:
    """For each turn, a hash of the history up to it."""
    histories: list[int] = []
    history = 0
    for turn in turns:
        history = hash((history, turn.key))
        histories.append(history)
    return histories


def _remember_history(scope: _Scope, call: _Call, answer: Answer, last_turn: _Item, history: int) -> None:
    same_history = scope.by_history.setdefault(history, [])
    same_history.append(call)
    del same_history[:-_MAX_CANDIDATES]
    for mark in call.reply_marks:
        scope.by_reply[hash((last_turn.key, mark))] = call
    for mark in _marks(answer.blocks, only_distinct=True):
        scope.by_reply[mark] = call


class Grouper:
    """Give it a record's calls in their order."""

    def __init__(self) -> None:
        self._items: dict[int, _Item] = {}  # by the hash of their JSON
        self._last_transcript: Transcript | None = None
        self._last_items: list[tuple[Any, _Item]] = []
        self._calls: dict[int, _Call] = {}
        self._by_response_id: dict[str, _Call] = {}
        self._scopes: dict[tuple[str, Session | None], _Scope] = {}
        self._longest_calls: dict[tuple[str, str], _Call] = {}  # by the caller and the conversation's id in the log
        self._ids: set[str] = set()

    def _item(self, transcript: Transcript, raw: Any) -> _Item:
        """Each request repeats its history, so most items are known already."""
        raw_key = hash((transcript, compact(raw)))
        item = self._items.get(raw_key)
        if item is None:
            if len(self._items) >= _MAX_REMEMBERED_ITEMS:
                self._items.clear()
            blocks = transcript.read(raw)
            role = blocks[0].role if blocks else "system"
            marks = _marks(blocks) if role == "assistant" else frozenset[int]()
            item = self._items[raw_key] = _Item(hash(tuple(blocks)), role, marks)
        return item

    def _read_items(self, prompt: Prompt) -> list[_Item]:
        """Comparing with the last request's items is faster still than looking them up."""
        last = self._last_items if prompt.transcript is self._last_transcript else []
        items = [
            last[index][1] if index < len(last) and last[index][0] == raw else self._item(prompt.transcript, raw)
            for index, raw in enumerate(prompt.items)
        ]
        self._last_transcript = prompt.transcript
        self._last_items = list(zip(prompt.items, items, strict=True))
        return items

    def _by_shared_history(self, scope: _Scope, turns: list[_Item], histories: list[int]) -> _Call | None:
        """The call whose whole history this one begins with. Failing that, the one whose reply it holds."""
        callers_keys = {turn.key for turn in turns if turn.role != "assistant"}
        for index in reversed(range(len(turns))):
            candidates = scope.by_history.get(histories[index], [])
            if index == len(turns) - 1:
                # The same request again. An opening question is a new conversation, unless it had failed.
                if candidates and (candidates[-1].has_failed or any(turn.role == "assistant" for turn in turns)):
                    return candidates[-1]
                continue
            following = turns[index + 1]
            if candidates and (following.role == "assistant" or candidates[-1].has_failed):
                answered_so = [call for call in candidates if call.reply_marks & following.marks]
                return (answered_so or candidates)[-1]
            for mark in following.marks:  # the app has edited or shortened its history
                call = scope.by_reply.get(hash((turns[index].key, mark))) or scope.by_reply.get(mark)
                if call and not callers_keys.isdisjoint(call.keys):
                    return call
        return None

    def _by_instructions(self, scope: _Scope, instructions: frozenset[int]) -> _Call | None:
        """Within a session, a fresh history under the same system prompt is a compaction, and not a subagent."""
        for conversation in reversed(scope.conversations[-_MAX_CANDIDATES:]):
            if _are_alike(conversation.instructions, instructions):
                return self._calls[conversation.last_call]
        return None

    def _new_id(self, logged_id: str, number: int) -> str:
        """The one in the log, unless an earlier conversation has that."""
        chosen = logged_id
        while not chosen or chosen in self._ids:
            chosen = conversation_id(f"{chosen} {number}".encode(errors="replace"))
        self._ids.add(chosen)
        return chosen

    def _new_conversation(self, scope: _Scope, request: CallRequest, items: list[_Item]) -> Conversation:
        conversation = Conversation(
            id=self._new_id(request.logged_id, request.number),
            title=_title(request.prompt, items),
            is_subagent=bool(request.session and request.session.agent),
            instructions=_instructions(request.prompt, items) if request.session else frozenset(),
        )
        scope.conversations.append(conversation)
        return conversation

    def _find_previous(
        self, scope: _Scope, request: CallRequest, items: list[_Item], turns: list[_Item], histories: list[int]
    ) -> _Call | None:
        prompt = request.prompt
        if request.is_cut:
            longest = self._longest_calls.get((request.caller, request.logged_id))
            return longest and self._calls[longest.conversation.last_call]
        if prompt.continued_id:
            previous = self._by_response_id.get(prompt.continued_id)
        else:
            previous = self._by_shared_history(scope, turns, histories)
        if previous is None and request.session:
            return self._by_instructions(scope, _instructions(prompt, items))
        return previous

    def place(self, request: CallRequest, answer: Answer) -> Placement:
        scope = self._scopes.setdefault((request.caller, request.session), _Scope())
        items = self._read_items(request.prompt)
        turns = [item for item in items if item.role != "system"]  # apps rewrite their system prompts as they go
        histories = _histories(turns)
        previous = self._find_previous(scope, request, items, turns, histories)
        call = _Call(
            number=request.number,
            conversation=previous.conversation if previous else self._new_conversation(scope, request, items),
            keys=array("q", [item.key for item in items]),
            system_keys=tuple(item.key for item in items if item.role == "system"),
            reply_marks=_marks(answer.blocks) | _marks([replace(block, call_id="") for block in answer.blocks]),
            reply_gist=_gist(answer.blocks),
            has_failed=not answer.facts.finish_reason,
        )
        last_call = call.conversation.last_call
        self._remember(request, call, answer)
        if turns:
            _remember_history(scope, call, answer, turns[-1], histories[-1])
        if previous is None:
            return Placement(call.conversation, None, list(range(len(items))))
        added: list[int] = []
        loss = ""
        if request.prompt.continued_id:  # it repeats only its instructions
            repeated = set(previous.keys)
            added = [index for index, item in enumerate(items) if item.role != "system" or item.key not in repeated]
        elif items:
            added, loss = _compare(request.prompt, items, call, previous)
        departure = f"{_branch(previous.number, last_call)} {loss}".strip()
        return Placement(call.conversation, previous.number, added, departure)

    def _remember(self, request: CallRequest, call: _Call, answer: Answer) -> None:
        self._calls[call.number] = call
        call.conversation.last_call = call.number
        if answer.facts.response_id:
            self._by_response_id[answer.facts.response_id] = call
        if request.logged_id:
            name = (request.caller, request.logged_id)
            if len(call.keys) >= len(self._longest_calls.get(name, call).keys):
                self._longest_calls[name] = call

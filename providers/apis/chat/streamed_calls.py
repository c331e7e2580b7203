"""Tidies the calls and finish reasons of an OpenAI-compatible host. Out comes what OpenAI sends, or an error."""

import io
import re
from dataclasses import dataclass, field

from ...core.errors import ApiError, bad_gateway
from ...core.events import new_id
from ...core.jsonio import Json, compact, is_object, load_object
from ...wire.json_scanner import JsonScanner

_EMPTY_OBJECTS = re.compile(r"(?:\s*+(?:\{\s*+\}|null))++\s*+")  # some hosts write no arguments as null
_OWN_FIELDS = ("index", "id", "type", "function")


def _bad_call(cause: str) -> ApiError:
    return bad_gateway(f"The provider sent a tool call {cause}, so it must not be run.", "upstream_bad_tool_call")


class _Arguments:
    """The JSON of one call. A host may open it with `{}`, repeat it at the end, or send all of it in each piece."""

    def __init__(self) -> None:
        self._sent = io.StringIO()
        self._scanner = JsonScanner()
        self._is_closed = False
        self._began_empty = False
        self._after_close = io.StringIO()
        self._doubtful: list[str] = []  # from the first piece that began like all before it

    @property
    def has_begun(self) -> bool:
        return self._began_empty or self._sent.tell() > 0

    @property
    def is_complete(self) -> bool:
        return self._is_closed or (self._began_empty and not self._sent.tell())

    def feed(self, text: str) -> str:
        """Returns what can be passed on now."""
        size = self._sent.tell()
        if self._is_closed:
            self._after_close.write(text)
            return ""
        if self._doubtful or (0 < size <= len(text) and text.startswith(self._sent.getvalue())):
            self._doubtful.append(text)
            return ""
        if not size:
            empty = _EMPTY_OBJECTS.match(text)
            self._began_empty = self._began_empty or empty is not None
            text = text[empty.end() :] if empty else text.lstrip()
        end = self._scanner.find_end(text)
        if end is not None:
            self._is_closed = True
            self._after_close.write(text[end:])
            text = text[:end]
        self._sent.write(text)
        return text

    def _settle_doubt(self, sent: str, is_cut: bool) -> str:
        joined = "".join(self._doubtful)
        if load_object(sent + joined) is not None:
            return joined
        for whole in (joined, self._doubtful[-1]):
            if whole.startswith(sent) and load_object(whole) is not None:
                return whole[len(sent) :]
        if is_cut:
            return ""
        raise _bad_call("whose arguments start again in their middle")

    def _settle_surplus(self, sent: str) -> str:
        surplus = self._after_close.getvalue()
        if not surplus.strip() or _EMPTY_OBJECTS.fullmatch(surplus):
            return ""
        if not surplus.lstrip().startswith("{"):
            return surplus  # the model's own mistake, which the caller must see as it would at OpenAI
        repeated = load_object(surplus)
        if surplus.replace(sent, "").strip() and (repeated is None or repeated != load_object(sent)):
            raise _bad_call("with two different sets of arguments")
        return ""

    def finish(self, is_cut: bool) -> str:
        """Returns the rest. `is_cut` says that the answer was stopped before its end."""
        sent = self._sent.getvalue()
        if self._doubtful:
            rest = self._settle_doubt(sent, is_cut)
        elif sent:
            rest = self._settle_surplus(sent)
        else:
            rest = "{}" if self._began_empty or not is_cut else ""
        self._is_closed = self._is_closed or bool(rest)
        self._sent.write(rest)
        self._doubtful = []
        self._after_close = io.StringIO()
        return rest


@dataclass(slots=True)
class _Call:
    hosts_id: str | None
    name: str = ""
    index: int | None = None  # given once its name is known
    arguments: _Arguments = field(default_factory=_Arguments)
    unsent: list[str] = field(default_factory=list[str])  # arguments that came before the name
    extras: Json = field(default_factory=dict[str, object])  # the host's own fields, likewise


class StreamedCalls:
    """The calls of one choice. Each piece that it returns is an entry of `delta.tool_calls`."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._by_hosts_index: dict[int, _Call] = {}
        self._by_hosts_id: dict[str, _Call] = {}
        self._sent_ids: set[str] = set()
        self._unfinished: dict[int, _Call] = {}  # by their objects' ids

    @property
    def count(self) -> int:
        return len(self._sent_ids)

    def _continued_call(self, index: int | None, call_id: str | None, name: str) -> _Call | None:
        """The call that a piece belongs to. None if it begins a new one."""
        if not self._calls:
            return None
        if index is not None and index not in self._by_hosts_index:
            last = self._calls[-1]
            is_fragment = not name and call_id in (None, last.hosts_id) and not last.arguments.is_complete
            return last if is_fragment else None
        call = self._calls[-1] if index is None else self._by_hosts_index[index]
        if call_id and call_id != call.hosts_id and call_id in self._by_hosts_id:
            return self._by_hosts_id[call_id]
        has_new_id = bool(call_id) and call.hosts_id is not None and call_id != call.hosts_id
        if not (name and call.name):
            return None if has_new_id and call.name and call.arguments.is_complete else call
        if name != call.name:
            is_rest_of_name = not (has_new_id or call.arguments.has_begun) and (index is not None or bool(call_id))
            return call if is_rest_of_name else None
        if has_new_id or call.hosts_id is None:
            is_unfinished = not call.arguments.is_complete and (call.arguments.has_begun or not has_new_id)
            return call if is_unfinished else None
        return call

    def _call_for(self, piece: Json, name: str) -> _Call:
        index = piece.get("index")
        if type(index) is not int:
            index = None
        call_id = piece.get("id") or None
        call = self._continued_call(index, call_id, name)
        if call is None:
            call = _Call(call_id)
            self._calls.append(call)
        if index is not None:
            self._by_hosts_index[index] = call
        if call_id:
            call.hosts_id = call.hosts_id or call_id
            self._by_hosts_id[call_id] = call
        self._unfinished[id(call)] = call
        return call

    def _opening(self, call: _Call) -> Json:
        call_id = call.hosts_id
        if call_id is None or call_id in self._sent_ids:
            call_id = new_id("call_")
        call.index = len(self._sent_ids)
        self._sent_ids.add(call_id)
        function = {"name": call.name, "arguments": "".join(call.unsent)}
        return {"index": call.index, "id": call_id, "type": "function", "function": function, **call.extras}

    def feed(self, piece: Json) -> Json | None:
        """None if there is nothing to pass on yet."""
        function: Json = piece.get("function") or {}
        name: str = function.get("name") or ""
        given = function.get("arguments")
        call = self._call_for(piece, name)
        text = call.arguments.feed(compact(given) if is_object(given) else given or "")
        extras = {key: value for key, value in piece.items() if key not in _OWN_FIELDS and value is not None}
        if call.index is None:
            call.name = name
            call.unsent.append(text)
            call.extras |= extras
            return self._opening(call) if name else None
        if name and name != call.name:
            rest_of_name = name.removeprefix(call.name)
            call.name += rest_of_name
            return {"index": call.index, "function": {"name": rest_of_name, "arguments": text}, **extras}
        if text or extras or not given:
            return {"index": call.index, "function": {"arguments": text}, **extras}
        return None

    def check_complete(self) -> None:
        """For a stream that gave no finish reason, where arguments that break off can only have been cut."""
        if any(call.arguments.has_begun and not call.arguments.is_complete for call in self._calls):
            raise _bad_call("whose arguments break off")

    def finish(self, is_cut: bool) -> list[Json]:
        """The pieces that were held back. `is_cut` says that the answer was stopped before its end."""
        pieces: list[Json] = []
        for call in self._unfinished.values():
            if call.index is not None:
                rest = call.arguments.finish(is_cut)
                if rest:
                    pieces.append({"index": call.index, "function": {"arguments": rest}})
            elif (call.hosts_id or call.arguments.has_begun) and not is_cut:
                raise _bad_call("with no name")
        self._unfinished = {}
        return pieces


def tidy_whole_calls(given: list[Json], is_cut: bool) -> list[Json]:
    """The `tool_calls` of a reply that was not streamed. A call that needs no change is returned itself."""
    tidy: list[Json] = []
    used_ids: set[str] = set()
    for call in given:
        function = call.get("function")
        if not is_object(function):  # a custom tool's
            tidy.append(call)
            continue
        if not function.get("name"):
            raise _bad_call("with no name")
        text = function.get("arguments") or ""
        if is_object(text):
            text = compact(text)
        elif load_object(text) is None:
            arguments = _Arguments()
            text = arguments.feed(text) + arguments.finish(is_cut)
        call_id = call.get("id")
        if not call_id or call_id in used_ids:
            call_id = new_id("call_")
        used_ids.add(call_id)
        mended = call | {"id": call_id, "type": "function", "function": function | {"arguments": text}}
        tidy.append(call if mended == call else mended)
    return tidy

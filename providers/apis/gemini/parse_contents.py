"""Reads the conversation of a request to Gemini."""

import base64
from collections import defaultdict, deque
from contextlib import suppress
from typing import Any

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, compact, is_object
from ...core.request import Block, MediaPart, Message, Part, TextPart, Thinking, ToolCall, ToolResult
from ..fields import media, validate
from . import shapes
from .shapes import report_unread
from .signatures import read_signature, standard_base64

_ROLES = ("user", "model", "assistant", "function", "tool", "system")  # clients use all of these
_RESULT_WRAPPERS = ("output", "result", "return_value", "content", "error")  # a result must be an object
_TEXT_TYPES = ("text/", "application/json")
_AUDIO_FORMATS = {"mpeg": "mp3", "x-wav": "wav", "wave": "wav"}
_FILES_API = "https://generativelanguage.googleapis.com/"


def _inline(blob: shapes.Blob, param: str) -> Part:
    media_type = blob.mime_type.lower().partition(";")[0].strip()
    data = standard_base64(blob.data)
    if media_type.startswith(_TEXT_TYPES):
        with suppress(ValueError):  # as text, every provider takes it
            return TextPart(base64.b64decode(data, validate=True).decode())
    part = media("file", f"data:;base64,{data}", f"{param}.data")
    part.media_type = part.media_type or media_type
    part.filename = blob.display_name or ""
    family, _, subtype = part.media_type.partition("/")
    if family == "audio":
        return MediaPart("audio", _AUDIO_FORMATS.get(subtype, subtype), data)
    if family == "image":
        part.kind = "image"
    return part


def _addressed(file: shapes.FileData, param: str) -> MediaPart:
    media_type = (file.mime_type or "").lower()
    if file.file_uri.startswith(_FILES_API) or not file.file_uri.startswith(("http://", "https://", "gs://")):
        raise bad_request(f"{param}.fileUri", "names a file that only Google has; send the data.")
    if media_type.startswith(("audio/", "video/")):
        raise bad_request(f"{param}.fileUri", "only Gemini fetches audio or video, and this route translates.")
    return MediaPart("image" if media_type.startswith("image/") else "file", url=file.file_uri)


def visible_parts(given: shapes.Part, param: str, changes: Changes) -> list[Part]:
    """The text and media of one part."""
    report_unread(given, "contents", changes)
    parts: list[Part] = [TextPart(given.text)] if given.text else []
    if given.inline_data:
        parts.append(_inline(given.inline_data, f"{param}.inlineData"))
    if given.file_data:
        parts.append(_addressed(given.file_data, f"{param}.fileData"))
    if work := given.executable_code or given.code_execution_result:
        changes.note("contents", "wrote code that Google ran, and its result, as text")
        parts.append(TextPart(f"[{'Ran' if given.executable_code else 'Result of'} code: {compact(work)}]\n"))
    return parts


def _result_text(response: Any) -> str:
    if is_object(response) and len(response) == 1:
        [(name, value)] = response.items()
        if name in _RESULT_WRAPPERS and isinstance(value, str):
            return value
    if isinstance(response, str):
        return response
    return "" if response is None else compact(response)


def _joined(blocks: list[Block]) -> list[Block]:
    """SDKs keep each piece of a streamed answer as a part of its own."""
    joined: list[Block] = []
    pieces: list[str] = []
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if not (isinstance(block, TextPart) or (isinstance(block, Thinking) and block.state is None)):
            joined.append(block)
            continue
        pieces.append(block.text)
        if type(following) is not type(block) or getattr(following, "state", None):
            joined.append(type(block)("".join(pieces)))
            pieces = []
    return joined


class ContentsReader:
    """A call may lack an id, so a result without one answers the earliest open call of its name."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._messages: list[Message] = []
        self._calls_by_id: defaultdict[str, deque[ToolCall]] = defaultdict(deque)  # of the model's last turn
        self._calls_by_name: defaultdict[str, deque[ToolCall]] = defaultdict(deque)
        self._answered: set[int] = set()
        self._begin_turn()

    def _begin_turn(self) -> None:
        """The model's turn may span several entries."""
        self._turn_index = -1
        self._thoughts: list[Block] = []  # as the caller saw them
        self._carried: list[Block] = []  # as the provider wrote them
        self._blocks: list[Block] = []

    def _end_turn(self) -> None:
        blocks = [*(self._carried or self._thoughts), *self._blocks]
        if blocks:
            self._messages.append(Message("assistant", _joined(blocks), self._turn_index))
        self._begin_turn()

    def _add_models_part(self, part: shapes.Part, param: str, usual_id: str) -> None:
        carried = read_signature(part.thought_signature)
        self._carried += carried.before_text
        if part.thought and part.text:
            self._thoughts.append(Thinking(part.text))
        elif part.function_response:
            raise bad_request(f"{param}.functionResponse", "belongs in a turn of the user.")
        else:
            self._blocks += visible_parts(part, param, self._changes)
        given = part.function_call
        if given is None:
            return
        report_unread(given, "contents", self._changes)
        call_id = carried.call_id or (given.id or "").removeprefix(f"{given.name}__") or usual_id
        call = ToolCall(call_id, given.name, compact(given.args or {}), state=carried.call_state)
        self._blocks += [*carried.before_part, call]
        self._calls_by_name[given.name].append(call)
        if given.id:
            self._calls_by_id[given.id].append(call)

    def _answered_call(self, given: shapes.FunctionResponse, param: str) -> ToolCall:
        for waiting in (self._calls_by_id[given.id or ""], self._calls_by_name[given.name or ""]):
            while waiting:
                call = waiting.popleft()
                if id(call) not in self._answered:
                    self._answered.add(id(call))
                    return call
        raise bad_request(param, f"the model's turn before it has no open call of {(given.name or '')[:128]!r}.")

    def _result(self, given: shapes.FunctionResponse, param: str) -> ToolResult:
        report_unread(given, "contents", self._changes)
        parts: list[Part] = [TextPart(_result_text(given.response))]
        for at, part in enumerate(given.parts or ()):
            parts += visible_parts(part, f"{param}.parts[{at}]", self._changes)
        failed = is_object(given.response) and bool(given.response.get("error"))
        return ToolResult(self._answered_call(given, param).id, parts, failed)

    def _add(self, content: shapes.Content, index: int) -> None:
        role = (content.role or "user").lower()
        if role not in _ROLES:
            raise bad_request(f"contents[{index}].role", "should be 'user' or 'model'.")
        report_unread(content, "contents", self._changes)
        is_models = role in ("model", "assistant")
        if not is_models:
            self._end_turn()
        elif self._turn_index < 0:
            self._turn_index = index
            self._calls_by_id.clear()
            self._calls_by_name.clear()
        said: list[Block] = []
        for at, part in enumerate(content.parts or ()):
            param = f"contents[{index}].parts[{at}]"
            if is_models:
                self._add_models_part(part, param, f"call_{index}_{at}")
            elif part.function_call:
                raise bad_request(f"{param}.functionCall", "belongs in a turn of the model.")
            elif part.function_response:
                result = self._result(part.function_response, f"{param}.functionResponse")
                self._messages.append(Message("tool", [result], index))
            else:
                said += visible_parts(part, param, self._changes)
        if said:
            self._messages.append(Message("system" if role == "system" else "user", said, index))

    def read(self, contents: list[Json]) -> list[Message]:
        for index, content in enumerate(contents):
            self._add(validate(shapes.Content, content, "contents", index), index)
        self._end_turn()
        return self._messages

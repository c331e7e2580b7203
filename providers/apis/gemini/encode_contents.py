"""Turns a conversation into Gemini's `systemInstruction` and `contents`."""

import base64
import mimetypes
import posixpath

import orjson

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, load_object
from ...core.request import MediaPart, Message, Part, TextPart, ToolCall, ToolResult, in_call_order
from ...fitting.history import BEGIN, CONTINUE, as_reminder, wrapped_arguments
from ...fitting.names import safe_name
from ...quirks.gemini import is_gemini_3
from ...quirks.model import Quirks

# Google's stand-in for the signature of a call that another model made.
_PLACEHOLDER_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()
_MAX_NAME_LENGTH = 128
_NEWER_TYPES = {".webp": "image/webp", ".md": "text/markdown"}  # older Pythons lack these
_USUAL_TYPES = {"image": "image/jpeg", "file": "application/pdf"}  # for an address with no telling suffix


def function_name(name: str) -> str:
    """It must begin with a letter or an underscore."""
    return safe_name(name if name[:1].isalpha() or name[:1] == "_" else f"_{name}", _MAX_NAME_LENGTH)


def _type_by_suffix(name: str) -> str | None:
    """`name` is a file's, or its address."""
    _, suffix = posixpath.splitext(name.partition("?")[0].partition("#")[0])
    return mimetypes.types_map.get(suffix.lower()) or _NEWER_TYPES.get(suffix.lower())


class Contents:
    def __init__(self, quirks: Quirks, changes: Changes, state_format: str) -> None:
        self._quirks = quirks
        self._changes = changes
        self._state_format = state_format
        self.system: list[Json] = []
        self.turns: list[Json] = []
        self._media_after_results: list[Json] = []

    def _media(self, part: MediaPart) -> Json:
        if part.detail not in (None, "auto"):
            self._changes.note("messages", "dropped the detail setting of an image")
        if part.url:
            return {"fileData": {"mimeType": _type_by_suffix(part.url) or _USUAL_TYPES[part.kind], "fileUri": part.url}}
        media_type = f"audio/{part.media_type}" if part.kind == "audio" else part.media_type
        media_type = media_type or _type_by_suffix(part.filename)
        if not media_type:
            raise bad_request("messages", "a file is of no known type; give it one in a data: URL.")
        return {"inlineData": {"mimeType": media_type, "data": part.data}}

    def _parts(self, parts: list[Part]) -> list[Json]:
        encoded: list[Json] = []
        for part in parts:
            if isinstance(part, MediaPart):
                encoded.append(self._media(part))
            elif part.text:
                encoded.append({"text": part.text})
        return encoded

    def _call(self, call: ToolCall, is_first: bool) -> Json:
        is_object = load_object(call.arguments) is not None
        arguments = orjson.Fragment(call.arguments) if is_object else wrapped_arguments(call, self._changes)
        function: Json = {"name": function_name(call.name), "args": arguments}
        part: Json = {"functionCall": function}
        if is_gemini_3(self._quirks):
            function["id"] = call.id
            if is_first:
                part["thoughtSignature"] = _PLACEHOLDER_SIGNATURE
        if call.state and call.state.format == self._state_format and "thoughtSignature" in call.state.data:
            part["thoughtSignature"] = call.state.data["thoughtSignature"]
        return part

    def _result(self, result: ToolResult, name: str) -> Json:
        # The output stays one string: Gemini would take a `$ref` key inside it for a reference to media.
        text = "\n".join(part.text for part in result.parts if type(part) is TextPart)
        response: Json = {"name": function_name(name), "response": {"error" if result.failed else "output": text}}
        if is_gemini_3(self._quirks):
            response["id"] = result.call_id
        for part in result.parts:
            if type(part) is not MediaPart:
                continue
            if part.kind in self._quirks.media_in_results and not part.url:
                response.setdefault("parts", []).append(self._media(part))
            else:
                self._changes.note("messages", "moved the images and files of tool results into a turn after them")
                self._media_after_results.append(self._media(part))
        return {"functionResponse": response}

    def _append(self, role: str, parts: list[Json]) -> None:
        """Turns of one role are joined, except that results stand alone in theirs."""
        if not parts:
            return
        last = self.turns[-1] if self.turns else None
        are_results = "functionResponse" in parts[0]
        if last and last["role"] == role and ("functionResponse" in last["parts"][0]) == are_results:
            last["parts"] += parts
        else:
            self.turns.append({"role": role, "parts": parts})

    def _end_results(self) -> None:
        self._append("user", self._media_after_results)
        self._media_after_results = []

    def _add(self, message: Message) -> None:
        if any(part.cache for part in message.parts):
            self._changes.note("cache_control", "dropped: Gemini caches by itself")
        result = message.result
        if result:
            self._append("user", [self._result(result, message.name or "")])
            return
        self._end_results()
        if message.name:
            self._changes.note("messages", "dropped the names of speakers")
        parts = self._parts(message.parts)
        if message.role == "assistant":
            calls = [self._call(call, is_first=at == 0) for at, call in enumerate(message.calls)]
            self._append("model", parts + calls)
        elif message.role == "system" and not self.turns and self._quirks.system:
            if not all("text" in part for part in parts):
                raise bad_request("messages", "a system message can hold only text; put media in a user message.")
            self.system += parts
        else:  # a later system message stays in its place, so that the cached prefix holds
            if message.role == "system":
                self._changes.note("messages", "sent a system message as the user's text, in its place")
                parts = [{"text": as_reminder(part["text"])} if "text" in part else part for part in parts]
            self._append("user", parts)

    def add_all(self, messages: list[Message]) -> None:
        for message in in_call_order(messages):
            self._add(message)
        self._end_results()
        if not self.turns or self.turns[0]["role"] != "user":
            self._changes.note("messages", "added a user turn at the start")
            self.turns.insert(0, {"role": "user", "parts": [{"text": BEGIN}]})
        if self.turns[-1]["role"] == "model" and not self._quirks.prefill:
            self._changes.note("messages", "added a user turn at the end, as the model cannot continue its own")
            self._append("user", [{"text": CONTINUE}])

    def add_instruction(self, text: str) -> None:
        if self._quirks.system:
            self.system.append({"text": text})
        else:
            self.turns[0]["parts"].insert(0, {"text": text})

"""Anthropic's Messages format."""

import base64

from ..changes import Changes
from ..errors import bad_request
from ..jsonio import Json, compact, without_none
from ..payloads import usage_with_cache
from ..request import MediaPart, ProviderState, Request, TextPart
from .claude import IMAGE_TYPES, image_format, stop_for
from .decoder import Decoder
from .fitting import FittedRequest, FittedRequestDecoder, FormatLimits, fit_request
from .history import ChatTurn, ToolUse, TurnBlock
from .quirks import Quirks

STATE_FORMAT = "messages"
_LIMITS = FormatLimits(STATE_FORMAT, max_name_length=128)


def _media(part: MediaPart, changes: Changes) -> Json:
    if part.kind == "audio":
        raise bad_request("messages", "Claude takes no input_audio.")
    source: Json = {"type": "base64", "media_type": part.media_type, "data": part.data}
    if part.url:
        source = {"type": "url", "url": part.url}
    if part.kind == "image" or part.media_type in IMAGE_TYPES:
        image_format(part, changes)
        return {"type": "image", "source": source}
    if part.media_type.startswith("text/"):
        try:
            source = {"type": "text", "media_type": "text/plain", "data": base64.b64decode(part.data).decode()}
        except ValueError:
            raise bad_request("messages", "a text file is not base64 of UTF-8.") from None
    elif not part.url and part.media_type != "application/pdf":
        raise bad_request("messages", f"a file is {part.media_type or 'of no known type'}; Claude takes PDF and text.")
    return {"type": "document", "source": source} | ({"title": part.filename} if part.filename else {})


def _block(block: TurnBlock, changes: Changes, cached: bool = True) -> Json:
    encoded: Json
    if isinstance(block, TextPart):
        encoded = {"type": "text", "text": block.text}
    elif isinstance(block, ProviderState):
        return block.data
    elif isinstance(block, MediaPart):
        encoded = _media(block, changes)
    elif isinstance(block, ToolUse):
        encoded = {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
    else:
        encoded = {"type": "tool_result", "tool_use_id": block.id}
        if block.failed:
            encoded["is_error"] = True
        if block.parts:
            encoded["content"] = [_block(part, changes, cached=False) for part in block.parts]
    if block.cache and cached:
        encoded["cache_control"] = block.cache
    return encoded


def _turn(turn: ChatTurn, changes: Changes) -> Json:
    first = turn.blocks[0]
    if type(first) is TextPart and len(turn.blocks) == 1 and not first.cache:
        return {"role": turn.role, "content": ({"type": "text", "text": first.text},)}
    return {"role": turn.role, "content": [_block(block, changes) for block in turn.blocks]}


def _tool_fields(fitted: FittedRequest, parallel: bool) -> Json:
    tools = [
        without_none(
            {
                "name": tool.name,
                "description": tool.description or None,
                "input_schema": tool.parameters,
                "strict": tool.strict or None,
                "cache_control": tool.cache,
            }
        )
        for tool in fitted.tools
    ]
    if fitted.tool_choice is None and parallel:
        return {"tools": tools}
    choice: Json = {"type": "any" if fitted.tool_choice == "required" else fitted.tool_choice or "auto"}
    if fitted.forced_tool:
        choice = {"type": "tool", "name": fitted.forced_tool}
    if not parallel and fitted.tool_choice != "none":
        choice["disable_parallel_tool_use"] = True
    return {"tools": tools, "tool_choice": choice}


def user_metadata(request: Request) -> Json:
    user = request.options.pop("safety_identifier", None) or request.options.pop("user", None)
    return {"metadata": {"user_id": user}} if user else {}


def encode_messages(
    request: Request, quirks: Quirks, changes: Changes, scale_temperature: bool
) -> tuple[Json, Decoder]:
    """The body, less `model` and `stream`, which each host takes in its own way."""
    body = user_metadata(request)
    fitted = fit_request(request, quirks, _LIMITS, changes, scale_temperature)
    body["max_tokens"] = fitted.max_tokens
    body |= fitted.sampling
    body |= request.take("cache_control")
    if fitted.history.system:
        body["system"] = [_block(part, changes) for part in fitted.history.system]
    if fitted.tools:
        body |= _tool_fields(fitted, request.parallel_calls)
    body["messages"] = [_turn(turn, changes) for turn in fitted.history.turns]
    if fitted.stop:
        body["stop_sequences"] = fitted.stop
    if fitted.thinking:
        body["thinking"] = fitted.thinking
    output_format = fitted.schema and {"type": "json_schema", "schema": fitted.schema}
    output_config = without_none({"effort": fitted.effort, "format": output_format})
    if output_config:
        body["output_config"] = output_config
    return body, MessagesDecoder(fitted)


class MessagesDecoder(FittedRequestDecoder):
    state_format = STATE_FORMAT

    def __init__(self, fitted: FittedRequest) -> None:
        super().__init__(fitted)
        self._block: Json = {}
        self._thought: list[str] = []
        self._counts: Json = {}

    def _open(self, block: Json) -> None:
        self._block = block
        match block["type"]:
            case "text":
                self.text(block.get("text"))
            case "thinking":
                self._thought = [block.get("thinking") or ""]
                self.reasoning(block.get("thinking"))
            case "tool_use":
                self.call(block["id"], block["name"])
                self.arguments(block.get("input") and compact(block["input"]))
            case _:  # server-side tools are not the caller's to run
                pass

    def _close(self) -> None:
        block, self._block = self._block, {}
        if block.get("type") == "tool_use":
            self.end_call()
        elif block.get("type") == "redacted_thinking":
            self.signed(block)
        elif block.get("type") == "thinking" and block.get("signature"):
            self.signed(block | {"thinking": "".join(self._thought)})

    def _count(self, usage: Json | None) -> None:
        """Counts are running totals: replace, never add."""
        counts = self._counts = self._counts | without_none(usage or {})
        cache = counts.get("cache_read_input_tokens"), counts.get("cache_creation_input_tokens")
        self.usage = usage_with_cache(counts.get("input_tokens"), counts.get("output_tokens"), *cache)
        if self.usage and "output_tokens_details" in counts:
            self.usage.reasoning = counts["output_tokens_details"].get("thinking_tokens")

    def whole(self, reply: Json) -> None:
        stop_for(self, reply["stop_reason"])
        self.stop_string = reply.get("stop_sequence")
        for block in reply["content"]:
            self._open(block)
            self._close()
        self._count(reply.get("usage"))

    def event(self, name: str, payload: Json) -> None:
        match payload.get("type"):
            case "content_block_delta":
                delta = payload["delta"]
                match delta["type"]:
                    case "text_delta":
                        self.text(delta["text"])
                    case "input_json_delta" if self._block.get("type") == "tool_use":
                        self.arguments(delta["partial_json"])
                    case "thinking_delta":
                        self._thought.append(delta["thinking"])
                        self.reasoning(delta["thinking"])
                    case "signature_delta":
                        self._block["signature"] = (self._block.get("signature") or "") + delta["signature"]
                    case _:
                        pass
            case "content_block_start":
                self._open(payload["content_block"])
            case "content_block_stop":
                self._close()
            case "message_start":
                self._counts = without_none(payload["message"].get("usage") or {})
            case "message_delta":
                stop_for(self, payload["delta"].get("stop_reason"))
                self.stop_string = payload["delta"].get("stop_sequence")
                self._count(payload.get("usage"))
            case "message_stop":
                self.done = True
            case _:
                pass

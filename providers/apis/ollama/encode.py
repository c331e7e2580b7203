"""Writes the bodies of Ollama's /api/chat and /api/generate."""

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, without_none
from ...core.request import MediaPart, Message, Request, TextPart, ToolCall
from ...fitting.capabilities import Capabilities, Format
from ...quirks.model import EFFORTS_TO_HIGH, Rows, Table
from ..decoder import Decoder
from ..turns import arguments_object
from .decode import OllamaDecoder
from .facts import OPTIONS
from .schemas import readable_tool

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/webp")
_MODELS: Table = [
    # Several renderers, such as qwen3-coder's, keep only the first system message. A `format` rules out any call.
    ("", {"one_system_message": True, "json_beside_tools": False}),
    ("gpt-oss", {"efforts": EFFORTS_TO_HIGH}),  # docs.ollama.com, "Thinking"
]
_FIXED: Json = {"caching": "none", "media_in_results": [], "forced_tools": False, "strict_tools": False}


def _attachment(part: MediaPart, abilities: frozenset[str] | None) -> str:
    """Ollama would answer as if an image that the model cannot see were not there."""
    is_image = part.kind == "image" or part.media_type.startswith("image/")
    if part.kind == "file" and not is_image:
        raise bad_request("messages", "the conversation holds file content, which Ollama does not take.")
    kind, ability = ("image", "vision") if is_image else ("audio", "audio")
    if abilities is not None and ability not in abilities:
        raise bad_request("messages", f"the conversation holds {kind} content, which this model does not take.")
    if part.url or (is_image and part.media_type not in _IMAGE_TYPES):
        cause = "Ollama takes only the data of a JPEG, PNG or WebP, and the proxy fetches no address"
        raise bad_request("messages", f"the conversation holds image content of another kind: {cause}.")
    return part.data


def _call(call: ToolCall, index: int, changes: Changes) -> Json:
    function = {"index": index, "name": call.name, "arguments": arguments_object(call, changes)}
    return {"id": call.id, "function": function}


def _message(message: Message, abilities: frozenset[str] | None, changes: Changes) -> Json:
    parts = message.parts
    separator = "\n\n" if message.role == "system" else "\n"
    text = separator.join([part.text for part in parts if type(part) is TextPart])
    result = message.result
    if result:
        text = f"The tool failed.\n{text}" if result.failed else text  # no field says so
        return {"role": "tool", "content": text, "tool_name": message.name, "tool_call_id": result.call_id}
    optional = {
        "images": [_attachment(part, abilities) for part in parts if type(part) is MediaPart],
        "thinking": "".join(thinking.text for thinking in message.thinking),
        "tool_calls": [_call(call, index, changes) for index, call in enumerate(message.calls)],
    }
    return {"role": message.role, "content": text} | {name: value for name, value in optional.items() if value}


def _think(request: Request, capabilities: Capabilities) -> bool | str | None:
    """Most models think or don't. Only some have levels."""
    effort = request.options.pop("reasoning_effort", None)
    if effort is None:
        return None
    if effort == "none":
        return False
    return effort if capabilities.quirks.efforts else True


def _encode(request: Request, capabilities: Capabilities, changes: Changes) -> tuple[Json, Decoder]:
    """The body, less its model and its context. `model_info` has what /api/show lists as `capabilities`, if known."""
    body: Json = {"stream": request.stream}
    if request.prompt is None:
        body["messages"] = [_message(message, capabilities.model_info, changes) for message in request.messages]
        body["tools"] = [readable_tool(tool) for tool in request.tools] or None
        body["think"] = _think(request, capabilities)
    else:
        body |= {"prompt": request.prompt, "raw": True}
    if request.json_format:
        body["format"] = request.json_format.schema or "json"
    body |= request.take("keep_alive", "logprobs", "top_logprobs")
    if type(body.get("logprobs")) is int:  # as /v1/completions asks for them
        body |= {"logprobs": True, "top_logprobs": body["logprobs"]}
    options = request.take(*OPTIONS) | {"num_predict": request.max_tokens, "stop": request.stop or None}
    body["options"] = without_none(options)
    return without_none(body), OllamaDecoder()


OLLAMA_CHAT = Format("Ollama's chat", Rows(_MODELS, _FIXED), _encode, has_choice_none=False)
OLLAMA_PROMPT = Format("Ollama's prompts", Rows([], {"caching": "none"}), _encode, is_prompt=True)

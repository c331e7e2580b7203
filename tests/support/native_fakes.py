"""Stand-ins for Gemini's generateContent and for OpenAI's Responses API, which refuse what the originals refuse."""

import json
import re

from .fakes import Refused, pieces_of, require
from .upstream import as_events, as_json

SIGNED_CALL = {"functionCall": {"id": "g1", "name": "weather", "args": {"city": "Oslo"}}, "thoughtSignature": "c2ln"}
EVERY_PART = ({"text": "Hm", "thought": True}, {"text": "words"}, SIGNED_CALL)
GEMINI_USAGE = {"promptTokenCount": 9, "cachedContentTokenCount": 5, "candidatesTokenCount": 4, "thoughtsTokenCount": 3}


def _count(turn, kind):
    return sum(kind in part for part in turn["parts"])


def check_gemini(asked):
    body = asked.json
    turns = body["contents"]
    config = body.get("generationConfig", {})
    is_old = "gemini-2" in asked.path
    require(turns and turns[0]["role"] == "user", "Please ensure that contents begin with a user turn.")
    require(is_old or "3.5-flash" in asked.path or turns[-1]["role"] == "user", "Requests must end with a user turn.")
    for before, turn, after in zip([None, *turns], turns, [*turns[1:], {"parts": []}], strict=False):
        require(turn["role"] in ("user", "model") and turn["parts"], "Please use a valid role, and some parts.")
        require(all(part.get("text") != "" for part in turn["parts"]), "A text part must not be empty.")
        calls = [part for part in turn["parts"] if "functionCall" in part]
        require(len(calls) == _count(after, "functionResponse"), "The number of function response parts differs.")
        require(not calls or before["role"] == "user", "A function call turn must follow a user turn.")
        require(
            not calls or is_old or calls[0].get("thoughtSignature"), "Function call is missing a thought_signature."
        )
    for declaration in (each for tool in body.get("tools", ()) for each in tool["functionDeclarations"]):
        require(re.fullmatch(r"[A-Za-z_][\w.:-]{0,127}", declaration["name"], re.ASCII), "Invalid function name.")
        require(declaration["parametersJsonSchema"]["type"] == "object", "The parameters must be an object.")
    require("publishers" in asked.path or "presencePenalty" not in config, "Penalty is not enabled for this model.")
    require(len(config.get("stopSequences", ())) <= 5, "At most 5 stop sequences are allowed.")
    require(not (is_old and "tools" in body and "responseMimeType" in config), "JSON with tools is unsupported.")
    require(
        ("thinkingLevel" if is_old else "thinkingBudget") not in config.get("thinkingConfig", {}), "Wrong thinking."
    )


def gemini(*parts, finish="STOP"):
    def chunk(parts, **more):
        return {
            "candidates": [{"content": {"role": "model", "parts": list(parts)}, **more}],
            "usageMetadata": GEMINI_USAGE,
        }

    def reply(asked):
        try:
            check_gemini(asked)
        except Refused as refusal:
            return as_json({"error": {"code": 400, "message": str(refusal), "status": "INVALID_ARGUMENT"}}, 400)
        if "streamGenerateContent" not in asked.path:
            return as_json(chunk(parts, finishReason=finish))
        return as_events([*(chunk([part]) for part in parts), chunk([{"text": ""}], finishReason=finish)])

    return reply


def reasoning_item(summary="Hm", sealed="c2VhbGVk"):
    parts = [{"type": "summary_text", "text": summary}]
    return {"type": "reasoning", "id": "rs_1", "summary": parts, "encrypted_content": sealed}


def message_item(text):
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def call_item(name="weather", call_id="call_1", **arguments):
    return {
        "type": "function_call",
        "id": f"fc_{call_id}",
        "call_id": call_id,
        "name": name,
        "arguments": json.dumps(arguments),
    }


EVERY_ITEM = (reasoning_item(), message_item("words"), call_item(city="Oslo"))


def check_responses(asked):
    body = asked.json
    require(asked.path.endswith("/responses"), "Function tools with reasoning are only supported in /v1/responses.")
    for name in ("stop", "n", "seed", "messages", "max_tokens", "frequency_penalty", "reasoning_effort"):
        require(name not in body, f"Unknown parameter: '{name}'.")
    effort = body.get("reasoning", {}).get("effort")
    require(effort == "none" or "temperature" not in body, "Unsupported parameter: 'temperature'.")
    require(effort != "minimal", "Unsupported value: 'minimal' is not supported with this model.")
    require(body.get("max_output_tokens", 16) >= 16, "Invalid 'max_output_tokens': integer below minimum value.")
    items = [] if isinstance(body["input"], str) else body["input"]
    for item, following in zip(items, [*items[1:], {}], strict=False):
        require(len(item.get("call_id", "")) <= 64, "Invalid 'call_id': string too long.")
        if item.get("type") == "reasoning":
            require(item.get("encrypted_content") or "id" not in item, "Item not found. Items are not persisted.")
            has_follower = following.get("role") == "assistant" or following.get("type") in (
                "function_call",
                "reasoning",
            )
            require(has_follower, "Item of type 'reasoning' was provided without its required following item.")


def item_events(index, item):
    if item["type"] == "function_call":
        name, text, begun = "function_call_arguments", item["arguments"], item | {"arguments": ""}
    elif item["type"] == "message":
        name, text, begun = "output_text", item["content"][0]["text"], item | {"content": []}
    else:
        name, text, begun = "reasoning_summary_text", item["summary"][0]["text"], item | {"encrypted_content": "part"}
    return [
        {"type": "response.output_item.added", "output_index": index, "item": begun},
        *({"type": f"response.{name}.delta", "output_index": index, "delta": piece} for piece in pieces_of(text)),
        {"type": "response.output_item.done", "output_index": index, "item": item},
    ]


def response_of(items, status="completed", **more):
    usage = {"input_tokens": 9, "output_tokens": 4, "input_tokens_details": {"cached_tokens": 5}}
    return {"id": "resp_1", "object": "response", "status": status, "output": list(items), "usage": usage, **more}


def responses_host(*items, status="completed", **more):
    def reply(asked):
        try:
            check_responses(asked)
        except Refused as refusal:
            return as_json({"error": {"message": str(refusal), "type": "invalid_request_error"}}, 400)
        response = response_of(items, status, **more)
        if not asked.json.get("stream"):
            return as_json(response)
        events = [event for index, item in enumerate(items) for event in item_events(index, item)]
        created = {"type": "response.created", "response": response_of([], "in_progress")}
        return as_events([created, *events, {"type": f"response.{status}", "response": response}])

    return reply

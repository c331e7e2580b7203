"""Stand-ins for the hosted providers. Each refuses what the real service is documented to refuse."""

import base64
import json
import re
import struct
import zlib
from urllib.parse import unquote

from .upstream import Reply, as_events, as_json


class Refused(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Refused(message)


def text(words):
    return {"type": "text", "text": words}


def use(name, arguments, call_id="toolu_1"):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def thought(words, signature="sig-1"):
    return {"type": "thinking", "thinking": words, "signature": signature}


def pieces_of(words, size=3):
    return [words[at : at + size] for at in range(0, len(words), size)]


def _check_model(model, sampling, thinking, forced, prefilled, limit):
    newest = not re.search(r"-(3|4|5)-?(\d)?(?!\d)", model) or "-5-5" in model
    older = re.search(r"-4-[56]|claude-3", model)
    budgeted = (thinking or {}).get("type") == "enabled"
    thinks = (thinking or {}).get("type") in ("enabled", "adaptive")
    require(not sampling or (older and not thinks), "sampling is not supported")
    require("claude-3" in model or not {"temperature", "top_p"} <= set(sampling), "temperature and top_p together")
    require(0 <= sampling.get("temperature", 0) <= 1, "temperature: range is 0 to 1")
    require(not prefilled or (re.search(r"-4-5|claude-3", model) and not budgeted), "prefill is not supported")
    require(not forced or not (newest or budgeted), "forced tool_choice is not supported")
    require(not budgeted or (older and 1024 <= thinking["budget_tokens"] < limit), "budget_tokens is not allowed")
    require((thinking or {}).get("type") != "adaptive" or "-4-5" not in model, "adaptive thinking is not supported")
    require(limit <= (64000 if "-4-5" in model else 128000), "max_tokens is too large")


def _check_schema(schema):
    if isinstance(schema, dict):
        require(schema.get("type") != "object" or schema.get("additionalProperties") is False, "additionalProperties")
        require(not {"minimum", "maxLength", "oneOf", "not", "if"} & set(schema), "a keyword does not compile")
        require(not {"anyOf", "type"} <= set(schema), "anyOf stands beside a type")
        require("(?" not in schema.get("pattern", ""), "look-around does not compile")
        require(schema.get("format", "uri") in ("uri", "date", "email", "uuid"), "a string's kind does not compile")
        for child in [*schema.get("properties", {}).values(), schema.get("items"), *schema.get("anyOf", ())]:
            _check_schema(child)


def _check_tools(tools):
    """`tools` are (schema, strict)."""
    strict = [schema for schema, is_strict in tools if is_strict]
    require(len(strict) <= 20, "more than 20 are strict")
    require(sum(len(set(s.get("properties", ())) - set(s.get("required", ()))) for s in strict) <= 24, "optional ones")
    for schema, is_strict in tools:
        require(not {"anyOf", "oneOf", "allOf"} & set(schema), "a union at the top")
        require(all(re.fullmatch(r"[\w.-]{1,64}", key, re.ASCII) for key in schema.get("properties", ())), "bad key")
        _check_schema(is_strict and schema)


def _content_blocks(content):
    return [text(content)] if isinstance(content, str) else content


def _check_turns(turns, tools, longest_name):
    """`turns` are (role, blocks) in Anthropic's form."""
    require(turns and turns[0][0] == "user", "the first message must be the user's")
    require(all(re.fullmatch(rf"[\w-]{{1,{longest_name}}}", name, re.ASCII) for name in tools), "bad tool name")
    require(len(set(tools)) == len(tools), "tool names must be unique")
    awaited, seen, previous = [], set(), None
    for role, blocks in turns:
        require(role in ("user", "assistant") and role != previous and blocks, "roles must alternate, with content")
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        leading = [block.get("tool_use_id") for block in blocks[: len(awaited)]]
        require(sorted(results) == sorted(awaited) and set(leading) == set(awaited), "results must come first")
        awaited, previous = [], role
        for block in blocks:
            for each in [block, *_content_blocks(block.get("content", ()))]:
                require(each["type"] != "text" or each["text"].strip(), "text content must not be blank")
            if block["type"] == "tool_use":
                require(tools and isinstance(block["input"], dict), "tool_use needs tools, and an object as input")
                require(re.fullmatch(r"[\w-]{1,64}", block["id"], re.ASCII) and block["id"] not in seen, "bad id")
                require(re.fullmatch(r"[\w-]+", block["name"], re.ASCII), "bad tool name")
                seen.add(block["id"])
                awaited.append(block["id"])
            require(block["type"] != "thinking" or block["signature"].startswith("sig-"), "invalid thinking signature")
    require(not awaited, "tool_use without tool_result")
    last = turns[-1][1][-1].get("text", "x")
    require(turns[-1][0] == "user" or last == last.rstrip(), "a prefill cannot end in white space")


def check_messages(asked):
    body = asked.json
    known = "model messages max_tokens system stream temperature top_p top_k tools tool_choice stop_sequences thinking"
    require(set(body) <= {*known.split(), "output_config", "metadata", "cache_control"}, "extra inputs")
    require(asked.headers.get("anthropic-version") == "2023-06-01", "anthropic-version")
    require(all(block["text"].strip() for block in _content_blocks(body.get("system", ()))), "blank system text")
    require(all(stop.strip() for stop in body.get("stop_sequences", ())), "blank stop sequence")
    require(all(tool["input_schema"].get("type") == "object" for tool in body.get("tools", ())), "input_schema")
    require("tool_choice" not in body or body.get("tools"), "tool_choice without tools")
    require("@" not in body.get("metadata", {}).get("user_id", ""), "user_id is an address")
    require(len(re.findall(r'"cache_control"', json.dumps(body))) <= 4, "more than four marks")
    _check_tools([(tool["input_schema"], tool.get("strict")) for tool in body.get("tools", ())])
    turns = [(message["role"], _content_blocks(message["content"])) for message in body["messages"]]
    _check_turns(turns, [tool["name"] for tool in body.get("tools", ())], 128)
    sampling = {name: body[name] for name in ("temperature", "top_p", "top_k") if name in body}
    forced, prefilled = body.get("tool_choice", {}).get("type") in ("any", "tool"), turns[-1][0] == "assistant"
    _check_model(body["model"], sampling, body.get("thinking"), forced, prefilled, body["max_tokens"])
    _check_schema(body.get("output_config", {}).get("format", {}).get("schema"))


def _blocks(blocks):
    return [text(block) if isinstance(block, str) else block for block in blocks]


def _reason(blocks, stop):
    return stop or ("tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn")


def claude_events(*blocks, stop=None, usage=None):
    blocks = _blocks(blocks)
    opening = {"role": "assistant", "content": [], "usage": {"input_tokens": 10, "output_tokens": 1, **(usage or {})}}
    events = [{"type": "message_start", "message": opening}]
    for index, block in enumerate(blocks):
        kind = block["type"]
        key, delta_type, delta_key = {
            "text": ("text", "text_delta", "text"),
            "thinking": ("thinking", "thinking_delta", "thinking"),
            "tool_use": ("input", "input_json_delta", "partial_json"),
        }[kind]
        whole = block[key] if key != "input" else json.dumps(block[key]) if block[key] else ""
        deltas = [{"type": delta_type, delta_key: piece} for piece in pieces_of(whole)]
        deltas += [{"type": "signature_delta", "signature": block["signature"]}] if kind == "thinking" else []
        opening = {name: value for name, value in block.items() if name != "signature"} | {key: type(block[key])()}
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    last = {"type": "message_delta", "delta": {"stop_reason": _reason(blocks, stop)}, "usage": {"output_tokens": 5}}
    return [*events, {"type": "ping"}, last, {"type": "message_stop"}]


def claude_error(status, message="no", kind="api_error", **headers):
    return as_json({"type": "error", "error": {"type": kind, "message": message}}, status, **headers)


def claude(*blocks, stop=None, usage=None):
    def answer(asked):
        try:
            check_messages(asked)
        except Refused as refusal:
            return claude_error(400, str(refusal), "invalid_request_error")
        if asked.json.get("stream"):
            return as_events(claude_events(*blocks, stop=stop, usage=usage))
        counts = {"input_tokens": 10, "output_tokens": 5, **(usage or {})}
        whole = {"content": _blocks(blocks), "stop_reason": _reason(_blocks(blocks), stop), "usage": counts}
        return as_json(whole, request_id="req_1")

    return answer


def frame(name, payload, kind="event"):
    fields = {":message-type": kind, ":event-type" if kind == "event" else ":exception-type": name}
    headers = b"".join(
        struct.pack(f"!B{len(k)}sBH", len(k), k.encode(), 7, len(v)) + v.encode() for k, v in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack("!II", len(headers) + len(body) + 16, len(headers))
    message = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack("!I", zlib.crc32(message))


def as_frames(frames):
    return Reply(frames, headers={"content-type": "application/vnd.amazon.eventstream"})


def _from_converse(block):
    [(kind, value)] = block.items()
    if kind == "toolUse":
        return use(value["name"], value["input"], value["toolUseId"])
    if kind == "toolResult":
        require(value["content"], "toolResult needs content")
        return {
            "type": "tool_result",
            "tool_use_id": value["toolUseId"],
            "content": [*map(_from_converse, value["content"])],
        }
    if kind == "reasoningContent":
        return thought("", value["reasoningText"]["signature"])
    require(kind in ("text", "cachePoint") or "bytes" in value["source"], "only bytes are taken")
    return text(value) if kind == "text" else {"type": kind}


def check_converse(asked):
    body, model = asked.json, unquote(asked.path.split("/")[2])
    known = "messages system inferenceConfig toolConfig outputConfig additionalModelRequestFields guardrailConfig"
    require(set(body) <= set(known.split()), "extra fields")
    tools, inference = body.get("toolConfig", {"tools": []}), body.get("inferenceConfig", {})
    require("toolConfig" not in body or tools["tools"], "tools cannot be empty")
    specs = [tool["toolSpec"] for tool in tools["tools"] if "toolSpec" in tool]
    require(all(spec.get("description", "x") for spec in specs), "description is too short")
    require(len(inference.get("stopSequences", ())) <= 4, "too many stop sequences")
    turns = [(m["role"], [_from_converse(b) for b in m["content"] if "cachePoint" not in b]) for m in body["messages"]]
    _check_turns(turns, [spec["name"] for spec in specs], 64)
    for message in body["messages"]:
        kinds = " ".join(kind for block in message["content"] for kind in block)
        require(not re.search("(^|document |cachePoint )cachePoint", kinds), "a cache point cannot stand here")
        require("claude" not in model or not re.search("toolResult.*document", kinds), "a document beside a result")
        require("nova" not in model or not re.search("tool.*cachePoint", kinds), "a cache point beside a tool")
    if "claude" in model:
        _check_tools([(spec["inputSchema"]["json"], spec.get("strict")) for spec in specs])
        sampling = {
            ours: inference[name] for name, ours in (("temperature",) * 2, ("topP", "top_p")) if name in inference
        }
        thinking = body.get("additionalModelRequestFields", {}).get("thinking")
        _check_model(
            model, sampling, thinking, "toolChoice" in tools, turns[-1][0] == "assistant", inference["maxTokens"]
        )
    elif "llama" in model:
        kinds = [{block["type"] for block in blocks} for _, blocks in turns]
        require(all(each == {"tool_result"} for each in kinds if "tool_result" in each), "results must stand alone")


def converse(*blocks, stop=None):
    blocks = _blocks(blocks)
    usage = {"inputTokens": 10, "outputTokens": 5}

    def answer(asked):
        try:
            check_converse(asked)
        except Refused as refusal:
            return as_json({"message": str(refusal)}, 400, x_amzn_errortype="ValidationException:internal")
        content, frames = [], [frame("messageStart", {"role": "assistant"})]
        for block in blocks:
            if block["type"] == "text":
                content.append({"text": block["text"]})
                deltas = [{"text": piece} for piece in pieces_of(block["text"])]
            elif block["type"] == "thinking":
                signed = {"text": block["thinking"], "signature": block["signature"]}
                content.append({"reasoningContent": {"reasoningText": signed}})
                deltas = [{"reasoningContent": {name: value}} for name, value in signed.items()]
            else:
                identity = {"toolUseId": block["id"], "name": block["name"]}
                content.append({"toolUse": identity | {"input": block["input"]}})
                frames.append(frame("contentBlockStart", {"start": {"toolUse": identity}}))
                deltas = [{"toolUse": {"input": piece}} for piece in pieces_of(json.dumps(block["input"]))]
            frames += [*(frame("contentBlockDelta", {"delta": each}) for each in deltas), frame("contentBlockStop", {})]
        ending = {"stopReason": _reason(blocks, stop)}
        if asked.path.endswith("stream"):
            return as_frames([*frames, frame("messageStop", ending), frame("metadata", {"usage": usage})])
        return as_json({"output": {"message": {"content": content}}, "usage": usage} | ending)

    return answer


def legacy_claude(words, stop="stop_sequence"):
    def answer(asked):
        body = asked.json
        if (
            not re.search(r"\n\nHuman:.*\n\nAssistant:", body["prompt"], re.DOTALL)
            or "max_tokens_to_sample" not in body
        ):
            return claude_error(400, "prompt must have a Human and then an Assistant turn")
        events = [{"completion": piece} for piece in pieces_of(words)] + [{"completion": "", "stop_reason": stop}]
        if asked.path.endswith("stream"):
            events[-1]["amazon-bedrock-invocationMetrics"] = {"inputTokenCount": 7, "outputTokenCount": 3}
            return as_frames(
                [frame("chunk", {"bytes": base64.b64encode(json.dumps(e).encode()).decode()}) for e in events]
            )
        if body.get("stream"):
            return as_events([each | {"type": "completion"} for each in events])
        counts = {"x_amzn_bedrock_input_token_count": "7", "x_amzn_bedrock_output_token_count": "3"}
        return as_json({"completion": words, "stop_reason": stop}, **(counts if "/model/" in asked.path else {}))

    return answer


def vllm_on_triton(*outputs, finish="stop"):
    """Each call gets the next output: a text, or the pieces to stream it in."""
    waiting = list(outputs)

    def answer(asked):
        output = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        pieces = pieces_of(output) if isinstance(output, str) else output
        last = {"text_output": "", "finish_reason": finish}
        if asked.path.endswith("stream"):
            return as_events([*({"text_output": piece, "finish_reason": "None"} for piece in pieces), last])
        return as_json(last | {"text_output": "".join(pieces)})

    return answer


def openai_host(words, finish="stop"):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}

    def answer(asked):
        def choice(piece, reason, key):
            said = {key: {"content": piece}} if "chat" in asked.path else {"text": piece}
            return {"id": "x", "choices": [{"index": 0, **said, "finish_reason": reason}]}

        if not asked.json.get("stream"):
            return as_json(choice(words, finish, "message") | {"usage": usage})
        events = [*(choice(piece, None, "delta") for piece in pieces_of(words)), choice("", finish, "delta")]
        return as_events([*events, {"choices": [], "usage": usage}, "[DONE]"])

    return answer

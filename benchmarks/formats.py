"""An answer as Anthropic, Bedrock and Triton would each put it on the wire."""

import struct
import zlib
from dataclasses import dataclass

import orjson

from .workloads import TOOL_NAME, Json, Order

_INPUT_TOKENS = 25

TRITON_METADATA: Json = {
    "name": "llama3",
    "versions": ["1"],
    "platform": "vllm",
    "inputs": [
        {"name": name, "datatype": datatype, "shape": [1]}
        for name, datatype in {
            "text_input": "BYTES",
            "stream": "BOOL",
            "sampling_parameters": "BYTES",
            "exclude_input_in_output": "BOOL",
            "return_finish_reason": "BOOL",
            "return_num_input_tokens": "BOOL",
            "return_num_output_tokens": "BOOL",
        }.items()
    ],
    "outputs": [{"name": "text_output", "datatype": "BYTES", "shape": [-1]}],
}


@dataclass
class Stream:
    content_type: str
    opening: list[bytes]
    tokens: list[bytes]
    closing: list[bytes]


def _anthropic_event(kind: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), orjson.dumps({"type": kind, **fields}))


def anthropic(order: Order, request: Json) -> Json | Stream:
    tool = order.act == "tool"
    block: Json = {"type": "text", "text": ""}
    if tool:
        block = {"type": "tool_use", "id": f"toolu_{order.nonce}", "name": TOOL_NAME, "input": {}}
    ending = {"stop_reason": "tool_use" if tool else "end_turn", "stop_sequence": None}
    message = {
        "id": f"msg_{order.nonce}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": _INPUT_TOKENS, "output_tokens": 1},
    }
    if not request.get("stream"):
        block |= {"input": orjson.loads(order.answer())} if tool else {"text": order.answer()}
        usage = {"input_tokens": _INPUT_TOKENS, "output_tokens": order.tokens}
        return message | ending | {"content": [block], "usage": usage}
    kind, key = ("input_json_delta", "partial_json") if tool else ("text_delta", "text")
    return Stream(
        "text/event-stream; charset=utf-8",
        [
            _anthropic_event("message_start", message=message),
            _anthropic_event("content_block_start", index=0, content_block=block),
            _anthropic_event("ping"),
        ],
        [_anthropic_event("content_block_delta", index=0, delta={"type": kind, key: each}) for each in order.pieces()],
        [
            _anthropic_event("content_block_stop", index=0),
            _anthropic_event("message_delta", delta=ending, usage={"output_tokens": order.tokens}),
            _anthropic_event("message_stop"),
        ],
    )


def _bedrock_event(kind: str, **fields: object) -> bytes:
    named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    payload = orjson.dumps(fields)
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def bedrock(order: Order, stream: bool) -> Json | Stream:
    usage = {"inputTokens": _INPUT_TOKENS, "outputTokens": order.tokens, "totalTokens": _INPUT_TOKENS + order.tokens}
    metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
    if not stream:
        message = {"role": "assistant", "content": [{"text": order.answer()}]}
        return {"output": {"message": message}, "stopReason": "end_turn"} | metadata
    return Stream(
        "application/vnd.amazon.eventstream",
        [_bedrock_event("messageStart", role="assistant")],
        [_bedrock_event("contentBlockDelta", contentBlockIndex=0, delta={"text": each}) for each in order.pieces()],
        [
            _bedrock_event("contentBlockStop", contentBlockIndex=0),
            _bedrock_event("messageStop", stopReason="end_turn"),
            _bedrock_event("metadata", **metadata),
        ],
    )


def _triton_output(text: str, tokens: int, finish_reason: str) -> Json:
    return {
        "model_name": TRITON_METADATA["name"],
        "model_version": "1",
        "text_output": text,
        "finish_reason": finish_reason,
        "num_input_tokens": _INPUT_TOKENS,
        "num_output_tokens": tokens,
    }


def triton(order: Order, request: Json, stream: bool) -> Json | Stream:
    """The vLLM backend, which sends tokens one by one only if the `stream` input says so, whatever the path."""
    inputs = request | request.get("parameters", {})
    if inputs.get("stream"):
        outputs = [_triton_output(each, 1, "None") for each in order.pieces()]
        outputs[-1]["finish_reason"] = "stop"
    else:
        echo = "" if inputs.get("exclude_input_in_output") else inputs["text_input"]
        outputs = [_triton_output(echo + order.answer(), order.tokens, "stop")]
    if not stream:
        return outputs[0] if len(outputs) == 1 else {"error": "generate expects model to produce exactly 1 response"}
    return Stream("text/event-stream; charset=utf-8", [], [b"data: %b\n\n" % orjson.dumps(o) for o in outputs], [])


def ranking(request: Json) -> Json:
    """As vLLM answers. The longer a document, the better its score."""
    scores = [len(document) / 1e6 for document in request["documents"]]
    results = [{"index": index, "relevance_score": score} for index, score in enumerate(scores)]
    return {"results": results, "usage": {"total_tokens": _INPUT_TOKENS}}

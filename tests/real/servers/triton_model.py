"""Scripted models for a real Triton. Each has the habits of the backend that it is named after, and refuses what that
refuses. docs/tested.md names the releases."""

import base64
import json
import threading
import time

import numpy
import triton_python_backend_utils as triton

FINAL = triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL
VLLM_KEYS = {
    *("max_tokens", "min_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "logprobs", "lora_name"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "stop", "stop_token_ids", "ignore_eos"),
    *("skip_special_tokens", "spaces_between_special_tokens"),
}


class Refused(Exception):
    pass


def text_tensor(name, value):
    return triton.Tensor(name, numpy.array([value if isinstance(value, bytes) else value.encode()], dtype=object))


def count_tensor(name, value):
    return triton.Tensor(name, numpy.array([value], dtype=numpy.int32))


def check_vllm(sampling, is_current):
    known = VLLM_KEYS | {"structured_outputs" if is_current else "guided_decoding"}
    lowest_top_k = 0 if is_current else 1
    top_k = sampling.get("top_k", -1)
    if sampling.keys() - known or not 0 < sampling.get("top_p", 1) <= 1 or (top_k != -1 and top_k < lowest_top_k):
        raise Refused("Error generating stream: 'NoneType' object has no attribute 'lora_name'")
    if sampling.get("lora_name", "nautical") != "nautical":
        raise Refused(f"LoRA {sampling['lora_name']} is not supported, we currently support ['nautical']")


def check_tensorrt(given, is_decoupled):
    if (given.get("stream") or given.get("streaming")) and not is_decoupled:
        raise Refused("Streaming is only supported in decoupled mode.")
    if "sampling_param_stop" in given:
        raise Refused("Error generating request: the tokenizer was given bytes")
    if given.get("top_k", 0) < 0 or not 0 < given.get("top_p", 1) <= 1 or given.get("temperature", 1) <= 0:
        raise Refused("[TensorRT-LLM][ERROR] Assertion failed")


class TritonPythonModel:
    def initialize(self, arguments):
        self.name = arguments["model_name"]
        self.version = arguments["model_version"]
        self.is_decoupled = triton.using_decoupled_model_transaction_policy(json.loads(arguments["model_config"]))

    def execute(self, requests):
        if self.name.startswith("embed"):
            return [self.embed(request) for request in requests]
        if not self.is_decoupled:
            return [next(self.responses(request)) for request in requests]
        for request in requests:
            threading.Thread(target=self.send, args=(request,), daemon=True).start()

    def embed(self, request):
        rows = [[len(text), 1] for text in triton.get_input_tensor_by_name(request, "text").as_numpy().reshape(-1)]
        vectors = numpy.array(rows, dtype=numpy.float16 if self.name == "embed16" else numpy.float32)
        return triton.InferenceResponse([triton.Tensor("vector", vectors)])

    def send(self, request):
        sender = request.get_response_sender()
        for response in self.responses(request):
            if sender.is_cancelled():
                triton.Logger.log_info("The model saw a cancellation.")
                break
            if response.has_error():
                return sender.send(response, flags=FINAL)
            sender.send(response)
        sender.send(flags=FINAL)

    def responses(self, request):
        given = {each.name(): each.as_numpy().reshape(-1)[0] for each in request.inputs()}
        try:
            if "embedding_request" in given:
                size = len(json.loads(given["embedding_request"])["input"])
                vector = text_tensor("text_output", json.dumps([size, 1]))
                yield triton.InferenceResponse([vector, count_tensor("num_input_tokens", size)])
            else:
                yield from self.generate(given)
        except Refused as refusal:
            yield triton.InferenceResponse(error=triton.TritonError(str(refusal)))

    def script(self, prompt, given, sampling):
        """The answer's tokens."""
        if "structured_outputs" in sampling or "guided_decoding" in sampling:
            return ['{"city": ', '"Held"}']
        if "image" in given:
            return [f"An image of {len(base64.b64decode(given['image']))} bytes."]
        if "<tool_response>" in prompt:
            return ["It is ", prompt.split("<tool_response>\n")[1].split("\n")[0], "."]
        if "<tools>" in prompt:
            start = '_call>\n{"name": "weather", "argum'
            return ["<tool", start, b'ents": {"city": "Troms\xc3', b'\xb8"}}\n</tool_', "call>"]
        if "endless" in prompt:
            return ["x"] * 2000
        if "dice" in prompt:
            is_greedy = given.get("top_k") == 1 or not (given.get("top_k") or given.get("top_p"))
            return ["greedy" if is_greedy else str(given.get("seed", 0))]
        return ["Version ", self.version, b" \xf0\x9f", b"\x98\x80", " END", "."]

    def generate(self, given):
        prompt = given["text_input"].decode()
        sampling = json.loads(given.get("sampling_parameters", "{}"))
        if self.name.startswith("vllm"):
            check_vllm(sampling, is_current=self.name == "vllm")
        else:
            check_tensorrt(given, self.is_decoupled)
        if "dead" in prompt:
            raise Refused("Model is unavailable due to unhealthy vLLM engine")

        limit = sampling.get("max_tokens") or given.get("max_tokens") or given.get("sampling_param_max_tokens")
        script = [each if isinstance(each, bytes) else each.encode() for each in self.script(prompt, given, sampling)]
        tokens = script[:limit]
        streams = given.get("stream") or given.get("streaming")
        echoes = not (given.get("exclude_input_in_output") or given.get("sampling_param_exclude_input_from_output"))
        groups = [[token] for token in tokens] if streams else [tokens]
        for index, group in enumerate(groups):
            if "fail" in prompt and index == (2 if streams and "late" in prompt else 0):
                raise Refused("the model broke")
            text = b"".join(tokens[: index + 1] if streams and self.name.startswith("llmapi") else group)
            if self.name == "trtllm":  # an ensemble decodes each response alone
                text = text.decode(errors="replace").encode()
            outputs = [text_tensor("text_output", prompt.encode() + text if echoes and not index else text)]
            if given.get("return_finish_reason"):
                last_reason = "stop" if tokens == script else "length"
                outputs.append(text_tensor("finish_reason", last_reason if index + 1 == len(groups) else "None"))
            if given.get("return_logprobs"):
                decoded = [token.decode(errors="replace") for token in group]
                places = [{"7": {"logprob": -0.5, "rank": 1, "decoded_token": token}} for token in decoded]
                outputs.append(text_tensor("logprobs", json.dumps(places)))
            for name, count in (("num_input_tokens", 11), ("num_output_tokens", len(group))):
                if given.get(f"return_{name}"):
                    outputs.append(count_tensor(name, count))
            yield triton.InferenceResponse(outputs)
            time.sleep(0.02)

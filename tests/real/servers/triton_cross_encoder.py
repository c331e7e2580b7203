"""A cross-encoder for Triton's Python backend. It takes `pairs`, or a `query` beside `documents`."""

import json
import os

import numpy
import triton_python_backend_utils as triton

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class TritonPythonModel:
    def initialize(self, arguments):
        import onnxruntime
        import tokenizers

        config = json.loads(arguments["model_config"])
        folder = config["parameters"]["folder"]["string_value"]
        self.output_type = triton.triton_string_to_numpy(config["output"][0]["data_type"])
        self.session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
        self.tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(512)

    def execute(self, requests):
        return [self.score(request) for request in requests]

    def score(self, request):
        given = {each.name(): [text.decode() for text in each.as_numpy().reshape(-1)] for each in request.inputs()}
        if "pairs" in given:
            pairs = list(zip(given["pairs"][0::2], given["pairs"][1::2], strict=True))
        else:
            [query] = given["query"]
            pairs = [(query, document) for document in given["documents"]]
        rows = self.tokenizer.encode_batch(pairs)
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        inputs = {name: numpy.array([getattr(row, field) for row in rows]) for name, field in fields.items()}
        [logits] = self.session.run(None, inputs)
        scores = logits if "pairs" in given else logits.T
        return triton.InferenceResponse([triton.Tensor("scores", scores.astype(self.output_type))])

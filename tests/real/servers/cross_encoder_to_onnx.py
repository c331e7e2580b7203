"""Downloads cross-encoder/ms-marco-MiniLM-L6-v2 (Apache-2.0), and writes it in ONNX to the folder that is named.

It reads the published weights, so that it needs neither PyTorch nor a hub that serves the model's own ONNX file.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper, save

FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def download(name):
    return Path(hf_hub_download("cross-encoder/ms-marco-MiniLM-L6-v2", name))


def weights():
    data = download("model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        if entry.get("dtype") == "F32":
            first, last = entry["data_offsets"]
            yield name, numpy.frombuffer(data[start + first : start + last], "<f4").reshape(entry["shape"])


class Bert:
    def __init__(self, config):
        self.config = config
        self.weights = dict(weights())
        self.nodes = []
        self.constants = []

    def name_of(self, value):
        if isinstance(value, str):
            return value
        array = numpy.asarray(value, dtype=numpy.float32 if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, kind, *inputs, output=None, **attributes):
        output = output or f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, list(map(self.name_of, inputs)), [output], **attributes))
        return output

    def dense(self, x, name):
        return self.op("Add", self.op("MatMul", x, self.weights[f"{name}.weight"].T), self.weights[f"{name}.bias"])

    def normalised_sum(self, x, y, name):
        scale, bias = (self.weights[f"{name}.LayerNorm.{kind}"] for kind in ("weight", "bias"))
        return self.op("LayerNormalization", self.op("Add", x, y), scale, bias, epsilon=self.config["layer_norm_eps"])

    def embeddings(self):
        words, types, places = (
            self.weights[f"bert.embeddings.{kind}_embeddings.weight"] for kind in ("word", "token_type", "position")
        )
        x = self.op("Add", self.op("Gather", words, "input_ids"), self.op("Gather", types, "token_type_ids"))
        length = self.op("Shape", "input_ids", start=1)
        return self.normalised_sum(x, self.op("Slice", places, [0], length), "bert.embeddings")

    def attention(self, x, mask, name):
        heads = self.config["num_attention_heads"]
        query, key, value = (
            self.op("Transpose", self.op("Reshape", self.dense(x, f"{name}.{part}"), [0, 0, heads, -1]), perm=order)
            for part, order in (("query", [0, 2, 1, 3]), ("key", [0, 2, 3, 1]), ("value", [0, 2, 1, 3]))
        )
        scores = self.op("Div", self.op("MatMul", query, key), (self.config["hidden_size"] / heads) ** 0.5)
        mixed = self.op("MatMul", self.op("Softmax", self.op("Add", scores, mask)), value)
        return self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])

    def layer(self, x, mask, name):
        attended = self.dense(self.attention(x, mask, f"{name}.attention.self"), f"{name}.attention.output.dense")
        x = self.normalised_sum(x, attended, f"{name}.attention.output")
        wide = self.op("Gelu", self.dense(x, f"{name}.intermediate.dense"))
        return self.normalised_sum(x, self.dense(wide, f"{name}.output.dense"), f"{name}.output")

    def graph(self):
        padding = self.op("Sub", 1.0, self.op("Cast", "attention_mask", to=TensorProto.FLOAT))
        mask = self.op("Unsqueeze", self.op("Mul", padding, -1e9), [1, 2])
        x = self.embeddings()
        for number in range(self.config["num_hidden_layers"]):
            x = self.layer(x, mask, f"bert.encoder.layer.{number}")
        pooled = self.op("Tanh", self.dense(self.op("Gather", x, 0, axis=1), "bert.pooler.dense"))
        self.op("Identity", self.dense(pooled, "classifier"), output="logits")
        inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, ["pairs", "tokens"]) for name in INPUTS]
        output = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["pairs", 1])
        return helper.make_graph(self.nodes, "cross-encoder", inputs, [output], self.constants)


def main(folder):
    folder.mkdir(exist_ok=True)
    for name in FILES:
        shutil.copyfile(download(name), folder / name)
    graph = Bert(json.loads((folder / "config.json").read_text())).graph()
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9), folder / "model.onnx")


main(Path(sys.argv[1]))

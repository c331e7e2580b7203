"""A model for a real Triton, with the vLLM backend's tensors. It says back, slowly, what its prompt has in [[ ]]."""

import threading
import time

import numpy
import triton_python_backend_utils as triton


def response(text):
    return triton.InferenceResponse([triton.Tensor("text_output", numpy.array([text.encode()], dtype=object))])


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            threading.Thread(target=self.answer, args=(request,), daemon=True).start()

    def answer(self, request):
        given = {each.name(): each.as_numpy().reshape(-1)[0] for each in request.inputs()}
        text = given["text_input"].decode().partition("[[")[2].partition("]]")[0]
        sender = request.get_response_sender()
        time.sleep(0.2)  # so that a kill finds calls that have had no output yet
        for piece in [text[:5], text[5:]] if given.get("stream") else [text]:
            sender.send(response(piece))
            time.sleep(0.05)
        sender.send(flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

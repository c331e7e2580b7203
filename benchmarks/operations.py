"""The requests that are no plain POST for a text: each sends itself, and raises unless its answer is right."""

from dataclasses import replace

import orjson

from .answers import WrongAnswerError, check
from .client import Client, Reply
from .servers import MODEL, OTHER_MODEL
from .workloads import Order, Workload, responses_request

SOCKET = "WebSocket"
RERANK = "/v1/rerank"
TRANSCRIPTION = "/v1/audio/transcriptions"


async def over_socket(client: Client, order: Order, workload: Workload) -> Reply:
    body = responses_request(MODEL, workload, order)
    del body["stream"]
    reply = await client.send_over_socket(body)
    check(reply, "/v1/responses", order, stream=True)
    return reply


async def rerank(client: Client, order: Order, workload: Workload) -> Reply:
    count = 1000 if workload.history_bytes else 5
    documents = [f"{order.nonce} {'passage ' * 20}{'!' * number}" for number in range(count)]
    query = replace(order, least_bytes=0).prompt()  # the documents may go in batches
    body = {"model": OTHER_MODEL, "query": query, "documents": documents, "top_n": 1, "return_documents": True}
    reply = await client.send(client.target.encode(body, RERANK))
    if reply.status != 200 or orjson.loads(reply.body())["results"][0]["document"]["text"] != documents[-1]:
        raise WrongAnswerError("not the longest document", reply)
    return reply


async def transcribe(client: Client, order: Order, workload: Workload) -> Reply:
    sound = bytes(5_000_000 if workload.history_bytes else 10_000)
    fields = {
        b'name="model"': OTHER_MODEL.encode(),
        b'name="file"; filename="a.wav"': sound,
        b'name="prompt"': replace(order, least_bytes=len(sound)).prompt().encode(),
    }
    parts = [b"--next\r\ncontent-disposition: form-data; %b\r\n\r\n%b\r\n" % field for field in fields.items()]
    target = replace(client.target, headers={"content-type": "multipart/form-data; boundary=next"})
    reply = await client.send(target.encode(b"".join([*parts, b"--next--\r\n"]), TRANSCRIPTION))
    if reply.status != 200 or orjson.loads(reply.body())["text"] != order.answer():
        raise WrongAnswerError("not the transcript", reply)
    return reply


OPERATIONS = {SOCKET: over_socket, RERANK: rerank, TRANSCRIPTION: transcribe}

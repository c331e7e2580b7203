"""The kinds of request that the soak mixes, and how the outcome of each is judged."""

import random
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

from .answers import Answer, WrongAnswerError, check, read
from .client import Client, Reply
from .odd_callers import ODD_CALLERS, Scene
from .operations import OPERATIONS
from .servers import MODEL
from .workloads import CONVERSE, GEMINI, OLLAMA, Order, Workload, request_for

IMPATIENT_MODEL = "impatient"  # its route gives up after a few seconds of silence
TEXT_MODEL = "text"  # it is on Triton, so that every endpoint is translated
PROBLEMS = ("wrong", "crossed", "hung")

_NONCE = re.compile(rb"\bn[0-9a-f]{16}\b")
_WHOLE = Workload("whole")
_STREAM = Workload("streamed", stream=True)
_PACED = Workload("paced", stream=True, pace_ms=2)
_HISTORY = replace(_WHOLE, history_bytes=100_000)
_RESPONSES = "/v1/responses"
_MESSAGES = "/v1/messages"


@dataclass(frozen=True)
class Case:
    name: str
    weight: float
    workload: Workload
    act: str = "text"
    path: str = "/v1/chat/completions"
    model: str = MODEL
    status: int = 200
    hang_up: bool = False
    scene: Scene | None = None  # it then makes and judges its own requests


MIX = [
    Case("whole", 24, _WHOLE),
    Case("whole, an agent's history", 3, _HISTORY),
    Case("streamed at once", 18, _STREAM),
    Case("streamed, paced", 10, _PACED),
    Case("tool call, whole", 7, _WHOLE, "tool"),
    Case("tool call, streamed", 7, _STREAM, "tool"),
    Case("responses, whole", 6, _WHOLE, path=_RESPONSES),
    Case("responses, streamed", 6, _PACED, path=_RESPONSES),
    Case("responses, tool call", 3, _STREAM, "tool", _RESPONSES),
    Case("responses, an agent's history", 1, _HISTORY, path=_RESPONSES),
    Case("messages, whole", 3, _WHOLE, path=_MESSAGES),
    Case("messages, tool call", 3, _STREAM, "tool", _MESSAGES),
    Case("messages, translated", 3, _PACED, path=_MESSAGES, model=TEXT_MODEL),
    Case("messages, translated history", 1, _HISTORY, path=_MESSAGES, model=TEXT_MODEL),
    Case("messages, dropped in mid-stream", 1, _PACED, "drop", _MESSAGES),
    Case("messages, upstream 429", 0.5, _WHOLE, "429", _MESSAGES, status=429),
    Case("streamed, with keep-alives", 0.1, Workload("slow", tokens=2, stream=True, pace_ms=1500)),
    Case("upstream 400", 2, _WHOLE, "400", status=400),
    Case("upstream 429", 1, _STREAM, "429", status=429),
    Case("upstream 500", 2, _STREAM, "500", status=500),
    Case("upstream 529", 1, _WHOLE, "529", status=503),
    Case("dropped in mid-stream", 3, _PACED, "drop"),
    Case("responses, dropped in mid-stream", 1, _PACED, "drop", _RESPONSES),
    Case("stalled before the reply", 0.1, _WHOLE, "mute", model=IMPATIENT_MODEL, status=504),
    Case("stalled in mid-stream", 0.1, _STREAM, "stall", model=IMPATIENT_MODEL),
    Case("hung up on a running stream", 8, _PACED, hang_up=True),
    # This upstream never ends, so its socket stays open unless the hang-up closes it.
    Case("hung up on a silent stream", 8, _STREAM, "stall", hang_up=True),
]


for api, path in {"Gemini": GEMINI, "Converse": CONVERSE, "Ollama": OLLAMA}.items():
    MIX += [
        Case(f"{api}, whole", 3, _WHOLE, path=path),
        Case(f"{api}, streamed", 2, _PACED, path=path),
        Case(f"{api}, tool call", 1, _STREAM, "tool", path),
        Case(f"{api}, an agent's history", 0.5, _HISTORY, path=path),
        Case(f"{api}, dropped in mid-stream", 0.5, _PACED, "drop", path),
    ]
MIX += [Case(name, 1.5, _WHOLE, scene=partial(operation, workload=_WHOLE)) for name, operation in OPERATIONS.items()]
MIX += [Case(each.name, each.weight, _WHOLE, scene=each.scene) for each in ODD_CALLERS]
_WEIGHTS = {
    hang_ups: list(accumulate(case.weight if hang_ups or not case.hang_up else 0 for case in MIX))
    for hang_ups in (False, True)
}


def pick(chance: random.Random, hang_ups: bool) -> Case:
    return chance.choices(MIX, cum_weights=_WEIGHTS[hang_ups])[0]


def _judge(case: Case, order: Order, reply: Reply) -> Answer:
    if case.act in ("text", "tool") and not case.hang_up:
        return check(reply, case.path, order, case.workload.stream)
    answer = read(reply, case.path)
    if case.hang_up:
        right = bool(answer.text) and order.answer().startswith(answer.text) and not answer.error
    elif case.status == 200:  # all that the upstream sent, then an error, and no claim to have finished
        right = answer.text == order.answer() and bool(answer.error) and not answer.finish
    else:  # an upstream's own message must be kept, and it holds the nonce
        right = order.nonce in answer.error if case.act.isdigit() else bool(answer.error)
    if not right or reply.status != case.status:
        raise WrongAnswerError(f"not the outcome ordered for {order.nonce}", reply)
    return answer


async def _send(client: Client, case: Case, order: Order) -> Reply:
    path, body = request_for(case.path, case.model, case.workload, order, tool=case.act == "tool")
    return await client.send(client.target.encode(body, path), hang_up_at=b" word1" if case.hang_up else b"")


class Tally:
    def __init__(self) -> None:
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.told_to_wait = 0  # heavy requests that got 503, as they may
        self.examples: dict[tuple[str, str], str] = {}

    def total(self, outcome: str) -> int:
        return sum(counts[outcome] for counts in self.counts.values())

    async def run(self, client: Client, case: Case) -> Answer | None:
        """Sends one request and counts its outcome. Returns the answer if it was right."""
        order = Order.new(case.workload, case.act)
        try:
            reply = await (case.scene(client, order) if case.scene else _send(client, case, order))
            foreign = set(_NONCE.findall(reply.body())) - {order.nonce.encode()}
            if foreign:
                return self._note(case, "crossed", f"the reply to {order.nonce} holds {foreign}")
            answer = Answer() if case.scene else _judge(case, order, reply)
        except TimeoutError:
            return self._note(case, "hung", f"no complete reply to {order.nonce}")
        except (OSError, WrongAnswerError) as error:
            return self._note(case, "wrong", str(error))
        self.counts[case.name]["right"] += 1
        if case.scene and reply.status == 503:
            self.told_to_wait += 1
        return answer

    def _note(self, case: Case, problem: str, example: str) -> None:
        self.counts[case.name][problem] += 1
        self.examples.setdefault((case.name, problem), example)

"""Whatever a socket's caller or a host sends, a turn ends with exactly one ending."""

import json
import random

import pytest
from dragoman.providers.apis.responses.socket_session import ResponsesSession
from dragoman.providers.core.errors import ApiError

ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")
VALUES = [None, True, False, 7, "", "resp_1", [], [7], [{"type": "reasoning"}], {}, {"id": "resp_1", "output": [7, {}]}]
KINDS = [*ENDINGS, "response.created", "response.output_item.done", None, 7, []]


def with_odd_fields(chance, fields, names):
    return fields | {name: chance.choice(VALUES) for name in names if chance.random() < 0.3}


def answer(chance, turn):
    if turn.request() is None:
        return turn.own_answer()
    events = [with_odd_fields(chance, {"type": chance.choice(KINDS)}, ["response", "item", "error"]) for _ in range(3)]
    data = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    cut = chance.randrange(len(data))
    turn.begin(chance.choice([200, 200, 200, 500]), {})
    return turn.feed(data[:cut]) + turn.feed(data[cut:]) + turn.end()


@pytest.mark.parametrize("seed", range(5))
def test_every_turn_ends_once(seed):
    chance = random.Random(seed)
    session = ResponsesSession()
    for _ in range(300):
        names = ["input", "generate", "stream_id", "previous_response_id", "store", "model"]
        turn = session.turn(with_odd_fields(chance, {"type": "response.create", "model": "m"}, names), 10_000)
        try:
            messages = answer(chance, turn)
        except ApiError as error:
            assert error.status == 400 and error.param in names
            messages = turn.failure(error)
        kinds = [json.loads(message).get("type") for message in messages]
        assert kinds[-1] in ENDINGS and not any(kind in ENDINGS for kind in kinds[:-1])

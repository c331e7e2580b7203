"""Claims that are taken together give what they would give in turn."""

import random

import pytest
from dragoman.addon.access.claims import Claim
from dragoman.addon.access.client_keys import Limit
from dragoman.addon.access.counters import Counters
from dragoman.providers.core.steps import Offload, Wait


def limits_of(holder):
    return [Limit(kind, amount, 60, "", f"{holder}:{kind}") for kind, amount in (("requests", 12), ("tokens", 300))]


def finish(steps, step):
    try:
        while True:
            step = steps.send(step.work() if isinstance(step, Offload) else step.signal.is_set)
    except StopIteration as stop:
        return [(reading.used, reading.refuses) for reading in stop.value]


def take_at_once(counters, holder, requests):
    waiting = [counters.take(holder, claims) for claims in requests]
    first_steps = [next(steps) for steps in waiting]
    return [finish(steps, step) for steps, step in zip(waiting, first_steps, strict=True)]


@pytest.mark.parametrize("seed", range(20))
def test_together_is_the_same_as_in_turn(redis_server, seed):
    counters = Counters(redis_server[1], None)
    dice = random.Random(seed)
    for _ in range(5):
        sizes = [dice.choice([[1, dice.randrange(60)]] * 9 + [[1]]) for _ in range(dice.randint(1, 6))]
        together, in_turn = (
            [[Claim(limit, n, limit.amount) for limit, n in zip(limits_of(name), each, strict=False)] for each in sizes]
            for name in (f"a{seed}", f"b{seed}")
        )
        expected = [take_at_once(counters, f"b{seed}", [claims])[0] for claims in in_turn]
        assert take_at_once(counters, f"a{seed}", together) == expected


@pytest.mark.parametrize("has_run", [False, True])
def test_the_others_are_counted_once_when_the_first_caller_leaves(redis_server, has_run):
    client, url = redis_server
    counters = Counters(url, None)
    limit = limits_of(f"left{has_run}")[0]
    first, second = (counters.take("ann", [Claim(limit, 1, limit.amount)]) for _ in range(2))
    work, wait = next(first), next(second)
    assert isinstance(wait, Wait) and not wait.signal.is_set
    if has_run:
        work.work()
    first.close()
    assert wait.signal.is_set and finish(second, wait) == [(has_run, False)]
    assert int(client.get(f"dragoman:1:limit:{limit.counter}")) == 1 + has_run

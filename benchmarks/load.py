"""The load generator. Each connection sends its next request when the last is answered, and checks every answer."""

import asyncio
import itertools
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

from .answers import Answer, WrongAnswerError, check
from .client import Client, Reply, Target
from .operations import OPERATIONS
from .processes import Server, ServerError
from .workloads import WORKLOADS, Order, Workload, request_for

CONNECTIONS = 16
_WARM_UP_REQUESTS = 10_000  # Node.js is still compiling, and getting faster, until about here
_MIN_CREDIBLE_MS = 0.01
_SETTLING_SECONDS = 0.2  # allowed for what a gateway does after it has answered, such as logging


@dataclass
class Timings:
    """Seconds from sending a request to the end of its reply, and to its first token."""

    whole: list[float] = field(default_factory=list)
    first_token: list[float] = field(default_factory=list)


def percentile(values: list[float], rank: float) -> float:
    """By nearest rank: the 99th of fewer than 100 values is their maximum."""
    return sorted(values)[math.ceil(len(values) * rank / 100) - 1]


async def ask(client: Client, workload: Workload) -> tuple[Reply, Answer]:
    target = client.target
    order = Order.new(workload)
    if target.path in OPERATIONS:
        reply = await OPERATIONS[target.path](client, order, workload)
        return reply, Answer(token_times=[reply.ended])
    path, body = request_for(target.path, target.model, workload, order, tool=target.tool)
    reply = await client.send(target.encode(body, path))
    if target.signature and target.signature not in reply.headers:
        raise WrongAnswerError(f"no header {target.signature}", reply)
    return reply, check(reply, target.path, order, workload.stream)


async def _drive(clients: list[Client], workload: Workload, seconds: float, enough: float = math.inf) -> Timings:
    """Starts requests for `seconds`, at least one a connection, and waits for them all: none is half counted."""
    timings = Timings()
    deadline = time.perf_counter() + seconds

    async def repeat(client: Client, delay: float) -> None:
        await asyncio.sleep(delay)
        for number in itertools.count():
            reply, answer = await ask(client, workload.at_call(number))
            timings.whole.append(reply.ended - reply.sent)
            timings.first_token.append(answer.token_times[0] - reply.sent)
            if time.perf_counter() >= deadline or len(timings.whole) >= enough:
                return

    try:
        async with asyncio.TaskGroup() as group:
            for number, client in enumerate(clients):
                # Paced streams in step would let a gateway serve them all in one wake-up.
                group.create_task(repeat(client, workload.pace_ms / 1000 * number / len(clients)))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return timings


@contextmanager
def _clients(target: Target, count: int) -> Iterator[list[Client]]:
    with ExitStack() as stack:
        yield [stack.enter_context(closing(Client(target))) for _ in range(count)]


async def warm_up(target: Target, max_seconds: float) -> None:
    with _clients(target, CONNECTIONS) as clients:
        await _drive(clients, WORKLOADS["small"], max_seconds, _WARM_UP_REQUESTS)


async def cpu_ms(
    server: Server, target: Target, workload: Workload, seconds: float, connections: int = CONNECTIONS
) -> float:
    """The server's CPU time per request, after an unmeasured run as long on the same connections."""
    with _clients(target, connections) as clients:
        await _drive(clients, workload, seconds)
        await asyncio.sleep(_SETTLING_SECONDS)
        before = server.cpu_seconds()
        timings = await _drive(clients, workload, seconds)
        await asyncio.sleep(_SETTLING_SECONDS)
        milliseconds = (server.cpu_seconds() - before) * 1000 / len(timings.whole)
    if milliseconds < _MIN_CREDIBLE_MS:
        raise ServerError("it used no CPU, so the process that answers is not being measured")
    return milliseconds


async def latency(target: Target, workload: Workload, seconds: float) -> Timings:
    """On one connection, so that no request queues behind another."""
    with closing(Client(target)) as client:
        await ask(client, WORKLOADS["small"])  # opens the connections
        return await _drive([client], workload, seconds)

"""Runs many streams at once through Dragoman, then a long mix of requests and failures, and looks for damage.

Exits with 1 on a wrong or crossed answer, a hang, a leaked descriptor, growing memory, or a peak above the cap.
"""

import argparse
import asyncio
import random
import time
from contextlib import ExitStack, closing
from itertools import accumulate

from .cases import IMPATIENT_MODEL, PROBLEMS, TEXT_MODEL, Case, Tally, pick
from .client import Client, Target
from .formats import TRITON_METADATA
from .odd_callers import large_image
from .processes import prepare
from .report import Failures, progress, table
from .servers import CLAUDE, Gateway, anthropic_config, dragoman, stand_in, url, with_other_model
from .workloads import Json, Workload

MAX_GROWTH_MB = 40
IDLE_UPSTREAMS = 32  # what Dragoman keeps open to the stand-in on purpose
SETTLING_SECONDS = 5
HUNG_AFTER = 30  # seconds beyond a reply's own length, after which it counts as hung
_OPENING_INTERVAL = 0.002
_STREAM_PACE_MS = 200
_BURST_SIZE = 16

type Check = tuple[str, str, bool]  # what was looked at, what was found, and whether that passes


async def run_streams(target: Target, count: int, tally: Tally) -> int:
    """Returns the most that were open at once, each from its first token to its last."""
    seconds = 8 + count * _OPENING_INTERVAL  # the first is still running long after the last has begun
    workload = Workload("long", tokens=int(seconds * 1000 / _STREAM_PACE_MS), stream=True, pace_ms=_STREAM_PACE_MS)
    case = Case("concurrent stream", 1, workload)
    changes: list[tuple[float, int]] = []

    async def stream(number: int) -> None:
        await asyncio.sleep(number * _OPENING_INTERVAL)
        with closing(Client(target, seconds + HUNG_AFTER)) as client:
            if answer := await tally.run(client, case):
                changes.extend([(answer.token_times[0], 1), (answer.token_times[-1], -1)])

    await asyncio.gather(*(stream(number) for number in range(count)))
    return max(accumulate(change for _, change in sorted(changes)), default=0)


async def run_mix(clients: list[Client], count: int, chance: random.Random, tally: Tally) -> None:
    remaining = iter(range(count))

    async def work(client: Client, hang_ups: bool) -> None:
        for _ in remaining:
            await tally.run(client, pick(chance, hang_ups))

    # Most connections never hang up, so that whatever piles up on a long-lived one shows.
    await asyncio.gather(*(work(client, number % 4 == 0) for number, client in enumerate(clients)))


async def run_burst(target: Target, tally: Tally) -> None:
    """More large images at once than the memory has room for."""
    case = Case("20 MB image, in a burst", 1, Workload("image"), scene=large_image)

    async def upload() -> None:
        with closing(Client(target, 2 * HUNG_AFTER)) as client:
            await tally.run(client, case)

    await asyncio.gather(*(upload() for _ in range(_BURST_SIZE)))


async def soak(gateway: Gateway, options: argparse.Namespace, tally: Tally, checks: list[Check]) -> None:
    server = gateway.server
    chance = random.Random(options.seed)
    await asyncio.sleep(1)  # for the connection that asked for /healthz to go
    descriptors = len(server.descriptors())

    progress(f"{options.streams} streams, from {server.memory_mb():.1f} MB")
    peak = await run_streams(gateway.target, options.streams, tally)
    checks.append(("streams open at once", f"{peak} of {options.streams}", peak == options.streams))

    with ExitStack() as stack:
        clients = [stack.enter_context(closing(Client(gateway.target, HUNG_AFTER))) for _ in range(options.connections)]
        memory = []
        for tenth in range(10):  # the first is the warm-up
            mix = run_mix(clients, (options.requests + tenth) // 10, chance, tally)
            await asyncio.gather(mix, run_burst(gateway.target, tally))
            memory.append(server.memory_mb())
            progress(f"{(tenth + 1) * 10}% of {options.requests} mixed requests, {memory[-1]:.1f} MB")
    growth = min(memory[-3:]) - memory[0]  # a leak only grows, while large bodies come and go
    found = f"{growth:.1f} MB, from {memory[0]:.1f} (limit {MAX_GROWTH_MB})"
    checks.append(("memory growth after warm-up", found, growth < MAX_GROWTH_MB))
    peak = server.peak_memory_mb()
    checks.append(("peak memory", f"{peak:.0f} MB (cap {options.memory_cap:.0f})", peak < options.memory_cap))

    await asyncio.sleep(SETTLING_SECONDS)
    left = len(server.descriptors())
    found = f"{descriptors} before, {left} after (up to {IDLE_UPSTREAMS} more are kept on purpose)"
    checks.append(("open descriptors", found, left <= descriptors + IDLE_UPSTREAMS))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--streams", type=int, default=1000, help="streams open at once")
    parser.add_argument("--requests", type=int, default=50_000, help="mixed requests; the first tenth is the warm-up")
    parser.add_argument("--connections", type=int, default=64, help="connections that share the mixed requests")
    parser.add_argument("--time-limit", type=float, default=3600, help="seconds after which the soak stops and fails")
    parser.add_argument("--memory-cap", type=float, default=2**30 / 1e6, help="MB that must never be resident")
    parser.add_argument("--seed", type=int, default=0, help="for the choice of requests")
    parser.add_argument("--flows", action="store_true", help="make a mitmproxy flow of every request")
    options = parser.parse_args()
    if min(options.streams, options.requests, options.connections) < 1:
        parser.error("--streams, --requests and --connections must be at least 1")
    return options


def soak_config(upstream: Target, flows: bool) -> Json:
    """The limits on memory are the defaults. Those on time are short, so that many callers run into them."""
    config = with_other_model(anthropic_config(upstream), upstream)
    config["providers"]["gpu"] = {"type": "triton", "backend": "vllm", "base_url": url(upstream)}
    config["routes"] += [
        {"model": IMPATIENT_MODEL, "to": f"claude/{CLAUDE}", "timeout": 3},
        {"model": TEXT_MODEL, "to": f"gpu/{TRITON_METADATA['name']}", "tools": "hermes"},
    ]
    times = {"header_timeout": 5, "body_timeout": 15, "keep_alive_interval": 1}
    return config | times | {"fast_path": not flows, "store_size": "8m"}


def main() -> int:
    options = parse_options()
    tally = Tally()
    failures = Failures()
    checks: list[Check] = []
    prepare()
    began = time.perf_counter()
    with (
        failures.attempt("soak"),
        stand_in() as upstream,
        dragoman(soak_config(upstream, options.flows), upstream) as gateway,
    ):
        try:
            asyncio.run(asyncio.wait_for(soak(gateway, options, tally, checks), options.time_limit))
        except TimeoutError:
            raise TimeoutError(f"not finished after {options.time_limit:g} s") from None

    outcomes = ("right", *PROBLEMS)
    rows = [[name, *(str(counts[each]) for each in outcomes)] for name, counts in sorted(tally.counts.items())]
    note = (
        f"In {time.perf_counter() - began:.0f} s. {tally.told_to_wait} heavy requests were rightly answered with 503."
    )
    table("Requests", note, ["", *outcomes], rows)
    planned = options.streams + options.requests + 10 * _BURST_SIZE
    found = ", ".join(f"{tally.total(each)} {each}" for each in outcomes)
    checks.append((f"outcomes of {planned} requests", found, tally.total("right") == planned))
    rows = [[name, found, "passed" if passed else "**failed**"] for name, found, passed in checks]
    table("Checks", "Memory is read after each tenth of the mix, on live connections.", ["", "found", "result"], rows)
    for (name, problem), example in tally.examples.items():
        print(f"\nFirst {problem} ({name}): {example}")
    return failures.conclude() or int(not all(passed for _, _, passed in checks))


if __name__ == "__main__":
    raise SystemExit(main())

"""Measures Dragoman and other gateways, by turns, in front of the same Anthropic stand-in.

Exits with 1 if a gateway could not be measured or gave a wrong answer.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import NamedTuple

from . import load, peers, report
from .client import Target
from .install import VERSIONS, install
from .load import Timings, percentile
from .processes import prepare
from .report import FAILED, Failures, table
from .servers import Gateway, dragoman_for_chat, dragoman_for_messages, dragoman_intercepting, stand_in
from .workloads import WORKLOADS

ROUNDS = 5


class Row(NamedTuple):
    title: str
    launch: Callable[..., AbstractContextManager[Gateway]]
    package: str | None = None  # to install first
    baseline: str | None = None  # the row that its CPU time is divided by


ROWS = {
    "dragoman": Row("Dragoman", dragoman_for_chat),
    "litellm": Row("LiteLLM", peers.litellm, "litellm", "dragoman"),
    "mlflow": Row("MLflow", peers.mlflow, "mlflow", "dragoman"),
    "portkey": Row("Portkey", peers.portkey, "portkey", "dragoman"),
    "tensorzero": Row("TensorZero", peers.tensorzero, "tensorzero", "dragoman"),
    "intercepted": Row("Dragoman, intercepting HTTPS", dragoman_intercepting, baseline="dragoman"),
    "messages": Row("/v1/messages: Dragoman", dragoman_for_messages),
    "rust": Row("/v1/messages: the Rust gateway of LiteLLM", partial(peers.litellm, rust=True), "litellm", "messages"),
}


@dataclass
class Result:
    """Whatever failed is absent."""

    startup_seconds: float | None = None
    idle_mb: float | None = None
    loaded_mb: float | None = None
    cpu_ms: dict[str, list[float]] = field(default_factory=dict)  # one for each round
    timings: dict[str, Timings] = field(default_factory=dict)


def label(name: str) -> str:
    row = ROWS[name]
    return f"{row.title} {VERSIONS[row.package]}" if row.package else row.title


def launch(name: str, upstream: Target) -> AbstractContextManager[Gateway]:
    row = ROWS[name]
    return row.launch(install(row.package), upstream) if row.package else row.launch(upstream)


def start(name: str, upstream: Target, seconds: float, result: Result, stack: ExitStack) -> Gateway:
    gateway = stack.enter_context(launch(name, upstream))
    result.startup_seconds = gateway.server.startup_seconds
    time.sleep(1)
    result.idle_mb = gateway.server.memory_mb()
    asyncio.run(load.warm_up(gateway.target, 4 * seconds))
    return gateway


def measure(gateways: dict[str, Gateway], key: str, seconds: float, results: dict[str, Result], failures: Failures):
    """In short turns, because a shared machine's speed can halve from one minute to the next."""
    samples: dict[str, list[float]] = {name: [] for name in gateways}
    for turn in range(ROUNDS + 1):
        for name, gateway in gateways.items():
            if len(samples[name]) < turn:
                continue  # it has failed
            with failures.attempt(f"{label(name)}, {key}"), gateway.server.explaining():
                if turn < ROUNDS:
                    sample = load.cpu_ms(gateway.server, gateway.target, WORKLOADS[key], seconds / 3)
                    samples[name].append(asyncio.run(sample))
                else:
                    results[name].cpu_ms[key] = samples[name]
                    results[name].timings[key] = asyncio.run(load.latency(gateway.target, WORKLOADS[key], seconds))
                    results[name].loaded_mb = gateway.server.memory_mb()


def print_tables(results: dict[str, Result], direct: dict[str, Timings]) -> None:
    def grid(title: str, note: str, names: list[str], keys: list[str], cell: Callable[[str, str], str]) -> None:
        if names and keys:
            rows = [
                [label(name), *(cell(name, key) if key in results[name].timings else FAILED for key in keys)]
                for name in names
            ]
            table(title, note, ["", *(WORKLOADS[key].title for key in keys)], rows)

    def cpu(name: str, key: str) -> str:
        samples = results[name].cpu_ms[key]
        return f"{median(samples):.2f} ({min(samples):.2f}-{max(samples):.2f})"

    def ratio(name: str, key: str) -> str:
        baseline = results[ROWS[name].baseline or name]
        if key not in baseline.timings:
            return f"Dragoman {FAILED}"
        rounds = zip(results[name].cpu_ms[key], baseline.cpu_ms[key], strict=True)
        return f"{median(theirs / ours for theirs, ours in rounds):.2f}"

    def added(name: str, key: str) -> str:
        own = results[name].timings[key].whole
        p50, p99 = ((percentile(own, rank) - percentile(direct[key].whole, rank)) * 1000 for rank in (50, 99))
        return f"{p50:.2f} / {p99:.2f} ({len(own)})"

    def first_token(name: str, key: str) -> str:
        return f"{percentile(results[name].timings[key].first_token, 50) * 1000:.2f}"

    names = list(results)
    keys = list(direct)
    note = (
        f"Milliseconds of user and system time in the whole process tree, on {load.CONNECTIONS} connections: "
        f"the median of {ROUNDS} rounds, and their range."
    )
    grid("CPU per request", note, names, keys, cpu)
    compared = [name for name in names if ROWS[name].baseline in results]
    note = "The median of the rounds' ratios to Dragoman as a base URL, on the same endpoint."
    grid("CPU divided by Dragoman's", note, compared, keys, ratio)
    note = (
        "Milliseconds to the end of the reply on one connection, less those of asking the stand-in directly: "
        "p50 / p99 (requests). With fewer than 100 requests, p99 is the slowest."
    )
    steady = [key for key in keys if not WORKLOADS[key].jitter_ms]  # the others' lengths are random
    grid("Added latency", note, names, steady, added)
    streams = [key for key in keys if WORKLOADS[key].stream]
    floors = " and ".join(f"{percentile(direct[key].first_token, 50) * 1000:.2f}" for key in streams)
    note = f"Median milliseconds on one connection. The stand-in alone takes {floors}."
    grid("Time to first token", note, names, streams, first_token)
    table(
        "Memory and start-up",
        "Resident memory of the whole process tree. Dragoman's start-up includes making a certificate authority.",
        ["", "idle, MB", "after load, MB", "start-up, s"],
        [footprint(name, result) for name, result in results.items()],
    )


def footprint(name: str, result: Result) -> list[str]:
    def cell(value: float | None, digits: int) -> str:
        return FAILED if value is None else f"{value:.{digits}f}"

    return [label(name), cell(result.idle_mb, 0), cell(result.loaded_mb, 0), cell(result.startup_seconds, 2)]


def main() -> int:
    options = report.options(__doc__, list(ROWS))
    failures = Failures()
    results = {name: Result() for name in ROWS if name in options.only}
    usable: list[str] = []
    for name in results:
        with failures.attempt(f"{label(name)}, installation"):
            package = ROWS[name].package
            if package:
                install(package)
            usable.append(name)
    prepare()
    with stand_in() as upstream, ExitStack() as stack:
        report.progress("The stand-in alone")
        direct = {
            key: asyncio.run(load.latency(upstream, WORKLOADS[key], options.seconds)) for key in options.workloads
        }
        gateways: dict[str, Gateway] = {}
        for name in usable:
            with failures.attempt(label(name)):
                gateways[name] = start(name, upstream, options.seconds, results[name], stack)
        for key in direct:
            measure(gateways, key, options.seconds, results, failures)
    print(f"{report.machine()}. The gateways take turns on one core.")
    print_tables(results, direct)
    return failures.conclude()


if __name__ == "__main__":
    raise SystemExit(main())

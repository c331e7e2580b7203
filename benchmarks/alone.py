"""Measures Dragoman alone: its other paths, how its cost scales, and what a large request does to a stream.

Exits with 1 if something could not be measured or an answer was wrong.
"""

import asyncio
import statistics
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from . import load, report
from .answers import check
from .client import Client, Target
from .formats import TRITON_METADATA
from .operations import RERANK, SOCKET, TRANSCRIPTION
from .processes import prepare
from .report import FAILED, Failures, table
from .servers import (
    CLAUDE,
    MODEL,
    Gateway,
    anthropic_config,
    anthropic_provider,
    dragoman,
    stand_in,
    url,
    with_other_model,
)
from .workloads import CONVERSE, GEMINI, OLLAMA, WORKLOADS, Json, Order, Workload, chat_request, png_data_url

PATHS = {
    "anthropic": "Chat to Anthropic",
    "responses": "Responses to Anthropic",
    "triton": "Chat to Triton, Hermes dialect",
    "messages": "Messages to Triton, Hermes dialect",
    "bedrock": "Chat to Bedrock",
    "flows": "Chat to Anthropic, as mitmproxy flows",
    "gemini": "Gemini to Anthropic",
    "converse": "Converse to Anthropic",
    "ollama": "Ollama to Anthropic",
    "socket": "Responses over a WebSocket to Anthropic",
    "filter": "Chat to Anthropic, with the manual's filter",
    "record": "Chat to Anthropic, recorded",
    "rerank": "Rerank of 5 and of 1,000 documents",
    "upload": "Transcription of 10 kB and of 5 MB",
}
_ENDPOINTS = {
    "responses": "/v1/responses",
    "messages": "/v1/messages",
    "gemini": GEMINI,
    "converse": CONVERSE,
    "ollama": OLLAMA,
    "socket": SOCKET,
    "rerank": RERANK,
    "upload": TRANSCRIPTION,
}
_WITHOUT_STREAMS = ("rerank", "upload")
_FILTER = Path(__file__).resolve().parent.parent / "docs/example-filter/mask.py"


class Load(NamedTuple):
    workload: Workload
    connections: int = load.CONNECTIONS
    requests: int = 1  # whose cost is added up


# Slow enough that 200 of them leave the core some rest. A saturated proxy reads tokens in batches, which flatters it.
_SLOW = Workload("slow", tokens=40, stream=True, pace_ms=50)
_HISTORIES = (Load(WORKLOADS["history"]), Load(replace(WORKLOADS["history"], history_bytes=1_000_000)))
_BURSTS = (Load(WORKLOADS["burst"]), Load(replace(WORKLOADS["burst"], tokens=2000)))
SCALES = {
    "history: 100 kB, 1 MB": _HISTORIES,
    "tokens at once: 200, 2,000": _BURSTS,
    "streams of 40 tokens 50 ms apart: 20, 200": (Load(_SLOW, 20, 20), Load(_SLOW, 200, 200)),
}
_SCALED_PATHS = {"anthropic": list(SCALES), "responses": list(SCALES)[:2], "messages": list(SCALES)[:2]}

IMAGE_BYTES = 20_000_000
_IMAGE_ROUNDS = 5
_WATCHED = replace(WORKLOADS["paced"], tokens=400)


def config_for(path: str, upstream: Target) -> Json:
    match path:
        case "triton" | "messages":
            provider = {"type": "triton", "backend": "vllm", "base_url": url(upstream)}
            route = {"to": f"upstream/{TRITON_METADATA['name']}", "tools": "hermes"}
        case "bedrock":
            provider = {"type": "bedrock", "region": "us-east-1", "base_url": url(upstream)}
            route = {"to": f"upstream/us.anthropic.{CLAUDE}-20250929-v1:0"}
        case "filter":
            return anthropic_config(upstream) | {"filters": [{"use": f"{_FILTER}:MaskSecrets"}]}
        case _:
            return with_other_model(anthropic_config(upstream), upstream) | {"fast_path": path != "flows"}
    return {"providers": {"upstream": provider}, "routes": [{"model": MODEL, **route}]}


@contextmanager
def dragoman_on(path: str, upstream: Target) -> Iterator[Gateway]:
    options = ("--record", "calls.jsonl") if path == "record" else ()
    with dragoman(config_for(path, upstream), upstream, *options) as gateway:
        endpoint = _ENDPOINTS.get(path, gateway.target.path)
        gateway.target = replace(gateway.target, path=endpoint, tool=path in ("triton", "messages"))
        yield gateway


def measure_paths(paths: list[str], keys: list[str], upstream: Target, seconds: float, failures: Failures) -> None:
    cells: dict[tuple[str, str], str] = {}
    for path in paths:
        with failures.attempt(path), dragoman_on(path, upstream) as gateway:
            for key in keys:
                if path in _WITHOUT_STREAMS and WORKLOADS[key].stream:
                    cells[path, key] = ""
                    continue
                with failures.attempt(f"{path}, {key}"), gateway.server.explaining():
                    cost = asyncio.run(load.cpu_ms(gateway.server, gateway.target, WORKLOADS[key], seconds))
                    cells[path, key] = f"{cost:.2f}"
    table(
        "CPU per request",
        f"Milliseconds of user and system time, on {load.CONNECTIONS} connections.",
        ["", *(WORKLOADS[key].title for key in keys)],
        [[PATHS[path], *(cells.get((path, key), FAILED) for key in keys)] for path in paths],
    )


def measure_scaling(upstream: Target, seconds: float, failures: Failures) -> None:
    def cost(gateway: Gateway, side: Load) -> float:
        measurement = load.cpu_ms(gateway.server, gateway.target, side.workload, seconds, side.connections)
        return side.requests * asyncio.run(measurement)

    rows: dict[str, tuple[str, ...]] = {}
    for path, scales in _SCALED_PATHS.items():
        with failures.attempt(f"scaling, {path}"), dragoman_on(path, upstream) as gateway:
            for scale in scales:
                title = f"{PATHS[path]}; {scale}"
                rows[title] = (FAILED,) * 3
                with failures.attempt(title), gateway.server.explaining():
                    once, tenfold = (cost(gateway, side) for side in SCALES[scale])
                    rows[title] = (f"{once:.2f}", f"{tenfold:.2f}", f"{tenfold / once:.1f}")
    table(
        "Ten times the work",
        "CPU milliseconds per request; for streams, of all those open at once.",
        ["", "once", "ten times", "ratio"],
        [[title, *cells] for title, cells in rows.items()],
    )


async def longest_gap_ms(watched: Target, image_target: Target | None, image: str) -> float:
    """The longest wait between two tokens of a paced stream, while the image goes to `image_target`."""
    if not image_target:
        with closing(Client(watched)) as client:
            _, answer = await load.ask(client, _WATCHED)
    else:
        workload = WORKLOADS["small"]
        order = replace(Order.new(workload), least_bytes=IMAGE_BYTES)
        request = image_target.encode(chat_request(image_target.model, workload, order, image=image))
        with closing(Client(watched)) as client, closing(Client(image_target)) as sender:
            stream = asyncio.create_task(load.ask(client, _WATCHED))
            await asyncio.sleep(0.2)
            reply = await sender.send(request)
            _, answer = await stream
        check(reply, image_target.path, order, stream=False)
        if not answer.token_times[0] < reply.sent < reply.ended < answer.token_times[-1] + _WATCHED.pace_ms / 1000:
            raise TimeoutError(f"the image took {reply.ended - reply.sent:.1f} s, and the stream did not cover that")
    return max(later - earlier for earlier, later in pairwise(answer.token_times)) * 1000


def measure_image(upstream: Target, failures: Failures) -> None:
    titles = ("no image", "image straight to a stand-in (the benchmark's own noise)", "image through Dragoman")
    rows = dict.fromkeys(titles, (FAILED,) * 2)
    # The image has a stand-in of its own, at low priority, or parsing it there would hold up the stream's source.
    with failures.attempt("image"), stand_in(niceness=19) as sink:
        image = png_data_url(IMAGE_BYTES)
        config = anthropic_config(upstream)
        config["providers"]["sink"] = anthropic_provider(sink) | {"ca_file": str(sink.ca_file)}
        config["routes"].append({"model": "image", "to": f"sink/{CLAUDE}"})
        with dragoman(config, upstream) as gateway:
            for title, target in zip(titles, (None, sink, replace(gateway.target, model="image")), strict=True):
                with failures.attempt(title), gateway.server.explaining():
                    gaps = [asyncio.run(longest_gap_ms(gateway.target, target, image)) for _ in range(_IMAGE_ROUNDS)]
                    rows[title] = (f"{statistics.median(gaps):.1f}", f"{max(gaps):.1f}")
    table(
        f"A stream beside a {IMAGE_BYTES / 1e6:g} MB image",
        f"The longest gap, in milliseconds, between tokens sent {_WATCHED.pace_ms} ms apart; {_IMAGE_ROUNDS} rounds.",
        ["", "median round", "worst round"],
        [[title, *cells] for title, cells in rows.items()],
    )


async def token_delays_ms(target: Target) -> list[float]:
    """How long after its place in the stand-in's timetable each token came, beside its stream's promptest."""
    workload = WORKLOADS["paced"]

    async def delays(number: int) -> list[float]:
        await asyncio.sleep(number / 1000)
        with closing(Client(target)) as client:
            await load.ask(client, WORKLOADS["small"])  # opens the connections
            _, answer = await load.ask(client, workload)
        starts = [time * 1000 - place * workload.pace_ms for place, time in enumerate(answer.token_times)]
        earliest = min(starts)
        return [start - earliest for start in starts]

    return [delay for stream in await asyncio.gather(*map(delays, range(load.CONNECTIONS))) for delay in stream]


def measure_timer(upstream: Target, seconds: float, failures: Failures) -> None:
    rows: list[list[str]] = []
    for interval in (0, 0.01):
        config = anthropic_config(upstream) | {"stream_read_interval": interval}
        with failures.attempt(f"timer, {interval}"), dragoman(config, upstream) as gateway:
            cost = asyncio.run(load.cpu_ms(gateway.server, gateway.target, WORKLOADS["paced"], seconds))
            delays = asyncio.run(token_delays_ms(gateway.target))
            figures = (cost, load.percentile(delays, 50), load.percentile(delays, 99))
            rows.append([str(interval), *(f"{figure:.1f}" for figure in figures)])
    note = f"Milliseconds, on {load.CONNECTIONS} streams of {WORKLOADS['paced'].title}."
    table("Reading streams on a timer", note, ["stream_read_interval", "CPU", "a token's delay, p50", "p99"], rows)


def main() -> int:
    options = report.options(__doc__, [*PATHS, "scaling", "timer", "image"])
    failures = Failures()
    prepare()
    print(f"{report.machine()}. One core for Dragoman; {options.seconds:g} s a measurement.")
    with stand_in() as upstream:
        paths = [path for path in PATHS if path in options.only]
        if paths:
            measure_paths(paths, options.workloads, upstream, options.seconds, failures)
        if "scaling" in options.only:
            measure_scaling(upstream, options.seconds, failures)
        if "timer" in options.only:
            measure_timer(upstream, options.seconds, failures)
        if "image" in options.only:
            measure_image(upstream, failures)
    return failures.conclude()


if __name__ == "__main__":
    raise SystemExit(main())

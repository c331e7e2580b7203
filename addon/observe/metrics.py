"""What /metrics reports. Label values come from mitm.conf or from fixed sets, never from a caller."""

import os
from functools import lru_cache
from typing import Any

from ...providers.events import Usage
from .trace import PASSED_ON, Trace

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 180)


def _series(metric: Any, *labels: str | int) -> Any:
    return metric.labels(*labels)


class Metrics:
    def __init__(self) -> None:
        # Imported late, because it looks for SHARED_FOLDER on import.
        from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

        self._registry = CollectorRegistry()
        common: dict[str, Any] = {"namespace": "dragoman", "registry": self._registry}

        def counter(name: str, meaning: str, labels: str) -> Counter:
            return Counter(name, meaning, labels.split(), **common)

        self._requests = counter("requests", "Calls that have ended.", "endpoint route provider status")
        self._errors = counter("errors", "Calls that failed, in mid-stream too.", "route provider status")
        self._attempts = counter("attempts", "Attempts at a provider, by how they ended.", "provider address outcome")
        self._retries = counter("retries", "Failed attempts that another attempt followed.", "route provider")
        self._tokens = counter("tokens", "Tokens, where they are known.", "route provider kind")
        self._caller_tokens = counter("caller_tokens", "Tokens, by the name of the caller's key.", "caller kind")
        self._cost = counter("cost_dollars", "Cost, where the price is known.", "caller route provider")
        self._first_token = Histogram(
            "time_to_first_token_seconds",
            "Until the first output was sent.",
            ("route", "provider"),
            buckets=_SECONDS,
            **common,
        )
        self.open_streams = Gauge("open_streams", "Replies being streamed.", multiprocess_mode="livesum", **common)
        self._series = lru_cache(maxsize=4096)(_series)  # `labels` is slow

    def count(self, trace: Trace) -> None:
        series = self._series
        route = trace.route or ""
        provider = trace.provider or ""
        series(self._requests, trace.endpoint, route, provider, trace.status).inc()
        if trace.error_status:
            series(self._errors, route, provider, trace.error_status).inc()
        for attempt in trace.history:
            # The caller chooses the host of a request that is passed on, so that is no label.
            address = "" if attempt.provider == PASSED_ON else attempt.origin.authority
            series(self._attempts, attempt.provider, address, attempt.outcome).inc()
        for attempt in trace.history[:-1]:
            series(self._retries, attempt.route, attempt.provider).inc()
        if trace.usage:
            self._count_tokens(trace.usage, trace.caller or "", route, provider)
        if trace.first_token is not None:
            series(self._first_token, route, provider).observe(trace.first_token)

    def count_cost(self, trace: Trace) -> None:
        if trace.cost is not None:
            self._series(self._cost, trace.caller or "", trace.route or "", trace.provider or "").inc(trace.cost)

    def _count_tokens(self, usage: Usage, caller: str, route: str, provider: str) -> None:
        series = self._series
        for kind, count in (("prompt", usage.prompt), ("completion", usage.completion)):
            series(self._tokens, route, provider, kind).inc(max(count, 0))
            series(self._caller_tokens, caller, kind).inc(max(count, 0))
        for kind, count in (("cached", usage.cached), ("cache_write", usage.cache_write)):
            if count and count > 0:
                series(self._caller_tokens, caller, kind).inc(count)

    def render(self) -> bytes:
        from prometheus_client import CollectorRegistry, generate_latest, multiprocess

        if not os.environ.get(SHARED_FOLDER):
            return generate_latest(self._registry)
        all_workers = CollectorRegistry()
        multiprocess.MultiProcessCollector(all_workers)
        return generate_latest(all_workers)

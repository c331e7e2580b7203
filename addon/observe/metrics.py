"""What /metrics reports. Label values come from mitm.conf or from fixed sets, never from a caller."""

import os
import threading
from collections import defaultdict
from functools import lru_cache
from typing import Any

from ...providers.core.events import Usage
from .trace import FORWARDED, Trace

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 180, 600)


def _series(metric: Any, *labels: str | int) -> Any:
    return metric.labels(*labels)


class Metrics:
    """Counts are added up as plain numbers, and given to the library's far slower counters when they are read."""

    def __init__(self) -> None:
        # Imported late, because it looks for SHARED_FOLDER on import.
        from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

        self._registry = CollectorRegistry()
        common: dict[str, Any] = {"namespace": "dragoman", "registry": self._registry}

        def counter(name: str, meaning: str, labels: str) -> Counter:
            return Counter(name, meaning, labels.split(), **common)

        def gauge(name: str, meaning: str, labels: str = "") -> Gauge:
            return Gauge(name, meaning, labels.split(), multiprocess_mode="livesum", **common)

        self._requests = counter("requests", "Calls that have ended.", "endpoint route provider status")
        self._errors = counter("errors", "Calls that failed, in mid-stream too.", "route provider status")
        self._attempts = counter("attempts", "Attempts at a provider, by how they ended.", "provider address outcome")
        self._retries = counter("retries", "Failed attempts that another attempt followed.", "route provider")
        self._tokens = counter("tokens", "Tokens, where they are known.", "route provider kind")
        self._caller_tokens = counter("caller_tokens", "Tokens, by the name of the caller's key.", "caller kind")
        self._cost = counter("cost_dollars", "Cost, where the price is known.", "caller route provider")
        self._fallbacks = counter("fallbacks", "Targets that a call left for a fallback.", "route provider reason")
        self._duration = Histogram(
            "request_duration_seconds",
            "Until a model's reply ended.",
            ("route", "provider"),
            buckets=_SECONDS,
            **common,
        )
        self._first_token = Histogram(
            "time_to_first_token_seconds",
            "Until the first output was sent.",
            ("route", "provider"),
            buckets=_SECONDS,
            **common,
        )
        self.open_streams = gauge("open_streams", "Replies being streamed.")
        self._under_way = gauge("calls_under_way", "Calls that a provider has.", "provider")
        self._queued = gauge("queued_calls", "Calls that wait for a place.", "provider caller")
        self._series = lru_cache(maxsize=4096)(_series)  # `labels` is slow
        self._pending = defaultdict[tuple[Any, ...], float](float)  # by a counter and its labels
        self._lock = threading.Lock()  # `render` runs on another thread
        self._has_workers = bool(os.environ.get(SHARED_FOLDER))  # then another process may read them at any time

    def count(self, trace: Trace) -> None:
        route = trace.route or ""
        provider = trace.provider or ""
        with self._lock:
            pending = self._pending
            pending[self._requests, trace.endpoint, route, provider, trace.status] += 1
            if trace.error_status:
                pending[self._errors, route, provider, trace.error_status] += 1
            for attempt in trace.history:
                # The caller chooses the host of a request that is forwarded, so that is no label.
                address = "" if attempt.provider == FORWARDED else attempt.origin.authority
                pending[self._attempts, attempt.provider, address, attempt.outcome] += 1
                if attempt is not trace.history[-1]:
                    pending[self._retries, attempt.route, attempt.provider] += 1
            if trace.usage:
                self._count_tokens(trace.usage, trace.caller or "", route, provider)
        if trace.attempts:
            self._series(self._duration, route, provider).observe(trace.duration)
        if trace.first_token is not None:
            self._series(self._first_token, route, provider).observe(trace.first_token)
        if self._has_workers:
            self._publish()

    def under_way(self, provider: str) -> Any:
        return self._series(self._under_way, provider)

    def queued(self, provider: str, caller: str) -> Any:
        return self._series(self._queued, provider, caller)

    def count_fallback(self, route: str, provider: str, reason: str) -> None:
        self._series(self._fallbacks, route, provider, reason).inc()

    def count_cost(self, trace: Trace) -> None:
        if trace.cost is None:
            return
        with self._lock:
            self._pending[self._cost, trace.caller or "", trace.route or "", trace.provider or ""] += trace.cost
        if self._has_workers:
            self._publish()

    def _count_tokens(self, usage: Usage, caller: str, route: str, provider: str) -> None:
        pending = self._pending
        for kind, count in (("prompt", usage.prompt), ("completion", usage.completion)):
            if count >= 0:
                pending[self._tokens, route, provider, kind] += count
                pending[self._caller_tokens, caller, kind] += count
        for kind, count in (("cached", usage.cached), ("cache_write", usage.cache_write)):
            if count and count > 0:
                pending[self._caller_tokens, caller, kind] += count

    def _publish(self) -> None:
        with self._lock:
            for key, amount in self._pending.items():
                self._series(*key).inc(amount)
            self._pending.clear()

    def render(self) -> bytes:
        from prometheus_client import CollectorRegistry, generate_latest, multiprocess

        self._publish()
        if not self._has_workers:
            return generate_latest(self._registry)
        all_workers = CollectorRegistry()
        multiprocess.MultiProcessCollector(all_workers)
        return generate_latest(all_workers)

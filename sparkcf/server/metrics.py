"""The figures of /metrics. No label comes from a request."""

import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from sparkcf.server.messages import Status

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self, folder: Path) -> None:
        registry = CollectorRegistry()
        registry.register(_SupervisorFigures(folder))
        self._registry = registry
        self._requests = Counter("sparkcf_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "sparkcf_request_seconds", "The time to answer.", ["route"], buckets=_BUCKETS, registry=registry
        )
        self.unknown_items = Counter("sparkcf_unknown_items", "Unknown item ids passed over.", registry=registry)

    def record(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)


class _SupervisorFigures(Collector):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def collect(self) -> Iterator[Metric]:
        status = Status.read(self._folder)
        bundled = datetime.fromisoformat(status.bundled.replace("Z", "+00:00"))  # Python 3.10 reads no Z
        age = time.time() - bundled.timestamp()
        yield InfoMetricFamily("sparkcf_bundle", "The served bundle.", {"version": status.version})
        yield GaugeMetricFamily("sparkcf_bundle_age_seconds", "The time since the served bundle was made.", age)
        yield CounterMetricFamily("sparkcf_bundle_swaps", "New bundles taken up.", status.swaps)
        yield CounterMetricFamily("sparkcf_bundles_refused", "New bundles that did not open.", status.refused_bundles)
        yield CounterMetricFamily("sparkcf_restarts", "Processes that died and were replaced.", status.restarts)

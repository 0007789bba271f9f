"""Prometheus metrics of one node."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from thetahat.service.shards.shard import Shard

COMMIT_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2.0)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.samples = Counter("thetahat_samples", "Samples made durable", registry=registry)
        self.refusals = Counter("thetahat_refusals", "Requests and messages refused", ["code"], registry=registry)
        self.store_errors = Counter("thetahat_store_errors", "Failed uses of the store", registry=registry)
        self.sockets = Gauge("thetahat_sockets", "Open websockets", ["kind"], registry=registry)
        self.commit_seconds = Histogram(
            "thetahat_commit_seconds", "Time to make one record durable", buckets=COMMIT_BUCKETS, registry=registry
        )


class ShardCollector(Collector):
    """Gauges that are read off the shards at each scrape."""

    def __init__(self, shards: Callable[[], Iterable["Shard"]], ready: Callable[[], bool]) -> None:
        self._shards, self._ready = shards, ready

    def collect(self) -> Iterator[GaugeMetricFamily]:
        shards = list(self._shards())
        listings = [listing for shard in shards for listing in shard.catalog.listings.values()]
        loaded = sum(len(shard.catalog.loaded) for shard in shards)
        failed = sum(listing.failure is not None for listing in listings)
        sessions = GaugeMetricFamily("thetahat_sessions", "Sessions, by where they are", labels=["state"])
        for state, count in (("loaded", loaded), ("stored", len(listings) - loaded - failed), ("failed", failed)):
            sessions.add_metric([state], count)
        yield sessions
        backlog = sum(shard.journal.added_bytes - shard.journal.committed_bytes for shard in shards)
        yield GaugeMetricFamily("thetahat_uncommitted_bytes", "Accepted and not yet durable", backlog)
        yield GaugeMetricFamily("thetahat_ready", "1 if the store works", self._ready())
        alerts = GaugeMetricFamily("thetahat_alert", "1 while a spec's alert is raised", labels=["session", "alert"])
        for listing in listings:
            for name, raised in listing.alerts.items():
                alerts.add_metric([listing.id, name], raised)
        yield alerts

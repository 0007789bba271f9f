"""Prometheus gauges that are read off the shards at each scrape."""

from collections.abc import Callable, Iterable, Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from thetahat.service.sessions.stored import Listing
from thetahat.service.shards.context import ShardContext


class ShardCollector(Collector):
    def __init__(self, shards: Callable[[], Iterable[ShardContext]], ready: Callable[[], bool]) -> None:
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
        waiting = sum(shard.webhooks.waiting for shard in shards)
        yield GaugeMetricFamily("thetahat_webhooks_waiting", "Messages that a webhook has yet to take", waiting)


def scrape_alerts(listings: list[Listing]) -> bytes:
    """In Prometheus's text format. A fleet has thousands, so this is for a thread."""
    registry = CollectorRegistry()
    registry.register(_Alerts(listings))
    return generate_latest(registry)


class _Alerts(Collector):
    def __init__(self, listings: list[Listing]) -> None:
        self._listings = listings

    def collect(self) -> Iterator[GaugeMetricFamily]:
        labels = ["session", "alert"]
        alerts = GaugeMetricFamily(
            "thetahat_alert", "1 while raised, 0 while clear, absent while unknown", labels=labels
        )
        states = GaugeMetricFamily("thetahat_alert_state", "1 for an alert's state", labels=[*labels, "state"])
        for listing in self._listings:
            for name, raised in listing.alerts.items():
                # A session that is out of service, or was listed by an earlier release, cannot say that all is well.
                known = listing.alert_states.get(name) if listing.failure is None else None
                state = "raised" if raised else known["state"] if known else "unknown"
                states.add_metric([listing.id, name, state], 1)
                if state != "unknown":
                    alerts.add_metric([listing.id, name], raised)
        yield from (alerts, states)

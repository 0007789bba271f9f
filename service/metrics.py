"""Prometheus metrics of one node."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

COMMIT_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2.0)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.samples = Counter("thetahat_samples", "Samples made durable", registry=registry)
        self.refusals = Counter("thetahat_refusals", "Requests and messages refused", ["code"], registry=registry)
        self.store_errors = Counter("thetahat_store_errors", "Failed uses of the store", registry=registry)
        self.samples_not_kept = Counter(
            "thetahat_samples_not_kept", "Samples that the store failed to keep", registry=registry
        )
        self.webhooks = Counter("thetahat_webhooks", "Webhooks' messages, by outcome", ["outcome"], registry=registry)
        self.sockets = Gauge("thetahat_sockets", "Open websockets", ["kind"], registry=registry)
        self.commit_seconds = Histogram(
            "thetahat_commit_seconds", "Time to make one record durable", buckets=COMMIT_BUCKETS, registry=registry
        )

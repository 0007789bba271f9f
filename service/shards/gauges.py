"""Sessions' parameters and quantities for Prometheus, up to a bound."""

import asyncio
import contextlib
import math
from collections.abc import Iterable, Iterator

import msgspec
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from thetahat.service.background import Pacer
from thetahat.service.errors import ServiceError
from thetahat.service.sessions.stored import PARAMETERS
from thetahat.service.shards.shard import Shard
from thetahat.service.stores.base import StoreError

# A larger model is left out, and so are those whose parameters have no meaning of their own.
MOST_OF_A_SESSION = 64
BLACK_BOXES = ("auto", "linear", "neural")


class _Value(msgspec.Struct):
    value: float | None
    std: float | None
    unit: str | None
    status: str


class _Estimate(msgspec.Struct):
    parameters: dict[str, _Value]
    quantities: dict[str, _Value] = {}


async def _values(shard: Shard, session_id: str) -> dict[str, _Value] | None:
    """None if there are too many, or they cannot be read now. No session is brought into memory for this."""
    with contextlib.suppress(ServiceError, StoreError, msgspec.DecodeError):
        if (session := shard.catalog.loaded.get(session_id)) is None:
            (text,) = await shard.store.load(session_id, [PARAMETERS])
        elif len(session.estimator.parameter_names) <= MOST_OF_A_SESSION:
            text = await shard.call("report", {"session": session_id, "name": "estimate"})
        else:
            return None
        estimate = msgspec.json.decode(text or b"", type=_Estimate)
        if len(estimate.parameters) <= MOST_OF_A_SESSION:
            return estimate.parameters | estimate.quantities
    return None


class _Gauges(Collector):
    def __init__(self) -> None:
        self.values: list[tuple[str, str, _Value]] = []
        self.left_out = 0

    def collect(self) -> Iterator[GaugeMetricFamily]:
        labels = ["session", "parameter"]
        values = GaugeMetricFamily("thetahat_parameter", "A parameter or quantity", labels=[*labels, "unit"])
        stds = GaugeMetricFamily("thetahat_parameter_std", "Its standard deviation", labels=[*labels, "unit"])
        statuses = GaugeMetricFamily("thetahat_parameter_status", "1 for its verdict", labels=[*labels, "status"])
        for session, name, one in self.values:
            for family, number in ((values, one.value), (stds, one.std)):
                family.add_metric([session, name, one.unit or ""], math.nan if number is None else number)
            statuses.add_metric([session, name, one.status], 1)
        yield from (values, stds, statuses)
        yield GaugeMetricFamily("thetahat_sessions_without_gauges", "Sessions past the bound on gauges", self.left_out)


async def scrape_parameters(shards: Iterable[Shard], most: int) -> bytes:
    """In Prometheus's text format. The sessions are taken in the order of their ids, until `most` are reached."""
    gauges, pacer = _Gauges(), Pacer(share=0.5)
    owners = {
        listing.id: shard
        for shard in shards
        for listing in shard.catalog.listings.values()
        if listing.model not in BLACK_BOXES and not listing.failure
    }
    gauges.left_out = len(owners)
    for session_id in await asyncio.to_thread(sorted, owners):
        if (values := await _values(owners[session_id], session_id)) is not None:
            if len(gauges.values) + len(values) > most:
                break
            gauges.values += [(session_id, name, one) for name, one in values.items()]
            gauges.left_out -= 1
        await pacer.breathe()
    registry = CollectorRegistry()
    registry.register(gauges)
    return await asyncio.to_thread(generate_latest, registry)

"""A node that shares its port. A scrape reaches any one of the workers, so each answers with the metrics of all."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from thetahat.service.cluster.node import ClusterNode
from thetahat.service.errors import ServiceError
from thetahat.service.shards.ports import Inlet, Opening, Outlet, ShardPort

NODE_ITSELF = -1  # in place of a shard's index
SCRAPE_SECONDS = 5.0


class WorkerNode(ClusterNode):
    def hosted(self, index: int) -> ShardPort | None:
        return _OwnMetrics(super().scrape) if index == NODE_ITSELF else super().hosted(index)

    async def scrape(self) -> bytes:
        async def of(node: str) -> bytes:
            try:
                async with asyncio.timeout(SCRAPE_SECONDS):
                    return await self.exchange.to(node).call(NODE_ITSELF, "scrape", {})
            except (ServiceError, TimeoutError):
                return b""

        siblings = self.members.in_group(self.group)
        texts = dict(zip(siblings, await asyncio.gather(*map(of, siblings)), strict=True))
        registry = CollectorRegistry()
        registry.register(_Labelled(texts | {self.id: await super().scrape()}))
        return await asyncio.to_thread(generate_latest, registry)


class _OwnMetrics:
    problem = None

    def __init__(self, scrape: Callable[[], Awaitable[bytes]]) -> None:
        self._scrape = scrape

    async def call(self, operation: str, arguments: dict[str, Any]) -> bytes:
        return await self._scrape()

    def open(self, opening: Opening, outlet: Outlet) -> Inlet:
        raise ServiceError("bad_request", "Only a shard holds conversations")


class _Labelled(Collector):
    def __init__(self, texts: dict[str, bytes]) -> None:
        self._texts = texts

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for node, text in sorted(self._texts.items()):
            for family in text_string_to_metric_families(text.decode()):
                joined = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                joined.samples += [one._replace(labels=one.labels | {"node": node}) for one in family.samples]
        yield from families.values()

"""The parts of a shard, as its conversations and operations use them."""

from typing import Protocol

from thetahat.service.background import Tasks, Threads
from thetahat.service.errors import ServiceError
from thetahat.service.metrics import Metrics
from thetahat.service.shards.catalog import Catalog
from thetahat.service.shards.journal import Journal
from thetahat.service.shards.keeper import Keeper
from thetahat.service.shards.publisher import Publisher
from thetahat.service.shards.replays import Replays
from thetahat.service.shards.scheduler import Scheduler
from thetahat.service.shards.snapshotter import Snapshotter
from thetahat.service.shards.webhooks import Webhooks
from thetahat.service.stores.base import ShardStore


class Conversation(Protocol):
    def end(self, reason: ServiceError | None = None) -> None: ...


class ShardContext(Protocol):
    store: ShardStore
    metrics: Metrics
    threads: Threads
    tasks: Tasks
    conversations: set[Conversation]
    catalog: Catalog
    journal: Journal
    scheduler: Scheduler
    snapshotter: Snapshotter
    publisher: Publisher
    keeper: Keeper
    webhooks: Webhooks
    replays: Replays

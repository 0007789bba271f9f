"""The conversation with one watcher of one session. It only listens."""

import contextlib
from collections.abc import Sequence

from thetahat.service.errors import ServiceError
from thetahat.service.shards.context import ShardContext
from thetahat.service.shards.past import Past
from thetahat.service.shards.ports import Frame, Opening, Outlet, hang_up
from thetahat.service.shards.publisher import Subscription
from thetahat.service.stores.base import StoreError


class Watch:
    def __init__(self, shard: ShardContext, opening: Opening, outlet: Outlet) -> None:
        self._shard, self._outlet = shard, outlet
        self._subscription: Subscription | None = None
        shard.conversations.add(self)
        shard.tasks.start(self._begin(opening))

    async def _begin(self, opening: Opening) -> None:
        try:
            session = await self._shard.catalog.get(opening.session)
            with contextlib.suppress(StoreError):
                await Past(self._shard).restore_trace(session)
        except ServiceError as error:
            self.end(error)
            return
        if self in self._shard.conversations:
            self._subscription = self._shard.publisher.subscribe(session, self._outlet, opening.every, watching=True)

    def receive(self, frames: Sequence[Frame]) -> None:
        self.end(ServiceError("bad_message", "A watch socket takes no messages"))

    def close(self) -> None:
        self.end()

    def end(self, reason: ServiceError | None = None) -> None:
        self._shard.conversations.discard(self)
        if self._subscription is not None:
            self._shard.publisher.unsubscribe(self._subscription)
        if reason is not None:
            hang_up(self._outlet, reason)

"""Delivers alerts and changes to the operator's webhooks: at least once, and in order for each session.

Each session's undelivered messages are a document of its own. That is saved before any snapshot from which the log
would not bring their events back. Nothing is sent or saved until the samples that caused it are durable.
"""

import asyncio
import contextlib
import hashlib
import logging
from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec import Struct

from thetahat.service.background import Tasks
from thetahat.service.errors import ServiceError
from thetahat.service.metrics import Metrics
from thetahat.service.protocol.messages import encode
from thetahat.service.receivers import Receiver
from thetahat.service.sessions.events import ANNOUNCED
from thetahat.service.sessions.serialization import Damaged, deserialize, serialize
from thetahat.service.sessions.session import Session
from thetahat.service.shards.catalog import Catalog
from thetahat.service.shards.journal import Journal
from thetahat.service.stores.base import Document, ShardStore, StoreError

logger = logging.getLogger(__name__)
OUTBOX = "outbox"
SAVE_SECONDS = 1.0
# For a session, and for all. Past either, a session's oldest message makes way for its newest.
MOST_WAITING, MOST_IN_ALL = 10_000, 500_000


class Outbox(Struct):
    """Indices are those of the session's events. `delivered` says for each receiver the index that it has reached."""

    epoch: str
    next: int = 0
    waiting: list[tuple[int, bytes]] = []
    delivered: dict[str, int] = {}


def _key(receiver: Receiver) -> str:
    """A URL may hold a secret, so it is not stored."""
    return hashlib.sha256(receiver.url.encode()).hexdigest()[:16]


class Webhooks:
    def __init__(
        self,
        receivers: list[Receiver],
        store: ShardStore,
        catalog: Catalog,
        journal: Journal,
        tasks: Tasks,
        metrics: Metrics,
        share: float,
    ) -> None:
        self._receivers = {_key(receiver): receiver for receiver in receivers}
        self._store, self._catalog, self._journal, self._tasks, self._metrics = store, catalog, journal, tasks, metrics
        self._most_in_all = MOST_IN_ALL * share
        self._outboxes: dict[str, Outbox] = {}
        self._unsaved: set[str] = set()
        self._sending: dict[str, dict[str, asyncio.Task[None]]] = {}
        self.waiting = 0
        self.saving = asyncio.Lock()  # an outbox must not land after its session was deleted

    async def start(self) -> None:
        if not self._receivers:
            return
        for session_id, body in (await self._store.scan(OUTBOX)).items():
            try:
                outbox = deserialize(body, Outbox)
            except Damaged as error:
                logger.error("Webhooks' messages are lost", extra={"session": session_id, "error": str(error)})
                continue
            if (listing := self._catalog.listings.get(session_id)) and listing.epoch == outbox.epoch:
                self._outboxes[session_id] = outbox
                self.waiting += len(outbox.waiting)
        for session_id in self._outboxes:
            self._send(session_id)
        self._tasks.start(self._keep_saved())

    def take(self, session: Session) -> None:
        """Takes over the session's news."""
        news = session.events.news
        if not news or session.gone:
            return
        if not self._receivers:
            news.clear()
            return
        outbox = self._outboxes.setdefault(session.id, Outbox(session.epoch))
        about = {"session": session.id, "tags": session.estimator.spec.tags}
        while news:
            if (event := news.popleft())["index"] >= outbox.next:  # or else the log has brought it back after a crash
                when = datetime.fromtimestamp(event["time"], UTC).isoformat(timespec="milliseconds")
                body = encode({"type": ANNOUNCED[event["kind"]], "timestamp": when, "data": about | event})
                outbox.waiting.append((event["index"], body))
                outbox.next, self.waiting = event["index"] + 1, self.waiting + 1
                if len(outbox.waiting) > (MOST_WAITING if self.waiting <= self._most_in_all else 1):
                    del outbox.waiting[0]
                    self.waiting -= 1
                    self._metrics.webhooks.labels("dropped").inc()
        self._unsaved.add(session.id)
        self._send(session.id)

    def forget(self, session_id: str) -> None:
        """The session was deleted."""
        if outbox := self._outboxes.pop(session_id, None):
            self.waiting -= len(outbox.waiting)
        self._unsaved.discard(session_id)
        for task in self._sending.pop(session_id, {}).values():
            task.cancel()

    async def save(self, sessions: Iterable[Session] = ()) -> None:
        """Makes these sessions' news durable."""
        for session in sessions:
            self.take(session)
        async with self.saving:
            if self._unsaved:
                await self._save()

    async def _save(self) -> None:
        names, self._unsaved = self._unsaved, set()
        try:
            documents = [Document(name, OUTBOX, serialize(self._outboxes[name])) for name in names]
            await self._journal.flushed()
            await self._store.save(documents)
        except BaseException:
            self._unsaved |= names
            raise

    async def _keep_saved(self) -> None:
        while True:
            await asyncio.sleep(SAVE_SECONDS)
            if self._unsaved:
                with contextlib.suppress(StoreError, ServiceError):
                    await self.save()

    def _send(self, session_id: str) -> None:
        for key in self._receivers if self._outboxes[session_id].waiting else ():
            sending = self._sending.setdefault(session_id, {})
            if key not in sending or sending[key].done():
                sending[key] = self._tasks.start(self._deliver(session_id, key))

    async def _deliver(self, session_id: str, key: str) -> None:
        outbox = self._outboxes[session_id]
        while message := next((one for one in outbox.waiting if one[0] >= outbox.delivered.get(key, 0)), None):
            index, body = message
            try:
                await self._journal.flushed()
            except ServiceError:
                await asyncio.sleep(SAVE_SECONDS)
                continue
            await self._receivers[key].deliver(f"msg_{outbox.epoch}_{index}", body)
            outbox.delivered = {one: outbox.delivered.get(one, 0) for one in self._receivers} | {key: index + 1}
            while outbox.waiting and outbox.waiting[0][0] < min(outbox.delivered.values()):
                del outbox.waiting[0]
                self.waiting -= 1
            self._unsaved.add(session_id)
        del self._sending[session_id][key]
        if not self._sending[session_id]:
            del self._sending[session_id]

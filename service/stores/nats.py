"""The store of a cluster: NATS JetStream, with streams of tokens and of samples and two for each shard."""

import asyncio
import contextlib
from collections.abc import Sequence

import msgspec
from nats.js.api import StreamConfig
from nats.js.errors import APIError

from thetahat.service.sessions.serialization import newer_format
from thetahat.service.settings import DEFAULT_SHARDS, Settings
from thetahat.service.stores.base import StoreError
from thetahat.service.stores.nats_connection import ANSWER_SECONDS, Connection, Misconfigured
from thetahat.service.stores.nats_documents import Documents
from thetahat.service.stores.nats_log import Log, Lookout, Taken
from thetahat.service.stores.nats_samples import NatsSamples
from thetahat.service.stores.nats_stream import NAME_IN_USE, Stream

# Format 3 has the streams of format 2. It only keeps out the nodes that take newer records for damaged ones.
OLDEST_FORMAT, FORMAT = 2, 3
REPLICAS = 3
NOT_CLUSTERED = 10074
STREAMS_AT_ONCE = 8


class Layout(msgspec.Struct):
    """The description of the stream of tokens, which settles it for all nodes."""

    format: int
    shards: int


class NatsShard:
    def __init__(self, log: Log, documents: Documents, samples: NatsSamples) -> None:
        self.log, self._documents, self.samples = log, documents, samples
        self.append, self.records, self.trim = log.append, log.records, log.trim
        self.save, self.scan, self.delete = documents.save, documents.scan, documents.delete
        self._upkeep = [asyncio.create_task(log.keep_leased())]

    async def open(self) -> None:
        await self._documents.open()
        self._upkeep.append(asyncio.create_task(self._documents.keep_tidy()))

    async def load(self, session: str, names: Sequence[str]) -> list[bytes | None]:
        return await asyncio.gather(*(self._documents.load(session, name) for name in names))

    async def names(self, session: str) -> list[str]:
        return self._documents.names(session)

    async def erase(self) -> bool:
        await self._documents.erase()
        await self.log.erase()
        return True

    async def stop_upkeep(self) -> None:
        for task in self._upkeep:
            task.cancel()
        await asyncio.wait(self._upkeep)

    async def release(self) -> None:
        """Lets another claim the shard at once. If that fails, the lease runs out."""
        await self.stop_upkeep()
        with contextlib.suppress(StoreError, TimeoutError):
            async with asyncio.timeout(2 * ANSWER_SECONDS):
                await self.log.release()
        self.log.lost = True


class NatsTokens:
    """A message for each token, and an empty one that revokes it for good. Only what is new is read."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._records: dict[str, bytes] = {}
        self._read_to = 0
        self._turn = asyncio.Lock()

    async def scan(self) -> dict[str, bytes]:
        async with self._turn:
            last = await self._stream.last_sequence(patience=ANSWER_SECONDS)
            if last < self._read_to:  # NATS has lost writes, and will give their sequences to others
                self._read_to = 0
            for sequence in range(self._read_to, last):
                if message := await self._stream.get(sequence + 1):
                    self._read_to, token_id = message.sequence, message.subject.rpartition(".")[2]
                    if self._records.get(token_id) != b"":
                        self._records[token_id] = message.data
        return {token_id: record for token_id, record in self._records.items() if record}

    async def save(self, token_id: str, record: bytes | None) -> None:
        if await self._stream.publish(f"{self._stream.subject}.{token_id}", record or b"", {}, None) is None:
            raise StoreError("JetStream has not confirmed the change. `thetahat token list` shows whether it was made")


class NatsStore:
    """`shards` is known once it has been opened."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.connection = Connection(settings)
        self._root = Stream(self.connection, settings.nats_name, "tokens")
        self.tokens = NatsTokens(self._root)
        self._samples = NatsSamples(Stream(self.connection, settings.nats_name, "samples"), self._root)
        self.shards = settings.shards or DEFAULT_SHARDS
        self._lookouts: dict[int, Lookout] = {}
        self.claimed: dict[int, NatsShard] = {}

    def _stream(self, kind: str, shard: int) -> Stream:
        return Stream(self.connection, self._settings.nats_name, kind, shard)

    async def open(self, *, create: bool = True) -> None:
        """Connects, makes the streams that are missing, and upgrades. It may be repeated after a StoreError."""
        await self.connection.open()
        config = await self._root.config()
        if config is None and not create:
            raise Misconfigured(f"NATS holds no thetahat cluster named {self._settings.nats_name!r}. See --nats-name")
        while config is None:
            await self._settle_layout()
            config = await self._root.config()
        layout = msgspec.json.decode(config.description or "", type=Layout)
        if layout.format > FORMAT:
            raise Misconfigured(str(newer_format("The cluster", layout.format, FORMAT)))
        if layout.format < OLDEST_FORMAT:
            raise Misconfigured(f"The cluster has format {layout.format}, which no release of thetahat reads")
        if self._settings.shards not in (None, layout.shards):
            raise Misconfigured(f"The cluster has {layout.shards} shards. Only `thetahat migrate` can change that")
        self.shards = layout.shards
        turns = asyncio.Semaphore(STREAMS_AT_ONCE)

        async def make(stream: Stream) -> None:
            async with turns:
                if await stream.config() is None:
                    await stream.create(config.num_replicas or 1, allow_rollup_hdrs=True)

        streams = [self._stream(kind, shard) for kind in ("log", "documents") for shard in range(self.shards)]
        await asyncio.gather(*map(make, streams))
        if create and layout.format < FORMAT:
            await self._upgrade(config)

    async def _upgrade(self, config: StreamConfig) -> None:
        """A node reads the format only as it starts, so none of an earlier release may be running."""
        try:
            for shard in range(self.shards):
                await self._lookout(shard).vacant_after()
        except Taken:
            raise StoreError("Nodes of an earlier release still run this cluster. Stop all of them") from None
        config.description = msgspec.json.encode(Layout(FORMAT, self.shards)).decode()
        await self._root.update(config)

    def _lookout(self, shard: int) -> Lookout:
        return self._lookouts.setdefault(shard, Lookout(self._stream("log", shard), self._settings.lease_seconds))

    async def _settle_layout(self) -> None:
        description = msgspec.json.encode(Layout(FORMAT, self.shards)).decode()
        wanted = self._settings.nats_replicas
        for replicas in [wanted] if wanted else [REPLICAS, 1]:
            try:
                return await self._root.create(replicas, description=description)
            except StoreError as error:
                code = error.__cause__.err_code if isinstance(error.__cause__, APIError) else None
                if code == NAME_IN_USE:
                    return
                # A cluster that is short of servers may still be starting, and is not given fewer replicas.
                if code != NOT_CLUSTERED:
                    raise
        raise Misconfigured(f"A single NATS server cannot hold {wanted} replicas")

    async def claim(self, shard: int) -> NatsShard:
        stream = self._stream("log", shard)
        after = await self._lookout(shard).vacant_after()
        log = Log(stream, self._settings.lease_seconds, after)
        await log.renew()
        self.claimed[shard] = claimed = NatsShard(log, Documents(self._stream("documents", shard), log), self._samples)
        try:
            await claimed.open()
        except StoreError:
            await self.release(shard)
            raise
        return claimed

    async def release(self, shard: int) -> None:
        if claimed := self.claimed.get(shard):
            await claimed.release()
            self.claimed.pop(shard, None)

    async def close(self) -> None:
        await asyncio.gather(*map(self.release, list(self.claimed)))
        await self.connection.close()

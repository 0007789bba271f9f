"""The kept samples of a cluster: one stream for all shards, with a subject for each session.

JetStream holds the stream within its size by dropping the oldest messages. Nothing is fenced: only acknowledged
samples are written, so a former owner of a shard can do no more than repeat what the present one writes.
"""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Sequence

from nats.aio.msg import Msg
from nats.js.api import Header

from thetahat.service.stores.base import Chunk, Span, StoreError
from thetahat.service.stores.nats_documents import SIZE
from thetahat.service.stores.nats_stream import Stream

logger = logging.getLogger(__name__)
SAMPLES = "Thetahat-Samples"  # first/stop
AT_ONCE = 16
INDEXED_SESSIONS = 64
SMALLEST_BYTES = 1 << 20


class NatsSamples:
    """`sibling` is a stream that exists, and has the number of replicas that this one should have."""

    def __init__(self, stream: Stream, sibling: Stream) -> None:
        self._stream, self._sibling = stream, sibling
        self._budget: int | None = None
        self._settling = asyncio.Lock()
        self._requests = asyncio.Semaphore(AT_ONCE)
        self._indices: OrderedDict[str, list[Span]] = OrderedDict()

    @property
    def largest_chunk(self) -> int:
        return min(self._stream.connection.piece_bytes, max(1 << 14, (self._budget or 1 << 60) // 32))

    async def limit(self, most_bytes: int) -> None:
        async with self._settling:
            if most_bytes != self._budget:
                config = await self._stream.config()
                if not most_bytes:
                    await self._stream.delete()
                elif config is None or config.description != str(most_bytes):
                    await self._reserve(most_bytes)
                self._budget = most_bytes

    async def _reserve(self, wanted: int) -> None:
        """Takes at most half of what JetStream has to give, so that logs and snapshots always have room."""
        sibling, size = await self._sibling.config(), wanted
        replicas = (sibling and sibling.num_replicas) or 1
        while True:
            try:
                await self._stream.configure(replicas, max_bytes=2 * size, allow_rollup_hdrs=True)
                break
            except StoreError as error:
                if size < SMALLEST_BYTES or not any(word in str(error) for word in ("storage", "resource")):
                    raise
                size //= 2
        await self._stream.configure(replicas, max_bytes=size, allow_rollup_hdrs=True, description=str(wanted))
        if size < wanted:
            logger.warning("JetStream has room for fewer samples than --keep-samples-gb", extra={"gb": size / 1e9})

    def _subject(self, epoch: str) -> str:
        return f"{self._stream.subject}.{epoch}"

    async def _publish(self, epoch: str, body: bytes, headers: dict[str, str]) -> int:
        async with self._requests:
            for _ in range(5):
                if sequence := await self._stream.publish(self._subject(epoch), body, headers, None):
                    return sequence
        raise StoreError(f"JetStream does not confirm writes to {self._stream.name}")

    async def add(self, chunks: Sequence[Chunk]) -> None:
        await asyncio.gather(
            *(self._publish(epoch, body, {SAMPLES: f"{first}/{stop}"}) for epoch, first, stop, body in chunks)
        )

    async def spans(self, epoch: str, since: int, until: int) -> list[Span]:
        """A session's headers are read once, and from then on only those that are new."""
        last = await self._stream.last_of(self._subject(epoch))
        if last is None:
            return []
        known = self._indices.pop(epoch, [])
        oldest = await self._stream.first_sequence()
        index = [span for span in known if oldest <= span.position <= last]

        def take(sequence: int, message: Msg) -> None:
            if SAMPLES in (headers := message.headers or {}):
                first, stop = map(int, headers[SAMPLES].split("/"))
                index.append(Span(sequence, first, stop, int(headers[SIZE])))

        if (read_to := index[-1].position if index else 0) < last:
            await self._stream.replay(last, take, headers_only=True, subject=self._subject(epoch), after=read_to)
        self._indices[epoch] = index
        while len(self._indices) > INDEXED_SESSIONS:
            self._indices.popitem(last=False)
        return [span for span in index if span.first < until and span.stop > since]

    async def load(self, epoch: str, spans: Sequence[Span]) -> list[bytes | None]:
        async def load(span: Span) -> bytes | None:
            async with self._requests:
                found = await self._stream.get(span.position)
            # Where NATS has lost writes, it gives their sequences to others.
            label = self._subject(epoch), f"{span.first}/{span.stop}"
            return found.data if found and (found.subject, found.headers.get(SAMPLES)) == label else None

        return await asyncio.gather(*map(load, spans))

    async def delete(self, epoch: str) -> None:
        self._indices.pop(epoch, None)
        if await self._stream.last_of(self._subject(epoch)) is not None:
            await self._stream.remove(await self._publish(epoch, b"", {Header.ROLLUP.value: "sub"}))

"""A store in memory, with several shards, whose writes a test can hold back or break."""

import asyncio
from collections import defaultdict

from thetahat.service.stores.base import Span, StoreError


class MemorySamples:
    largest_chunk = 1 << 16

    def __init__(self):
        self.chunks, self.position, self.most_bytes, self.broken = {}, 0, 0, False

    async def limit(self, most_bytes):
        self.most_bytes = most_bytes
        await self.add([])

    async def add(self, chunks):
        if self.broken:
            raise StoreError("no space left")
        for chunk in chunks:
            self.position += 1
            self.chunks[self.position] = chunk
        while sum(len(chunk.body) for chunk in self.chunks.values()) > self.most_bytes:
            del self.chunks[min(self.chunks)]

    async def spans(self, epoch, since, until):
        spans = [Span(at, one.first, one.stop, len(one.body)) for at, one in self.chunks.items() if one.epoch == epoch]
        return [span for span in spans if span.first < until and span.stop > since]

    async def load(self, epoch, spans):
        found = [self.chunks.get(span.position) for span in spans]
        return [chunk.body if chunk and chunk.epoch == epoch else None for chunk in found]

    async def delete(self, epoch):
        self.chunks = {at: chunk for at, chunk in self.chunks.items() if chunk.epoch != epoch}


class MemoryShard:
    def __init__(self, samples):
        self.samples = samples
        self.log, self.documents, self.position = {}, {}, 0
        self.owner = None
        self.held = self.broken = False
        self.waiting = 0

    async def _write(self):
        self.waiting += 1
        await asyncio.sleep(0)
        while self.held:
            await asyncio.sleep(0.002)
        self.waiting -= 1
        if self.broken:
            raise StoreError("no space left")

    async def append(self, record):
        await self._write()
        self.position += 1
        self.log[self.position] = record
        return self.position

    async def records(self):
        return list(self.log.items())

    async def trim(self, position):
        await self._write()
        self.log = {key: record for key, record in self.log.items() if key > position}

    async def save(self, documents):
        for session, name, body in documents:
            await self._write()
            self.documents[session, name] = body

    async def load(self, session, names):
        return [self.documents.get((session, name)) for name in names]

    async def scan(self, name):
        return {key[0]: body for key, body in self.documents.items() if key[1] == name and body is not None}

    async def names(self, session):
        return sorted(key[1] for key, body in self.documents.items() if key[0] == session and body is not None)

    async def delete(self, session):
        await self._write()
        self.documents = {key: body for key, body in self.documents.items() if key[0] != session}

    async def erase(self):
        return True


class MemoryTokens:
    def __init__(self):
        self.records = {}

    async def scan(self):
        return {key: record for key, record in self.records.items() if record is not None}

    async def save(self, token_id, record):
        self.records[token_id] = record


class MemoryStore:
    def __init__(self, shards=1):
        samples = MemorySamples()
        self.shards, self.parts, self.tokens = shards, defaultdict(lambda: MemoryShard(samples)), MemoryTokens()

    def again(self):
        """Another handle on the same contents."""
        other = MemoryStore(self.shards)
        other.parts, other.tokens = self.parts, self.tokens
        return other

    async def claim(self, shard):
        if self.parts[shard].owner is not None:
            raise StoreError("the shard has an owner")
        self.parts[shard].owner = self
        return self.parts[shard]

    async def close(self):
        for part in self.parts.values():
            if part.owner is self:
                part.owner = None

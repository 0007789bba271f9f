"""What a store must do. It holds bytes and knows nothing of what they mean.

For each shard it keeps a log of records, and named documents for each session. A write is durable when it returns.
It may be repeated after a failure, and need not be atomic across documents: the shard copes with both.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple, Protocol

# Documents of this name are the second copies of others. No one page or block of a disk should hold both.
KEPT_APART = "snapshot-1"
CHUNK_SAMPLES = 1 << 15


class StoreError(OSError):
    """The store could not do it now. The caller may try again."""


def shard_of(session: str, shards: int) -> int:
    return zlib.crc32(session.encode()) % shards


class Document(NamedTuple):
    """`name` is of lower-case letters, digits and hyphens. Saving a `body` of None removes the document."""

    session: str
    name: str
    body: bytes | None


class Chunk(NamedTuple):
    """Up to CHUNK_SAMPLES kept samples of the session with that epoch, from seq `first` to before `stop`."""

    epoch: str
    first: int
    stop: int
    body: bytes


class Span(NamedTuple):
    """Where a chunk is. A later one has a higher position."""

    position: int
    first: int
    stop: int
    size: int


class SampleStore(Protocol):
    """The kept samples of all shards. The oldest chunks are dropped unasked, to stay within the limit."""

    @property
    def largest_chunk(self) -> int:
        """In bytes."""

    async def limit(self, most_bytes: int) -> None:
        """To be called before `add`."""

    async def add(self, chunks: Sequence[Chunk]) -> None: ...

    async def spans(self, epoch: str, since: int, until: int) -> list[Span]:
        """Of the chunks that have any of those samples, by position."""

    async def load(self, epoch: str, spans: Sequence[Span]) -> list[bytes | None]:
        """None for a chunk that has been dropped."""

    async def delete(self, epoch: str) -> None: ...


class ShardStore(Protocol):
    """One shard's part of a store, in the hands of its only writer."""

    @property
    def samples(self) -> SampleStore: ...

    async def append(self, record: bytes) -> int:
        """Adds to the log, and returns a position above all those before it."""

    async def records(self) -> list[tuple[int, bytes]]:
        """The log with its positions, oldest first."""

    async def trim(self, position: int) -> None:
        """Drops the records up to and including `position`."""

    async def save(self, documents: Sequence[Document]) -> None:
        """Writes the documents in their order."""

    async def load(self, session: str, names: Sequence[str]) -> list[bytes | None]: ...

    async def scan(self, name: str) -> dict[str, bytes]:
        """The document of that name of every session that has one."""

    async def names(self, session: str) -> list[str]:
        """The names of a session's documents, in order."""

    async def delete(self, session: str) -> None:
        """Removes all of a session's documents at one stroke."""

    async def erase(self) -> bool:
        """Makes what was deleted or trimmed unreadable, and gives its room back. False means: ask again later."""


class TokenStore(Protocol):
    """Token records by id. Other processes may change them while a server runs."""

    async def scan(self) -> dict[str, bytes]: ...

    async def save(self, token_id: str, record: bytes | None) -> None:
        """None removes the record."""


class Store(Protocol):
    @property
    def shards(self) -> int: ...

    @property
    def tokens(self) -> TokenStore: ...

    async def claim(self, shard: int) -> ShardStore:
        """Makes the caller the shard's only writer, or raises StoreError."""

    async def close(self) -> None: ...

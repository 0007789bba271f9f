"""Copies all that one store holds into another, of any kind and any number of shards. No estimator is run."""

import asyncio
from collections import defaultdict
from typing import NamedTuple

from thetahat.service.sessions.serialization import Damaged, check_formats, deserialize, serialize
from thetahat.service.sessions.stored import FORMAT, LISTING, SNAPSHOTS, Entry, Listing, Record, Snapshot
from thetahat.service.settings import DEFAULT_SAMPLES_GB
from thetahat.service.stores.base import Chunk, Document, SampleStore, ShardStore, Store, shard_of

SESSIONS_AT_ONCE = 32


class Copied(NamedTuple):
    sessions: int
    tokens: int


async def migrate(source: Store, target: Store) -> Copied:
    """Claims both stores whole, so neither may be served meanwhile. The source keeps its contents."""
    sources = [await source.claim(index) for index in range(source.shards)]
    targets = [await target.claim(index) for index in range(target.shards)]
    for shard in sources:
        check_formats((await shard.load("", [FORMAT]))[0])
    for shard in targets:
        if await shard.scan(LISTING):
            raise ValueError("The target already holds sessions. Name a new folder, or a new --nats-name")
    tokens = await source.tokens.scan()
    for token_id, record in tokens.items():
        await target.tokens.save(token_id, record)
    listings = [await shard.scan(LISTING) for shard in sources]
    epochs = []
    for shard, listed in zip(sources, listings, strict=True):
        epochs += await _copy_shard(shard, list(listed), targets)
    await _copy_samples(sources[0].samples, epochs, targets[0].samples)
    # A session exists once its listing does. So a copy that is cut short before this can simply be run again.
    by_shard = defaultdict(list)
    for session, body in (item for listed in listings for item in listed.items()):
        by_shard[shard_of(session, len(targets))].append(Document(session, LISTING, body))
    await asyncio.gather(*(targets[index].save(documents) for index, documents in by_shard.items()))
    return Copied(sum(map(len, listings)), len(tokens))


async def _copy_shard(source: ShardStore, sessions: list[str], targets: list[ShardStore]) -> list[str]:
    """Returns the sessions' epochs."""
    shard_of_epoch: dict[str, int] = {}

    async def copy(session: str) -> None:
        index = shard_of(session, len(targets))
        names = await source.names(session)
        bodies = dict(zip(names, await source.load(session, names), strict=True))
        shard_of_epoch[_epoch(bodies)] = index
        await targets[index].delete(session)
        await targets[index].save([Document(session, name, body) for name, body in bodies.items() if name != LISTING])

    for start in range(0, len(sessions), SESSIONS_AT_ONCE):
        await asyncio.gather(*map(copy, sessions[start : start + SESSIONS_AT_ONCE]))
    for position, data in await source.records():
        try:
            record = deserialize(data, Record)
        except Damaged as error:
            raise Damaged(f"Record {position} of the log cannot be read: {error}. Serve the source once") from None
        parts: dict[int, list[Entry]] = defaultdict(list)
        for entry in record.entries:
            if entry.epoch in shard_of_epoch:
                parts[shard_of_epoch[entry.epoch]].append(entry)
        await asyncio.gather(
            *(targets[index].append(serialize(Record(record.time, part))) for index, part in parts.items())
        )
    return list(filter(None, shard_of_epoch))


async def _copy_samples(source: SampleStore, epochs: list[str], target: SampleStore) -> None:
    """In the order of their age, which the target goes by too. Its own limit applies once it is served."""
    found = sorted([(span, epoch) for epoch in epochs for span in await source.spans(epoch, 0, 1 << 62)])
    if not found:
        return
    await target.limit(max(DEFAULT_SAMPLES_GB * 10**9, 3 * sum(span.size for span, _ in found)))
    if (largest := max(span.size for span, _ in found)) > target.largest_chunk:
        raise ValueError(f"The kept samples need a max_payload of {2 * largest} bytes from the target's NATS servers")
    for start in range(0, len(found), SESSIONS_AT_ONCE):
        some = found[start : start + SESSIONS_AT_ONCE]
        bodies = await asyncio.gather(*(source.load(epoch, [span]) for span, epoch in some))
        pairs = zip(some, bodies, strict=True)
        await target.add([Chunk(epoch, span.first, span.stop, body) for (span, epoch), (body,) in pairs if body])
    oldest, epoch = found[0]
    if not await target.spans(epoch, oldest.first, oldest.stop):
        raise ValueError("The target has no room for all the kept samples. Give it more, and run this again")


def _epoch(documents: dict[str, bytes | None]) -> str:
    """The name under which the log knows a session, from the first of its documents that is whole."""
    for name in (LISTING, *SNAPSHOTS):
        try:
            body = documents.get(name) or b""
            return (deserialize(body, Listing) if name == LISTING else deserialize(body, Snapshot)).epoch
        except Damaged:
            continue
    return ""

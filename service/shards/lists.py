"""Answers about many sessions. Each shard gives a line of JSON for each, and the node merges those by id.

A line starts with its id, whose closing quote sorts before any character of an id. So lines sort as their ids do.
"""

import contextlib
import heapq
from collections.abc import AsyncIterator, Iterator
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw, Struct

from thetahat import kernels
from thetahat.service.background import Pacer, by_turns, joined
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.long_texts import Steps
from thetahat.service.protocol.messages import encode
from thetahat.service.sessions.stored import PARAMETERS, Listing
from thetahat.service.shards.context import ShardContext
from thetahat.service.shards.scheduler import when_at_rest

FRESH_LISTINGS = 1000
LISTINGS_AT_ONCE = 200


class _Parameters(Struct, gc=False):
    samples: int
    parameters: dict[str, Raw]
    quantities: dict[str, Raw] = {}


_decode_parameters = msgspec.json.Decoder(_Parameters).decode


def _is_whole(text: bytes | None) -> bool:
    """This document has no checksum, but JSON has no zeros."""
    return text is not None and text.endswith(b"}") and b"\0" not in text


def _has_named(estimator: "kernels.Estimator", name: str) -> bool:
    return name in estimator.parameter_names or name in estimator.quantity_names


def _has_tags(listing: Listing, tags: set[str]) -> bool:
    return tags.issubset(chain(listing.tags, map(":".join, listing.tags.items())))


class Lists:
    def __init__(self, shard: ShardContext) -> None:
        self._store, self._catalog, self._scheduler = shard.store, shard.catalog, shard.scheduler

    async def _matching(self, prefix: str, tags: list[str]) -> AsyncIterator[list[Listing]]:
        listings, wanted, pacer = list(self._catalog.listings.values()), set(tags), Pacer(share=0.8)
        for start in range(0, len(listings), LISTINGS_AT_ONCE):
            found = [listing for listing in listings[start : start + LISTINGS_AT_ONCE] if listing.id.startswith(prefix)]
            yield [listing for listing in found if _has_tags(listing, wanted)] if wanted else found
            await pacer.breathe()

    async def _in_order(self, prefix: str, tags: list[str], after: str = "") -> tuple[int, Iterator[Listing]]:
        """How many match, and those after `after`."""
        total, runs = 0, []
        async for some in self._matching(prefix, tags):
            total += len(some)
            runs.append(sorted((listing for listing in some if listing.id > after), key=attrgetter("id")))
        return total, heapq.merge(*runs, key=attrgetter("id"))

    async def listings(self, prefix: str, tags: list[str], after: str, limit: int, most_bytes: int) -> bytes:
        """The first line is how many match. If not all fit, the last is cut off after the id of the next."""
        total, listings = await self._in_order(prefix, tags, after)
        lines, pacer = [b"%d" % total], Pacer(share=0.8)
        for listing in listings:
            if len(lines) > limit or most_bytes <= 0:
                lines.append(encode({"id": listing.id})[:-1])
                break
            # A longer page shows what the shard's round last noted, which is a second or so old.
            if min(limit, total) <= FRESH_LISTINGS and (loaded := self._catalog.loaded.get(listing.id)):
                loaded.describe_feed(listing)
                when_at_rest(loaded, partial(self._scheduler.guard, loaded, partial(loaded.describe, listing)))
            lines.append(encode(listing))
            most_bytes -= len(lines[-1])
            await pacer.breathe()
        return await joined(lines, b"\n")

    async def parameter(self, name: str, prefix: str, tags: list[str]) -> bytes:
        """A line for each session that has a parameter or a quantity of that name."""
        _, listings = await self._in_order(prefix, tags)
        lines, stored, pacer = [], None, Pacer(share=0.8)
        for listing in listings:
            await pacer.breathe()
            loaded, text = self._catalog.loaded.get(listing.id), None
            if loaded is None and listing.id not in self._catalog.tails:
                stored = await self._store.scan(PARAMETERS) if stored is None else stored
                text = stored[listing.id] if _is_whole(stored.get(listing.id)) else None
            elif loaded is not None and not loaded.in_thread and not _has_named(loaded.estimator, name):
                continue
            with contextlib.suppress(ServiceError, msgspec.DecodeError):
                estimate = _decode_parameters(text or await self._estimate(listing.id))
                if entry := estimate.parameters.get(name) or estimate.quantities.get(name):
                    about = encode({"id": listing.id, "tags": listing.tags, "samples": estimate.samples})
                    lines.append(b"%b,%b" % (about[:-1], bytes(entry)[1:]))
        return await joined(lines, b"\n")

    async def _estimate(self, session_id: str) -> Raw:
        session = await self._catalog.get(session_id)
        if (known := session.known_report("estimate")) is not None:
            return known
        return await self._scheduler.read(session, partial(session.report, "estimate"))


def _lines_of(text: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(text):
        end = text.find(b"\n", start) % (len(text) + 1)
        yield text[start:end]
        start = end + 1


def _take(lines: Iterator[bytes], limit: float) -> Steps[tuple[list[bytes], bool]]:
    """The whole lines at the front, and whether more would follow."""
    taken: list[bytes] = []
    for line in lines:
        if len(taken) == limit or not line.endswith(b"}"):
            return taken, True
        taken.append(line)
        yield
    return taken, False


async def _as_json(fields: dict[str, Any], lines: list[bytes]) -> bytes:
    lines = lines or [b""]
    lines[0] = b'%b,"sessions":[%b' % (encode(fields)[:-1], lines[0])
    lines[-1] += b"]}"
    return await joined(lines, b",")


async def page_of(answers: list[bytes], limit: int, **fields: Any) -> tuple[int, bytes]:
    """From each shard's `listings`: how many it holds, and the JSON of a `SessionPage` that starts with `fields`."""
    shards = list(map(_lines_of, answers))
    total = sum(int(next(lines)) for lines in shards)
    page, more = await by_turns(_take(heapq.merge(*shards), limit))
    following = msgspec.json.decode(page[-1])["id"] if more else None
    return len(page), await _as_json(fields | {"next": following, "total": total}, page)


async def parameter_of(answers: list[bytes], name: str) -> bytes:
    """From each shard's `parameter`: the JSON of a `FleetParameter`."""
    lines, _ = await by_turns(_take(heapq.merge(*map(_lines_of, answers)), float("inf")))
    return await _as_json({"parameter": name}, lines)

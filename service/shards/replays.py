"""Teaches sessions the kept samples of others, which may be on any shard, and then those that keep coming."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import numpy as np
from msgspec.structs import replace

from thetahat.kernels.spec import Spec, unknown_name
from thetahat.service.background import Tasks
from thetahat.service.errors import ServiceError
from thetahat.service.sessions.replay import Replay
from thetahat.service.sessions.session import Session
from thetahat.service.sessions.stored import Command, Listing
from thetahat.service.shards.catalog import Catalog
from thetahat.service.shards.journal import Journal
from thetahat.service.shards.scheduler import Scheduler

#: Runs an operation at the shard of a session, as `Node.call` does.
Call = Callable[..., Awaitable[Any]]
AT_ONCE = 4
TURN_SECONDS = 0.25
FOLLOW_SECONDS, RETRY_SECONDS = 0.2, 1.0
POLLS_A_SECOND = 500


def plan_replay(spec: Spec, needs_time: bool, source: str, kept: dict[str, Any], follow: bool) -> Replay:
    """`kept` is the source's answer to that operation. Raises ValueError if its samples do not suit the spec."""
    signals = kept["inputs"] + kept["outputs"]
    for name in spec.inputs + spec.outputs:
        if name not in signals:
            raise ValueError(
                f"Session {source!r} has not kept all of this spec's signals: {unknown_name(name, signals)}"
            )
    if needs_time and kept["untimed"]:
        raise ValueError(f"This model integrates over time, and the samples of {source!r} have no t. Give dt")
    columns = [*map(signals.index, spec.inputs + spec.outputs), len(signals), len(signals) + 1]
    return Replay(source, kept["epoch"], columns, kept["first"], kept["next"] - kept["first"], follow)


class Replays:
    def __init__(self, catalog: Catalog, scheduler: Scheduler, journal: Journal, tasks: Tasks, call: Call) -> None:
        self._catalog, self._scheduler, self._journal, self._tasks = catalog, scheduler, journal, tasks
        self._call = call
        self._turn = asyncio.Semaphore(AT_ONCE)
        self._running: set[asyncio.Task[None]] = set()

    def start(self, listings: Iterable[Listing]) -> None:
        for listing in listings:
            if listing.replay is not None and listing.replay.state in ("replaying", "following"):
                self._running.add(task := self._tasks.start(self._run(listing)))
                task.add_done_callback(self._running.discard)

    def stop(self) -> None:
        for task in self._running:
            task.cancel()

    async def _run(self, listing: Listing) -> None:
        while self._catalog.listings.get(listing.id) is listing:
            try:
                session = await self._catalog.get(listing.id)
                if not session.is_replaying:
                    return
                async with self._turn:
                    full = await self._take_turn(session)
                pause = 0.0 if full else max(FOLLOW_SECONDS, len(self._running) / POLLS_A_SECOND)
            except ServiceError:
                if listing.failure:
                    return
                pause = RETRY_SECONDS
            await asyncio.sleep(pause)

    async def _take_turn(self, session: Session) -> bool:
        """Returns whether more samples are likely to be waiting."""
        samples, full, ends = session.next_seq, True, time.monotonic() + TURN_SECONDS
        while full and (replay := session.source) and replay.wants_more(samples) and time.monotonic() < ends:
            count, full = await self._teach(session, replay, samples)
            samples += count
        await self._scheduler.done_with_block(session)
        return full

    async def _teach(self, session: Session, replay: Replay, samples: int) -> tuple[int, bool]:
        """Fetches the page after `samples`, while those are still learned. Returns its length, and if it was full."""
        since = replay.first + replay.skipped + samples
        until = since + min(session.layout.longest_block, session.cost.samples_in(TURN_SECONDS))
        until = until if replay.follow else min(until, replay.first + replay.total)
        try:
            first, body = await self._call(
                "page", replay.source, epoch=replay.epoch, since=since, until=until, columns=replay.columns
            )
        except ServiceError as error:
            if error.code != "not_found":
                raise
            first, body, outcome = since, b"", replace(replay, stopped=str(error))
        else:
            outcome = replace(replay, skipped=replay.skipped + first - since)
        table = np.frombuffer(body, "<f8").reshape(len(replay.columns), -1)
        rows = await asyncio.to_thread(table.T.copy) if table.size > 1 << 14 else table.T.copy()
        await self._scheduler.done_with_block(session)
        await self._journal.room()
        self._journal.check()
        if session.gone or session.source is not replay or session.next_seq != samples:
            return 0, False
        if outcome != replay:
            self._scheduler.command(session, Command("replay", source=outcome)).cancel()
        if len(rows):
            self._scheduler.submit(session, rows, None, time.time(), lambda *_: None, False)
        return len(rows), first + len(rows) >= until or len(rows) > 100

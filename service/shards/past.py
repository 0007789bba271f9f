"""What is read from kept samples: their extent, pages of them, and traces."""

import asyncio
from typing import Any

import numpy as np

from thetahat.service.errors import ServiceError
from thetahat.service.protocol.long_texts import write_in_slices
from thetahat.service.protocol.rows import Rows
from thetahat.service.sessions.session import Session
from thetahat.service.sessions.trace import SPAN_SECONDS, as_columns, points_of, thinned
from thetahat.service.shards.context import ShardContext
from thetahat.service.shards.scheduler import at_rest

# A crash's gap in a trace is filled from at most so many pages.
RESTORED_PAGES = 32


class Past:
    def __init__(self, shard: ShardContext) -> None:
        self._shard, self._keeper = shard, shard.keeper

    async def _recorded(self, session_id: str, epoch: str | None = None) -> Session:
        """The session, with all that it has learned in its recorder."""
        session = await self._shard.catalog.get(session_id)
        if epoch not in (None, session.epoch):
            raise ServiceError("not_found", f"Session {session_id!r} was deleted")
        await at_rest(session, lambda: session.trace.fold(session.last_seen or 0.0))
        return session

    def _check_keeps(self) -> None:
        if not self._keeper.budget:
            raise ServiceError("not_found", "This server keeps no samples. See --keep-samples-gb")

    async def kept(self, session: str) -> dict[str, Any]:
        """Returns which samples are kept, and what a reader of their pages has to know."""
        self._check_keeps()
        await self._shard.scheduler.caught_up(await self._shard.catalog.get(session))
        loaded = await self._recorded(session)
        until = loaded.recorder.stop
        if loaded.acked < until:
            await self._shard.journal.flushed()
        first, size = await self._keeper.extent(loaded, until)
        about = {"epoch": loaded.epoch, "inputs": loaded.layout.inputs, "outputs": loaded.layout.outputs}
        untimed = loaded.next_seq > 0 and bool(np.isnan(np.frombuffer(loaded.last_row, "<f8")[-2]))
        return {"first": first, "next": until, "bytes": size, "untimed": untimed, **about}

    async def page(self, session: str, epoch: str, since: int, until: int, columns: list[int]) -> list[Any]:
        """Returns the seq at which the next unbroken run of acknowledged samples starts, and those columns of it.

        If there is none, the seq is where to ask next.
        """
        self._check_keeps()
        loaded = await self._recorded(session, epoch)
        first, table = await self._keeper.read(loaded, since, min(until, loaded.acked), columns)
        if table.size > 1 << 14:
            return [first, await asyncio.to_thread(table.tobytes)]
        return [max(since, first), table.tobytes()]

    async def trace(self, session: str, since: int, until: int | None, points: int) -> bytes:
        loaded = await self._recorded(session)
        await self.restore_trace(loaded)
        recent = loaded.trace.points
        chosen = recent[(recent[:, 0] >= since) & (until is None or recent[:, 0] < until)]
        if until is not None or (since and len(recent) and since < recent[0, 0]):
            stop = loaded.recorder.stop if until is None else min(until, loaded.recorder.stop)
            kept = await self._thinned(loaded, since, stop, points)
            chosen = kept if len(kept) else chosen

        def write() -> bytes:
            return write_in_slices(as_columns(loaded.layout, thinned(chosen, points, loaded.layout.n_outputs)))

        return await self._shard.threads.run(write) if chosen.size > 1 << 14 else write()

    async def _thinned(self, session: Session, since: int, until: int, most: int) -> Rows:
        parts, start = [session.trace.points[:0]], None
        while since < until and not session.ending:
            first, table = await self._keeper.read(session, since, until)
            if not table.size:
                break
            start, since = first if start is None else start, first + table.shape[1]
            # Thinned again at the end, so that no stretch is lost where two pages meet.
            share = max(16 * session.layout.n_outputs, 4 * most * table.shape[1] // (until - start))
            parts.append(await asyncio.to_thread(points_of, session.layout, first, table, share))
        return np.concatenate(parts)

    async def restore_trace(self, session: Session) -> None:
        """Fills in what a crash has cost the trace."""
        trace = session.trace
        if (gap := trace.gap) is None:
            return
        (since, until), parts = gap, [trace.points[:0]]
        while since < until and len(parts) <= RESTORED_PAGES:
            start = max(since, until - self._keeper.page_length(session))
            parts.insert(0, await self._thinned(session, start, until, trace.capacity // 4))
            until = start
            if not len(parts[0]) or parts[0][0, 1] < (session.last_seen or 0.0) - SPAN_SECONDS:
                break
        await at_rest(session, lambda: trace.fill_gap(np.concatenate(parts), session.last_seen or 0.0))

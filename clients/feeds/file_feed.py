"""Sends a file or a pipe to a session: from where an earlier run stopped, and at a chosen speed."""

import math
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain, takewhile
from pathlib import Path

import numpy as np

from thetahat.clients.blocking import Stream
from thetahat.clients.feeds.deduplication import SAMPLED_BYTES, Cursor, Deduplicator
from thetahat.clients.feeds.destination import BLOCK_BYTES, Destination, Stopped, blocks, parts
from thetahat.clients.feeds.forgotten import forgotten_stretches
from thetahat.clients.feeds.pipe_buffer import PipeBuffer
from thetahat.clients.reading.accounts import Account
from thetahat.clients.reading.alignment.aligner import Aligner, Needs, stamped
from thetahat.clients.reading.binding import Binding, Channels
from thetahat.clients.reading.formats import open_source
from thetahat.clients.reading.source import Batch, Floats, Source
from thetahat.clients.reading.units import agreed_units
from thetahat.kernels.rows import TIME

TICK_SECONDS = 0.02
BLOCKS_AHEAD = 4
#: A longer step of a file's clock is a pause in the recording, and is not waited out.
PAUSE_SECONDS = 60


def replay(source: Source, session: str, destination: Destination, speed: float = 0) -> Account:
    """`speed` is a multiple of real time, and 0 is as fast as the server takes it."""
    setup = destination.setup(session, source.live)
    binding = destination.unless_stopped(partial(Binding.of, setup.channels, source))
    connect = partial(destination.client.stream, session, estimate_every=0, retry_for=None if source.live else 60)
    with ExitStack() as stack:
        readings: Iterable[Batch] = source.batches(binding.names)
        if source.fleeting:
            readings = stack.enter_context(closing(PipeBuffer(readings, binding.names, destination.spool_limit)))
        batches = _until(destination.stop, readings)
        try:
            first = next(filter(lambda batch: batch.size, batches), None)
            if first is None:
                raise ValueError("no row could be used: " + "; ".join(Account.of(source).lines()))
            # Before the session is made or fed, since the remedy may be another spec or signal.
            Aligner(binding, setup.needs).check_clock(source, first)
            if not source.live and any(np.isnan(column).all() for column in first.columns):
                _check_signals(open_source(source.label, source.reading), setup.channels, destination.stop)
            setup, stream = destination.open(session, source.live, connect)
        except Stopped:
            return Account.of(source)
        stack.enter_context(stream)

        deduplicator = _deduplicator(source, first, Cursor.read(stream.cursor), session, destination)
        deduplicator.cursor.note_formulas(setup.formulas)
        needs = setup.needs._replace(dt=setup.needs.dt or (deduplicator.cursor.step if setup.needs.even else None))
        aligner = Aligner(binding.rebound(setup.channels), needs)
        deduplicator.cursor.units = agreed_units(deduplicator.cursor.units, aligner.binding.plain_signals())
        aligner.state.plan = deduplicator.earlier_plan
        samples = deduplicator.unseen(aligner.align(source, chain([first], batches)))
        if speed:
            samples = paced(samples, speed, needs.dt, destination.stop)
        sent = 0
        with suppress(Stopped):
            for block in chain.from_iterable(map(blocks, samples)):
                rows, cursor = deduplicator.enter(block, aligner.state.plan, stream.next_seq)
                if not needs.static and (needs.dt or len(deduplicator.cursor.files) > 1):
                    rows = stamped(rows, deduplicator.rows - len(rows), needs.dt)
                if len(rows):
                    stream.send(*parts(rows, len(setup.spec.inputs)), cursor=cursor)
                    _keep_near(stream, BLOCKS_AHEAD * BLOCK_BYTES // rows[0].nbytes, destination.stop)
                sent += len(rows)
                share = source.share_read
                destination.progress(sent, share and share * (sent + deduplicator.repeated) / aligner.samples)
    if deduplicator.restarted:
        destination.notice("It begins at the same time as an earlier file, with other readings: taken as a new drive.")
    return Account.of(source, aligner).model_copy(update={"repeated": deduplicator.repeated})


def _deduplicator(source: Source, first: Batch, cursor: Cursor, session: str, destination: Destination) -> Deduplicator:
    path = Path(source.label)
    # The first few bytes of a file that is still being written may be those of any other.
    known = path.is_file() and not source.fleeting and (not source.live or path.stat().st_size > SAMPLED_BYTES)
    forgotten = forgotten_stretches(destination.client, session)
    if forgotten and forgotten[-1][1] == math.inf:
        destination.notice("The session is paused, and does not learn from this. Feed it again once it is resumed.")
    return Deduplicator(cursor, first, path if known else None, forgotten, destination.request.again)


def _check_signals(source: Source, channels: Channels, stop: threading.Event) -> None:
    """Reads on until each signal has had a number. The aligner refuses a source that ends first."""
    aligner = Aligner(Binding.of(channels, source), Needs(static=True))
    for _ in aligner.align(source, _until(stop, source.batches(aligner.binding.names))):
        if all(aligner.reported):
            return


def _keep_near(stream: Stream, samples: int, stop: threading.Event) -> None:
    """Running far ahead of the server would make the progress a lie, and an interruption slow."""
    while stream.next_seq - stream.acked > samples:
        if stop.is_set():
            raise Stopped
        with suppress(TimeoutError):
            stream.flush(0.002 if stream.connected else 0.2)


def _until(stop: threading.Event, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Stopping is not the source's end: what the aligner holds back must stay unsent, for the next run."""
    yield from takewhile(lambda _: not stop.is_set(), batches)
    if stop.is_set():
        raise Stopped


def paced(samples: Iterable[Floats], speed: float, dt: float | None, stop: threading.Event) -> Iterator[Floats]:
    clock, last = math.nan, math.nan
    for rows in samples:
        t = rows[:, TIME]
        if np.isnan(t[0]) and dt is None:
            raise ValueError("--speed needs a time column, or the seconds between rows: --dt.")
        steps = np.full(len(t), dt) if np.isnan(t[0]) else np.diff(t, prepend=last)
        steps[~((steps > 0) & (steps <= max(PAUSE_SECONDS, 2 * (dt or 0))))] = 0
        due = (time.monotonic() if math.isnan(clock) else clock) + np.cumsum(steps) / speed
        clock, last, start = due[-1], t[-1], 0
        while start < len(rows):
            end = int(np.searchsorted(due, time.monotonic(), side="right"))
            if end > start:
                yield rows[start:end]
                start = end
            elif stop.wait(max(due[start] - time.monotonic(), TICK_SECONDS)):
                raise Stopped

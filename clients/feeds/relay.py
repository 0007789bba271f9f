"""Sends what cannot be read again (a CAN bus, MQTT) to its sessions, by way of a durable spool.

A record leaves the spool once the server has acknowledged its samples, and the aligner's state after it is kept in its
place. After a restart the same records give the same samples, and the session's cursor says how many of them it has.
"""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple

import msgspec
import numpy as np

from thetahat.clients import ServiceError
from thetahat.clients.blocking import Fleet
from thetahat.clients.feeds.deduplication import Cursor
from thetahat.clients.feeds.destination import Destination, Stopped, blocks, is_being_fed, parts
from thetahat.clients.feeds.pipe_buffer import HEAD_SECONDS
from thetahat.clients.feeds.spool import Record, Spool
from thetahat.clients.reading.alignment.aligner import Aligner, State
from thetahat.clients.reading.binding import Binding
from thetahat.clients.reading.request import Setup
from thetahat.clients.reading.source import Batch, Source, joined, quiet
from thetahat.clients.reading.threads import Worker

TICK_SECONDS = 0.1
#: After this long without a reading, a session's last sample is not held back any longer.
SILENCE_SECONDS = 1.0
PARTING_SECONDS = 3.0
#: How often a session that could not be fed is tried again.
RETRY_SECONDS = 5.0
_OF_ONE_SESSION = ("taken_over", "conflict", "forbidden", "session_failed", "limit_reached", "not_found")


class Checkpoint(NamedTuple):
    seq: int
    record: int
    state: bytes


class Lane:
    """One session's way from the spool to the server."""

    def __init__(self, session: str, setup: Setup, fleet: Fleet, spool: Spool, binding: Binding) -> None:
        position = fleet.position(session)
        self.acked = self._next_seq = position["next_seq"]
        self._send = partial(fleet.send, session)
        self._inputs = len(setup.spec.inputs)
        self.last_record = 0
        self._identity = spool.identity
        self._cursor = Cursor.read(position["cursor"])
        self._cursor.note_formulas(setup.formulas)
        saved = spool.progress(session)
        state = None if saved is None else msgspec.msgpack.decode(saved, type=State)
        needs = setup.needs._replace(dt=setup.needs.dt or (self._cursor.step if setup.needs.even else None))
        self.aligner = Aligner(binding.rebound(setup.channels), needs, state)
        self._rows = self.aligner.state.rows
        identity, rows = self._cursor.spool or ("", 0)
        self._delivered = rows if identity == spool.identity else 0
        self._checkpoints: deque[Checkpoint] = deque()

    def forward(self, records: Sequence[Record]) -> None:
        aligner = self.aligner
        for (filled, untimed), run in groupby(
            (record.batch for record in records), lambda b: (b.size > 0, b.t is None)
        ):
            batch = joined(list(run))
            samples = list(aligner.push(batch))
            if not filled and not untimed and aligner.state.started:
                samples += aligner.finish()
            for block in chain.from_iterable(map(blocks, samples)):
                fresh = block[max(self._delivered - self._rows, 0) :]
                self._rows += len(block)
                if len(fresh):
                    self._cursor.spool = self._identity, self._rows
                    self._cursor.step = self._cursor.step or (aligner.state.plan and aligner.state.plan.step) or None
                    self._send(*parts(fresh, self._inputs), cursor=self._cursor.written())
                    self._next_seq += len(fresh)
        self.last_record = records[-1].id
        if aligner.state.started:
            state = msgspec.msgpack.encode(aligner.state)
            if len(self._checkpoints) > 16:
                self._checkpoints.pop()
            self._checkpoints.append(Checkpoint(self._next_seq, self.last_record, state))

    def durable(self) -> Checkpoint | None:
        reached = None
        while self._checkpoints and self._checkpoints[0].seq <= self.acked:
            reached = self._checkpoints.popleft()
        return reached

    @property
    def settled(self) -> bool:
        return not self._checkpoints


class Intake:
    """The source's end of the spool. What depends on the wall clock is put in as marks, so that a replay sees it too.

    A mark is a batch without rows. It lets a session's first samples wait no longer, and with times, its last one too.
    """

    def __init__(self, spool: Spool, signals: int) -> None:
        self.spool = spool
        self._hurry = quiet(signals)
        self._silence = self._hurry._replace(t=np.empty(0))
        self._begun: dict[str, float] = {}
        self._heard = dict.fromkeys(spool.sessions(), time.monotonic())

    def put(self, batches: Sequence[tuple[str, Batch]], digests: Sequence[bytes] = ()) -> None:
        now = time.monotonic()
        self._begun.update((session, now) for session, _ in batches if session not in self._heard)
        self._heard.update((session, now) for session, _ in batches)
        marks = _expired(self._begun, now - HEAD_SECONDS, self._hurry)
        marks += _expired(self._heard, now - SILENCE_SECONDS, self._silence)
        if batches or marks or digests:
            self.spool.put([*batches, *marks], digests)


def _expired(moments: dict[str, float], limit: float, mark: Batch) -> list[tuple[str, Batch]]:
    sessions = [session for session, moment in moments.items() if moment < limit]
    for session in sessions:
        del moments[session]
    return [(session, mark) for session in sessions]


Receiver = Callable[[Intake, threading.Event], None]


def bus_receiver(source: Source, binding: Binding, session: str, notice: Callable[[str], None]) -> Receiver:
    def receive(intake: Intake, stop: threading.Event) -> None:
        full = "the spool was full"
        gathered: list[Batch] = []
        due = 0.0
        for batch in source.batches(binding.names):
            gathered += [batch] if batch.size else []
            # A commit for each frame would wear out the vehicle's disk.
            if time.monotonic() < due and not stop.is_set():
                continue
            if intake.spool.has_room(0):
                intake.put([(session, joined(gathered))] if gathered else [])
            else:
                intake.put([])
                if gathered and not source.tally.skipped[full]:
                    notice("The spool is full. New frames are dropped until the server takes what is there.")
                source.tally.skip(full, sum(batch.size for batch in gathered))
            gathered, due = [], time.monotonic() + TICK_SECONDS
            if stop.is_set():
                return

    return receive


class Relay:
    """All sessions share one socket, however many vehicles there are."""

    def __init__(self, spool: Spool, binding: Binding, destination: Destination, many: bool = False) -> None:
        """Of `many` sessions, one that cannot be fed is reported, and its readings stay in the spool."""
        self._many = many
        #: When to try each of those again.
        self._set_aside: dict[str, float] = {}
        self.lanes: dict[str, Lane] = {}
        self._spool = spool
        self._binding = binding
        self._destination = destination
        self._fleet: Fleet | None = None
        self._last_record = 0

    def run(self, receive: Receiver) -> None:
        """Until the destination's `stop` is set, or the receiver fails."""
        intake = Intake(self._spool, len(self._binding.names))
        try:
            with closing(Worker(lambda stop: receive(intake, stop))) as worker, suppress(Stopped):
                while worker.is_alive() and not self._destination.stop.is_set():
                    self._step()
            worker.check()
            deadline = time.monotonic() + PARTING_SECONDS
            with suppress(Stopped):
                while (
                    self._step() or not all(lane.settled for lane in self.lanes.values())
                ) and time.monotonic() < deadline:
                    pass
        finally:
            # Without waiting: what the server lacks is still in the spool.
            if self._fleet is not None:
                with suppress(TimeoutError, ServiceError):
                    self._fleet.close(0)

    def _step(self) -> bool:
        self._retry()
        records = self._spool.after(self._last_record, TICK_SECONDS)
        self._last_record = records[-1].id if records else self._last_record
        for session, own in _by_session(records).items():
            try:
                if session not in self._set_aside:
                    self._forward(session, own)
            except (ServiceError, ValueError) as error:
                if not self._concerns_one(error):
                    raise
                self._destination.notice(
                    f"{session}: {str(error).rstrip('.')}. Its readings are kept until it can be fed."
                )
                self.lanes.pop(session, None)
                self._set_aside[session] = time.monotonic() + RETRY_SECONDS
        reached = [(session, point) for session, lane in self.lanes.items() if (point := lane.durable())]
        if reached:
            self._spool.release([(session, point.record, point.state) for session, point in reached])
        self._destination.progress(sum(lane.aligner.samples for lane in self.lanes.values()), None)
        return bool(records)

    def _forward(self, session: str, records: list[Record]) -> None:
        lane = self.lanes.get(session) or self._open(session)
        try:
            if fresh := [record for record in records if record.id > lane.last_record]:
                lane.forward(fresh)
        except ServiceError as error:
            if error.code not in ("not_found", "conflict"):
                raise
            # The session was deleted under us. The vehicle still sends, so it gets a new one.
            self._destination.notice(f"{error}. Opening it again.")
            del self.lanes[session]
            self._last_record = 0

    def _concerns_one(self, error: Exception) -> bool:
        return self._many and (not isinstance(error, ServiceError) or error.code in _OF_ONE_SESSION)

    def _retry(self) -> None:
        for session in [session for session, due in self._set_aside.items() if due < time.monotonic()]:
            self._set_aside[session] = time.monotonic() + RETRY_SECONDS
            with suppress(ServiceError, ValueError):
                # Opening it would break off the feed that has taken it over.
                if not is_being_fed(self._destination.client, session):
                    self._open(session)
                    del self._set_aside[session]
                    self._last_record = 0
                    self._destination.notice(f"{session} is fed again.")

    def _open(self, session: str) -> Lane:
        def connect() -> Fleet:
            if self._fleet is None:
                self._fleet = self._destination.client.fleet([session], on_ack=self._acknowledged)
            self._fleet.open([session])
            return self._fleet

        # Checked before the session is taken, so that it stays free if it does not fit.
        setup, fleet = self._destination.open(
            session, True, connect, lambda setup: self._binding.rebound(setup.channels)
        )
        self.lanes[session] = Lane(session, setup, fleet, self._spool, self._binding)
        return self.lanes[session]

    def _acknowledged(self, session: str, acked: int) -> None:
        if lane := self.lanes.get(session):
            lane.acked = acked


def _by_session(records: Iterable[Record]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[record.session].append(record)
    return groups

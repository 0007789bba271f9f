"""A session has two sides. Samples and commands are *accepted* in the order of the log, and then *applied* to the
estimator in that order: at once if that is quick, otherwise by a worker that may be some way behind."""

import functools
import time
import zlib
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import numpy as np
from msgspec import Raw
from msgspec.structs import replace

from thetahat import kernels
from thetahat.kernels.rows import TIME
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.long_texts import write_in_slices
from thetahat.service.protocol.messages import Hello
from thetahat.service.protocol.rows import Layout, Rows
from thetahat.service.sessions.amending import amended
from thetahat.service.sessions.checkpoints import Checkpoint, Checkpoints, document_name
from thetahat.service.sessions.cost import Cost
from thetahat.service.sessions.events import EventLog
from thetahat.service.sessions.history import ParameterHistory
from thetahat.service.sessions.packing import pack, unpack
from thetahat.service.sessions.recorder import Recorder
from thetahat.service.sessions.stored import Command, Entry, Listing, Snapshot
from thetahat.service.sessions.trace import Trace

CHECKPOINT_SECONDS = 300.0
MARK_SAMPLES = 32
# An estimator remembers its last 64 events, and an alert may have one in each of its windows.
ALERT_SAMPLES = 2048
# Hundreds of parked sessions learn in one call on the event loop.
PARKED_SECONDS = 40e-6
# From here on, a report or a snapshot takes more than a few milliseconds.
LARGE_BYTES, LARGE_PARAMETERS = 1 << 20, 512
_shared_layout = functools.lru_cache(256)(Layout)


def is_large(estimator: "kernels.Estimator") -> bool:
    return estimator.nbytes > LARGE_BYTES or len(estimator.parameter_names) > LARGE_PARAMETERS


class Writer(Protocol):
    """The feed that has a session. `name` is what it calls itself, and may be empty."""

    name: str

    def keeps_in_memory(self, session: "Session") -> bool: ...

    def acknowledge(self, sessions: list["Session"]) -> None: ...

    def lose(self, session: "Session", reason: ServiceError | None) -> None: ...

    def end(self, reason: ServiceError | None = None) -> None: ...


class Parking(Protocol):
    def give_back(self, session: "Session") -> None: ...


class Session:
    # A tick visits thousands of sessions, and its time goes into fetching them from memory.
    __slots__ = (
        "_mark_at", "_rate_from", "_reports", "acked", "amended", "applied", "checkpoints", "chores",
        "cost", "created", "cursor", "cursor_seq", "ending", "epoch", "estimator", "events", "feed", "generation",
        "gone", "history", "id", "in_thread", "incoming", "is_large", "jobs", "last_row", "last_seen", "layout",
        "learned", "learned_t", "next_seq", "parked_in", "paused", "predicted", "recorder", "row_bytes",
        "short_of_memory", "slow_until", "source", "stale_snapshots", "step", "tend_after", "told", "trace", "unsaved",
        "used", "waiting_for_rest", "watchers", "writer",
    )  # fmt: skip

    def __init__(
        self,
        session_id: str,
        estimator: "kernels.Estimator",
        snapshot: Snapshot,
        history: ParameterHistory,
        trace: bytes = b"",
    ) -> None:
        self.id = session_id
        self.estimator, spec = estimator, estimator.spec
        self.epoch, self.created = snapshot.epoch, snapshot.created
        self.layout = _shared_layout(tuple(spec.inputs), tuple(spec.outputs), estimator.needs_time)
        self.row_bytes = 8 * self.layout.width

        self.step = snapshot.step
        self.next_seq = self.acked = self.told = estimator.samples
        self.last_row = snapshot.last_row or np.full(self.layout.width, np.nan).tobytes()
        self.last_seen = snapshot.last_seen
        self.cursor, self.cursor_seq = snapshot.cursor, snapshot.cursor_seq
        self.paused, self.writer = snapshot.paused, snapshot.writer
        self.amended, self.source = snapshot.amended, snapshot.source

        self.applied = snapshot.step
        self.learned = estimator.samples
        self.learned_t = np.frombuffer(self.last_row, "<f8")[TIME]  # of the latest sample that was learned
        self.cost = Cost(estimator.cost, may_jump=spec.model.kind == "equations")
        self.is_large = is_large(estimator)
        self.short_of_memory = False
        self.slow_until = self.tend_after = 0.0
        self.history = history
        self.recorder = Recorder(self.layout, self.learned, snapshot.unstored)
        self.trace = Trace(self.layout, self.learned, trace, self.recorder)
        self.events = EventLog(snapshot.events, snapshot.event_count, snapshot.own_events)
        self.checkpoints = snapshot.checkpoints or Checkpoints()
        # Sessions that are fed in step must not all do their bookkeeping in the same tick.
        self._mark_at = self.learned + 1 + zlib.crc32(session_id.encode()) % MARK_SAMPLES
        self._reports: dict[str, tuple[int, Raw]] = {}
        self._rate_from = (time.monotonic(), self.learned)

        self.generation = snapshot.generation
        self.stale_snapshots = 0
        self.unsaved: dict[str, bytes | None] = {}
        self.used = time.monotonic()
        self.gone = False
        self.ending: ServiceError | None = None  # why it has gone, unless it only left memory

        self.feed: Writer | None = None
        self.parked_in: Parking | None = None
        self.watchers = 0
        self.jobs: deque[Callable[[], Awaitable[None]]] | None = None
        self.chores: list[Callable[[], Awaitable[None]]] = []  # these go ahead of the jobs
        self.incoming: object = None  # a block that is being accepted in parts. Setting None drops its rest
        self.predicted = 0
        self.in_thread = False
        self.waiting_for_rest: list[Callable[[], None]] = []

    @property
    def held(self) -> Rows:
        return np.frombuffer(self.last_row, "<f8", self.layout.n_inputs)

    @property
    def is_quick(self) -> bool:
        """Whether its next samples can be learned from on the spot, as they come."""
        busy = self.jobs is not None or self.paused or self.is_large
        return not busy and self.cost.samples_in(PARKED_SECONDS * 16) >= 16

    @property
    def reads_slowly(self) -> bool:
        return self.is_large or self.slow_until > time.monotonic()

    @property
    def nbytes(self) -> int:
        """What it holds that grows, apart from its trace."""
        texts = *self.unsaved.values(), *(text for _, text in (*self._reports.values(), *self.events.entries))
        return self.estimator.nbytes + self.history.nbytes + sum(map(len, filter(None, texts)))

    @property
    def is_replaying(self) -> bool:
        return self.source is not None and self.source.wants_more(self.next_seq)

    def check_takes_feeds(self) -> None:
        if self.source is not None and self.is_replaying:
            advice = 'PATCH {"follow": false} ends that' if self.source.follow else "Wait until its `replay` is done"
            raise ServiceError(
                "conflict", f"Session {self.id!r} is taught the samples of {self.source.source!r}. {advice}"
            )

    def held_values(self) -> list[float]:
        return self.held.tolist()

    def tell(self) -> int:
        """What a feed is told as `acked`. It never runs ahead of the predictions, so a feed that has it has those."""
        self.told = self.acked if self.jobs is None else min(self.acked, self.predicted)
        return self.told

    def accept(self, raw: bytes, count: int, cursor: bytes | None, now: float) -> None:
        self.step += count
        self.next_seq += count
        self.last_row = raw if count == 1 else bytes(raw[-self.row_bytes :])
        self.last_seen = now
        self.stale_snapshots = 2
        if cursor is not None:
            self.cursor, self.cursor_seq = cursor, self.next_seq

    def accept_command(self, command: Command) -> None:
        self.step += 1
        self.stale_snapshots = 2
        if command.verb == "writer":
            self.writer = command.writer
        elif command.verb in ("pause", "resume"):
            self.paused = command.verb == "pause"
        elif command.verb == "replay":
            self.source = command.source

    def piece_length(self) -> int:
        """Long blocks are learned in pieces, so that the history shows what happened inside them."""
        length = max(MARK_SAMPLES, self.learned // 16)
        return min(length, ALERT_SAMPLES) if length > ALERT_SAMPLES and self.estimator.spec.alerts else length

    def note(self, rows: Rows, yhat: Rows) -> None:
        """Follows every update of the estimator."""
        count = len(rows)
        self.applied += count
        self.learned += count
        self.learned_t = rows[-1, TIME] if count else self.learned_t
        self.trace.add(rows, yhat, self.last_seen or 0.0)
        if count > 1:
            self._take_events()

    def update(self, rows: Rows) -> Rows:
        started = time.thread_time()
        yhat = self.estimator.update_rows(rows)
        self.cost.note(len(rows), time.thread_time() - started)
        return yhat

    @property
    def books_are_due(self) -> bool:
        return self.learned >= self._mark_at

    def keep_books(self) -> None:
        self._mark_at = self.learned + max(MARK_SAMPLES, self.learned // 16)
        self.mark()
        if not self.short_of_memory:  # a checkpoint is held until the next snapshot, which can make it instead
            self.checkpoint_if_due()

    def apply(self, rows: Rows) -> None:
        while len(rows):
            piece, rows = rows[: self.piece_length()], rows[self.piece_length() :]
            self.note(piece, self.update(piece))
            if len(piece) > 1 and self.books_are_due:
                self.keep_books()

    def apply_command(self, command: Command) -> None:
        """Raises ValueError, having changed nothing, if the estimator refuses. It then does so in a replay too."""
        self.applied += 1
        self.stale_snapshots = 2
        if command.verb in ("writer", "replay"):
            return
        self.mark()
        estimator, when = self.estimator, command.time
        if command.verb in ("reset", "rollback"):
            self._set_back(command)
        elif command.verb == "amend":
            self._amend(command)
        elif command.verb == "silence":
            estimator.note_silence(command.seconds)
        elif command.verb == "pause":
            self.events.add(estimator, when, "paused", "learning was paused")
        else:
            self.events.add(estimator, when, "resumed", "learning was resumed")
        self.events.catch_up(estimator, when, command.checkpoint)

    def _set_back(self, command: Command) -> None:
        before, described = pack(self.estimator), Checkpoint(0, 0, 0.0, "")
        described.describe(self.estimator)
        if command.verb == "reset":
            self.estimator.reset(command.parameters)
        else:
            self.estimator.adopt(unpack(command.estimator))
        checkpoint = self.checkpoint(f"before {command.verb}", before)
        checkpoint.time, checkpoint.parameters = command.time, described.parameters
        self._add_to_history(command.time)

    def _amend(self, command: Command) -> None:
        estimator, raised = self.estimator, self.estimator.alerts()
        estimator.amend(**amended(estimator.spec, command.patch))
        self.amended = True
        self.events.catch_up(estimator, command.time)
        for name in raised:
            if raised[name] and name not in estimator.spec.alerts:
                self.events.add(estimator, command.time, "alert_cleared", f"alert {name} was removed", name)
        self.events.add(estimator, command.time, "amended", f"the {' and '.join(command.patch)} were changed")

    def replay(self, entry: Entry, now: float) -> None:
        self.step = self.applied = max(self.step, entry.step)
        known = (self.step - entry.step) * self.row_bytes
        if entry.command is not None and not known:
            self.accept_command(entry.command)
            try:
                self.apply_command(replace(entry.command, time=entry.command.time or now))
            except ValueError:
                return
        elif raw := entry.rows[known:]:
            rows = np.frombuffer(raw, "<f8").reshape(-1, self.layout.width).copy()
            self.accept(raw, len(rows), entry.cursor, now)
            self.apply(rows)
            self.acked = self.told = self.next_seq

    def mark(self) -> None:
        """Brings history and events up to date with the estimator."""
        self._take_events()
        if self.learned <= self.history.samples:
            return
        self._add_to_history()

    def checkpoint_if_due(self, state: bytes | None = None) -> None:
        last = self.checkpoints.automatic[-1][1]
        aged = self.learned > last.samples and time.time() >= last.time + CHECKPOINT_SECONDS
        if aged or self.learned >= max(256, 2 * last.samples):
            self.checkpoint("automatic", state)

    def _add_to_history(self, when: float | None = None) -> None:
        when = when or self.last_seen or self.created
        self.history.add(self.learned, when, self.learned_t, *self.estimator.values_and_stds())

    def checkpoint(self, reason: str, state: bytes | None = None) -> Checkpoint:
        state = state or pack(self.estimator)
        checkpoint, dropped = self.checkpoints.add(self.learned, time.time(), reason, len(state))
        checkpoint.describe(self.estimator)
        self.unsaved[document_name(checkpoint.id)] = state
        self.unsaved.update(dict.fromkeys(map(document_name, dropped)))
        self.stale_snapshots = 2
        return checkpoint

    def report(self, name: str) -> Raw:
        """The JSON of the estimator's `estimate` or `diagnostics`, worked out once for each state."""
        if (text := self.known_report(name)) is None:
            report = getattr(self.estimator, name)()
            text = Raw(write_in_slices(report) if self.is_large else report.model_dump_json().encode())
            self._reports[name] = self.applied, text
        return text

    def known_report(self, name: str) -> Raw | None:
        step, text = self._reports.get(name, (-1, None))
        return text if step == self.applied else None

    def _take_events(self) -> None:
        self.events.catch_up(self.estimator, self.last_seen or self.created)

    def events_since(self, index: int) -> list[Raw]:
        self._take_events()
        return self.events.since(index)

    def describe(self, listing: Listing) -> None:
        """Brings the session's listing up to date."""
        now = time.monotonic()
        since, learned = self._rate_from
        if now - since >= 1.0:
            listing.rate = float(f"{(self.learned - learned) / (now - since):.3g}")
            self._rate_from = now, self.learned
        from_file = self.feed is None and self._ends_with_a_file()
        if self._reports.get("summary", (-1,))[0] != self.applied or from_file != listing.from_file:
            self._reports["summary"] = self.applied, Raw()
            # After a file, no more samples come to complete the last window.
            listing.summary = self.estimator.summary(latest=from_file and not self.is_large).model_dump(mode="json")
            listing.alerts, listing.silent_after = self.estimator.alerts(), self.estimator.silent_after
            listing.alert_states = {name: dict(state) for name, state in self.estimator.alert_states().items()}
            listing.tags = self.estimator.spec.tags
        listing.replay = None if self.source is None else self.source.progress(self.learned)
        listing.from_file = from_file
        self.describe_feed(listing)

    def describe_feed(self, listing: Listing) -> None:
        """The part of `describe` that can be had while a thread has the estimator."""
        listing.samples, listing.last_seen = self.learned, self.last_seen
        listing.connected, listing.paused = self.feed is not None, self.paused

    def _ends_with_a_file(self) -> bool:
        """Whether the last samples came with the cursor that `thetahat feed` keeps of files, and not of a live bus."""
        cursor = self.cursor or b""
        return self.cursor_seq == self.next_seq and b'"files":' in cursor and b'"spool":' not in cursor

    def position(self) -> dict[str, Any]:
        return {
            "next_seq": self.next_seq,
            "acked": self.acked,
            "epoch": self.epoch,
            "cursor": Raw(self.cursor or b"null"),
            "cursor_seq": self.cursor_seq,
        }

    def hello(self) -> Hello:
        layout = self.layout
        signals: dict[str, Any] = {"inputs": layout.inputs, "outputs": layout.outputs, "held": self.held_values()}
        return Hello(**self.position(), **signals, needs_time=layout.needs_time)

    def snapshot(self) -> Snapshot:
        """Without the estimator. What was accepted may be ahead of that, and a replay then sets it again."""
        return Snapshot(
            epoch=self.epoch,
            created=self.created,
            generation=self.generation + 1,
            step=self.applied,
            last_seen=self.last_seen,
            last_row=self.last_row,
            cursor=self.cursor,
            cursor_seq=self.cursor_seq,
            paused=self.paused,
            writer=self.writer,
            events=self.events.entries,
            event_count=self.events.count,
            own_events=self.events.own,
            checkpoints=self.checkpoints,
            amended=self.amended,
            source=self.source,
        )

"""Keeps a session from learning a file's samples twice, by a record of what it was fed.

The record is the session's cursor, so the server stores it atomically with the samples. A file is known by its
content, not its name: by its first reading, and by a digest of the samples sent from it so far.
"""

import copy
import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from thetahat.clients.reading.alignment.aligner import Plan
from thetahat.clients.reading.alignment.grouping import last_reports
from thetahat.clients.reading.source import CALENDAR_TIME, Batch, Floats

#: As many as fit into a cursor.
FILES = 30
SPANS = 25
FORMULA_BYTES = 580
#: An opening is counted in changes of the readings, since all drives are alike while the vehicle is parked.
OPENING_CHANGES = (1, 8, 64)
MARK_DIGITS = 3
SPAN_GAP_SECONDS = 60


class Fed(msgspec.Struct, array_like=True):
    first: str
    plan: Plan | None
    rows: int
    #: A short digest of the rows up to each of the OPENING_CHANGES that the file has reached.
    opening: str
    #: Of all rows but the last, which may change as a file grows.
    digest: str


class Span(msgspec.Struct, array_like=True):
    first: str
    start: float
    end: float
    #: 1 if its file begins with it, and 0 if it follows a pause or an overlap. A number is shorter than `false`.
    opens: int = 1


class Cursor(msgspec.Struct, omit_defaults=True):
    feed_format: int
    step: float | None = None
    files: list[Fed] = []
    spans: list[Span] = []
    #: A spool's identity, and how many samples have come from it.
    spool: tuple[str, int] | None = None
    #: The signals that the last feed computed, and how.
    formulas: dict[str, str] = {}
    units: list[str] = []

    @classmethod
    def read(cls, stored: Any) -> "Cursor":
        """Another program's bookmark says nothing about our sources."""
        if not isinstance(stored, dict) or "feed_format" not in stored:
            return cls(1)
        if stored["feed_format"] != 1:
            raise ValueError("this session was last fed by a newer version of thetahat.")
        return msgspec.convert(stored, cls)

    def note_formulas(self, formulas: dict[str, str]) -> None:
        self.formulas = {}
        for name, text in formulas.items():
            more = self.formulas | {name: text if len(text) <= 60 else text[:59] + "…"}
            if len(json.dumps(more)) <= FORMULA_BYTES:
                self.formulas = more


class Digest:
    """Of a source's samples, one row behind. The learning flag is left out: it does not make a sample another."""

    def __init__(self) -> None:
        self.rows = 0
        self.opening = ""
        self._all = hashlib.sha256()
        self._last: Floats | None = None
        self._held: Floats | None = None
        self._changes = 0

    def add(self, rows: Floats) -> None:
        self.rows += len(rows)
        rows = np.ascontiguousarray(rows[:, :-1] if self._last is None else np.vstack([self._last, rows[:, :-1]]))
        done, self._last = rows[:-1], rows[-1:]
        if len(done) and not self.opened:
            self._extend_opening(done)
        self._all.update(done.data)

    def _extend_opening(self, rows: Floats) -> None:
        readings = np.vstack([rows[0, :-1] if self._held is None else self._held, rows[:, :-1]])
        held = np.column_stack([column[np.maximum(last_reports(~np.isnan(column)), 0)] for column in readings.T])
        changes = self._changes + np.cumsum(((held[1:] > held[:-1]) | (held[1:] < held[:-1])).any(axis=1))
        for mark in OPENING_CHANGES:
            if self._changes < mark <= changes[-1]:
                digest = self._all.copy()
                digest.update(rows[: np.searchsorted(changes, mark) + 1].data)
                self.opening += digest.hexdigest()[:MARK_DIGITS]
        self._held, self._changes = held[-1], int(changes[-1])

    def copy(self) -> "Digest":
        twin = copy.copy(self)
        twin._all = self._all.copy()
        return twin

    @property
    def opened(self) -> bool:
        return self._changes >= OPENING_CHANGES[-1]

    @property
    def whole(self) -> str:
        return self._all.hexdigest()[:12]


class Deduplicator:
    """One source's entry in a session's record."""

    def __init__(self, cursor: Cursor, first: Batch) -> None:
        self.cursor = cursor
        reading = [column[0] for column in ([] if first.t is None else [first.t]) + first.columns]
        self._first = hashlib.sha256(np.array(reading).tobytes()).hexdigest()[:6]
        self._candidates = sorted((fed for fed in cursor.files if fed.first == self._first), key=lambda fed: fed.rows)
        self._entry: Fed | None = None
        #: Earlier files have its first reading, but go on otherwise.
        self._departs = False
        self._digest = Digest()
        self._start = np.nan if first.t is None else first.t[0]
        self._covered: list[Span] | None = None
        self._span: Span | None = None
        #: Samples left out because the session has them already.
        self.repeated = 0
        #: It is another recording than an earlier one that began at the same time.
        self.restarted = False

    @property
    def earlier_plan(self) -> Plan | None:
        """How a file that began the same way was aligned. Only the same plan gives the same samples."""
        return self._candidates[-1].plan if self._candidates else None

    @property
    def rows(self) -> int:
        return self._digest.rows

    def unseen(self, blocks: Iterable[Floats]) -> Iterator[Floats]:
        """Leaves out the longest beginning that the session has. Rows wait on disk until that is settled."""
        blocks = iter(blocks)
        probe, rest, width = Digest(), None, 0
        self._departs = bool(self._candidates)
        with tempfile.SpooledTemporaryFile(1 << 24) as waiting:
            while self._candidates and (rest := next(blocks, None) if rest is None else rest) is not None:
                size = self._candidates[0].rows - probe.rows
                rows, rest = rest[:size], rest[size:]
                rest, width = rest if len(rest) else None, rows.shape[1]
                probe.add(rows)
                waiting.write(rows.tobytes())
                self._candidates = [fed for fed in self._candidates if fed.opening.startswith(probe.opening)]
                if probe.opened and self._candidates:
                    self._departs = False
                for fed in self._candidates:
                    if (fed.rows, fed.digest) == (probe.rows, probe.whole):
                        self._entry, self._digest, self.repeated = fed, probe.copy(), fed.rows
                        waiting.seek(0)
                        waiting.truncate()
                self._candidates = [fed for fed in self._candidates if fed.rows > probe.rows]
            self._departs &= not (self._candidates or self._entry)
            waiting.seek(0)
            while data := waiting.read(8 * width * 8192):
                yield np.frombuffer(data).reshape(-1, width)
        if rest is not None:
            yield rest
        yield from blocks

    def enter(self, rows: Floats, plan: Plan | None) -> tuple[Floats, Any]:
        """Of the next rows of `unseen`, those to send, and the cursor to send them with."""
        cursor = self.cursor
        if self._covered is None:
            self._covered = self._earlier_spans()
        self._digest.add(rows)
        entry = Fed(self._first, plan, self._digest.rows, self._digest.opening, self._digest.whole)
        cursor.files = [*(fed for fed in cursor.files if fed is not self._entry), entry][-FILES:]
        cursor.step = cursor.step or (plan.step if plan else None)
        self._entry = entry

        t = rows[:, -2]
        if t[-1] > CALENDAR_TIME:
            fresh = np.ones(len(t), dtype=bool)
            for span in self._covered:
                fresh &= (t < span.start) | (t > span.end)
            self.repeated += len(t) - int(fresh.sum())
            rows = rows[fresh]
            self._extend_spans(rows[:, -2][rows[:, -2] > CALENDAR_TIME])
        return rows, msgspec.to_builtins(cursor)

    def _earlier_spans(self) -> list[Span]:
        """The stretches of calendar time in which the session has this source's rows from another export."""
        spans = [msgspec.structs.replace(span) for span in self.cursor.spans]
        own = [span for span in spans if span.first == self._first and not self._departs]
        others = [span for span in spans if span not in own]
        # Another beginning at the very same time is that of a logger whose clock starts afresh at each boot.
        if any(span.opens and span.start == self._start for span in others):
            self.restarted = not own
            others = []
        return others if self._entry else others + own

    def _extend_spans(self, t: Floats) -> None:
        if not len(t):
            return
        jumps = np.flatnonzero(np.abs(np.diff(t)) > SPAN_GAP_SECONDS) + 1
        for run in np.split(t, jumps[-SPANS:])[-SPANS:]:
            if self._span is None or abs(run[0] - self._span.end) > SPAN_GAP_SECONDS:
                self._span = Span(self._first, float(run[0]), float(run[0]), int(run[0] == self._start))
                self.cursor.spans = [*self.cursor.spans, self._span][-SPANS:]
            self._span.end = float(run[-1])

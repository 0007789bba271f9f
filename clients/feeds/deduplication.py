"""Keeps a session from learning a file's samples twice, by a record of what it was fed.

The record is the session's cursor, so the server stores it atomically with the samples. A file is known by its
content, not its name: by its first reading, and by a digest of the samples sent from it so far. Those depend on the
signals that were chosen, so a digest of its bytes is kept too.
"""

import copy
import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from thetahat.clients.feeds.forgotten import Stretch
from thetahat.clients.reading.alignment.aligner import Plan
from thetahat.clients.reading.alignment.grouping import last_reports
from thetahat.clients.reading.source import CALENDAR_TIME, Batch, Floats
from thetahat.kernels.rows import LEARN, TIME
from thetahat.service.limits import CURSOR_BYTES

#: Format 2 added fields with defaults, so a cursor of format 1 is read as it is.
FORMAT = 2
#: As many as fit into a cursor.
FILES = 30
SPANS = 25
FORMULA_BYTES = 580
#: An opening is counted in changes of the readings, since all drives are alike while the vehicle is parked.
OPENING_CHANGES = (1, 8, 64)
MARK_DIGITS = 3
SPAN_GAP_SECONDS = 60
SAMPLED_BYTES = 1 << 16


def bytes_digest(path: Path, size: int) -> str:
    """Of both ends of a file's first `size` bytes, so that it stays the same as the file grows."""
    with path.open("rb") as file:
        start = file.read(min(size, SAMPLED_BYTES))
        file.seek(max(size - SAMPLED_BYTES, 0))
        return hashlib.sha256(start + file.read(min(size, SAMPLED_BYTES))).hexdigest()[:8]


class Fed(msgspec.Struct, array_like=True):
    first: str
    plan: Plan | None
    rows: int
    #: A short digest of the rows up to each of the OPENING_CHANGES that the file has reached.
    opening: str
    #: Of all rows but the last, which may change as a file grows. Empty once the last rows have been forgotten.
    digest: str
    #: The session's number of samples after its last row, and how many of its rows came without a break before that.
    end: int = 0
    unbroken: int = 0
    #: The file's size when it was fed, and its `bytes_digest`.
    size: int = 0
    content: str = ""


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
            return cls(FORMAT)
        if stored["feed_format"] > FORMAT:
            raise ValueError("this session was last fed by a newer version of thetahat.")
        return msgspec.convert(stored | {"feed_format": FORMAT}, cls)

    def written(self) -> Any:
        """Where room is short, the oldest files keep only what recognises their samples."""
        written = msgspec.to_builtins(self)
        for place, fed in enumerate(written.get("files", ())):
            if len(msgspec.json.encode(written)) <= CURSOR_BYTES:
                break
            written["files"][place] = fed[: Fed.__struct_fields__.index("end")]
        return written

    def drop(self, files: Sequence[Fed]) -> None:
        self.files = [fed for fed in self.files if not any(fed is gone for gone in files)]
        firsts = {fed.first for fed in files} - {fed.first for fed in self.files}
        self.spans = [span for span in self.spans if span.first not in firsts]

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
        rows = np.ascontiguousarray(rows[:, :LEARN] if self._last is None else np.vstack([self._last, rows[:, :LEARN]]))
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

    def __init__(
        self, cursor: Cursor, first: Batch, path: Path | None, forgotten: Sequence[Stretch], again: bool
    ) -> None:
        """`path` is None for what is no plain file. With `again` the session gets all of it, whatever it has had."""
        self.cursor = cursor
        reading = [column[0] for column in ([] if first.t is None else [first.t]) + first.columns]
        self._first = hashlib.sha256(np.array(reading).tobytes()).hexdigest()[:6]
        self._size = path.stat().st_size if path else 0
        self._content = bytes_digest(path, self._size) if path else ""
        same = [fed for fed in cursor.files if path and fed.content and bytes_digest(path, fed.size) == fed.content]
        cursor.drop([fed for fed in cursor.files if _forgotten_rows(fed, forgotten) >= fed.rows] + same * again)
        #: Earlier feeds of this very file.
        self._same = [fed for fed in cursor.files if any(fed is other for other in same)]
        for fed in self._same:
            if lost := _forgotten_rows(fed, forgotten):
                fed.rows, fed.digest = fed.rows - lost, ""
                fed.end, fed.unbroken = fed.end - lost, fed.unbroken - lost
        self._again = again
        alike = [fed for fed in cursor.files if fed.first == self._first and not again]
        self._candidates = sorted(alike, key=lambda fed: fed.rows)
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
                    rewound = not fed.digest and fed in self._same
                    if fed.rows == probe.rows and (fed.digest == probe.whole or rewound):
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

    def enter(self, rows: Floats, plan: Plan | None, next_seq: int) -> tuple[Floats, Any]:
        """Of the next rows of `unseen`, those to send, and the cursor to send them with."""
        cursor, last = self.cursor, self._entry
        if self._covered is None:
            if self._same and last is None:
                raise ValueError(
                    "the session has had this file, read with other signals or options. Learning it twice would "
                    "shrink the error bars without new evidence. Feed it to a new session, or give --again."
                )
            self._covered = [] if self._again else self._earlier_spans()
        self._digest.add(rows)
        count, t = len(rows), rows[:, TIME]
        if t[-1] > CALENDAR_TIME:
            fresh = np.ones(len(t), dtype=bool)
            for span in self._covered:
                fresh &= (t < span.start) | (t > span.end)
            self.repeated += len(t) - int(fresh.sum())
            rows = rows[fresh]
            self._extend_spans(rows[:, TIME][rows[:, TIME] > CALENDAR_TIME])

        unbroken = len(rows) + (last.unbroken if last and last.end == next_seq and len(rows) == count else 0)
        samples = self._digest.rows, self._digest.opening, self._digest.whole
        self._entry = Fed(self._first, plan, *samples, next_seq + len(rows), unbroken, self._size, self._content)
        cursor.files = [*(fed for fed in cursor.files if fed is not last), self._entry][-FILES:]
        cursor.step = cursor.step or (plan.step if plan else None)
        return rows, cursor.written()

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


def _forgotten_rows(fed: Fed, forgotten: Sequence[Stretch]) -> int:
    """How many of its last rows the model does not hold."""
    return next((min(fed.end - int(start), fed.unbroken) for start, end in forgotten if start < fed.end <= end), 0)

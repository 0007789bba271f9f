"""What every source of signals gives: a list of its signals, and batches of their readings."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
#: Times from here on are Unix time, and so mean the same in every file.
CALENDAR_TIME = 1e9


class Signal(NamedTuple):
    name: str
    unit: str = ""


Enough = Callable[[list[Signal]], bool]


class Batch(NamedTuple):
    """Rows of readings, a column per signal. NaN means that the row does not report that signal.

    A live source gives a batch without rows when it has been quiet for a moment.
    """

    t: Floats | None
    columns: list[Floats]

    @property
    def size(self) -> int:
        return len(self.columns[0])

    def take(self, rows: NDArray | slice) -> "Batch":
        return Batch(None if self.t is None else self.t[rows], [column[rows] for column in self.columns])

    def in_time_order(self) -> "Batch":
        return self if self.t is None else self.take(np.argsort(self.t, kind="stable"))


def quiet(signals: int) -> Batch:
    return Batch(None, [np.empty(0)] * signals)


def elsewhere(rows: int) -> Floats:
    """The column of a signal that belongs to other rows of the source. It takes no memory."""
    return np.broadcast_to(np.nan, rows)


def is_elsewhere(column: Floats) -> bool:
    return len(column) > 0 and column.strides == (0,) and bool(np.isnan(column[0]))


def joined(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    times = [batch.t for batch in batches if batch.t is not None]
    columns = [np.concatenate(parts) for parts in zip(*(batch.columns for batch in batches), strict=True)]
    return Batch(np.concatenate(times) if times else None, columns)


def scattered(
    t: Sequence[float] | Floats | None, cells: Sequence[tuple[int, int, float]], shape: tuple[int, int]
) -> Batch:
    """A batch of `shape` (signals, rows) from its (signal, row, value) cells."""
    table = np.full(shape, np.nan)
    if cells:
        signals, rows, values = zip(*cells, strict=True)
        table[signals, rows] = values
    return Batch(None if t is None else np.asarray(t, dtype=float), list(table))


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about how to read a source."""

    time: str | None = None
    time_unit: str | None = None
    dates: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    dbc: Path | None = None
    follow: bool = False
    #: CAN buses, senders and the like whose frames are left out, and columns that are not to tell devices apart.
    ignore: Sequence[str] = ()
    #: The columns of the file that this one replaces, in case it has no header of its own.
    header: Sequence[Signal] = ()
    #: Further files of the same recording, which are joined with this one by time.
    beside: Sequence[str] = ()


@dataclass
class Tally:
    """What became of a source's rows. Each row read is either used or skipped for one reason."""

    read: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    unreadable: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    #: What else the user should know of how it was read, by subject.
    notes: dict[str, str] = field(default_factory=dict)

    def skip(self, reason: str, rows: int = 1) -> None:
        if rows:
            self.skipped[reason] += int(rows)

    def refuse(self, reason: str, rows: int = 1) -> None:
        """Counts rows that never get into a batch."""
        self.read += int(rows)
        self.skip(reason, rows)

    def count_unreadable(self, signal: str, cells: Any) -> None:
        if len(cells):
            self.unreadable[signal] += len(cells)
            self.examples.setdefault(signal, cells[0])

    def absorb(self, other: "Tally") -> None:
        """Takes over what `other` has counted so far."""
        self.read, other.read = self.read + other.read, 0
        for own, theirs in ((self.skipped, other.skipped), (self.unreadable, other.unreadable)):
            own.update(theirs)
            theirs.clear()
        self.examples |= other.examples
        self.notes |= other.notes

    @property
    def used(self) -> int:
        return self.read - self.skipped.total()


class Source(ABC):
    #: It has no end that is known in advance.
    live = False
    #: What it gives cannot be read again.
    fleeting = False
    #: It never ends by itself.
    endless = False
    #: Its signals are only being looked at, and nothing is learned from them.
    surveyed = False
    #: The Unix time at which its own times are 0, if the file says so.
    epoch: float | None = None

    def __init__(self, label: str, reading: ReadOptions) -> None:
        self.label = label
        self.reading = reading
        self.tally = Tally()
        #: Where the timestamps come from, in words; None if there are none.
        self.clock: str | None = None
        self.clock_columns: list[str] = []
        #: The timestamps are bare numbers, taken as seconds.
        self.seconds_assumed = False
        #: A column that is named like a time, and is in no order: the rows are shuffled, or it is a signal.
        self.unordered_time: str | None = None

    @property
    def share_read(self) -> float | None:
        return None

    @property
    def replaced(self) -> bool:
        """It ended because another file took its name."""
        return False

    @property
    def header(self) -> Sequence[Signal]:
        """Its columns in their latest order, if their places are all that names the cells of a row."""
        return ()

    def holds_text(self, name: str) -> bool:
        """Whether the signal is known to have words for values."""
        return False

    @abstractmethod
    def signals(self, enough: Enough) -> list[Signal]:
        """Where signals appear only as rows are read, reads on until there are `enough`."""

    @abstractmethod
    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        """The readings of these signals from the start. Call it once, after `signals`.

        A name may also be a `Comparison`'s.
        """

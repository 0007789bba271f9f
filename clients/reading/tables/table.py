"""A source whose rows are those of a table: wide (a column a signal) or long (a row a reading)."""

import time
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from thetahat.clients.reading import names
from thetahat.clients.reading.source import Batch, Enough, Floats, Signal, Source, Tally, joined, quiet
from thetahat.clients.reading.tables.clock import Clock, holds_durations
from thetahat.clients.reading.tables.numbers import MARKS, Numbers, is_blank, readings
from thetahat.clients.reading.tables.time_column import directions, time_column

Frame = Mapping[str, pl.Series]

NAME_COLUMNS = (
    "signal",
    "signalname",
    "pid",
    "channel",
    "field",
    "parameter",
    "variable",
    "metric",
    "sensor",
    "name",
    "key",
    "tag",
    "measurement",
    "topic",
)
VALUE_COLUMNS = ("value", "signalvalue", "physicalvalue", "val", "reading")
LIVE_SEARCH_SECONDS = 30
MAX_SIGNALS = 20_000


class LongColumns(NamedTuple):
    name: str
    value: str
    unit: str | None


def long_columns(columns: Collection[str]) -> LongColumns | None:
    by_key = {names.key(column): column for column in columns}
    name, value, unit = (
        next((by_key[spelling] for spelling in spellings if spelling in by_key), None)
        for spellings in (NAME_COLUMNS, VALUE_COLUMNS, ("unit", "units"))
    )
    if not (name and value):
        # Home Assistant's. With other names, a state is one signal among others.
        name, value = by_key.get("entityid"), by_key.get("state")
    return LongColumns(name, value, unit) if name and value else None


class Table(Source):
    #: Later rows may bring columns that the first ones lack.
    grows_columns = False

    @abstractmethod
    def head(self) -> Frame:
        """The first rows, with all their columns."""

    @abstractmethod
    def frames(self, columns: Sequence[str] | None, numeric: Collection[str], last_pass: bool) -> Iterator[Frame]:
        """These columns (None: all) from the start. Those in `numeric` may come as numbers rather than text."""

    def unit(self, column: str) -> str:
        return names.split_unit(column)[1]

    def holds_durations(self, column: str) -> bool:
        return holds_durations(self.first_rows[column])

    def numbers(self, column: str) -> Numbers:
        return Numbers(column, MARKS.get(self.reading.decimal or ""))

    @cached_property
    def first_rows(self) -> Frame:
        return self.head()

    @cached_property
    def _long(self) -> LongColumns | None:
        found = long_columns(self.first_rows)
        if found is None:
            return None
        # A wide table may have such columns too, with one name throughout and signals beside them.
        others = [column for column in self.first_rows if column not in found and column != self._time_column]
        if self.first_rows[found.name].n_unique() == 1 and any(
            _is_numeric(self.first_rows[column]) for column in others
        ):
            return None
        return found

    @cached_property
    def _time_column(self) -> str | None:
        return time_column(self)

    def head_times(self, column: str) -> Floats:
        times = self.new_clock(column).read(self.first_rows)
        return times[np.isfinite(times)]

    @property
    def rows_per_sample(self) -> int:
        """At most: a long table has one for each signal."""
        long = long_columns(self.first_rows)
        return self.first_rows[long.name].n_unique() if long else 1

    def can_sort(self, rows: int) -> bool:
        """The first few rows of a live source say too little to wait for its end."""
        return rows > (100 if self.live else 1)

    def new_clock(self, column: str) -> Clock:
        date = next(
            (other for other in self.first_rows if names.key(other) in ("date", "datum") and other != column), None
        )
        cells = self.first_rows[column].cast(pl.String).drop_nulls()
        if not len(cells) or not cells.str.contains(r"(?i)^\s*\d\d?:\d\d[\d:.,\sapm]*$").mean():
            date = None
        return Clock(Signal(column, self.unit(column)), self.numbers(column), self.reading, date)

    def signals(self, enough: Enough) -> list[Signal]:
        if self._time_column is not None:
            self.clock_columns = self.new_clock(self._time_column).columns
            self.clock = f"column {self._time_column!r}"
        found = self._signals_in(self.first_rows)
        if (self._long is None and not self.grows_columns) or enough(list(found.values())):
            return list(found.values())
        columns = (
            None if self._long is None else [column for column in self._long if column and column != self._long.value]
        )
        deadline = time.monotonic() + LIVE_SEARCH_SECONDS
        for frame in self.frames(columns, (), last_pass=False):
            found = found | self._signals_in(frame) | found
            if len(found) > MAX_SIGNALS:
                raise ValueError(f"there are more than {MAX_SIGNALS:,} different signal names.")
            if enough(list(found.values())) or (self.live and time.monotonic() > deadline):
                break
        return list(found.values())

    def _signals_in(self, frame: Frame) -> dict[str, Signal]:
        if self._long is None or not frame:
            return {column: Signal(column, self.unit(column)) for column in frame}
        labels = frame[self._long.name].cast(pl.String)
        firsts = labels.arg_unique()
        units = frame[self._long.unit].gather(firsts).to_list() if self._long.unit else [""] * len(firsts)
        found: dict[str, Signal] = {}
        for label, unit in zip(labels.gather(firsts), units, strict=True):
            if label and not is_blank(label):
                signal = Signal(names.plain(label), str(unit or "").strip() or names.split_unit(label)[1])
                found.setdefault(_folded(label), signal)
        return found

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        batches = self._batches(names)
        times = np.empty(0) if self._time_column is None else self.head_times(self._time_column)
        forward, backward = directions(times)
        unordered = forward < 2 * backward and self.can_sort(len(times))
        if unordered and self.reading.follow:
            raise ValueError(f"--follow needs rows in the order of time, and {self._time_column!r} runs backward.")
        if unordered or self._listed_signal_by_signal():
            whole = joined([batch for batch in batches if batch.size] or [quiet(len(names))])
            # Rows that share a time are newest first too.
            yield (whole.take(slice(None, None, -1)) if backward > forward else whole).in_time_order()
        else:
            yield from batches

    def _listed_signal_by_signal(self) -> bool:
        if self._long is None or self._time_column is None or self.reading.follow:
            return False
        labels = self.first_rows[self._long.name]
        runs = len(labels.rle())
        return runs == labels.n_unique() and len(labels) > (100 if self.fleeting else 2) * runs

    def _batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        long = self._long
        clock = None if self._time_column is None else self.new_clock(self._time_column)
        numeric = list(wanted) if long is None else [long.value]
        numbers = {column: self.numbers(column) for column in numeric}
        columns = numeric + ([] if long is None else [long.name])
        if clock is not None:
            trial = self.new_clock(clock.name)
            trial.read(self.first_rows)
            clock.numeric, clock.unit = trial.numeric, trial.unit
            self.seconds_assumed = trial.seconds_assumed
            columns += clock.columns
            numeric = [*numeric, clock.name] if clock.numeric else [name for name in numeric if name != clock.name]
        self.tally = Tally()
        for frame in self.frames(list(dict.fromkeys(columns)), numeric, last_pass=True):
            if not frame:
                yield quiet(len(wanted))
                continue
            t = None if clock is None else clock.read(frame)
            if long is None:
                values = [
                    t
                    if t is not None and clock and name == clock.name and not clock.numeric
                    else self._read(numbers[name], frame[name], name)
                    for name in wanted
                ]
            else:
                values = self._spread(frame[long.name], frame[long.value], numbers[long.value], wanted)
            batch = Batch(t, values)
            self.tally.read += batch.size
            if t is not None and not (timed := np.isfinite(t)).all():
                self.tally.skip("no readable time", int((~timed).sum()))
                batch = batch.take(timed)
            if batch.size:
                yield batch

    def _spread(self, labels: pl.Series, cells: pl.Series, numbers: Numbers, wanted: Sequence[str]) -> list[Floats]:
        labels = labels.cast(pl.String).fill_null("")
        spellings = labels.unique().to_list()
        places = {_folded(name): place for place, name in enumerate(wanted)}
        owners = labels.replace_strict(spellings, [places.get(_folded(label), -1) for label in spellings]).to_numpy()
        table = np.full((len(wanted), len(labels)), np.nan)
        for place in np.flatnonzero(np.bincount(owners[owners >= 0])).tolist():
            rows = np.flatnonzero(owners == place)
            table[place, rows] = self._read(numbers, cells.gather(rows), wanted[place])
        return list(table)

    def _read(self, numbers: Numbers, cells: pl.Series, signal: str) -> Floats:
        values, unreadable = numbers.read(cells, signal)
        if len(unreadable):
            self.tally.unreadable[signal] += len(unreadable)
            self.tally.examples.setdefault(signal, unreadable[0])
        return values


def _folded(label: str) -> str:
    return names.plain(label).casefold()


def _is_numeric(cells: pl.Series) -> bool:
    return any(readings(cell) for cell in cells.drop_nulls().head(5).cast(pl.String))

"""A source whose rows are those of a table: wide (a column a signal) or long (a row a reading)."""

import copy
import re
import shlex
import time
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from thetahat.clients.reading import names
from thetahat.clients.reading.comparison import Comparison
from thetahat.clients.reading.source import Batch, Enough, Floats, Signal, Source, Tally, joined, quiet
from thetahat.clients.reading.tables.clock import Clock, holds_durations, is_time_key
from thetahat.clients.reading.tables.details import Details
from thetahat.clients.reading.tables.devices import device_columns, device_names, names_a_device
from thetahat.clients.reading.tables.long_form import LongColumns, long_columns
from thetahat.clients.reading.tables.numbers import MARKS, Numbers, is_blank, readings, unit_in
from thetahat.clients.reading.tables.time_column import directions, own_clocks, time_column
from thetahat.clients.reading.tables.words import Words

Frame = Mapping[str, pl.Series]

LIVE_SEARCH_SECONDS = 30
MAX_SIGNALS = 20_000


class Table(Source):
    #: Later rows may bring columns that the first ones lack.
    grows_columns = False
    #: Its rows come from several files, in no known order.
    scattered = False
    #: The time of its first row, where `details` give the step.
    start = 0.0
    details = Details()

    @abstractmethod
    def head(self) -> Frame:
        """The first rows, with all their columns."""

    @abstractmethod
    def frames(self, columns: Sequence[str] | None, numeric: Collection[str], last_pass: bool) -> Iterator[Frame]:
        """These columns (None: all) from the start. Those in `numeric` may come as numbers rather than text."""

    def unit(self, column: str) -> str:
        cells = self.first_rows.get(column)
        first = cells.drop_nulls().head(1).to_list() if cells is not None and cells.dtype == pl.String else []
        return names.split_unit(column)[1] or "".join(map(unit_in, first))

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
        others = [column for column in self.first_rows if column not in found and column != self.time_column]
        moving = (self.first_rows[column] for column in others if self.first_rows[column].n_unique() > 1 or self.live)
        if self.first_rows[found.name].n_unique() == 1 and any(map(_is_numeric, moving)):
            return None
        return found

    @cached_property
    def time_column(self) -> str | None:
        return time_column(self)

    @cached_property
    def _step(self) -> float | None:
        return self.details.step if self.time_column is None and self.reading.time is None else None

    @cached_property
    def _device_suspects(self) -> dict[str, bool]:
        """The columns that may tell devices apart, and whether each is named as if it did."""
        used = {*(self._long or ()), *(self.new_clock(self.time_column).columns if self.time_column else ())}
        ignored = set(map(names.key, self.reading.ignore))
        free = [column for column in self.first_rows if column not in used and names.key(column) not in ignored]
        texts = {column: _is_text(self.first_rows[column]) for column in free}
        named = {column: names_a_device(column, texts[column]) for column in free}
        return {column: named[column] for column in free if named[column] or (texts[column] and self.time_column)}

    @cached_property
    def _devices(self) -> list[str]:
        suspects = list(self._device_suspects)
        if not suspects:
            return []
        named = [column for column in suspects if self._device_suspects[column]]
        clock = self.new_clock(self.time_column) if self.time_column else None
        label = self._long and self._long.name
        columns = [*suspects, *(clock.columns if clock else ()), *([label] if label else ())]
        # An export may list its devices one after another, and then its first rows show only one.
        whole = (named or label) and not self.live
        frames = filter(None, self.frames(columns, (), last_pass=False)) if whole else [self.first_rows]
        pieces = ((clock.read(frame) if clock else None, frame) for frame in frames)
        return device_columns(pieces, suspects, named, label)

    def by_own_clocks(self) -> "list[Table]":
        """The table itself, or where its signals have time columns of their own, a table for each of those."""
        groups = own_clocks(self)
        parts = [copy.copy(self) for _ in groups]
        for part, (clock, columns) in zip(parts, groups.items(), strict=True):
            part.reading, part.time_column = replace(self.reading, time=clock), clock
            part.first_rows = {column: self.first_rows[column] for column in columns}
        return parts or [self]

    def holds_text(self, name: str) -> bool:
        if self._long is None:
            return any(_is_text(cells) for column, cells in self.first_rows.items() if name.endswith(column))
        labels = self.first_rows[self._long.name].cast(pl.String)
        return _is_text(self.first_rows[self._long.value].filter(labels == name))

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
        elif date and self.first_rows[date].cast(pl.String).str.contains(r"[1-9]\d?:\d\d|:\d?[1-9]").any():
            date = None  # it has the time of day itself
        return Clock(Signal(column, self.unit(column)), self.numbers(column), self.reading, date, self.details.duration)

    def signals(self, enough: Enough) -> list[Signal]:
        if self.live and not self.surveyed and (groups := own_clocks(self)):
            first, second, *_ = groups
            raise ValueError(
                f"the time columns {first!r} and {second!r} differ, which only a finished file may have. "
                "Name the column that the chosen signals share with --time."
            )
        if self.time_column is not None:
            self.clock_columns = self.new_clock(self.time_column).columns
            self.clock = f"column {self.time_column!r}"
        elif self._step:
            self.clock = f"rows are {self._step:g} s apart, as the file says"
        if self._devices:
            told, option = " and ".join(map(repr, self._devices)), f"--ignore {shlex.quote(self._devices[0])}"
            self.tally.notes["devices"] = f"{told} tells devices apart. To take them for one, give {option}."
        found = self._signals_in(self.first_rows)
        every_device = bool(self._devices) and not self.live
        if not every_device and ((self._long is None and not self.grows_columns) or enough(list(found.values()))):
            return list(found.values())
        columns = None if self.grows_columns else self._devices
        if self._long:
            columns = [column for column in (self._long.name, self._long.unit, *self._devices) if column]
        deadline = time.monotonic() + LIVE_SEARCH_SECONDS
        for frame in self.frames(columns, (), last_pass=False):
            found = found | self._signals_in(frame) | found
            if len(found) > MAX_SIGNALS:
                raise ValueError(f"there are more than {MAX_SIGNALS:,} different signal names.")
            if not every_device and (enough(list(found.values())) or (self.live and time.monotonic() > deadline)):
                break
        return list(found.values())

    def _signals_in(self, frame: Frame) -> dict[str, Signal]:
        if not frame:
            return {}
        if self._long is None:
            prefixes = device_names(frame, self._devices).unique(maintain_order=True) if self._devices else [""]
            shared = [*self.clock_columns, *self._devices]
            return {
                name: Signal(name, self.unit(column))
                for prefix in prefixes
                for column in {**self.first_rows, **frame}
                if column not in self._devices and (name := column if column in shared else prefix + column)
            }
        labels = self._labels(frame, self._long)
        firsts = labels.arg_unique()
        units = frame[self._long.unit].gather(firsts).to_list() if self._long.unit else [""] * len(firsts)
        found: dict[str, Signal] = {}
        for label, unit in zip(labels.gather(firsts), units, strict=True):
            if label and not is_blank(label):
                signal = Signal(names.plain(label), str(unit or "").strip() or names.split_unit(label)[1])
                found.setdefault(_folded(label), signal)
        return found

    def _labels(self, frame: Frame, long: LongColumns) -> pl.Series:
        labels = frame[long.name].cast(pl.String)
        return device_names(frame, self._devices) + labels.str.strip_chars() if self._devices else labels

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        batches = self._batches(names)
        times = np.empty(0) if self.time_column is None else self.head_times(self.time_column)
        forward, backward = directions(times)
        unordered = forward < 2 * backward and self.can_sort(len(times))
        if unordered and self.reading.follow:
            raise ValueError(f"--follow needs rows in the order of time, and {self.time_column!r} runs backward.")
        if unordered or self._listed_signal_by_signal() or (self._devices and not self.live) or self.scattered:
            whole = joined([batch for batch in batches if batch.size] or [quiet(len(names))])
            if self.scattered and not self._devices and self._repeats_times(whole):
                yield whole
            else:
                # Rows that share a time are newest first too.
                yield (whole.take(slice(None, None, -1)) if backward > forward else whole).in_time_order()
        else:
            yield from batches

    def _repeats_times(self, batch: Batch) -> bool:
        """As do recordings that each count from the same start."""
        return batch.t is not None and len(np.unique(batch.t)) * self.rows_per_sample < 0.9 * batch.size

    def _listed_signal_by_signal(self) -> bool:
        if self._long is None or self.time_column is None or self.reading.follow:
            return False
        labels = self.first_rows[self._long.name]
        runs = len(labels.rle())
        return runs == labels.n_unique() and len(labels) > (100 if self.fleeting else 2) * runs

    def _batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        long = self._long
        clock = None if self.time_column is None else self.new_clock(self.time_column)
        homes = [long.value if long else self._column_of(Comparison.of(name).signal) for name in wanted]
        compared = {home for home, name in zip(homes, wanted, strict=True) if Comparison.of(name).text is not None}
        numeric = [column for column in homes if column not in compared]
        numbers = {column: self.numbers(column) for column in homes}
        # Where the header gives the step, words in the empty time column begin the details of a further segment.
        unused_times = [
            column for column in self.first_rows if is_time_key(column) and self._step and column not in homes
        ]
        watched = [column for column, named in self._device_suspects.items() if named and self.live and not long]
        columns = [*homes, *([long.name] if long else ()), *self._devices, *unused_times, *watched]
        if clock is not None:
            trial = self.new_clock(clock.name)
            trial.read(self.first_rows)
            clock.numeric, clock.unit = trial.numeric, trial.unit
            self.seconds_assumed = trial.seconds_assumed
            columns += clock.columns
            numeric = [*numeric, clock.name] if clock.numeric else [name for name in numeric if name != clock.name]
        self.tally, done = Tally(notes=dict(self.tally.notes)), 0
        for frame in self.frames(list(dict.fromkeys(columns)), numeric, last_pass=True):
            if not frame:
                yield quiet(len(wanted))
                continue
            if watched and not self._devices:
                self._check_one_device(frame, watched)
            t = None if clock is None else clock.read(frame)
            if self._step:
                data = np.ones(len(frame[homes[0]]), dtype=bool)
                for column in unused_times:
                    data &= ~frame[column].cast(pl.String).str.contains(r"\p{L}{2}|X0").fill_null(False).to_numpy()
                t = np.where(data, self.start + (done + np.cumsum(data) - 1) / (1 / self._step), np.nan)
                done += int(data.sum())
            if long or self._devices:
                values = self._spread(frame, homes, numbers, wanted)
            else:
                values = [
                    t
                    if t is not None and clock and name == clock.name and not clock.numeric
                    else self.read_cells(numbers[home], frame[home], name)
                    for name, home in zip(wanted, homes, strict=True)
                ]
            batch = Batch(t, values)
            self.tally.read += batch.size
            if t is not None and not (timed := np.isfinite(t)).all():
                self.tally.skip("no readable time", int((~timed).sum()))
                batch = batch.take(timed)
            if batch.size:
                yield batch

    def _column_of(self, name: str) -> str:
        """Of a wide table's signal, which may have its device's name before it."""
        if name in self.first_rows or not self._devices:
            return name
        return max((column for column in self.first_rows if name.endswith(f".{column}")), key=len, default=name)

    def _check_one_device(self, frame: Frame, columns: Sequence[str]) -> None:
        for column in columns:
            values = pl.concat([rows[column].cast(pl.String) for rows in (self.first_rows, frame)]).drop_nulls()
            if values.n_unique() > 1:
                first, second = values.unique(maintain_order=True)[:2]
                raise ValueError(
                    f"{column!r} was {first!r} and is now {second!r}. Give each device a source of its own, "
                    f"or take them for one with --ignore {column}."
                )

    def _spread(
        self, frame: Frame, homes: Sequence[str], numbers: Mapping[str, Numbers], wanted: Sequence[str]
    ) -> list[Floats]:
        """Each wanted signal from its own rows: those with its name, or those of its device."""
        labels = (self._labels(frame, self._long) if self._long else device_names(frame, self._devices)).fill_null("")
        spellings = labels.unique().to_list()
        codes = {label: code for code, label in enumerate(dict.fromkeys(map(_folded, spellings)))}
        owners = labels.replace_strict(spellings, [codes[_folded(label)] for label in spellings]).to_numpy()
        table = np.full((len(wanted), len(labels)), np.nan)
        for place, (name, home) in enumerate(zip(wanted, homes, strict=True)):
            label = _folded(Comparison.of(name).signal if self._long else Comparison.of(name).signal.removesuffix(home))
            if label in codes or not label:
                rows = np.flatnonzero(owners == codes[label]) if label else np.arange(len(labels))
                table[place, rows] = self.read_cells(numbers[home], frame[home].gather(rows), name)
        return list(table)

    @cached_property
    def _words(self) -> Words:
        return Words()

    def read_cells(self, numbers: Numbers, cells: pl.Series, name: str) -> Floats:
        if (comparison := Comparison.of(name)).text is not None:
            return self._words.compare(cells, comparison, self.tally)
        values, unreadable = numbers.read(cells, name)
        self.tally.count_unreadable(name, unreadable)
        return values


def _folded(label: str) -> str:
    return names.plain(label).casefold()


def _is_numeric(cells: pl.Series) -> bool:
    return any(readings(cell) for cell in cells.drop_nulls().head(5).cast(pl.String))


def _is_text(cells: pl.Series) -> bool:
    """Words, that is, and not the dates of a second clock."""
    first = [cell for cell in cells.drop_nulls().head(5) if not is_blank(cell)] if cells.dtype == pl.String else []
    return bool(first) and not any(readings(cell) or re.search(r"\d:\d\d(?!:\w\w:)", cell[:40]) for cell in first)

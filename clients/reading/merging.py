"""Joins sources by time: the files of one recording, or the sheets, groups and topics of one file."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from thetahat.clients.reading import names as signal_names
from thetahat.clients.reading.comparison import Comparison
from thetahat.clients.reading.source import CALENDAR_TIME, Batch, Enough, ReadOptions, Signal, Source, elsewhere, joined
from thetahat.clients.reading.tables.table import Table

#: A logger that serves several buses writes their frames a little out of order.
DISORDER_SECONDS = 2.0


class _Feeder:
    """One part's rows that have been read and not yet passed on."""

    def __init__(self, title: str, source: Source, names: dict[int, str]) -> None:
        self.title, self.source, self.places = title, source, list(names)
        self.shift = 0.0
        self.ended = False
        self._batches = source.batches(list(names.values()))
        self.rows = next((batch for batch in self._batches if batch.size), None)
        self.first = math.nan if self.rows is None or self.rows.t is None else self.rows.t[0]
        self.last = math.nan if self.rows is None or self.rows.t is None else self.rows.t.max()

    def read_on(self) -> None:
        batch = next((batch for batch in self._batches if batch.size), None)
        self.ended = batch is None
        if batch is not None and batch.t is not None and self.rows is not None:
            self.rows, self.last = joined([self.rows, batch]), max(self.last, batch.t.max())

    def before(self, moment: float, width: int) -> Batch:
        assert self.rows is not None
        assert self.rows.t is not None
        latest = np.maximum.accumulate(self.rows.t)
        if (latest - self.rows.t > DISORDER_SECONDS).any():
            raise ValueError(f"the time of {self.title} starts again, so its signals cannot be joined with the others.")
        count = int(np.searchsorted(latest + self.shift, moment))
        table = np.full((width, count), np.nan)
        table[self.places] = [column[:count] for column in self.rows.columns]
        t, self.rows = self.rows.t[:count] + self.shift, self.rows.take(slice(count, None))
        return Batch(t, list(table))


class Merged(Source):
    """A name that several parts have gets its part's title before it."""

    def __init__(self, label: str, reading: ReadOptions, parts: dict[str, Source], files: bool = False) -> None:
        super().__init__(label, reading)
        self._parts = parts
        #: The parts are files, whose clocks need not agree.
        self._files = files
        self._homes: dict[str, tuple[str, str]] = {}
        self._used: list[Source] = []
        self.epoch = None if files else next(iter(parts.values())).epoch
        if reading.time not in (None, "none"):
            tables = [part for part in parts.values() if isinstance(part, Table) and part.reading.time == reading.time]
            lacking = [table for table in tables if not _has_column(table, reading.time or "")]
            for table in lacking if len(lacking) < len(tables) else ():
                table.reading = replace(table.reading, time=None)

    @property
    def share_read(self) -> float | None:
        return min((share for part in self._used if (share := part.share_read) is not None), default=None)

    def holds_text(self, name: str) -> bool:
        title, own = self._homes.get(name, ("", ""))
        return bool(own) and self._parts[title].holds_text(own)

    def signals(self, enough: Enough) -> list[Signal]:
        listed = {}
        for title, part in self._parts.items():
            part.surveyed = self.surveyed
            try:
                listed[title] = part.signals(lambda _: False)
            except ValueError as error:
                if self._files:
                    raise ValueError(f"{title}: {error}") from None
                # A sheet of settings must not keep the sheet of readings from being read.
                part.tally.notes[title] = f"{title!r} is left out: {error}"
            self.tally.notes |= part.tally.notes
        if not listed:
            raise ValueError(next(iter(self.tally.notes.values())))
        repeats = Counter(signal.name for signals in listed.values() for signal in signals)
        found = []
        for title, signals in listed.items():
            for signal in signals:
                name = signal.name if repeats[signal.name] == 1 else f"{title}.{signal.name}"
                self._homes[name] = title, signal.name
                self.clock_columns += [name] * (signal.name in self._parts[title].clock_columns)
                found.append(Signal(name, signal.unit))
        return found

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        wanted: dict[str, dict[int, str]] = {}
        for place, (name, text) in enumerate(map(Comparison.of, names)):
            title, own = self._homes[name]
            wanted.setdefault(title, {})[place] = str(Comparison(own, text))
        self._used = [self._parts[title] for title in wanted]
        clocks = Counter(part.clock for part in self._used if part.clock)
        self.clock = "; ".join([*list(clocks)[:3], *["…"][: len(clocks) > 3]]) or None
        if len(wanted) == 1 or self.surveyed:
            batches = self._one_by_one(wanted, len(names))
        else:
            batches = self._by_time(
                [_Feeder(title, self._parts[title], own) for title, own in wanted.items()], len(names)
            )
        for batch in batches:
            self._gather()
            if batch.size:
                yield batch
        self._gather()

    def _gather(self) -> None:
        for part in self._used:
            self.tally.absorb(part.tally)
            self.seconds_assumed |= part.seconds_assumed
            self.unordered_time = self.unordered_time or part.unordered_time

    def _one_by_one(self, wanted: dict[str, dict[int, str]], width: int) -> Iterator[Batch]:
        for title, own in wanted.items():
            for batch in self._parts[title].batches(list(own.values())):
                columns, others = dict(zip(own, batch.columns, strict=True)), elsewhere(batch.size)
                yield Batch(batch.t, [columns.get(place, others) for place in range(width)])

    def _by_time(self, feeders: list[_Feeder], width: int) -> Iterator[Batch]:
        feeders = [feeder for feeder in feeders if feeder.rows is not None]
        for feeder in feeders:
            if math.isnan(feeder.first):
                raise ValueError(
                    f"{feeder.title} has no time, so its signals cannot be joined with the others. "
                    "Name its time column with --time, or choose signals that were logged together."
                )
        if self._files:
            _put_on_one_clock(feeders)
        while feeders:
            slowest = min((f for f in feeders if not f.ended), key=lambda f: f.last + f.shift, default=None)
            if slowest is not None:
                slowest.read_on()
                if slowest.ended and self._files:
                    _check_overlap(slowest, feeders)
            # Rows at this very moment wait, since more of them may follow.
            moment = min((f.last + f.shift for f in feeders if not f.ended), default=math.inf)
            yield joined([feeder.before(moment, width) for feeder in feeders]).in_time_order()
            if moment == math.inf:
                return


def one_or_merged(label: str, reading: ReadOptions, parts: dict[str, Source]) -> Source:
    """The parts of one file. A table whose signals have time columns of their own falls into several."""
    split: dict[str, Source] = {}
    for title, part in parts.items():
        tables: Sequence[Source] = [part]
        if isinstance(part, Table) and reading.time is None and not part.live:
            with suppress(ValueError):  # it comes again when the part's signals are listed
                tables = part.by_own_clocks()
        split |= {title if len(tables) == 1 else f"{title}{k + 1}": table for k, table in enumerate(tables)}
    return next(iter(split.values())) if len(split) == 1 else Merged(label, reading, split)


def _has_column(table: Table, name: str) -> bool:
    return bool(signal_names.matches(name, [Signal(column, table.unit(column)) for column in table.first_rows]))


def _put_on_one_clock(feeders: list[_Feeder]) -> None:
    """Files that count from their own start are moved to the calendar, if all of them say when that was."""
    counting = [feeder for feeder in feeders if feeder.first < CALENDAR_TIME]
    if all(feeder.source.epoch for feeder in counting):
        for feeder in counting:
            feeder.shift = feeder.source.epoch or 0.0


def _check_overlap(ended: _Feeder, feeders: list[_Feeder]) -> None:
    for other in feeders:
        if other.first + other.shift > ended.last + ended.shift:
            raise ValueError(
                f"{ended.title} ends at {ended.last + ended.shift:,.1f} s, before {other.title} begins at "
                f"{other.first + other.shift:,.1f} s. Files to merge must share a clock, such as Unix time: "
                "name the column that has it with --time, or give --time-unit."
            )

"""Joins rows: those that share a timestamp, and those that fall into one step of an even grid.

Each stage holds back its last group until a later row closes it, so that the result does not depend on how the rows
were cut into batches.
"""

import msgspec
import numpy as np
from numpy.typing import NDArray

from thetahat.clients.reading.source import Batch, Floats, joined, quiet


def last_reports(reported: NDArray[np.bool_]) -> NDArray[np.intp]:
    """For each row, the last row up to it that has a report, or -1."""
    return np.maximum.accumulate(np.where(reported, np.arange(len(reported)), -1))


def _reduced(batch: Batch, t: Floats, opens: NDArray[np.bool_]) -> Batch:
    """A row per group, with each signal's last report in it. `opens` is true where a row after the first opens one."""
    if opens.all():
        return Batch(t, batch.columns)
    ends = np.append(np.flatnonzero(opens), batch.size - 1)
    starts = np.append(0, ends[:-1] + 1)
    columns = []
    for column in batch.columns:
        last = last_reports(~np.isnan(column))[ends]
        columns.append(np.where(last >= starts, column[last], np.nan))
    return Batch(t[ends], columns)


class Grouping(msgspec.Struct):
    #: The open group: its time, then its values.
    pending: list[float] = []

    def finish(self, signals: int) -> Batch:
        if not self.pending:
            return quiet(signals)
        t, *columns = np.array(self.pending)[:, None]
        self.pending = []
        return Batch(t, columns)

    def _hold_back(self, groups: Batch) -> Batch:
        assert groups.t is not None
        self.pending = [float(column[-1]) for column in (groups.t, *groups.columns)]
        return groups.take(slice(-1))


class SameTime(Grouping):
    """Neighbouring rows with one timestamp are one sample, until a signal is reported again."""

    def push(self, batch: Batch) -> Batch:
        if batch.t is None or not batch.size:
            return batch
        if self.pending:
            batch = joined([self.finish(len(batch.columns)), batch])
        assert batch.t is not None
        groups = _reduced(batch, batch.t, _openings(batch.t, ~np.isnan(batch.columns)))
        return self._hold_back(groups) if any(np.isnan(column[-1]) for column in groups.columns) else groups


def _openings(t: Floats, reported: NDArray[np.bool_]) -> NDArray[np.bool_]:
    opens = (t[1:] != t[:-1]) | (reported[:, 1:] & reported[:, :-1]).any(axis=0)
    if (opens[1:] | opens[:-1]).all():
        return opens
    runs = np.cumsum(np.append(True, opens), dtype=np.int32)
    if all(np.diff(runs[own]).all() for own in reported):
        return opens
    # In a run such as u, y, u, y, each opening decides where the next one is.
    starts = last_reports(np.append(True, opens))
    earlier = np.max([np.where(own[1:], last_reports(own)[:-1], -1) for own in reported], axis=0)
    opened = 0
    for row in np.flatnonzero(earlier >= starts[1:]).tolist():
        if earlier[row] >= opened:
            opens[row], opened = True, row + 1
    return opens


class Grid(Grouping, kw_only=True):
    """A sample every `step` seconds, from the reports nearest to it. Nothing is interpolated."""

    step: float
    origin: float
    #: A longer run of steps without any report is a gap, and gets no samples.
    longest_fill: int

    def push(self, batch: Batch) -> Batch:
        if not batch.size:
            return batch
        if self.pending:
            batch = joined([self.finish(len(batch.columns)), batch])
        assert batch.t is not None
        # Slightly off centre, since signals at a multiple of the grid's rate would sit right on the halfway mark.
        steps = np.floor((batch.t - self.origin) / self.step + 0.513)
        groups = _reduced(batch, steps, steps[1:] != steps[:-1])
        assert groups.t is not None
        strides = np.diff(groups.t, append=groups.t[-1] + 1)
        counts = np.where((strides > 1) & (strides <= self.longest_fill), strides, 1).astype(np.intp)
        places = np.cumsum(counts) - counts
        table = np.full((len(groups.columns), places[-1] + 1), np.nan)
        table[:, places] = groups.columns
        steps = np.repeat(groups.t - places, counts) + np.arange(places[-1] + 1)
        return self._hold_back(Batch(self.origin + steps * self.step, list(table)))

"""Carries a signal's last value over the rows that do not report it, for as long as it can be believed."""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray

from thetahat.clients.reading.source import Floats

REMEMBERED = 6
#: A value is stale after this many of the signal's usual intervals, but never within a second.
STALE_INTERVALS = 5
STALE_SECONDS = 1.0


class Hold(msgspec.Struct):
    value: float = math.nan
    #: Of the last few reports: the time, the row, and whether an output was measured in that row.
    reports: list[list[float]] = msgspec.field(default_factory=lambda: [[math.nan] * REMEMBERED] * 3)

    def apply(
        self, values: Floats, t: Floats, first_row: int, measured: NDArray[np.bool_], stale: float | None, static: bool
    ) -> Floats:
        absent = np.isnan(values)
        if not absent.any():
            self._remember(
                values, self._reports(np.arange(max(len(t) - REMEMBERED, 0), len(t)), t, first_row, measured)
            )
            return values
        present, rows = np.flatnonzero(~absent), np.flatnonzero(absent)
        reports = self._reports(present, t, first_row, measured)
        times, places, with_output = (np.lib.stride_tricks.sliding_window_view(row, REMEMBERED) for row in reports)
        last = np.searchsorted(present, rows)
        age = np.abs(t[rows] - times[last, -1])
        doubtful = age > (STALE_SECONDS if stale is None else stale)
        if stale is None and doubtful.any():
            doubtful[doubtful] = age[doubtful] > STALE_INTERVALS * _usual_interval(times[last[doubtful]])
        if static and stale is None:
            # A signal that comes in every row, beside the output, has missed a reading. A static model pairs the two
            # exactly, so the reading before would make a false pair.
            missed = (np.diff(places) == 1).any(axis=1) & (with_output == 1).any(axis=1)
            doubtful |= missed[last]
        held = values.copy()
        held[rows] = np.where(doubtful, np.nan, np.append(self.value, values[present])[last])
        self._remember(values[present], reports)
        return held

    def _reports(self, rows: NDArray[np.intp], t: Floats, first_row: int, measured: NDArray[np.bool_]) -> Floats:
        return np.concatenate([self.reports, [t[rows], first_row + rows, measured[rows]]], axis=1)

    def _remember(self, values: Floats, reports: Floats) -> None:
        if len(values):
            self.value = float(values[-1])
            self.reports = reports[:, -REMEMBERED:].tolist()


def _usual_interval(times: Floats) -> Floats:
    """The median interval of each row of times; NaN for a signal that has been reported only once."""
    intervals = np.sort(np.abs(np.diff(times)), axis=1)
    return intervals[np.arange(len(times)), np.count_nonzero(~np.isnan(intervals), axis=1) // 2]

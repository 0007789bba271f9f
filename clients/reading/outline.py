"""Each signal's lowest and highest reading in equal runs of rows: enough for a small plot of a source of any length."""

from collections import defaultdict

import numpy as np

from thetahat.clients.reading.source import Batch, Floats, is_elsewhere

RUNS = 128


class Outline:
    """The signals of one sheet, group or topic share their runs."""

    def __init__(self) -> None:
        self._groups: dict[tuple[int, ...], _Runs] = defaultdict(_Runs)

    def add(self, batch: Batch) -> None:
        places = tuple(place for place, column in enumerate(batch.columns) if not is_elsewhere(column))
        if places and batch.size:
            self._groups[places].add([batch.columns[place] for place in places])

    def of(self, place: int) -> dict[str, list[float | None]]:
        """`low` and `high` of the signal at this place. None stands for a run without a reading."""
        return next(runs.of(places.index(place)) for places, runs in self._groups.items() if place in places)


class _Runs:
    def __init__(self) -> None:
        self._rows, self._run_length = 0, 1
        #: (signal, low or −high, run). The highest reading is negated, so that one minimum serves both.
        self._least = np.empty((0, 2, RUNS))

    def add(self, columns: list[Floats]) -> None:
        if not self._rows:
            self._least = np.full((len(columns), 2, RUNS), np.nan)
        first, self._rows = self._rows, self._rows + len(columns[0])
        while self._rows > RUNS * self._run_length:
            merged = np.fmin(self._least[..., ::2], self._least[..., 1::2])
            self._least = np.concatenate([merged, np.full_like(merged, np.nan)], axis=2)
            self._run_length *= 2
        runs, starts = np.unique(np.arange(first, self._rows) // self._run_length, return_index=True)
        for least, column in zip(self._least, columns, strict=True):
            known = np.where(np.isfinite(column), column, np.nan)
            least[:, runs] = np.fmin(least[:, runs], np.fmin.reduceat([known, -known], starts, axis=1))

    def of(self, place: int) -> dict[str, list[float | None]]:
        low, negated = self._least[place, :, : -(-self._rows // self._run_length)]
        return {
            name: [None if np.isnan(value) else value for value in values.tolist()]
            for name, values in (("low", low), ("high", -negated))
        }

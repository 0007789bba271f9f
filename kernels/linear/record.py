"""Archived rows as the fits take them: scaled, evenly spaced, and in stretches without a break."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from thetahat.kernels.models.base import centres_and_scales, or_size
from thetahat.kernels.models.state_space import Scaling
from thetahat.kernels.rows import EXTRAS, LEARN, STEP

# Each has an initial state to be fitted, so only the longest ones count.
_MOST_STRETCHES, _SHORTEST = 12, 8
_LONG_PAUSE = 8


class Stretch(NamedTuple):
    u: np.ndarray
    y: np.ndarray  # NaN where it is not to be learned from


@dataclass
class Record:
    stretches: list[Stretch]
    scaling: Scaling
    _lagged: dict[tuple[int, ...], list[np.ndarray]] = field(default_factory=dict, init=False)
    _counts: dict[int, np.ndarray] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.inputs, self.outputs = len(self.scaling.input_gain), len(self.scaling.output_scale)
        self.moving, self.length = self.scaling.input_gain > 0, sum(len(each.y) for each in self.stretches)
        self.counts = self.counts_from(0)
        self.readings = int(self.counts.sum())

    def counts_from(self, first: int) -> np.ndarray:
        """Of each output's readings, from this row of each stretch on."""
        if first not in self._counts:
            counts = (np.count_nonzero(y[first:] == y[first:], axis=0) for _, y in self.stretches)
            self._counts[first] = sum(counts, np.zeros(self.outputs, int))
        return self._counts[first]

    def lagged(self, lags: tuple[int, ...]) -> list[np.ndarray]:
        """For each stretch, the inputs so many samples late, and a column of ones. Before it, they stood still."""
        if lags not in self._lagged:
            self._lagged[lags] = [np.ones((len(u), self.inputs + 1)) for u, _ in self.stretches]
            for (u, _), v in zip(self.stretches, self._lagged[lags], strict=True):
                for i, lag in enumerate(lags):
                    v[:lag, i], v[lag:, i] = u[0, i], u[: max(len(u) - lag, 0), i]
        return self._lagged[lags]

    def head(self, length: int) -> "Record":
        """The same, with no readings after the first so many rows."""
        ends = length - np.cumsum([0, *(len(y) for _, y in self.stretches)])
        stretches = [
            Stretch(u, np.where(np.arange(len(y))[:, None] < end, y, np.nan))
            for (u, y), end in zip(self.stretches, ends, strict=False)
        ]
        return replace(self, stretches=stretches)


def _on_grid(rows: np.ndarray, period: float) -> np.ndarray:
    """A row for each of the model's steps, as the clock's `substeps` takes them. Those in between have no outputs."""
    periods = np.minimum(np.abs(rows[1:, STEP]) / period, 16.0)
    ticks = np.r_[0, np.cumsum(np.where(np.abs(periods - 1) < 0.25, 1.0, periods)) + 0.5].astype(int)
    latest = np.searchsorted(ticks, np.arange(ticks[-1] + 1), side="right") - 1
    even = rows[latest]
    even[ticks[latest] != np.arange(len(even)), LEARN] = 0.0
    return even


def record_of(
    rows: np.ndarray, columns: np.ndarray, inputs: int, period: float, scaling: Scaling | None = None
) -> Record:
    """`columns` are those of the model's inputs, among so many."""
    runs = []
    for start, stop in pairwise([0, *np.flatnonzero(rows[1:, STEP] < 0) + 1, len(rows)]):
        learned = start + np.flatnonzero(rows[start:stop, LEARN])
        runs += [run for run in np.split(learned, np.flatnonzero(np.diff(learned) > _LONG_PAUSE) + 1) if run.size]
    longest = sorted(sorted(runs, key=len)[-_MOST_STRETCHES:], key=lambda run: run[0])
    grids = [_on_grid(rows[run[0] : run[-1] + 1], period) for run in longest if len(run) >= _SHORTEST]
    joined = np.concatenate([rows[:0], *grids])
    u, y = joined[:, columns], np.where(joined[:, [LEARN]] != 0, joined[:, inputs:-EXTRAS], np.nan)
    if scaling is None:
        (input_centre, spread), (output_centre, scale) = centres_and_scales(u), centres_and_scales(y)
        # An input that has not moved is left out until it does.
        gain = np.where(spread > 1e-60, 1 / or_size(spread, input_centre), 0.0)
        scaling = Scaling(input_centre, gain, output_centre, or_size(scale, output_centre))
    u = np.ascontiguousarray((u - scaling.input_centre) * scaling.input_gain)
    y = np.ascontiguousarray((y - scaling.output_centre) / scaling.output_scale)
    ends = np.cumsum([0, *map(len, grids)])
    return Record([Stretch(u[start:stop], y[start:stop]) for start, stop in pairwise(ends)], scaling)

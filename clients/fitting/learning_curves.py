"""What a fit looked like as it went, in a bounded number of points however long the files are."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.clients.reading.source import Floats
from thetahat.kernels.spec import Spec

if TYPE_CHECKING:
    from thetahat.kernels.estimator import Estimator

POINTS = 4000
SNAPSHOTS = 400
MAX_PARAMETERS = 24


class Snapshot(NamedTuple):
    sample: int
    #: The value and the std of each parameter, quantity and unmeasured state.
    parameters: dict[str, tuple[float, float]]


def thinned(table: Floats, width: float) -> Floats:
    """Rows of (x, values…). Of each stretch of x keeps the rows where a column is least or greatest, so spikes stay."""
    if width <= 1 or not len(table):
        return table
    stretch = table[:, 0] // width
    starts = np.flatnonzero(np.diff(stretch, prepend=-1))
    lengths = np.diff(starts, append=len(table))
    keep = np.zeros(len(table), dtype=bool)
    for column in table[:, 1:].T:
        for extreme in (np.fmin, np.fmax):
            hits = np.flatnonzero(column == np.repeat(extreme.reduceat(column, starts), lengths))
            keep[hits[np.diff(stretch[hits], prepend=-1) != 0]] = True
    return table[keep]


class LearningCurves:
    def __init__(self, spec: Spec) -> None:
        self._inputs = len(spec.inputs)
        self._parts: list[list[Floats]] = [[] for _ in spec.outputs]
        self.snapshots: list[Snapshot] = []
        #: Samples between snapshots. It doubles as the fit goes on.
        self.stride = 4

    def add(self, estimator: "Estimator", rows: Floats, predictions: Floats) -> None:
        samples = np.arange(estimator.samples - len(rows), estimator.samples)
        for output, parts in enumerate(self._parts):
            measured, predicted = rows[:, self._inputs + output], predictions[:, output]
            table = np.column_stack([samples, measured, predicted, measured - predicted])
            parts.append(thinned(table[np.isfinite(measured)], self._width))
        shown = len(estimator.parameter_names) <= MAX_PARAMETERS
        names, values, stds = estimator.values_and_stds()
        pairs = zip(values.tolist(), stds.tolist(), strict=True)
        self.snapshots.append(Snapshot(estimator.samples, dict(zip(names, pairs, strict=True)) if shown else {}))
        for name, state in estimator.estimate().states.items() if shown else ():
            if name not in estimator.spec.outputs:
                self.snapshots[-1].parameters[name] = (state.value, np.nan if state.std is None else state.std)
        if len(self.snapshots) > SNAPSHOTS:
            self.snapshots, self.stride = self.snapshots[::2], 2 * self.stride
            self._parts = [[thinned(np.concatenate(parts), self._width)] for parts in self._parts]

    @property
    def _width(self) -> float:
        return self.stride * SNAPSHOTS * 4 / POINTS if self.stride * SNAPSHOTS > POINTS else 1

    def trace(self, output: int) -> Floats:
        """Rows of sample, measured, predicted and their difference."""
        return np.concatenate(self._parts[output])

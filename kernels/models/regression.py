"""ŷ = θᵀu + offset, for each output.

The offset comes first in the kernels' θ. Eliminating it first centres the other regressors, and gives it, rather than
an input that never moves, the constant part of y.
"""

from typing import Any, cast

import numpy as np

from thetahat.kernels.expressions.compiler import Tape
from thetahat.kernels.models.base import Model, centres_and_scales, or_size
from thetahat.kernels.native import dot, inline, lanes
from thetahat.kernels.native.lanes import group_of
from thetahat.kernels.screening.history import lagged
from thetahat.kernels.spec import RegressionSpec, Spec
from thetahat.kernels.state import State

# A prior this many times wider than the data suggest has no say.
WIDE_PRIOR = 30.0


def coefficient_sizes(u: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The gain at which each input would explain the one output y; y's scale; and how large the offset may be."""
    (u_centres, u_scales), (y_centre, y_scale) = centres_and_scales(u), centres_and_scales(y[:, None])
    scale = float(or_size(y_scale, y_centre)[0])
    gains = scale / or_size(u_scales, u_centres)
    return gains, scale, scale + abs(y_centre[0]) + np.abs(u_centres) @ gains


class RegressionModel(Model):
    parts = ("regression",)
    linear = True

    def __init__(self, spec: Spec, tape: Tape) -> None:
        super().__init__(spec, tape)
        regression = cast(RegressionSpec, spec.model)
        self.offset = int(regression.offset)
        self.row = len(self.inputs) + self.offset
        self.size = self.row * len(spec.outputs)
        if self.offset and "offset" in self.inputs:
            raise ValueError("an input is named 'offset', like the model's own; rename it, or set offset = false")
        self.describe(regression.parameters)

    @property
    def names(self) -> list[str]:
        names, outputs = self.inputs + ["offset"] * self.offset, self.spec.outputs
        return names if len(outputs) == 1 else [f"{output}.{name}" for output in outputs for name in names]

    @property
    def places(self) -> np.ndarray:
        return np.roll(np.arange(self.size).reshape(len(self.spec.outputs), self.row), -self.offset, axis=1).ravel()

    def configure(self, s: State) -> None:
        s.regression.offset, s.direct = self.offset, True

    def sizes_in(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A change in each parameter that matters, and a prior std that has no say."""
        (u, y), unit, prior_std = self.signals_of(rows), np.empty(self.size), np.empty(self.size)
        for j in range(y.shape[1]):
            gains, scale, reach = coefficient_sizes(u, y[:, j])
            own = slice(j * self.row, (j + 1) * self.row)
            unit[own] = [*[reach] * self.offset, *gains]
            prior_std[own] = WIDE_PRIOR * unit[own] * (1 if self.offset else reach / scale)
        return unit, prior_std

    def build(self, s: State, rows: np.ndarray, variant: Any) -> None:
        s.unit[:], s.prior_std[:] = self.sizes_in(rows)


@inline
def observe(s: State, predicts: bool) -> None:
    u, offset, width = lagged(s.history, 0), s.regression.offset, s.history.width
    for j in range(s.outputs):
        start = j * (width + offset)
        regressors, previous = s.D[j][start:], 1.0
        for g in range(width >> 2):
            a, b, c, d = u[4 * g], u[4 * g + 1], u[4 * g + 2], u[4 * g + 3]
            lanes(regressors)[g], previous = group_of(previous, a, b, c) if offset else group_of(a, b, c, d), d
        # The last group may spill zeros, but only where this output has none of its own parameters.
        last, left = u[width & ~3 :], width & 3
        a, b, c = last[0] if left > 0 else 0.0, last[1] if left > 1 else 0.0, last[2] if left > 2 else 0.0
        lanes(regressors)[width >> 2] = group_of(previous, a, b, c) if offset else group_of(a, b, c, 0.0)
        if predicts:
            s.prediction[j] = dot(s.D[j], s.theta, s.groups)
        for i in range(width + offset if s.guards.constrained else 0):
            regressors[i] *= s.free[start + i]

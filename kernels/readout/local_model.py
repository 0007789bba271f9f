"""The linear model that holds near an operating point, and how it changes with θ.

    x(k) = A x(k − 1) + B w(k)        y(k) = C x(k − 1) + D w(k)        M = [A B; C D]

w has an entry for each tap: an input at one of the lags that the model reads. So a dead time costs no states.
"""

from functools import cached_property

import numpy as np

from thetahat.kernels.readout.lags import lags_of, observed_with_lags, with_lags
from thetahat.kernels.readout.operating_point import steady_shift, typical_point
from thetahat.kernels.readout.stepping import Stepper, state_sizes
from thetahat.kernels.reports import OperatingPoint

_MOST_DERIVATIVES = 20_000_000
# A tap this much weaker than its input's strongest is rounding.
_FAINT = 1e-7


class LocalModel:
    """At the model's inputs `u` and the state `x`. What is not given is typical, and x is then a steady state."""

    def __init__(self, stepper: Stepper, u: np.ndarray | None = None, x: np.ndarray | None = None) -> None:
        self.stepper, self.dt, self._follows_theta = stepper, stepper.dt, x is None
        if u is None or x is None:
            u, typical = typical_point(stepper, u)
            x = typical if x is None else x
        self.u, self.x, self.outputs = u, x, stepper.live.outputs
        self._inputs, self.input_sizes = stepper.held(u), stepper.sizes(u)
        self._step, self.taps = stepper.step(x, self._inputs), stepper.taps(x, u)
        self.sources, self.lags = np.reshape(self.taps, (-1, 2)).astype(int).T
        self._tap_sizes, self._found_lags = self.input_sizes[self.sources], lags_of(stepper, self.taps)
        # The model's own states come first, and its lags' behind them.
        self._own = np.c_[self._step.by_x, self._by_taps(advances=True)]
        self.state_names = stepper.assembly.model.state_names + [lag.name for lag in self._found_lags]
        self.states, self.matrix = (
            len(self.state_names),
            with_lags(stepper, self._found_lags, self._own[..., None])[..., 0],
        )
        n, own = self.states, self.sources[:, None] == np.arange(len(u))
        self.A, self.B, self.C, self.D = (part for rows in np.split(self.matrix, [n]) for part in np.hsplit(rows, [n]))
        pushes = np.c_[self.B @ own * self.input_sizes, self.B * self._tap_sizes]
        self.state_sizes = state_sizes(
            np.pad(np.maximum(np.abs(x), np.abs(stepper.live.x)), (0, n - len(x))), self.A, pushes
        )

    def _by_taps(self, advances: bool) -> np.ndarray:
        columns = [
            self.stepper.slope(self.x, self._inputs, (lag, source), size, advances).value
            for (source, lag), size in zip(self.taps, self._tap_sizes, strict=True)
        ]
        return np.reshape(columns, (len(columns), len(self.x) + self.outputs)).T

    @cached_property
    def observed(self) -> np.ndarray:
        """The derivatives of y(k) by x(k), and then by the taps that reach it past the state."""
        own = np.c_[self.stepper.step(self.x, self._inputs, advances=False).by_x, self._by_taps(advances=False)]
        return observed_with_lags(self.stepper, self._found_lags, own[len(self.x) :])

    @property
    def state(self) -> list[float]:
        """x, and then what the lags hold."""
        signals = [*self.point.inputs.values(), *self.point.outputs.values()]
        return self.x.tolist() + [signals[lag.signal] for lag in self._found_lags]

    @cached_property
    def acting(self) -> np.ndarray:
        """Which taps have an effect at this θ. Others would have one if a delay were a little different."""
        effects = np.abs(self.matrix[:, self.states :])
        strongest = np.zeros((len(self.u), len(effects)))
        np.maximum.at(strongest, self.sources, effects.T)
        return np.asarray((effects > _FAINT * strongest[self.sources].T).any(axis=0))

    @cached_property
    def point(self) -> OperatingPoint:
        model, n = self.stepper.assembly.model, len(self.x)
        y = self.stepper.step(self.x, self._inputs, advances=False).value[n:]
        pace = np.abs(self._own - np.eye(*self._own.shape))[:n] @ np.r_[self.state_sizes[:n], self._tap_sizes]
        return OperatingPoint(
            inputs=dict(zip(model.inputs, self.u.tolist(), strict=True)),
            outputs=dict(zip(model.spec.outputs, y.tolist(), strict=True)),
            x=self.x.tolist(),
            steady=bool((np.abs(self._step.value[:n] - self.x) <= 1e-5 * pace + 1e-12 * np.abs(self.x)).all()),
        )

    @cached_property
    def derivatives(self) -> np.ndarray:
        """∂M/∂θ, with θ's index last. A steady state moves with θ, or a mere shift of hidden states would count."""
        n, d = len(self.x), self._step.by_theta.shape[1]
        if self.matrix.size * d > _MOST_DERIVATIVES:
            raise ValueError(
                f"the error bands need {self.matrix.size * d:,} derivatives; the limit is {_MOST_DERIVATIVES:,}"
            )
        shift = steady_shift(self._own[:n, :n], self._step.by_theta[:n], self.state_sizes[:n]) * self._follows_theta
        places: list[int | tuple] = [*range(n), *((lag, source) for source, lag in self.taps)]
        result = np.repeat(self._own[..., None], 1 + d, axis=2)
        for column, (at, size) in enumerate(zip(places, np.r_[self.state_sizes[:n], self._tap_sizes], strict=True)):
            slope = self.stepper.slope(self.x, self._inputs, at, size)
            result[:, column, 1:] = slope.by_theta + slope.by_x @ shift
        return np.ascontiguousarray(with_lags(self.stepper, self._found_lags, result)[..., 1:])

    def from_states(self, omega: np.ndarray) -> np.ndarray:
        """(zI − A)⁻¹ at these radians a sample. z lies a hair outside the circle, to miss an integrator's pole."""
        return np.linalg.inv(np.exp(1j * omega + 1e-13)[:, None, None] * np.eye(self.states) - self.A)

    def at_taps(self, omega: np.ndarray) -> np.ndarray:
        """What each tap makes of a wave on its input: (N, taps)."""
        return np.exp(-1j * omega[:, None] * self.lags)

    def by_input(self, of_taps: np.ndarray, axis: int) -> np.ndarray:
        """Adds up each input's taps."""
        of_taps = np.moveaxis(of_taps, axis, 0)
        total = np.zeros((len(self.u), *of_taps.shape[1:]), of_taps.dtype)
        np.add.at(total, self.sources, of_taps)
        return np.moveaxis(total, 0, axis)

    def transfer(self, omega: np.ndarray) -> np.ndarray:
        """G(exp(iω)): (N, p, K)."""
        return self.by_input((self.C @ self.from_states(omega) @ self.B + self.D) * self.at_taps(omega)[:, None], 2)

    def transfer_derivatives(self, omega: np.ndarray) -> np.ndarray:
        """∂G/∂θ = [C (zI − A)⁻¹, I] ∂M/∂θ [(zI − A)⁻¹ B w; w]: (N, p, K, d)."""
        n, inverse, waves = self.states, self.from_states(omega), self.at_taps(omega)
        left = np.concatenate([self.C @ inverse, np.tile(np.eye(self.outputs), (len(omega), 1, 1))], axis=2)
        seen = np.tensordot(left.real, self.derivatives, 1) + 1j * np.tensordot(left.imag, self.derivatives, 1)
        states = self.by_input(inverse @ self.B * waves[:, None], 2)
        return states.mT[:, None] @ seen[:, :, :n] + self.by_input(seen[:, :, n:] * waves[:, None, :, None], 2)

"""Adam's associated ODE (Wigren, Zhang and Mattsson, equations 13 and 14), with expectations as averages over a record.

    standard     dθ/dτ = −E[g] / (√E[g²] + ϵ)          g = −ψ ε, with θ held still
    sign-sign    dθ/dτ = −E[sign g]                    τ = Σ α

The averages come from the loop that learns, run with a step of zero.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import solve_ivp

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.engine.loop import Task, perform, run
from thetahat.kernels.spec import AdamSpec, Spec


class Averages(NamedTuple):
    """Means over the record at one θ."""

    loss: float  # ½ E[εᵀε]
    gradient: np.ndarray  # E[g]
    direction: np.ndarray  # dθ/dτ
    asymmetry: np.ndarray  # |E[sign(g − E[g])]|, which sign-sign needs to be 0


class AssociatedOde:
    """Of a `literal` spec under `adam`, on one long record. Its first `settle` samples only let the state settle."""

    def __init__(self, spec: Spec | Mapping[str, Any], u: ArrayLike, y: ArrayLike, settle: int = 0) -> None:
        spec = Spec.from_fields(spec)
        if not (spec.literal and isinstance(spec.learner, AdamSpec)):
            raise ValueError("the associated ODE is that of the published recursion: it needs literal = true and adam")
        self._adam, self._settle = spec.learner, settle
        self._y = np.reshape(np.asarray(y, np.float64), (-1, len(spec.outputs)))
        count = len(self._y)
        if not 0 <= settle < count:
            raise ValueError(f"settle must leave some of the {count} samples to average; got {settle}")
        inputs = np.reshape(u, (count, len(spec.inputs)))
        self._rows = np.ascontiguousarray(np.c_[inputs, self._y, np.full(count, np.nan), np.arange(count) >= settle])
        # Only under sign-sign does the loop keep the averages.
        signs = self._adam.model_copy(update={"beta1": 0.0, "beta2": 0.0})
        assembly = Assembly(spec.model_copy(update={"learner": signs, "diagnostics": True}))
        self._places, self._start = assembly.places, (s := assembly.new_state())
        perform(s.handle, Task.START)
        s.adam.alpha, s.symmetry.memory, s.gram.active, s.gram.with_target = 0.0, np.inf, False, False

    def at(self, theta: ArrayLike) -> Averages:
        """The loss, its gradient, dθ/dτ and the asymmetry, with θ held at `theta`."""
        s, predictions = self._start.copy(), np.empty_like(self._y)
        s.theta[self._places] = theta
        run(s.handle, self._rows, predictions)
        if s.guards.diverged:
            raise ValueError(f"the model diverges at θ = {np.asarray(theta)}, so it has no averages there")
        averages, unit = s.symmetry, s.unit
        if self._adam.beta1 == self._adam.beta2 == 0:
            direction = -unit * averages.sign
        else:
            size = np.sqrt(averages.square) + self._adam.epsilon / unit
            direction = -unit * averages.mean / np.where(size > 0, size, np.inf)
        loss = 0.5 * np.nanmean((self._y - predictions)[self._settle :] ** 2, axis=0).sum()
        return Averages(loss, *(each[self._places] for each in (averages.mean, direction, np.abs(averages.balance))))

    def path(self, theta: ArrayLike, tau: ArrayLike) -> np.ndarray:
        """θ at each of the rising times `tau`, from `theta` at the first."""
        times = np.asarray(tau, np.float64)
        solution = solve_ivp(
            lambda _, point: self.at(point).direction, times[[0, -1]], theta, "RK23", times, rtol=1e-3, atol=1e-4
        )
        return solution.y.T

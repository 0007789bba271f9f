"""The noise, and the doubt about θ, as matrices."""

from typing import Self

import numpy as np

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.state import State

# Of a variance, as in monitors/verdicts.py.
_MARGIN = 1.15


class ParameterSpread:
    """Turns derivatives by the kernels' θ into variances. `s` must have been assessed."""

    def __init__(self, assembly: Assembly, s: State) -> None:
        covariance = assembly.learner.covariance(s)
        self.known = covariance is not None
        if covariance is not None:
            self._covariance = covariance * np.outer(s.free, s.free)
            # A parameter that nothing is known of is wrong by any amount, but only where it has an effect.
            self._reported = np.nan_to_num(s.verdicts.std, nan=1e30, posinf=1e30).clip(max=1e30) ** 2
            self._unseen = self._covariance.diagonal() <= 0

    def for_bands(self, s: State) -> Self:
        """Without the margin that each std has for an unknown process noise, with which 95% bands hold over 99%."""
        if self.known and s.noise.joint:
            self._reported /= _MARGIN
        return self

    def variance(self, derivatives: np.ndarray) -> np.ndarray:
        """Of the quantities whose derivatives run along the last axis.

        The reported stds are wider than the learner's, each by its own factor. Their mean is applied to the whole:
        scaling each parameter alone would undo the cancelling of errors that are known to go together.
        """
        squares, reported = derivatives**2, self._reported
        own = squares @ self._covariance.diagonal()
        factor = squares @ (reported * ~self._unseen) / np.where(own > 0, own, 1.0)
        joint = np.sum(derivatives @ self._covariance * derivatives, axis=-1)
        return np.maximum(joint, 0.0) * factor + squares @ (reported * self._unseen)


def channel_covariances(s: State) -> np.ndarray:
    """σ² g gᵀ for each channel of process noise."""
    noise = s.noise
    directions = noise.direction * np.sqrt(noise.level[noise.owner.clip(max=s.outputs - 1), None])
    return directions[:, :, None] * directions[:, None, :]


def noise_covariances(s: State, step: float, A: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Q, for a step of so many seconds that has this A, and the diagonal of R."""
    if not s.observer.active:
        return np.zeros((s.states, s.states)), s.noise.level.copy()
    periods = step / (s.period or s.clock.usual) if s.stretches else 1.0
    process = np.tensordot(s.noise.ratio * periods, channel_covariances(s), 1) + np.diag(s.noise.intensity * step)
    process += np.diag(s.noise.stationary * (1 - A.diagonal()[: s.states] ** 2))
    return process, s.noise.measured * s.noise.level

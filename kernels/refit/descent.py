"""Levenberg-Marquardt steps on the error of a free run.

A filter's last θ leans toward the samples that it saw last. These steps weigh all rows alike:

    cost = Σ ε²/σ² + Σ ((θᵢ − θ⁰ᵢ)/stdᵢ)²        (ΨᵀΨ/σ² + (1 + λ) diag(std⁻²)) Δθ = −½ ∇cost

σ² is each output's mean squared error, times the number of samples over which its errors stay alike. θ⁰ is the
first guess, so that the prior is the one that the filter started from.
"""

import math

import numpy as np

from thetahat.kernels.models.batch import products, solve_positive
from thetahat.kernels.refit.replay import FreeRuns, replay
from thetahat.kernels.state import State

FIRST_DAMPING = 100.0
_CHUNK = 2048
# Rows of Ψ that go into the curvature, for each parameter. The gradient takes them all.
_ROWS_PER_PARAMETER = 16
_TRIES = 3


def persistence(errors: np.ndarray) -> float:
    """For how many samples the errors stay alike: N errors say as much as N/persistence independent ones."""
    length = max(min(len(errors) // 16, 64), 1)
    means = errors[: len(errors) // length * length].reshape(-1, length, errors.shape[1]).mean(axis=1)
    return max(length * float(np.mean((means**2).mean(axis=0) / ((errors**2).mean(axis=0) + 1e-300))), 1.0)


def _linearise(s: State, test: FreeRuns) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The errors, and for each output Ψᵀε and ΨᵀΨ."""
    p, d, s.tracing = s.outputs, s.parameters, True
    stride = min(max(len(test.scored) // (_ROWS_PER_PARAMETER * d), 1), 7)
    errors, gradients, curvatures = np.empty((len(test.scored), p)), np.zeros((p, d)), np.zeros((p, d, d))
    for start in range(0, len(test.rows), _CHUNK):
        out = replay(s, test.rows[start : start + _CHUNK])
        part = slice(*np.searchsorted(test.scored, (start, start + _CHUNK)))
        places, known = test.scored[part] - start, test.known[part]
        errors[part] = np.where(known, out[places, :p] - test.targets[part], 0.0) / test.scales
        spread, psi = np.zeros((len(out), p)), out[:, p:].reshape(len(out), p, -1)[:, :, :d]
        spread[places] = errors[part]
        for j, scale in enumerate(test.scales):
            gradients[j] += np.einsum("k,ki->i", spread[:, j], psi[:, j]) / scale
            curvatures[j] += products(psi[places[known[:, j]][::stride], j]) * (stride / scale**2)
    return errors, gradients, curvatures


def descend(model: State, guess: np.ndarray, stds: np.ndarray, test: FreeRuns, damping: float) -> tuple[float, float]:
    """Move a frozen model's θ by one step, if one helps, and return the next damping and the share of cost saved."""
    theta = model.theta

    def at(point: np.ndarray) -> State:
        s = model.copy()
        s.theta[:] = point
        return s

    with np.errstate(all="ignore"):
        errors, gradients, curvatures = _linearise(at(theta), test)
        weights = 1 / ((errors**2).mean(axis=0) * persistence(errors) + 1e-14)

        def cost(errors: np.ndarray, point: np.ndarray) -> float:
            return float(np.einsum("kj,kj,j", errors, errors, weights) + (((point - guess) / stds) ** 2).sum())

        before, slope = cost(errors, theta), np.einsum("j,ji", weights, gradients) * stds + (theta - guess) / stds
        curvature = np.einsum("j,jik", weights, curvatures) * np.outer(stds, stds)
        for _ in range(_TRIES):
            step = -slope
            solve_positive(curvature + (1 + damping) * np.eye(len(theta)), step)
            point = theta + stds * step
            if math.isfinite(step.sum()) and (after := cost(test.errors(at(point)), point)) < before:
                theta[:] = point
                return damping / 4, 1 - after / before
            damping = min(8 * damping + 1, 1e15)
    return damping, 0.0

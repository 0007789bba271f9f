"""From a batch fit to a filter that goes on with it."""

from dataclasses import replace
from typing import cast

import numpy as np

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.engine.copies import carry, started
from thetahat.kernels.filter.noise import guess_levels
from thetahat.kernels.learners.guards import take_as_sound
from thetahat.kernels.learners.kalman import set_covariance
from thetahat.kernels.linear.prediction_error import Fit, System
from thetahat.kernels.linear.reduction import with_noise
from thetahat.kernels.models.batch import products
from thetahat.kernels.models.curves import KNOTS, WEIGHT_STD
from thetahat.kernels.models.state_space import Installation, StateSpaceModel
from thetahat.kernels.refit.descent import persistence
from thetahat.kernels.refit.replay import replay
from thetahat.kernels.state import State

_STILL = 1e-15  # a std that holds a parameter
# What a parameter may move by after a guard, in its stds.
_REOPENED = 10.0
_NOISE_STD, _LEEWAY = 0.1, 0.05


def whitening(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """T such that T x has unit covariance, with the plant's and the noise's states apart; and the plant's mean."""
    system = fit.system
    states = np.concatenate([trace[fit.skipped :, : system.order] for trace in fit.traces]).clip(-1e50, 1e50)
    mean, transform = states.mean(axis=0), np.zeros((system.order,) * 2)
    covariance = products(states - mean) / len(states)
    for own in (slice(system.split), slice(system.split, None)):
        block = covariance[own, own]
        transform[own, own] = np.linalg.inv(np.linalg.cholesky(block + np.diag(1e-6 * block.diagonal() + 1e-16)))
    return transform, mean * (np.arange(system.order) < system.split)


def transformed(matrix: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """[[A B K], [C D 0]], or a stack of them, for the states T x."""
    n, matrix = len(transform), matrix.copy()
    matrix[..., :n, :] = transform @ matrix[..., :n, :]
    matrix[..., :n] = matrix[..., :n] @ np.linalg.inv(transform)
    return matrix


def centred(system: System, mean: np.ndarray) -> System:
    """For the states x − mean. A step in A would otherwise shift the output by far more than it moves the poles."""
    system, n = replace(system, matrix=system.matrix.copy()), system.order
    system.matrix[:, n + len(system.lags)] += (system.matrix[:, :n] - np.eye(len(system.matrix), n)) @ mean
    return system


def inverse(curvature: np.ndarray, rank: int) -> np.ndarray:
    """Within the directions that change the model. One that the data do not show gets a large variance."""
    sizes = np.sqrt(np.maximum(curvature.diagonal(), 1e-12))
    values, vectors = np.linalg.eigh(curvature / np.outer(sizes, sizes))
    kept = vectors[:, -rank:] / sizes[:, None]
    return kept / np.maximum(values[-rank:], 1e-12) @ kept.T


def _with_remembered_errors(fit: Fit) -> System:
    """A fit to the free run predicts far better once each output's error is carried on, as by a first-order noise."""
    errors, (A, B, _, C, _) = np.concatenate(fit.innovations), fit.system.parts
    poles = ((errors[1:] * errors[:-1]).sum(axis=0) / ((errors**2).sum(axis=0) + 1e-300)).clip(-0.9, 0.998)
    system = with_noise(fit.system, A, B, C, poles, poles)
    return replace(system, matrix=transformed(system.matrix, np.diag(np.r_[np.ones(len(A)), fit.variances**-0.5])))


def installation(fit: Fit, simulates: bool) -> Installation:
    """Of a `LinearModel`. The filter would spoil a fit that `simulates`, and so moves only its noise."""
    record, (transform, mean) = fit.record, whitening(fit)
    system = replace(fit.system, matrix=transformed(centred(fit.system, mean).matrix, transform))
    fit, m, p = Fit(record, system, (fit.starts - mean) @ transform.T, fit.variances), record.inputs, record.outputs
    rank = replace(system, curves={}).freedom(record.moving) + KNOTS * len(system.curves)
    known, start, fitted = inverse(fit.marginal(), rank), np.zeros(system.order), fit.free
    # A curve's slope can be traded for the plant's gain, which only the prior prevents. That valley is bent, and a
    # filter that moved along its tangent would spoil the model. So what the prior alone fixes is all but held.
    by_prior = known[:, int(fitted.sum()) :] / WEIGHT_STD
    known, stds = known - (1 - _LEEWAY**2) * by_prior @ by_prior.T, np.zeros(fitted.shape)
    if simulates:
        plant, system = system.order, _with_remembered_errors(fit)
        known, start = known * persistence(np.concatenate(fit.innovations)), np.r_[start, np.zeros(p)]
        fitted = np.insert(np.insert(fitted, [plant] * p, False, axis=0), [plant] * p, False, axis=1)
        stds = np.zeros(fitted.shape)
        stds[plant : plant + p, -2 * p : -p] = np.diag(_NOISE_STD / np.sqrt(fit.variances))
    n, C, signals = system.order, system.parts[3], range(m + p) if system.curves else ()
    curves = np.array([system.curves.get(signal, np.zeros(KNOTS)) for signal in signals])
    bent = np.repeat([signal in system.curves for signal in signals], KNOTS)

    def as_theta(entries: np.ndarray, of_curves: np.ndarray) -> np.ndarray:
        return np.r_[entries[:n, n:].ravel(), entries[n:, : -2 * p].ravel(), of_curves.ravel()]

    stds, places = as_theta(stds, 0.0 * bent), np.flatnonzero(as_theta(fitted, bent))
    covariance = np.diag(np.maximum(stds, _STILL) ** 2)
    covariance[np.ix_(places, places)] += known
    # The noise's poles stay where they are. Near 1, a small step would make a free run explode.
    poles = np.zeros(fitted.shape, bool)
    poles[system.split : n, -p:] = True
    held = as_theta(poles, 0 * bent).astype(bool)
    covariance[held], covariance[:, held] = 0.0, 0.0
    covariance[held, held] = _STILL**2
    together = (np.arange(n) < system.split)[:, None] == (np.arange(n) < system.split)
    return Installation(
        system.matrix,
        system.split,
        system.lags,
        as_theta(np.c_[system.matrix, np.zeros((n + p, p))], curves),
        np.r_[np.ones(n * (m + 1 + p)), (together[:, None] * C).ravel(), np.ones(p * (n + m + 1))],
        start,
        record.scaling,
        covariance,
        fit.variances,
        1.0 * (stds > 0 if simulates else as_theta(fitted & ~poles, bent)),
    )


def start_filter(assembly: Assembly, s: State, live: State, fit: Installation, rows: np.ndarray, period: float) -> None:
    """Make the new state `s` a filter of this fit that has just seen these rows of the stream that `live` is in."""
    carry(live, s, ("clock", "signals"))
    s.period, s.built = period, True
    cast(StateSpaceModel, assembly.model).take(s, fit)
    guess_levels(s.noise, fit.variances * fit.scaling.output_scale**2)
    stds = np.sqrt(fit.covariance.diagonal())
    # The fit has had these rows already, so θ stands still while they set the state and its sensitivity.
    s.prior_std[:] = _STILL * np.maximum(stds, _STILL)
    take_as_sound(started(s))
    replay(s, rows)
    s.theta, s.prior_std[:] = fit.theta, _REOPENED * stds
    s.unit[:] = s.prior_std
    set_covariance(s, fit.covariance)


def is_finite(fit: Installation) -> bool:
    return all(np.abs(each).max(initial=0.0) < 1e50 for each in (fit.matrix, fit.covariance, fit.weights, fit.start))

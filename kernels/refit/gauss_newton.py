"""The most likely θ under one hypothesis, by Levenberg-Marquardt steps within bounds, and its error bars."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from thetahat.kernels.refit.likelihood import STRETCHES, Hypothesis, Likelihood, Score, Work

# The prior is Student's t with this many degrees of freedom, so that the data can overrule a guess that is far off.
_FREEDOM = 4.0
# In units of the cost. A step that promises less is taken unseen, and ends the fit.
_CLOSE_ENOUGH = 1.0
_MOST_LOG_STEP = 2.0


class Prior(NamedTuple):
    centre: np.ndarray
    std: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    keeps_sign: np.ndarray  # these move by factors

    def cost(self, theta: np.ndarray) -> float:
        return float((_FREEDOM + 1) * np.log1p(((theta - self.centre) / self.std) ** 2 / _FREEDOM).sum())

    def precision(self, theta: np.ndarray) -> np.ndarray:
        return (_FREEDOM + 1) / (_FREEDOM * self.std**2 + (theta - self.centre) ** 2)


class Fit(NamedTuple):
    hypothesis: Hypothesis
    score: Score
    cost: float  # with the prior's
    hessian: np.ndarray  # half the cost's, over all terms on offer
    descent: np.ndarray  # minus half its gradient
    covariance: np.ndarray  # with zeros for what is not free

    @property
    def free(self) -> list[int]:
        return sorted(self.hypothesis.free)

    def widening(self, prior: Prior, inflation: float) -> np.ndarray:
        """What θ's variances gain if the rows count for so many times less, and the prior as before."""
        known = np.diag(prior.precision(self.hypothesis.theta))
        wider = _covariance(known + (self.hessian - known) / inflation, self.hypothesis.free)
        return np.maximum(np.diag(wider - self.covariance), 0.0)

    def jackknife(self, count: int = STRETCHES) -> np.ndarray:
        """θ's variances by how far it moves, to first order, when each of so many stretches is left out in turn."""
        free, result = np.array(self.free, int), np.zeros(len(self.descent))
        products = self.score.products.reshape(count, -1, *self.score.products.shape[1:]).sum(axis=1)
        rest = inverse(self.hessian[free[:, None], free] - products[:, free[:, None], free])
        pulls = products[:, free, -1]
        result[free] = (count - 1) * np.einsum("bik,bk->bi", rest, pulls).var(axis=0)
        return result

    def slow_jackknife(self) -> np.ndarray:
        """For a free run, whose errors outlast a stretch."""
        return np.maximum(self.jackknife(), self.jackknife(STRETCHES // 3))


def inverse(matrix: np.ndarray) -> np.ndarray:
    """Of positive matrices whose rows have any units."""
    scale = 1 / np.sqrt(np.abs(np.einsum("...ii->...i", matrix)) + 1e-250)[..., None]
    scales = scale * scale.swapaxes(-1, -2)
    return np.linalg.inv(matrix * scales + 1e-13 * np.eye(matrix.shape[-1])) * scales


def _covariance(hessian: np.ndarray, free: Collection[int]) -> np.ndarray:
    result, places = np.zeros_like(hessian), np.array(sorted(free), int)
    result[places[:, None], places] = inverse(hessian[places[:, None], places])
    return result


def evaluate(likelihood: Likelihood, prior: Prior, hypothesis: Hypothesis) -> Work[Fit | None]:
    if (score := (yield from likelihood.score(hypothesis))) is None:
        return None
    theta, sums = hypothesis.theta, score.products.sum(axis=0)
    size, precision = len(theta), prior.precision(theta)
    hessian, descent = sums[:size, :size] + np.diag(precision), sums[:size, -1] - precision * (theta - prior.centre)
    return Fit(
        hypothesis, score, score.cost + prior.cost(theta), hessian, descent, _covariance(hessian, hypothesis.free)
    )


def bounded_step(fit: Fit, prior: Prior, free: Collection[int], damping: float = 0.0) -> tuple[np.ndarray, float]:
    """The Gauss-Newton step, with whatever would pass a bound held there, and the cost that it promises to save."""
    theta, step, moving = fit.hypothesis.theta, np.zeros(len(fit.descent)), np.array(sorted(free), int)
    while moving.size:
        step[moving] = 0.0
        hessian = fit.hessian[moving[:, None], moving] * (1 + damping * np.eye(len(moving)))
        step[moving] = inverse(hessian) @ (fit.descent - fit.hessian @ step)[moving]
        allowed = np.clip(theta + step, prior.lower, prior.upper) - theta
        beyond = np.abs(step - allowed)[moving] * np.sqrt(np.diag(hessian))
        if beyond.max() < 1e-6:
            break
        worst = moving[beyond.argmax()]
        step[worst], moving = allowed[worst], moving[moving != worst]
    return step, float(step @ (2 * fit.descent - fit.hessian @ step))


def _moved(theta: np.ndarray, step: np.ndarray, prior: Prior) -> np.ndarray:
    shares = np.divide(step, theta, out=np.zeros_like(step), where=prior.keeps_sign)
    shrink = min(_MOST_LOG_STEP / (np.abs(shares).max() + 1e-300), 1.0)
    # Up in proportion and down by the inverse, which is exact for a factor and a divisor in turn, and keeps the sign.
    factors = np.where(shares > 0, 1 + shrink * shares, 1 / (1 + shrink * np.abs(shares)))
    return np.clip(np.where(prior.keeps_sign, theta * factors, theta + shrink * step), prior.lower, prior.upper)


def improve(likelihood: Likelihood, prior: Prior, fit: Fit, rounds: int, to_beat: float = np.inf) -> Work[Fit]:
    """Gives up early on a fit that will clearly not come below `to_beat`."""
    damping = 0.0
    for left in range(rounds, -1, -1):
        step, promise = bounded_step(fit, prior, fit.hypothesis.free, damping)
        point = fit.hypothesis._replace(theta=_moved(fit.hypothesis.theta, step, prior))
        if promise < _CLOSE_ENOUGH:
            taken = point.theta - fit.hypothesis.theta
            return fit._replace(hypothesis=point, cost=fit.cost - promise, descent=fit.descent - fit.hessian @ taken)
        if not left or (left < rounds - 1 and fit.cost - 4 * promise > to_beat):
            break
        trial = yield from evaluate(likelihood, prior, point)
        if trial is not None and trial.cost < fit.cost:
            fit, damping = trial, damping / 10
        elif promise < 4 * _CLOSE_ENOUGH:
            break
        else:
            damping = max(10 * damping, 0.1)
    return fit


def fit_from(
    likelihood: Likelihood, prior: Prior, start: Hypothesis, rounds: int, to_beat: float = np.inf
) -> Work[Fit | None]:
    fit = yield from evaluate(likelihood, prior, start._replace(theta=np.clip(start.theta, prior.lower, prior.upper)))
    return None if fit is None else (yield from improve(likelihood, prior, fit, rounds, to_beat))

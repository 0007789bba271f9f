"""Fits gains, lags and dead times to a record.

    y = Σ gain · exp(−dead_time · s) / (time_constant · s + 1) · u + offset

At order 2 the denominator is (time_constant · s)² + 2 · damping · time_constant · s + 1. If the plant integrates, that
is the output's rate of change. An input is held between samples. Its dead time is a lag of whole samples, and the state
is read off a part of a sample ahead, so the model is exact for any dead time.
"""

import math
from functools import cached_property, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from thetahat.kernels.linear.handover import inverse, transformed
from thetahat.kernels.linear.prediction_error import Fit, System, Work
from thetahat.kernels.linear.record import Record
from thetahat.kernels.linear.validation import control_laws, foretold_inputs
from thetahat.kernels.models.batch import accumulate, exponential, filled
from thetahat.kernels.models.state_space import LONGEST_DEAD_TIME, Installation, ProcessModel
from thetahat.kernels.refit.descent import persistence

_DAMPINGS = (0.15, 0.5, 1.0, 3.0)
_NOISE_STARTS = ((0.9, 0.4), (0.9, 0.4, 0.0, 0.0))
# In open loop, a noise model that lets the free run get this much worse is making up for the wrong form.
_MISLEADING = 1.3
# A record that opens with this many flat readings is at rest, unless that makes the squared error this much larger.
_BASELINE, _PRESUMED = 8, 10.0
_CONVERGED = 0.05


class Trial(NamedTuple):
    theta: np.ndarray  # the model's, and then the noise's
    at_rest: bool  # the record starts in a steady state
    fit: Fit

    @property
    def score(self) -> float:
        unknowns = len(self.theta) + self.fit.system.split * (not self.at_rest)
        return self.fit.cost + unknowns * math.log(self.fit.record.counts[0])


class Outcome(NamedTuple):
    installation: Installation
    inflation: float  # of the covariance, for errors that persist
    disturbed: bool
    feedback: np.ndarray
    closed: np.ndarray


@lru_cache(maxsize=64)
def _sampled(lag: tuple[float, ...], period: float, samples: float, integrates: bool) -> np.ndarray:
    """[Φ Γ] over so many samples, at a gain of 1. `lag` is the time constant, and perhaps the damping."""
    order, rate = len(lag), period / lag[0]
    rates = np.zeros((order + integrates + 1,) * 2)
    rates[order - 1, 0], rates[order - 1, -1], rates[order, 0] = -rate, rate, integrates
    if order == 2:
        rates[0, 1], rates[1, 1] = rate, -2 * lag[1] * rate
    return exponential(rates * samples)[:-1]


class ProcessFit:
    def __init__(self, model: ProcessModel, record: Record, period: float) -> None:
        self.model, self.record, self.period, self.each = model, record, period, len(model.own_names)
        self.longest = min(LONGEST_DEAD_TIME, max(len(y) for _, y in record.stretches) // 2)
        scaling = record.scaling
        self.gain_units = scaling.output_scale[0] * scaling.input_gain / (period if model.process.integrating else 1.0)
        limits = [
            (-np.inf, np.inf),
            (0.02 * period, 1e6 * period),
            *[(0.01, 100.0)] * (self.each - 3),
            (0.0, self.longest * period),
        ]
        self.lower, self.upper = np.transpose(limits * record.inputs + [(-np.inf, np.inf)] * 5)

    def _lags(self, theta: np.ndarray) -> tuple[int, ...]:
        return tuple(int(late / self.period) + 1 for late in theta[self.each - 1 : self.model.size : self.each])

    def _unfolded(self, theta: np.ndarray, lags: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """M, and the steady state at the record's first inputs."""
        model, scaling, n, m = self.model, self.record.scaling, self.model.order, self.record.inputs
        matrix, rest, integrates = np.zeros((n + 1, n + m + 2)), np.zeros(n), model.process.integrating
        own = theta[: model.size - 1].reshape(m, self.each)
        level = (theta[model.size - 1] + own[:, 0] @ scaling.input_centre) / scaling.output_scale[0]
        for i in np.flatnonzero(self.record.moving):
            first, gain = i * model.branch, own[i, 0] / self.gain_units[i]
            states, last = slice(first, first + model.branch), first + (model.branch - 1) * integrates
            step, ahead = (
                _sampled(tuple(own[i, 1:-1]), self.period, t, integrates)
                for t in (1.0, lags[i] - own[i, -1] / self.period)
            )
            matrix[states, states], matrix[states, n + i] = step[:, :-1], gain * step[:, -1]
            matrix[n, states], matrix[n, n + i] = ahead[last - first, :-1], gain * ahead[last - first, -1]
            rest[first] = gain * self.record.stretches[0].u[0, i]
        if integrates:
            matrix[last, n + m] = level * self.period
        else:
            matrix[n, n + m] = level - scaling.output_centre[0] / scaling.output_scale[0]
        if len(noise := theta[model.size :].reshape(-1, 2)):
            matrix[n - 2 : n - 2 + len(noise), [n - 2, -1]], matrix[n, n - 2], matrix[n - 2, n - 1] = (
                noise,
                1.0,
                len(noise) - 1,
            )
        return matrix, rest

    def _slopes(self, theta: np.ndarray, lags: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Of those two by each parameter, whose index comes first."""
        own = [
            [1e-3 * (unit or 1.0), *1e-6 * theta[i * self.each + 1 :][: self.each - 2], 1e-6 * self.period]
            for i, unit in enumerate(self.gain_units)
        ]
        nudges = np.r_[np.ravel(own), 1e-3 * self.record.scaling.output_scale, np.ones(4)][: len(theta)]
        here, moved = self._unfolded(theta, lags), [self._unfolded(theta + move, lags) for move in np.diag(nudges)]
        return (
            np.array([(each[0] - here[0]) / nudge for each, nudge in zip(moved, nudges, strict=True)]),
            np.array([(each[1] - here[1]) / nudge for each, nudge in zip(moved, nudges, strict=True)]),
        )

    def _resting(self, at_rest: bool) -> np.ndarray:
        """Which of the first stretch's initial states follow from θ. An integrator's and the noise's never do."""
        states = np.arange(self.model.order)
        return at_rest & (states < self.model.order - 2) & (states % self.model.branch < self.model.process.order)

    def _evaluate(
        self, theta: np.ndarray, at_rest: bool, starts: np.ndarray, variance: np.ndarray, skipped: int
    ) -> Trial:
        lags, n = self._lags(theta), self.model.order
        matrix, rest = self._unfolded(theta, lags)
        free, starts = np.zeros((n + 1, matrix.shape[1] + 1), bool), starts.copy()
        free[tuple(self.model.terms[:, 1:].T)] = True
        free[n - 2 : n, [n - 2, -2]], starts[0, self._resting(at_rest)] = True, rest[self._resting(at_rest)]
        system = System(matrix, n, lags, (True,) * len(lags), n - 2, False)
        return Trial(theta, at_rest, Fit(self.record, system, starts, variance, free, skipped))

    def _chain(self, trial: Trial) -> np.ndarray:
        """The derivatives of the fit's unknowns by θ and by the initial states that are free."""
        fit, resting, count = trial.fit, self._resting(trial.at_rest), len(trial.theta)
        by_theta, rest = self._slopes(trial.theta, fit.system.lags)
        chain = block_diag(by_theta[:, fit.free[:, :-1]].T, np.eye(fit.starts.size))
        held = np.flatnonzero(resting)
        chain[fit.size + held, :count], chain[fit.size + held, count + held] = rest.T[held], 0.0
        return chain

    def _refine(self, theta: np.ndarray, at_rest: bool = False) -> Work[Trial]:
        record, count, damping = self.record, len(theta), 1e-6
        skipped = 0 if at_rest or (self.starts_flat and len(record.stretches) == 1) else max(self._lags(theta))
        trial = self._evaluate(theta, at_rest, np.zeros((len(record.stretches), self.model.order)), np.ones(1), skipped)
        shapes = np.flatnonzero(np.isfinite(self.lower[:count]) | (np.arange(count) >= self.model.size))
        scaled, chain = np.flatnonzero(self.lower[:count] > 0), None
        for turn in range(30 if trial.fit.cost < math.inf else 0):
            fit, theta = trial.fit, trial.theta
            chain = self._chain(trial) if chain is None else chain
            yield fit.work + 60 * count
            curvature, slope = chain.T @ fit.curvature @ chain, chain.T @ fit.slope
            # The first step leaves the lags alone, and no step pushes on a bound.
            pushes = np.flatnonzero(
                ((theta <= self.lower[:count]) & (slope[:count] < 0))
                | ((theta >= self.upper[:count]) & (slope[:count] > 0))
            )
            stiffness = np.full(len(slope), damping)
            stiffness[shapes if not turn else pushes] = 1e12
            step = np.linalg.solve(curvature + np.diag(stiffness * curvature.diagonal() + 1e-100), slope)
            if turn and step @ slope * fit.weighed_by[0] / fit.variances[0] < _CONVERGED:
                break
            moved = theta + step[:count]
            moved[scaled] = moved[scaled].clip(theta[scaled] / 3, theta[scaled] * 3)
            moved, starts = (
                moved.clip(self.lower[:count], self.upper[:count]),
                fit.starts + step[count:].reshape(fit.starts.shape),
            )
            other = self._evaluate(moved, at_rest, starts, fit.variances, skipped)
            if fit.cost <= other.fit.cost < math.inf and other.fit.system.lags != fit.system.lags and not at_rest:
                # With another lag, the state is that of another moment.
                starts = starts + other.fit.step(held=np.arange(fit.size))[0][fit.size :].reshape(starts.shape)
                other = self._evaluate(moved, at_rest, starts, fit.variances, skipped)
            if other.fit.cost < fit.cost and (
                count == self.model.size or other.fit.system.is_usable(record, self.model.order - 2)
            ):
                trial, damping, chain = other, damping / 10, None
            elif turn:
                damping = max(damping * 20, 1e-3)
        return trial

    def _best_lag(self, u: np.ndarray, y: np.ndarray, whitening: float) -> tuple[np.ndarray, np.ndarray]:
        """One input's parameters from a grid, in scaled signals, and the response that goes with them."""
        count, best = len(y), (-1.0, np.zeros(0), y)
        y = y - whitening * np.r_[y[0], y[:-1]]
        spectrum = np.fft.rfft(y - y.mean(), 2 * count)
        for lag in product(self.period * np.geomspace(0.7, count, 12), *[_DAMPINGS] * (self.each - 3)):
            step = _sampled(lag, self.period, 1.0, False)
            states = np.r_[0.0, u[:-1] - u[0]][:, None] * step[:, -1]
            accumulate(step[:, :-1].copy(), states)
            reach = states[:, 0] - whitening * np.r_[0.0, states[:-1, 0]]
            sums, squares = (np.cumsum(each)[::-1][: self.longest + 1] for each in (reach, reach**2))
            along = np.fft.irfft(spectrum * np.fft.rfft(reach, 2 * count).conj())[: len(sums)]
            gains = along / np.maximum(squares - sums**2 / count, 1e-9)
            late = int(np.argmax(gains * along))
            if gains[late] * along[late] > best[0]:
                response = gains[late] * np.r_[np.zeros(late), states[: count - late, 0]]
                best = gains[late] * along[late], np.r_[gains[late], lag, (late + 0.3) * self.period], response
        return best[1:]

    def _guess(self, whitening: float) -> Work[np.ndarray]:
        u, y = max(self.record.stretches, key=lambda stretch: len(stretch.y))
        left, own = filled(y)[:, 0], np.tile([0.0, self.period, *[1.0] * (self.each - 3), 0.0], (self.record.inputs, 1))
        left = np.diff(left, append=left[-1]) if self.model.process.integrating else left
        responses = np.zeros(u.shape)
        for i in np.flatnonzero(self.record.moving).tolist() * min(self.record.inputs, 2):
            own[i], responses[:, i] = self._best_lag(u[:, i], left - responses.sum(axis=1) + responses[:, i], whitening)
            yield (100 + 0.1 * len(y)) * 12 * len(_DAMPINGS) ** (self.each - 3)
        own[:, 0] *= self.gain_units
        return np.append(own, 0.0).clip(self.lower[: self.model.size], self.upper[: self.model.size])

    @cached_property
    def starts_flat(self) -> bool:
        """Whether the record opens with inputs that stand still, and an output that only shows its noise."""
        u, y = self.record.stretches[0]
        y = filled(y)[: np.argmax((u != u[0]).any(axis=1)), 0]
        return len(y) >= _BASELINE and bool(y.var() <= np.mean(np.diff(y) ** 2) + 1e-6)

    def run(self, known: np.ndarray | None, guesses: bool) -> Work[Outcome | None]:
        record, size, trials = self.record, self.model.size, []
        controlled, closed = control_laws(record)
        starts = [] if known is None else [known.clip(self.lower[:size], self.upper[:size])]
        for whitening in (0.0, 0.95) if guesses or known is None else ():
            starts.append((yield from self._guess(whitening)))
        for start in starts:
            trials.append((yield from self._refine(start)))
        plain = min(trials, key=lambda trial: trial.score)
        if (record.stretches[0].u[1] == record.stretches[0].u[0]).all():
            rested = yield from self._refine(plain.theta, True)
            # A free initial state would be spent on what the model misses, so a flat start is presumed at rest.
            presumed = self.starts_flat * record.counts[0] * math.log(_PRESUMED)
            plain = rested if rested.score < plain.score + presumed else plain
        if plain.fit.cost == math.inf:
            return None
        best, errors = plain, np.concatenate(plain.fit.innovations)
        if abs(errors[1:, 0] @ errors[:-1, 0]) > 3 * (errors**2).sum() / math.sqrt(len(errors)):
            for start in (plain.theta, *starts[::2]):
                best = min(
                    best,
                    (yield from self._refine(np.r_[start, _NOISE_STARTS[0]], plain.at_rest)),
                    key=lambda trial: trial.score,
                )
        feedback = controlled | foretold_inputs(record, best.fit.innovations)
        if best is not plain:
            richer = yield from self._refine(np.r_[best.theta, 0.0, 0.0], plain.at_rest)
            # Under feedback, a noise model that is too plain biases the plant.
            best = (
                richer if (richer.fit.cost < best.fit.cost if feedback.any() else richer.score < best.score) else best
            )
        if best is not plain and not feedback.any():
            free = self._evaluate(
                best.theta[:size], plain.at_rest, plain.fit.starts, plain.fit.variances, plain.fit.skipped
            ).fit
            misled = free.cost - free.step(held=np.arange(free.size))[1] - plain.fit.cost
            best = plain if misled > record.counts[0] * math.log(_MISLEADING) else best
        inflation = persistence(errors) if best is plain else 1.0
        return Outcome(self._installation(best), inflation, best is not plain, feedback, closed)

    def _installation(self, trial: Trial) -> Installation:
        model, system = self.model, trial.fit.system
        trial = self._evaluate(trial.theta, trial.at_rest, trial.fit.starts, trial.fit.variances, trial.fit.skipped)
        chain, fit = self._chain(trial), trial.fit
        curvature = chain.T @ fit.curvature @ chain
        sizes = np.sqrt(curvature.diagonal() + 1e-200)
        covariance = inverse(curvature / np.outer(sizes, sizes), len(sizes))[: model.size, : model.size]
        covariance /= np.outer(sizes[: model.size], sizes[: model.size])
        # What the record does not show is as good as unknown, which the filter must be able to hold.
        units = np.append(
            np.c_[
                np.where(self.gain_units > 0, self.gain_units, 1.0),
                [[self.record.length * self.period] * (self.each - 1)] * self.record.inputs,
            ],
            self.record.scaling.output_scale,
        )
        shrink = np.minimum(
            100 * np.maximum(units, np.abs(trial.theta[: model.size])) / np.sqrt(covariance.diagonal()), 1.0
        )
        states = np.concatenate([trace[fit.skipped :, : model.order] for trace in fit.traces])
        transform = np.diag(1 / np.maximum(states.std(axis=0), 1e-8))
        slopes = transformed(self._slopes(trial.theta, system.lags)[0], transform)
        return Installation(
            transformed(system.matrix, transform),
            system.split,
            system.lags,
            trial.theta[: model.size],
            slopes[tuple(model.terms.T)],
            transform @ states.mean(axis=0),
            self.record.scaling,
            covariance * np.outer(shrink, shrink),
            fit.variances,
            np.ones(model.size),
        )

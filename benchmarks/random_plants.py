"""`auto` on random stable plants of six kinds, in any units, some of which start at rest."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import lfilter

from benchmarks.rows import Row
from thetahat.kernels import Estimator

KINDS = ("linear", "Wiener", "Hammerstein", "saturating", "delayed", "static")
_CURVES = (np.tanh, lambda v: v + 0.3 * v**2, lambda v: v + 0.2 * v**3, lambda v: v - np.clip(v, -0.4, 0.4))
_TRAIN, _TEST, _START = 3000, 1000, 50


class Trial(NamedTuple):
    kind: str
    error: float  # of the free run against the noise-free output, over that of predicting the mean
    ratio: float  # of the free run against the measured output, over that of an output-error fit; NaN unless linear
    true_ratio: float  # the same against the noise-free output


def _filter(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    order, poles = random.integers(1, 5), []
    while len(poles) < order:
        rate = np.exp(random.uniform(np.log(0.02), 0))
        if order - len(poles) > 1 and random.random() < 0.6:
            pole = np.exp(rate * np.exp(1j * (np.pi - np.arccos(random.uniform(0.15, 0.9)))))
            poles += [pole, pole.conjugate()]
        else:
            poles.append(np.exp(-rate))
    return np.r_[0, np.atleast_1d(np.poly(random.uniform(-0.9, 0.9, random.integers(order))))], np.poly(poles).real


def _input(random: np.random.Generator, count: int) -> np.ndarray:
    if random.random() < 0.5:
        hold = random.integers(1, 30)
        u = np.repeat(random.uniform(-1, 1, count // hold + 1), hold)[:count]
    else:
        u = lfilter([1], [1, -random.uniform(0, 0.95)], random.standard_normal(count))
    return u / u.std()


def _output_error_fit(u: np.ndarray, y: np.ndarray, b: np.ndarray, a: np.ndarray) -> np.ndarray:
    """The free run over all of u of the best model with the true orders. It starts from the truth."""

    def run(theta: np.ndarray) -> np.ndarray:
        return lfilter(np.r_[0, theta[len(a) : -1] * b[1]], np.r_[1, theta[1 : len(a)]], u) + theta[-1]

    with np.errstate(all="ignore"):
        fit = least_squares(
            lambda theta: run(theta)[: len(y)] - y, np.r_[a, b[1:] / b[1], 0], x_scale="jac", max_nfev=50
        )
    return run(fit.x)


def trial(seed: int) -> Trial:
    random, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    (b, a), curve = _filter(random), _CURVES[random.integers(len(_CURVES))]
    rest = random.integers(100, 2000) * (random.random() < 0.3)
    u, train = np.r_[np.zeros(rest), _input(random, _TRAIN + _TEST)], rest + _TRAIN
    delay = random.integers(2, 25) * (kind == "delayed")
    true = lfilter(np.r_[np.zeros(delay), b], a, curve(u) if kind == "Hammerstein" else u)
    b, true = b / true[rest:].std(), true / true[rest:].std()
    if kind in ("Wiener", "static"):
        true = curve(true if kind == "Wiener" else u)
    elif kind == "saturating":
        true = np.clip(true, -random.uniform(0.5, 2), random.uniform(0.5, 2))
    noise = true[rest:].std() * 10 ** random.uniform(-2.3, -0.7) * random.standard_normal(len(u))
    y = true + noise * ((np.arange(len(u)) >= rest) | (random.random() < 0.5))
    units, offsets = 10 ** random.uniform(-4, 4, 2), random.uniform(-20, 20, 2) * (random.random() < 0.5)
    given_u, given_y = units[0] * (u + offsets[0]), units[1] * (y + offsets[1])

    estimator = Estimator({"inputs": ["u"], "outputs": ["y"]})
    estimator.update(given_u[:train], given_y[:train])
    ours = estimator.simulate(given_u[train:], given_y[train : train + _START])[:, 0] / units[1] - offsets[1]

    def rmse(run: np.ndarray | float, against: np.ndarray) -> float:
        return float(np.sqrt(np.mean((run - against[train:])[_START:] ** 2)))

    theirs = _output_error_fit(u, y[:train], b, a)[train:] if kind == "linear" else np.nan
    error = rmse(ours, true) / rmse(y[rest:train].mean(), true)
    return Trial(kind, error, rmse(ours, y) / rmse(theirs, y), rmse(ours, true) / rmse(theirs, true))


def measure() -> Iterator[Row]:
    trials = [trial(seed) for seed in range(90_000, 90_300)]
    for kind in KINDS:
        errors = [each.error for each in trials if each.kind == kind]
        ours = f"median {np.median(errors):.3f}, worst {np.max(errors):.3f}"
        yield Row(f"{len(errors)} {kind} plants, error over that of the mean", ours, target="1", met=np.max(errors) < 1)
    ratio, true_ratio = np.nanmedian([(each.ratio, each.true_ratio) for each in trials], axis=0)
    yield Row("Linear plants, median error over an output-error fit's", f"{ratio:.2f}", target="1.2", met=ratio < 1.2)
    yield Row("The same against the noise-free output", f"{true_ratio:.2f}")

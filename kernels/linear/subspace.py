"""Where the refinement starts: a long ARX model, and its reduction to any lower order.

The ARX model predicts ŷ = H z from the past z of the inputs and outputs, in Laguerre's basis, so that a slow plant
needs no more terms than a fast one. Its predictor is balanced between how much z varies in the data and how much it
tells of the next outputs, and then truncated. This is predictor-based subspace identification (Chiuso, Automatica 43,
2007), which holds under feedback.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from thetahat.kernels.linear.filters import laguerre
from thetahat.kernels.linear.prediction_error import System
from thetahat.kernels.linear.record import Record
from thetahat.kernels.models.batch import filled, products

POLES = (0.0, 0.6, 0.9)
_MOST_TERMS, _MOST_COLUMNS = 24, 96
_RIDGE = 1e-11


def factor(sums: np.ndarray) -> np.ndarray:
    """Cholesky's. Its last rows hold what each further regressor explains of the last columns."""
    return np.linalg.cholesky(sums + np.eye(sums.shape[-1]) * (_RIDGE * np.abs(sums).max() + 1e-100))


def residuals(lower: np.ndarray, targets: int) -> np.ndarray:
    """Each target's sum of squares after the first 0, 1, 2, … regressors."""
    return np.cumsum(lower[..., -targets:, ::-1] ** 2, axis=-1)[..., ::-1]


class LongArx(NamedTuple):
    score: float  # Akaike's, corrected for small samples
    variances: np.ndarray
    pole: float
    lags: tuple[int, ...]
    direct: tuple[bool, ...]
    terms: int
    factor: np.ndarray  # of the products of [1, direct inputs, z, y]
    work: float


def long_arx(record: Record, lags: tuple[int, ...], direct: tuple[bool, ...], pole: float, skipped: int = 0) -> LongArx:
    """To be compared, models must leave out the same first rows: so many, or those that answer unseen inputs."""
    p, width, count = record.outputs, record.inputs + record.outputs, int(record.counts.max())
    most = max(
        min(_MOST_TERMS, _MOST_COLUMNS // width, count // (3 * width), int(count * (1 - pole) / (1 + pole)) // (4 * p)),
        1,
    )
    rows, first = 0, 1 + sum(direct)
    sums = np.zeros((first + most * width + p,) * 2)
    for v, (_, y) in zip(record.lagged(lags), record.stretches, strict=True):
        signals, past = np.c_[v[:, :-1], filled(y)], np.empty((len(y), most * width))
        laguerre(signals, pole, past)
        kept = ~np.isnan(y).all(axis=1)
        kept[: min(most, len(y) // 8) + max((skipped, *lags))] = False
        blocks = v[:, -1:], v[:, :-1][:, list(direct)], past, signals[:, -p:]
        sums, rows = sums + products(*(block[kept] for block in blocks)), rows + int(kept.sum())
    lower, sizes = factor(sums), first + width * np.arange(1, most + 1)
    variances = residuals(lower, p)[:, sizes] / max(rows, 1)
    scores = record.counts @ np.log(variances) + 2 * p * sizes * count / np.maximum(rows - sizes - 1, 0.1)
    best = int(scores.argmin())
    work = 300 + record.length * len(lower) * (len(lower) + 100) / 15_000
    return LongArx(float(scores[best]), variances[:, best], pole, lags, direct, best + 1, lower, work)


def reduced(arx: LongArx, record: Record, most: int) -> list[System]:
    """Of order 1, 2, … up to `most`, or as far as the ARX model goes."""
    m, p, a, first = record.inputs, record.outputs, arx.pole, 1 + sum(arx.direct)
    terms = min(max(arx.terms + 1, -(-most // p)), (len(arx.factor) - first - p) // (m + p))
    size, steps = terms * (m + p), np.arange(terms)
    root = arx.factor[first : first + size, first : first + size]
    coefficients = np.linalg.solve(arx.factor[: first + size, : first + size].T, arx.factor[-p:, : first + size].T).T
    below = np.tril((1 - a * a) * (-a) ** np.maximum(steps[:, None] - steps - 1, 0), -1)
    F = np.kron(a * np.eye(terms) + below, np.eye(m + p))
    G = np.kron(math.sqrt(1 - a * a) * (-a) ** steps[:, None], np.eye(m + p))
    H = coefficients[:, first:]
    # What the past tells of the outputs to come, in the same basis.
    future, shift = [H / np.sqrt(arx.variances)[:, None]], np.kron(np.eye(terms, k=-1), np.eye(m + p))
    for _ in range(terms - 1):
        future.append(future[-1] @ shift)
    directions = np.linalg.svd(np.concatenate(future) @ root, full_matrices=False)[2][:most]
    spread = math.sqrt(record.length)
    to_state, from_state = spread * np.linalg.solve(root.T, directions.T).T, root @ directions.T / spread
    F, G, C = to_state @ F @ from_state, to_state @ G, H @ from_state
    D = np.zeros((p, m + 1))
    D[:, np.flatnonzero(arx.direct)] = coefficients[:, 1:first]
    systems = []
    for n in range(1, len(directions) + 1):
        K = G[:n, m:]
        B = np.c_[G[:n, :m], np.zeros(n)] + K @ D
        matrix = np.block([[F[:n, :n] + K @ C[:, :n], B, K], [C[:, :n], D, np.zeros((p, p))]])
        systems.append(System(matrix, n, arx.lags, arx.direct, n, True))
    return systems


def first_lag(record: Record, i: int, longest: int) -> int:
    """The dead time of input i in whole samples, from the best of many short ARX models (as MATLAB's `delayest`)."""
    p, depth = record.outputs, min(8, max(int(record.counts.max()) // 40, 2))
    others, rows = [c for c in range(record.inputs) if c != i][:8], 0
    sums = np.zeros((1 + 3 * len(others) + (depth + 1) * p + longest + depth,) * 2)
    for u, y in record.stretches:
        whole = filled(y)
        own = sliding_window_view(np.r_[np.full(longest + depth, u[0, i]), u[:-1, i]], longest + depth)[:, ::-1]
        outputs, rest = np.empty((len(y), depth * p)), np.empty((len(y), 3 * len(others)))
        laguerre(whole, 0.0, outputs)
        laguerre(np.ascontiguousarray(u[:, others]), 0.5, rest)
        kept = ~np.isnan(y).all(axis=1) & (np.arange(len(y)) >= depth + min(longest, len(y) // 4))
        blocks = np.ones((len(y), 1)), rest, outputs, own, whole
        sums, rows = sums + products(*(block[kept] for block in blocks)), rows + int(kept.sum())
    first = 1 + 3 * len(others)
    of_outputs, of_input = first + np.arange(depth * p).reshape(depth, p), first + depth * p + np.arange(depth)
    columns = np.array(
        [
            [*range(first), *np.c_[of_outputs, of_input + lag].ravel(), *range(len(sums) - p, len(sums))]
            for lag in range(longest + 1)
        ]
    )
    sizes = first + (p + 1) * np.arange(1, depth + 1)
    left = residuals(factor(sums[columns[:, :, None], columns[:, None, :]]), p)[:, :, sizes]
    scores = (rows * np.log(left).sum(axis=1) + p * sizes * math.log(rows + 2)).min(axis=1)
    # No dead time at all is the likeliest, and stands unless the data speak against it.
    return int(scores.argmin()) if scores.min() < scores[0] - 2 * math.log(longest + 1) else 0

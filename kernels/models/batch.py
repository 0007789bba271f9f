"""Batch arithmetic for first guesses. BLAS would do it on several threads, with bits and delays that depend on them."""

import math

import numpy as np

from thetahat.kernels.native import LANES, Matrix, Vector, broadcast, dot, entry, inline, lanes, padded
from thetahat.kernels.native.pointers import bare

BATCH = 32  # rows whose products are added together


@inline
def add_products(rows: Matrix, first: int, stop: int, sums: Matrix, groups: int) -> None:
    """Of these rows, in the tiles on and below the diagonal. Two tiles at a time stay in registers."""
    for band in range(groups):
        i = LANES * band
        for g in range(0, band + 1, 2):
            h = min(g + 1, band)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = broadcast(0.0)
            for k in range(first, stop):
                row = rows[k]
                a, b, p, q, r, s = lanes(row)[g], lanes(row)[h], row[i], row[i + 1], row[i + 2], row[i + 3]
                a0, a1, a2, a3 = a0 + p * a, a1 + q * a, a2 + r * a, a3 + s * a
                b0, b1, b2, b3 = b0 + p * b, b1 + q * b, b2 + r * b, b3 + s * b
            c0, c1, c2, c3 = lanes(sums[i]), lanes(sums[i + 1]), lanes(sums[i + 2]), lanes(sums[i + 3])
            c0[g], c1[g], c2[g], c3[g] = c0[g] + a0, c1[g] + a1, c2[g] + a2, c3[g] + a3
            if h > g:
                c0[h], c1[h], c2[h], c3[h] = c0[h] + b0, c1[h] + b1, c2[h] + b2, c3[h] + b3


@entry("void(f8[:, ::1], f8[:, ::1])")
def _sum_products(rows: Matrix, sums: Matrix) -> None:
    for k in range(0, len(rows), BATCH):
        add_products(bare(rows), k, min(k + BATCH, len(rows)), bare(sums), len(sums) // LANES)
    for i in range(len(sums)):
        for j in range(i):
            sums[j, i] = sums[i, j]


@entry("void(f8[:, ::1], f8[:, ::1])")
def accumulate(transition: Matrix, rows: Matrix) -> None:
    """In place, row k ← row k + transition · row (k − 1)."""
    A, x = bare(transition), bare(rows)
    for k in range(1, len(rows)):
        for i in range(len(transition)):
            value = x[k, i]
            for j in range(len(transition)):
                value += A[i, j] * x[k - 1, j]
            x[k, i] = value


@entry("void(f8[:, ::1], f8[::1])")
def solve_positive(matrix: Matrix, vector: Vector) -> None:
    """Both in place, by Cholesky's method. NaN unless the matrix is positive definite."""
    L, x, n = bare(matrix), bare(vector), len(vector)
    for i in range(n):
        for j in range(i + 1):
            value = L[i, j] - dot(L[i], L[j], j // LANES)
            for k in range(j - j % LANES, j):
                value -= L[i, k] * L[j, k]
            L[i, j] = value / L[j, j] if j < i else math.sqrt(value)
        for k in range(i):
            x[i] -= L[i, k] * x[k]
        x[i] /= L[i, i]
    for i in range(n - 1, -1, -1):
        x[i] /= L[i, i]
        for k in range(i):
            x[k] -= L[i, k] * x[i]


def products(*blocks: np.ndarray) -> np.ndarray:
    """ZᵀZ, where Z is the blocks side by side."""
    count, ends = len(blocks[0]), np.cumsum([block.shape[1] for block in blocks])
    rows, sums = np.zeros((count, padded(ends[-1]))), np.zeros((padded(ends[-1]),) * 2)
    for block, end in zip(blocks, ends, strict=True):
        rows[:, end - block.shape[1] : end] = block
    _sum_products(rows, sums)
    return sums[: ends[-1], : ends[-1]].copy()


def ridge(regressors: np.ndarray, targets: np.ndarray, weight: float) -> np.ndarray:
    """The coefficients, a row for each column of `targets`."""
    count, sums = regressors.shape[1], products(regressors, targets)
    return np.linalg.solve(sums[:count, :count] + weight * np.eye(count), sums[:count, count:]).T


def exponential(matrix: np.ndarray) -> np.ndarray:
    """SciPy's `expm` waits for BLAS's threads however small the matrix, which on a busy machine takes milliseconds."""
    halvings = max(math.frexp(np.abs(matrix).sum(axis=1).max())[1] + 3, 0)
    small = growth = matrix / 2**halvings
    for k in range(10, 1, -1):
        growth = small + small @ growth / k
    for _ in range(halvings):
        growth = 2 * growth + growth @ growth
    return np.eye(len(matrix)) + growth


def filled(columns: np.ndarray) -> np.ndarray:
    """With straight lines across what is missing, and 0 for a column that has no value at all."""
    result, places = columns.copy(), np.arange(len(columns))
    for j in np.flatnonzero(np.isnan(columns).any(axis=0)):
        known = np.flatnonzero(~np.isnan(columns[:, j]))
        result[:, j] = np.interp(places, known, columns[known, j]) if known.size else 0.0
    return result

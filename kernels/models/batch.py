"""Batch arithmetic for first guesses. BLAS would do it on several threads, with bits and delays that depend on them."""

import math

import numpy as np

from thetahat.kernels.native import LANES, Matrix, Vector, dot, entry, inline, lanes, padded
from thetahat.kernels.native.pointers import bare


@inline
def add_four_rows(source: Matrix, k: int, sums: Matrix, size: int) -> None:
    """Their products, in the tiles on and below the diagonal. Four at a time load and store each sum less often."""
    a, b, c, d = lanes(source[k]), lanes(source[k + 1]), lanes(source[k + 2]), lanes(source[k + 3])
    for i in range(size):
        row, p, q, r, s = lanes(sums[i]), source[k, i], source[k + 1, i], source[k + 2, i], source[k + 3, i]
        for g in range(i // LANES + 1):
            row[g] += (p * a[g] + q * b[g]) + (r * c[g] + s * d[g])


@entry("void(f8[:, ::1], f8[:, ::1])")
def _add_products(rows: Matrix, sums: Matrix) -> None:
    for k in range(0, len(rows), 4):
        add_four_rows(bare(rows), k, bare(sums), len(sums))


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
    rows, sums = np.zeros((padded(count), padded(ends[-1]))), np.zeros((padded(ends[-1]),) * 2)
    for block, end in zip(blocks, ends, strict=True):
        rows[:count, end - block.shape[1] : end] = block
    _add_products(rows, sums)
    lower = np.tril(sums[: ends[-1], : ends[-1]])
    return lower + np.tril(lower, -1).T


def ridge(regressors: np.ndarray, targets: np.ndarray, weight: float) -> np.ndarray:
    """The coefficients, a row for each column of `targets`."""
    count, sums = regressors.shape[1], products(regressors, targets)
    return np.linalg.solve(sums[:count, :count] + weight * np.eye(count), sums[:count, count:]).T


def filled(columns: np.ndarray) -> np.ndarray:
    """With straight lines across what is missing, and 0 for a column that has no value at all."""
    result, places = columns.copy(), np.arange(len(columns))
    for j in np.flatnonzero(np.isnan(columns).any(axis=0)):
        known = np.flatnonzero(~np.isnan(columns[:, j]))
        result[:, j] = np.interp(places, known, columns[known, j]) if known.size else 0.0
    return result

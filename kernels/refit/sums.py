"""Sums of products over a trace of the loop, behind the noise model of filter/whitening.py.

A trace has a row for each sample, and in it for each output [ψ, ε, weight]. What is summed is z zᵀ, with

    z = [whitened ψ, whitened ε, the means of all outputs' past ε]

A reading whose whitened ε is beyond three standard deviations weighs 3σ/|ε|, as it does in the loop.
"""

import math
from typing import NamedTuple

import numpy as np

from thetahat.kernels.filter.noise import HUBER
from thetahat.kernels.filter.whitening import OPENING, OPENING_READINGS, TARGET, WEIGHT, foretell, forget, remember
from thetahat.kernels.native import LANES, Matrix, Vector, entry, lanes, padded
from thetahat.kernels.native.pointers import bare
from thetahat.kernels.native.vectors import add_outer
from thetahat.kernels.state.corrections import SPANS


@entry("void(f8[:, ::1], f8[:, ::1], f8[::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[::1])")
def _add_rows(
    trace: Matrix,
    coefficients: Matrix,
    variances: Vector,
    memory: Matrix,
    sums: Matrix,
    costs: Matrix,
    white: Matrix,
    z: Vector,
) -> None:
    """Of each output's columns, only the last that `memory` has room for are read."""
    outputs, width, size = len(variances), memory.shape[1], len(z)
    whole, groups, error_at = trace.shape[1] // outputs, width // LANES, width - LANES + TARGET
    stretches, rows, past = len(sums) // (outputs * size), bare(trace), bare(memory)
    for k in range(len(trace)):
        for j in range(outputs):
            row = rows[k][(j + 1) * whole - width :]
            if row[width - LANES + OPENING] == OPENING_READINGS:
                forget(past, j, groups)
            if row[width - LANES + OPENING] or not row[width - LANES + WEIGHT] > 0.0:
                continue
            foretell(bare(z), bare(coefficients)[j], past, outputs, groups)
            for g in range(groups):
                lanes(bare(z))[g] = lanes(row)[g] - lanes(bare(z))[g]
            square, weight = z[error_at] * z[error_at] / variances[j], 1.0
            if square > HUBER:
                square, weight = 2.0 * math.sqrt(HUBER * square) - HUBER, math.sqrt(HUBER / square)
            for i in range(error_at + 1 if len(white) else 0):
                white[k, j * whole + i] = z[i] * math.sqrt(weight / variances[j])
            for b in range(outputs * SPANS):
                z[error_at + 1 + b] = past[b, error_at]
            first = (k * stretches // len(trace) * outputs + j) * size
            add_outer(bare(sums[first:]), weight, bare(z), size // LANES)
            costs[j, 0] += 1.0
            costs[j, 1] += square
        for j in range(outputs):
            row = rows[k][(j + 1) * whole - width :]
            if row[width - LANES + WEIGHT] > 0.0:
                remember(past, j, row, groups)


class Sums(NamedTuple):
    products: np.ndarray  # (stretches, outputs, z, z)
    counts: np.ndarray  # of each output's readings
    costs: np.ndarray  # Σ ε²/σ², with Huber's tail
    memory: np.ndarray  # after the last row


def sum_trace(
    trace: np.ndarray,
    coefficients: np.ndarray,
    variances: np.ndarray,
    memory: np.ndarray,
    stretches: int = 1,
    white: np.ndarray | None = None,
) -> Sums:
    """`trace` is (samples, outputs, columns). `white` gets its whitened rows, in units of σ and weighted."""
    outputs, used = trace.shape[1], memory.shape[1] - LANES + 1 + trace.shape[1] * SPANS
    size, memory = padded(used), memory.copy()
    sums, costs = np.zeros((stretches * outputs * size, size)), np.zeros((outputs, 2))
    flat = np.empty((0, 0)) if white is None else white.reshape(len(trace), -1)
    _add_rows(trace.reshape(len(trace), -1), coefficients, variances, memory, sums, costs, flat, np.zeros(size))
    lower = np.tril(sums.reshape(stretches, outputs, size, size)[..., :used, :used])
    return Sums(lower + np.tril(lower, -1).swapaxes(2, 3), costs[:, 0], costs[:, 1], memory)


def as_trace(signals: np.ndarray) -> np.ndarray:
    """Plain signals, a column each, in place of the outputs' ε. NaN is missing."""
    trace = np.zeros((*signals.shape, LANES))
    trace[..., TARGET], trace[..., WEIGHT] = np.nan_to_num(signals), ~np.isnan(signals)
    return trace


def past_products(signals: np.ndarray, stretches: int = 1) -> tuple[np.ndarray, float]:
    """For the first column, each stretch's products of [its value, the means of each column's past], and the count."""
    count = signals.shape[1]
    nothing, memory = np.zeros((count, count * SPANS)), np.zeros((count * SPANS, LANES))
    sums = sum_trace(as_trace(signals), nothing, np.full(count, np.inf), memory, stretches)
    return sums.products[:, 0], sums.counts[0]

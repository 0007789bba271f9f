"""The two passes over a record that the fits are made of."""

import math

from thetahat.kernels.models.batch import add_four_rows
from thetahat.kernels.models.curves import KNOTS, bend
from thetahat.kernels.native import (
    LANES,
    Indices,
    Matrix,
    Table,
    Vector,
    broadcast,
    clear,
    entry,
    inline,
    lanes,
    rescale,
)
from thetahat.kernels.native.lanes import where_less
from thetahat.kernels.native.pointers import bare


@entry("void(f8[:, ::1], f8, f8[:, ::1])")
def laguerre(signals: Matrix, pole: float, states: Matrix) -> None:
    """Row k of `states` gets the signals' past in Laguerre's basis, order by order. A pole of 0 gives plain lags."""
    width, gain, z = signals.shape[1], math.sqrt(1.0 - pole * pole), bare(states)
    for i in range(states.shape[1]):
        z[0, i] = signals[0, i % width] * gain / (1.0 - pole)
    for k in range(1, len(signals)):
        for i in range(width):
            z[k, i] = pole * z[k - 1, i] + gain * signals[k - 1, i]
        for i in range(width, states.shape[1]):
            z[k, i] = pole * (z[k - 1, i] - z[k, i - width]) + z[k - 1, i - width]


@inline
def _combine(target: Vector, factors: Vector, rows: Matrix, first: int, count: int, groups: int) -> None:
    """target += Σ factor · row"""
    for g in range(groups):
        value, other = lanes(target)[g], broadcast(0.0)
        for c in range(0, count - 1, 2):
            value += factors[c] * lanes(rows[first + c])[g]
            other += factors[c + 1] * lanes(rows[first + c + 1])[g]
        if count & 1:
            value += factors[count - 1] * lanes(rows[first + count - 1])[g]
        # What decays for long would become subnormal, and slow.
        value += other
        lanes(target)[g] = where_less(value * value, 1e-80, 0.0, value)


@inline
def _add_direct(row: Vector, entries: Vector, places: Indices, z: Vector, count: int) -> float:
    """The derivatives by one row's own entries. Returns the row times z."""
    value = 0.0
    for c in range(count):
        value += entries[c] * z[c]
        if places[c] >= 0:
            row[places[c]] += z[c]
    return value


@inline
def _add_curves(row: Vector, entries: Vector, bent: Indices, bases: Matrix, first: int, inputs: int) -> None:
    for i in range(inputs):
        for k in range(KNOTS if bent[i] >= 0 else 0):
            row[bent[i] + k] += entries[i] * bases[first + i, k]


@entry(
    "void(f8[:, ::1], i8[:, ::1], i8, f8[:, ::1], i8[::1], "
    "f8[:, ::1], f8[:, ::1], f8[::1], f8[:, ::1], f8[:, ::1], f8[:, ::1])"
)
def predict(
    system: Matrix,
    places: Table,
    split: int,
    curves: Matrix,
    bent: Indices,
    inputs: Matrix,
    outputs: Matrix,
    weights: Vector,
    work: Matrix,
    trace: Matrix,
    sums: Matrix,
) -> None:
    """Run the predictor over one stretch, and add up the products of the weighted rows (ψ, ε). `trace` gets (x, ε).

    `system` is [[A B K], [C D 0]]. `places` has ψ's column for each entry of [[A B K L], [C D 0 0]], and `bent` the
    first one for each input's and output's curve, or −1. Behind those ψ has the initial state's, and the last column
    takes ε. `work` starts with z = (x, v, ε) and Ψ. It has room for −ψ, both again, four waiting rows, and the curves'
    bases.
    """
    p, m, size, groups = outputs.shape[1], inputs.shape[1], len(sums), len(sums) // LANES
    n, S, at, rows, waiting = len(system) - p, bare(system), bare(places), bare(work), 0
    old, new, queue, bases = 1, 1 + n + p, 1 + 2 * (n + p), 1 + 2 * (n + p) + LANES
    z, weights_of, curved = rows[0], bare(curves), bare(bent)
    for k in range(len(inputs)):
        for i in range(m):
            z[n + i] = inputs[k, i]
            if i < m - 1 and curved[i] >= 0:
                z[n + i] = bend(weights_of[i], inputs[k, i], rows[bases + i])[0]
        for j in range(p):
            row, entries, own = rows[old + n + j], S[n + j], m - 1 + j
            clear(row, groups)
            z[n + m + j] = trace[k, n + j] = 0.0
            if math.isnan(outputs[k, j]):
                continue
            _combine(row, entries, rows, old, split, groups)
            value = _add_direct(row, entries, at[n + j], z, split)
            value += _add_direct(row, entries[n:], at[n + j][n:], z[n:], m)
            _add_curves(row, entries[n:], curved, rows, bases, m - 1)
            if curved[own] >= 0:
                value, slope = bend(weights_of[own], value, rows[bases + own])
                rescale(row, slope, row, groups)
                for c in range(KNOTS):
                    row[curved[own] + c] += rows[bases + own, c]
            if split < n:
                _combine(row, entries[split:], rows, old + split, n - split, groups)
                value += _add_direct(row, entries[split:], at[n + j][split:], z[split:], n - split)
            z[n + m + j] = trace[k, n + j] = outputs[k, j] - value
            rescale(rows[queue + waiting], weights[j], row, groups)
            rescale(row, -1.0, row, groups)
            rows[queue + waiting, size - 1], waiting = weights[j] * z[n + m + j], (waiting + 1) % LANES
            if waiting == 0:
                add_four_rows(rows, queue, bare(sums), size)
        for i in range(n):
            trace[k, i], row = z[i], rows[new + i]
            clear(row, groups)
            _combine(row, S[i], rows, old, n, groups)
            _combine(row, S[i][n + m :], rows, old + n, p, groups)
            rows[bases + m + p, i] = _add_direct(row, S[i], at[i], z, n + m + p)
            _add_curves(row, S[i][n:], curved, rows, bases, m - 1)
        for j in range(p):
            for first, stop in ((0, split), (split, n)):
                share = 0.0
                for i in range(first, stop):
                    share += S[n + j, i] * z[i]
                for i in range(first, stop):
                    if at[i, n + m + p + j] >= 0:
                        rows[new + i, at[i, n + m + p + j]] += share
        for i in range(n):
            z[i] = rows[bases + m + p, i]
        old, new = new, old
    for i in range(waiting, LANES):
        clear(rows[queue + i], groups)
    add_four_rows(rows, queue, bare(sums), size)

"""The two passes over a record that the fits are made of.

The predictor of models/state_space.py carries Ψ = ∂x/∂θ along, and gives ψ = ∂ŷ/∂θ:

    ψ(k) = C Ψ(k) + direct terms        Ψ(k + 1) = A Ψ(k) − K ψ(k) + direct terms

Each parameter multiplies one signal. So a row's direct terms are one vector of those signals, times the row's mask.
"""

import math

import numpy as np

from thetahat.kernels.models.batch import BATCH, add_products
from thetahat.kernels.models.curves import KNOTS, bend
from thetahat.kernels.native import (
    LANES,
    Indices,
    Matrix,
    Table,
    Vector,
    clear,
    entry,
    inline,
    lanes,
    padded,
)
from thetahat.kernels.native.lanes import group_of, where_less
from thetahat.kernels.native.pointers import bare

# What decays for long would become subnormal, and slow. A square below this counts as 0.
_TINY = 1e-80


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
def _lay_out(
    system: Matrix, places: Table, split: int, bent: Indices, n: int, m: int, p: int, sources: Indices, masks: Matrix
) -> None:
    """Each column's place among the signals, and the masks: the states', the outputs', and those behind the curves."""
    plain = n + m + 1 + p
    for i in range(n + p):
        for c in range(plain + p):
            column = places[i, c]
            if column >= 0:
                sources[column] = c + p * (c >= plain and i >= split)
                masks[i + p * (i >= n and split <= c < n), column] = 1.0
    for signal in range(m + p):
        for k in range(KNOTS if bent[signal] >= 0 else 0):
            column = bent[signal] + k
            sources[column] = plain + 2 * p + KNOTS * signal + k
            if signal >= m:
                masks[n + p + signal - m, column] = 1.0
            for i in range(n + p if signal < m else 0):
                masks[i, column] = system[i, n + signal]


@inline
def _advance(
    factors: Matrix, count: int, old: Matrix, first: int, masks: Matrix, direct: Vector, new: int, i: int, groups: int
) -> None:
    """Four rows of Ψ from the `count` rows of (Ψ, −ψ) from `first` on. `factors` is [A K]ᵀ."""
    for g in range(groups):
        own = lanes(direct)[g]
        a, b = own * lanes(masks[i])[g], own * lanes(masks[i + 1])[g]
        c, d = own * lanes(masks[i + 2])[g], own * lanes(masks[i + 3])[g]
        for r in range(count):
            source, by = lanes(old[first + r])[g], factors[r]
            a, b, c, d = a + by[i] * source, b + by[i + 1] * source, c + by[i + 2] * source, d + by[i + 3] * source
        lanes(old[new + i])[g] = where_less(a * a, _TINY, 0.0, a)
        lanes(old[new + i + 1])[g] = where_less(b * b, _TINY, 0.0, b)
        lanes(old[new + i + 2])[g] = where_less(c * c, _TINY, 0.0, c)
        lanes(old[new + i + 3])[g] = where_less(d * d, _TINY, 0.0, d)


@inline
def _gather(direct: Vector, signals: Vector, at: Indices, groups: int) -> None:
    for g in range(groups):
        c = LANES * g
        lanes(direct)[g] = group_of(signals[at[c]], signals[at[c + 1]], signals[at[c + 2]], signals[at[c + 3]])


@inline
def _add_up(own: Matrix, d: int, n: int, last: int, first_state: int, sums: Matrix, size: int) -> None:
    """One stretch's lower triangle goes into the record's sums, where its initial state has columns of its own."""
    for i in range(d + n + 1):
        row = i if i < d else first_state + i - d if i < d + n else size - 1
        for j in range(min(i + 1, d + n)):
            column = j if j < d else first_state + j - d
            sums[row, column] = sums[column, row] = sums[row, column] + own[i if i < d + n else last, j]


def workspace(n: int, m: int, p: int, d: int) -> np.ndarray:
    """For `predict`, with n states, m inputs, p outputs and d parameters."""
    width = padded(d + n + 1)
    rows = 2 + 3 * (padded(n) + 2 * p) + n + p + BATCH + width
    return np.zeros((rows, max(width, padded(2 * n + 4 * p + m + 1 + KNOTS * (m + p)))))


@entry(
    "void(f8[:, ::1], i8[:, ::1], i8, f8[:, ::1], i8[::1], f8[:, ::1], f8[:, ::1], "
    "f8[::1], f8[::1], i8, i8, i8[::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[::1])"
)
def predict(
    system: Matrix,
    places: Table,
    split: int,
    curves: Matrix,
    bent: Indices,
    inputs: Matrix,
    outputs: Matrix,
    variances: Vector,
    start: Vector,
    d: int,
    first_state: int,
    sources: Indices,
    work: Matrix,
    trace: Matrix,
    sums: Matrix,
    squares: Vector,
) -> None:
    """Run the predictor over one stretch, and add up the products of the weighted rows (ψ, ε), and each output's ε².

    `system` is [[A B K], [C D 0]]. `places` has ψ's column for each entry of [[A B K L], [C D 0 0]], and `bent` the
    first one for each input's and output's curve, or −1. These d columns are followed by the initial state's, which in
    `sums` begin at `first_state`. `trace` gets (x, ε). `sources` and `work` come as zeros.

    The signals are x, v, ε, the plant's and the noise's shares of each output, and the curves' bases.
    """
    p, m, n, groups = outputs.shape[1], inputs.shape[1], len(start), (d + len(start)) // LANES + 1
    S, rows, at, weights, curved = bare(system), bare(work), bare(sources), bare(curves), bare(bent)
    apart, last, waiting = (n + LANES - 1) // LANES * LANES + 2 * p, LANES * groups - 1, 0
    old, new, queue = 2, 2 + apart, 2 + 3 * apart + n + p
    masks, factors, own = bare(work[2 + 2 * apart :]), bare(work[2 + 3 * apart :]), bare(work[queue + BATCH :])
    z, direct, errors, shares = rows[0], rows[1], n + m, n + m + p
    bases, ahead = shares + 2 * p, shares + 2 * p + KNOTS * (m - 1 + p)
    _lay_out(S, bare(places), split, curved, n, m - 1, p, at, masks)
    for i in range(n):
        z[i], rows[old + i, d + i] = start[i], 1.0
        for r in range(n + p):
            factors[r, i] = S[i, r if r < n else r + m]
    for k in range(len(inputs)):
        for i in range(m):
            z[n + i] = inputs[k, i]
            if i < m - 1 and curved[i] >= 0:
                z[n + i] = bend(weights[i], inputs[k, i], z[bases + KNOTS * i :])[0]
        for j in range(p):
            plant = noise = 0.0
            for c in range(split):
                plant += S[n + j, c] * z[c]
            for c in range(split, n):
                noise += S[n + j, c] * z[c]
            z[shares + j], z[shares + p + j], slope, signal = plant, noise, 1.0, m - 1 + j
            for c in range(n, n + m):
                plant += S[n + j, c] * z[c]
            if curved[signal] >= 0:
                plant, slope = bend(weights[signal], plant, z[bases + KNOTS * signal :])
            error = 0.0 if math.isnan(outputs[k, j]) else outputs[k, j] - plant - noise
            z[errors + j], z[ahead + j], trace[k, n + j] = error, slope, error
            squares[j] += error * error
        _gather(direct, z, at, groups)
        for j in range(p):
            if math.isnan(outputs[k, j]):
                clear(rows[old + n + j], groups)
                continue
            weight, C = 1.0 / math.sqrt(variances[j]), S[n + j]
            for g in range(groups):
                value = lanes(direct)[g] * lanes(masks[n + j])[g]
                for c in range(split):
                    value += C[c] * lanes(rows[old + c])[g]
                value = z[ahead + j] * value + lanes(direct)[g] * lanes(masks[n + p + j])[g]
                for c in range(split, n):
                    value += C[c] * lanes(rows[old + c])[g]
                lanes(rows[old + n + j])[g], lanes(rows[queue + waiting])[g] = -1.0 * value, weight * value
            rows[queue + waiting, last], waiting = weight * z[errors + j], waiting + 1
            if waiting == BATCH:
                add_products(rows, queue, queue + BATCH, own, groups)
                waiting = 0
        for i in range(0, n, LANES):
            _advance(factors, n + p, rows, old, masks, direct, new, i, groups)
        for i in range(n):
            state = 0.0
            for c in range(shares):
                state += S[i, c] * z[c]
            trace[k, i], z[ahead + i] = z[i], state if state * state > _TINY or math.isnan(state) else 0.0
        for i in range(n):
            z[i] = z[ahead + i]
        old, new = new, old
    add_products(rows, queue, queue + waiting, own, groups)
    _add_up(own, d, n, last, first_state, bare(sums), len(sums))

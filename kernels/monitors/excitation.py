"""The Gram matrix G = Σ ψψᵀ of recent samples, which says what those samples alone can tell of θ.

It slides: three buckets take turns, each for at least 500 samples and 90 seconds. A fourth holds all that went before.
A network contributes every m-th sample, and at most its last 256 parameters, so that this stays cheap.
"""

import math

import numpy as np

from thetahat.kernels.native import (
    LANES,
    Vector,
    add_scaled,
    clear,
    copy,
    dot,
    inline,
    kernel,
    lanes,
    rescale,
)
from thetahat.kernels.native.blocks import copy_symmetric
from thetahat.kernels.native.lanes import where_less
from thetahat.kernels.native.vectors import add_outer
from thetahat.kernels.state import State
from thetahat.kernels.state.monitors import BUCKETS, Gram

BUCKET_SAMPLES = 500
_BUCKET_SECONDS = 90.0
_MOST_SAMPLES = 200_000
# Added to the unit diagonal. Rounding in the sums is smaller than this.
RIDGE = 1e-12


@kernel
def add_queue(s: State) -> None:
    """Call this before the sums are read."""
    gram, queue, weights = s.gram, s.gram.queue, s.gram.weights
    first, second, third, fourth = lanes(queue[0]), lanes(queue[1]), lanes(queue[2]), lanes(queue[3])
    start = gram.current % BUCKETS * LANES * gram.groups
    for i in range(0, gram.columns if gram.queued else 0, 2):
        upper, lower = lanes(gram.sums[start + i]), lanes(gram.sums[start + i + 1])
        a0, a1, a2, a3 = (
            weights[0] * queue[0, i],
            weights[1] * queue[1, i],
            weights[2] * queue[2, i],
            weights[3] * queue[3, i],
        )
        j = i + 1
        b0, b1, b2, b3 = (
            weights[0] * queue[0, j],
            weights[1] * queue[1, j],
            weights[2] * queue[2, j],
            weights[3] * queue[3, j],
        )
        for g in range((i >> 2) + 1):
            upper[g] = upper[g] + a0 * first[g] + a1 * second[g] + a2 * third[g] + a3 * fourth[g]
            lower[g] = lower[g] + b0 * first[g] + b1 * second[g] + b2 * third[g] + b3 * fourth[g]
    gram.queued = 0
    clear(weights, 1)


@inline
def _add_row(s: State, psi: Vector, error: float, weight: float) -> None:
    gram, bucket = s.gram, s.gram.current % BUCKETS
    copy(gram.queue[gram.queued & 3], psi[gram.first :], gram.groups)
    gram.weights[gram.queued & 3], gram.queued = weight, gram.queued + 1
    if gram.queued >= LANES:
        add_queue(s)
    if gram.with_target:
        add_scaled(gram.targets[bucket], weight * (error + dot(psi, s.theta, s.groups)), psi, s.groups)
    if not (s.sampled or gram.rows[bucket]):
        copy(gram.origins[bucket], s.theta, s.groups)
    low, high, values = lanes(gram.low[bucket]), lanes(gram.high[bucket]), lanes(s.signals.value)
    for g in range((s.inputs + s.outputs + 3) >> 2):
        low[g] = where_less(low[g], values[g], low[g], values[g]) if gram.rows[bucket] else values[g]
        high[g] = where_less(values[g], high[g], high[g], values[g]) if gram.rows[bucket] else values[g]
    gram.rows[bucket] += 1.0
    if gram.stride > 1:
        # Dense while young, and uneven, so that a periodic signal or one of several outputs is not always missed.
        gram.wait = min(gram.stride, int(gram.total) >> 5) - 1 + int(gram.rows[bucket]) * 7 % 11 % 3


@inline
def add_to_gram(s: State, psi: Vector, error: float, weight: float) -> None:
    gram = s.gram
    if s.black_box:
        copy(gram.latest, psi[gram.first :], gram.groups)
    if gram.wait > 0:
        gram.wait -= 1
    else:
        _add_row(s, psi, error, weight)


@inline
def recent_rows(s: State) -> float:
    return s.gram.rows[0] + s.gram.rows[1] + s.gram.rows[2]


@inline
def recent_entry(s: State, i: int, j: int) -> float:
    sums, apart, row, column = s.gram.sums, LANES * s.gram.groups, max(i, j), min(i, j)
    return sums[row, column] + sums[apart + row, column] + sums[2 * apart + row, column]


@kernel
def recent_span(s: State, i: int) -> float:
    """How far signal i has moved of late, as a share of its whole range."""
    low, high = math.inf, -math.inf
    for bucket in range(BUCKETS):
        if s.gram.rows[bucket]:
            low, high = min(low, s.gram.low[bucket, i]), max(high, s.gram.high[bucket, i])
    return (high - low) / (s.signals.high[i] - s.signals.low[i]) if high > low else 0.0


@inline
def _is_sought(s: State, i: int) -> bool:
    """A flaw is known from all the data, so the recent ones need not tell it from θ."""
    return not s.parameters - s.nuisances <= i < s.parameters


@kernel
def invert_recent(s: State) -> None:
    """Fill `diagonal` and `inverse`, by the sweep operator."""
    gram, d = s.gram, s.gram.columns
    inverse, scale, column = gram.inverse, gram.scale, gram.column
    gram.turned = 0.0
    for bucket in range(0 if s.sampled else BUCKETS):
        for i in range(s.parameters - s.nuisances if gram.rows[bucket] else 0):
            move = (s.theta[i] - gram.origins[bucket, i]) / (abs(s.theta[i]) + 0.1 * s.prior_std[i])
            gram.turned = min(max(gram.turned, 0.25 * move * move), 0.1)
    for i in range(d):
        gram.diagonal[i] = recent_entry(s, i, i)
        scale[i] = 1.0 / math.sqrt(gram.diagonal[i]) if gram.diagonal[i] > 1e-250 and _is_sought(s, i) else 0.0
        for j in range(i):
            inverse[i, j] = recent_entry(s, i, j) * scale[i] * scale[j]
        inverse[i, i] = RIDGE + (scale[i] > 0.0)
    # The symmetric sweep works on the lower triangle alone, and ends with minus the inverse there.
    for k in range(d):
        for i in range(d):
            column[i] = inverse[max(i, k), min(i, k)]
        reciprocal = 1.0 / max(column[k], RIDGE)
        add_outer(inverse, -reciprocal, column, gram.groups)
        for i in range(d):
            inverse[max(i, k), min(i, k)] = column[i] * reciprocal
        inverse[k, k] = -reciprocal
    for i in range(d):
        for j in range(i + 1):
            inverse[i, j] = inverse[j, i] = -inverse[i, j]


@kernel
def least_squares_gap(s: State, i: int) -> float:
    """How far θᵢ is from the least-squares fit to the recent samples."""
    gram, gap = s.gram, 0.0
    for j in range(s.parameters):
        gap += gram.inverse[i, j] * s.moved[j]
    return gap / math.sqrt(gram.diagonal[i])


@kernel
def prepare_gaps(s: State) -> None:
    """Put the scaled gradient of the recent sum of squares in `moved`."""
    gram = s.gram
    for i in range(s.parameters):
        slope = gram.targets[0, i] + gram.targets[1, i] + gram.targets[2, i]
        for j in range(s.parameters):
            slope -= recent_entry(s, i, j) * s.theta[j]
        s.moved[i] = slope * gram.scale[i]


@kernel
def _empty_bucket(s: State, bucket: int) -> None:
    gram = s.gram
    for i in range(LANES * gram.groups):
        clear(gram.sums[bucket * LANES * gram.groups + i], gram.groups)
    clear(gram.targets[bucket], gram.groups)
    gram.rows[bucket] = gram.samples[bucket] = gram.seconds = 0.0


@kernel
def roll_buckets(s: State, samples: float, seconds: float) -> None:
    gram, bucket, apart = s.gram, s.gram.current % BUCKETS, LANES * s.gram.groups
    gram.samples[bucket] += samples
    gram.total += samples
    gram.seconds += seconds
    samples = gram.samples[bucket]
    full = samples >= BUCKET_SAMPLES and (gram.seconds >= _BUCKET_SECONDS or samples >= _MOST_SAMPLES)
    # While θ̂ still moves, ψ turns with it, and seems to show directions that the data do not.
    young = s.identifiable and not (s.linear or gram.from_fit) and 2.0 * samples >= gram.total
    if (full or young) and gram.rows[bucket] >= 2.0 * gram.size:
        for i in range(gram.size):
            gram.strongest[i] = max(gram.strongest[i], recent_entry(s, i, i) / recent_rows(s))
            rescale(gram.sums[BUCKETS * apart + i], 0.99, gram.sums[BUCKETS * apart + i], gram.groups)
            add_scaled(gram.sums[BUCKETS * apart + i], 1.0, gram.sums[bucket * apart + i], gram.groups)
        gram.current = (bucket + 1) % BUCKETS
        _empty_bucket(s, gram.current)


@kernel
def clear_gram(s: State) -> None:
    s.gram.total = 0.0
    if s.gram.active:
        add_queue(s)
        for bucket in range(BUCKETS):
            _empty_bucket(s, bucket)


def take_over_sums(gram: Gram, old: Gram, pairs: np.ndarray) -> None:
    gram.sums[:] = 0.0
    for target, source in zip(np.split(gram.sums, BUCKETS + 1), np.split(old.sums, BUCKETS + 1), strict=True):
        copy_symmetric(source, target, pairs)


def take_information(s: State, information: np.ndarray, rows: int) -> None:
    """Let a whole log's rows stand for the recent ones."""
    gram, size = s.gram, s.parameters
    gram.sums[:], gram.weights[:], gram.rows[:], gram.samples[:], gram.queued, gram.current = 0, 0, 0, 0, 0, 0
    gram.sums[:size, :size] = information[:size, :size] * s.noise.level[0] * s.noise.typical[0]
    gram.rows[0] = gram.samples[0] = gram.total = rows
    gram.low[0], gram.high[0], gram.origins[0, :size], gram.strongest[:] = s.signals.low, s.signals.high, s.theta, 0

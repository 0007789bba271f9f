"""One noise model for all disturbances: ε is predicted from means of its own past, and θ is fitted to the rest.

    v = √(σ²/S) [ψ, ε + ψᵀθ]         a reading's row, which stays true while θ moves
    m₁ ← v(k − 1),   m_b ← m_b + g_b (m_(b−1) − m_b),   g = 1, 1/2, 1/4, …       for each output
    v_white = v − Σ c m              over the means of all outputs

The same filter acts on ψ and on ε, so this is the prediction-error method with an autoregressive noise model. It is
consistent under feedback, and need not know where a disturbance enters. The coefficients c come from a refit.
"""

import math

import numpy as np

from thetahat.kernels.native import LANES, Matrix, Vector, add_scaled, clear, copy, dot, inline, kernel, lanes, rescale
from thetahat.kernels.state import State
from thetahat.kernels.state.corrections import SPANS, Whitening

# The last group of a row holds these. The weight is 0 where there was no reading.
TARGET, WEIGHT, OPENING = 0, 1, 2
OPENING_READINGS = 3
_WILD = 400.0  # squared, in standard deviations


@inline
def remember(memory: Matrix, j: int, row: Vector, groups: int) -> None:
    gain = 0.5 ** (SPANS - 2)
    for b in range(j * SPANS + SPANS - 1, j * SPANS, -1):
        mean, younger = lanes(memory[b]), lanes(memory[b - 1])
        for g in range(groups):
            mean[g] += gain * (younger[g] - mean[g])
        gain *= 2.0
    first, latest = lanes(memory[j * SPANS]), lanes(row)
    for g in range(groups):
        first[g] = latest[g] + 1e-120  # so that no mean decays until it is subnormal


@inline
def forget(memory: Matrix, j: int, groups: int) -> None:
    for b in range(j * SPANS, (j + 1) * SPANS):
        clear(memory[b], groups)


@inline
def foretell(result: Vector, coefficients: Vector, memory: Matrix, outputs: int, groups: int) -> None:
    clear(result, groups)
    for b in range(outputs * SPANS):
        add_scaled(result, coefficients[b], memory[b], groups)


@kernel
def recall(s: State) -> None:
    """Call this at the start of a sample."""
    whitening = s.whitening
    for j in range(s.outputs):
        whitening.rows[j, LANES * s.groups + WEIGHT] = 0.0
        if whitening.active:
            foretell(whitening.past[j], whitening.coefficients[j], whitening.memory, s.outputs, s.groups + 1)


@inline
def expected_innovation(s: State, j: int) -> float:
    past = s.whitening.past[j]
    return (past[LANES * s.groups + TARGET] - dot(past, s.theta, s.groups)) / s.whitening.weight[j]


@kernel
def note_reading(s: State, j: int, psi: Vector, innovation: float, weight: float) -> None:
    row = s.whitening.rows[j]
    rescale(row, weight, psi, s.groups)
    row[LANES * s.groups + TARGET] = weight * (
        innovation + (0.0 if s.whitening.traced else dot(psi, s.theta, s.groups))
    )
    row[LANES * s.groups + WEIGHT] = s.whitening.weight[j] = weight
    row[LANES * s.groups + OPENING], s.whitening.opening[j] = s.whitening.opening[j], max(s.whitening.opening[j] - 1, 0)


@kernel
def whiten(s: State, j: int, psi: Vector, variance: float) -> float:
    """Leave the whitened ψ in `gradient`, and return the part of the innovation that the past foretold."""
    whitening = s.whitening
    whitening.weight[j] = weight_of(s, j, variance)
    copy(whitening.gradient, psi, s.groups)
    add_scaled(whitening.gradient, -1.0 / whitening.weight[j], whitening.past[j], s.groups)
    return expected_innovation(s, j)


@inline
def weight_of(s: State, j: int, variance: float) -> float:
    return max(math.sqrt(s.noise.level[j] / variance), 1e-30)


@inline
def following_gain(s: State, j: int, miss: float) -> float:
    """The share of an innovation that the filter and the noise model carry into the next prediction."""
    whitening = s.whitening
    rest = whitening.weight[j] ** 2
    if miss * miss * rest > _WILD * s.noise.level[j]:
        return 0.0
    return 1.0 - rest * (1.0 - (min(max(whitening.coefficients[j, j * SPANS], 0.0), 1.0) if whitening.active else 0.0))


@kernel
def memorise(s: State) -> None:
    """Call this at the end of a sample. In a forecast, what was foretold stands in for the readings."""
    whitening = s.whitening
    for j in range(s.outputs):
        if whitening.rows[j, LANES * s.groups + WEIGHT] > 0.0:
            remember(whitening.memory, j, whitening.rows[j], s.groups + 1)
        elif s.frozen and s.signals.age[s.inputs + j]:
            remember(whitening.memory, j, whitening.past[j], s.groups + 1)


@kernel
def forget_disturbance(s: State, j: int) -> None:
    """The state has been moved to a reading, and so has taken it up, or the past is of another time."""
    s.whitening.opening[j] = OPENING_READINGS
    if s.whitening.active:
        forget(s.whitening.memory, j, s.groups + 1)


def set_coefficients(whitening: Whitening, coefficients: np.ndarray) -> None:
    whitening.coefficients[:] = coefficients
    whitening.weight[whitening.weight == 0] = 1.0

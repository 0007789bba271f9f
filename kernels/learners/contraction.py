"""How much can remain of the gradient learner's initial error θ̃₀, on a model that is linear in θ (Praly, hal-01423048).

Each step that is applied multiplies θ̃ by I − share · ΦΦᵀ/|Φ|². Their product T is kept, and ‖T‖ is the true worst case.
Over a window of N steps, with G = Σ φφᵀ, S = Σ |φ|² and m = min(2 − |φ|²), his equations 10 and 6 give ‖T‖² ≤ 1 − a:

    discrete      a = m λmin(G) / (N + S²)          sharper: a = m λmin(G) / (1 + S/√2)²
    continuous    a =   λmin(G) / (1 + S²)          sharper: a = 2 λmin(G) / (1 + S/√2)²      G and S as integrals

His bound is the product of the 1 − a/2. The window bound is that of the √(1 − a), with the larger a.
"""

import math

from thetahat.kernels.native import (
    Vector,
    add_scaled,
    clear,
    dot,
    inline,
    kernel,
    multiply,
)
from thetahat.kernels.native.vectors import flush_tiny
from thetahat.kernels.spec import GradientSpec
from thetahat.kernels.state import State
from thetahat.kernels.state.learners import MARKS, MARKS_PER_DOUBLING

# What rounding may add to the error in a step, for each parameter, where the initial error is of θ's own size.
_ROUNDING = 1e-15
RECENT = 1 / 8


def window_of(spec: GradientSpec, parameters: int) -> float:
    """By default a few samples for each parameter: λmin needs that many, and longer windows loosen the bound."""
    return spec.window or max(20, 4 * parameters)


@kernel
def _open_window(s: State) -> None:
    c = s.contraction
    for i in range(s.parameters):
        clear(c.gram[i], s.groups)
    c.steps = c.window_samples = 0
    c.window_seconds = c.energy = c.largest = 0.0


@kernel
def _set_identity(s: State) -> None:
    for i in range(s.parameters):
        clear(s.contraction.transition[i], s.groups)
        s.contraction.transition[i, i] = s.free[i]
    _open_window(s)


@kernel
def add_step(s: State, regressor: Vector, square: float, size: float, share: float) -> None:
    """`square` is |Φ|², and `size` is |φ|² or its integral."""
    c = s.contraction
    if not c.running:
        c.running, c.since = True, s.counts.samples
        c.samples = c.marked = c.windows = 0
        c.praly = c.windowed = c.banked = c.next_mark = 1.0
        c.seconds = c.rounding = c.progress = c.recent_progress = c.recent_samples = 0.0
        _set_identity(s)
    if not share <= 2.0:
        c.void = True
    if c.void:
        return
    size = min(size, 1e100)
    multiply(c.row, regressor, c.transition, s.parameters, s.groups)
    shrink, weight = -share / square, size / square
    for i in range(s.parameters):
        add_scaled(c.transition[i], shrink * regressor[i], c.row, s.groups)
        add_scaled(c.gram[i], weight * regressor[i], regressor, (i >> 2) + 1)
    c.steps += 1
    c.energy, c.largest = c.energy + size, max(c.largest, size)
    c.rounding += _ROUNDING * (s.parameters + 1)


@kernel
def _exceeds(s: State, level: float) -> bool:
    """Whether λmin(G) > level, over the free parameters: whether G − level · I has a Cholesky factor."""
    c = s.contraction
    for i in range(s.parameters):
        row = c.factor[i]
        clear(row, s.groups)
        for j in range(i + 1 if s.free[i] else 0):
            rest = c.gram[i, j] - dot(row, c.factor[j], (j + 3) >> 2)
            if j < i:
                row[j] = rest * c.factor[j, j]
            elif rest > level:
                row[i] = 1.0 / math.sqrt(rest - level)
            else:
                return False
    return True


@kernel
def _least_eigenvalue(s: State) -> float:
    """From below, by bisection. What is within the rounding of G counts as 0."""
    c = s.contraction
    floor = low = max(1e-13 * c.energy, 1e-100)
    high = c.energy
    if not _exceeds(s, low):
        return 0.0
    for _ in range(16):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _exceeds(s, middle) else (low, middle)
    return low - floor


@kernel
def _close_window(s: State) -> None:
    c, least = s.contraction, _least_eigenvalue(s)
    margin = 1.0 if c.continuous else 2.0 - c.largest
    his = margin * least / ((1.0 if c.continuous else max(c.steps, 1)) + c.energy**2)
    sharper = (2.0 if c.continuous else margin) * least / (1.0 + c.energy / math.sqrt(2.0)) ** 2
    progress = -0.5 * math.log1p(-min(max(his, sharper), 1.0 - 1e-12))
    c.praly = max(c.praly * (1.0 - 0.5 * his), 1e-100)
    c.windowed = max(c.windowed * math.exp(-progress), 1e-100)
    fresh = min(_ROUNDING * (s.parameters + 1) * c.steps, c.rounding)
    c.rounding = fresh + (c.rounding - fresh) * math.exp(-progress)
    c.progress += progress
    c.recent_progress = (1.0 - RECENT) * c.recent_progress * (c.recent_progress > 1e-100) + progress
    c.recent_samples = (1.0 - RECENT) * c.recent_samples + c.window_samples
    c.windows += 1
    for i in range(s.parameters):
        flush_tiny(c.transition[i], s.groups)
    _open_window(s)


@kernel
def end_sample(s: State) -> None:
    c = s.contraction
    if c.void or not c.running:
        return
    c.samples, c.window_samples = c.samples + 1, c.window_samples + 1
    c.seconds, c.window_seconds = c.seconds + s.clock.step, c.window_seconds + s.clock.step
    if c.level > 0.0:
        # A factorisation costs d³, so a large model tries it less often.
        full = c.window_samples % (1 + (s.parameters >> 3)) == 0 and _exceeds(s, c.level)
    else:
        full = (c.window_seconds * (1.0 + 1e-9) if c.timed else c.window_samples) >= c.width
    if full:
        _close_window(s)
    while c.samples >= c.next_mark and c.marked < MARKS:
        c.marks[c.marked] = c.progress
        c.marked += 1
        c.next_mark = 2.0 ** (c.marked / MARKS_PER_DOUBLING)


@kernel
def interrupt(s: State) -> None:
    """θ was moved into its bounds. That adds no error if the truth is within them, but it is no step of the product."""
    c, square = s.contraction, 0.0
    if c.running:
        for i in range(s.parameters):
            square += dot(c.transition[i], c.transition[i], s.groups)
        # The Frobenius norm is at least ‖T‖, and far cheaper.
        c.banked = max(min(c.banked * min(math.sqrt(square), 1.0), c.windowed), 1e-100)
        _set_identity(s)


@inline
def start_afresh(s: State) -> None:
    """The bound counts from the next step."""
    s.contraction.running = False


@inline
def void_bound(s: State) -> None:
    s.contraction.void = True

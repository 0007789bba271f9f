"""Each input as the plant felt it, with the derivatives by its flaws. Every flaw is zero on clean data.

    clean(k) = u(k) − w_s spike(k) − Σ w_m detail_m(k)
    shaped(k) = (1 − λ) clean(k) + λ shaped(k − 1)
    at the sample:   shaped(t − delay), on a line between two samples
    over the step:   (1 − glide/2) shaped(t − delay − step) + glide/2 shaped(t − delay)

A spike is a jump that is undone within three samples. The details are what means over 3, 7 and some 35 samples take
away in turn, and no mean reaches across a jump. Both need later samples, so the model runs behind the stream for them.
"""

from thetahat.kernels.native import Vector, clear, inline, kernel
from thetahat.kernels.screening.history import lagged, samples_ago
from thetahat.kernels.state import State
from thetahat.kernels.state.corrections import (
    COARSE,
    DELAY,
    FINE,
    GLIDE,
    LAG,
    LOOKAHEAD,
    MEDIUM,
    SHAPED_COLUMNS,
    SPIKES,
)

# A shaped row has the value, its derivatives in the columns of the terms, and then these.
_VALUE, _DESPIKED, _LEVEL, _RUN = 0, 6, 7, 8
_LONGEST_RUN = 32.0
# As shares of a jump, which is 5.7 std of white noise: the step that ends a mean, and how far the mean of 7 may be
# from the long one before that starts again.
_STEP, _APART = 0.75, 0.25
# Keeps a derivative that decays from turning subnormal, which is slow.
_TINY = 1e-120


@inline
def _row(s: State, i: int, lag: int) -> Vector:
    history = s.history
    return s.felt.rows[s.felt.slot[i] * (history.mask + 1) + ((history.newest - lag) & history.mask)]


@inline
def _term(s: State, i: int, kind: int) -> float:
    place = s.felt.terms[i, kind]
    return s.theta[place] if place >= 0 else 0.0


@inline
def _spike(s: State, i: int, jump: float) -> float:
    raw, before = lagged(s.history, LOOKAHEAD)[i], _row(s, i, LOOKAHEAD + 1)[_DESPIKED]
    back = raw
    for lag in range(LOOKAHEAD):
        later = lagged(s.history, lag)[i]
        back = later if abs(later - before) < abs(back - before) else back
    spike = raw - min(max(raw, min(before, back)), max(before, back))
    return spike if abs(spike) > jump else 0.0


@inline
def _details(s: State, i: int, value: float, jump: float) -> tuple[float, float, float]:
    row, before = _row(s, i, LOOKAHEAD), _row(s, i, LOOKAHEAD + 1)
    past = ahead = pasts = aheads = near = nears = 0.0
    older = newer = value
    for apart in range(1, LOOKAHEAD + 1):
        earlier, later = _row(s, i, LOOKAHEAD + apart)[_DESPIKED], lagged(s.history, LOOKAHEAD - apart)[i]
        if pasts == apart - 1 and abs(earlier - older) <= _STEP * jump:
            past, pasts, older = past + earlier, pasts + 1.0, earlier
        if aheads == apart - 1 and abs(later - newer) <= _STEP * jump:
            ahead, aheads, newer = ahead + later, aheads + 1.0, later
        if apart == 1:
            near, nears = past + ahead, pasts + aheads
    short, middle = (value + near) / (1.0 + nears), (value + past + ahead) / (1.0 + pasts + aheads)
    run = min(before[_RUN] + 1.0, _LONGEST_RUN) if pasts and abs(middle - before[_LEVEL]) <= _APART * jump else 1.0
    row[_LEVEL], row[_RUN] = before[_LEVEL] + (value - before[_LEVEL]) / run + _TINY, run
    long = (run * row[_LEVEL] + ahead) / (run + aheads) if run > pasts else middle
    return value - short, short - middle, middle - long


@kernel
def shape_inputs(s: State) -> None:
    """The history has a new row. The rows that have too few after them yet are taken as they are."""
    for i in range(s.history.width):
        if s.felt.slot[i] < 0:
            continue
        pole, spike, fine, medium, coarse = _term(s, i, LAG), 0.0, 0.0, 0.0, 0.0
        if s.felt.lookahead:
            jump = s.felt.jump[s.felt.slot[i]]
            spike = _spike(s, i, jump)
            value = _row(s, i, LOOKAHEAD)[_DESPIKED] = lagged(s.history, LOOKAHEAD)[i] - spike
            fine, medium, coarse = _details(s, i, value, jump)
        for lag in range(s.felt.lookahead, -1, -1):
            row, before, clean = _row(s, i, lag), _row(s, i, lag + 1), lagged(s.history, lag)[i]
            for kind, part in ((SPIKES, spike), (FINE, fine), (MEDIUM, medium), (COARSE, coarse)):
                clean -= _term(s, i, kind) * part
                row[kind] = pole * before[kind] - (1.0 - pole) * part + _TINY
            row[_VALUE] = clean + pole * (before[_VALUE] - clean)
            row[LAG] = pole * before[LAG] + before[_VALUE] - clean + _TINY
            spike = fine = medium = coarse = 0.0


@kernel
def rest_inputs(s: State) -> None:
    """Take the inputs to have stood at their present values."""
    for i in range(s.history.width):
        for lag in range(s.history.mask + 1 if s.felt.slot[i] >= 0 else 0):
            row = _row(s, i, lag)
            clear(row, SHAPED_COLUMNS >> 2)
            row[_VALUE] = row[_DESPIKED] = row[_LEVEL] = lagged(s.history, 0)[i]


@inline
def _mix(s: State, i: int, column: int, lag: int, newer: float, own: float, older: float) -> float:
    """A weighted sum of three neighbouring rows, of which `lag` is the first."""
    if s.felt.slot[i] < 0:
        history = s.history
        return newer * lagged(history, lag)[i] + own * lagged(history, lag + 1)[i] + older * lagged(history, lag + 2)[i]
    return newer * _row(s, i, lag)[column] + own * _row(s, i, lag + 1)[column] + older * _row(s, i, lag + 2)[column]


@kernel
def felt_input(s: State, i: int, behind: int, delay: float, over_step: bool, tangent: Vector) -> float:
    """At the row that is `behind` the newest, or over the step that ends there. `tangent` gets its derivatives by θ."""
    terms = s.felt.terms[i]
    lag, share, seconds = samples_ago(s.history, behind, delay + _term(s, i, DELAY))
    now = 0.5 * _term(s, i, GLIDE) if over_step else 1.0
    newer, own, older = now * (1.0 - share), now * share + (1.0 - now) * (1.0 - share), (1.0 - now) * share
    if terms[DELAY] >= 0:
        tangent[terms[DELAY]] = (
            _mix(s, i, _VALUE, lag, -now, 2.0 * now - 1.0, 1.0 - now) / seconds * s.free[terms[DELAY]]
        )
    if terms[GLIDE] >= 0:
        tangent[terms[GLIDE]] = 0.5 * over_step * _mix(s, i, _VALUE, lag, 1.0 - share, 2.0 * share - 1.0, -share)
    for kind in range(LAG, COARSE + 1):
        if terms[kind] >= 0:
            tangent[terms[kind]] = _mix(s, i, kind, lag, newer, own, older)
    return _mix(s, i, _VALUE, lag, newer, own, older)


def set_jumps(s: State, jumps: list[float]) -> None:
    """One for each of the model's inputs."""
    s.felt.jump[:] = [jump for jump, slot in zip(jumps, s.felt.slot, strict=True) if slot >= 0]


def take_inputs_as_exact(s: State) -> None:
    """For inputs that are proposed rather than measured. Their delays and lags stay."""
    places = s.felt.terms[:, SPIKES : COARSE + 1]
    s.theta[places[places >= 0]] = 0.0

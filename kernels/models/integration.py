"""Integrates dx/dt = f over one sample, with the exact derivatives of the result by θ and by the starting x.

Classical Runge-Kutta (order 4) takes as many substeps as the fastest mode needs. Where that would be more than eight,
the plant is stiff, and Alexander's L-stable SDIRK method (order 3; SIAM J. Numer. Anal. 14, 1977) takes over.
Either halves a substep whose estimated error is too large, as it is where f bends or jumps within the sample.
"""

import math

from thetahat.kernels.expressions.evaluation import execute
from thetahat.kernels.native import (
    Vector,
    add_scaled,
    clear,
    copy,
    inline,
    kernel,
    lanes,
    rescale,
)
from thetahat.kernels.state import State

# In time constants of the fastest mode.
LONGEST_SUBSTEP = 0.5
MOST_SUBSTEPS = 8
STIFF_SUBSTEPS = 4
TOLERANCE = 3e-3
# As shares of a sample. Substeps this short are taken whatever their error, which bounds a sample's cost.
SHORTEST, SHORTEST_STIFF = 1 / 32, 1 / 256
NEWTON_STEPS = 16
_RK4_WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)
_RK4_NEXT = (0.5, 0.5, 1.0, 0.0)
GAMMA = 0.43586652150845900
SDIRK = (
    (0.0, 0.0),
    ((1 - GAMMA) / 2, 0.0),
    (-(6 * GAMMA**2 - 16 * GAMMA + 1) / 4, (6 * GAMMA**2 - 20 * GAMMA + 5) / 4),
)


@inline
def seed_states(s: State, x: Vector) -> None:
    """Load x, as the variables that tangents are taken by."""
    for i in range(s.states):
        register = s.parameters + i
        s.tape.values[register] = x[i]
        clear(s.tape.tangents[register], s.integration.groups)
        s.tape.tangents[register, register] = 1.0


@inline
def _evaluate(s: State) -> None:
    tape, work = s.tape, s.integration
    work.evaluations += 1
    execute(tape.code, work.start, work.stop, tape.values, tape.points, tape.tangents, work.groups)


@inline
def _jacobian(s: State, i: int, j: int) -> float:
    return s.tape.tangents[s.integration.results[i], s.parameters + j]


@kernel
def _fastest_rate(s: State) -> float:
    """About the spectral radius of |∂f/∂x|, by power iteration, which the states' units do not change."""
    n, vector, product = s.states, s.integration.point, s.integration.residual
    if n == 1:
        return abs(_jacobian(s, 0, 0))
    growth = 1.0
    for i in range(n):
        vector[i] = 1.0
    for iteration in range(8):
        size = 0.0
        for i in range(n):
            product[i] = 0.0
            for j in range(n):
                product[i] += abs(_jacobian(s, i, j)) * vector[j]
            size += product[i]
        if not size > 0.0:
            return 0.0
        for i in range(n):
            vector[i] = product[i] / size
        growth *= size if iteration >= 4 else 1.0
    return math.sqrt(math.sqrt(growth))


@inline
def _excess(s: State, i: int, error: float, travel: float) -> float:
    """State i's error over what is allowed: a share of how far it moves in this sample, or rounding."""
    start, end = s.x[i], s.x_next[i]
    excess = abs(error) / (TOLERANCE * max(travel, abs(end - start)) + 1e-9 * abs(start) + 1e-100)
    return excess if excess < 1e30 else 1e30


@kernel
def _explicit_error(s: State, step: float) -> float:
    """By the third-order result that the rates at the end give. That evaluation also leaves ∂f/∂x there."""
    work, k, worst = s.integration, s.integration.rates, 0.0
    seed_states(s, s.x_next)
    _evaluate(s)
    for i in range(s.states):
        travel = step * max(abs(k[0, i]), abs(k[1, i]), abs(k[3, i]))
        error = abs(k[3, i] - s.tape.values[work.results[i]]) / 6.0
        # That misses a jump in f, which bends the stages' rates as no smooth f does.
        error += 10.0 * TOLERANCE * abs(k[0, i] - 2.0 * k[2, i] + k[3, i])
        worst = max(worst, _excess(s, i, step * error, travel))
    return worst


@inline
def _runge_kutta(s: State, step: float, evaluated: bool) -> float:
    """Returns the error, over what is allowed."""
    work, tape, n, groups = s.integration, s.tape, s.states, s.integration.groups
    for i in range(n):
        tape.values[s.parameters + i] = s.x_next[i]
        copy(tape.tangents[s.parameters + i], work.tangent[i], groups)
    for stage in range(4):
        if stage or not evaluated:
            _evaluate(s)
        weight, ahead = step * _RK4_WEIGHTS[stage], step * _RK4_NEXT[stage]
        # A rate may be a state's own register, so all are read before any is written.
        for i in range(n):
            work.rates[stage, i] = tape.values[work.results[i]]
            s.x_next[i] += weight * work.rates[stage, i]
            rate, start = lanes(tape.tangents[work.results[i]]), lanes(work.start_tangent[i])
            result, following = lanes(work.tangent[i]), lanes(work.stage_tangents[i])
            for g in range(groups):
                result[g] += weight * rate[g]
                following[g] = start[g] + ahead * rate[g]
        for i in range(n):
            tape.values[s.parameters + i] = work.start_state[i] + ahead * work.rates[stage, i]
            copy(tape.tangents[s.parameters + i], work.stage_tangents[i], groups)
    # Rates that lie on a straight line need no further check.
    k = work.rates
    for i in range(n):
        bend = abs(k[1, i] - k[2, i]) + abs(k[0, i] - 2.0 * k[2, i] + k[3, i])
        if not bend <= 10.0 * TOLERANCE * max(abs(k[0, i]), abs(k[3, i])):
            return _explicit_error(s, step)
    return 0.0


@kernel
def _solve(s: State, first_row: int) -> None:
    """Apply the inverse of `system` to `residual` and to n rows of `stage_tangents`, by Gauss-Jordan elimination."""
    work, n, groups = s.integration, s.states, s.integration.groups
    system, residual, rows = work.system, work.residual, work.stage_tangents
    for k in range(n):
        for i in range(k + 1, n):
            # Adding a row with a larger entry does for a swap.
            if abs(system[i, k]) > 2.0 * abs(system[k, k]):
                add_scaled(system[k], 1.0, system[i], s.state_groups)
                add_scaled(rows[first_row + k], 1.0, rows[first_row + i], groups)
                residual[k] += residual[i]
        inverse = 1.0 / system[k, k]
        rescale(system[k], inverse, system[k], s.state_groups)
        rescale(rows[first_row + k], inverse, rows[first_row + k], groups)
        residual[k] *= inverse
        for i in range(n):
            factor = -system[i, k]
            if i != k and factor != 0.0:
                add_scaled(system[i], factor, system[k], s.state_groups)
                add_scaled(rows[first_row + i], factor, rows[first_row + k], groups)
                residual[i] += factor * residual[k]


@kernel
def _fill_system(s: State, step: float) -> None:
    for i in range(s.states):
        for j in range(s.states):
            s.integration.system[i, j] = (i == j) - step * _jacobian(s, i, j)


@kernel
def _implicit_stage(s: State, step: float, own: int) -> bool:
    """Solve Y = base + step · f(Y) by Newton's method, into `point`, with Y's tangents in the rows from `own`."""
    work, n, base = s.integration, s.states, 3 * s.states
    for _ in range(NEWTON_STEPS):
        seed_states(s, work.point)
        _evaluate(s)
        for i in range(n):
            work.residual[i] = work.stages[base + i] + step * s.tape.values[work.results[i]] - work.point[i]
            copy(work.stage_tangents[own + i], work.stage_tangents[base + i], work.groups)
            for k in range(s.parameters):
                work.stage_tangents[own + i, k] += step * s.tape.tangents[work.results[i], k]
        _fill_system(s, step)
        _solve(s, own)
        done = True
        for i in range(n):
            work.point[i] += work.residual[i]
            done &= abs(work.residual[i]) <= 1e-9 * (abs(work.point[i]) + abs(work.stages[base + i]))
        if done:
            return True
    return False


@kernel
def _sdirk(s: State, step: float, last_resort: bool) -> float:
    """Returns the error, over what is allowed."""
    work, n, groups, base = s.integration, s.states, s.integration.groups, 3 * s.states
    stages, tangents, worst = work.stages, work.stage_tangents, 0.0
    copy(work.point, s.x_next, s.state_groups)
    for stage in range(3):
        for i in range(n):
            stages[base + i] = s.x_next[i]
            copy(tangents[base + i], work.tangent[i], groups)
            for earlier in range(stage):
                stages[base + i] += SDIRK[stage][earlier] / GAMMA * stages[earlier * n + i]
                add_scaled(tangents[base + i], SDIRK[stage][earlier] / GAMMA, tangents[earlier * n + i], groups)
        if not (_implicit_stage(s, GAMMA * step, stage * n) or last_resort):
            return 1e30
        # Each stage keeps Y − base, which is γ · step · f(Y). The last stage's Y is the result.
        for i in range(n):
            stages[stage * n + i] = work.point[i] - stages[base + i]
            add_scaled(tangents[stage * n + i], -1.0 * (stage < 2), tangents[base + i], groups)
    for i in range(n):
        s.x_next[i] = work.point[i]
        copy(work.tangent[i], tangents[2 * n + i], groups)
        # The difference from the embedded second-order result.
        work.residual[i] = stages[i] - 2.0 * stages[n + i] + stages[2 * n + i]
    # That one is not L-stable, so what is too fast to matter is filtered out of the difference.
    _fill_system(s, GAMMA * step)
    _solve(s, base)
    for i in range(n):
        worst = max(worst, _excess(s, i, work.residual[i], abs(stages[i]) / GAMMA))
    return worst


@inline
def integrate(s: State, step: float) -> None:
    """Fill x_next, A and B. θ and u are in their registers."""
    work, n, d = s.integration, s.states, s.parameters
    seed_states(s, s.x)
    for i in range(n):
        s.x_next[i] = s.x[i]
        copy(work.tangent[i], s.tape.tangents[d + i], work.groups)
    _evaluate(s)
    needed = _fastest_rate(s) * step / LONGEST_SUBSTEP
    stiff, evaluated = not needed < MOST_SUBSTEPS, True
    # As shares of the sample.
    left, longest = 1.0, 1.0 / (STIFF_SUBSTEPS if stiff else int(needed) + 1)
    share = longest
    while left > 1e-9:
        for i in range(n):
            work.start_state[i] = s.x_next[i]
            copy(work.start_tangent[i], work.tangent[i], work.groups)
        share = min(share, left)
        shortest = share <= (SHORTEST_STIFF if stiff else SHORTEST)
        error = _sdirk(s, share * step, shortest) if stiff else _runge_kutta(s, share * step, evaluated)
        evaluated = False
        if error > 1.0 and not stiff and not _fastest_rate(s) * step < LONGEST_SUBSTEP * MOST_SUBSTEPS:
            stiff, shortest, longest = True, False, 1.0 / STIFF_SUBSTEPS
        if error <= 1.0 or shortest:
            left = left - share if error < 1e30 or math.isfinite(s.x_next[0]) else 0.0
            share = min(2.0 * share, longest) if error < 0.2 else share
        else:
            share = min(0.5 * share, longest)
            for i in range(n):
                s.x_next[i] = work.start_state[i]
                copy(work.tangent[i], work.start_tangent[i], work.groups)
    for i in range(n):
        for k in range(d):
            s.B[i, k] = work.tangent[i, k]
        for j in range(n):
            s.A[i, j] = work.tangent[i, d + j]

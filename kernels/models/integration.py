"""Integrates dx/dt = f over one sample, with the exact derivatives of the result by θ and by the starting x.

Classical Runge-Kutta (order 4) takes as many substeps as the fastest mode needs. Where that would be more than eight,
the plant is stiff, and Alexander's L-stable SDIRK method (order 3; SIAM J. Numer. Anal. 14, 1977) takes over.
"""

import math
from typing import TYPE_CHECKING

from thetahat.kernels.expressions.evaluation import execute
from thetahat.kernels.native import (
    Block,
    Indices,
    Matrix,
    Vector,
    add_scaled,
    clear,
    copy,
    inline,
    kernel,
    lanes,
    rescale,
    scratch,
    setting,
)

if TYPE_CHECKING:
    from thetahat.kernels.state import State

# In time constants of the fastest mode.
_LONGEST_SUBSTEP = 0.5
_MOST_SUBSTEPS = 8
_STIFF_SUBSTEPS = 4
_RK4_WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)
_RK4_NEXT = (0.5, 0.5, 1.0, 0.0)
_GAMMA = 0.43586652150845900
_SDIRK = (
    (0.0, 0.0),
    ((1 - _GAMMA) / 2, 0.0),
    (-(6 * _GAMMA**2 - 16 * _GAMMA + 1) / 4, (6 * _GAMMA**2 - 20 * _GAMMA + 5) / 4),
)


class Integration(Block):
    start: int = setting()  # of f's program
    stop: int = setting()
    groups: int = setting()  # of a tangent
    results: Indices = setting("states")
    tangent: Matrix = scratch("states", "tangents")  # of x_next
    # Four rows for each state: the stages' rates, or partial sums of them.
    stages: Vector = scratch("stage_rows")
    stage_tangents: Matrix = scratch("stage_rows", "tangents")
    system: Matrix = scratch("states", "states")
    point: Vector = scratch("states")
    residual: Vector = scratch("states")


@inline
def seed_states(s: "State", x: Vector) -> None:
    """Load x, as the variables that tangents are taken by."""
    for i in range(s.states):
        register = s.parameters + i
        s.tape.values[register] = x[i]
        clear(s.tape.tangents[register], s.integration.groups)
        s.tape.tangents[register, register] = 1.0


@inline
def _evaluate(s: "State") -> None:
    tape, work = s.tape, s.integration
    execute(tape.code, work.start, work.stop, tape.values, tape.points, tape.tangents, work.groups)


@inline
def _jacobian(s: "State", i: int, j: int) -> float:
    return s.tape.tangents[s.integration.results[i], s.parameters + j]


@inline
def _fastest_rate(s: "State") -> float:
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
def _runge_kutta(s: "State", step: float, evaluated: bool) -> None:
    work, tape, n, groups = s.integration, s.tape, s.states, s.integration.groups
    for i in range(n):
        work.stages[i] = tape.values[s.parameters + i] = s.x_next[i]
        copy(work.stage_tangents[i], work.tangent[i], groups)
        copy(tape.tangents[s.parameters + i], work.tangent[i], groups)
    for stage in range(4):
        if stage or not evaluated:
            _evaluate(s)
        weight, ahead = step * _RK4_WEIGHTS[stage], step * _RK4_NEXT[stage]
        # A rate may be a state's own register, so all are read before any is written.
        for i in range(n):
            rate, rate_tangent = tape.values[work.results[i]], lanes(tape.tangents[work.results[i]])
            s.x_next[i] += weight * rate
            work.point[i] = work.stages[i] + ahead * rate
            sum_, start, next_ = (
                lanes(work.tangent[i]),
                lanes(work.stage_tangents[i]),
                lanes(work.stage_tangents[n + i]),
            )
            for g in range(groups):
                sum_[g] += weight * rate_tangent[g]
                next_[g] = start[g] + ahead * rate_tangent[g]
        for i in range(n):
            tape.values[s.parameters + i] = work.point[i]
            copy(tape.tangents[s.parameters + i], work.stage_tangents[n + i], groups)


@kernel
def _solve(s: "State", first_row: int) -> None:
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
def _implicit_stage(s: "State", step: float, own: int) -> None:
    """Solve Y = base + step · f(Y) by Newton's method, into `point`, with Y's tangents in the rows from `own`."""
    work, n, base = s.integration, s.states, 3 * s.states
    for _ in range(20):
        seed_states(s, work.point)
        _evaluate(s)
        for i in range(n):
            work.residual[i] = work.stages[base + i] + step * s.tape.values[work.results[i]] - work.point[i]
            copy(work.stage_tangents[own + i], work.stage_tangents[base + i], work.groups)
            for k in range(s.parameters):
                work.stage_tangents[own + i, k] += step * s.tape.tangents[work.results[i], k]
            for j in range(n):
                work.system[i, j] = (i == j) - step * _jacobian(s, i, j)
        _solve(s, own)
        done = True
        for i in range(n):
            work.point[i] += work.residual[i]
            done &= abs(work.residual[i]) <= 1e-9 * (abs(work.point[i]) + abs(work.stages[base + i]))
        if done:
            return


@kernel
def _sdirk(s: "State", step: float) -> None:
    work, n, groups, base = s.integration, s.states, s.integration.groups, 3 * s.states
    stages, tangents = work.stages, work.stage_tangents
    copy(work.point, s.x_next, s.state_groups)
    for stage in range(3):
        for i in range(n):
            stages[base + i] = s.x_next[i]
            copy(tangents[base + i], work.tangent[i], groups)
            for earlier in range(stage):
                stages[base + i] += _SDIRK[stage][earlier] / _GAMMA * stages[earlier * n + i]
                add_scaled(tangents[base + i], _SDIRK[stage][earlier] / _GAMMA, tangents[earlier * n + i], groups)
        _implicit_stage(s, _GAMMA * step, stage * n)
        # Each stage keeps Y − base, which is γ · step · f(Y). The last stage's Y is the result.
        for i in range(n if stage < 2 else 0):
            stages[stage * n + i] = work.point[i] - stages[base + i]
            add_scaled(tangents[stage * n + i], -1.0, tangents[base + i], groups)
    for i in range(n):
        s.x_next[i] = work.point[i]
        copy(work.tangent[i], tangents[2 * n + i], groups)


@inline
def integrate(s: "State", step: float) -> None:
    """Fill x_next, A and B. θ and u are in their registers."""
    work, n, d = s.integration, s.states, s.parameters
    seed_states(s, s.x)
    for i in range(n):
        s.x_next[i] = s.x[i]
        copy(work.tangent[i], s.tape.tangents[d + i], work.groups)
    _evaluate(s)
    needed = _fastest_rate(s) * step / _LONGEST_SUBSTEP
    if needed < _MOST_SUBSTEPS:
        count = int(needed) + 1
        for substep in range(count):
            _runge_kutta(s, step / count, substep == 0)
    else:
        for _ in range(_STIFF_SUBSTEPS):
            _sdirk(s, step / _STIFF_SUBSTEPS)
    for i in range(n):
        for k in range(d):
            s.B[i, k] = work.tangent[i, k]
        for j in range(n):
            s.A[i, j] = work.tangent[i, d + j]

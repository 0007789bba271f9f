"""A process model at any θ. Its kernel is linear in θ near the last fit, and a user may tune it far from there."""

import math

import numpy as np

from thetahat.kernels.exports.symbols import Value, apply, dot
from thetahat.kernels.models.state_space import ProcessModel
from thetahat.kernels.state import State

Rows = list[list[Value]]
_TAYLOR_TERMS = 7
# The series is used up to this rate in a step, for a lag that was tuned to a hundredth.
_SMALL, _SPARE = 0.1, 100.0


def rates(model: ProcessModel, own: list[Value]) -> Rows:
    """[A B] for one input at a gain of 1, from its parameters. The output is the first state, or the integrator."""
    order, rate = model.process.order, 1.0 / own[1]
    rows: Rows = [[0.0] * (model.branch + 1) for _ in range(model.branch)]
    rows[order - 1][0], rows[order - 1][-1] = -rate, rate
    if order == 2:
        rows[0][1], rows[1][1] = rate, -2.0 * own[2] * rate
    if model.process.integrating:
        rows[-1][0] = 1.0
    return rows


def _product(left: Rows, right: Rows) -> Rows:
    """Both stand on a last row of zeros."""
    return [[dot(row[:-1], column) for column in zip(*right, strict=True)] for row in left]


def _sum(*terms: tuple[Value, Rows]) -> Rows:
    factors, matrices = zip(*terms, strict=True)
    return [[dot(factors, entries) for entries in zip(*rows, strict=True)] for rows in zip(*matrices, strict=True)]


def _held(continuous: Rows, seconds: Value, halvings: int) -> Rows:
    """[Φ − I, Γ] over so many seconds, by a series over a short time, and doubling."""
    short = change = _sum((seconds / 2**halvings, continuous))
    for k in range(_TAYLOR_TERMS, 1, -1):
        change = _sum((1.0, short), (1 / k, _product(short, change)))
    for _ in range(halvings):
        change = _sum((2.0, change), (1.0, _product(change, change)))
    return change


def _branch(model: ProcessModel, own: list[Value], lag: Value, step: float, halvings: int) -> Rows:
    """The rows of one input's states, and then its part of the output's, but for their constant ones."""
    continuous, shown = rates(model, own), (model.branch - 1) * model.process.integrating
    rows = [*_held(continuous, step, halvings), _held(continuous, lag * step - own[-1], halvings)[shown]]
    return [[*row[:-1], own[0] * row[-1]] for row in rows]


def retune(model: ProcessModel, s: State, theta: list[Value], matrix: Rows, lags: list[Value]) -> None:
    """Make M's entries for each input, and its lag, those at the present θ plus all that another θ changes."""
    space, n, each, present = s.state_space, model.order, len(model.own_names), model.matrix(s)
    for i in np.flatnonzero(space.input_gain).tolist():
        tuned, now, fitted = (list(values[i * each :][:each]) for values in (theta, s.theta, space.origin))
        fastest = s.period * np.abs(np.array(rates(model, now), float)).sum(axis=1).max()
        halvings, lag = max(math.ceil(math.log2(_SPARE * fastest / _SMALL)), 0), float(space.lags[i])
        lags[i] = lag + apply("floor", tuned[-1] / s.period) - apply("floor", now[-1] / s.period)
        new, old, origin = (
            _branch(model, *at, s.period, halvings) for at in ((tuned, lags[i]), (now, lag), (fitted, lag))
        )
        # The fit has scaled each state, and the input and the output are scaled too.
        states = list(range(i * model.branch, (i + 1) * model.branch))
        pushes = space.matrix[states, n + i] / np.array(origin, float)[:-1, -1] * space.input_gain[i]
        of_rows, of_columns = [*pushes, 1 / s.output_scale[0]], [*pushes, space.input_gain[i]]
        for r, row in enumerate([*states, n]):
            for c, column in enumerate([*states, n + i]):
                matrix[row][column] = present[row, column] + of_rows[r] / of_columns[c] * (new[r][c] - old[r][c])

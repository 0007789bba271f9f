"""What each model computes in a step, read off its state as formulas. Its derivatives and its C follow from these.

The conformance suite holds each to its kernel.
"""

from collections.abc import Callable
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from thetahat.kernels.exports.process import retune
from thetahat.kernels.exports.symbols import Value, apply, clip, dot
from thetahat.kernels.expressions.evaluation import Operation
from thetahat.kernels.models.base import Model
from thetahat.kernels.models.chain import STATE_LIMIT, ChainModel
from thetahat.kernels.models.curves import FIRST_KNOT, KNOT_STEP, KNOTS, ROUNDING
from thetahat.kernels.models.equations import EquationsModel
from thetahat.kernels.models.network import NeuralModel
from thetahat.kernels.models.polynomial import PolynomialModel
from thetahat.kernels.models.regression import RegressionModel
from thetahat.kernels.models.state_space import ProcessModel, StateSpaceModel
from thetahat.kernels.models.transfer import Source, TransferModel
from thetahat.kernels.state import State
from thetahat.kernels.state.corrections import DELAY, GLIDE


class Variables(NamedTuple):
    theta: list[Value]  # in the kernels' order
    x: list[Value]
    past: Callable[[int, Value], Value]  # an input so many samples ago, on a straight line between whole ones
    readings: list[Value]  # of the sample that is being stepped to; NaN where there is none
    step: float
    behind: Value = 0.0  # samples by which the model's time is behind the newest input


class Formulas(NamedTuple):
    dynamics: list[Value]  # the next state, or dx/dt
    outputs: list[Value]
    continuous: bool = False


@singledispatch
def formulas(model: Model, s: State, v: Variables) -> Formulas:
    raise NotImplementedError(f"{type(model).__name__} has no formulas")


@formulas.register
def _regression(model: RegressionModel, s: State, v: Variables) -> Formulas:
    regressors = [*[1.0] * model.offset, *(v.past(i, 0) for i in range(len(model.inputs)))]
    return Formulas([], [dot(v.theta[j * model.row :][: model.row], regressors) for j in range(s.outputs)])


@formulas.register
def _transfer(model: TransferModel, s: State, v: Variables) -> Formulas:
    # The last entry is what goes straight to the output.
    sums: list[Value] = [*(0.0 if head else v.x[i - 1] for i, head in enumerate(s.transfer.is_head)), 0.0]
    for weight, (target, source, index, lag) in zip(v.theta, s.transfer.terms.tolist(), strict=True):
        regressor = v.past(index, lag) if source == Source.INPUT else 1.0 if source == Source.CONSTANT else v.x[index]
        sums[target] += weight * (-regressor if source == Source.OWN_PAST else regressor)
    return Formulas(sums[:-1], [sums[-1] + dot(s.C[0].tolist(), v.x)])


def _run_tape(s: State, start: int, stop: int, variables: list[Value]) -> list[Value]:
    """All registers, after these instructions."""
    registers, points = [*variables, *s.tape.values[len(variables) :].tolist()], s.tape.points
    for code, target, *places in s.tape.code[start:stop].tolist():
        name, detail = Operation(code).name.lower(), None
        count = 3 if name == "where" else 1 if code >= Operation.SIN and name != "atan2" else 2
        if name == "table":
            detail = tuple(points[places[2] + 1 :][: 2 * int(points[places[2]])].reshape(2, -1))
        registers[target] = apply(name, *(registers[place] for place in places[:count]), detail=detail)
    return registers


@formulas.register
def _equations(model: EquationsModel, s: State, v: Variables) -> Formulas:
    # The rates see each input's mean over the step, and the outputs the value that acts at its end.
    means, ends = [], []
    for i, (delay, terms) in enumerate(zip(s.equations.delay.tolist(), s.felt.terms, strict=True)):
        found, glide = (v.theta[place] if place >= 0 else 0.0 for place in terms[[DELAY, GLIDE]])
        lag = apply("max", v.behind + (delay + found) / v.step, 0.0)
        ends.append(v.past(i, lag))
        means.append(0.5 * glide * ends[-1] + (1.0 - 0.5 * glide) * v.past(i, lag + 1.0))
    rates = _run_tape(s, s.integration.start, s.integration.stop, [*v.theta, *v.x, *means])
    readings = _run_tape(s, s.equations.start, s.equations.stop, [*v.theta, *v.x, *ends])
    return Formulas([rates[i] for i in s.integration.results], [readings[j] for j in s.equations.results], True)


def _activate(kind: str, a: Value) -> Value:
    if kind == "tanh":
        return apply("tanh", a)
    if kind == "softplus":
        return 0.5 * (a + (size := apply("abs", a))) + apply("log", 1.0 + apply("exp", -size))
    logistic = 0.5 + 0.5 * apply("tanh", 0.5 * a)
    return a * logistic if kind == "silu" else logistic


def _network(model: NeuralModel, theta: list[Value], z: list[Value]) -> list[Value]:
    units = z[: model.widths[0]]
    for start, width in zip(model.starts, model.widths[1:], strict=False):
        weights = theta[start : start + (len(units) + 1) * width]
        units = [_activate(model.neural.activation, dot(weights[i::width], [*units, 1.0])) for i in range(width)]
    last = [*units, 1.0, *z[: model.linear_size]]
    return [dot(theta[model.starts[-1] + q * model.row :][: model.row], last) for q in range(model.count)]


def _polynomial(s: State, theta: list[Value], z: list[Value]) -> list[Value]:
    polynomial, terms = s.polynomial, list[Value]([1.0])
    z = [*(c + k * x for c, k, x in zip(polynomial.centre, polynomial.scale, z, strict=False)), *z[s.states :]]
    for parent, argument in zip(polynomial.parent[1:], polynomial.argument[1:], strict=True):
        terms.append(terms[parent] * z[argument])
    return [dot(theta[q * len(terms) :][: len(terms)], terms) / size for q, size in enumerate(polynomial.size)]


def _features(s: State, v: Variables) -> list[Value]:
    chain, features = s.chain, []
    for offset, taps in zip(
        chain.feature_offset, np.split(np.arange(len(chain.tap_weights)), chain.tap_ends), strict=False
    ):
        first, *later = (v.past(i, float(lag + chain.delay[i])) for i, lag in chain.tap_sources[taps].tolist())
        weights = chain.tap_weights[taps]
        features.append(offset + dot(weights[1:], [past - first for past in later]) + weights.sum() * first)
    return features


def _hold_at_stops(s: State, v: Variables, x: list[Value]) -> None:
    chain, stops = s.chain, s.stops
    for j, direction in enumerate(s.noise.direction[: s.outputs]):
        head = j * chain.length
        value = chain.centre[j] + chain.observation[j, head] * x[head]
        stop = clip(value, stops.low[j], stops.high[j])
        excess = value - stop
        has_left = apply("less", stops.near[j], (stop - v.readings[j]) * apply("sign", excess))
        excess = apply("where", has_left, apply("fixed", excess), excess)
        for i in range(head, head + chain.length):
            x[i] -= direction[i] / direction[head] * excess / chain.observation[j, head]


@formulas.register
def _chain(model: ChainModel, s: State, v: Variables) -> Formulas:
    chain, z = s.chain, [*v.x, *_features(s, v)]
    f = _network(model, v.theta, z) if isinstance(model, NeuralModel) else _polynomial(s, v.theta, z)
    if not s.states:
        scales = np.ones(s.outputs) if isinstance(model, PolynomialModel) else s.output_scale
        return Formulas(
            [], [centre + scale * each for centre, scale, each in zip(chain.centre, scales, f, strict=True)]
        )
    x = list(v.x)
    for i in reversed(range(s.states)):
        driver = f[i // chain.length] if (i + 1) % chain.length == 0 else (v.x if chain.explicit else x)[i + 1]
        x[i] += v.step / s.period * chain.coupling[i] * driver
    if not chain.explicit:
        x = [clip(each, -STATE_LIMIT, STATE_LIMIT) for each in x]
    if s.stops.active:
        _hold_at_stops(s, v, x)
    return Formulas(x, [centre + dot(row, v.x) for centre, row in zip(chain.centre, chain.observation, strict=True)])


def _bent(weights: list[Value], x: Value) -> Value:
    corners = (x - (FIRST_KNOT + k * KNOT_STEP) for k in range(KNOTS))
    return x + dot(weights[:KNOTS], [apply("sqrt", each * each + ROUNDING**2) for each in corners])


@formulas.register
def _state_space(model: StateSpaceModel, s: State, v: Variables) -> Formulas:
    own, n, m = s.state_space, model.order, len(model.inputs)
    matrix: list[list[Value]] = own.matrix.tolist()
    for (k, row, column), weight in zip(model.terms.tolist(), own.weights.tolist(), strict=True):
        matrix[row][column] += weight * (v.theta[k] - float(own.origin[k]))
    lags = own.lags.astype(float).tolist()
    if isinstance(model, ProcessModel):
        retune(model, s, v.theta, matrix, lags)

    def curved(signal: int, x: Value) -> Value:
        return _bent(v.theta[model.first_curve + KNOTS * signal :], x) if model.first_curve else x

    def inputs(age: int) -> list[Value]:
        scaled = ((v.past(i, lags[i] + age) - float(own.input_centre[i])) * float(own.input_gain[i]) for i in range(m))
        return [*map(curved, range(m), scaled), 1.0]

    outputs, split = [], own.split
    for j, row in enumerate(matrix[n:]):
        plant = curved(m + j, dot(row[:split] + row[n : n + m + 1], v.x[:split] + inputs(0)))
        noise = dot(row[split:n], v.x[split:n]) + v.x[n + j]
        outputs.append(float(own.output_centre[j]) + float(s.output_scale[j]) * (plant + noise))
    arguments = v.x[:n] + inputs(1) + v.x[n:]
    return Formulas([*(dot(row, arguments) for row in matrix[:n]), *[0.0] * s.outputs], outputs)

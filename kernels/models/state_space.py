"""A linear model in innovation form, on scaled signals. linear/ fits it, and the filter goes on from each fit.

    x(k + 1) = A x(k) + B v(k) + K ε(k)        y(k) = C x(k) + D v(k) + ε(k)        v = the lagged inputs, and 1

M = [A B K; C D 0] is affine in θ: a sum of terms, each a weight times one parameter's move since the fit. The state is
x and then ε, which is process noise. So the observer gives the usual predictor, and copes with missing outputs too.
Each input may pass through a static curve first, and each output of the plant's states through one afterwards.
"""

from typing import NamedTuple, cast

import numpy as np

from thetahat.kernels.expressions.compiler import Tape
from thetahat.kernels.filter.noise import aim_channel, start_ratios
from thetahat.kernels.filter.observer import forget_level, forget_state
from thetahat.kernels.models.base import Model, SteadyForm
from thetahat.kernels.models.curves import KNOTS, bend
from thetahat.kernels.native import Vector, clear, copy, inline, kernel
from thetahat.kernels.screening.history import lagged
from thetahat.kernels.spec import LinearSpec, ProcessSpec, Spec
from thetahat.kernels.state import State
from thetahat.kernels.state.models import StateSpace

MOST_LAG, LONGEST_DEAD_TIME = 126, 1020
PROCESS_NOISE_STATES = 2
_START_VARIANCE = 4.0  # the states are scaled to unit size


class Scaling(NamedTuple):
    input_centre: np.ndarray
    input_gain: np.ndarray  # 0 for an input that has not moved
    output_centre: np.ndarray
    output_scale: np.ndarray


class Installation(NamedTuple):
    """What a fit leaves for the filter."""

    matrix: np.ndarray
    split: int
    lags: tuple[int, ...]
    theta: np.ndarray
    weights: np.ndarray  # one for each term
    start: np.ndarray  # x, until readings say better
    scaling: Scaling
    covariance: np.ndarray
    variances: np.ndarray  # of ε
    learns: np.ndarray  # 0 for a parameter that only the next fit may move
    sound: bool = False  # no test refutes it
    fed_back: bool = False
    closed: bool = False


class StateSpaceModel(Model):
    parts = ("state_space",)
    needs_scales = True
    filters = True
    first_curve = 0  # in θ, if there are curves

    def lay_out(self, order: int, terms: np.ndarray, most_lag: int) -> None:
        """`terms` has a row for each: its parameter, and its row and column in M."""
        outputs, self.order = self.spec.outputs, order
        self.terms = terms[np.argsort(terms[:, 1] >= order, kind="stable")]
        self.size, self.lags, self.channels = int(terms[:, 0].max()) + 1, most_lag + 1, 2 * len(outputs)
        self.state_names = [f"x[{i}]" for i in range(order)] + [f"innovation[{name}]" for name in outputs]
        driven = len(self.inputs) + 1
        self.sizes = {"terms": len(terms), "columns": order + driven + len(outputs), "curved": 0, "knots": KNOTS}

    def configure(self, s: State) -> None:
        own, p = s.state_space, s.outputs
        own.count, own.of_states, own.terms[:] = (
            len(self.terms),
            int(np.count_nonzero(self.terms[:, 1] < self.order)),
            self.terms,
        )
        own.first_curve = self.first_curve
        s.direct, s.prior_std[:], s.noise.measured, s.noise.adaptive[:] = True, 1.0, 0.0, 0
        s.observer.start_variance[:] = [_START_VARIANCE] * self.order + [1e-300] * p
        start_ratios(s.noise, slice(p), 1.0)
        start_ratios(s.noise, slice(p, None), 0.0)

    def take(self, s: State, fit: Installation) -> None:
        own, n, p, scale = s.state_space, self.order, s.outputs, fit.scaling.output_scale
        own.matrix, own.lags[:], own.weights, own.start[:n] = fit.matrix, fit.lags, fit.weights, fit.start
        own.input_centre, own.input_gain, own.output_centre, s.output_scale = fit.scaling
        own.split, own.sound, own.fed_back, own.closed = fit.split, fit.sound, fit.fed_back, fit.closed
        s.theta, own.origin, own.learns = fit.theta, fit.theta, fit.learns
        # The second channels have no noise. By them the state follows a reading that the model cannot explain.
        following = np.linalg.pinv(fit.matrix[n:, :n], 1e-3)
        for j in range(p):
            aim_channel(s.noise, j, np.eye(n + p)[n + j] / scale[j], j)
            aim_channel(s.noise, p + j, np.r_[following[:, j], np.zeros(p)] / scale[j], j)

    def matrix(self, s: State) -> np.ndarray:
        """M at the present θ."""
        own, (parameters, rows, columns) = s.state_space, self.terms.T
        matrix = own.matrix.copy()
        np.add.at(matrix, (rows, columns), own.weights * (s.theta - own.origin)[parameters])
        return matrix

    def steady_form(self, s: State) -> SteadyForm:
        own, n, (parameters, rows, columns), matrix = s.state_space, self.order, self.terms.T, self.matrix(s)
        slopes = np.zeros((*matrix.shape, self.size))
        slopes[rows, columns, parameters] = own.weights
        # The noise's own states are those that no input reaches.
        reached = matrix[:n, n : n + len(self.inputs)].any(axis=1) | (not self.inputs)
        for _ in range(n):
            reached |= matrix[:n, :n][:, reached].any(axis=1)
        plant = np.flatnonzero(reached)
        kept = np.ix_(np.r_[plant, n : len(matrix)], np.r_[plant, n : n + len(self.inputs)])
        units = np.outer(np.r_[np.ones(len(plant)), s.output_scale], np.r_[np.ones(len(plant)), own.input_gain])
        return SteadyForm(matrix[kept] * units, slopes[kept] * units[..., None], len(plant))

    def scaling(self, s: State) -> dict[str, list[float]]:
        scaling = {name: values.tolist() for name, values in scaling_of(s)._asdict().items()}
        return scaling | {"lags": s.state_space.lags.tolist(), "matrix": self.matrix(s).ravel().tolist()}


def scaling_of(s: State) -> Scaling:
    own = s.state_space
    return Scaling(own.input_centre.copy(), own.input_gain.copy(), own.output_centre.copy(), s.output_scale.copy())


class LinearModel(StateSpaceModel):
    """Of one order. θ is [B K L] and then [C D], row by row, where L C is what has been added to A since the fit.

    With `curves`, the weights of one for each input and output follow.
    """

    black_box = True
    identifiable = False

    def __init__(self, spec: Spec, tape: Tape) -> None:
        super().__init__(spec, tape)
        n, m, p = cast(LinearSpec, spec.model).order or 1, len(self.inputs) + 1, len(spec.outputs)
        upper = np.arange(n * (m + 2 * p)).reshape(n, -1)
        lower = upper.size + np.arange(p * (n + m)).reshape(p, -1)
        terms = [(upper[i, c], i, n + c) for i in range(n) for c in range(m + p)]
        terms += [(upper[i, m + p + j], i, c) for i in range(n) for j in range(p) for c in range(n)]
        terms += [(lower[j, c], n + j, c) for j in range(p) for c in range(n + m)]
        self.lay_out(n, np.array(terms), MOST_LAG)
        if cast(LinearSpec, spec.model).curves:
            self.first_curve, self.size = self.size, self.size + KNOTS * (m - 1 + p)
            self.sizes["curved"] = m - 1 + p

    @property
    def names(self) -> list[str]:
        n, m, p = self.order, len(self.inputs) + 1, len(self.spec.outputs)
        rows = [(n, (("B", m), ("K", p), ("L", p))), (p, (("C", n), ("D", m)))]
        curved = (self.inputs + self.spec.outputs) * bool(self.first_curve)
        return [
            f"{name}[{i},{c}]"
            for count, parts in rows
            for i in range(count)
            for name, width in parts
            for c in range(width)
        ] + [f"{name}.curve[{k}]" for name in curved for k in range(KNOTS)]


class ProcessModel(StateSpaceModel):
    """Each input has a gain, a lag and a dead time. M is linearised in them at each fit; the noise is held."""

    def __init__(self, spec: Spec, tape: Tape) -> None:
        super().__init__(spec, tape)
        self.process = process = cast(ProcessSpec, spec.model)
        if len(spec.outputs) != 1 or not 1 <= len(self.inputs) <= 8:
            raise ValueError("a process model has one output and 1 to 8 inputs; make a session for each output")
        self.own_names = ["gain", "time_constant", *["damping"] * (process.order == 2), "dead_time"]
        self.branch, m, each = process.order + process.integrating, len(self.inputs), len(self.own_names)
        n = m * self.branch + PROCESS_NOISE_STATES
        terms = []
        for i in range(m):
            states = range(i * self.branch, (i + 1) * self.branch)
            terms += [(i * each + k, r, c) for k in range(each) for r in (*states, n) for c in (*states, n + i)]
        # An input's centre, like the offset, goes with the constant.
        terms += [(k, r, n + m) for k in range(m * each + 1) for r in range(n + 1)]
        self.lay_out(n, np.array(terms), LONGEST_DEAD_TIME + 1)
        units = {"time_constant": "s", "dead_time": "s"}
        self.units = {k: units.get(name.rpartition(".")[2]) for k, name in enumerate(self.names)}

    def configure(self, s: State) -> None:
        super().configure(s)
        s.theta[:] = [name.rpartition(".")[2] in ("time_constant", "damping") for name in self.names]
        s.guards.constrained = s.gram.from_fit = True
        s.guards.keeps_sign[:] = s.theta

    @property
    def names(self) -> list[str]:
        owners = [f"{name}." for name in self.inputs] if len(self.inputs) > 1 else [""]
        return [owner + name for owner in owners for name in self.own_names] + ["offset"]


@inline
def _fill(s: State, first_row: int, last_row: int, first_term: int, last_term: int) -> None:
    own = s.state_space
    for row in range(first_row, last_row):
        copy(own.present[row], own.matrix[row], (s.states + s.history.width + 4) >> 2)
    for t in range(first_term, last_term):
        k = own.terms[t, 0]
        own.present[own.terms[t, 1], own.terms[t, 2]] += own.weights[t] * (s.theta[k] - own.origin[k])


@inline
def _arguments(s: State, age: int) -> None:
    """z = (x, v, ε), with v as of so many samples ago."""
    own, n, m = s.state_space, s.states - s.outputs, s.history.width
    for i in range(n):
        own.z[i] = s.x[i]
    for i in range(m):
        own.z[n + i] = (lagged(s.history, own.lags[i] + age)[i] - own.input_centre[i]) * own.input_gain[i]
        if own.first_curve:
            own.z[n + i] = bend(s.theta[own.first_curve + KNOTS * i :], own.z[n + i], own.bases[i])[0]
    own.z[n + m] = 1.0
    for j in range(s.outputs):
        own.z[n + m + 1 + j] = s.x[n + j]


@inline
def _learns(s: State, k: int) -> float:
    return 1.0 if s.frozen else s.state_space.learns[k]


@inline
def _slope(s: State, t: int) -> float:
    own = s.state_space
    return own.weights[t] * own.z[own.terms[t, 2]] * _learns(s, own.terms[t, 0])


@inline
def _by_curve(s: State, row: Vector, signal: int, factor: float) -> None:
    first = s.state_space.first_curve + KNOTS * signal
    for k in range(KNOTS if first > KNOTS * signal and not s.coasting else 0):
        row[first + k] = factor * s.state_space.bases[signal, k] * _learns(s, first + k)


@kernel
def _doubt_innovations(s: State) -> None:
    for j in range(s.outputs):
        i = s.states - s.outputs + j
        forget_level(s, i, i + 1, s.noise.level[j] / s.output_scale[j] ** 2)


@kernel
def advance(s: State) -> None:
    own, n, m = s.state_space, s.states - s.outputs, s.history.width + 1
    if own.unseen > 0:
        # These samples answer inputs from before the start, so their readings tell nothing lasting of the state.
        own.unseen -= 1
        forget_state(s)
        _doubt_innovations(s)
    _fill(s, 0, n, 0, own.of_states)
    _arguments(s, 1)
    for i in range(n):
        row, value = own.present[i], 0.0
        for c in range(s.states + m):
            value += row[c] * own.z[c]
        s.x_next[i] = value
        for c in range(0 if s.coasting else s.states):
            s.A[i, c] = row[c if c < n else c + m]
        clear(s.B[i], 0 if s.coasting else s.groups)
        for c in range(m - 1):
            _by_curve(s, s.B[i], c, row[n + c])
    for j in range(s.outputs):
        s.x_next[n + j] = 0.0
    for t in range(0 if s.coasting else own.of_states):
        s.B[own.terms[t, 1], own.terms[t, 0]] += _slope(s, t)


@kernel
def observe(s: State) -> None:
    own, n = s.state_space, s.states - s.outputs
    _fill(s, n, s.states, own.of_states, own.count)
    _arguments(s, 0)
    split, m = min(own.split, n), s.history.width
    for j in range(s.outputs):
        row, scale, value, noise, slope = own.present[n + j], s.output_scale[j], 0.0, s.x[n + j], 1.0
        for c in range(n + m + 1):
            value, noise = (value, noise + row[c] * own.z[c]) if split <= c < n else (value + row[c] * own.z[c], noise)
        if own.first_curve:
            value, slope = bend(s.theta[own.first_curve + KNOTS * (m + j) :], value, own.bases[m + j])
        s.prediction[j], s.C[j, n + j], own.slopes[j] = own.output_centre[j] + scale * (value + noise), scale, slope
        for c in range(n):
            s.C[j, c] = scale * row[c] * (slope if c < split else 1.0)
        clear(s.D[j], s.groups)
        _by_curve(s, s.D[j], m + j, scale)
        for c in range(m):
            _by_curve(s, s.D[j], c, scale * slope * row[n + c])
    for t in range(own.of_states, own.of_states if s.coasting else own.count):
        j, slope = own.terms[t, 1] - n, 1.0 if split <= own.terms[t, 2] < n else own.slopes[own.terms[t, 1] - n]
        s.D[j, own.terms[t, 0]] += s.output_scale[j] * slope * _slope(s, t)


@kernel
def restart(s: State) -> None:
    own = s.state_space
    copy(s.x, own.start, s.state_groups)
    _doubt_innovations(s)
    own.unseen = 0
    for i in range(s.history.width):
        own.unseen = max(own.unseen, own.lags[i])


def note_closed_loop(own: StateSpace, closed: bool) -> None:
    """Whichever model it is, this keeps it from being trusted."""
    own.closed = closed

"""The model of models/state_space.py on a record, and its refinement by Levenberg-Marquardt steps.

A step changes A by L C, which reaches every nearby model with a number for each state and output. With one output that
is a polynomial model's parametrisation, in a basis that is well conditioned. Where `split` is below the order, the
states from there on are the noise's own, and the first ones the plant's: Box and Jenkins' form. The cost is −2 log-
likelihood, Σ N log(mean ε²) over the outputs, which feedback does not bias.
"""

import math
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TypeAlias, TypeVar

import numpy as np
from scipy.linalg.lapack import dgeev

from thetahat.kernels.linear.filters import predict, workspace
from thetahat.kernels.linear.record import Record
from thetahat.kernels.models.batch import solve_positive
from thetahat.kernels.models.curves import KNOTS, WEIGHT_STD
from thetahat.kernels.models.state_space import Scaling

Result = TypeVar("Result")
# Work that can be put down after each step, whose rough microseconds it yields.
Work: TypeAlias = Generator[float, None, Result]

# Of scaled signals: a mean square below this is rounding.
_FLOOR = 1e-14
_UNDAMPED = 1e-8
_CONVERGED = 0.5
# The prior and the ends of the data leave about this many of a curve's weights free.
_CURVE_FREEDOM = 5


def radius(matrix: np.ndarray) -> float:
    if len(matrix) < 2 or not math.isfinite(matrix.sum()):
        return size if (size := abs(float(matrix.sum()))) < math.inf else math.inf
    # NumPy's checks take several times as long as the work.
    real, imaginary = dgeev(matrix, compute_vl=False, compute_vr=False)[:2]
    return max(map(math.hypot, real.tolist(), imaginary.tolist()))


def growth(A: np.ndarray, length: int) -> float:
    """The logarithm of the most that a mode grows by in so many samples, or 0."""
    return min(math.log(max(radius(A), 1.0)) * length, 1e6)


@dataclass(frozen=True)
class System:
    matrix: np.ndarray  # [[A B K], [C D 0]]
    order: int
    lags: tuple[int, ...]
    direct: tuple[bool, ...]  # which inputs have a column in D
    split: int
    shared: bool  # the noise passes through the plant's states
    curves: Mapping[int, np.ndarray] = field(default_factory=dict)  # their weights, by signal: inputs, then outputs

    @property
    def parts(self) -> tuple[np.ndarray, ...]:
        """Views of A, B, K, C and D."""
        n, end, S = self.order, self.order + len(self.lags) + 1, self.matrix
        return S[:n, :n], S[:n, n:end], S[:n, end:], S[n:, :n], S[n:, n:end]

    @property
    def shape(self) -> tuple[object, ...]:
        return self.order, self.split, self.shared, self.lags, self.direct, sorted(self.curves)

    def free(self, moving: np.ndarray) -> np.ndarray:
        """Which entries of [[A B K L], [C D 0 0]] are fitted."""
        n, m, p = self.order, len(self.lags), len(self.matrix) - self.order
        free = np.zeros((n + p, n + m + 1 + 2 * p), bool)
        free[: self.split, n : n + m], free[: self.split, n + m], free[:n, -p:] = moving, True, True
        free[0 if self.shared else self.split : n, -2 * p : -p] = True
        free[n:, :n], free[n:, n : n + m], free[n:, n + m] = p > 1, moving & np.array(self.direct, bool), p > 1
        return free

    def plant_freedom(self, moving: np.ndarray) -> int:
        """Some of those entries are redundant: the constant's, and with several outputs C's."""
        p, direct = len(self.matrix) - self.order, int(moving[list(self.direct)].sum())
        return (self.split + 1 + direct) * p + self.split * int(moving.sum())

    def freedom(self, moving: np.ndarray) -> int:
        of_noise = (2 * (self.order - self.split) + self.shared * self.split) * (len(self.matrix) - self.order)
        return self.plant_freedom(moving) + of_noise + _CURVE_FREEDOM * len(self.curves)

    def moved(self, free: np.ndarray, step: np.ndarray) -> "System":
        n, split, p, change = self.order, self.split, len(self.matrix) - self.order, np.zeros(free.shape)
        entries = len(step) - KNOTS * len(self.curves)
        change[free], moves = step[:entries], step[entries:].reshape(-1, KNOTS)
        curves = {signal: self.curves[signal] + moves[i] for i, signal in enumerate(sorted(self.curves))}
        matrix, added = self.matrix + change[:, :-p], change[:n, -p:] @ self.matrix[n:, :n]
        added[:split, split:] = added[split:, :split] = 0.0
        matrix[:n, :n] += added
        return System(matrix, n, self.lags, self.direct, split, self.shared, curves)

    def rescaled(self, old: Scaling, new: Scaling) -> "System":
        """The same plant and the same states, on signals that are scaled otherwise."""
        system, n, m = replace(self, matrix=self.matrix.copy()), self.order, len(self.lags)
        inputs, ratio = system.matrix[:, n : n + m + 1], old.output_scale / new.output_scale
        inputs[:, m] += inputs[:, :m] @ ((new.input_centre - old.input_centre) * old.input_gain)
        inputs[:, :m] *= old.input_gain / np.where(new.input_gain > 0, new.input_gain, np.inf)
        inputs[n:, m] += (old.output_centre - new.output_centre) / old.output_scale
        system.matrix[n:] *= ratio[:, None]
        system.matrix[:n, n + m + 1 :] /= ratio
        return system

    def gains(self) -> np.ndarray:
        A, B, _, C, D = self.parts
        return (C @ np.linalg.solve((1 + 1e-12) * np.eye(self.order) - A, B) + D)[:, :-1]

    def is_usable(self, record: Record, first: int = 0, decay: float = -1.0) -> bool:
        """Whether the predictor is stable, from this state on: over the record it falls by e to this power."""
        own, n, S = slice(first, self.order), self.order, self.matrix
        return radius(S[own, own] - S[own, -record.outputs :] @ S[n:, own]) < 1 - decay / record.length


@lru_cache(maxsize=256)
def _places(free: bytes, rows: int) -> tuple[np.ndarray, int]:
    """Each entry's place among those that are fitted, or −1, and their number."""
    flags = np.frombuffer(free, bool)
    return np.where(flags, flags.cumsum() - 1, -1).reshape(rows, -1), int(flags.sum())


class Fit:
    """A system with an initial state for each stretch, its innovations, and the products of their derivatives.

    Each stretch's first `skipped` rows are left out, since they answer inputs that nobody has seen.
    """

    def __init__(
        self,
        record: Record,
        system: System,
        starts: np.ndarray,
        variances: np.ndarray,
        free: np.ndarray | None = None,
        skipped: int | None = None,
    ) -> None:
        self.record, self.system, self.starts, self.weighed_by = record, system, starts, variances
        self.free = system.free(record.moving) if free is None else free
        self.skipped = first = max(system.lags, default=0) if skipped is None else skipped
        n, m, p = system.order, record.inputs, record.outputs
        places, entries = _places(self.free.tobytes(), n + p)
        curves, bent, d = np.zeros((m + p, KNOTS)), np.array([-1] * (m + p)), entries
        for signal in sorted(system.curves):
            curves[signal], bent[signal], d = system.curves[signal], d, d + KNOTS
        self.size, self.traces = d, [np.zeros((len(y), n + p)) for _, y in record.stretches]
        sums, squares = np.zeros((d + starts.size + 1,) * 2), np.zeros(p)
        for s, (v, (_, y)) in enumerate(zip(record.lagged(system.lags), record.stretches, strict=True)):
            work = workspace(n, m, p, d)
            form, data = (system.matrix, places, system.split, curves, bent), (v[first:], y[first:], variances)
            sources, trace = np.zeros(work.shape[1], int), self.traces[s][first:]
            predict(*form, *data, starts[s].copy(), d, d + s * n, sources, work, trace, sums, squares)
        self.curvature, self.slope, prior = sums[:-1, :-1], sums[-1, :-1], 0.0
        if system.curves:
            bends = curves[bent >= 0].ravel() / WEIGHT_STD
            sums.ravel()[:: len(sums) + 1][entries:d] += WEIGHT_STD**-2
            self.slope[entries:d] -= bends / WEIGHT_STD
            prior = float(bends @ bends)
        self.counts = record.counts_from(first)
        self.variances = squares / np.maximum(self.counts, 1) + _FLOOR
        # The rows that are left out are charged like the others.
        cost, enough = float(record.counts @ np.log(self.variances)) + prior, 2 * sum(self.counts) > record.readings
        self.cost = cost if enough and math.isfinite(cost + sums.trace()) else math.inf
        width = d + n + 3
        self.work = (
            80 + len(sums) ** 3 / 10_000 + record.length * (30 + width * (n * (n + p) + p * width / 2) / 16) / 1000
        )

    @property
    def innovations(self) -> list[np.ndarray]:
        return [trace[:, self.system.order :] for trace in self.traces]

    def step(self, damping: float = _UNDAMPED, held: np.ndarray | None = None) -> tuple[np.ndarray, float]:
        """In the parameters and then the initial states, with the fall in cost that it promises."""
        matrix, step = self.curvature.copy(), self.slope.copy()
        diagonal = matrix.ravel()[:: len(matrix) + 1]
        diagonal[:] = (diagonal + 1e-9 / max(self.weighed_by)) * (1 + damping)
        if held is not None:
            diagonal[held] *= 1e12
        solve_positive(matrix, step)
        left = self.counts @ (self.variances / self.weighed_by) + 1e-300
        if not math.isfinite(share := step @ (2 * self.slope - self.curvature @ step) / left):
            return np.zeros(len(step)), 0.0
        return step, -self.record.readings * math.log1p(-min(share, 1 - 1e-12))

    def marginal(self) -> np.ndarray:
        """The curvature in the parameters, whatever the initial states."""
        d, whole = self.size, self.curvature
        starts = whole[d:, d:] + np.diag(_UNDAMPED * whole.diagonal()[d:] + 1e-30)
        return whole[:d, :d] - whole[:d, d:] @ np.linalg.solve(starts, whole[d:, :d])


def refine(
    record: Record,
    system: System,
    starts: np.ndarray | None,
    variances: np.ndarray,
    goal: float = math.inf,
    decay: float = -1.0,
    held: np.ndarray | None = None,
) -> Work[Fit]:
    """It gives up once a cost of `goal` is out of reach. Without `starts`, the first step leaves the poles alone."""
    cold, n, m = starts is None, system.order, record.inputs
    fit = Fit(record, system, np.zeros((len(record.stretches), n)) if starts is None else starts, variances)
    yield fit.work
    damping, columns = _UNDAMPED, np.nonzero(fit.free)[1]
    first = np.append(np.flatnonzero((columns < n) | (columns > n + m)), [] if held is None else held).astype(int)
    for turn in range(24 if fit.cost < math.inf else 0):
        step, promise = fit.step(damping, first if cold and not turn else held)
        if turn or not cold:
            best_case = promise if damping == _UNDAMPED else fit.step(held=held)[1]
            if promise < _CONVERGED or fit.cost - 2 * best_case > goal:
                break
        moved = fit.system.moved(fit.free, step[: fit.size])
        if (cold and not turn) or moved.is_usable(record, decay=decay):
            trial = Fit(record, moved, fit.starts + step[fit.size :].reshape(-1, n), fit.variances, fit.free)
            yield trial.work
            if trial.cost < fit.cost:
                fit, damping = trial, damping / 10 if damping > 1e-5 else _UNDAMPED
                continue
        damping = max(damping * 20, 1e-4) if turn or not cold else damping
    return fit

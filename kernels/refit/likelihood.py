"""How well a hypothesis explains recorded rows: −2 log likelihood, and the normal equations for a step from it.

The rows run through the loop with θ frozen, under a filter of fixed gain. The noise model and the noise's level are
fitted anew to each chunk of the innovations, so neither is among the unknowns, and memory does not grow with the rows.
"""

import math
from collections.abc import Generator
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.engine.copies import frozen, started
from thetahat.kernels.engine.loop import run
from thetahat.kernels.filter.noise import FIRST_SAMPLES, take_noise
from thetahat.kernels.filter.whitening import OPENING, TARGET, WEIGHT
from thetahat.kernels.learners.kalman import set_covariance
from thetahat.kernels.models.felt import set_jumps
from thetahat.kernels.native import LANES
from thetahat.kernels.refit.record import bridged, for_tracing, restarting, shifted
from thetahat.kernels.refit.replay import replay
from thetahat.kernels.refit.sums import sum_trace
from thetahat.kernels.rows import EXTRAS
from thetahat.kernels.screening.clock import set_usual_step
from thetahat.kernels.screening.signals import take_ranges
from thetahat.kernels.state import State
from thetahat.kernels.state.corrections import LOOKAHEAD, SPANS

Result = TypeVar("Result")
# Work that is done in slices. It yields each one's cost, in rough microseconds that are worked out from counts alone.
Work: TypeAlias = Generator[float, None, Result]

STRETCHES = 12
CHUNK = 4096
SLICE = 2500.0
# Of an output's std. What is smaller is the integrator's error, and no flaw.
_FINEST = 1e-5
_CAUTION = 4.0
_CHAOS = 1e3


def finished(work: Work[Result]) -> Result:
    """Do all its slices now."""
    while True:
        try:
            next(work)
        except StopIteration as end:
            return end.value


class Hypothesis(NamedTuple):
    theta: np.ndarray  # with every term that is on offer
    free: frozenset[int]
    ratios: np.ndarray  # of the process noise
    levels: np.ndarray  # of the noise
    behind: int = 0
    late: tuple[int, ...] = ()
    coloured: bool = True
    cautious: bool = False  # see `_cautious`
    even: bool = False  # each chunk is weighted by `levels`, and not by the size of its own errors
    bridges: bool = False  # it runs on through short gaps

    @property
    def waits(self) -> np.ndarray:
        return self.behind - np.array(self.late or [0] * len(self.levels))


class Score(NamedTuple):
    cost: float
    # For each stretch, the products of the whitened [ψ, ε] in units of σ, less what the noise model can explain.
    products: np.ndarray
    coefficients: np.ndarray  # of the last chunk, like `variances`
    variances: np.ndarray
    plain_variances: np.ndarray  # with no reading weighed down
    colour: float  # the cost that the noise model saves
    colour_terms: int
    readings: float
    slow_share: np.ndarray  # of each output's innovations, the variance that it foretells


class Chunk(NamedTuple):
    rows: np.ndarray
    white: np.ndarray  # (samples, outputs, ψ and ε), in units of σ; 0 where there is no reading
    measured: np.ndarray
    errors: np.ndarray  # before the noise model


class Likelihood:
    def __init__(
        self,
        assembly: Assembly,
        rows: np.ndarray,
        jumps: list[float],
        channels: tuple[list, list],
        step: float,
        roundings: list[float],
    ) -> None:
        """`assembly` has the terms that are on offer, and `channels` the directions and owners of the process noise."""
        self.rows, self.step, self._channels, self._jumps = rows, step, channels, jumps
        self.blank = s = frozen(assembly.shared.bare_state)
        s.replaying, s.whitening.active, s.whitening.traced = True, False, True
        set_usual_step(s.clock, step)
        set_jumps(s, jumps)
        y = rows[: 16 * CHUNK, s.inputs : -EXTRAS]
        self.spreads = np.array(
            [column[~np.isnan(column)].var() if (column == column).any() else 0.0 for column in y.T]
        )
        self._floors = _FINEST**2 * self.spreads + np.square(roundings) + 1e-200
        self._real_floor = (np.square(roundings) + 1e-18 * self.spreads + 1e-200) / self._floors
        self._width = LANES * (s.groups + 1)
        self._row_cost = 0.08 + 0.02 * s.states * (s.groups + s.states) + 0.04 * s.felt.shaped + 0.02 * s.history.width
        self._step_cost = 0.004 * (s.integration.stop - s.integration.start + 2 * s.states) * (2 + s.integration.groups)
        self._row_cost += 0.004 * (s.equations.stop - s.equations.start) * (2 + s.integration.groups)
        self._sum_cost = s.outputs * (0.15 + (self._width + s.outputs * SPANS) ** 2 / 8000)
        self.row_cost = SLICE / 64
        self.lead, self._declared = 0, math.ceil(s.equations.delay.max(initial=0.0) / step)
        self.allow_for(0)

    def allow_for(self, samples: float) -> bool:
        """Leave out the readings that a shift by so many samples would lose. True if that changes the scores."""
        lead = min(max(math.ceil(1.5 * samples) + 2, min(16, len(self.rows) // 32)), max(len(self.rows) // 6, 1))
        if grown := lead > self.lead and samples + 1 > self.lead:
            self.lead = lead
            self._traced = self._for_tracing(self.rows)
        return grown

    def _for_tracing(self, rows: np.ndarray) -> np.ndarray:
        return for_tracing(rows, self.blank.inputs, self.lead + LOOKAHEAD, self._declared, self.blank.states > 0)

    def _state(self, hypothesis: Hypothesis) -> State:
        s = self.blank.copy()
        s.theta[:], s.holding.samples = hypothesis.theta, hypothesis.behind + LOOKAHEAD
        take_noise(s.noise, hypothesis.levels, hypothesis.ratios, *self._channels)
        return s

    def adapted(self, hypothesis: Hypothesis, assembly: Assembly) -> Work[Hypothesis]:
        """With the noise that the stream's own filter comes to, without a noise model, while θ stands still."""
        s, rows = started(assembly.new_state(("archive", "drift"))), self.rows[-CHUNK:]
        s.theta[:], s.holding.samples, s.guards.constrained, s.change.active = (
            hypothesis.theta,
            hypothesis.behind + LOOKAHEAD,
            False,
            False,
        )
        set_covariance(s, np.diag((1e-20 * self.blank.prior_std) ** 2))
        set_usual_step(s.clock, self.step)
        set_jumps(s, self._jumps)
        take_ranges(s.signals, rows[:, :-EXTRAS])
        take_noise(
            s.noise,
            hypothesis.levels,
            np.where(s.noise.adaptive, s.noise.ratio, hypothesis.ratios),
            *self._channels,
            evidence=FIRST_SAMPLES,
        )
        rows = shifted(restarting(rows.copy(), True), s.inputs, hypothesis.waits + LOOKAHEAD)
        count = max(int(SLICE / (2 * self.row_cost)), 8)
        for start in range(0, len(rows), count):
            replay(s, rows[start : start + count])
            yield SLICE
        return hypothesis._replace(ratios=s.noise.ratio.copy(), levels=s.noise.level.copy())

    def _trace(self, s: State, rows: np.ndarray) -> Work[np.ndarray]:
        out, done = np.zeros((len(rows), s.outputs * (1 + self._width))), 0
        while done < len(rows):
            before, span = s.integration.evaluations, slice(done, done + max(int(SLICE / self.row_cost), 8))
            run(s.handle, rows[span], out[span])
            count = len(out[span])
            cost = count * self._row_cost + (s.integration.evaluations - before) * self._step_cost
            done, self.row_cost = done + count, cost / count
            yield cost
        return np.ascontiguousarray(out[:, s.outputs :]).reshape(len(rows), s.outputs, -1)

    def _is_chaotic(self, trace: np.ndarray, s: State) -> bool:
        """Whether, in part of the run, a tiny change in θ would move the outputs by their whole range."""
        reach = np.abs(trace[::4, :, : s.judged] * s.theta[: s.judged]).max(axis=2) / np.sqrt(self.spreads + 1e-200)
        return bool(s.states and reach.max() > _CHAOS and reach.max() > _CHAOS * np.quantile(reach[reach > 0], 0.1))

    def _noise_model(
        self, trace: np.ndarray, memory: np.ndarray, spans: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The coefficients, the variances that they leave, and those without them. By reweighted least squares."""
        outputs = trace.shape[1]
        coefficients, variances = np.zeros((outputs, outputs * SPANS)), np.full(outputs, np.inf)
        weights = trace[..., WEIGHT - LANES]
        floors = self._floors * (weights**2).sum(axis=0) / np.maximum(np.count_nonzero(weights, axis=0), 1) + 1e-200
        for attempt in range(6):
            sums = sum_trace(trace, coefficients, variances, memory)
            products, counts = sums.products[0], np.maximum(sums.counts, 1)
            steps = _solve_means(products, 1, spans)[..., 0]
            left = (products[:, 0, 0] - np.einsum("jb,jb->j", steps, products[:, 1:, 0])) / counts
            if attempt == 0:
                whole = np.array([products[:, 0, 0] / counts, left]) + floors * self._real_floor
            coefficients, left = coefficients + steps, np.maximum(left, floors)
            settled, variances = (np.abs(left - variances) < 0.02 * left).all(), left
            if settled:
                break
        return coefficients, variances, whole

    def score(self, hypothesis: Hypothesis, chunks: list[Chunk] | None = None) -> Work[Score | None]:
        """None where the model has no finite value. `chunks` gets the whitened rows."""
        s = self._state(hypothesis)
        rows = self._for_tracing(bridged(self.rows, self.step)) if hypothesis.bridges else self._traced
        rows = shifted(rows, s.inputs, hypothesis.waits + LOOKAHEAD)
        size, parts = LANES * s.groups + 1, math.ceil(len(rows) / (1.25 * CHUNK))
        # A mean over much of the record would only take up the model's own errors.
        spans = offered = np.flatnonzero(
            np.tile(2 ** np.arange(SPANS) <= len(rows) / 8, s.outputs) & hypothesis.coloured
        )
        memory = np.zeros((s.outputs * SPANS, self._width))
        stretches, cost, colour, scored = np.zeros((STRETCHES, size, size)), 0.0, 0.0, 0.0
        squares = np.zeros((2, s.outputs))
        for part, piece in enumerate(np.array_split(rows, parts)):
            trace = yield from self._trace(s, piece)
            if not np.abs(trace).max() < 1e100 or self._is_chaotic(trace, s):
                return None
            coefficients, variances, whole = self._noise_model(trace, memory[:, -LANES:].copy(), offered)
            variances, squares = hypothesis.levels if hypothesis.even else variances, squares + whole / parts
            if hypothesis.cautious:
                coefficients, spans = _cautious(
                    sum_trace(trace, coefficients, variances, memory[:, -LANES:].copy()).products[0],
                    coefficients,
                    variances,
                    offered,
                )
            white = None if chunks is None else np.zeros_like(trace)
            sums = sum_trace(trace, coefficients, variances, memory, math.ceil(STRETCHES / parts), white)
            memory, weights = sums.memory, trace[..., WEIGHT - LANES] * (trace[..., OPENING - LANES] == 0)
            cost += sums.costs.sum() + sums.counts @ np.log(variances) - 2 * np.log(weights[weights > 0]).sum()
            colour += _colour(sums.products.sum(axis=0)[:, size:, size:], coefficients, variances)
            scored += sums.counts.sum()
            products = _without_means(sums.products, size, spans, variances)
            np.add.at(
                stretches,
                (part * len(products) + np.arange(len(products))) * STRETCHES // (parts * len(products)),
                products,
            )
            if chunks is not None and white is not None:
                chunks.append(Chunk(piece, white[..., :size], weights > 0, trace[..., TARGET - LANES].copy()))
            yield 300.0 + self._sum_cost * len(piece)
        # A guard restarts the state, and so loses readings that would have scored badly.
        expected = np.count_nonzero(~np.isnan(rows[:, s.inputs : -EXTRAS]))
        if not (scored > max(0.5 * expected, 8 + 2 * s.judged) and math.isfinite(cost + stretches.sum())):
            return None
        cost += s.counts.guards * (25.0 + cost / scored) * s.outputs
        return Score(
            cost,
            stretches,
            coefficients,
            variances,
            squares[1],
            colour,
            len(spans) * s.outputs * parts,
            scored,
            1 - squares[1] / squares[0],
        )


def _solve_means(products: np.ndarray, first: int, spans: np.ndarray) -> np.ndarray:
    """For each output, the coefficients of the first columns on these of the means that follow them."""
    chosen = first + spans
    gram = products[:, chosen[:, None], chosen]
    scale = 1 / np.sqrt(np.einsum("jbb->jb", gram) + 1e-200)[..., None]
    gram = gram * scale * scale.swapaxes(1, 2) + 1e-11 * np.eye(len(spans))
    result = np.zeros((len(products), products.shape[1] - first, first))
    result[:, spans] = scale * np.linalg.solve(gram, scale * products[:, chosen, :first])
    return result


def _cautious(
    products: np.ndarray, coefficients: np.ndarray, variances: np.ndarray, spans: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The noise model to go on with, and the means that it keeps. Its gain at rest sets the error bars of slow effects.

    That gain is mostly chance if slow means are kept that do nothing. Where a disturbance is as slow as the record is
    long, least squares put it too high, by more the less sure they are of it.
    """
    outputs = len(products)
    gram, along = products[:, 1:, 1:], products[:, 1:, 0] + np.einsum("jab,jb->ja", products[:, 1:, 1:], coefficients)

    def solved(spans: np.ndarray) -> tuple[np.ndarray, float]:
        right = np.stack([along, np.repeat(np.eye(outputs), SPANS, axis=1)], axis=-1)
        result = _solve_means(
            np.concatenate([np.zeros((outputs, 2, 2 + gram.shape[1])), np.concatenate([right, gram], axis=2)], axis=1),
            2,
            spans,
        )
        return result, float(np.einsum("jb,jb,j->", result[..., 0], along, 1 / variances))

    result, saving = solved(spans)
    for span in range(SPANS - 1, 0, -1):
        fewer = spans[spans % SPANS < span]
        other, less = solved(fewer)
        if saving - less > 2 * outputs * (len(spans) - len(fewer)) + 2:
            break
        result, saving, spans = other, less, fewer
    own = np.repeat(np.eye(outputs), SPANS, axis=1)
    gain, spread = 1 - np.einsum("jb,jb->j", result[..., 0], own), np.einsum("jb,jb->j", result[..., 1], own)
    lower = gain - gain**3 / (gain**2 + _CAUTION * spread * variances + 1e-300)
    return result[..., 0] + result[..., 1] * (lower / (spread + 1e-300))[:, None], spans


def _without_means(products: np.ndarray, size: int, spans: np.ndarray, variances: np.ndarray) -> np.ndarray:
    explained = _solve_means(products.sum(axis=0), size, spans)
    rest = np.concatenate([np.broadcast_to(np.eye(size), (len(variances), size, size)), -explained], axis=1)
    return (rest.swapaxes(1, 2) @ products @ (rest / variances[:, None, None])).sum(axis=1)


def _colour(means: np.ndarray, coefficients: np.ndarray, variances: np.ndarray) -> float:
    """Wald's statistic for coefficients of zero."""
    return float(np.einsum("ja,jab,jb->", coefficients, means, coefficients / variances[:, None]))

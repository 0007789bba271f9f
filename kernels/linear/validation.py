"""What a record says against a linear fit: feedback, and terms that are not linear."""

import math
from itertools import combinations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from thetahat.kernels.linear.filters import laguerre
from thetahat.kernels.linear.prediction_error import Fit, System
from thetahat.kernels.linear.record import Record, Stretch
from thetahat.kernels.linear.subspace import factor, residuals
from thetahat.kernels.models.batch import filled, products
from thetahat.kernels.models.state_space import Scaling

# Of a variance. Less matters to no estimate, however sure the test is.
_SLIGHT = 0.01
_SURE = 3.72  # once in ten thousand
_LAW_ROWS = 1024


def significant(freedom: float, deviations: float = _SURE) -> float:
    """What χ² exceeds as seldom as a normal variable exceeds so many standard deviations (Wilson and Hilferty)."""
    return freedom * (1 - 2 / (9 * freedom) + deviations * math.sqrt(2 / (9 * freedom))) ** 3


def foretold_inputs(record: Record, causes: list[np.ndarray]) -> np.ndarray:
    """Which inputs the past of `causes` foretells, beyond the inputs' own past (Granger's test)."""
    m, p, count = record.inputs, record.outputs, int(record.counts.max())
    own, terms = (max(min(most, 48 // width, count // (10 * width)), 1) for most, width in ((12, m), (6, p)))
    sums, rows = np.zeros((1 + (own + 1) * m + terms * p,) * 2), 0
    for (u, _), cause in zip(record.stretches, causes, strict=True):
        inputs, others = np.empty((len(u), own * m)), np.empty((len(u), terms * p))
        laguerre(u, 0.0, inputs)
        laguerre(np.ascontiguousarray(cause), 0.0, others)
        sums += products(*(block[own:] for block in (np.ones((len(u), 1)), inputs, others, u)))
        rows += max(len(u) - own, 0)
    alone, helped = residuals(factor(sums), m)[:, [1 + own * m, 1 + own * m + terms * p]].T
    return (rows - len(sums)) * np.log(alone / helped) * record.moving > max(significant(terms * p), _SLIGHT * rows)


def control_laws(record: Record) -> tuple[np.ndarray, np.ndarray]:
    """Which inputs a controller works out from the present outputs, and which of those have no set point that moves.

    Granger's test is blind to these: between steps of the set point, an input's own past holds all that the outputs'
    does. But there a short law gives the input almost exactly. It differs from a plant that answers at once in having
    an integrator, as any law has that holds for all set points. Without one, only an exact law of negative sign counts.
    """
    controlled, closed = np.zeros((2, record.inputs), bool)
    u, y = (each[-_LAW_ROWS:] for each in max(record.stretches, key=lambda stretch: len(stretch.y)))
    y, depth = filled(y[:, :4]), 3
    for i in np.flatnonzero(record.moving)[:4] if len(y) > 8 * depth * y.shape[1] else ():
        past, signals = np.empty((len(y), depth * (1 + y.shape[1]))), np.c_[u[:, i], y]
        laguerre(signals, 0.0, past)
        rows = np.c_[np.ones(len(y)), past, y, u[:, i]][depth:]
        # A step in the set point shows as a kink in the input, and spoils the rows that have it in their past.
        kinks = sliding_window_view(np.abs(np.diff(u[:, i], 2)), depth - 1).max(axis=1)
        kept = rows[kinks <= np.quantile(kinks, 0.6)]
        for _ in range(3):
            lower = factor(products(kept))
            law = np.linalg.solve(lower[:-1, :-1].T, lower[-1, :-1])
            misses = (rows[:, -1] - rows[:, :-1] @ law) ** 2
            kept = rows[misses <= np.quantile(misses, 0.6)]
        without, with_present = (np.sum(lower[-1, -1 - y.shape[1] :] ** 2), lower[-1, -1] ** 2)
        own = law[1 : 1 + past.shape[1] : signals.shape[1]].sum()
        integrates, exact = abs(1 - own) < 0.005, misses.mean() < 1e-8 and law[-y.shape[1] :].sum() < 0
        controlled[i] = with_present < 0.05 * without and integrates
        closed[i] = (controlled[i] or exact) and misses.mean() < 0.05 * without / len(kept)
    return controlled, closed


def nonlinearity(fit: Fit, feedback: bool, deviations: float = _SURE) -> tuple[float, float]:
    """The share of ε's variance that squares, cubes and products of the inputs and predictions would explain, or 0.

    They are tried as further inputs, by one Gauss-Newton step. Also returns the work.
    """
    record, system, stretches = fit.record, fit.system, []
    chosen = np.flatnonzero(record.moving)[:3]
    for v, (_, y), errors in zip(record.lagged(system.lags), record.stretches, fit.innovations, strict=True):
        # Under feedback, the latest input has the present noise in it.
        late = np.maximum(np.arange(len(v)) - (feedback and not any(system.lags)), 0)
        signals = np.c_[v[late][:, chosen], (filled(y) - errors)[:, :2]].clip(-5, 5)
        pairs = [signals[:, a] * signals[:, b] for a, b in combinations(range(min(signals.shape[1], 3)), 2)]
        stretches.append(Stretch(np.column_stack([v[:, :-1], signals**2, signals * signals**2, *pairs]), y))
    n, m, added = system.order, record.inputs, stretches[0].u.shape[1] - record.inputs
    gains = np.r_[record.scaling.input_gain, np.ones(added)]
    wider = Record(stretches, Scaling(0 * gains, gains, *record.scaling[2:]))
    matrix = np.insert(system.matrix, [n + m] * added, 0.0, axis=1)
    curves = {signal + added * (signal >= m): weights for signal, weights in system.curves.items()}
    extended = System(
        matrix, n, (0,) * len(gains), system.direct + (True,) * added, system.split, system.shared, curves
    )
    trial = Fit(wider, extended, fit.starts, fit.variances, skipped=fit.skipped)
    if trial.cost == math.inf:
        return 0.0, trial.work
    readings, freedom = record.readings, trial.size - fit.size
    gain = (trial.step()[1] - fit.step()[1]) * max(1 - trial.size / readings, 0.0)
    share = -math.expm1(-(gain - freedom) / readings)
    return share * (gain > significant(freedom, deviations) and share > _SLIGHT), 2 * trial.work

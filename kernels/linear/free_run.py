"""Where no linear model is right, the best predictor may simulate badly. Then the model is fitted to its free run."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thetahat.kernels.linear.prediction_error import Fit, Work, refine
from thetahat.kernels.linear.record import Record, Stretch
from thetahat.kernels.linear.reduction import separated, with_poles, without_noise
from thetahat.kernels.linear.search import Search, cost_as_it_is
from thetahat.kernels.refit.descent import persistence

_HELD_OUT, _CLEAR_WIN, _CLEAR_LOSS = 0.25, 0.95, 1.5
# No disturbance lets a fit to the free run cut the predictor's squared error by this factor.
_IMPLAUSIBLE = 9.0
# Over the record, each mode of such a fit must fall by e to this power. A slower one would stand in for a drift.
_DECAY = 4.0


class Choice(NamedTuple):
    fit: Fit
    simulates: bool
    plain: Fit | None  # the predictor's plant, fitted without a noise model


def _held_out_error(record: Record, fit: Fit, cut: int) -> float:
    """Of a fit to the rows before the cut, in a free run from the state that those leave."""
    system, stretches, starts, first = without_noise(fit.system), [], [], 0
    for v, (_, y), trace in zip(record.lagged(system.lags), record.stretches, fit.traces, strict=True):
        if (start := max(cut - first, fit.skipped)) < len(y):
            stretches.append(Stretch(v[start:, :-1], y[start:]))
            starts.append(trace[start, : system.order])
        first += len(y)
    tail, system = Record(stretches, record.scaling), replace(system, lags=(0,) * record.inputs)
    run = Fit(tail, system, np.array(starts), np.ones(record.outputs), free=np.zeros_like(fit.free))
    return float(run.variances.mean()) if run.cost < math.inf else math.inf


def _by_held_out_rows(search: Search) -> Work[Fit | None]:
    """A fit to the free run, unless the predictor's is far better. Errors that persist mislead a criterion."""
    record, ones, best = search.record, np.ones(search.record.outputs), search.best
    search.work_left, cut = search.most_work, int(record.length * (1 - _HELD_OUT))
    head, chosen, lowest, misses = record.head(cut), None, math.inf, 0
    fits = sorted((fit for _, fit in search.fits if fit.cost < math.inf), key=lambda fit: fit.cost)
    alike = [fit.system for fit in fits if fit.system.curves.keys() == best.system.curves.keys()]
    for order in search.orders:
        sources = [system for system in alike if system.split >= order]
        if not sources or misses > 3 or (chosen and search.work_left < 0):
            break
        start = separated(min(sources, key=lambda system: system.split), order, 0, record.length)
        start.parts[0][:] = with_poles(start.parts[0], lambda sizes: np.minimum(sizes, 1 - 1.5 * _DECAY / cut))
        fit = yield from search.spend(refine(head, start, None, ones, decay=_DECAY))
        error = _held_out_error(record, fit, cut)
        chosen, lowest, misses = (fit, error, 0) if error < _CLEAR_WIN * lowest else (chosen, lowest, misses + 1)
    predictor = yield from refine(head, best.system, best.starts, best.variances)
    if not chosen or lowest > _CLEAR_LOSS * _held_out_error(record, predictor, cut):
        return None
    return (yield from refine(record, chosen.system, None, ones, decay=_DECAY))


def choose(search: Search) -> Work[Choice]:
    """Under feedback a free run is best with the wrong plant, so only a gross misfit is a reason to go by it."""
    best, record, feedback = search.best, search.record, search.feedback.any()
    system, ones, plain = best.system, np.ones(record.outputs), None
    if not search.inputs or search.closed.any():
        return Choice(best, False, None)
    if not feedback and (system.shared or system.split < system.order):
        plain = yield from refine(record, separated(system, system.split, 0, record.length), None, ones)
        excess = cost_as_it_is(record, without_noise(system), ones) - plain.cost
        search.beaten |= excess > search.readings * math.log(_IMPLAUSIBLE)
    if search.beaten or (search.nonlinearity and not feedback):
        fit = yield from _by_held_out_rows(search)
        # The outputs are scaled, so a variance over 1 is a fit that does worse than their mean.
        if fit and fit.cost < math.inf and fit.variances.max() < 1:
            allowance = 2 * fit.system.freedom(record.moving) * math.sqrt(persistence(np.concatenate(fit.innovations)))
            # A predictor of far higher order than the held-out rows support is flattered by these rows too.
            # From the predictor's own initial states. Fitted ones would let its slow modes stand in for a drift.
            run = Fit(record, without_noise(system), best.starts, ones, free=np.zeros_like(best.free))
            if run.cost - fit.cost > allowance or fit.system.order < system.split - 1:
                return Choice(fit, True, None)
    return Choice(best, False, plain if plain and plain.cost < math.inf else None)

"""Where no linear model is right, the best predictor may simulate badly. Then the model is fitted to its free run."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thetahat.kernels.linear.prediction_error import Fit, System, Work, refine
from thetahat.kernels.linear.reduction import separated
from thetahat.kernels.linear.search import Search, cost_as_it_is
from thetahat.kernels.refit.descent import persistence

_HELD_OUT, _CLEAR_WIN = 0.25, 0.95
# No disturbance lets a fit to the free run cut the predictor's squared error by this factor.
_IMPLAUSIBLE = 9.0


class Choice(NamedTuple):
    fit: Fit
    simulates: bool
    plain: Fit | None  # the predictor's plant, fitted without a noise model


def _without_noise(system: System) -> System:
    plain = replace(system, matrix=system.matrix.copy(), shared=False)
    plain.parts[2][:] = 0.0
    plain.parts[3][:, plain.split :] = 0.0
    return plain


def _by_held_out_rows(search: Search) -> Work[Fit | None]:
    """Errors that persist say too little for a criterion to choose the order."""
    record, ones, curved = search.record, np.ones(search.record.outputs), search.best.system.curves.keys()
    search.work_left, cut = search.most_work, int(record.length * (1 - _HELD_OUT))
    head, chosen, lowest, misses = record.head(cut), None, math.inf, 0
    fits = sorted((fit for _, fit in search.fits if fit.cost < math.inf), key=lambda fit: fit.cost)
    for order in search.orders:
        sources = [fit.system for fit in fits if fit.system.split >= order and fit.system.curves.keys() == curved]
        if not sources or misses > 3 or (chosen and search.work_left < 0):
            break
        source = min(sources, key=lambda system: system.split)
        fit = yield from search.spend(refine(head, separated(source, order, 0, record.length), None, ones))
        whole = Fit(record, fit.system, fit.starts, ones, free=np.zeros_like(fit.free))
        error = float(np.mean(np.concatenate(whole.innovations)[cut:] ** 2))
        chosen, lowest, misses = (fit, error, 0) if error < _CLEAR_WIN * lowest else (chosen, lowest, misses + 1)
    return chosen and (yield from refine(record, chosen.system, None, ones))


def choose(search: Search) -> Work[Choice]:
    """Under feedback a free run is best with the wrong plant, so only a gross misfit is a reason to go by it."""
    best, record, feedback = search.best, search.record, search.feedback.any()
    system, ones, plain = best.system, np.ones(record.outputs), None
    if not search.inputs or search.closed.any():
        return Choice(best, False, None)
    if not feedback and (system.shared or system.split < system.order):
        plain = yield from refine(record, separated(system, system.split, 0, record.length), None, ones)
        excess = cost_as_it_is(record, _without_noise(system), ones) - plain.cost
        search.beaten |= excess > search.readings * math.log(_IMPLAUSIBLE)
    if search.beaten or (search.nonlinearity and not feedback):
        fit = yield from _by_held_out_rows(search)
        # The outputs are scaled, so a variance over 1 is a fit that does worse than their mean.
        if fit and fit.cost < math.inf and fit.variances.max() < 1:
            allowance = 2 * fit.system.freedom(record.moving) * math.sqrt(persistence(np.concatenate(fit.innovations)))
            # A predictor of far higher order than the held-out rows support is flattered by these rows too.
            # From the predictor's own initial states. Fitted ones would let its slow modes stand in for a drift.
            run = Fit(record, _without_noise(system), best.starts, ones, free=np.zeros_like(best.free))
            if run.cost - fit.cost > allowance or fit.system.order < system.split - 1:
                return Choice(fit, True, None)
    return Choice(best, False, plain if plain and plain.cost < math.inf else None)

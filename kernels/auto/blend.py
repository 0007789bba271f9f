"""Weights for averaging models. The best simulator is seldom the best forecaster, and an average beats either."""

import math

import numpy as np
from numpy.typing import ArrayLike

from thetahat.kernels.auto.candidates import FORECASTER
from thetahat.kernels.auto.ledger import Entry, Ledger
from thetahat.kernels.auto.rating import merit
from thetahat.kernels.models.batch import filled
from thetahat.kernels.replay import FreeRuns, frozen
from thetahat.kernels.stream.archive import archived_rows

_LEAD_IN, _HORIZON = 8, 32
_RECENT = 4 * (_LEAD_IN + _HORIZON)
_TEMPER, _MOST_EVIDENCE = 8.0, 4096
_FORECAST_SHARPNESS = 2.0
_SLIGHT = 0.02


def _weights(errors: ArrayLike, sharpness: float) -> np.ndarray:
    """They fall as a power of the error. Slight ones are dropped, since a poor model's error may have no bound."""
    squares = np.clip(errors, 1e-100, 1e100)
    weights = (squares.min() / squares) ** sharpness
    weights[weights < _SLIGHT] = 0.0
    return weights / weights.sum()


def simulation_weights(champions: list[Entry]) -> np.ndarray:
    """Where the best one leaves only white noise, a small difference in error is evidence, and the weights sharpen."""
    best = champions[0]
    sharpness = max(min(best.experience, _MOST_EVIDENCE) / (_TEMPER * best.persistence**4), 1.0)
    return _weights([merit(champion) for champion in champions], sharpness)


def average(runs: np.ndarray, champions: list[Entry], scales: np.ndarray) -> np.ndarray:
    """Of the champions' free runs. One that strays far from the majority is pulled back first."""
    if len(runs) > 2:
        middle = np.median(runs, axis=0)
        leeway = 3 * (math.sqrt(champions[-1].error) * scales + np.median(np.abs(runs - middle), axis=0))
        runs = np.clip(runs, middle - leeway, middle + leeway)
    return np.einsum("i,ikj->kj", simulation_weights(champions), runs)


def forecast_weights(ledger: Ledger) -> np.ndarray:
    """For each runner, and last for holding the latest reading: by their short forecasts of the latest rows."""
    live, archive = ledger.live, ledger.live.archive
    rows = archived_rows(archive, max(archive.count - _RECENT, 0))
    rows[:1, -2] = -live.clock.usual
    test = FreeRuns(live, rows, _LEAD_IN, _LEAD_IN + _HORIZON)
    if len(test.scored) < _LEAD_IN:
        return np.eye(len(ledger.runners) + 1)[0]
    given = ~np.isnan(test.rows[:, live.inputs : -2]).all(axis=1)
    held = filled(test.y)[np.maximum.accumulate(given * np.arange(len(rows)))]
    misses = np.array([test.mean_square(test.errors(frozen(entry.state))) for entry in ledger.runners])
    # The runners have learned from these rows, which flatters them until they have seen many horizons for each
    # parameter. The forecaster is spared, since it was fitted to single steps.
    flattery = [
        2 * _HORIZON * entry.state.parameters / max(entry.experience, 1) * (entry.kind != FORECASTER)
        for entry in ledger.runners
    ]
    weights = _weights(misses * np.exp(np.minimum(flattery, 50)), _FORECAST_SHARPNESS)
    # Holding may temper the models, but it knows nothing of the inputs that a forecast asks about.
    hold = weights.max() * min(misses.min() / test.mean_square(test.errors_of(held)), 1e3) ** _FORECAST_SHARPNESS
    weights = np.append(weights, min(hold, 0.5) * (hold > _SLIGHT))
    return weights / weights.sum()

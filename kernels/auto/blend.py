"""Weights for averaging models. The best simulator is seldom the best forecaster, and an average beats either."""

import math
from collections.abc import Mapping

import numpy as np

from thetahat.kernels.auto.candidates import Kind
from thetahat.kernels.auto.ledger import Entry, Ledger
from thetahat.kernels.auto.rating import merit
from thetahat.kernels.models.batch import filled
from thetahat.kernels.replay import FreeRuns

HOLD = "hold"
_LEAD_IN, _HORIZON = 8, 32
_MEMORY = 2048
_SHARPNESS, _FORECAST_SHARPNESS = 1.0, 2.0
_SLIGHT = 0.02


def _weights(errors: list[float], sharpness: float) -> np.ndarray:
    """They fall as a power of the error. Slight ones are dropped, since a poor model's error may have no bound."""
    squares = np.clip(errors, 1e-100, 1e100)
    weights = (squares.min() / squares) ** sharpness
    weights[weights < _SLIGHT] = 0.0
    return weights / weights.sum()


def simulation_weights(champions: list[Entry]) -> np.ndarray:
    return _weights([merit(champion) for champion in champions], _SHARPNESS)


def average(runs: np.ndarray, champions: list[Entry], scales: np.ndarray) -> np.ndarray:
    """Of the champions' free runs. One that strays far from the majority is pulled back first."""
    if len(runs) > 2:
        middle = np.median(runs, axis=0)
        leeway = 3 * (math.sqrt(champions[-1].error) * scales + np.median(np.abs(runs - middle), axis=0))
        runs = np.clip(runs, middle - leeway, middle + leeway)
    return np.einsum("i,ikj", simulation_weights(champions), runs)


def forecast_weights(ledger: Ledger) -> np.ndarray:
    """For each runner, and last for holding the latest reading."""
    names = [entry.kind for entry in ledger.runners] + [HOLD]
    if not ledger.misses.keys() & names[:-1]:
        return np.eye(len(names))[0]
    untested = 2 * min(ledger.misses.get(name, math.inf) for name in names[:-1])
    misses = [ledger.misses.get(name, math.inf if i else untested) for i, name in enumerate(names)]
    weights = _weights(misses, _FORECAST_SHARPNESS)
    # Holding may temper the models, but it knows nothing of the inputs that a forecast asks about.
    weights[-1] = min(weights[-1], 0.5 * weights[:-1].sum())
    return weights / weights.sum() if weights.any() else np.eye(len(names))[0]


def note_misses(ledger: Ledger, kinds: Mapping[str, Kind], rows: np.ndarray) -> float:
    """Test short forecasts on rows that came after the runners were last packed. Returns the cost."""
    test = FreeRuns(ledger.runners[0].state, rows, _LEAD_IN, _LEAD_IN + _HORIZON)
    if not len(test.scored):
        return 0.0
    test.scales, cost = np.array(ledger.scales), 0.0
    given = np.where(np.isnan(test.rows[:, -2 - len(test.scales) : -2]).all(axis=1), 0, np.arange(len(rows)))
    misses = {HOLD: test.mean_square(test.errors_of(filled(test.y)[np.maximum.accumulate(given)]))}
    for entry in ledger.runners:
        misses[entry.kind] = min(test.mean_square(test.errors(kinds[entry.kind].unpack(entry.packed))), 1e100)
        cost += 50 + 4 * len(rows) * kinds[entry.kind].coast_cost
    share = min(2 * len(rows) / min(ledger.stop, _MEMORY), 1.0)
    # A newcomer is taken to have stood in the same ratio to holding before.
    earlier = ledger.misses.get(HOLD, misses[HOLD]) / misses[HOLD]
    ledger.misses = {
        name: share * miss + (1 - share) * ledger.misses.get(name, earlier * miss) for name, miss in misses.items()
    }
    return cost + 200

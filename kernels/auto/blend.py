"""Weights for averaging models. The best simulator is seldom the best forecaster, and an average beats either."""

import math

import numpy as np
from numpy.typing import ArrayLike

from thetahat.kernels.auto.candidates import FORECASTER
from thetahat.kernels.auto.ledger import Entry, Ledger
from thetahat.kernels.auto.rating import merit
from thetahat.kernels.engine.copies import frozen
from thetahat.kernels.models.batch import filled, products
from thetahat.kernels.refit.replay import FreeRuns
from thetahat.kernels.rows import EXTRAS, STEP
from thetahat.kernels.screening.archive import archived_rows

_LEAD_IN, _HORIZON = 8, 32
_RECENT = 4 * (_LEAD_IN + _HORIZON)
_EVENNESS = 100.0
_FORECAST_SHARPNESS = 2.0
_SLIGHT = 0.02
# A model with no more than this weight counts only when the others run away.
STAND_IN = 1e-9


def _weights(errors: ArrayLike, sharpness: float) -> np.ndarray:
    """They fall as a power of the error. Slight ones all but vanish, since a poor model's error has no bound."""
    squares = np.clip(errors, 1e-100, 1e100)
    weights = (squares.min() / squares) ** sharpness
    weights[weights < _SLIGHT] *= STAND_IN
    return weights / weights.sum()


def weigh(champions: list[Entry], errors: np.ndarray, evenness: float | None = None) -> None:
    """Set the weights with which the champions' free runs, whose errors these are, average best (Mallows' criterion).

    Each still pays its allowance for having been fitted. The less the errors say, the more the weights are evened out.
    """
    if champions[0].favour < 1:
        for champion in champions:
            champion.weight = 1 / len(champions)
        return
    scaled = (errors / np.sqrt((errors[0] ** 2).mean(axis=0) + 1e-16)).reshape(len(errors), -1)
    moments = products(scaled.T) + 1e-9 * np.eye(len(errors))
    squares, merits = np.array([(champion.error, merit(champion)) for champion in champions]).T / champions[0].error
    sizes, allowances = np.sqrt(squares / moments.diagonal()), merits - squares
    evenness = _EVENNESS * (champions[0].persistence - 1) if evenness is None else evenness
    doubt = evenness / errors.shape[1] + 1e-6
    cost = moments * np.outer(sizes, sizes) + (allowances[:, None] + allowances) / 2 + np.diag(doubt * merits)
    kept = np.arange(len(champions))
    while True:
        shares = np.linalg.solve(cost[np.ix_(kept, kept)], np.ones(len(kept)))
        shares /= shares.sum()
        if shares.min() > 0:
            break
        kept = np.delete(kept, shares.argmin())
    weights = np.zeros(len(champions))
    weights[kept] = shares
    for champion, weight in zip(champions, (weights + STAND_IN / merits**2).tolist(), strict=True):
        champion.weight = weight


def are_sound(runs: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Which runs keep within their own low and high bounds."""
    return np.asarray(((runs > bounds[:, :1]) & (runs < bounds[:, 1:])).all(axis=(1, 2)))


def among(weights: np.ndarray, sound: np.ndarray) -> np.ndarray:
    """The weights of the sound runs alone, if there are any."""
    weights = weights * sound if weights @ sound > 0 else weights
    return weights / weights.sum()


def average(runs: np.ndarray, champions: list[Entry], bounds: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Of the champions' free runs. One that strays far from the majority is pulled back first."""
    weights = among(np.array([champion.weight for champion in champions]), are_sound(runs, bounds))
    if len(runs) > 2:
        middle = np.median(runs, axis=0)
        leeway = 3 * (math.sqrt(champions[-1].error) * scales + np.median(np.abs(runs - middle), axis=0))
        runs = np.clip(runs, middle - leeway, middle + leeway)
    return np.einsum("i,ikj->kj", weights, runs)


def forecast_weights(ledger: Ledger) -> np.ndarray:
    """For each runner, and last for holding the latest reading: by their short forecasts of the latest rows."""
    live, archive = ledger.live, ledger.live.archive
    rows = archived_rows(archive, max(archive.count - _RECENT, 0))
    rows[:1, STEP] = -live.clock.usual
    test = FreeRuns(live, rows, _LEAD_IN, _LEAD_IN + _HORIZON)
    if len(test.scored) < _LEAD_IN:
        return np.eye(len(ledger.runners) + 1)[0]
    given = ~np.isnan(test.rows[:, live.inputs : -EXTRAS]).all(axis=1)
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

"""How good a model is: its free run on the archive, what its freedom may hide, and how it behaves outside the data."""

import math
from collections.abc import Iterable, Mapping

import msgspec
import numpy as np

from thetahat.kernels.auto.candidates import FOLLOWER, Kind
from thetahat.kernels.auto.ledger import Entry, Ledger
from thetahat.kernels.models.stops import set_stops
from thetahat.kernels.refit.descent import persistence
from thetahat.kernels.refit.replay import FreeRuns, replay
from thetahat.kernels.rows import LEARN, STEP

CHAMPIONS = 6
# A squared error this many times the lowest is out of the race.
HOPELESS = 6.0
# A model that leaves this share of the outputs' variance says little of the plant.
POOR = 0.25
_RUNAWAY, _OUTDATED, _ALIKE = 2.0, 2.0, 1.2
# A rating this many times worse than the one before is made again, with the states doubted only this much.
_SETBACK, _GENTLE_STARTS = 20.0, (0.05, 1e-4)
# Errors that persist for fewer samples than this count as white noise.
WHITE = 4.0
PROBE_ROWS = 1024
BLOCK = 256
# Under feedback, an input that seems to act at once is the controller. So such a path must clearly help.
_LEAD_PRICE = 1.1


def trial(ledger: Ledger, rows: np.ndarray) -> FreeRuns:
    """Each run is first given enough readings to outlast the linear model's dead time, and to set its states."""
    needed = math.ceil(max(ledger.linear.dead_time, default=0)) + 2 * ledger.linear.order
    return FreeRuns(ledger.live, rows, max(min(len(rows) // 32, 48), needed, 4))


def freeze(entry: Entry, kind: Kind, stops: list[list[float]]) -> None:
    """Pack a runner as it is now."""
    s = entry.state
    if entry.searched:
        entry.packed, entry.risk = kind.pack(s), 1.0
        return
    if stops:
        set_stops(s.stops, np.array(stops))
    variances = s.kalman.covariance.diagonal()[: s.parameters]
    entry.freedom = float(np.clip(1 - variances / s.prior_std**2, 0, 1).sum())
    entry.packed, entry.risk = kind.pack(s), 0.0
    if entry.rounds > 1:
        model = kind.unpack(entry.packed)
        model.theta[:] = entry.mean
        entry.packed = kind.pack(model)


def mark_outdated(champions: Iterable[Entry]) -> None:
    """The linear model has learned from more rows since. Its former self is kept in case that has gone wrong."""
    for champion in champions:
        champion.risk = _OUTDATED if champion.searched else champion.risk


def packed_copy(entry: Entry) -> Entry:
    champion = msgspec.structs.replace(entry, mean=[], rounds=0)
    champion.packed = entry.packed
    return champion


def _errors_from_rest(entry: Entry, kind: Kind, test: FreeRuns, doubt: float) -> np.ndarray:
    """Of a free run in which each stretch starts from the zero state, with this variance."""
    runs = []
    for rows in np.split(test.rows, np.flatnonzero(test.rows[1:, STEP] < 0) + 1):
        s = kind.unpack(entry.packed)
        guards, s.observer.start_variance[:] = s.counts.guards, doubt
        runs.append(replay(s, rows) + (0.0 if s.counts.guards == guards else math.inf))
    return test.errors_of(np.concatenate(runs))


def rate(entry: Entry, kind: Kind, test: FreeRuns, usual_persistence: float) -> np.ndarray:
    """Returns the errors of its free run."""
    s, former = kind.unpack(entry.packed), entry.error
    guards = s.counts.guards
    errors = test.errors(s)
    entry.error = test.mean_square(errors) if s.counts.guards == guards else math.inf
    # A stretch's first readings can throw hidden states so far that they never return. That must not cost a good model.
    for doubt in _GENTLE_STARTS if kind.head_start or entry.searched else ():
        if entry.error > _SETBACK * former:
            again = _errors_from_rest(entry, kind, test, doubt)
            if test.mean_square(again) < _SETBACK * former:
                entry.error, errors = test.mean_square(again), again
    # Akaike's allowance for having been fitted to these very rows, which say less where the errors persist.
    entry.score = entry.error * math.exp(
        min(2 * math.sqrt(usual_persistence) * entry.freedom / max(len(errors), entry.experience, 1), 50)
    )
    if not entry.score < math.inf:
        entry.error = entry.score = math.inf
    else:
        entry.persistence = persistence(errors)
    entry.typical, entry.worst, entry.weight = math.inf, math.inf, 0.0
    if (blocks := len(errors) // BLOCK) >= 3:
        squares = np.sort((errors[len(errors) - blocks * BLOCK :].reshape(blocks, -1) ** 2).mean(axis=1))
        entry.typical, entry.worst = float(squares[blocks // 2]), float(squares[-1])
    return errors


def probe(entry: Entry, kind: Kind, test: FreeRuns, grown_at: int) -> None:
    """Start it outside the outputs' range, with larger inputs in reverse order, and see whether it stays near."""
    if entry.searched:
        return
    if kind.is_polynomial and entry.built_at < grown_at:
        # Its prior is for a smaller range, and leaves the highest powers far too free in this one.
        entry.risk = _RUNAWAY
        return
    s = kind.unpack(entry.packed)
    low, high = s.signals.low, s.signals.high
    rows, outputs = test.rows[: -PROBE_ROWS - 1 : -1].copy(), slice(s.inputs, s.inputs + s.outputs)
    middle = rows[:, : s.inputs].mean(axis=0)
    rows[:, : s.inputs] = middle + 1.25 * (rows[:, : s.inputs] - middle)
    rows[:, outputs], rows[:, STEP], rows[:, LEARN] = np.nan, s.period, -1.0
    centre, span = (high + low)[outputs] / 2, (high - low)[outputs]
    for start, side in ((0, 0.75), (len(rows) // 2, -0.75)):
        rows[start, outputs], rows[start, STEP], rows[start, LEARN] = centre + side * span, -s.period, 0.0
    stays = (np.abs(replay(s, rows) - centre) <= 2.5 * span + 1e-9 * np.abs(centre))[:, span > 0].all()
    entry.risk = 1.0 if stays else _RUNAWAY


def usual_states(entry: Entry, kind: Kind, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of its states in a free run, as long as that stays near the outputs' range."""
    s, visited, near = kind.unpack(entry.packed), [], []
    low, high = s.signals.low[s.inputs :], s.signals.high[s.inputs :]
    for piece in np.array_split(rows, min(len(rows), 96)):
        near.append((np.abs(replay(s, piece)[-1] - (high + low) / 2) <= high - low).all())
        visited.append(s.x.copy())
        if not near[-1]:
            # It may never return, and was on its way out a piece earlier.
            s, near[-2:] = kind.unpack(entry.packed), [False] * len(near[-2:])
    states = np.array(visited)[near if any(near) else slice(None)]
    mean = np.mean(states, axis=0)
    covariance = np.einsum("ki,kj", states - mean, states - mean) / len(states)
    return mean, covariance + np.diag(1e-3 * covariance.diagonal() + 1e-6)


def merit(entry: Entry) -> float:
    """Lower is better."""
    return (
        entry.score
        * (entry.risk or 1.0)
        * entry.favour
        * (_LEAD_PRICE if 0 in entry.delay and not entry.searched else 1.0)
    )


def contenders(entries: Iterable[Entry]) -> list[Entry]:
    """Those that are not hopeless, the best first. A linear model that nothing refutes has no rivals."""
    ranked = sorted(entries, key=merit)
    if ranked and ranked[0].favour < 1 and ranked[0].score < math.inf:
        # A plain filter follows a slow disturbance, which the search takes to pass. Only time can tell which is right.
        best, alike = ranked[0], [e for e in ranked if e.kind == FOLLOWER and e.error < _ALIKE * ranked[0].error]
        return [best, *alike[: best.persistence > WHITE and best.favour > 1e-3]]
    return [entry for entry in ranked if merit(entry) < HOPELESS * merit(ranked[0])]


def best_of(entries: Iterable[Entry], kinds: Mapping[str, Kind], most: int = CHAMPIONS) -> list[Entry]:
    """The best first, and one of each build. Builds with nothing random and the same delay count as one."""
    best: dict[object, Entry] = {}
    for entry in contenders(entries):
        best.setdefault(entry.seed if kinds[entry.kind].is_random else (entry.kind, *entry.delay), entry)
    return list(best.values())[:most]

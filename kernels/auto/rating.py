"""How good a model is: its free run on the archive, what its freedom may hide, and how it behaves outside the data."""

import math
from collections.abc import Iterable, Mapping

import msgspec
import numpy as np

from thetahat.kernels.auto.candidates import Kind
from thetahat.kernels.auto.ledger import Entry
from thetahat.kernels.auto.watch import note_blocks
from thetahat.kernels.models.stops import set_stops
from thetahat.kernels.replay import FreeRuns, replay
from thetahat.kernels.state import State

CHAMPIONS = 6
# A squared error this many times the lowest is out of the race.
HOPELESS = 6.0
_RUNAWAY = 4.0
_PROBE_ROWS = 1024
_OPTIMISM = 2.0
_POWER = 0.5


def trial(s: State, rows: np.ndarray) -> FreeRuns:
    return FreeRuns(s, rows, min(max(len(rows) // 32, 4), 16))


def freeze(entry: Entry, kind: Kind, stops: list[list[float]]) -> None:
    """Pack a runner as it is now."""
    s = entry.state
    if stops:
        set_stops(s.stops, np.array(stops))
    variances = s.kalman.covariance.diagonal()[: s.parameters]
    entry.freedom = float(np.clip(1 - variances / s.prior_std**2, 0, 1).sum())
    entry.packed, entry.packed_at, entry.risk = kind.pack(s), entry.position, 0.0


def packed_copy(entry: Entry) -> Entry:
    champion = msgspec.structs.replace(entry)
    champion.packed = entry.packed
    return champion


def at_rest(entry: Entry, kind: Kind) -> State:
    s = kind.unpack(entry.packed)
    s.x[:] = 0.0
    return s


def rate(entry: Entry, kind: Kind, test: FreeRuns, persistence: float) -> np.ndarray:
    """Returns its errors."""
    s = at_rest(entry, kind)
    guards = s.counts.guards
    errors = test.errors(s)
    entry.error = test.mean_square(errors) if s.counts.guards == guards else math.inf
    # Akaike's allowance for having been fitted to these very rows.
    entry.score = entry.error * math.exp(
        min(_OPTIMISM * persistence**_POWER * entry.freedom / max(len(errors), entry.experience, 1), 50)
    )
    if not entry.score < math.inf:
        entry.error = entry.score = math.inf
    note_blocks(entry, errors)
    return errors


def probe(entry: Entry, kind: Kind, test: FreeRuns) -> None:
    """Start it outside the outputs' range, with larger inputs in reverse order, and see whether it stays near."""
    s = kind.unpack(entry.packed)
    low, high = s.signals.low, s.signals.high
    rows, outputs = test.rows[: -_PROBE_ROWS - 1 : -1].copy(), slice(s.inputs, s.inputs + s.outputs)
    middle = rows[:, : s.inputs].mean(axis=0)
    rows[:, : s.inputs] = middle + 1.25 * (rows[:, : s.inputs] - middle)
    rows[:, outputs], rows[:, -2], rows[:, -1] = np.nan, s.period, -1.0
    centre, span = (high + low)[outputs] / 2, (high - low)[outputs]
    for start, side in ((0, 0.75), (len(rows) // 2, -0.75)):
        rows[start, outputs], rows[start, -2:] = centre + side * span, (-s.period, 0.0)
    stays = (np.abs(replay(s, rows) - centre) <= 2.5 * span + 1e-9 * np.abs(centre))[:, span > 0].all()
    entry.risk = 1.0 if stays else _RUNAWAY


def usual_states(entry: Entry, kind: Kind, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of its states in a free run."""
    s, states = at_rest(entry, kind), []
    for piece in np.array_split(rows, min(len(rows), 96)):
        replay(s, piece)
        states.append(s.x.copy())
    mean = np.mean(states, axis=0)
    covariance = np.einsum("ki,kj", states - mean, states - mean) / len(states)
    return mean, covariance + np.diag(1e-3 * covariance.diagonal() + 1e-6)


def merit(entry: Entry) -> float:
    """Lower is better."""
    return entry.score * (entry.risk or 1.0)


def best_of(entries: Iterable[Entry], kinds: Mapping[str, Kind], most: int = CHAMPIONS) -> list[Entry]:
    """The best first, and one of each build. Linear builds with the same delay all end up alike, and count as one."""
    best: dict[object, Entry] = {}
    for entry in (ranked := sorted(entries, key=merit)):
        if merit(entry) < HOPELESS * merit(ranked[0]):
            best.setdefault((entry.kind, *entry.delay) if kinds[entry.kind].is_linear else entry.seed, entry)
    return list(best.values())[:most]

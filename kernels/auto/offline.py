"""Further passes for `auto`: the race's best models and new ones descend on the whole record.

Each holds out another fifth of it, in blocks, and stops when its error there no longer falls. Their average then
answers `simulate`, if it beats the first pass.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from thetahat.kernels.auto import rating, roster
from thetahat.kernels.auto.blend import weigh
from thetahat.kernels.auto.candidates import FORECASTER, SEGMENT, Kind
from thetahat.kernels.auto.choice import affordable
from thetahat.kernels.auto.ledger import Entry
from thetahat.kernels.auto.race import Race
from thetahat.kernels.descent import FIRST_DAMPING, descend
from thetahat.kernels.models.stops import find_stops
from thetahat.kernels.replay import FreeRuns, replay
from thetahat.kernels.stream.archive import archived_rows

_FOLDS, _BLOCKS = 5, 20
# The work of a pass, in microseconds a row. A short record gets that of a longer one.
_PASS_COST, _FEWEST_ROWS = 28.0, 4096
_PATIENCE, _MOST_STEPS = 5, 60
_FILTERED_ROWS = 8192
_SHORTEST = 100
_AVERAGED = 12


class _Refinement:
    def __init__(self, race: Race, rows: np.ndarray, passes: int) -> None:
        self.race, self.rows, self.test = race, rows, rating.trial(race.state, rows)
        self.budget = self.allowance = passes * max(len(rows), _FEWEST_ROWS) * _PASS_COST
        self.stops = find_stops(self.test.y).tolist()
        self.done: list[Entry] = []

    def _held_out(self, fold: int) -> np.ndarray:
        return np.arange(len(self.rows)) * _BLOCKS // len(self.rows) % _FOLDS == fold % _FOLDS

    def _filtered(self, start: Entry | Kind, held_out: np.ndarray) -> Entry:
        """A runner's copy or a new model, after passes of the filter without the held-out readings."""
        race, rows = self.race, self.rows.copy()
        rows[held_out, -1] = 0.0
        best = min(self.done, key=rating.merit, default=None)
        if isinstance(start, Kind):
            delay = best.delay if best and len(self.done) % 4 else None
            kind, entry = start, roster.new_entry(race.ledger, start, rows, race.seed, delay)
            entry.position = 0
        else:
            kind, entry = race.kinds[start.kind], roster.loosened_copy(start, race.kinds[start.kind])
        # Only the kind that is winning gets the whole of a long record. The others get pieces.
        stride = 1 if best is None or best.kind == kind.name else max(len(rows) // _FILTERED_ROWS, 1)
        pieces = [rows] if stride == 1 else np.array_split(rows, len(rows) // (2 * SEGMENT))[::stride]
        for piece in pieces * (3 if sum(map(len, pieces)) < 4 * _FILTERED_ROWS else 2):
            piece[0, -2] = -race.state.clock.usual
            replay(entry.state, piece)
            self.budget -= len(piece) * kind.learn_cost + 1000
        rating.freeze(entry, kind, self.stops)
        return rating.packed_copy(entry)

    def _descend(self, entry: Entry, held_out: np.ndarray) -> None:
        kind = self.race.kinds[entry.kind]
        training, held = self.test.part(~held_out), self.test.part(held_out)
        s = kind.unpack(entry.packed)
        began = self.budget
        theta, damping, lowest, waited = s.theta.copy(), FIRST_DAMPING, math.inf, 0
        for step in range(_MOST_STEPS):
            damping = descend(s, kind.prior_stds, training, damping) if step else damping
            error = held.mean_square(held.errors(s.copy()))
            waited = 0 if error < 0.99 * lowest else waited + 1
            # What came from the race has seen the held-out rows, so its start is no fair mark.
            if error < lowest and (step or not entry.position):
                theta, lowest = s.theta.copy(), error
            self.budget -= kind.descent_cost(len(self.rows))
            # No start may take more than a quarter of the work.
            if waited >= _PATIENCE or (step and self.budget < max(began - self.allowance / 4, 0)):
                break
        s.theta[:] = theta
        entry.packed = kind.pack(s)

    def _starts(self) -> Iterator[Entry | Kind]:
        """The best runner, each kind once, and then mostly the kinds that did best."""
        yield min(self.race.ledger.runners, key=rating.merit)
        standing = self.race.ledger.standing
        kinds = [kind for kind in affordable(self.race.kinds, self.test) if kind.name != FORECASTER]
        kinds = [k for k in kinds if standing.get(k.name, 1.0) < rating.HOPELESS ** (1 if k.is_linear else 2)] or kinds
        for turn in itertools.count():
            tried = dict.fromkeys(entry.kind for entry in sorted(self.done, key=rating.merit))
            untried = [kind for kind in kinds if kind.name not in tried]
            # Another start would find the same linear model again.
            near = dict.fromkeys(entry.kind for entry in rating.best_of(self.done, self.race.kinds, len(self.done)))
            ranked = [name for name in near if not self.race.kinds[name].is_linear] or list(tried)
            if untried and (turn % 2 == 0 or not ranked):
                yield min(untried, key=lambda kind: (kind.is_linear, kind.size < 40, kind.size))
            else:
                yield self.race.kinds[ranked[(0, 1, 0, 2, 1, 0, 2)[turn % 7] % len(ranked)]]

    def run(self) -> list[Entry]:
        champions = [rating.packed_copy(champion) for champion in self.race.ledger.champions]
        for entry in champions:
            entry.seed ^= 2**61
            rating.rate(entry, self.race.kinds[entry.kind], self.test, self.race.ledger.persistence)
        for fold, start in enumerate(self._starts()):
            if self.budget <= 0:
                break
            held_out = self._held_out(fold)
            entry = self._filtered(start, held_out)
            self._descend(entry, held_out)
            entry.experience = len(self.test.scored)
            rating.rate(entry, self.race.kinds[entry.kind], self.test, self.race.ledger.persistence)
            rating.probe(entry, self.race.kinds[entry.kind], self.test)
            self.done.append(entry)
        best = rating.best_of(self.done + champions, self.race.kinds, _AVERAGED)
        if best:
            weigh(best, np.array([self.test.errors(self.race.kinds[e.kind].unpack(e.packed)) for e in best]))
        return best


def _error_of_average(race: Race, champions: list[Entry], test: FreeRuns) -> float:
    if not champions:
        return math.inf
    errors = [test.errors(race.kinds[entry.kind].unpack(entry.packed)) for entry in champions]
    return test.mean_square(np.einsum("i,ikj->kj", [champion.weight for champion in champions], errors))


def _install(race: Race, champions: list[Entry]) -> None:
    """The best champion takes the lead, sure of its parameters, and the stream may go on."""
    ledger, live, kind = race.ledger, race.state, race.kinds[champions[0].kind]
    leader = roster.revived(champions[0], kind, live.archive.count)
    # The replay gives it a state, a noise level and a covariance.
    replay(leader.state, archived_rows(live.archive))
    leader.state.theta[:] = kind.unpack(leader.packed).theta
    roster.promote(ledger, leader, kind)
    ledger.runners = [leader, *(entry for entry in ledger.runners[1:] if entry.kind != leader.kind)]
    ledger.champions, ledger.apprentices, ledger.agenda, ledger.reviewed = champions, [], [], live.archive.count
    race.take(ledger)


def refine(race: Race, rows: np.ndarray, passes: int) -> None:
    """`rows` are all that the race has learned from, as its archive took them in."""
    if not race.state.built or len(rating.trial(race.state, rows).scored) < _SHORTEST:
        return
    refinement = _Refinement(race, rows, passes)
    champions, test = refinement.run(), refinement.test
    if _error_of_average(race, champions, test) < _error_of_average(race, race.finalists(), test):
        race.ledger.stops, race.ledger.scales = refinement.stops, test.scales.tolist()
        _install(race, champions)

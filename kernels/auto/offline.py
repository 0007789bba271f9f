"""Further passes for `auto`: the race's best models and new ones descend on the whole record.

Each holds out another fifth of it, in blocks, and stops when its error there no longer falls. Their average then
answers `simulate`, if it beats the first pass.
"""

import copy
import itertools
import math
from collections.abc import Iterator

import numpy as np

from thetahat.kernels.auto import rating
from thetahat.kernels.auto.blend import simulation_weights
from thetahat.kernels.auto.candidates import ESSENCE, SEGMENT
from thetahat.kernels.auto.ledger import Entry
from thetahat.kernels.auto.race import Race
from thetahat.kernels.auto.rounds import Round
from thetahat.kernels.descent import FIRST_DAMPING, descend
from thetahat.kernels.models.stops import find_stops
from thetahat.kernels.replay import FreeRuns, carry, replay, started
from thetahat.kernels.stream.archive import archived_rows

_FOLDS, _BLOCKS = 5, 20
# The work of a pass, in microseconds a row. A short record gets that of a longer one.
_PASS_COST, _FEWEST_ROWS = 22.0, 4096
_PATIENCE, _MOST_STEPS = 5, 60
_FILTERED_ROWS = 8192
_SHORTEST = 100
_AVERAGED = 12


class _Refinement:
    def __init__(self, race: Race, rows: np.ndarray, passes: int) -> None:
        self.race, self.rows, self.test = race, rows, rating.trial(race.state, rows)
        self.budget = passes * max(len(rows), _FEWEST_ROWS) * _PASS_COST
        self.work = Round(race.ledger, race.kinds, race.seed)
        self.work.rows, self.work.test, self.stops = rows, self.test, find_stops(self.test.y).tolist()
        self.done: list[Entry] = []

    def _held_out(self, fold: int) -> np.ndarray:
        return np.arange(len(self.rows)) * _BLOCKS // len(self.rows) % _FOLDS == fold % _FOLDS

    def _new(self, name: str, held_out: np.ndarray) -> Entry:
        """Built and filtered without the held-out readings."""
        kind, live = self.race.kinds[name], self.race.state
        rows = self.rows.copy()
        rows[held_out, -1] = 0.0
        best = min(self.done, key=rating.merit, default=None)
        entry = self.work.new_entry(kind, rows, best.delay if best and len(self.done) % 4 else None)
        # A long record is sampled in pieces: the filter has only to bring the descent near.
        pieces = np.array_split(rows, max(len(rows) // (2 * SEGMENT), 1))[:: max(len(rows) // _FILTERED_ROWS, 1)]
        for piece in pieces * 3:
            piece[0, -2] = -live.clock.usual
            replay(entry.state, piece)
            self.budget -= len(piece) * kind.learn_cost
        rating.freeze(entry, kind, self.stops)
        del entry.state
        self.budget -= 2000
        return entry

    def _descend(self, entry: Entry, held_out: np.ndarray) -> None:
        kind = self.race.kinds[entry.kind]
        training, held = self.test.part(~held_out), self.test.part(held_out)
        s = rating.at_rest(entry, kind)
        theta, damping, lowest, waited = s.theta.copy(), FIRST_DAMPING, math.inf, 0
        for step in range(_MOST_STEPS):
            damping = descend(s, kind.prior_stds, training, damping) if step else damping
            error = held.mean_square(held.errors(s.copy()))
            waited = 0 if error < 0.99 * lowest else waited + 1
            # What came from the race has seen the held-out rows, so its start is no fair mark.
            if error < lowest and (step or not entry.position):
                theta, lowest = s.theta.copy(), error
            self.budget -= kind.descent_cost(len(self.rows))
            if waited >= _PATIENCE or (step and self.budget < 0):
                break
        s.theta[:] = theta
        entry.packed = kind.pack(s)

    def _starts(self) -> Iterator[Entry | str]:
        """The champions, each kind once, and then mostly the kinds that did best."""
        yield from (rating.packed_copy(champion) for champion in self.race.ledger.champions[:2])
        affordable = self.work.affordable()
        for turn in itertools.count():
            tried = dict.fromkeys(entry.kind for entry in sorted(self.done, key=rating.merit))
            untried = [kind for kind in affordable if kind.name not in tried]
            # Another start would find the same linear model again.
            ranked = [name for name in tried if not self.race.kinds[name].is_linear] or list(tried)
            if untried and (turn % 2 == 0 or not ranked):
                yield min(untried, key=lambda kind: (kind.is_linear, kind.size < 40, kind.size)).name
            else:
                yield ranked[(0, 1, 0, 2, 1, 0, 2)[turn % 7] % len(ranked)]

    def run(self) -> list[Entry]:
        for fold, start in enumerate(self._starts()):
            if self.budget <= 0:
                break
            held_out = self._held_out(fold)
            entry = self._new(start, held_out) if isinstance(start, str) else start
            entry.position *= entry is start
            self._descend(entry, held_out)
            entry.experience = len(self.test.scored)
            rating.rate(entry, self.race.kinds[entry.kind], self.test, self.race.ledger.persistence)
            rating.probe(entry, self.race.kinds[entry.kind], self.test)
            self.done.append(entry)
        return rating.best_of(self.done, self.race.kinds, _AVERAGED)


def _error_of_average(race: Race, champions: list[Entry], test: FreeRuns) -> float:
    if not champions:
        return math.inf
    errors = [test.errors(rating.at_rest(entry, race.kinds[entry.kind])) for entry in champions]
    return test.mean_square(np.einsum("i,ikj", simulation_weights(champions), errors))


def _install(race: Race, champions: list[Entry], work: Round) -> None:
    """The best champion takes the lead, sure of its parameters, and the stream may go on."""
    ledger, live, leader = race.ledger, race.state, copy.copy(champions[0])
    kind = race.kinds[leader.kind]
    s = leader.state = kind.blank()
    leader.packed, leader.position = champions[0].packed, live.archive.count
    carry(kind.unpack(leader.packed), s, ESSENCE)
    theta = s.theta.copy()
    started(s).kalman.covariance[:] *= 1e-6
    replay(s, archived_rows(live.archive))
    s.theta[:] = theta
    work.promote(leader)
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
        _install(race, champions, refinement.work)

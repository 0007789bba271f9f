"""Further passes for `auto`: the race's best model and new ones are fitted to the whole record.

Each start gives two models: the filter's, which allows for disturbances, and the one that descents on the free run make
of it. Their average then answers `simulate`, if it beats the first pass. The less the record can show, the larger the
share that the first pass keeps.
"""

import itertools
import math
from collections.abc import Iterator

import msgspec
import numpy as np

from thetahat.kernels.auto import linear_entry, rating, roster
from thetahat.kernels.auto.blend import weigh
from thetahat.kernels.auto.candidates import FORECASTER, SEGMENT, Kind
from thetahat.kernels.auto.ledger import Entry
from thetahat.kernels.auto.race import Race
from thetahat.kernels.models.stops import find_stops
from thetahat.kernels.refit.descent import FIRST_DAMPING, descend, persistence
from thetahat.kernels.refit.replay import FreeRuns, replay
from thetahat.kernels.rows import STEP
from thetahat.kernels.screening.archive import archived_rows

# The work of a pass, in microseconds a row. A short record gets that of a longer one.
_PASS_COST, _FEWEST_ROWS = 26.0, 4096
# A descent ends when this many steps together save less than this share of its cost.
_PATIENCE, _STALLED, _MOST_STEPS = 3, 0.003, 30
# On fewer, a descent fits the noise as well.
_ROWS_PER_PARAMETER = 10
_FILTERED_ROWS = 8192
_SHORTEST = 100
_SEARCHED_ROWS, _SEARCH_WORK = 32_768, 5e6
# The best of many fits is lucky as well, so with Akaike's allowance it must cut the squared error to this share.
_CLEAR_WIN = 0.98
_WEIGHED, _AVERAGED = 16, 16
# Many models fitted to the same rows share their luck, so their weights are evened out more than in the stream.
_EVENNESS = 500.0


class _Refinement:
    def __init__(self, race: Race, rows: np.ndarray, passes: int) -> None:
        self.race, self.rows, self.test = race, rows, rating.trial(race.ledger, rows)
        self.budget = self.allowance = passes * max(len(rows), _FEWEST_ROWS) * _PASS_COST
        self.stops = find_stops(self.test.y).tolist()
        # Building is noted in the ledger, and the race's own must stay as it is unless the result is kept.
        self.ledger = msgspec.structs.replace(race.ledger, laps=dict(race.ledger.laps))
        self.filtered: list[Entry] = []
        self.descended: list[Entry] = []

    @property
    def done(self) -> list[Entry]:
        return self.filtered + self.descended

    def _filtered(self, start: Entry | Kind) -> Entry:
        """A runner's copy or a new model, after passes of the filter."""
        race, rows = self.race, self.rows.copy()
        best = min(self.done, key=rating.merit, default=None)
        if isinstance(start, Kind):
            delay = best.delay if best and not any(entry.kind == start.name for entry in self.done) else None
            kind = start
            entry = roster.new_entry(self.ledger, kind, rows, race.seed, None if kind.head_start else delay)
        else:
            kind, entry = race.kinds[start.kind], roster.loosened_copy(start, race.kinds[start.kind])
        # Only kinds like the one that is winning get the whole of a long record. The others get pieces.
        favoured = best is None or kind.size >= race.kinds[best.kind].size
        stride = 1 if favoured else max(len(rows) // _FILTERED_ROWS, 1)
        pieces = [rows] if stride == 1 else np.array_split(rows, len(rows) // (2 * SEGMENT))[::stride]
        for piece in pieces * (3 if sum(map(len, pieces)) < _FILTERED_ROWS else 2):
            piece[0, STEP] = -race.state.clock.usual
            replay(entry.state, piece)
            self.budget -= len(piece) * kind.learn_cost + 1000
        rating.freeze(entry, kind, self.stops)
        return self._rated(entry, entry.packed)

    def _rated(self, source: Entry, packed: np.ndarray) -> Entry:
        entry, kind = rating.packed_copy(source), self.race.kinds[source.kind]
        entry.packed, entry.experience = packed, len(self.test.scored)
        rating.rate(entry, kind, self.test, self.race.ledger.persistence)
        rating.probe(entry, kind, self.test, self.race.state.review.grown_at)
        self.budget -= len(self.rows) * kind.coast_cost + 1000
        return entry

    def _descended(self, entry: Entry) -> Entry:
        kind = self.race.kinds[entry.kind]
        s, damping, savings = kind.unpack(entry.packed), FIRST_DAMPING, []
        # No start may take more than a quarter of the work.
        least = max(self.budget - self.allowance / 4, 0)
        for step in range(1, _MOST_STEPS + 1):
            damping, saved = descend(s, np.array(entry.guess), kind.prior_stds, self.test, damping)
            savings.append(saved)
            self.budget -= kind.descent_cost(len(self.rows))
            if self.budget < least or (step >= _PATIENCE and sum(savings[-_PATIENCE:]) < _STALLED):
                break
        return self._rated(entry, kind.pack(s))

    def _starts(self) -> Iterator[Entry | Kind]:
        """The best runner, each kind that has a chance once, and then the random kinds that did best."""
        ledger, kinds, readings = self.race.ledger, self.race.kinds, self.test.known.sum()
        yield from sorted((entry for entry in ledger.runners if not entry.searched), key=rating.merit)[:1]
        options = [kind for kind in kinds.values() if kind.least_readings <= readings]
        options = [kind for kind in options if kind.name != FORECASTER]
        for kind in sorted(options, key=lambda kind: ledger.standing.get(kind.name, 1.0)):
            if ledger.standing.get(kind.name, 1.0) < rating.HOPELESS ** (1 if kind.is_linear else 2):
                yield kind
        for turn in itertools.count():
            near = rating.best_of(self.done, kinds, len(self.done))
            ranked = list(dict.fromkeys(entry.kind for entry in near if kinds[entry.kind].is_random))
            if not ranked:
                return
            yield kinds[ranked[(0, 1, 0, 2, 1, 0, 2)[turn % 7] % len(ranked)]]

    def run(self) -> list[Entry]:
        """The models with their weights, the best first."""
        for start in self._starts():
            if self.budget <= 0:
                break
            self.filtered.append(entry := self._filtered(start))
            if len(self.test.scored) >= _ROWS_PER_PARAMETER * self.race.kinds[entry.kind].size:
                self.descended.append(self._descended(entry))
        # Descents from different starts often end alike, and must not crowd the filters' models out.
        groups = (sorted(group, key=rating.merit)[:_WEIGHED] for group in (self.filtered, self.descended))
        best = rating.contenders(itertools.chain(*groups))
        if not best:
            return []
        errors = np.array([self.test.errors(self.race.kinds[entry.kind].unpack(entry.packed)) for entry in best])
        weigh(best, errors, _EVENNESS * (self.race.ledger.persistence - 1))
        kept = np.sort(np.argsort([-entry.weight for entry in best], kind="stable")[:_AVERAGED])
        best = [best[i] for i in kept]
        weigh(best, errors[kept], _EVENNESS * (self.race.ledger.persistence - 1))
        return best


def _errors_of_average(race: Race, champions: list[Entry], test: FreeRuns) -> np.ndarray:
    return sum(
        (entry.weight * test.errors(race.kinds[entry.kind].unpack(entry.packed)) for entry in champions),
        start=np.zeros_like(test.targets),
    )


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
    if not race.state.built or len(rating.trial(race.ledger, rows).scored) < _SHORTEST:
        return
    if race.ledger.runners[0].searched:
        linear_entry.search_at_once(race.ledger, race.kinds, rows[-_SEARCHED_ROWS:], _SEARCH_WORK)
        race.take(race.ledger)
    if not race.kinds or race.ledger.runners[0].favour < 1:
        return
    first, refinement = race.finalists(), _Refinement(race, rows, passes)
    champions, test = refinement.run(), refinement.test
    if not champions:
        return
    if first:
        before, after = (_errors_of_average(race, models, test) for models in (first, champions))
        ratio = test.mean_square(after) / test.mean_square(before)
        old, new = (sum(entry.weight * entry.freedom for entry in models) for models in (first, champions))
        if ratio * math.exp(min(2 * max(new - old, 0.0) / len(before), 50)) >= _CLEAR_WIN:
            return
        # Were each stretch of alike errors one sample, the fit could be flattered by this much.
        flattery = math.exp(min(2 * persistence(before) * champions[0].freedom / len(before), 50))
        share = 0.5 * (1 - 1 / flattery) * min(ratio * flattery, 1.0)
        for entry in champions:
            entry.weight *= 1 - share
        for entry in first:
            entry.weight *= share
        champions += first * (share > 0.01)
    race.ledger.stops, race.ledger.scales = refinement.stops, test.scales.tolist()
    race.ledger.builds = refinement.ledger.builds
    _install(race, champions)

"""The race's work, in rounds of small steps. A sample that finds work waiting does a few milliseconds of it.

The leader alone runs in the stream. In each round the other runners catch up from the archive, all are rated on it, and
the credit that the samples have earned goes to building challengers and to training the best runners further.
Every step returns its rough cost in microseconds, from counts alone, so that the same samples give the same bits.
"""

import math
from functools import cached_property

import numpy as np

from thetahat.kernels.auto import linear_entry, pace, rating, roster
from thetahat.kernels.auto.candidates import FORECASTER, SEGMENT, Kind, Kinds
from thetahat.kernels.auto.choice import affordable, choose, course, known_delay, was_close
from thetahat.kernels.auto.delays import find_delay
from thetahat.kernels.auto.ledger import Entry, Ledger, Step
from thetahat.kernels.auto.watch import look_for_change
from thetahat.kernels.engine.review import has_grown, note_ranges
from thetahat.kernels.models.state_space import note_closed_loop
from thetahat.kernels.models.stops import find_stops
from thetahat.kernels.refit.descent import FIRST_DAMPING, descend
from thetahat.kernels.refit.replay import FreeRuns, replay
from thetahat.kernels.rows import LEARN, STEP
from thetahat.kernels.screening.archive import archived_rows, forget_before
from thetahat.kernels.state import State
from thetahat.kernels.state.screening import SEGMENTS

# A sample takes up steps until they have cost this much. A long one has a sample to itself.
_SAMPLE_COST = 2000.0
_LONG_STEPS = ("descend", "find_delay", "search")
# An old race pays only for these. Its ratings are too rare to matter.
_OPTIONAL_STEPS = ("plan", "train", "check", "descend", "offer", "find_delay")
# Runners whose squared errors are all this many times a champion's have gone wrong, and one starts again from it.
_LAPSE = 3.0
_DELAY_INPUTS, _DELAY_OUTPUTS, _DELAY_ROWS = 8, 4, 2048
# Outputs that have kept within this share of their range were at rest.
_AT_REST = 0.1
# While nothing refutes the linear model, the others earn this share.
_AT_EASE = 0.2
_OVERDRAFT = 20_000.0
# A squared error this many times the best is far behind, unless it leaves only this share of the variance.
_FAR_BEHIND, _CLOSE = 25.0, 0.01


def _forget_rest(s: State) -> None:
    """Drop the first segments if the outputs hardly moved in them. They would only use up credit."""
    archive, spans, seen = s.archive, (s.signals.high - s.signals.low)[s.inputs :], []
    outlines = archive.outlines.reshape(SEGMENTS, 3, -1)[:, 1:, s.inputs :]
    for serial, slot in sorted((serial, slot) for slot, serial in enumerate(archive.serials.tolist()) if serial):
        seen += list(outlines[slot])
        if archive.count < serial * SEGMENT + 16 or (np.ptp(seen, axis=0) > _AT_REST * spans).any():
            break
        forget_before(archive, max(serial * SEGMENT, archive.first))


def open_round(ledger: Ledger) -> None:
    live, count = ledger.live, ledger.live.archive.count
    if has_grown(live):
        note_ranges(live, live.signals)
        ledger.outgrown = True
        # A model that left only noise should cope with a wider range. Of any other that cannot be asked.
        if not (ledger.was_white or ledger.reference):
            ledger.watched, ledger.suspect_blocks, ledger.suspicion = count, 0, 0.0
        ledger.built_on = {name: min(rows, SEGMENT) for name, rows in ledger.built_on.items()}
        ledger.delay_found_at = min(ledger.delay_found_at, _DELAY_ROWS // 2)
        _forget_rest(live)
    fresh = min(max(live.counts.learned - ledger.learned, 0), SEGMENT) if live.built else count - ledger.stop
    at_ease = ledger.runners[0].favour < 1 and ledger.linear.readings >= SEGMENT and not ledger.surprised
    ledger.credit += (
        pace.earning_rate(live) * min(count - ledger.stop, SEGMENT) * (fresh > 0) * (_AT_EASE if at_ease else 1.0)
    )
    ledger.runners[0].experience += fresh
    ledger.stop = ledger.runners[0].position = count
    ledger.learned = live.counts.learned
    followers: list[tuple[Step, int]] = [("follow", i) for i in range(1, len(ledger.runners))]
    ledger.agenda = [*followers, ("watch", 0)]


class Round:
    """Has a method for each step. It holds only what can be worked out again from the ledger and the archive."""

    def __init__(self, ledger: Ledger, kinds: Kinds, seed: int) -> None:
        self.ledger, self.kinds, self.seed = ledger, kinds, seed
        self.segments = ledger.live.archive.serials.tobytes()

    @cached_property
    def rows(self) -> np.ndarray:
        return archived_rows(self.ledger.live.archive, 0, self.ledger.stop)

    @cached_property
    def test(self) -> FreeRuns:
        return rating.trial(self.ledger, self.rows)

    def _next(self, *steps: tuple[Step, int]) -> None:
        self.ledger.agenda[:0] = steps

    def work(self) -> None:
        ledger, spent = self.ledger, 0.0
        while ledger.agenda and spent < _SAMPLE_COST and not (spent and ledger.agenda[0][0] in _LONG_STEPS):
            step, argument = ledger.agenda.pop(0)
            cost = getattr(self, step)(argument) + pace.OVERHEAD
            spent += cost
            if step in _OPTIONAL_STEPS or (step != "search" and pace.age_of(ledger.live) < pace.YOUTH):
                ledger.credit -= cost

    def follow(self, i: int) -> float:
        entry = self.ledger.runners[i]
        return roster.catch_up(self.ledger, entry, self.kinds[entry.kind], self.ledger.stop)

    def watch(self, _: int) -> float:
        cost = look_for_change(self.ledger, self.kinds)
        linear_entry.forget_drifted_rows(self.ledger)
        for entry in self.ledger.runners:
            roster.smooth(entry, pace.age_of(self.ledger.live))
        ledger, searches = self.ledger, linear_entry.search_is_due(self.ledger, self.kinds)
        reviews = pace.review_is_due(ledger, ledger.live)
        if (searches or reviews) and len(self.test.scored):
            self._next(("review", 0))
            if searches:
                ledger.job = linear_entry.new_job(ledger, self.kinds, self.rows)
                self._next(("search", 0))
                # The other models do not pay for a review that only the linear one asked for.
                ledger.credit += (
                    (not reviews)
                    * (len(ledger.runners + ledger.champions) + 4)
                    * (pace.OVERHEAD + 0.15 * len(self.rows))
                )
        return cost

    def search(self, _: int) -> float:
        cost = linear_entry.advance(self.ledger, self.kinds) if self.ledger.job else 0.0
        if self.ledger.job:
            self._next(("search", 0))
        # Its lead-in depends on what is found.
        vars(self).pop("test", None)
        return cost

    def review(self, _: int) -> float:
        ledger, live = self.ledger, self.ledger.live
        ledger.stops, ledger.scales = find_stops(self.test.y).tolist(), self.test.scales.tolist()
        ledger.reviewed = ledger.stop
        rating.mark_outdated(ledger.champions)
        steps: list[tuple[Step, int]] = [("rate_champion", i) for i in range(len(ledger.champions))]
        steps += [("rate", i) for i in range(len(ledger.runners) if live.built else 0)]
        # Once the archive drops segments, its gaps would only blur a delay that is known.
        known = ledger.delay_found_at >= _DELAY_ROWS and ledger.delay_effect > 0
        if (
            self.kinds
            and len(self.rows) >= 128
            and ledger.stop - live.archive.first >= 2 * ledger.delay_found_at
            and not known
        ):
            ledger.delay_found_at = ledger.stop - live.archive.first
            pairs = min(len(ledger.delay), _DELAY_INPUTS) * min(live.outputs, _DELAY_OUTPUTS)
            steps += [("find_delay", pair) for pair in range(pairs)]
        self._next(*steps, ("plan", 1), ("rank", 0))
        return 3 * pace.OVERHEAD + 0.1 * len(self.rows)

    def find_delay(self, pair: int) -> float:
        """Of one input to one output. The output that it matters most to decides."""
        ledger, rows = self.ledger, self.rows[-_DELAY_ROWS:]
        i, j = divmod(pair, min(ledger.live.outputs, _DELAY_OUTPUTS))
        u, y = self.kinds.plainest.assembly.model.signals_of(rows)
        after_gap = np.convolve(rows[:, STEP] < 0, np.ones(32))[: len(rows)] > 0
        delay, effect = find_delay(u[:, :_DELAY_INPUTS], y[:, j], (rows[:, LEARN] != 0) & ~after_gap, i)
        ledger.delay_effect *= j > 0
        if effect > ledger.delay_effect:
            if delay != ledger.delay[i]:
                ledger.laps = {}
            ledger.delay[i], ledger.delay_effect = delay, effect
        return 700 + 1.2 * len(rows)

    def _rate(self, entry: Entry) -> float:
        rating.rate(entry, self.kinds[entry.kind], self.test, self.ledger.persistence)
        if self.ledger.champions[:1] == [entry] and entry.error < math.inf:
            self.ledger.persistence = entry.persistence
        return len(self.rows) * self.kinds[entry.kind].coast_cost

    def rate_champion(self, i: int) -> float:
        return self._rate(self.ledger.champions[i])

    def _rate_runner(self, entry: Entry) -> float:
        ledger, kind = self.ledger, self.kinds[entry.kind]
        rating.freeze(entry, kind, ledger.stops)
        cost = self._rate(entry)
        if entry.score * entry.favour < rating.HOPELESS * min(map(rating.merit, ledger.champions), default=math.inf):
            rating.probe(entry, kind, self.test, ledger.live.review.grown_at)
            cost += pace.OVERHEAD + min(len(self.rows), rating.PROBE_ROWS) * kind.coast_cost
            ledger.champions = rating.best_of([*ledger.champions, rating.packed_copy(entry)], self.kinds)
        return cost

    def rate(self, i: int) -> float:
        return self._rate_runner(self.ledger.runners[i])

    def plan(self, first: int) -> float:
        """Start training a challenger or a copy of a good runner, if there is credit for it."""
        ledger, count, kinds = self.ledger, len(self.rows), affordable(self.kinds, self.test)
        # A leader that the data have outgrown is not left to wait for credit.
        urgent = ledger.outgrown and not ledger.runners[0].error < rating.POOR and ledger.credit > -_OVERDRAFT / 2
        ledger.outgrown = False
        if not kinds:
            return 0.0
        best = min(ledger.champions, key=rating.merit, default=None)
        if (
            first
            and best
            and not best.searched
            and _LAPSE * rating.merit(best) < min(map(rating.merit, ledger.runners))
        ):
            self._train(roster.revived(best, self.kinds[best.kind], ledger.stop), 1)
            return 0.0
        if ledger.credit <= 0 and not urgent:
            return 0.0
        choice = kinds[0] if urgent else choose(ledger, kinds, self.kinds, count)
        is_new, kind = isinstance(choice, Kind), choice if isinstance(choice, Kind) else self.kinds[choice.kind]
        passes, descents = course(kind, is_new, count)
        price = passes * count * kind.learn_cost + descents * kind.descent_cost(count)
        ledger.saving_for = price - _OVERDRAFT if price > ledger.credit + _OVERDRAFT and not urgent else 0.0
        if ledger.saving_for:
            return 0.0
        ledger.turn += 1
        if isinstance(choice, Kind):
            delay = None if urgent else known_delay(ledger, kind)
            ledger.built_on[kind.name] = ledger.stop - ledger.live.archive.first
            entry = roster.new_entry(ledger, kind, self.rows, self.seed, delay)
        else:
            entry = roster.loosened_copy(choice, kind)
        self._train(
            entry, passes, descents, is_new and not (urgent or kind.name == FORECASTER or was_close(ledger, kind))
        )
        return is_new * (900 + 0.2 * count)

    def _train(self, entry: Entry, passes: int, descents: int = 0, on_trial: bool = False) -> None:
        self.ledger.apprentices = [entry]
        slices: list[tuple[Step, int]] = [("train", start) for start in range(0, len(self.rows), self._slice(entry))]
        steps: list[tuple[Step, int]] = [("descend", step) for step in range(descents)]
        check: list[tuple[Step, int]] = [("check", 0)] * (on_trial and len(self.rows) > SEGMENT)
        self._next(*slices, *check, *slices * (passes - 1), *steps, ("offer", 0), ("plan", 0))

    def check(self, _: int) -> float:
        """A challenger that is far behind after one pass gets no more."""
        ledger, entry = self.ledger, self.ledger.apprentices[0]
        rating.freeze(entry, self.kinds[entry.kind], ledger.stops)
        cost = self._rate(entry)
        if entry.score > max(_FAR_BEHIND * min(map(rating.merit, ledger.champions), default=math.inf), _CLOSE):
            del ledger.agenda[: ledger.agenda.index(("offer", 0))]
        return cost

    def _slice(self, entry: Entry) -> int:
        return max(int(_SAMPLE_COST / self.kinds[entry.kind].learn_cost), 1)

    def train(self, start: int) -> float:
        entry = self.ledger.apprentices[0]
        rows = self.rows[start : start + self._slice(entry)]
        replay(entry.state, rows)
        return len(rows) * self.kinds[entry.kind].learn_cost

    def descend(self, step: int) -> float:
        ledger, entry = self.ledger, self.ledger.apprentices[0]
        kind = self.kinds[entry.kind]
        rating.freeze(entry, kind, ledger.stops)
        model = kind.unpack(entry.packed)
        ledger.damping, _ = descend(
            model, np.array(entry.guess), kind.prior_stds, self.test, ledger.damping if step else FIRST_DAMPING
        )
        entry.state.theta[:] = model.theta
        return kind.descent_cost(len(self.rows))

    def offer(self, _: int) -> float:
        entry = self.ledger.apprentices.pop()
        return self._rate_runner(entry) + roster.admit(self.ledger, entry, self.kinds[entry.kind])

    def rank(self, _: int) -> float:
        self.ledger.champions = rating.best_of(self.ledger.champions, self.kinds)
        cost = roster.rank(self.ledger, self.kinds, len(self.test.scored))
        note_closed_loop(self.ledger.live.state_space, any(self.ledger.linear.closed))
        return cost

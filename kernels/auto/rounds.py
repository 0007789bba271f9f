"""The race's work, in rounds of small steps. A sample that finds work waiting does a few milliseconds of it.

The leader alone runs in the stream. In each round the other runners catch up from the archive, all are rated on it, and
the credit that the samples have earned goes to building challengers and to training the best runners further.
Every step returns its rough cost in microseconds, from counts alone, so that the same samples give the same bits.
"""

import copy
import math
from functools import cached_property, partial
from typing import cast

import numpy as np

from thetahat.kernels.auto import rating, watch
from thetahat.kernels.auto.blend import note_misses
from thetahat.kernels.auto.candidates import SEGMENT, Kind
from thetahat.kernels.auto.choice import choose
from thetahat.kernels.auto.delays import find_delay
from thetahat.kernels.auto.ledger import Entry, Ledger, Step
from thetahat.kernels.descent import FIRST_DAMPING, descend, persistence
from thetahat.kernels.diagnostics.events import Happening
from thetahat.kernels.loop import Task, perform
from thetahat.kernels.models.chain import ChainModel
from thetahat.kernels.models.stops import find_stops
from thetahat.kernels.recursion import hand_over, has_grown, note_event
from thetahat.kernels.replay import FreeRuns, build, carry, replay
from thetahat.kernels.state import State
from thetahat.kernels.stream.archive import SEGMENTS, archived_rows, forget_before

# The race is young for this many samples after a range has doubled or the plant has changed.
YOUTH = 4096
# Microseconds that a sample earns, at first and in the long run.
YOUNG_RATE, OLD_RATE = 56.0, 2.0
_STEP_COST = 2000.0
_OVERHEAD, _BUILD_OVERHEAD = 80.0, 600.0
_SHORTEST_ROUND = 24
_DIVISOR = 4
_LOOSEN = 1.5
_SETTLED_COST, _SETTLED_BYTES = 5.0, 400_000
_DECAY = 2
_AT_REST = 0.1
_SURPRISE_RATE = 30.0
_MOST_DESCENT = 7000.0
_FIRST_CREDIT, _REVIEW = 3000.0, 4.0
_VERDICT = ("verdicts.evidence", "verdicts.unexcited", "gram.low", "gram.high", "gram.rows", "gram.current")


def age_of(s: State) -> int:
    return s.archive.count - s.review.grown_at


def earning_rate(s: State) -> float:
    return max(YOUNG_RATE * min(YOUTH / max(age_of(s), 1), 1.0) ** _DECAY, OLD_RATE)


class Round:
    """Holds only what can be worked out again from the ledger and the archive."""

    def __init__(self, ledger: Ledger, kinds: dict[str, Kind], seed: int) -> None:
        self.ledger, self.kinds, self.seed = ledger, kinds, seed
        self.segments = self.live.archive.serials.tobytes()

    @property
    def live(self) -> State:
        return self.ledger.runners[0].state

    @cached_property
    def rows(self) -> np.ndarray:
        return archived_rows(self.live.archive, 0, self.ledger.stop)

    @cached_property
    def test(self) -> FreeRuns:
        return rating.trial(self.live, self.rows)

    def _next(self, *steps: tuple[Step, int]) -> None:
        self.ledger.agenda[:0] = steps

    def open(self) -> None:
        ledger, live = self.ledger, self.live
        count = live.archive.count
        if has_grown(live):
            live.review.built_span, live.review.grown_at = live.signals.high - live.signals.low, count
            ledger.outgrown, ledger.watched, ledger.suspect_blocks = True, count, 0
            self._forget_rest()
        fresh = min(max(live.counts.learned - ledger.learned, 0), SEGMENT) if live.built else count - ledger.stop
        ledger.credit += earning_rate(live) * min(count - ledger.stop, SEGMENT) * (fresh > 0)
        ledger.runners[0].experience += fresh
        ledger.stop = ledger.runners[0].position = count
        ledger.learned = live.counts.learned
        followers: list[tuple[Step, int]] = [("follow", i) for i in range(1, len(ledger.runners))]
        ledger.agenda = [*followers, ("watch", 0)]

    def _forget_rest(self) -> None:
        """Drop the first segments if the outputs hardly moved in them. They would only use up credit."""
        live, archive = self.live, self.live.archive
        outlines = archive.outlines.reshape(SEGMENTS, 3, -1)[:, 1:, live.inputs :]
        spans, seen = (live.signals.high - live.signals.low)[live.inputs :], []
        for serial, slot in sorted((serial, slot) for slot, serial in enumerate(archive.serials.tolist()) if serial)[
            :-1
        ]:
            seen += list(outlines[slot])
            if (np.ptp(seen, axis=0) > _AT_REST * spans).any() or archive.count < serial * SEGMENT + 16:
                break
            forget_before(archive, max(serial * SEGMENT, archive.first))

    def work(self) -> None:
        spent = 0.0
        while self.ledger.agenda and spent < _STEP_COST:
            step, argument = self.ledger.agenda.pop(0)
            cost = getattr(self, step)(argument) + _OVERHEAD
            spent += cost
            if age_of(self.live) < YOUTH or step in ("plan", "train", "descend", "offer", "find_delay"):
                self.ledger.credit -= cost

    def wait(self) -> int:
        """Samples until the next round."""
        live = self.live
        count = live.archive.count
        # A round at the end of a segment has the most rows, and ends before any are dropped.
        to_segment_end = SEGMENT - (count + SEGMENT // 8) % SEGMENT
        usual = min(count - live.archive.first, age_of(live) + min(count - live.archive.first, YOUTH) // 4) // _DIVISOR
        if usual >= SEGMENT:
            return to_segment_end
        return max(usual - (count - self.ledger.stop), _SHORTEST_ROUND)

    def _catch_up(self, entry: Entry, stop: int) -> float:
        rows, before = archived_rows(self.live.archive, entry.position, stop), entry.state.counts.learned
        replay(entry.state, rows)
        entry.position, entry.experience = stop, entry.experience + entry.state.counts.learned - before
        return len(rows) * self.kinds[entry.kind].learn_cost

    def follow(self, i: int) -> float:
        return self._catch_up(self.ledger.runners[i], self.ledger.stop)

    def watch(self, _: int) -> float:
        ledger, live, cost = self.ledger, self.live, 0.0
        if not ledger.champions or ledger.champions[0].worst == math.inf:
            ledger.watched = ledger.stop
        ledger.watched = max(ledger.watched, ledger.stop - 2 * SEGMENT)
        while ledger.watched + watch.BLOCK <= ledger.stop:
            champion, start = ledger.champions[0], ledger.watched
            ledger.watched, kind = start + watch.BLOCK, self.kinds[champion.kind]
            rows = archived_rows(live.archive, max(start - 32, 0), ledger.watched)
            rows[:1, -2] = -live.clock.usual
            test = FreeRuns(live, rows, 32)
            test.scales, cost = np.array(ledger.scales), cost + 2 * _OVERHEAD + watch.BLOCK * kind.coast_cost
            errors = test.errors(rating.at_rest(champion, kind))
            if len(errors) < 16:
                continue
            # If any of the champions can explain the block, the plant is as it was.
            for other in ledger.champions[1:] if np.mean(errors**2) > champion.worst else ():
                errors = min(errors, test.errors(rating.at_rest(other, self.kinds[other.kind])), key=test.mean_square)
                cost += _OVERHEAD + watch.BLOCK * self.kinds[other.kind].coast_cost
            if watch.has_changed(ledger, champion, errors, partial(self._is_familiar, start)):
                self._start_again(ledger.watched - (ledger.suspect_blocks - 1) * watch.BLOCK)
            if ledger.surprised:
                # More training may show that this was only a new part of the same plant.
                ledger.credit += max(_SURPRISE_RATE - earning_rate(live), 0.0) * watch.BLOCK
        due = ledger.stop - ledger.reviewed >= min(age_of(live) // 4, 2 * YOUTH) - SEGMENT or ledger.surprised
        affordable = ledger.credit > _FIRST_CREDIT + _REVIEW * min(ledger.stop, YOUTH) or age_of(live) > YOUTH
        if ((due and affordable) or ledger.outgrown) and len(self.test.scored):
            self._next(("find_stops", 0))
        return cost

    def _is_familiar(self, start: int) -> bool:
        archive, columns = self.live.archive, self.live.history.columns
        earlier = archived_rows(archive, 0, start - self.ledger.suspect_blocks * watch.BLOCK)
        block = archived_rows(archive, start, start + watch.BLOCK)
        return len(earlier) > 0 and watch.is_familiar(block[:, columns], earlier[:, columns])

    def _start_again(self, first: int) -> None:
        ledger, live = self.ledger, self.live
        forget_before(live.archive, first)
        live.review.grown_at, live.counts.changes = first, live.counts.changes + 1
        note_event(live, Happening.CHANGE, -1)
        perform(live.buffer, live.layout, Task.JUDGE_ANEW)
        ledger.champions, ledger.misses, ledger.watched = [], {}, ledger.stop
        ledger.suspect_blocks, ledger.delay_found_at, ledger.outgrown, ledger.built_on = 0, 0, True, {}
        ledger.suspicion, ledger.credit = 0.0, YOUNG_RATE * (ledger.stop - first)
        for entry in ledger.runners:
            entry.experience = 0

    def find_stops(self, _: int) -> float:
        ledger, live = self.ledger, self.live
        ledger.stops, ledger.scales = find_stops(self.test.y).tolist(), self.test.scales.tolist()
        recent = archived_rows(live.archive, ledger.reviewed, min(ledger.stop, ledger.reviewed + SEGMENT))
        cost = note_misses(ledger, self.kinds, recent) if live.built else 0.0
        ledger.reviewed = ledger.stop
        steps: list[tuple[Step, int]] = [("rate_champion", i) for i in range(len(ledger.champions))]
        steps += [("rate", i) for i in range(len(ledger.runners) if live.built else 0)]
        if len(self.rows) >= 128 and ledger.stop - live.archive.first >= 2 * ledger.delay_found_at:
            ledger.delay_found_at = ledger.stop - live.archive.first
            steps += [("find_delay", i) for i in range(min(len(ledger.delay), 8) * min(live.outputs, 4))]
        self._next(*steps, ("plan", 0), ("rank", 0))
        return cost + 3 * _OVERHEAD + 0.1 * len(self.rows)

    def find_delay(self, pair: int) -> float:
        """Of one input to one output. The output that it matters most to decides."""
        ledger, model = self.ledger, next(iter(self.kinds.values())).assembly.model
        i, j = divmod(pair, min(self.live.outputs, 4))
        rows = self.rows[-2048:]
        u, y = model.signals_of(rows)
        after_gap = np.convolve(rows[:, -2] < 0, np.ones(32))[: len(rows)] > 0
        delay, effect = find_delay(u, y[:, j], (rows[:, -1] != 0) & ~after_gap, i)
        if j == 0 or effect > ledger.delay_effect:
            ledger.delay[i], ledger.delay_effect = delay, effect
        return 500 + 1.0 * len(rows)

    def _rate(self, entry: Entry) -> float:
        errors = rating.rate(entry, self.kinds[entry.kind], self.test, self.ledger.persistence)
        if self.ledger.champions[:1] == [entry] and entry.error < math.inf:
            self.ledger.persistence = persistence(errors)
        return len(self.rows) * self.kinds[entry.kind].coast_cost

    def rate_champion(self, i: int) -> float:
        return self._rate(self.ledger.champions[i])

    def _rate_runner(self, entry: Entry) -> float:
        ledger, kind = self.ledger, self.kinds[entry.kind]
        rating.freeze(entry, kind, ledger.stops)
        cost = self._rate(entry)
        if entry.score < rating.HOPELESS * min(map(rating.merit, ledger.champions), default=math.inf):
            rating.probe(entry, kind, self.test)
            cost += _OVERHEAD + min(len(self.rows), 1024) * kind.coast_cost
            ledger.champions = rating.best_of([*ledger.champions, rating.packed_copy(entry)], self.kinds)
        return cost

    def rate(self, i: int) -> float:
        return self._rate_runner(self.ledger.runners[i])

    def plan(self, _: int) -> float:
        """Start training a challenger or a copy of a good runner, if there is credit for it."""
        ledger, count = self.ledger, len(self.rows)
        urgent, ledger.outgrown = ledger.outgrown and not ledger.runners[0].error < 0.25, False
        if ledger.credit <= 0 and not urgent:
            return 0.0
        choice = next(iter(self.kinds.values())) if urgent else choose(ledger, self.affordable(), self.kinds, count)
        descents: list[tuple[Step, int]] = []
        if isinstance(choice, Kind):
            ledger.built_on[choice.name] = ledger.stop - self.live.archive.first
            entry, cost = self.new_entry(choice, self.rows), _BUILD_OVERHEAD + 0.15 * count
            passes = 2 if choice.is_linear else 3
        else:
            entry, passes, cost, kind = self._copy_of(choice), 2, 0.0, self.kinds[choice.kind]
            # On few rows, a descent fits the noise as well.
            if count > 25 * kind.size and kind.descent_cost(count) < _MOST_DESCENT:
                descents, passes = [("descend", 0), ("descend", 1)], 1
        ledger.apprentices = [entry]
        slices: list[tuple[Step, int]] = [("train", start) for start in range(0, count, self._slice(entry))]
        self._next(*slices * passes, *descents, ("offer", 0), ("plan", 0))
        return cost

    def _slice(self, entry: Entry) -> int:
        return max(int(_STEP_COST / self.kinds[entry.kind].learn_cost), 1)

    def affordable(self) -> list[Kind]:
        """The kinds for which there are enough readings."""
        kinds, readings = list(self.kinds.values()), self.test.known.sum()
        return [kind for kind in kinds if kind.least_readings <= readings] or kinds[:1]

    def new_entry(self, kind: Kind, rows: np.ndarray, delay: list[int] | None = None) -> Entry:
        ledger = self.ledger
        lap = ledger.laps[kind.name] = ledger.laps.get(kind.name, -1) + 1
        ledger.builds += 1
        if delay is None:
            delay = [(found, max(found - 1, 0), found, 0)[lap % 4] for found in ledger.delay]
        entry = Entry(kind.name, (self.seed * 1_000_003 + ledger.builds) % 2**62, delay)
        entry.position, entry.experience, entry.state = ledger.stop, len(self.test.scored), kind.blank()
        cast(ChainModel, kind.assembly.model).draw(entry.state, entry.seed)
        build(kind.assembly, entry.state, self.live, rows, delay)
        return entry

    def _copy_of(self, runner: Entry) -> Entry:
        entry = copy.copy(runner)
        s = entry.state = self.kinds[entry.kind].recast(runner.state)
        covariance = s.kalman.covariance[: s.parameters]
        factors = np.sqrt(np.clip(s.prior_std**2 / np.maximum(covariance.diagonal(), 1e-300), 1.0, _LOOSEN))
        covariance *= np.outer(factors, factors)
        return entry

    def train(self, start: int) -> float:
        entry = self.ledger.apprentices[0]
        rows = self.rows[start : start + self._slice(entry)]
        replay(entry.state, rows)
        return len(rows) * self.kinds[entry.kind].learn_cost

    def descend(self, step: int) -> float:
        ledger, entry = self.ledger, self.ledger.apprentices[0]
        kind = self.kinds[entry.kind]
        rating.freeze(entry, kind, ledger.stops)
        model = rating.at_rest(entry, kind)
        ledger.damping = descend(model, kind.prior_stds, self.test, ledger.damping if step else FIRST_DAMPING)
        entry.state.theta[:] = model.theta
        return kind.descent_cost(len(self.rows))

    def offer(self, _: int) -> float:
        ledger, entry = self.ledger, self.ledger.apprentices.pop()
        cost = self._rate_runner(entry)
        ledger.standing[entry.kind] = (
            min(rating.merit(entry) / min(map(rating.merit, [entry, *ledger.champions])), 1e9)
            if entry.score < math.inf
            else 1e9
        )
        rival = next((runner for runner in ledger.runners if runner.kind == entry.kind), None)
        if rival is None:
            ledger.runners.append(entry)
        elif rating.merit(entry) < rating.merit(rival) or not rival.state.built:
            if rival is ledger.runners[0]:
                cost += self.promote(entry)
            ledger.runners[ledger.runners.index(rival)] = entry
        return cost

    def promote(self, entry: Entry) -> float:
        """Give it the stream."""
        live = self.live
        cost = self._catch_up(entry, live.archive.count)
        entry.state = self.kinds[entry.kind].recast(entry.state, leads=True)
        hand_over(live, entry.state)
        carry(live, entry.state, _VERDICT)
        return cost + 3 * _OVERHEAD

    def rank(self, _: int) -> float:
        ledger, live, count, cost = self.ledger, self.live, max(len(self.test.scored), 2), 0.0
        ledger.champions = rating.best_of(ledger.champions, self.kinds)
        leader = ledger.runners[0]
        # Schwarz's price for each parameter: among models that fit alike, the plainest is the one to show.
        best = min(ledger.runners, key=lambda e: math.log(rating.merit(e)) + e.freedom * math.log(count) / count)
        if best is not leader:
            cost += self.promote(best)
            leader.state, leader.position = self.kinds[leader.kind].recast(live), live.archive.count
        others = sorted((entry for entry in ledger.runners if entry is not best), key=rating.merit)
        ledger.runners = [best, *self._survivors(best, others)]
        return cost

    def _survivors(self, leader: Entry, others: list[Entry]) -> list[Entry]:
        misses, young = (
            self.ledger.misses,
            age_of(self.live if leader is self.ledger.runners[0] else leader.state) < YOUTH,
        )
        best_miss = min(misses.get(entry.kind, math.inf) for entry in (leader, *others))
        cost, size, kept = self.kinds[leader.kind].learn_cost, leader.state.buffer.nbytes, []
        for entry in others:
            forecasts = misses.get(entry.kind, 0.0) <= 2 * best_miss and self.kinds[entry.kind].learn_cost < 1
            hopeful = entry.score <= rating.HOPELESS ** (1 + young) * leader.score or (
                forecasts and entry.score < math.inf
            )
            more, larger = cost + self.kinds[entry.kind].learn_cost, size + entry.state.buffer.nbytes
            if hopeful and (
                earning_rate(leader.state) > 4 * OLD_RATE or (more < _SETTLED_COST and larger < _SETTLED_BYTES)
            ):
                cost, size, kept = more, larger, [*kept, entry]
        return kept

"""Who runs in the race: new entries, changes of leader, and retirements."""

import math
from collections.abc import Mapping
from typing import cast

import numpy as np

from thetahat.kernels.auto import pace
from thetahat.kernels.auto.candidates import ESSENCE, FORECASTER, Kind
from thetahat.kernels.auto.ledger import Entry, Ledger
from thetahat.kernels.auto.rating import HOPELESS, merit, packed_copy
from thetahat.kernels.driver.recursion import hand_over
from thetahat.kernels.engine.copies import carry, started
from thetahat.kernels.learners import kalman
from thetahat.kernels.learners.guards import take_as_sound
from thetahat.kernels.models.chain import ChainModel
from thetahat.kernels.refit.replay import build, replay
from thetahat.kernels.rows import LEARN
from thetahat.kernels.screening.archive import archived_rows

# What the runners of a settled race may take together.
_SETTLED_COST, _SETTLED_BYTES = 6.0, 400_000
_SMOOTHED_AGE, _AGE_PER_ROUND = 4 * pace.YOUTH, 2048
_PROMISING = 1e-3
_LOOSEN, _REVIVED_DOUBT = 1.5, 1e-5
# Whether the signals are moving is a fact about the stream, which a replayed archive would blur.
_EXCITATION = ("verdicts.evidence", "verdicts.unexcited", "gram.low", "gram.high", "gram.rows", "gram.current")


def new_entry(ledger: Ledger, kind: Kind, rows: np.ndarray, seed: int, delay: list[int] | None = None) -> Entry:
    """Built but not trained. Unless given, the delays take turns around the ones found."""
    lap = ledger.laps[kind.name] = ledger.laps.get(kind.name, -1) + 1
    ledger.builds += 1
    if delay is None:
        firsts = [max(found - kind.head_start, min(found, 1)) for found in ledger.delay]
        delay = [(first, abs(first - 1), first, 0)[lap % 4] for first in firsts]
        if kind.head_start and ledger.champions:
            delay = list(map(min, firsts, ledger.champions[0].delay))
    if any(ledger.linear.closed):
        # It would learn the controller.
        delay = [max(lag, 1) for lag in delay]
    entry = Entry(kind.name, (seed * 1_000_003 + ledger.builds) % 2**62, delay, position=ledger.stop)
    entry.built_at = ledger.live.archive.count
    entry.state, entry.experience = kind.blank(), int(np.count_nonzero(rows[:, LEARN]))
    cast(ChainModel, kind.assembly.model).draw(entry.state, entry.seed)
    build(kind.assembly, entry.state, ledger.live, rows, delay)
    entry.guess = entry.state.theta.tolist()
    return entry


def loosened_copy(runner: Entry, kind: Kind) -> Entry:
    entry = packed_copy(runner)
    entry.state = kind.recast(runner.state)
    kalman.loosen(entry.state, _LOOSEN)
    return entry


def revived(champion: Entry, kind: Kind, position: int) -> Entry:
    """A runner that starts from a champion, and is fairly sure of it."""
    entry = packed_copy(champion)
    s = entry.state = kind.blank()
    carry(kind.unpack(entry.packed), s, ESSENCE)
    kalman.tighten(started(s).kalman, _REVIVED_DOUBT, entry.experience)
    take_as_sound(s)
    entry.position = position
    return entry


def catch_up(ledger: Ledger, entry: Entry, kind: Kind, stop: int) -> float:
    rows, before = archived_rows(ledger.live.archive, entry.position, stop), entry.state.counts.learned
    replay(entry.state, rows)
    entry.position, entry.experience = stop, entry.experience + entry.state.counts.learned - before
    return len(rows) * kind.learn_cost


def smooth(entry: Entry, age: int) -> None:
    """A filter's θ jitters with the latest samples. In an old race its mean over the last rounds simulates better."""
    entry.rounds = min(entry.rounds + 1, age // _AGE_PER_ROUND if age > _SMOOTHED_AGE and not entry.searched else 0)
    if entry.rounds:
        theta = entry.state.theta
        mean = np.array(entry.mean) if entry.rounds > 1 else theta
        entry.mean = (mean + (theta - mean) / entry.rounds).tolist()


def promote(ledger: Ledger, entry: Entry, kind: Kind) -> float:
    """Give it the stream. The caller then puts it first among the runners."""
    live = ledger.live
    cost = catch_up(ledger, entry, kind, live.archive.count)
    entry.state = kind.recast(entry.state, leads=True)
    hand_over(live, entry.state)
    carry(live, entry.state, _EXCITATION)
    return cost + 3 * pace.OVERHEAD


def admit(ledger: Ledger, entry: Entry, kind: Kind) -> float:
    """A rated entry takes the place of its kind's runner, if it is better."""
    lowest = min(map(merit, [entry, *ledger.champions]))
    ledger.standing[entry.kind] = min(merit(entry) / lowest, 1e9) if entry.score < math.inf else 1e9
    rival, cost = next((runner for runner in ledger.runners if runner.kind == entry.kind), None), 0.0
    if rival is None:
        ledger.runners.append(entry)
    elif merit(entry) < merit(rival) or not rival.state.built:
        cost = promote(ledger, entry, kind) if rival is ledger.runners[0] else 0.0
        ledger.runners[ledger.runners.index(rival)] = entry
    return cost


def rank(ledger: Ledger, kinds: Mapping[str, Kind], readings: int) -> float:
    leader, live, price, cost = ledger.runners[0], ledger.live, math.log(readings + 2) / (readings + 2), 0.0
    # Schwarz's price for each parameter: among models that fit alike, the plainest is the one to show.
    # A network's `freedom` misses what the data fix only of sums of its weights, so its size counts a little too.
    best = min(ledger.runners, key=lambda e: math.log(merit(e)) + price * (e.freedom + 0.1 * kinds[e.kind].size))
    if best is not leader:
        cost = promote(ledger, best, kinds[best.kind])
        leader.state, leader.position = kinds[leader.kind].recast(live), live.archive.count
    ledger.runners.sort(key=lambda entry: (entry is not best, merit(entry)))
    _retire(ledger, kinds)
    return cost


def _retire(ledger: Ledger, kinds: Mapping[str, Kind]) -> None:
    leader, *others = ledger.runners
    limit = leader.score * HOPELESS ** (1 + (pace.age_of(leader.state) < pace.YOUTH))
    roomy = pace.earning_rate(leader.state) > 8.0
    ledger.runners, cost, size = [leader], kinds[leader.kind].learn_cost, leader.state.buffer.nbytes
    for entry in others:
        own_cost, own_size = kinds[entry.kind].learn_cost, entry.state.buffer.nbytes
        fits = roomy or (cost + own_cost < _SETTLED_COST and size + own_size < _SETTLED_BYTES)
        # A network of high order that is close already takes long to show what it can do.
        promising = kinds[entry.kind].is_random and kinds[entry.kind].head_start and entry.score < _PROMISING
        learning = promising and pace.earning_rate(leader.state) > pace.OLD_RATE
        if learning or (fits and entry.score < math.inf and (entry.score <= limit or entry.kind == FORECASTER)):
            ledger.runners.append(entry)
            cost, size = cost + own_cost, size + own_size

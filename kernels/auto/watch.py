"""Tells a change in the plant from the champions' ordinary bad patches.

New samples are judged in blocks, by free runs. A block is suspect if it is worse than any before, on inputs like the
earlier ones. The more the earlier blocks differ, the more it takes for a row of suspects to count as a change.

A linear model that nothing refutes allows a sharper test, which a slow disturbance does not blur. Each block's
likelihood ratio is then added to a sum that stays above 0 (Page's CUSUM).
"""

import math
from collections.abc import Mapping

import numpy as np

from thetahat.kernels.auto import linear_entry, pace
from thetahat.kernels.auto.candidates import SEGMENT, Kind
from thetahat.kernels.auto.ledger import Ledger
from thetahat.kernels.auto.rating import BLOCK, WHITE
from thetahat.kernels.engine.loop import Task, perform
from thetahat.kernels.engine.review import note_change
from thetahat.kernels.refit.replay import FreeRuns
from thetahat.kernels.rows import STEP
from thetahat.kernels.screening.archive import archived_rows, forget_before

_LEAD_IN = 32
_MARGIN = 1.3
_FADE = 0.7
_LINGERING = 0.15  # the least mean of log(error / worst) over a row of suspects
# Suspects in a row that make a change, if it is plain and if it is not.
_FEWEST_BLOCKS, _MOST_BLOCKS = 3, 5
# An error of 3% of the outputs' std is no reason to start again.
_NEGLIGIBLE = 1e-3
# As a share of each input's range.
_NEAR = 0.03
# The evidence that puts a linear model in doubt, the most that one block can give, and what makes a change.
_DOUBTFUL, _MOST_EVIDENCE, _CONCLUSIVE = 6.0, 15.0, 40.0


def _is_familiar(ledger: Ledger, start: int) -> bool:
    """Whether nearly all of a block's inputs lie close to some from before the suspects."""
    archive, columns = ledger.live.archive, ledger.live.history.columns[:16]
    earlier = archived_rows(archive, 0, start - ledger.suspect_blocks * BLOCK)[:, columns]
    block = archived_rows(archive, start, start + BLOCK)[:, columns]
    if not (len(earlier) and len(block)):
        return False
    spans = np.maximum(np.ptp(earlier, axis=0), 1e-9 * np.abs(earlier[0]) + 1e-100)
    known = earlier[:: max(len(earlier) // 512, 1)] / spans

    def distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.abs(points[:: max(len(points) // 32, 1), None] - others).max(axis=2, initial=0.0).min(axis=1)

    # With several inputs even the earlier points are far from each other.
    usual = np.median(distances(known[len(known) // 2 :], known[: len(known) // 2 + 1]))
    return bool(
        np.quantile(distances(block / spans, known), 0.8) <= max(_NEAR, min(2 * usual, _NEAR * len(spans) ** 2))
    )


def _learn_what_is_usual(ledger: Ledger) -> None:
    champion = ledger.champions[0]
    judged = max(ledger.usual[1], ledger.worst_seen)
    # A rating covers the newest rows too. If it is far worse than any block so far, these hold the very change.
    if champion.worst < _MARGIN**2 * judged or not ledger.was_white:
        ledger.was_white = champion.persistence < WHITE
        ledger.usual = max(champion.typical, _NEGLIGIBLE), max(champion.worst, ledger.worst_seen, _NEGLIGIBLE)
    else:
        ledger.usual = ledger.usual[0], judged


def _noise_in(errors: np.ndarray, test: FreeRuns, inputs: int) -> float:
    """The variance of what is white in the errors, and does not go with the inputs or the predictions."""
    causes = np.nan_to_num(np.c_[test.rows[test.scored, :inputs][:, :16], errors + test.targets / test.scales])
    causes, steps = np.diff(causes, axis=0), np.diff(errors, axis=0)
    causes /= np.abs(causes).max(axis=0) + 1e-300
    return 0.5 * float(np.mean((steps - causes @ np.linalg.lstsq(causes, steps)[0]) ** 2))


def _has_changed(ledger: Ledger, test: FreeRuns, errors: np.ndarray, start: int) -> bool:
    """Weigh the errors of one more block."""
    if not ledger.suspect_blocks:
        _learn_what_is_usual(ledger)
    (typical, worst), square = ledger.usual, float(np.mean(errors**2))
    if worst < square < math.inf:
        # Noise that has grown is no change.
        square -= 1.5 * max(_noise_in(errors, test, ledger.live.inputs) - worst, 0.0)
    ledger.surprised = square > _MARGIN * worst
    # The champions go on learning, so where errors were white a row of suspects outlasts a milder block.
    lingers = ledger.was_white and ledger.suspect_blocks and square > _MARGIN**0.5 * typical
    suspicion = ledger.suspicion + math.log(max(square, 1e-300) / worst)
    suspect = ledger.surprised or (lingers and suspicion > _LINGERING * (ledger.suspect_blocks + 1))
    if not (suspect and _is_familiar(ledger, start)):
        # Fitted rows flatter a model, so what it has met since counts too.
        ledger.worst_seen = max(_FADE * ledger.worst_seen, ledger.last_block if ledger.suspect_blocks else square)
        ledger.suspect_blocks, ledger.suspicion = 0, 0.0
        return False
    ledger.suspect_blocks, ledger.last_block, ledger.suspicion = ledger.suspect_blocks + 1, square, suspicion
    plain = ledger.suspicion > _FEWEST_BLOCKS * math.log(_MARGIN * worst / typical)
    # Errors that persist show that the model misses something, which may well return. It then takes twice as many.
    return ledger.suspect_blocks >= (_FEWEST_BLOCKS if plain else _MOST_BLOCKS) * (1 if ledger.was_white else 2)


def _has_left_linear_model(ledger: Ledger, evidence: float, start: int) -> bool:
    """Weigh the evidence of one more block."""
    if not ledger.suspect_blocks:
        _learn_what_is_usual(ledger)
    suspicion = ledger.suspicion + min(evidence, _MOST_EVIDENCE)
    ledger.surprised = suspicion > _DOUBTFUL
    if suspicion > 0 and _is_familiar(ledger, start):
        ledger.suspect_blocks, ledger.suspicion = ledger.suspect_blocks + 1, suspicion
    else:
        ledger.suspect_blocks, ledger.suspicion = 0, 0.0
    ledger.in_doubt = ledger.suspicion > _DOUBTFUL
    return ledger.suspicion > _CONCLUSIVE


def _start_again(ledger: Ledger, first: int) -> None:
    live = ledger.live
    forget_before(live.archive, first)
    note_change(live, first)
    perform(live.handle, Task.JUDGE_ANEW)
    ledger.champions, ledger.built_on, ledger.standing, ledger.searched = [], {}, {}, 0
    ledger.watched, ledger.suspect_blocks, ledger.delay_found_at, ledger.outgrown = ledger.stop, 0, 0, True
    ledger.suspicion, ledger.was_white, ledger.credit = 0.0, False, pace.YOUNG_RATE * (ledger.stop - first)
    ledger.in_doubt = False
    for entry in ledger.runners:
        entry.experience = 0


def _by_free_runs(ledger: Ledger, kinds: Mapping[str, Kind], start: int) -> tuple[float, bool]:
    live, cost = ledger.live, 0.0
    rows = archived_rows(live.archive, max(start - _LEAD_IN, 0), start + BLOCK)
    rows[:1, STEP] = -live.clock.usual
    test, runs = FreeRuns(live, rows, _LEAD_IN, scales=ledger.scales), []
    if len(test.scored) < 16:
        return cost, False
    # If any of the champions can explain the block, the plant is as it was.
    for champion in ledger.champions:
        runs.append(test.errors(kinds[champion.kind].unpack(champion.packed)))
        cost += pace.OVERHEAD + BLOCK * kinds[champion.kind].coast_cost
        if np.mean(runs[-1] ** 2) <= ledger.champions[0].worst:
            break
    changed = _has_changed(ledger, test, min(runs, key=test.mean_square) if runs[1:] else runs[0], start)
    ledger.in_doubt = ledger.was_white and ledger.suspect_blocks > 0
    if ledger.surprised:
        # More training may show that this was only a new part of the same plant.
        ledger.credit += max(pace.SURPRISE_RATE - pace.earning_rate(live), 0.0) * BLOCK
    return cost, changed


def look_for_change(ledger: Ledger, kinds: Mapping[str, Kind]) -> float:
    """Judge the blocks that have filled since the last round, and return the cost."""
    spent = 0.0
    if not ledger.champions or ledger.champions[0].worst == math.inf:
        ledger.watched, ledger.in_doubt = ledger.stop, False
    ledger.watched = max(ledger.watched, ledger.stop - 2 * SEGMENT)
    while (start := ledger.watched) + BLOCK <= ledger.stop:
        ledger.watched += BLOCK
        if ledger.reference:
            cost, evidence = linear_entry.weigh_block(ledger, start, ledger.watched)
            changed = _has_left_linear_model(ledger, evidence, start)
        else:
            cost, changed = _by_free_runs(ledger, kinds, start)
        spent += cost + pace.OVERHEAD
        if changed:
            # The first suspect may hold both plants.
            _start_again(ledger, ledger.watched - (ledger.suspect_blocks - 1) * BLOCK)
    if ledger.in_doubt:
        perform(ledger.live.handle, Task.JUDGE_ANEW)
    else:
        linear_entry.keep_as_reference(ledger, kinds)
    return spent

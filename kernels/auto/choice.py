"""What the race spends its next credit on."""

import math
from collections.abc import Mapping

from thetahat.kernels.auto.candidates import FORECASTER, SEGMENT, Kind
from thetahat.kernels.auto.ledger import Entry, Ledger
from thetahat.kernels.auto.rating import HOPELESS, POOR, WHITE, merit
from thetahat.kernels.refit.replay import FreeRuns
from thetahat.kernels.state.screening import SEGMENTS

_PATIENCE = 2.0
# A kind whose last offer was within this factor of the best is the first to be renewed.
_CLOSE = 1.2
# A descent is one step of the race, and on few rows it fits the noise as well.
_MOST_DESCENT, _ROWS_PER_PARAMETER = 7000.0, 25
_POLISH, _REBUILD, _EXPLORE = range(3)
# Each with the rank of the runner that it concerns.
_TURNS = (
    (_POLISH, 0),
    (_POLISH, 1),
    (_REBUILD, 0),
    (_POLISH, 0),
    (_POLISH, 2),
    (_EXPLORE, 0),
    (_POLISH, 0),
    (_REBUILD, 1),
)


def affordable(kinds: Mapping[str, Kind], test: FreeRuns) -> list[Kind]:
    """The kinds for which there are enough readings, and always the plainest."""
    readings = test.known.sum()
    return [kind for i, kind in enumerate(kinds.values()) if kind.least_readings <= readings or not i]


def _may_win(ledger: Ledger, kind: Kind) -> bool:
    """A linear model that was far behind has been shown wrong, and more data will not mend that."""
    return not kind.is_linear or ledger.standing.get(kind.name, 1.0) < HOPELESS


def was_close(ledger: Ledger, kind: Kind) -> bool:
    return ledger.standing.get(kind.name, math.inf) < _CLOSE


def _has_wrong_delay(ledger: Ledger, kind: Kind) -> bool:
    """Where a model leaves only white noise its delay is right, and with that a plain linear one may do as well."""
    if not (kind.is_linear and ledger.champions and not kind.head_start):
        return False
    best = min(ledger.champions, key=merit)
    # A plant at rest leaves white noise too.
    explains = best.persistence < WHITE and best.error < POOR and best.experience >= SEGMENT
    return explains and all(e.kind != kind.name or e.delay != best.delay for e in ledger.runners)


def known_delay(ledger: Ledger, kind: Kind) -> list[int] | None:
    """The delay to build it with, or None to give another a turn. An outgrown champion is built again as it was."""
    if _has_wrong_delay(ledger, kind):
        return min(ledger.champions, key=merit).delay
    outgrown = [e for e in ledger.champions if e.kind == kind.name and e.built_at < ledger.live.review.grown_at]
    renews = outgrown and outgrown[0].error < POOR and ledger.built_on.get(kind.name, 0) <= SEGMENT
    return outgrown[0].delay if renews else None


def choose(ledger: Ledger, options: list[Kind], kinds: Mapping[str, Kind], rows: int) -> Kind | Entry:
    """A kind to build, or a runner to train further. First come kinds that have not seen most of the data."""

    def staleness(kind: Kind) -> float:
        # The further a kind was behind, the more new data it takes to try it again.
        patience = _PATIENCE * min(ledger.standing.get(kind.name, 1.0), 16.0) ** 0.25
        return min(rows, SEGMENTS * SEGMENT) / (patience * ledger.built_on.get(kind.name, 1e-9))

    untried = [kind for kind in options if kind.name not in ledger.built_on]
    options = [kind for kind in options if _may_win(ledger, kind)] or options
    stale = [kind for kind in options if staleness(kind) > 1 and kind not in untried]
    # These are cheap, and wait only for a little new data.
    if lagging := [
        kind for kind in options if _has_wrong_delay(ledger, kind) and staleness(kind) > 0.55 and kind not in untried
    ]:
        return lagging[0]
    if pressing := [kind for kind in stale if was_close(ledger, kind) and not kind.is_linear and staleness(kind) > 2]:
        return min(pressing, key=lambda kind: kind.size)
    if untried:
        return untried[0]
    if forecaster := [kind for kind in stale if kind.name == FORECASTER]:
        return forecaster[0]
    if stale and ledger.turn % 3 == 0:
        return min(stale, key=lambda kind: ledger.standing.get(kind.name, 1.0))
    lowest = min(map(merit, ledger.runners))
    hopeful = [
        e for e in sorted(ledger.runners, key=merit) if merit(e) <= HOPELESS * lowest < math.inf and not e.searched
    ]
    curved = [entry for entry in hopeful if not kinds[entry.kind].is_linear]
    # The forecaster follows the readings, and gains little from more training.
    curved = [entry for entry in curved if entry.kind != FORECASTER] or curved
    action, rank = _TURNS[ledger.turn % len(_TURNS)]
    if action == _POLISH and curved:
        return curved[rank % len(curved)]
    if action == _REBUILD and hopeful:
        kind = kinds[hopeful[rank % len(hopeful)].kind]
        # Where only a network of high order will do, a larger one may have been unlucky in its one start.
        larger = [other for other in options if other.is_random and other.head_start and other.size > kind.size]
        return larger[0] if larger and rank >= len(hopeful) and kind.is_random and kind.head_start else kind
    return min(options, key=lambda kind: ledger.built_on.get(kind.name, 0))


def course(kind: Kind, is_new: bool, rows: int) -> tuple[int, int]:
    """How many passes of the filter a job gets, and then how many descents."""
    if kind.name == FORECASTER:
        return 2, 0
    if rows < _ROWS_PER_PARAMETER * kind.size or kind.descent_cost(rows) > _MOST_DESCENT:
        return 2 + (is_new and not kind.is_linear), 0
    return 1 + is_new, 2

"""What the race spends its next credit on."""

import math
from collections.abc import Mapping

from thetahat.kernels.auto.candidates import FORECASTER, SEGMENT, Kind
from thetahat.kernels.auto.ledger import Entry, Ledger
from thetahat.kernels.auto.rating import HOPELESS, merit
from thetahat.kernels.replay import FreeRuns
from thetahat.kernels.stream.archive import SEGMENTS

_PATIENCE = 2.0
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


def choose(ledger: Ledger, options: list[Kind], kinds: Mapping[str, Kind], rows: int) -> Kind | Entry:
    """A kind to build, or a runner to train further. First come kinds that have not seen most of the data."""

    def staleness(kind: Kind) -> float:
        # The further a kind was behind, the more new data it takes to try it again.
        patience = _PATIENCE * min(ledger.standing.get(kind.name, 1.0), 16.0) ** 0.25
        return min(rows, SEGMENTS * SEGMENT) / (patience * ledger.built_on.get(kind.name, 1e-9))

    if untried := [kind for kind in options if kind.name not in ledger.built_on]:
        return untried[0]
    options = [kind for kind in options if _may_win(ledger, kind)] or options
    stale = [kind for kind in options if staleness(kind) > 1]
    foremost = (ledger.runners[0].kind, min(ledger.runners, key=lambda entry: entry.score).kind, FORECASTER)
    if pressing := [kind for kind in stale if kind.name in foremost]:
        return pressing[-1]
    if stale and ledger.turn % 3 == 0:
        return min(stale, key=lambda kind: ledger.standing.get(kind.name, 1.0))
    lowest = min(map(merit, ledger.runners))
    hopeful = [e for e in sorted(ledger.runners, key=merit) if merit(e) <= HOPELESS * lowest < math.inf]
    curved = [entry for entry in hopeful if not kinds[entry.kind].is_linear]
    action, rank = _TURNS[ledger.turn % len(_TURNS)]
    if action == _POLISH and curved:
        return curved[rank % len(curved)]
    if action == _REBUILD and hopeful:
        return kinds[hopeful[rank % len(hopeful)].kind]
    return min(options, key=lambda kind: ledger.built_on.get(kind.name, 0))


def course(kind: Kind, is_new: bool, rows: int) -> tuple[int, int]:
    """How many passes of the filter a job gets, and then how many descents."""
    if kind.name == FORECASTER:
        return 2, 0
    if rows < _ROWS_PER_PARAMETER * kind.size or kind.descent_cost(rows) > _MOST_DESCENT:
        return 2 + (is_new and not kind.is_linear), 0
    return 1 + is_new, 2

"""What the race spends its next credit on."""

import math
from collections.abc import Mapping

from thetahat.kernels.auto.candidates import SEGMENT, Kind
from thetahat.kernels.auto.ledger import Entry, Ledger
from thetahat.kernels.auto.rating import HOPELESS, merit
from thetahat.kernels.replay import FreeRuns
from thetahat.kernels.stream.archive import SEGMENTS

_PATIENCE = 2.0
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


def choose(ledger: Ledger, options: list[Kind], kinds: Mapping[str, Kind], rows: int) -> Kind | Entry:
    """A kind to build, or a runner to train further. First come kinds that have not seen most of the data."""

    def staleness(kind: Kind) -> float:
        # The further a kind was behind, the more new data it takes to try it again.
        patience = _PATIENCE * min(ledger.standing.get(kind.name, 1.0), 16.0) ** 0.25
        return min(rows, SEGMENTS * SEGMENT) / (patience * ledger.built_on.get(kind.name, 1e-9))

    ledger.turn += 1
    stalest = max(options, key=staleness)
    if staleness(stalest) > 1 and (ledger.turn % 3 == 0 or stalest.name not in ledger.built_on):
        return stalest
    lowest = min(map(merit, ledger.runners))
    hopeful = [e for e in sorted(ledger.runners, key=merit) if merit(e) <= HOPELESS * lowest < math.inf]
    networks = [entry for entry in hopeful if not kinds[entry.kind].is_linear]
    action, rank = _TURNS[ledger.turn % len(_TURNS)]
    if action == _POLISH and networks:
        return networks[rank % len(networks)]
    if action == _REBUILD and hopeful:
        return kinds[hopeful[rank % len(hopeful)].kind]
    return min(options, key=lambda kind: ledger.built_on.get(kind.name, 0))

"""Tells a change in the plant from a champion's ordinary bad patches.

New samples are judged in blocks, by the champion's free run. A block is suspect if it is worse than any in the archive.
The more the archive's own blocks differ from each other, the more it takes for a row of suspects to count as a change.
"""

import math
from collections.abc import Callable

import numpy as np

from thetahat.kernels.auto.ledger import Entry, Ledger

BLOCK = 256
_MARGIN = 1.3
_FADE = 0.9
_NEAR = 0.03
_FEWEST_BLOCKS, _MOST_BLOCKS = 3, 5
# An error of 3% of the outputs' std is no reason to start again.
_NEGLIGIBLE = 1e-3


def note_blocks(entry: Entry, errors: np.ndarray) -> None:
    blocks = len(errors) // BLOCK
    entry.typical = entry.worst = math.inf
    if blocks >= _FEWEST_BLOCKS:
        squares = np.sort((errors[len(errors) - blocks * BLOCK :].reshape(blocks, -1) ** 2).mean(axis=1))
        entry.typical, entry.worst = float(squares[blocks // 2]), float(squares[-1])


def is_familiar(u: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether nearly all these inputs are as close to an earlier one as the earlier ones are to each other."""
    spans = np.maximum(np.ptp(earlier, axis=0), 1e-9 * np.abs(earlier[0]) + 1e-100)
    known = earlier[:: max(len(earlier) // 512, 1), :16] / spans[:16]

    def distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.abs(points[:: max(len(points) // 32, 1), None] - others).max(axis=2, initial=0.0).min(axis=1)

    usual = np.median(distances(known[len(known) // 2 :], known[: len(known) // 2 + 1]))
    return bool(
        np.quantile(distances(u[:, :16] / spans[:16], known), 0.8)
        <= max(_NEAR, min(2 * usual, _NEAR * u.shape[1] ** 2))
    )


def has_changed(ledger: Ledger, champion: Entry, errors: np.ndarray, familiar: Callable[[], bool]) -> bool:
    """Weigh the errors of one more block. It is `familiar` if its inputs stay within the earlier ones' range."""
    if not ledger.suspect_blocks:
        ledger.usual = max(champion.typical, _NEGLIGIBLE), max(champion.worst, ledger.worst_seen, _NEGLIGIBLE)
    (typical, worst), square = ledger.usual, float(np.mean(errors**2))
    # Noise that has grown is no change. It shows in the differences as much as in the squares.
    square -= max(0.5 * float(np.mean(np.diff(errors, axis=0) ** 2)) - worst, 0.0) * 1.5
    ledger.surprised = square > _MARGIN * worst
    if not (ledger.surprised and familiar()):
        # Fitted rows flatter a model, so what it has met since counts too.
        ledger.worst_seen = max(_FADE * ledger.worst_seen, square if ledger.suspect_blocks == 0 else ledger.last_block)
        ledger.suspect_blocks, ledger.suspicion = 0, 0.0
        return False
    ledger.suspect_blocks, ledger.last_block = ledger.suspect_blocks + 1, square
    ledger.suspicion += math.log(square / worst)
    enough = ledger.suspicion > _FEWEST_BLOCKS * math.log(_MARGIN * worst / typical)
    return ledger.suspect_blocks >= (_FEWEST_BLOCKS if enough else _MOST_BLOCKS)

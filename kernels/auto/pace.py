"""How much work the race may do, and when. Costs are in rough microseconds, worked out from counts alone."""

from thetahat.kernels.auto.candidates import SEGMENT
from thetahat.kernels.auto.ledger import Ledger
from thetahat.kernels.state import State

# The race is young for this many samples after a range has doubled or the plant has changed.
YOUTH = 4096
# What a sample earns: at first, in the long run, and while the champions are being surprised.
YOUNG_RATE, OLD_RATE, SURPRISE_RATE = 44.0, 1.5, 30.0
# Python's share of any step.
OVERHEAD = 80.0
_SHORTEST_ROUND = 24


def age_of(s: State) -> int:
    return s.archive.count - s.review.grown_at


def earning_rate(s: State) -> float:
    return max(YOUNG_RATE * min(YOUTH / max(age_of(s), 1), 1.0) ** 2, OLD_RATE)


def review_is_due(ledger: Ledger, s: State) -> bool:
    due = ledger.stop - ledger.reviewed >= min(age_of(s) // 4, 2 * YOUTH) - SEGMENT or ledger.surprised
    # Rating the field is worth its cost only if some credit is then left for training.
    affordable = (
        ledger.credit > max(3000 + 4 * min(ledger.stop, YOUTH), ledger.saving_for + 2 * min(ledger.stop, YOUTH))
        or age_of(s) > YOUTH
    )
    return (due and affordable) or ledger.outgrown


def wait_for_round(ledger: Ledger, s: State) -> int:
    """In samples. Rounds come whenever the data have grown by a quarter, and at least once a segment."""
    count = s.archive.count
    kept = count - s.archive.first
    usual = min(kept, age_of(s) + min(kept, YOUTH) // 4) // 4
    if usual < SEGMENT:
        return max(usual - (count - ledger.stop), _SHORTEST_ROUND)
    # A round near the end of a segment has the most rows, and ends before any are dropped.
    return SEGMENT - (count + SEGMENT // 8) % SEGMENT

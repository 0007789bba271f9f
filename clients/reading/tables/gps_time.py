"""Reads a time of day that is written as the number HHMMSS.ss, as GPS receivers do."""

import numpy as np
from numpy.typing import NDArray

from thetahat.clients.reading.source import Floats

#: A step this short into the next minute is no pause of a clock that counts seconds.
SHORT_STEP = 5
DAY = 86400


class GpsTime:
    """Within its first minute such a number cannot be told from seconds, and need not be.

    So the first step out of that minute decides, and the times go on from the first one's face value. They are then
    the same however much of the file has been seen.
    """

    def __init__(self) -> None:
        self.found: bool | None = None
        self._recent = np.empty(0)
        self._shift = 0.0

    def seconds(self, values: Floats) -> Floats:
        if self.found is None:
            self._judge(np.append(self._recent, values[np.isfinite(values)]))
        return values - (_excess(values) - self._shift) if self.found else values

    def _judge(self, values: Floats) -> None:
        self._recent = values[-2:]
        if not len(values):
            return
        outside = np.flatnonzero((values // 100 != values[0] // 100) | ~_possible(values))
        if not len(outside):
            return
        last = values[max(outside[0] - 2, 0) : outside[0] + 1]
        steps = np.abs((np.diff(last - _excess(last)) + DAY / 2) % DAY - DAY / 2)
        as_before = len(steps) == 2 and abs(steps[1] - steps[0]) < 0.01
        self.found = bool(_possible(last).all() and values[0] >= 100 and (steps[-1] <= SHORT_STEP or as_before))
        self._shift = _excess(values[:1])[0]


def _possible(values: Floats) -> NDArray[np.bool_]:
    return (values >= 0) & (values < 240000) & (values % 10000 < 6000) & (values % 100 < 60)


def _excess(values: Floats) -> Floats:
    """By how much the numbers exceed their seconds since midnight."""
    return 40 * (values // 100) + 2400 * (values // 10000)

"""Joins the laps of a file whose time starts again at each, and whose header gives the length of them all."""

import numpy as np

from thetahat.clients.reading.source import Floats


class Laps:
    """Without that length, a time that starts again may as well be another recording, and is left as it is."""

    def __init__(self, duration: float) -> None:
        self._duration = duration
        self._recent = np.empty(0)
        self._shift = 0.0

    def joined(self, times: Floats) -> Floats:
        known = np.flatnonzero(np.isfinite(times))
        raw = np.append(self._recent, times[known])
        shifts = np.full(len(raw), self._shift)
        for place in np.flatnonzero(np.diff(raw) < 0) + 1:
            if place < max(len(self._recent), 2):
                continue
            step = raw[place - 1] - raw[place - 2]
            goes_on_at = raw[place - 1] + self._shift + step
            if raw[place] < step and goes_on_at < self._duration:
                shifts[place:] = self._shift = goes_on_at - raw[place]
        times = times.copy()
        times[known] = np.where(shifts, (raw + shifts).round(9), raw)[len(self._recent) :]
        self._recent = raw[-2:]
        return times

"""The last minutes of a session's signals, for plots.

Thinning picks real samples: in each stretch, those where an output or its residual is highest and lowest. So a spike
outlives any amount of thinning.
"""

from typing import Any, TypedDict

import numpy as np

from thetahat.service.protocol.rows import Layout, Rows

SPAN_SECONDS = 600.0
PENDING_BYTES = 1 << 15


class TraceColumns(TypedDict):
    seq: list[int]
    time: list[float]
    t: list[float | None]
    u: dict[str, list[float | None]]
    y: dict[str, list[float | None]]
    yhat: dict[str, list[float | None]]


def extremes(y: Rows, yhat: Rows, starts: Any) -> Any:
    """Indices of the first lowest and highest output and residual in each stretch, and of the very last sample."""
    lengths = np.diff(starts, append=len(y))
    chosen = [np.array([len(y) - 1])]
    with np.errstate(all="ignore"):
        for signal in (*np.ascontiguousarray(y.T), *(y - yhat).T):
            for reduce in (np.fmin.reduceat, np.fmax.reduceat):
                hits = np.flatnonzero(signal == np.repeat(reduce(signal, starts), lengths))
                first = np.searchsorted(hits, starts)
                # A stretch with nothing measured keeps its first sample, for the sake of the prediction.
                chosen.append(np.append(hits, len(y))[first])
                chosen[-1] = np.where(chosen[-1] < starts + lengths, chosen[-1], starts)
    return np.unique(np.concatenate(chosen))


class Trace:
    """`points` has the columns seq, time, t, u…, y…, ŷ…. New samples wait as bytes, which costs a tick nothing."""

    __slots__ = ("_layout", "_pending", "_seq", "_time", "capacity", "points")

    def __init__(self, layout: Layout, seq: int, saved: bytes = b"") -> None:
        self._layout = layout
        self._seq = seq
        self._time = 0.0
        self._pending = bytearray()
        self.capacity = 2000
        points = np.frombuffer(saved, "<f8").reshape(-1, layout.width + 1 + layout.n_outputs)
        self.points = points[points[:, 0] < seq]

    @property
    def is_due(self) -> bool:
        """Whether enough samples wait for `fold` to be worth its while."""
        return len(self._pending) > 2 * self.points.shape[1] * self.capacity

    def add_packed(self, samples: bytes, since: float, now: float) -> None:
        """Each sample is its row and then its predictions. The first came at `since`."""
        if not self._pending:
            self._time = since
        self._pending += samples
        if len(self._pending) > PENDING_BYTES:
            self.fold(now)

    def add(self, rows: Rows, yhat: Rows, now: float) -> None:
        if len(rows) == 1:
            self.add_packed(rows.tobytes() + yhat.tobytes(), now, now)
        elif len(rows) <= self.capacity:
            self.add_packed(np.concatenate((rows, yhat), axis=1).tobytes(), now, now)
        else:
            self.fold(now)
            self._time = now
            self._take(rows, yhat, now)

    def fold(self, now: float) -> None:
        """Moves the waiting samples into `points`. `now` is when the last of them came."""
        if self._pending:
            width = self._layout.width
            waiting, self._pending = (
                np.frombuffer(self._pending).reshape(-1, width + self._layout.n_outputs),
                bytearray(),
            )
            self._take(waiting[:, :width], waiting[:, width:], now)

    def _take(self, rows: Rows, yhat: Rows, now: float) -> None:
        layout = self._layout
        count = len(rows)
        if count > self.capacity:
            starts = np.arange(0, count, -(-count // self._stretches(self.capacity // 8)))
            index = extremes(rows[:, layout.n_inputs : -2], yhat, starts)
        else:
            index = np.arange(count)
        times = self._time + (now - self._time) * index / max(1, count - 1)
        fresh = np.column_stack((self._seq + index, times, rows[index, -2], rows[index, :-2], yhat[index]))
        self._seq += count
        self.points = np.concatenate((self.points, fresh))
        if len(self.points) > self.capacity:
            self.points = self._thin(self.points[self.points[:, 1] >= now - SPAN_SECONDS], self.capacity // 2)

    def _stretches(self, points: int) -> int:
        return max(1, points // (4 * self._layout.n_outputs))

    def _thin(self, points: Rows, most: int) -> Rows:
        if len(points) <= most:
            return points
        seq, outputs = points[:, 0], self._layout.n_outputs
        edges = np.linspace(seq[0], seq[-1], self._stretches(most), endpoint=False)
        starts = np.unique(np.searchsorted(seq, edges))
        return points[extremes(points[:, -2 * outputs : -outputs], points[:, -outputs:], starts)]

    def columns(self, now: float, since: int, most: int) -> TraceColumns:
        self.fold(now)
        seq, time, t, *signals = self._thin(self.points[self.points[:, 0] >= since], most).T.tolist()
        series = iter(signals)
        return {
            "seq": list(map(int, seq)),
            "time": time,
            "t": t,
            "u": {name: next(series) for name in self._layout.inputs},
            "y": {name: next(series) for name in self._layout.outputs},
            "yhat": {name: next(series) for name in self._layout.outputs},
        }

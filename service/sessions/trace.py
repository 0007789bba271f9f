"""The last minutes of a session's signals, for plots.

Thinning picks real samples: in each stretch, those where an output or its residual is highest and lowest. So a spike
outlives any amount of thinning.
"""

from typing import Any, TypedDict

import numpy as np

from thetahat.kernels.rows import EXTRAS, TIME
from thetahat.service.protocol.rows import Layout, Rows
from thetahat.service.sessions.recorder import Recorder

SPAN_SECONDS = 600.0
PENDING_BYTES = 1 << 15
MOST_POINTS, FEWEST_POINTS = 2000, 8
MOST_BYTES = 1 << 20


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


def _stretches(points: int, outputs: int) -> int:
    return max(1, (points - 1) // (4 * outputs))


def thinned(points: Rows, most: int, outputs: int) -> Rows:
    if len(points) <= most:
        return points
    seq = points[:, 0]
    starts = np.unique(np.searchsorted(seq, np.linspace(seq[0], seq[-1], _stretches(most, outputs), endpoint=False)))
    return points[extremes(points[:, -2 * outputs : -outputs], points[:, -outputs:], starts)]


def points_of(layout: Layout, first: int, table: Rows, most: int) -> Rows:
    """From a table of kept samples, of which the first has that seq."""
    signals, count = layout.n_inputs + layout.n_outputs, table.shape[1]
    index = np.arange(count)
    if count > most:
        starts = index[:: -(-count // _stretches(most, layout.n_outputs))]
        index = extremes(table[layout.n_inputs : signals].T, table[layout.width : -1].T, starts)
    chosen = table[:, index]
    return np.column_stack(
        (first + index, chosen[-1], chosen[signals], chosen[:signals].T, chosen[layout.width : -1].T)
    )


def as_columns(layout: Layout, points: Rows) -> TraceColumns:
    seq, time, t, *signals = points.T.tolist()
    series = iter(signals)
    return {
        "seq": list(map(int, seq)),
        "time": time,
        "t": t,
        "u": {name: next(series) for name in layout.inputs},
        "y": {name: next(series) for name in layout.outputs},
        "yhat": {name: next(series) for name in layout.outputs},
    }


class Trace:
    """`points` has the columns seq, time, t, u…, y…, ŷ…. New samples wait as bytes, which costs a tick nothing.

    Each sample goes on to the recorder. `gap` is the range of those that came after the trace was last saved.
    """

    __slots__ = ("_layout", "_pending", "_pending_bytes", "_recorder", "_seq", "_time", "capacity", "gap", "points")

    def __init__(self, layout: Layout, seq: int, saved: bytes = b"", recorder: Recorder | None = None) -> None:
        self._layout, self._recorder = layout, recorder
        self._seq = seq
        self._time = 0.0
        self._pending = bytearray()
        points = np.frombuffer(saved, "<f8").reshape(-1, layout.width + 1 + layout.n_outputs)
        self.points = points[points[:, 0] < seq]
        reached = int(self.points[-1, 0]) + 1 if len(self.points) else 0
        self.gap = (reached, seq) if reached < seq else None
        self.limit(MOST_POINTS, MOST_BYTES)

    @property
    def nbytes(self) -> int:
        return self.points.nbytes + len(self._pending)

    def limit(self, points: int, size: int) -> None:
        """Keeps it within that many points and bytes, from the next `fold` on."""
        points, size = min(points, MOST_POINTS), min(size, MOST_BYTES)
        self._pending_bytes = min(PENDING_BYTES, size // 4)
        self.capacity = max(FEWEST_POINTS, min(points, (size - self._pending_bytes) // (8 * self.points.shape[1])))

    @property
    def is_due(self) -> bool:
        """Whether enough samples wait for `fold` to be worth its while."""
        waiting = min(self._pending_bytes, 2 * self.points.shape[1] * self.capacity)
        return len(self._pending) > waiting or len(self.points) > self.capacity

    def add_packed(self, samples: bytes, since: float, now: float) -> None:
        """Each sample is its row and then its predictions. The first came at `since`."""
        if not self._pending:
            self._time = since
        self._pending += samples
        if len(self._pending) > self._pending_bytes:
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
            self._keep_recent(now)

    def fold(self, now: float) -> None:
        """Moves the waiting samples into `points`. `now` is when the last of them came."""
        if self._pending:
            width = self._layout.width
            waiting, self._pending = (
                np.frombuffer(self._pending).reshape(-1, width + self._layout.n_outputs),
                bytearray(),
            )
            self._take(waiting[:, :width], waiting[:, width:], now)
        self._keep_recent(now)

    def _take(self, rows: Rows, yhat: Rows, now: float) -> None:
        if self._recorder is not None:
            self._recorder.add(rows, yhat, self._time, now)
        layout = self._layout
        count = len(rows)
        if count > self.capacity:
            starts = np.arange(0, count, -(-count // _stretches(self.capacity // 8, layout.n_outputs)))
            index = extremes(rows[:, layout.n_inputs : -EXTRAS], yhat, starts)
        else:
            index = np.arange(count)
        times = self._time + (now - self._time) * index / max(1, count - 1)
        fresh = np.column_stack((self._seq + index, times, rows[index, TIME], rows[index, :-EXTRAS], yhat[index]))
        self._seq += count
        self.points = np.concatenate((self.points, fresh))

    def fill_gap(self, points: Rows, now: float) -> None:
        if self.gap is not None:
            self.gap, self.points = None, np.concatenate((self.points, points))
            self.points = self.points[np.argsort(self.points[:, 0])]
            self._keep_recent(now)

    def _keep_recent(self, now: float) -> None:
        if len(self.points) > self.capacity:
            recent = self.points[self.points[:, 1] >= now - SPAN_SECONDS]
            self.points = thinned(recent, self.capacity // 2, self._layout.n_outputs)

    def columns(self, now: float, since: int, most: int) -> TraceColumns:
        self.fold(now)
        return as_columns(self._layout, thinned(self.points[self.points[:, 0] >= since], most, self._layout.n_outputs))

"""A session's newest samples with their predictions, until the store has them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thetahat.service.protocol.rows import Layout, Rows
from thetahat.service.sessions.chunks import table_width

# Fewer samples than this would compress badly. They travel in the session's snapshot until more have come.
_FEWEST_SAMPLES, _FEWEST_BYTES = 256, 32 << 10


class Block(NamedTuple):
    """`times` says when the samples came: for each of them, or for the first and the last."""

    first: int
    rows: Rows
    yhat: Rows
    times: Sequence[float] | Rows

    @property
    def stop(self) -> int:
        return self.first + len(self.rows)


def fill(table: Rows, since: int, blocks: list[Block]) -> None:
    """Copies what the blocks hold of the table's samples, of which the first is `since`."""
    for first, rows, yhat, times in blocks:
        start, stop = max(0, since - first), min(len(rows), since + table.shape[1] - first)
        if start < stop:
            part, width = table[:, first + start - since : first + stop - since], rows.shape[1]
            part[:width], part[width:-1] = rows[start:stop].T, yhat[start:stop].T
            if len(times) == len(rows):
                part[-1] = times[start:stop]
            elif times[1] - times[0] < 1:
                part[-1] = times[1]
            else:  # in steps of 1/16 s, which compress well
                part[-1] = np.floor(16 * np.interp(np.arange(start, stop), (0, len(rows) - 1), times)) / 16


class Recorder:
    """Holds the samples from `first` up to `stop`. One thread may add while another reads or releases.

    The samples before `owed` are to be stored now.
    """

    __slots__ = ("blocks", "enabled", "first", "owed", "stop", "width")

    def __init__(self, layout: Layout, samples: int, saved: bytes = b"") -> None:
        self.width, self.enabled = table_width(layout), True
        table = np.frombuffer(saved, "<f8").reshape(self.width, -1)
        self.first, self.stop, self.owed = samples - table.shape[1], samples, 0
        rows, yhat = table[: layout.width].T, table[layout.width : -1].T
        self.blocks = [Block(self.first, rows, yhat, table[-1])] if saved else []

    @property
    def nbytes(self) -> int:
        return 8 * self.width * (self.stop - self.first)

    @property
    def is_due(self) -> bool:
        return self.first < self.owed

    def add(self, rows: Rows, yhat: Rows, since: float, now: float) -> None:
        if self.enabled:
            self.blocks.append(Block(self.stop, rows, yhat, (since, now)))
            self.stop += len(rows)

    def release(self, stop: int) -> None:
        """Forgets the blocks that end by `stop`."""
        if count := sum(block.stop <= stop for block in list(self.blocks)):
            self.first = self.blocks[count - 1].stop
            del self.blocks[:count]

    def disable(self) -> None:
        self.enabled = False
        self.release(self.stop)

    def for_snapshot(self) -> bytes:
        """The samples, if they are few. Otherwise they fall due, and have to be stored before the snapshot is."""
        blocks = list(self.blocks)
        if not blocks:
            return b""
        if self.stop - blocks[0].first >= min(_FEWEST_SAMPLES, _FEWEST_BYTES / (8 * self.width)):
            self.owed = self.stop
            return b""
        table = np.empty((self.width, self.stop - blocks[0].first))
        fill(table, blocks[0].first, blocks)
        return table.tobytes()

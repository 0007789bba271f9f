"""Predictions that a caller is waiting for."""

from concurrent.futures import Future

import numpy as np

from thetahat.service.protocol.rows import Rows


class Awaited:
    """Those that were lost with a socket stay NaN."""

    def __init__(self, seq: int, count: int, outputs: int) -> None:
        self.seq, self.end = seq, seq + count
        self._yhat = np.full((count, outputs), np.nan)
        self.future: Future[Rows] = Future()

    def fill(self, seq: int, yhat: Rows) -> None:
        """Takes its part of a reply, and ends the wait if no later reply can have more for it."""
        first, last = max(seq, self.seq), min(seq + len(yhat), self.end)
        if first < last:
            self._yhat[first - self.seq : last - self.seq] = yhat[first - seq : last - seq]
        if self.end <= seq + len(yhat):
            self.finish()

    def finish(self, error: Exception | None = None) -> None:
        if self.future.set_running_or_notify_cancel():
            if error is None:
                self.future.set_result(self._yhat)
            else:
                self.future.set_exception(error)

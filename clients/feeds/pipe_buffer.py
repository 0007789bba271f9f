"""Keeps a pipe flowing while the server is slow or away."""

import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from thetahat.clients.feeds.spool import Spool
from thetahat.clients.reading.source import Batch, quiet
from thetahat.clients.reading.threads import Worker

QUIET_SECONDS = 0.2
#: How long a live source's first readings may wait for enough others to judge their spacing by.
HEAD_SECONDS = 2.0


class PipeBuffer:
    """A pipe's batches by way of a temporary spool. Its writer waits only while that is full."""

    def __init__(self, batches: Iterable[Batch], signals: Sequence[str], limit: int) -> None:
        self._signals = len(signals)
        self._folder = tempfile.TemporaryDirectory(prefix="thetahat-")
        self._spool = Spool(Path(self._folder.name) / "pipe.sqlite", signals, limit, durable=False)

        def fill(stop: threading.Event) -> None:
            for batch in batches:
                while not stop.is_set() and not self._spool.has_room(QUIET_SECONDS):
                    pass
                if stop.is_set():
                    return
                self._spool.put([("", batch)])

        self._worker = Worker(fill)

    def __iter__(self) -> Iterator[Batch]:
        last, hurry = 0, time.monotonic() + HEAD_SECONDS
        while True:
            ended = not self._worker.is_alive()
            records = self._spool.after(last, 0 if ended else QUIET_SECONDS)
            if records:
                last = records[-1].id
                self._spool.release([("", last, b"")])
                yield from (record.batch for record in records)
                if time.monotonic() > hurry:
                    yield quiet(self._signals)
            elif ended:
                self._worker.check()
                return
            else:
                yield quiet(self._signals)

    def close(self) -> None:
        self._worker.stop.set()
        with self._folder, closing(self._spool):
            self._worker.join(0.1)

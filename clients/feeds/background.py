"""Runs a source on a thread of its own, ahead of whatever consumes it."""

import queue
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Generic, TypeVar

from thetahat.clients.feeds.source import Batch, quiet
from thetahat.clients.feeds.spool import Spool

Item = TypeVar("Item")
QUIET_SECONDS = 0.2
#: How long a live source's first readings may wait for enough others to judge their spacing by.
HEAD_SECONDS = 2.0


class Worker(threading.Thread):
    """A thread whose error is raised where it is checked. It may be blocked on a pipe, so it never delays the exit."""

    def __init__(self, job: Callable[[threading.Event], None]) -> None:
        super().__init__(daemon=True)
        self.stop = threading.Event()
        self._job = job
        self._error: BaseException | None = None
        self.start()

    def run(self) -> None:
        try:
            self._job(self.stop)
        except BaseException as error:
            self._error = error

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    def close(self) -> None:
        self.stop.set()
        self.join(2)


class Prefetched(Generic[Item]):
    """Starts at once, and stays at most `ahead` items ahead."""

    def __init__(self, items: Iterable[Item], ahead: int) -> None:
        self._queue: queue.Queue[tuple[Item, ...]] = queue.Queue(ahead)

        def fetch(stop: threading.Event) -> None:
            try:
                for item in items:
                    self._queue.put((item,))
                    if stop.is_set():
                        return
            finally:
                if not stop.is_set():
                    self._queue.put(())

        self._worker = Worker(fetch)

    def __iter__(self) -> Iterator[Item]:
        while entry := self._queue.get():
            yield entry[0]
        self._worker.join()
        self._worker.check()

    def close(self) -> None:
        self._worker.stop.set()
        while not self._queue.empty():
            self._queue.get()
        self._worker.close()


class Spooled:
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

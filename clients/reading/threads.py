"""Runs a source on a thread of its own, ahead of whatever consumes it."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")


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

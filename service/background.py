"""Work that must not get in the way of samples."""

import asyncio
import logging
import os
import time
from collections.abc import Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

logger = logging.getLogger(__name__)
T = TypeVar("T")
SLICE_SECONDS = 0.002


def settle(future: asyncio.Future[Any], outcome: Any) -> None:
    """Gives a future its result or its exception, unless its waiter has given up."""
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


class Threads:
    """Pieces of learning are short and take turns. Errands, such as a replay or a forecast, may be long."""

    def __init__(self) -> None:
        self.learning = ThreadPoolExecutor(os.cpu_count() or 1, "learn")
        # Pieces wait here and not in the pool, so that none starts while the loop is busy: a thread that runs Python
        # would take the GIL from it at every sample.
        self.turn = asyncio.Semaphore(os.cpu_count() or 1)
        self.errands = ThreadPoolExecutor(4 + (os.cpu_count() or 1), "errand")

    def shutdown(self) -> None:
        for pool in (self.learning, self.errands):
            pool.shutdown(cancel_futures=True)


async def by_turns(steps: Generator[None, None, T]) -> T:
    """Runs a generator to its result, and lets others run at each of its yields."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value
        await asyncio.sleep(0)


class Pacer:
    """Cuts a long job into short slices, which take `share` of the event loop's time, or less while that is busy."""

    def __init__(self, share: float) -> None:
        self._rest, self._busy = 1 / share - 1, False
        self._until, self._cpu = time.perf_counter() + SLICE_SECONDS, time.thread_time()

    async def breathe(self) -> None:
        paused = time.perf_counter()
        if paused > self._until:
            cpu = time.thread_time()
            await asyncio.sleep(min(0.1, min(cpu - self._cpu, 0.02) * self._rest * (3 if self._busy else 1)))
            now, self._cpu = time.perf_counter(), time.thread_time()
            self._busy = self._cpu - cpu > 0.6 * (now - paused)
            self._until = now + SLICE_SECONDS


class Tasks:
    """Keeps tasks alive, logs how they fail, and ends them together."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("A background task failed", exc_info=error)

    async def cancel(self) -> None:
        await asyncio.sleep(0)  # a coroutine that is cancelled before its first step is reported as never awaited
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

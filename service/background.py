"""Work that must not get in the way of samples."""

import asyncio
import functools
import logging
import os
import time
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, TypeVar

logger = logging.getLogger(__name__)
T = TypeVar("T")
SLICE_SECONDS = 0.002
LIGHT_ROUNDS = 24
WORKER = "thetahat-worker"


def settle(future: asyncio.Future[Any], outcome: Any) -> None:
    """Gives a future its result or its exception, unless its waiter has given up."""
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


class Threads:
    """Each kind of work has threads of its own, so that nothing short waits behind something long."""

    def __init__(self) -> None:
        cores = os.cpu_count() or 1
        self.learning = ThreadPoolExecutor(cores, f"{WORKER}-learn")
        # Pieces wait here and not in the pool, so that none starts while the loop is busy: a thread that runs Python
        # would take the GIL from it at every sample.
        self.turn = asyncio.Semaphore(cores)
        # The shards of a node make their rounds one after another, so that their shares of the loop do not add up.
        self.round = asyncio.Lock()
        self.errands = ThreadPoolExecutor(4 + cores, f"{WORKER}-errand")
        self.large_learning = ThreadPoolExecutor(max(1, cores // 2), f"{WORKER}-learn-large")
        # Each of these may hold several copies of a large model.
        self.large_errands = ThreadPoolExecutor(max(1, cores // 4), f"{WORKER}-errand-large")
        self.forecasts = ThreadPoolExecutor(max(1, cores // 2), f"{WORKER}-forecast")

    def for_errand(self, *, large: bool) -> Executor:
        return self.large_errands if large else self.errands

    async def run(self, work: Callable[..., T], *arguments: Any, large: bool = False) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.for_errand(large=large), work, *arguments)

    def shutdown(self) -> None:
        """Waits for none. What a thread is still working out is no longer wanted."""
        for pool in (self.learning, self.errands, self.large_learning, self.large_errands, self.forecasts):
            pool.shutdown(wait=False, cancel_futures=True)


@functools.lru_cache(8)
def _heavy_turn(_: asyncio.AbstractEventLoop) -> asyncio.Lock:
    return asyncio.Lock()


async def give_way() -> None:
    """Lets light work run to its end. A message to another node and back takes many rounds of the event loop.

    Those who give way go on one by one, so light work waits for one slice however many of them there are.
    """
    async with _heavy_turn(asyncio.get_running_loop()):
        for _ in range(LIGHT_ROUNDS):
            await asyncio.sleep(0)


async def by_turns(steps: Generator[None, None, T]) -> T:
    """Runs a generator to its result, and lets others run at its yields."""
    until = time.perf_counter() + SLICE_SECONDS
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value
        if time.perf_counter() > until:
            await give_way()
            until = time.perf_counter() + SLICE_SECONDS


async def joined(parts: list[bytes], separator: bytes = b"") -> bytes:
    """Joining a megabyte or more releases the GIL, so that is left to a thread."""
    if sum(map(len, parts)) < 1 << 20:
        return separator.join(parts)
    return await asyncio.to_thread(separator.join, parts)


def at_once(steps: Generator[None, None, T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value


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

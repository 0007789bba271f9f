"""One line of a benchmark's table, and a stopwatch for side-by-side timings."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: str
    peer: str = ""
    target: str = ""
    met: bool | None = None
    limit: str = ""  # how far ours is from what the machine allows


def print_rows(rows: Iterable[Row]) -> None:
    for row in rows:
        met = "" if row.met is None else "yes" if row.met else "**no**"
        print(f"| {row.work} | {row.ours} | {row.peer} | {row.target} | {met} | {row.limit} |", flush=True)


def best_seconds(*jobs: Callable[[], object], rounds: int = 7) -> list[float]:
    """Each job's best time. The jobs take turns, so that a slow spell of the machine hits them all."""
    best = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for i, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            best[i] = min(best[i], time.perf_counter() - start)
    return best

"""`linear` on two real rigs, and its CPU time beside SIPPY's and nfoursid's N4SID."""

import time
from collections.abc import Callable, Iterator

from sippy_unipi import system_identification

from benchmarks.linear_peers import MOST_ROWS, n4sid
from benchmarks.records import RIGS
from benchmarks.rows import Row
from tests.random_plants import random_plant
from thetahat.kernels import Estimator


def _seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def _speed(family: str, count: int) -> Row:
    """Ours finds the order and predicts every sample. SIPPY finds the order too; nfoursid is told it."""
    plant = random_plant(1, family, count)
    u, y = ((each - each.mean(axis=0)) / each.std(axis=0) for each in (plant.u, plant.y))
    ours = min(_seconds(lambda: Estimator(plant.spec(kind="linear")).update(u, y)) for _ in range(2))
    sippy = _seconds(lambda: system_identification(y.T, u.T, "N4SID", IC="AIC", SS_f=20, SS_p=20, SS_orders=[1, 12]))
    nfoursid = _seconds(lambda: n4sid(u, y, 20).system_identification(4)) if count <= MOST_ROWS else 0.0
    peers = f"SIPPY {sippy:.2f} s" + f", nfoursid {nfoursid:.2f} s" * (nfoursid > 0)
    return Row(f"{len(y):,} samples, {family}", f"{ours:.2f} s", peers, "half of one", 2 * ours <= max(sippy, nfoursid))


def measure() -> Iterator[Row]:
    for name, (load, figure) in RIGS.items():
        record = load()
        estimator = Estimator(record.spec() | {"model": {"kind": "linear"}})
        seconds = _seconds(lambda estimator=estimator, record=record: estimator.update(record.u, record.y))
        share = record.share(estimator.simulate(record.test_u, record.test_y[: record.start]))
        yield Row(name, f"{share:.3f} ({seconds:.1f} s)", str(figure), "within 5%", share <= 1.05 * figure)
    for family in ("linear", "resonant"):
        for count in (1000, 3000, 20_000):
            yield _speed(family, count)

"""How far `trusted` can be believed on flawed logs. `python -m benchmarks.flaws [SEEDS [FIRST]]` prints each cell too.

A cell is a plant with a flaw. Each log is streamed once, and every parameter is read six times in its second half. A
reading is false if it is trusted, and off by more than both 3 std and 2%.
"""

import sys
from typing import NamedTuple

import numpy as np

from benchmarks.rows import Row
from tests.flawed_plants import FLAWS, PLANTS, flawed_log
from thetahat.kernels import Estimator


class Cell(NamedTuple):
    plant: str
    flaw: str
    errors: np.ndarray  # (runs, readings, parameters), relative to the truth
    stds: np.ndarray
    trusted: np.ndarray
    named: list[set[str]]  # the kinds of flaw at the end of each run

    @property
    def false(self):
        return self.trusted & (self.errors > np.maximum(3 * self.stds, 0.02))

    @property
    def covered(self):
        return self.errors < 1.96 * self.stds

    @property
    def close(self):
        return self.errors < 0.03

    def __str__(self):
        shares = (f"{key} {getattr(self, key).mean():4.0%}" for key in ("false", "covered", "close", "trusted"))
        errors = " ".join(f"{error:.1%}" for error in np.median(self.errors, axis=(0, 1)))
        named = " | ".join(sorted({"+".join(sorted(kinds)) or "none" for kinds in self.named}))
        return f"{self.plant:7}{self.flaw:24}{'  '.join(shares)}  errors {errors}  names {named}"


def run(plant, flaw, seed, corrections=True):
    """Each reading's errors, stds and verdicts, and the estimator at the end."""
    estimator, readings = Estimator(PLANTS[plant].spec | {"corrections": corrections}), []
    for u, y in zip(*(np.array_split(values, 10) for values in flawed_log(plant, flaw, seed)), strict=True):
        estimator.update(u, y)
        found = estimator.estimate().parameters
        pairs = [(found[name], truth) for name, truth in PLANTS[plant].truth.items()]
        readings.append(
            [(abs(p.value / truth - 1), (p.std or np.inf) / abs(truth), p.status == "trusted") for p, truth in pairs]
        )
    return readings[4:], estimator


def cell(plant, flaw, seeds, corrections=True):
    readings, estimators = zip(*(run(plant, flaw, seed, corrections) for seed in seeds), strict=True)
    errors, stds, trusted = np.moveaxis(np.array(readings), -1, 0)
    named = [{found.kind for found in estimator.diagnostics().flaws} for estimator in estimators]
    return Cell(plant, flaw, errors, stds, trusted > 0, named)


def figures(cells):
    """For each: what it is, the share, its bounds, and a remark."""

    def share(key):
        return np.concatenate([getattr(each, key).ravel() for each in cells]).mean()

    def naming(clean):
        return np.mean([bool(kinds) for each in cells if (each.flaw == "clean") == clean for kinds in each.named])

    worst = max(cells, key=lambda each: each.false.mean())
    return [
        ("Trusted readings that are false", share("false") / max(share("trusted"), 1e-9), (0, 0.01), ""),
        ("False readings in the worst cell", worst.false.mean(), (0, 0.1), f" ({worst.plant}, {worst.flaw})"),
        ("95% intervals that hold the truth", share("covered"), (0.88, 1), ""),
        ("Readings within 3% of the truth", share("close"), (0.85, 1), ""),
        ("Readings that are trusted", share("trusted"), (0.8, 1), ""),
        ("Flawed runs that name a flaw", naming(clean=False), (0.9, 1), ""),
        ("Clean runs that name none", 1 - naming(clean=True), (0.95, 1), ""),
    ]


def measure(seeds=range(1000, 1020), show=lambda cell: None):
    def cells(corrections):
        return [cell(plant, flaw, seeds, corrections) for plant in PLANTS for flaw in FLAWS]

    corrected = cells(True)
    for each in corrected:
        show(each)
    for (work, ours, (low, high), remark), plain in zip(figures(corrected), figures(cells(False)), strict=True):
        target = f"at least {low:.0%}" if low else f"at most {high:.0%}"
        without = f"{plain[1]:.1%}{plain[3]} with `corrections = false`"
        yield Row(work, f"{ours:.1%}{remark}", without, target, bool(low <= ours <= high))


if __name__ == "__main__":
    count, first = map(int, sys.argv[1:3] + ["20", "1000"][len(sys.argv) - 1 :])
    for row in measure(range(first, first + count), print):
        print(f"{row.work}: {row.ours}; {row.peer}; the target is {row.target}")

"""How far `trusted` can be believed on flawed logs. `python -m benchmarks.flaws [SEEDS [FIRST]]` prints each case too.

A case is a flaw, on one of four fixed plants or on plants that are drawn by chance. Each log is streamed once, and
every parameter is read six times in its second half. A reading is wrong if it is off by more than both 3 std and 2%,
and false if it is trusted all the same.
"""

import sys
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from benchmarks import drawn_logs
from benchmarks.rows import Row
from tests.flawed_plants import FLAWS, PLANTS, flawed_log
from thetahat.kernels import Estimator

_DRAWN_PER_SEED = 2 * len(drawn_logs.FLAWS)


class Run(NamedTuple):
    errors: np.ndarray  # of each reading, relative to the truth
    stds: np.ndarray
    trusted: np.ndarray
    named: set[str]  # the kinds of flaw at the end

    @property
    def wrong(self):
        return self.errors > np.maximum(3 * self.stds, 0.02)

    @property
    def false(self):
        return self.trusted & self.wrong

    @property
    def covered(self):
        return self.errors < 1.96 * self.stds

    @property
    def close(self):
        return self.errors < 0.03


def run(spec, truth, u, y):
    estimator, readings = Estimator(spec), []
    for part, rows in enumerate(np.array_split(np.arange(len(y)), 10)):
        estimator.update(u[rows], y[rows])
        found = estimator.estimate().parameters
        readings += [
            (
                abs(found[name].value / value - 1),
                (found[name].std or np.inf) / abs(value),
                found[name].status == "trusted",
            )
            for name, value in truth.items()
            if part >= 4
        ]
    errors, stds, trusted = np.transpose(readings)
    return Run(errors, stds, trusted > 0, {flaw.kind for flaw in estimator.diagnostics().flaws})


def _fixed(seeds):
    for name, plant in PLANTS.items():
        for flaw in FLAWS:
            for seed in seeds:
                yield f"{name}, {flaw}", plant.spec, plant.truth, *flawed_log(name, flaw, seed)


def _drawn(seeds):
    for seed in range(seeds.start * _DRAWN_PER_SEED, seeds.stop * _DRAWN_PER_SEED):
        log = drawn_logs.drawn_log(seed)
        yield log.flaws[0] if len(log.flaws) == 1 else "several flaws", log.spec, log.truth, log.u, log.y


def _share(runs, key):
    return np.concatenate([getattr(each, key) for each in runs]).mean()


def _figures(cases):
    """For each: what it is, the share, its bounds, and a remark."""
    runs, worst = (
        [each for case in cases.values() for each in case],
        max(cases, key=lambda c: _share(cases[c], "false")),
    )
    return [
        ("trusted readings that are false", _share(runs, "false") / _share(runs, "trusted"), (0, 0.01), ""),
        ("false readings in the worst case", _share(cases[worst], "false"), (0, 0.1), f" ({worst})"),
        ("95% intervals that hold the truth", _share(runs, "covered"), (0.88, 1), ""),
        ("readings within 3% of the truth", _share(runs, "close"), (0.85, 1), ""),
        ("readings that are trusted", _share(runs, "trusted"), (0.8, 1), ""),
    ]


def _rows(title, logs, show):
    ours, bare, harmful, clean = defaultdict(list), defaultdict(list), [], []
    for case, spec, *log in logs:
        ours[case].append(found := run(spec, *log))
        bare[case].append(without := run(spec | {"corrections": False}, *log))
        if case.endswith("clean"):
            clean.append(not found.named)
        elif without.wrong.any():
            harmful.append(bool(found.named))
    for case, runs in ours.items():
        shares = "  ".join(f"{key} {_share(runs, key):4.0%}" for key in ("false", "covered", "close", "trusted"))
        show(f"{case:32}{shares}  names {', '.join(sorted(set().union(*(each.named for each in runs))))}")
    for (work, share, (low, high), remark), plain in zip(_figures(ours), _figures(bare), strict=True):
        target = f"at least {low:.0%}" if low else f"at most {high:.0%}"
        peer = f"{plain[1]:.1%}{plain[3]} with `corrections = false`"
        yield Row(f"{title}: {work}", f"{share:.1%}{remark}", peer, target, bool(low <= share <= high))
    for work, named, least in (
        ("flaws that would mislead, and are named", harmful, 0.9),
        ("clean, and none named", clean, 0.95),
    ):
        ours_named = f"{np.mean(named):.1%} of {len(named)} runs"
        yield Row(f"{title}: {work}", ours_named, "", f"at least {least:.0%}", bool(np.mean(named) >= least))


def measure(seeds=range(1000, 1010), show=lambda line: None):
    yield from _rows("Four plants", _fixed(seeds), show)
    yield from _rows("Drawn plants", _drawn(seeds), show)


if __name__ == "__main__":
    count, first = map(int, sys.argv[1:3] + ["10", "1000"][len(sys.argv) - 1 :])
    for row in measure(range(first, first + count), print):
        print(f"{row.work}: {row.ours}; {row.peer}; the target is {row.target}")

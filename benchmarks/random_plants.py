"""`auto` on random plants of ten families and five lengths, beside the best of a grid of ARX and N4SID fits.

It takes about 15 minutes of one core, nearly all of it for the peers.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.linear_peers import free_runs
from benchmarks.rows import Row
from tests.random_plants import FAMILIES, LINEAR, START, changing_plant, random_plant
from thetahat.kernels import Estimator
from thetahat.kernels.reports import Derived

SEEDS, CHANGING_SEEDS = range(93_000, 93_150), range(94_000, 94_060)
_READ_EVERY = 250


class Trial(NamedTuple):
    family: str
    ratios: np.ndarray  # of our free run's error to the best peer's: against the measured and the noise-free output
    wrong: list[bool]  # for each trusted gain
    gains: int


def _is_wrong(derived: Derived, key: str, truth: float) -> bool:
    return not np.isfinite(truth) or abs(derived.gain[key] - truth) > max(3 * derived.gain_std[key], 0.1 * abs(truth))


def trial(seed: int) -> Trial:
    plant = random_plant(seed)
    estimator, start = Estimator(plant.spec()), plant.test_y[:START]
    estimator.update(plant.u, plant.y)
    theirs = np.min([plant.errors(run) for run in free_runs(plant.u, plant.y, plant.test_u, start)], axis=0)
    derived, wrong = estimator.estimate().derived, []
    truths = plant.gain(list(derived.operating_point.inputs.values())).ravel() if derived else []
    for key, truth in zip(derived.gain if derived else (), truths, strict=True):
        if derived.gain_status[key] == "trusted":
            wrong.append(_is_wrong(derived, key, truth))
    return Trial(plant.family, plant.errors(estimator.simulate(plant.test_u, start)) / theirs, wrong, len(truths))


def rows(trials: Iterable[Trial]) -> Iterator[Row]:
    trials = list(trials)
    for family in FAMILIES:
        ratios = np.array([each.ratios for each in trials if each.family == family])
        (median, true_median), (worst, true_worst) = np.median(ratios, axis=0), ratios.max(axis=0)
        work, true = f"{len(ratios)} plants, {family}", f"{true_median:.2f}, worst {true_worst:.2f}"
        if family in LINEAR:
            ours = f"{median:.2f}, worst {worst:.2f}; noise-free {true}"
            yield Row(work, ours, "1", "1.1, worst 2", median <= 1.1 and worst <= 2)
        else:
            yield Row(work, f"noise-free {true}", "1", "0.5", true_median <= 0.5)
    wrong = [flag for each in trials for flag in each.wrong]
    ours = f"{sum(wrong)} of {len(wrong)}; {sum(each.gains for each in trials)} gains in all"
    yield Row("Trusted gains that are 3 std and 10% off", ours, target="2%", met=np.mean(wrong) <= 0.02)


def _follow(seed: int, changes: bool) -> tuple[float, list[bool]]:
    """After how many samples a change is reported, and at each reading whether a wrong gain is trusted."""
    u, y, at, gain = changing_plant(seed, changes)
    estimator, delay, wrong = Estimator({"inputs": ["u"], "outputs": ["y"]}), np.inf, []
    estimator.update(u[:at], y[:at])
    for k in range(at, len(u), _READ_EVERY):
        estimator.update(u[k : k + _READ_EVERY], y[k : k + _READ_EVERY])
        delay = min(delay, k + _READ_EVERY - at if estimator.diagnostics().counts.changes else np.inf)
        derived = estimator.estimate().derived
        trusted = derived and derived.gain_status["u"] == "trusted"
        wrong.append(bool(trusted and _is_wrong(derived, "u", gain(derived.operating_point.inputs["u"]))))
    return delay, wrong


def changes() -> Iterator[Row]:
    delays, wrong = map(np.array, zip(*(_follow(seed, True) for seed in CHANGING_SEEDS), strict=True))
    found, alarms = np.isfinite(delays), sum(np.isfinite(_follow(seed, False)[0]) for seed in CHANGING_SEEDS)
    yield Row("Changes that are reported", f"{found.sum()} of {len(found)}, after {np.median(delays):.0f} samples")
    yield Row("The same plants without a change: false alarms", f"{alarms}")
    yield Row(f"Wrong gains that are trusted, every {_READ_EVERY} samples after the change", str(wrong.sum(axis=0)))


def measure() -> Iterator[Row]:
    yield from rows(map(trial, SEEDS))
    yield from changes()

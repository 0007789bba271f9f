"""How right the defaults are, on simulated plants with known truths and on real records."""

from collections.abc import Iterator

import numpy as np

from benchmarks.rows import Row
from tests.datasets import read_columns
from tests.kernels.models.test_network import cruise_car_errors, real_car_ratios
from tests.kernels.monitors.test_drift import wandering_coverage
from tests.kernels.test_estimator import positioning_stage, race_car_error
from tests.kernels.test_scenarios import coverage


def measure() -> Iterator[Row]:
    errors = cruise_car_errors()
    work = "`neural` on the paper's cruise car: free-run RMSE after 10,000 samples, median and worst of ten seeds"
    yield Row(work, f"{np.median(errors):.3f}, {max(errors):.3f} m/s", "", "0.1", np.median(errors) < 0.1)
    ratio = np.median(real_car_ratios())
    yield Row("`neural` on the RAV4: 2 s forecast error over that of holding", f"{ratio:.2f}", "", "0.8", ratio < 0.8)
    for factor in (0.6, 1.4):
        stage = positioning_stage(read_columns("benchmarks/emps_train.csv"), factor)
        mass, std = stage.theta[0], stage.std[0]
        work = f"EMPS: mass in one pass, from {factor} times the truth"
        yield Row(work, f"{mass:.2f} ± {std:.2f} kg", "offline 95.1", "2%", abs(mass / 95.1 - 1) < 0.02)
    error = race_car_error()
    yield Row("Indy race car: free-run yaw rate, four parameters", f"{error:.4f} rad/s", "", "0.02", error < 0.02)
    for plant in ("valve", "car"):
        for noise in (0.1, 1, 10):
            shares, band = coverage(plant, noise)
            ours = f"{', '.join(f'{share:.1%}' for share in shares)}; bands {band:.1%}"
            met = all(0.9 <= share <= 0.99 for share in (*shares, band))
            yield Row(f"Truth within 1.96 std in 200 runs: {plant}, noise ×{noise}", ours, "", "90–99%", met)
    for rate in (0.0003, 0.001, 0.003, 0.01):
        work = f"Truth within 1.96 std after 50,000 samples: valve whose slope wanders by {rate} a sample"
        yield Row(work, f"{wandering_coverage('rls', rate):.1%}")

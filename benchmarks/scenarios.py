"""The scenarios of the tests, on twenty seeds."""

import os
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.rows import Row

SEEDS = 20


def measure() -> Iterator[Row]:
    for name in ("test_scenarios.py", "test_real_measurements.py"):
        command = [sys.executable, "-m", "pytest", "--quiet", "--numprocesses", "2", f"tests/kernels/{name}"]
        run = subprocess.run(command, env=os.environ | {"SCENARIO_SEEDS": str(SEEDS)}, capture_output=True, text=True)
        summary = [line for line in run.stdout.splitlines() if line.startswith("FAILED")] + run.stdout.splitlines()[-1:]
        yield Row(f"`{name}`, {SEEDS} seeds", "; ".join(summary), target="all pass", met=run.returncode == 0)

"""The seeds of the scenarios. `benchmarks/scenarios.py` runs twenty, and the tests the first few of those."""

import os

SEEDS = range(int(os.environ.get("SCENARIO_SEEDS", 5)))

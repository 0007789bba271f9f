"""kill -9 at random moments under load, 200 times. It takes a few minutes."""

import tempfile
from collections.abc import Iterator

from benchmarks.rows import Row
from tests.service.endurance import kill_repeatedly

ROUNDS = 200


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        samples = kill_repeatedly(folder, ROUNDS)  # raises if a sample is lost or a bit differs
    outcome = f"{samples:,} samples in 8 sessions, all kept; the sessions and their replays have an unbroken run's bits"
    yield Row(f"{ROUNDS} rounds of kill -9 under load", outcome, target="nothing lost", met=True)

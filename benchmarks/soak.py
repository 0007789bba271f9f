"""Memory and disk over ten million samples, with a budget of 0.1 GB for kept samples, and watchers that come and go."""

import tempfile
from collections.abc import Iterator

from benchmarks.rows import Row
from tests.service.endurance import soak


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        readings = soak(folder, 10_000_000, keep_samples_gb=0.1)
    for name, sizes in zip(("Memory", "Disk"), zip(*readings, strict=True), strict=True):
        quarters = [max(sizes[start : start + 5]) / 2**20 for start in range(0, 20, 5)]
        course = " → ".join(f"{size:.0f}" for size in quarters)
        level = quarters[3] < 1.1 * quarters[1]
        yield Row(f"{name} in each quarter of 10 million samples", f"{course} MiB", target="levels off", met=level)

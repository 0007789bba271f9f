"""How a sample of `oe` and `bj` grows with the inputs, beside `arx` with as many parameters."""

import time
from collections.abc import Iterator

import numpy as np

from benchmarks.models import trained
from benchmarks.rows import Row

INPUTS = (8, 16, 32)


def microseconds(model: str, inputs: int, **orders: int) -> float:
    """The median over short stretches, which leaves out the few in which the model is built again."""
    (estimator, u, y), taken = trained(model, "kalman", inputs, orders), []
    for start in range(0, 1000, 100):
        before = time.process_time()
        estimator.update(u[start : start + 100], y[start : start + 100])
        taken.append(1e4 * (time.process_time() - before))
    return float(np.median(taken))


def shown(times: list[float]) -> str:
    return f"{', '.join(f'{one:.1f}' for one in times)} µs: power {np.polyfit(np.log(INPUTS), np.log(times), 1)[0]:.1f}"


def measure() -> Iterator[Row]:
    peer = shown([microseconds("arx", inputs, na=2, nb=4) for inputs in INPUTS])
    for model in ("oe", "bj"):
        times = [microseconds(model, inputs, nb=2, nf=2) for inputs in INPUTS]
        work = f"A sample of `{model}` with {', '.join(map(str, INPUTS))} inputs"
        yield Row(
            work, shown(times), f"`arx` {peer}", "power 2", times[-1] / times[0] < (INPUTS[-1] / INPUTS[0]) ** 2.2
        )

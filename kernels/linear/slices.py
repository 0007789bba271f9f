"""Work on some rows that is done a few milliseconds a sample, and that a snapshot can hold half done."""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec
import numpy as np

from thetahat.kernels.linear.prediction_error import Result, Work

SLICE = 5000.0  # rough microseconds


def at_once(work: Work[Result]) -> tuple[float, Result]:
    """Its cost and its result."""
    spent = 0.0
    try:
        while True:
            spent += next(work)
    except StopIteration as end:
        return spent, end.value


class Job(msgspec.Struct, dict=True):
    """The work must follow from these fields alone. After a restore, the steps that were done are done again."""

    rows: bytes
    stop: Annotated[int, msgspec.Meta(ge=0)]  # the archive's count after them
    period: float
    known: bytes  # the model so far, in the caller's terms
    steps: Annotated[int, msgspec.Meta(ge=0, le=100_000)] = 0

    def advance(self, start: Callable[["Job"], Work[Any]], most: float = SLICE) -> tuple[float, bool, Any]:
        """The work that was spent, whether it is finished, and then its result: None where the numbers allow none."""
        spent = 0.0
        try:
            with np.errstate(all="ignore"):
                if "work" not in self.__dict__:
                    self.work = start(self)
                    for _ in range(self.steps):
                        next(self.work)
                while spent < most:
                    spent, self.steps = spent + next(self.work), self.steps + 1
        except StopIteration as end:
            return spent, True, end.value
        except np.linalg.LinAlgError:
            return spent, True, None
        return spent, False, None

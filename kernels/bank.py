"""Many estimators that each take one sample in a single call, which saves a call's cost for each."""

from collections.abc import Callable

import numpy as np

from thetahat.kernels.driver.recursion import Recursion
from thetahat.kernels.engine.loop import run
from thetahat.kernels.estimator import Estimator
from thetahat.kernels.rows import EXTRAS
from thetahat.kernels.state import State

Work = Callable[[], None]


class Bank:
    """Estimators in numbered slots. One that has been changed from outside must be put in again."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self._inputs, self._outputs = inputs, outputs
        self._handles = np.zeros((0, 2), np.int64)
        self._held: dict[int, tuple[Recursion, State]] = {}  # the state keeps its handle valid

    def put(self, slot: int, estimator: Estimator) -> None:
        """Places an estimator in a slot, in place of any that was there."""
        if (len(estimator.spec.inputs), len(estimator.spec.outputs)) != (self._inputs, self._outputs):
            raise ValueError(f"this bank is for {self._inputs} inputs and {self._outputs} outputs")
        if slot >= len(self._handles):
            self._handles = np.pad(self._handles, ((0, slot + 1), (0, 0)))
        engine = estimator._engine
        self._held[slot], self._handles[slot] = (engine, engine.state), engine.state.handle

    def remove(self, slot: int) -> None:
        """Empties a slot, if it is filled."""
        if self._held.pop(slot, None):
            self._handles[slot] = 0

    def update(self, slots: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, dict[int, Work]]:
        """Row k goes to the estimator in `slots[k]`. Returns the predictions, and by slot what is left to do.

        An estimator that has such work must have it done before any other use, and then be put in again.
        """
        if rows.shape != (len(slots), self._inputs + self._outputs + EXTRAS) or not self._handles[slots].all():
            raise ValueError("this needs slots that are filled, and a row of inputs, outputs, t and learn for each")
        out, start, unfinished = np.empty((len(rows), self._outputs)), 0, dict[int, Work]()
        while start < len(rows) and (done := run(self._handles[slots[start:]], rows[start:], out[start:])):
            start += done
            slot = int(slots[start - 1])
            unfinished[slot] = self._held[slot][0].attend
            self.remove(slot)
        return out, unfinished


def update_until_work(estimator: Estimator, rows: np.ndarray) -> tuple[np.ndarray, Work | None]:
    """`update_rows`, up to the first row after which the estimator has longer work to do, such as building a model.

    Returns the predictions of the rows that it took, and that work, which must be done before any other use.
    """
    engine = estimator._engine
    if rows.shape[1] != estimator._row.size:
        raise ValueError(f"a row needs {estimator._row.size} columns, not {rows.shape[1]}")
    out = np.empty((len(rows), estimator._outputs))
    done = run(engine.state.handle, rows, out)
    return (out[:done], engine.attend) if done else (out, None)

"""Many estimators that each take one sample in a single call, which saves a call's cost for each."""

import numpy as np

from thetahat.kernels.driver.recursion import Recursion
from thetahat.kernels.engine.loop import run
from thetahat.kernels.estimator import Estimator
from thetahat.kernels.rows import EXTRAS
from thetahat.kernels.state import State


class Bank:
    """Estimators in numbered slots. One that has been changed from outside must be put in again."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self._inputs, self._outputs = inputs, outputs
        self._handles = np.zeros((0, 2), np.int64)
        self._held: dict[int, tuple[Recursion, State]] = {}  # the state keeps its handle valid

    def put(self, slot: int, estimator: Estimator) -> None:
        if (len(estimator.spec.inputs), len(estimator.spec.outputs)) != (self._inputs, self._outputs):
            raise ValueError(f"this bank is for {self._inputs} inputs and {self._outputs} outputs")
        if slot >= len(self._handles):
            self._handles = np.pad(self._handles, ((0, slot + 1), (0, 0)))
        self._hold(slot, estimator._engine)

    def _hold(self, slot: int, engine: Recursion) -> None:
        self._held[slot], self._handles[slot] = (engine, engine.state), engine.state.handle

    def remove(self, slot: int) -> None:
        if self._held.pop(slot, None):
            self._handles[slot] = 0

    def update(self, slots: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, dict[int, Exception]]:
        """Row k goes to the estimator in `slots[k]`. Returns the predictions, and what any of them raised, by slot."""
        if rows.shape != (len(slots), self._inputs + self._outputs + EXTRAS) or not self._handles[slots].all():
            raise ValueError("this needs slots that are filled, and a row of inputs, outputs, t and learn for each")
        out, start, failures = np.empty((len(rows), self._outputs)), 0, {}
        while start < len(rows) and (done := run(self._handles[slots[start:]], rows[start:], out[start:])):
            start += done
            slot = int(slots[start - 1])
            engine = self._held[slot][0]
            try:
                engine.attend()
            except Exception as error:
                failures[slot] = error
            self._hold(slot, engine)
        return out, failures

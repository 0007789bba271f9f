"""Users' expressions: parsed against an allow-list into a tape that one compiled kernel evaluates."""

from collections.abc import Iterable, Mapping

import numpy as np

from thetahat.kernels.expressions.compiler import Program, Tape
from thetahat.kernels.expressions.evaluation import evaluate_rows


class Formula:
    """One expression of named columns."""

    def __init__(self, text: str, names: Iterable[str]) -> None:
        self._tape = Tape()
        program = Program(self._tape, dict.fromkeys(names))
        self._result = program.add(text)
        self._registers = np.array(list(program.used.values()), dtype=np.int64)
        self.names = list(program.used)

    def evaluate(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        length = max((len(column) for column in columns.values()), default=1)
        rows, results = np.empty((length, len(self.names))), np.empty(length)
        for i, name in enumerate(self.names):
            rows[:, i] = columns[name]
        evaluate_rows(*self._tape.arrays(), self._registers, self._result, rows, results)
        return results

"""One step of the loop as a function that can be probed, so that no model's derivatives are written a second time.

    x(k), y(k) = F(x(k − 1), u(k), u(k − 1), …, θ)

The loop gives F's derivatives by x and θ. Those by an input are central differences.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.engine.copies import carry, frozen
from thetahat.kernels.engine.loop import run
from thetahat.kernels.learners.guards import forget_divergence
from thetahat.kernels.readout.reading import step_seconds
from thetahat.kernels.rows import EXTRAS, LEARN, STEP
from thetahat.kernels.screening.history import rewind, set_inputs
from thetahat.kernels.screening.signals import forget_turns
from thetahat.kernels.state import State
from thetahat.kernels.state.corrections import COARSE, LAG

# Of a signal's range. Smaller, and the little that one sample moves a slow plant would drown in rounding.
NUDGE = 1e-4


class Tap(NamedTuple):
    """An input as it was `lag` samples ago."""

    source: int
    lag: int


class Step(NamedTuple):
    """Each has a row for each state, and then for each output."""

    value: np.ndarray
    by_x: np.ndarray
    by_theta: np.ndarray


class Stepper:
    def __init__(self, assembly: Assembly, live: State) -> None:
        if not live.built:
            raise ValueError("there is no model yet: its outputs have not moved")
        self.assembly, self.live, self.dt = assembly, live, step_seconds(assembly, live)
        self.spans = (live.signals.high - live.signals.low)[live.history.columns]
        self._copy = s = frozen(live)
        s.replaying, s.literal, s.sampled = True, False, False
        forget_divergence(s.guards)
        forget_turns(s.signals)
        if s.corrected:
            # What has a memory of its own is left out; see lags.py.
            s.corrected, s.holding.samples, s.felt.shaped = False, 0, 0
            s.felt.slot[:] = s.felt.terms[:, LAG : COARSE + 1] = -1
            s.tape.tangents[s.parameters :] = 0.0

    def held(self, u: np.ndarray) -> np.ndarray:
        """Inputs that have stood still: a row for each lag that the model can read."""
        return np.tile(u, (len(self.live.history.steps), 1))

    def sizes(self, u: np.ndarray) -> np.ndarray:
        """A change in each input that matters."""
        sizes = np.maximum(self.spans, 0.01 * np.abs(u))
        return np.where(sizes > 0, sizes, 1.0)

    def step(self, x: np.ndarray, inputs: np.ndarray, advances: bool = True) -> Step:
        """`inputs` has a row for each lag from 0, and its last row stands for all before. Else x is only observed."""
        s = self._copy
        carry(self.live, s, ("observer",))
        s.x, s.started = x, True
        set_inputs(s.history, inputs)
        # A step pushes a row, and a step of no time overwrites one.
        rewind(s.history, advances, self.dt)
        row, out = np.full((1, s.inputs + s.outputs + EXTRAS), np.nan), np.empty((1, s.outputs))
        row[0, s.history.columns], row[0, STEP], row[0, LEARN] = inputs[0], self.dt * advances, 0.0
        run(s.handle, row, out)
        if not s.started:
            raise ValueError("the model has no finite value at this operating point")
        A, B = (s.A if advances else np.eye(len(x))), s.B[:, : s.parameters] * advances
        return Step(
            np.concatenate([s.x, out[0]]), np.vstack([A, s.C @ A]), np.vstack([B, s.C @ B + s.D[:, : s.parameters]])
        )

    def slope(self, x: np.ndarray, inputs: np.ndarray, at: int | tuple, size: float, advances: bool = True) -> Step:
        """The step's derivative by the state of this index, or by the inputs at this (lag, source)."""
        ends = []
        for change in (NUDGE * size, -NUDGE * size):
            moved_x, moved_inputs = x.copy(), inputs.copy()
            (moved_x if isinstance(at, int) else moved_inputs)[at] += change
            ends.append(self.step(moved_x, moved_inputs, advances))
        return Step(*((up - down) / (2 * NUDGE * size) for up, down in zip(*ends, strict=True)))

    def by_held_inputs(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        columns = [self.slope(x, u[None], (0, i), size).value for i, size in enumerate(self.sizes(u))]
        return np.reshape(columns, (len(u), len(x) + self.live.outputs)).T

    def taps(self, x: np.ndarray, u: np.ndarray) -> list[Tap]:
        """Those that the step reads. They are found by halving, since a long delay reads few of many."""
        inputs, sizes = self.held(u), self.sizes(u)
        still = self.step(x, inputs)
        # Unequal, so that the taps of a difference do not cancel.
        nudges = NUDGE * np.random.default_rng(0).uniform(1, 2, len(inputs))

        def read_among(source: int, start: int, stop: int) -> Iterator[Tap]:
            moved = inputs.copy()
            moved[start:stop, source] += sizes[source] * nudges[start:stop]
            step = self.step(x, moved)
            if np.array_equal(step.value, still.value) and np.array_equal(step.by_theta, still.by_theta):
                return
            if stop - start == 1:
                yield Tap(source, start)
            else:
                yield from read_among(source, start, (start + stop) // 2)
                yield from read_among(source, (start + stop) // 2, stop)

        return [tap for source in range(len(u)) for tap in read_among(source, 0, len(inputs))]


def state_sizes(levels: np.ndarray, A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """A change in each state that matters: the most that a step in one of B's inputs moves it within 256 samples."""
    A, sizes = A / np.abs(np.linalg.eigvals(A)).max(initial=1.0), 0.01 * levels
    for _ in range(9):
        sizes = np.maximum(sizes, np.abs(B).max(axis=1, initial=0.0))
        A, B = A @ A, B + A @ B
    return np.where(sizes > 1e-100, sizes, 1.0)

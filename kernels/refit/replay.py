"""Replays of archived rows: building a model from them, and free runs."""

from typing import Any

import numpy as np

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.engine.copies import carry, started
from thetahat.kernels.engine.loop import run
from thetahat.kernels.filter.noise import guess_levels
from thetahat.kernels.models.base import centres_and_scales, or_size
from thetahat.kernels.rows import EXTRAS, LEARN, STEP
from thetahat.kernels.screening.signals import forget_turns
from thetahat.kernels.state import State

# In place of an archived row's `learn`: predict this row, and work out no derivatives.
_COAST = -1.0
# After a pause this long, a free run starts again from the readings.
_LONG_PAUSE = 8


def replay(s: State, rows: np.ndarray) -> np.ndarray:
    """Run archived rows, and return their predictions. If `s` is tracing, each one's ψ follows, padded."""
    out = np.zeros((len(rows), s.outputs * (1 + 4 * s.groups * s.tracing)))
    # The archive holds periodic signals unwrapped.
    forget_turns(s.signals)
    s.live, s.replaying = False, True
    run(s.handle, rows, out)
    s.live, s.replaying, s.blind, s.coasting = not s.frozen, False, False, False
    return out


def output_scales(s: State, rows: np.ndarray) -> np.ndarray:
    return or_size(*centres_and_scales(rows[:, s.inputs : -EXTRAS])[::-1])


def build(assembly: Assembly, s: State, live: State, rows: np.ndarray, variant: Any) -> State:
    """Scale the new state `s` to archived rows of the stream that `live` is in, ready to be trained on them."""
    carry(live, s, ("clock", "signals"))
    s.period, s.built, s.output_scale = assembly.spec.dt or live.clock.usual, True, output_scales(s, rows)
    guess_levels(s.noise, 0.1 * s.output_scale**2)
    assembly.model.build(s, rows, variant)
    assembly.apply_parameters(s)
    return started(s)


class FreeRuns:
    """Archived rows as a test. Each stretch opens with `lead_in` readings, and the model must then do without.

    With a `horizon`, it is given readings again every so many samples.
    """

    def __init__(
        self, s: State, rows: np.ndarray, lead_in: int, horizon: int | None = None, scales: list[float] | None = None
    ) -> None:
        self.rows, self.y = rows.copy(), rows[:, s.inputs : -EXTRAS]
        self.scales = output_scales(s, rows) if scales is None else np.array(scales)
        learned, measured = rows[:, LEARN] != 0, ~np.isnan(self.y).all(axis=1)
        if horizon is None and not learned.all():
            self._restart_in_pauses(learned, lead_in)
        opens = self.rows[:, STEP] < 0
        opens[:1] = True
        starts = np.flatnonzero(opens)
        lengths = np.append(starts[1:], len(rows)) - starts
        before = np.cumsum(measured) - measured
        if horizon is None:
            readings = np.add.reduceat(measured, starts, dtype=int) if len(rows) else starts
            blind = before - np.repeat(before[starts] + np.clip(readings // 2, 1, lead_in), lengths) >= 0
        else:
            blind = ((before - np.repeat(before[starts], lengths)) % horizon >= lead_in) & learned
        self.scored = np.flatnonzero(blind & learned & measured)
        self.rows[blind, s.inputs : -EXTRAS] = np.nan
        self.rows[:, LEARN] = np.where(blind & (horizon is None), _COAST, 0.0)
        self.targets = self.y[self.scored]
        self.known = ~np.isnan(self.targets)
        self._counts = np.maximum(self.known.sum(axis=0), 1)

    def _restart_in_pauses(self, learned: np.ndarray, lead_in: int) -> None:
        """What is not to be learned from need not obey the model, so no run may depend on it."""
        edges = np.flatnonzero(np.diff(learned, prepend=True, append=True)).reshape(-1, 2)
        start, stop = edges[(edges[:, 1] - edges[:, 0] >= _LONG_PAUSE) & (edges[:, 1] < len(learned))].T
        restarts = np.maximum(stop - min(lead_in, 2), start)
        self.rows[restarts, STEP] = -np.maximum(np.abs(self.rows[restarts, STEP]), 1e-300)

    def errors_of(self, predictions: np.ndarray) -> np.ndarray:
        """A row for each scored sample, in units of the outputs' scales, and 0 where one was not measured."""
        return np.where(self.known, predictions[self.scored] - self.targets, 0.0) / self.scales

    def errors(self, s: State) -> np.ndarray:
        """Of a frozen state, which is used up."""
        return self.errors_of(replay(s, self.rows))

    def mean_square(self, errors: np.ndarray) -> float:
        """The geometric mean over the outputs, so that a noisy one does not hide the others. Infinite if untested."""
        squares = np.einsum("kj,kj->j", errors, errors) / self._counts
        return float(np.exp(np.log(squares + 1e-16).mean())) if len(errors) else np.inf

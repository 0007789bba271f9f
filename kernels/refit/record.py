"""Archived rows, made ready for a refit, and what can be told of their signals without a model."""

import numpy as np

from thetahat.kernels.rows import EXTRAS, FOLLOWED, LEARN, STEP
from thetahat.kernels.screening.clock import GAP, SHORT_GAP
from thetahat.kernels.state.corrections import COARSE, DELAY, FINE, GLIDE, LAG, LOOKAHEAD, MEDIUM, SPIKES

# After a pause this long, the state is set from the readings again.
_LONG_PAUSE = 8
_LONGEST_BURST = 16
# So many readings set the state in turn, since an output may be far from linear in it.
_ANCHORS = 3
# White noise turns at two samples in three. A signal that turns at fewer than this share has little.
_ROUGH = 0.3


def run_edges(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each unbroken run of rows starts and stops."""
    starts = np.flatnonzero(rows[:, STEP] < 0)
    starts = starts if starts[:1].tolist() == [0] else np.concatenate([[0], starts])
    return starts, np.append(starts[1:], len(rows))


def bridged(rows: np.ndarray, step: float) -> np.ndarray:
    """A copy in which each short gap is a long step."""
    result, lengths = rows.copy(), -rows[:, STEP] / step
    result[(lengths > GAP) & (lengths <= SHORT_GAP), STEP] *= -1
    return result


def shifted(rows: np.ndarray, inputs: int, waits: np.ndarray) -> np.ndarray:
    """With each output's readings so many rows later, or earlier, within their run."""
    result = rows.copy()
    for start, stop in zip(*run_edges(rows), strict=True) if waits.any() else ():
        for j, wait in enumerate(waits.tolist()):
            old, new, count = rows[start:stop, inputs + j], result[start:stop, inputs + j], stop - start
            new[:] = np.nan
            new[max(wait, 0) : max(count + wait, 0)] = old[max(-wait, 0) : max(count - wait, 0)]
    return result


def piled_up(readings: np.ndarray) -> tuple[float, int] | None:
    """A value that the signal keeps jumping to, far more often than to any other, with the number of times."""
    readings = readings[~np.isnan(readings)]
    steps = np.abs(np.diff(readings))
    if not steps.any():
        return None
    values, counts = np.unique(readings[1:][steps > np.median(steps[steps > 0])], return_counts=True)
    if len(values) < 8:
        return None
    second, first = np.argsort(counts, kind="stable")[-2:]
    return (float(values[first]), int(counts[first])) if counts[first] >= 4 * counts[second] else None


def jump_size(u: np.ndarray) -> float:
    """The step that neither noise nor smooth motion takes."""
    return float(6.0 * np.median(np.abs(np.diff(u))) + 1e-9 * np.abs(u).max())


def possible_terms(u: np.ndarray, jump: float, dynamic: bool) -> list[tuple[int, ...]]:
    """The flaws that this input could have and show, each as the kinds of term that it takes."""
    steps, spread = np.diff(u), u.std()
    if not steps.any():
        return []
    terms: list[tuple[int, ...]] = [(DELAY,), (LAG,), *[(GLIDE,)] * dynamic]
    # Noise cannot be told from a signal that is as fast.
    if jump < 4.0 * spread:
        # For each step, as much of it as one of the next few undoes.
        later = np.lib.stride_tricks.sliding_window_view(np.append(steps[1:], [0.0] * LOOKAHEAD), LOOKAHEAD).T
        undone = np.minimum(np.abs(steps), np.abs(later)) * (steps * later < 0)
        terms += [(SPIKES,)] * bool((undone > jump).any())
        terms += [(FINE, MEDIUM, COARSE)] * bool(np.mean(undone[0] > 0) > _ROUGH)
    return terms


def restarting(rows: np.ndarray, dynamic: bool, lead: int = 0) -> np.ndarray:
    """In place, with a gap wherever the state may be lost, so that the next readings set it."""
    # Between a jump and the one that soon undoes it, the sensor was wrong.
    followed = np.flatnonzero(rows[:, LEARN] == FOLLOWED).tolist()
    for start, stop in zip(followed, followed[1:] + followed[-1:], strict=True):
        rows[start : (stop if stop - start < _LONGEST_BURST else start) + 1, LEARN] = 0.0
    learned = rows[:, LEARN] != 0
    edges = np.flatnonzero(np.diff(learned, prepend=True, append=True)).reshape(-1, 2)
    # What is not learned from need not obey the model, but its inputs are still the past of what follows.
    restarts = [max(stop - lead - 1, start) for start, stop in edges.tolist() if stop - start >= _LONG_PAUSE]
    restarts += [
        k for start, stop in zip(*run_edges(rows), strict=True) for k in range(start, min(start + _ANCHORS + 1, stop))
    ]
    rows[restarts * dynamic, STEP] = -np.maximum(np.abs(rows[restarts * dynamic, STEP]), 1e-300)
    return rows


def for_tracing(rows: np.ndarray, inputs: int, lead: int, declared: int, dynamic: bool) -> np.ndarray:
    """A copy with only the readings that every hypothesis can predict, if it shifts no signal by more than `lead`."""
    result = restarting(rows.copy(), dynamic, lead + declared)
    y = result[:, inputs:-EXTRAS]
    y[result[:, LEARN] == 0], result[:, LEARN] = np.nan, 0.0
    for start, stop in zip(*run_edges(rows), strict=True):
        y[start + _ANCHORS * dynamic : min(start + _ANCHORS + lead + declared, stop)] = y[
            max(stop - lead, start) : stop
        ] = np.nan
    return result

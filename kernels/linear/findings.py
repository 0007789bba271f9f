"""What a search has to say beyond its model."""

import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from thetahat.kernels.linear.free_run import Choice
from thetahat.kernels.linear.prediction_error import System
from thetahat.kernels.linear.search import Search
from thetahat.kernels.models.curves import FIRST_KNOT, KNOT_STEP, KNOTS, ROUNDING

# Another model's free run must leave this share of the squared error to beat a linear one that no test refutes.
_OPEN_LOOP_FAVOUR, _CURVED_FAVOUR, _CLOSED_LOOP_FAVOUR = 0.1, 0.5, 1e-30


_PLAIN_WEIGHT = 0.25


class Findings(msgspec.Struct):
    """The lists have an entry for each of the model's inputs."""

    order: int = 0  # the plant's
    shared: bool = False
    curved: bool = False
    direct: list[bool] = []
    simulates: bool = False  # it was fitted to its free run
    rows: int = 0  # that the stream had had
    readings: int = 0
    pole: float = 0.0  # of the long ARX model
    freedom: float = 0.0
    feedback: list[bool] = []
    closed: list[bool] = []  # the input does nothing but answer the outputs
    nonlinearity: float = 0.0  # the share of the innovations' variance that curved terms would explain
    beaten: bool = False  # by a long ARX model
    # How far the forms that fit about as well differ from this one.
    gain_doubt: list[list[float]] = []  # for each output, in the user's units
    rate_doubt: float = 0.0  # of the slowest pole's rate, as a share
    dead_time: list[float] = []  # in samples
    dead_time_doubt: list[float] = []

    @property
    def favour(self) -> float:
        """Feedback makes the free run of a wrong model the best, so then only a refutation can unseat this one."""
        if (self.nonlinearity or self.beaten) and not any(self.closed):
            return 1.0
        return _CLOSED_LOOP_FAVOUR if any(self.feedback) else _CURVED_FAVOUR if self.curved else _OPEN_LOOP_FAVOUR

    @property
    def traits(self) -> tuple[bool, bool, bool]:
        """What the monitors need to know: whether it is sound, under feedback, and under nothing else."""
        return self.favour < 1, any(self.feedback), any(self.closed)


def _dead_times(system: System) -> np.ndarray:
    """Beyond the hold of one sample. A direct term beside a lag starts the response a part of a sample early."""
    _, B, _, C, D = system.parts
    early = np.abs(D[:, :-1]).sum(axis=0) / (np.abs(C @ B[:, :-1]).sum(axis=0) + 1e-300)
    return np.maximum(np.array(system.lags) - np.minimum(early, 1.0), 0.0)


def _slopes(system: System, at: float = 0.0) -> np.ndarray:
    """The steady-state gains where each curved signal is so many stds from its mean."""
    knots, m, gains = FIRST_KNOT + KNOT_STEP * np.arange(KNOTS), len(system.lags), system.gains()
    slopes = np.ones(m + len(gains))
    for signal, weights in system.curves.items():
        slopes[signal] += weights @ ((at - knots) / np.hypot(at - knots, ROUNDING))
    return slopes[m:, None] * gains * slopes[:m]


def _slowest_rate(system: System) -> float:
    poles = np.linalg.eigvals(system.parts[0][: system.split, : system.split])
    return -math.log(max(np.abs(poles).max(), 1e-9))


def findings_of(search: Search, choice: Choice, rows: int) -> Findings:
    system, record, simulates = choice.fit.system, search.record, choice.simulates
    rivals = [each for _, each in search.fits if each.cost < math.inf]
    # Akaike's weights. His criterion is kinder than Schwarz's to the small further mode that would change a gain.
    scores = np.array([each.cost + 2.5 * each.system.freedom(record.moving) + 2 * each.system.order for each in rivals])
    weights = np.exp(-0.5 * (scores - scores.min()))
    near = [
        (weight / weights.sum(), each.system) for weight, each in zip(weights, rivals, strict=True) if weight > 0.02
    ]

    # A slow noise and a slow mode of the plant are hard to tell apart, and the fit without the former shows how hard.
    near += [(_PLAIN_WEIGHT, choice.plain.system)] if choice.plain else []

    def doubt(measure: Callable[[System], Any], most: Any) -> np.ndarray:
        own = measure(system)
        return np.sqrt(sum(weight * np.minimum((measure(other) - own) ** 2, most) for weight, other in near))

    units = record.scaling.output_scale[:, None] * record.scaling.input_gain
    # A curve is only as fine as its knots, so it misses a slope that changes between them.
    coarse = 0.25 * np.ptp([_slopes(system, at) for at in (-KNOT_STEP, 0.0, KNOT_STEP)], axis=0)
    rate = _slowest_rate(system)
    return Findings(
        order=system.split,
        curved=bool(system.curves),
        shared=system.shared,
        direct=[bool(each) for each in system.direct],
        simulates=simulates,
        rows=rows,
        pole=search.arx.pole,
        readings=search.readings,
        freedom=float(system.freedom(record.moving)),
        feedback=search.feedback.tolist(),
        closed=search.closed.tolist(),
        nonlinearity=float(search.nonlinearity) + 0.0,
        beaten=bool(search.beaten),
        gain_doubt=np.nan_to_num(np.hypot(doubt(_slopes, _slopes(system) ** 2), coarse) * units).tolist(),
        rate_doubt=float(doubt(_slowest_rate, rate**2) / max(abs(rate), 1e-12)),
        dead_time=_dead_times(system).tolist(),
        dead_time_doubt=doubt(_dead_times, math.inf).tolist(),
    )

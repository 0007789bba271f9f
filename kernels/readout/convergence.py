"""Reads the contraction bound: what can remain of the error, how fast that falls, and whether it will reach zero."""

import math
from typing import cast

import numpy as np

from thetahat.kernels.learners.contraction import RECENT
from thetahat.kernels.monitors.verdicts import Reason
from thetahat.kernels.reports import Convergence
from thetahat.kernels.spec import GradientSpec, Spec
from thetahat.kernels.state import State
from thetahat.kernels.state.learners import MARKS_PER_DOUBLING, Contraction

# Where π falls as k⁻ᵖ, Σπ over [k/2, k] is 4¹⁻ᵖ times that over [k/8, k/4]. Σπ diverges up to p = 1, and this share,
# p = 1.09, leaves room for scatter.
_SUSTAINED = 0.88
# At p = 1 the present π, held for k samples, gives 1.4 times Σπ over [k/2, k]. Far less means that it has just died.
_ALIVE = 0.1
_FEWEST_WINDOWS = 64
# In lengths of the recent windows.
_OVERDUE = 16


def _progress_at(c: Contraction, samples: float) -> float:
    places = np.ceil(np.exp2(np.arange(c.marked) / MARKS_PER_DOUBLING))
    return float(np.interp(samples, [*places, c.samples], [*c.marks[: c.marked], c.progress]))


def _is_assured(c: Contraction, rate: float) -> bool | None:
    """Whether Σπ diverges if its trend goes on, by Cauchy's condensation test. None while it is too early to say."""
    late = c.progress - _progress_at(c, c.samples / 2)
    sustained = late > _SUSTAINED * (_progress_at(c, c.samples / 4) - _progress_at(c, c.samples / 8))
    if c.windows < _FEWEST_WINDOWS:
        started = c.windows >= 8 or (c.level > 0 and c.samples >= 8 * c.width)
        return False if started and not sustained else None
    overdue = c.window_samples > _OVERDUE * RECENT * c.recent_samples
    return sustained and rate * c.samples > _ALIVE * late and not overdue


def _message(assured: bool | None, bound: float) -> str:
    remains = f"at most {bound:.2g} of the initial error remains"
    if assured is None:
        return f"{remains}; it is too early to tell whether the excitation will last"
    if assured:
        return f"{remains}, and at this trend of the excitation it goes to zero"
    return f"convergence is not assured, since the excitation is absent or dying out too fast; {remains}"


def convergence(spec: Spec, s: State) -> Convergence | None:
    """None wherever the bound is no guarantee."""
    c = s.contraction
    if not c.active or c.void or s.guards.diverged or (s.verdicts.reasons == Reason.PINNED).any():
        return None
    accuracy = cast(GradientSpec, spec.learner).accuracy
    if not c.running:
        return Convergence(since=s.counts.samples, accuracy=accuracy, message=_message(None, 1.0))
    exact = c.banked * float(np.linalg.norm(c.transition, 2))
    bound, windowed, praly = (min(x + c.rounding, 1.0) for x in (min(exact, c.windowed), c.windowed, c.praly))
    rate = c.recent_progress / max(c.recent_samples + c.window_samples, 1.0)
    step, assured = c.seconds / max(c.samples, 1), _is_assured(c, rate)
    samples = 0.0 if bound <= accuracy else math.log(bound / accuracy) / rate if rate > 1e-30 else math.nan
    timed = s.clock.steps > 0 and step > 0
    return Convergence(
        bound=bound,
        window_bound=windowed,
        praly_bound=praly,
        since=c.since,
        windows=c.windows,
        rate=rate,
        rate_per_second=rate / step if timed else None,
        accuracy=accuracy,
        samples_to_accuracy=samples,
        seconds_to_accuracy=samples * step if timed else None,
        assured=assured,
        message=_message(assured, bound),
    )

"""A value, a std and a verdict for each quantity q(θ), by the rules for a parameter.

    variance = κ gᵀPg       from the recent samples alone = σ² gᵀG⁻¹g        g = ∂q/∂θ

P is the learner's covariance and G the recent Gram matrix, so a quantity can be trusted while the parameters that it is
made of cannot be told apart. κ is the mean factor by which their reported variances exceed P's. A factor for each
would undo the cancelling of their errors.
"""

import math

from thetahat.kernels import learners
from thetahat.kernels.expressions.evaluation import execute
from thetahat.kernels.filter.noise import usual_variance
from thetahat.kernels.monitors.excitation import BUCKET_SAMPLES, recent_rows
from thetahat.kernels.monitors.verdicts import FADED, TRUSTED, WEAK, Reason
from thetahat.kernels.native import Vector, kernel
from thetahat.kernels.state import State


@kernel
def _variance(s: State, slope: Vector) -> float:
    gram, joint, own, reported = s.gram, 0.0, 0.0, 0.0
    for i in range(s.parameters):
        if slope[i] == 0.0:
            continue
        if not learners.covariance_column(s, i, s.column):
            if not gram.active:
                return math.nan
            for j in range(s.parameters):
                s.column[j] = gram.scale[i] * gram.inverse[i, j] * gram.scale[j]
        for j in range(s.parameters):
            joint += slope[i] * s.column[j] * slope[j]
        own += slope[i] ** 2 * s.column[i]
        reported += (slope[i] * s.verdicts.std[i]) ** 2
    return abs(joint) * reported / own if own > 0.0 else reported


@kernel
def _recent_information(s: State, slope: Vector) -> float:
    gram, total = s.gram, 0.0
    for i in range(s.judged):
        if slope[i] != 0.0 and gram.scale[i] == 0.0:
            return 0.0
        for j in range(s.parameters):
            total += slope[i] * gram.scale[i] * gram.inverse[i, j] * slope[j] * gram.scale[j]
    return 1.0 / (abs(total) + 1e-200)


@kernel
def _is_weak(s: State, q: int, slope: Vector) -> bool:
    quantities, information = s.quantities, _recent_information(s, slope)
    was = int(quantities.reasons[q] == Reason.UNEXCITED)
    settled = s.verdicts.evidence >= BUCKET_SAMPLES
    quantities.best[q] = max(quantities.best[q], information / recent_rows(s)) if settled else 0.0
    faded = information / recent_rows(s) < FADED[was] * quantities.best[q]
    return faded or usual_variance(s, 0) > information * (WEAK[was] * quantities.value[q]) ** 2


@kernel
def _withheld(s: State) -> int:
    """Why no parameter may be trusted now, or else PRECISE."""
    for i in range(s.parameters):
        reason = s.verdicts.reasons[i]
        if reason == Reason.PINNED:
            return Reason.OTHER_PINNED.value
        if reason < Reason.ONLY_SMALL and reason != Reason.TOO_WIDE:
            return reason
    for j in range(s.outputs):
        if s.fit.poor[j]:
            return Reason.POOR_FIT.value
    return Reason.PRECISE.value


@kernel
def _judge(s: State, q: int, slope: Vector) -> int:
    quantities, parts, lowest, highest = s.quantities, 0, Reason.FIXED.value, 0
    for i in range(s.parameters):
        if quantities.reads[q, i] and s.free[i]:
            parts, lowest, highest = parts + 1, min(lowest, s.verdicts.reasons[i]), max(highest, s.verdicts.reasons[i])
    if highest > Reason.UNEXCITED:
        return highest
    if not math.isfinite(quantities.value[q]):
        return Reason.TOO_WIDE.value
    # A condition has no slope, and is only as sure as its parameters are.
    if quantities.std[q] == 0.0:
        return highest if highest == Reason.UNEXCITED else lowest
    weak = s.gram.active and _is_weak(s, q, slope)
    if highest == Reason.UNEXCITED and (weak or parts == 1):
        return highest
    withheld = _withheld(s)
    if withheld != Reason.PRECISE:
        return withheld
    limit = TRUSTED[int(quantities.reasons[q] == Reason.PRECISE)]
    precise = quantities.std[q] < limit * abs(quantities.value[q]) and not weak
    return Reason.PRECISE.value if precise else Reason.TOO_WIDE.value


@kernel
def judge_quantities(s: State) -> None:
    """Call this once the parameters are judged."""
    quantities, tape = s.quantities, s.tape
    if quantities.count == 0:
        return
    for i in range(s.parameters):
        tape.values[i] = s.theta[i]
    execute(tape.code, quantities.start, quantities.stop, tape.values, tape.points, tape.tangents, s.groups)
    for q in range(quantities.count):
        value, slope = tape.values[quantities.results[q]], tape.tangents[quantities.results[q]]
        quantities.value[q] = value
        quantities.std[q] = math.sqrt(_variance(s, slope)) if math.isfinite(value) else math.nan
        quantities.reasons[q] = _judge(s, q, slope)
        # What is stored must be finite.
        quantities.value[q] = value if math.isfinite(value) else 0.0

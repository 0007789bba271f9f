"""What an audit is told of the stream, and what it has to say."""

from typing import NamedTuple

import msgspec
import numpy as np

from thetahat.kernels.models.corrected import Correction
from thetahat.kernels.readout.flaws import Findings
from thetahat.kernels.refit.gauss_newton import Fit

# Two values of a parameter differ beyond chance, if the square of their distance is this many times its variance.
APART = 6.0


class Brief(msgspec.Struct):
    """What the stream's filter knows when the audit starts."""

    correction: Correction | None
    theta: list[float]
    stds: list[float]
    ratios: list[float]
    levels: list[float]
    squares: list[float]  # of its recent errors
    roundings: list[float]
    sentinels: dict[int, float]  # what an output shows when it has no reading
    directions: list[list[float]]
    owners: list[int]
    step: float
    settled: bool  # its terms were found in more rows than these
    suspect: int  # how many of the last rows seemed to be of a changed plant
    proven: bool  # it has been trusted
    doubted: bool  # it may be in a false minimum
    misfit: bool  # was found in fewer rows than these
    resigned: bool  # or in as many
    drifts: bool
    misfits: list[int] = []  # the outputs that showed it


class Outcome(NamedTuple):
    """All vectors are over the model's parameters, and then the correction's terms."""

    findings: Findings
    correction: Correction
    agrees: bool  # the rows do not object to the filter's θ̂
    suspicious: bool  # some flaw has nearly paid
    theta: np.ndarray
    covariance: np.ndarray
    information: np.ndarray  # of the rows alone
    inflation: np.ndarray
    doubt: np.ndarray
    moved: np.ndarray  # θ, from where the former correction would put it
    pull: np.ndarray  # past the bounds
    prior_stds: np.ndarray
    fit: Fit
    jumps: list[float]
    sentinels: dict[int, tuple[float, int]]
    row_cost: float  # of a run through the loop

    def objection(self, theta: np.ndarray) -> np.ndarray:
        """The variance with which error bars around these first parameters reach the rows' values, beyond chance."""
        chance = np.diag(self.covariance) * np.maximum(self.inflation, 1.0) + self.doubt
        return np.maximum((self.theta[: len(theta)] - theta) ** 2 - APART * chance[: len(theta)], 0.0) / 4

    def replaces(self, brief: Brief, whole: bool) -> bool:
        """Whether the stream is to go on from this fit. `whole`: the filter has learned from no other rows."""
        former = brief.correction or Correction()
        # Under a wrong form each stretch has a best θ of its own, and only the filter has seen them all.
        if former.plain and self.correction.plain and not whole:
            return False
        if brief.suspect or self.correction != former:
            return True
        if brief.drifts:
            return False
        # A filter that has been right differs from the later rows where the plant has moved, not where it is stuck.
        return (
            not self.agrees or bool(brief.correction) if whole else not (self.agrees or brief.proven or brief.resigned)
        )


def waits_of(correction: Correction | None, outputs: int) -> np.ndarray:
    return (
        np.zeros(outputs, int) if correction is None else correction.behind - np.array(correction.late or [0] * outputs)
    )

"""What a flaw that is not in the model would do if it were, to first order."""

import math
from typing import NamedTuple

import numpy as np

from thetahat.kernels.refit.evidence import penalty
from thetahat.kernels.refit.gauss_newton import Fit, Prior, inverse

_ODDS = 0.25  # on a flaw, before the data


class Prospect(NamedTuple):
    saving: float  # of the cost, beyond its price
    flaw: frozenset[int]
    step: np.ndarray  # of θ
    spread: np.ndarray  # the variance that its terms would add to θ
    chance: float  # that it is there


def prospect_of(fit: Fit, prior: Prior, flaw: frozenset[int]) -> Prospect:
    own, theta = np.array(sorted(flaw)), fit.hypothesis.theta
    along = fit.covariance @ fit.hessian[:, own]
    hessian, descent = (fit.hessian[:, own] - fit.hessian @ along)[own], fit.descent[own] - fit.descent @ along
    covariance = inverse(hessian)
    move = np.clip(theta[own] + covariance @ descent, prior.lower[own], prior.upper[own]) - theta[own]
    step, saving = -along @ move, float(move @ (2 * descent - hessian @ move))
    step[own] = move
    # Bayes' factor: the likelihood that it gains, times the share of its prior that the data leave open. So a flaw
    # that they cannot rule out stays as likely as it was.
    left_open = math.sqrt(abs(np.linalg.det(covariance))) / prior.std[own].prod()
    odds = _ODDS * math.exp(min(saving, 200.0) / 2) * left_open
    return Prospect(saving - penalty(len(own)), flaw, step, (along @ covariance * along).sum(axis=1), odds / (1 + odds))

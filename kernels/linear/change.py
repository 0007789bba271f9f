"""Whether a block of rows comes from another plant than the model's, by the ratio of their likelihoods.

The noise model and the initial state are fitted to the block either way, so a change in the noise does not count.
"""

import math

import numpy as np

from thetahat.kernels.linear.prediction_error import Fit, System, Work, refine
from thetahat.kernels.linear.record import Record
from thetahat.kernels.linear.reduction import without_noise
from thetahat.kernels.linear.validation import significant
from thetahat.kernels.models.curves import KNOTS
from thetahat.kernels.refit.descent import persistence

# Standard deviations of the test that count for nothing.
_USUAL = 2.3
# Of the outputs' std. A plant whose free run differs by less is the same one, however sure the test is.
_SLIGHT = 0.05


def _free_run(fit: Fit, starts: np.ndarray) -> np.ndarray:
    run = Fit(fit.record, without_noise(fit.system), starts, fit.variances, np.zeros_like(fit.free))
    return np.concatenate(run.innovations)


def evidence_of_change(record: Record, system: System) -> Work[float]:
    """In the units of χ², and mostly below 0 while the plant is as it was."""
    rows, columns = np.nonzero(system.free(record.moving))
    n, first_gain = system.order, system.matrix.shape[1] - record.outputs
    of_noise = ((system.split <= rows) & (rows < n)) | ((first_gain <= columns) & (columns < system.matrix.shape[1]))
    curves = len(rows) + np.arange(KNOTS * len(system.curves))
    usual = significant(system.plant_freedom(record.moving), _USUAL)
    same = yield from refine(
        record, system, None, np.ones(record.outputs), held=np.r_[np.flatnonzero(~of_noise), curves]
    )
    if same.cost == math.inf:
        return 0.0
    other = yield from refine(record, same.system, same.starts, same.variances, same.cost - usual, held=curves)
    gain = (same.cost - other.cost) / max(persistence(np.concatenate(other.innovations)) / 1.5, 1.0)
    if gain > usual and np.mean((_free_run(same, same.starts) - _free_run(other, same.starts)) ** 2) < _SLIGHT**2:
        return -usual
    return gain - usual

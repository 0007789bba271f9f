"""The models, and the branches by which the loop reaches them. Each is enrolled in the conformance suite.

A model keeps no state of its own. `advance` gives x_next with A and B, and `observe` gives the prediction with C and D.
"""

from thetahat.kernels.models import chain, equations, network, polynomial, regression, state_space, stops, transfer
from thetahat.kernels.models.base import Model
from thetahat.kernels.native import inline
from thetahat.kernels.state import State

CLASSES = (
    network.NeuralModel,
    equations.EquationsModel,
    regression.RegressionModel,
    transfer.TransferModel,
    polynomial.PolynomialModel,
    state_space.StateSpaceModel,
)
NEURAL, EQUATIONS, REGRESSION, TRANSFER, POLYNOMIAL, STATE_SPACE = range(len(CLASSES))
MODELS: dict[str, type[Model]] = {
    "neural": network.NeuralModel,
    "polynomial": polynomial.PolynomialModel,
    "equations": equations.EquationsModel,
    "regression": regression.RegressionModel,
    **dict.fromkeys(("arx", "armax", "oe", "bj"), transfer.TransferModel),
}
# These start from a batch fit, and so run only under the drivers that make one.
FITTED: dict[str, type[Model]] = {"linear": state_space.LinearModel, "process": state_space.ProcessModel}


@inline
def evaluate_f(s: State, step: float) -> None:
    chain.prepare(s, step)
    if s.model == POLYNOMIAL:
        polynomial.evaluate(s)
    else:
        network.evaluate(s)


@inline
def _drive_chain(s: State, step: float) -> None:
    evaluate_f(s, step)
    if s.states:
        chain.integrate(s, step)
        if s.stops.active:
            stops.hold_at_stops(s)


@inline
def advance(s: State, step: float) -> None:
    if s.model == EQUATIONS:
        equations.advance(s, step)
    elif s.model == TRANSFER:
        transfer.advance(s)
    elif s.model == STATE_SPACE:
        state_space.advance(s)
    else:
        _drive_chain(s, step)


@inline
def observe(s: State, predicts: bool) -> None:
    """Only a regression is ever asked for D alone."""
    if s.model == REGRESSION:
        regression.observe(s, predicts)
    elif s.model == EQUATIONS:
        equations.observe(s, s.holding.samples)
    elif s.model == TRANSFER:
        transfer.observe(s)
    elif s.model == STATE_SPACE:
        state_space.observe(s)
    else:
        if s.states == 0:
            _drive_chain(s, 0.0)
        chain.observe(s)


@inline
def restart(s: State) -> None:
    """The state has been forgotten."""
    if s.model == TRANSFER:
        transfer.restart(s)
    elif s.model == EQUATIONS:
        equations.restart(s)
    elif s.model == STATE_SPACE:
        state_space.restart(s)


@inline
def is_stable(s: State) -> bool:
    """Whether the predictor is stable at this θ. One that started out unstable is free to find its way back."""
    return s.model != TRANSFER or transfer.is_stable(s, s.theta) or not transfer.is_stable(s, s.before)

"""An estimator's whole state. n is the number of states, d of parameters, p of outputs.

Each block is named with the one module that writes it. Others read it, or call that module. Settings are the
exception: they are filled in while the state is assembled, and no kernel changes them. The fields of `State`
itself are what the stages hand to each other: θ, x, and the model's Jacobians.
"""

from thetahat.kernels.expressions.evaluation import Instructions
from thetahat.kernels.native import Matrix, Vector, part, scratch, setting, stored
from thetahat.kernels.native.roots import Root, opener
from thetahat.kernels.state.corrections import Felt, Holding, SensorLag, Whitening
from thetahat.kernels.state.engine import Review
from thetahat.kernels.state.filter import Noise, Observer, Residuals, Sensors
from thetahat.kernels.state.journal import COUNTED_BY, Counters, Events
from thetahat.kernels.state.learners import Adam, Contraction, Gradient, Guards, Kalman, Projection, Rls, Symmetry
from thetahat.kernels.state.models import (
    Chain,
    Drive,
    Equations,
    Integration,
    Network,
    Polynomial,
    Regression,
    StateSpace,
    Stops,
    Transfer,
)
from thetahat.kernels.state.monitors import Alerts, Audit, Change, Drift, FitSums, Gram, Quantities, Verdicts
from thetahat.kernels.state.screening import Admission, Archive, Clock, InputHistory, Signals


class State(Root):
    inputs: int = setting()
    outputs: int = setting()
    states: int = setting()
    parameters: int = setting()
    nuisances: int = setting()  # the last of those are of the measurements, and get no verdict
    judged: int = setting()  # how many parameters get one
    groups: int = setting()  # of four parameters
    state_groups: int = setting()
    model: int = setting()
    learner: int = setting()
    literal: bool = setting()
    # What the model is like; see models/base.py.
    black_box: bool = setting()
    identifiable: bool = setting()
    linear: bool = setting()
    sampled: bool = setting()
    stretches: bool = setting()
    needs_seconds: bool = setting()
    direct: bool = setting()
    scaled: bool = setting()
    archived: bool = setting()
    corrected: bool = setting()  # one of the blocks of corrections.py is in use

    # A stream is live, unless it is `literal`. An archive is replayed. In a forecast or a simulation θ is frozen.
    live: bool = setting()
    replaying: bool = setting()
    frozen: bool = setting()
    reading: bool = scratch()  # this is a copy, made for a report
    learning: bool = scratch()
    tracing: bool = setting()  # ψ is written behind each prediction, in place of its std
    blind: bool = scratch()  # a replayed free run, which needs no covariance
    coasting: bool = scratch()  # and no derivatives either
    advanced: bool = scratch()  # A belongs to this sample

    built: bool = stored()  # a scaled model has its scales
    started: bool = stored()
    period: float = stored()  # the step that a sampled model is made for; 0 for the stream's usual one
    theta: Vector = stored("d")
    prior_std: Vector = stored("d")  # 0 where there is no prior
    unit: Vector = stored("d")  # a change in each parameter that matters
    output_scale: Vector = stored("outputs")
    free: Vector = setting("d")  # 0 where fixed, else 1
    x: Vector = stored("states")

    # What a model gives: the next state, the prediction, and their Jacobians by x and by θ.
    x_next: Vector = scratch("states")
    A: Matrix = scratch("states", "states")
    B: Matrix = scratch("states", "roomy")
    prediction: Vector = scratch("outputs")
    C: Matrix = scratch("outputs", "states")
    D: Matrix = scratch("outputs", "roomy")
    psi: Vector = scratch("wide")
    before: Vector = scratch("d")  # θ when this sample came
    moved: Vector = scratch("d")  # θ − before
    column: Vector = scratch("d")

    signals: Signals = part(Signals, "screening.signals")
    clock: Clock = part(Clock, "screening.clock")
    admission: Admission = part(Admission, "screening.admission")
    sensors: Sensors = part(Sensors, "filter.sensors")
    history: InputHistory = part(InputHistory, "screening.history")
    archive: Archive = part(Archive, "screening.archive")
    tape: Instructions = part(Instructions, "expressions.evaluation")
    noise: Noise = part(Noise, "filter.noise")
    residuals: Residuals = part(Residuals, "filter.residuals")
    drift: Drift = part(Drift, "monitors.drift")
    observer: Observer = part(Observer, "filter.observer")
    guards: Guards = part(Guards, "learners.guards")
    review: Review = part(Review, "engine.review")

    felt: Felt = part(Felt, "models.felt")
    holding: Holding = part(Holding, "screening.holding")
    sensor_lag: SensorLag = part(SensorLag, "filter.sensor_lag")
    whitening: Whitening = part(Whitening, "filter.whitening")

    counts: Counters = part(Counters, COUNTED_BY)
    events: Events = part(Events, "journal.events")
    fit: FitSums = part(FitSums, "monitors.fit")
    gram: Gram = part(Gram, "monitors.excitation")
    change: Change = part(Change, "monitors.change")
    verdicts: Verdicts = part(Verdicts, "monitors.verdicts")
    quantities: Quantities = part(Quantities, "monitors.quantities")
    audit: Audit = part(Audit, "monitors.audit")
    alerts: Alerts = part(Alerts, "monitors.alerts")
    contraction: Contraction = part(Contraction, "learners.contraction")
    symmetry: Symmetry = part(Symmetry, "learners.symmetry")

    chain: Chain = part(Chain, "models.chain")
    drive: Drive = part(Drive, "models")
    stops: Stops = part(Stops, "models.stops")
    network: Network = part(Network, "models.network")
    polynomial: Polynomial = part(Polynomial, "models.polynomial")
    equations: Equations = part(Equations, "models.equations")
    integration: Integration = part(Integration, "models.integration")
    regression: Regression = part(Regression, "models.regression")
    transfer: Transfer = part(Transfer, "models.transfer")
    state_space: StateSpace = part(StateSpace, "models.state_space")

    adam: Adam = part(Adam, "learners.adam")
    gradient: Gradient = part(Gradient, "learners.gradient")
    projection: Projection = part(Projection, "learners.projection")
    kalman: Kalman = part(Kalman, "learners.kalman")
    rls: Rls = part(Rls, "learners.rls")


open_state = opener(State)

"""An estimator's whole state. n is the number of states, d of parameters, p of outputs."""

from thetahat.kernels.diagnostics.alerts import Alerts
from thetahat.kernels.diagnostics.change import Change
from thetahat.kernels.diagnostics.contraction import Contraction
from thetahat.kernels.diagnostics.events import Counters, Events
from thetahat.kernels.diagnostics.excitation import Gram
from thetahat.kernels.diagnostics.fit import FitSums
from thetahat.kernels.diagnostics.symmetry import Symmetry
from thetahat.kernels.diagnostics.verdicts import Verdicts
from thetahat.kernels.drift import Drift
from thetahat.kernels.expressions.evaluation import Instructions
from thetahat.kernels.guards import Guards
from thetahat.kernels.learners.adam import Adam
from thetahat.kernels.learners.gradient import Gradient
from thetahat.kernels.learners.kalman import Kalman
from thetahat.kernels.learners.projection import Projection
from thetahat.kernels.learners.rls import Rls
from thetahat.kernels.models.chain import Chain
from thetahat.kernels.models.equations import Equations
from thetahat.kernels.models.integration import Integration
from thetahat.kernels.models.network import Network
from thetahat.kernels.models.polynomial import Polynomial
from thetahat.kernels.models.regression import Regression
from thetahat.kernels.models.stops import Stops
from thetahat.kernels.models.transfer import Transfer
from thetahat.kernels.native import Matrix, Vector, part, scratch, setting, stored
from thetahat.kernels.native.roots import Root, opener
from thetahat.kernels.noise import Noise
from thetahat.kernels.observer import Observer
from thetahat.kernels.residuals import Residuals
from thetahat.kernels.review import Review
from thetahat.kernels.stream.admission import Admission
from thetahat.kernels.stream.archive import Archive
from thetahat.kernels.stream.clock import Clock
from thetahat.kernels.stream.history import History
from thetahat.kernels.stream.sensors import Sensors
from thetahat.kernels.stream.signals import Signals


class State(Root):
    inputs: int = setting()
    outputs: int = setting()
    states: int = setting()
    parameters: int = setting()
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

    # A stream is live, unless it is `literal`. An archive is replayed. In a forecast or a simulation θ is frozen.
    live: bool = setting()
    replaying: bool = setting()
    frozen: bool = setting()
    reading: bool = scratch()  # this is a copy, made for a report
    learning: bool = scratch()
    tracing: bool = setting()  # ψ is written behind each prediction, in place of its spread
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

    signals: Signals = part(Signals)
    clock: Clock = part(Clock)
    admission: Admission = part(Admission)
    sensors: Sensors = part(Sensors)
    history: History = part(History)
    archive: Archive = part(Archive)
    tape: Instructions = part(Instructions)
    noise: Noise = part(Noise)
    residuals: Residuals = part(Residuals)
    drift: Drift = part(Drift)
    observer: Observer = part(Observer)
    guards: Guards = part(Guards)
    review: Review = part(Review)

    counts: Counters = part(Counters)
    events: Events = part(Events)
    fit: FitSums = part(FitSums)
    gram: Gram = part(Gram)
    change: Change = part(Change)
    verdicts: Verdicts = part(Verdicts)
    alerts: Alerts = part(Alerts)
    contraction: Contraction = part(Contraction)
    symmetry: Symmetry = part(Symmetry)

    chain: Chain = part(Chain)
    stops: Stops = part(Stops)
    network: Network = part(Network)
    polynomial: Polynomial = part(Polynomial)
    equations: Equations = part(Equations)
    integration: Integration = part(Integration)
    regression: Regression = part(Regression)
    transfer: Transfer = part(Transfer)

    adam: Adam = part(Adam)
    gradient: Gradient = part(Gradient)
    projection: Projection = part(Projection)
    kalman: Kalman = part(Kalman)
    rls: Rls = part(Rls)


open_state = opener(State)

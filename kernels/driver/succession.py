"""A new filter from an audit's outcome, and how it takes the place of the stream's."""

import numpy as np

from thetahat.kernels.engine.assembly import Assembly, assembly_for
from thetahat.kernels.engine.copies import carry, carry_leading, started
from thetahat.kernels.engine.review import build_in
from thetahat.kernels.filter.noise import take_noise
from thetahat.kernels.filter.observer import follow_theta, take_state
from thetahat.kernels.filter.whitening import set_coefficients
from thetahat.kernels.learners.guards import set_pull, take_as_sound
from thetahat.kernels.learners.kalman import set_covariance
from thetahat.kernels.models.felt import set_jumps
from thetahat.kernels.monitors.drift import skip_window
from thetahat.kernels.monitors.fit import end_free_run
from thetahat.kernels.monitors.verdicts import start_movement
from thetahat.kernels.native import in_python
from thetahat.kernels.refit.gauss_newton import inverse
from thetahat.kernels.refit.likelihood import Work
from thetahat.kernels.refit.outcome import Brief, Outcome, waits_of
from thetahat.kernels.refit.record import bridged, restarting, shifted
from thetahat.kernels.refit.replay import replay
from thetahat.kernels.rows import EXTRAS
from thetahat.kernels.screening.archive import archived_rows, rewrite
from thetahat.kernels.screening.clock import set_usual_step
from thetahat.kernels.screening.signals import take_ranges
from thetahat.kernels.spec import Spec
from thetahat.kernels.state import State

# These describe the stream rather than the model.
_STREAM = (
    "signals",
    "clock",
    "admission",
    "archive",
    "counts",
    "events",
    "alerts",
    "sensors",
    "review",
    "noise.rounding",
)
# A change that is not yet reported.
AWAITING_NAME = tuple(f"change.{name}" for name in ("unnamed", "blamed", "former", "former_variance"))
# And these go on for the user's parameters.
_JUDGED = (
    *("audit", "drift", "verdicts.reasons", "verdicts.proven", "verdicts.unexcited", "verdicts.overall"),
    *AWAITING_NAME,
    *(f"change.{name}" for name in ("learned_at", "unconfirmed", "recent_score", "recent_information")),
)
_PIECE_COST = 1500.0


def _as_seen(s: State, rows: np.ndarray, waits: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Rows that were archived with these waits, as `s` would have seen them."""
    rows = shifted(rows, s.inputs, s.holding.of_output - waits)
    for j, (value, _) in outcome.sentinels.items():
        rows[rows[:, s.inputs + j] == value, s.inputs + j] = np.nan
    return rows


def _take_estimate(s: State, theta: np.ndarray, covariance: np.ndarray) -> None:
    theta = np.clip(theta, s.guards.lower, s.guards.upper)
    follow_theta(s, theta - s.theta)
    s.theta[:] = theta
    set_covariance(s, covariance)
    take_as_sound(s)


def as_start(outcome: Outcome, guess: np.ndarray) -> Outcome:
    """Of a stream's free run. What the rows leave open goes back toward the user's guess, since it may be far off."""
    size, variances = len(guess), np.diag(outcome.covariance)
    alike = max(np.median(outcome.inflation[:size][variances[:size] > 0]), 1.0)
    doubt = (variances * np.maximum(outcome.inflation, alike) + 4 * outcome.doubt)[:size]
    share = 1 / (1 + doubt / outcome.prior_stds[:size] ** 2)
    theta, covariance = outcome.theta.copy(), np.diag(variances)
    theta[:size] = guess + share * (theta[:size] - guess)
    # A free run's errors are so alike that P must be as much smaller, or the first few would throw θ about.
    covariance[:size, :size] = np.diag(share * doubt / alike)
    return outcome._replace(theta=theta, covariance=covariance, inflation=np.full(len(theta), alike))


def trained(spec: Spec, brief: Brief, outcome: Outcome, rows: np.ndarray) -> Work[State]:
    """A filter that has run through the rows, so that its state and its monitors are those of the correction."""
    s, best, score = assembly_for(spec, outcome.correction).new_state(), outcome.fit.hypothesis, outcome.fit.score
    s.prior_std[:] = s.unit[:] = outcome.prior_stds
    s.output_scale[:] = np.sqrt(score.variances)
    set_usual_step(s.clock, brief.step)
    set_jumps(s, outcome.jumps)
    take_noise(s.noise, score.variances, best.ratios, brief.directions, brief.owners)
    take_ranges(s.signals, rows[:, :-EXTRAS])
    if s.whitening.active:
        set_coefficients(s.whitening, score.coefficients)
    _take_estimate(started(s), outcome.theta, outcome.covariance)
    rows = bridged(rows, brief.step) if outcome.correction.plain else rows
    rows = restarting(_as_seen(s, rows, waits_of(brief.correction, s.outputs), outcome), s.states > 0)
    count = max(int(_PIECE_COST / outcome.row_cost), 8)
    for start in range(0, len(rows), count):
        replay(s, rows[start : start + count])
        yield count * outcome.row_cost
    return s


def _with_older_rows(outcome: Outcome, old: Assembly, live: State, share: float) -> tuple[np.ndarray, np.ndarray]:
    """What the filter has from the rows that are gone still counts, but for how far the correction moves each value."""
    size, covariance = (
        live.parameters - len(old.correction.terms if old.correction else ()),
        old.learner.covariance(live),
    )
    own = np.flatnonzero(
        (live.free[:size] > 0) & (live.verdicts.std[:size] < 1e100) & (live.verdicts.variance[:size] > 0)
    )
    if covariance is None or not own.size:
        return outcome.theta, outcome.covariance
    scale = live.verdicts.std[own] / np.sqrt(np.diag(covariance)[own])
    known = covariance[np.ix_(own, own)] * np.outer(scale, scale) / share
    # The rows' own stretches say how far their fit is to be believed.
    wider = np.sqrt(np.maximum(outcome.inflation, 1.0) + outcome.doubt / (np.diag(outcome.covariance) + 1e-300))
    whole = outcome.covariance * np.outer(wider, wider)
    fresh = whole[np.ix_(own, own)]
    moved = outcome.moved[own] * (outcome.moved[own] ** 2 > np.diag(fresh))
    miss = live.theta[own] + moved - outcome.theta[own]
    # A filter that the rows contradict was in a false minimum.
    beyond = np.maximum(miss**2 - 9 * np.diag(fresh), 0.0) * (not live.verdicts.proven)
    gain = whole[:, own] @ inverse(fresh + known + np.diag(moved**2 + 4 * beyond))
    return outcome.theta + gain @ miss, whole - gain @ whole[own]


def succeed(old: Assembly, live: State, s: State, outcome: Outcome, stop: int, whole: bool) -> tuple[Assembly, State]:
    """Bring a `trained` filter from this count of the archive to the present. `live` must be freshly assessed."""
    assembly, waits = assembly_for(old.spec, outcome.correction), waits_of(old.correction, s.outputs)
    since = len(archived_rows(live.archive, stop))
    # The rows since then are learned from below, and must not count twice.
    evidence = max(live.verdicts.evidence - since * live.outputs, s.verdicts.evidence)
    afresh = whole or live.drift.walk.any() or outcome.correction.plain
    older = 0.0 if afresh else 1 - outcome.findings.rows * live.outputs / max(evidence, 1)
    theta, covariance = (
        _with_older_rows(outcome, old, live, older) if older > 0.01 else (outcome.theta, outcome.covariance)
    )
    _take_estimate(s, theta, covariance)
    start_movement(s.verdicts, np.fmin(outcome.inflation, 1e6 if older <= 0.01 else 1.0), evidence)
    set_pull(s.guards, outcome.pull)
    rows = _as_seen(s, archived_rows(live.archive), waits, outcome)
    replay(s, rows[len(rows) - since :])
    if not whole and live.whitening.active and s.whitening.active and live.started and s.started:
        take_state(s, live, s.judged)
    elif not whole and outcome.correction.plain and live.started and s.started:
        # A free run through short stretches ends in a poor state, which the stream would never correct.
        take_noise(s.noise, outcome.fit.score.variances, s.noise.ratio, s.noise.direction, s.noise.owner)
        _take_estimate(s, theta, covariance)
        take_state(s, live, 0)
    carry(live, s, (*_STREAM, *("holding",) * np.array_equal(waits, s.holding.of_output)))
    rewrite(s.archive, rows)
    if not s.scaled:
        build_in(s, None)
    carry_leading(live, s, _JUDGED, s.judged)
    skip_window(s.drift)
    in_python(end_free_run)(s)
    return assembly, s

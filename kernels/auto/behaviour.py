"""The leader's gains, time constants and dead times, doubted by as much as the race knows that they may be wrong."""

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from thetahat.kernels.auto.candidates import Kind
from thetahat.kernels.auto.ledger import Ledger
from thetahat.kernels.auto.linear_entry import linear_runner
from thetahat.kernels.models.base import SteadyForm
from thetahat.kernels.readout.behaviour import CLOSED_LOOP, Doubts, Verdict, derived, gains_of, local_form, steady_form
from thetahat.kernels.readout.reading import step_seconds
from thetahat.kernels.readout.stepping import Stepper
from thetahat.kernels.refit.replay import replay
from thetahat.kernels.reports import Derived
from thetahat.kernels.rows import LEARN, STEP
from thetahat.kernels.screening.archive import archived_rows
from thetahat.kernels.state import State

# A slope is known only where this share of an input's values lie within this share of its range.
_SOME, _NEAR = 0.03, 0.2
_WITNESSES, _MOST_INPUTS = 3, 16
# Curved models that agree were still fitted to the same rows, and each is only like the plant.
_LEAST_DOUBT, _FEWEST_READINGS = 0.04, 500
_SETTLING = 512

_MISLED: Verdict = (
    "learning",
    "the plant is under feedback and no linear model fits it, so the controller may bias this",
)
_TWO_LEVELS: Verdict = (
    "unexcited",
    "this input has hardly been near the operating point, so the slope there is unknown",
)
_CHANGING: Verdict = "learning", "the latest samples contradict the model, so the plant may have changed"
_ALONE: Verdict = "learning", "too few samples, or no other model, bear this slope out"


def _withheld(ledger: Ledger) -> list[Verdict | None]:
    found = ledger.linear
    general = _CHANGING if ledger.in_doubt else _MISLED if found.simulates and any(found.feedback) else None
    return [CLOSED_LOOP if closed else general for closed in found.closed]


def _unvisited(s: State, point: np.ndarray) -> np.ndarray:
    rows = archived_rows(s.archive)
    u, spans = rows[rows[:, LEARN] != 0][:, s.history.columns], (s.signals.high - s.signals.low)[s.history.columns]
    return np.asarray((np.abs(u - point) <= _NEAR * spans).sum(axis=0) < _SOME * len(u))


def _linear_doubts(ledger: Ledger, form: SteadyForm, error: float) -> Doubts:
    """`error` is the share of the outputs' variance that its free run leaves."""
    found, gains = ledger.linear, gains_of(form)[0]
    # A bend that leaves this much of the outputs unexplained changes a slope by some times as much.
    bend = 3 * math.sqrt(min(error, 1.0)) * (found.nonlinearity > 0 or found.beaten)
    return Doubts(
        np.hypot(np.reshape(found.gain_doubt, gains.shape), bend * gains),
        math.hypot(found.rate_doubt, bend),
        tuple(_withheld(ledger)),
        tuple(found.dead_time),
        tuple(np.hypot(found.dead_time_doubt, 0.5 + bend * np.array(found.dead_time)).tolist()),
    )


def _witness(kind: Kind, packed: np.ndarray, point: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A champion's gains after it has come to rest at these inputs, from the end of these rows."""
    s = kind.unpack(packed)
    held = np.repeat(rows[-1:], _SETTLING, axis=0)
    held[:, s.history.columns], held[:, s.inputs : s.inputs + s.outputs], held[:, LEARN] = point, np.nan, -1.0
    held[:, STEP] = s.period
    replay(s, np.r_[rows, held])
    stepper, n = Stepper(kind.assembly, s), s.states
    matrix = np.c_[stepper.step(s.x, point[None]).by_x, stepper.by_held_inputs(s.x, point)]
    return gains_of(SteadyForm(matrix, np.zeros((*matrix.shape, 0)), n))[0]


def behaviour(ledger: Ledger, kinds: Mapping[str, Kind], assessed: State) -> Derived | None:
    leader, found, s = ledger.runners[0], ledger.linear, assessed
    assembly = kinds[leader.kind].assembly
    if not s.built or (s.history.width > _MOST_INPUTS and not leader.searched):
        return None
    step = step_seconds(assembly, s)
    if leader.searched and not found.curved:
        form = steady_form(assembly, s)
        return derived(assembly, s, form, step, _linear_doubts(ledger, form, leader.error))
    try:
        form = local_form(assembly, s)
        assert form.point
        gains, point = gains_of(form)[0], np.array(list(form.point.inputs.values()))
    except ValueError:
        return None
    if leader.searched:
        doubts, far = _linear_doubts(ledger, form, leader.error), _unvisited(s, point)
        withheld = [own or (_TWO_LEVELS if unseen else None) for own, unseen in zip(doubts.withheld, far, strict=True)]
        doubts = doubts._replace(gain=np.hypot(doubts.gain, _LEAST_DOUBT * gains), withheld=tuple(withheld))
        return derived(assembly, s, form, step, doubts)
    rows, others = archived_rows(s.archive)[-32:], []
    rows[:, LEARN] = 0.0
    for champion in [each for each in ledger.champions if each.seed != leader.seed][:_WITNESSES]:
        with suppress(ValueError), np.errstate(all="ignore"):
            others.append(_witness(kinds[champion.kind], champion.packed, point, rows))
    apart = np.sqrt(np.mean((np.array(others) - gains) ** 2, axis=0)) if others else 0.0
    unsure = not others or leader.experience < _FEWEST_READINGS
    general = _CHANGING if ledger.in_doubt else _MISLED if any(found.feedback) else _ALONE if unsure else None
    withheld = [
        CLOSED_LOOP if closed else _TWO_LEVELS if far else general
        for closed, far in zip(found.closed or [False] * len(point), _unvisited(s, point), strict=True)
    ]
    late = tuple(max(lag - 1.0, 0.0) for lag in ledger.delay) if ledger.delay_found_at else ()
    stds = tuple(math.hypot(1.0, lag - own) for lag, own in zip(late, found.dead_time or late, strict=False))
    share = float(np.max(apart / (np.abs(gains) + 1e-300), initial=0.0)) if gains.size == 1 else 0.0
    doubts = Doubts(
        np.hypot(apart, _LEAST_DOUBT * gains), math.hypot(share, 2 * _LEAST_DOUBT), tuple(withheld), late, stds
    )
    result, linear = derived(assembly, s, form, step, doubts), linear_runner(ledger)
    if linear and not found.curved and _TWO_LEVELS in withheld:
        # What the data do show is the slope from one level to the other.
        secants = gains_of(kinds[linear.kind].assembly.model.steady_form(linear.state))[0].ravel()
        for key, secant, own in zip(result.gain, secants.tolist(), withheld * s.outputs, strict=True):
            if own == _TWO_LEVELS:
                result.gain_std[key] = max(result.gain_std[key] or 0.0, abs((result.gain[key] or 0.0) - secant))
                result.gain[key], result.gain_reason[key] = secant, f"{own[1]}; this is the linear model's gain"
    return result

"""Gains, time constants and dead times at a typical operating point, each with a std and a verdict of its own."""

import math
from typing import NamedTuple

import numpy as np

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.models.base import SteadyForm
from thetahat.kernels.monitors.verdicts import TRUSTED, Reason
from thetahat.kernels.readout.local_model import LocalModel
from thetahat.kernels.readout.operating_point import middle_of
from thetahat.kernels.readout.reading import step_seconds
from thetahat.kernels.readout.stepping import Stepper
from thetahat.kernels.readout.uncertainty import ParameterSpread
from thetahat.kernels.readout.wording import MODEL_REASONS, PARAMETER_REASONS, status_of
from thetahat.kernels.reports import Derived, OperatingPoint, Status
from thetahat.kernels.state import State

Verdict = tuple[Status, str]
_FEWEST_READINGS = 100
CLOSED_LOOP: Verdict = "unexcited", "this input only answers the outputs through feedback; move the set point"
_PRECISE: Verdict = "trusted", PARAMETER_REASONS[Reason.PRECISE]
_WIDE: Verdict = "learning", PARAMETER_REASONS[Reason.TOO_WIDE]


class Doubts(NamedTuple):
    """What θ's covariance does not know. The lists have an entry for each input, or none."""

    gain: np.ndarray | float = 0.0  # a further std, by output and input
    rate: float = 0.0  # the same for each pole's rate, as a share
    withheld: tuple[Verdict | None, ...] = ()
    dead_times: tuple[float, ...] = ()  # in samples
    dead_time_stds: tuple[float, ...] = ()


def gains_of(form: SteadyForm) -> tuple[np.ndarray, np.ndarray]:
    """(p, K), and their derivatives by θ. An integrator's is as large as rounding lets it be."""
    n, matrix = form.order, form.matrix
    inverse = np.linalg.inv((1 + 1e-14) * np.eye(n) - matrix[:n, :n])
    left = np.c_[matrix[n:, :n] @ inverse, np.eye(len(matrix) - n)]
    right = np.r_[inverse @ matrix[:n, n:], np.eye(matrix.shape[1] - n)]
    return matrix[n:] @ right, np.einsum(
        "jr,rcd,ci->jid", left, form.slopes, right, optimize=["einsum_path", (0, 1), (0, 1)]
    )


def _poles(form: SteadyForm, spread: ParameterSpread) -> tuple[np.ndarray, np.ndarray]:
    """The slowest first, and the std of each one's distance from the origin."""
    n = form.order
    poles, modes = np.linalg.eig(form.matrix[:n, :n])
    moves = np.einsum("ir,rid->id", np.linalg.pinv(modes, 1e-14), np.einsum("rcd,ci->rid", form.slopes[:n, :n], modes))
    outward = (moves * np.exp(-1j * np.angle(poles))[:, None]).real
    stds = np.sqrt(spread.variance(outward)) if spread.known else np.full(n, np.nan)
    order = [i for i in np.argsort(-np.abs(poles), kind="stable") if poles[i] != 0]
    return poles[order], stds[order]


def _model_verdict(s: State) -> Verdict | None:
    """What holds for all that follows from the model."""
    overall = Reason(s.verdicts.overall)
    if overall >= Reason.UNEXCITED:
        return status_of(overall), MODEL_REASONS[overall]
    if s.verdicts.evidence + s.fit.fresh < _FEWEST_READINGS or not s.verdicts.active:
        return "learning", MODEL_REASONS[Reason.TOO_FEW]
    return ("learning", MODEL_REASONS[Reason.POOR_FIT]) if s.fit.poor.any() else None


def _judged(value: float, std: float, withheld: Verdict | None) -> Verdict:
    return withheld or (_PRECISE if std < TRUSTED[0] * abs(value) else _WIDE)


def steady_form(assembly: Assembly, s: State) -> SteadyForm:
    """Of a model that is the same everywhere. Its operating point is the middle of the data."""
    middle = middle_of(s)
    point = OperatingPoint(
        inputs=dict(zip(assembly.model.inputs, middle[s.history.columns].tolist(), strict=True)),
        outputs=dict(zip(assembly.spec.outputs, middle[s.inputs :].tolist(), strict=True)),
        x=[],
        steady=False,
    )
    return assembly.model.steady_form(s)._replace(point=point)


def local_form(assembly: Assembly, s: State) -> SteadyForm:
    """Of any model, at the steady state that is nearest to the middle of its data."""
    local = LocalModel(Stepper(assembly, s))
    n, whole = local.states, np.concatenate([local.matrix[..., None], local.derivatives], axis=2)
    summed = np.concatenate([whole[:, :n], local.by_input(whole[:, n:], 1)], axis=1)
    return SteadyForm(summed[..., 0], summed[..., 1:], n, local.point)


def derived(assembly: Assembly, s: State, form: SteadyForm, step: float, doubts: Doubts) -> Derived:
    """`s` must have been assessed, and `form` be a model of its θ."""
    inputs, outputs, spread = assembly.model.inputs, assembly.spec.outputs, ParameterSpread(assembly, s)
    general = _model_verdict(s)
    moved = (s.signals.high > s.signals.low)[s.history.columns]
    still: Verdict = "unexcited", "this input has not moved"
    withheld = [
        (own or general) if moves else still
        for own, moves in zip(doubts.withheld or [None] * len(inputs), moved, strict=True)
    ]
    with np.errstate(all="ignore"):
        (gains, slopes), (poles, radius_stds) = gains_of(form), _poles(form, spread)
        stds = np.hypot(np.sqrt(spread.variance(slopes)) if spread.known else np.nan * gains, doubts.gain)
        radii = np.abs(poles)
        constants = np.where(radii < 1, -step / np.log(radii), np.nan)
        constant_stds = constants * np.hypot(radius_stds / (radii * np.log(radii)), doubts.rate)
    if radii.size and radii[0] >= 1 - 3 * radius_stds[0]:
        drifting: Verdict = "learning", "the plant may integrate or be unstable, and then has no steady state"
        of_gains: list[Verdict | None] = [own or drifting for own in withheld]
    else:
        of_gains = withheld
    pairs = {
        name if len(outputs) == 1 else f"{output}.{name}": (j, i)
        for j, output in enumerate(outputs)
        for i, name in enumerate(inputs)
    }
    verdicts = {key: _judged(gains[j, i], stds[j, i], of_gains[i]) for key, (j, i) in pairs.items()}
    common = general if None in withheld or not withheld else withheld[0]
    # A dead time is known if the input's effect is, and to within a sample or a tenth.
    delays = {
        name: (late * step, std * step, _judged(max(late, 10.0), std, own or (None if acts else _WIDE))[0])
        for name, late, std, own, acts in zip(
            inputs,
            doubts.dead_times,
            doubts.dead_time_stds,
            withheld,
            (np.abs(gains) > 3 * stds).any(axis=0) | (of_gains is not withheld),
            strict=False,
        )
    }
    return Derived(
        poles=[(pole.real, pole.imag) for pole in poles],
        gain={key: gains[place] for key, place in pairs.items()},
        gain_std={key: stds[place] for key, place in pairs.items()},
        gain_status={key: status for key, (status, _) in verdicts.items()},
        gain_reason={key: reason for key, (_, reason) in verdicts.items()},
        time_constants=constants.tolist(),
        time_constant_std=constant_stds.tolist(),
        time_constant_status=[_judged(*pair, common)[0] for pair in zip(constants, constant_stds, strict=True)],
        delay={name: each[0] for name, each in delays.items()},
        delay_std={name: each[1] for name, each in delays.items()},
        delay_status={name: each[2] for name, each in delays.items()},
        time_unit="s" if s.clock.steps or assembly.spec.dt else "samples",
        operating_point=form.point,
    )


def of_transfer_model(assembly: Assembly, s: State) -> Derived:
    """Its delays are the spec's. Its error bars hold only if the residuals are white."""
    coloured: Verdict = (
        "learning",
        "the residuals are not white, so the orders or the delay are wrong and may bias this",
    )
    fit = s.fit
    white = np.abs(fit.autocovariance[0]).max() <= fit.moments[0, 2] * max(0.1, 4 / math.sqrt(fit.moments[0, 0] + 1))
    doubts = Doubts(withheld=(None if white else _model_verdict(s) or coloured,) * s.history.width)
    return derived(assembly, s, steady_form(assembly, s), step_seconds(assembly, s), doubts)

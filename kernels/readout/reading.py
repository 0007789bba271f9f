"""Turns a state into reports."""

import math
from functools import cache
from importlib.metadata import version
from typing import Any, cast

import numpy as np

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.journal.events import EventCode
from thetahat.kernels.learners.symmetry import asymmetry
from thetahat.kernels.monitors.verdicts import Reason
from thetahat.kernels.readout.convergence import convergence
from thetahat.kernels.readout.directions import excitation, weak_directions
from thetahat.kernels.readout.quantities import quantities, states
from thetahat.kernels.readout.wording import EVENTS, MODEL_REASONS, PARAMETER_REASONS, cause_of, status_of
from thetahat.kernels.reports import (
    Counts,
    Diagnostics,
    Estimate,
    Event,
    EventKind,
    Export,
    Fit,
    OutputFit,
    ParameterEstimate,
    Status,
    Summary,
)
from thetahat.kernels.rows import EXTRAS, LEARN
from thetahat.kernels.screening.archive import archived_rows
from thetahat.kernels.state import State
from thetahat.kernels.state.journal import KEPT, Cause, Counters
from thetahat.kernels.state.monitors import CROSS_ROWS


def step_seconds(assembly: Assembly, s: State) -> float:
    return assembly.spec.dt or (s.period if s.scaled and s.built else s.clock.usual)


def stds(assembly: Assembly, s: State) -> np.ndarray:
    values = s.verdicts.std[assembly.places]
    return np.where(np.isfinite(values) & s.built, values, np.nan)


def estimate(assembly: Assembly, s: State) -> Estimate:
    model, overall = assembly.model, Reason(s.verdicts.overall)
    directions = weak_directions(assembly, s) if s.gram.active else []
    messages = {i: direction.message for group, direction in directions for i in group}
    reason = "; ".join(direction.message for _, direction in directions if direction.parameters)
    if not (reason and overall == Reason.UNEXCITED):
        alike = np.flatnonzero(s.verdicts.reasons[: s.judged] == overall).tolist()
        reason = cause_of(s, overall, alike, MODEL_REASONS[overall])
    if s.needs_seconds and not s.clock.steps and s.counts.samples > 2:
        reason = "this model needs dt in its spec, or a timestamp on each sample"
    reasons, parameters, theta = s.verdicts.reasons.tolist(), {}, s.theta[assembly.places].tolist()
    for name, i, value, std in zip(model.names, assembly.places.tolist(), theta, stds(assembly, s), strict=True):
        status: Status
        if model.identifiable and i >= s.judged and s.free[i]:
            status, why = "learning", "it is a nuisance: allowed for, but not judged"
        elif model.identifiable:
            status, why = (
                status_of(reasons[i]),
                messages.get(i) or cause_of(s, reasons[i], [i], PARAMETER_REASONS[reasons[i]]),
            )
        else:
            status = "learning" if status_of(overall) == "trusted" else status_of(overall)
            why = "a network's weight has no meaning of its own; see the verdict on the model"
        unit = model.described[i].unit if i in model.described else model.units.get(i)
        parameters[name] = ParameterEstimate(value=value, std=std, unit=unit, status=status, reason=why)
    return Estimate(
        samples=s.counts.samples,
        theta=theta,
        parameters=parameters,
        status=status_of(overall),
        reason=reason,
        quantities=quantities(assembly, s),
        states=states(assembly, s),
    )


def _rms(square: float, count: float) -> float | None:
    return math.sqrt(square / count) if count else None


def _worst_output(s: State) -> int:
    return int(np.argmax(s.fit.square / (s.fit.hold + 1e-100) + 1e100 * s.fit.poor)) if s.outputs > 1 else 0


def _output_fit(s: State, j: int) -> OutputFit:
    fit = s.fit
    correlations: dict[str, Any] = {}
    count, total, square = fit.moments[j]
    if count >= 30 and square > 0:
        sums = fit.cross[CROSS_ROWS * j :][:CROSS_ROWS] / count
        spread = np.sqrt(np.maximum(sums[1] - sums[0] ** 2, 0.0) * square / count)
        moving = spread > 1e-6 * np.sqrt(sums[1] * square / count)
        cross = np.abs(sums[2:] - sums[0] * total / count)[:, moving] / spread[moving]
        largest = min(np.abs(fit.autocovariance[j]).max() / square, 1.0)
        correlations = {
            "autocorrelation": largest,
            "input_correlation": min(cross.max(), 1.0) if cross.size else None,
            "white": largest < 4 / math.sqrt(count),
        }
    return OutputFit(
        rmse=_rms(fit.square[j], fit.count[j]),
        hold_rmse=_rms(fit.hold[j], fit.count[j]),
        free_run_rmse=_rms(fit.free[j], fit.free_count[j]),
        free_run_hold_rmse=_rms(fit.free_hold[j], fit.free_count[j]),
        noise_std=math.sqrt(s.noise.level[j]) if s.noise.evidence[j] else None,
        poor=bool(fit.poor[j]),
        **correlations,
    )


def alerts(assembly: Assembly, s: State) -> dict[str, bool]:
    return dict(zip(assembly.spec.alerts, map(bool, s.alerts.raised), strict=True))


def _drifts(assembly: Assembly, s: State) -> dict[str, float]:
    if not (s.drift.active and s.drift.rate.any()):
        return {}
    rates = zip(assembly.model.names, s.drift.rate[assembly.places].tolist(), strict=True)
    return {name: rate for name, rate in rates if rate}


def _counts(s: State) -> Counts:
    causes = {cause.name.lower(): int(s.counts.unlearned[cause]) for cause in Cause}
    # Format 1 kept no causes.
    causes["unrecorded"] = s.counts.samples - s.counts.learned - sum(causes.values())
    counts = {name: getattr(s.counts, name) for name in Counters.fields}
    return Counts(**counts | {"unlearned": {cause: count for cause, count in causes.items() if count}})


def diagnostics(assembly: Assembly, s: State) -> Diagnostics:
    outputs = assembly.spec.outputs
    fits = {name: _output_fit(s, j) for j, name in enumerate(outputs)}
    guarantee = convergence(assembly.spec, s)
    theory = {"convergence": guarantee, "bound": guarantee and guarantee.bound, "asymmetry": asymmetry(s.symmetry)}
    return Diagnostics(
        excitation=excitation(assembly, s).model_copy(update=theory),
        fit=Fit(**dict(fits[outputs[_worst_output(s)]]), outputs=fits),
        counts=_counts(s),
        stuck=[name for name, stuck in zip(outputs, s.sensors.stuck, strict=True) if stuck],
        drift=_drifts(assembly, s),
        alerts=alerts(assembly, s),
    )


def summary(s: State) -> Summary:
    fit, j = s.fit, _worst_output(s)
    count = fit.count[j]
    return Summary(
        status=status_of(s.verdicts.overall),
        rmse=_rms(fit.square[j], count),
        hold_rmse=_rms(fit.hold[j], count),
        poor=bool(fit.poor[j]),
    )


def events(assembly: Assembly, s: State, since: int) -> list[Event]:
    spec, model, found = assembly.spec, assembly.model, []
    for index in range(max(since, s.events.count - KEPT, 0), s.events.count):
        sample, kind, subject = s.events.entries[index % KEPT].tolist()
        code = EventCode(kind)
        if code in (EventCode.SENSOR_STUCK, EventCode.SENSOR_RECOVERED):
            names = dict(enumerate(spec.inputs + spec.outputs))
        elif code in (EventCode.ALERT_RAISED, EventCode.ALERT_CLEARED):
            names = dict(enumerate(spec.alerts))
        else:
            names = dict(zip(assembly.places.tolist(), model.names, strict=True)) if model.identifiable else {}
        name = names.get(subject)
        found.append(
            Event(
                index=index,
                sample=sample,
                t=s.events.times[index % KEPT],
                kind=cast(EventKind, code.name.lower()),
                subject=name,
                message=EVENTS[code].format(name or ("(removed)" if code.name.startswith("ALERT") else "the model")),
            )
        )
    return found


@cache
def _version() -> str:
    return version("thetahat")


def learned_ranges(assembly: Assembly, s: State) -> dict[str, tuple[float, float]]:
    """Each signal's range, but where the archive shows that an end of it was not learned from, the archive's end."""
    ends = np.array([-s.signals.low, s.signals.high])
    if s.archive.count and (rows := archived_rows(s.archive))[:, LEARN].any():
        values = np.array([-rows[:, :-EXTRAS], rows[:, :-EXTRAS]])
        learned = np.fmax.reduce(values[:, rows[:, LEARN] != 0], axis=1)
        ends = np.where(np.fmax.reduce(values, axis=1) > learned, learned, ends)
    signals = zip(assembly.spec.inputs + assembly.spec.outputs, s.signals.seen, *ends.tolist(), strict=True)
    return {name: (-low, high) for name, seen, low, high in signals if seen}


def export(assembly: Assembly, s: State) -> Export:
    model, places, verdict = assembly.model, assembly.places, estimate(assembly, s)
    covariance = assembly.learner.covariance(s)
    if covariance is not None:
        # The learner's correlations, at the calibrated stds.
        with np.errstate(divide="ignore", invalid="ignore"):
            scale = np.where(s.free[places] > 0, stds(assembly, s) / np.sqrt(np.diag(covariance)[places]), 0.0)
            covariance = covariance[np.ix_(places, places)] * np.outer(scale, scale)
    return Export(
        version=_version(),
        status=verdict.status,
        reason=verdict.reason,
        parameters=verdict.parameters if model.identifiable else {},
        ranges=learned_ranges(assembly, s),
        spec=assembly.spec,
        samples=s.counts.samples,
        parameter_names=model.names,
        theta=s.theta[places].tolist(),
        covariance=None if covariance is None else [row.tolist() for row in covariance],  # other threads get turns
        state_names=model.state_names,
        state=s.x.tolist(),
        state_covariance=s.observer.covariance[: s.states].tolist(),
        noise_std={name: _output_fit(s, j).noise_std for j, name in enumerate(assembly.spec.outputs)},
        scaling=model.scaling(s),
    )

"""Alerts: conditions on trusted parameters and quantities, on the fit, and on the feed.

A condition is known while all that it reads can be believed. While it is not, a raised alert stays raised. An estimator
has no clock of its own, so it has to be told how long its feed has been silent.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from thetahat.kernels.expressions.compiler import Program, Tape
from thetahat.kernels.expressions.evaluation import holds
from thetahat.kernels.journal.events import EventCode, note_event, raise_event
from thetahat.kernels.models.base import Model
from thetahat.kernels.monitors.verdicts import Reason
from thetahat.kernels.native import in_python, kernel
from thetahat.kernels.spec import Alert
from thetahat.kernels.state import State

MISFIT, SILENT = "misfit", "silent"
# As many as `judge_fit` waits for.
_FREE_RUN_SAMPLES = 30.0


class Condition:
    """One alert, compiled. A parameter's name comes before the built-in ones."""

    def __init__(self, name: str, alert: Alert, model: Model, tape: Tape) -> None:
        self.hold = alert.hold
        names = [*model.names[: model.size - model.nuisances], *model.quantities] if model.identifiable else []
        self.silent = alert.when.strip() == SILENT and SILENT not in names
        if self.silent and alert.hold < 1:
            raise ValueError(f"alerts.{name}: `silent` needs a `hold` of at least 1, the seconds without a sample")
        self.program = Program(tape, dict.fromkeys([*names, MISFIT]))
        try:
            self.result = self.program.add("false" if self.silent else alert.when, f"alerts.{name}")
        except ValueError as error:
            hint = ". Alerts on parameters need a model whose parameters mean something; a network's weights do not"
            raise ValueError(f"{error}{'' if model.identifiable else hint}") from None
        self.misfit = -1 if MISFIT in names else self.program.used.get(MISFIT, -1)


def configure_alerts(s: State, conditions: Sequence[Condition], model: Model) -> None:
    alerts = s.alerts
    alerts.count, alerts.true_for[:], alerts.registers[:] = len(conditions), -1.0, -1
    for a, condition in enumerate(conditions):
        program = condition.program
        alerts.hold[a], alerts.silent[a], alerts.misfit[a] = condition.hold, condition.silent, condition.misfit
        alerts.programs[a] = program.start, program.stop, condition.result
        alerts.registers[a, model.places] = [program.used.get(name, -1) for name in model.names]
        alerts.quantities[a] = [program.used.get(name, -1) for name in model.quantities]


@kernel
def is_trusted(s: State, reason: int) -> bool:
    """The verdicts are those of the last window, unless learning has started again since."""
    return s.review.windows > 0 and Reason.PRECISE <= reason <= Reason.FIXED


@kernel
def misfit(s: State) -> int:
    """1 if any output fits poorly, 0 if none does, and −1 while that is not known."""
    found = 0
    for j in range(s.outputs):
        if s.fit.poor[j]:
            return 1
        if s.fit.free_count[j] < _FREE_RUN_SAMPLES:
            found = -1
    return found


@kernel
def check_alerts(s: State, seconds: float) -> None:
    alerts = s.alerts
    for a in range(alerts.count):
        if alerts.silent[a]:
            continue
        known = True
        for i in range(s.parameters):
            if alerts.registers[a, i] >= 0:
                s.tape.values[alerts.registers[a, i]] = s.theta[i]
                known &= is_trusted(s, s.verdicts.reasons[i])
        for q in range(s.quantities.count):
            if alerts.quantities[a, q] >= 0:
                s.tape.values[alerts.quantities[a, q]] = s.quantities.value[q]
                known &= is_trusted(s, s.quantities.reasons[q])
        if alerts.misfit[a] >= 0:
            s.tape.values[alerts.misfit[a]] = misfit(s)
            known &= misfit(s) >= 0
        true = known and holds(s.tape, alerts.programs[a, 0], alerts.programs[a, 1], alerts.programs[a, 2])
        alerts.true_for[a] = -1.0 if not true else 0.0 if alerts.true_for[a] < 0.0 else alerts.true_for[a] + seconds
        if alerts.true_for[a] >= alerts.hold[a] and not alerts.raised[a]:
            alerts.raised[a] = 1
            raise_event(s, EventCode.ALERT_RAISED, a)
        elif known and not true and alerts.raised[a]:
            alerts.raised[a] = 0
            raise_event(s, EventCode.ALERT_CLEARED, a)


def untrusted(s: State, a: int) -> list[int]:
    """The places of the parameters, and behind them of the quantities, that keep an alert from being known."""
    read, reasons = np.r_[s.alerts.registers[a], s.alerts.quantities[a]] >= 0, all_reasons(s)
    return [i for i in np.flatnonzero(read).tolist() if not in_python(is_trusted)(s, reasons[i])]


def all_reasons(s: State) -> list[int]:
    return [*s.verdicts.reasons.tolist(), *s.quantities.reasons.tolist()]


def awaits_fit(s: State, a: int) -> bool:
    return s.alerts.misfit[a] >= 0 and in_python(misfit)(s) < 0


def _set(s: State, a: int, raised: bool) -> None:
    if s.alerts.raised[a] != raised:
        s.alerts.raised[a] = raised
        note_event(s, EventCode.ALERT_RAISED if raised else EventCode.ALERT_CLEARED, a)


def withdraw_alerts(s: State, held_for: Mapping[int, float]) -> None:
    """What was learned, or these alerts, were replaced, so none stays raised without evidence. Check them next.

    `held_for` has each alert's seconds so far, or −1.
    """
    for a, seconds in held_for.items():
        if not s.alerts.silent[a]:
            s.alerts.true_for[a] = seconds
            if untrusted(s, a) or awaits_fit(s, a):
                _set(s, a, False)


def judge_silence(s: State, seconds: float) -> None:
    for a in np.flatnonzero(s.alerts.silent).tolist():
        _set(s, a, seconds >= s.alerts.hold[a])


def with_alerts(arrays: Mapping[str, np.ndarray], old: Sequence[str], new: Sequence[str]) -> dict[str, bytes]:
    """An estimator's stored arrays, for a spec whose alerts have other names."""
    here = np.array([*(new.index(name) if name in new else -1 for name in old), -1])
    there = [old.index(name) if name in old else -1 for name in new]
    changed = dict(arrays)
    # Each of `auto`'s runners has a state of its own. Empty arrays are left out.
    for state in [name.removesuffix("events.entries") for name in arrays if name.endswith("events.entries")]:
        for name, fresh in ((f"{state}alerts.raised", 0), (f"{state}alerts.true_for", -1.0)):
            changed[name] = np.array([*arrays.get(name, ()), fresh])[there]
        changed[f"{state}events.entries"] = entries = arrays[f"{state}events.entries"].copy()
        of_alerts = np.isin(entries[:, 1], (EventCode.ALERT_RAISED, EventCode.ALERT_CLEARED))
        entries[of_alerts, 2] = here[entries[of_alerts, 2]]
    return {name: array.tobytes() for name, array in changed.items()}

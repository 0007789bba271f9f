"""Alerts: conditions on trusted parameters. While one of them is not trusted, an alert stays as it is."""

import numpy as np

from thetahat.kernels.expressions.evaluation import holds
from thetahat.kernels.journal.events import EventCode, note_event, raise_event
from thetahat.kernels.monitors.verdicts import Reason
from thetahat.kernels.native import kernel
from thetahat.kernels.state import State
from thetahat.kernels.state.monitors import Alerts


@kernel
def check_alerts(s: State, seconds: float) -> None:
    alerts = s.alerts
    for a in range(alerts.count):
        trusted = True
        for i in range(s.parameters):
            if alerts.registers[a, i] >= 0:
                s.tape.values[alerts.registers[a, i]] = s.theta[i]
                trusted &= Reason.PRECISE <= s.verdicts.reasons[i] <= Reason.FIXED
        true = trusted and holds(s.tape, alerts.programs[a, 0], alerts.programs[a, 1], alerts.programs[a, 2])
        alerts.true_for[a] = -1.0 if not true else 0.0 if alerts.true_for[a] < 0.0 else alerts.true_for[a] + seconds
        if alerts.true_for[a] >= alerts.hold[a] and not alerts.raised[a]:
            alerts.raised[a] = 1
            raise_event(s, EventCode.ALERT_RAISED, a)
        elif trusted and not true and alerts.raised[a]:
            alerts.raised[a] = 0
            raise_event(s, EventCode.ALERT_CLEARED, a)


def configure_alerts(alerts: Alerts, seconds: list[float]) -> None:
    alerts.count, alerts.hold[:], alerts.true_for[:] = len(seconds), seconds, -1.0


def clear_alerts(s: State) -> None:
    for alert in np.flatnonzero(s.alerts.raised).tolist():
        note_event(s, EventCode.ALERT_CLEARED, alert)
    s.alerts.raised[:], s.alerts.true_for[:] = 0, -1.0

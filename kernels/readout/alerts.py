"""Whether each alert is raised, clear or unknown, and why."""

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.monitors.alerts import all_reasons, awaits_fit, untrusted
from thetahat.kernels.monitors.verdicts import Reason
from thetahat.kernels.readout.wording import PARAMETER_REASONS
from thetahat.kernels.reports import AlertState
from thetahat.kernels.state import State


def _doubt(assembly: Assembly, s: State, a: int) -> str | None:
    if places := untrusted(s, a):
        names = dict(zip(assembly.places.tolist(), assembly.model.names, strict=True))
        name = (names | dict(enumerate(assembly.model.quantities, s.parameters)))[places[0]]
        reason = Reason(all_reasons(s)[places[0]]) if s.review.windows else Reason.TOO_FEW
        return f"{name} is not trusted: {PARAMETER_REASONS[reason]}"
    return "too few samples have been seen to judge the fit" if awaits_fit(s, a) else None


def _alert_state(assembly: Assembly, s: State, a: int, when: str) -> AlertState:
    raised, hold, held_for = s.alerts.raised[a], s.alerts.hold[a], s.alerts.true_for[a]
    if s.alerts.silent[a]:
        reason = f"the feed has {'' if raised else 'not '}been silent for {hold:g} s"
    elif doubt := _doubt(assembly, s, a):
        if not raised:
            return AlertState(state="unknown", reason=doubt)
        reason = f"`{when}` held when it was last known. Now {doubt}"
    elif raised or held_for < 0:
        reason = f"`{when}` {'holds' if raised else 'does not hold'}"
    else:
        reason = f"`{when}` has held for {held_for:.0f} of {hold:g} s"
    return AlertState(state="raised" if raised else "clear", reason=reason)


def alert_states(assembly: Assembly, s: State) -> dict[str, AlertState]:
    """As of the last window, so `s` is not an assessed copy."""
    alerts = assembly.spec.alerts.items()
    return {name: _alert_state(assembly, s, a, alert.when[:200]) for a, (name, alert) in enumerate(alerts)}

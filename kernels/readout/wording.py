"""Verdicts and events in plain words."""

from thetahat.kernels.journal.events import EventCode
from thetahat.kernels.monitors.audit import NOTICE
from thetahat.kernels.monitors.verdicts import Reason
from thetahat.kernels.reports import Status
from thetahat.kernels.state import State

PARAMETER_REASONS = {
    Reason.TOO_FEW: "too few samples have been learned from",
    Reason.TOO_WIDE: "its error bar is still wide",
    Reason.POOR_FIT: "the model does not reproduce the data in a free run, so its parameters may mean nothing",
    Reason.OTHER_PINNED: "another parameter is held at a bound, which biases this one",
    Reason.ONLY_SMALL: "it looks negligible, but no parameter of this model is known well yet",
    Reason.PRECISE: "the recent data determine it, and the model fits them",
    Reason.SMALL: "it is known to within a small part of what would matter",
    Reason.FIXED: "it is fixed by the spec",
    Reason.UNEXCITED: "the recent data say too little about it",
    Reason.PINNED: "the data pull it past its bound; check the bound, the signs and the units",
    Reason.DIVERGED: "the run diverged, and has stopped at its last finite state",
}

MODEL_REASONS = PARAMETER_REASONS | {
    Reason.TOO_WIDE: "some error bars are still wide",
    Reason.POOR_FIT: "the model does not reproduce the data in a free run",
    Reason.ONLY_SMALL: "no parameter is known well yet",
    Reason.PRECISE: "the model fits the recent data, and they are varied enough",
    Reason.UNEXCITED: "the recent data are not excited enough: they vary too little to check the model",
    Reason.PINNED: "the data pull a parameter past its bound",
}

_UNCONFIRMED = "the plant was out of sight, or the readings contradict the model, and new samples must bear it out"
_TORN = "the plant does not follow the model's form, and the best value depends on the time scale"
_RIVALLED = "a flaw in the measurements, which the data cannot rule out yet, would move it"

EVENTS = {
    EventCode.EXCITATION_LOST: "the recent data no longer determine {}",
    EventCode.EXCITATION_REGAINED: "the data are varied enough again",
    EventCode.CHANGE: "the plant has changed, most clearly in {}; learning it anew",
    EventCode.DRIFT: "{} drifts, and is followed from now on",
    EventCode.OUTLIERS: "readings far from their predictions were kept out",
    EventCode.GUARD: "the model diverged, and a guard stopped it",
    EventCode.SENSOR_STUCK: "{} is stuck at one value, and is not learned from",
    EventCode.SENSOR_RECOVERED: "{} moves again",
    EventCode.ALERT_RAISED: "alert {} is raised",
    EventCode.ALERT_CLEARED: "alert {} is cleared",
    EventCode.RESET: "{} was set back",
}


def status_of(reason: int) -> Status:
    if reason >= Reason.UNEXCITED:
        return "unexcited" if reason == Reason.UNEXCITED else "invalid"
    return "trusted" if reason >= Reason.PRECISE else "learning"


def cause_of(s: State, reason: Reason, places: list[int], usual: str) -> str:
    """The words for the verdict on these parameters: the usual ones, unless more is known."""
    if reason == Reason.TOO_FEW and s.audit.gates and not s.audit.done and s.counts.learned >= 2 * NOTICE:
        return "the measurements have not been checked for flaws yet"
    if reason == Reason.TOO_WIDE and s.change.unconfirmed[places].any():
        return _UNCONFIRMED
    if reason == Reason.TOO_WIDE and s.audit.active and (2 * s.audit.doubt[places] > s.verdicts.std[places] ** 2).any():
        return _TORN if s.audit.misfit else _RIVALLED
    if status_of(reason) == "trusted" and reason != Reason.FIXED and s.change.idle_windows > 1:
        return f"{usual.replace('recent ', '')}, as of t = {s.change.learned_at:.10g}; nothing has been learned since"
    return usual


def listed(names: list[str]) -> str:
    shown = names if len(names) <= 6 else [*names[:5], f"{len(names) - 5} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))

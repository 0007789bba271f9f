"""Verdicts and events in plain words."""

from thetahat.kernels.journal.events import EventCode
from thetahat.kernels.monitors.verdicts import Reason
from thetahat.kernels.reports import Status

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


def listed(names: list[str]) -> str:
    shown = names if len(names) <= 6 else [*names[:5], f"{len(names) - 5} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))

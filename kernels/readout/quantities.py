"""What `equations` report beside their parameters: the quantities, and the states with their error bars."""

import numpy as np

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.monitors.verdicts import Reason
from thetahat.kernels.readout.uncertainty import ParameterSpread
from thetahat.kernels.readout.wording import PARAMETER_REASONS, listed, status_of
from thetahat.kernels.reports import QuantityEstimate, StateEstimate
from thetahat.kernels.spec import EquationsSpec
from thetahat.kernels.state import State


def quantity_values(s: State) -> tuple[np.ndarray, np.ndarray]:
    """Of a freshly assessed state: the values and their stds, NaN where they are not known."""
    values = s.tape.values[s.quantities.results]
    return np.where(np.isfinite(values), values, np.nan), np.where(s.quantities.std < np.inf, s.quantities.std, np.nan)


def _why(assembly: Assembly, s: State, q: int) -> str:
    reason, parts = Reason(s.quantities.reasons[q]), s.quantities.reads[q, assembly.places] == 1
    alike = parts & (s.verdicts.reasons[assembly.places] == reason)
    names = listed([name for name, blamed in zip(assembly.model.names, alike, strict=True) if blamed])
    if reason == Reason.UNEXCITED:
        return f"the recent data say too little about it, through {names}"
    if reason == Reason.PINNED:
        return f"it is made of {names}, which the data pull past a bound"
    return PARAMETER_REASONS[reason]


def quantities(assembly: Assembly, s: State) -> dict[str, QuantityEstimate]:
    found, (values, stds) = {}, quantity_values(s)
    for q, (name, quantity) in enumerate(assembly.model.quantities.items()):
        reason = "it has no finite value at these parameters" if np.isnan(values[q]) else _why(assembly, s, q)
        status = status_of(s.quantities.reasons[q])
        found[name] = QuantityEstimate(value=values[q], std=stds[q], unit=quantity.unit, status=status, reason=reason)
    return found


def states(assembly: Assembly, s: State) -> dict[str, StateEstimate]:
    """The filter's variance is for a known θ. Doubt about θ adds Ψ Σ Ψᵀ."""
    model = assembly.spec.model
    if not (isinstance(model, EquationsSpec) and s.states):
        return {}
    spread, sensitivity = ParameterSpread(assembly, s), s.observer.sensitivity[:, : s.parameters]
    with np.errstate(all="ignore"):
        from_theta = spread.variance(sensitivity) if spread.known else sensitivity**2 @ s.verdicts.std**2
        variances = np.diag(s.observer.covariance[: s.states]) + from_theta
        stds = np.sqrt(variances) if s.observer.active and s.sensors.anchored.any() else np.full(s.states, np.nan)
    described = model.initial_states | model.disturbances
    units = assembly.spec.units | {name: each.unit for name, each in described.items() if each.unit}
    return {
        name: StateEstimate(value=value, std=std, unit=units.get(name))
        for name, value, std in zip(assembly.model.state_names, s.x, stds, strict=True)
    }

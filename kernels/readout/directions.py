"""Reads the Gram matrix: its spectrum, and the weak directions by name."""

import numpy as np

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.models.transfer import TransferModel
from thetahat.kernels.monitors.verdicts import Reason
from thetahat.kernels.readout.wording import listed
from thetahat.kernels.reports import Excitation, WeakDirection
from thetahat.kernels.state import State
from thetahat.kernels.state.monitors import BUCKETS

# A parameter is tangled with others if they explain all but this share of its effect.
_TANGLED = 0.05
_PARTNER = 0.05
_STILL_INPUT = 0.25


def _matrices(s: State) -> tuple[np.ndarray, np.ndarray]:
    """The Gram matrices of the recent samples, and of all before the current bucket."""
    lower = np.tril(s.gram.sums.reshape(BUCKETS + 1, -1, s.gram.columns)[:, : s.gram.size, : s.gram.size])
    whole = lower + np.tril(lower, -1).transpose(0, 2, 1)
    return whole[:BUCKETS].sum(axis=0), whole[BUCKETS]


def _still_inputs(assembly: Assembly, s: State) -> list[str]:
    filled = s.gram.rows > 0
    recent = np.ptp(np.vstack([s.gram.low[filled], s.gram.high[filled]]), axis=0) if filled.any() else 0.0
    still = recent <= _STILL_INPUT * (s.signals.high - s.signals.low)
    return [name for i, name in enumerate(assembly.spec.inputs) if still[i] and s.signals.modelled[i]]


def _advice(names: list[str], assembly: Assembly, s: State) -> tuple[list[str], str]:
    inputs, still = assembly.model.inputs, _still_inputs(assembly, s)
    # An input of equations that has never moved is a constant, such as a level road.
    spans = dict(zip(assembly.spec.inputs, s.signals.high - s.signals.low, strict=False))
    varied = [name for name in inputs if spans[name] > 0 or assembly.spec.model.kind != "equations"]
    own = [name for name in inputs if name in names] or varied or inputs
    if moving := [name for name in own if name in still]:
        return moving, f"{listed(moving)} must move"
    if isinstance(assembly.model, TransferModel) and len(names) > 1:
        return own, f"the orders may be too high or the delay wrong, or else {listed(own)} must vary more richly"
    if len(own) > 1:
        return own, f"{listed(own)} must move independently of each other"
    return own, f"{listed(own) or 'the plant'} must move more widely, and not only by feedback"


def weak_directions(assembly: Assembly, s: State) -> list[tuple[list[int], WeakDirection]]:
    """Each with the unexcited parameters that it explains. `s` must be freshly assessed."""
    if not (s.state_space.closed or s.audit.closed_loop):
        return _by_excitation(assembly, s)
    model, weak = assembly.model, np.flatnonzero(s.verdicts.reasons[: s.judged] == Reason.UNEXCITED).tolist()
    groups = [direction.parameters for _, direction in _by_excitation(assembly, s)] if model.identifiable else []
    names = [name for group in groups if len(group) > 1 for name in group] or model.names * model.identifiable
    message = "the input only answers the output through feedback; move the set point"
    return [(weak, WeakDirection(parameters=names, inputs=model.inputs, message=message))]


def _by_excitation(assembly: Assembly, s: State) -> list[tuple[list[int], WeakDirection]]:
    if not assembly.model.identifiable or not s.built:
        if s.verdicts.overall != Reason.UNEXCITED:
            return []
        inputs, advice = _advice([], assembly, s)
        return [([], WeakDirection(parameters=[], inputs=inputs, message=f"the signals hardly vary; {advice}"))]
    groups: list[set[int]] = []
    weak = s.verdicts.reasons == Reason.UNEXCITED
    for i in np.flatnonzero(weak).tolist():
        row = s.gram.inverse[i, : s.parameters]
        group = set(np.flatnonzero(np.abs(row) > _PARTNER * row[i]).tolist()) if row[i] * _TANGLED > 1 else {i}
        touching = [other for other in groups if other & group]
        groups = [other for other in groups if other not in touching] + [group.union(*touching)]
    directions = []
    for group in groups:
        names = [name for name, i in zip(assembly.model.names, assembly.places, strict=True) if i in group]
        inputs, advice = _advice(names, assembly, s)
        problem = "cannot be told apart" if len(names) > 1 else "has too little effect on the recent data"
        direction = WeakDirection(parameters=names, inputs=inputs, message=f"{listed(names)} {problem}; {advice}")
        directions.append(([i for i in group if weak[i]], direction))
    return directions


def _is_covered(s: State, recent: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether the earlier samples, taken together, say more about the present prediction than one sample would."""
    gram = earlier if earlier.any() else recent - np.outer(s.gram.latest, s.gram.latest)
    levels, directions = np.linalg.eigh(gram)
    floor = 1e-8 * np.trace(recent + earlier) / len(gram) + 1e-150
    return bool(np.sum((s.gram.latest @ directions) ** 2 / np.maximum(levels, floor)) < 1)


def excitation(assembly: Assembly, s: State) -> Excitation:
    if not assembly.spec.diagnostics:
        return Excitation()
    directions = [direction for _, direction in weak_directions(assembly, s)]
    rows = s.gram.rows.sum()
    if not rows:
        return Excitation(excited=False if directions else None, weak_directions=directions)
    recent, earlier = _matrices(s)
    free = (s.free > 0)[s.gram.first :] & (np.arange(s.gram.first, s.parameters) < s.parameters - s.nuisances)
    best = np.sqrt(np.maximum(s.gram.strongest[: s.gram.size], np.diag(recent) / rows))
    scale = 1 / np.where(best > 1e-100, best, np.inf)
    spectrum = np.maximum(np.linalg.eigvalsh((recent / rows * np.outer(scale, scale))[np.ix_(free, free)]), 0.0)
    shares = spectrum[spectrum > 0] / spectrum.sum()
    return Excitation(
        lambda_min=spectrum[0] if spectrum.size else None,
        # Roy and Vetterli's: the exponential of the spectrum's entropy.
        effective_rank=np.exp(-shares @ np.log(shares)) if shares.size else 0.0,
        excited=None if s.verdicts.overall == Reason.TOO_FEW and not directions else not directions,
        covered=_is_covered(s, recent, earlier) if s.black_box else None,
        weak_directions=directions,
    )

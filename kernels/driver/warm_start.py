"""A new state that starts from what an estimator of another spec has learned. Everything goes by name."""

from collections.abc import Sequence

import numpy as np

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.engine.copies import carry, started
from thetahat.kernels.engine.loop import Task, perform
from thetahat.kernels.learners.guards import take_as_sound
from thetahat.kernels.monitors.excitation import take_over_sums
from thetahat.kernels.native import padded
from thetahat.kernels.spec import Spec
from thetahat.kernels.state import State

# These say where a model starts, and not what it is.
_GUESSES = {"parameters", "initial", "initial_states", "seed", "quantities"}
# Their parameters' names keep their meaning when the model is edited.
_EDITABLE = ("equations", "regression")


def _structure(spec: Spec) -> dict[str, object]:
    return spec.model.model_dump(exclude=_GUESSES)


def check_related(spec: Spec, donor: Spec, scaled: bool) -> None:
    """A `scaled` model is tied to its archive, whose columns are the signals."""
    editable = spec.model.kind == donor.model.kind and spec.model.kind in _EDITABLE and not scaled
    for key in ("outputs", "dt", "literal", "learner", *(() if editable else ("inputs", "auxiliary"))):
        if getattr(spec, key) != getattr(donor, key):
            raise ValueError(f"cannot start from an estimator whose spec has another `{key}`")
    if not editable and _structure(spec) != _structure(donor):
        raise ValueError("cannot start from an estimator whose spec has another `model`")


def _pairs(own: Sequence[str], donor: Sequence[str]) -> np.ndarray:
    """Two rows: where the shared names stand here, and where in the donor."""
    places = {name: i for i, name in enumerate(donor)}
    return np.array([(i, places[name]) for i, name in enumerate(own) if name in places], int).reshape(-1, 2).T


def _dimensions(own: Assembly, donor: Assembly) -> dict[str, np.ndarray]:
    """The pairs for each dimension of the state whose entries have names."""
    here, there = _pairs(own.model.names, donor.model.names)
    parameters = np.array([own.places[here], donor.places[there]])
    states = _pairs(own.model.state_names, donor.model.state_names)
    channels = states if own.model.needs_seconds else np.tile(np.arange(own.model.channels), (2, 1))
    wide: np.ndarray = np.c_[parameters, channels + np.array([[padded(own.model.size)], [padded(donor.model.size)]])]
    formulas = ([each.value for each in model.quantities.values()] for model in (own.model, donor.model))
    return {
        **dict.fromkeys(("d", "judged"), parameters),
        **dict.fromkeys(("wide", "gram", "solved"), wide),
        "states": states,
        "channels": channels,
        "quantities": _pairs(*formulas),
        "signals": _pairs(own.spec.inputs + own.spec.outputs, donor.spec.inputs + donor.spec.outputs),
        "model_inputs": _pairs(own.model.inputs, donor.model.inputs),
    }


def _copy_by_name(old: State, new: State, dimensions: dict[str, np.ndarray]) -> None:
    for field in State.fields.values():
        if not (field.stored and dimensions.keys() & set(field.dimensions)):
            continue
        source, target, axes = field.view(old), field.view(new), []
        for dimension, here, there in zip(field.dimensions, target.shape, source.shape, strict=True):
            pairs = dimensions.get(str(dimension), np.tile(np.arange(here * (here == there)), (2, 1)))
            axes.append(pairs[:, (pairs[0] < here) & (pairs[1] < there)])
        target[np.ix_(*(axis[0] for axis in axes))] = source[np.ix_(*(axis[1] for axis in axes))]


def warm_start(own: Assembly, donor: Assembly, old: State) -> State:
    """Where the model was edited, or a value is now out of bounds, the values are only a start and are judged anew."""
    new = own.new_state()
    # As text, since dictionaries are equal in any order.
    texts = {each.spec.model_dump_json(include={"inputs", "auxiliary", "model"}) for each in (own, donor)}
    if len(texts) == 1 or not own.model.identifiable:
        carry(old, new, State.fields)
        return new
    dimensions, first = _dimensions(own, donor), started(new).copy()
    here, there = dimensions["d"]
    if not here.size:
        raise ValueError("cannot start from an estimator whose `model` has none of these parameters")
    carry(old, new, (name for name, field in State.fields.items() if not dimensions.keys() & set(field.dimensions)))
    _copy_by_name(old, new, dimensions)
    new.prior_std[:] = np.maximum(new.prior_std, first.prior_std)
    donated = new.theta.copy()
    new.theta[:] = np.where(new.free > 0, donated.clip(new.guards.lower, new.guards.upper), first.theta)
    take_as_sound(new)
    take_over_sums(new.gram, old.gram, dimensions["gram"])
    own.learner.take_over(new, old, dimensions["wide"])
    kept = here[(new.free[here] == old.free[there]) & (new.theta[here] == donated[here])]
    own.learner.reopen(new, sorted(set(range(new.parameters)) - set(kept.tolist())))
    bounds, former = (np.array([s.guards.lower, s.guards.upper]) for s in (new, old))
    was_held = bool(old.guards.pull[there][(bounds[:, here] != former[:, there]).any(axis=0)].any())
    if was_held or not len(kept) == new.parameters == old.parameters or _structure(own.spec) != _structure(donor.spec):
        perform(new.handle, Task.REOPEN)
    return new

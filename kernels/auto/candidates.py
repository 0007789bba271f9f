"""The kinds of model that race. Each is an ordinary spec."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.engine.copies import carry, extents, frozen
from thetahat.kernels.spec import AutoSpec, KalmanSpec, LinearSpec, Spec
from thetahat.kernels.state import State

SEGMENT = 512
MAX_DELAY = 64
# A kind runs if it fits the first of these with the archive, or the second without. The plainest always runs.
_MOST_BYTES, _MOST_OWN_BYTES = 450_000, 240_000
_GRAM_SIZE = 16
_WINDOW = 128
_STATE_SPACE, _CURVED = "state space", "Hammerstein-Wiener"
# The linear model's order, and its parameters in the race and by itself; and the signals that may have curves.
_MOST_ORDER, _MOST_RACING, _MOST_ALONE, _MOST_CURVES = 12, 260, 1200, 8

# Name: the model's keys, and the learner's. They are first built in this order.
RECIPES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "linear 1": ({"order": 1, "hidden": [], "input_lags": 0}, {}),
    "linear 2": ({"order": 2, "hidden": [], "input_lags": 7}, {"noise_ratio": 0.17}),
    "forecaster": ({"order": 1, "hidden": [4]}, {"noise_ratio": 100.0, "noise_floor": 0.1, "fading": 1.0}),
    "cubic 2": (
        {"kind": "polynomial", "scaled": True, "order": 2, "degree": 3, "input_lags": 5},
        {"noise_ratio": 0.1, "noise_floor": 0.1, "fading": 1.0},
    ),
    "full network 3": (
        {"form": "full", "order": 3, "hidden": [6], "activation": "silu"},
        {"noise_ratio": 0.5, "noise_floor": 0.1, "fading": 1.0},
    ),
    "network 2": (
        {"order": 2, "hidden": [8], "input_lags": 5, "hidden_lags": 2},
        {"noise_ratio": 0.17, "noise_floor": 0.1, "fading": 1.0},
    ),
    "full quadratic 3": (
        {"kind": "polynomial", "scaled": True, "form": "full", "order": 3, "degree": 2},
        {"noise_ratio": 0.3, "noise_floor": 0.1, "fading": 1.0},
    ),
    "network 1": ({"order": 1, "hidden": [4]}, {"noise_ratio": 10.0, "noise_floor": 0.1, "fading": 1.0}),
    "full linear 6": ({"form": "full", "order": 6, "hidden": []}, {"noise_ratio": 0.17, "noise_floor": 0.05}),
    "full network 5": (
        {"form": "full", "order": 5, "hidden": [3]},
        {"noise_ratio": 0.1, "noise_floor": 0.03, "fading": 5.0},
    ),
    "full network 6": (
        {"form": "full", "order": 6, "hidden": [6], "activation": "silu"},
        {"noise_ratio": 0.03, "fading": 5.0},
    ),
    "wide network 6": ({"form": "full", "order": 6, "hidden": [8]}, {"noise_ratio": 0.03, "fading": 7.0}),
}
# The first follows the readings closely, and so is kept for forecasts however it simulates.
FORECASTER, FOLLOWER = "forecaster", "linear 2"
# These add variety, and so wait for this many readings. More than the archive holds come only with further passes.
_LATE = {"network 1": 2048, "wide network 6": 20_000}
# All that a frozen model needs in order to run.
ESSENCE = ("built", "period", "theta", "output_scale", "chain", "stops", "state_space", "noise", "signals", "clock")


def state_space(order: int, curved: bool = False) -> str:
    """The kind of the linear model that is searched for, by all of its states."""
    return f"{_CURVED if curved else _STATE_SPACE} {order}"


def candidate_spec(spec: Spec, name: str, delay: list[int], seed: int = 0) -> Spec:
    if name not in RECIPES:
        model = {"kind": "linear", "order": int(name.split()[-1]), "curves": name.startswith(_CURVED)}
        learner = spec.learner.model_dump(include={"kind", "drift", "fading"})
        return Spec.model_validate(spec.model_dump() | {"model": model, "learner": learner})
    model, learner = RECIPES[name]
    given = spec.learner.model_dump(exclude_defaults=True)
    model = {"kind": "neural", "saturation": True, "delay": delay, "seed": seed} | model
    if model["kind"] == "neural":
        model = {"linear_std": 0.3 if model["hidden"] else 1.0} | model
    return Spec.model_validate(spec.model_dump() | {"model": model, "learner": {"kind": "kalman"} | learner | given})


class Kind:
    """One recipe, sized for a stream. Sessions share it, and copy their states from its blanks."""

    def __init__(self, spec: Spec, name: str) -> None:
        self.name = name
        self.assembly = Assembly(candidate_spec(spec, name, [MAX_DELAY] * len(spec.model_inputs)), SEGMENT, _GRAM_SIZE)
        self.size, states = self.assembly.model.size, len(self.assembly.model.state_names)
        recipe: dict[str, Any] = RECIPES[name][0] if name in RECIPES else {"hidden": [], "order": 0}
        self.is_linear, self.is_random = (
            recipe.get("hidden") == [] and not name.startswith(_CURVED),
            bool(recipe.get("hidden")),
        )
        self.is_polynomial = recipe.get("kind") == "polynomial"
        self.least_readings = 4 * self.size * max(states / len(spec.outputs) - 2, 1)
        self.least_readings = max(self.least_readings, _LATE.get(name, 0))
        # With states to spare it can model a delay, and must not miss the faint start of a high-order response.
        self.head_start = 2 * (recipe["order"] > 3)
        # Rough microseconds a sample. Work is budgeted by these, and never by the clock.
        self.coast_cost = 0.1 + self.size / 1000
        self.learn_cost = 0.3 + self.size**2 / 7000 + self.size * states * (states + 4) / 8000

    def is_small(self) -> bool:
        if 8 * self.size**2 > _MOST_BYTES:
            return False
        return self._blank.buffer.nbytes <= _MOST_OWN_BYTES or self._blank_leader.buffer.nbytes <= _MOST_BYTES

    def descent_cost(self, rows: int) -> float:
        tracing = 0.1 + self.size * (len(self.assembly.model.state_names) + 1) / 700
        return 300 + rows * (tracing + 1.3 * self.coast_cost) + self.size**3 / 1000

    @property
    def prior_stds(self) -> np.ndarray:
        return self._blank.prior_std

    def _new_state(self, *without: str) -> State:
        s = self.assembly.new_state(without)
        # The race has its own test for a change, which a network's loose weights do not mislead.
        s.change.active, s.review.length = False, _WINDOW
        # The linear model is fitted anew when its monitors say that it lags.
        s.fit.in_race, s.verdicts.active = True, s.verdicts.active or self.name not in RECIPES
        # A frozen model keeps the noise that it was packed with.
        s.noise.adaptive[:] *= "kalman" not in without
        return s

    @cached_property
    def _blank(self) -> State:
        return self._new_state("archive")

    @cached_property
    def _blank_leader(self) -> State:
        return self._new_state()

    @cached_property
    def _blank_frozen(self) -> State:
        return frozen(self._new_state("archive", "gram", "kalman"))

    def blank(self, leads: bool = False) -> State:
        """Only the leader has room for the archive."""
        return (self._blank_leader if leads else self._blank).copy()

    def recast(self, source: State, leads: bool = False) -> State:
        s = self.blank(leads)
        carry(source, s, State.fields)
        return s

    def pack(self, s: State) -> np.ndarray:
        """The model alone, without its state or what it needs to learn."""
        return s.integers[_essence(s.layout.tobytes())]

    def unpack(self, packed: np.ndarray) -> State:
        """As a frozen state."""
        s = self._blank_frozen.copy()
        s.integers[_essence(s.layout.tobytes())] = packed
        return s

    def blank_frozen(self) -> State:
        return self._blank_frozen.copy()


@lru_cache(maxsize=256)
def _essence(layout: bytes) -> np.ndarray:
    spans = extents(np.frombuffer(layout, np.int64).reshape(-1, 4), ESSENCE)
    return np.concatenate([np.arange(start, stop) for start, stop, _ in spans])


class Kinds(dict[str, Kind]):
    """The recipes, in the order in which they are first built. The linear model's kinds are made when asked for."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self._searched = spec, dict[str, Kind]()
        given = spec.model if isinstance(spec.model, LinearSpec) else None
        m, p, most = len(spec.model_inputs) + 1, len(spec.outputs), _MOST_ALONE if given else _MOST_RACING
        # Beside the plant's states there may be two of the noise, or one for each output.
        self.most_order = (most - p * m) // (m + 3 * p) - max(p, 2)
        order, delay = (given.order, given.delay) if given else (None, None)
        if given and self.most_order < (order or 1):
            raise ValueError(f"a linear model of these signals may have an order of at most {max(self.most_order, 0)}")
        if isinstance(delay, list) and len(delay) != m - 1:
            raise ValueError(f"delay needs one number, or one for each of the {m - 1} inputs")
        self.bends = given.curves if given else m + p <= _MOST_CURVES
        self.orders = range(order or 1, (order or min(self.most_order, _MOST_ORDER)) + 1)
        self.lags = None if delay is None else tuple((np.broadcast_to(delay, m - 1) - 1).tolist())

    def __missing__(self, name: str) -> Kind:
        if name not in self._searched:
            if not self.can_search_for(name):
                raise KeyError(name)
            self._searched[name] = Kind(self.spec, name)
        return self._searched[name]

    def can_search_for(self, name: str) -> bool:
        orders = range(1, self.orders.stop + max(len(self.spec.outputs), 2))
        return any(name == state_space(order, curved) for order in orders for curved in {False, self.bends})

    @property
    def plainest(self) -> Kind:
        return next(iter(self.values())) if self else self[state_space(self.orders[0])]


@lru_cache(maxsize=32)
def _kinds(spec_json: str, kept: frozenset[str]) -> Kinds:
    spec = Spec.model_validate_json(spec_json)
    kinds = Kinds(spec)
    for name in RECIPES if isinstance(spec.model, AutoSpec) else ():
        try:
            kind = Kind(spec, name)
        except ValueError:
            if not kinds:
                raise
        else:
            if not kinds or name in kept or kind.is_small():
                kinds[name] = kind
    return kinds


def kinds_for(spec: Spec, kept: frozenset[str] = frozenset()) -> Kinds:
    """Those that are small enough, and any that are named in `kept`."""
    if spec.literal:
        raise ValueError(
            f"`literal` reproduces a published recursion, which `{spec.model.kind}` is not: set model.kind"
        )
    if not isinstance(spec.learner, KalmanSpec):
        raise ValueError(f"`{spec.model.kind}` learns with `kalman`; to use `{spec.learner.kind}`, set model.kind")
    model = AutoSpec() if isinstance(spec.model, AutoSpec) else spec.model
    return _kinds(spec.model_copy(update={"tags": {}, "model": model}).model_dump_json(), kept)

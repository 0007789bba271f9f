"""The structured recurrent model of Wigren, Zhang and Mattsson: chains of integrators, each driven by a static f.

    xᵢ ← xᵢ + T xᵢ₊₁        xₙ ← xₙ + T f(x, u, θ)        ŷ = C x        (their equations 5 and 6; n = 0 gives ŷ = f)

As published, u(k) first shows in y(k + n). Outside `literal` each xᵢ therefore takes the new xᵢ₊₁, f may see u(k) itself
(input lead), and signals and states are scaled to unit size. f's arguments are z = [x; features], and a feature is a
weighted sum of past inputs (taps): a level, a backward difference, or a lag for the linear path.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from thetahat.kernels.expressions.compiler import Tape
from thetahat.kernels.models.base import Model, centres_and_scales, or_size
from thetahat.kernels.native import Block, Indices, Matrix, Table, Vector, inline, rescale, scratch, setting, stored
from thetahat.kernels.spec import ChainSpec, Spec
from thetahat.kernels.stream.history import lagged

if TYPE_CHECKING:
    from thetahat.kernels.state import State

# A scaled state this far out has left everything that the model was made for.
_STATE_LIMIT = 100.0


class Chain(Block):
    length: int = setting()
    count: int = setting()  # of chains, and so of f's outputs
    features: int = setting()
    explicit: bool = setting()
    tap_ends: Indices = setting("features")
    tap_sources: Table = setting("taps", 2)  # input, lag
    delay: Indices = stored("model_inputs")  # added to each of an input's lags
    tap_weights: Vector = stored("taps")
    feature_offset: Vector = stored("features")
    coupling: Vector = stored("states")  # what a period adds to each state, per unit of what drives it
    observation: Matrix = stored("outputs", "states")
    centre: Vector = stored("outputs")
    z: Vector = scratch("arguments")
    factor: Vector = scratch("chains")  # by which each output of f counts
    f: Vector = scratch("chains")
    slope: Matrix = scratch("chains", "states")  # ∂f/∂x


class Feature(NamedTuple):
    name: str
    source: int
    taps: dict[int, float]  # lag: weight


def _rms(values: np.ndarray) -> float:
    values = values[~np.isnan(values)]
    return math.sqrt(np.mean(values**2)) if values.size else 0.0


class ChainModel(Model):
    black_box = True
    stretches = True

    def __init__(self, spec: Spec, tape: Tape) -> None:
        super().__init__(spec, tape)
        chain = cast(ChainSpec, spec.model)
        self.length, self.measurement = chain.order, self._measurement(chain)
        self.count = len(spec.outputs) if chain.measurement is None else 1
        owners = spec.outputs if chain.measurement is None else ["x"]
        self.state_names = [owner + "'" * k for owner in owners for k in range(self.length)]
        self.channels = self.count if self.length else 0
        self.needs_scales = not spec.literal
        if spec.literal and chain.input_derivatives and spec.dt is None:
            raise ValueError("a literal model with input_derivatives needs dt")
        self.features = [
            Feature(name + "'" * k, i, {lag: (-1) ** lag * math.comb(k, lag) for lag in range(k + 1)})
            for i, name in enumerate(self.inputs)
            for k in range(chain.input_derivatives + 1)
        ]
        # A delay of 1 is the plant that holds its input over a step; 0 is input lead.
        self.variants = (1, 0) if self.length else (0,)
        self.memory = self.length

    def _measurement(self, chain: ChainSpec) -> np.ndarray:
        outputs = len(self.spec.outputs)
        if chain.measurement is None:
            return np.kron(np.eye(outputs), np.eye(1, chain.order))
        if not chain.order or [len(row) for row in chain.measurement] != [chain.order] * outputs:
            raise ValueError(f"measurement needs a row for each of the {outputs} outputs, of `order` numbers each")
        if not all(any(row) for row in chain.measurement):
            raise ValueError("measurement has a row of zeros, so that output could never be predicted")
        return np.array(chain.measurement)

    def count_features(self) -> None:
        """Call this once `features` is complete."""
        self.lags = max((max(feature.taps) for feature in self.features), default=0) + 1
        self.sizes |= {
            "features": len(self.features),
            "taps": sum(len(feature.taps) for feature in self.features),
            "arguments": len(self.state_names) + len(self.features),
            "chains": self.count,
        }

    def configure(self, s: "State") -> None:
        chain, literal = s.chain, self.spec.literal
        chain.length, chain.count, chain.features, chain.explicit = self.length, self.count, len(self.features), literal
        chain.tap_ends[:] = np.cumsum([len(feature.taps) for feature in self.features])
        chain.tap_sources[:] = np.reshape([(f.source, lag) for f in self.features for lag in f.taps], (-1, 2))
        s.direct = not self.length
        s.noise.member[:] = np.repeat(np.arange(self.channels), self.length)
        if literal:
            s.period, chain.coupling, chain.observation, chain.delay = 1.0, 1.0, self.measurement, self.variants[0]
            self._weigh_taps(s, [(self.spec.dt or 1.0) ** -max(feature.taps) for feature in self.features])
            self._aim_noise(s)
        else:
            s.observer.start_variance[:] = 1.0

    def _weigh_taps(self, s: "State", gains: Any) -> None:
        pairs = zip(self.features, gains, strict=True)
        s.chain.tap_weights[:] = [gain * weight for feature, gain in pairs for weight in feature.taps.values()]

    def _aim_noise(self, s: "State") -> None:
        """Process noise enters where f does."""
        for c in range(self.channels):
            own, direction = slice(c * self.length, (c + 1) * self.length), s.noise.direction[c]
            if s.chain.explicit:
                direction[own.stop - 1] = 1.0
            else:
                direction[own] = np.cumprod(s.chain.coupling[own][::-1])[::-1]
                effects = s.chain.observation @ direction
                s.noise.owner[c] = np.argmax(np.abs(effects) / s.output_scale)
                direction /= abs(effects[s.noise.owner[c]]) or 1.0

    def build(self, s: "State", rows: np.ndarray, variant: Any) -> None:
        u, y = self.signals_of(rows)
        s.chain.delay[:] = variant
        self._scale_features(s, u)
        s.chain.centre[:] = centres = centres_and_scales(y)[0]
        if self.length:
            self._scale_states(s, np.where(rows[:, -2:-1] < 0, np.nan, y - centres))
            self._aim_noise(s)

    def _scale_features(self, s: "State", u: np.ndarray) -> None:
        past = np.vstack([np.repeat(u[:1], self.lags, axis=0), u])
        values = np.zeros((len(u), len(self.features)))
        for i, feature in enumerate(self.features):
            for lag, weight in feature.taps.items():
                values[:, i] += weight * past[self.lags - lag :][: len(u), feature.source]
        centres, scales = centres_and_scales(values)
        # A feature that has not moved is left out until it does.
        gains = np.where(scales > 1e-60, 1 / or_size(scales, centres), 0.0)
        self._weigh_taps(s, gains)
        s.chain.feature_offset[:] = -centres * gains

    def _scale_states(self, s: "State", y: np.ndarray) -> None:
        """Each state is sized like the difference of the output that it stands for, in units per period."""
        seconds = np.tile(s.period ** np.arange(self.length), self.count)
        sizes = []
        for c in range(self.count):
            known = np.flatnonzero(~np.isnan(y[:, c]))
            series = np.interp(np.arange(len(y)), known, y[known, c]) if known.size else np.zeros(len(y))
            differences = [_rms(np.diff(series, k)) for k in range(1, self.length + 1)]
            sizes.append(np.maximum([s.output_scale[c], *differences], 1e-6 * s.output_scale[c]))
        if cast(ChainSpec, self.spec.model).measurement is not None:
            # One rate of change links the sizes, and the first output fixes the whole.
            ratios = (sizes[0][1] / sizes[0][0]) ** np.arange(self.length + 1)
            sizes = [ratios * s.output_scale[0] / np.linalg.norm(self.measurement[0] * ratios[:-1] / seconds)]
        scales = np.array(sizes)
        s.chain.coupling[:] = (scales[:, 1:] / scales[:, :-1]).ravel()
        s.chain.observation[:] = self.measurement * scales[:, :-1].ravel() / seconds
        first = self.measurement[:, :: self.length]
        s.chain.centre[:] = first @ np.linalg.pinv(first / s.output_scale[:, None]) @ (s.chain.centre / s.output_scale)

    def scaling(self, s: "State") -> dict[str, list[float]]:
        names = ("delay", "tap_weights", "feature_offset", "coupling", "observation", "centre")
        return {name: getattr(s.chain, name).ravel().tolist() for name in names} | {
            "output_scale": s.output_scale.tolist(),
            "period": [s.period],
        }


@inline
def prepare(s: "State", step: float) -> None:
    """Fill z and `factor` for f."""
    chain, n = s.chain, s.states
    for i in range(n):
        chain.z[i] = s.x[i]
    tap = 0
    for feature in range(chain.features):
        value = chain.feature_offset[feature]
        while tap < chain.tap_ends[feature]:
            source = chain.tap_sources[tap, 0]
            value += chain.tap_weights[tap] * lagged(s.history, chain.tap_sources[tap, 1] + chain.delay[source])[source]
            tap += 1
        chain.z[n + feature] = value
    for q in range(chain.count):
        chain.factor[q] = step / s.period * chain.coupling[(q + 1) * chain.length - 1] if n else s.output_scale[q]


@inline
def gradient_row(s: "State", q: int) -> Vector:
    """Where f is to write factor · ∂f/∂θ for its output q."""
    return s.B[(q + 1) * s.chain.length - 1] if s.states else s.D[q]


@inline
def integrate(s: "State", step: float) -> None:
    chain, x, x_next, A = s.chain, s.x, s.x_next, s.A
    for q in range(chain.count):
        top = (q + 1) * chain.length - 1
        x_next[top] = x[top] + chain.factor[q] * chain.f[q]
        for j in range(s.states):
            A[top, j] = chain.factor[q] * chain.slope[q, j] + (j == top)
        for i in range(top - 1, top - chain.length, -1):
            coupling = step / s.period * chain.coupling[i]
            if chain.explicit:
                x_next[i] = x[i] + coupling * x[i + 1]
                A[i, i], A[i, i + 1] = 1.0, coupling
            else:
                x_next[i] = x[i] + coupling * x_next[i + 1]
                rescale(A[i], coupling, A[i + 1], s.state_groups)
                A[i, i] += 1.0
                rescale(s.B[i], coupling, s.B[i + 1], s.groups)
    if not chain.explicit:
        for i in range(s.states):
            if abs(x_next[i]) > _STATE_LIMIT:
                x_next[i] = math.copysign(_STATE_LIMIT, x_next[i])
                rescale(A[i], 0.0, A[i], s.state_groups)


@inline
def observe(s: "State") -> None:
    chain = s.chain
    for j in range(s.outputs):
        value = chain.centre[j] + (0.0 if s.states else chain.factor[j] * chain.f[j])
        for i in range(s.states):
            s.C[j, i] = chain.observation[j, i]
            value += chain.observation[j, i] * s.x[i]
        s.prediction[j] = value

"""The structured recurrent model of Wigren, Zhang and Mattsson: chains of integrators, each driven by a static f.

    xᵢ ← xᵢ + T xᵢ₊₁        xₙ ← xₙ + T f(x, u, θ)        ŷ = C x        (their equations 5 and 6; n = 0 gives ŷ = f)

As published, u(k) first shows in y(k + n). Outside `literal` each xᵢ therefore takes the new xᵢ₊₁, f may see u(k)
itself (input lead), and signals and states are scaled to unit size. f's arguments are z = [x; features], and a feature
is a weighted sum of past inputs (taps): a level, a backward difference, or a lag for the linear path.

The full form is a set of chains of one state each, of which the first are the outputs. So f drives every state.
"""

import math
from typing import Any, NamedTuple, cast

import numpy as np

from thetahat.kernels.expressions.compiler import Tape
from thetahat.kernels.filter.noise import aim_channel, start_ratios
from thetahat.kernels.models.base import Model, centres_and_scales, or_size
from thetahat.kernels.models.batch import filled
from thetahat.kernels.models.guesses import chain_guess, full_guess
from thetahat.kernels.models.stops import find_stops, set_stops
from thetahat.kernels.native import Vector, inline, rescale
from thetahat.kernels.rows import LEARN, STEP
from thetahat.kernels.screening.history import lagged
from thetahat.kernels.spec import ChainSpec, Spec
from thetahat.kernels.state import State

# A scaled state this far out has left everything that the model was made for.
STATE_LIMIT = 100.0


class Feature(NamedTuple):
    name: str
    source: int
    taps: dict[int, float]  # lag: weight


def lag_features(inputs: list[str], count: int, order: int) -> list[Feature]:
    """Past inputs. The first are single samples; the later ones are means over windows that widen."""
    features, start = [], 1
    for k in range(count):
        width = 1 if k < max(order, 4) else round(0.4 * start)
        taps = dict.fromkeys(range(start, start + width), 1 / width)
        features += [Feature(f"{name}[-{start}]", i, taps) for i, name in enumerate(inputs)]
        start += width
    return features


def _rms(values: np.ndarray) -> float:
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
        self.full = chain.form == "full"
        if (self.full or chain.saturation) and (spec.literal or chain.measurement or not chain.order):
            raise ValueError('form = "full" and saturation need an order above 0, and no `literal` or `measurement`')
        if self.full:
            self.length, self.count = 1, self.count * chain.order
            self.measurement = np.eye(len(spec.outputs), self.count)
            self.state_names = spec.outputs + [f"x[{i}]" for i in range(len(spec.outputs), self.count)]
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
        if chain.delay is not None:
            if isinstance(chain.delay, list) and len(chain.delay) != len(self.inputs):
                raise ValueError(f"delay needs one number, or one for each of the {len(self.inputs)} inputs")
            self.variants = (chain.delay,)
        self.memory = chain.order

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
        self.lags = max((max(feature.taps) for feature in self.features), default=0)
        self.lags += int(np.max(self.variants, initial=1))
        self.sizes |= {
            "features": len(self.features),
            "taps": sum(len(feature.taps) for feature in self.features),
            "arguments": len(self.state_names) + len(self.features),
            "chains": self.count,
        }

    def configure(self, s: State) -> None:
        chain, literal = s.chain, self.spec.literal
        chain.length, chain.count, chain.features, chain.explicit = self.length, self.count, len(self.features), literal
        chain.tap_ends[:] = np.cumsum([len(feature.taps) for feature in self.features])
        chain.tap_sources[:] = np.reshape([(f.source, lag) for f in self.features for lag in f.taps], (-1, 2))
        s.direct = not self.length
        if literal:
            s.period, chain.coupling[:], chain.observation[:], chain.delay[:] = (
                1.0,
                1.0,
                self.measurement,
                self.variants[0],
            )
            self._keep_features_raw(s, self.spec.dt or 1.0)
            self._aim_noise(s)
        else:
            s.observer.start_variance[:] = 1.0

    def _weigh_taps(self, s: State, gains: Any) -> None:
        pairs = zip(self.features, gains, strict=True)
        s.chain.tap_weights[:] = [gain * weight for feature, gain in pairs for weight in feature.taps.values()]

    def _keep_features_raw(self, s: State, period: float) -> None:
        self._weigh_taps(s, [period ** -max(feature.taps) for feature in self.features])
        s.chain.feature_offset[:] = 0.0

    def _keep_outputs_raw(self, s: State) -> None:
        s.chain.centre[:] = 0.0

    def _aim_noise(self, s: State) -> None:
        """Process noise enters where f does."""
        for c in range(self.channels):
            own, direction, owner = slice(c * self.length, (c + 1) * self.length), np.zeros(s.states), 0
            if s.chain.explicit:
                direction[own.stop - 1] = 1.0
            else:
                direction[own] = np.cumprod(s.chain.coupling[own][::-1])[::-1]
                effects = np.abs(s.chain.observation @ direction)
                owner = int(np.argmax(effects / s.output_scale)) if effects.any() else c % s.outputs
                # A hidden state of the full form is taken to be as large as an output.
                effect = effects[owner] or direction[own.start] * s.output_scale[owner]
                direction /= effect
                # The user gives process noise in the output's units.
                s.noise.intensity[own] *= direction[own] ** 2
                if (ratio := getattr(self.spec.learner, "noise_ratio", None)) is not None:
                    start_ratios(s.noise, c, (ratio * effect / s.output_scale[owner]) ** 2)
            aim_channel(s.noise, c, direction, owner)

    def build(self, s: State, rows: np.ndarray, variant: Any) -> None:
        u, y = self.signals_of(rows)
        s.chain.delay[:] = variant
        features = self._scale_features(s, u)
        s.chain.centre[:] = centres = centres_and_scales(y)[0]
        if not self.length:
            return
        chain, series = cast(ChainSpec, self.spec.model), filled(y - centres)
        # A difference across a gap, or across a stretch that is not to be learned from, is not the plant's.
        clean = np.convolve((rows[:, STEP] < 0) | (rows[:, LEARN] == 0), np.ones(self.length))[: len(y)] == 0
        guess: np.ndarray | None
        if self.full:
            s.chain.observation[:] = self.measurement * s.output_scale[:, None]
            sources = [feature.source for feature in self.features]
            s.chain.coupling[:], guess = full_guess(series / s.output_scale, features, sources, clean, self.count)
        else:
            self._scale_states(s, series, clean)
            guess = (
                None if chain.measurement else chain_guess(series / s.output_scale, features, clean, s.chain.coupling)
            )
        self._aim_noise(s)
        if guess is not None and chain.initial is None:
            self.start_linear(s, guess)
        if chain.saturation:
            set_stops(s.stops, find_stops(y))

    def draw(self, s: State, seed: int) -> None:
        """Set θ and its prior, with this seed for what is random in them."""

    def start_linear(self, s: State, guess: np.ndarray) -> None:
        """Start f as guess · [z; 1]."""

    def _scale_features(self, s: State, u: np.ndarray) -> np.ndarray:
        """Returns their scaled values."""
        past = np.vstack([np.repeat(u[:1], self.lags, axis=0), u]).T.copy()
        values, delay = np.zeros((len(self.features), len(u))), s.chain.delay.tolist()
        for value, feature in zip(values, self.features, strict=True):
            for lag, weight in feature.taps.items():
                start = self.lags - lag - delay[feature.source]
                value += weight * past[feature.source, start : start + len(u)]
        centres, scales = centres_and_scales(values.T)
        # A feature that has not moved is left out until it does.
        gains = np.where(scales > 1e-60, 1 / or_size(scales, centres), 0.0)
        self._weigh_taps(s, gains)
        s.chain.feature_offset[:] = -centres * gains
        return (values.T - centres) * gains

    def _scale_states(self, s: State, y: np.ndarray, clean: np.ndarray) -> None:
        """Each state is sized like the difference of the output that it stands for, in units per period."""
        seconds = np.tile(s.period ** np.arange(self.length), self.count)
        sizes = []
        for c in range(self.count):
            differences = [_rms(np.diff(y[:, c], k)[clean[k:]]) for k in range(1, self.length + 1)]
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

    def scaling(self, s: State) -> dict[str, list[float]]:
        names = ("delay", "tap_weights", "feature_offset", "coupling", "observation", "centre")
        return {name: getattr(s.chain, name).ravel().tolist() for name in names} | {
            "output_scale": s.output_scale.tolist(),
            "period": [s.period],
            "stops": np.r_[s.stops.low, s.stops.high].tolist() if s.stops.active else [],
        }


@inline
def prepare(s: State, step: float) -> None:
    """Fill z and `factor` for f."""
    chain, n = s.chain, s.states
    for i in range(n):
        s.drive.z[i] = s.x[i]
    tap = 0
    for feature in range(chain.features):
        source = chain.tap_sources[tap, 0]
        first = lagged(s.history, chain.tap_sources[tap, 1] + chain.delay[source])[source]
        value, weight = chain.feature_offset[feature], chain.tap_weights[tap]
        # Taken from the first tap, so that the difference of a still input is exactly zero.
        for later in range(tap + 1, chain.tap_ends[feature]):
            past = lagged(s.history, chain.tap_sources[later, 1] + chain.delay[source])[source]
            value += chain.tap_weights[later] * (past - first)
            weight += chain.tap_weights[later]
        s.drive.z[n + feature], tap = value + weight * first, chain.tap_ends[feature]
    for q in range(chain.count):
        s.drive.factor[q] = step / s.period * chain.coupling[(q + 1) * chain.length - 1] if n else s.output_scale[q]


@inline
def gradient_row(s: State, q: int) -> Vector:
    """Where f is to write factor · ∂f/∂θ for its output q."""
    return s.B[(q + 1) * s.chain.length - 1] if s.states else s.D[q]


@inline
def integrate(s: State, step: float) -> None:
    chain, x, x_next, A = s.chain, s.x, s.x_next, s.A
    for q in range(chain.count):
        top = (q + 1) * chain.length - 1
        x_next[top] = x[top] + s.drive.factor[q] * s.drive.f[q]
        for j in range(0 if s.coasting else s.states):
            A[top, j] = s.drive.factor[q] * s.drive.slope[q, j] + (j == top)
        for i in range(top - 1, top - chain.length, -1):
            coupling = step / s.period * chain.coupling[i]
            if chain.explicit:
                x_next[i] = x[i] + coupling * x[i + 1]
                A[i, i], A[i, i + 1] = 1.0, coupling
            else:
                x_next[i] = x[i] + coupling * x_next[i + 1]
                if s.coasting:
                    continue
                rescale(A[i], coupling, A[i + 1], s.state_groups)
                A[i, i] += 1.0
                rescale(s.B[i], coupling, s.B[i + 1], s.groups)
    if not chain.explicit:
        for i in range(s.states):
            if abs(x_next[i]) > STATE_LIMIT:
                x_next[i] = math.copysign(STATE_LIMIT, x_next[i])
                rescale(A[i], 0.0, A[i], s.state_groups)


@inline
def observe(s: State) -> None:
    chain = s.chain
    for j in range(s.outputs):
        value = chain.centre[j] + (0.0 if s.states else s.drive.factor[j] * s.drive.f[j])
        for i in range(s.states):
            s.C[j, i] = chain.observation[j, i]
            value += chain.observation[j, i] * s.x[i]
        s.prediction[j] = value

"""f as a neural network: aₗ = σ(Wₗ aₗ₋₁ + bₗ) from a₀ = z, and f = W aₗ + b, plus a linear path L z outside `literal`.

Users see each layer's weights, a row per unit, then its biases. The kernels keep a hidden layer's weights a column at a
time, with the biases as the last column, so that they work on four units at once. Each output of f has one row: its
weights, its bias, then its linear path.
"""

from itertools import pairwise
from typing import cast

import numpy as np

from thetahat.kernels.expressions.compiler import Tape
from thetahat.kernels.models.activations import ACTIVATIONS, activate
from thetahat.kernels.models.chain import ChainModel, gradient_row, lag_features
from thetahat.kernels.native import dot, inline, lanes, rescale
from thetahat.kernels.spec import NeuralSpec, Spec
from thetahat.kernels.state import State

# Prior stds on scaled signals. The linear path is freest, so that the units learn only what it cannot.
_OUTPUT_STD, _HIDDEN_STD = 0.3, 0.2


class NeuralModel(ChainModel):
    parts = ("chain", "drive", "stops", "network")
    identifiable = False
    passes = 2

    def __init__(self, spec: Spec, tape: Tape) -> None:
        super().__init__(spec, tape)
        self.neural = neural = cast(NeuralSpec, spec.model)
        self.widths = [len(self.state_names) + len(self.features), *neural.hidden]
        lags = neural.input_lags
        if lags is None:
            lags = 0 if spec.literal or self.full else neural.order
        if neural.hidden_lags > lags or (lags and spec.literal):
            raise ValueError("hidden_lags cannot exceed input_lags, and a literal model has neither")
        self.features += lag_features(self.inputs, lags, neural.order)
        self.widths[0] += neural.hidden_lags * len(self.inputs)
        self.count_features()
        self.linear_size = 0 if spec.literal else self.sizes["arguments"]
        if not neural.hidden:
            self.widths, self.linear_size = [0], self.sizes["arguments"]
        self.row = self.widths[-1] + 1 + self.linear_size
        self.starts = np.cumsum([0, *((before + 1) * width for before, width in pairwise(self.widths))])
        self.size = int(self.starts[-1]) + self.count * self.row
        self.sizes |= {"levels": len(self.widths), "widest": max(self.widths)}
        if neural.initial is not None and len(neural.initial) != self.size:
            raise ValueError(f"initial needs this network's {self.size} parameters, not {len(neural.initial)}")

    def _blocks(self) -> dict[str, np.ndarray]:
        """The places in θ of each weight matrix and bias vector, in the users' order."""
        blocks: dict[str, np.ndarray] = {}
        for layer, (before, width) in enumerate(pairwise(self.widths)):
            columns = self.starts[layer] + np.arange((before + 1) * width).reshape(before + 1, width)
            blocks |= {f"W{layer + 1}": columns[:-1].T, f"b{layer + 1}": columns[-1]}
        rows = self.starts[-1] + np.arange(self.count * self.row).reshape(self.count, self.row)
        last, width = len(self.widths), self.widths[-1]
        if not self.neural.hidden:
            return {"W1": rows[:, 1:], "b1": rows[:, 0]}
        return blocks | {f"W{last}": rows[:, :width], f"b{last}": rows[:, width], "L": rows[:, width + 1 :]}

    @property
    def names(self) -> list[str]:
        blocks = self._blocks().items()
        return [f"{name}[{','.join(map(str, at))}]" for name, places in blocks for at in np.ndindex(places.shape)]

    @property
    def places(self) -> np.ndarray:
        return np.concatenate([places.ravel() for places in self._blocks().values()])

    def configure(self, s: State) -> None:
        super().configure(s)
        network = s.network
        network.layers, network.activation = len(self.widths) - 1, ACTIVATIONS.index(self.neural.activation)
        network.linear, network.row, network.widths[:], network.starts[:] = (
            self.linear_size,
            self.row,
            self.widths,
            self.starts,
        )
        network.masks[:] = np.arange(self.sizes["widest"]) < np.array(self.widths)[:, None]
        self.draw(s, self.neural.seed)

    def draw(self, s: State, seed: int) -> None:
        random = np.random.default_rng(seed)
        for layer, (before, width) in enumerate(pairwise(self.widths)):
            sizes = np.repeat([0.7 / np.sqrt(max(before, 1))] * before + [0.7], width)
            s.theta[self.starts[layer] : self.starts[layer + 1]] = sizes * random.standard_normal(len(sizes))
        s.prior_std[:] = _HIDDEN_STD
        outputs, stds = (vector[self.starts[-1] :].reshape(self.count, self.row) for vector in (s.theta, s.prior_std))
        outputs[:, : self.widths[-1]] = 0.01 * random.standard_normal((self.count, self.widths[-1]))
        stds[:] = np.where(np.arange(self.row) < self.widths[-1], _OUTPUT_STD, self.neural.linear_std)
        if self.neural.initial is not None:
            s.theta[self.places] = self.neural.initial

    def start_linear(self, s: State, guess: np.ndarray) -> None:
        rows = s.theta[self.starts[-1] :].reshape(self.count, self.row)
        rows[:, self.widths[-1] :] = np.roll(guess, 1, axis=1)


@inline
def evaluate(s: State) -> None:
    """f, ∂f/∂x and factor · ∂f/∂θ at z."""
    network, chain, theta, layers = s.network, s.chain, s.theta, s.network.layers
    for layer in range(layers):
        source = network.values[layer] if layer else s.drive.z
        before, width, weights = network.widths[layer], network.widths[layer + 1], theta[network.starts[layer] :]
        groups, sums = (width + 3) >> 2, lanes(network.values[layer + 1])
        for g in range(groups):
            sums[g] = lanes(weights[before * width :])[g]
        for i in range(before):
            column, value = lanes(weights[i * width :]), source[i]
            for g in range(groups):
                sums[g] += value * column[g]
        activate(
            network.activation, network.values[layer + 1], network.slopes[layer + 1], network.masks[layer + 1], groups
        )
    top, last = network.values[layers], network.widths[layers]
    last_groups = (last + 3) >> 2

    for q in range(chain.count):
        at = network.starts[layers] + q * network.row
        weights, gradient, factor = theta[at:], gradient_row(s, q), s.drive.factor[q]
        value = dot(weights, top, last_groups) + weights[last]
        for i in range(network.linear):
            value += weights[last + 1 + i] * s.drive.z[i]
        s.drive.f[q] = value
        if s.coasting:
            continue
        for i in range(s.states):
            s.drive.slope[q, i] = weights[last + 1 + i] if network.linear else 0.0

        for g in range(last_groups):
            lanes(network.deltas[layers])[g] = lanes(weights)[g] * lanes(network.slopes[layers])[g]
        for layer in range(layers - 1, -1, -1):
            width, columns, delta = network.widths[layer + 1], theta[network.starts[layer] :], network.deltas[layer + 1]
            for i in range(network.widths[layer] if layer else s.states):
                through = dot(columns[i * width :], delta, (width + 3) >> 2)
                if layer:
                    network.deltas[layer, i] = through * network.slopes[layer, i]
                else:
                    s.drive.slope[q, i] += through

        # In rising order, since a column's last group may spill zeros into the next column.
        for layer in range(layers):
            source = network.values[layer] if layer else s.drive.z
            before, width, columns = network.widths[layer], network.widths[layer + 1], gradient[network.starts[layer] :]
            for i in range(before + 1):
                scale = factor * source[i] if i < before else factor
                rescale(columns[i * width :], scale, network.deltas[layer + 1], (width + 3) >> 2)
        rescale(gradient[at:], factor, top, last_groups)
        gradient[at + last] = factor
        for i in range(network.linear):
            gradient[at + last + 1 + i] = factor * s.drive.z[i]

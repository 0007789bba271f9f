"""f as a polynomial: a parameter for each product of up to `degree` states and inputs.

The terms are in the user's units, so that θ is too. Outside `literal` the chain keeps its states at unit size; f undoes
that on the way in and redoes it on the way out, unless it is `scaled`, and so a black box like a network. Each term is
an earlier term times one argument, which gives all the values in one pass, and ∂f/∂x in one pass back.
"""

import math
from collections import Counter
from itertools import combinations_with_replacement
from typing import Any, cast

import numpy as np

from thetahat.kernels.expressions.compiler import Tape
from thetahat.kernels.models.base import centres_and_scales, or_size
from thetahat.kernels.models.chain import ChainModel, gradient_row, lag_features
from thetahat.kernels.models.regression import WIDE_PRIOR
from thetahat.kernels.native import dot, kernel
from thetahat.kernels.spec import PolynomialSpec, Spec
from thetahat.kernels.state import State

MOST_PARAMETERS = 2000
# The prior std of a curved term, beside 1 for a straight one, were the signals centred and scaled.
_CURVED_STD = 0.3
# Where they are, each further degree shrinks the prior std by this factor.
_SCALED_DECAY = 0.07


class PolynomialModel(ChainModel):
    parts = ("chain", "drive", "stops", "polynomial")
    passes = 2

    def __init__(self, spec: Spec, tape: Tape) -> None:
        super().__init__(spec, tape)
        self.polynomial = polynomial = cast(PolynomialSpec, spec.model)
        if (polynomial.scaled and (spec.literal or not self.length)) or (
            polynomial.input_lags and not polynomial.scaled
        ):
            raise ValueError("input_lags needs `scaled`, which needs an order above 0 and no `literal`")
        curved = len(self.state_names) + len(self.features)
        self.features += lag_features(self.inputs, polynomial.input_lags, polynomial.order)
        self.identifiable = not polynomial.scaled
        self.count_features()
        self.arguments = self.state_names + [feature.name for feature in self.features]
        self.size = self.count * (math.comb(curved + polynomial.degree, curved) + len(self.arguments) - curved)
        if self.size > MOST_PARAMETERS:
            raise ValueError(f"this polynomial has {self.size} parameters; the limit is {MOST_PARAMETERS}")
        self.terms = [
            term
            for degree in range(polynomial.degree + 1)
            for term in combinations_with_replacement(range(curved if degree > 1 else len(self.arguments)), degree)
        ]
        self.sizes["terms"] = len(self.terms)
        self.linear = not self.length
        # Differences in the user's units need the period, which without dt only the stream can tell.
        self.needs_scales &= bool(self.length or (polynomial.input_derivatives and spec.dt is None))
        self.memory = max(self.length, polynomial.input_derivatives)
        name, uses = Counter(self.names).most_common(1)[0]
        if uses > 1:
            raise ValueError(f"two terms would both be named {name!r}; rename a signal")
        if polynomial.initial is not None and len(polynomial.initial) != self.size:
            raise ValueError(f"initial needs this polynomial's {self.size} parameters, not {len(polynomial.initial)}")
        self.describe(polynomial.parameters)

    @property
    def names(self) -> list[str]:
        powers = (Counter(term).items() for term in self.terms)
        names = ["*".join(self.arguments[i] + f"^{n}" * (n > 1) for i, n in each) or "offset" for each in powers]
        owners = self.state_names if self.full else self.spec.outputs
        return names if self.count == 1 else [f"{owner}.{name}" for owner in owners for name in names]

    def configure(self, s: State) -> None:
        super().configure(s)
        polynomial, places = s.polynomial, {term: k for k, term in enumerate(self.terms)}
        polynomial.terms, polynomial.scale[:], polynomial.size[:] = len(self.terms), 1.0, 1.0
        polynomial.parent[1:] = [places[term[:-1]] for term in self.terms[1:]]
        polynomial.argument[1:] = [term[-1] for term in self.terms[1:]]
        self._keep_features_raw(s, self.spec.dt or 1.0)
        if self.spec.literal and self.length:
            s.prior_std[:] = 1.0
        if self.polynomial.scaled:
            s.prior_std[:] = [_SCALED_DECAY ** max(len(term) - 1, 0) for term in self.terms] * self.count
        if self.polynomial.initial is not None:
            s.theta[:] = self.polynomial.initial

    def build(self, s: State, rows: np.ndarray, variant: Any) -> None:
        super().build(s, rows, variant)
        if self.polynomial.scaled:
            return
        self._keep_features_raw(s, s.period)
        if self.length:
            self._read_state_scales(s)
        else:
            self._keep_outputs_raw(s)
        u, y = self.signals_of(rows)
        centres, spreads = list(s.polynomial.centre), list(s.polynomial.scale)
        for feature in self.features:
            order = max(feature.taps)
            centre, spread = centres_and_scales(np.diff(u[:, [feature.source]], order, axis=0) / s.period**order)
            centres, spreads = [*centres, *centre], [*spreads, *or_size(spread, centre)]
        sizes = s.polynomial.size if self.length else np.hypot(s.output_scale, centres_and_scales(y)[0])
        unit, std = self._term_scales(np.abs(centres), np.array(spreads))
        s.unit[:] = np.clip(np.outer(sizes, unit), 1e-100, 1e50).ravel()
        s.prior_std[:] = np.clip(np.outer(sizes, std) * (WIDE_PRIOR if self.linear else 1.0), 1e-100, 1e50).ravel()

    def start_linear(self, s: State, guess: np.ndarray) -> None:
        """In the user's units only the full form needs a guess, to tell its hidden states apart."""
        if self.polynomial.scaled:
            s.theta.reshape(self.count, -1)[:, : guess.shape[1]] = np.roll(guess, 1, axis=1)
        elif self.full:
            self._read_state_scales(s)
            polynomial, firsts = s.polynomial, np.r_[0, s.chain.tap_ends][:-1]
            gains = s.chain.tap_weights[firsts] * [s.period ** max(feature.taps) for feature in self.features]
            slopes = np.r_[1 / polynomial.scale, gains]
            offsets = np.r_[-polynomial.centre / polynomial.scale, s.chain.feature_offset, 1.0]
            linear = np.c_[guess @ offsets, guess[:, :-1] * slopes] * polynomial.size[:, None]
            s.theta.reshape(self.count, -1)[:, : linear.shape[1]] = linear

    def _read_state_scales(self, s: State) -> None:
        """What the chain's scaling amounts to in the user's units."""
        steps = s.chain.coupling.reshape(self.count, self.length) / s.period
        ratios = np.cumprod(np.c_[np.ones(self.count), steps], axis=1)
        for c in range(self.count):
            first = c * self.length
            block = self.measurement[:, first : first + self.length]
            j, i = np.unravel_index(np.argmax(np.abs(block)), block.shape)
            # A hidden state of the full form has no units.
            scales = ratios[c] * (
                s.chain.observation[j, first + i] / (block[j, i] * ratios[c, i]) if block.any() else 1
            )
            s.polynomial.scale[first : first + self.length], s.polynomial.size[c] = scales[:-1], scales[-1]
        s.polynomial.centre[:: self.length] = np.linalg.pinv(self.measurement[:, :: self.length]) @ s.chain.centre

    def _term_scales(self, centres: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each term, the coefficient at which it is of size 1, and the coefficient's prior std.

        The prior is that of a polynomial in (z − centre)/spread, multiplied out.
        """
        powers = np.array([np.bincount(np.array(term, int), minlength=len(centres)) for term in self.terms])
        degrees = powers.sum(axis=1)
        shares = np.tile(np.where(degrees > 1, _CURVED_STD, 1.0), (len(powers), 1))
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            for power, ratio in zip(powers.T, centres / spreads, strict=True):
                small = np.arange(self.polynomial.degree + 1)
                binomial = np.vectorize(math.comb)(small, small[:, None]) * ratio ** np.maximum(
                    small - small[:, None], 0
                )
                shares *= binomial[np.ix_(power, power)]
            std = np.linalg.norm(shares, axis=1) / np.prod(spreads**powers, axis=1)
            unit = 1 / np.prod(np.hypot(centres, spreads) ** powers, axis=1)
            return np.nan_to_num(unit, posinf=1e100), np.nan_to_num(std, posinf=1e100)

    def scaling(self, s: State) -> dict[str, list[float]]:
        if self.polynomial.scaled:
            return super().scaling(s)
        return {"state_centre": s.polynomial.centre.tolist(), "state_scale": s.polynomial.scale.tolist()}


@kernel
def evaluate(s: State) -> None:
    """f, ∂f/∂x and factor · ∂f/∂θ at z."""
    polynomial, chain, z, terms = s.polynomial, s.chain, s.drive.z, s.polynomial.terms
    values, adjoints, slopes = polynomial.values, polynomial.adjoints, polynomial.slopes
    for i in range(s.states):
        z[i] = polynomial.centre[i] + polynomial.scale[i] * z[i]
    values[0] = 1.0
    for k in range(1, terms):
        values[k] = values[polynomial.parent[k]] * z[polynomial.argument[k]]

    for q in range(chain.count):
        if s.states == 0:
            s.drive.factor[q] = 1.0
        weights, free, gradient = s.theta[q * terms :], s.free[q * terms :], gradient_row(s, q)[q * terms :]
        shrink, value = 1.0 / polynomial.size[q], 0.0
        if s.coasting:
            s.drive.f[q] = shrink * dot(weights, values, (terms + 3) >> 2)
            continue
        factor = shrink * s.drive.factor[q]
        for k in range(terms):
            value += weights[k] * values[k]
            gradient[k], adjoints[k] = factor * values[k] * free[k], weights[k]
        s.drive.f[q] = shrink * value
        for i in range(s.states):
            slopes[i] = 0.0
        for k in range(terms - 1 if s.states else 0, 0, -1):
            parent, i = polynomial.parent[k], polynomial.argument[k]
            adjoints[parent] += adjoints[k] * z[i]
            if i < s.states:
                slopes[i] += adjoints[k] * values[parent]
        for i in range(s.states):
            s.drive.slope[q, i] = shrink * slopes[i] * polynomial.scale[i]

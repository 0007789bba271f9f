"""The classical polynomial models, in MATLAB's order and signs. q⁻¹ delays by one sample, and e is white.

    arx, armax:  A y = Σ Bᵢ uᵢ + C e + offset                A = 1 + a₁q⁻¹ + …, and so C, D and F
    oe, bj:      y = Σ (Bᵢ/Fᵢ) uᵢ + (C/D) e + offset         B = (b₁ + b₂q⁻¹ + …) q⁻ⁿᵏ

Each fraction is a branch: a shift register whose head is a sum of terms, one for each parameter. The state is those
registers, and e is process noise, so the observer gives the usual predictor, and copes with missing outputs too.
"""

from enum import IntEnum
from typing import Any, cast

import numpy as np

from thetahat.kernels.expressions.compiler import Tape
from thetahat.kernels.filter.noise import aim_channel, guess_levels, start_ratios
from thetahat.kernels.filter.observer import forget_level
from thetahat.kernels.models.base import Model, SteadyForm
from thetahat.kernels.models.regression import WIDE_PRIOR, coefficient_sizes
from thetahat.kernels.native import Vector, clear, inline, kernel
from thetahat.kernels.screening.history import lagged
from thetahat.kernels.spec import Spec, TransferSpec
from thetahat.kernels.state import State

_LITERAL_STD = 100.0  # MATLAB starts from P = 1e4


class Source(IntEnum):
    OWN_PAST = 0
    PAST_NOISE = 1
    INPUT = 2
    CONSTANT = 3


class TransferModel(Model):
    parts = ("transfer",)
    filters = True

    def __init__(self, spec: Spec, tape: Tape) -> None:
        super().__init__(spec, tape)
        model, kind = cast(TransferSpec, spec.model), spec.model.kind
        if len(spec.outputs) != 1:
            raise ValueError(f"an {kind} model has one output; make a session for each of the {len(spec.outputs)}")
        na, nc, nd = (getattr(model, key, 0) for key in ("na", "nc", "nd"))
        self.nb, self.nk, self.nf = (self._for_each_input(key) for key in ("nb", "nk", "nf"))
        self.output_error, self.offset = kind in ("oe", "bj"), int(model.offset)
        self.linear = kind == "arx"
        self.needs_scales = not (self.linear or spec.literal)

        self.branches: list[tuple[int, int]] = []
        if self.output_error:
            heads = [self._branch(f"from {name}", max(nf, 1)) for name, nf in zip(self.inputs, self.nf, strict=True)]
            self.noisy = self._branch("disturbance", max(nd, 1)) if kind == "bj" else -1
        else:
            self.noisy = self._branch(spec.outputs[0], max(na, 1))
            heads = [self.noisy] * len(self.inputs)
        self.signal_branches = len(self.inputs) if self.output_error else 1
        self.innovation = len(self.state_names)
        self.state_names += [f"innovation[-{k}]" for k in range(nc)]
        if len(self.state_names) > 256:
            raise ValueError(f"these orders need {len(self.state_names)} states; the limit is 256")

        inputs = range(len(self.inputs))
        self.terms: dict[str, list[tuple[int, int, int, int]]] = {
            "offset": [(-1 if self.output_error else self.noisy, Source.CONSTANT, 0, 0)] * self.offset,
            "a": [(self.noisy, Source.OWN_PAST, self.noisy + k, 0) for k in range(na)],
            "b": [(heads[i], Source.INPUT, i, self.nk[i] + k) for i in inputs for k in range(self.nb[i])],
            "c": [(self.noisy, Source.PAST_NOISE, self.innovation + k, 0) for k in range(nc)],
            "d": [(self.noisy, Source.OWN_PAST, self.noisy + k, 0) for k in range(nd)],
            "f": [(heads[i], Source.OWN_PAST, heads[i] + k, 0) for i in inputs for k in range(self.nf[i])],
        }
        self.letters = np.array([letter for letter, terms in self.terms.items() for _ in terms])
        self.size = len(self.letters)
        f_starts = self.size - sum(self.nf) + np.cumsum([0, *self.nf])
        self.stable = [
            (self.size - sum(self.nf) - nd - nc, nc),
            (self.size - sum(self.nf) - nd, nd),
            *zip(f_starts, self.nf, strict=False),
        ]
        self.lags = max((lag for *_, lag in self.terms["b"]), default=0)
        self.memory = max(self.lags, na, nd, *self.nf)
        # The output-error branches get a noise. Large at first, it makes the fit like an ARX fit, which has no false
        # minima; it fades as the residuals whiten. They share it, since each channel costs as much as the state filter.
        self.helped = self.signal_branches if self.output_error and not spec.literal else 0
        self.channels = (self.helped > 0) + (self.noisy >= 0)
        # F's false minima lie toward fast poles, so slow ones get starts of their own.
        self.variants = (0.0, 0.9, 0.99) if any(self.nf) else (0.0,)
        self.sizes = {"branches": len(self.branches), "polynomials": len(self.stable)}
        self.describe(model.parameters)

    def _for_each_input(self, key: str) -> list[int]:
        given = getattr(self.spec.model, key, 0)
        if isinstance(given, list) and len(given) != len(self.inputs):
            raise ValueError(f"{key} needs one number, or one for each of the {len(self.inputs)} inputs")
        return given if isinstance(given, list) else [given] * len(self.inputs)

    def _branch(self, name: str, length: int) -> int:
        self.branches.append((len(self.state_names), length))
        self.state_names += [f"{name}[-{k}]" if k else name for k in range(length)]
        return self.branches[-1][0]

    @property
    def names(self) -> list[str]:
        numbered = [f"{letter}{k + 1}" for letter in "abcdf" for k in range(len(self.terms[letter]))]
        return numbered + ["offset"] * self.offset

    @property
    def places(self) -> np.ndarray:
        return np.roll(np.arange(self.size), -self.offset)

    def configure(self, s: State) -> None:
        transfer, noise = s.transfer, s.noise
        transfer.signal_branches, transfer.polynomials = self.signal_branches, len(self.stable)
        transfer.terms[:] = [term for terms in self.terms.values() for term in terms]
        transfer.branches[:], transfer.must_be_stable[:] = np.reshape(self.branches, (-1, 2)), self.stable
        heads = [start for start, _ in self.branches]
        transfer.is_head[[head for head in (*heads, self.innovation) if head < s.states]] = 1
        s.C[0, heads], s.direct, s.started = 1.0, self.output_error and self.offset > 0, self.spec.literal
        s.guards.constrained |= not self.linear
        if self.spec.literal and not self.linear:
            s.prior_std[:] = _LITERAL_STD
            # Beside such a prior the first errors look like no noise at all, and would shut P.
            guess_levels(noise, np.ones(1))
        # These coefficients have no unit, so 1 is large for them whatever the signals do.
        s.verdicts.near_zero[np.isin(self.letters, list("acdf"))] = 1.0
        s.observer.start_variance[:] = 1e-300
        if self.helped:
            aim_channel(noise, 0, np.isin(np.arange(s.states), heads[: self.helped]) / self.helped)
        if self.noisy >= 0:
            noise.measured, noise.adaptive[-1] = 0.0, 0
            aim_channel(noise, -1, np.isin(np.arange(s.states), (self.noisy, self.innovation)))
        start_ratios(noise, slice(None), 1.0)

    def build(self, s: State, rows: np.ndarray, variant: Any) -> None:
        u, y = self.signals_of(rows)
        gains, _, reach = coefficient_sizes(u, y[:, 0])
        s.prior_std[:] = np.where(np.isin(self.letters, ("c", "d")), 0.5, 3.0)
        for start, length in self.stable[2:]:
            if variant:
                coefficients = np.poly([variant] * length)[1:] if length else np.zeros(0)
                s.theta[start : start + length] = coefficients
                s.prior_std[start : start + length] = 3.0 * (1.0 - variant) * np.abs(coefficients)
        for letter, sizes in (("b", np.repeat(gains, self.nb)), ("offset", reach)):
            s.unit[self.letters == letter] = sizes
            s.prior_std[self.letters == letter] = sizes * (WIDE_PRIOR if self.linear else 3.0)

    def steady_form(self, s: State) -> SteadyForm:
        n = sum(length for _, length in self.branches[: self.signal_branches])
        shape = n + 1, n + len(self.inputs)
        matrix, slopes = np.zeros(shape), np.zeros((*shape, self.size))
        matrix[:n, :n], matrix[n, :n] = np.eye(n, k=-1) * (s.transfer.is_head[:n, None] == 0), s.C[0, :n]
        for k, (target, source, index, _) in enumerate(s.transfer.terms.tolist()):
            if target < n and source in (Source.OWN_PAST, Source.INPUT):
                slopes[target, index + n * (source == Source.INPUT), k] = 1.0 if source == Source.INPUT else -1.0
        return SteadyForm(matrix + slopes @ s.theta, slopes, n)


@inline
def advance(s: State) -> None:
    transfer = s.transfer
    for i in range(s.states):
        if transfer.is_head[i]:
            s.x_next[i] = 0.0
        else:
            s.x_next[i], s.A[i, i - 1] = s.x[i - 1], 1.0
    for k in range(s.parameters):
        target, source, index = transfer.terms[k, 0], transfer.terms[k, 1], transfer.terms[k, 2]
        if source == Source.INPUT:
            regressor = lagged(s.history, transfer.terms[k, 3])[index]
        elif source == Source.CONSTANT:
            regressor = 1.0
        else:
            sign = -1.0 if source == Source.OWN_PAST else 1.0
            regressor, s.A[target, index] = sign * s.x[index], sign * s.theta[k]
        if target >= 0:
            s.x_next[target] += s.theta[k] * regressor
            s.B[target, k] = regressor * s.free[k]


@inline
def observe(s: State) -> None:
    value = 0.0
    if s.direct:
        value, s.D[0, 0] = s.theta[0], s.free[0]
    for i in range(s.states):
        value += s.C[0, i] * s.x[i]
    s.prediction[0] = value


@kernel
def restart(s: State) -> None:
    """Each signal branch stands still at an unknown level, and the noise's past is zero."""
    clear(s.x, s.state_groups)
    for branch in range(s.transfer.signal_branches):
        start, stop = s.transfer.branches[branch, 0], s.transfer.branches[branch, 0] + s.transfer.branches[branch, 1]
        forget_level(s, start, stop, 1e6 * s.noise.level[0])


@kernel
def is_stable(s: State, theta: Vector) -> bool:
    """Whether C, D and each F have all their roots inside the unit circle, by the Schur-Cohn test."""
    # From P = 1e4 the first steps are wild, and a root that they leave on the circle would stay there.
    a, most = s.transfer.reflected, 1.0 - s.literal * 5.0 / (10.0 + s.counts.learned)
    for polynomial in range(s.transfer.polynomials):
        start, length = s.transfer.must_be_stable[polynomial, 0], s.transfer.must_be_stable[polynomial, 1]
        for i in range(length):
            a[i] = theta[start + i]
        for last in range(length - 1, -1, -1):
            k = a[last]
            if not abs(k) < most:
                return False
            for i in range((last + 1) >> 1):
                left, right = a[i], a[last - 1 - i]
                a[i], a[last - 1 - i] = (left - k * right) / (1.0 - k * k), (right - k * left) / (1.0 - k * k)
    return True

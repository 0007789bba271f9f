"""The default filter in its textbook form: one extended Kalman filter of z = [x; θ; κ], with one covariance Σ.

    predict   x ← f(x, u, θ)       Σ ← F Σ Fᵀ + Q(κ)         F = ∂z⁺/∂z,  Q = Σ ρ σ² g gᵀ,  ρ = sinh² κ
    correct   S = H Σ Hᵀ + σ²      z ← z + Σ Hᵀ ε/S          Σ ← Σ − Σ Hᵀ H Σ/S,  an output at a time

κ sizes each channel of process noise. It reaches x through the gain, whose derivative comes from P′ = ∂P/∂κ, with P the
covariance of x given θ and κ. Where the product doubts θ more than this filter would, θ's distribution is replaced and
that of x given θ is kept. Derivatives of the plant are by complex steps.
"""

from dataclasses import dataclass

import numpy as np

HUBER, CURVATURE, RATIO_VARIANCE = 9.0, 0.25, 0.09


def runge_kutta(rates, x, u, theta, step):
    k1 = rates(x, u, theta)
    k2 = rates(x + step / 2 * k1, u, theta)
    k3 = rates(x + step / 2 * k2, u, theta)
    return x + step / 6 * (k1 + 2 * k2 + 2 * k3 + rates(x + step * k3, u, theta))


def with_jacobian(function, x, theta):
    """function(x, θ), and its derivative by [x; θ]. It is called once, with a column for each direction."""
    point = np.r_[x, theta]
    moved = point[:, None] + 1e-40j * np.eye(len(point))
    result = function(moved[: len(x)], moved[len(x) :])
    return result[:, 0].real, result.imag * 1e40


@dataclass
class JointFilter:
    rates: object  # dx/dt, of (x, u, θ)
    readings: object  # ŷ, of the same
    step: float
    x: np.ndarray
    theta: np.ndarray
    prior_std: np.ndarray
    covariance: np.ndarray  # Σ
    slopes: np.ndarray  # P′, for each channel whose ρ is estimated
    ratio: np.ndarray  # ρ
    direction: np.ndarray  # g, a row for each channel
    owner: np.ndarray  # the output whose σ² a channel is measured by
    intensity: np.ndarray  # of process noise that was given, for each state
    level: np.ndarray  # σ²
    evidence: np.ndarray
    ratio_evidence: float
    adapts_level: bool

    def __post_init__(self):
        n, d = len(self.x), len(self.theta)
        self.of_x, self.of_theta, self.of_rest = slice(n), slice(n, n + d), slice(n, None)

    def update(self, held, u, y):
        """`held` is the input since the last sample. Returns the prediction of y."""
        self._predict(held)
        predicted, slopes = with_jacobian(lambda x, theta: self.readings(x, u, theta), self.x, self.theta)
        start = np.r_[self.x, self.theta]
        for j in np.flatnonzero(~np.isnan(y)):
            # All outputs are linearised at the start of the sample.
            error = y[j] - predicted[j] - slopes[j] @ (np.r_[self.x, self.theta] - start)
            self._correct(j, np.r_[slopes[j], np.zeros(len(self.slopes))], error, self.theta - start[self.of_theta])
        return predicted

    def _predict(self, u):
        self.x, jacobian = with_jacobian(
            lambda x, theta: runge_kutta(self.rates, x, u, theta, self.step), self.x, self.theta
        )
        F, A = np.eye(len(self.covariance)), jacobian[:, self.of_x]
        F[self.of_x, : jacobian.shape[1]] = jacobian
        shapes = self.level[self.owner, None, None] * self.direction[:, :, None] * self.direction[:, None, :]
        self.covariance = F @ self.covariance @ F.T
        self.covariance[self.of_x, self.of_x] += np.tensordot(self.ratio, shapes, 1) + np.diag(
            self.intensity * self.step
        )
        for c, slope in enumerate(self.slopes):
            self.slopes[c] = A @ slope @ A.T + np.sinh(2 * np.arcsinh(self.ratio[c] ** 0.5)) * shapes[c]

    def _regression(self):
        """How the mean of x depends on θ and κ."""
        return np.linalg.solve(self.covariance[self.of_rest, self.of_rest], self.covariance[self.of_rest, self.of_x]).T

    def _correct(self, j, H, error, moved):
        covariance, x, rest, d = self.covariance, self.of_x, self.of_rest, len(self.theta)
        regression, C = self._regression(), H[x]
        P, psi = covariance[x, x] - regression @ covariance[rest, x], C @ regression + H[rest]
        total, own = H @ covariance @ H + self.level[j], C @ P @ C + self.level[j]
        surprise, marginal = error**2 / total, covariance[rest, rest].copy()
        # Beyond three stds an error counts as if it were noisier.
        extra = total * max(np.sqrt(surprise / HUBER) - 1, 0)

        gain = covariance @ H / (total + extra)
        self.x = self.x + gain[x] * error
        self.covariance = covariance - (total + extra) * np.outer(gain, gain)

        # θ's own doubt counts twice, for the curvature that a first-order filter ignores.
        cautious = total + extra + psi @ marginal @ psi
        move = marginal @ psi * error / cautious
        marginal -= np.outer(marginal @ psi, marginal @ psi) / cautious
        self.theta = self.theta + move[:d]
        # x follows θ, and is left at the old κ.
        self.x = self.x + self._regression() @ (np.r_[move[:d], np.zeros(len(self.slopes))] - gain[rest] * error)
        turn = np.sum((move[:d] / (np.abs(self.theta) + 0.1 * self.prior_std)) ** 2)
        growth = np.r_[np.full(d, min(CURVATURE * turn, 1.0)), self._move_ratios(move[d:])]
        room = marginal.diagonal() < np.r_[self.prior_std**2, np.full(len(self.slopes), RATIO_VARIANCE)]
        self._replace_marginal(marginal + np.diag(marginal.diagonal() * growth * room))

        self._follow_gain(C, P, own + extra, error + psi[:d] @ moved)
        self.ratio_evidence += 1 / len(self.level)
        self.evidence[j] += own / total
        if self.adapts_level:
            self.level[j] *= 1 + own / total / min(self.evidence[j] / 4 + 2, 2000) * (min(surprise, 25) - 1)

    def _replace_marginal(self, marginal):
        through = np.r_[self._regression(), np.eye(len(marginal))]
        self.covariance += through @ (marginal - self.covariance[self.of_rest, self.of_rest]) @ through.T

    def _move_ratios(self, moves):
        """Returns the share by which each κ's variance grows, so that it keeps adapting."""
        fading, ratio = 3 / min(self.ratio_evidence + 30, 10_000), self.ratio[: len(moves)]
        root = np.sqrt(ratio) + np.sqrt(1 + ratio) * moves.clip(-0.2, 0.2)
        new = np.maximum(root * np.abs(root), ratio / 4)
        ratio[:] = new.clip(max(9 / (100 + self.ratio_evidence**2), 1e-9), 1e8)
        return np.full(len(moves), fading)

    def _follow_gain(self, C, P, variance, error):
        """With another κ, the gain K would have moved x by K′ ε more."""
        K, shear = P @ C / variance, np.eye(len(self.covariance))
        kept = np.eye(len(K)) - np.outer(K, C)
        for c, slope in enumerate(self.slopes):
            shear[self.of_x, self.of_theta.stop + c] = kept @ slope @ C / variance * error
            self.slopes[c] = kept @ slope @ kept.T
        covariance = shear @ self.covariance @ shear.T
        self.covariance = (covariance + covariance.T) / 2

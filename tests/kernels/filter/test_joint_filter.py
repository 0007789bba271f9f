"""The two-stage kernel is the joint extended Kalman filter."""

import numpy as np
import pytest
from scipy.signal import lfilter

from tests.reference.joint_filter import JointFilter, runge_kutta
from thetahat.kernels import Estimator

STEP, WARM_UP, COUNT = 0.02, 200, 3200
TRUTH = {"stiffness": 4.0, "damping": 0.8, "gain": 2.0, "lag": 0.6, "leak": 0.3}
MODEL = {
    "kind": "equations",
    "states": {
        "angle": "rate",
        "rate": "torque - stiffness*sin(angle) - damping*rate",
        "torque": "(gain*command - torque)/lag",
    },
    "outputs": {"mixed": "torque + leak*load*rate"},
    "parameters": {name: 1.1 * value for name, value in TRUTH.items()},
}


def rates(x, u, theta):
    (angle, rate, torque), (stiffness, damping, gain, lag, _) = x, theta
    return np.array([rate, torque - stiffness * np.sin(angle) - damping * rate, (gain * u[0] - torque) / lag])


def readings(x, u, theta):
    return np.array([x[0], x[2] + theta[4] * u[1] * x[1]])


def record(seed):
    """With process noise, some readings missing, and some far enough off to be weighed down."""
    random, x, theta, y = np.random.default_rng(seed), np.zeros(3), list(TRUTH.values()), []
    u = np.c_[lfilter([0.2], [1, -0.97], random.standard_normal(COUNT)), random.uniform(0.5, 1.5, COUNT)]
    for inputs, gusts in zip(u, random.standard_normal((COUNT, 3)) * [0, 0.01, 0.01], strict=True):
        y.append(readings(x, inputs, theta))
        x = runge_kutta(rates, x, inputs, theta, STEP) + gusts
    y = y + random.standard_normal((COUNT, 2)) * [0.01, 0.03]
    y[WARM_UP:][random.random((COUNT - WARM_UP, 2)) < 0.05] = np.nan
    return u, y


def moments(s):
    """The kernel's two stages, put together: Σ of [x; θ; κ], and P′."""
    n, adapted = s.states, s.noise.channels * s.noise.joint
    kept = [*range(s.parameters), *range(4 * s.groups, 4 * s.groups + adapted)]
    lower = np.tril(s.kalman.covariance[np.ix_(kept, kept)])
    through = np.r_[s.observer.sensitivity[:, kept], np.eye(len(kept))]
    covariance = through @ (lower + np.tril(lower, -1).T) @ through.T
    covariance[:n, :n] += s.observer.covariance[:n]
    return covariance, s.observer.covariance[n:].reshape(-1, n, n)[:adapted].copy()


def twin_of(s):
    covariance, slopes = moments(s)
    noise = {key: np.array(getattr(s.noise, key)) for key in ("ratio", "direction", "owner", "intensity", "level")}
    return JointFilter(
        *(rates, readings, STEP, s.x.copy(), s.theta.copy(), s.prior_std.copy(), covariance, slopes),
        **noise,
        evidence=s.noise.evidence.copy(),
        ratio_evidence=s.noise.ratio_evidence,
        adapts_level=not s.noise.given.any(),
    )


@pytest.mark.parametrize(
    "given",
    [{}, {"measurement_noise": [0.01, 0.03]}, {"process_noise": [0, 0.07, 0.07]}],
    ids=["all noise estimated", "measurement noise given", "process noise given"],
)
def test_the_kernel_is_the_joint_filter(given):
    """The twin takes over once the start is past, and never sees the kernel again."""
    u, y = record(0)
    spec = {
        "inputs": ["command", "load"],
        "outputs": ["angle", "mixed"],
        "dt": STEP,
        "corrections": False,
        "model": MODEL,
    }
    estimator = Estimator(spec | {"learner": {"drift": 0} | given})
    estimator.update(u[:WARM_UP], y[:WARM_UP])
    twin = twin_of(estimator._engine.state)
    ratio = twin.ratio.copy()

    expected = [twin.update(u[k - 1], u[k], y[k]) for k in range(WARM_UP, COUNT)]
    np.testing.assert_allclose(estimator.update(u[WARM_UP:], y[WARM_UP:]), expected, rtol=0, atol=1e-8)
    s = estimator._engine.state
    for found, wanted in ((s.theta, twin.theta), (s.noise.level, twin.level), (s.noise.ratio, twin.ratio)):
        np.testing.assert_allclose(found, wanted, rtol=1e-8)
    stds = np.sqrt(twin.covariance.diagonal())
    assert np.abs((moments(s)[0] - twin.covariance) / np.outer(stds, stds)).max() < 1e-8
    assert twin.theta == pytest.approx(list(TRUTH.values()), rel=0.1)
    assert np.allclose(twin.ratio, ratio) == ("process_noise" in given)

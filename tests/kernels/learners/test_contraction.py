from itertools import product

import numpy as np
import pytest
from scipy.signal import lfilter

from thetahat.kernels import Estimator

NORMALIZATIONS = ("unit", "filtered", "cumulative", "none")
TRUTH = np.array([1.5, -2.0, 0.7])


def spec(size=3, model=(), outputs=("y",), top=(), **learner):
    return {
        "inputs": [f"u{i}" for i in range(size)],
        "outputs": list(outputs),
        "dt": 0.1,
        "model": {"kind": "regression", "offset": False} | dict(model),
        "learner": {"kind": "gradient"} | learner,
    } | dict(top)


def fading(seed, count, power):
    u = np.random.default_rng(seed).standard_normal((count, 3))
    u[:, 2] *= np.arange(1, count + 1) ** -power
    return u


def convergence(u, **learner):
    estimator = Estimator(spec(**{"gain": 0.3} | learner))
    estimator.update(u, u @ TRUTH)
    return estimator.diagnostics().excitation.convergence


def follow(estimator, u, y, truth, pieces=20, **extras):
    """The true error and the bound after each piece of the samples."""
    start, path = np.linalg.norm(estimator.theta - truth), []
    for rows in np.array_split(np.arange(len(u)), pieces):
        estimator.update(u[rows], y[rows], **{key: values[rows] for key, values in extras.items()})
        path.append((np.linalg.norm(estimator.theta - truth) / start, estimator.diagnostics().excitation.bound))
    return np.array(path, float).T


def test_the_error_never_exceeds_the_bound_in_10000_runs():
    cases, tight = list(product(NORMALIZATIONS, ("discrete", "continuous"), ("window", "level"))), 0
    for seed in range(10_000):
        random, (normalization, time, closing) = np.random.default_rng(seed), cases[seed % len(cases)]
        size, count, literal = random.integers(1, 6), random.integers(5, 400), bool(random.integers(2))
        u = random.standard_normal((count, size)) @ (np.eye(size) + random.standard_normal((size, size)))
        u *= 10 ** random.uniform(-1, 1, size) * np.arange(1, count + 1)[:, None] ** -random.uniform(0, 0.8, size)
        gain = random.uniform(0.05, 1.41) / (np.linalg.norm(u, axis=1).max() if normalization == "none" else 1)
        setting = {"window": int(random.integers(1, 40)), "level": 10 ** random.uniform(-4, 0)}[closing]
        learner = {"gain": gain, "normalization": normalization, "time": time, closing: setting}
        estimator = Estimator(spec(size, top={"literal": literal}, **learner))
        truth = 10 ** random.uniform(-2, 2) * random.standard_normal(size)
        estimator.update(u, u @ truth, t=np.cumsum(random.uniform(0.05, 0.2, count)))
        found, error = estimator.diagnostics().excitation.convergence, np.linalg.norm(estimator.theta - truth)
        assert error / np.linalg.norm(truth) <= found.bound <= found.window_bound <= found.praly_bound, seed
        tight += found.bound < 0.5
    assert tight > 1000


@pytest.mark.parametrize("seed", range(10))
def test_slowly_fading_excitation_still_converges(seed):
    found = convergence(fading(seed, 20_000, 0.2))
    assert found.bound < found.window_bound < found.praly_bound < 0.5
    assert found.assured


@pytest.mark.parametrize("time", ["discrete", "continuous"])
@pytest.mark.parametrize("closing", [{}, {"level": 0.01}])
@pytest.mark.parametrize("power", [0.6, 1.0, 3.0])
def test_where_the_sum_converges_convergence_is_not_assured(power, closing, time):
    for seed in range(5):
        found = convergence(fading(seed, 20_000, power), time=time, **closing)
        assert found.assured is False
        assert "convergence is not assured" in found.message


@pytest.mark.parametrize("learner", [{}, {"level": 0.05}, {"normalization": "cumulative"}, {"decay": 100}])
def test_steady_excitation_is_assured_even_under_a_falling_gain(learner):
    assert all(convergence(fading(seed, 20_000, 0.0), **learner).assured for seed in range(5))


@pytest.mark.parametrize("closing", [{}, {"level": 0.05}])
def test_excitation_that_stops_late_is_noticed_soon(closing):
    u = fading(0, 21_000, 0.0)
    u[20_000:, 2] = u[20_000:, 1]
    assert convergence(u, **closing).assured is False


def test_it_says_nothing_of_the_trend_at_first():
    assert convergence(fading(0, 100, 0.0)).assured is None


def test_the_requested_accuracy_is_reached_in_the_time_promised():
    u, estimator = fading(0, 50_000, 0.0), Estimator(spec(gain=0.1, accuracy=1e-4))
    estimator.update(u[:500], u[:500] @ TRUTH)
    promise = estimator.diagnostics().excitation.convergence
    assert promise.seconds_to_accuracy == pytest.approx(0.1 * promise.samples_to_accuracy)
    early, due = (500 + int(share * promise.samples_to_accuracy) for share in (0.25, 1.0))
    estimator.update(u[500:early], u[500:early] @ TRUTH)
    assert estimator.diagnostics().excitation.bound > 1e-4
    estimator.update(u[early:due], u[early:due] @ TRUTH)
    assert estimator.diagnostics().excitation.convergence.samples_to_accuracy == 0


def test_rounding_is_allowed_for():
    u = fading(0, 20_000, 0.0)
    error, bound = follow(Estimator(spec(gain=1.0)), u, u @ TRUTH, TRUTH)
    assert (error <= bound).all()
    assert bound[-1] < 1e-10


@pytest.mark.parametrize("seed", range(10))
def test_only_the_steps_that_were_applied_count(seed):
    random, u = np.random.default_rng(seed), fading(seed, 2000, 0.0)
    u[:300, 2] = 0.0  # the first errors in its direction then look like outliers
    y = 100 * u @ TRUTH
    y[random.random(2000) < 0.2], u[::10, 0] = np.nan, np.inf
    estimator = Estimator(spec(gain=0.4))
    error, bound = follow(estimator, u, y, 100 * TRUTH, 100, learn=random.random(2000) < 0.7)
    assert (error <= bound).all()
    assert bound[-1] < 0.01


@pytest.mark.parametrize("seed", range(20))
def test_bounds_that_hold_the_truth_keep_the_guarantee(seed):
    random = np.random.default_rng(seed)
    u = random.standard_normal((1500, 3)) @ (np.eye(3) + 0.7)
    limits = {"u0": {"min": 0, "max": 1.51}, "u1": {"min": -2.01, "max": 0}, "u2": {"min": 0}}
    error, bound = follow(Estimator(spec(model={"parameters": limits}, gain=0.9)), u, u @ TRUTH, TRUTH, 100)
    known = ~np.isnan(bound)
    assert (error[known] <= bound[known]).all()
    assert bound[-1] < 1e-6


def test_a_truth_beyond_the_bounds_voids_it():
    u, estimator = fading(0, 2000, 0.0), Estimator(spec(model={"parameters": {"u0": {"max": 0.5}}}))
    estimator.update(u, u @ TRUTH)
    assert estimator.diagnostics().excitation.bound is None


def test_a_fixed_parameter_needs_no_excitation():
    u = fading(0, 1000, 0.0) * [1, 1, 0]
    estimator = Estimator(spec(model={"parameters": {"u2": {"initial": 0.7, "fixed": True}}}))
    error, bound = follow(estimator, u, u @ TRUTH, TRUTH)
    assert (error <= bound).all()
    assert estimator.diagnostics().excitation.convergence.praly_bound < 0.5


@pytest.mark.parametrize("parameters", [None, ["u1"]])
def test_a_reset_starts_the_bound_again(parameters):
    u, estimator = fading(0, 1000, 0.0), Estimator(spec())
    estimator.update(u, u @ TRUTH)
    estimator.reset(parameters)
    assert estimator.diagnostics().excitation.bound == 1
    error, bound = follow(estimator, u, u @ TRUTH, TRUTH)
    assert (error <= bound).all()
    assert estimator.diagnostics().excitation.convergence.since in range(1000, 1010)


def test_a_change_in_the_plant_starts_the_bound_again():
    u, estimator = fading(0, 6000, 0.0), Estimator(spec(gain=0.1))
    noise = 0.01 * np.random.default_rng(1).standard_normal(6000)
    estimator.update(u[:5000], u[:5000] @ TRUTH + noise[:5000])
    assert estimator.diagnostics().excitation.bound < 1e-3
    estimator.update(u[5000:5300], u[5000:5300] @ (TRUTH + 1) + noise[5000:5300])
    found = estimator.diagnostics().excitation.convergence
    assert found.since > 5000
    assert found.bound > 0.3


def test_several_outputs_share_one_bound():
    u, truth = fading(0, 1000, 0.1), np.array([TRUTH, -3 * TRUTH[::-1]])
    error, bound = follow(Estimator(spec(outputs="yz")), u, u @ truth.T, truth.ravel())
    assert (error <= bound).all()
    assert bound[-1] < 0.01


def arx(seed, literal):
    u = np.random.default_rng(seed).standard_normal(3000)
    model = {"kind": "arx", "na": 2, "nb": 2, "offset": False}
    estimator = Estimator(spec(1, top={"model": model, "literal": literal}))
    return estimator, u, lfilter([0, 1, 0.5], [1, -0.6, 0.3], u), np.array([-0.6, 0.3, 1, 0.5])


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("literal", "missing"), [(True, 0.0), (False, 0.0), (False, 0.05)])
def test_arx_has_the_guarantee_while_its_past_outputs_are_measured(seed, literal, missing):
    estimator, u, y, truth = arx(seed, literal)
    y[np.random.default_rng(seed).random(3000) < missing] = np.nan
    error, bound = follow(estimator, u, y, truth, 100)
    assert (error <= bound).all()
    assert bound[-1] < 1e-3


def test_arx_on_sparse_outputs_learns_without_it():
    estimator, u, y, truth = arx(0, False)
    y[1::2] = np.nan
    error, bound = follow(estimator, u, y, truth)
    assert error[-1] < 0.5
    assert np.isnan(bound[-1])


@pytest.mark.parametrize("top", [{"diagnostics": False}, {"learner": {"kind": "rls"}}, {"learner": {"kind": "adam"}}])
def test_it_is_null_where_it_is_no_guarantee(top):
    u, estimator = fading(0, 300, 0.0), Estimator(spec(top=top))
    estimator.update(u, u @ TRUTH)
    assert estimator.diagnostics().excitation.bound is None

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from tests.plants import cruise_car
from tests.reference.polynomial import free_run
from thetahat.kernels import Estimator


def spec(inputs=("u",), outputs=("y",), top=(), **model):
    return {"inputs": list(inputs), "outputs": list(outputs), "model": {"kind": "polynomial"} | model} | dict(top)


def values(estimator):
    return dict(zip(estimator.parameter_names, estimator.theta, strict=True))


def test_parameters_are_named_by_term():
    names = Estimator(spec(["force"], ["speed"])).parameter_names
    assert names == ["offset", "speed", "force", "speed^2", "speed*force", "force^2"]
    names = Estimator(spec(outputs=["a", "b"], order=2, degree=1, input_derivatives=1)).parameter_names
    assert names[:8] == ["a.offset", "a.a", "a.a'", "a.b", "a.b'", "a.u", "a.u'", "b.offset"]


def test_a_literal_model_runs_as_published():
    random = np.random.default_rng(0)
    u, top = random.uniform(-1, 1, (200, 2)), {"literal": True, "dt": 0.05}
    initial = 0.05 * random.standard_normal(35) - np.isin(np.arange(35), (1, 2))
    estimator = Estimator(spec("uv", top=top, order=2, degree=3, initial=initial.tolist()))
    expected = free_run(values(estimator), ["y", "y'"], {"u": u[:, 0], "v": u[:, 1]}, 0.05)
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(estimator.update(u, np.full(200, np.nan)), expected, atol=1e-12)


@pytest.mark.parametrize("learner", ["rls", "kalman"])
def test_a_static_polynomial_is_least_squares_in_the_users_units(learner):
    random = np.random.default_rng(1)
    a, b = random.uniform(100, 300, 3000), random.uniform(-0.01, 0.03, 3000)
    y = 5 - 0.2 * a + 400 * b + 1e-3 * a**2 + 2 * a * b + 0.1 * random.standard_normal(3000)
    estimator = Estimator(spec("ab", top={"learner": {"kind": learner}}, order=0))
    estimator.update(np.c_[a, b], y)
    batch = np.linalg.lstsq(np.c_[a**0, a, b, a * a, a * b, b * b], y)[0]
    assert (np.abs(estimator.theta - batch) < (1e-6 if learner == "rls" else 1.0) * estimator.std).all()
    assert estimator.estimate().parameters["a^2"].status == "trusted"


@pytest.mark.parametrize("seed", range(5))
def test_the_cruise_cars_drag_is_found_in_its_own_units(seed):
    u, y, _ = cruise_car(seed, 30_000)
    estimator = Estimator(spec(outputs=["v"], top={"dt": 0.1}))
    estimator.update(u, y)
    found = estimator.estimate().parameters
    assert found["u"].value == pytest.approx(1, abs=0.05)
    assert found["v^2"].value == pytest.approx(-1 / 1200, rel=0.15)
    assert found["u"].status == "trusted"
    fresh, _, true = cruise_car(100 + seed, 3000)
    assert np.sqrt(np.mean((estimator.simulate(fresh, true[:20]) - true) ** 2)) < 0.15


def test_units_change_the_coefficients_and_nothing_else():
    u, y, _ = cruise_car(0, 5000)
    plain, scaled = Estimator(spec(top={"dt": 0.1})), Estimator(spec(top={"dt": 100.0}))
    plain.update(u, y)
    scaled.update(1e3 * u, 1e-3 * y)
    factors = 1e-6 / np.array([1, 1e-3, 1e3, 1e-6, 1, 1e6])
    assert (np.abs(scaled.theta / factors - plain.theta) < 0.05 * plain.std).all()


@pytest.mark.parametrize(("learner", "level", "degree"), [({}, 1e4, 2), ({}, 300, 3), ({"kind": "kalman"}, 300, 2)])
def test_a_signal_far_from_zero_is_predicted_as_well(learner, level, degree):
    (u, y, _), (fresh, _, true) = cruise_car(1, 10_000), cruise_car(100, 3000)
    estimator = Estimator(spec(top={"dt": 0.1, "learner": learner}, degree=degree))
    estimator.update(u, y + level)
    assert np.sqrt(np.mean((estimator.simulate(fresh, true[:20] + level) - level - true) ** 2)) < 0.1


def test_a_duffing_oscillator_gives_its_cubic_stiffness():
    random, dt = np.random.default_rng(2), 0.01
    levels, t = random.uniform(-6, 6, 201), np.arange(20_000) * dt

    def rates(t, x):
        return x[1], np.interp(t, np.arange(201), levels) - 4 * x[0] - 0.8 * x[1] - 2 * x[0] ** 3

    y = solve_ivp(rates, (0, 200), [0, 0], t_eval=t, rtol=1e-7, atol=1e-9).y[0]
    estimator = Estimator(spec(top={"dt": dt}, order=2, degree=3))
    estimator.update(np.interp(t, np.arange(201), levels), y + 0.002 * random.standard_normal(len(t)))
    found = values(estimator)
    assert [found[name] for name in ("y", "y'", "y^3", "u")] == pytest.approx([-4, -0.8, -2, 1], rel=0.05)


def test_fixed_terms_never_move():
    u, y, _ = cruise_car(0, 10_000)
    absent = {name: {"fixed": True} for name in ("offset", "y", "y*u", "u^2")}
    estimator = Estimator(spec(top={"dt": 0.1}, parameters=absent))
    estimator.update(u, y)
    assert [values(estimator)[name] for name in absent] == [0, 0, 0, 0]
    assert values(estimator)["y^2"] == pytest.approx(-1 / 1200, rel=0.02)


def test_an_input_that_never_moves_is_not_trusted():
    u, y, _ = cruise_car(0, 10_000)
    estimator = Estimator(spec("uw", top={"dt": 0.1}, degree=1))
    estimator.update(np.c_[u, np.full(len(u), 3.0)], y)
    found = estimator.estimate().parameters
    assert (found["u"].status, found["w"].status) == ("trusted", "unexcited")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (spec([f"u{i}" for i in range(500)], degree=12), "the limit is 2000"),
        (spec(["a", "b", "a*b"]), "both be named 'a\\*b'"),
        (spec(initial=[1.0]), "6 parameters, not 1"),
        (spec(parameters={"y^3": 0.0}), "did you mean 'y\\^2'"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(given, message):
    with pytest.raises(ValueError, match=message):
        Estimator(given)

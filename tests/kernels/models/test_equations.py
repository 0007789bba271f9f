import numpy as np
import pytest
from scipy.optimize import curve_fit

from tests.reference.integration import integrate, steps
from thetahat.kernels import Estimator
from thetahat.kernels.averaging import AssociatedOde

# Each is the spec's states, their twin, the true parameters, the first state, the inputs' range and dt.
PLANTS = {
    "pendulum": (
        {"y": "w", "w": "u - a*sin(y) - b*w"},
        lambda x, u: (x[1], u - 9 * np.sin(x[0]) - 0.8 * x[1]),
        (9, 0.8), (1, 0), (-3, 3), 0.05,
    ),
    "coarse oscillator": (
        {"y": "w", "w": "a*(u - y) - b*w"},
        lambda x, u: (x[1], 400 * (u - x[0]) - 4 * x[1]),
        (400, 4), (0, 0), (-1, 1), 0.08,
    ),
    "stiff motor": (
        {"y": "a*i - b*y", "i": "(u - i - 0.1*y)/1e-6"},
        lambda x, u: (20 * x[1] - 0.5 * x[0], (u - x[1] - 0.1 * x[0]) / 1e-6),
        (20, 0.5), (0, 0), (-5, 5), 0.05,
    ),
    "fast ringing under a slow mode": (
        {"y": "a*p - b*y", "p": "v", "v": "1e4*(u - p) - 4*v"},
        lambda x, u: (3 * x[1] - 2 * x[0], x[2], 1e4 * (u - x[1]) - 4 * x[2]),
        (3, 2), (0, 0, 0), (-1, 1), 0.05,
    ),
    "stiff kinetics": (
        {"y": "u - a*y + 1e4*m*z", "m": "a*y - 1e4*m*z - 3e7*m^2", "z": "3e7*m^2 - b*z"},
        lambda x, u: np.array((u, 0, -x[2])) + np.dot(
            (0.4 * x[0] - 1e4 * x[1] * x[2], 3e7 * x[1] ** 2), ((-1, 1, 0), (0, -1, 1))
        ),
        (0.4, 1), (1, 0, 0), (0, 0.4), 0.1,
    ),
    "sticking friction": (
        {"y": "a*u - b*tanh(y/0.001) - y"},
        lambda x, u: 2 * u - np.tanh(x / 0.001) - x,
        (2, 1), (1,), (-2, 2), 0.05,
    ),
    "radiating body": (
        {"y": "a*u - b*y^4"},
        lambda x, u: 100 * u - 3 * x**4,
        (100, 3), (0,), (0, 2), 0.1,
    ),
    "draining tank": (
        {"y": "a*u - b*sqrt(max(y, 0))"},
        lambda x, u: 2 * u - 1.5 * np.sqrt(max(x[0], 0)),
        (2, 1.5), (1,), (0.05, 1), 0.2,
    ),
    "end stop": (
        {"y": "v", "v": "a*u - b*v - y - 1e4*max(y - 1, 0)"},
        lambda x, u: (x[1], 2 * u - 3 * x[1] - x[0] - 1e4 * max(x[0] - 1, 0)),
        (2, 3), (0, 0), (-1, 2), 0.05,
    ),
}  # fmt: skip


def spec(dt=0.1, inputs=("u",), outputs=("y",), top=(), **model):
    return {"inputs": list(inputs), "outputs": list(outputs), "dt": dt, "model": {"kind": "equations"} | model} | dict(
        top
    )


def plant(name, count, share=1.0, top=()):
    """A spec whose parameters start at `share` of the truth, and a record."""
    states, rates, truth, start, span, dt = PLANTS[name]
    u = steps(np.random.default_rng(0), count, 20, *span)
    parameters = {key: share * value for key, value in zip("ab", truth, strict=True)}
    given = spec(dt, top=top, states=states, parameters=parameters, initial_states={
        key: {"initial": value} for key, value in zip(states, start, strict=True)
    })  # fmt: skip
    return given, u, integrate(rates, start, u, dt * np.arange(count))[:, 0], np.array(truth, float)


@pytest.mark.parametrize("name", PLANTS)
def test_a_free_run_follows_scipy(name):
    given, u, y, _ = plant(name, 400)
    assert np.abs(Estimator(given).simulate(u)[:, 0] - y).max() < 2e-3 * np.ptp(y)


@pytest.mark.parametrize("name", PLANTS)
def test_the_sensitivities_are_those_of_the_free_run(name):
    given, u, y, truth = plant(name, 200, top={"literal": True, "learner": {"kind": "adam"}})
    ode, theta = AssociatedOde(given, u, y), 0.9 * truth
    slopes = [(ode.at(theta + nudge).loss - ode.at(theta - nudge).loss) / 2e-8 for nudge in np.diag(1e-8 * theta)]
    assert ode.at(theta).gradient * theta == pytest.approx(slopes, abs=0.01 * np.abs(slopes).max())


@pytest.mark.parametrize("share", [0.7, 1.3])
@pytest.mark.parametrize("name", PLANTS)
def test_the_parameters_are_found(name, share):
    given, u, y, truth = plant(name, 3000, share)
    estimator = Estimator(given)
    estimator.update(u, y + 0.005 * y.std() * np.random.default_rng(1).standard_normal(len(y)))
    assert (abs(estimator.theta - truth) < np.maximum(0.02 * truth, 3 * estimator.std)).all()
    assert (estimator.std < 0.05 * truth).all()
    assert estimator.diagnostics().counts.guards == 0


def test_a_jump_in_the_rate_does_not_throw_the_state():
    u = np.r_[np.full(30, 2.0), np.full(100, 0.5)]
    y = Estimator(spec(states={"y": "u - a*sign(y)"}, parameters={"a": 1})).simulate(u)[:, 0]
    expected = np.maximum(np.r_[0, np.cumsum(0.1 * (u - 1))][:-1], 0)
    assert np.abs(y - expected).max() < 0.01


@pytest.mark.parametrize("delay", [0.1, 0.3, 0.37, 0.02, 25.0])
def test_a_delay_holds_each_input_back(delay):
    u = steps(np.random.default_rng(0), 600, 7, -1, 1)
    late = np.r_[np.full(round(100 * delay), u[0]), np.repeat(u, 10)][:6000]
    y = integrate(lambda x, u: 2 * u - x, [0], late, 0.01 * np.arange(6000))[::10]
    given = spec(states={"y": "a*u - y"}, parameters={"a": 2}, delays={"u": delay})
    np.testing.assert_allclose(Estimator(given).simulate(u), y, atol=1e-5 if delay * 10 % 1 < 1e-9 else 0.01)


@pytest.mark.parametrize(("rate", "delay"), [(10, 0.5), (1000, 3.0)])
def test_a_delay_needs_only_timestamps(rate, delay):
    t, random = np.arange(max(3000, 40 * rate)) / rate, np.random.default_rng(0)
    u = steps(random, len(t), rate, -1, 1)
    y = integrate(lambda x, u: 2 * u - x, [0], np.r_[np.zeros(round(rate * delay)), u][: len(t)], t)
    estimator = Estimator(spec(None, states={"y": "a*u - b*y"}, parameters={"a": 1.5, "b": 1.5}, delays={"u": delay}))
    estimator.update(u, y + 0.02 * random.standard_normal(y.shape), t=t)
    assert estimator.theta == pytest.approx([2, 1], rel=0.02)


def test_a_delay_longer_than_the_history_teaches_nothing():
    u = steps(np.random.default_rng(0), 5000, 100, -1, 1)
    estimator = Estimator(spec(0.1, outputs=["z"], parameters={"a": 1.5}, delays={"u": 3.0}, states={"z": "a*u - z"}))
    estimator.update(u, u, t=0.01 * np.arange(5000))
    assert estimator.estimate().status != "trusted"
    assert estimator.diagnostics().counts.guards > 0


def test_a_static_output_reads_the_delayed_input():
    u = np.arange(1.0, 11)
    estimator = Estimator(spec() | {"model": {
        "kind": "equations", "outputs": {"y": "a*u"}, "parameters": {"a": 1}, "delays": {"u": 0.3}
    }})  # fmt: skip
    np.testing.assert_allclose(estimator.simulate(u)[:, 0], np.maximum(u - 3, 1))


def test_tables_terms_constants_and_several_outputs_work_together():
    random, t = np.random.default_rng(0), 0.05 * np.arange(4000)
    u, curve = np.c_[steps(random, 4000, 30, -1, 4), steps(random, 4000, 45, 0, 1)], ([0, 1, 3], [0, 2, 2.5])

    def rates(x, pedal, load):
        return 3 * np.interp(pedal, *curve) - 0.4 * x[0] * abs(x[0]) - 2 * load, (x[0] - x[1]) / 1.5

    x = integrate(rates, [1, 3], u, t)
    y = np.c_[x[:, 0] * (3 * np.interp(u[:, 0], *curve)), x[:, 1] + 0.2]
    model = {
        "kind": "equations",
        "constants": {"lever": 2},
        "tables": {"engine": dict(zip("xy", curve, strict=True))},
        "terms": {"net": "torque - loss*w*abs(w)", "torque": "peak*engine(pedal)"},
        "states": {"w": "net - lever*load", "shown": "(w - shown)/lag"},
        "outputs": {"power": "torque*w", "gauge": "shown + bias"},
        "parameters": {"peak": 2, "loss": 0.6, "lag": 1, "bias": 0},
    }
    estimator = Estimator(spec(0.05, ["pedal", "load"], ["power", "gauge"], {"model": model}))
    estimator.update(u, y + [0.1, 0.01] * random.standard_normal(y.shape))
    assert estimator.theta == pytest.approx([3, 0.4, 1.5, 0.2], rel=0.03)


@pytest.mark.parametrize("learner", ["kalman", "rls"])
@pytest.mark.parametrize("seed", range(5))
def test_without_states_it_is_a_nonlinear_least_squares_fit(seed, learner):
    def tyre(slip, peak, shape, stiffness):
        return peak * np.sin(shape * np.arctan(stiffness * slip))

    random = np.random.default_rng(seed)
    slip = random.uniform(-0.3, 0.3, 5000)
    force = tyre(slip, 4000, 1.6, 12) + 50 * random.standard_normal(5000)
    model = {"outputs": {"y": "D*sin(C*atan(B*u))"}, "parameters": {"D": 3000, "C": 1.3, "B": 8}, "kind": "equations"}
    estimator = Estimator(spec(None, top={"model": model, "learner": {"kind": learner}}))
    estimator.update(slip, force)
    batch, covariance = curve_fit(tyre, slip, force, (3000, 1.3, 8))
    assert (np.abs(estimator.theta - batch) < 2 * np.sqrt(np.diag(covariance))).all()

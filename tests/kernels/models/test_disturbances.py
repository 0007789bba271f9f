import numpy as np
import pytest
from scipy import linalg, signal

from thetahat.kernels import Estimator

DT, STD, TIME, NOISE = 0.1, 0.5, 20.0, 0.05


def record(seed, count=12_000):
    """x′ = (2 u + load − x)/1.5, under a load that nothing measures."""
    random, kept, pole = np.random.default_rng(seed), np.exp(-DT / TIME), np.exp(-DT / 1.5)
    load = signal.lfilter([STD * np.sqrt(1 - kept**2)], [1, -kept], random.standard_normal(count))
    u = np.repeat(random.uniform(-1, 1, count // 20), 20)
    x = signal.lfilter([0, 1 - pole], [1, -pole], 2 * u + load)
    return u, x + NOISE * random.standard_normal(count), load


def spec(disturbance, fixed=False, **learner):
    parameters = {"gain": {"initial": 2 if fixed else 1, "fixed": fixed}, "lag": {"initial": 1.5, "fixed": fixed}}
    model = {"states": {"x": "(gain*u + load - x)/lag"}, "disturbances": {"load": disturbance}}
    model |= {"kind": "equations", "parameters": parameters}
    return {"inputs": ["u"], "outputs": ["x"], "dt": DT, "model": model, "learner": learner}


def test_the_states_error_bars_are_those_of_the_riccati_equation():
    u, y, _ = record(0, 2000)
    known = spec({"std": STD, "time": TIME, "unit": "N"}, True, process_noise=0, measurement_noise=NOISE)
    estimator = Estimator(known)
    estimator.update(u, y)
    A, C = linalg.expm(DT * np.array([[-1 / 1.5, 1 / 1.5], [0, -1 / TIME]])), np.array([[1.0, 0]])
    P = linalg.solve_discrete_are(A.T, C.T, np.diag([0, STD**2 * (1 - A[1, 1] ** 2)]), [[NOISE**2]])
    P -= np.outer(P[0], P[0]) / (P[0, 0] + NOISE**2)
    states = estimator.estimate().states
    assert [states["x"].std, states["load"].std] == pytest.approx(np.sqrt(np.diag(P)), rel=1e-3)
    assert states["load"].unit == "N"


@pytest.mark.parametrize("given", [{"std": STD, "time": TIME}, {"time": TIME}, {"std": STD}, {}], ids=str)
def test_a_disturbance_is_followed_and_kept_out_of_the_parameters(given):
    u, y, load = record(1)
    estimator, misses = Estimator(spec(given)), []
    for end in range(100, len(u) + 1, 100):
        estimator.update(u[end - 100 : end], y[end - 100 : end])
        state = estimator.estimate().states["load"]
        misses.append((state.value - load[end - 1], state.std))
    errors, stds = np.array(misses[30:]).T
    assert np.std(errors) < 0.4 * STD
    assert 0.6 < np.std(errors / stds) < 1.5
    found = estimator.estimate().parameters
    assert [found["gain"].value, found["lag"].value] == pytest.approx([2, 1.5], rel=0.04)


def test_a_forecast_lets_the_disturbance_fade_and_widens_to_its_size():
    u, y, _ = record(2, 4000)
    estimator = Estimator(spec({"std": STD, "time": TIME}))
    estimator.update(u, y)
    mean, std = estimator.forecast(np.zeros(2000))
    assert abs(mean[-1, 0]) < 0.01
    assert std[-1, 0] == pytest.approx(STD * np.sqrt(TIME / (TIME + 1.5)), rel=0.1)


def two_tanks(**learner):
    model = {"kind": "equations", "states": {"a": "rate*(u - a)", "b": "rate*(a - b)"}, "parameters": {"rate": 0.5}}
    return Estimator({"inputs": ["u"], "outputs": ["a", "b"], "dt": DT, "model": model, "learner": learner})


def fed(estimator):
    random, t = np.random.default_rng(3), np.arange(3000) * DT
    u = np.repeat(random.uniform(-1, 1, 100), 30)
    _, y, _ = signal.lsim(([[-1.0, 0], [1, -1]], [[1], [0]], np.eye(2), [[0], [0]]), u, t, interp=False)
    estimator.update(u, y + [0.02, 0.1] * random.standard_normal(y.shape))
    return estimator


def test_noise_by_name_is_the_same_as_by_place():
    named = two_tanks(measurement_noise={"b": 0.1, "a": 0.02}, process_noise={"b": 0.0, "a": 0.01})
    listed = two_tanks(measurement_noise=[0.02, 0.1], process_noise=[0.01, 0.0])
    assert fed(named).theta == fed(listed).theta


def test_a_noise_that_the_table_leaves_out_is_estimated():
    estimator = fed(two_tanks(measurement_noise={"a": 0.03}, process_noise={"b": 0.0}))
    assert estimator.export().noise_std == {"a": pytest.approx(0.03), "b": pytest.approx(0.1, rel=0.1)}
    assert estimator.theta == pytest.approx([1], rel=0.02)


@pytest.mark.parametrize("key", ["measurement_noise", "process_noise"])
def test_an_unknown_name_among_the_noises_is_named(key):
    with pytest.raises(ValueError, match=f"{key}: unknown .* 'aa'; did you mean 'a'"):
        two_tanks(**{key: {"aa": 0.1}})


def tank(gap):
    """The std of a slow state, just after a gap of so many seconds."""
    model = {
        "kind": "equations",
        "states": {"level": "rate*u"},
        "outputs": {"y": "level**3"},
        "parameters": {"rate": 1e-3},
    }
    model["initial_states"] = {"level": {"initial": 0.5, "std": 1}}
    learner = {"process_noise": 0, "measurement_noise": 0.1}
    estimator = Estimator({"inputs": ["u"], "outputs": ["y"], "corrections": False, "model": model, "learner": learner})
    t, random = np.arange(2001) * DT, np.random.default_rng(0)
    u = np.sign(np.sin(t))
    y = (2 + 1e-3 * DT * (np.cumsum(u) - u)) ** 3 + 0.1 * random.standard_normal(len(t))
    t[-1] += gap
    estimator.update(u, y, t=t)
    return estimator.estimate().states["level"]


def test_a_state_is_found_along_a_curve_from_a_far_start():
    level = tank(0)
    assert abs(level.value - 2) < 0.005
    assert level.std < 0.001


def test_a_slow_state_is_kept_through_a_short_gap_and_not_through_a_long_one():
    assert tank(0).std < tank(2).std < 0.4 * tank(100).std


def test_a_nuisance_is_learned_and_shown_but_holds_up_no_verdict():
    u, y, _ = record(1, 4000)
    fields = spec({"std": STD, "time": TIME})
    fields["model"]["states"]["x"] += " + idle*(u > 5)"
    fields["model"]["parameters"] = {"idle": {"nuisance": True}} | fields["model"]["parameters"]
    estimator = Estimator(fields)
    estimator.update(u, y)
    found = estimator.estimate()
    assert (found.status, found.parameters["idle"].status) == ("trusted", "learning")
    assert estimator.parameter_names == ["gain", "lag", "idle"]

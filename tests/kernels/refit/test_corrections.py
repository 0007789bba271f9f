"""The kernels that allow for flaws give what their plain twins give."""

import numpy as np
import pytest

from tests.reference import felt, whitening
from thetahat.kernels import Estimator
from thetahat.kernels.engine.assembly import assembly_for
from thetahat.kernels.engine.copies import frozen, started
from thetahat.kernels.engine.loop import run
from thetahat.kernels.filter.whitening import OPENING, OPENING_READINGS, TARGET, WEIGHT, set_coefficients
from thetahat.kernels.models.corrected import SENSOR_LAG, Correction, Term
from thetahat.kernels.models.felt import set_jumps
from thetahat.kernels.native import LANES
from thetahat.kernels.refit.replay import replay
from thetahat.kernels.refit.sums import past_products, sum_trace
from thetahat.kernels.screening.clock import set_usual_step
from thetahat.kernels.state.corrections import COARSE, DELAY, FINE, GLIDE, LAG, MEDIUM, SPANS, SPIKES

STEP, JUMP, BEHIND, COUNT = 0.1, 0.6, 6, 400
STATIC = {"kind": "equations", "outputs": {"y": "gain*u"}, "parameters": {"gain": 1.0}}
INTEGRATING = {"kind": "equations", "states": {"y": "gain*u"}, "parameters": {"gain": 1.0}}


def state_for(model, correction, inputs=("u",), outputs=("y",), **settings):
    spec = Estimator({"inputs": inputs, "outputs": outputs, "dt": STEP, "model": model, **settings}).spec
    s = assembly_for(spec, correction).new_state()
    s.replaying = True
    set_usual_step(s.clock, STEP)
    return s


def recorded(u, y, learn=0.0):
    return np.c_[u, y, np.r_[-STEP, np.full(len(u) - 1, STEP)], np.full(len(u), learn)]


def rough_input(seed):
    """At rest, and then with steps, noise and bursts of spikes."""
    random = np.random.default_rng(seed)
    u = np.repeat(random.uniform(-2, 2, COUNT), random.integers(2, 60, COUNT))[:COUNT] + random.normal(0, 0.1, COUNT)
    for start in random.integers(0, COUNT, 12):
        u[start : start + random.integers(1, 5)] += random.uniform(-6, 6)
    return np.r_[np.zeros(50), u]


def free_run(s, u):
    """The predictions, and their derivatives by θ."""
    s.tracing, out = True, np.zeros((len(u), 1 + LANES * s.groups))
    run(s.handle, recorded(u, np.full(len(u), np.nan)), out)
    return out[:, 0], out[:, 1 : 1 + s.parameters]


def differences(function, theta):
    return np.column_stack([function(theta + h) - function(theta - h) for h in 1e-6 * np.eye(len(theta))]) / 2e-6


@pytest.mark.parametrize("model", [STATIC, INTEGRATING], ids=["at the sample", "over the step"])
@pytest.mark.parametrize(("seed", "delay"), [(0, 0.237), (1, -0.142), (2, 0.031)])
def test_a_felt_input_and_a_slow_sensor_follow_their_twins_with_all_derivatives(model, seed, delay):
    kinds = DELAY, LAG, GLIDE, SENSOR_LAG, SPIKES, FINE, MEDIUM, COARSE
    theta, u = np.r_[1.7, delay, np.random.default_rng(seed).uniform(0.2, 0.9, 7)], rough_input(seed)
    s = frozen(state_for(model, Correction(tuple(Term(kind, 0) for kind in kinds), BEHIND, reach=4, step=STEP)))
    s.theta[:] = theta
    set_jumps(s, [JUMP])
    parts = felt.parts(u, JUMP)
    assert (np.count_nonzero(parts, axis=0) > 5).all()

    def twin(theta):
        gain, delay, pole, glide, sensor_pole, *shares = theta
        shaped, samples = felt.lagging(u - parts @ shares, pole), BEHIND + delay / STEP
        if model is STATIC:
            return felt.lagging(gain * felt.at_samples(shaped, samples), sensor_pole)
        return felt.lagging(gain * STEP * np.cumsum(felt.over_steps(shaped, samples, glide)), sensor_pole)

    predictions, derivatives = free_run(s, u)
    np.testing.assert_allclose(predictions, twin(theta), atol=1e-10)
    np.testing.assert_allclose(derivatives, differences(twin, theta), atol=1e-6)


@pytest.mark.parametrize("model", [STATIC, INTEGRATING], ids=["at the sample", "over the step"])
def test_terms_that_are_zero_leave_the_model_as_it_is(model):
    terms, u = tuple(Term(kind, 0) for kind in range(SENSOR_LAG + 1)), rough_input(3)
    corrected = frozen(state_for(model, Correction(terms, step=STEP)))
    set_jumps(corrected, [JUMP])
    np.testing.assert_array_equal(free_run(corrected, u)[0], free_run(frozen(state_for(model, None)), u)[0])


def two_by_two(seed):
    """A static model whose noise model has been set, with inputs and outputs of which some readings are missing."""
    random, parameters = np.random.default_rng(seed), {name: {"initial": 0.0, "std": 2.0} for name in "pqrs"}
    model = {"kind": "equations", "outputs": {"y": "p*a + q*b", "z": "r*a + s*b"}, "parameters": parameters}
    correction = Correction(coloured=True, step=STEP)
    s = state_for(model, correction, ["a", "b"], ["y", "z"], learner={"measurement_noise": [1.0, 1.0]})
    set_coefficients(s.whitening, coefficients := random.uniform(-0.1, 0.15, (2, 2 * SPANS)))
    u = random.standard_normal((COUNT, 2))
    y = u @ [[1.0, -0.5], [0.3, 0.8]] + random.uniform(-1, 1, (COUNT, 2))
    y[10:][random.random((COUNT - 10, 2)) < 0.1] = np.nan
    return s, coefficients, u, y


def test_the_filter_behind_a_noise_model_is_least_squares_on_whitened_rows():
    s, coefficients, u, y = two_by_two(4)
    s.linear, prior = True, np.eye(4) / 2.0  # equations would otherwise be allowed some curvature
    replay(started(s), recorded(u, y, learn=1.0))
    rows = np.zeros((COUNT, 2, 5))
    rows[:, 0, :2], rows[:, 1, 2:4], rows[..., 4] = u, u, y
    learned = ~np.isnan(y)
    white = whitening.whitened(rows, learned, coefficients)
    learned[:OPENING_READINGS] = False
    batch = np.r_[white[learned], np.c_[prior, np.zeros(4)]]
    np.testing.assert_allclose(s.theta, np.linalg.lstsq(batch[:, :4], batch[:, 4])[0], atol=1e-6)


def test_a_prediction_adds_what_the_past_errors_foretell():
    s, coefficients, u, y = two_by_two(5)
    s, y, out = frozen(s), np.nan_to_num(y), np.zeros((COUNT, 2))
    s.theta[:] = 0.9, 0.2, -0.4, 0.7
    run(s.handle, recorded(u, y), out)
    errors = (y - u @ s.theta.reshape(2, 2).T)[..., None]
    white = whitening.whitened(errors, np.ones((COUNT, 2), bool), coefficients)
    np.testing.assert_allclose(y - out, white[..., 0], atol=1e-10)


def random_trace(seed, outputs, groups):
    """With heavy tails and missing readings. Also its rows [ψ, ε], which were measured, and a noise model."""
    random = np.random.default_rng(seed)
    rows, measured = random.standard_t(3, (COUNT, outputs, LANES * groups + 1)), random.random((COUNT, outputs)) > 0.1
    trace = np.zeros((COUNT, outputs, LANES * (groups + 1)))
    trace[..., : TARGET - LANES + 1], trace[..., WEIGHT - LANES] = rows, measured
    return trace, rows, measured, random.normal(0, 0.2, (outputs, outputs * SPANS)), random.uniform(0.5, 2, outputs)


@pytest.mark.parametrize(("outputs", "groups"), [(1, 0), (1, 1), (3, 2)])
def test_the_sums_of_a_trace_are_those_of_its_whitened_rows(outputs, groups):
    trace, rows, measured, coefficients, variances = random_trace(6, outputs, groups)
    white, memory = np.zeros_like(trace), np.zeros((outputs * SPANS, trace.shape[2]))
    sums = sum_trace(trace, coefficients, variances, memory, 4, white)
    products, costs, expected = whitening.sums(rows, measured, coefficients, variances)
    assert (costs > 9).any()
    np.testing.assert_allclose(sums.products, np.sum(np.split(products, 4), axis=1), atol=1e-9)
    np.testing.assert_allclose(sums.costs, costs.sum(axis=0))
    np.testing.assert_array_equal(sums.counts, measured.sum(axis=0))
    np.testing.assert_allclose(white[..., : rows.shape[2]], expected, atol=1e-12)
    np.testing.assert_allclose(sums.memory[:, : rows.shape[2]], whitening.past_means(rows, measured)[-1], atol=1e-12)


def test_the_sums_go_on_from_a_memory_and_forget_it_at_an_opening():
    trace, rows, measured, coefficients, variances = random_trace(7, 1, 1)
    memory = sum_trace(trace[:150], coefficients, variances, np.zeros((SPANS, 2 * LANES))).memory
    whole, apart = (whitening.sums(rows[k:], measured[k:], coefficients, variances)[0] for k in (0, 150))
    going_on = sum_trace(trace[150:], coefficients, variances, memory)
    np.testing.assert_allclose(going_on.products[0], whole[150:].sum(axis=0), atol=1e-9)
    trace[150 : 150 + OPENING_READINGS, 0, OPENING - LANES] = range(OPENING_READINGS, 0, -1)
    opened = sum_trace(trace[150:], coefficients, variances, memory)
    np.testing.assert_allclose(opened.products[0], apart[OPENING_READINGS:].sum(axis=0), atol=1e-9)


def test_a_signal_is_summed_with_the_past_of_all():
    _, rows, measured, _, _ = random_trace(8, 2, 0)
    products, count = past_products(np.where(measured, rows[..., 0], np.nan), 3)
    z = np.c_[rows[:, 0], whitening.past_means(rows, measured)[:-1, :, 0]][measured[:, 0]]
    np.testing.assert_allclose(products.sum(axis=0), z.T @ z, atol=1e-9)
    assert count == len(z)

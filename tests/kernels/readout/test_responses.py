import control
import numpy as np
import pytest
from scipy import signal

from benchmarks.bands import coverage, draw
from tests.kernels.exports.cases import case
from tests.kernels.readout.test_linearization import MODELS, trained
from tests.plants import Car, car_spec, lag, lag_spec
from thetahat.kernels import Estimator
from thetahat.kernels.engine.copies import frozen
from thetahat.kernels.readout.responses import _unexcited_variance
from thetahat.kernels.readout.uncertainty import ParameterSpread

HZ = np.array([0, 0.01, 0.1, 0.7, 2.0, 5.0])


@pytest.mark.parametrize("name", MODELS)
def test_the_responses_are_those_of_the_linear_model(name):
    estimator = trained(name)
    found, step = estimator.frequency_response(HZ), estimator.step_response(6)
    point = found.operating_point
    linear = estimator.linearize(list(point.inputs.values()), point.x)
    system = control.ss(linear.A, linear.B, linear.C, linear.D, linear.dt)
    expected = np.moveaxis(system(np.exp(2j * np.pi * HZ * 0.1), squeeze=False), 2, 0)
    np.testing.assert_allclose(found.gain * np.exp(1j * np.radians(found.phase)), expected, atol=1e-7)
    stepped = np.stack(signal.dstep(signal.StateSpace(system.A, system.B, system.C, system.D, dt=0.1), n=61)[1], 2)
    np.testing.assert_allclose(step.mean, stepped, atol=1e-7)
    np.testing.assert_allclose(step.t, np.arange(61) / 10)
    assert point.steady
    assert found.gain_std.shape == found.phase_std.shape == (6, 1, 2)
    assert all(np.isfinite(std).all() and std.any() for std in (found.gain_std, step.std))
    thinned = estimator.step_response(6, points=10)
    for whole, part in zip(step[:3], thinned[:3], strict=True):
        np.testing.assert_allclose(part, whole[::7], rtol=1e-6, atol=1e-10)


def test_the_band_is_the_covariance_carried_to_the_response():
    estimator = Estimator(lag_spec(dt=0.1))
    estimator.update(*lag(0, noise=0.05))
    covariance, hz, t = np.array(estimator.export().covariance), HZ[1:4], np.arange(31) / 10

    def responses(gain, tau):
        pole = np.exp(-0.1 / tau)
        transfer = gain * (1 - pole) / (np.exp(0.2j * np.pi * hz) - pole)
        return np.r_[np.abs(transfer), np.angle(transfer, deg=True), -gain * np.expm1(-t / tau)]

    slopes = np.array([responses(*(estimator.theta + h)) - responses(*(estimator.theta - h)) for h in 1e-6 * np.eye(2)])
    expected = np.sqrt(np.sum(slopes * (covariance @ slopes), axis=0)) / 2e-6
    found, step = estimator.frequency_response(hz), estimator.step_response(3)
    assert np.r_[found.gain_std, found.phase_std, step.std].ravel() == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("kind", ["armax", "equations"])
def test_the_bands_hold_the_truth_in_open_and_closed_loop(kind):
    held = np.mean([coverage(draw(seed, seed % 2), kind)[:2] for seed in range(40)])
    assert 0.88 < held < 0.997


@pytest.mark.parametrize("kind", ["oe", "auto"])
def test_the_band_is_wide_where_nothing_was_excited(kind):
    """The plant has a resonance at 2 Hz, which the input never touches."""
    random = np.random.default_rng(0)
    u = signal.sosfilt(signal.butter(6, 0.15, fs=10, output="sos"), random.standard_normal(4000))
    plant = control.c2d(control.tf([2], [1, 1]) * control.tf([158], [1, 1, 158]), 0.1)
    y = control.forced_response(plant, U=u).outputs + 0.01 * random.standard_normal(4000)
    estimator = Estimator({"inputs": ["u"], "outputs": ["y"], "dt": 0.1, "model": {"kind": kind}})
    estimator.update(u, y)
    found = estimator.frequency_response([0.02, 0.1, 2.0])
    slow, middle, fast = (found.gain_std / found.gain).ravel()
    assert max(slow, middle) < 0.02
    assert fast > 0.8
    assert found.phase_std[2] > 45


def test_a_nonlinear_model_answers_at_the_stated_point():
    estimator = Estimator(car_spec())
    u, y = Car(0).drive(600)
    estimator.update(u, y)
    mass, drag, rolling = estimator.theta
    assert estimator.frequency_response(0).operating_point.outputs["speed"] == pytest.approx(y.mean(), rel=0.2)
    for speed in (10.0, 30.0):
        force = drag * speed**2 + 9.81 * rolling * mass
        found = estimator.frequency_response(0, u=[force])
        assert found.operating_point.outputs["speed"] == pytest.approx(speed)
        assert found.gain.item() == pytest.approx(1 / (2 * drag * speed), rel=1e-4)
    moving = estimator.step_response(1, u=[3000], x=[10])
    assert (moving.operating_point.x, moving.operating_point.steady) == ([10], False)


def test_the_phase_counts_whole_turns_and_a_long_dead_time_costs_nothing():
    model = {"kind": "equations", "states": {"y": "-gain*u"}, "parameters": {"gain": 2}, "delays": {"u": 10}}
    estimator = Estimator({"inputs": ["u"], "outputs": ["y"], "dt": 0.001, "model": model})
    assert estimator.frequency_response(1).phase.item() == pytest.approx(90 - 360 * 10.0005)
    step = estimator.step_response(1000, points=101)
    np.testing.assert_allclose(step.mean.ravel(), -2 * np.maximum(step.t - 10, 0), atol=1e-5)


def test_a_learner_without_a_covariance_gives_no_band():
    estimator = Estimator(lag_spec(dt=0.1, learner={"kind": "adam"}))
    assert np.isnan(estimator.frequency_response().gain_std).all()
    assert np.isnan(estimator.step_response().std).all()
    assert estimator.step_response().mean[-1].item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda estimator: estimator.frequency_response([6.0]), "from 0 to 5"),
        (lambda estimator: estimator.frequency_response([np.nan]), "from 0 to 5"),
        (lambda estimator: estimator.frequency_response(1, u=[1, 2]), "1 finite inputs"),
        (lambda estimator: estimator.step_response(-1), "seconds must lie"),
        (lambda estimator: estimator.step_response(1e9), "fewer points"),
        (lambda _: Estimator({"inputs": ["u"], "outputs": ["y"]}).step_response(), "no model yet"),
    ],
)
def test_what_cannot_be_answered_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(Estimator(lag_spec(dt=0.1)))


@pytest.mark.parametrize("name", ["late and gliding inputs", "lags", "delay as a parameter"])
def test_the_delays_and_lags_that_were_found_are_in_the_response_and_its_band(name):
    estimator, still = case(name)[0], np.zeros((40, 2))
    s, local = estimator._engine.state, estimator._local([0, 0], None)

    def stepped(change=0.0):
        own = frozen(s)
        own.theta[:] += change
        runs = [estimator._engine.simulate_with(own.copy(), np.r_[still, still + u], still[:0, :1]) for u in np.eye(2)]
        return np.stack(runs, axis=2)[40:]

    np.testing.assert_allclose(estimator.step_response(3.9, u=[0, 0]).mean, stepped(), atol=1e-7)
    slopes = np.stack([stepped(change) - stepped(-change) for change in 1e-6 * np.eye(s.parameters)], axis=3) / 2e-6
    spread = ParameterSpread(estimator._engine.assembly, estimator._engine.assessed()).for_bands(s)
    unexcited = _unexcited_variance(local, np.arange(40))
    found = estimator.step_response(3.9, u=[0, 0]).std ** 2 - unexcited
    np.testing.assert_allclose(found, spread.variance(slopes), rtol=1e-3, atol=1e-12)

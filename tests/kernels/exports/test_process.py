import control
import numpy as np
import pytest

from tests.kernels.exports.compiled import compiled
from tests.reference.integration import steps
from thetahat.kernels import Estimator

FINE = 10
U = np.r_[np.zeros(60), steps(np.random.default_rng(0), 540, 25, -1, 1)][:, None]


def plant(integrating, gain, lag, damping=None):
    return control.tf([gain], [*([lag, 1] if damping is None else [lag**2, 2 * damping * lag, 1]), *[0] * integrating])


def response(integrating, *parameters):
    """From rest. The dead time comes last, and is whole hundredths of a second."""
    late = np.r_[np.zeros(round(100 * parameters[-1])), U.repeat(FINE)][: FINE * len(U)]
    return control.forced_response(control.c2d(control.ss(plant(integrating, *parameters[:-1])), 0.01), U=late).y.T[
        ::FINE
    ]


@pytest.mark.parametrize("integrating", [False, True])
@pytest.mark.parametrize(("truth", "tuned"), [([2, 1, 0.43], [-3, 0.2, 0.75]), ([2, 1, 0.5, 0.43], [1, 3, 2, 0.12])])
def test_a_process_is_exported_as_its_parameters_say_however_they_are_tuned(integrating, truth, tuned, tmp_path):
    model = {"kind": "process", "order": len(truth) - 2, "integrating": integrating}
    estimator = Estimator({"inputs": ["u"], "outputs": ["y"], "dt": 0.1, "model": model})
    estimator.update(U, response(integrating, *truth) + 0.01 * np.random.default_rng(1).standard_normal(U.shape))

    linear, s = estimator.linear_model(continuous=True), 1j * np.geomspace(0.01, 30, 9)
    found = control.ss(linear.A, linear.B, linear.C, linear.D)(s)
    np.testing.assert_allclose(found, plant(integrating, *estimator.theta[:-2])(s), rtol=1e-9)
    assert linear.delays == pytest.approx([estimator.theta[-2]])

    simulate = compiled(estimator, tmp_path)
    np.testing.assert_allclose(simulate(U), estimator.simulate(U), atol=1e-9)
    expected, moved = response(integrating, *tuned), simulate(U, theta=[*tuned, 0]) - simulate(0 * U, theta=[*tuned, 0])
    assert np.abs(moved - expected).max() < 0.01 * np.ptp(expected)

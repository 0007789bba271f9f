import numpy as np
import pytest
from scipy.signal import lfilter

from thetahat.kernels import Estimator
from thetahat.kernels.averaging import AssociatedOde
from thetahat.kernels.studies.mean_path import SETTINGS, START, TRUTH, lag_record, lag_spec, mean_path


def lag_gradients(theta, u, y):
    """g = −ψ ε of the Euler lag at a still θ, with ψ by finite differences."""

    def predictions(offset, a, b):
        return lfilter([0, 0.2], [1, -1 - 0.2 * a], offset + b * u)

    psi = np.array([predictions(*theta + nudge) - predictions(*theta - nudge) for nudge in 1e-6 * np.eye(3)]) / 2e-6
    return -psi * (y - predictions(*theta))


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_averages_equal_the_twins(setting):
    u, y = lag_record(0, 20_000)
    found = AssociatedOde(lag_spec(1e-3, SETTINGS[setting]), u, y, settle=100).at(START)
    g = lag_gradients(np.array(START), u, y)[:, 100:]
    direction = -np.sign(g).mean(axis=1) if setting == "sign-sign" else -g.mean(axis=1) / np.sqrt((g**2).mean(axis=1))
    np.testing.assert_allclose(found.gradient, g.mean(axis=1), rtol=1e-6)
    np.testing.assert_allclose(found.direction, direction, rtol=1e-6)
    np.testing.assert_allclose(found.asymmetry, abs(np.sign(g.T - g.mean(axis=1)).mean(axis=0)), atol=0.02)


@pytest.mark.parametrize("setting", SETTINGS)
def test_adams_mean_path_follows_its_ode_to_three_percent_of_the_way(setting):
    path = mean_path(setting, 20, lambda samples: None)
    assert path.gap < 0.03
    assert np.linalg.norm(path.ode[-1] - TRUTH) < 0.5 * np.linalg.norm(path.ode[0] - TRUTH)
    assert (np.diff(path.loss) < 1e-6).all()


def test_the_two_settings_have_paths_of_their_own():
    standard, signs = (AssociatedOde(lag_spec(1e-3, moments), *lag_record(0, 20_000)) for moments in SETTINGS.values())
    assert np.abs(standard.path(START, [0, 1, 2]) - signs.path(START, [0, 1, 2])).max() > 0.1


@pytest.mark.parametrize(("skewed", "bias", "asymmetry"), [(False, 0.0, 0.0), (True, np.log(2) - 1, 1 - 2 / np.e)])
def test_sign_sign_finds_the_median_and_reports_the_asymmetry(skewed, bias, asymmetry):
    random = np.random.default_rng(0)
    noise = random.exponential(size=50_000) - 1 if skewed else random.standard_normal(50_000)
    spec = {"inputs": [], "outputs": ["y"], "model": {"kind": "regression"}, "literal": True}
    signs, standard = (Estimator(spec | {"learner": {"kind": "adam"} | SETTINGS[key]}) for key in reversed(SETTINGS))
    for estimator in (signs, standard):
        estimator.update(np.empty((50_000, 0)), 2 + noise)
    assert (signs.theta[0], standard.theta[0]) == pytest.approx((2 + bias, 2), abs=0.06)
    assert signs.diagnostics().excitation.asymmetry == pytest.approx(asymmetry, abs=0.04)
    assert standard.diagnostics().excitation.asymmetry is None


def test_it_refuses_what_has_no_associated_ode():
    spec, record = lag_spec(1e-3, {}), lag_record(0, 1000)
    with pytest.raises(ValueError, match="literal = true and adam"):
        AssociatedOde(spec | {"literal": False}, *record)
    with pytest.raises(ValueError, match="diverges"):
        AssociatedOde(spec, *record).at([0, 5, 1])

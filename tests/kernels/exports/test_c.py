import ctypes
import math

import numpy as np
import pytest

from tests.kernels.exports.cases import NAMES, case
from tests.kernels.exports.compiled import CORTEX_M4, STRICT, call, compiled, leader_run, written
from tests.plants import lag, lag_spec
from thetahat.kernels import Estimator

HOSTILE = [
    'a"b\\',
    "*/ int oops; /* ??/",
    "line\nbreak\\\n#error",
    "Öl-T °C \u202e",
    "öl t °c",
    "速度",
    "%s<&>\x01\x00",
]


def hostile_estimator():
    parameters = {name: {"initial": 1, "unit": name[::-1]} for name in HOSTILE[:-1]}
    model = {"kind": "regression", "parameters": parameters}
    estimator = Estimator({"inputs": HOSTILE[:-1], "outputs": HOSTILE[-1:], "model": model})
    u = np.random.default_rng(0).standard_normal((200, 6))
    estimator.update(u, u.sum(axis=1) + 0.01 * np.sin(np.arange(200)))
    return estimator, u


@pytest.mark.parametrize("name", NAMES)
def test_the_c_runs_and_filters_as_the_model_does(name, tmp_path):
    estimator, u, y = case(name)
    u, y = u.copy(), y.copy()
    u[20], y[30:33, -1] = np.nan, np.nan
    double, single = compiled(estimator, tmp_path), compiled(estimator, tmp_path, single=True)
    # A disturbance of unknown size starts out so doubted that the filter's first steps cancel most digits.
    for y_start, tolerance in ((y[:0], 1e-9), (y[:150], 1e-6 if name == "disturbances" else 1e-9)):
        expected = leader_run(estimator, u, y_start)
        span = np.ptp(expected, axis=0)
        assert (span > 0).all()
        assert (np.abs(double(u, y_start) - expected) / span).max() < tolerance
        # So do the first readings of any filter, where there are only float's digits.
        assert (np.abs(single(u, y_start) - expected) / span)[min(len(y_start), 10) :].max() < 1e-3


@pytest.mark.parametrize("name", ["car", "every function", "two outputs, auto", "bj", "regression"])
def test_it_cross_compiles_for_a_cortex_m4_and_needs_only_the_maths_library(name, tmp_path):
    written(case(name)[0], tmp_path, name="plant", single=True)
    call("arm-none-eabi-gcc", *STRICT, *CORTEX_M4, "-c", "plant.c", folder=tmp_path)
    needed = set(call("arm-none-eabi-nm", "-uj", "plant.o", folder=tmp_path).split())
    # The compiler itself turns copies into these two.
    assert all(name[-1] == "f" and hasattr(math, name[:-1]) for name in needed - {"memcpy", "memset"})


def test_the_caller_may_replace_theta(tmp_path):
    (u, _), spec = lag(0, seconds=20), lag_spec(dt=0.1)
    simulate = compiled(Estimator(spec), tmp_path)
    spec["model"]["parameters"] = {"gain": 3.0, "tau": 0.4}
    np.testing.assert_allclose(simulate(u, theta=[3.0, 0.4]), Estimator(spec).simulate(u), atol=1e-12)


def test_a_model_without_a_value_says_so_and_starts_again(tmp_path):
    model = {"kind": "equations", "states": {"y": "a*sqrt(u)"}, "parameters": {"a": 1}}
    simulate = compiled(Estimator({"inputs": ["u"], "outputs": ["y"], "dt": 1, "model": model}), tmp_path)
    np.testing.assert_allclose(simulate(np.array([[1.0], [-1], [1], [4], [1]])).ravel(), [0, 1, np.nan, 0, 2])


def test_users_text_stays_text(tmp_path):
    estimator, u = hostile_estimator()
    np.testing.assert_allclose(compiled(estimator, tmp_path)(u), estimator.simulate(u), atol=1e-12)
    names = (ctypes.c_char_p * 7).in_dll(ctypes.CDLL(str(tmp_path / "driverFalse.so")), "model_signal_names")
    assert [name.decode() for name in names] == [name.rstrip("\0") for name in HOSTILE]


def test_two_models_link_into_one_program_whatever_their_files_are_called(tmp_path):
    for name, stem in (("car", "2024 car"), ("arx", "int")):
        written(case(name)[0], tmp_path, name=stem)
    main = "int main(void) { model_2024_car_model a; int_model b; model_2024_car_init(&a); int_init(&b); return 0; }"
    (tmp_path / "main.c").write_text(f'#include "2024 car.h"\n#include "int.h"\n{main}\n')
    call("cc", *STRICT, "main.c", "2024 car.c", "int.c", "-lm", folder=tmp_path)
    with pytest.raises(ValueError, match="leave out quotes"):
        case("car")[0].export_files("c", 'a"b')

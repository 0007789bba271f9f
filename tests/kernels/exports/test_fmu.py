import time
import zipfile

import fmpy
import numpy as np
import psutil
import pytest
from fmpy.validation import validate_fmu

from tests.kernels.exports.cases import KINDS, case
from tests.kernels.exports.compiled import STRICT, call, leader_run, written
from tests.kernels.exports.test_c import HOSTILE, hostile_estimator
from thetahat.kernels import Estimator
from thetahat.kernels.exports import fmu


@pytest.fixture(scope="module")
def car(tmp_path_factory):
    return str(written(case("car")[0], tmp_path_factory.mktemp("car"), "fmu", "my car"))


def simulated(path, u, step, **options):
    variables = fmpy.read_model_description(path).modelVariables
    inputs, outputs = ([each.name for each in variables if each.causality == kind] for kind in ("input", "output"))
    signals = np.rec.fromarrays(
        [step * np.arange(len(u)), *u.T[: len(inputs)]], dtype=[(name, float) for name in ["time", *inputs]]
    )
    result = fmpy.simulate_fmu(path, stop_time=step * (len(u) - 1), input=signals, **options)
    return np.column_stack([result[name] for name in outputs])


def stepped(path, u, step, folder):
    description, y = fmpy.read_model_description(path), []
    unit = fmpy.instantiate_fmu(fmpy.extract(path, folder / "unit"), description, "CoSimulation")
    for k, inputs in enumerate(u):
        unit.setReal(range(len(inputs)), inputs)
        y.append(unit.getReal([output.variable.valueReference for output in description.outputs]))
        unit.doStep(k * step, step)
    unit.freeInstance()
    return np.array(y)


@pytest.mark.parametrize("name", [*(name for name in KINDS if "literal" not in name), "delays", "two outputs, full"])
def test_fmpy_validates_it_and_gets_the_same_numbers(name, tmp_path):
    estimator, u, _ = case(name)
    path = str(written(estimator, tmp_path, "fmu"))
    assert validate_fmu(path) == []
    expected = leader_run(estimator, u)
    assert np.abs(stepped(path, u, 0.1, tmp_path) - expected).max() < 1e-9 * np.ptp(expected)
    # FMPy's own loop reads the outputs before it sets the next inputs, so a direct path has those of the last step.
    if not np.any(estimator.linearize().D):
        assert np.abs(simulated(path, u, 0.1) - expected).max() < 1e-9 * np.ptp(expected)


def test_parameters_are_tunable_and_carry_their_units_and_verdicts(car):
    estimator, u, _ = case("car")
    mass = next(each for each in fmpy.read_model_description(car).modelVariables if each.name == "mass")
    assert (mass.unit, mass.variability, float(mass.start)) == ("kg", "tunable", estimator.theta[0])
    assert mass.description.endswith(estimator.estimate().parameters["mass"].status)
    values, spec = {"mass": 900.0, "drag": 0.5, "rolling": 0.02}, estimator.spec.model_dump()
    spec["model"] |= {"parameters": values, "initial_states": {"speed": {"initial": 25}}}
    found = simulated(car, u, 0.1, start_values=values | {"start.speed": 25})
    np.testing.assert_allclose(found, Estimator(spec).simulate(u), rtol=1e-9)


def test_any_communication_step_gives_the_same_samples(car):
    u = np.full((61, 1), 2000.0)
    expected = case("car")[0].simulate(u)
    np.testing.assert_allclose(simulated(car, u, 0.1, output_interval=0.3), expected[::3], rtol=1e-9)
    np.testing.assert_allclose(simulated(car, u, 0.1, output_interval=0.025), expected.repeat(4, 0)[:-3], rtol=1e-9)


def test_a_step_can_be_taken_back_and_a_parameter_tuned_on_the_way(car, tmp_path):
    unit = fmpy.instantiate_fmu(fmpy.extract(car, tmp_path), fmpy.read_model_description(car), "CoSimulation")
    force, speed, mass = range(3)
    unit.setReal([force], [3000.0])
    unit.doStep(0.0, 1.0)
    before, gains = unit.getFMUstate(), []
    for kilograms in (1000.0, 2000.0, 1000.0):
        unit.setFMUstate(before)
        unit.setReal([mass], [kilograms])
        unit.doStep(1.0, 1.0)
        gains += unit.getReal([speed])
    unit.freeFMUstate(before)
    unit.freeInstance()
    assert gains[0] == gains[2] == pytest.approx(gains[1] + 1.5, abs=0.05)


def test_its_sources_compile_strictly(car, tmp_path):
    fmpy.extract(car, tmp_path)
    call("cc", *STRICT, "-DFMI2_FUNCTION_PREFIX=car_", "-c", "fmu.c", folder=tmp_path / "sources")
    assert "car_fmi2DoStep" in call("nm", "fmu.o", folder=tmp_path / "sources")


def test_users_text_stays_text(tmp_path):
    estimator, u = hostile_estimator()
    path = str(written(estimator, tmp_path, "fmu"))
    assert validate_fmu(path) == []
    names = [each.name for each in fmpy.read_model_description(path).modelVariables]
    assert names[:2] + names[6:8] == [*HOSTILE[:2], r"%s<&>\x01\x00", f"parameter.{HOSTILE[0]}"]
    np.testing.assert_allclose(stepped(path, u, 1.0, tmp_path), estimator.simulate(u), atol=1e-9)


def test_without_a_compiler_it_holds_the_sources_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "missing"))
    assert "no C compiler was found" in case("car")[0].export_files("fmu").warnings[-1]
    names = zipfile.ZipFile(written(case("car")[0], tmp_path, "fmu")).namelist()
    assert "sources/model.c" in names
    assert not any(name.startswith("binaries") for name in names)


def test_a_compiler_that_hangs_is_ended_with_its_children(tmp_path, monkeypatch):
    (tmp_path / "slow").write_text(f"sleep 200 & echo $! > {tmp_path / 'child'}; wait")
    monkeypatch.setenv("CC", f"sh {tmp_path / 'slow'}")
    monkeypatch.setattr(fmu, "COMPILE_SECONDS", 2.0)
    assert "more than the limit of 2 s" in case("car")[0].export_files("fmu").warnings[-1]
    child = int((tmp_path / "child").read_text())
    for _ in range(100):
        if not any(each.pid == child and each.info["status"] != "zombie" for each in psutil.process_iter(["status"])):
            return
        time.sleep(0.1)
    pytest.fail("the compiler's child still runs")

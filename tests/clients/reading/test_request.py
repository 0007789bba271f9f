import json

import pytest
from numpy.testing import assert_allclose

from tests.logs import aligned, write
from thetahat.clients.reading.request import Request

SPEC = {"inputs": ["force", "grade"], "outputs": ["speed"], "dt": 0.1, "model": {"kind": "regression"}}
LOG = "t,Force [N],Road grade,Speed (OBD)(km/h),ECU.on\n0,10,2,36,1\n0.1,20,3,72,0\n"


@pytest.fixture
def rows(tmp_path):
    def rows(inputs=(), outputs=("speed=Speed (OBD)",), condition=None, **changes):
        spec = write(tmp_path / "spec.json", json.dumps(SPEC | changes))
        setup = Request(inputs, outputs, str(spec), learn_when=condition).resolve()
        return setup.spec, aligned(write(tmp_path / "log.csv", LOG), *setup.channels)[0]

    return rows


@pytest.mark.parametrize(
    "inputs",
    [
        ["force", "road grade"],
        ["road_grade", "Force [N]"],
        ["grade=Road grade"],
        ["Grade = `road grade`*1", "force=FORCE"],
        ["grade=Road grade + 0", "force=max('Force [N]', 0)"],
    ],
)
def test_options_find_the_specs_names_by_name_then_by_order(rows, inputs):
    assert rows(inputs)[1][:, :3].tolist() == [[10, 2, 36], [20, 3, 72]]


def test_the_condition_speaks_of_the_models_names_before_the_sources(rows):
    _, samples = rows(["grade=road grade"], ["speed=Speed (OBD)(km/h)/3.6"], "speed > 15 or ECU.on > 1")
    assert_allclose(samples[:, [2, 4]], [[10, 0], [20, 1]])


def test_a_signal_that_only_the_specs_condition_names_becomes_an_auxiliary_input(rows):
    spec, samples = rows(["force", "road grade"], learn_when="ECU.on and speed > 3")
    assert (spec.model_inputs, spec.auxiliary, spec.learn_when) == (
        ["force", "grade"],
        ["ECU_on"],
        "ECU_on and speed > 3",
    )
    assert samples[:, 2].tolist() == [1, 0]


def test_a_leading_minus_is_a_sign_and_not_a_spelling(rows):
    assert rows(["force=-force", "road grade"])[1][0, 0] == -10


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["mass=force"], "no input named 'mass'"),
        (["road grade"], "not clear which"),
        (["force=a", "force=b"], "given twice"),
        (["force=forse*2", "road grade"], "no signal 'forse'. The nearest are: 'Force"),
    ],
)
def test_options_that_do_not_fit_the_spec_are_explained(rows, inputs, message):
    with pytest.raises(ValueError, match=message):
        rows(inputs)

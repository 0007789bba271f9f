import pytest

from thetahat.clients.reading.request import Request
from thetahat.clients.reading.source import Signal


def setup(columns, existing=None, spec="longitudinal", **keys):
    offered = None if columns is None else [Signal(name) for name in columns.split()]
    return Request(spec=spec, offered=offered, **keys).resolve(existing)


@pytest.mark.parametrize(
    ("columns", "keys", "signals"),
    [
        ("speed force", {}, "force speed"),
        ("speed force_N slope accel_mps2 Brake_Pressure", {}, "force grade brake speed acceleration"),
        ("speed force grade brake", {"without": ["grade"]}, "force brake speed"),
        ("speed engine_torque engine_speed", {}, "engine_torque engine_speed speed"),
        ("speed force engine_torque engine_speed", {}, "force speed"),
        ("speed force T n", {"inputs": ["engine_torque=T", "engine_speed=n"]}, "engine_torque engine_speed speed"),
        ("speed pedal", {}, "force speed"),
        ("v F alpha", {"inputs": ["F", "alpha"], "outputs": ["v"]}, "force grade speed"),
        ("v F brake", {"inputs": ["F"], "outputs": ["v"]}, "force brake speed"),
        ("speed force", {"inputs": ["grade=0"]}, "force grade speed"),
        (None, {}, "force grade speed"),
        (None, {"without": ["grade"], "outputs": ["acceleration=a"]}, "force speed acceleration"),
    ],
)
def test_the_optional_signals_are_those_that_the_source_has_or_the_options_name(columns, keys, signals):
    spec = setup(columns, **keys).spec
    assert spec.inputs + spec.outputs == signals.split()


def test_the_user_is_told_which_columns_were_taken():
    assert setup("speed force slope").remark == (
        "optional signals used: force, grade (from slope); optional signals not used: brake, shifting, acceleration"
    )


def test_the_user_is_warned_of_a_presets_example_curve_until_it_is_replaced(tmp_path):
    assert "--set open_circuit=FILE.csv" in setup("current voltage", spec="battery").remark
    (curve := tmp_path / "curve.csv").write_text("charge,volts\n0,3\n1,4\n")
    own = [f"open_circuit={curve}"]
    assert "open_circuit" not in setup("current voltage", spec="battery", settings=own).remark


def test_a_session_keeps_its_signals_when_a_later_file_has_more():
    first = setup("speed engine_torque engine_speed brake").spec
    assert setup("speed force engine_torque engine_speed brake grade", first).spec == first


def test_set_reaches_constants_guesses_keys_switches_and_tables(tmp_path):
    (tmp_path / "ocv.csv").write_text("SoC;U\n100;3,6\n0;2,5\n")
    settings = ["capacity=90", "time_constant.fixed=true", "charge=0.9", "second_pair=true", "fast_resistance=1e-3"]
    model = setup(None, spec="battery", settings=[*settings, f"open_circuit={tmp_path / 'ocv.csv'}"]).spec.model
    assert [model.parameters[name].initial for name in ("capacity", "fast_resistance")] == [90, 1e-3]
    assert model.parameters["capacity"].std == pytest.approx(90 * 0.6 / 2.5)
    assert (model.parameters["time_constant"].fixed, model.initial_states["charge"].initial) == (True, 0.9)
    assert model.tables["open_circuit"].model_dump() == {"x": [0, 1], "y": [2.5, 3.6]}
    assert setup("speed engine_torque", settings=["efficiency=0.8"]).spec.model.constants["efficiency"] == 0.8


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"settings": ["mas=3"]}, "did you mean 'mass'"),
        ({"settings": ["mass"]}, "takes NAME=VALUE"),
        ({"settings": ["mass=heavy"]}, "mass.initial"),
        ({"settings": ["mass.fixd=true"]}, "did you mean 'fixed'"),
        ({"without": ["speed"]}, "unknown optional signal 'speed'"),
    ],
)
def test_a_mistake_in_set_or_without_is_named(keys, message):
    with pytest.raises(ValueError, match=message):
        setup("speed force", **keys)

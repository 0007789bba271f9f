import tomllib

import pytest

from thetahat.kernels.spec import Spec

TEXT = """
inputs = ["force"]
outputs = ["speed"]
learn_when = "speed > 1 or force > 1"
periodic = { heading = 360 }

[model]
kind = "equations"
states.speed = "force/mass - slope"
parameters.mass = { initial = 1000, unit = "kg" }

[optional.force]
role = "input"
without = { inputs = ["torque"], model.terms.force = "30*torque" }

[optional.slope]
role = "input"
without.model.disturbances.slope = { std = 0.1 }

[optional.heading]
role = "input"
with.learn_when = "heading < 90"

[optional.heavy]
with.model.parameters.mass.initial = 20000
"""


def spec(**changes):
    return Spec.model_validate(tomllib.loads(TEXT) | changes)


def test_a_spec_is_written_out_for_the_signals_that_it_lists():
    bare, full = spec(inputs=[]), spec(inputs=["heading", "slope", "force"])
    assert (bare.inputs, list(bare.model.terms), list(bare.model.disturbances)) == (["torque"], ["force"], ["slope"])
    assert (full.model.terms, full.model.disturbances, full.periodic, bare.periodic) == ({}, {}, {"heading": 360}, {})
    assert full.learn_when == "(speed > 1 or force > 1) and (heading < 90)"
    assert Spec.model_validate(bare.model_dump()) == bare


def test_a_switch_changes_only_the_keys_that_it_names_and_not_the_callers_table():
    fields = tomllib.loads(TEXT)
    fields["optional"]["heavy"]["on"] = True
    mass = Spec.model_validate(fields).model.parameters["mass"]
    assert (mass.initial, mass.unit, fields["model"]["parameters"]["mass"]["initial"]) == (20000, "kg", 1000)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"outputs": ["speed", "slope"]}, "list it under `inputs`"),
        ({"optional": {"slope": {"role": "input", "on": True}}}, "is for a switch"),
        ({"optional": {"slope": {"whith": {}}}}, "whith"),
        ({"optional": 3}, "optional"),
    ],
)
def test_a_mistake_in_an_optional_part_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        spec(**changes)


def table_from(folder, content, keys=""):
    (folder / "curve.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    (folder / "spec.toml").write_text(f'{TEXT}\n[model.tables.curve]\nfile = "curve.csv"\n{keys}')
    return Spec.from_file(folder / "spec.toml").model.tables["curve"]


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("charge,volts\n0,3\n0.5,3.7\n1,4.2\n", ""),
        ("0 3\n0.5  3.7\n1 4.2", ""),
        ("\ufeffsep=;\r\nLadung;Spannung\r\n1;4,2\r\n0,5;3,7\r\n0;3\r\n;\r\n", ""),
        ('# at 25 °C\n"SoC","U",\n"0","3",\n"0.5","3.6",\n"0.5","3.8",\n"1","4.2",\n'.encode("cp1252"), ""),
        ("SoC\tU\n%\tV\n0%\t3\n50%\t3.7\n100%\t4.2\n", "fraction = true"),
        ("step,U,soc\nrest,3,0\nrest,3.7,0.5\nrest,4.2,1\n", 'x = "soc"\ny = "U"\nfraction = true'),
    ],
)
def test_a_tables_file_gives_the_same_points_however_it_was_saved(tmp_path, content, keys):
    table = table_from(tmp_path, content, keys)
    assert (table.x, table.y) == ([0, 0.5, 1], pytest.approx([3, 3.7, 4.2]))


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("a,b,c\n1,2,3\n2,3,4", "", r"3 columns \(a, b, c\)"),
        ("a,b\n1,2\n2,\n3,4", "", "line 3 has no number for y"),
        ("a,b\n1,2", "", "from 2 to"),
        ("", "", "no rows"),
        ("a,b\n0,3\n1,4".encode("utf-16"), "", "UTF-8"),
        ("Ah,V\n0,3\n2.9,4", "fraction = true", "reaches 2.9"),
    ],
)
def test_a_tables_file_that_is_unclear_is_refused_with_the_cause(tmp_path, content, keys, message):
    with pytest.raises(ValueError, match=f"tables.curve: curve.csv: .*{message}"):
        table_from(tmp_path, content, keys)


def test_a_spec_that_comes_from_no_file_opens_none(tmp_path):
    (tmp_path / "curve.csv").write_text("0,3\n1,4\n")
    fields = tomllib.loads(TEXT)
    fields["model"]["tables"] = {"curve": {"file": str(tmp_path / "curve.csv")}}
    with pytest.raises(ValueError, match="give x and y"):
        Spec.model_validate(fields)

import pytest

from tests.commands import run, run_json
from thetahat.clients.demo.logs import LOGS


@pytest.mark.parametrize("name", LOGS)
def test_an_example_is_listed_and_readable_and_overwrites_nothing(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert name in run("example").split()
    assert "The truth" in run("example", name)
    assert len(run_json("inspect", f"{name}.csv")["signals"]) == 2
    (tmp_path / "mine.csv").write_text("mine")
    with pytest.raises(ValueError, match="exists"):
        run("example", name, "mine.csv")
    assert (tmp_path / "mine.csv").read_text() == "mine"


def test_a_misspelt_example_is_corrected():
    with pytest.raises(ValueError, match="'heater'"):
        run("example", "heatr")


@pytest.mark.parametrize(
    ("name", "options", "truth"),
    [
        ("loaded-car", "--spec longitudinal", {"mass": 2250}),
        ("aged-cell", "--spec battery", {"capacity": 2.1, "series_resistance": 0.04}),
        ("heater", "--model process --input power --output temperature", {"gain": 0.6, "dead_time": 15}),
    ],
)
def test_a_fit_finds_the_truth_that_an_example_states(name, options, truth, tmp_path):
    said = run("example", name, tmp_path / "log.csv")
    found = run_json("fit", tmp_path / "log.csv", *options.split(), "--passes", 1)["parameters"]
    for parameter, value in truth.items():
        assert f"{parameter.replace('_', ' ')} {value} " in said
        assert (found[parameter]["value"], found[parameter]["status"]) == (pytest.approx(value, rel=0.05), "trusted")

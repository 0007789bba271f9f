"""`thetahat samples`, and `thetahat fit` of a session."""

import numpy as np
import polars as pl
import pytest

from tests.commands import run, run_json
from tests.plants import lag, lag_spec
from tests.service.support import reference
from thetahat.clients import ServiceError


def test_samples_are_written_in_the_format_of_the_files_name(client, url, tmp_path):
    u, y = lag(0)
    client.create("saved", lag_spec(dt=0.1))
    client.post_samples("saved", u, y)
    assert "seq 0 to 2,999" in run("samples", "saved", "--output", tmp_path / "all.parquet", "--url", url)
    run(
        "samples", "saved", "--output", tmp_path / "some.CSV", "--since", 5, "--until", 9, "--predictions", "--url", url
    )
    assert np.array_equal(pl.read_parquet(tmp_path / "all.parquet")["y"], y[:, 0])
    assert pl.read_csv(tmp_path / "some.CSV").select("seq", "y").rows() == list(
        zip(range(5, 9), y[5:9, 0], strict=True)
    )
    with pytest.raises(ServiceError, match="no session 'nobody'"):
        client.save_samples("nobody", tmp_path / "all.parquet")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all.parquet", "some.CSV"]
    for file in tmp_path / "all.parquet", tmp_path / "all.csv":
        run("samples", "saved", "--output", file, "--url", url)
        fitted = run_json("fit", file, "--input", "u", "--output", "y", "--model", "oe", "--dt", 0.1)
        assert fitted["derived"]["gain"]["u"] == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("timed", [False, True])
def test_fit_takes_a_session_with_its_spec_and_leaves_out_what_it_did_not_learn_from(client, url, timed):
    (u, y), session, spec = lag(0), f"lag-{timed}", lag_spec(dt=None if timed else 0.1)
    more = {"t": np.arange(len(u)) / 10 if timed else None, "learn": np.arange(len(u)) // 500 != 2}
    y[1000:1490] *= 3
    client.create(session, spec)
    client.post_samples(session, u, y, **more)
    same = run_json("fit", session, "--url", url, "--passes", 1)
    assert same["theta"] == pytest.approx(reference(u, y, spec, **more)[0].theta, rel=1e-9)
    assert same["files"][0]["source"] == session
    other = run_json("fit", session, "--url", url, "--model", "oe", "--test", session)
    assert other["derived"]["time_constants"][0] == pytest.approx(1, rel=0.1)


def test_a_name_that_is_neither_a_file_nor_a_session_is_said_to_be_neither(url):
    with pytest.raises(ValueError, match="no file nobody, and no session"):
        run("fit", "nobody", "--url", url)

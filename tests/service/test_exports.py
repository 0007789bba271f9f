import io
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.io import loadmat

from tests.commands import run
from tests.plants import lag, lag_spec
from tests.servers import wait_until
from thetahat.clients import ServiceError
from thetahat.kernels import Estimator

SPEC = lag_spec(dt=0.1)
U, Y = lag(0)


@pytest.fixture
def same(client):
    """An estimator that has learned what the session `rig:1` has."""
    client.create("rig:1", SPEC)
    client.post_samples("rig:1", U, Y)
    estimator = Estimator(SPEC)
    estimator.update(U, Y)
    yield estimator
    client.delete("rig:1")


def test_responses_and_linear_models_are_the_librarys(client, same):
    hz = np.array([0.0, 0.1, 2.0])
    answer = client.response("rig:1", hz, 5, u=[0.5], points=20)
    frequency, step = same.frequency_response(hz, u=[0.5]), same.step_response(5, u=[0.5], points=20)
    assert answer["frequency"] == {key: value.tolist() for key, value in list(frequency._asdict().items())[:-1]}
    assert answer["step"] == {key: value.tolist() for key, value in list(step._asdict().items())[:-1]}
    assert (answer["status"], answer["operating_point"]) == ("trusted", step.operating_point.model_dump())
    assert client.response("rig:1")["frequency"]["gain"] == same.frequency_response().gain.tolist()
    assert client.linear_model("rig:1", continuous=True) == same.linear_model(continuous=True).model_dump()


def test_each_format_is_served(client, same):
    with zipfile.ZipFile(io.BytesIO(client.export("rig:1", "c", single=True))) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == same.export_files(
            "c", "rig_1", single=True
        ).files
    assert "binaries/" in " ".join(zipfile.ZipFile(io.BytesIO(client.export("rig:1", "fmu"))).namelist())
    assert loadmat(io.BytesIO(client.export("rig:1", "mat")))["theta"].ravel().tolist() == same.theta.tolist()
    assert client.export("rig:1", "estimator") == same.to_bytes()


def test_a_model_that_is_not_trusted_comes_with_a_warning_and_none_at_all_is_refused(client, http):
    client.create("new", SPEC)
    assert "NOT TRUSTED" in http.get("/v1/sessions/new/export?format=mat").headers["thetahat-warning"]
    client.create("empty", {"inputs": ["u"], "outputs": ["y"]})
    for tail in ("empty/response", "empty/export?format=c", "new/response?hz=nan", "new/response?u=1&u=2"):
        assert http.get(f"/v1/sessions/{tail}").status_code == 422
    client.create("wide", {"inputs": [f"u{i}" for i in range(300)], "outputs": ["y"], "model": {"kind": "regression"}})
    with pytest.raises(ServiceError, match="fewer `points`"):
        client.response("wide")


def test_a_session_learns_on_while_its_fmu_compiles(client, same, tmp_path, monkeypatch):
    script = f"touch {tmp_path}/started; while [ ! -e {tmp_path}/go ]; do sleep 0.05; done; exit 1"
    (tmp_path / "cc").write_text(script)
    monkeypatch.setenv("CC", f"sh {tmp_path / 'cc'}")
    with ThreadPoolExecutor(1) as pool:
        exporting = pool.submit(client.export, "rig:1", "fmu")
        wait_until((tmp_path / "started").exists)
        assert client.post_samples("rig:1", U[:10], Y[:10])["acked"] == len(U) + 10
        assert not exporting.done()
        (tmp_path / "go").touch()
        assert "sources/model.c" in zipfile.ZipFile(io.BytesIO(exporting.result())).namelist()


def test_the_command_takes_a_session_or_a_file(url, same, tmp_path):
    (tmp_path / "rig.model").write_bytes(same.to_bytes())
    for source in ("rig:1", tmp_path / "rig.model"):
        assert "rig.h" in run("export", source, "--output", tmp_path / "rig.c", "--url", url).replace("\n", "")
        for name, content in same.export_files("c", "rig").files.items():
            assert (tmp_path / name).read_bytes() == content
            (tmp_path / name).unlink()
    for arguments, message in {
        ("nobody", "--output", tmp_path / "a.mat"): "no file nobody, and no session",
        (tmp_path / "gone.model", "--output", tmp_path / "a.mat"): "there is no file",
        ("rig:1", "--output", tmp_path / "a.txt"): "give --format",
        ("rig:1", "--output", tmp_path / "a.h", "--format", "c"): "the source's name",
        ("rig:1", "--output", tmp_path / "a.mat", "--float"): "only C",
        (tmp_path / "rig.model", "--output", tmp_path / "rig.model", "--format", "json"): "would be overwritten",
    }.items():
        with pytest.raises(ValueError, match=message):
            run("export", *arguments, "--url", url)

import os
import pty
import re
import select
import signal
import subprocess
import sys
import tomllib

import pytest

from tests.commands import run, run_apart, run_json, started
from tests.feeding import samples_in
from tests.logs import csv_text, lag, write
from tests.servers import Server, wait_until
from thetahat.clients import Client
from thetahat.kernels import Estimator
from thetahat.kernels.presets import preset_names


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    with Server(folder / "server") as server:
        log = write(folder / "log.csv", csv_text(lag()))
        run("feed", log, "--session", "lag", "--url", server.url, "--input", "u", "--output", "y", "--model", "oe")
        yield server.url


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "thetahat.clients.cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "inspect" in result.stdout
    assert not re.findall(r"(?m)\| +(numba|numpy|polars|pydantic|fastapi|httpx)$", result.stderr)


def test_sessions_theta_and_watch_show_what_the_server_knows(url):
    assert re.search(r"lag +oe +300 ", run("sessions", "--url", url))
    assert run_json("sessions", "--url", url, "--prefix", "x") == {"sessions": []}
    with Client(url) as client:
        assert run_json("theta", "lag", "--url", url) == client.theta("lag")
    for command in (["theta", "lag"], ["watch", "lag", "--seconds", 0]):
        assert re.search(r"b1 +0\.(19|20)", run(*command, "--url", url))
    assert re.search(r"lag +oe +300 ", run("watch", "--seconds", 0, "--url", url))


def test_a_session_that_does_not_exist_is_one_line_of_error(url):
    result = run_apart("theta", "nobody", "--url", url)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "no session 'nobody'" in result.stderr


def test_ctrl_c_ends_a_replay_in_good_order(url, tmp_path):
    log = write(tmp_path / "log.csv", csv_text(lag(5000)))
    options = ("--session", "slow", "--url", url, "--input", "u", "--output", "y", "--model", "oe", "--speed", 1)
    with started("feed", log, *options, stderr=subprocess.PIPE) as process, Client(url) as client:
        wait_until(lambda: samples_in(client, "slow"))
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, "Interrupted. The same command will resume.\n")


@pytest.mark.parametrize("preset", preset_names())
def test_init_writes_a_spec_that_works_and_overwrites_nothing(preset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert preset in run("init")
    run("init", preset)
    path = tmp_path / f"{preset}.toml"
    assert Estimator(tomllib.loads(path.read_text(encoding="utf-8"))).parameter_names
    path.write_text("mine")
    with pytest.raises(ValueError, match="exists"):
        run("init", preset)
    assert path.read_text() == "mine"


@pytest.fixture
def environment(tmp_path):
    """Its browser only notes the address, and its server settings are not the demo's to use."""
    browser = write(tmp_path / "browser", f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n')
    browser.chmod(0o755)
    (tmp_path / "scratch").mkdir()
    settings = {"BROWSER": browser, "TMPDIR": tmp_path / "scratch", "THETAHAT_DATA_DIR": tmp_path / "real"}
    return os.environ | {name: str(value) for name, value in settings.items()}


def test_the_demo_tells_its_story_and_leaves_nothing_behind(environment, tmp_path):
    result = run_apart("demo", "--seconds", 9, env=environment, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr
    last = result.stdout.rpartition("Dashboard: http://127.0.0.1:")[2]
    assert float(re.search(r"mass +(\d+)", last)[1]) == pytest.approx(2250, rel=0.03)
    verdicts = dict(re.findall(r"(?m)^demo-(\S+) +18,000 +0\.\d+ +(.+)$", last))
    assert len(verdicts) == 4
    assert (verdicts["healthy-car"], verdicts["loaded-car"], verdicts["cruising-car"]) == (
        "trusted",
        "trusted",
        "not excited",
    )
    assert float(re.search(r"force acts (\d+) ms late", last)[1]) == pytest.approx(300, abs=30)
    assert '"Not excited" is no fault' in last
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["browser", "scratch"]


def test_on_a_terminal_the_demo_opens_the_dashboard_of_the_server_that_it_feeds(url, environment, tmp_path):
    ours, theirs = pty.openpty()
    with started("demo", "--url", url, env=environment, stdin=theirs, stdout=theirs) as process, Client(url) as client:
        wait_until(lambda: b"rolling" in os.read(ours, 1 << 16))
        wait_until(lambda: samples_in(client, "demo-black-box") and (tmp_path / "opened").exists())
        process.terminate()
        while process.poll() is None:
            if select.select([ours], [], [], 0.1)[0]:
                os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert (process.returncode, (tmp_path / "opened").read_text().strip()) == (0, url)


def test_the_demo_outlives_a_deleted_car_and_a_server_that_goes_away(environment, tmp_path):
    with (
        Server(tmp_path / "server") as server,
        Client(server.url) as client,
        started("demo", "--url", server.url, env=environment, stdout=subprocess.PIPE) as process,
    ):
        wait_until(lambda: samples_in(client, "demo-healthy-car"))
        client.delete("demo-healthy-car")
        wait_until(lambda: samples_in(client, "demo-healthy-car"))
        server.kill()
        assert any("drive on" in line for line in process.stdout)
        server.start()
        before = samples_in(client, "demo-black-box")
        wait_until(lambda: samples_in(client, "demo-black-box") > before)
        process.terminate()
        process.communicate(timeout=120)
    assert process.returncode == 0

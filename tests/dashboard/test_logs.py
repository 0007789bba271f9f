"""The routes behind a dropped file."""

import tempfile
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import httpx
import numpy as np
import psutil
import pytest

from tests.plants import car_spec
from tests.servers import Server, wait_until
from thetahat.clients import Client
from thetahat.service.dashboard import uploads
from thetahat.service.server import running
from thetahat.service.settings import Settings

LOG = b"force,speed\n" + b"400,20.5\n410,20.6\n" * 10


@pytest.fixture
def http(server):
    with httpx.Client(base_url=f"{server.url}/v1/sessions", trust_env=False, verify=False, timeout=120) as opened:
        yield opened


def test_a_file_that_is_sent_twice_is_learned_once_whatever_its_name(http, client, car):
    for name in ("../../drive.csv", "-"):
        answer = http.post(f"/{car}/log", params={"name": name}, content=LOG)
        assert answer.status_code == 200, answer.text
    assert "the session has them already" in answer.json()["lines"][-1]
    assert client.session(car)["samples"] == 20


@pytest.mark.parametrize(
    ("options", "content", "cause"),
    [
        ({}, b"", "empty"),
        ({"name": "drive.pdf"}, b"%PDF-1.7\n" + bytes(100), "PDF"),
        ({"encoding": "no-such"}, LOG, "no-such"),
        ({"decimal": "dot"}, LOG, "decimal"),
    ],
    ids=["empty", "document", "encoding", "option"],
)
def test_a_refusal_names_its_cause_and_no_folder_of_the_server(http, client, car, options, content, cause):
    answer = http.post(f"/{car}/log", params=options, content=content)
    assert answer.status_code == 422
    assert cause in answer.json()["message"]
    assert "thetahat-log-" not in answer.text
    assert client.session(car)["samples"] == 0


def test_a_setting_cannot_name_a_file_of_the_server(http, tmp_path):
    (tmp_path / "private.csv").write_text("0,3\n1,4\n")
    options = {"preset": "battery", "set": f"open_circuit={tmp_path / 'private.csv'}"}
    answer = http.post("/prying/log", params=options, content=b"t (s),current,voltage\n0,1,3.7\n1,0,3.8\n")
    assert "unknown setting 'open_circuit'" in answer.json()["message"]
    assert http.get("/prying").status_code == 404


def test_a_log_creates_no_session(http):
    assert http.post("/absent/log", params={"input": "force", "output": "speed"}, content=LOG).status_code == 404


def test_a_files_signals_are_listed_with_their_outlines(server):
    values = np.random.default_rng(0).normal(size=300_001).round(3)
    rows = "".join(f"{k},{value},{7 if k < 10 else ''},idle\n" for k, value in enumerate(values.tolist()))
    found = httpx.post(f"{server.url}/v1/logs", content=f"t (s),a (V),b,c\n{rows}", trust_env=False, timeout=120).json()
    assert (found["rows"], found["seconds"]) == (300_001, 300_000)
    dense, sparse = found["signals"]
    runs = np.split(values, range(4096, len(values), 4096))
    assert (dense["unit"], dense["low"], dense["high"]) == ("V", [*map(min, runs)], [*map(max, runs)])
    assert sparse["low"] == sparse["high"] == [7] + [None] * (len(runs) - 1)


def begin_upload(url, session):
    """Sends the first bytes of a long file, and no more."""
    address = urlsplit(url)
    connection = HTTPConnection(address.hostname, address.port, timeout=120)
    connection.request("POST", f"/v1/sessions/{session}/log", LOG, {"Content-Length": "1000000"})
    return closing(connection)


def test_uploads_that_stall_time_out_and_make_way(tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "STALL_SECONDS", 0.5)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with running(Settings(port=0, data_dir=tmp_path / "data")) as url, Client(url) as client, ExitStack() as stack:
        client.create("car", car_spec())
        stalled = [stack.enter_context(begin_upload(url, "car")) for _ in range(uploads.MOST_AT_ONCE)]
        assert all(b"The upload stalled" in connection.getresponse().read() for connection in stalled)
        assert list(tmp_path.glob("thetahat-log-*")) == []
        monkeypatch.setattr(uploads, "STALL_SECONDS", 60)
        assert httpx.post(f"{url}/v1/sessions/car/log", content=LOG, trust_env=False, timeout=120).status_code == 200


def test_a_killed_server_leaves_no_reader_and_its_files_go_at_the_next_start(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with (
        Server(tmp_path) as server,
        Client(server.url) as client,
        begin_upload(server.url, client.create("car", car_spec())["id"]) as upload,
    ):
        wait_until(lambda: list(tmp_path.glob("thetahat-log-*/log.csv")))
        uploads.remove_leftovers()  # as another server that starts would
        upload.send(b"400,20.50\n" * ((1_000_000 - len(LOG)) // 10) + b"\n" * ((1_000_000 - len(LOG)) % 10))
        [reader] = wait_until(psutil.Process(server.process.pid).children)
        server.kill()
        wait_until(lambda: not reader.is_running() or reader.status() == psutil.STATUS_ZOMBIE, seconds=50)
        assert len(list(tmp_path.glob("thetahat-log-*/log.csv"))) == 1
        server.start()
        assert list(tmp_path.glob("thetahat-log-*")) == []

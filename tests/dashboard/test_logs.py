"""The route behind a dropped file."""

import httpx
import pytest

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
        ({"name": "drive.xlsx"}, LOG, "drive.xlsx: a workbook cannot be read"),
        ({"encoding": "no-such"}, LOG, "no-such"),
        ({"decimal": "dot"}, LOG, "decimal"),
    ],
    ids=["empty", "workbook", "encoding", "option"],
)
def test_a_refusal_names_its_cause_and_no_folder_of_the_server(http, client, car, options, content, cause):
    answer = http.post(f"/{car}/log", params=options, content=content)
    assert answer.status_code == 422
    assert cause in answer.json()["message"]
    assert "thetahat-log-" not in answer.text
    assert client.session(car)["samples"] == 0


def test_a_log_creates_no_session(http):
    assert http.post("/absent/log", params={"input": "force", "output": "speed"}, content=LOG).status_code == 404

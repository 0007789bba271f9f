import csv
import io

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service.support import SPEC, as_json, assert_same_state, drive, reference
from thetahat.clients import Client, ServiceError
from thetahat.kernels import Estimator
from thetahat.service.server import running
from thetahat.service.settings import Settings

U, Y = drive(3000)
TOML = 'inputs = ["pedal", "slope"]\noutputs = ["speed"]\ndt = 0.1\n[model]\nkind = "neural"\nhidden = [3]\n'


def test_creating_is_repeatable_but_never_replaces(http):
    def put(**body):
        return http.put("/v1/sessions/once", **body).status_code

    assert put(json=SPEC) == 201
    assert put(json=SPEC | {"literal": False}) == 200
    assert put(content="\ufeff" + TOML.replace("\n", "\r\n"), headers={"Content-Type": "application/toml"}) == 200
    assert put(json=SPEC | {"dt": 0.2}) == 409
    assert "differs in dt, tags." in http.put("/v1/sessions/once", json=SPEC | {"dt": 0.2, "tags": {"a": "b"}}).text
    assert put(json=http.get("/v1/sessions/once").json()["spec"]) == 200
    assert [http.delete("/v1/sessions/once").status_code for _ in range(2)] == [204, 404]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"json": SPEC | {"colour": 1}}, "colour"),
        ({"json": SPEC | {"outputs": ["pedal"]}}, "named twice"),
        ({"content": '{"inputs": [], "outputs": ["y"], "dt": NaN}'}, "dt"),
        ({"content": TOML}, "application/toml"),
        ({"content": b"\xff\xfe"}, "not valid JSON"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(http, body, words):
    response = http.put("/v1/sessions/bad", **body)
    assert (response.status_code, response.json()["code"]) == (422, "bad_spec")
    assert words in response.json()["message"]
    assert http.get("/v1/sessions/bad").status_code == 404


def test_the_list_is_paged_and_filtered(client):
    for k in range(7):
        client.create(f"list-{k}", SPEC | {"tags": {"depot": "north:1" if k % 2 else "south"}})
    client.post_samples("list-0", U[:50], Y[:50])
    pages = [client.sessions(prefix="list-", limit=3)]
    while pages[-1]["next"]:
        pages.append(client.sessions(prefix="list-", limit=3, after=pages[-1]["next"]))
    assert [[one["id"][-1] for one in page["sessions"]] for page in pages] == [list("012"), list("345"), ["6"]]
    assert pages[0]["total"] == 7
    first = pages[0]["sessions"][0]
    assert (first["samples"], first["summary"]) == (50, as_json(reference(U[:50], Y[:50])[0].summary()))
    assert [one["id"] for one in client.sessions(tag=["depot", "depot:north:1"])["sessions"]] == [
        "list-1",
        "list-3",
        "list-5",
    ]


def test_posted_samples_are_durable_when_answered_and_safe_to_repeat(client, car):
    estimator, expected = reference(U[:20], Y[:20])
    answer = client.post_samples(car, U[:20], Y[:20], seq=0)
    assert answer == {"type": "predictions", "seq": 0, "yhat": expected.tolist(), "acked": 20}
    assert client.post_samples(car, U[:20], Y[:20], seq=0)["yhat"] == []
    with pytest.raises(ServiceError, match="Expected seq 20") as caught:
        client.post_samples(car, U[0], Y[0], seq=21)
    assert caught.value.details == {"expected": 20}
    assert_same_state(client, car, estimator)


def test_a_paused_session_predicts_but_does_not_learn(client, car):
    client.post_samples(car, U[:500], Y[:500])
    assert client.pause(car)["paused"]
    client.post_samples(car, U[500:800], -Y[500:800])
    assert not client.resume(car)["paused"]
    client.post_samples(car, U[800:900], Y[800:900])
    learn = np.r_[np.ones(500), np.zeros(300), np.ones(100)] > 0
    assert_same_state(client, car, reference(U[:900], np.where(learn[:, None], Y[:900], -Y[:900]), learn=learn)[0])


def test_rolling_back_to_an_automatic_checkpoint_undoes_bad_data_and_can_itself_be_undone(client, car):
    client.post_samples(car, U[:2000], Y[:2000])
    client.post_samples(car, U[2000:], -Y[2000:])
    spoiled = client.theta(car)["theta"]
    good = [one for one in client.checkpoints(car)["checkpoints"] if one["samples"] <= 2000][-1]
    assert good["samples"] >= 1000
    assert client.rollback(car, good["id"])["next_seq"] == 3000
    assert client.theta(car)["theta"] == reference(U[: good["samples"]], Y[: good["samples"]])[0].theta.tolist()
    last = client.checkpoints(car)["checkpoints"][-1]
    assert last["reason"] == "before rollback"
    client.rollback(car, last["id"])
    assert client.theta(car)["theta"] == spoiled
    with pytest.raises(ServiceError, match="no checkpoint 999"):
        client.rollback(car, 999)


def test_a_refused_reset_changes_nothing(client, car):
    client.post_samples(car, U[:300], Y[:300])
    checkpoints = client.checkpoints(car)
    for parameters in (["nothing"], []):
        with pytest.raises(ServiceError) as caught:
            client.reset(car, parameters)
        assert caught.value.status == 422
    assert client.checkpoints(car) == checkpoints
    assert_same_state(client, car, reference(U[:300], Y[:300])[0])


def test_parameters_named_in_the_query_do_not_reset_them_all(client, http, car):
    client.post_samples(car, U[:300], Y[:300])
    estimator = reference(U[:300], Y[:300])[0]
    name = estimator.parameter_names[0]
    assert http.post(f"/v1/sessions/{car}/reset", params={"parameters": name}).status_code == 422
    assert_same_state(client, car, estimator)
    client.reset(car, name)
    estimator.reset(name)
    assert_same_state(client, car, estimator)


def test_history_shows_the_path_inside_one_block_as_json_and_csv(client, car):
    client.post_samples(car, U, Y, t=5 + 0.1 * np.arange(len(U)))
    history = client.history(car)
    assert len(history["samples"]) > 40
    assert history["samples"][-1] == len(U)
    middle = history["samples"][30]
    estimator = reference(U[:middle], Y[:middle], t=5 + 0.1 * np.arange(middle))[0]
    assert [history["parameters"][name]["value"][30] for name in estimator.parameter_names] == estimator.theta.tolist()
    assert history["t"][30] == 5 + 0.1 * (middle - 1)
    name = estimator.parameter_names[0]
    table = list(csv.DictReader(io.StringIO(client.history(car, parameter=name, since=middle, format="csv"))))
    assert list(table[0]) == ["samples", "time", "t", name, f"{name}_std"]
    assert [float(row[name]) for row in table] == history["parameters"][name]["value"][30:]


def test_a_session_moves_to_another_server_and_goes_on_with_the_same_bits(client, car, tmp_path):
    client.post_samples(car, U[:1000], Y[:1000], cursor="line 1000")
    download = client.download(car)
    with running(Settings(port=0, data_dir=tmp_path)) as url, Client(url) as other:
        for spoiled in (download[:-1], download[:99] + b"?" + download[100:], b""):
            with pytest.raises(ServiceError, match="not a whole"):
                other.upload("moved", spoiled)
        assert other.upload("moved", download)["cursor"] == "line 1000"
        assert other.history("moved") == client.history(car)
        with pytest.raises(ServiceError, match="exists"):
            other.upload("moved", download)
        other.post_samples("moved", U[1000:], Y[1000:], seq=1000)
        assert_same_state(other, "moved", reference(U, Y)[0])


def test_a_new_session_starts_from_what_another_has_learned(client, car):
    client.post_samples(car, U, Y)
    spec = SPEC | {"tags": {"born": "later"}}
    assert client.create("heir", spec, start_from=car)["next_seq"] == 0
    expected = Estimator(spec)
    expected.adopt(reference(U, Y)[0])
    assert_same_state(client, "heir", expected)
    with pytest.raises(ServiceError) as caught:
        client.create("stranger", SPEC | {"model": {"kind": "neural", "hidden": [4]}}, start_from=car)
    assert caught.value.status == 422


def test_forecast_and_linearization_are_the_library_s_and_change_nothing(client, car):
    client.post_samples(car, U[:500], Y[:500])
    estimator = reference(U[:500], Y[:500])[0]
    expected = estimator.forecast(U[:20])
    answer = client.forecast(car, U[:20])
    assert (answer["mean"], answer["std"]) == (expected.mean.tolist(), expected.std.tolist())
    held = np.c_[U[:20, 0], np.full(20, U[499, 1])]
    assert client.forecast(car, {"pedal": U[:20, 0]})["mean"] == estimator.forecast(held).mean.tolist()
    assert client.linearize(car) == as_json(estimator.linearize())
    assert client.linearize(car, u=[1, 2]) == as_json(estimator.linearize(u=[1, 2]))
    with pytest.raises(ServiceError):
        client.linearize(car, u=[1, 2, 3])
    assert_same_state(client, car, estimator)


def test_metrics_count_samples_and_refusals(http, client, car):
    def read():
        families = text_string_to_metric_families(http.get("/metrics").text)
        return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}

    before = read()
    client.post_samples(car, U[:30], Y[:30])
    http.post(f"/v1/sessions/{car}/samples", content="?")
    after = read()
    assert after["thetahat_samples_total",] - before["thetahat_samples_total",] == 30
    assert (after["thetahat_refusals_total", "bad_message"], after["thetahat_ready",]) == (1, 1)

"""Editing alerts, their states and gauges, the server's own events, and webhooks."""

import json
import time

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from standardwebhooks import Webhook

from tests.plants import Car, car_spec, valve, valve_spec
from tests.servers import ForkedServer, wait_until
from tests.service.receivers import SECRET, Receiver
from tests.service.support import SPEC, reference
from thetahat.clients import Client, ServiceError
from thetahat.service import receivers
from thetahat.service.server import running
from thetahat.service.settings import Settings

HEAVY = {"heavy": {"when": "mass > 2100", "hold": 20}}


def states(listing):
    return {name: alert["state"] for name, alert in listing["alert_states"].items()}


def gauges(client, name):
    families = text_string_to_metric_families(client._call("GET", "/metrics"))
    return [(one.labels, one.value) for family in families for one in family.samples if one.name == name]


def test_tags_and_alerts_are_edited_in_place_and_outlive_a_crash(tmp_path):
    spec, (u, y) = car_spec(tags={"depot": "north", "old": "yes"}, alerts=HEAVY), Car(0).drive(600)
    with ForkedServer(tmp_path) as server, Client(server.url) as client:
        client.create("van", spec)
        client.post_samples("van", u[:5000], y[:5000])
        edited = client.amend("van", tags={"depot": "south", "old": None}, alerts={"light": {"when": "mass < 2000"}})
        assert states(edited) == {"heavy": "clear", "light": "raised"}
        client.amend("van", alerts={"heavy": {"when": "mass > 1000"}, "light": None})
        client.post_samples("van", u[5000:], y[5000:])
        events = client.events("van")["events"]
        server.kill()
        server.start()
        after = client.create("van", spec)  # as its feed would, with the spec that it has always had
        assert (after["tags"], states(after)) == ({"depot": "south"}, {"heavy": "raised"})
        assert after["spec"]["alerts"] == {"heavy": {"when": "mass > 1000", "hold": 20}}
        assert client.sessions(tag="depot:south")["total"] == 1
        assert client.theta("van")["theta"] == reference(u, y, spec)[0].theta.tolist()
        assert [event | {"time": 0} for event in client.events("van")["events"]] == [e | {"time": 0} for e in events]
        assert [(event["kind"], event["subject"]) for event in events if event["kind"][0] == "a"] == [
            *(("alert_raised", "light"), ("amended", None), ("alert_cleared", "light")),
            *(("amended", None), ("alert_raised", "heavy")),
        ]
        assert [event["index"] for event in events] == list(range(len(events)))
        with pytest.raises(ServiceError, match="differs in dt"):
            client.create("van", spec | {"dt": 1})


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ({"alerts": {"a": {"when": "weight > 1"}}}, "unknown name 'weight'"),
        ({"alerts": {"a": {"hold": 1}}}, "when"),
        ({"alerts": {"a": {"when": "misfit", "webhook": "x"}}}, "unknown key 'webhook'"),
        ({"tags": {str(k): "" for k in range(65)}}, "at most 64"),
        ({"tags": {"a": 1}}, "Expected"),
        ({"dt": 1}, "unknown field"),
        ({"follow": True}, "replay_from"),
    ],
)
def test_a_faulty_patch_changes_nothing(client, http, patch, cause):
    before = client.create("strict", car_spec())
    response = http.patch("/v1/sessions/strict", json={"tags": {"new": "tag"}} | patch)
    assert (response.status_code, cause in response.json()["message"]) == (422, True), response.text
    assert client.session("strict") == before


def test_45_a_rollback_while_idle_is_recorded_at_its_own_time_and_alerts_follow_it(client):
    car = Car(0)
    client.create("lorry", car_spec(alerts=HEAVY))
    client.post_samples("lorry", *car.drive(600), t=5000 + np.arange(6000) / 10)
    light, checkpoint, car.mass = client.theta("lorry")["parameters"], client.checkpoint("lorry"), 2500
    assert checkpoint["t"] == pytest.approx(5599.9)
    assert checkpoint["parameters"] == {name: {"value": p["value"], "std": p["std"]} for name, p in light.items()}
    u, y = car.drive(600)
    client.post_samples("lorry", u, y, t=5600 + np.arange(6000) / 10)
    assert states(client.session("lorry")) == {"heavy": "raised"}
    idle_since = time.time()
    for steer in (client.pause, client.pause, client.resume):
        steer("lorry")
    assert states(client.rollback("lorry", checkpoint["id"])) == {"heavy": "clear"}
    events = [event for event in client.events("lorry")["events"] if event["time"] >= idle_since]
    assert [event["kind"] for event in events] == ["paused", "resumed", "reset", "alert_cleared"]
    assert events[2]["checkpoint"] == checkpoint["id"]
    assert client.history("lorry")["time"][-1] == events[2]["time"]
    assert client.checkpoints("lorry")["checkpoints"][-1]["parameters"]["mass"]["value"] > 2400
    assert client.forecast("lorry", u[-1:])["mean"][0][0] == pytest.approx(y[-1, 0], abs=0.5)


def test_a_silent_feed_is_alerted_on_even_once_its_session_has_left_memory(tmp_path):
    settings = Settings(port=0, data_dir=tmp_path, idle_seconds=0, snapshot_seconds=0.02)
    with running(settings) as url, Client(url) as client:
        client.create("quiet", SPEC | {"alerts": {"gone": {"when": "silent", "hold": 1.5}}})
        client.post_samples("quiet", [1, 1], [1])
        wait_until(lambda: states(client.sessions()["sessions"][0]) == {"gone": "raised"})
        assert client.diagnostics("quiet")["alerts"] == {"gone": True}
        last_seen = client.session("quiet")["last_seen"]
        wait_until(lambda: client.post_samples("quiet", [1, 1], [1]) and not client.session("quiet")["alerts"]["gone"])
        raised, cleared = [event for event in client.events("quiet")["events"] if event["subject"] == "gone"][-2:]
        assert (raised["kind"], cleared["kind"]) == ("alert_raised", "alert_cleared")
        assert raised["time"] >= last_seen + 1.5


def test_a_quantity_is_alerted_on_and_has_gauges_like_a_parameter(client):
    spec = car_spec()
    spec["model"]["quantities"] = {"tonnes": {"value": "mass/1000", "unit": "t"}}
    client.create("weighed", spec)
    assert states(client.amend("weighed", alerts={"heavy": {"when": "tonnes > 1.5"}})) == {"heavy": "unknown"}
    client.post_samples("weighed", *Car(0).drive(600))
    assert states(client.session("weighed")) == {"heavy": "raised"}
    labels = {"session": "weighed", "parameter": "tonnes", "unit": "t"}
    assert (labels, pytest.approx(1.85, rel=0.05)) in gauges(client, "thetahat_parameter")


def test_parameters_are_gauges_up_to_their_bound_in_memory_or_not(tmp_path):
    settings, (u, y) = Settings(port=0, data_dir=tmp_path, max_gauges=7), Car(0).drive(300)
    mass = reference(u, y, car_spec())[0].estimate().parameters["mass"]
    for first in (True, False):
        with running(settings) as url, Client(url) as client:
            if first:
                for name, spec in (
                    ("a-net", SPEC),
                    ("c", car_spec()),
                    ("b", car_spec(alerts=HEAVY)),
                    ("d", car_spec()),
                ):
                    client.create(name, spec)
                client.post_samples("c", u, y)
            labels = {"session": "c", "parameter": "mass"}
            assert (labels | {"unit": "kg"}, mass.value) in gauges(client, "thetahat_parameter")
            assert (labels | {"unit": "kg"}, mass.std) in gauges(client, "thetahat_parameter_std")
            assert (labels | {"status": mass.status}, 1) in gauges(client, "thetahat_parameter_status")
            assert [one["session"] for one, _ in gauges(client, "thetahat_parameter")] == list("bbbccc")
            assert gauges(client, "thetahat_sessions_without_gauges") == [({}, 1)]
            assert gauges(client, "thetahat_alert") == []
            unknown = {"session": "b", "alert": "heavy", "state": "unknown"}
            assert gauges(client, "thetahat_alert_state") == [(unknown, 1)]


def flapping(seed):
    """A valve whose slope changes again and again, with the spec and the events that a webhook should get."""
    u, y = valve(seed, 120_000)
    y += 40 * u * (np.arange(len(u))[:, None] // 2000 % 2)
    spec, events = valve_spec(alerts={"steep": {"when": "u > 90"}}), []
    estimator = reference(u[:0], y[:0], spec)[0]
    for start in range(0, len(u), 1000):
        count = estimator.event_count
        estimator.update(u[start : start + 1000], y[start : start + 1000])
        events += estimator.events(count)
    wanted = [(e.index, e.kind, e.sample) for e in events if e.kind in ("alert_raised", "alert_cleared", "change")]
    assert len(wanted) > 64
    return u, y, spec, wanted


def test_a_receiver_that_fails_hangs_and_restarts_gets_every_alert_in_order_across_crashes(tmp_path):
    feeds = {f"valve-{k}": flapping(k) for k in range(2)}
    with (
        Receiver(500, 302, 204, 204, 400, "hang", "hang") as receiver,
        ForkedServer(tmp_path, webhook=receiver.url, snapshot_seconds=0.1) as server,
        Client(server.url) as client,
    ):
        secret = (server.data_dir / "webhook-secret").read_text().strip()
        for part in range(3):
            for name, (u, y, spec, _) in feeds.items():
                with client.stream(name, spec) as stream:
                    stream.send(u[40_000 * part :][:40_000], y[40_000 * part :][:40_000])
            if part == 0:
                wait_until(lambda: not receiver.moods)
            elif part == 1:
                assert server.stop() == 0  # which leaves no log to bring the events back
                server.start()
                continue
            server.kill()
            receiver.stop() if part == 0 else receiver.start()
            server.start()
        wait_until(lambda: all(receiver.events(name, secret) == feed[-1] for name, feed in feeds.items()), every=0.2)
        wait_until(lambda: gauges(client, "thetahat_webhooks_waiting") == [({}, 0)])
        server.stop()
        server.start()
        assert gauges(client, "thetahat_webhooks_waiting") == [({}, 0)]
        assert receiver.paths == {"/hook?key=hush"}
        assert "A webhook fails" in server.log
        assert not any(text in server.log for text in ("hush", secret))


def test_a_receiver_that_hangs_is_tried_again_and_holds_up_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(receivers, "ANSWER_SECONDS", 0.5)
    with Receiver("hang") as slow, Receiver(*["hang"] * 99) as dead:
        settings = Settings(port=0, data_dir=tmp_path, webhook=[dead.url, slow.url], webhook_secret=SECRET)
        with running(settings) as url, Client(url) as client:
            client.create("valve", valve_spec(tags={"site": "a"}, alerts={"steep": {"when": "u > 1"}}))
            client.post_samples("valve", *valve(0, 1000))
            wait_until(lambda: slow.taken)
            message = json.loads(slow.taken[0][0])
            assert Webhook(SECRET).verify(*slow.taken[0]) == message
            assert message["type"] == "alert.raised"
            assert message["data"] == {"session": "valve", "tags": {"site": "a"}} | client.events("valve")["events"][0]
            assert gauges(client, "thetahat_webhooks_waiting") == [({}, 1)]
            client.delete("valve")
            assert gauges(client, "thetahat_webhooks_waiting") == [({}, 0)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"webhook": "127.0.0.1/hook"}, "looks like"),
        ({"webhook_secret": "short"}, "whsec_"),
        ({"webhook": "http://127.0.0.1/hook", "nats": "127.0.0.1:4222"}, "needs --webhook-secret"),
    ],
)
def test_faulty_settings_for_webhooks_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        Settings(**options)

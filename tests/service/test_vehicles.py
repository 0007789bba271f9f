"""Running a fleet of physical models: events, alerts, one parameter across sessions, presets."""

import numpy as np
import pytest

from tests.plants import Car, car_spec
from tests.servers import ForkedServer, wait_until
from tests.service.support import Socket, as_json, assert_same_state, binary_frame, open_stream, reference
from thetahat.clients import Client, ServiceError

ALERT = {"overloaded": {"when": "mass > 2100", "hold": 5}}


def loaded_halfway(seed=0):
    car = Car(seed)
    before = car.drive(600)
    car.mass += 400
    return [np.concatenate(pair) for pair in zip(before, car.drive(600), strict=True)]


def without_times(events):
    return [{key: value for key, value in event.items() if key != "time"} for event in events]


def test_events_are_streamed_once_listed_and_kept_through_a_crash_and_alerts_are_gauges(tmp_path):
    u, y = loaded_halfway()
    spec = car_spec(alerts=ALERT)
    expected = list(map(as_json, reference(u, y, spec)[0].events()))
    assert {"change", "alert_raised"} <= {event["kind"] for event in expected}
    heard = []
    with ForkedServer(tmp_path) as server, Client(server.url) as client:

        def gauge_is(value):
            line = f'thetahat_alert{{alert="overloaded",session="lorry"}} {value}'
            return line in client._call("GET", "/metrics")

        with client.stream("lorry", spec, on_event=heard.append, estimate_every=0.02) as stream:
            assert 'state="unknown"} 1.0' in client._call("GET", "/metrics")
            assert not gauge_is(0.0)
            stream.send(u, y)
            wait_until(lambda: len(heard) >= len(expected))
        assert without_times(heard) == without_times(next(client.watch("lorry"))["events"]) == expected
        server.kill()
        server.start()
        wait_until(lambda: gauge_is(1.0))
        assert without_times(client.events("lorry")["events"]) == expected
        later = client.events("lorry", since=len(expected) - 1)
        assert (without_times(later["events"]), later["next"]) == (expected[-1:], len(expected))


def test_one_parameter_is_reset_and_the_rest_are_kept(client):
    u, y = Car(0).drive(300)
    estimator = reference(u, y, car_spec())[0]
    client.create("van", car_spec())
    client.post_samples("van", u, y)
    with pytest.raises(ServiceError, match="did you mean 'mass'"):
        client.reset("van", ["Mass"])
    client.reset("van", ["mass"])
    estimator.reset(["mass"])
    assert_same_state(client, "van", estimator)


def test_one_query_gives_a_parameter_across_the_sessions_with_a_tag(client, car):
    for seed, (depot, mass) in enumerate([("north", 1500), ("south", 1800), ("north", 2400)]):
        plant = Car(seed)
        plant.mass = mass
        client.create(f"bus-{seed}", car_spec(tags={"depot": depot}))
        client.post_samples(f"bus-{seed}", *plant.drive(300))
    found = client.parameter("mass", tag="depot:north")["sessions"]
    assert [(one["id"], one["unit"], one["status"]) for one in found] == [(f"bus-{k}", "kg", "trusted") for k in (0, 2)]
    assert [one["value"] for one in found] == pytest.approx([1500, 2400], rel=0.03)
    assert car not in [one["id"] for one in client.parameter("mass")["sessions"]]


def test_each_preset_makes_a_session_as_it_is_served(client, http):
    names = client.presets()["presets"]
    assert "longitudinal" in names
    for name in names:
        made = http.put(
            f"/v1/sessions/{name}", content=client.preset(name), headers={"Content-Type": "application/toml"}
        )
        assert made.status_code == 201
        assert client.create(f"{name}-2", client.preset(name))["spec"] == made.json()["spec"]
    with pytest.raises(ServiceError, match="did you mean 'battery'"):
        client.preset("batery")


def test_a_model_that_needs_time_refuses_samples_without_it_by_every_way_in(url, client):
    client.create("timeless", car_spec(dt=None))
    with open_stream(url, "timeless") as stream, Socket(url, "/v1/fleet") as fleet:
        for socket, message in (
            (stream, {"u": [1], "y": [2]}),
            (stream, binary_frame({}, [1, 2])),
            (fleet, binary_frame({"sessions": ["timeless"]}, [1, 2])),
        ):
            socket.send(message)
            assert "send t, or give dt" in socket.expect("error")["message"]
    with client.stream("timeless") as stream:
        with pytest.raises(ServiceError, match="send t, or give dt"):
            stream.send([1], [2])
        stream.send([1], [2], t=0.0)
    assert client.theta("timeless")["samples"] == 1


def test_a_quantity_is_in_the_history_and_the_fleets_comparison_before_and_after_a_restart(tmp_path):
    spec = car_spec()
    spec["model"]["quantities"] = {"load": {"value": "drag*25**2 + 9.81*rolling*mass", "unit": "N"}}
    with ForkedServer(tmp_path) as server, Client(server.url) as client:
        client.create("van", spec)
        client.post_samples("van", *Car(0).drive(300))
        load = client.theta("van")["quantities"]["load"]
        assert load["value"] == pytest.approx(0.42 * 25**2 + 9.81 * 0.011 * 1850, rel=0.02)
        for _ in range(2):
            assert [load.items() <= one.items() for one in client.parameter("load")["sessions"]] == [True]
            assert client.history("van", parameter="load")["parameters"]["load"]["value"][-1] == load["value"]
            server.stop()
            server.start()

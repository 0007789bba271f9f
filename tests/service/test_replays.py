"""Teaching a new session another's kept samples, and following its feed."""

import numpy as np
import pytest

from tests.plants import Car, car_spec, valve, valve_spec
from tests.servers import ForkedServer, wait_until
from tests.service.support import (
    SLOW_SPEC,
    SPEC,
    assert_kept_and_replayable,
    assert_same_state,
    drive,
    reference,
    replayed,
)
from thetahat.clients import Client, ServiceError


def test_a_replay_takes_signals_by_name_with_their_times_and_flags(client, car):
    u, y = drive(5000)
    t, learn = np.cumsum(np.random.default_rng(0).uniform(0.09, 0.11, len(u))), np.arange(len(u)) % 500 > 50
    client.post_samples(car, u, y, t, learn)
    spec = {"inputs": ["speed", "pedal"], "outputs": ["slope"], "model": {"kind": "armax"}}
    assert client.create("other", spec, replay_from=car)["replay"]["total"] == len(u)
    assert replayed(client, "other") == {
        **{"source": car, "state": "done", "done": len(u), "total": len(u)},
        **{"skipped": 0, "offset": 0, "reason": None},
    }
    estimator = reference(np.c_[y, u[:, 0]], u[:, 1:], spec, t=t, learn=learn)[0]
    assert_same_state(client, "other", estimator)
    assert client.create("other", spec, replay_from=car)["samples"] == len(u)
    assert client.post_samples("other", [[1, 1]], [[1]])["seq"] == len(u)


def test_a_replay_of_many_pages_takes_each_sample_once(client):
    u, y = valve(0, 700_000)
    with client.stream("long", valve_spec()) as stream:
        stream.send(u, y)
    assert_kept_and_replayable(client, "long", u, y, reference(u, y, valve_spec())[0])


def test_a_replay_that_cannot_work_is_refused_with_the_cause(client, car, http):
    client.post_samples(car, *drive(10))
    timed = car_spec(inputs=["pedal"], dt=None)
    timed["model"]["states"] = {"speed": "pedal/mass - drag*speed - rolling"}
    for spec, source, cause in (
        (SPEC | {"inputs": ["Pedal"]}, car, "did you mean 'pedal'"),
        (timed, car, "have no t. Give dt"),
        (SPEC, "nobody", "no session 'nobody'"),
    ):
        with pytest.raises(ServiceError, match=cause):
            client.create("refused", spec, replay_from=source)
    with pytest.raises(ServiceError, match="is no replay of"):
        client.create(car, SPEC, replay_from=car)
    assert http.put("/v1/sessions/refused?follow=true", json=SPEC).status_code == 422
    assert http.get("/v1/sessions/refused").status_code == 404


def test_a_candidate_follows_the_feed_through_crashes_until_it_is_given_its_own(tmp_path):
    u, y = drive(9000)
    with ForkedServer(tmp_path, snapshot_seconds=0.2) as server, Client(server.url) as client:
        client.create("live", SPEC)
        client.post_samples("live", u[:6000], y[:6000])
        client.create("candidate", SLOW_SPEC, replay_from="live", follow=True)
        for start in (6000, 7000, 8000):
            client.post_samples("live", u[start : start + 999], y[start : start + 999])
            server.kill()
            server.start()
            client.post_samples("live", u[start + 999], y[start + 999])
        wait_until(lambda: client.sessions(prefix="cand")["sessions"][0]["samples"] == len(u))
        assert replayed(client, "candidate", "following")["done"] == len(u)
        assert_same_state(client, "candidate", reference(u, y, SLOW_SPEC)[0])
        for feed in (lambda: client.stream("candidate"), lambda: client.post_samples("candidate", u[0], y[0])):
            with pytest.raises(ServiceError, match="is taught the samples of 'live'"):
                feed()
        assert client.stop_following("candidate")["replay"]["state"] == "done"
        client.post_samples("live", u[:5], y[:5])
        assert client.post_samples("candidate", u[0], y[0])["seq"] == len(u)


def test_a_follower_stops_when_its_source_is_deleted_even_if_the_id_is_used_again(client):
    client.create("source", car_spec())
    client.create("follower", car_spec(), replay_from="source", follow=True)
    client.post_samples("source", *Car(0).drive(10))
    wait_until(lambda: client.session("follower")["samples"] == 100)
    client.delete("source")
    client.create("source", car_spec())
    client.post_samples("source", *Car(1).drive(30))
    replay = replayed(client, "follower", "stopped")
    assert (replay["done"], "'source'" in replay["reason"]) == (100, True)

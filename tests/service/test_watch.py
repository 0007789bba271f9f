import numpy as np

from tests.service.support import SPEC, Socket, drive


def test_a_watcher_gets_the_trace_so_far_and_then_only_what_is_new(url, client, car):
    u, y = drive(60_000)
    y[12_345], y[55_555] = 40.0, -40.0
    client.post_samples(car, u[:50_000], y[:50_000])
    with Socket(url, f"/v1/watch?session={car}&every=0.05") as watcher:
        first = watcher.next()
        assert (first["estimate"], first["session"]["samples"]) == (client.theta(car), 50_000)
        trace = first["trace"]
        assert 200 < len(trace["seq"]) <= 2000
        assert {12_345, 49_999} <= set(trace["seq"])
        assert trace["y"]["speed"] == y[trace["seq"], 0].tolist()
        client.post_samples(car, u[50_000:], y[50_000:])
        seq = []
        while 59_999 not in seq:
            seq += watcher.next()["trace"]["seq"]
        assert 55_555 in seq
        assert np.all(np.diff([49_999, *seq]) > 0)
        client.delete(car)
        assert watcher.expect("error")["code"] == "not_found"


def test_the_summary_shows_who_is_feeding_and_how_fast(client):
    with client.stream("watched", SPEC) as stream:
        for message in client.watch(every=0.05):
            stream.send(*drive(10))
            (row,) = [one for one in message["sessions"] if one["id"] == "watched"]
            if row["rate"] > 0:
                break
    assert row["connected"]
    assert row["created"] < row["last_seen"] <= message["time"]

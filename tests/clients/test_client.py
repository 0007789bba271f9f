import asyncio
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from tests.servers import ForkedServer, clean_environment, wait_until
from tests.service.support import SLOW_SPEC, SPEC, assert_same_state, drive, reference
from thetahat.clients import AsyncClient, Client, ServiceError
from thetahat.kernels import Spec


def test_samples_blocks_and_names_give_the_library_s_bits(client):
    u, y = drive(40_000)
    estimator, expected = reference(u, y)
    heard = []
    with client.stream("mixed", Spec(**SPEC), on_predictions=lambda seq, yhat: heard.append(yhat)) as stream:
        assert stream.update(u[0], y[0]).tobytes() == expected[0].tobytes()
        for k in range(1, 100):
            stream.send(u[k].tolist(), (y[k, 0],))
        for k in range(100, 200):
            stream.send({"pedal": u[k, 0], "slope": u[k, 1]}, {"speed": y[k, 0]})
        assert stream.update(u[200:201], y[200:201]).shape == (1, 1)
        assert stream.update(u[201:300], y[201:300, 0]).tobytes() == expected[201:300].tobytes()
        stream.send(u[300:], y[300:])
    assert stream.acked == stream.next_seq == len(u)
    assert np.concatenate(heard).tobytes() == expected.tobytes()
    assert_same_state(client, "mixed", estimator)


def test_the_async_client_does_the_same(url, client):
    u, y = drive(300)
    estimator, expected = reference(u, y)

    async def main():
        async with AsyncClient(url) as other, other.stream("async", SPEC) as stream:
            for k in range(200):
                await stream.send(u[k], y[k])
            yhat = await stream.update(u[200:], y[200:])
            assert await other.ready()
            async for message in other.watch("async"):
                return yhat, message, await other.theta("async")

    yhat, message, theta = asyncio.run(main())
    assert yhat.tobytes() == expected[200:].tobytes()
    assert message["estimate"] == theta
    assert_same_state(client, "async", estimator)


def test_an_array_may_be_reused_once_it_is_sent(client, car):
    u, y = drive(100)
    buffer = np.empty((1, 2))
    with client.stream(car) as stream:
        for k in range(100):
            buffer[:] = u[k]
            stream.send(buffer, y[k : k + 1])
    assert_same_state(client, car, reference(u, y)[0])


def test_a_bad_sample_raises_at_once_and_the_stream_goes_on(client, car):
    with client.stream(car) as stream:
        with pytest.raises(ServiceError, match="pedal"):
            stream.send([1.0], [2.0, 3.0])
        with pytest.raises(ServiceError, match="cursor"):
            stream.send([1.0, 2.0], [3.0], cursor="x" * 5000)
        stream.send([1.0, None], [3.0])
    assert client.theta(car)["samples"] == 1


def test_a_new_stream_picks_up_the_cursor_and_the_held_inputs(client, car):
    with client.stream(car) as stream:
        stream.send({"pedal": 1, "slope": 2}, {"speed": 3}, cursor={"line": 1})
        stream.send({"pedal": 4})
    with client.stream(car) as stream:
        assert (stream.cursor, stream.cursor_seq, stream.next_seq) == ({"line": 1}, 1, 2)
        stream.send(y={"speed": 5})
    assert client.trace(car)["u"] == {"pedal": [1, 4, 4], "slope": [2, 2, 2]}


@pytest.mark.parametrize("rival", ["stream", "post"])
def test_a_stream_that_is_taken_over_says_so_and_does_not_fight_back(client, car, rival):
    old = client.stream(car)
    if rival == "stream":
        client.stream(car).close()
    else:
        client.post_samples(car, [1, 2], [3])
    with pytest.raises(ServiceError, match="taken over"):
        old.update([1, 2], [3])
    with pytest.raises(ServiceError, match="taken over"):
        old.send([1, 2], [3])
    old.__exit__(ServiceError)
    assert client.theta(car)["samples"] == (rival == "post")


def test_an_exception_in_a_callback_reaches_the_caller(client, car):
    stream = client.stream(car, on_predictions=lambda seq, yhat: 1 / 0)
    stream.send([1, 2], [3])
    with pytest.raises(ZeroDivisionError):
        stream.close()


def test_flush_returns_only_when_a_slow_session_has_learned_everything(client):
    u, y = drive(300)
    with client.stream("slow", SLOW_SPEC) as stream:
        stream.send(u, y)
        stream.flush()
        assert_same_state(client, "slow", reference(u, y, SLOW_SPEC)[0])


def test_refusals_carry_the_server_s_words(client):
    for call in (client.theta, client.stream, lambda session: next(client.watch(session))):
        with pytest.raises(ServiceError, match="no session 'nobody'") as caught:
            call("nobody")
        assert (caught.value.status, caught.value.code) == (404, "not_found")
    with pytest.raises(ServiceError, match="session id"):
        client.delete("../other")


def test_a_fleet_feeds_sessions_of_different_shapes(client):
    narrow = SPEC | {"inputs": ["pedal"]}
    specs = {f"fleet-{k}": (SPEC, narrow, SLOW_SPEC)[k % 3] for k in range(6)}
    data = {name: drive(60, seed) for seed, name in enumerate(specs)}
    heard = {name: [] for name in specs}
    for name, spec in specs.items():
        client.create(name, spec)
    with client.fleet(list(specs)[:3], on_predictions=lambda name, seq, yhat: heard[name].append(yhat)) as fleet:
        with pytest.raises(ServiceError, match="no session"):
            fleet.send("nobody", [1], [2])
        for k in range(60):
            for name, (u, y) in data.items():
                fleet.send(name, u[k, : len(specs[name]["inputs"])], y[k], cursor=k)
    for name, (u, y) in data.items():
        estimator, expected = reference(u[:, : len(specs[name]["inputs"])], y, specs[name])
        assert np.concatenate(heard[name]).tobytes() == expected.tobytes()
        assert fleet.position(name)["cursor"] == client.session(name)["cursor"] == 59
        assert_same_state(client, name, estimator)


def test_a_fleet_that_loses_one_session_keeps_the_others(url, client, car):
    client.create("kept", SPEC)

    async def main():
        async with AsyncClient(url) as other, other.fleet([car, "kept"]) as fleet:
            await other.delete(car)
            await fleet.send("kept", [1, 2], [3])
            await fleet.flush()
            with pytest.raises(ServiceError, match="deleted"):
                await fleet.send(car, [1, 2], [3])

    asyncio.run(main())
    assert client.theta("kept")["samples"] == 1


def test_a_script_that_just_ends_loses_nothing_and_never_loads_numba(url, client, car):
    script = f"""
import sys
from thetahat.clients import Client
stream = Client({url!r}).stream({car!r})
for _ in range(500):
    stream.send([1, 2], [3])
assert not {{"numba", "scipy", "fastapi"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=clean_environment())
    assert (done.returncode, done.stderr) == (0, "")
    assert client.theta(car)["samples"] == 500


def test_feeds_outlast_an_outage_but_not_their_patience(tmp_path):
    u, y = drive(200)
    with ForkedServer(tmp_path) as server, Client(server.url) as client:
        for name in ("in-fleet", "impatient"):
            client.create(name, SPEC)
        stream, fleet = client.stream("streamed", SPEC), client.fleet(["in-fleet"])
        impatient = client.stream("impatient", retry_for=0.1)
        stream.send(u[:100], y[:100])
        fleet.send("in-fleet", u[:100], y[:100])
        server.kill()
        stream.send(u[100:], y[100:])
        fleet.send("in-fleet", u[100:], y[100:])
        wait_until(lambda: not stream.connected)
        assert not client.ready()
        with pytest.raises(TimeoutError):
            stream.flush(0.01)
        for call in (lambda: impatient.update([1, 2], [3]), lambda: client.stream("impatient")):
            with pytest.raises(ServiceError, match="No thetahat server answers"):
                call()
        impatient.__exit__(ServiceError)
        server.start()
        stream.flush()
        fleet.flush()
        for name in ("streamed", "in-fleet"):
            assert_same_state(client, name, reference(u, y)[0])


def test_a_gateway_that_has_no_session_at_the_moment_outlasts_a_restart(tmp_path, caplog):
    u, y = drive(100)
    with ForkedServer(tmp_path) as server, Client(server.url) as client:
        for name in ("sold", "bought"):
            client.create(name, SPEC)
        fleet = client.fleet(["sold"])
        client.delete("sold")
        wait_until(lambda: not fleet.connected)
        server.kill()
        wait_until(lambda: "tried again" in caplog.text)
        server.start()
        fleet.send("bought", u, y)
        fleet.flush()
        assert_same_state(client, "bought", reference(u, y)[0])


@pytest.mark.parametrize("kind", ["datetime64[ns]", "timedelta64[ms]"])
def test_dates_and_durations_are_not_taken_for_seconds(client, car, kind):
    (u, y), t = drive(3), np.arange(3).astype(kind)
    with client.stream(car) as stream:
        for call in (
            lambda: stream.send(u, y, t),
            lambda: stream.send(u[0], y[0], t[0]),
            lambda: client.post_samples(car, u, y, t),
        ):
            with pytest.raises(ServiceError, match="t is a number of seconds"):
                call()
    assert client.theta(car)["samples"] == 0


def test_a_data_frame_with_the_signals_names_is_taken_by_name(client, car):
    u, y = drive(300)
    with client.stream(car) as stream:
        stream.send(pl.DataFrame({"slope": u[:, 1], "pedal": u[:, 0]}), pl.DataFrame({"speed": y[:, 0]}))
    assert_same_state(client, car, reference(u, y)[0])

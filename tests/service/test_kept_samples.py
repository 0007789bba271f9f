"""Kept samples: downloads, traces of the past, the budget, and what becomes of them when things break."""

import io
import shutil
import sqlite3
import time
from contextlib import ExitStack, closing

import numpy as np
import polars as pl
import pytest

from tests.plants import valve, valve_spec
from tests.servers import ForkedServer, wait_until
from tests.service.stores.memory import MemoryStore
from tests.service.support import SPEC, drive, kept_samples, reference
from thetahat.clients import Client, ServiceError
from thetahat.service.api import samples as downloads
from thetahat.service.node import Node
from thetahat.service.server import running
from thetahat.service.settings import Settings
from thetahat.service.shards import keeper
from thetahat.service.stores import sqlite_samples
from thetahat.service.stores.sqlite import back_up


def feed(client, session, u, y, spec=None, **more):
    with client.stream(session, spec or valve_spec()) as stream:
        stream.send(u, y, **more)


def bits(values):
    return np.ascontiguousarray(values, np.float64).view(np.uint64).tolist()


def assert_ends_with(samples, u, y):
    """An unbroken run of the newest samples."""
    assert np.array_equal(samples["seq"], np.arange(len(u) - len(samples), len(u)))
    assert np.array_equal(samples.select("u", "y").to_numpy(), np.c_[u, y][-len(samples) :])


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_samples_come_back_bit_for_bit_by_range_from_the_store_and_from_memory(tmp_path, format):
    u, y = valve(0, 70_000)
    u[100:108, 0] = y[-8:, 0] = [np.nan, np.inf, -np.inf, -0.0, 5e-324, 1e300, 0.1, 1 / 3]
    u[40_000:] = u[40_000:].round(2)
    t, learn = 1.7e9 + np.arange(len(u)) / 10, np.arange(len(u)) % 7 > 0
    yhat = reference(u, y, valve_spec(), t=t, learn=learn)[1]
    for part in (slice(69_000), slice(69_000, 69_900), slice(69_900, 69_950), slice(69_950, None)):
        with running(Settings(port=0, data_dir=tmp_path)) as url, Client(url) as client:
            feed(client, "valve", u[part], y[part], t=t[part], learn=learn[part])
            if part.stop is not None:
                continue
            assert client.kept("valve")["next"] == len(u)
            for since, until in ((0, None), (32_767, 32_769), (69_899, 69_951), (69_990, 10**6), (5, 5), (10**6, None)):
                file = client.samples("valve", format=format, since=since, until=until, predictions=True)
                got = pl.read_csv(io.StringIO(file)) if format == "csv" else pl.read_parquet(io.BytesIO(file))
                assert got.columns == ["seq", "t", "learn", "u", "y", "yhat_y"]
                assert bits(got.to_numpy()) == bits(np.c_[np.arange(len(u)), t, learn, u, y, yhat][since:until])


def test_a_signal_keeps_its_column_whatever_its_name(client):
    client.create("names", {"inputs": ["t", "seq", "=1+1"], "outputs": ['a,"b'], "model": {"kind": "regression"}})
    client.post_samples("names", [[1, 2, 3]], [[4]])
    assert kept_samples(client, "names").columns == ["seq", "t", "learn", "t_", "seq_", "=1+1", 'a,"b']
    assert client.samples("names", format="csv") == 'seq,t,learn,t_,seq_,\'=1+1,"a,""b"\n0,NaN,true,1.0,2.0,3.0,4.0\n'


def test_samples_that_came_while_paused_say_so_and_an_upload_starts_where_it_stands(client, car):
    u, y = drive(20)
    client.post_samples(car, u[:10], y[:10])
    client.upload("moved", client.download(car))
    client.pause(car)
    for session in (car, "moved"):
        client.post_samples(session, u[10:], y[10:])
    assert kept_samples(client, car)["learn"].to_list() == [True] * 10 + [False] * 10
    assert kept_samples(client, "moved")["seq"].to_list() == list(range(10, 20))


def test_a_trace_survives_a_crash_and_any_range_of_the_past_has_one(tmp_path):
    u, y = valve(0, 300_000)
    y[[1234, 200_000], 0] = 900, -900
    yhat = reference(u, y, valve_spec())[1]

    def check(trace, first, last, most):
        seq = np.array(trace["seq"])
        assert most / 8 < len(seq) <= most
        assert seq[0] < first + (last - first) / 20
        assert seq[-1] == last
        assert 0 < np.diff(seq).min() <= np.diff(seq).max() < (last - first) / 10
        assert np.array_equal(np.c_[trace["u"]["u"], trace["y"]["y"], trace["yhat"]["y"]], np.c_[u, y, yhat][seq])
        assert started - 1 <= min(trace["time"]) <= max(trace["time"]) <= time.time()
        return set(trace["seq"])

    started = time.time()
    with ForkedServer(tmp_path, snapshot_seconds=0.01) as server, Client(server.url) as client:
        feed(client, "valve", u, y)
        wait_until(lambda: client.kept("valve")["bytes"])
        server.stop()
        with closing(sqlite3.connect(server.data_dir / "sessions.db")) as db, db:
            db.execute("DELETE FROM documents WHERE name LIKE 'trace%'")  # as after a crash under a steady feed
        server.start()
        assert check(next(client.watch("valve"))["trace"], 0, len(u) - 1, 2000) >= {1234, 200_000}
        server.kill()
        server.start()
        assert check(client.trace("valve"), 0, len(u) - 1, 2000) >= {1234, 200_000}
        assert 1234 in check(client.trace("valve", since=1000, until=150_000, points=300), 1000, 149_999, 300)
        assert client.trace("valve", since=70_000, until=70_500)["seq"] == list(range(70_000, 70_500))


def test_at_ten_times_the_budget_the_folder_stays_within_it_and_the_newest_are_kept(tmp_path):
    budget, (u, y) = 20e6, valve(0, 200_000)
    rounds = round(10 * budget / (24 * len(u))) + 1
    with ForkedServer(tmp_path, keep_samples_gb=budget / 1e9) as server, Client(server.url) as client:
        with client.stream("valve", valve_spec()) as stream:
            for _ in range(rounds):
                for start in range(0, len(u), 20_000):
                    stream.send(u[start : start + 20_000], y[start : start + 20_000])
                stream.flush()
                assert sum(path.stat().st_size for path in server.data_dir.glob("samples*")) < budget
        assert server.stop() == 0
        assert sum(path.stat().st_size for path in server.data_dir.iterdir()) < budget
        server.start()
        samples = kept_samples(client, "valve")
        assert client.kept("valve")["first"] == samples["seq"][0]
        assert len(samples) > budget / 6 / 24
        assert_ends_with(samples, np.tile(u, (rounds, 1)), np.tile(y, (rounds, 1)))


def test_the_samples_leave_room_on_a_disk_that_is_nearly_full(tmp_path, monkeypatch):
    def usage(_):
        used = sum(path.stat().st_size for path in tmp_path.glob("samples.db"))
        return real._replace(total=10**12, free=sqlite_samples.SPARE_BYTES + 6_000_000 - used)

    real, (u, y) = shutil.disk_usage(tmp_path), valve(0, 1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", usage)
    with running(Settings(port=0, data_dir=tmp_path)) as url, Client(url) as client:
        feed(client, "valve", u, y)
    assert 0 < (tmp_path / "samples.db").stat().st_size < 6_000_000 + 2 * sqlite_samples.STEP_BYTES
    with running(Settings(port=0, data_dir=tmp_path)) as url, Client(url) as client:
        assert_ends_with(kept_samples(client, "valve"), u, y)


def test_with_no_budget_nothing_is_kept(tmp_path):
    u, y = valve(0, 1000)
    for gb in (1, 0, 1):
        with running(Settings(port=0, data_dir=tmp_path, keep_samples_gb=gb)) as url, Client(url) as client:
            feed(client, "valve", u, y)
            if not gb:
                assert client.trace("valve", since=1500, until=1510)["seq"] == list(range(1500, 1510))
                with pytest.raises(ServiceError, match="keep-samples-gb"):
                    client.samples("valve")
            elif client.session("valve")["samples"] == 3000:
                assert kept_samples(client, "valve")["seq"].to_list() == list(range(2000, 3000))


def test_a_backup_has_the_samples_and_deleting_removes_their_bytes(tmp_path):
    (u, y), data = valve(0, 50_000), tmp_path / "data"
    v, z = np.random.default_rng(0).normal(size=(2, 50_000, 1)) ** 5  # which is stored as it is
    with running(Settings(port=0, data_dir=data, snapshot_seconds=0.02)) as url, Client(url) as client:
        feed(client, "stays", u, y)
        feed(client, "goes", v, z)
        wait_until(lambda: client.kept("goes")["bytes"] > 10**6)
        assert any(v[777].tobytes() in path.read_bytes() for path in data.glob("samples*"))
        client.delete("goes")
        back_up(data, tmp_path / "copy")
        for path in tmp_path.glob("*/samples*"):
            content = path.read_bytes()
            assert not any(value.tobytes() in content for value in v[::97])
        feed(client, "goes", v[:5], z[:5])
        assert len(kept_samples(client, "goes")) == 5
    with running(Settings(port=0, data_dir=tmp_path / "copy")) as url, Client(url) as client:
        assert np.array_equal(kept_samples(client, "stays")["y"], y[:, 0])


@pytest.mark.parametrize("page", [0, 1, 2, 4, 20])
def test_a_damaged_page_costs_only_kept_samples_and_keeping_goes_on(tmp_path, page):
    u, y = valve(0, 100_000)
    with running(Settings(port=0, data_dir=tmp_path)) as url, Client(url) as client:
        feed(client, "valve", u[:99_000], y[:99_000])
    with (tmp_path / "samples.db").open("r+b") as file:
        file.seek(16384 * page)
        file.write(bytes(4096))
    with running(Settings(port=0, data_dir=tmp_path)) as url, Client(url) as client:
        feed(client, "valve", u[99_000:], y[99_000:])
    with running(Settings(port=0, data_dir=tmp_path)) as url, Client(url) as client:
        samples = kept_samples(client, "valve")
    assert np.array_equal(samples["y"], y[samples["seq"].to_numpy(), 0])
    assert set(samples["seq"]) >= set(range(50_000 if page == 20 else 99_000, 100_000))


def test_a_store_that_takes_no_samples_loses_none_at_first_and_never_stops_learning(monkeypatch):
    store, settings, (u, y) = MemoryStore(), Settings(port=0, snapshot_seconds=0.02), valve(0, 3000)
    samples = store.parts[0].samples
    with running(settings, Node(store, settings)) as url, Client(url) as client:
        samples.broken = True
        feed(client, "valve", u[:1000], y[:1000])
        wait_until(lambda: not client.ready())
        samples.broken = False
        wait_until(lambda: client.ready() and client.kept("valve")["bytes"])
        monkeypatch.setattr(keeper, "PATIENCE_SECONDS", 0.0)
        samples.broken = True
        feed(client, "valve", u[1000:2000], y[1000:2000])
        wait_until(lambda: "thetahat_samples_not_kept_total 1000.0" in client._call("GET", "/metrics"))
        samples.broken = False
        feed(client, "valve", u[2000:], y[2000:])
        assert kept_samples(client, "valve")["seq"].to_list() == [*range(1000), *range(2000, 3000)]
        replay = client.create("again", valve_spec(), replay_from="valve")["replay"]
        wait_until(lambda: client.session("again")["replay"]["state"] == "done")
        assert (replay["total"], client.session("again")["replay"]["skipped"]) == (3000, 1000)
        assert np.array_equal(kept_samples(client, "again")["y"], np.r_[y[:1000, 0], y[2000:, 0]])


def test_downloads_that_stall_hold_up_no_other_and_give_their_place_back(client, http, monkeypatch):
    monkeypatch.setattr(downloads, "DOWNLOADS_AT_ONCE", 4)
    feed(client, "long", *valve(0, 600_000))
    with ExitStack() as stack:
        for _ in range(downloads.DOWNLOADS_AT_ONCE - 1):
            stack.enter_context(http.stream("GET", "/v1/sessions/long/samples?format=csv"))
        assert len(kept_samples(client, "long")) == 600_000
        stack.enter_context(http.stream("GET", "/v1/sessions/long/samples?format=csv"))
        assert http.get("/v1/sessions/long/samples").status_code == 429
    wait_until(lambda: http.get("/v1/sessions/long/samples?until=1").status_code == 200, 30)


def test_samples_of_a_fleet_fed_one_at_a_time_are_kept(client):
    names, (u, y) = [f"van-{k}" for k in range(20)], drive(300)
    for name in names:
        client.create(name, SPEC)
    with client.fleet(names) as fleet:
        for k in range(len(u)):
            for number, name in enumerate(names):
                fleet.send(name, u[k], y[k] + number)
            fleet.flush() if k % 3 == 0 else None
    for number, name in enumerate(names):
        assert np.array_equal(kept_samples(client, name)["speed"], y[:, 0] + number)

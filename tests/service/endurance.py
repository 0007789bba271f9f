"""Long runs against real servers. The tests run them briefly, and the benchmarks at full length."""

import logging
import math
import random
import sqlite3
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil

from tests.servers import ForkedServer, wait_until
from tests.service.support import (
    SLOW_SPEC,
    SPEC,
    Socket,
    assert_kept_and_replayable,
    assert_same_state,
    drive,
    reference,
)
from thetahat.clients import Client

QUICK_SPEC = SPEC | {"learner": {"kind": "adam"}}


def log_ends(folder):
    """The first and last position in a running server's log. An empty log has been trimmed past any."""
    with closing(sqlite3.connect(f"{(folder / 'sessions.db').as_uri()}?mode=ro", uri=True)) as connection:
        first, last = connection.execute("SELECT min(position), max(position) FROM log").fetchone()
    return first or math.inf, last or 0


def kill_repeatedly(folder, rounds, seed=0):
    """Feeds eight sessions while the server is killed at random moments. Returns how many samples they learned.

    A client forgets what is acknowledged. So if the server lost any of that, the feed would fail, or the bits differ.
    """
    specs = {"stream": SPEC, "slow": SLOW_SPEC} | {f"fleet-{k}": SPEC for k in range(6)}
    data = {name: drive(4000 * rounds + 20_000, seed + k) for k, name in enumerate(specs)}
    rng, done = random.Random(seed), threading.Event()
    logging.getLogger("thetahat.clients").setLevel(logging.ERROR)
    with (
        ForkedServer(folder, snapshot_seconds=0.1) as server,
        Client(server.url) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        for name, spec in specs.items():
            client.create(name, spec)
        streams, fleet = {name: client.stream(name) for name in ("stream", "slow")}, client.fleet(list(specs)[2:])
        sent = dict.fromkeys(specs, 0)

        def acked(name):
            return streams[name].acked if name in streams else fleet.position(name)["acked"]

        def feed():
            sizes = random.Random(seed)
            while not done.wait(0.002):
                for name, (u, y) in data.items():
                    start = sent[name]
                    if start - acked(name) < (20 if name == "slow" else 500):
                        sent[name] = end = min(len(u), start + (1 if name == "slow" else sizes.choice([1, 1, 5, 20])))
                        block = u[start:end], y[start:end]
                        streams[name].send(*block) if name in streams else fleet.send(name, *block)

        feeding = pool.submit(feed)
        try:
            for number in range(rounds):
                if number % 4 == 3:  # however slow the machine, some kills must follow snapshots and a trim
                    end = log_ends(server.data_dir)[1]
                    wait_until(lambda end=end: feeding.done() or log_ends(server.data_dir)[0] > end, 200, 0.1)
                if rng.random() < 0.85:  # otherwise the kill falls into the recovery
                    wait_until(lambda: feeding.done() or all(one.connected for one in (*streams.values(), fleet)))
                time.sleep(rng.uniform(0, 0.4))
                server.kill()
                server.start()
        finally:
            done.set()
        if refusal := feeding.exception():
            errors = [line for line in server.log.splitlines() if '"level": "error"' in line]
            raise AssertionError(f"{getattr(refusal, 'code', '')}: {refusal}. The server logged {errors}") from refusal
        for one in (*streams.values(), fleet):
            one.close(120)
        for name, (u, y) in data.items():
            u, y = u[: sent[name]], y[: sent[name]]
            assert_same_state(client, name, estimator := reference(u, y, specs[name])[0])
            assert_kept_and_replayable(client, name, u, y, estimator)
            plotted = client.trace(name)["seq"]
            assert plotted[-1] == len(u) - 1
            assert len(plotted) >= min(len(u), 400)
            assert np.diff(plotted).max(initial=0) <= max(1, len(u) / 20)
    logging.getLogger("thetahat.clients").setLevel(logging.NOTSET)
    return sum(sent.values())


def soak(folder, samples, readings=20, **options):
    """Feeds four sessions while watchers come, stall and go. Returns (memory, disk) in bytes at even steps."""
    u, y = drive(2500)
    steps = samples // (4 * len(u))
    measured, watchers = [], deque()
    with ForkedServer(folder, **options) as server, Client(server.url) as client:
        process = psutil.Process(server.process.pid)
        streams = [client.stream(f"car-{k}", QUICK_SPEC) for k in range(4)]
        for step in range(1, steps + 1):
            for stream in streams:
                stream.send(u, y, cursor=step)
            query = f"&session=car-{step % 5}" if step % 5 < 4 else ""
            watchers.append(Socket(server.url, f"/v1/watch?every=0.05{query}", max_queue=None if step % 50 else 1))
            if len(watchers) > 10:
                watchers.popleft().close()
            for stream in streams:
                stream.flush()
            if step % (steps // readings) == 0:
                disk = sum(path.stat().st_size for path in server.data_dir.iterdir())
                measured.append((process.memory_info().rss, disk))
        for watcher in watchers:
            watcher.close()
        assert sum(one["samples"] for one in client.sessions()["sessions"]) == samples
    return measured

"""Three NATS servers, two nodes and the proxy of docker/cluster, and feeds that keep them busy."""

import contextlib
import logging
import os
import re
import secrets
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

from tests.nats_servers import free_ports, program, three_servers
from tests.servers import Server, wait_until
from tests.service.endurance import QUICK_SPEC as SPEC
from tests.service.support import assert_kept_and_replayable, assert_same_state, drive, kept_samples, reference
from thetahat.clients import Client
from thetahat.service.stores.base import shard_of

PROXY_CONFIG = Path(__file__).parents[3] / "docker" / "cluster" / "haproxy.cfg"
SHARDS = 4


def get(url, path):
    return httpx.get(url + path, trust_env=False, verify=False, timeout=30)


def is_ready(url):
    try:
        return get(url, "/readyz").status_code == 200
    except httpx.TransportError:
        return False


def metric(url, name):
    return float(re.search(rf"^{name} (\S+)$", get(url, "/metrics").text, re.MULTILINE)[1])


def one_per_shard(prefix, shards=SHARDS):
    return sorted({shard_of(f"{prefix}-{k}", shards): f"{prefix}-{k}" for k in range(30 * shards)}.values())


def all_at_once(work, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def wait_for_balance(nodes, shards=SHARDS):
    wait_until(
        lambda: all(
            is_ready(node.url) and metric(node.url, "thetahat_shards") == shards / len(nodes) for node in nodes
        ),
        every=0.1,
    )


class Cluster:
    def __init__(self, folder, shards=SHARDS, **options):
        self.shards = shards
        self.nats = three_servers(folder)
        options |= {"nats": ",".join(server.url for server in self.nats), "shards": shards}
        *ports, self._port = free_ports(3)
        self.nodes = [Server(Path(folder) / f"node-{k}", port=port, **options) for k, port in enumerate(ports)]
        self.url = f"http://127.0.0.1:{self._port}"
        self.expected = {}
        self._proxy = None

    def mend(self):
        """Starts whatever is not running, and waits until both nodes have their share."""
        for servers in (self.nats, self.nodes):
            if down := [one for one in servers if one.process is None or one.process.poll() is not None]:
                all_at_once(lambda server: server.start(), down)
        wait_for_balance(self.nodes, self.shards)
        wait_until(self._replicas_are_current, every=0.2)
        if self._proxy is None:
            addresses = {f"NODE_{k}": node.url.removeprefix("http://") for k, node in enumerate(self.nodes, 1)}
            self._proxy = subprocess.Popen(
                [program("haproxy"), "-q", "-n", "200", "-f", PROXY_CONFIG],
                env=os.environ | addresses | {"LISTEN": f"127.0.0.1:{self._port}"},
            )
        wait_until(lambda: is_ready(self.url))

    def _replicas_are_current(self):
        """As an operator has to see before taking down the next NATS server."""
        led = [stream["cluster"] for server in self.nats for stream in server.streams_led()]
        current = [one for one in led if sum(replica["current"] for replica in one.get("replicas", ())) == 2]
        return len(current) == 2 * self.shards + 2

    def busiest_nats(self):
        """The server that leads the most logs, whose death therefore has to be felt."""
        return max(self.nats, key=lambda server: sum("_log_" in stream["name"] for stream in server.streams_led()))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in filter(None, [self._proxy, *(server.process for server in (*self.nodes, *self.nats))]):
            process.kill()
            process.wait()


class Load:
    """For each URL, a stream to every shard and one fleet socket across them all, fed without a break.

    A client forgets what is acknowledged. So if the cluster lost any of that, a feed would fail, or the bits differ.
    """

    def __init__(self, *urls):
        self._stack = contextlib.ExitStack()
        self._done = threading.Event()
        self._streams, self._fleets, self._at = {}, {}, {}
        logging.getLogger("thetahat.clients").setLevel(logging.ERROR)
        self._stack.callback(logging.getLogger("thetahat.clients").setLevel, logging.NOTSET)
        for url in urls:
            client, prefix = self._stack.enter_context(Client(url)), secrets.token_hex(3)
            streamed, shared = one_per_shard(f"{prefix}-stream"), one_per_shard(f"{prefix}-fleet")
            for name in shared:
                client.create(name, SPEC)
            self._streams |= {name: client.stream(name, SPEC) for name in streamed}
            self._fleets |= dict.fromkeys(shared, client.fleet(shared))
            self._at |= dict.fromkeys(streamed + shared, url)
        self._data = {name: drive(100_000, seed) for seed, name in enumerate(self._at)}
        self.sent = dict.fromkeys(self._at, 0)
        self._feeding = self._stack.enter_context(ThreadPoolExecutor(1)).submit(self._feed)

    def acked(self):
        return {name: stream.acked for name, stream in self._streams.items()} | {
            name: fleet.position(name)["acked"] for name, fleet in self._fleets.items()
        }

    def _feed(self):
        rng = np.random.default_rng(0)
        while not self._done.wait(0.04):
            for name, (u, y) in self._data.items():
                cut = slice(self.sent[name], self.sent[name] + int(rng.choice([1, 1, 5, 20])))
                if name in self._streams:
                    self._streams[name].send(u[cut], y[cut])
                else:
                    self._fleets[name].send(name, u[cut], y[cut])
                self.sent[name] = cut.stop

    def seconds_until_going(self, url=None):
        """Waits until each feed, or each of one URL, has had a sample acknowledged that is sent from now on."""
        started = time.monotonic()
        marks = {name: sent + 20 for name, sent in self.sent.items() if url in (None, self._at[name])}

        def going():
            if self._feeding.done():
                self._feeding.result()
            acked = self.acked()
            return all(acked[name] > mark for name, mark in marks.items())

        wait_until(going)
        return time.monotonic() - started

    def finish(self):
        """Returns for each session a bare estimator that has had the same samples."""
        self._done.set()
        self._feeding.result()
        for feed in {*self._streams.values(), *self._fleets.values()}:
            feed.close(60)
        return {
            name: reference(u[: self.sent[name]], y[: self.sent[name]], SPEC)[0] for name, (u, y) in self._data.items()
        }

    def assert_kept(self, url, estimators):
        with Client(url) as client:
            for name, (u, y) in self._data.items():
                assert_kept_and_replayable(client, name, u[: self.sent[name]], y[: self.sent[name]], estimators[name])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._done.set()
        for feed in {*self._streams.values(), *self._fleets.values()}:
            with contextlib.suppress(Exception):
                feed.close(0)
        self._stack.close()


def assert_same_bits(url, estimators):
    with Client(url) as client:
        for name, estimator in estimators.items():
            assert_same_state(client, name, estimator)
            assert kept_samples(client, name)["seq"].to_list() == list(range(estimator.samples))

"""A small session's round trip beside each of the heaviest legal loads, and how long SIGTERM then takes.

`python -m benchmarks.isolation [node|cluster] [load…]` runs some of them.
"""

import contextlib
import json
import logging
import multiprocessing
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import httpx
import numpy as np

from benchmarks.rows import Row, print_rows
from tests.nats_servers import NatsServer
from tests.servers import Server
from tests.service import heavy
from tests.service.cluster.harness import metric, wait_for_balance
from tests.service.support import Socket, binary_frame, open_stream
from thetahat.clients import Client
from thetahat.service import limits

SECONDS, PAUSE_SECONDS = 6.0, 0.005
P99_MS, WORST_MS, STOP_SECONDS = 20, 100, 10
SMALL = {"inputs": ["u"], "outputs": ["y"], "model": {"kind": "regression"}}
# Sets its sessions up, and returns what each of its users does over and over.
Load = Callable[[Client, httpx.Client], list[Callable[[], object]]]


def wide_model_fed(client: Client, _: httpx.Client) -> list[Callable[[], object]]:
    """2,000 parameters at 5 Hz, with reports and snapshots"""
    stream, (u, y) = client.stream("heavy", heavy.wide_spec()), heavy.wide_samples(1)
    return [lambda: (stream.send(u, y), time.sleep(0.2))]


def wide_model_moved(client: Client, http: httpx.Client) -> list[Callable[[], object]]:
    """The same, downloaded, uploaded, rolled back and deleted"""
    client.create("heavy", heavy.wide_spec())

    def move() -> None:
        client.upload("copy", client.download("heavy"))
        client.rollback("copy", 0)
        client.delete("copy")

    return [move]


def wide_model_read(client: Client, http: httpx.Client) -> list[Callable[[], object]]:
    """The same, exported with its covariance"""
    client.create("heavy", heavy.wide_spec())
    client.post_samples("heavy", *heavy.wide_samples(20))
    return [lambda: [http.get(f"/v1/sessions/heavy/{what}") for what in ("export", "trace", "history", "samples")]]


def network_read(client: Client, http: httpx.Client) -> list[Callable[[], object]]:
    """A network of 100,000 weights, fed and read"""
    client.create("heavy", heavy.NETWORK_SPEC)
    return [
        lambda: client.post_samples("heavy", *heavy.stiff_samples(5)),
        lambda: [http.get(f"/v1/sessions/heavy/{what}") for what in ("theta", "history")],
    ]


def stiff_forecasts(client: Client, http: httpx.Client) -> list[Callable[[], object]]:
    """Six callers' forecasts of 1,000 and 100,000 steps, on stiff equations of 32 states"""
    client.create("heavy", heavy.STIFF_SPEC)
    client.post_samples("heavy", *heavy.stiff_samples(3))
    bodies = [json.dumps({"u": heavy.stiff_samples(steps)[0].tolist()}) for steps in (limits.FORECAST_ROWS, 1000) * 3]
    return [lambda body=body: http.post("/v1/sessions/heavy/forecast", content=body) for body in bodies]


def stiff_blocks(client: Client, _: httpx.Client) -> list[Callable[[], object]]:
    """Blocks of 60,000 samples for those equations"""
    stream, (u, y) = client.stream("heavy", heavy.STIFF_SPEC), heavy.stiff_samples(60_000)
    return [lambda: stream.update(u, y)]


def _sending(url: str, path: str, *messages: str | bytes) -> list[Callable[[], object]]:
    """Each message is followed by a bad one, whose refusal shows that the server has dealt with it."""
    socket = Socket(url, path, max_queue=None)

    def send() -> None:
        for message in messages:
            socket.send(message)
            socket.send("done")
            while not (isinstance(reply := socket.raw.recv(), str) and "Not valid JSON" in reply[:200]):
                pass

    return [send]


def longest_blocks(client: Client, _: httpx.Client) -> list[Callable[[], object]]:
    """The longest blocks, as JSON and binary"""
    client.create("heavy", heavy.wide_spec(13, 1))
    frame = binary_frame({}, np.random.default_rng(0).normal(size=(limits.MESSAGE_BYTES // (8 * 14) - 1, 14)))
    return _sending(client.url, "/v1/sessions/heavy/stream", heavy.longest_block(), frame)


def most_parts(client: Client, _: httpx.Client) -> list[Callable[[], object]]:
    """Fleet messages of 100,000 parts, as JSON and binary"""
    names = [client.create(f"heavy-{k}", SMALL)["id"] for k in range(300)]
    header = {"sessions": [names[k % len(names)] for k in range(limits.FLEET_PARTS)]}
    frame = binary_frame(header, np.random.default_rng(0).normal(size=(limits.FLEET_PARTS, 2)))
    return _sending(client.url, "/v1/fleet", heavy.most_parts(names), frame)


def named_columns(client: Client, _: httpx.Client) -> list[Callable[[], object]]:
    """Fleet messages whose parts each name one of 1,000 inputs"""
    client.create("heavy", heavy.wide_spec(1000, 1) | {"learner": {"kind": "gradient"}, "diagnostics": False})
    return _sending(client.url, "/v1/fleet", heavy.named_columns("heavy"))


def huge_cursors(client: Client, http: httpx.Client) -> list[Callable[[], object]]:
    """Cursors of four million objects"""
    client.create("heavy", SMALL)
    part = f'{{"session": "heavy", "u": [1], "y": [1], "cursor": {heavy.empty_objects()}}}'
    return _sending(client.url, "/v1/fleet", f'{{"samples": [{part}]}}')


def longest_specs(client: Client, _: httpx.Client) -> list[Callable[[], object]]:
    """Sessions made from the longest specs, and deleted"""
    spec = heavy.longest_spec(22)
    return [lambda: (client.create("heavy", spec), client.delete("heavy"))]


def longest_patches(client: Client, http: httpx.Client) -> list[Callable[[], object]]:
    """The longest patches of tags and alerts"""
    client.create("heavy", heavy.longest_spec(5))
    patches = [heavy.longest_patch(value) for value in "ab"]
    return [lambda: [http.patch("/v1/sessions/heavy", content=patch).raise_for_status() for patch in patches]]


def longest_responses(client: Client, http: httpx.Client) -> list[Callable[[], object]]:
    """Frequency and step responses of 250,000 values"""
    client.create("heavy", heavy.RESPONSE_SPEC)
    client.post_samples("heavy", *heavy.wide_samples(20, 5, 5))
    return [lambda: http.get("/v1/sessions/heavy/response", params=heavy.LONGEST_RESPONSE).raise_for_status()]


def longest_lists(client: Client, http: httpx.Client) -> list[Callable[[], object]]:
    """The list, and one parameter, of 2,000 sessions with the most tags"""
    client.create_many([f"heavy-{k}" for k in range(2000)], SMALL | {"tags": heavy.most_tags()})
    query = {"limit": limits.PAGE_SESSIONS, "tag": list(map(":".join, heavy.most_tags().items()))}
    return [lambda: [http.get(path, params=query).raise_for_status() for path in ("/v1/sessions", "/v1/parameters/u")]]


LOADS: list[Load] = [
    wide_model_fed, wide_model_moved, wide_model_read, network_read, stiff_forecasts, stiff_blocks, longest_blocks,
    most_parts, named_columns, huge_cursors, longest_specs, longest_patches, longest_responses, longest_lists,
]  # fmt: skip


def _probe(urls: list[tuple[int, str]], line: Connection) -> None:
    """In a process of its own, so that making the load does not delay it. A cluster is tried through each node."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(open_stream(url, f"small-{k}", "?estimate_every=0")) for k, url in urls]
        line.send(None)
        line.recv()
        taken, until = [], time.monotonic() + SECONDS
        while time.monotonic() < until:
            socket, started = sockets[len(taken) % len(sockets)], time.perf_counter()
            socket.send(u=[1.0], y=[2.0])
            socket.expect("predictions")
            taken.append(1000 * (time.perf_counter() - started))
            time.sleep(PAUSE_SECONDS)
    line.send(taken)


def _repeat(action: Callable[[], object], stopping: threading.Event, errors: list[Exception]) -> None:
    try:
        while not stopping.is_set():
            action()
    except Exception as error:
        if not stopping.is_set():
            errors.append(error)


def _beside(load: Load, servers: list[Server]) -> tuple[list[float], float]:
    """The round trips in milliseconds, and the seconds until the last server has ended."""
    client, http = Client(servers[0].url, timeout=120), httpx.Client(base_url=servers[0].url, timeout=120)
    urls = list(enumerate(server.url for server in servers for _ in range(4)))
    for k, _ in urls:
        client.create(f"small-{k}", SMALL)
    context, stopping, errors = multiprocessing.get_context("spawn"), threading.Event(), []
    line, theirs = context.Pipe()
    (probe := context.Process(target=_probe, args=(urls, theirs), daemon=True)).start()
    theirs.close()
    actions = load(client, http)
    line.send(line.recv())
    for action in actions:
        threading.Thread(target=_repeat, args=(action, stopping, errors), daemon=True).start()
    taken = line.recv()
    probe.join()
    if errors:
        raise errors[0]
    if len(servers) > 1 and any(metric(server.url, "thetahat_shards") != 2 for server in servers):
        raise RuntimeError("a node has lost a shard")
    stopping.set()
    started = time.monotonic()
    for server in servers:
        server.process.terminate()
    if any(server.process.wait(120) for server in servers):
        raise RuntimeError(f"a server has failed:\n{''.join(server.log for server in servers)}")
    return taken, time.monotonic() - started


def _row(load: Load, place: str) -> Row:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        if place == "node":
            servers = [stack.enter_context(Server(folder, snapshot_seconds=3))]
        else:
            options = {"nats": stack.enter_context(NatsServer(Path(folder, "nats"))).url, "shards": 4}
            servers = [stack.enter_context(Server(Path(folder, name), snapshot_seconds=3, **options)) for name in "ab"]
            wait_for_balance(servers)
        taken, stopped = _beside(load, servers)
    p99, worst = np.percentile(taken, 99), max(taken)
    return Row(
        f"{load.__doc__} ({place})",
        f"p99 {p99:.0f} ms, worst {worst:.0f} ms; stops in {stopped:.1f} s",
        target=f"{P99_MS} ms, {WORST_MS} ms; {STOP_SECONDS} s",
        met=bool(p99 < P99_MS and worst < WORST_MS and stopped < STOP_SECONDS),
    )


def measure(*wanted: str) -> Iterator[Row]:
    logging.getLogger("thetahat.clients").setLevel(logging.CRITICAL)
    for place in [one for one in ("node", "cluster") if one in wanted] or ("node", "cluster"):
        for load in [one for one in LOADS if one.__name__ in wanted] or LOADS:
            yield _row(load, place)


if __name__ == "__main__":
    print_rows(measure(*sys.argv[1:]))

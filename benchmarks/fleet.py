"""10,000 cars at 10 Hz through one fleet socket, and readers beside heavy feeds."""

import contextlib
import http.client
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import psutil

from benchmarks.load import Line, framed
from benchmarks.rows import Row
from tests.plants import Car, car_spec
from tests.servers import Server
from thetahat.clients import Client
from thetahat.service import limits
from thetahat.service.protocol import frames

SESSIONS, RATE, PER_FRAME = 10_000, 10, 250
SECONDS = 120  # long enough for several rounds of snapshots, and for memory to level off


class Rest:
    """Requests at a fifth of httpx's cost."""

    def __init__(self, url: str) -> None:
        self.connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=120)

    def __call__(self, method: str, path: str, body: bytes | None = None) -> bytes:
        self.connection.request(method, path, body)
        response = self.connection.getresponse()
        if response.status >= 300:
            raise RuntimeError(response.read().decode())
        return response.read()


def create_cars(url: str, count: int) -> list[str]:
    names = [f"car-{k:05}" for k in range(count)]
    answer = Rest(url)("POST", "/v1/sessions", msgspec.json.encode({"sessions": names, "spec": car_spec()}))
    if refused := msgspec.json.decode(answer)["refused"]:
        raise RuntimeError(refused[0]["message"])
    return names


@contextlib.contextmanager
def reading_theta(url: str, names: list[str]) -> Iterator[list[float]]:
    """Collects the milliseconds that each GET …/theta takes while the block runs."""
    taken, done = [], threading.Event()

    def read() -> None:
        rest = Rest(url)
        while not done.wait(0.02):
            start = time.perf_counter()
            rest("GET", f"/v1/sessions/{names[37 * len(taken) % len(names)]}/theta")
            taken.append(1e3 * (time.perf_counter() - start))

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read)
        try:
            yield taken
        finally:
            done.set()
        reader.result()


class Acks(msgspec.Struct):
    acked: dict[str, int] | list[int]
    sessions: list[str] = []


def drive_fleet(url: str, names: list[str], seconds: float) -> np.ndarray:
    """Returns the milliseconds from when each frame was due until its last session was acknowledged."""
    line = Line(url, "/v1/fleet")
    line.send(framed(msgspec.json.encode({"open": names})))
    greeted = 0
    while greeted < len(names):
        greeted += sum(len(msgspec.json.decode(message)["sessions"]) for message in line.read())
    groups = [names[start : start + PER_FRAME] for start in range(0, len(names), PER_FRAME)]
    steps = round(seconds * RATE)
    drives = np.stack([np.column_stack(Car(seed).drive(seconds)) for seed in range(PER_FRAME)], axis=1)
    due_times = {group[-1]: deque() for group in groups}

    def send() -> None:
        start = time.perf_counter()
        for step in range(steps):
            for index, group in enumerate(groups):
                header = {"sessions": group, "seq": [step] * len(group)}
                frame = framed(frames.pack(header, drives[step, : len(group)].tobytes()), binary=True)
                due = start + (step + index / len(groups)) / RATE
                time.sleep(max(0, due - time.perf_counter()))
                due_times[group[-1]].append((step, due))
                line.send(frame)

    sender, taken = threading.Thread(target=send, daemon=True), []
    sender.start()
    while len(taken) < steps * len(groups):
        for message in line.read():
            if message.startswith(b'{"type"'):
                acked = msgspec.json.decode(message, type=Acks).acked
            else:
                header = frames.unpack(message, Acks)[0]
                acked = {header.sessions[-1]: header.acked[-1]}
            for name, waiting in due_times.items():
                while waiting and waiting[0][0] < acked.get(name, 0):
                    taken.append(1e3 * (time.perf_counter() - waiting.popleft()[1]))
    sender.join()
    line.close()
    return np.array(taken)


def latency_row(work: str, milliseconds: list[float] | np.ndarray, most: float) -> Row:
    p50, p99 = np.percentile(milliseconds, [50, 99])
    return Row(work, f"p50 {p50:.1f} ms, p99 {p99:.1f} ms", "", f"p99 under {most} ms", p99 < most)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server, Client(server.url) as client:
        client.create("large", car_spec() | {"model": {"kind": "neural", "hidden": [32]}})
        line = Line(server.url, "/v1/sessions/large/stream?estimate_every=0")
        block = np.resize(np.column_stack(Car(0).drive(2000)), (limits.BLOCK_ROWS, 2))
        frame = framed(frames.pack({}, block.tobytes()), binary=True)
        with reading_theta(server.url, ["large"]) as taken:
            for count in range(1, 5):
                line.send(frame)
                while not any(b'"acked":%d' % (count * len(block)) in message[:100] for message in line.read()):
                    pass
        line.close()
        yield latency_row(f"`GET …/theta` of a session that is learning blocks of {len(block):,}", taken, 20)
        rest, body = Rest(server.url), msgspec.json.encode({"u": block[:, :1].tolist(), "y": block[:, 1:].tolist()})
        with reading_theta(server.url, ["large"]) as taken:
            for _ in range(4):
                rest("POST", "/v1/sessions/large/samples", body)
        yield latency_row("The same, with the blocks posted as JSON", taken, 20)

        started = time.perf_counter()
        names, process = create_cars(server.url, SESSIONS), psutil.Process(server.process.pid)
        seconds = time.perf_counter() - started
        yield Row(f"Creating {SESSIONS:,} sessions in one call", f"{seconds:.1f} s", "", "5 s", seconds < 5)
        cpu = sum(process.cpu_times()[:2])
        with reading_theta(server.url, names) as taken:
            acks = drive_fleet(server.url, names, SECONDS)
        cpu = 1e6 * (sum(process.cpu_times()[:2]) - cpu) / (SESSIONS * RATE * SECONDS)
        memory = process.memory_info().rss / 1e9
        yield latency_row(f"{SESSIONS:,} cars at {RATE} Hz through `/v1/fleet`, until durable", acks, 50)
        yield Row(
            "The server under that load", f"{memory:.2f} GB, {cpu:.1f} µs of CPU a sample", "", "1 GB", memory < 1
        )
        yield latency_row("`GET …/theta` under that load", taken, 20)
        started = time.perf_counter()
        Rest(server.url)("GET", "/v1/parameters/mass")
        seconds = time.perf_counter() - started
        yield Row(f"One parameter of {SESSIONS:,} sessions", f"{seconds:.1f} s", "", "0.2 s", seconds < 0.2)

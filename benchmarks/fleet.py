"""10,000 cars at 10 Hz through one fleet socket, and readers beside heavy feeds.

`python -m benchmarks.fleet [blocks|young|settled]` runs one part.
"""

import contextlib
import http.client
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec
import numpy as np
import psutil
from scipy.signal import lfilter

from benchmarks.load import Line, framed
from benchmarks.rows import Row, print_rows
from tests.plants import Car, car_spec
from tests.servers import Server
from thetahat.clients import Client
from thetahat.kernels import Estimator
from thetahat.service import limits
from thetahat.service.protocol import frames
from thetahat.service.sessions.history import ParameterHistory
from thetahat.service.sessions.serialization import serialize_around
from thetahat.service.sessions.stored import Download, Snapshot

SESSIONS, RATE, PER_FRAME = 10_000, 10, 250
SECONDS = 45  # long enough for a round of snapshots
DRIVES, HOUR = 10, 3600 * RATE
YOUNG_SESSIONS, YOUNG_SECONDS = 32, 200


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


def create_cars(url: str, count: int, **changes: object) -> list[str]:
    names = [f"car-{k:05}" for k in range(count)]
    answer = Rest(url)("POST", "/v1/sessions", msgspec.json.encode({"sessions": names, "spec": car_spec(**changes)}))
    if refused := msgspec.json.decode(answer)["refused"]:
        raise RuntimeError(refused[0]["message"])
    return names


def flawed_drive(seed: int, samples: int) -> np.ndarray:
    """Rows of force and speed. The force acts 0.3 s late, and the speed is filtered, has spikes, and drops out."""
    force, speed = np.column_stack(Car(seed).drive((samples + 3) / RATE)).T
    speed = (speed[0] + lfilter([0.4], [1, -0.6], speed - speed[0]))[:-3]
    chance = np.random.default_rng(seed).random(samples)
    return np.column_stack((force[3:], np.where(chance < 0.01, np.nan, speed + 20 * (chance > 0.998))))


def upload_settled_cars(url: str, count: int, steps: int) -> tuple[list[str], np.ndarray]:
    """Cars of all ages from one to two hours. Returns their names, and their next samples by step and car."""
    names, coming = [f"old-{k:05}" for k in range(count)], np.empty((steps, count, 2))

    def upload_copies(seed: int) -> None:
        rest = Rest(url)
        drive, estimator = flawed_drive(seed, 2 * HOUR + steps), Estimator(car_spec())
        for k in range(seed, count, DRIVES):
            age = HOUR + HOUR * k // count
            estimator.update(*np.hsplit(drive[estimator.samples : age], 2))
            download = Download(Snapshot(epoch="", created=time.time()), ParameterHistory())
            rest("PUT", f"/v1/sessions/{names[k]}/snapshot", serialize_around(download, estimator.to_bytes()))
            coming[:, k] = drive[age : age + steps]
        if not estimator.diagnostics().flaws:
            raise RuntimeError("no flaw was found, so these cars are cheaper than they should be")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(upload_copies, range(DRIVES)))
    return names, coming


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


def clean_drives(cars: int, seconds: float) -> np.ndarray:
    """Samples by step and car."""
    drives = np.stack([np.column_stack(Car(seed).drive(seconds)) for seed in range(min(cars, PER_FRAME))], axis=1)
    return drives[:, np.arange(cars) % PER_FRAME]


def drive_fleet(
    url: str, names: list[str], drives: np.ndarray, rate: float = RATE, per_frame: int = PER_FRAME
) -> np.ndarray:
    """Returns the milliseconds from when each frame was due until its last session was acknowledged."""
    line = Line(url, "/v1/fleet")
    line.send(framed(msgspec.json.encode({"open": names})))
    first: dict[str, int] = {}
    while len(first) < len(names):
        for message in line.read():
            first |= {name: hello["next_seq"] for name, hello in msgspec.json.decode(message)["sessions"].items()}
    starts, steps = range(0, len(names), per_frame), len(drives)
    groups = [names[start : start + per_frame] for start in starts]
    seqs = np.array([first[name] for name in names])
    due_times = {group[-1]: deque() for group in groups}
    pongs: deque[bytes] = deque()  # the reader must not write into the middle of a frame
    line.answer_ping = pongs.append

    def send() -> None:
        start = time.perf_counter()
        for step in range(steps):
            for index, group in enumerate(groups):
                cars = slice(starts[index], starts[index] + per_frame)
                header = {"sessions": group, "seq": (seqs[cars] + step).tolist()}
                frame = framed(frames.pack(header, drives[step, cars].tobytes()), binary=True)
                due = start + (step + index / len(groups)) / rate
                time.sleep(max(0, due - time.perf_counter()))
                due_times[group[-1]].append((first[group[-1]] + step, due))
                line.send(frame + pongs.popleft() if pongs else frame)

    sender, taken = threading.Thread(target=send, daemon=True), []
    sender.start()
    while len(taken) < steps * len(groups):
        for message in line.read():
            if message.startswith(b'{"type"'):
                acked = msgspec.json.decode(message, type=Acks).acked
            else:
                header = frames.unpack(message, Acks)[0]
                acked = dict(zip(header.sessions, header.acked, strict=True))
            for name, waiting in due_times.items():
                while waiting and waiting[0][0] < acked.get(name, 0):
                    taken.append(1e3 * (time.perf_counter() - waiting.popleft()[1]))
    sender.join()
    line.close()
    return np.array(taken)


def latency_row(work: str, milliseconds: list[float] | np.ndarray, most: float) -> Row:
    p50, p99 = np.percentile(milliseconds, [50, 99])
    return Row(work, f"p50 {p50:.1f} ms, p99 {p99:.1f} ms", "", f"p99 under {most} ms", p99 < most)


def blocks(server: Server) -> Iterator[Row]:
    with Client(server.url) as client:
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


def cpu_seconds(server: Server) -> float:
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def timed_row(server: Server, work: str, call: Callable[[], object], most: float) -> Row:
    cpu, started = cpu_seconds(server), time.perf_counter()
    call()
    seconds, cpu = time.perf_counter() - started, cpu_seconds(server) - cpu
    return Row(work, f"{seconds:.2f} s ({cpu:.2f} s of CPU)", "", f"{most} s", seconds < most)


def young(server: Server) -> Iterator[Row]:
    yield timed_row(server, f"Creating {SESSIONS:,} sessions in one call", lambda: create_cars(server.url, SESSIONS), 5)
    names = [f"car-{k:05}" for k in range(YOUNG_SESSIONS)]
    drives = np.stack([flawed_drive(seed, YOUNG_SECONDS * RATE) for seed in range(YOUNG_SESSIONS)], axis=1)
    started = time.perf_counter()
    drive_fleet(server.url, names, drives, rate=np.inf)
    cars = YOUNG_SESSIONS * YOUNG_SECONDS / (time.perf_counter() - started)
    yield Row(f"Cars with flawed data that it keeps up with over their first {YOUNG_SECONDS} s", f"{cars:,.0f}")


def settled(server: Server) -> Iterator[Row]:
    names, coming = upload_settled_cars(server.url, SESSIONS, SECONDS * RATE)
    cpu = cpu_seconds(server)
    with reading_theta(server.url, names) as taken:
        acks = drive_fleet(server.url, names, coming)
    cpu = 1e6 * (cpu_seconds(server) - cpu) / (SESSIONS * RATE * SECONDS)
    memory = psutil.Process(server.process.pid).memory_info().rss / 1e9
    yield latency_row(f"{SESSIONS:,} settled cars with flawed data at {RATE} Hz, until durable", acks, 50)
    use = f"{memory:.2f} GB, {cpu:.1f} µs of CPU a sample"
    yield Row("The server under that load", use, "", "2.5 GB", memory < 2.5)
    yield latency_row("`GET …/theta` under that load", taken, 20)
    read = partial(Rest(server.url), "GET", "/v1/parameters/mass")
    yield timed_row(server, f"One parameter of {SESSIONS:,} sessions that have all learned since", read, 0.2)
    yield timed_row(server, "The same again", read, 0.2)


def measure(*wanted: str) -> Iterator[Row]:
    for part in (blocks, young, settled):
        if part.__name__ in wanted or not wanted:
            with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
                yield from part(server)


if __name__ == "__main__":
    print_rows(measure(*sys.argv[1:]))

"""One session's socket, durable, beside FastAPI with padasip and an echo, neither of which stores anything.

`python -m benchmarks.sockets` runs the rows of JSON samples alone.
"""

import asyncio
import itertools
import selectors
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

import msgspec
import numpy as np
import psutil

from benchmarks.load import Line, framed, peer_server
from benchmarks.rows import Row, best_seconds, print_rows
from tests.servers import Server
from thetahat.clients import AsyncClient, Client
from thetahat.kernels import Estimator
from thetahat.service.protocol import frames

REGRESSION = {"inputs": ["a", "b", "c", "d"], "outputs": ["y"], "model": {"kind": "regression"}}
PAPER = {
    "inputs": ["u"],
    "outputs": ["y"],
    "dt": 0.1,
    "literal": True,
    "diagnostics": False,
    "model": {"kind": "neural", "hidden": [8]},
    "learner": {"kind": "adam"},
}
RANDOM = np.random.default_rng(0)
U = RANDOM.normal(size=(20_000, 4)).round(4)
Y = (U @ [1.0, -2.0, 0.5, 3.0] + 0.1 * RANDOM.normal(size=len(U))).round(4)[:, None]
MESSAGES = [framed(msgspec.json.encode({"u": u, "y": y})) for u, y in zip(U.tolist(), Y.tolist(), strict=True)]
ROUNDS = 3


class Target:
    """A server, and how to tell from its messages that it is done."""

    def __init__(self, url: str, pid: int, path: str | None = None, spec: dict = REGRESSION) -> None:
        self.url, self.process, self.path, self.spec = url, psutil.Process(pid), path, spec
        self.durable = path is None

    def connect(self, age: int = 0) -> Line:
        """To a session that has had that many samples."""
        if not self.durable:
            return Line(self.url, self.path)
        session = f"s{time.monotonic_ns()}"
        with Client(self.url) as client:
            client.create(session, self.spec)
            if age:
                with client.stream(session) as stream:
                    stream.send(U[:age], Y[:age])
        line = Line(self.url, f"/v1/sessions/{session}/stream")
        line.read()
        return line

    def is_answer(self, message: bytes) -> bool:
        return not self.durable or message.startswith(b'{"type":"predictions"')

    def wait_for(self, line: Line, count: int, answered: int = 0) -> None:
        """Until `count` samples are answered and, if it stores them, durable."""
        while answered < count:
            messages = line.read()
            if self.durable:
                headers = (frames.unpack(m, dict)[0] if m[:2] != b'{"' else msgspec.json.decode(m) for m in messages)
                answered = max(header.get("acked", 0) for header in headers)
            else:
                answered += len(messages)

    def rate(self, run: Callable[[], int]) -> tuple[float, float]:
        """Samples a second, and the server's CPU microseconds for each."""
        cpu, start = sum(self.process.cpu_times()[:2]), time.perf_counter()
        count = run()
        return count / (time.perf_counter() - start), 1e6 * (sum(self.process.cpu_times()[:2]) - cpu) / count


def many_sockets(target: Target, sockets: int = 50, each: int = 600, age: int = len(U)) -> tuple[float, float]:
    """Each socket sends its next sample when it has the answer to the last."""
    lines = [target.connect(age) for _ in range(sockets)]

    def run() -> int:
        sent = dict.fromkeys(lines, 1)
        with selectors.DefaultSelector() as selector:
            for line in lines:
                selector.register(line.socket, selectors.EVENT_READ, line)
                line.send(MESSAGES[0])
            while selector.get_map():
                for key, _ in selector.select():
                    line = key.data
                    messages = line.read()
                    if any(map(target.is_answer, messages)) and sent[line] < each:
                        line.send(MESSAGES[sent[line]])
                        sent[line] += 1
                    elif sent[line] == each and (
                        not target.durable or any(b'"acked":%d' % (age + each) in m for m in messages)
                    ):
                        selector.unregister(line.socket)
        return sockets * each

    try:
        return target.rate(run)
    finally:
        for line in lines:
            line.close()


def pipelined(target: Target, writes: list[bytes], count: int) -> tuple[float, float]:
    line = target.connect()

    def run() -> int:
        sender = threading.Thread(target=lambda: list(map(line.send, writes)))
        sender.start()
        target.wait_for(line, count)
        sender.join()
        return count

    try:
        return target.rate(run)
    finally:
        line.close()


def round_trips(target: Target, count: int = 1500) -> np.ndarray:
    line, seconds = target.connect(), []
    for message in MESSAGES[:count]:
        time.sleep(0.001)
        start = time.perf_counter()
        line.send(message)
        while not any(map(target.is_answer, line.read())):
            pass
        seconds.append(time.perf_counter() - start)
    line.close()
    return 1e6 * np.array(seconds)


def shown(rate: tuple[float, float]) -> str:
    return f"{rate[0]:,.0f}/s ({rate[1]:.3g} µs of CPU)"


def json_rows(ours: Target, peer: Target, echo: Target) -> Iterator[Row]:
    for work, run, factor in (
        ("One JSON sample a message, 50 sockets", many_sockets, 2.5),
        ("The same, in the sessions' first 600 samples", partial(many_sockets, age=0), 2.5),
        ("One pipelined socket", lambda target: pipelined(target, MESSAGES * 2, 2 * len(MESSAGES)), 4),
    ):
        runs = [[run(target) for target in (ours, peer, echo)] for _ in range(ROUNDS)]
        mine, theirs, floor = map(max, zip(*runs, strict=True))
        ratio = mine[0] / theirs[0]
        peers, limit = (
            f"FastAPI + padasip {shown(theirs)}",
            f"FastAPI echo {shown(floor)}; ours is {mine[0] / floor[0]:.0%}",
        )
        yield Row(work, f"{shown(mine)}, {ratio:.1f}×", peers, f"{factor}×", ratio >= factor, limit)
    (p50, p99), (echo_p50, echo_p99) = (np.percentile(round_trips(target), [50, 99]) for target in (ours, echo))
    yield Row(
        "Round trip of one sample",
        f"p50 {p50:.0f} µs, p99 {p99:.0f} µs",
        "",
        "p50 within 2×; p99 under 1 ms",
        p50 < 2 * echo_p50 and p99 < 1000,
        f"FastAPI echo p50 {echo_p50:.0f} µs, p99 {echo_p99:.0f} µs",
    )


def binary_rows(url: str, pid: int, blocks: int = 200) -> Iterator[Row]:
    for name, spec, u in (("the paper's learner", PAPER, U[:, :1]), ("a four-input regression", REGRESSION, U)):
        frame, count = framed(frames.pack({}, np.c_[u, Y].tobytes()), binary=True), blocks * len(u)
        rate = max(pipelined(Target(url, pid, spec=spec), [frame] * blocks, count) for _ in range(ROUNDS))
        estimator = Estimator(spec)
        library = len(u) / best_seconds(lambda estimator=estimator, u=u: estimator.update(u, Y), rounds=20)[0]
        goal, words = (library / 2, "half the library's") if spec is PAPER else (2e6, "2,000,000/s")
        yield Row(
            f"Binary blocks, {name}",
            shown(rate),
            "",
            words,
            rate[0] >= goal,
            f"the library {library:,.0f}/s; ours is {rate[0] / library:.0%}",
        )


def client_rows(url: str, count: int = 200_000) -> Iterator[Row]:
    samples = list(itertools.islice(itertools.cycle(zip(U.tolist(), Y.tolist(), strict=True)), count))

    def blocking() -> None:
        with Client(url) as client, client.stream("client", REGRESSION) as stream:
            for u, y in samples:
                stream.send(u, y)

    async def asynchronous() -> None:
        async with AsyncClient(url) as client, client.stream("client", REGRESSION) as stream:
            for u, y in samples:
                await stream.send(u, y)

    def by_name() -> None:
        with Client(url) as client, client.stream("client", REGRESSION) as stream:
            for (a, b, c, d), (y,) in samples:
                stream.send({"a": a, "b": b, "c": c, "d": d}, {"y": y})

    seconds = best_seconds(blocking, lambda: asyncio.run(asynchronous()), by_name, rounds=2)
    for name, taken in zip(("`Client`", "`AsyncClient`", "`Client` by name"), seconds, strict=True):
        yield Row(f"{name}, one call a sample", f"{count / taken:,.0f}/s", "", "100,000/s", count / taken >= 1e5)


def measure(only_json: bool = False) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        with peer_server() as peer:
            yield from json_rows(
                Target(server.url, server.process.pid), Target(*peer, "/padasip"), Target(*peer, "/echo")
            )
        if not only_json:
            yield from binary_rows(server.url, server.process.pid)
            yield from client_rows(server.url)


if __name__ == "__main__":
    print_rows(measure(only_json=True))

"""Each kind of feed into a real server, from the first reading until the last sample is durable."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import can
import polars as pl

from benchmarks.rows import Row
from tests.brokers import mosquitto, publisher
from tests.commands import run_apart, started
from tests.feeding import feeding, samples_in
from tests.logs import lag
from tests.servers import Server, wait_until
from thetahat.clients import Client
from thetahat.clients.reading.request import Request
from thetahat.clients.reading.source import ReadOptions

OPTIONS = ("--input", "u", "--output", "y", "--model", "arx")
DBC = 'BO_ 256 CAR: 8 X\n SG_ u : 0|32@1- (0.0001,0) [0|0] "" X\n SG_ y : 32|32@1- (0.0001,0) [0|0] "" X\n'
VEHICLES = 20


def rate(work: str, count: int, unit: str, seconds: float) -> Row:
    return Row(f"{work}, {count:,} {unit}", f"{seconds:.2f} s, {count / seconds:,.0f} {unit}/s")


def command_seconds(*arguments: object) -> float:
    start = time.perf_counter()
    run_apart(*arguments, check=True)
    return time.perf_counter() - start


def frames(count: int) -> list[can.Message]:
    def data(*values: float) -> bytes:
        return b"".join(round(value * 1e4).to_bytes(4, "little", signed=True) for value in values)

    rows = lag(count, dt=0.01).tolist()
    return [can.Message(1.0 + t, 256, is_extended_id=False, data=data(u, y)) for t, u, y in rows]


def files(folder: Path, url: str) -> Iterator[Row]:
    for rows in (1000, 200_000, 2_000_000):
        path = folder / "log.csv"
        pl.DataFrame(lag(rows), ["t", "u", "y"]).write_csv(path)
        command = ("feed", path, "--session", f"csv{rows}", "--url", url, *OPTIONS)
        yield rate("feed of a CSV, whole process", rows, "rows", command_seconds(*command))
    yield rate("The same again, with nothing left to send", rows, "rows", command_seconds(*command))


def buses(folder: Path, client: Client) -> Iterator[Row]:
    (dbc := folder / "car.dbc").write_text(DBC)
    for count in (30_000, 300_000):
        session, messages = f"can{count}", frames(count)
        with can.Logger(folder / "bus.log") as writer:
            for message in messages:
                writer(message)
        command = ("feed", folder / "bus.log", "--dbc", dbc, "--session", f"log{count}", "--url", client.url, *OPTIONS)
        yield rate("feed of a candump log, whole process", count, "frames", command_seconds(*command))
        with (
            feeding(
                client,
                f"can://virtual/{session}",
                session,
                Request(["u"], ["y"], model="arx"),
                ReadOptions(dbc=dbc),
                spool=folder,
            ),
            can.Bus(session, "virtual", preserve_timestamps=True),
        ):
            queues = can.interfaces.virtual.channels[session]
            wait_until(lambda queues=queues: len(queues) == 2)
            start = time.perf_counter()
            for message in messages:
                for queue in queues:
                    queue.put(message)
            wait_until(lambda session=session, count=count: samples_in(client, session) == count)
            yield rate("feed of a virtual CAN bus", count, "frames", time.perf_counter() - start)


def topics(folder: Path, client: Client) -> Iterator[Row]:
    with mosquitto(folder) as port, publisher(port) as publish:
        for each in (250, 2500):
            url = f"mqtt://127.0.0.1:{port}/fleet{each}/+"
            command = ("feed", url, "--session", f"fleet{each}", "--url", client.url, "--spool", folder, *OPTIONS)
            payloads = [json.dumps(dict(zip("tuy", row, strict=True))) for row in lag(each).tolist()]
            # The messages are queued while the bridge is away, so that the publisher's speed is not measured.
            with started(*command, stderr=-1) as bridge:
                assert any("Subscribed" in line for line in bridge.stderr)
            for payload in payloads:
                publish((f"fleet{each}/{vehicle}", payload) for vehicle in range(VEHICLES))
            with started(*command, stderr=-1) as bridge:
                assert any("Subscribed" in line for line in bridge.stderr)
                start = time.perf_counter()
                for vehicle in range(VEHICLES):
                    wait_until(lambda session=f"fleet{each}-{vehicle}", each=each: samples_in(client, session) == each)
                seconds = time.perf_counter() - start
            yield rate(f"feed of MQTT at QoS 1, {VEHICLES} vehicles", each * VEHICLES, "messages", seconds)


def measure() -> Iterator[Row]:
    seconds = min(command_seconds("--help") for _ in range(5))
    yield Row("thetahat --help", f"{seconds:.2f} s", "", "0.3 s", seconds < 0.3)
    with tempfile.TemporaryDirectory() as name, Server(Path(name) / "server") as server, Client(server.url) as client:
        yield from files(Path(name), server.url)
        yield from buses(Path(name), client)
        yield from topics(Path(name), client)

"""Starting, recovering, and each REST call at a usual size and at ten times that."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial

import msgspec

from benchmarks.fleet import Rest, create_cars
from benchmarks.rows import Row, best_seconds
from tests.plants import Car, car_spec
from tests.servers import Server, clean_environment
from thetahat.clients import Client

U, Y = Car(0).drive(1000)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def pair_row(work: str, usual: float, tenfold: float) -> Row:
    return Row(work, f"{1e3 * usual:.3g} ms and {1e3 * tenfold:.4g} ms")


def call_rows(url: str, client: Client) -> Iterator[Row]:
    rest = Rest(url)
    for name, laps in (("usual", 4), ("tenfold", 40)):
        with client.stream(name, car_spec()) as stream:
            for _ in range(laps):
                stream.send(U, Y)
    for tail in ("theta", "diagnostics", "export", "history", "history?format=csv", "trace", "snapshot"):
        calls = [partial(rest, "GET", f"/v1/sessions/{name}/{tail}") for name in ("usual", "tenfold")]
        yield pair_row(f"`GET …/{tail}` after 40,000 and 400,000 samples", *best_seconds(*calls))
    for tail, keys in (("forecast", "u"), ("samples", "uy")):
        bodies = [{key: {"u": U, "y": Y}[key][:count].tolist() for key in keys} for count in (1000, 10_000)]
        calls = [partial(rest, "POST", f"/v1/sessions/usual/{tail}", msgspec.json.encode(body)) for body in bodies]
        yield pair_row(f"`POST …/{tail}` of 1,000 and 10,000 rows", *best_seconds(*calls))


def fleet_timings(count: int) -> dict[str, float]:
    """Seconds for what depends on the number of sessions."""
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server, Client(server.url) as client:
        rest, names = Rest(server.url), []
        seconds = {"Creating": timed(lambda: names.extend(create_cars(server.url, count)))}
        with client.fleet(names) as fleet:
            for name in names:
                fleet.send(name, U[:300], Y[:300])
        seconds["Listing"] = timed(lambda: rest("GET", "/v1/sessions?limit=10000"))
        seconds["One parameter of"] = timed(lambda: rest("GET", "/v1/parameters/mass"))
        server.kill()
        seconds["Ready after kill -9 with"] = timed(server.start)
        seconds["Replaying 300 samples of each of"] = timed(lambda: client.parameter("mass"))
        seconds["SIGTERM with"] = timed(server.stop)
        seconds["Ready after SIGTERM with"] = timed(server.start)
        return seconds


def measure() -> Iterator[Row]:
    for work, arguments in (
        ("`thetahat --help`", ["-m", "thetahat.clients.cli", "--help"]),
        ("Importing `Client`", ["-c", "from thetahat.clients import Client"]),
    ):
        run = partial(
            subprocess.run, [sys.executable, *arguments], capture_output=True, check=True, env=clean_environment()
        )
        (seconds,) = best_seconds(run, rounds=3)
        yield Row(work, f"{seconds:.2f} s", "", "0.3 s", seconds < 0.3)
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server, Client(server.url) as client:
        server.stop()
        seconds = timed(server.start)
        yield Row("Start to ready", f"{seconds:.1f} s", "", "3 s", seconds < 3)
        yield from call_rows(server.url, client)
    usual, tenfold = fleet_timings(100), fleet_timings(1000)
    for work, seconds in tenfold.items():
        row = pair_row(f"{work} 100 and 1,000 sessions", usual[work], seconds)
        yield row._replace(target="5 s", met=seconds < 5) if work.startswith("Ready") else row
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder)
        server.variables = {"THETAHAT_CACHE_DIR": f"{folder}/cache"}
        seconds = timed(server.start)
        server.kill()
        yield Row("Start to ready the first time, compiling", f"{seconds:.0f} s", "", "60 s", seconds < 60)

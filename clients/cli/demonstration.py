"""Runs the demo: its server, its cars' streams, and the view in the terminal."""

import math
import os
import sys
import tempfile
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from rich.console import Group

from thetahat.clients import Client, wording
from thetahat.clients.cli import terminal
from thetahat.clients.cli.interruption import stop_on_signal
from thetahat.clients.demo import car
from thetahat.clients.demo.fleet import STORY_SECONDS, Vehicle, demo_fleet

#: Simulated seconds to a real one. A short demo runs faster, so that its story is told.
SPEED, TOP_SPEED = 40, 200
TICK_SECONDS = 0.1
SERVER_WAIT_SECONDS = 300


def demonstrate(seconds: float | None, url: str | None, browser: bool) -> None:
    with ExitStack() as stack:
        url = url or stack.enter_context(_own_server())
        client = stack.enter_context(Client(url))
        _wait_for(client)
        fleet = demo_fleet()
        streams = [
            stack.enter_context(client.stream(vehicle.session, vehicle.spec, estimate_every=0)) for vehicle in fleet
        ]
        if browser and sys.stdin.isatty() and sys.stdout.isatty() and _has_display():
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

        speed = min(max(SPEED, STORY_SECONDS / (seconds or math.inf)), TOP_SPEED)
        with stop_on_signal() as stop, terminal.live_view() as view:
            start, driven, over = time.monotonic(), 0, False
            while not over:
                over = stop.wait(TICK_SECONDS) or (seconds is not None and time.monotonic() - start >= seconds)
                elapsed = min(time.monotonic() - start, math.inf if seconds is None else seconds)
                if due := min(int(elapsed * speed) - driven, TOP_SPEED):
                    driven += due
                    for vehicle, stream in zip(fleet, streams, strict=True):
                        t, force, measured = np.concatenate([vehicle.next_second() for _ in range(due)], axis=1)
                        stream.send(force[:, None], measured[:, None], t=t)
                if over:
                    for stream in streams:
                        stream.flush()
                if over or view.due:
                    view.show(_frame(client, fleet, url, speed))


@contextmanager
def _own_server() -> Iterator[str]:
    from thetahat.kernels import compile_kernels
    from thetahat.service.server import running
    from thetahat.service.settings import Settings

    with terminal.errors.status("Loading the kernels"):
        compile_kernels(terminal.notice)
    with tempfile.TemporaryDirectory(prefix="thetahat-demo-") as folder:
        # Built without the environment, whose settings are meant for the user's real server.
        settings = Settings.model_construct(port=0, data_dir=Path(folder))
        with running(settings) as url:
            yield url


def _wait_for(client: Client) -> None:
    deadline = time.monotonic() + SERVER_WAIT_SECONDS
    if not client.ready():
        terminal.notice(f"Waiting for the server at {client.url}")
    while not client.ready() and time.monotonic() < deadline:
        time.sleep(0.5)


def _has_display() -> bool:
    """Without one, a text browser would take over the terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def _frame(client: Client, fleet: list[Vehicle], url: str, speed: float) -> Group:
    lead = fleet[0]
    estimates = [client.theta(vehicle.session) for vehicle in fleet]
    fits = [client.diagnostics(vehicle.session)["fit"] for vehicle in fleet]
    parameters = []
    for name, parameter in estimates[0]["parameters"].items():
        _, value, std, unit, verdict, _ = wording.parameter_row(name, parameter)
        parameters.append([name, value, std, f"{lead.truth[name]:g}", unit, verdict])
    sessions = [
        [vehicle.session, f"{estimate['samples']:,}", wording.figure(fit["rmse"]), wording.VERDICTS[estimate["status"]]]
        for vehicle, estimate, fit in zip(fleet, estimates, fits, strict=True)
    ]
    minutes, seconds = divmod(round(lead.car.samples * car.DT), 60)
    return Group(
        terminal.text(f"Dashboard: {url}/", "bold"),
        "",
        terminal.text(f"{lead.session}, {minutes}:{seconds:02} into its drive at {speed:.0f}× real time", "bold"),
        terminal.text(lead.scene.caption),
        terminal.table(("parameter", "estimate", "± std", "truth", "unit", "verdict"), parameters, (1, 2, 3)),
        terminal.text(estimates[0]["reason"], "dim"),
        "",
        terminal.table(("session", "samples", "error in m/s", "verdict"), sessions, (1, 2)),
        terminal.text(f"The error is that of each prediction; the speed sensor's own noise is {car.NOISE} m/s.", "dim"),
    )

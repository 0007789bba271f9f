"""Runs the demo: its server, its cars' streams, and the view in the terminal."""

import math
import os
import sys
import tempfile
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
from rich.console import Group

from thetahat.clients import Client, ServiceError, Stream, wording
from thetahat.clients.cli import terminal
from thetahat.clients.cli.interruption import stop_on_signal
from thetahat.clients.demo import car
from thetahat.clients.demo.fleet import STORY_SECONDS, Vehicle, demo_fleet
from thetahat.clients.feeds.destination import is_being_fed

#: Simulated seconds to a real one. A short demo runs faster, so that its story is told.
SPEED, TOP_SPEED = 40, 200
TICK_SECONDS = 0.1
SERVER_WAIT_SECONDS = 300
PARTING_SECONDS = 60
NOT_EXCITED = (
    '"Not excited" is no fault: at one steady speed the data cannot confirm a value. It is kept, and is judged\n'
    "again when the speed changes."
)


def demonstrate(seconds: float | None, url: str | None, browser: bool) -> None:
    with ExitStack() as stack:
        url = url or stack.enter_context(_own_server())
        client = stack.enter_context(Client(url))
        _wait_for(client)
        fleet = demo_fleet()
        streams = {vehicle.session: _stream(client, vehicle) for vehicle in fleet}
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
                    for vehicle in fleet:
                        _drive(client, vehicle, streams, due)
                if over or view.due:
                    _show(view, client, fleet, streams if over else {}, speed)
        for stream in streams.values():
            with suppress(ServiceError, TimeoutError):
                stream.close(0)


def _stream(client: Client, vehicle: Vehicle) -> Stream:
    return client.stream(vehicle.session, vehicle.spec, estimate_every=0)


def _drive(client: Client, vehicle: Vehicle, streams: dict[str, Stream], seconds: int) -> None:
    """A car whose session was deleted, or taken over by an upload, gets it back as soon as it is free."""
    t, force, measured = np.concatenate([vehicle.next_second() for _ in range(seconds)], axis=1)
    try:
        if vehicle.session not in streams and not is_being_fed(client, vehicle.session):
            streams[vehicle.session] = _stream(client, vehicle)
        if vehicle.session in streams:
            streams[vehicle.session].send(force[:, None], measured[:, None], t=t)
    except ServiceError:
        if stream := streams.pop(vehicle.session, None):
            with suppress(ServiceError, TimeoutError):
                stream.close(0)


def _show(view: terminal.View, client: Client, fleet: list[Vehicle], ending: dict[str, Stream], speed: float) -> None:
    try:
        for stream in ending.values():
            stream.flush(PARTING_SECONDS)
        view.show(_frame(client, fleet, client.url, speed))
    except (ServiceError, TimeoutError) as error:
        view.show(terminal.text(f"{error}. The cars drive on.", "bold red"))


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
    diagnostics = [client.diagnostics(vehicle.session) for vehicle in fleet]
    fits = [each["fit"] for each in diagnostics]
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
        *map(terminal.text, wording.flaw_lines(diagnostics[0])),
        "",
        terminal.table(("session", "samples", "error in m/s", "verdict"), sessions, (1, 2)),
        terminal.text(f"The error is that of each prediction; the speed sensor's own noise is {car.NOISE} m/s.", "dim"),
        terminal.text(NOT_EXCITED, "dim"),
    )

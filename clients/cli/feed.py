from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from thetahat.clients.cli import options


def feed(
    sources: options.Sources,
    session: Annotated[
        str | None,
        Option(metavar="ID", help="Created if it is new. With a wildcard topic: a prefix, or a pattern with {}."),
    ] = None,
    url: options.Url = None,
    spec: options.SpecFile = None,
    model: options.Model = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    learn_when: options.LearnWhen = None,
    settings: options.Settings = None,
    without: options.Without = None,
    speed: Annotated[float, Option(min=0, metavar="X", help="Replay at X times real time; 0 is flat out.")] = 0,
    follow: Annotated[bool, Option("--follow", help="Keep reading a file that is still being written.")] = False,
    again: Annotated[bool, Option("--again", help="Learn a file even if the session has had it.")] = False,
    spool: Annotated[
        Path | None, Option(metavar="DIR", envvar="THETAHAT_SPOOL", help="Where a bus or topic waits for the server.")
    ] = None,
    spool_limit: Annotated[float, Option(min=0.001, max=1e9, metavar="MB", help="How much may wait there.")] = 1000,
    dt: options.Dt = None,
    stale: options.Stale = None,
    merge: options.Merge = False,
    dbc: options.Dbc = None,
    ignore: options.Ignore = None,
    time: options.Time = None,
    time_unit: options.TimeUnit = None,
    dates: options.Dates = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8-sig",
) -> None:
    """Stream a file, a pipe, a CAN bus or an MQTT topic into a session."""
    from thetahat.clients import Client
    from thetahat.clients.cli import terminal
    from thetahat.clients.cli.interruption import stop_on_signal
    from thetahat.clients.feeds import feeding
    from thetahat.clients.feeds.destination import Destination
    from thetahat.clients.reading.formats import is_can_bus, is_mqtt
    from thetahat.clients.reading.request import Request
    from thetahat.clients.reading.source import ReadOptions

    source, beside = options.recording(sources, merge)
    reading = ReadOptions(time, time_unit, dates, decimal, encoding, dbc, follow, ignore or (), beside=beside)
    choices = (learn_when, dt, stale, settings or (), without or ())
    request = Request(inputs or (), outputs or (), spec, model, *choices, again=again).for_files([source], reading)
    with Client(url) as client:
        with stop_on_signal() as stop, terminal.progress_bar("Feeding") as progress:
            destination = Destination(client, request, terminal.notice, progress, stop, int(spool_limit * 1e6))
            account = feeding.feed(source, session, reading, destination, speed, spool)
        terminal.show(*map(terminal.text, account.lines()))
        if not stop.is_set() and session:
            diagnostics = client.diagnostics(session)
            terminal.show("", terminal.estimate_view(client.theta(session), diagnostics))
        elif not (follow or source == "-" or is_mqtt(source) or is_can_bus(source, reading)):
            terminal.notice("Interrupted. The same command will resume.")
            raise Exit(130)

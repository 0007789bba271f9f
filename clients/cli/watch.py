import math
import time
from collections import deque
from typing import Annotated

from typer import Argument, Option

from thetahat.clients.cli import options

EVENTS = 5


def watch(
    session: Annotated[str | None, Argument(metavar="[ID]", help="Leave it out to watch them all.")] = None,
    seconds: Annotated[
        float | None, Option(min=0, metavar="N", help="End after this long. [default: at Ctrl-C]")
    ] = None,
    url: options.Url = None,
) -> None:
    """Follow a session's estimate, or all sessions, live."""
    from rich.console import Group

    from thetahat.clients import Client, ServiceError
    from thetahat.clients.cli import terminal
    from thetahat.clients.cli.interruption import stop_on_signal

    events: deque[dict] = deque(maxlen=EVENTS)

    def frame(client: Client) -> Group:
        if session is None:
            page = client.sessions(limit=max(terminal.console().height - 3, 5))
            more = "There are more; `thetahat sessions` lists them all." if page["next"] else ""
            return Group(terminal.sessions_table(page["sessions"]), more)
        diagnostics = client.diagnostics(session)
        events.extend(client.events(session, since=events[-1]["index"] + 1 if events else 0)["events"])
        notes = [direction["message"] for direction in diagnostics["excitation"]["weak_directions"]]
        notes += [f"at sample {event['sample']:,}: {event['message']}" for event in events]
        view = terminal.estimate_view(client.theta(session), diagnostics)
        return Group(view, *(terminal.text(note, "dim") for note in notes))

    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    with Client(url) as client, stop_on_signal() as stop, terminal.live_view() as view:
        view.show(last := frame(client))
        while not stop.wait(0.05) and time.monotonic() < deadline:
            if view.due:
                try:
                    view.show(last := frame(client))
                except ServiceError as error:
                    if not error.passing:
                        raise
                    view.show(Group(terminal.text(f"{error}. This is how it last stood:", "bold red"), last))

"""Tables, progress and notices. Whatever comes from a file or a server is shown as text, never as markup."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from rich import progress
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from thetahat.clients import wording
from thetahat.clients.cli.errors import printable

STYLES = {"trusted": "green", "still learning": "cyan", "not excited": "yellow", "invalid": "red"}
SHOWN_PARAMETERS = 24
#: Piped output is not wrapped to a terminal that isn't there.
PIPE_WIDTH = 1000

errors = Console(stderr=True, soft_wrap=True)


def console() -> Console:
    return Console(width=None if sys.stdout.isatty() else PIPE_WIDTH)


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def show(*parts: RenderableType) -> None:
    output = console()
    with output.capture() as captured:
        output.print(Group(*parts))
    print(re.sub(r"(?m) +$", "", captured.get()), end="", flush=True)


def show_json(body: Any) -> None:
    print(json.dumps(body, indent=2))


def notice(message: str) -> None:
    errors.print(text(message))


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], numbers: Sequence[int] = ()) -> Table:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for place, heading in enumerate(headings):
        grid.add_column(text(heading), justify="right" if place in numbers else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(text(cell, STYLES.get(cell, "")) for cell in row))
    return grid


def estimate_view(estimate: dict[str, Any], diagnostics: dict[str, Any], every: bool = False) -> Group:
    """A network's many weights mean nothing one by one, and are left out unless `every` parameter is asked for."""
    parts: list[RenderableType] = [
        text(wording.verdict(estimate), "bold " + STYLES[wording.VERDICTS[estimate["status"]]])
    ]
    rows = wording.parameter_rows(estimate)
    weights = sum(bool(re.fullmatch(r"\w+\[[\d,]+\]", row[0])) for row in rows)
    if every or (len(rows) <= SHOWN_PARAMETERS and 2 * weights <= len(rows)):
        parts += ["", table(wording.PARAMETER_HEADINGS, rows, numbers=(1, 2)), ""]
    else:
        parts.append(text(f"{len(rows)} parameters, which `fit --json` and `theta` list", "dim"))
    lines = wording.derived_lines(estimate) + wording.fit_lines(diagnostics["fit"], diagnostics["counts"])
    return Group(*parts, *(text(line, "yellow") for line in wording.flaw_lines(diagnostics)), *map(text, lines))


def sessions_table(listings: Sequence[dict[str, Any]]) -> Table:
    rows = []
    for listing in listings:
        summary = listing["summary"] or {}
        notes = [name for name, raised in listing["alerts"].items() if raised] + ["paused"] * listing["paused"]
        notes += [
            f"{name} unknown" for name, one in listing.get("alert_states", {}).items() if one["state"] == "unknown"
        ]
        if (replay := listing.get("replay")) and replay["state"] != "done":
            share = f" {replay['done'] / replay['total']:.0%}" if replay["state"] == "replaying" else ""
            notes.append(f"{replay['state']} {replay['source']}{share}")
        verdict = "failed" if listing["failure"] else wording.VERDICTS.get(summary.get("status", ""), "")
        rate, error = wording.figure(listing["rate"]), wording.figure(summary.get("rmse"))
        seen = wording.ago(listing["last_seen"] and time.time() - listing["last_seen"])
        rows.append(
            [listing["id"], listing["model"], f"{listing['samples']:,}", rate, seen, error, verdict, ", ".join(notes)]
        )
    return table(("session", "model", "samples", "Hz", "last seen", "error", "verdict", ""), rows, (2, 3, 4, 5))


class View:
    """Redrawn in place on a terminal. Elsewhere each frame is printed, and less often."""

    def __init__(self, live: Live | None) -> None:
        self._live = live
        self._next = 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def show(self, frame: RenderableType) -> None:
        self._next = time.monotonic() + (0.25 if self._live else 2)
        if self._live:
            self._live.update(frame, refresh=True)
        else:
            show(frame, "")


@contextmanager
def live_view() -> Iterator[View]:
    with Live(console=console(), auto_refresh=False) if sys.stdout.isatty() else nullcontext() as live:
        yield View(live)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, float | None], None]]:
    """Gives a function to call with the number of samples so far, and the share of the whole if that is known."""
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[samples]:,} samples"),
        progress.TimeElapsedColumn(),
    )
    if not errors.is_terminal:
        yield lambda samples, share: None
        return
    with progress.Progress(*columns, console=errors, transient=True, refresh_per_second=5) as bar:
        task = bar.add_task(printable(label), total=None, samples=0)
        yield lambda samples, share: bar.update(task, samples=samples, completed=share, total=share and 1.0)

"""Which of the samples that a session was sent its model does not hold: it was paused, reset or rolled back."""

import math
from typing import Any

from thetahat.clients import Client

#: The sample numbers from a first to before a last.
Stretch = tuple[float, float]


def forgotten_stretches(client: Client, session: str) -> list[Stretch]:
    """As far as the session's events tell. They do not overlap, and are in order."""
    events = client.events(session)["events"]
    rolled_back = any("checkpoint" in event for event in events)
    listed = client.checkpoints(session)["checkpoints"] if rolled_back else []
    return _merged(_after(events, {checkpoint["id"]: checkpoint["samples"] for checkpoint in listed}))


def _after(events: list[dict[str, Any]], checkpoints: dict[int, int]) -> list[Stretch]:
    paused: list[Stretch] = []
    # What was missing after each reset or rollback. A rollback may undo an earlier one.
    undone: list[tuple[int, list[Stretch]]] = [(-1, [])]
    for event in events:
        now = event["sample"]
        if event["kind"] == "paused":
            paused.append((now, math.inf))
        elif event["kind"] == "resumed":
            paused = [(start, min(end, now)) for start, end in paused]
        elif event["kind"] == "reset" and event.get("checkpoint") in checkpoints:
            then = checkpoints[event["checkpoint"]]
            before = next(missing for sample, missing in reversed(undone) if sample < then)
            undone.append((now, [*before, (then, now)]))
        elif event["kind"] == "reset" and "checkpoint" not in event and event["subject"] is None:
            undone.append((now, [(0, now)]))
    return paused + undone[-1][1]


def _merged(stretches: list[Stretch]) -> list[Stretch]:
    merged: list[Stretch] = []
    for start, end in sorted(stretches):
        if merged and start <= merged[-1][1]:
            start, earlier_end = merged.pop()
            end = max(end, earlier_end)
        merged.append((start, end))
    return merged

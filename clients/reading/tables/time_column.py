"""Chooses which of a table's columns is its time, by their names and by how their first rows run."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from thetahat.clients.reading import names
from thetahat.clients.reading.source import CALENDAR_TIME, Floats, Signal
from thetahat.clients.reading.tables.clock import holds_moments, is_time_key, time_candidates
from thetahat.clients.reading.tables.numbers import is_blank

if TYPE_CHECKING:
    from thetahat.clients.reading.tables.table import Table

_REPEAT = re.compile(r"( \(\d+\)|\.\d+)$")
_LAP = re.compile(r"(?<!e)lap|sector|split|stint|runde|step")


def time_column(table: "Table") -> str | None:
    candidates = time_candidates([Signal(column, table.unit(column)) for column in table.first_rows], table.reading)
    if table.reading.time is not None:
        return candidates[0].name if candidates else None
    found = _running_forward(table, candidates)
    if found is None or not np.ptp(table.head_times(found)):
        found = _in_any_order(table, candidates) or found
    found = found or _rising_duration(table)
    return found and _finest(table, found, candidates)


def own_clocks(table: "Table") -> dict[str, list[str]]:
    """The columns that belong to each, if the time column comes again with other values. Otherwise nothing."""
    columns, first = list(table.first_rows), table.time_column
    if first is None or table.reading.time is not None:
        return {}
    clocks = [column for column in columns if _REPEAT.sub("", column) == _REPEAT.sub("", first)]
    if len(clocks) < 2:
        return {}
    times = {clock: table.new_clock(clock).read(table.first_rows) for clock in clocks}
    steps = np.diff(table.head_times(first))
    # A tester that asks for its signals in turn stamps them a moment apart.
    moment = np.median(steps) / 10 if len(steps) else 0
    if all(np.allclose(own, times[first], rtol=0, atol=moment, equal_nan=True) for own in times.values()):
        return {}
    groups: dict[str, list[str]] = {clock: [] for clock in clocks}
    columns = columns[::-1] if columns[-1] in clocks else columns
    owner = next(column for column in columns if column in clocks)
    for column in columns:
        owner = column if column in clocks else owner
        groups[owner].append(column)
    return groups


def _finest(table: "Table", found: str, candidates: Sequence[Signal]) -> str:
    """A date in whole seconds gives way to a stopwatch that keeps pace with it, and tells more."""
    coarse = table.new_clock(found).read(table.first_rows)
    known = np.isfinite(coarse)
    if not (np.diff(coarse[known]) > 0).any() or (coarse[known] % 1).any():
        return found
    tick = 1 if (coarse[known] % 60).any() else 60
    for candidate in sorted(candidates, key=lambda candidate: bool(_LAP.search(names.key(candidate.name)))):
        try:
            times = table.new_clock(candidate.name).read(table.first_rows)
        except ValueError:
            continue
        both = known & np.isfinite(times)
        if both.sum() < max(0.8 * known.sum(), 3):
            continue
        fine, steps = np.diff(times[both]), np.diff(coarse[both])
        agree = np.abs(fine - steps) <= tick
        if agree.mean() < 0.95 or abs(np.sum((fine - steps)[agree])) > tick + 0.05 * np.sum(steps[agree]):
            continue
        unevenness = [np.abs(np.diff(own[agree])).sum() for own in (fine, steps)]
        if np.count_nonzero(fine > 0) > 1.05 * np.count_nonzero(steps > 0) or 2 * unevenness[0] < unevenness[1]:
            return candidate.name
    return found


def _rising_duration(table: "Table") -> str | None:
    """Under any name, as pandas writes an index of them."""
    for column in filter(table.holds_durations, table.first_rows):
        forward, backward = directions(table.head_times(column))
        if forward > 10 * backward + 1:
            return column
    return None


def _in_any_order(table: "Table", candidates: Sequence[Signal]) -> str | None:
    """A column that is a time beyond doubt, wherever it runs and, if it holds dates, whatever its name."""
    named = [candidate.name for candidate in candidates]
    for column in named + [column for column, cells in table.first_rows.items() if holds_moments(cells)]:
        times = table.head_times(column)
        forward, backward = directions(times)
        if 3 * (forward + backward) <= len(times) or (forward < 2 * backward and not table.can_sort(len(times))):
            continue
        if np.median(times) > CALENDAR_TIME or (is_time_key(column) and backward > 10 * forward):
            return column
        if is_time_key(column) and _is_shuffled_clock(table, column, times):
            return column
    return None


def _is_shuffled_clock(table: "Table", column: str, times: Floats) -> bool:
    """Bare numbers in no order may be a duration or a temperature, unless they sort into even steps."""
    if len(times) < 10 or len(np.unique(times)) * table.rows_per_sample < 0.9 * len(times):
        return False
    if not table.live:
        clock = table.new_clock(column)
        times = np.concatenate([clock.read(frame) for frame in table.frames(clock.columns, (), last_pass=False)])
        times = times[np.isfinite(times)]
    steps = np.diff(np.unique(times))
    if len(steps) > 1 and np.mean(np.abs(steps / np.median(steps) - 1) < 0.25) >= 0.9:
        return True
    if np.median(np.abs(np.diff(times))) > np.sum(steps) / 10 or "time" in names.key(column):
        table.unordered_time = table.unordered_time or column
    return False


def _running_forward(table: "Table", candidates: Sequence[Signal]) -> str | None:
    """The fullest of the columns that are named like a time and run forward."""
    best, most, doubt = None, 0.0, None
    ticks, resets = 0, 0
    for candidate in candidates:
        clock = table.new_clock(candidate.name)
        try:
            times = clock.read(table.first_rows)
        except ValueError as error:
            doubt = doubt or error
            continue
        known = times[np.isfinite(times)]
        forward, backward = directions(known)
        sure = is_time_key(candidate.name)
        unreadable = not known.size and not all(is_blank(str(cell)) for cell in table.first_rows[candidate.name])
        if sure and unreadable and not table.details.step:
            cell = table.first_rows[candidate.name].drop_nulls()[0]
            doubt = doubt or ValueError(
                f"{cell!r} in column {candidate.name!r} is not a time. Name the time column with --time, "
                "or give --time none."
            )
        # Another signal may rise too, so a number under a vaguer name must rise in most rows.
        vague = clock.numeric and not sure
        if (forward > max(10 * backward, (known.size - 1) / 2) if vague else forward >= 2 * backward) and known.size:
            fullness = known.size * (1 if sure or not clock.numeric else 0.5) * (1 if forward else 0.5)
            # A stopwatch for each lap may not have been reset yet, so its name counts too.
            fullness *= 0.25 if _LAP.search(names.key(candidate.name)) else 1
            steadier = resets and not backward and forward > ticks
            if fullness > (0.9 if steadier else 1.1) * most:
                best, most, ticks, resets = candidate.name, fullness, forward, backward
    if best is None and doubt:
        raise doubt
    return best


def directions(times: Floats) -> tuple[int, int]:
    """How many steps go forward, and how many backward."""
    steps = np.diff(times)
    return int((steps > 0).sum()), int((steps < 0).sum())

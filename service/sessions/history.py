"""θ̂ and its standard deviations over a session's life, by parameter name."""

import csv
import io
import struct
from datetime import UTC, datetime
from typing import Any, TypedDict

import numpy as np
from msgspec import Struct

from thetahat.service.protocol.rows import Rows
from thetahat.service.sessions.thinning import survives

_LEAD = struct.Struct("<4d")  # number, samples, time, t; then the values and the stds
THIN_EVERY = 32
MOST_KEPT_DENSELY = 4096  # parameters


class ParameterSeries(TypedDict):
    value: list[float | None]
    std: list[float | None]


class HistoryColumns(TypedDict):
    samples: list[int]
    time: list[float]
    t: list[float | None]
    parameters: dict[str, ParameterSeries]


class Stretch(Struct):
    """Points that share their parameter names. Those change when another model takes the lead."""

    names: list[str]
    points: bytearray

    def table(self) -> Rows:
        return np.frombuffer(bytes(self.points), "<f8").reshape(-1, 4 + 2 * len(self.names))


class ParameterHistory(Struct):
    stretches: list[Stretch] = []
    count: int = 0
    samples: int = 0

    @property
    def nbytes(self) -> int:
        return sum(len(stretch.points) for stretch in self.stretches)

    def add(self, samples: int, time: float, t: float, names: list[str], theta: Rows, std: Rows) -> None:
        if not self.stretches or self.stretches[-1].names != names:
            self.stretches.append(Stretch(names, bytearray()))
        self.stretches[-1].points += _LEAD.pack(self.count, samples, time, t) + theta.tobytes() + std.tobytes()
        self.samples = samples
        self.count += 1
        if len(names) > MOST_KEPT_DENSELY:
            self._thin(per_octave=1)
        elif self.count % THIN_EVERY == 0:
            self._thin(per_octave=max(4, min(32, 1024 // max(1, len(names)))))

    def _thin(self, per_octave: int) -> None:
        for stretch in self.stretches:
            table = stretch.table()
            kept = [survives(int(number), self.count - 1, per_octave) for number in table[:, 0].tolist()]
            stretch.points = bytearray(table[kept].tobytes())
        self.stretches = [stretch for stretch in self.stretches if stretch.points]

    def columns(self, since: int = 0, wanted: list[str] | None = None) -> HistoryColumns:
        """One list for each column. A parameter is NaN where the model of the time did not have it."""
        tables = [table[table[:, 1] >= since] for table in map(Stretch.table, self.stretches)]
        lead = np.concatenate([np.empty((0, 4)), *(table[:, :4] for table in tables)])
        parameters: dict[str, Rows] = {}
        start = 0
        for stretch, table in zip(self.stretches, tables, strict=True):
            for index, name in enumerate(stretch.names):
                if not wanted or name in wanted:
                    pair = parameters.setdefault(name, np.full((2, len(lead)), np.nan))
                    pair[:, start : start + len(table)] = table[:, 4 + index :: len(stretch.names)].T
            start += len(table)
        return {
            "samples": lead[:, 1].astype(int).tolist(),
            "time": lead[:, 2].tolist(),
            "t": lead[:, 3].tolist(),
            "parameters": {name: {"value": v.tolist(), "std": s.tolist()} for name, (v, s) in parameters.items()},
        }


def as_heading(name: str) -> str:
    """A spreadsheet would run a heading that starts like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def as_csv(columns: HistoryColumns) -> str:
    header = ["samples", "time", "t"]
    times = [datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds") for time in columns["time"]]
    series: list[list[Any]] = [columns["samples"], times, columns["t"]]
    for name, pair in columns["parameters"].items():
        heading = as_heading(name)
        header += [heading, f"{heading}_std"]
        series += [pair["value"], pair["std"]]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows([cell if cell == cell else "" for cell in row] for row in zip(*series, strict=True))
    return text.getvalue()

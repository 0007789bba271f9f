"""Finds a table's time column, and reads it as seconds."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import datetime

import numpy as np
import polars as pl

from thetahat.clients.reading import names
from thetahat.clients.reading.source import Floats, ReadOptions, Signal
from thetahat.clients.reading.tables.gps_time import DAY, GpsTime
from thetahat.clients.reading.tables.laps import Laps
from thetahat.clients.reading.tables.numbers import Numbers, is_blank, readings

#: Seconds in each unit, as a fraction, so that 50 ms is exactly what 0.05 s is.
TIME_UNITS = {
    "s": (1, 1),
    "ms": (1, 1e3),
    "us": (1, 1e6),
    "ns": (1, 1e9),
    "min": (60, 1),
    "h": (3600, 1),
    "d": (86400, 1),
}
_UNIT_SPELLINGS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "[uμ]s|[uμ]secs?|micros|microseconds?",
    "ns": "ns|nsecs?|nanos|nanoseconds?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
    "d": "d|days?",
}
_SURE_NAME = re.compile(
    r"t|ts|tout|[@%]?time(stamps?)?|datetime|seconds|secs?|millis|micros|elapsed(time)?|utc|epoch|zeit"
)
_LIKELY_NAME = re.compile(r"time|date|stamp|elapsed|zeit|datum|temps$|tiempo|время|时间")
_CLOCK = r"(?i)(?:T|\b)(\d{1,3}):(\d\d)(?::(\d\d))?(?:[.,:](\d+))?\s*(?:([ap])\.?m\b\.?)?"
_ZONE = r"(?i)@\s*(?:GMT|UTC|Z\b)?(?:([-+])(\d\d?):?(\d\d)?\b)?"
_DAYS = r"^\s*(-?\d+) days?,? *\+?"
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ])[\d:.]+(Z|[-+][\d:]+)?")
_DAY_OR_MONTH = re.compile(r"(\d\d?)([/-])(\d\d?)\2\d{2,4}")
ABSURD = 1e20


def time_unit(name: str, unit: str) -> str | None:
    """The unit of time that a column's unit or name gives, as in "Time (msec)", "TimeUS" or "millis"."""
    spelling = names.key(unit) or re.sub(r"^(timestamp|time|ts|t)", "", names.key(name))
    return next((unit for unit, forms in _UNIT_SPELLINGS.items() if re.fullmatch(forms, spelling)), None)


def surely_time(name: str) -> bool:
    stem, unit = names.split_unit(name)
    if re.fullmatch(r"time(stamp)?[mun]s", names.key(name)) or name == "X_Value":  # LabVIEW's
        return True
    # "T (°C)" is a temperature.
    return bool(_SURE_NAME.fullmatch(names.key(stem))) and not (names.is_unit(unit) and not time_unit(name, unit))


def is_time_key(key: str) -> bool:
    """Whether its last part is named as only a time is. A bare T may be a temperature."""
    return key != "T" and surely_time(key.rpartition(".")[2])


class Clock:
    """Reads the time column, in order: it remembers midnights and which of day and month comes first."""

    def __init__(
        self,
        signal: Signal,
        numbers: Numbers,
        reading: ReadOptions,
        date_column: str | None = None,
        duration: float | None = None,
    ) -> None:
        self.name = signal.name
        self.columns = [signal.name] if date_column is None else [signal.name, date_column]
        self.unit = reading.time_unit or time_unit(*signal)
        self.numeric: bool | None = None
        self._numbers = numbers
        self._day_first = {"day-first": True, "month-first": False, None: None}[reading.dates]
        self._last_time_of_day = math.nan
        self._wrapped = 0.0
        self._gps = GpsTime()
        self._laps = Laps(duration) if duration else None

    @property
    def seconds_assumed(self) -> bool:
        return bool(self.numeric and not self.unit and not self._gps.found)

    def read(self, frame: Mapping[str, pl.Series]) -> Floats:
        cells = frame[self.name]
        if cells.dtype == pl.Time:
            cells = cells.dt.to_string("%H:%M:%S%.6f")
        if cells.dtype.is_temporal():
            self.numeric = False
            return cells.dt.epoch("us").cast(pl.Float64).to_numpy() / 1e6
        if self.numeric is None:
            self.numeric = _holds_numbers(cells)
        if self.numeric or (self.numeric is None and cells.dtype != pl.String):
            times = self._scaled(self._numbers.read(cells)[0])
            return self._laps.joined(times) if self._laps else times
        cells = cells.cast(pl.String)
        if len(self.columns) == 2:
            cells = frame[self.columns[1]].cast(pl.String).str.replace(r"[T ]0?0:00[:.0]*$", "") + " " + cells
        return self._written(cells)

    def _scaled(self, values: Floats) -> Floats:
        if self.unit is None:
            self.unit = time_unit("", self._numbers.unit)
        if self.unit is None and (known := values[np.abs(values) < ABSURD][:100]).size:
            self.unit = self._unit_by_size(known)
        times, over = TIME_UNITS[self.unit or "s"]
        values = np.where(np.abs(values) < ABSURD, values, np.nan)
        if not self.unit:
            values = self._gps.seconds(values)
            return values if self._gps.found is False else self._unwrapped(values, DAY)
        return values if times == over else values * times / over

    def _unit_by_size(self, values: Floats) -> str:
        """Unix time shows its unit by its size. The empty string stands for seconds that are only assumed."""
        middle = np.median(values)
        in_days = 36526 < middle < 60000 or 730486 < middle < 754000  # since 2000, in a spreadsheet and in MATLAB
        if in_days and len(values) > 2 and 0 < np.ptp(values) / len(values) < 1e-3:
            raise ValueError(
                f"{values[0]} in column {self.name!r} may be seconds or a spreadsheet's days. "
                "Say which: --time-unit s or --time-unit d."
            )
        return next((unit for unit in ("ns", "us", "ms", "s") if 1e9 < middle / TIME_UNITS[unit][1] < 5e9), "")

    def _written(self, cells: pl.Series) -> Floats:
        if iso := _ISO.fullmatch(cells[0] or "") if len(cells) else None:
            form = f"%Y-%m-%d{iso[1]}%H:%M:%S%.f{'%#z' if iso[2] else ''}"
            moments = cells.str.to_datetime(form, time_unit="us", strict=False, cache=False)
            if not moments.null_count():
                return moments.dt.epoch("us").to_numpy() / 1e6
        return self._spelled(cells)

    def _spelled(self, cells: pl.Series) -> Floats:
        cells = cells.str.normalize("NFKC").str.replace(r"^\s*(\d{8})[T_ -]?(\d\d)(\d\d)(\d\d)", "$1 $2:$3:$4")
        days, cells = _floats(cells.str.extract(_DAYS)), cells.str.replace(_DAYS, "")
        first, second, third, fraction, half = cells.str.extract_groups(_CLOCK).struct.unnest()
        marked = cells.str.replace(_CLOCK, " @")
        sign, zone_hours, zone_minutes = marked.str.extract_groups(_ZONE).struct.unnest()
        dates = marked.str.replace(_ZONE, " ").str.strip_chars(" ,_-")
        dated = (dates != "").fill_null(False).to_numpy()

        hours, minutes, seconds = _floats(first), _floats(second), _floats(third)
        short = np.isnan(seconds) & ~np.isnan(hours) & ~dated
        if (short & fraction.is_null().to_numpy()).all() and short.size and self.unit not in ("s", "min"):
            raise ValueError(
                f"{cells[0]!r} in column {self.name!r} may be hours:minutes or minutes:seconds. "
                "Give the unit of its last part: --time-unit min or --time-unit s."
            )
        if half.is_not_null().any():
            afternoon = (half.str.to_lowercase() == "p").fill_null(False).to_numpy()
            hours = np.where(half.is_null().to_numpy(), hours, hours % 12 + 12 * afternoon)
        short &= self.unit != "min"
        whole = np.where(short, hours * 60 + minutes, hours * 3600 + minutes * 60 + np.nan_to_num(seconds))
        if np.isfinite(days).any():
            whole = np.where(dated, np.nan, whole) + DAY * np.nan_to_num(days)
        elif dated.any():
            spellings = dates.drop_nulls().unique(maintain_order=True).to_list()
            midnights = dates.replace_strict(spellings, self._midnights(spellings), return_dtype=pl.Float64)
            offset = np.nan_to_num(_floats(zone_hours) * 3600) + np.nan_to_num(_floats(zone_minutes) * 60)
            offset = np.where((sign == "-").fill_null(False).to_numpy(), -offset, offset)
            stamped = np.where(dated, midnights.to_numpy() + np.nan_to_num(whole) - offset, np.nan)
            # A few cells with stray words do not make a column of clock times a column of dates.
            whole = stamped if np.isfinite(stamped).any() else self._unwrapped(np.where(dated, np.nan, whole), DAY)
        else:
            whole = self._unwrapped(whole, 3600 if short.any() else DAY)
        micros = np.nan_to_num(_floats(fraction.str.pad_end(6, "0").str.slice(0, 6)))
        return (whole * 1e6 + micros) / 1e6

    def _unwrapped(self, times: Floats, period: float) -> Floats:
        known = np.flatnonzero(np.isfinite(times))
        if known.size:
            steps = np.diff(times[known], prepend=self._last_time_of_day)
            turns = np.cumsum((steps < -period / 2).astype(int) - (steps > period * 0.99))
            self._last_time_of_day = times[known[-1]]
            times[known] += self._wrapped + turns * period
            self._wrapped += turns[-1] * period
        return times

    def _midnights(self, dates: list[str]) -> list[float]:
        from dateutil import parser

        doubtful = [
            (date, int(m[1]), int(m[3])) for date in dates if (m := _DAY_OR_MONTH.search(date)) and not _iso(date)
        ]
        if self._day_first is None:
            self._day_first = next((first > 12 for _, first, second in doubtful if max(first, second) > 12), None)
        for date, first, second in doubtful:
            if self._day_first is None and first != second:
                raise ValueError(
                    f"the date {date!r} in column {self.columns[-1]!r} may begin with the day or with the month. "
                    "Say which: --dates day-first or --dates month-first."
                )

        def midnight(date: str) -> float:
            if len(re.findall(r"\d", date)) < 4 and not re.search(r"\d\D+\d", date):
                return math.nan
            day_first = not _iso(date) and (
                self._day_first if _DAY_OR_MONTH.search(date) else self._day_first is not False
            )
            try:
                day = parser.parse(
                    re.sub("[年月日]", " ", date), default=datetime(2000, 1, 1), dayfirst=day_first, ignoretz=True
                )
            except (ValueError, OverflowError):
                return math.nan
            return (day - datetime(1970, 1, 1)).total_seconds()

        return [midnight(date) for date in dates]


def _iso(date: str) -> bool:
    return bool(re.match(r"\D*\d{4}", date))


def _floats(cells: pl.Series) -> Floats:
    return cells.cast(pl.Float64, strict=False).to_numpy()


def _holds_numbers(cells: pl.Series) -> bool | None:
    filled = [cell for cell in cells.drop_nulls().head(50).cast(pl.String) if not is_blank(cell)]
    numbers = sum(bool(readings(cell)) and not re.fullmatch(r"20\d{12}(\.\d+)?", cell) for cell in filled)
    return 2 * numbers > len(filled) if filled else None


def holds_moments(cells: pl.Series) -> bool:
    """Whether it begins with an ISO date and time, which no other kind of signal does."""
    return any(_ISO.match(cell) for cell in cells.drop_nulls().head(1).cast(pl.String))


def holds_durations(cells: pl.Series) -> bool:
    return any(
        re.match(rf"{_DAYS}\d+:|\s*\d+:\d\d:\d\d[.,:\d]*\s*$", cell)
        for cell in cells.drop_nulls().head(1).cast(pl.String)
    )


def time_candidates(columns: Sequence[Signal], reading: ReadOptions) -> list[Signal]:
    """The columns that may hold the time, judging by their names and units, the likeliest first."""
    if reading.time == "none":
        return []
    if reading.time is not None:
        return [names.find(reading.time, columns)]
    sure = [column for column in columns if surely_time(column.name.rpartition(".")[2] or column.name)]
    likely = [column for column in columns if column not in sure and _LIKELY_NAME.search(names.key(column.name))]
    in_seconds = [column for column in columns if column not in sure + likely and time_unit("", column.unit) == "s"]
    return sorted(sure, key=lambda column: column.name == "T") + likely + in_seconds

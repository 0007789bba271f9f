"""Units of signals: converting to the one that a spec states, and refusing files that disagree where it states none."""

import math
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from thetahat.clients.reading import names
from thetahat.clients.reading.source import Signal

#: As many as fit into a cursor.
MOST_UNITS = 12
_GRAVITY, _POUND, _MILE = 9.80665, 0.45359237, 1609.344
# For each quantity: a unit's spellings, and its size in the first unit.
_SIZES: dict[str, dict[str, float]] = {
    "speed": {"m/s mps": 1, "km/h kmh kph kmph km/hr": 1 / 3.6, "mph mi/h": _MILE / 3600,
              "kn kt kts knots": 1852 / 3600, "cm/s": 0.01, "mm/s": 1e-3, "ft/s": 0.3048},
    "length": {"m": 1, "km": 1e3, "cm": 0.01, "mm": 1e-3, "mi miles": _MILE, "ft feet": 0.3048},
    "acceleration": {"m/s2 m/s/s mps2": 1, "g": _GRAVITY, "ft/s2": 0.3048},
    "angle": {"rad radians": 1, "deg ° degree degrees": math.pi / 180, "mrad": 1e-3},
    "rate of turn": {"rad/s radps": 1, "deg/s °/s degps dps": math.pi / 180, "rpm 1/min /min U/min": math.pi / 30},
    "temperature": {"K": 1, "degC °C C Cel": 1, "degF °F F": 5 / 9},
    "force": {"N": 1, "kN": 1e3, "daN": 10, "lbf": _POUND * _GRAVITY},
    "torque": {"Nm": 1, "kNm": 1e3, "lbft ftlb lbfft ftlbf ftlbs": _POUND * _GRAVITY * 0.3048},
    "mass": {"kg": 1, "lb lbs": _POUND},
    "power": {"W": 1, "kW": 1e3, "hp": 745.69987158227},
    "voltage": {"V volt volts": 1, "mV": 1e-3, "kV": 1e3},
    "current": {"A amp amps": 1, "mA": 1e-3, "kA": 1e3},
    "charge": {"Ah": 1, "mAh": 1e-3},
    "energy": {"J": 1, "kJ": 1e3, "Wh": 3600, "kWh": 3.6e6},
    "pressure": {"Pa": 1, "hPa mbar": 100, "kPa": 1e3, "bar": 1e5, "MPa": 1e6, "psi": _POUND * _GRAVITY / 0.0254**2},
    "time": {"s sec": 1, "ms": 1e-3, "min": 60, "h": 3600},
    "share": {"1": 1, "% pct percent": 0.01},
}  # fmt: skip
_ZEROS = {"degC": 273.15, "degF": 459.67 * 5 / 9}


class Unit(NamedTuple):
    name: str
    quantity: str
    size: float


def _key(spelling: str) -> str:
    return re.sub(r"[\s^*·.-]", "", names.plain(spelling)).replace("sec", "s")


_EXACT = {
    _key(spelling): Unit(spellings.split()[0], quantity, size)
    for quantity, sizes in _SIZES.items()
    for spellings, size in sizes.items()
    for spelling in spellings.split()
}
# Case is all that tells kN from knots. Where it is off, the later of the two above is meant.
_ANY_CASE = {spelling.casefold(): unit for spelling, unit in _EXACT.items()}


def known_unit(spelling: str) -> Unit | None:
    return _EXACT.get(_key(spelling)) or _ANY_CASE.get(_key(spelling).casefold())


class Conversion(NamedTuple):
    """From a signal's unit to the one that the spec states."""

    scale: float = 1.0
    offset: float = 0.0
    note: str = ""

    @classmethod
    def of(cls, signal: Signal, wanted: str) -> "Conversion":
        given, goal = known_unit(signal.unit), known_unit(wanted)
        if not _key(signal.unit) or _key(signal.unit) == _key(wanted) or (given and given == goal):
            return cls()
        if given and goal and given.quantity == goal.quantity:
            offset = (_ZEROS.get(given.name, 0) - _ZEROS.get(goal.name, 0)) / goal.size
            return cls(given.size / goal.size, offset, f"{signal.name!r} is converted from {signal.unit} to {wanted}")
        # A letter at the end of a name, as in wheel_F, need not be a unit at all.
        if given and goal and not re.search(r"[\s_][A-Za-z]$", signal.name):
            raise ValueError(
                f"{signal.name!r} is in {signal.unit}, but the spec needs {wanted}, which is no {given.quantity}. "
                "Choose another signal, or compute it with an expression, such as NAME=SIGNAL*0.01."
            )
        return cls(note=f"{signal.name!r} is said to be in {signal.unit}, and is taken to be in {wanted}")

    def applied_to(self, expression: str) -> str:
        if (self.scale, self.offset) == (1, 0):
            return expression
        return f"({expression} * {self.scale!r} + {self.offset!r})"


def agreed_units(earlier: Sequence[str], signals: Sequence[Signal | None]) -> list[str]:
    """The units known so far, for a model's outputs and inputs. None stands for one that is computed."""
    units = []
    for before, signal in zip_longest(earlier, signals[:MOST_UNITS]):
        known = signal and known_unit(signal.unit)
        unit = known.name if known else ""
        if signal and before and unit not in ("", before):
            raise ValueError(
                f"{signal.name!r} is in {unit}, but an earlier file had it in {before}. Convert it with an expression, "
                "such as --output speed=SPEED/3.6, or state its unit in the spec."
            )
        units.append(before or unit)
    return units if any(units) else []

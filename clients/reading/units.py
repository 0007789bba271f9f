"""Refuses a file that has a signal in another unit than an earlier file had it. Nothing is ever converted unasked."""

from collections.abc import Sequence
from itertools import zip_longest

from thetahat.clients.reading import names
from thetahat.clients.reading.source import Signal

#: As many as fit into a cursor.
MOST_UNITS = 12
# Units that a logger's settings swap, with their spellings. Of two others, the spelling may be all that differs.
_SPELLINGS = (
    "m/s mps, km/h kmh kph kmph, mph mi/h, m, km, mi miles, ft feet, m/s2 m/s^2 m/s/s mps2, g, rad, deg ° degrees, "
    "rad/s radps, deg/s °/s degps, rpm 1/min, degC °C C, degF °F F, K, N, kN, W, kW, hp, V, mV, A, mA, "
    "Pa, kPa, bar, psi"
)
_UNITS = {spelling.casefold(): unit.split()[0] for unit in _SPELLINGS.split(",") for spelling in unit.split()}


def agreed_units(earlier: Sequence[str], signals: Sequence[Signal | None]) -> list[str]:
    """The units known so far, for a model's outputs and inputs. None stands for one that is computed."""
    units = []
    for before, signal in zip_longest(earlier, signals[:MOST_UNITS]):
        unit = _UNITS.get(names.plain(signal.unit).casefold(), "") if signal else ""
        if signal and before and unit not in ("", before):
            raise ValueError(
                f"{signal.name!r} is in {unit}, but an earlier file had it in {before}. Convert it with an expression, "
                "such as --output speed=SPEED/3.6."
            )
        units.append(before or unit)
    return units if any(units) else []

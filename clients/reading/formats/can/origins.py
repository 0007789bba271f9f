"""Keeps each CAN signal to one bus, sender, receiver and identifier.

A gateway repeats frames on another bus, one identifier can mean two things on two buses, and in J1939 several units
send the same parameter group, or are sent it. A database may also give two messages one name. Mixed, their readings
would be a signal that nobody measured.
"""

from collections import defaultdict, deque
from typing import NamedTuple

RECENT_READINGS = 16
DISPUTED_READINGS = 20
# Another origin takes over after this long, and this many readings, without one from the first.
SILENT_SECONDS, SILENT_READINGS = 5.0, 50


class Origin(NamedTuple):
    """As the user names them. Only J1939 has senders and receivers, and an identifier counts only outside it."""

    bus: str
    sender: str = ""
    receiver: str = ""
    identifier: str = ""


class _Rival:
    def __init__(self) -> None:
        self.values: deque[float] = deque(maxlen=RECENT_READINGS)
        self.unanswered = self.disputes = 0


class Origins:
    """One signal's. The first to report it is followed. Within `doubt_seconds`, one that contradicts it is an error."""

    def __init__(self, name: str, doubt_seconds: float) -> None:
        self._name, self._doubt_seconds = name, doubt_seconds
        self._followed: Origin | None = None
        self._since = self._heard = 0.0
        self._values: deque[float] = deque(maxlen=RECENT_READINGS)
        self._rivals: dict[Origin, _Rival] = defaultdict(_Rival)

    def admits(self, origin: Origin, t: float, value: float) -> bool:
        if self._followed is None:
            self._followed, self._since = origin, t
        elif origin != self._followed:
            if origin.receiver and self._followed.receiver not in ("", origin.receiver):
                # Requests come only while they are needed, so one unit's silence says nothing of the other.
                if abs(t - self._since) < self._doubt_seconds:
                    raise self._dispute(self._followed, origin)
                return False
            rival = self._rivals[origin]
            rival.values.append(value)
            rival.unanswered += 1
            if rival.unanswered < SILENT_READINGS or abs(t - self._heard) < SILENT_SECONDS:
                return False
            self._followed, self._values = origin, rival.values
            self._rivals.clear()
        self._heard = t
        self._values.append(value)
        for other, rival in self._rivals.items():
            if rival.unanswered:
                apart = min(rival.values) > max(self._values) or max(rival.values) < min(self._values)
                rival.unanswered, rival.disputes = 0, (rival.disputes + 1) * apart
                if rival.disputes >= DISPUTED_READINGS and abs(t - self._since) < self._doubt_seconds:
                    raise self._dispute(origin, other)
        return True

    def _dispute(self, *origins: Origin) -> ValueError:
        kinds = ("receiver",) * all(origin.receiver for origin in origins) + ("bus", "sender", "identifier", "receiver")
        kind = next(kind for kind in kinds if getattr(origins[0], kind) != getattr(origins[1], kind))
        first, second = (getattr(origin, kind) for origin in origins)
        way = "for" if kind == "receiver" else "from"
        return ValueError(
            f"{self._name!r} has other values {way} {kind} {first} than {way} {kind} {second}. "
            f"Say which to leave out: --ignore {first} or --ignore {second}."
        )

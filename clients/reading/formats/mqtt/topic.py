"""A topic's messages as readings."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from thetahat.clients.reading import names
from thetahat.clients.reading.formats.mqtt.payloads import records_in
from thetahat.clients.reading.formats.mqtt.subscription import Address, Subscription
from thetahat.clients.reading.formats.mqtt.time_keys import time_keys
from thetahat.clients.reading.source import ReadOptions, Signal
from thetahat.clients.reading.tables.devices import names_a_device
from thetahat.clients.reading.tables.json_records import as_frame
from thetahat.clients.reading.tables.table import Frame, Table

POLL_SECONDS = 0.1
MAX_SHAPES = 1024


class Shape(NamedTuple):
    """Under which keys one kind of message has its time and the wanted signals."""

    time: str | None
    signals: tuple[str | None, ...]
    #: Its keys that name a device.
    devices: tuple[str, ...]


class MqttTopic(Table):
    """As a table it is what `listen` heard, for a look at the signals."""

    grows_columns = True

    def __init__(self, url: str, reading: ReadOptions, notice: Callable[[str], None]) -> None:
        self.address = Address.parse(url)
        super().__init__(str(self.address), reading)
        self._notice = notice
        self._heard: list[dict[str, Any]] = []
        self._wanted: Sequence[str] = ()
        self._shapes: dict[tuple[str, ...], Shape] = {}
        self._keys: set[str] = set()

    def listen(self, seconds: float) -> None:
        with closing(Subscription(self.address, "", self._notice)) as subscription:
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline and len(self._heard) < 100_000:
                deliveries = subscription.take(POLL_SECONDS)
                subscription.acknowledge(deliveries)
                for message, arrival, _ in deliveries:
                    for record in records_in(message.topic, message.payload, arrival):
                        self._heard.append(record if self._shape(record).time else {"time": arrival} | record)
        if not self._heard:
            raise ValueError(f"no JSON message came within {seconds:g} s.")

    def head(self) -> Frame:
        return as_frame(self._heard, None)

    def frames(self, columns: Sequence[str] | None, numeric: Collection[str], last_pass: bool) -> Iterator[Frame]:
        yield as_frame(self._heard, columns)

    def _shape(self, record: dict[str, Any]) -> Shape:
        keys = tuple(record)
        if keys not in self._shapes:
            if len(self._shapes) == MAX_SHAPES:
                self._shapes.clear()
            self._shapes[keys] = self._find_shape(record)
        return self._shapes[keys]

    def _find_shape(self, record: dict[str, Any]) -> Shape:
        signals = [Signal(key, names.split_unit(key)[1]) for key in record]
        first = not self._keys
        if len(self._keys) < 10_000:
            self._keys.update(record)

        def only(name: str) -> str | None:
            found = names.matches(name, signals)
            if len(found) > 1:
                self._notice(f"{name!r} fits several keys: {names.listed(found)}. Give the full name of one.")
            return found[0].name if len(found) == 1 else None

        if self.reading.time is None:
            keys = time_keys(record)
            clock = keys[0] if keys else None
            if len(keys) > 1 and first and self._wanted:
                self._notice(f"The time is taken from {clock!r}, not {keys[1]!r}. --time names another key.")
        else:
            clock = None if self.reading.time == "none" else only(self.reading.time)
        # A bare `id` is often the message's own.
        named = (key for key in record if key != "id" and names_a_device(key, isinstance(record[key], str)))
        return Shape(
            clock, tuple(map(only, self._wanted)), tuple(key for key in named if key not in self.reading.ignore)
        )

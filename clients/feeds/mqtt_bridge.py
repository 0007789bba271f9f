"""Reads a topic's messages as readings, and says whose session each belongs to."""

import hashlib
import math
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from thetahat.clients.feeds.relay import Intake
from thetahat.clients.reading import names
from thetahat.clients.reading.binding import Binding
from thetahat.clients.reading.comparison import Comparison
from thetahat.clients.reading.formats.mqtt.payloads import records_in
from thetahat.clients.reading.formats.mqtt.subscription import Delivery, Subscription
from thetahat.clients.reading.formats.mqtt.topic import POLL_SECONDS, MqttTopic, Shape
from thetahat.clients.reading.source import Batch, Floats, ReadOptions, Signal
from thetahat.clients.reading.tables.clock import Clock
from thetahat.clients.reading.tables.json_records import as_column
from thetahat.clients.reading.tables.numbers import MARKS, Numbers
from thetahat.clients.reading.units import Conversion
from thetahat.service.limits import SESSION_ID

#: Messages gather for this long, since a commit and a block cost about as much for one as for hundreds.
GATHER_SECONDS = 0.02
ABSENT_SECONDS = 10
#: No time in seconds is this large.
TICKS = 1e11


def has_wildcard(topic: str) -> bool:
    return "+" in topic or "#" in topic


def session_of(topic: str, pattern: str, template: str | None) -> str:
    """The vehicle is what the + levels match, or without any, what # matches."""
    if not has_wildcard(pattern):
        return template or ""
    levels, wanted = topic.split("/"), re.sub(r"^\$share/[^/]+/", "", pattern).split("/")
    matched = [level for level, wildcard in zip(levels, wanted, strict=False) if wildcard == "+"]
    vehicle = ":".join(matched or levels[len(wanted) - 1 :])
    template = template or "{}"
    session = template.replace("{}", vehicle) if "{}" in template else f"{template}-{vehicle}"
    if re.fullmatch(SESSION_ID, session):
        return session
    # The digest keeps two vehicles apart whose names differ only in what an id cannot hold.
    stem = re.sub(r"[^A-Za-z0-9_.:-]+", "_", session).lstrip("_.:-")[:100]
    return f"{stem or 'vehicle'}-{hashlib.sha256(session.encode()).hexdigest()[:8]}"


class Message(NamedTuple):
    shape: Shape
    record: dict[str, Any]
    arrival: float

    @property
    def clock(self) -> tuple[str | None, bool]:
        """A device may count from its boot until it learns the date, and then send Unix time in another unit."""
        stamp = self.record.get(self.shape.time or "")
        return self.shape.time, isinstance(stamp, int | float) and stamp > TICKS


class MqttBridge(MqttTopic):
    def __init__(self, url: str, reading: ReadOptions, notice: Callable[[str], None]) -> None:
        super().__init__(url, reading, notice)
        self._clocks: dict[tuple[str, str, bool], Clock] = {}
        self._needs_arrival: dict[str, bool] = {}
        self._first_devices: dict[tuple[str, str, tuple[str | None, ...]], Any] = {}

    def bridge(
        self, binding: Binding, template: str | None, needs_time: bool, intake: Intake, stop: threading.Event
    ) -> None:
        """A message is acknowledged only after the spool has committed it."""
        self._binding = binding
        self._wanted = [
            binding.in_units[name].name if name in binding.in_units else Comparison.of(name).signal
            for name in binding.names
        ]
        # A name such as wheels.0.speed asks for a list's items by their places.
        self._unbatch = not any(re.search(r"\.\d+\.", name) for name in self._wanted)
        self.clock = "each message's timestamp, if it has one"
        session = lru_cache(maxsize=1 << 16)(lambda topic: session_of(topic, self.address.topic, template))
        check_at = math.inf
        client_id, resumes = intake.spool.broker_session()
        with closing(Subscription(self.address, client_id, self._notice, resumes)) as subscription:
            intake.spool.note_subscription()
            self._notice(f"Subscribed to {self.address}")
            while not stop.wait(GATHER_SECONDS):
                if not intake.spool.has_room(POLL_SECONDS):
                    intake.put([])
                    continue
                deliveries = subscription.take(POLL_SECONDS)
                messages, digests = self._new_messages(deliveries, intake, session)
                batches = [
                    (owner, batch)
                    for owner, own in messages.items()
                    for batch in self._session_batches(owner, own, needs_time)
                ]
                intake.put(batches, digests)
                subscription.acknowledge(deliveries)
                if deliveries and check_at == math.inf:
                    check_at = time.monotonic() + ABSENT_SECONDS
                if time.monotonic() > check_at:
                    check_at = math.nan
                    self._point_out_absent()
            self.tally.refuse("QoS 0, and came while the spool was full", subscription.dropped)

    def _new_messages(
        self, deliveries: Sequence[Delivery], intake: Intake, session: Callable[[str], str]
    ) -> tuple[dict[str, list[Message]], list[bytes]]:
        digests = [
            hashlib.blake2b(message.topic.encode() + b"\0" + message.payload, digest_size=12).digest()
            for message, _, _ in deliveries
        ]
        seen, new = intake.spool.known(digests), []
        messages: dict[str, list[Message]] = defaultdict(list)
        for (message, arrival, _), digest in zip(deliveries, digests, strict=True):
            if digest in seen:
                self.tally.refuse("delivered before")
                continue
            records = records_in(message.topic, message.payload, arrival, self._unbatch)
            shaped = [Message(self._shape(record), record, arrival) for record in records]
            useful = [item for item in shaped if any(item.shape.signals)]
            if not useful:
                self.tally.refuse("none of the wanted signals" if records else "not a JSON object")
            elif useful[0].shape.time is None and message.retain:
                self.tally.refuse("retained, and of unknown age")
            else:
                self.tally.refuse("none of the wanted signals", len(shaped) - len(useful))
                messages[session(message.topic)] += useful
                if useful[0].shape.time is not None:
                    seen.add(digest)
                    new.append(digest)
        return messages, new

    def _session_batches(self, session: str, messages: list[Message], needs_time: bool) -> Iterator[Batch]:
        # Messages that each bring a part of a sample cannot be counted as samples.
        by_arrival = self._needs_arrival.setdefault(session, needs_time or not all(messages[0].shape.signals))
        for (key, ticks), group in groupby(messages, lambda message: message.clock):
            run = list(group)
            self._point_out_devices(session, run)
            columns = [self._column(place, run) for place in range(len(self._wanted))]
            t: Floats | None
            if key is not None:
                t = self._times(session, key, ticks, [item.record[key] for item in run])
            else:
                t = np.array([item.arrival for item in run]) if by_arrival else None
            batch = Batch(t, columns) if t is None else Batch(t, columns).take(np.isfinite(t))
            self.tally.read += len(run)
            self.tally.skip("no readable time", len(run) - batch.size)
            if batch.size:
                yield batch

    def _point_out_devices(self, session: str, run: list[Message]) -> None:
        """A device may be replaced, so its successor's readings are not held back."""
        for shape, record, _ in run:
            for key in shape.devices:
                first = self._first_devices.setdefault((session, key, shape.signals), record[key])
                if record[key] != first and f"{session} {key}" not in self.tally.notes:
                    note = f"{session} is fed by several devices: {key!r} was {first!r}, and is now {record[key]!r}."
                    self.tally.notes[f"{session} {key}"] = note
                    self._notice(f"{note} Their readings are mixed, unless each has a topic of its own.")

    def _column(self, place: int, run: list[Message]) -> Floats:
        name, keys = self._binding.names[place], [item.shape.signals[place] or "" for item in run]
        cells = [item.record.get(key) for item, key in zip(run, keys, strict=True)]
        if Comparison.of(name).text is None and all(type(cell) is float or cell is None for cell in cells):
            values = np.array(cells, dtype=float)
        else:
            values = self.read_cells(Numbers(name, MARKS[self.reading.decimal or "point"]), as_column(cells), name)
        if name in self._binding.in_units:
            for key in filter(None, set(keys)):
                values = np.where(np.equal(keys, key), self._converted(values, key, name), values)
        return values

    def _converted(self, values: Floats, key: str, name: str) -> Floats:
        """A key's unit is the one in its name, as in speed_kmh."""
        try:
            conversion = Conversion.of(Signal(key, names.split_unit(key)[1]), self._binding.in_units[name].unit)
        except ValueError as error:
            # One vehicle must not stop the others.
            conversion = Conversion(math.nan, note=str(error))
        if conversion.note and key not in self.tally.notes:
            self.tally.notes[key] = conversion.note
            self._notice(conversion.note)
        return values * conversion.scale + conversion.offset

    def _times(self, session: str, key: str, ticks: bool, stamps: list[Any]) -> Floats:
        owner = session, key, ticks
        if owner not in self._clocks:
            self._clocks[owner] = Clock(Signal(key, names.split_unit(key)[1]), Numbers(key, "."), self.reading)
        try:
            t = self._clocks[owner].read({key: as_column(stamps)})
        except ValueError:
            # At the start this means that an option is missing. Later on, one vehicle must not stop the others.
            if not self.tally.used:
                raise
            t = np.full(len(stamps), np.nan)
        if not np.isfinite(t).any():
            del self._clocks[owner]
        return t

    def _point_out_absent(self) -> None:
        signals = [Signal(key) for key in self._keys]
        for name in self._wanted:
            if not names.matches(name, signals):
                self._notice(
                    f"No message has had {name!r} yet. The nearest are: {names.listed(names.nearest(name, signals))}."
                )

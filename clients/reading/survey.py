"""A source's signals, with their units, rates and ranges."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel

from thetahat.clients.reading.accounts import Account
from thetahat.clients.reading.formats import blamed_on, extra, is_mqtt, open_source
from thetahat.clients.reading.rounding import significant
from thetahat.clients.reading.source import Batch, Floats, ReadOptions, Source, is_elsewhere

#: A signal's rate is judged from its first intervals.
INTERVALS = 2000


class SignalSurvey(BaseModel):
    name: str
    unit: str
    readings: int
    rate: float | None
    min: float | None
    max: float | None
    #: One of its cells, if it holds text instead of numbers.
    text: str | None


class Survey(BaseModel):
    signals: list[SignalSurvey]
    seconds: float | None
    rows: Account


@dataclass
class _Extent:
    readings: int = 0
    low: float = math.inf
    high: float = -math.inf
    times: Floats = field(default_factory=lambda: np.empty(0))

    def add(self, values: Floats, t: Floats | None) -> None:
        if not is_elsewhere(values) and (known := np.isfinite(values)).any():
            values = values if known.all() else values[known]
            self.readings += len(values)
            self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
            if t is not None and len(self.times) < INTERVALS:
                self.times = np.append(self.times, t[known][:INTERVALS])

    @property
    def rate(self) -> float | None:
        """The mean rate outside gaps. The median would mislead where readings come in bursts."""
        steps = np.diff(self.times)
        if not (steps > 0).any():
            return None
        steps = steps[(steps >= 0) & (steps <= 10 * np.quantile(steps[steps > 0], 0.8, method="lower"))]
        return significant(1 / steps.mean())


def survey(
    location: str,
    reading: ReadOptions,
    seconds: float,
    notice: Callable[[str], None],
    watch: Callable[[Batch], None] = lambda batch: None,
) -> Survey:
    """A source without an end is read for `seconds`. `watch` sees each batch, with a column for each signal."""
    if is_mqtt(location):
        with extra("mqtt"):
            from thetahat.clients.reading.formats.mqtt.topic import MqttTopic
        topic = MqttTopic(location, reading, notice)
        with blamed_on(topic.label):
            topic.listen(seconds)
            return _survey(topic, seconds, watch)
    with blamed_on(location):
        return _survey(open_source(location, reading), seconds, watch)


def _survey(source: Source, seconds: float, watch: Callable[[Batch], None]) -> Survey:
    source.surveyed = True
    deadline = time.monotonic() + seconds if source.endless else math.inf
    signals = [
        signal
        for signal in source.signals(lambda _: time.monotonic() > deadline)
        if signal.name not in source.clock_columns
    ]
    if not signals:
        raise ValueError("there are no signals besides the time.")
    extents = [_Extent() for _ in signals]
    span = _Extent()
    for batch in source.batches([signal.name for signal in signals]):
        watch(batch)
        for extent, column in zip(extents, batch.columns, strict=True):
            extent.add(column, batch.t)
        if batch.t is not None:
            span.add(batch.t, None)
        if time.monotonic() > deadline:
            break
    account = Account.of(source)
    found = []
    for signal, extent in zip(signals, extents, strict=True):
        low, high = (extent.low, extent.high) if extent.readings else (None, None)
        text = (
            None if extent.readings or signal.name not in account.unreadable else account.unreadable.pop(signal.name)[1]
        )
        found.append(
            SignalSurvey(
                name=signal.name,
                unit=signal.unit,
                readings=extent.readings,
                rate=extent.rate,
                min=low,
                max=high,
                text=text,
            )
        )
    return Survey(signals=found, seconds=span.high - span.low if span.readings else None, rows=account)

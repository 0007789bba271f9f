"""A session's events: those of its estimator and those of the server, in one numbering."""

from collections import deque
from typing import Any

from msgspec import Raw

from thetahat import kernels
from thetahat.service.protocol.messages import encode

MOST_EVENTS = 500
#: The kinds that go to webhooks, with their types there.
ANNOUNCED = {"alert_raised": "alert.raised", "alert_cleared": "alert.cleared", "change": "plant.changed"}


class EventLog:
    """Of the `count` events, `own` did not come from the estimator. `news` waits to be taken for the webhooks."""

    __slots__ = ("count", "entries", "news", "own")

    def __init__(self, entries: list[tuple[int, bytes]], count: int, own: int) -> None:
        self.entries, self.count, self.own = entries, count, own
        self.news: deque[dict[str, Any]] | None = None

    def is_behind(self, estimator: "kernels.Estimator") -> bool:
        return estimator.event_count > self.count - self.own

    def catch_up(self, estimator: "kernels.Estimator", time: float, checkpoint: int | None = None) -> None:
        """`checkpoint` says that a reset among the new events was a rollback."""
        if not self.is_behind(estimator):
            return
        for event in estimator.events(self.count - self.own):
            fields = event.model_dump(mode="json") | {"index": event.index + self.own, "time": time}
            if checkpoint is not None and event.kind == "reset":
                fields |= {"checkpoint": checkpoint, "message": f"the model was rolled back to checkpoint {checkpoint}"}
            self._append(fields)
        self.count = estimator.event_count + self.own

    def add(
        self, estimator: "kernels.Estimator", time: float, kind: str, message: str, subject: str | None = None
    ) -> None:
        """Follows `catch_up`."""
        place = {"index": self.count, "sample": estimator.samples, "t": estimator.t}
        self._append(place | {"kind": kind, "subject": subject, "message": message, "time": time})
        self.count, self.own = self.count + 1, self.own + 1

    def _append(self, fields: dict[str, Any]) -> None:
        self.entries.append((fields["index"], encode(fields)))
        del self.entries[:-MOST_EVENTS]
        if fields["kind"] in ANNOUNCED:
            if self.news is None:
                self.news = deque()
            self.news.append(fields)

    def since(self, index: int) -> list[Raw]:
        return [Raw(text) for number, text in self.entries if number >= index] if index < self.count else []

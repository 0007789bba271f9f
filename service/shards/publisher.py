"""Sends estimates to feeds and watchers. Each gets the latest value when it is due, and is skipped while it lags."""

import asyncio
import math
import time
from dataclasses import dataclass
from typing import Any

from msgspec import Raw

from thetahat.service.background import Pacer
from thetahat.service.protocol.long_texts import write_in_slices
from thetahat.service.protocol.messages import encode
from thetahat.service.sessions.session import Session
from thetahat.service.shards.catalog import Catalog
from thetahat.service.shards.ports import Outlet, hang_up
from thetahat.service.shards.scheduler import Scheduler, why_gone

BEAT_SECONDS = 0.05
# Reports on a large model take at most a quarter of its time, however often they are asked for.
REST_PER_WORK = 3
LAGGING_BYTES = 1 << 16
FIRST_POINTS, FURTHER_POINTS = 2000, 100


@dataclass(eq=False)
class Subscription:
    session: Session
    outlet: Outlet
    every: float
    watching: bool
    due: float
    trace_from: int = 0
    events_from: int = 0

    @property
    def position(self) -> tuple[bool, int, int]:
        return self.watching, self.trace_from, self.events_from


class Publisher:
    def __init__(self, catalog: Catalog, scheduler: Scheduler) -> None:
        self._catalog, self._scheduler = catalog, scheduler
        self._subscriptions: dict[Session, set[Subscription]] = {}

    def subscribe(self, session: Session, outlet: Outlet, every: float, *, watching: bool) -> Subscription:
        subscription = Subscription(session, outlet, every, watching, time.monotonic() + every)
        self._subscriptions.setdefault(session, set()).add(subscription)
        session.watchers += 1
        if watching:
            self._publish(session, [subscription])
        else:
            subscription.events_from = session.events.count
        return subscription

    def unsubscribe(self, subscription: Subscription) -> None:
        session = subscription.session
        if subscription in self._subscriptions.get(session, ()):
            session.watchers -= 1
            self._subscriptions[session].remove(subscription)
            if not self._subscriptions[session]:
                del self._subscriptions[session]

    async def run(self) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            pacer, now = Pacer(share=0.08), time.monotonic()
            for session, subscriptions in list(self._subscriptions.items()):
                if session.gone:
                    for subscription in list(subscriptions):
                        self.unsubscribe(subscription)
                        hang_up(subscription.outlet, why_gone(session))
                elif due := [one for one in subscriptions if one.due <= now and one.outlet.unsent < LAGGING_BYTES]:
                    self._publish(session, due)
                    await pacer.breathe()

    def _publish(self, session: Session, due: list[Subscription]) -> None:
        def write() -> tuple[float, dict[tuple[bool, int, int], bytes]]:
            started, sharing = time.thread_time(), {one.position: one for one in due}
            messages = {position: encode(self._message(one)) for position, one in sharing.items()}
            return time.thread_time() - started, messages

        def send(written: tuple[float, dict[tuple[bool, int, int], bytes]]) -> None:
            seconds, messages = written
            rested = time.monotonic() + REST_PER_WORK * seconds
            for one in due:
                if one in self._subscriptions.get(session, ()):
                    one.outlet.send(messages[one.position])
                one.trace_from, one.events_from = session.learned, session.events.count
                # On a common grid, a session's subscribers come to share one message.
                one.due = (rested // one.every + 1) * one.every

        for one in due:
            one.due = math.inf
        self._scheduler.attend(session, write, send)

    def _message(self, subscription: Subscription) -> dict[str, Any]:
        session = subscription.session
        message: dict[str, Any] = {
            "type": "estimate",
            "estimate": session.report("estimate"),
            "diagnostics": session.report("diagnostics"),
            "events": session.events_since(subscription.events_from),
        }
        if subscription.watching:
            listing = self._catalog.listings[session.id]
            session.describe(listing)
            most = FURTHER_POINTS if subscription.trace_from else FIRST_POINTS
            message["session"] = listing
            trace = session.trace.columns(session.last_seen or 0.0, subscription.trace_from, most)
            message["trace"] = Raw(write_in_slices(trace)) if session.reads_slowly else trace
        return message

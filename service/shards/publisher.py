"""Sends estimates to feeds and watchers. Each gets the latest value when it is due, and is skipped while it lags."""

import asyncio
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

from thetahat.service.background import Pacer
from thetahat.service.protocol.messages import encode
from thetahat.service.sessions.session import Session
from thetahat.service.shards.catalog import Catalog
from thetahat.service.shards.ports import Outlet, hang_up
from thetahat.service.shards.scheduler import Scheduler, why_gone

BEAT_SECONDS = 0.05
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


class Publisher:
    def __init__(self, catalog: Catalog, scheduler: Scheduler) -> None:
        self._catalog, self._scheduler = catalog, scheduler
        self._subscriptions: dict[Session, set[Subscription]] = {}

    def subscribe(self, session: Session, outlet: Outlet, every: float, *, watching: bool) -> Subscription:
        subscription = Subscription(session, outlet, every, watching, time.monotonic() + every)
        self._subscriptions.setdefault(session, set()).add(subscription)
        session.watchers += 1
        if watching:
            self._scheduler.attend(session, partial(self._publish, session, [subscription]))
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
                    for one in due:
                        # On a common grid, a session's subscribers come to share one message.
                        one.due = (now // one.every + 1) * one.every
                    self._scheduler.attend(session, partial(self._publish, session, due))
                    await pacer.breathe()

    def _publish(self, session: Session, due: list[Subscription]) -> None:
        messages: dict[tuple[bool, int, int], bytes] = {}
        for one in due:
            key = one.watching, one.trace_from, one.events_from
            if key not in messages:
                messages[key] = encode(self._message(one))
            one.outlet.send(messages[key])
            one.trace_from, one.events_from = session.learned, session.events.count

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
            message["trace"] = session.trace.columns(session.last_seen or 0.0, subscription.trace_from, most)
        return message

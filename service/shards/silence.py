"""Tells estimators with a `silent` alert how long their feed has been silent, whenever that changes the alert."""

import asyncio
import contextlib
import time

from thetahat.service.background import Pacer
from thetahat.service.errors import ServiceError
from thetahat.service.sessions.stored import Command, Listing
from thetahat.service.shards.catalog import Catalog
from thetahat.service.shards.scheduler import Scheduler

LOOK_SECONDS = 0.5
# No feed could be heard while the server was away. They get this long to come back, or their alert's `hold`.
GRACE_SECONDS = 60.0


def _is_outdated(listing: Listing, last_seen: float | None, running_for: float) -> bool:
    silent_for = time.time() - (last_seen or listing.created)
    return any(
        silent_for < hold if listing.alerts[name] else silent_for >= hold and running_for >= min(hold, GRACE_SECONDS)
        for name, hold in listing.silent_after.items()
    )


async def watch_for_silence(catalog: Catalog, scheduler: Scheduler) -> None:
    started = time.monotonic()
    while True:
        await asyncio.sleep(LOOK_SECONDS)
        pacer, running_for = Pacer(share=0.1), time.monotonic() - started
        for listing in list(catalog.listings.values()):
            if listing.silent_after and _is_outdated(listing, listing.last_seen, running_for):
                with contextlib.suppress(ServiceError):
                    session = await catalog.get(listing.id)
                    if _is_outdated(listing, session.last_seen, running_for):
                        seconds = time.time() - (session.last_seen or session.created)
                        scheduler.command(session, Command("silence", seconds=seconds)).cancel()
            await pacer.breathe()

"""Forecasts, whose work is the product of a model's cost and a caller's wish, and so has to be watched."""

import asyncio
import copy
import threading
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from thetahat import kernels
from thetahat.service import limits
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.long_texts import rows_as_json
from thetahat.service.protocol.messages import encode
from thetahat.service.protocol.requests import Forecast
from thetahat.service.protocol.rows import Layout, Rows
from thetahat.service.sessions.session import Session
from thetahat.service.shards.context import ShardContext
from thetahat.service.shards.responses import ForecastBands

SLICE_SECONDS = 0.02
# One that takes longer is made on a copy, so that the session goes on learning.
IN_PLACE_SECONDS = 0.05
JUDGED_AFTER_SECONDS = 0.25


def _inputs(session: Session, request: Forecast) -> Rows:
    layout = Layout(session.layout.inputs, session.layout.outputs)
    if layout.n_inputs:
        u = layout.rows(request.u, None, None, True, session.held)[:, : layout.n_inputs]
    else:
        u = np.empty((len(request.u), 0))
    if len(u) > limits.FORECAST_ROWS:
        raise ServiceError("too_large", f"A forecast has at most {limits.FORECAST_ROWS} steps, not {len(u)}")
    return np.ascontiguousarray(u)


async def forecast(shard: ShardContext, session: Session, request: Forecast) -> bytes:
    listing, abandoned = shard.catalog.listing(session.id), threading.Event()

    def slices(count: int) -> Iterator[slice]:
        started, done, length = time.thread_time(), 0, 1
        while done < count:
            if abandoned.is_set() or shard.catalog.listings.get(session.id) is not listing:
                raise ServiceError("not_found", f"Session {session.id!r} was deleted")
            before = time.thread_time()
            yield slice(done, done := done + length)
            now = time.thread_time()
            expected = (now - started) * count / min(done, count)
            if now - started > JUDGED_AFTER_SECONDS and expected > limits.FORECAST_SECONDS:
                raise ServiceError(
                    "too_large",
                    f"This forecast would take about {expected:.0f} s, and one may take {limits.FORECAST_SECONDS:g}. "
                    f"Ask for fewer than {int(0.8 * count * limits.FORECAST_SECONDS / expected)} steps",
                )
            length = max(1, min(4 * length, int(length * SLICE_SECONDS / (now - before + 1e-9))))

    def run(estimator: "kernels.Estimator", u: Rows) -> bytes:
        with kernels.in_slices(slices):
            mean, std = estimator.forecast(u)
        return encode(ForecastBands(session.layout.outputs, rows_as_json(mean), rows_as_json(std)))

    def begin() -> bytes | partial[bytes]:
        u = _inputs(session, request)
        if len(u) <= session.cost.samples_in(IN_PLACE_SECONDS):
            return run(session.estimator, u)
        return partial(run, copy.copy(session.estimator), u)

    try:
        begun = await shard.scheduler.in_turn(session, begin, slow=True)
        if isinstance(begun, bytes):
            return begun
        return await asyncio.get_running_loop().run_in_executor(shard.threads.forecasts, begun)
    finally:
        abandoned.set()

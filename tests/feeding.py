"""Feeds from inside a test, and what a session should then hold."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from thetahat.clients import ServiceError
from thetahat.clients.feeds.destination import Destination
from thetahat.clients.feeds.feeding import feed
from thetahat.clients.reading.source import ReadOptions
from thetahat.kernels import Estimator


@contextmanager
def feeding(client, location, session, request, reading=None, speed=0, spool=None, **options):
    """Feeds on a thread until the block ends. Gives its notices, and the future of its account."""
    notices, stop = [], threading.Event()
    destination = Destination(client, request, notices.append, stop=stop, **options)
    with ThreadPoolExecutor(1) as pool:
        account = pool.submit(feed, str(location), session, reading or ReadOptions(), destination, speed, spool)
        try:
            yield notices, account
        finally:
            stop.set()
            account.result(60)


def samples_in(client, session):
    try:
        return client.session(session)["samples"]
    except ServiceError as error:
        if error.code != "not_found":
            raise
        return 0


def assert_learned_exactly(client, session, *tables):
    """The session has the bits of a library estimator that was given these tables of t, u and y."""
    estimator = Estimator(client.session(session)["spec"])
    for table in tables:
        estimator.update(table[:, 1:2], table[:, 2:3], t=table[:, 0])
    estimate = client.theta(session)
    assert (estimate["samples"], estimate["theta"]) == (estimator.samples, estimator.theta.tolist())

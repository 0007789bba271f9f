"""One session in memory, without a shard."""

import numpy as np

from tests.plants import valve, valve_spec
from thetahat.kernels import Estimator
from thetahat.service.shards.documents import new_session


def rows_of(u, y):
    return np.c_[u, y, 0.1 * np.arange(len(u)), np.ones(len(u))]


def test_a_history_point_has_the_time_of_its_own_sample_while_later_ones_wait():
    session, rows = new_session("valve", Estimator(valve_spec())).session, rows_of(*valve(0, 100))
    session.accept(rows.tobytes(), len(rows), None, 0.0)
    for row in rows[:60]:
        session.apply(row[None])
        session.mark()
    history = session.history.columns()
    assert history["samples"] == list(range(1, 61))
    assert history["t"] == rows[:60, 2].tolist()


def test_after_a_file_the_listing_has_the_verdict_of_the_last_sample():
    listing, _, _, session = new_session("valve", Estimator(valve_spec()))
    estimator, lagged = session.estimator, False
    for row in rows_of(*valve(0, 200)):
        session.accept(row.tobytes(), 1, b'{"files":[]}', 0.0)
        session.apply(row[None])
        session.describe(listing)
        assert listing.summary["status"] == estimator.estimate().status
        lagged |= listing.summary["status"] != estimator.summary().status
    assert lagged

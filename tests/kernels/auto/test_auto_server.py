import time

import numpy as np

from tests.kernels.auto.test_auto import SPEC, plant
from tests.plants import valve_spec
from thetahat.clients import Client
from thetahat.service.server import running
from thetahat.service.settings import Settings


def test_other_sessions_are_answered_while_auto_works(tmp_path):
    u, y, _ = plant(0, 30_000)
    with running(Settings(port=0, data_dir=tmp_path)) as url, Client(url) as client:
        busy_done, answers = [], 0
        busy = client.stream("busy", SPEC, on_predictions=lambda seq, yhat: busy_done.append(len(yhat)))
        other, deadline = client.stream("other", valve_spec()), time.monotonic() + 120
        busy.send(u, y)
        while sum(busy_done) < len(u) and time.monotonic() < deadline:
            other.update(np.ones(1), np.ones(1))
            answers += 1
        assert sum(busy_done) == len(u)
        assert answers > 20

import can
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.datasets import dataset_path
from tests.feeding import feeding, samples_in
from tests.logs import aligned, write
from tests.servers import wait_until
from thetahat.clients.feeds.alignment.aligner import Needs
from thetahat.clients.feeds.request import Request
from thetahat.clients.feeds.source import Reading
from thetahat.kernels import Estimator

RAV4 = Request(["accel=ACC_CONTROL.ACCEL_CMD"], ["speed=SPEED.SPEED/3.6"], learn_when="PCM_CRUISE.CRUISE_ACTIVE")
J1939 = """VERSION ""
BU_:
BO_ 2364540158 EEC1: 8 Vector__XXX
 SG_ Torque : 16|8@1+ (1,-125) [-125|125] "%" Vector__XXX
 SG_ EngineSpeed : 24|16@1+ (0.125,0) [0|8031.875] "rpm" Vector__XXX

BA_DEF_ BO_ "VFrameFormat" ENUM "StandardCAN","ExtendedCAN","reserved","J1939PG";
BA_DEF_DEF_ "VFrameFormat" "J1939PG";
BA_ "VFrameFormat" BO_ 2364540158 3;
"""


@pytest.fixture
def rav4():
    return dataset_path("logs/comma_rav4_candump.log"), dataset_path("logs/toyota_rav4_2017.dbc")


def rav4_samples(path, dbc):
    setup = RAV4.resolve()
    return aligned(path, *setup.channels, needs=setup.needs, dbc=dbc)[0]


def test_the_rav4_on_a_live_bus_forecasts_two_seconds_better_than_holding_its_speed(client, rav4, tmp_path):
    log, dbc = rav4
    with can.LogReader(log) as reader:
        frames = list(reader)
    rows = rav4_samples(log, dbc)
    assert 0.5 < rows[:, -1].mean() < 0.95
    step = rows[1, 2] - rows[0, 2]
    ahead = round(2 / step)
    errors, sent = [], 0
    with (
        feeding(client, "can://virtual/rav4", "rav4", RAV4, Reading(dbc=dbc), spool=tmp_path),
        can.Bus("rav4", "virtual", preserve_timestamps=True) as bus,
    ):
        wait_until(lambda: len(can.interfaces.virtual.channels["rav4"]) == 2)
        for start in range(round(15 / step), len(rows) - ahead - 5, ahead // 2):
            # The first frame of a later step closes the samples before it.
            while frames[sent - 1].timestamp < rows[start - 1, 2] + step or not sent:
                bus.send(frames[sent])
                sent += 1
            wait_until(lambda start=start: samples_in(client, "rav4") >= start)
            now = samples_in(client, "rav4")
            if rows[now : now + ahead, -1].all():
                forecast = client.forecast("rav4", rows[now : now + ahead, :1].tolist())["mean"]
                errors.append(rows[now + ahead - 1, 1] - [forecast[-1][0], rows[now - 1, 1]])
        learned = client.diagnostics("rav4")["counts"]["learned"]
    model, holding = np.sqrt(np.nanmean(np.square(errors), axis=0))
    assert len(errors) > 30
    assert model < holding
    assert 0 < learned <= rows[:, -1].sum()


def test_a_bus_loses_nothing_while_the_server_is_away_and_the_feed_restarts(server, client, rav4, tmp_path):
    log, dbc = rav4
    with can.LogReader(log) as reader:
        frames = list(reader)
    rows = rav4_samples(log, dbc)
    server.kill()
    with (
        feeding(client, "can://virtual/away", "away", RAV4, Reading(dbc=dbc), spool=tmp_path),
        can.Bus("away", "virtual", preserve_timestamps=True) as bus,
    ):
        wait_until(lambda: len(can.interfaces.virtual.channels["away"]) == 2)
        for frame in frames:
            bus.send(frame)
        wait_until(lambda: all(queue.empty() for queue in can.interfaces.virtual.channels["away"]))
    server.start()
    with feeding(client, "can://virtual/away", "away", RAV4, Reading(dbc=dbc), spool=tmp_path):
        wait_until(lambda: samples_in(client, "away") == len(rows))
    estimator = Estimator(RAV4.resolve().spec)
    estimator.update_rows(rows)
    assert client.theta("away")["theta"] == estimator.theta.tolist()


@pytest.mark.parametrize("suffix", [".asc", ".blf"])
def test_other_log_formats_give_the_same_signals(rav4, tmp_path, suffix):
    log, dbc = rav4
    with can.LogReader(log) as reader, can.Logger(tmp_path / f"log{suffix}") as writer:
        for frame in reader:
            writer(frame)
    signals = (["accel_cmd"], ["SPEED.SPEED"])
    expected, found = (aligned(path, *signals, dbc=dbc)[0][:, 1] for path in (log, tmp_path / f"log{suffix}"))
    assert_array_equal(found[np.isfinite(found)], expected[np.isfinite(expected)])


def test_j1939_matches_any_sender_and_priority_and_drops_what_is_not_available(tmp_path):
    frames = [
        "0CF00400#FFFF8C401FFFFFFF",
        "18F00417#FFFF96803EFFFFFF",
        "0CF00400#FFFF96FFFFFFFFFF",
        "0CF00400#FFFFFE401FFFFFFF",
        "0CF00300#FFFF8C401FFFFFFF",
        "0CF00400#FFFF8",
        "0CF00400#ZZ",
    ]
    log = write(tmp_path / "lorry.log", "".join(f"({k / 10:.6f}) can0 {frame}\n" for k, frame in enumerate(frames)))
    dbc = write(tmp_path / "j1939.dbc", J1939)
    rows, source = aligned(log, ["torque"], ["engine speed"], needs=Needs(), dbc=dbc)
    assert_array_equal(rows[:, :2], [[15, 1000], [25, 2000], [25, np.nan], [25, 1000]])
    assert source.tally.skipped == {"none of the wanted signals": 1, "not a CAN frame": 2}


def test_a_log_without_its_database_says_so(rav4):
    with pytest.raises(ValueError, match="--dbc"):
        aligned(rav4[0])

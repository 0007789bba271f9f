import can
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.datasets import dataset_path
from tests.feeding import feeding, samples_in
from tests.logs import aligned, write
from tests.servers import wait_until
from thetahat.clients.reading.alignment.aligner import Needs
from thetahat.clients.reading.request import Request
from thetahat.clients.reading.source import ReadOptions
from thetahat.clients.reading.survey import survey
from thetahat.kernels import Estimator

RAV4 = Request(["accel=ACC_CONTROL.ACCEL_CMD"], ["speed=SPEED.SPEED/3.6"], learn_when="PCM_CRUISE.CRUISE_ACTIVE")
J1939 = """VERSION ""
BU_:
BO_ 2364540158 EEC1: 8 Vector__XXX
 SG_ Torque : 16|8@1+ (1,-125) [-125|125] "%" Vector__XXX
 SG_ EngineSpeed : 24|16@1+ (0.125,0) [0|8031.875] "rpm" Vector__XXX
BO_ 2566841342 EC1: 16 Vector__XXX
 SG_ IdleSpeed : 0|16@1+ (0.125,0) [0|8031.875] "rpm" Vector__XXX
 SG_ TopSpeed : 104|16@1+ (0.125,0) [0|8031.875] "rpm" Vector__XXX

BA_DEF_ BO_ "VFrameFormat" ENUM "StandardCAN","ExtendedCAN","reserved","J1939PG";
BA_DEF_DEF_ "VFrameFormat" "J1939PG";
BA_ "VFrameFormat" BO_ 2364540158 3;
BA_ "VFrameFormat" BO_ 2566841342 3;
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
        feeding(client, "can://virtual/rav4", "rav4", RAV4, ReadOptions(dbc=dbc), spool=tmp_path),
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
        feeding(client, "can://virtual/away", "away", RAV4, ReadOptions(dbc=dbc), spool=tmp_path),
        can.Bus("away", "virtual", preserve_timestamps=True) as bus,
    ):
        wait_until(lambda: len(can.interfaces.virtual.channels["away"]) == 2)
        for frame in frames:
            bus.send(frame)
        wait_until(lambda: all(queue.empty() for queue in can.interfaces.virtual.channels["away"]))
    server.start()
    with feeding(client, "can://virtual/away", "away", RAV4, ReadOptions(dbc=dbc), spool=tmp_path):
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
        "18F00400#FFFF96803EFFFFFF",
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


def lorry(tmp_path, lines, inputs=("torque",), outputs=("engine speed",), **reading):
    """`lines` are a bus and a frame each, and None is a pause."""
    times = np.cumsum([0.05 if line else 10 for line in lines])
    log = "".join(f"({t:.6f}) {line}\n" for t, line in zip(times, lines, strict=True) if line)
    dbc = write(tmp_path / "j1939.dbc", J1939)
    return aligned(write(tmp_path / "lorry.log", log), inputs, outputs, dbc=dbc, **reading)[0]


def engine(bus, sender, rpm):
    speed = "FFFF" if rpm is None else (8 * rpm).to_bytes(2, "little").hex()
    return f"{bus} 0CF004{sender}#FFFF8C{speed}FFFFFF"


def test_j1939_messages_that_span_frames_are_put_together_unless_a_part_is_missing(tmp_path):
    def transfer(top, receiver="FF", sender="00"):
        body = ((4800).to_bytes(2, "little") + bytes(11) + (8 * top).to_bytes(2, "little")).ljust(21, b"\xff")
        opening = f"can0 1CEC{receiver}{sender}#{'20' if receiver == 'FF' else '10'}100003FFE3FE00"
        return [opening, *(f"can0 1CEB{receiver}{sender}#0{k + 1}{body[7 * k : 7 * k + 7].hex()}" for k in range(3))]

    broadcast, addressed, late, aborted = transfer(2001), transfer(2002, "F9"), transfer(1), transfer(2, "F9")
    lines = [
        *(line for pair in zip(broadcast, addressed, strict=True) for line in pair),
        *transfer(3)[:3],
        *transfer(4)[1:],  # its opening is lost, like the end of the one before
        *[*late[:3], None, late[3]],
        *[*aborted[:3], "can0 1CEC00F9#FF01FFFFFFE3FE00", aborted[3]],
        *(transfer(2003, "F9")[k] for k in (0, 1, 3)),
        "can0 1CEC00F9#110202FFFFE3FE00",  # the receiver asks again, from the second packet
        *transfer(2003, "F9")[2:],
    ]
    assert lorry(tmp_path, lines, ["idle speed"], ["top speed"])[:, :2].tolist() == [[600, 2001 + k] for k in range(3)]


@pytest.mark.parametrize(("bus", "sender", "word"), [("can1", "00", "can1"), ("can0", "1A", "0x1a")])
def test_a_signal_is_never_mixed_from_two_buses_or_senders(tmp_path, bus, sender, word):
    speeds = list(range(1000, 1100))

    def beside(other, **reading):
        lines = [line for rpm in speeds for line in (engine("can0", "00", rpm), engine(bus, sender, other(rpm)))]
        return lorry(tmp_path, lines, **reading)[:, 1].tolist()

    assert beside(lambda rpm: rpm) == beside(lambda _: None) == speeds
    with pytest.raises(ValueError, match=f"EngineSpeed' has other values .* or --ignore {word}"):
        beside(lambda _: 700)
    assert len(survey(str(tmp_path / "lorry.log"), ReadOptions(dbc=tmp_path / "j1939.dbc"), 0, print).signals) == 4
    assert beside(lambda _: 700, ignore=[word.upper()]) == speeds


def test_a_sender_that_moves_to_another_address_is_followed(tmp_path):
    lines = [engine("can0", "00", 1000)] * 10 + [engine("can0", "80", 2000)] * 300
    speeds = lorry(tmp_path, lines)[:, 1].tolist()
    assert speeds[:10] == [1000] * 10
    assert speeds[10:].count(2000) >= 200


def test_a_log_without_its_database_says_so(rav4):
    with pytest.raises(ValueError, match="--dbc"):
        aligned(rav4[0])


def test_a_code_for_no_reading_is_missing_unless_the_signal_is_a_status(tmp_path):
    database = """VERSION ""
BO_ 256 Wheel: 4 ABS
 SG_ state : 24|8@1+ (1,0) [0|0] "" ABS
 SG_ speed : 0|16@1+ (0.5,0) [0|0] "km/h" ABS
 SG_ quality : 16|2@1+ (1,0) [0|0] "" ABS
VAL_ 256 speed 0 "Standstill" 65534 "Init" 65535 "SNA" ;
VAL_ 256 quality 0 "Not available" 1 "Valid" ;
VAL_ 256 state 0 "Init" 1 "Running" 2 "Fault" ;
"""
    frames = ["00000101", "FEFF0000", "FFFF0002", "14000101"]
    log = write(tmp_path / "car.log", "".join(f"({k}.0) can0 100#{frame}\n" for k, frame in enumerate(frames)))
    rows, _ = aligned(log, ["quality", "state"], ["speed"], dbc=write(tmp_path / "car.dbc", database))
    assert_array_equal(rows[:, :3], [[1, 1, 0], [0, 0, np.nan], [0, 2, np.nan], [1, 1, 10]])

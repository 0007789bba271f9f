import gzip

import can
import cantools
import numpy as np
import pytest
from cantools.database.conversion import BaseConversion
from numpy.testing import assert_array_equal

from tests.logs import aligned, write
from thetahat.clients.reading.formats.can.decoding import Bits

DATABASE = """VERSION ""
BO_ 256 ACC: 8 ECU
 SG_ u : 0|8@1+ (1,0) [0|0] "" ECU
 SG_ y : 8|8@1+ (1,0) [0|0] "" ECU
 SG_ both : 0|16@1+ (1,0) [0|0] "" ECU
BO_ 257 Paged: 8 ECU
 SG_ page M : 0|8@1+ (1,0) [0|0] "" ECU
 SG_ paged m1 : 8|8@1+ (1,0) [0|0] "" ECU
 SG_ plain : 16|8@1+ (1,0) [0|0] "" ECU
 SG_ gear : 24|2@1+ (1,0) [0|0] "" ECU
VAL_ 257 gear 0 "Park" 1 "Drive" 2 "Plain" ;
"""
LORRY = """VERSION ""
BO_ {} TSC1: 8 Vector__XXX
 SG_ y : 8|16@1+ (0.125,0) [0|0] "rpm" Vector__XXX
BA_DEF_ "ProtocolType" STRING ;
BA_DEF_DEF_ "ProtocolType" "";
BA_ "ProtocolType" "J1939";
"""
HEADER = "date Mon Mar 2 10:00:00.000 am 2026\nbase hex  timestamps absolute\ninternal events logged\n"
SAMPLES = [[k, 20 + k, k / 10] for k in range(1, 9)]


def asc(line="{t:.6f} 1 100 Rx d 2 {u:02X} {y:02X}", header=HEADER):
    return header + "".join(line.format(u=u, y=y, t=t) + "\n" for u, y, t in SAMPLES)


@pytest.fixture
def read(tmp_path):
    def read(log, *signals, name="log.txt", database=DATABASE, **reading):
        dbc = write(tmp_path / "car.dbc", database)
        rows, source = aligned(write(tmp_path / name, log), *signals, dbc=dbc, **reading)
        return rows[:, :-1].tolist(), source.tally.skipped

    return read


LOGS = {
    "no header": asc(header=""),
    "a short header": asc(header="date Mon Mar 2 10:00:00 2026\nbase hex\n"),
    "a month in cp1252": asc(header=HEADER.replace("Mar", "Mär")).encode("cp1252"),
    "decimal": asc("{t} 1 256 Rx d 2 {u} {y}", "base dec timestamps absolute\n"),
    "steps": asc("0.100000 1 100 Rx d 2 {u:02X} {y:02X}", "base hex timestamps relative\n"),
    "relative in name only": asc(header="base hex timestamps relative\n"),
    "a name that looks like a number": asc("{t} 1 ACC Rx d 2 {u:02X} {y:02X}"),
    "a name and a number": asc("{t} 1 Other Rx d 2 {u:02X} {y:02X}  Length = 1 BitCount = 2 ID = 256"),
    "CAN FD": asc("{t} CANFD 1 Rx 100 ACC 1 0 2 2 {u:02X} {y:02X} 0 0 1000 0 0"),
    "compressed": gzip.compress(asc().encode()),
    "candump with a DLC": asc("({t:.6f}) can0 100#{u:02X}{y:02X}000000000000_C R", ""),
    "candump of CAN FD": asc("({t:.6f}) can0 100##1{u:02X}{y:02X}", ""),
    "candump's screen": asc(" ({t:010.6f})  can0  100   [2]  {u:02X} {y:02X}", ""),
    "BUSMASTER in decimal": asc("0:0:0:{u}000 Rx 1 256 s 2 {u} {y}", "***BUSMASTER Ver 3***\n***DEC***\n"),
    "SavvyCAN by way of a spreadsheet": asc(
        '100;{u}.0E+05;FALSE;2;{u:X};"{y:X}"', "ID;Time Stamp;Extended;LEN;D1;D2\n"
    ),
    "SavvyCAN": asc("{u}00000,100,false,Rx,0,2,{u:02X},{y:02X},", "Time Stamp,ID,Extended,Dir,Bus,LEN,D1,D2\n"),
}


@pytest.mark.parametrize("way", LOGS)
def test_a_log_written_another_way_gives_the_same_samples(read, way):
    assert read(LOGS[way], name="drive.2027.asc.gz") == (SAMPLES, {})


@pytest.mark.parametrize("suffix", [".asc", ".blf", ".trc", ".csv", ".log", ".mf4", ".csv.gz"])
def test_what_python_can_writes_is_read_and_frames_without_data_are_counted(read, tmp_path, suffix):
    with can.Logger(written := tmp_path / f"written{suffix}") as log:
        for u, y, t in SAMPLES:
            log(can.Message(timestamp=1.8e9 + t, arbitration_id=256, is_extended_id=False, data=[u, y], channel=0))
        if suffix != ".trc":
            log(can.Message(timestamp=1.8e9 + 1, is_error_frame=True, channel=0))
    rows, skipped = read(written.read_bytes(), name=f"drive.2027{suffix}")
    assert np.array(rows) - [0, 0, rows[0][2] - 0.1] == pytest.approx(np.array(SAMPLES), abs=1e-5)
    assert skipped == ({} if suffix == ".trc" else {"an error frame": 1})


@pytest.mark.parametrize("last", ["0.9 1 100 Rx d 2 09 1", "0.9 1 100 Rx d 2 09", "0.9 1 10"])
def test_a_cut_last_line_is_counted_and_not_read(read, last):
    assert read(asc() + last) == (SAMPLES, {"the line is cut short": 1})


def test_an_error_frame_is_no_data_whatever_its_class(read):
    database = DATABASE.replace("BO_ 256", f"BO_ {(1 << 31) + 4}")
    log = "(0.1) can0 00000004#0102\n(0.2) can0 20000004#0004000000000000\n(0.3) can0 00000004#R\n"
    assert read(log, database=database) == ([[1, 2, 0.1]], {"an error frame": 1, "a remote frame": 1})


def test_signals_that_overlap_are_each_decoded(read):
    assert read("(0.0) can0 100#0102\n", ["u", "both"], ["y"])[0] == [[1, 513, 2, 0]]


def test_an_unlisted_multiplexer_value_leaves_the_plain_signals(read):
    rows, _ = read("(0.0) can0 101#010507\n(0.1) can0 101#090608\n", [], ["paged", "plain"])
    assert_array_equal(rows, [[5, 7, 0], [np.nan, 8, 0.1]])


def test_a_named_value_can_be_compared_even_if_a_signal_has_that_name(read):
    log = "".join(f"({k}.0) can0 101#0000070{k}\n" for k in range(3))
    rows, _ = read(log, ["gear == 'drive'", "gear != 'Plain'"], ["plain"])
    assert [row[:2] for row in rows] == [[0, 1], [1, 1], [0, 0]]
    with pytest.raises(ValueError, match=r"never 'Dirve'\. Its values: 'Park', 'Drive'"):
        read(log, ["gear == 'Dirve'"], ["plain"])


def test_bits_are_taken_as_cantools_takes_them():
    random = np.random.default_rng(0)
    for _ in range(500):
        floating, big = random.random() < 0.2, random.random() < 0.5
        length = int(random.choice([16, 32, 64]) if floating else random.integers(1, 65))
        first = int(random.integers(0, 97 - length))
        signal = cantools.database.Signal(
            "s",
            first ^ 7 if big else first,
            length,
            "big_endian" if big else "little_endian",
            is_signed=random.random() < 0.5,
            conversion=BaseConversion.factory(is_float=floating),
        )
        message, data = cantools.database.Message(1, "m", 12, [signal]), random.bytes(int(random.integers(6, 13)))
        expected = message.decode(data, scaling=False, allow_truncated=True).get("s")
        np.testing.assert_equal(Bits(signal, message).raw(data), expected)


REQUESTS = "(0.0) can0 0C000003#00401F\n(0.1) can0 0C000F03#00803E\n(0.2) can0 0C000003#00FFFF\n"


def test_requests_to_the_engine_and_to_the_retarder_are_not_one_signal(read):
    to_engine, to_any = (LORRY.format(0x8C0000FE | receiver << 8) for receiver in (0, 0xFE))
    rows, skipped = read(REQUESTS, [], ["y"], database=to_engine)
    assert rows == [[1000, 0]]
    assert skipped == {"sent to 0x0f, while the database names another receiver": 1, "none of the wanted signals": 1}
    with pytest.raises(ValueError, match="--ignore to:0x00 or --ignore to:0x0f"):
        read(REQUESTS, [], ["y"], database=to_any)
    assert read(REQUESTS, [], ["y"], database=to_any, ignore=["to:0x00"])[0] == [[2000, 0.1]]


def test_two_messages_of_one_name_are_not_mixed(read):
    database = DATABASE + DATABASE.split("BO_ 257")[0].partition("\n")[2].replace("256", "272")
    log = "".join(f"({k}.0) can0 100#0102\n({k}.5) can0 110#0309\n" for k in range(30))
    with pytest.raises(ValueError, match="--ignore 0x100 or --ignore 0x110"):
        read(log, database=database)
    assert read(log, database=database, ignore=["0x100"])[0][0] == [3, 9, 0.5]


def test_a_table_is_not_taken_for_frames(read):
    with pytest.raises(ValueError, match="--dbc decodes CAN frames"):
        read("t,u,y\n0,1,2\n", name="log.csv")

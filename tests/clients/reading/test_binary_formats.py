import io
import pickle
import sys
import zipfile
from datetime import datetime, timedelta

import h5py
import numpy as np
import polars as pl
import pytest
import xlsxwriter
from asammdf import MDF, Signal
from nptdms import ChannelObject, TdmsWriter
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from tests import log_writers
from tests.commands import run, run_json
from tests.datasets import dataset_path
from tests.log_writers import WRITERS
from tests.logs import aligned, csv_text, lag, write

TABLE = lag()
T, U, Y = np.ascontiguousarray(TABLE.T)
COLUMNS = {"t": T, "u": U, "y": Y}
OPTIONS = ("--input", "u", "--output", "y", "--model", "arx")


def samples(path, *signals, **reading):
    return aligned(path, *signals, **reading)[0][:, [2, 0, 1]]


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_gives_the_estimate_of_the_csv_file_in_a_fit_a_feed_and_an_upload(
    tmp_path, url, client, http, suffix
):
    WRITERS[suffix](path := tmp_path / f"log{suffix}", COLUMNS)
    expected = run_json("fit", write(tmp_path / "log.csv", csv_text(TABLE)), *OPTIONS)["theta"]
    assert_array_equal(samples(path), TABLE)
    assert run_json("fit", path, *OPTIONS)["theta"] == expected
    run("feed", path, "--session", f"fed{suffix}", "--url", url, *OPTIONS)
    client.create(f"sent{suffix}", client.session(f"fed{suffix}")["spec"])
    http.post(
        f"/v1/sessions/sent{suffix}/log?name={path.name}", content=path.read_bytes(), timeout=120
    ).raise_for_status()
    assert client.theta(f"fed{suffix}")["theta"] == client.theta(f"sent{suffix}")["theta"] == expected


@pytest.mark.parametrize("suffix", [".mat", ".xlsx", ".bag", ".mcap"])
def test_a_file_that_is_cut_short_is_refused_by_its_formats_name(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"log{suffix}", COLUMNS)
    with pytest.raises(ValueError, match=r"not a whole (MATLAB|workbook|ROS bag|MCAP) file"):
        aligned(write(path, path.read_bytes()[:-2000]))


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    log_writers.ulog(tmp_path / "log.ulg", COLUMNS)
    monkeypatch.setitem(sys.modules, "pyulog", None)
    monkeypatch.delitem(sys.modules, "thetahat.clients.reading.formats.ulog", raising=False)
    with pytest.raises(ValueError, match=r"pyulog: pip install 'thetahat\[logs\]'"):
        aligned(tmp_path / "log.ulg")


def zipped():
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("log.csv", csv_text(TABLE))
    return packed.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped(), "ZIP archive, cannot be read. Unpack it"),
        (pickle.dumps(csv_text(TABLE)), "Python pickle"),
        (b"MLVLG\0" + csv_text(TABLE).encode(), "MegaLogViewer"),
        (csv_text(TABLE).encode() + TABLE.tobytes(), r"A binary \.dat file cannot be read"),
    ],
    ids=["zip", "pickle", "mlg", "text and then binary"],
)
def test_a_binary_file_is_never_read_as_a_table(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        aligned(write(tmp_path / "log.dat", content))


def test_real_files_of_a_cycler_and_of_a_drone_are_read():
    cycler = run_json("inspect", dataset_path("logs/cycler_struct.mat"))
    assert (cycler["rows"]["used"], cycler["rows"]["clock"][:18]) == (2453, "column 'meas.Time'")
    from pyulog import ULog

    gyro = ULog(str(path := dataset_path("logs/px4_small.ulg"))).get_dataset("sensor_combined").data
    rows = samples(path, ["sensor_combined.gyro_rad[0]*2"], ["sensor_combined.gyro_rad[1]"])
    assert_array_equal(rows.T, [gyro["timestamp"] / 1e6, 2 * gyro["gyro_rad[0]"], gyro["gyro_rad[1]"]])
    assert len(run_json("inspect", path)["signals"]) > 100


MAT_FILES = {
    "variables": ({"tout": T, "u": U, "y": Y, "gains": np.ones(3), "note": "first"}, "u", "y"),
    "a matrix": ({"time": T, "data": TABLE[:, 1:]}, "data.1", "data.2"),
    "a step": ({"u": U, "y": Y, "Ts": 0.1}, "u", "y"),
    "two structs": ({"a": {"t": T + 5, "u": Y, "y": U}, "b": COLUMNS}, "b.u", "b.y"),
    "a struct for each row": ({"log": np.rec.fromarrays([T, U, Y], names="t,u,y")}, "u", "y"),
    "Simulink's structure": (
        {"out": {"time": T, "signals": np.array([(U, "u"), (Y, "y")], [("values", "O"), ("label", "O")])}},
        "u",
        "y",
    ),
}


@pytest.mark.parametrize("way", MAT_FILES)
def test_the_ways_of_saving_vectors_in_matlab(tmp_path, way):
    variables, u, y = MAT_FILES[way]
    savemat(tmp_path / "log.mat", variables)
    assert_array_equal(samples(tmp_path / "log.mat", [u], [y]), TABLE)


def test_matlabs_format_for_large_files(tmp_path):
    with h5py.File(path := tmp_path / "log.mat", "w", userblock_size=512) as file:
        for name, values in COLUMNS.items():
            file.create_dataset(name, data=values[None]).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert_array_equal(samples(path), TABLE)


def test_a_workbook_with_a_cover_a_title_dates_and_a_sheet_for_each_signal(tmp_path):
    start = datetime(2027, 1, 15, 8)
    with xlsxwriter.Workbook(tmp_path / "log.xlsx", {"default_date_format": "yyyy-mm-dd hh:mm:ss.000"}) as book:
        book.add_worksheet("Cover").write(2, 2, "Test report")
        book.add_worksheet("Empty")
        settings = book.add_worksheet("Settings")
        for number, row in enumerate([["Time", "Gain"], ["morning", 1], ["noon", 2]]):
            settings.write_row(number, 0, row)
        for name in "uy":
            sheet = book.add_worksheet(name.upper())
            sheet.write(0, 1, "Rig 4")
            sheet.write_row(2, 1, ["Time", name])
            sheet.write_column(3, 1, [start + timedelta(seconds=t) for t in T])
            sheet.write_column(3, 2, COLUMNS[name] / 3)
    assert_allclose(samples(tmp_path / "log.xlsx") - [1.8e9, 0, 0], TABLE / [1, 3, 3], rtol=1e-12, atol=1e-6)


def test_waveforms_that_start_apart_are_joined_by_their_times(tmp_path):
    start = np.datetime64("2027-01-15T08:00:00", "us")
    with TdmsWriter(tmp_path / "log.tdms") as writer:
        slow = {"wf_increment": 1.0, "wf_start_time": start, "unit_string": "N"}
        late = {"wf_increment": 100, "wf_xunit_string": "ms", "wf_start_time": start + np.timedelta64(2, "s")}
        writer.write_segment([ChannelObject("a", "u", U[::10].copy(), slow), ChannelObject("b", "y", Y[20:], late)])
    assert_allclose(samples(tmp_path / "log.tdms")[2:], TABLE[20:])


@pytest.mark.parametrize("encoding", ["json", "ros1"])
def test_mcap_messages_in_other_encodings(tmp_path, encoding):
    log_writers.mcap(tmp_path / "log.mcap", COLUMNS, encoding)
    assert_array_equal(samples(tmp_path / "log.mcap", ["/rig.u"], ["rig.y*1"]), TABLE)


def test_a_ros_2_bag_is_read_from_its_folder_or_its_database(tmp_path):
    log_writers.ros_bag(tmp_path / "drive", COLUMNS)
    for path in (tmp_path / "drive", tmp_path / "drive" / "drive.db3"):
        assert_array_equal(samples(path), TABLE)


def test_a_folder_from_spark_is_one_table_in_the_order_of_time(tmp_path):
    (folder := tmp_path / "log.parquet").mkdir()
    for part in range(3):
        pl.DataFrame(COLUMNS)[part::3].write_parquet(folder / f"part-{part}.snappy.parquet")
        write(folder / f".part-{part}.snappy.parquet.crc", b"crc\0\0\2")
    write(folder / "_SUCCESS", "")
    assert_array_equal(samples(folder), TABLE)


def test_parquet_durations_keep_their_nanoseconds(tmp_path):
    pl.DataFrame(COLUMNS).with_columns(t=pl.duration(nanoseconds=pl.int_range(300) * 250)).write_parquet(
        tmp_path / "a.pq"
    )
    assert_allclose(samples(tmp_path / "a.pq")[:, 0], np.arange(300) * 250e-9)


def mdf(path, *groups, change=lambda file: None):
    with MDF() as file:
        for group in groups:
            file.append(group)
        change(file)
        file.save(path)
    return path


def test_an_mdf_value_with_a_name_keeps_its_scaling_and_can_be_compared(tmp_path):
    table = {"val_0": 30000, "text_0": b"No torque", "default_addr": {"a": 0.1, "b": -3000}}
    torque = Signal(np.array([30000, 31000, 29000], "u2"), T[:3], name="y", conversion=table)
    rows, _ = aligned(mdf(tmp_path / "log.mf4", [torque]), ["y == 'No torque'"])
    assert_allclose(rows[:, :2], [[1, 0], [0, 100], [0, -100]])


@pytest.mark.parametrize("master", [("angle", 2), ("distance", 3), ("index", 4), None])
def test_an_mdf_master_that_is_no_time_is_not_taken_for_seconds(tmp_path, master):
    def without_master(file):
        channel = file.groups[0].channels[0]
        channel.channel_type, channel.sync_type, channel.name, channel.unit = 0, 0, "position", ""

    signals = [Signal(COLUMNS[name], 7 * T, name=name, master_metadata=master) for name in "uy"]
    path = mdf(tmp_path / "log.mf4", signals, change=(lambda file: None) if master else without_master)
    rows, source = aligned(path)
    assert source.clock is None
    assert_array_equal(rows[:, :2], TABLE[:, 1:])


def test_mdf_values_that_are_marked_invalid_are_missing(tmp_path):
    def all_invalid(file):
        file.groups[0].channels[3].flags |= 1

    signals = [Signal(U, T, name="u"), Signal(Y, T, name="y", invalidation_bits=T > 20), Signal(Y, T, name="z")]
    path = mdf(tmp_path / "log.mf4", signals, change=all_invalid)
    assert_array_equal(samples(path)[:, 2], np.where(T > 20, np.nan, Y))
    with pytest.raises(ValueError, match="'z' has no numbers"):
        aligned(path, outputs=["z"])

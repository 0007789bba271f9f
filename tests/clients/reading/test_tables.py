import gzip
import json
import re
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.logs import aligned, csv_text, lag, write
from thetahat.clients.reading import text
from thetahat.clients.reading.alignment.aligner import Needs
from thetahat.clients.reading.tables.numbers import readings

TABLE = lag()
CLEAN = csv_text(TABLE)
BODY = CLEAN.partition("\n")[2]
LINES = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SPACED = CLEAN.replace(",", " ")
RECORDS = [dict(zip("tuy", row, strict=True)) for row in TABLE.tolist()]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)
LONG = [(t, name, value) for t, u, y in TABLE.tolist() for name, value in (("u", u), ("y", y))]
UNTIMED = [f"\t{u}\t{y}\n" for _, u, y in TABLE.tolist()]
LABVIEW = """LabVIEW Measurement\t
Writer_Version\t2
Reader_Version\t2
Separator\tTab
Decimal_Separator\t.
Multi_Headings\tNo
X_Columns\tOne
Time_Pref\tRelative
Date\t2026/03/29
Time\t10:15:02.5
***End_of_Header***\t
\t
Channels\t2\t\t
Samples\t300\t300\t
Date\t2026/03/29\t2026/03/29\t
Time\t10:15:02.5\t10:15:02.5\t
Y_Unit_Label\tVolts\tVolts\t
X_Dimension\tTime\tTime\t
X0\t0.0000000000000000E+0\t0.0000000000000000E+0\t
Delta_X\t0.100000\t0.100000\t
***End_of_Header***\t\t\t
X_Value\tu\ty\tComment
"""


def long_text(rows):
    return "time,signal,value\n" + "".join(f"{t},{name},{value}\n" for t, name, value in rows)


SAVED_OTHERWISE = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": re.sub(r"[^;\n]+", r'"\g<0>"', EUROPEAN).replace(";", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": "".join("".join(f"{cell:>12}" for cell in line.split(",")) + "\n" for line in LINES),
    "numpy's savetxt": "# " + SPACED,
    "numpy's savetxt, appended to": "\n".join(
        ["# t u y", *SPACED.split("\n")[1:100], "# t u y", *SPACED.split("\n")[100:]]
    ),
    "spaces and a commented units row": "% t u y\n% s N m/s\n" + SPACED.partition("\n")[2],
    "spaces before units": "# t [s] u (N) y [m/s]\n" + SPACED.partition("\n")[2],
    "spaces and a column named #": "# t u y\n" + "".join(f"{k} {t} {u} {y}\n" for k, (t, u, y) in enumerate(TABLE)),
    "spaces around cells": CLEAN.replace(",", " , "),
    "byte order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16, big-endian, with tabs": ("\ufeff" + CLEAN.replace(",", "\t")).encode("utf-16-be"),
    "a run of zeros after a power cut": CLEAN + "\0" * 4000,
    "compressed under another name": gzip.compress(CLEAN.encode()),
    "a time known only by its unit": "Offset,u,y\ns,N,m/s\n" + BODY,
    "a line of JSON above the header": '{"a":1,"b":"x","c":[2,3],"time":"y"}\n' + CLEAN,
    "a rate above the header": "Sample rate: 10 Hz\n" + csv_text(TABLE[:, 1:], "u,y"),
    "a step above the header": "# Sampling interval [ms],100\n" + csv_text(TABLE[:, 1:], "u,y"),
    "a line for each channel": "".join(f"Channel : {name}\nID : 1\nRange : 5,0\n" for name in "uy")
    + "".join(f"00:00:{t:06.3f},{u},{y}\n" for t, u, y in TABLE),
    "laps that start again": "Duration,29.9\n" + csv_text(np.column_stack([np.arange(300) % 64 / 10, TABLE[:, 1:]])),
    "LabVIEW in segments without a time": "".join(
        [LABVIEW, *UNTIMED[:99], LABVIEW[LABVIEW.index("Channels") :], *UNTIMED[99:]]
    ),
    "a comma in a name's brackets": "t,Lambda (1,2),u,y\n" + "".join(f"{t},1,{u},{y}\n" for t, u, y in TABLE),
    "a table of events above": "Event,Time,Kind\n1,0.0,start\n2,29.9,stop\n\n" + CLEAN,
    "a wide line of details above": "TOA,Station,Logger,Time,Program,Table\n" + CLEAN,
    "a unit of time stamps": "TIMESTAMP,u,y\nTS,Deg C,RN\n,Smp,Avg\n" + BODY,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "windows code page": ("t,u [°C],y [µm]\n" + BODY).encode("cp1252"),
    "no final newline": CLEAN.strip(),
    "title": "Test drive, 3 March\n\n" + CLEAN,
    "padded metadata": "Rate,10,\nChannels,2,\n10,20,\n,,\n" + CLEAN,
    "title and decimal commas": "Fahrt 12, Prüfstand\nsep=;\n" + EUROPEAN,
    "commented header": "# made by a script\n# " + CLEAN,
    "units row": "t,u,y\ns,N,m/s\n" + BODY,
    "rare units": "Time,u,y\nsec,counts,furlongs\n" + BODY,
    "group row": "Clock,Engine,Wheels\n" + CLEAN,
    "header case and units": "TIME (s), U [N] ,Y_mps\n" + BODY,
    "empty rows": "\n".join([*LINES[:5], "", ",,", "   ", *LINES[5:], "", ",,", ""]),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on rows only": "t,u,y\n" + BODY.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-", "−"),
    "header again": "\n".join([*LINES[:100], *LINES[:1], *LINES[100:]]),
    "header again, reordered": "\n".join(LINES[:101]) + "\n" + csv_text(TABLE[100:, [0, 2, 1]], "t,y,u"),
    "comments in cells": "t,u,y,note\n" + BODY.replace("\n", ',"a, b\nc"\n'),
    "milliseconds": "Time (ms),u,y\n" + "".join(f"{round(t * 1000)},{u},{y}\n" for t, u, y in TABLE.tolist()),
    "milliseconds in cells": "Time,u,y\n" + "".join(f"{round(t * 1000)} ms,{u},{y}\n" for t, u, y in TABLE.tolist()),
    "units in cells": "t,u,y\n" + "".join(f"{t},{u}%,{y} km/h\n" for t, u, y in TABLE.tolist()),
    "R's row names": '"t" "u" "y"\n' + "".join(f'"{2 * k}" {t} {u} {y}\n' for k, (t, u, y) in enumerate(TABLE)),
    "R's bare row names": "t,u,y\n" + "".join(f"{k},{line}\n" for k, line in enumerate(LINES[1:], 1)),
    "LabVIEW": LABVIEW + BODY.replace(",", "\t"),
    "LabVIEW with decimal commas": (LABVIEW + BODY.replace(",", "\t")).replace(".", ","),
    "LabVIEW in segments": "\n".join(
        [LABVIEW, *LINES[1:100], LABVIEW[LABVIEW.index("Channels") :], *LINES[100:]]
    ).replace(",", "\t"),
    "shuffled": csv_text(np.random.default_rng(0).permutation(TABLE)),
    "long, shuffled": long_text(LONG[k] for k in np.random.default_rng(0).permutation(len(LONG))),
    "a lap's time first": csv_text(np.column_stack([TABLE[:, 0] % 7, TABLE]), "Lap time,Session time,u,y"),
    "a lap's time, in one lap": csv_text(np.column_stack([TABLE[:, 0] + 5, TABLE]), "Lap time,Elapsed time 2,u,y"),
    "a stopwatch first": csv_text(np.column_stack([TABLE[:, 0] % 7, TABLE]), "Step time,Test time,u,y"),
    "newest first": csv_text(TABLE[::-1]),
    "long, newest first": long_text(LONG[::-1]),
    "the time twice": csv_text(TABLE[:, [0, 1, 0, 2]], "Time,u,Time,y"),
    "long": long_text(LONG),
    "long, signal by signal": long_text(sorted(LONG, key=lambda row: row[1])),
    "json lines": JSONL,
    "json lines from windows": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "json lines with a title": "Test drive\n" + JSONL,
    "json array": json.dumps(RECORDS, indent=1),
    "json texts": "".join(json.dumps({k: str(v).replace(".", ",") for k, v in r.items()}) + "\n" for r in RECORDS),
    "json nested": "".join(json.dumps({"ts": r["t"], "data": {"U": r["u"], "Y": r["y"]}}) + "\n" for r in RECORDS),
    "json long": "".join(json.dumps({"timestamp": t, "name": n, "value": v}) + "\n" for t, n, v in LONG),
    "json a key a line": "".join(json.dumps({"t": t, name: value}) + "\n" for t, name, value in LONG),
}


@pytest.mark.parametrize("piece_bytes", [text.PIECE_BYTES, 1500])
@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_a_file_saved_another_way_gives_the_same_samples(tmp_path, monkeypatch, way, piece_bytes):
    monkeypatch.setattr(text, "PIECE_BYTES", piece_bytes)
    rows, _ = aligned(write(tmp_path / "log.txt", SAVED_OTHERWISE[way]))
    assert_array_equal(rows[:, [2, 0, 1]], TABLE)


def test_parquet_compressed_and_utf16_files_give_the_same_samples(tmp_path):
    pl.DataFrame(RECORDS).write_parquet(tmp_path / "wide [1].parquet")
    long = pl.DataFrame(LONG, {"t": pl.Float64, "name": pl.Categorical, "value": pl.Float64}, orient="row")
    long.write_parquet(tmp_path / "long.parquet")
    write(tmp_path / "log.csv.gz", gzip.compress(CLEAN.encode()))
    for path in list(tmp_path.iterdir()):
        assert_array_equal(aligned(path)[0][:, [2, 0, 1]], TABLE)
    rows, _ = aligned(write(tmp_path / "log.txt", CLEAN.encode("utf-16")), encoding="utf-16")
    assert_array_equal(rows[:, [2, 0, 1]], TABLE)


def test_mdf_channels_at_their_own_rates_are_merged(tmp_path):
    from asammdf import MDF, Signal

    t, u, y = TABLE.T
    with MDF() as file:
        file.append([Signal(u[::10], t[::10], name="U", unit="N")])
        file.append([Signal(y, t, name="Y", unit="m/s")])
        file.save(tmp_path / "log.mf4")
    rows, source = aligned(tmp_path / "log.mf4")
    assert_array_equal(rows[:, [2, 0, 1]], TABLE)
    assert source.signals(bool) == [("U", "N"), ("Y", "m/s")]


START = datetime(2026, 3, 29, 23, 59, 50, tzinfo=UTC)


def dated(spell, header="time;u;y", start=START):
    moments = (start + timedelta(seconds=t) for t in TABLE[:, 0])
    return header + "\n" + "".join(f"{spell(m)};{u};{y}\n" for m, (_, u, y) in zip(moments, TABLE, strict=True))


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S,%f",
        "%Y/%m/%d %H:%M:%S.%f",
        "%d.%m.%Y %H:%M:%S.%f",
        "%d/%m/%Y %H:%M:%S.%f",
        "%m/%d/%y %I:%M:%S.%f %p",
        "%d-%b-%Y %H:%M:%S.%f",
        "%B %d, %Y %H:%M:%S.%f",
        "%a %b %d %H:%M:%S.%f GMT+00:00 %Y",
        "%Y%m%dT%H%M%S.%f",
        "%Y年%m月%d日 %H:%M:%S.%f",
        lambda moment: moment.astimezone(timezone(timedelta(hours=-5.5))).isoformat(),
        lambda moment: moment.timestamp(),
        lambda moment: round(moment.timestamp() * 1000),
    ],
)
def test_date_spellings_give_the_same_times(tmp_path, spelling):
    spell = spelling if callable(spelling) else lambda moment: moment.strftime(spelling)
    rows, _ = aligned(write(tmp_path / "log.csv", dated(spell)))
    assert_array_equal(rows[:, 2], START.timestamp() + TABLE[:, 0])


def test_the_date_column_of_a_file_with_the_newest_row_first_is_not_its_clock(tmp_path):
    start = START - timedelta(hours=1)
    header, *lines = dated(lambda m: f"{m:%d.%m.%Y;%H:%M:%S.%f}", "Date;Time;u;y", start).splitlines()
    rows, _ = aligned(write(tmp_path / "log.csv", "\n".join([header, *lines[::-1]])))
    assert_array_equal(rows[:, 2], start.timestamp() + TABLE[:, 0])


def test_a_date_column_joins_its_time_column(tmp_path):
    rows, _ = aligned(write(tmp_path / "log.csv", dated(lambda m: f"{m:%d.%m.%Y;%H:%M:%S.%f}", "Date;Time;u;y")))
    assert_array_equal(rows[:, 2], START.timestamp() + TABLE[:, 0])


@pytest.mark.parametrize("spelling", ["%H:%M:%S.%f", "%I:%M:%S.%f %p", "%M:%S.%f"])
def test_a_clock_without_a_date_runs_on_past_midnight(tmp_path, spelling):
    rows, _ = aligned(write(tmp_path / "log.csv", dated(lambda moment: moment.strftime(spelling))))
    assert_allclose(rows[:, 2] - rows[0, 2], TABLE[:, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("content", "message", "option", "column", "expected"),
    [
        (
            "time,u,y\n01/02/2026 00:00:00,1,2\n01/02/2026 00:00:01,2,3\n",
            "'01/02/2026'.*--dates",
            {"dates": "day-first"},
            2,
            1769904000,
        ),
        ("t;u;y\n0;1,234;2\n1;2,345;3\n", "'1,234' in column 'u'.*--decimal", {"decimal": "comma"}, 0, 1.234),
        ("t;u;y\n0;1.234;2\n1;999;3\n", "'1.234' in column 'u'.*--decimal", {"decimal": "comma"}, 0, 1234),
        ('t,u,y\n0,"1,234",2\n1,999,3\n', "--decimal", {"decimal": "point"}, 0, 1234),
        ("time,u,y\n10:01,1,2\n10:02,2,3\n", "hours:minutes or minutes:seconds", {"time_unit": "min"}, 2, 36060),
        ("time,u,y\n0,1,2\n100,2,3\n200,2,3\n", "goes up by 100.*--time-unit", {"time_unit": "ms"}, 2, 0),
        (
            "time,u,y\n46000.5,1,2\n46000.50001,2,3\n46000.50002,2,3\n",
            "spreadsheet's days",
            {"time_unit": "d"},
            2,
            46000.5 * 86400,
        ),
    ],
)
def test_what_is_ambiguous_is_refused_until_an_option_settles_it(tmp_path, content, message, option, column, expected):
    path = write(tmp_path / "log.csv", content)
    with pytest.raises(ValueError, match=message):
        aligned(path)
    assert aligned(path, **option)[0][0, column] == expected


def test_other_cells_settle_what_a_separator_of_thousands_is(tmp_path):
    rows, _ = aligned(write(tmp_path / "log.csv", "t;u;y\n0;1.234;2,5\n0,5;1.234.567,5;1,250\n"))
    assert rows[:, :2].tolist() == [[1234, 2.5], [1234567.5, 1.25]]


@pytest.mark.parametrize("cell", ["1.2.3", "12abc", "28-mar", "08:28", "0x1F", "1,2,3", "(5", "1e", "5k"])
def test_a_cell_that_only_begins_like_a_number_is_not_one(cell):
    assert not readings(cell)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("t,u,y\n", "no rows of numbers"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (CLEAN.replace(".", ","), "decimal commas"),
        ("wall time u y\n" + BODY.replace(",", " "), "line 1 has 4 words, but the rows have 3 cells"),
        ("t,u,speed\n" + BODY, "no signal 'y'"),
        ("t,u,y (GPS),y (OBD)\n0,1,2,3\n", "fits several signals: 'y .GPS.', 'y .OBD.'"),
        ("t,u,y\n0,first,2\n1,second,3\n", "'u' has no numbers, but text such as 'first'"),
        ("time,u,y\nnoon,1,2\nlater,2,3\n", "'noon' in column 'time' is not a time"),
    ],
)
def test_a_file_that_cannot_be_used_gets_a_message_with_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        aligned(write(tmp_path / "log.csv", content))


def test_a_number_in_another_unit_is_not_taken_at_its_face(tmp_path):
    cells = [("u", "2 A"), ("y", "1.2 V"), ("u", "3 A"), ("y", "980 mV"), ("u", "4"), ("y", "1.1v")]
    log = "t,name,value\n" + "".join(f"{k // 2},{name},{cell}\n" for k, (name, cell) in enumerate(cells))
    rows, source = aligned(write(tmp_path / "log.csv", log))
    assert_array_equal(rows[:, :2], [[2, 1.2], [3, np.nan], [4, 1.1]])
    assert source.tally.examples == {"y": "980 mV"}


def test_a_miss_lists_the_nearest_names_first(tmp_path):
    path = write(tmp_path / "log.csv", "t,Engine RPM,Vehicle Speed [km/h],u\n0,1,2,3\n")
    with pytest.raises(ValueError, match="nearest are: 'Vehicle Speed"):
        aligned(path, outputs=["sped"])


def test_every_row_is_used_or_skipped_for_a_reason(tmp_path):
    odd = ["", "t,u,y", "0.45,1,2,3", "soon,1,2", "0.46,-,-", "0.47,#DIV/0!,2"]
    rows, source = aligned(write(tmp_path / "log.csv", "\n".join([*LINES[:6], *odd, *LINES[6:], "30,1"])))
    assert (source.tally.read, source.tally.used, len(rows)) == (307, 301, 301)
    assert set(source.tally.skipped) == {
        "empty",
        "the header again",
        "more cells than the header has",
        "no readable time",
        "none of the wanted signals",
        "the last line is cut short",
    }
    assert source.tally.examples == {"u": "#DIV/0!"}


@pytest.mark.parametrize("name", ["T", "Injection time (ms)", "t (°C)"])
def test_a_signal_that_is_only_named_like_a_time_is_not_the_clock(tmp_path, name):
    table = np.column_stack([np.random.default_rng(0).normal(size=len(TABLE)), TABLE[:, 1:]])
    assert aligned(write(tmp_path / "log.csv", csv_text(table, f"{name},u,y")))[1].clock is None


def test_a_time_in_minutes_says_so_in_its_cells(tmp_path):
    rows, _ = aligned(write(tmp_path / "log.csv", "Time,u,y\n0 min,1,2\n0.5 min,2,3\n1 min,3,4\n"))
    assert rows[:, 2].tolist() == [0, 30, 60]


@pytest.mark.parametrize("name", ["time", "created_at", ""])
@pytest.mark.parametrize("order", [np.arange(300), np.arange(300)[::-1], np.random.default_rng(0).permutation(300)])
def test_dates_are_the_clock_under_any_name_and_in_any_order(tmp_path, name, order):
    header, *lines = dated(str, f"{name};u;y").splitlines()
    rows, _ = aligned(write(tmp_path / "log.csv", "\n".join([header, *(lines[k] for k in order)])))
    assert_array_equal(rows[:, [2, 0, 1]], TABLE + np.array([START.timestamp(), 0, 0]))


def test_a_date_that_stands_still_is_not_the_clock(tmp_path):
    log = dated(lambda _: START, "serviced;u;y")
    assert aligned(write(tmp_path / "log.csv", log))[1].clock is None


def test_a_file_with_the_newest_row_first_cannot_be_followed(tmp_path):
    with pytest.raises(ValueError, match="--follow needs rows in the order of time"):
        aligned(write(tmp_path / "log.csv", csv_text(TABLE[::-1])), follow=True)


def test_signals_with_time_columns_of_their_own_are_not_paired_by_row(tmp_path):
    path = write(tmp_path / "log.csv", "Time,u,Time,y,z\n0,1,0,2,5\n1,2,2,3,6\n2,3,4,4,7\n")
    assert_array_equal(aligned(path)[0][:, :3], [[1, 2, 0], [2, np.nan, 1], [3, 3, 2], [3, 4, 4]])
    assert aligned(path, inputs=["z"], time="Time (2)")[0][:, 2].tolist() == [0, 2, 4]


def test_an_uneven_time_in_no_order_needs_a_word_only_where_the_order_matters(tmp_path):
    random = np.random.default_rng(0)
    table = np.column_stack([np.cumsum(random.uniform(0.01, 0.2, 300)), TABLE[:, 1:]])
    shuffled = random.permutation(table)
    path = write(tmp_path / "log.csv", csv_text(shuffled, "time,u,y"))
    with pytest.raises(ValueError, match=r"'time' are in no order.*--time time.*--time none"):
        aligned(path)
    assert_array_equal(aligned(path, time="time")[0][:, [2, 0, 1]], table)
    for options in ({"time": "none"}, {"needs": Needs(static=True)}, {"inputs": ["time", "u"]}):
        assert_array_equal(aligned(path, **options)[0][:, -3], shuffled[:, 2])


def test_a_shuffled_file_is_sorted_however_little_of_it_the_first_look_sees(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "HEAD_CHARACTERS", 1000)
    assert_array_equal(aligned(write(tmp_path / "log.csv", SAVED_OTHERWISE["shuffled"]))[0][:, [2, 0, 1]], TABLE)


def test_a_temperature_named_t_is_not_taken_for_a_shuffled_time(tmp_path):
    for digits in (1, 6):
        wandering = (20 + np.cumsum(np.random.default_rng(0).normal(0, 0.1, 300))).round(digits)
        path = write(tmp_path / "log.csv", csv_text(np.column_stack([wandering, TABLE[:, 1:]])))
        assert_array_equal(aligned(path)[0][:, :2], TABLE[:, 1:])


@pytest.mark.parametrize("piece_bytes", [text.PIECE_BYTES, 500])
@pytest.mark.parametrize("start", [START, START - timedelta(hours=14), START - timedelta(seconds=70)])
@pytest.mark.parametrize("step", [0.1, 1, 10])
def test_a_gps_time_of_day_runs_evenly_over_minutes_hours_and_midnight(tmp_path, monkeypatch, piece_bytes, start, step):
    monkeypatch.setattr(text, "PIECE_BYTES", piece_bytes)
    start -= timedelta(seconds=step)
    log = dated(lambda moment: f"{start + (moment - start) * round(10 * step):%H%M%S.%f}", "UTC time;u;y", start)
    rows, _ = aligned(write(tmp_path / "log.csv", log))
    assert_allclose(np.diff(rows[:, 2]), np.full(299, step), atol=1e-6)


@pytest.mark.parametrize("times", [[58, 59, 100, 101], [1258, 1259, 1260, 1300], [1220, 1221, 1300, 1301]])
def test_seconds_with_a_pause_are_not_taken_for_a_time_of_day(tmp_path, times):
    log = "time,u,y\n" + "".join(f"{t},1,{k}\n" for k, t in enumerate(times))
    assert aligned(write(tmp_path / "log.csv", log))[0][:, 2].tolist() == times


@pytest.mark.parametrize("spell", [str, lambda span: f"{span.days} days {datetime.min + span:%H:%M:%S.%f}"])
def test_a_duration_counts_its_days(tmp_path, spell):
    midnight = START.replace(hour=0, minute=0, second=0)
    rows, _ = aligned(write(tmp_path / "log.csv", dated(lambda moment: spell(moment - midnight))))
    assert_allclose(rows[:, 2], 86390 + TABLE[:, 0], atol=1e-9, rtol=0)


def test_a_history_from_home_assistant_is_a_long_table(tmp_path):
    rows = [(name, value, START + timedelta(seconds=t)) for t, name, value in sorted(LONG, key=lambda row: row[1])]
    lines = [f"sensor.{name},{value},{moment:%Y-%m-%dT%H:%M:%S.%f}Z\n" for name, value, moment in rows]
    samples, _ = aligned(write(tmp_path / "history.csv", "entity_id,state,last_changed\n" + "".join(lines)))
    assert_array_equal(samples[:, [2, 0, 1]], TABLE + np.array([START.timestamp(), 0, 0]))


def test_a_count_of_rows_is_not_a_row_name_where_the_last_column_lacks_its_own(tmp_path):
    log = "t,u,y\n" + "".join(f"{k},{u},{y},7\n" for k, (_, u, y) in enumerate(TABLE, 1))
    with pytest.raises(ValueError, match="Give each column a name"):
        aligned(write(tmp_path / "log.csv", log))


@pytest.mark.parametrize("name", ["time", "__index_level_0__"])
@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_parquet_durations_are_seconds_as_the_clock_and_as_signals(tmp_path, name, unit):
    frame = pl.DataFrame({"u": np.arange(300) % 7 * 500, "y": TABLE[:, 2], name: np.arange(300) * 100})
    frame = frame.with_columns(pl.col("u", name).cast(pl.Duration("ms")).dt.cast_time_unit(unit))
    frame.write_parquet(tmp_path / "log.parquet")
    rows, _ = aligned(tmp_path / "log.parquet")
    assert_allclose(rows[:, :3], np.column_stack([np.arange(300) % 7 / 2, TABLE[:, 2], TABLE[:, 0]]), rtol=1e-15)


def test_an_unnamed_column_of_durations_is_the_clock(tmp_path):
    log = ",u,y\n" + "".join(f"0 days 00:00:{t:09.6f},{u},{y}\n" for t, u, y in TABLE)
    assert_array_equal(aligned(write(tmp_path / "log.csv", log))[0][:, [2, 0, 1]], TABLE)


@pytest.mark.parametrize(("version", "name"), [("4.10", "log.mf4"), ("3.30", "log.mdf")])
def test_an_mdf_code_for_no_reading_is_missing_and_other_named_values_are_numbers(tmp_path, version, name):
    from asammdf import MDF, Signal

    t = np.arange(4.0)
    table = {"val_0": 0, "text_0": b"Standstill", "val_1": 65535, "text_1": b"SNA"}
    with MDF(version=version) as file:
        speed = Signal(np.array([0, 50, 65535, 70], "u2"), t, name="y", conversion=table)
        file.append([Signal(t, t, name="u"), speed])
        file.save(tmp_path / name)
    assert_array_equal(aligned(tmp_path / name)[0][:, 1], [0, 50, np.nan, 70])


@pytest.mark.parametrize(
    ("spelling", "start"), [("%Y-%m-%d 00:00:00;%H:%M:%S.%f", START.timestamp()), ("%Y-%m-%d %H:%M:%S;0:{}", 0)]
)
def test_a_date_is_joined_with_a_time_only_if_it_has_none_itself(tmp_path, spelling, start):
    log = dated(lambda m: m.strftime(spelling).format(f"00:{(m - START).total_seconds():04.1f}"), "Date;Time;u;y")
    assert_array_equal(aligned(write(tmp_path / "log.csv", log))[0][:, 2], start + TABLE[:, 0])


def test_a_slow_signal_may_come_first_with_a_shorter_time_column_of_its_own(tmp_path):
    cells = [f"{TABLE[10 * k, 0]},{TABLE[10 * k, 1]}" if k < 30 else "," for k in range(300)]
    log = "time,u,time,y\n" + "".join(f"{own},{t},{y}\n" for own, (t, _, y) in zip(cells, TABLE, strict=True))
    assert_array_equal(aligned(write(tmp_path / "log.csv", log))[0][:, [2, 0, 1]], TABLE)

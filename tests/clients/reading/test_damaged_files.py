import gzip
import random
import re
from contextlib import suppress

import numpy as np
import polars as pl
import pytest

from tests.clients.reading.test_tables import CLEAN, RECORDS, SAVED_OTHERWISE, TABLE, dated
from tests.logs import aligned, write
from thetahat.clients.reading.alignment.aligner import Needs
from thetahat.clients.reading.source import ReadOptions
from thetahat.clients.reading.survey import survey

SCRAPS = [b'"', b",", b";", b"\n", b"\r", b"\0", b"\xff", b"1e308", b"-1e308", b"9" * 400, b"{", b"[", b"]", b"null"]
SCRAPS += [b":", b" ", b"t,u,y\n", b"\\ud800", b"true", b"inf", b"2026-13-45", b"PM", b"@", b"\xd9\xa3", b"{}", b"^.*$"]
QUOTED = re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN)
FILES = [content if isinstance(content, bytes) else content.encode() for content in SAVED_OTHERWISE.values()]
FILES += [dated(spell).encode() for spell in (str, lambda m: f"{m:%d.%m.%Y %H:%M:%S.%f}", lambda m: f"{m:%X.%f}")] * 3


def read_or_refuse(path):
    with suppress(ValueError):
        survey(str(path), ReadOptions(), 0, print)
    with suppress(ValueError):
        rows, source = aligned(path, needs=Needs(even=True))
        assert rows.shape[1] == 4
        assert 0 <= source.tally.used <= source.tally.read


@pytest.mark.parametrize("seed", range(2))
def test_damaged_text_is_read_or_refused_and_never_crashes(tmp_path, seed):
    chance = random.Random(seed)
    for _ in range(50):
        content = chance.choice(FILES)[: chance.choice([40, 150, 600, 3000])]
        for _ in range(chance.randint(1, 6)):
            at = chance.randint(0, len(content))
            content = content[:at] + chance.choice(SCRAPS) + content[at + chance.choice([0, 0, 1, 5]) :]
        read_or_refuse(write(tmp_path / "log.csv", content))


@pytest.mark.parametrize("suffix", [".parquet", ".mf4", ".csv.gz", ".csv"])
def test_a_file_that_is_not_what_its_name_says_is_refused(tmp_path, suffix):
    with pytest.raises((ValueError, OSError)):
        aligned(write(tmp_path / f"log{suffix}", np.random.default_rng(0).bytes(5000)))


def test_a_compressed_file_that_is_damaged_inside_is_refused(tmp_path):
    packed = gzip.compress(CLEAN.encode())
    with pytest.raises(ValueError, match="compressed file is damaged"):
        aligned(write(tmp_path / "log.csv.gz", packed[:20] + bytes(40) + packed[60:]))


def test_parquet_columns_of_every_kind_can_be_surveyed(tmp_path):
    moment = pl.from_epoch(pl.col("t").cast(pl.Int64) + 1_800_000_000)
    pl.DataFrame(RECORDS).select(
        "u",
        time=moment.dt.replace_time_zone("Europe/Berlin"),
        date=moment.dt.date(),
        lap=moment - moment.first(),
        on=pl.col("u") > 0,
        money=pl.col("u").cast(pl.Decimal(10, 2)),
        nothing=None,
        items=pl.concat_list("u"),
        raw=pl.lit(b"\xff"),
    ).write_parquet(tmp_path / "log.parquet")
    found = survey(str(tmp_path / "log.parquet"), ReadOptions(), 0, print)
    assert (found.seconds, {signal.name: signal.max for signal in found.signals}["on"]) == (29, 1)


@pytest.mark.parametrize("last", ['"', '"30","1","', '"30","1","2'])
def test_a_last_line_that_is_cut_inside_quotes_is_skipped(tmp_path, last):
    rows, source = aligned(write(tmp_path / "log.csv", QUOTED + last))
    assert rows[:, [2, 0, 1]].tolist() == TABLE.tolist()
    assert source.tally.skipped == {"the last line is cut short": 1}


def test_a_whole_last_line_in_quotes_needs_no_newline(tmp_path):
    assert aligned(write(tmp_path / "log.csv", QUOTED.strip()))[0][:, [2, 0, 1]].tolist() == TABLE.tolist()

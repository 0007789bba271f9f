"""One module a kind of source, and the choice among them."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from thetahat.clients.reading.source import ReadOptions, Source
from thetahat.clients.reading.text import Text

CAN_LOGS = (".asc", ".blf", ".trc")
MDF_FILES = (".mf4", ".mdf")


def is_mqtt(location: str) -> bool:
    return location.startswith(("mqtt://", "mqtts://"))


def is_can_bus(location: str, reading: ReadOptions) -> bool:
    named_like_one = re.fullmatch(r"[a-z]*can\d+", location) and reading.dbc and not Path(location).exists()
    return location.startswith("can://") or bool(named_like_one)


@contextmanager
def extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ValueError(f"this needs the package {error.name}: pip install 'thetahat[{name}]'") from None


@contextmanager
def blamed_on(location: str) -> Iterator[None]:
    """Puts the source's name before a message about it."""
    try:
        yield
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        shown = "standard input" if location == "-" else re.sub(r"(?<=://).*@", "", location)  # without a password
        raise ValueError(f"{shown}: {error}") from None


def open_source(location: str, reading: ReadOptions) -> Source:
    """Readers are imported as they are needed: each stands on a library that takes a while to load."""
    suffix = Path(location).suffix.lower()
    if is_can_bus(location, reading):
        with extra("can"):
            from thetahat.clients.reading.formats.can_frames import CanBus
        return CanBus(location, reading)
    if "://" in location:
        raise ValueError("this command reads files, standard input (-) and can:// buses.")
    if location != "-" and not Path(location).exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), location)
    if suffix in (".xlsx", ".xls", ".ods"):
        raise ValueError("a workbook cannot be read. Save the sheet as CSV.")
    if suffix in (".parquet", ".pq"):
        from thetahat.clients.reading.formats.parquet import Parquet

        return Parquet(location, reading)
    if suffix in MDF_FILES and not reading.dbc:
        with extra("mdf"):
            from thetahat.clients.reading.formats.mdf import Mdf
        return Mdf(location, reading)

    text = Text(location, reading)
    head = "" if suffix in CAN_LOGS + MDF_FILES else text.head(lambda head: bool(re.search(r"\d", head)))
    candump = re.search(r"(?m)^\s*\(\d+\.\d+\) +\S+ +[0-9A-Fa-f]+#", head[:10_000])
    if candump or reading.dbc or suffix in CAN_LOGS:
        with extra("can"):
            from thetahat.clients.reading.formats.can_frames import Candump, CanFrames
        return Candump(location, reading, text) if candump else CanFrames(location, reading)

    from thetahat.clients.reading.formats.delimited import Delimited
    from thetahat.clients.reading.formats.json_lines import JsonLines, is_json

    return (JsonLines if is_json(head) else Delimited)(location, reading, text)

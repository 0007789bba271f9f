"""One module a kind of source, and the choice among them."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from thetahat.clients.reading.formats import signatures
from thetahat.clients.reading.formats.can.text_logs import line_parser
from thetahat.clients.reading.source import ReadOptions, Source
from thetahat.clients.reading.text import Text

#: Each format's module here, which has a function `read`, and the extra that holds its library.
_READERS = {
    signatures.PARQUET: ("parquet", ""),
    signatures.MDF: ("mdf", "mdf"),
    signatures.MATLAB: ("matlab", "logs"),
    signatures.WORKBOOK: ("workbook", "logs"),
    signatures.ULOG: ("ulog", "logs"),
    signatures.ROS_BAG: ("ros_bag", "logs"),
    signatures.MCAP: ("mcap_file", "logs"),
    signatures.TDMS: ("tdms", "logs"),
}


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
        raise ValueError(
            f"this needs the package {(error.name or name).partition('.')[0]}: pip install 'thetahat[{name}]'"
        ) from None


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
    if reading.beside:
        return _open_recording([location, *reading.beside], reading)
    if is_can_bus(location, reading):
        with extra("can"):
            from thetahat.clients.reading.formats.can.frames import CanBus
        return CanBus(location, reading)
    source = _open_frames(location, reading, text := _text_of(location, reading))
    if source is None and reading.dbc:
        raise ValueError(
            "--dbc decodes CAN frames, and this is no log of candump, Vector (ASC, BLF), PEAK (TRC), BUSMASTER, "
            "SavvyCAN or python-can. If it holds signals, leave --dbc out."
        )
    return source or _open_signals(location, reading, text)


def _open_recording(locations: list[str], reading: ReadOptions) -> Source:
    from thetahat.clients.reading.merging import Merged

    if reading.follow or any(name == "-" or Path(name).is_fifo() for name in locations):
        raise ValueError("only finished files can be joined, not pipes or files that are followed.")
    each, parts = replace(reading, beside=()), {}
    stems = [re.sub(r"\W", "_", Path(location).name.partition(".")[0]) for location in locations]
    for number, (location, stem) in enumerate(zip(locations, stems, strict=True), 1):
        with blamed_on(location) if number > 1 else nullcontext():
            text = _text_of(location, each)
            title = stem if stems.count(stem) == 1 and stem[:1].isalpha() else f"file{number}"
            parts[title] = _open_frames(location, each, text) or _open_signals(location, each, text)
    return Merged(locations[0], reading, parts, files=True)


def _text_of(location: str, reading: ReadOptions) -> Text | None:
    """None for a binary file of a known format."""
    if "://" in location:
        raise ValueError("this command reads files, standard input (-) and can:// buses.")
    if location != "-" and not Path(location).exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), location)
    binary = location != "-" and (signatures.binary_format(Path(location)) or location.lower().endswith(".blf.gz"))
    return None if binary else Text(location, reading)


def _open_frames(location: str, reading: ReadOptions, text: Text | None) -> Source | None:
    """None unless it is a log of CAN frames."""
    name = location.lower().removesuffix(".gz")
    if text is None:
        kind = signatures.BLF if name.endswith(".blf") else signatures.binary_format(Path(location))
        decoded = kind == signatures.MDF and not (reading.dbc and _holds_frames(location, reading))
        if decoded or kind not in (signatures.BLF, signatures.MDF, signatures.SQLITE):
            return None
        if kind == signatures.SQLITE and (not reading.dbc or name.endswith(".db3")):
            return None
    else:
        head = text.head(lambda head: bool(re.search(r"\d", head)))
        if not head.strip() and reading.dbc:
            raise ValueError("the file is empty.")
        if parser := line_parser(head):
            with extra("can"):
                from thetahat.clients.reading.formats.can.frames import TextLog
            return TextLog(location, reading, text, parser)
        if head.startswith("timestamp,arbitration_id,"):
            kind = "CSV"
        elif head.startswith(";$FILEVERSION") or (name.endswith(".trc") and head.startswith(";")):
            kind = "TRC"
        else:
            return None
    with extra("can"):
        from thetahat.clients.reading.formats.can.frames import LibraryLog
    return LibraryLog(location, reading, kind)


def _holds_frames(location: str, reading: ReadOptions) -> bool:
    return any("CAN_DataFrame" in signal.name for signal in _open_signals(location, reading, None).signals(bool))


def _open_signals(location: str, reading: ReadOptions, text: Text | None) -> Source:
    if text is not None:
        from thetahat.clients.reading.formats.delimited import Delimited
        from thetahat.clients.reading.formats.json_lines import JsonLines, is_json
        from thetahat.clients.reading.merging import one_or_merged

        table = JsonLines if is_json(text.head(lambda head: bool(re.search(r"\d", head)))) else Delimited
        return one_or_merged(location, reading, {"group": table(location, reading, text)})
    kind = signatures.binary_format(Path(location)) or ""
    kind = signatures.ROS_BAG if kind == signatures.SQLITE and location.lower().endswith(".db3") else kind
    if kind not in _READERS:
        remedy = "Unpack it first" if kind.endswith("archive") else "Export it as CSV or Parquet"
        raise ValueError(f"its format, {kind}, cannot be read. {remedy}.")
    module, extra_name = _READERS[kind]
    with extra(extra_name):
        read = import_module(f"{__name__}.{module}").read
    return read(location, reading)

"""Tells a binary file's format by its first bytes, since names mislead."""

import re
import zipfile
from pathlib import Path

#: The formats that can be read.
PARQUET, MDF, BLF, MATLAB, WORKBOOK, ULOG, ROS_BAG, MCAP, TDMS, SQLITE = (
    "Parquet", "MDF", "BLF", "MATLAB", "workbook", "ULog", "ROS bag", "MCAP", "TDMS", "SQLite",
)  # fmt: skip
_ZIP = "ZIP archive"
_BEGINNINGS = {
    rb"PAR1": PARQUET,
    rb"MDF {5}|UnFinMF ": MDF,
    rb"LOGG\x90\0": BLF,
    rb"MATLAB \d\.\d MAT-file": MATLAB,
    rb"\xd0\xcf\x11\xe0": WORKBOOK,
    rb"ULog\x01\x12\x35": ULOG,
    rb"#ROSBAG V": ROS_BAG,
    rb"\x89MCAP": MCAP,
    rb"TDSm": TDMS,
    rb"SQLite format 3\0": SQLITE,
    rb"PK\x03\x04": _ZIP,
    rb"7z\xbc\xaf": "7-Zip archive",
    rb"Rar!\x1a": "RAR archive",
    rb".{257}ustar[\0 ]": "tar archive",
    rb"BZh\d1AY": "bzip2 archive",
    rb"\xfd7zXZ": "xz archive",
    rb"\x28\xb5\x2f\xfd": "Zstandard archive",
    rb"\x89HDF": "HDF5",
    rb"CDF[\x01\x02\x05]": "NetCDF",
    rb"ARROW1": "Arrow",
    rb"Obj\x01": "Avro",
    rb"\x93NUMPY": "NumPy",
    rb"\x80[\x02-\x05]": "Python pickle",
    rb"TDSh": "TDMS index",
    rb"MLVLG\0": "MegaLogViewer",
    rb"\xa3\x95\x80": "ArduPilot DataFlash",
    rb"H Product:Blackbox": "Blackbox flight log",
    rb".{8}\.FIT": "Garmin FIT",
    rb"\xd4\xc3\xb2\xa1|\xa1\xb2\xc3\xd4|\n\r\r\n.{4}\x4d\x3c": "pcap",
    rb"RIFF.{4}WAVE": "WAV",
    rb"%PDF-": "PDF",
    rb"\x89PNG|\xff\xd8\xff": "image",
}


def binary_format(path: Path) -> str | None:
    """None for what is not known, and for a pipe, whose bytes can be read only once."""
    if path.is_dir():
        if (path / "metadata.yaml").exists():
            return ROS_BAG
        if parquet_files(path):
            return PARQUET
        raise ValueError("this is a folder, and neither a ROS 2 bag nor one of Parquet files. Name the files in it.")
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(264)
    found = next((name for start, name in _BEGINNINGS.items() if re.match(start, head, re.DOTALL)), None)
    # MATLAB's oldest format has no mark.
    if found is None and path.suffix.lower() == ".mat" and b"\0" in head:
        return MATLAB
    return WORKBOOK if found == _ZIP and _is_workbook(path) else found


def _is_workbook(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.startswith("xl/") or name == "content.xml" for name in archive.namelist())
    except zipfile.BadZipFile:
        return path.suffix.lower() in (".xlsx", ".xlsm", ".ods")


def parquet_files(folder: Path) -> list[Path]:
    """Without the checksums, markers and unfinished work that Spark leaves beside them."""
    found = (path for path in folder.rglob("*") if path.is_file() and path.stat().st_size)
    visible = [path for path in found if not any(part[0] in "._" for part in path.relative_to(folder).parts)]
    return sorted(path for path in visible if binary_format(path) == PARQUET or path.suffix == ".parquet")

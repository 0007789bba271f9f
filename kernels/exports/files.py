"""A model as the files of each format."""

from typing import NamedTuple

from thetahat.kernels.driver.recursion import Recursion
from thetahat.kernels.exports.c_code import c_files
from thetahat.kernels.exports.fmu import fmu_file
from thetahat.kernels.exports.mat import mat_file
from thetahat.kernels.exports.notes import warning
from thetahat.kernels.readout.local_model import LocalModel
from thetahat.kernels.readout.stepping import Stepper
from thetahat.kernels.spec import unknown_name

FORMATS = ("c", "fmu", "mat", "json")


class Exported(NamedTuple):
    files: dict[str, bytes]  # by name, the main one first
    warnings: list[str]


def export_files(engine: Recursion, format: str, stem: str, single: bool) -> Exported:
    if format not in FORMATS:
        raise ValueError(unknown_name(format, FORMATS, "format"))
    if single and format != "c":
        raise ValueError("only C can be written in float")
    if format != "json" and not engine.state.built:
        raise ValueError("there is no model yet: its outputs have not moved")
    export, lack = engine.export(), None
    if format == "c":
        files = {name: text.encode() for name, text in c_files(engine, export, stem, single).items()}
    elif format == "fmu":
        unit, lack = fmu_file(engine, export, stem)
        files = {f"{stem}.fmu": unit}
    elif format == "mat":
        files = {f"{stem}.mat": mat_file(LocalModel(Stepper(engine.assembly, engine.state)), export)}
    else:
        files = {f"{stem}.json": export.model_dump_json(indent=2).encode()}
    return Exported(files, [text for text in (warning(export), lack) if text])

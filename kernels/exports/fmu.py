"""An FMI 2.0 unit for co-simulation: the C of the model, its description, and a binary for this machine."""

import io
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree as tree

from thetahat.kernels.driver.recursion import Recursion
from thetahat.kernels.exports.c_code import c_files, opening_state, prefix_for, template
from thetahat.kernels.exports.notes import about, parameter_note, signal_note, unit_of
from thetahat.kernels.readout.reading import step_seconds
from thetahat.kernels.reports import Export

COMPILE_SECONDS = 25.0
_PLATFORMS = {"darwin": ("darwin64", "dylib"), "win32": ("win64", "dll")}
# Optimising takes far longer than compiling, and for a large network more than is allowed.
_OPTIMISED_BYTES = 200_000


def zipped(contents: Mapping[str, bytes]) -> bytes:
    """The same contents give the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in contents.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _text(text: str) -> str:
    """XML cannot hold most control characters, even escaped."""
    return "".join(letter if letter.isprintable() else letter.encode("unicode_escape").decode() for letter in text)


def _element(parent: tree.Element, tag: str, **attributes: object) -> tree.Element:
    return tree.SubElement(parent, tag, {key: _text(str(each)) for key, each in attributes.items() if each is not None})


def _variables(engine: Recursion, export: Export) -> tree.Element:
    """In the order of their value references."""
    model, s, variables, taken = engine.model, opening_state(engine), tree.Element("ModelVariables"), set[str]()

    def add(name: str, note: str | None, causality: str, variability: str, **real: object) -> None:
        # A regression's parameters are named like its inputs.
        while _text(name) in taken:
            name = f"{causality}.{name}"
        taken.add(_text(name))
        kinds = {"causality": causality, "variability": variability}
        variable = _element(
            variables, "ScalarVariable", name=name, valueReference=len(variables), **kinds, description=note
        )
        _element(variable, "Real", **real)

    for name, start in zip(model.inputs, s.signals.value[s.history.columns], strict=True):
        add(name, signal_note(export, name), "input", "continuous", unit=unit_of(export, name) or None, start=start)
    for name in model.spec.outputs:
        add(name, signal_note(export, name), "output", "continuous", unit=unit_of(export, name) or None)
    for name, value in zip(model.names, export.theta, strict=True):
        known = export.parameters.get(name)
        unit = (known.unit or None) if known else None
        add(name, parameter_note(export, name) if known else None, "parameter", "tunable", unit=unit, start=value)
    for name, start in zip(model.state_names, s.x, strict=True):
        add(f"start.{name}", f"The state {name} at the first sample", "parameter", "fixed", start=start)
    return variables


def _description(engine: Recursion, export: Export, name: str, guid: str) -> bytes:
    step, variables = step_seconds(engine.assembly, engine.state), _variables(engine, export)
    root = tree.Element(
        "fmiModelDescription",
        fmiVersion="2.0",
        modelName=name,
        guid=guid,
        description=_text(" ".join(about(export))),
        generationTool=f"thetahat {export.version}",
        variableNamingConvention="flat",
    )
    abilities = ("canHandleVariableCommunicationStepSize", "canGetAndSetFMUstate")
    flags = dict.fromkeys((*abilities, "canNotUseMemoryManagementFunctions"), "true")
    sources = _element(_element(root, "CoSimulation", modelIdentifier=name, **flags), "SourceFiles")
    for source in ("model.c", "fmu.c"):
        _element(sources, "File", name=source)
    if units := sorted({real.attrib["unit"] for real in variables.iterfind("*/Real[@unit]")}):
        definitions = _element(root, "UnitDefinitions")
        definitions.extend(tree.Element("Unit", name=unit) for unit in units)
    _element(root, "DefaultExperiment", startTime=0.0, stopTime=1000 * step, stepSize=step)
    root.append(variables)
    structure = _element(root, "ModelStructure")
    for kind in ("Outputs", "InitialUnknowns"):
        unknowns = _element(structure, kind)
        for j in range(len(export.spec.outputs)):
            _element(unknowns, "Unknown", index=len(engine.model.inputs) + j + 1)
    tree.indent(root)
    return bytes(tree.tostring(root, "UTF-8", xml_declaration=True))


def _compile(sources: Mapping[str, str]) -> bytes:
    """Raises `OSError` with what stood in the way."""
    compiler = shlex.split(os.environ.get("CC") or shutil.which("cc") or "gcc")
    if not shutil.which(compiler[0]):
        raise OSError("no C compiler was found (install one, or set CC)")
    level = "-O2" if len(sources["model.c"]) < _OPTIMISED_BYTES else "-O0"
    with tempfile.TemporaryDirectory() as folder:
        for name, text in sources.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        flags = ["-std=c99", level, "-shared", "-fPIC", "-fvisibility=hidden", "-pipe", "-o", "unit.bin"]
        with subprocess.Popen(
            [*compiler, *flags, "model.c", "fmu.c", "-lm"],
            cwd=folder,
            env=os.environ | {"TMPDIR": folder},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            try:
                messages = process.communicate(timeout=COMPILE_SECONDS)[0]
            except subprocess.TimeoutExpired:
                # The compiler's own children do the work.
                process.kill() if sys.platform == "win32" else os.killpg(process.pid, signal.SIGKILL)
                raise OSError(f"compiling it took more than the limit of {COMPILE_SECONDS:g} s") from None
        if process.returncode:
            raise OSError(f"the compiler failed: {messages.decode(errors='replace')[:300].strip()}")
        return Path(folder, "unit.bin").read_bytes()


def fmu_file(engine: Recursion, export: Export, stem: str) -> tuple[bytes, str | None]:
    """The unit, and why it has no binary, if it has none."""
    name, sources = prefix_for(stem), c_files(engine, export, "model")
    guid = f"{{{uuid.uuid5(uuid.NAMESPACE_OID, name + ''.join(sources.values()))}}}"
    sources["fmu.c"] = template("fmu.c").substitute(guid=guid)
    contents = {"modelDescription.xml": _description(engine, export, name, guid)}
    contents |= {f"sources/{source}": text.encode() for source, text in sources.items()}
    contents["resources/model.json"] = export.model_dump_json().encode()
    platform, suffix = _PLATFORMS.get(sys.platform, ("linux64", "so"))
    try:
        contents[f"binaries/{platform}/{name}.{suffix}"] = _compile(sources)
    except OSError as error:
        return zipped(contents), f"The FMU holds its sources but no binary, since {error}."
    return zipped(contents), None

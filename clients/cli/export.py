import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from thetahat.clients.cli import options


def export(
    source: Annotated[str, Argument(help="A file from `fit --save`, or a session's id.")],
    output: Annotated[Path, Option(metavar="FILE", help="What to write. C gets its header beside it.")],
    format: Annotated[Literal["c", "fmu", "mat", "json"] | None, Option(help="[default: by FILE's ending]")] = None,
    single: Annotated[bool, Option("--float", help="C in float, not double.")] = False,
    url: options.Url = None,
) -> None:
    """Write a model as C, as an FMU, as a MAT-file or as JSON."""
    from thetahat.clients.cli import terminal
    from thetahat.clients.cli.fit import check_target
    from thetahat.kernels import Estimator

    kind = format or output.suffix[1:].lower()
    if kind not in ("c", "fmu", "mat", "json"):
        raise ValueError(f"the name {output} does not tell the format: give --format c, fmu, mat or json.")
    if kind == "c" and output.suffix.lower() == ".h":
        raise ValueError(
            f"give the source's name, such as {output.with_suffix('.c')}; the header is written beside it."
        )
    check_target(output, [Path(source)])
    targets = [output, output.with_suffix(".h")] if kind == "c" else [output]
    check_target(targets[-1], [Path(source)])
    saved = Path(source).read_bytes() if Path(source).is_file() else _of_session(source, url)
    exported = Estimator.from_bytes(saved).export_files(kind, output.stem, single=single)
    for target, content in zip(targets, exported.files.values(), strict=True):
        target.write_bytes(content)
    terminal.show(terminal.text(f"Wrote {' and '.join(map(str, targets))}"))
    for warning in exported.warnings:
        terminal.notice(warning)


def _of_session(session: str, url: str | None) -> bytes:
    """It is exported here, so that an FMU has this machine's binary."""
    from thetahat.clients import Client, ServiceError
    from thetahat.service.limits import SESSION_ID

    if not re.fullmatch(SESSION_ID, session):
        raise ValueError(f"there is no file {session}.")
    try:
        with Client(url) as client:
            return bytes(client.export(session, format="estimator"))
    except ServiceError as error:
        raise ValueError(f"there is no file {session}, and no session's model by that name: {error}") from None

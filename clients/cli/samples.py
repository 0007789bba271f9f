from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from thetahat.clients.cli import options


def samples(
    session: Annotated[str, Argument(metavar="ID", help="The session.")],
    output: Annotated[Path, Option(metavar="FILE", help="What to write.")],
    format: Annotated[
        Literal["parquet", "csv"] | None, Option(help="[default: csv if FILE ends so, or else parquet]")
    ] = None,
    since: Annotated[int, Option(min=0, metavar="SEQ", help="The first sample.")] = 0,
    until: Annotated[int | None, Option(min=0, metavar="SEQ", help="The first that is left out.")] = None,
    predictions: Annotated[bool, Option("--predictions", help="Add what the session predicted.")] = False,
    url: options.Url = None,
) -> None:
    """Download the samples that the server has kept of a session."""
    from thetahat.clients import Client
    from thetahat.clients.cli import terminal
    from thetahat.clients.cli.fit import check_target

    check_target(output, [])
    with Client(url) as client:
        kept = client.kept(session)
        first, stop = max(since, kept["first"]), kept["next"] if until is None else min(until, kept["next"])
        kind = format or ("csv" if output.suffix.lower() == ".csv" else "parquet")
        client.save_samples(session, output, format=kind, since=first, until=stop, predictions=predictions)
    if first > since:
        terminal.notice(f"The samples before seq {first:,} are not kept.")
    what = f"seq {first:,} to {stop - 1:,}" if first < stop else "no samples"
    terminal.show(terminal.text(f"Wrote {what} to {output}"))

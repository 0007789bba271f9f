"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Url = Annotated[
    str | None, Option("--url", metavar="URL", help="The server. [default: $THETAHAT_URL, or http://127.0.0.1:8000]")
]
Sources = Annotated[list[str], Argument(metavar="SOURCE", help="A file, - for standard input, can://… or mqtt://…")]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead.")]

Inputs = Annotated[
    list[str] | None,
    Option("--input", metavar="COLUMN", help="A signal that drives the model, or NAME=EXPRESSION. Repeat for more."),
]
Outputs = Annotated[
    list[str] | None,
    Option("--output", metavar="COLUMN", help="A signal to predict, or NAME=EXPRESSION. Repeat for more."),
]
SpecFile = Annotated[str | None, Option("--spec", metavar="FILE", help="A spec in TOML or JSON, or a preset's name.")]
Model = Annotated[
    str | None,
    Option("--model", metavar="KIND", help="Without a spec: auto (the default), regression, arx, oe, neural…"),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="A constant, a first guess or a table's file. Repeat for more."),
]
Without = Annotated[
    list[str] | None,
    Option("--without", metavar="SIGNAL", help="Leave out an optional signal of the spec. Repeat for more."),
]
LearnWhen = Annotated[str | None, Option("--learn-when", metavar="EXPRESSION", help="Learn only while this holds.")]
Dt = Annotated[float | None, Option("--dt", metavar="SECONDS", help="The time between samples.")]
Stale = Annotated[
    float | None,
    Option(
        "--stale",
        min=0,
        metavar="SECONDS",
        help="Hold a signal's last value this long; inf for ever. [default: by its rate]",
    ),
]

Time = Annotated[
    str | None, Option("--time", metavar="COLUMN", help="The time column, or none. [default: found by name]")
]
TimeUnit = Annotated[
    Literal["s", "ms", "us", "ns", "min", "h", "d"] | None, Option("--time-unit", help="The unit of a numeric time.")
]
Dates = Annotated[Literal["day-first", "month-first"] | None, Option("--dates", help="How to read 01/02/2026.")]
Decimal = Annotated[Literal["point", "comma"] | None, Option("--decimal", help="How to read 1,234 and 1.234.")]
Encoding = Annotated[
    str, Option("--encoding", metavar="NAME", help="Of a text file. [default: UTF-8]", show_default=False)
]
Merge = Annotated[bool, Option("--merge", help="The files are of one recording: join them by time.")]
Dbc = Annotated[Path | None, Option("--dbc", metavar="FILE", help="The database that names a CAN source's signals.")]
Ignore = Annotated[
    list[str] | None,
    Option("--ignore", metavar="NAME", help="A CAN bus or sender to leave out, or a column that names devices."),
]


def recording(sources: list[str], merge: bool) -> tuple[str, list[str]]:
    """The first source, and those that are joined with it."""
    if len(sources) > 1 and not merge:
        raise ValueError("give one source at a time, or --merge for files of one recording.")
    return sources[0], sources[1:]

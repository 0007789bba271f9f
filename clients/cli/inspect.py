from typing import Annotated

from typer import Option

from thetahat.clients.cli import options


def inspect(
    sources: options.Sources,
    seconds: Annotated[float, Option(min=0, metavar="N", help="How long to listen to a bus or a topic.")] = 5,
    as_json: options.AsJson = False,
    merge: options.Merge = False,
    dbc: options.Dbc = None,
    ignore: options.Ignore = None,
    time: options.Time = None,
    time_unit: options.TimeUnit = None,
    dates: options.Dates = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8-sig",
) -> None:
    """Show a source's signals, with their units, rates and ranges."""
    from thetahat.clients.cli import terminal
    from thetahat.clients.reading.source import ReadOptions
    from thetahat.clients.reading.survey import survey
    from thetahat.clients.wording import figure

    source, beside = options.recording(sources, merge)
    reading = ReadOptions(time, time_unit, dates, decimal, encoding, dbc, ignore=ignore or (), beside=beside)
    found = survey(source, reading, seconds, terminal.notice)
    if as_json:
        terminal.show_json(found.model_dump(mode="json"))
        return
    rows = [
        [
            s.name,
            s.unit,
            f"{s.readings:,}",
            figure(s.rate),
            figure(s.min, 6),
            figure(s.max, 6),
            f"text, such as {s.text!r}" if s.text else "",
        ]
        for s in found.signals
        if s.readings or not dbc
    ]
    lines = found.rows.lines()
    if found.seconds is not None:
        lines.append(f"spans {found.seconds:,.1f} s")
    if len(rows) < len(found.signals):
        lines.append(f"{len(found.signals) - len(rows):,} more signals of the database did not occur")
    headings = ("signal", "unit", "readings", "Hz", "min", "max", "")
    terminal.show(terminal.table(headings, rows, numbers=(2, 3, 4, 5)), "", *map(terminal.text, lines))

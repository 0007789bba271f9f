import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from thetahat.clients.cli import options


def fit(
    context: Context,
    files: Annotated[
        list[str], Argument(metavar="FILE...", help="Logs or sessions' ids, in order; - is standard input.")
    ],
    spec: options.SpecFile = None,
    model: options.Model = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    learn_when: options.LearnWhen = None,
    settings: options.Settings = None,
    without: options.Without = None,
    test: Annotated[list[str] | None, Option(metavar="FILE", help="Score the model on this file.")] = None,
    holdout: Annotated[
        float, Option(min=0, max=0.95, metavar="SHARE", help="Score it on the last share, such as 0.3.")
    ] = 0,
    warm_up: Annotated[
        int, Option(min=1, metavar="N", help="Test samples that set the state and are not scored.")
    ] = 50,
    passes: Annotated[
        int | None,
        Option(min=1, max=1000, metavar="N", help="1 gives the stream's own result. [default: by the model]"),
    ] = None,
    report: Annotated[Path | None, Option(metavar="OUT.html", help="Write a page with plots.")] = None,
    save: Annotated[Path | None, Option(metavar="OUT", help="Save the model, for Estimator.from_bytes.")] = None,
    as_json: options.AsJson = False,
    dt: options.Dt = None,
    stale: options.Stale = None,
    merge: options.Merge = False,
    dbc: options.Dbc = None,
    ignore: options.Ignore = None,
    time: options.Time = None,
    time_unit: options.TimeUnit = None,
    dates: options.Dates = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8-sig",
    url: options.Url = None,
) -> None:
    """Fit a model to log files, with no server, or to the samples that a server has kept."""
    from thetahat.clients import wording
    from thetahat.clients.cli import terminal
    from thetahat.clients.cli.kept_files import KeptFiles
    from thetahat.clients.fitting.fit import Fitting
    from thetahat.clients.reading.request import Request
    from thetahat.clients.reading.source import ReadOptions

    for target in filter(None, (report, save)):
        check_target(target, [Path(name) for name in (*files, *(test or ()), spec, dbc) if name])
    request = Request(inputs or (), outputs or (), spec, model, learn_when, dt, stale, settings or (), without or ())
    reading = ReadOptions(time, time_unit, dates, decimal, encoding, dbc, ignore=ignore or ())
    kept = context.with_resource(KeptFiles(url))
    files, test = kept.locations(files), kept.locations(test or ())
    request, existing = kept.completed(request, files)
    setup = request.for_files(files, replace(reading, beside=files[1:] if merge else ())).resolve(existing)
    if setup.remark:
        terminal.notice(setup.remark)
    with terminal.progress_bar("Fitting") as progress:
        fitting = Fitting(setup, reading, passes, test or (), holdout, warm_up, bool(report), progress, terminal.notice)
        fitting.flagged = kept.sessions
        outcome = fitting.run(files, merge)
    for account in outcome.accounts:
        account.source = kept.sessions.get(account.source, account.source)
    if save:
        save.write_bytes(outcome.estimator.to_bytes())
    if report:
        from thetahat.clients.fitting.report import report as page

        report.write_text(page(outcome, _command(context)), encoding="utf-8")

    body = outcome.body()
    if as_json:
        terminal.show_json(body)
        return
    for account in outcome.accounts:
        terminal.show(terminal.text(account.source, "bold"), *map(terminal.text, account.lines()), "")
    if not outcome.moved:
        terminal.show(terminal.text(wording.verdict(body), "bold yellow"))
        return
    terminal.show(terminal.estimate_view(body, body, setup.spec.model.kind in ("regression", "equations")))
    if body.get("agreement"):
        headings, rows = wording.agreement_table(body)
        verdict = terminal.text(wording.agreement_line(body["agreement"]))
        terminal.show("", terminal.text("Each file alone", "bold"), terminal.table(headings, rows), verdict)
    if "test" in body:
        heading = terminal.text(f"On {body['test']['samples']:,} samples that it has not learned from", "bold")
        terminal.show("", heading, terminal.table(wording.HORIZON_HEADINGS, wording.horizon_rows(body["test"]), (1, 2)))


def _command(context: Context) -> str:
    """The command that gives this fit again. A server's address is left out, since it may hold a password."""
    words = ["thetahat", "fit", *context.params["files"]]
    for option in context.command.params:
        value = context.params[option.name or ""]
        if option.name not in ("files", "url") and value not in (option.default, None, (), []):
            for item in value if isinstance(value, list | tuple) else [value]:
                words += [option.opts[0]] if item is True else [option.opts[0], str(item)]
    return shlex.join(words)


def check_target(target: Path, sources: list[Path]) -> None:
    """Before the work rather than after it."""
    if not target.parent.is_dir() or target.is_dir():
        raise ValueError(f"{target} cannot be written: give a file's name in a folder that exists.")
    if target.exists() and any(source.exists() and target.samefile(source) for source in sources):
        raise ValueError(f"{target} is one of the files to read, and would be overwritten.")

"""A fit as one HTML page that needs nothing else."""

from collections.abc import Iterator, Sequence
from html import escape
from importlib.metadata import version
from typing import Any

import numpy as np
from plotly import offline

from thetahat.clients import wording
from thetahat.clients.fitting.fit import Outcome
from thetahat.clients.fitting.learning_curves import POINTS, LearningCurves, thinned
from thetahat.clients.fitting.plots import MEASURED, MODEL, banded, curve, html_table, plot
from thetahat.clients.fitting.responses import response_section

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2.2rem 0 .6rem } p { margin: .3rem 0 }
.verdict { font-size: 1.15rem; padding: .7rem 1rem; background: #f3f5f7; border-left: 4px solid #b7791f }
.trusted { border-color: #2f855a } .invalid { border-color: #c53030 }
.table { overflow-x: auto; max-height: 32rem; margin-bottom: .8rem } table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .3rem .8rem .3rem 0; border-bottom: 1px solid #e1e4e8; vertical-align: top }
td { font-variant-numeric: tabular-nums } td:not(:last-child) { white-space: nowrap }
pre { background: #f3f5f7; padding: .7rem 1rem; overflow-x: auto }
"""


def report(outcome: Outcome, command: str) -> str:
    spec = outcome.estimator.spec
    title = escape(f"{', '.join(spec.outputs)} from {', '.join(spec.model_inputs) or 'its own past'}")
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{title}</title><style>{_STYLE}</style><script>{offline.get_plotlyjs()}</script>"
        f"<h1>{title}</h1>{''.join(_sections(outcome))}"
        f"<h2>Command</h2><pre>{escape(command)}</pre><p>thetahat {escape(version('thetahat'))}</p></html>"
    )


def _sections(outcome: Outcome) -> Iterator[str]:
    body, spec = outcome.body(), outcome.estimator.spec
    yield f'<p class="verdict {body["status"]}">{escape(wording.verdict(body))}</p>'
    # A network's weights say nothing to a reader, and its responses stand in their place.
    if not outcome.estimator.export().parameters:
        body["parameters"] = {}
    if rows := wording.parameter_rows(body):
        yield "<h2>Parameters</h2>" + html_table(wording.PARAMETER_HEADINGS, rows)
    weak = [direction["message"] for direction in body["excitation"]["weak_directions"]]
    lines = wording.flaw_lines(body) + wording.derived_lines(body) + wording.fit_lines(body["fit"], body["counts"])
    for line in lines + weak:
        yield f"<p>{escape(line)}</p>"
    if body.get("agreement"):
        yield "<h2>Each file alone</h2>" + html_table(*wording.agreement_table(body))
        yield f"<p>{escape(wording.agreement_line(body['agreement']))}</p>"
    if outcome.moved:
        yield from response_section(outcome.estimator)
    if outcome.validation:
        yield "<h2>On data that it has not learned from</h2>"
        yield html_table(wording.HORIZON_HEADINGS, wording.horizon_rows(body["test"]))
        _, measured, simulated = outcome.validation
        for output, name in enumerate(spec.outputs):
            table = np.column_stack([np.arange(len(measured)), measured[:, output], simulated[:, output]])
            x, y, run = thinned(
                table[np.isfinite(table[:, 1])], 4 * len(table) / POINTS if len(table) > POINTS else 1
            ).T
            yield plot(name, [curve(x, y, "measured", MEASURED), curve(x, run, "free run", MODEL)])
    if outcome.curves:
        yield from _learning(outcome.curves, spec.outputs, body["parameters"] | body["quantities"] | body["states"])
    if events := outcome.estimator.events():
        yield "<h2>Events</h2>" + html_table(
            ("sample", "what happened"), [[f"{e.sample:,}", e.message] for e in events]
        )
    yield "<h2>Data</h2>"
    for account in outcome.accounts:
        yield "<pre>" + escape("\n".join([account.source, *account.lines()])) + "</pre>"
    yield f"<h2>Spec</h2><pre>{escape(spec.model_dump_json(indent=2, exclude_none=True))}</pre>"


def _learning(curves: LearningCurves, outputs: Sequence[str], parameters: dict[str, Any]) -> Iterator[str]:
    yield "<h2>While it learned</h2>"
    for output, name in enumerate(outputs):
        x, measured, predicted, residual = curves.trace(output).T
        yield plot(name, [curve(x, measured, "measured", MEASURED), curve(x, predicted, "predicted", MODEL)], measured)
        yield plot(
            f"{name}: measured − predicted", [curve(x, residual, "residual", MEASURED)], residual[len(x) // 20 :], 200
        )
    for name, parameter in parameters.items():
        points = [(sample, *values[name]) for sample, values in curves.snapshots if name in values]
        if points:
            x, value, std = np.array(points).T
            low, high = value - 1.96 * std, value + 1.96 * std
            title = f"{name}{f' ({unit})' if (unit := parameter['unit']) else ''}, with its 95% band"
            settled = np.concatenate([part[len(x) // 5 :] for part in (low, value, high)])
            yield plot(title, banded(x, low, value, high), settled, 220)

"""A fit as one HTML page that needs nothing else."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

import numpy as np
from plotly import io, offline

from thetahat.clients import wording
from thetahat.clients.fitting.fit import Outcome
from thetahat.clients.fitting.learning_curves import POINTS, LearningCurves, thinned
from thetahat.clients.reading.source import Floats

MEASURED, MODEL, BAND = "#5b6472", "#d9480f", "rgba(217,72,15,0.18)"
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


def report(outcome: Outcome) -> str:
    spec = outcome.estimator.spec
    title = escape(f"{', '.join(spec.outputs)} from {', '.join(spec.model_inputs) or 'its own past'}")
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{title}</title><style>{_STYLE}</style><script>{offline.get_plotlyjs()}</script>"
        f"<h1>{title}</h1>{''.join(_sections(outcome))}</html>"
    )


def _sections(outcome: Outcome) -> Iterator[str]:
    body, spec = outcome.body(), outcome.estimator.spec
    yield f'<p class="verdict {body["status"]}">{escape(wording.verdict(body))}</p><h2>Parameters</h2>'
    yield _table(wording.PARAMETER_HEADINGS, wording.parameter_rows(body))
    weak = [direction["message"] for direction in body["excitation"]["weak_directions"]]
    for line in wording.derived_lines(body) + wording.fit_lines(body["fit"], body["counts"]) + weak:
        yield f"<p>{escape(line)}</p>"
    if outcome.validation:
        yield "<h2>On data that it has not learned from</h2>"
        yield _table(wording.HORIZON_HEADINGS, wording.horizon_rows(body["test"]))
        _, measured, simulated = outcome.validation
        for output, name in enumerate(spec.outputs):
            table = np.column_stack([np.arange(len(measured)), measured[:, output], simulated[:, output]])
            x, y, run = thinned(
                table[np.isfinite(table[:, 1])], 4 * len(table) / POINTS if len(table) > POINTS else 1
            ).T
            yield _plot(name, [_line(x, y, "measured", MEASURED), _line(x, run, "free run", MODEL)])
    if outcome.curves:
        yield from _learning(outcome.curves, spec.outputs, body["parameters"] | body["quantities"] | body["states"])
    if events := outcome.estimator.events():
        yield "<h2>Events</h2>" + _table(("sample", "what happened"), [[f"{e.sample:,}", e.message] for e in events])
    yield "<h2>Data</h2>"
    for account in outcome.accounts:
        yield "<pre>" + escape("\n".join([account.source, *account.lines()])) + "</pre>"
    yield f"<h2>Spec</h2><pre>{escape(spec.model_dump_json(indent=2, exclude_none=True))}</pre>"


def _learning(curves: LearningCurves, outputs: Sequence[str], parameters: dict[str, Any]) -> Iterator[str]:
    yield "<h2>While it learned</h2>"
    for output, name in enumerate(outputs):
        x, measured, predicted, residual = curves.trace(output).T
        yield _plot(name, [_line(x, measured, "measured", MEASURED), _line(x, predicted, "predicted", MODEL)], measured)
        yield _plot(
            f"{name}: measured − predicted", [_line(x, residual, "residual", MEASURED)], residual[len(x) // 20 :], 200
        )
    for name, parameter in parameters.items():
        points = [(sample, *values[name]) for sample, values in curves.snapshots if name in values]
        if points:
            x, value, std = np.array(points).T
            low, high = value - 1.96 * std, value + 1.96 * std
            edge = {"line": {"width": 0}, "showlegend": False, "hoverinfo": "skip"}
            band = [
                _line(x, low, "", BAND) | edge,
                _line(x, high, "", BAND) | edge | {"fill": "tonexty", "fillcolor": BAND},
            ]
            title = f"{name}{f' ({unit})' if (unit := parameter['unit']) else ''}, with its 95% band"
            settled = np.concatenate([part[len(x) // 5 :] for part in (low, value, high)])
            yield _plot(title, [*band, _line(x, value, "estimate", MODEL)], settled, 220)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return f'<div class="table"><table>{row(headings, "th")}{"".join(row(cells, "td") for cells in rows)}</table></div>'


def _line(x: Floats, y: Floats, name: str, colour: str) -> dict[str, Any]:
    return {"x": x.tolist(), "y": y.tolist(), "name": name, "mode": "lines", "line": {"color": colour, "width": 1.3}}


def _plot(title: str, lines: list[dict[str, Any]], in_view: Floats | None = None, height: int = 280) -> str:
    """The first wild guesses would flatten the rest, so the view opens on `in_view`. The title stays out of plotly,
    which would read markup in it."""
    layout: dict[str, Any] = {
        "height": height,
        "margin": {"l": 60, "r": 10, "t": 25, "b": 40},
        "xaxis": {"title": {"text": "sample"}},
        "showlegend": len(lines) == 2,
        "legend": {"orientation": "h", "x": 0, "y": 1.15},
    }
    if in_view is not None and (known := in_view[np.isfinite(in_view)]).size and (span := np.ptp(known)):
        layout["yaxis"] = {"range": [known.min() - 0.15 * span, known.max() + 0.15 * span]}
    config = {"displaylogo": False, "responsive": True}
    figure = {"data": lines, "layout": layout}
    plot = io.to_html(
        figure, config, include_plotlyjs=False, full_html=False, validate=False, default_height=f"{height}px"
    )
    return f"<h3>{escape(title)}</h3>{plot}"

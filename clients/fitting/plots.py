"""A report's tables and plots, as HTML."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
from plotly import io

from thetahat.clients.reading.source import Floats

MEASURED, MODEL, BAND = "#5b6472", "#d9480f", "rgba(217,72,15,0.18)"


def html_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return f'<div class="table"><table>{row(headings, "th")}{"".join(row(cells, "td") for cells in rows)}</table></div>'


def curve(x: Floats, y: Floats, name: str, colour: str) -> dict[str, Any]:
    return {"x": x.tolist(), "y": y.tolist(), "name": name, "mode": "lines", "line": {"color": colour, "width": 1.3}}


def banded(x: Floats, low: Floats, value: Floats, high: Floats) -> list[dict[str, Any]]:
    edge = {"line": {"width": 0}, "showlegend": False, "hoverinfo": "skip"}
    filled = curve(x, high, "", BAND) | edge | {"fill": "tonexty", "fillcolor": BAND}
    return [curve(x, low, "", BAND) | edge, filled, curve(x, value, "estimate", MODEL)]


def plot(
    title: str, lines: list[dict[str, Any]], in_view: Floats | None = None, height: int = 280, **axes: dict[str, Any]
) -> str:
    """The first wild guesses would flatten the rest, so the view opens on `in_view`. The title stays out of plotly,
    which would read markup in it."""
    layout: dict[str, Any] = {
        "height": height,
        "margin": {"l": 60, "r": 10, "t": 25, "b": 40},
        "xaxis": {"title": {"text": "sample"}},
        "showlegend": len(lines) == 2,
        "legend": {"orientation": "h", "x": 0, "y": 1.15},
    } | axes
    if in_view is not None and (known := in_view[np.isfinite(in_view)]).size and (span := np.ptp(known)):
        layout["yaxis"] = {"range": [known.min() - 0.15 * span, known.max() + 0.15 * span]}
    config = {"displaylogo": False, "responsive": True}
    figure = {"data": lines, "layout": layout}
    plot = io.to_html(
        figure, config, include_plotlyjs=False, full_html=False, validate=False, default_height=f"{height}px"
    )
    return f"<h3>{escape(title)}</h3>{plot}"

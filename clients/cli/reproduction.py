"""The results of `thetahat reproduce` as tables and figures, on one HTML page that needs nothing else."""

from html import escape
from typing import Any, NamedTuple

import numpy as np
from plotly import io, offline

from thetahat.kernels.studies import cruise, fading, mean_path

_COLOURS = ("#1971c2", "#d9480f", "#2f9e44", "#9c36b5", "#343a40")
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse } th, td { text-align: left; padding: .2rem 1.5rem .2rem 0 }
"""
_ASSURED = {True: "assured", False: "not assured", None: "too early to say"}


class Section(NamedTuple):
    title: str
    setup: str
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]
    figures: list[dict[str, Any]]


def _line(name: str, x: np.ndarray, y: Any, colour: int, dash: str = "solid") -> dict[str, Any]:
    style = {"color": _COLOURS[colour], "dash": dash, "width": 1.6}
    return {"name": name, "x": x.tolist(), "y": np.asarray(y).tolist(), "mode": "lines", "line": style}


def _figure(title: str, x: str, y: str, lines: list[dict[str, Any]], scale: str = "linear") -> dict[str, Any]:
    axes = {
        axis: {"title": {"text": text}, "type": scale, "exponentformat": "power"}
        for axis, text in (("xaxis", x), ("yaxis", y))
    }
    return {"data": lines, "layout": {"title": {"text": title}, "margin": {"t": 60, "b": 50}} | axes}


def cruise_section(study: cruise.CruiseStudy) -> Section:
    rows, figures = [], []
    for setting, _, free_run, diverged, asymmetry, _ in study.outcomes:
        signals, skew = "scaled" if setting.scaled else "raw", np.median(asymmetry)
        errors = (f"{error:.3g}" for error in np.percentile(free_run, (50, 25, 75)))
        rows.append((setting.name, signals, *errors, str(diverged.sum()), "" if np.isnan(skew) else f"{skew:.2f}"))
    seconds = cruise.PERIOD * np.arange(len(study.true_example))
    for scaled, signals in ((True, "scaled signals"), (False, "raw units")):
        adams = [each for each in study.outcomes if each.setting.learner and each.setting.scaled == scaled]
        curves = [_line(o.setting.name, study.samples, np.median(o.learning, axis=0), i) for i, o in enumerate(adams)]
        speeds = [_line(o.setting.name, seconds, o.example, i) for i, o in enumerate(adams)]
        speeds.append(_line("true", seconds, study.true_example, -1, "dot"))
        figures.append(_figure(f"While learning, {signals}: median run", "sample", "RMS error, m/s", curves, "log"))
        figures.append(_figure(f"Free run after learning, {signals}: median run", "seconds", "speed, m/s", speeds))
    setup = (
        f"{len(study.outcomes[0].free_run)} runs of {study.samples[-1]:,} samples. The drag, the input and the length "
        "are ours: the paper does not give them.\nErrors are the RMS, in m/s, of a free run on fresh inputs. "
        f"The speed's own std is {study.true_example.std():.2g}."
    )
    car = f"drag 1/{1 / study.drag:.0f} per metre, time constant {cruise.time_constant(study.drag):g} s"
    headings = ("learner", "signals", "median error", "lower quartile", "upper quartile", "diverged", "asymmetry")
    return Section(f"Wigren, Zhang and Mattsson: the car with {car}", setup, headings, rows, figures)


def path_section(paths: dict[str, mean_path.MeanPath]) -> Section:
    rows: list[tuple[str, ...]] = []
    figures = []
    for name, path in paths.items():
        rows.append((name, f"{path.gap:.1%}", f"{path.loss[0]:.4f}", f"{path.loss[-1]:.4f}"))
        lines = [
            _line(f"{term}, {source}", path.tau, values[:, i], i, dash)
            for i, term in enumerate(path.names)
            for source, values, dash in (("mean of the runs", path.mean, "solid"), ("ODE", path.ode, "dot"))
        ]
        figures.append(_figure(f"Mean path and associated ODE: {name}", "τ = Σα", "θ", lines))
    setup = "A first-order lag, α = 0.0001. The gap is a share of the way from the first θ to the true one."
    headings = ("learner", "largest gap", "first loss", "last loss")
    return Section("Wigren, Zhang and Mattsson: the associated ODE", setup, headings, rows, figures)


def fading_section(cases: dict[str, fading.Fading]) -> Section:
    rows, figures = [], []
    bounds = {"bound": "bound", "window bound": "window_bound", "Praly's bound": "praly_bound"}
    for name, case in cases.items():
        curves = {"true error": case.error.tolist()}
        curves |= {label: [getattr(report, key) for report in case.reports] for label, key in bounds.items()}
        rows.append((name, *(f"{curve[-1]:.2g}" for curve in curves.values()), _ASSURED[case.reports[-1].assured]))
        lines = [_line(label, case.samples, curve, i) for i, (label, curve) in enumerate(curves.items())]
        title = f"{name.capitalize()} excitation: k<sup>−{fading.CASES[name]:g}</sup>"
        figures.append(_figure(title, "sample", "share of the initial error", lines, "log"))
    powers = ", ".join(f"{power:g} ({name})" for name, power in fading.CASES.items())
    setup = f"Gain {fading.GAIN}, {fading.SAMPLES:,} samples. One of three regressors falls as k^−p, with p = {powers}."
    return Section("Praly: fading excitation", setup, ("case", "true error", *bounds, "convergence"), rows, figures)


def page(sections: list[Section]) -> str:
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><link rel="icon" href="data:,">',
        f"<title>The papers, reproduced</title><style>{_STYLE}</style><script>{offline.get_plotlyjs()}</script>",
        "<h1>The papers, reproduced</h1>",
    ]
    for section in sections:
        parts.append(f"<h2>{escape(section.title)}</h2><p>{escape(section.setup)}</p><table>")
        for tag, row in (("th", section.headings), *(("td", row) for row in section.rows)):
            parts.append(f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in row)}</tr>")
        parts.append("</table>")
        options = {"include_plotlyjs": False, "full_html": False, "validate": False, "default_height": "400px"}
        parts += [io.to_html(figure, {"displaylogo": False}, **options) for figure in section.figures]
    return "".join(parts) + "</html>"

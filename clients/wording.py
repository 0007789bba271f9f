"""Estimates in words and rounded figures, the same in the terminal and in a report."""

import math
from typing import Any

VERDICTS = {"trusted": "trusted", "learning": "still learning", "unexcited": "not excited", "invalid": "invalid"}
PARAMETER_HEADINGS = ("parameter", "value", "± std", "unit", "verdict", "why")
HORIZON_HEADINGS = ("output", "horizon", "RMSE", "holding the last value")
_SPANS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))
_TROUBLES = {
    "invalid": "absurd values",
    "outliers": "outliers",
    "stuck": "stuck readings",
    "gaps": "gaps",
    "clock_faults": "clock faults",
    "changes": "changes in the plant",
}


def figure(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "–"
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e7 else f"{value:.{digits}g}"


def ago(seconds: float | None) -> str:
    if seconds is None:
        return "never"
    size, unit = next((size, unit) for size, unit in _SPANS if seconds >= 2 * size or size == 1)
    return f"{max(seconds, 0) // size:.0f} {unit} ago"


def parameter_row(name: str, parameter: dict[str, Any]) -> list[str]:
    """The value gets as many digits as its std supports."""
    value, std = parameter["value"], parameter["std"]
    digits = min(max(math.ceil(math.log10(abs(value)) - math.log10(std)) + 2, 3), 10) if value and std else 6
    why = "" if parameter["status"] == "trusted" else parameter["reason"]
    return [name, figure(value, digits), figure(std, 2), parameter["unit"] or "", VERDICTS[parameter["status"]], why]


def parameter_rows(estimate: dict[str, Any]) -> list[list[str]]:
    """The parameters, the quantities, and then the states, which have no verdict."""
    rows = [parameter_row(*entry) for entry in (estimate["parameters"] | estimate.get("quantities", {})).items()]
    for name, state in estimate.get("states", {}).items():
        rows.append([*parameter_row(name, state | {"status": "trusted"})[:4], "", "a state, at the latest sample"])
    return rows


def verdict(estimate: dict[str, Any]) -> str:
    return f"{VERDICTS[estimate['status']].capitalize()}: {estimate['reason']}".rstrip(": ")


def fit_lines(fit: dict[str, Any], counts: dict[str, int]) -> list[str]:
    lines = [
        f"{name}: one-step error {figure(output['rmse'])} (holding the last value: {figure(output['hold_rmse'])})"
        + (f", free-run error {figure(output['free_run_rmse'])}" if output["free_run_rmse"] is not None else "")
        for name, output in fit["outputs"].items()
    ]
    troubles = [f"{words}: {counts[name]:,}" for name, words in _TROUBLES.items() if counts[name]]
    return [*lines, "; ".join([f"learned from {counts['learned']:,} of {counts['samples']:,} samples", *troubles])]


def flaw_lines(diagnostics: dict[str, Any]) -> list[str]:
    return [f"flaw in the data: {flaw['text']}" for flaw in diagnostics.get("flaws", ())]


def agreement_table(fit: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The headings, and a row for each file. A value that the file does not make trusted is in brackets."""
    rows = []
    for file in (file for file in fit["files"] if "status" in file):
        estimates, cells = file["parameters"] | file["quantities"], [file["source"]]
        for name in fit["agreement"]:
            _, value, std, *_ = parameter_row(name, estimates[name])
            cells.append(f"{value} ± {std}" if estimates[name]["status"] == "trusted" else f"({value} ± {std})")
        rows.append(cells)
    return ["file", *fit["agreement"]], rows


def agreement_line(agreement: dict[str, bool | None]) -> str:
    agreed, apart, open_ = (", ".join(n for n, v in agreement.items() if v is kind) for kind in (True, False, None))
    sentences = (
        apart and f"The files disagree on {apart}: they are not of one plant, or the model leaves something out.",
        agreed and f"The files agree on {agreed}.",
        open_ and f"Too few of them determine {open_} to tell.",
    )
    return " ".join(filter(None, sentences))


def derived_lines(estimate: dict[str, Any]) -> list[str]:
    if not (derived := estimate.get("derived")):
        return []

    def judged(key: str, name: str) -> str:
        std, status = (derived.get(f"{key}_{what}", {}).get(name) for what in ("std", "status"))
        return figure(derived[key][name], 4) + f" ± {figure(std, 2)}" * (std is not None) + f", {status}" * bool(status)

    lines = [f"gain from {name}: {judged('gain', name)}" for name in derived["gain"]]
    lines += [
        f"dead time of {name} in {derived['time_unit']}: {judged('delay', name)}" for name in derived.get("delay", ())
    ]
    constants = ", ".join(map(figure, derived["time_constants"]))
    return lines + ([f"time constants in {derived.get('time_unit', 's')}: {constants}"] if constants else [])


def horizon_rows(scores: dict[str, Any]) -> list[list[str]]:
    rows = []
    for name, output in scores["outputs"].items():
        for score in output["horizons"]:
            horizon = f"{score['seconds']:g} s" if score["seconds"] else f"{score['steps']} steps"
            rows.append([name, horizon, figure(score["rmse"]), figure(score["hold_rmse"])])
        rows.append([name, "free run", figure(output["rmse"]), f"(the output's std is {figure(output['std'])})"])
    return rows

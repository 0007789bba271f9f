"""What a form has to ask for to start a preset on a file, with the file's signals filled in where their names fit."""

import tomllib
from collections.abc import Sequence
from typing import Any

from thetahat.clients.reading.source import Signal
from thetahat.clients.reading.tailoring import column_for, possible_signals
from thetahat.kernels.optional import Fields, listed_signals, options_of
from thetahat.kernels.presets import preset_text


def _signals(fields: Fields, offered: Sequence[Signal]) -> list[dict[str, Any]]:
    options = options_of(fields)
    stand_ins = {other: name for name, option in options.items() for other in listed_signals(option.absent)}
    return [
        {
            "name": name,
            "role": role,
            "unit": fields.get("units", {}).get(name, ""),
            "about": options[name].about if name in options else "",
            "optional": name in options,
            "in_place_of": stand_ins.get(name),
            "column": column_for(name, options.get(name), offered) or "",
        }
        for role in ("input", "output")
        for name in possible_signals(fields, role)
    ]


def _settings(fields: Fields) -> list[dict[str, Any]]:
    """Those that the preset has with any choice of signals."""
    model = fields["model"]
    guesses = {
        name: each if isinstance(each, dict) else {"initial": each} for name, each in model["parameters"].items()
    }
    return [
        *({"kind": "constant", "name": name, "value": value} for name, value in model.get("constants", {}).items()),
        *(
            {"kind": "guess", "name": name, "value": each.get("initial", 0), "unit": each.get("unit", "")}
            for name, each in guesses.items()
        ),
        *({"kind": "table", "name": name} for name in model.get("tables", {})),
        *(
            {"kind": "switch", "name": name, "value": option.on, "about": option.about}
            for name, option in options_of(fields).items()
            if not option.role
        ),
    ]


def preset_form(name: str, offered: Sequence[Signal] = ()) -> dict[str, Any]:
    text = preset_text(name)
    fields = tomllib.loads(text)
    about = text.partition("\n\n")[0].removeprefix("# ").replace("\n#", "")
    return {"name": name, "about": about, "signals": _signals(fields, offered), "settings": _settings(fields)}

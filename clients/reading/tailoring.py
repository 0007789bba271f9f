"""Fits a spec to one job: its optional signals to those that there are, and its values to those that `--set` gives."""

import copy
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from thetahat.clients.reading import names
from thetahat.clients.reading.source import Signal
from thetahat.kernels.optional import Fields, Option, expand, listed_signals, options_of
from thetahat.kernels.spec import Spec, unknown_name
from thetahat.kernels.table_files import read_table

# The key that a bare NAME=VALUE sets, in each of the model's tables.
_MAIN_KEYS = {"constants": None, "parameters": "initial", "initial_states": "initial", "disturbances": "std"}


class Given(NamedTuple):
    """The options of one role: the names that they are for, and how many are left to be taken in order."""

    named: set[str]
    unnamed: int


def possible_signals(fields: Fields, role: str) -> list[str]:
    options = options_of(fields)
    parts = [fields, *(part for option in options.values() for part in (option.present, option.absent))]
    listed = [name for part in parts for name in listed_signals({"inputs": part.get(f"{role}s")})]
    return [*dict.fromkeys([*listed, *(name for name, option in options.items() if option.role == role)])]


def column_for(name: str, option: Option | None, offered: Sequence[Signal]) -> str | None:
    for spelling in (name, *(option.aliases if option else ())):
        if found := names.matches(spelling, offered):
            # Where several fit, the binding will say so.
            return found[0].name if len(found) == 1 else spelling
    return None


def choose_signals(
    fields: Fields, role: str, given: Given, offered: Sequence[Signal] | None, without: Collection[str]
) -> tuple[list[str], dict[str, str]]:
    """The spec's inputs or outputs, and the source's signal for each optional one that was found there.

    With `offered` None the source's signals are not known, and the spec's own list stands.
    """
    listed, options = listed_signals({"inputs": fields.get(f"{role}s")}), options_of(fields)
    in_order = [name for name in listed if name not in given.named and name not in without][: given.unnamed]
    chosen, found = [name for name in listed if name not in options or options[name].role != role], {}
    for name, option in options.items():
        if option.role != role or name in without:
            continue
        others = listed_signals(option.absent)
        if name in given.named or name in in_order:
            chosen.append(name)
        elif given.named.intersection(others):
            continue
        elif column := column_for(name, option, offered or ()):
            chosen.append(name)
            found[name] = column
        # Where its stand-ins are missing too, it is the signal itself that the user should hear of.
        elif name in listed and (offered is None or (others and not any(column_for(o, None, offered) for o in others))):
            chosen.append(name)
    return sorted(chosen, key=lambda name: listed.index(name) if name in listed else len(listed)), found


def remark(optional: Sequence[str], spec: Spec, sources: Mapping[str, str]) -> str:
    used = [name for name in optional if name in spec.inputs + spec.outputs]
    lists = {
        "used": [name if sources.get(name, name) == name else f"{name} (from {sources[name]})" for name in used],
        "not used": [name for name in optional if name not in used],
    }
    return "; ".join(f"optional signals {key}: {', '.join(each)}" for key, each in lists.items() if each)


def example_warnings(preset: Fields, settings: Sequence[str]) -> list[str]:
    """A preset cannot know the plant's own curves, and the data may not show that its stand-ins are wrong."""
    replaced = {setting.partition("=")[0].strip() for setting in settings}
    return [
        f"{name} is only an example curve, so even trusted values may be wrong. Give yours: --set {name}=FILE.csv"
        for name in preset["model"].get("tables", {})
        if name not in replaced
    ]


def check_optional(optional: Sequence[str], wanted: Collection[str]) -> None:
    for name in wanted:
        if name not in optional:
            raise ValueError(f"--without: {unknown_name(name, optional, 'optional signal')}")


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        return text


def with_settings(fields: Fields, settings: Sequence[str]) -> Fields:
    """The spec with its optional parts written out. Each setting is NAME=VALUE or NAME.KEY=VALUE."""
    fields, pairs = copy.deepcopy(fields), []
    switches = [name for name, option in options_of(fields).items() if not option.role]
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not (name and equals and text):
            raise ValueError(f"--set takes NAME=VALUE, such as capacity=2.9, and not {setting!r}.")
        if name in switches:
            fields["optional"][name]["on"] = _value(text)
        else:
            pairs.append((name, text))
    fields = expand(fields)
    model = fields["model"] if isinstance(fields.get("model"), dict) else {}
    tables = {key: model[key] for key in (*_MAIN_KEYS, "tables") if isinstance(model.get(key), dict)}
    owners = {name: key for key, table in tables.items() for name in table}
    for target, text in pairs:
        name, _, key = (target, "", "") if target in owners else target.rpartition(".")
        if name not in owners or (key and owners[name] in ("constants", "tables")):
            raise ValueError(f"--set: {unknown_name(target, [*owners, *switches])}")
        table = tables[owners[name]]
        if owners[name] == "tables":
            table[name] = _table_from(name, text, table[name])
        elif key := key or _MAIN_KEYS[owners[name]] or "":
            entry = table[name] if isinstance(table[name], dict) else {"initial": table[name]}
            table[name] = entry | {key: _value(text)}
            if owners[name] == "parameters" and key == "initial":
                table[name] |= _scaled_std(entry, _value(text))
        else:
            table[name] = _value(text)
    return fields


def _scaled_std(parameter: dict[str, Any], guess: Any) -> dict[str, float]:
    """A new guess is as uncertain, for its size, as the one that it replaces."""
    former, std = parameter.get("initial"), parameter.get("std")
    if isinstance(former, int | float) and isinstance(std, int | float) and isinstance(guess, int | float):
        return {"std": std * abs(guess / former)} if former and guess else {}
    return {}


def _table_from(name: str, text: str, former: Any) -> dict[str, list[float]]:
    """A table that replaces one over 0 to 1 may be in per cent."""
    fraction = isinstance(former, dict) and isinstance(x := former.get("x"), list) and x[:1] + x[-1:] == [0, 1]
    table = {"fraction": fraction} | (value if isinstance(value := _value(text), dict) else {"file": text})
    try:
        return read_table(table, Path())
    except ValueError as error:
        raise ValueError(f"--set {name}={text}: {error}") from None

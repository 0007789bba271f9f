"""A spec's optional parts. Each is written out before the spec is checked, so a session's own spec has none.

[optional.grade]
role = "input"                                  # in use when `inputs` lists it
without.model.disturbances.grade = { std = 0.02 }
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Fields = dict[str, Any]
_SIGNAL_LISTS = ("inputs", "outputs", "auxiliary")
_DEEPEST = 8


class Option(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    role: Literal["input", "output"] | None = Field(None, description="Left out, it is a switch and no signal")
    on: bool = Field(False, description="Whether a switch is in use")
    about: str = ""
    aliases: list[str] = Field([], description="Other names by which loggers know the signal")
    present: Fields = Field({}, alias="with", description="Merged into the spec if it is in use")
    absent: Fields = Field({}, alias="without", description="Merged into the spec if it is not")

    @model_validator(mode="after")
    def _check_switch(self) -> Self:
        if self.role and self.on:
            raise ValueError(f"`on` is for a switch. A signal is in use when `{self.role}s` lists it")
        return self


class _Options(BaseModel):
    optional: Annotated[dict[str, Option], Field(max_length=64)] = {}


def options_of(fields: Fields) -> dict[str, Option]:
    return _Options(optional=fields.get("optional", {})).optional


def listed_signals(fields: Fields) -> list[str]:
    lists = [names for key in _SIGNAL_LISTS if isinstance(names := fields.get(key), list)]
    return [name for names in lists for name in names if isinstance(name, str)]


def _merged(base: Any, part: Any, depth: int = 0) -> Any:
    """Tables are merged key by key, and any other value is replaced."""
    if not (isinstance(base, dict) and isinstance(part, dict)) or depth > _DEEPEST:
        return part
    return base | {key: _merged(base.get(key), value, depth + 1) for key, value in part.items()}


def _with_part(fields: Fields, part: Fields) -> Fields:
    """Signals are added to those that are there, and so are conditions."""
    merged: Fields = _merged(fields, part)
    for key in _SIGNAL_LISTS:
        if isinstance(fields.get(key), list) and isinstance(part.get(key), list):
            merged[key] = fields[key] + [name for name in part[key] if name not in fields[key]]
    if fields.get("learn_when") and part.get("learn_when"):
        merged["learn_when"] = f"({fields['learn_when']}) and ({part['learn_when']})"
    return merged


def expand(fields: Fields) -> Fields:
    """The spec for the signals that it lists and the switches that are on."""
    if "optional" not in fields:
        return fields
    options, possible = options_of(fields), set()
    fields = {key: value for key, value in fields.items() if key != "optional"}
    for name, option in options.items():
        used = name in listed_signals(fields) if option.role else option.on
        if used and option.role and name not in listed_signals({"inputs": fields.get(f"{option.role}s")}):
            raise ValueError(f"the optional signal {name!r} is an {option.role}: list it under `{option.role}s`")
        fields = _with_part(fields, option.present if used else option.absent)
        possible |= {name, *listed_signals(option.present), *listed_signals(option.absent)}
    unused = possible - set(listed_signals(fields))
    for key in ("units", "periodic"):
        if isinstance(fields.get(key), dict):
            fields[key] = {name: value for name, value in fields[key].items() if name not in unused}
    return fields

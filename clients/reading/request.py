"""From a spec and the options beside it to a model, and the signals that go into it."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from thetahat.clients.reading import names
from thetahat.clients.reading.alignment.aligner import Needs
from thetahat.clients.reading.binding import Channels, identifier, in_unit, is_name, rename, replace_comparisons
from thetahat.clients.reading.comparison import Comparison
from thetahat.clients.reading.formats import blamed_on, open_source
from thetahat.clients.reading.source import ReadOptions, Signal
from thetahat.clients.reading.tailoring import (
    Given,
    check_optional,
    choose_signals,
    example_warnings,
    possible_signals,
    remark,
    with_settings,
)
from thetahat.kernels.optional import options_of
from thetahat.kernels.spec import Spec, read_fields

_NAMED = re.compile(r"\s*([^\W\d][\w .]*?)\s*=(?!=)\s*(.+)", re.DOTALL)


class Setup(NamedTuple):
    spec: Spec
    channels: Channels
    needs: Needs
    #: The signal or expression for each of the spec's names that has an option.
    given: dict[str, str]
    #: Which of the spec's optional signals are in use, and which of its tables are mere examples, in words.
    remark: str = ""

    @property
    def formulas(self) -> dict[str, str]:
        return {name: text for name, text in self.given.items() if text != name and not is_name(text)}


@dataclass(frozen=True)
class Request:
    """Each input and output is COLUMN, EXPRESSION, or NAME=either."""

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    #: A file, or the name of a preset.
    spec: str | None = None
    model: str | None = None
    learn_when: str | None = None
    dt: float | None = None
    stale: float | None = None
    #: NAME=VALUE, for the spec's constants, first guesses, tables and switches.
    settings: Sequence[str] = ()
    #: Optional signals to leave out.
    without: Sequence[str] = ()
    #: The source's signals, where they are known.
    offered: Sequence[Signal] | None = None
    #: Learn a file even if the session has had it.
    again: bool = False

    def for_files(self, locations: Sequence[str], reading: ReadOptions) -> "Request":
        """Looks for the spec's optional signals in files that can be read twice."""
        if not (self.spec and "optional" in _read_spec(self.spec) and all(Path(name).is_file() for name in locations)):
            return self
        with blamed_on(locations[0]):
            source = open_source(locations[0], replace(reading, follow=False))
            return replace(self, offered=source.signals(lambda _: False))

    def resolve(self, existing: Spec | None = None) -> Setup:
        """`existing` is the spec of a session that is there already. It stands in for one that is not given."""
        if self.spec and self.model:
            raise ValueError("give --spec or --model, not both.")
        if self.spec:
            fields = _read_spec(self.spec)
        elif existing and self.model in (None, existing.model.kind):
            fields = existing.model_dump()
        else:
            fields = {"model": {"kind": self.model or "auto"}}
        if self.dt is not None:
            fields["dt"] = self.dt
        optional = [name for name, option in options_of(fields).items() if option.role]
        check_optional(optional, self.without)
        found = self._choose_signals(fields, existing) if optional else {}
        is_new_preset = self.spec and _is_preset(self.spec) and not existing
        warnings = example_warnings(fields, self.settings) if is_new_preset else []
        fields = with_settings(fields, self.settings)
        for role, options in (("inputs", self.inputs), ("outputs", self.outputs)):
            fields.setdefault(role, [_split(option)[0] or option.strip() for option in options])
        if not fields["outputs"]:
            raise ValueError("say which signal to predict: --output COLUMN. `thetahat inspect` lists the signals.")
        spec = Spec.model_validate(fields)

        given = _assign("output", spec.outputs, [*found.get("output", ()), *self.outputs], ())
        spec, extra = _with_condition_signals(spec)
        given |= _assign("input", spec.inputs, [*found.get("input", ()), *self.inputs], spec.auxiliary)
        given |= {name: text for name, text in extra.items() if given.get(name, name) == name}
        sources = {name: given.get(name, name) for name in spec.inputs + spec.outputs}
        sources |= {name: in_unit(sources[name], unit) for name, unit in spec.units.items()}
        condition = self.learn_when and _in_terms_of(sources, self.learn_when)
        channels = Channels(
            [sources[name] for name in spec.inputs], [sources[name] for name in spec.outputs], condition
        )
        remarks = filter(None, [remark(optional, spec, given), *warnings])
        return Setup(spec, channels, self._needs(spec), given, "\n".join(remarks))

    def _choose_signals(self, fields: dict[str, Any], existing: Spec | None) -> dict[str, list[str]]:
        """Lists the optional signals that are in use. Returns an option for each one that was found in the source."""
        found = {}
        for role, options in (("input", self.inputs), ("output", self.outputs)):
            possible = [Signal(name) for name in possible_signals(fields, role)]
            fits = [(name, names.matches(name or text, possible)) for name, text in map(_split, options)]
            named = {signals[0].name for _, signals in fits if len(signals) == 1}
            given = Given(named, sum(not name and len(signals) != 1 for name, signals in fits))
            chosen, columns = choose_signals(fields, role, given, self.offered, self.without)
            if existing:
                # A session keeps the signals that it was made with.
                chosen = [name for name in getattr(existing, f"{role}s") if Signal(name) in possible]
            fields[f"{role}s"] = chosen
            found[role] = [f"{name}={column}" for name, column in columns.items() if name in chosen]
        return found

    def _needs(self, spec: Spec) -> Needs:
        model = spec.model.model_dump()
        if model["kind"] == "equations":
            static = not (model["states"] or model["delays"] or model["disturbances"])
            return Needs(static, False, spec.dt, self.stale, seconds=not static)
        static = model["kind"] == "regression" or (model.get("order") == 0 and not model.get("input_derivatives"))
        return Needs(static, not static, spec.dt, self.stale)


def _in_terms_of(sources: dict[str, str], condition: str) -> str:
    """Puts the source of each of the model's names in its place."""
    texts = {name: f"`{text}`" if is_name(text) else f"({text})" for name, text in sources.items()}
    return rename(condition, texts.get)


def _is_preset(location: str) -> bool:
    path = Path(location)
    return not path.exists() and not path.suffix and path.name == location


def _read_spec(location: str) -> dict[str, Any]:
    """As a plain table, since the options may have to supply its inputs and outputs."""
    if _is_preset(location):
        from thetahat.kernels.presets import preset_text

        return tomllib.loads(preset_text(location))
    return read_fields(Path(location))


def _split(option: str) -> tuple[str | None, str]:
    match = _NAMED.fullmatch(option)
    return (match[1], match[2].strip()) if match else (None, option.strip())


def _assign(role: str, wanted: Sequence[str], options: Sequence[str], optional: Sequence[str]) -> dict[str, str]:
    """Gives each option to one of the spec's names: by name, and then in order."""
    signals = [Signal(name) for name in wanted]
    given: dict[str, str] = {}
    unnamed = []
    for name, text in map(_split, options):
        found = [signal.name for signal in names.matches(name or text, signals)]
        if name and len(found) != 1:
            raise ValueError(f"the spec has no {role} named {name!r}. Its {role}s are: {names.listed(signals)}.")
        if len(found) == 1 and found[0] not in given:
            given[found[0]] = text
        elif name:
            raise ValueError(f"the {role} {name!r} is given twice.")
        else:
            unnamed.append(text)
    left = [name for name in wanted if name not in given]
    if len(unnamed) < len(left):
        left = [name for name in left if name not in optional]
    if unnamed and len(unnamed) != len(left):
        raise ValueError(
            f"it is not clear which of the spec's {role}s ({names.listed(signals)}) {unnamed[-1]!r} is. "
            f"Give one --{role} for each, or name it: --{role} NAME=COLUMN."
        )
    given.update(zip(left, unnamed, strict=False))
    return given


def _with_condition_signals(spec: Spec) -> tuple[Spec, dict[str, str]]:
    """Signals that only `learn_when` names become auxiliary inputs."""
    model = spec.model.model_dump()
    known = {*spec.inputs, *spec.outputs, "t"}.union(*(part for part in model.values() if isinstance(part, dict)))
    extra: dict[str, str] = {}
    compared: set[str] = set()

    def adopt(name: str) -> str | None:
        if name in known or name in compared:
            return None
        extra[identifier(name)] = name
        return identifier(name)

    def adopt_comparison(comparison: Comparison) -> str | None:
        if comparison.text in known and comparison.signal in known:
            return None
        name = identifier(f"{comparison.signal} is {comparison.text}")
        compared.add(name)
        extra[name] = f"`{comparison.signal}` == {comparison.text!r}"
        return name

    condition = rename(replace_comparisons(spec.learn_when or "", adopt_comparison), adopt)
    if not extra:
        return spec, extra
    changes = {"learn_when": condition, "inputs": [*spec.inputs, *extra], "auxiliary": [*spec.auxiliary, *extra]}
    return Spec.model_validate(spec.model_dump() | changes), extra

"""A model as C99: its formulas, set into a frame that keeps the inputs' history and runs the state's filter."""

import math
import re
import textwrap
from collections.abc import Collection
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from thetahat.kernels.driver.recursion import Recursion
from thetahat.kernels.exports import c_text
from thetahat.kernels.exports.c_text import initializer, number
from thetahat.kernels.exports.formulas import Variables, formulas
from thetahat.kernels.exports.notes import about, parameter_note, signal_note
from thetahat.kernels.exports.symbols import Symbol, Value, evaluate, needed_for
from thetahat.kernels.models import integration
from thetahat.kernels.readout.reading import step_seconds
from thetahat.kernels.readout.uncertainty import channel_covariances, noise_covariances
from thetahat.kernels.reports import Export
from thetahat.kernels.state import State
from thetahat.kernels.state.corrections import LAG, SPANS

MOST_PARAMETERS = 20_000
# In noise levels, as in engine/sample.py.
_FIRST_DOUBT = 1e6
# In noise levels, as in filter/whitening.py.
_WILD = 400.0
_WHEN = re.compile(r"^#when (\w+)\n(.*?)^#end\n", re.MULTILINE | re.DOTALL)


def template(name: str, features: Collection[str] = ()) -> Template:
    """Lines between `#when FEATURE` and `#end` are kept only with that feature."""
    text = (files(__package__) / "templates" / name).read_text(encoding="utf-8")
    return Template(_WHEN.sub(lambda block: block[2] * (block[1] in features), text))


def prefix_for(stem: str) -> str:
    """What the model's public names start with."""
    name = c_text.identifier(stem).lower()
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def opening_state(engine: Recursion) -> State:
    """As `simulate` has it at a record's first sample, before any reading."""
    s = engine.for_another_record(engine.frozen(), has_readings=True)
    engine.run_frozen(s, s.signals.value[None, : s.inputs], np.empty((0, s.outputs)))
    return s


def _filter(s: State, step: float) -> dict[str, str]:
    # The C adds a disturbance's noise itself, since that depends on A.
    process, measured = noise_covariances(s, step, np.eye(s.states))
    # A state whose start the user has described is not doubted further.
    doubted = np.array([c >= s.states or not s.observer.start_variance[c] for c in range(s.noise.channels)], bool)
    owned = (s.noise.owner == np.arange(s.outputs)[:, None]) & doubted
    return {
        "unseen": str(s.state_space.unseen),
        "start_state": initializer(s.x),
        "start_covariance": initializer(s.observer.covariance[: s.states]),
        "first_doubt": initializer(np.tensordot(_FIRST_DOUBT * owned, channel_covariances(s), 1)),
        "process_noise": initializer(process),
        "stationary": initializer(s.noise.stationary),
        "measurement_noise": initializer(measured),
    }


def _integrator(macro: str) -> str:
    return template("integrator.c").substitute(
        NAME=macro,
        tolerance=number(integration.TOLERANCE),
        gamma=number(integration.GAMMA),
        tableau=textwrap.indent(initializer(integration.SDIRK), "    ").lstrip(),
        newton_steps=integration.NEWTON_STEPS,
        longest_substep=number(integration.LONGEST_SUBSTEP),
        most_substeps=integration.MOST_SUBSTEPS,
        stiff_substeps=integration.STIFF_SUBSTEPS,
        shortest=number(integration.SHORTEST),
        shortest_stiff=number(integration.SHORTEST_STIFF),
    )


def _flaws(s: State) -> tuple[dict[str, Any], str]:
    """How much the model has of each correction that needs a memory, and the code for them."""
    if not s.corrected:
        return {}, ""
    counts = {
        "shaped": np.any(s.felt.terms[:, LAG] >= 0),
        "behind": s.holding.samples,
        "lagged": s.sensor_lag.active,
        "coloured": s.whitening.active,
        "weighed": s.whitening.active or s.holding.samples,
    }
    counts = {feature: count for feature, count in counts.items() if count}
    carried = s.whitening.coefficients[:, ::SPANS].diagonal() if s.whitening.active else np.zeros(s.outputs)
    # A term that is not there has the place −1.
    theta = np.append(s.theta, 0.0)
    return counts, template("flaws.c", counts).substitute(
        counts,
        spans=SPANS,
        input_poles=initializer(theta[s.felt.terms[:, LAG]]),
        waits=", ".join(map(str, s.holding.of_output)),
        sensor_poles=initializer(theta[s.sensor_lag.term]),
        carried=initializer(carried.clip(0, 1)),
        wild=number(_WILD),
        weights=initializer(s.whitening.weight),
        coefficients=initializer(s.whitening.coefficients),
    )


def _helpers(code: str) -> str:
    """Only those that `code` calls, since a compiler warns of the others."""
    helpers = template("helpers.c").template.strip().split("\n\n")
    names = (re.findall(r"static \w+ (\w+\()", helper)[0] for helper in helpers)
    return "".join(f"{helper}\n\n" for helper, name in zip(helpers, names, strict=True) if name in code)


def _places(macro: str, kind: str, notes: dict[str, str]) -> str:
    """An enum of the indices."""
    pairs = zip(c_text.identifiers(notes), notes.values(), strict=True)
    lines = "".join(f"    {macro}_{kind}_{name}, /* {c_text.comment(note)} */\n" for name, note in pairs)
    return f"enum {{\n{lines}}};\n" if notes else ""


def _names(names: list[str]) -> str:
    return "{\n" + "".join(f"    {c_text.string(name)},\n" for name in names) + "}"


def c_files(engine: Recursion, export: Export, stem: str, single: bool = False) -> dict[str, str]:
    """The source and the header, by their names."""
    model, name = engine.model, prefix_for(stem)
    if model.size > MOST_PARAMETERS:
        raise ValueError(f"this model has {model.size:,} parameters; the limit for C is {MOST_PARAMETERS:,}")
    if not stem.isprintable() or re.search(r"[\"'\\/]|\?\?", stem):
        raise ValueError(f"C cannot include a header that is named {stem!r}; leave out quotes, slashes and ??")
    s = opening_state(engine)
    step, macro, writer = step_seconds(engine.assembly, s), name.upper(), c_text.Writer()

    def variables(pattern: str, count: int) -> list[Symbol]:
        return [Symbol("variable", detail=pattern.format(i)) for i in range(count)]

    @cache
    def past(source: int, lag: Value) -> Symbol:
        return Symbol("past", lag, detail=source)

    theta, x = variables("theta[{}]", len(export.theta)), variables("x[{}]", s.states)
    # Those of the kernels' parameters that users do not see are written as numbers.
    in_order = dict[int, Value](enumerate(s.theta.tolist())) | dict(
        zip(engine.assembly.places.tolist(), theta, strict=True)
    )
    flaws, flaws_code = _flaws(s)
    behind = Symbol("variable", detail="model->behind") if s.holding.samples else 0.0
    readings = variables("model->reading[{}]", s.outputs)
    found = formulas(model, s, Variables([*in_order.values()], [*x], past, [*readings], step, behind))
    lags = [each.operands[0] for each in needed_for(found.dynamics + found.outputs) if each.operation == "past"]
    values = dict[Any, float](zip([*theta, behind], [*export.theta, s.holding.samples], strict=True))
    longest = max(evaluate(lags, values), default=0.0)
    # A delay that is a parameter may be made longer.
    history = math.ceil(longest) * (1 + any(isinstance(lag, Symbol) for lag in lags)) + 2

    functions = {
        "dynamics": writer.body(found.dynamics, x),
        "observe": writer.body(found.outputs, x),
        "advance": _integrator(macro) if found.continuous and s.states else template("sampled.c").template,
    }
    signals, columns = model.inputs + model.spec.outputs, np.r_[s.history.columns, s.inputs : s.inputs + s.outputs]
    lowest, highest = np.array([export.ranges.get(signal, (math.nan, math.nan)) for signal in signals]).T
    features = ["continuous", *["curved"] * s.direct] * s.needs_seconds
    source = template("model.c", [*flaws, *features]).substitute(
        functions | _filter(s, step),
        name=name,
        NAME=macro,
        flaws=flaws_code,
        header=f"{stem}.h",
        theta=initializer(export.theta),
        parameter_names=_names(model.names),
        signal_names=_names(signals),
        lowest=initializer(lowest),
        highest=initializer(highest),
        periods=initializer(s.signals.period[columns]),
        start_values=initializer(s.signals.value[columns]),
        tables="".join(f"static const real {table}[] = {values};\n" for values, table in writer.tables.items()),
        helpers=_helpers("".join(functions.values())),
        dynamics_are="rates dx/dt" if found.continuous else "next state",
    )
    places = [
        _places(macro, "INPUT", {each: signal_note(export, each) for each in model.inputs}),
        _places(macro, "OUTPUT", {each: signal_note(export, each) for each in model.spec.outputs}),
        _places(macro, "STATE", {each: each for each in model.state_names}),
        _places(macro, "THETA", {each: parameter_note(export, each) for each in export.parameters}),
    ]
    lines = [line for text in about(export) for line in textwrap.wrap(c_text.comment(text), 110)]
    header = template("model.h", flaws).substitute(
        flaws,
        spans=SPANS,
        about="\n".join(f" * {line}" for line in lines),
        name=name,
        NAME=macro,
        single=int(single),
        version=c_text.string(export.version),
        status=c_text.string(export.status),
        trusted=int(export.status == "trusted"),
        step=repr(step),
        inputs=len(model.inputs),
        outputs=s.outputs,
        states=s.states,
        parameters=len(theta),
        history=history,
        places="\n".join(filter(None, places)).rstrip(),
    )
    return {f"{stem}.c": source, f"{stem}.h": header}

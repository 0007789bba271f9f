"""The flaws that were found in the measurements, in plain words."""

import math
from collections.abc import Iterator

import msgspec

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.models.corrected import SENSOR_LAG, CorrectedModel
from thetahat.kernels.readout.wording import listed
from thetahat.kernels.reports import Flaw
from thetahat.kernels.state import State
from thetahat.kernels.state.corrections import DELAY, GLIDE, LAG, SPIKES

_FEWEST_DROPOUTS = 3


class Findings(msgspec.Struct):
    """What an audit has to say beyond its correction."""

    disturbed: list[int] = []  # outputs
    feedback: list[int] = []  # the model's inputs
    closed_loop: bool = False
    misfit: list[int] = []  # outputs
    torn: list[int] = []  # places in θ that depend on the time scale
    rows: int = 0  # the most in which the correction was found


def _duration(seconds: float, timed: bool) -> str:
    if not timed:
        return f"{seconds:.3g} sample{'s' * (f'{seconds:.3g}' != '1')}"
    return (
        f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.4g} s" if seconds < 1e4 else f"{seconds:.0f} s"
    )


def _allowed(kind: str, signal: str, size: float | None, text: str) -> Flaw:
    return Flaw.model_validate(
        {"kind": kind, "signal": signal, "size": size, "corrected": True, "text": f"{signal} {text}; allowed for"}
    )


def _of_terms(model: CorrectedModel, s: State) -> Iterator[Flaw]:
    timed, step, noisy = s.clock.steps > 0, s.clock.usual, set()
    for term, place in model.term_places.items():
        name, value = (
            (model.spec.outputs if term.kind == SENSOR_LAG else model.inputs)[term.signal],
            float(s.theta[place]),
        )
        if term.kind == DELAY:
            when = _duration(abs(value), timed)
            yield _allowed(
                "delay", name, value, f"acts {when} late" if value >= 0 else f"is logged {when} after it acts"
            )
        elif term.kind == GLIDE:
            yield _allowed("smooth", name, value, "glides between its samples")
        elif term.kind in (LAG, SENSOR_LAG):
            constant = -step / math.log(value) if value > 0 else 0.0
            how = "acts through a lag" if term.kind == LAG else "is filtered, with a time constant"
            yield _allowed("lag", name, constant, f"{how} of {_duration(constant, timed)}")
        elif term.kind == SPIKES:
            yield _allowed("spikes", name, value, "has spikes that the plant does not feel")
        elif name not in noisy:
            noisy.add(name)
            # A jump is six median steps, and the median step of white noise is 0.95 of its std.
            size = float(s.felt.jump[s.felt.slot[term.signal]]) / 5.7
            yield _allowed("input_noise", name, size, f"has noise of up to {size:.2g} that the plant does not feel")
    for name, late in zip(model.spec.outputs, model.correction.late, strict=False):
        if late:
            yield _allowed("delay", name, late * step, f"is logged {_duration(late * step, timed)} late")


def flaws(assembly: Assembly, s: State, findings: Findings) -> list[Flaw]:
    model, outputs = assembly.model, assembly.spec.outputs
    found = list(_of_terms(model, s)) if isinstance(model, CorrectedModel) else []
    for j, name in enumerate(outputs):
        if s.sensors.dropouts[j] >= _FEWEST_DROPOUTS:
            share = min(s.sensors.dropouts[j] / s.counts.samples, 1.0)
            found.append(_allowed("dropouts", name, share, f"drops to {s.sensors.sentinel[j]:g} now and then"))
        if j in findings.misfit:
            names = [each for each, place in zip(model.names, model.places, strict=True) if place in findings.torn]
            text = f"{name} does not follow the model's form"
            text += f"; the best {listed(names)} depends on the time scale, and the error bars cover that" * bool(names)
            found.append(Flaw(kind="misfit", signal=name, size=None, corrected=False, text=text))
        elif j in findings.disturbed:
            found.append(_allowed("disturbance", name, None, "has a slow disturbance or coloured noise"))
    # By itself, feedback biases nothing.
    for i in findings.feedback if findings.closed_loop or findings.disturbed else ():
        name = model.inputs[i]
        noisy = any(flaw.kind == "input_noise" and flaw.signal == name for flaw in found)  # which echoes too
        if findings.closed_loop or not noisy:
            found.append(feedback_flaw(name, outputs, findings.closed_loop))
    return found


def feedback_flaw(name: str, outputs: list[str], closed: bool, allowed_for: bool = True) -> Flaw:
    if closed:
        text = f"{name} only answers {listed(outputs)}, so the data show the controller; move the set point"
    elif allowed_for:
        return _allowed("feedback", name, None, f"answers {listed(outputs)} through feedback")
    else:
        text = f"{name} answers {listed(outputs)} through feedback, which may bias the model"
    return Flaw(kind="feedback", signal=name, size=None, corrected=False, text=text)

"""The part of a report that shows how the model answers its inputs."""

from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.clients.fitting.plots import banded, html_table, plot
from thetahat.clients.wording import figure

if TYPE_CHECKING:
    from thetahat.kernels import Estimator

MOST_PAIRS = 24
_POINTS = 400
_BAND = 1.96


def response_section(estimator: "Estimator") -> Iterator[str]:
    """A static model has none."""
    if not (estimator.spec.model_inputs and estimator.export().state_names):
        return
    yield "<h2>Responses</h2>"
    try:
        linear = estimator.linear_model(continuous=True)
        frequency, step = estimator.frequency_response(), estimator.step_response(points=_POINTS)
    except ValueError as error:
        yield f"<p>There are none, since {escape(str(error))}.</p>"
        return
    timed = estimator.spec.dt or estimator.step != 1
    time, rate, point = "s" if timed else "samples", "Hz" if timed else "cycles per sample", step.operating_point
    levels = ", ".join(f"{name} = {figure(value, 4)}" for name, value in (point.inputs | point.outputs).items())
    yield (
        f"<p>For small changes around {escape(levels)}{', a steady state' * point.steady}. The bands are 95%. "
        "Where one is as wide as the response, the data did not excite that frequency.</p>"
    )
    yield html_table(
        ("input", f"dead time ({time})"),
        [[*pair] for pair in zip(linear.inputs, map(figure, linear.delays), strict=True)],
    )
    pairs = [
        (j, i) for j in range(len(linear.outputs)) for i in range(len(linear.inputs)) if frequency.gain[:, j, i].any()
    ]
    by_time: dict[str, Any] = {"xaxis": {"title": {"text": time}}}
    by_rate: dict[str, Any] = {"xaxis": {"title": {"text": rate}, "type": "log"}}
    for j, i in pairs[:MOST_PAIRS]:
        title = f"{linear.inputs[i]} → {linear.outputs[j]}"
        mean, std, gain, gain_std, phase, phase_std = (each[:, j, i] for each in (*step[1:3], *frequency[1:5]))
        around = banded(step.t, mean - _BAND * std, mean, mean + _BAND * std)
        yield plot(f"{title}: after a step of 1", around, height=220, **by_time)
        # A band that reaches zero would leave a logarithmic axis.
        around = banded(frequency.hz, np.maximum(gain - _BAND * gain_std, gain / 30), gain, gain + _BAND * gain_std)
        yield plot(f"{title}: gain", around, height=220, yaxis={"type": "log"}, **by_rate)
        around = banded(frequency.hz, phase - _BAND * phase_std, phase, phase + _BAND * phase_std)
        # A dead time's phase falls without end.
        yield plot(f"{title}: phase in degrees", around, phase[phase > phase[0] - 400], 220, **by_rate)
    if len(pairs) > MOST_PAIRS:
        yield f"<p>These are the first {MOST_PAIRS} of {len(pairs)} pairs of an input and an output.</p>"

"""Decides, before the model sees a row, whether it may be learned from."""

from thetahat.kernels.expressions.evaluation import holds
from thetahat.kernels.native import Vector, inline, kernel
from thetahat.kernels.screening.clock import tick
from thetahat.kernels.screening.signals import is_valid, screen
from thetahat.kernels.state import State


@kernel
def _condition_holds(s: State) -> bool:
    admission, signals = s.admission, s.signals
    known = True
    for i in range(s.inputs + s.outputs):
        if admission.registers[i] >= 0:
            s.tape.values[admission.registers[i]] = signals.value[i] - signals.wrapped[i]
            known &= signals.seen[i] != 0
    if known and holds(s.tape, admission.start, admission.stop, admission.result):
        admission.true_for = 0.0 if admission.true_for < 0.0 else admission.true_for + s.clock.step
    else:
        admission.true_for = -1.0
    return admission.true_for >= admission.hold_off * (1.0 - 1e-9)


@inline
def admit(s: State, row: Vector) -> None:
    """Take in a live row: inputs, outputs, timestamp, learn."""
    extras = row[s.inputs + s.outputs :]
    if not screen(s, row):
        s.admission.settling = max(s.admission.settling, s.admission.memory + 1)
    tick(s, extras[0])
    s.learning = extras[1] != 0.0
    if s.admission.conditional:
        s.learning &= _condition_holds(s)
    if s.states and (s.clock.was_long or (s.needs_seconds and s.clock.steps == 0)):
        s.learning = False


@kernel
def admit_recorded(s: State, row: Vector) -> None:
    """Take in a row of the archive, which is screened already and has its step in place of a timestamp."""
    for i in range(s.inputs + s.outputs):
        s.signals.age[i] = not is_valid(row[i])
        if is_valid(row[i]):
            s.signals.value[i] = row[i]
    step, learn = row[s.inputs + s.outputs], row[s.inputs + s.outputs + 1]
    s.clock.gap, s.clock.step = step < 0.0, abs(step)
    s.learning, s.blind, s.coasting = learn > 0.0, learn < 0.0, learn < 0.0 and not s.tracing

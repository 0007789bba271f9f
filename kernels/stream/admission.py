"""Decides, before the model sees a row, whether it may be learned from."""

from typing import TYPE_CHECKING

from thetahat.kernels.expressions.evaluation import holds
from thetahat.kernels.native import Block, Indices, Vector, inline, kernel, setting, stored
from thetahat.kernels.stream.clock import tick
from thetahat.kernels.stream.signals import is_valid, screen

if TYPE_CHECKING:
    from thetahat.kernels.state import State


class Admission(Block):
    conditional: bool = setting()
    start: int = setting()
    stop: int = setting()
    result: int = setting()
    registers: Indices = setting("signals")  # −1 for a signal that `learn_when` does not read
    hold_off: float = setting()
    memory: int = setting()  # for how many samples an unknown input spoils the prediction
    true_for: float = stored()  # seconds; −1 while the condition is false
    settling: int = stored()  # samples still to be kept from learning


@kernel
def _condition_holds(s: "State") -> bool:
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
def admit(s: "State", row: Vector) -> None:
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
def admit_recorded(s: "State", row: Vector) -> None:
    """Take in a row of the archive, which is screened already and has its step in place of a timestamp."""
    for i in range(s.inputs + s.outputs):
        s.signals.age[i] = not is_valid(row[i])
        if is_valid(row[i]):
            s.signals.value[i] = row[i]
    step, learn = row[s.inputs + s.outputs], row[s.inputs + s.outputs + 1]
    s.clock.gap, s.clock.step = step < 0.0, abs(step)
    s.learning, s.blind, s.coasting = learn > 0.0, learn < 0.0, learn < 0.0 and not s.tracing

"""Decides, before the model sees a row, whether it may be learned from."""

from thetahat.kernels.expressions.compiler import Program
from thetahat.kernels.expressions.evaluation import holds
from thetahat.kernels.native import Vector, inline, kernel
from thetahat.kernels.rows import EXTRAS, LEARN, STEP, TIME
from thetahat.kernels.screening.clock import tick, tick_recorded
from thetahat.kernels.screening.holding import aligned
from thetahat.kernels.screening.signals import screen, take_recorded
from thetahat.kernels.spec import Spec
from thetahat.kernels.state import State
from thetahat.kernels.state.journal import Cause
from thetahat.kernels.state.screening import Admission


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
def _refuse(s: State, cause: Cause) -> None:
    if s.learning:
        s.learning, s.admission.refusal = False, cause.value


@inline
def hold_back(s: State, samples: int) -> None:
    """Keep at least this many samples from learning."""
    s.admission.settling = max(s.admission.settling, samples)


@inline
def serve_hold(s: State) -> None:
    if s.admission.settling:
        s.admission.settling -= 1
        _refuse(s, Cause.UNKNOWN_INPUT)


@inline
def admit(s: State, row: Vector) -> None:
    """Take in a live row: inputs, outputs, timestamp, learn."""
    end = s.inputs + s.outputs + EXTRAS
    tick(s, row[end + TIME])
    if s.holding.samples:
        row = aligned(s, row)
    if not screen(s, row):
        hold_back(s, s.admission.memory + 1)
    s.learning = True
    if row[end + LEARN] == 0.0:
        _refuse(s, Cause.PAUSED)
    if s.admission.conditional and not _condition_holds(s):
        _refuse(s, Cause.CONDITION)
    if s.states and (s.clock.was_long or (s.needs_seconds and s.clock.steps == 0)):
        _refuse(s, Cause.LONG_STEP)


@kernel
def admit_recorded(s: State, row: Vector) -> None:
    """Take in a row of the archive, which is screened already and has its step in place of a timestamp."""
    end = s.inputs + s.outputs + EXTRAS
    take_recorded(s, row)
    tick_recorded(s, row[end + STEP])
    learn = row[end + LEARN]
    s.learning, s.blind, s.coasting = learn > 0.0, learn < 0.0, learn < 0.0 and not s.tracing


def configure_admission(admission: Admission, condition: Program, result: int, spec: Spec, memory: int) -> None:
    admission.conditional, admission.result = spec.learn_when is not None, result
    admission.start, admission.stop = condition.start, condition.stop
    admission.registers[:] = [condition.used.get(name, -1) for name in spec.inputs + spec.outputs]
    admission.hold_off, admission.memory, admission.true_for = spec.hold_off, memory, -1.0


def admit_all(admission: Admission) -> None:
    admission.conditional, admission.settling = False, 0

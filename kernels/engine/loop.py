"""The one loop that runs every model under every learner. One sample is a block of one."""

from thetahat.kernels import learners, models
from thetahat.kernels.engine.review import assess, close_window, judge_anew, wants_building, window_is_full
from thetahat.kernels.engine.sample import take_sample
from thetahat.kernels.monitors.alerts import check_alerts
from thetahat.kernels.monitors.audit import audit_is_due
from thetahat.kernels.native import (
    Matrix,
    Table,
    entry,
    inline,
    kernel,
)
from thetahat.kernels.native.pointers import bare
from thetahat.kernels.screening.admission import admit, admit_recorded
from thetahat.kernels.screening.archive import record
from thetahat.kernels.screening.signals import OPENING, open_call, opened_with_glitch
from thetahat.kernels.state import State, open_state


@inline
def _run_rows(s: State, rows: Matrix, out: Matrix, first: int, end: int, with_std: bool) -> int:
    open_call(s)
    for k in range(first, end):
        if s.replaying:
            admit_recorded(s, rows[k])
        else:
            admit(s, rows[k])
        take_sample(s, out[k], with_std)
        if not s.frozen and window_is_full(s):
            close_window(s)
        s.counts.samples += 1
        if s.live and s.counts.samples <= OPENING and opened_with_glitch(s):
            return k + 1
        if s.archived and s.live:
            record(s)
            if wants_building(s) or audit_is_due(s):
                return k + 1
    return 0


# The two cheapest cases get copies of the loop, from which LLVM drops all that their conditions rule out.
# A sample's time would otherwise go into finding out what kind it is.
_OTHER_KIND = -1


@kernel
def _run_plain_regression(s: State, rows: Matrix, out: Matrix, first: int, end: int) -> int:
    kind = (s.model == models.REGRESSION) & (s.learner == learners.RLS) & (s.outputs == 1) & (s.states == 0)
    usual = s.live & s.rls.may_defer & s.linear & s.verdicts.active & s.gram.active & s.change.active
    unusual = s.literal | s.black_box | s.gram.with_target | (s.noise.given[0] != 0) | _has_extras(s)
    return _run_rows(s, rows, out, first, end, False) if kind & usual & (not unusual) else _OTHER_KIND


@kernel
def _run_literal_adam(s: State, rows: Matrix, out: Matrix, first: int, end: int) -> int:
    kind = (s.model == models.NEURAL) & (s.learner == learners.ADAM) & (s.outputs == 1) & (s.states > 0)
    usual = s.literal & s.black_box & s.observer.reads_first & s.chain.explicit & (s.chain.count == 1)
    unusual = s.live | s.change.active | s.archived | _has_extras(s)
    return _run_rows(s, rows, out, first, end, False) if kind & usual & (not unusual) else _OTHER_KIND


@inline
def _has_extras(s: State) -> bool:
    extras = s.replaying | s.frozen | s.scaled | s.observer.active | s.residuals.active | s.corrected
    return extras | s.guards.remembers | s.guards.constrained | s.projection.active | (s.holding.samples > 0)


@kernel
def _run_any(s: State, rows: Matrix, out: Matrix, first: int, end: int, with_std: bool) -> int:
    done = _OTHER_KIND
    if s.learner == learners.RLS and not with_std:
        done = _run_plain_regression(s, rows, out, first, end)
    elif s.learner == learners.ADAM and not with_std:
        done = _run_literal_adam(s, rows, out, first, end)
    if done == _OTHER_KIND:
        done = _run_rows(s, rows, out, first, end, with_std)
    learners.catch_up(s)
    return done


@entry("i8(i8[:, ::1], f8[:, ::1], f8[:, ::1])")
def run(handles: Table, rows: Matrix, out: Matrix) -> int:
    """Run the rows, and write each one's predictions, then their stds if `out` has room.

    One state takes all rows, or each of several takes one.
    Returns 0, or the number of rows done if it stopped for a model to be built or started over.
    """
    for i in range(len(handles)):
        s = open_state(handles[i, 0], handles[i, 1])
        end = i + 1 if len(handles) > 1 else len(rows)
        done = _run_any(s, bare(rows), bare(out), i, end, out.shape[1] > s.outputs)
        if done:
            return done
    return 0


class Task:
    # ASSESS is for a copy that is read, and REASSESS for the stream's own state.
    START, ASSESS, REASSESS, JUDGE_ANEW, REOPEN, CHECK_ALERTS = range(6)


_START, _ASSESS, _REASSESS = Task.START, Task.ASSESS, Task.REASSESS
_REOPEN, _CHECK_ALERTS = Task.REOPEN, Task.CHECK_ALERTS


@entry("void(i8[:, ::1], i8)")
def perform(handle: Table, task: int) -> None:
    """The kernels that Python needs besides the loop. They share an entry, since each entry is compiled whole."""
    s = open_state(handle[0, 0], handle[0, 1])
    if task == _START:
        learners.start(s)
    elif task in (_ASSESS, _REASSESS):
        s.reading = task == _ASSESS
        assess(s)
    elif task == _CHECK_ALERTS:
        check_alerts(s, 0.0)
    else:
        if task == _REOPEN:
            learners.reopen(s)
        judge_anew(s, True)

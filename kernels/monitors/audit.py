"""When the archive is next to be audited, and what the last audit has left for the verdicts.

An audit is due when the samples have multiplied, or when a parameter's variance has fallen far below what it was at
the last one.
"""

import numpy as np

from thetahat.kernels.native import inline, kernel
from thetahat.kernels.state import State
from thetahat.kernels.state.monitors import Audit

# In samples learned from. No audit comes with less notice than the first, so that a server can plan for it.
NOTICE, _SOONEST, _LATEST = 96, 1024, 1 << 17


@inline
def audit_is_due(s: State) -> bool:
    return 0 < s.audit.due <= s.counts.learned and s.learning


@kernel
def plan_audit(s: State) -> None:
    """Call this at a window's end, once the verdicts have the learner's variances."""
    audit = s.audit
    for i in range(s.judged):
        if s.verdicts.variance[i] * s.verdicts.scale[i] * audit.growth**2 < audit.variance[i]:
            audit.due = min(audit.due, max(audit.soonest, s.counts.learned + NOTICE))


@kernel
def restart_audits(s: State, sure: bool) -> None:
    """The plant has changed, and is audited as often as a new one. A flaw can look like a change, until it is found."""
    audit = s.audit
    audit.due, audit.running = (s.counts.learned + NOTICE) * audit.active, False
    audit.done &= not sure
    audit.rows_from, audit.alarm = (s.archive.count, 0) if sure else (audit.rows_from, s.archive.count)
    for i in range(s.parameters if audit.active else 0):
        audit.variance[i] = 0.0


def configure_audit(audit: Audit, active: bool, gates: bool) -> None:
    audit.active, audit.gates, audit.due = active, active and gates, NOTICE * active


def settle_alarm(audit: Audit, true: bool) -> None:
    audit.misfit &= not true
    audit.rows_from, audit.alarm = audit.alarm if true else audit.rows_from, 0


def begin_audit(audit: Audit) -> None:
    audit.running = True


def break_off_audit(s: State, wait: int) -> None:
    s.audit.running, s.audit.due, s.audit.soonest = False, s.counts.learned + wait + 1, 0


def end_audit(s: State, growth: int) -> None:
    """`s` must be freshly assessed."""
    audit, variance = s.audit, s.verdicts.variance * s.verdicts.scale
    age = max(min(int(s.verdicts.evidence) // s.outputs, s.archive.count - audit.rows_from), NOTICE)
    audit.running, audit.growth, audit.variance[:] = False, growth, np.where(variance < 1e200, variance, 0.0)
    audit.due, audit.soonest = (
        s.counts.learned + min((growth - 1) * age, _LATEST),
        s.counts.learned + min(age, _SOONEST),
    )


def note_attempt(audit: Audit, had_rows: bool) -> None:
    """An audit that can say nothing leaves the verdicts to the filter."""
    audit.done |= had_rows


def note_findings(audit: Audit, doubt: np.ndarray, disturbed: bool, closed_loop: bool, misfit: bool) -> None:
    audit.misfit = misfit
    audit.done, audit.disturbed, audit.closed_loop = True, disturbed, closed_loop
    audit.doubt[: len(doubt)] = np.fmin(doubt, 1e200)

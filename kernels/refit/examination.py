"""What no term corrects: feedback, and a model that the inputs show to have the wrong form."""

import math
from typing import NamedTuple

import numpy as np

from thetahat.kernels.readout.flaws import Findings
from thetahat.kernels.refit.evidence import INPUT_TERMS, bend, echo_in, penalty, unexplained
from thetahat.kernels.refit.gauss_newton import Fit
from thetahat.kernels.refit.likelihood import Work
from thetahat.kernels.refit.outcome import APART
from thetahat.kernels.refit.search import Search
from thetahat.kernels.state.corrections import LOOKAHEAD

# Shares of a variance.
MISFIT = 0.05  # of the innovations, that the inputs may still foretell
_BENT = 0.8  # of the errors of a free run, that powers of the inputs may explain
_CLOSED = 0.8  # of an input, that may answer the outputs' noise
# In fewer rows, a flaw that is not found yet looks like a wrong form.
YOUNG = 1024
# What the model misses is taken to lie in so many directions, of which θ has taken up one unseen.
_DIRECTIONS = 6.0
_SCATTER = math.sqrt(2 * INPUT_TERMS)  # of the excess, where nothing is missed


class Examination(NamedTuple):
    findings: Findings
    excess: float  # of the cost that the inputs' past would still save, over what it saves by chance
    open_loop: bool  # a free run is unbiased
    bent: bool  # powers of the inputs explain the errors

    @property
    def is_significant(self) -> bool:
        return INPUT_TERMS + self.excess > penalty(INPUT_TERMS)

    @property
    def inflation(self) -> float:
        """Of θ's variance. An error that follows the inputs does not average out, however many rows there are."""
        return 1.0 + max(self.excess - _SCATTER, 0.0) / _DIRECTIONS


def examine(search: Search, columns: list[int]) -> Work[Examination]:
    """`columns` are those of the model's inputs."""
    best, rows, findings = search.best, len(search.likelihood.rows), Findings()
    chunks, outputs = (yield from search.whitened(best)), range(len(best.hypothesis.levels))
    behind, misfit, excess, open_loop, bent = LOOKAHEAD + best.hypothesis.behind, set(), 0.0, True, set()
    for each in search.offer.inputs if chunks else ():
        answer = echo_in(chunks, each.column, search.ahead(best.hypothesis, each))
        if answer.saving > 2 * penalty(answer.terms):
            findings.feedback.append(columns.index(each.column))
            open_loop &= bool(answer.share < MISFIT)
            findings.closed_loop |= bool(answer.share > _CLOSED)
        for j in outputs:
            share, count = unexplained(chunks, each.column, j, behind - (search.offer.direct and not findings.feedback))
            excess = max(excess, -count * math.log1p(-share))
            if rows > YOUNG and share > MISFIT + (penalty(INPUT_TERMS) - INPUT_TERMS) / count:
                misfit.add(j)
        yield 0.5 * rows * len(outputs)
    for j in outputs if rows > YOUNG and chunks and columns and not findings.feedback else ():
        share, by_chance = bend(chunks, columns, j, behind)
        if best.score.slow_share[j] > _BENT and share > max(_BENT, by_chance):
            bent.add(j)
    findings.misfit = sorted(misfit | bent)
    return Examination(findings, excess, open_loop, bool(bent))


def torn(whitened: Fit, plain: Fit) -> tuple[list[int], np.ndarray]:
    """The places in θ where these fits differ beyond chance, and the variances with which error bars cover both."""
    chance = np.maximum(whitened.jackknife(), np.diag(whitened.covariance))
    chance += np.maximum(plain.slow_jackknife(), np.diag(plain.covariance))
    apart = (plain.hypothesis.theta - whitened.hypothesis.theta) ** 2
    return np.flatnonzero(apart > APART * chance).tolist(), apart / 4

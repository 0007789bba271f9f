"""One audit of recorded rows: are the measurements flawed, is θ̂ the most likely, and what else could explain them?

An audit is a pure function of its rows and its `Brief`, so one that a restart breaks off can be done again.
"""

import math
from typing import cast

import msgspec
import numpy as np

from thetahat.kernels.engine.assembly import assembly_for
from thetahat.kernels.models.corrected import SENSOR_LAG, CorrectedModel, Correction, Term
from thetahat.kernels.models.regression import RegressionModel
from thetahat.kernels.monitors.verdicts import TRUSTED
from thetahat.kernels.readout.flaws import Findings
from thetahat.kernels.refit.evidence import last_rows_differ, penalty
from thetahat.kernels.refit.examination import MISFIT, YOUNG, examine, torn
from thetahat.kernels.refit.gauss_newton import Fit, Prior, bounded_step, evaluate
from thetahat.kernels.refit.likelihood import CHUNK, Hypothesis, Likelihood, Work
from thetahat.kernels.refit.outcome import Brief, Outcome, waits_of
from thetahat.kernels.refit.record import jump_size, piled_up, possible_terms, shifted
from thetahat.kernels.refit.search import FREE_RUN, LONGEST_DELAY, LONGEST_LEAD, Input, Offer, Search, needed_behind
from thetahat.kernels.rows import EXTRAS
from thetahat.kernels.spec import Spec
from thetahat.kernels.state.corrections import COARSE, DELAY, GLIDE, LAG, LOOKAHEAD, SPANS, SPIKES

# Shares of a variance.
_UNEXPLAINED = 0.05  # of an output, beyond which a model may have missed a delay altogether
_NAMED = 0.2  # of the innovations, from which their colour is called a disturbance
# A run through the rows that errs this many times as much as the stream did has lost the state, and shows nothing.
_UNLIKE = 30.0
_ALWAYS_SCANNED = 512  # rows


class Auditor:
    def __init__(self, spec: Spec, brief: Brief, rows: np.ndarray) -> None:
        self.brief, self.former = brief, brief.correction or Correction()
        self.plain = plain = assembly_for(spec)
        inputs, outputs = len(spec.inputs), len(spec.outputs)
        rows = shifted(rows, inputs, -waits_of(brief.correction, outputs))
        self.sentinels = {}
        for j, readings in enumerate(rows[:, inputs:-EXTRAS].T):
            known = (brief.sentinels[j], 0) if j in brief.sentinels else None
            if found := piled_up(readings[: 16 * CHUNK]) or known:
                self.sentinels[j], readings[readings == found[0]] = found, np.nan
        self.columns = [spec.inputs.index(name) for name in spec.model_inputs]
        sample = rows[::1, self.columns][: 16 * CHUNK].T
        self.jumps = [jump_size(u) for u in sample]
        self.groups = self._groups(sample, outputs)
        terms = tuple(sorted({term for group in self.groups for term in group}))
        self.rough_step = float(f"{brief.step:.2g}")
        offered = Correction(terms, LONGEST_LEAD + 1 + LOOKAHEAD, (), LONGEST_DELAY, self.rough_step, coloured=True)
        self.assembly = assembly_for(spec, offered)
        self.model = cast(CorrectedModel, self.assembly.model)
        self.likelihood = Likelihood(
            self.assembly, rows, self.jumps, (brief.directions, brief.owners), brief.step, brief.roundings
        )
        self.size = plain.model.size
        self.own = [*range(self.size), *(self.model.term_places[term] for term in self.former.terms)]

    def _groups(self, inputs: np.ndarray, outputs: int) -> list[tuple[Term, ...]]:
        """The flaws on offer, each as its terms."""
        groups, model = [], self.plain.model
        for i, (u, jump) in enumerate(zip(inputs, self.jumps, strict=True)):
            kinds = possible_terms(u, jump, bool(model.state_names))
            groups += [
                tuple(Term(kind, i) for kind in each)
                for each in kinds
                if each != (DELAY,) or i not in model.delay_places
            ]
        if groups:
            groups += [(Term(SENSOR_LAG, j),) for j in range(outputs)]
        offered = {term for group in groups for term in group}
        return groups + [(term,) for term in self.former.terms if term not in offered]

    def _prior(self) -> Prior:
        s, model, brief = self.likelihood.blank, self.plain.model, self.brief
        centre, std = s.theta.copy(), s.prior_std.copy()
        if isinstance(model, RegressionModel):
            given = [i for i, parameter in model.described.items() if parameter.std is not None]
            std[: self.size] = np.where(
                np.isin(range(self.size), given),
                std[: self.size],
                model.sizes_in(self.likelihood.rows[: 16 * CHUNK])[1],
            )
        self.prior_stds = std.copy()
        if brief.settled:
            terms = self.own[self.size :]
            centre[terms], std[terms] = (
                brief.theta[self.size :],
                np.clip(brief.stds[self.size :], 1e-6 * std[terms], std[terms]),
            )
        return Prior(centre, std, s.guards.lower, s.guards.upper, s.guards.keeps_sign > 0)

    def _offer(self) -> Offer:
        places, model = self.model.term_places, self.plain.model
        delays = {term.signal: place for term, place in places.items() if term.kind == DELAY}
        delays |= {i: place for i, place in model.delay_places.items() if self.likelihood.blank.free[place]}
        return Offer(
            flaws=[frozenset(places[term] for term in group) for group in self.groups],
            inputs=[
                Input(self.columns[i], place, *(places.get(Term(kind, i), -1) for kind in (GLIDE, LAG)))
                for i, place in delays.items()
            ],
            timing=frozenset(place for term, place in places.items() if not SPIKES <= term.kind <= COARSE),
            input_lags=[place for term, place in places.items() if term.kind == LAG],
            sensor_lags=[place for term, place in places.items() if term.kind == SENSOR_LAG],
            adaptive=self.plain.shared.adaptive_channels,
            adapting=lambda: assembly_for(
                self.plain.spec, msgspec.structs.replace(self.model.correction, coloured=False)
            ),
            direct=self.model.feeds_through,
            kept=frozenset(self.own[self.size :] if self.brief.settled else ()),
        )

    def _start(self) -> Hypothesis:
        s, brief = self.likelihood.blank, self.brief
        theta = s.theta.copy()
        theta[self.own] = brief.theta
        free = frozenset(place for place in self.own if s.free[place])
        delays = [theta[place] / brief.step for term, place in self.model.term_places.items() if term.kind == DELAY]
        behind = min(needed_behind(delays, self.former.late), self.former.behind)
        ratios = np.array(brief.ratios)
        if self.former.plain:
            ratios[self.plain.shared.adaptive_channels] = FREE_RUN
        return Hypothesis(theta, free, ratios, np.array(brief.levels), behind, self.former.late)

    def run(self) -> Work[Outcome | None]:
        """None if the rows hold too little, if no θ within the bounds fits them, or if the plant has changed."""
        prior, offer, start, likelihood = self._prior(), self._offer(), self._start(), self.likelihood
        likelihood.allow_for(max([start.behind, *(start.theta[each.delay] / likelihood.step for each in offer.inputs)]))
        first = yield from evaluate(likelihood, prior, start)
        if lost := first is None:
            first = yield from evaluate(likelihood, prior, start._replace(theta=likelihood.blank.theta))
        if first is None:
            return None
        errors = first.score.plain_variances / np.maximum(1 - first.score.slow_share, 1e-15)
        if self.brief.proven and not self.former.coloured and (errors > _UNLIKE * np.array(self.brief.squares)).any():
            return None
        search = Search(likelihood, prior, offer, first)
        agrees = not lost and bounded_step(first, search.prior(start), start.free)[1] < 2 * penalty(len(start.free))
        held = search.held_back()
        if self.brief.correction or not agrees:
            yield from search.polish()
            held = held or search.held_back()
        before = search.best.hypothesis.theta
        if held:
            if not (yield from search.run_unbounded(held, self.brief.doubted)):
                return None
        elif (yield from self._smells(search, agrees)):
            yield from search.run(self.brief.doubted)
        elif self.former.terms:
            yield from search.drop_flaws()
        if self.brief.suspect and (yield from self._has_changed(search, start)):
            return None
        return (yield from self._judge(search, start, agrees, before))

    def _is_coloured(self, search: Search) -> Work[bool]:
        colour, low_gain = search.colour(search.best), search.best.hypothesis.ratios.max(initial=0.0) < 1
        if self.former.coloured and low_gain and (self.brief.settled or colour > 10 * penalty(SPANS)):
            return True
        return bool(colour > 0 or search.white or self.former.coloured) and (yield from search.needs_noise_model())

    def _judge(self, search: Search, start: Hypothesis, agrees: bool, before: np.ndarray) -> Work[Outcome | None]:
        """Decide on the noise model and on the model's form, once the flaws are found."""
        if self.former.plain and self.brief.resigned:
            return (yield from self._beside_the_stream(search, start))
        added = not search.best.hypothesis.free <= start.free
        coloured, findings = (yield from self._is_coloured(search)), Findings()
        doubt = np.maximum(search.doubt(), self._timing_doubt(search.best.hypothesis))
        # White process noise can hide a loop that is closed, in which nothing is ever trusted.
        hidden = search.white and not self.brief.proven and len(self.likelihood.rows) > YOUNG
        if coloured or added or self.former.terms or hidden:
            exam = yield from examine(search, self.columns)
            findings, stays_plain = exam.findings, self.former.plain and (exam.is_significant or not added)
            doubt = doubt + search.best.widening(search.prior(search.best.hypothesis), exam.inflation)
            # A static model that only lacks dynamics is after the prompt effect, which the whitened fit gives.
            has_free_run = exam.open_loop and (exam.bent or self.plain.model.state_names)
            astray = self.former.coloured and not agrees and self._is_unsettled()
            suspected = findings.misfit or exam.is_significant or astray
            compared = coloured and (self.former.plain or (has_free_run and suspected))
            if compared and (fits := (yield from search.free_runs(start.theta, self.size))):
                findings.torn, apart = torn(*fits)
                whitened = start.theta if astray else fits[0].hypothesis.theta
                if findings.torn or stays_plain or (not findings.feedback and self._is_restless(whitened, fits[1])):
                    findings.misfit = findings.misfit or [0]
                    return self._outcome(search, findings, coloured, agrees, apart, start.theta, fits[1])
        if coloured and search.is_strained():
            return None
        if coloured:
            yield from search.restate(cautious=True, rounds=2)
        return self._outcome(search, findings, coloured, agrees, doubt, before)

    def _is_unsettled(self) -> bool:
        return (self.brief.drifts or not self.brief.proven) and len(self.likelihood.rows) >= YOUNG

    def _is_restless(self, whitened: np.ndarray, plain: Fit) -> bool:
        """The whitened filter has not come to rest, and the free run lies beyond a trusted error bar from it."""
        ours, other = whitened[: self.size], plain.hypothesis.theta[: self.size]
        return self._is_unsettled() and not np.allclose(ours, other, rtol=TRUSTED[0], atol=0.0)

    def _beside_the_stream(self, search: Search, start: Hypothesis) -> Work[Outcome | None]:
        """The best free run is the stream's, which has seen all the rows. These give the whitened fit to compare."""
        if (plain := (yield from search.fit(search.as_free_run(start, self.size), 0, hopeful=True))) is None:
            return None
        findings = Findings(misfit=self.brief.misfits)
        findings.torn, apart = torn(search.best, plain)
        return self._outcome(search, findings, True, True, apart, start.theta, plain)

    def _timing_doubt(self, best: Hypothesis) -> np.ndarray:
        """A delay that is the user's parameter looks like a lag, and like half a step of an input that glides."""
        doubt, places, step = np.zeros(len(best.theta)), self.model.term_places, self.likelihood.step
        for i, place in self.plain.model.delay_places.items():
            glide, lag = places.get(Term(GLIDE, i)), places.get(Term(LAG, i))
            moves = np.mean(np.diff(self.likelihood.rows[: 16 * CHUNK, self.columns[i]]) != 0) > 0.5
            pole = 0.0 if lag is None else best.theta[lag]
            decided = glide is None or (glide in best.free and self.model.feeds_through)
            unsure = step * (0.5 * (moves and not decided) - 1 / math.log(max(pole, 1e-300)))
            doubt[place] = (unsure / 2) ** 2 * (place in best.free)
        return doubt

    def _has_changed(self, search: Search, start: Hypothesis) -> Work[bool]:
        """Unless the filter was astray or lacked a flaw's term, and one θ now fits the suspect rows like the others."""
        best = search.best
        exact = not (self.former.coloured or self.brief.misfit or self.brief.resigned)
        if self.brief.proven and exact and best.hypothesis.free <= start.free:
            return True
        chunks = yield from search.whitened(best)
        return not chunks or last_rows_differ(chunks, best.free, self.brief.suspect) > 3 * penalty(len(best.free))

    def _smells(self, search: Search, agrees: bool) -> Work[bool]:
        """Whether there is reason for a search. Most audits end here, after one run through the rows."""
        score, brief = search.best.score, self.brief
        astray = brief.doubted and not agrees
        # More rows may show the shape of a flaw that is known, or one that a filter hides by following each reading.
        unsettled = not brief.settled and (self.former.terms or search.best.hypothesis.ratios.max(initial=0.0) >= 1)
        if brief.misfit or (not brief.resigned and (astray or unsettled)):
            return True
        # Under a wrong form every flaw is significant, so one that comes late must also be large.
        least = MISFIT * score.readings * brief.resigned
        if search.is_strained() or any(saving > least for saving, *_ in search.prospects()[:1]):
            return True
        if search.shows_colour() and not self.former.coloured:
            return True
        wide = (score.variances > _UNEXPLAINED * self.likelihood.spreads).any()
        if not (wide or self.former.coloured or len(self.likelihood.rows) <= _ALWAYS_SCANNED):
            return False
        # Under feedback later inputs always explain some of the noise.
        behind = math.inf if wide or self.former.coloured else search.best.hypothesis.behind
        shifts = search.shifts(search.best, (yield from search.whitened(search.best)))
        return any(saving > least and start.behind <= behind for saving, start in shifts)

    def _outcome(
        self,
        search: Search,
        findings: Findings,
        coloured: bool,
        agrees: bool,
        doubt: np.ndarray,
        before: np.ndarray,
        plain: Fit | None = None,
    ) -> Outcome:
        """`plain` takes the best fit's place, but for the flaws' own sizes."""
        fit, places, step = plain or search.best, self.model.term_places, self.likelihood.step
        best = fit.hypothesis
        terms = tuple(term for term, place in places.items() if place in search.best.hypothesis.free)
        longest = max([0.0, *(best.theta[places[term]] / step for term in terms if term.kind == DELAY)])
        reach = self.former.reach if longest + 1 <= self.former.reach else 2 * math.ceil(longest) + 4
        reach *= any(term.kind == DELAY for term in terms)
        rough_step = self.former.step if 0.8 < self.former.step / step < 1.25 else self.rough_step
        # Spikes and noise are told by later samples, unless a delay has brought those already.
        delays = {term.signal: best.theta[places[term]] / step for term in terms if term.kind == DELAY}
        waits = [
            LOOKAHEAD - (not self.model.feeds_through) - round(max(delays.get(term.signal, 0.0), 0.0))
            for term in terms
            if SPIKES <= term.kind <= COARSE
        ]
        correction = Correction(
            terms,
            best.behind + max([0, *waits]),
            best.late,
            reach,
            rough_step if terms else 1.0,
            bool(coloured),
            plain is not None,
        )
        shares = fit.score.slow_share
        findings.disturbed = np.flatnonzero(shares >= min(_NAMED, shares.max())).tolist() if coloured else []
        findings.rows = len(self.likelihood.rows)
        own, covariance = [*range(self.size), *(places[term] for term in terms)], fit.covariance.copy()
        if plain is not None:
            covariance[self.size :, self.size :] = search.best.covariance[self.size :, self.size :]
        variances, prior = np.diag(covariance), search.prior(best)
        pull = covariance @ fit.descent * ((best.theta <= prior.lower) | (best.theta >= prior.upper))
        scatter = fit.jackknife() if plain is None else fit.slow_jackknife()
        return Outcome(
            findings=findings,
            correction=correction,
            agrees=agrees,
            suspicious=any(saving > -0.5 * penalty(1) for saving, *_ in search.prospects()[:1]),
            theta=best.theta[own],
            covariance=covariance[np.ix_(own, own)],
            information=fit.score.products.sum(axis=0)[np.ix_(own, own)],
            inflation=(scatter / (variances + 1e-300))[own],
            doubt=doubt[own],
            moved=(best.theta - before)[own],
            pull=pull[own],
            prior_stds=self.prior_stds[own],
            fit=fit,
            jumps=self.jumps,
            sentinels=self.sentinels,
            row_cost=self.likelihood.row_cost,
        )

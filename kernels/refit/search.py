"""Finds the flaws in recorded rows: adds the one that explains most, for as long as one pays for its terms."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.refit.evidence import best_shift, echo_in, penalty, trend
from thetahat.kernels.refit.gauss_newton import Fit, Prior, fit_from, improve, inverse
from thetahat.kernels.refit.likelihood import Chunk, Hypothesis, Likelihood, Work
from thetahat.kernels.refit.prospects import Prospect, prospect_of
from thetahat.kernels.state.corrections import LOOKAHEAD

LONGEST_DELAY, LONGEST_LEAD = 250, 32  # samples
# Of the process noise over the measurement noise: a free run, and one that cannot get lost.
FREE_RUN, _NEARLY_FREE = 1e-6, 1e-3
# So little hides in a short record, and still sets the error bars. Nor could the stream's filter adapt from nothing.
_UNSEEN = 1e-4
_FAR_FACTORS = (1e2, 1e4, 1e6, 1e-2, 1e-4)
# A rival weighs exp(−its extra cost/this). Twice the likelihood's 2, since its model is not exact either.
_TEMPER = 4.0
_NEGLIGIBLE = 0.25  # of a variance
_MOST_FLAWS = 8
_FAINT = 0.1  # a share of the innovations that is left to the process noise, however sure its colour is
_HIGH_GAIN = 0.05  # what a filter that follows each reading must save of the cost, for each
_MOST_STRAY = 300.0  # the innovations' variance, over what the noise model leaves of it


class Input(NamedTuple):
    column: int  # of a row
    delay: int  # its place in θ
    glide: int  # or −1
    lag: int  # or −1


class Offer(NamedTuple):
    """What the search may add to the model."""

    flaws: list[frozenset[int]]  # the places in θ of each one's terms
    inputs: list[Input]
    timing: frozenset[int]  # the terms that move a signal in time
    input_lags: list[int]
    sensor_lags: list[int]
    adaptive: np.ndarray  # the channels of process noise that the user has left open
    adapting: Callable[[], Assembly]  # the model with every term, and a filter that adapts those
    direct: bool  # the model passes an input to an output at once
    kept: frozenset[int]  # terms that more data than these have shown


class Rival(NamedTuple):
    cost: float
    theta: np.ndarray


def needed_behind(delays: list[float], late: tuple[int, ...]) -> int:
    """In samples, with some to spare for a delay that is negative."""
    return max([0, *late, *(math.ceil(0.25 - delay) for delay in delays if delay < -0.05)])


class Search:
    def __init__(self, likelihood: Likelihood, prior: Prior, offer: Offer, first: Fit) -> None:
        self.likelihood, self._prior, self.offer, self.best = likelihood, prior, offer, first
        self.bounds = prior
        self._prospects: tuple[Fit | None, list[Prospect]] = None, []
        self.rivals: list[Rival] = []
        self.white: Hypothesis | None = None  # the best under the filter that needs a noise model least

    def prior(self, hypothesis: Hypothesis) -> Prior:
        """A delay is negative only as far as the model runs behind, and no longer than the record allows for."""
        lower, upper, step = self._prior.lower.copy(), self._prior.upper.copy(), self.likelihood.step
        delays = [each.delay for each in self.offer.inputs]
        lower[delays] = np.maximum(lower[delays], -hypothesis.behind * step)
        upper[delays] = np.minimum(upper[delays], self.likelihood.lead * step)
        return self._prior._replace(lower=lower, upper=upper)

    def price(self, hypothesis: Hypothesis) -> float:
        flaws = sum(penalty(len(flaw)) for flaw in self.offer.flaws if flaw <= hypothesis.free)
        return flaws + penalty(1) * sum(map(bool, hypothesis.late))

    def total(self, fit: Fit | None) -> float:
        return math.inf if fit is None else fit.cost + self.price(fit.hypothesis)

    def fit(self, start: Hypothesis, rounds: int, hopeful: bool = False) -> Work[Fit | None]:
        to_beat = math.inf if hopeful else self.total(self.best) - self.price(start) + 5 * _TEMPER
        return (yield from fit_from(self.likelihood, self.prior(start), start, rounds, to_beat))

    def consider(self, fit: Fit | None, margin: float = 0.0) -> bool:
        """Keep the better of this and the best so far, and the other as a rival."""
        if fit is None:
            return False
        better = self.total(fit) + margin < self.total(self.best)
        self.best, loser = (fit, self.best) if better else (self.best, fit)
        if loser.hypothesis.free != self.best.hypothesis.free or loser.hypothesis.late != self.best.hypothesis.late:
            self.rivals.append(Rival(self.total(loser), loser.hypothesis.theta))
        return better

    def polish(self, rounds: int = 20) -> Work[None]:
        self.best = yield from improve(self.likelihood, self.prior(self.best.hypothesis), self.best, rounds)

    def restate(self, rounds: int = 12, **changes: Any) -> Work[None]:
        """Fit the best again under settings that make earlier costs incomparable."""
        before = self.total(self.best)
        if (fit := (yield from self.fit(self.best.hypothesis._replace(**changes), rounds, hopeful=True))) is not None:
            self.best = fit
            self.rivals = [Rival(cost - before + self.total(fit), theta) for cost, theta in self.rivals]

    def prospects(self) -> list[Prospect]:
        """Of the best fit, with the most promising first."""
        if self._prospects[0] is not self.best:
            fit, prior = self.best, self.prior(self.best.hypothesis)
            found = [prospect_of(fit, prior, flaw) for flaw in self.offer.flaws if not flaw <= fit.hypothesis.free]
            self._prospects = fit, sorted(found, key=lambda prospect: -prospect.saving)
        return self._prospects[1]

    def whitened(self, fit: Fit) -> Work[list[Chunk]]:
        chunks: list[Chunk] = []
        yield from self.likelihood.score(fit.hypothesis, chunks)
        return chunks

    def shifts(self, fit: Fit, chunks: list[Chunk]) -> list[tuple[float, Hypothesis]]:
        """Starts at other delays. The likelihood has a peak between each two samples, so no step would find them."""
        best, step, inputs = fit.hypothesis, self.likelihood.step, self.offer.inputs
        outputs, found = list(range(len(best.levels))), []
        most = min(LONGEST_DELAY, len(self.likelihood.rows) // 10)
        for each in inputs if chunks else ():
            now = round(best.theta[each.delay] / step)
            least = max(-LONGEST_LEAD, -most, math.ceil(max(self._prior.lower[each.delay] / step, -1e9))) - now
            shift, saving = best_shift(chunks, fit.free, [each.delay], outputs, min(least, 0), max(most - now, 1), step)
            theta = best.theta.copy()
            theta[each.delay] = (now + shift) * step
            behind = max(best.behind, 1 - now - shift) if now + shift < 0 else best.behind
            found.append((saving, best._replace(theta=theta, free=best.free | {each.delay}, behind=behind)))
        for j in outputs if chunks and inputs and len(inputs) + len(outputs) > 2 else ():
            late = list(best.late or [0] * len(outputs))
            delays = [each.delay for each in inputs]
            shift, saving = best_shift(
                chunks, fit.free, delays, [j], -late[j], max(min(most, LONGEST_LEAD) - late[j], 1), step
            )
            late[j] += shift
            found.append((saving, best._replace(late=tuple(late) * any(late), behind=max(best.behind, late[j]))))
        return sorted((each for each in found if each[0] > penalty(2)), key=lambda each: -each[0])

    def samples_late(self, hypothesis: Hypothesis, each: Input) -> float:
        return float(hypothesis.theta[each.delay] / self.likelihood.step)

    def ahead(self, hypothesis: Hypothesis, each: Input) -> int:
        """For how many rows after an input's the predictions do not yet depend on it."""
        glides = each.glide >= 0 and hypothesis.theta[each.glide] > 0
        waits = LOOKAHEAD + hypothesis.behind + min(self.samples_late(hypothesis, each), 0.0)
        return max(math.floor(waits + 1e-6) + (not (self.offer.direct or glides)), 0)

    def _joint_cost(self, fit: Fit, chunks: list[Chunk], each: Input) -> float:
        """Of the outputs and this input together, as if all errors were normal."""
        readings = sum(chunk.measured.sum(axis=0) for chunk in chunks)
        outputs = readings @ np.log(fit.score.plain_variances)
        return float(outputs - echo_in(chunks, each.column, self.ahead(fit.hypothesis, each)).saving)

    def _is_causal(self, fit: Fit, chunks: list[Chunk]) -> Work[bool]:
        """Under feedback a later input tells of the present output, whether or not it was logged late."""
        for each in self.offer.inputs:
            if self.samples_late(fit.hypothesis, each) < min(self.samples_late(self.best.hypothesis, each), 0.0) - 0.25:
                own = yield from self.whitened(fit)
                if own and self._joint_cost(fit, own, each) > self._joint_cost(self.best, chunks, each):
                    return False
        return True

    def _starts(self, shifts: list[tuple[float, Hypothesis]]) -> Iterator[Hypothesis]:
        best = self.best.hypothesis
        yield from (start for _, start in shifts[:2])
        yield from self._moved_lags()
        prospects = self.prospects()
        for saving, flaw, step, *_ in prospects[:4]:
            if saving > max(-0.25 * penalty(1), 0.15 * prospects[0].saving):
                # A pole's first-order step overshoots, and a delay's holds for one sample.
                reach = max(np.abs(step[list(flaw)] / self._prior.std[list(flaw)]).max() / 0.7, 1.0)
                theta = np.where(
                    self._prior.keeps_sign & (step / best.theta < -0.5), best.theta / 2, best.theta + step / reach
                )
                yield best._replace(theta=theta, free=best.free | flaw)

    def held_back(self) -> list[int]:
        """The user's parameters that the rows pull well past a bound."""
        fit, terms = self.best, frozenset().union(*self.offer.flaws)
        covariance = fit.covariance
        return [i for i in self._beyond(fit.hypothesis.theta + covariance @ fit.descent, covariance) if i not in terms]

    def _beyond(self, theta: np.ndarray, covariance: np.ndarray) -> list[int]:
        excess = theta - np.clip(theta, self.bounds.lower, self.bounds.upper)
        return np.flatnonzero(excess**2 > penalty(1) * np.diag(covariance)).tolist()

    def run_unbounded(self, places: list[int], elsewhere: bool) -> Work[bool]:
        """A flaw can pull a parameter past its bound, or be a way around it. False if it stays past with the flaws."""
        lower, upper = self.bounds.lower.copy(), self.bounds.upper.copy()
        lower[places], upper[places] = -np.inf, np.inf
        self._prior = self.bounds._replace(lower=lower, upper=upper)
        yield from self.run(elsewhere)
        self._prior = self.bounds
        if self._beyond(self.best.hypothesis.theta, self.best.covariance):
            return False
        yield from self.restate()
        return True

    def _moved_lags(self) -> Iterator[Hypothesis]:
        """Starts that are as late in all, with a part of that in another lag. No step leads from a delay to a lag."""
        best, step, offer = self.best.hypothesis, self.likelihood.step, self.offer
        free, sensors = best.free - offer.kept, offer.sensor_lags
        for here, there in ((offer.input_lags, sensors), (sensors, offer.input_lags[:1])):
            if (own := [i for i in here if i in free]) and there and not best.free & set(there):
                theta = best.theta.copy()
                theta[there], theta[own] = theta[own].max(), 0.0
                yield best._replace(theta=theta, free=best.free - set(own) | set(there))
        for each in offer.inputs:
            late, unused = (
                self.samples_late(best, each),
                [lags for lags in ([each.lag], sensors) if not best.free & set(lags)],
            )
            if each.delay in free and each.lag >= 0 and late > 0.5 and unused:
                theta, moved = best.theta.copy(), min(late / 2, 1 + late / 8)
                theta[each.delay], theta[unused[0]] = (late - moved) * step, moved / (1 + moved)
                yield best._replace(theta=theta, free=best.free | set(unused[0]))

    def add_flaw(self) -> Work[bool]:
        chunks = yield from self.whitened(self.best)
        shifts = self.shifts(self.best, chunks)
        yield 500.0 * len(chunks) * len(self.offer.inputs)
        sizes = [abs(self.samples_late(start, each)) for _, start in shifts[:2] for each in self.offer.inputs]
        if self.likelihood.allow_for(max([*sizes, *(start.behind for _, start in shifts[:2]), 0])):
            yield from self.restate()
        fits = []
        for start in list(self._starts(shifts)):
            if (fit := (yield from self.fit(start, 6))) is None or self.total(fit) > self.total(
                self.best
            ) + 10 * _TEMPER:
                continue
            if (yield from self._is_causal(fit, chunks)):
                fits.append(fit)
        taken = [self.consider(fit, 1.0) for fit in sorted(fits, key=self.total)]
        if added := any(taken):
            yield from self.polish()
        return added

    def drop_flaws(self) -> Work[None]:
        """One flaw may have stood in for another that has been found since."""
        for flaw in self.offer.flaws:
            best, own = self.best.hypothesis, sorted(flaw)
            if flaw <= best.free - self.offer.kept:
                covariance = self.best.covariance
                pull = inverse(covariance[np.ix_(own, own)]) @ best.theta[own]
                if best.theta[own] @ pull < 2 * penalty(len(own)):
                    theta = best.theta - covariance[:, own] @ pull
                    theta[own] = 0.0
                    self.consider(
                        (yield from self.fit(self.settled(best._replace(theta=theta, free=best.free - flaw)), 4))
                    )

    def settled(self, hypothesis: Hypothesis) -> Hypothesis:
        """Running no further behind than it must."""
        needed = needed_behind([self.samples_late(hypothesis, each) for each in self.offer.inputs], hypothesis.late)
        return hypothesis._replace(behind=min(hypothesis.behind, needed))

    def _strained(self, fit: Fit) -> float:
        """A state that strays far from the plant's is linearised at the wrong place, which the cost does not show."""
        strain = -math.log1p(-min(fit.score.slow_share.max(), 1 - 1e-15)) - math.log(_MOST_STRAY)
        return (
            fit.cost
            + fit.score.readings * max(strain, 0.0)
            + _HIGH_GAIN * fit.score.readings * (fit.hypothesis.ratios.max() >= 1)
            + 0.2 * math.log(fit.hypothesis.ratios.max(initial=1e-9))
        )

    def is_strained(self) -> bool:
        return bool(self.offer.adaptive.any() and self.best.score.slow_share.max() > 1 - 0.3 / _MOST_STRAY)

    def _adapted(self) -> Work[Hypothesis]:
        best = self.best.hypothesis
        if self.offer.adaptive.any() and (self.white is None or self.white.free != best.free):
            self.white = yield from self.likelihood.adapted(best, self.offer.adapting())
        return best if self.white is None else best._replace(ratios=self.white.ratios, levels=self.white.levels)

    def choose_gain(self) -> Work[None]:
        """The noise model makes up for the filter's gain, but not for what a high one forgets of slow effects."""
        if not self.offer.adaptive.any():
            return
        natural = yield from self._adapted()
        fits = [self.best, (yield from self.fit(natural, 0, hopeful=True))]
        for ratio in (_NEARLY_FREE, FREE_RUN):
            ratios = np.where(self.offer.adaptive, np.minimum(natural.ratios, ratio), natural.ratios)
            fits.append((yield from self.fit(self.best.hypothesis._replace(ratios=ratios), 0, hopeful=True)))
            if fits[-1] is None or fits[-1].score.slow_share.max() > 1 - 1 / _MOST_STRAY:
                break
        before, self.best = self.best.cost, min(filter(None, fits), key=self._strained)
        self.rivals = [Rival(cost - before + self.best.cost, theta) for cost, theta in self.rivals]
        yield from self.polish()

    def _at_all_scales(self, fit: Fit | None) -> float:
        """A wrong structure can spend a parameter on the fastest motion. Its free run then shows that."""
        if fit is None:
            return math.inf
        strays = -np.log1p(-np.minimum(fit.score.slow_share, 1 - 1e-15)) + np.log(fit.score.plain_variances)
        return self.total(fit) + 0.5 * fit.score.readings * float(strays.mean())

    def _timed_starts(self, plain: Fit) -> Work[list[Hypothesis]]:
        """A parameter can stand in for a delay or a lag so well that no search from there finds them."""
        start, offer, step = plain.hypothesis, self.offer, self.likelihood.step
        shifts = self.shifts(plain, (yield from self.whitened(plain)))
        starts = [start] + [each for _, each in shifts[:1] if not each.behind]
        if offer.inputs and offer.sensor_lags:
            delay = offer.inputs[0].delay
            for theta, late, pole in ((start.theta.copy(), 0.5, 0.3), (self._first_guess(), 1.5, 0.5)):
                theta[delay], theta[offer.sensor_lags] = max(theta[delay], late * step), pole
                starts.append(start._replace(theta=theta, free=start.free | {delay, *offer.sensor_lags}))
        return starts

    def _first_guess(self) -> np.ndarray:
        theta = self._prior.centre.copy()
        theta[list(frozenset().union(*self.offer.flaws))] = 0.0
        return theta

    def start_elsewhere(self) -> Work[None]:
        """From the first guess, in a free run."""
        best, terms = self.best.hypothesis, frozenset().union(*self.offer.flaws)
        theta = self._first_guess()
        ratios = np.where(self.offer.adaptive, np.minimum(best.ratios, _NEARLY_FREE), best.ratios)
        start = best._replace(theta=theta, free=best.free - terms, behind=0, late=(), coloured=False, ratios=ratios)
        if (plain := (yield from self.fit(start, 15, hopeful=True))) is not None:
            plain = yield from self._at_far_sizes(plain)
        apart = 0.0 if plain is None else np.abs(plain.hypothesis.theta - best.theta) - 0.1 * np.abs(best.theta)
        # A direct effect is soonest lost to a lag, in a free run as in any other.
        if plain is not None and (np.any(np.delete(apart, list(terms)) > 0) or self.offer.direct):
            fits, others = [], sorted(best.free - plain.hypothesis.free - self.offer.timing)
            for start in (yield from self._timed_starts(plain)):
                theta = start.theta.copy()
                theta[others] = best.theta[others]
                start = start._replace(theta=theta, coloured=True, free=start.free | set(others))
                fits.append((yield from self.fit(start, 10, hopeful=True)))
            winner, own = (
                min(fits, key=self._at_all_scales),
                (yield from self.fit(best._replace(ratios=ratios), 0, True)),
            )
            if winner is not None and self._at_all_scales(winner) < self._at_all_scales(own) - penalty(1):
                self.best, self.rivals = winner, []

    def _at_far_sizes(self, fit: Fit) -> Work[Fit]:
        """A divisor of which the data say nothing may be orders off."""
        vague = np.diag(fit.covariance) > 0.25 * fit.hypothesis.theta**2
        for i in np.flatnonzero(vague & self._prior.keeps_sign).tolist():
            start = fit.hypothesis
            for factor in _FAR_FACTORS:
                far = start._replace(theta=start.theta * np.where(np.arange(len(start.theta)) == i, factor, 1.0))
                other = yield from fit_from(self.likelihood, self.prior(far), far, 8, fit.cost)
                fit = other if other is not None and other.cost < fit.cost - penalty(1) else fit
        return fit

    def colour(self, fit: Fit) -> float:
        """What the noise model saves beyond its price."""
        score = fit.score
        return float(score.readings * math.log1p(score.colour / score.readings) - penalty(score.colour_terms))

    def shows_colour(self) -> bool:
        """Beyond what a filter leaves whose process noise is a little off."""
        faint = self.likelihood.blank.states > 0 and self.best.score.slow_share.max() < _FAINT
        return self.colour(self.best) > 0 and not faint

    def _drift_saving(self, fit: Fit) -> Work[float]:
        chunks, readings = (yield from self.whitened(fit)), fit.score.readings
        saving = trend(chunks, fit.free) if chunks else 0.0
        return max(-readings * math.log1p(-min(saving / readings, 0.999)) - penalty(2), 0.0)

    def _floored(self, hypothesis: Hypothesis) -> np.ndarray:
        return np.where(self.offer.adaptive, np.maximum(hypothesis.ratios, _UNSEEN), hypothesis.ratios)

    def needs_noise_model(self) -> Work[bool]:
        """Whether it does better than white process noise of the right size, or a parameter that drifts.

        The stream's filter finds those two by itself. If it does not, the best fit becomes one without it.
        """
        coloured = self.best
        if not self.shows_colour() and coloured.hypothesis.ratios.max(initial=0.0) < 1:
            yield from self.restate(4, coloured=False, ratios=self._floored(coloured.hypothesis))
            return False
        to_beat = coloured.cost + penalty(coloured.score.colour_terms)
        white = yield from self._adapted()
        white = white._replace(coloured=False, ratios=self._floored(white))
        plain = yield from self.fit(white, 2, hopeful=True)
        if plain is None:
            return True
        # A filter that follows each reading has shed all that is slow. What colour it leaves is the model's own error.
        if plain.cost > to_beat and coloured.hypothesis.ratios.max(initial=0.0) < 1:
            saving = yield from self._drift_saving(plain)
            if plain.cost - saving > to_beat or plain.cost - saving > to_beat - (
                yield from self._drift_saving(coloured)
            ):
                return True
        self.rivals = [Rival(cost - coloured.cost + plain.cost, theta) for cost, theta in self.rivals]
        self.best = plain
        yield from self.polish(4)
        return False

    def as_free_run(self, hypothesis: Hypothesis, size: int) -> Hypothesis:
        """In which only the first so many parameters are free."""
        ratios = np.where(self.offer.adaptive, FREE_RUN**2, hypothesis.ratios)
        own = frozenset(range(size)) & hypothesis.free
        return hypothesis._replace(coloured=False, ratios=ratios, free=own, bridges=True)

    def free_runs(self, start: np.ndarray, size: int) -> Work[tuple[Fit, Fit] | None]:
        """A whitened fit, and one of the first so many parameters that weighs all time scales alike."""
        best, fits = self.best.hypothesis, []
        free_run = self.as_free_run(best, size)
        for theta in (start, self._prior.centre):
            fit = yield from self.fit(free_run._replace(theta=np.r_[theta[:size], best.theta[size:]]), 12, hopeful=True)
            fits += [fit] if fit else []
        if (plain := min(fits, key=lambda fit: fit.cost, default=None)) is None:
            return None
        # Where the form is wrong, the stretches that fit worst are no noisier than the rest. And a free run's errors
        # are so alike that they must count for less beside the prior.
        alike = np.median(plain.jackknife()[plain.free] / np.diag(plain.covariance)[plain.free])
        for scale, rounds in ((max(alike, 1.0), 12), (1.0, 0)):
            even = plain.hypothesis._replace(levels=scale * plain.score.plain_variances, even=True)
            plain = (yield from self.fit(even, rounds, hopeful=True)) or plain
        coloured = free_run._replace(theta=plain.hypothesis.theta, free=best.free, coloured=best.coloured)
        whitened = yield from self.fit(coloured, 10, hopeful=True)
        return whitened or self.best, plain

    def doubt(self) -> np.ndarray:
        """A flaw that the data have not shown may be there all the same. The variance that this adds to θ."""
        theta, total = self.best.hypothesis.theta, self.total(self.best)
        doubts = [math.exp(min(total - cost, 0.0) / _TEMPER) * (other - theta) ** 2 for cost, other in self.rivals]
        # A delay stands for the flaws that act just like it.
        others = ~np.isin(np.arange(len(theta)), [each.delay for each in self.offer.inputs])
        doubts += [each.chance * (each.step**2 + each.spread) * others for each in self.prospects()]
        doubt = np.max([*doubts, 0 * theta], axis=0)
        # So that clean data keep the error bars of least squares.
        return doubt * (doubt > _NEGLIGIBLE * np.diag(self.best.covariance))

    def run(self, elsewhere: bool) -> Work[None]:
        yield from self.polish()
        yield from self.restate(levels=self.best.score.variances)
        if elsewhere:
            yield from self.start_elsewhere()
        yield from self.choose_gain()
        for count in range(_MOST_FLAWS):
            if not (yield from self.add_flaw()):
                break
            yield from self.drop_flaws()
            if count == 0:
                yield from self.choose_gain()
        else:
            count = 1
        yield from self.drop_flaws()
        if count > 1:
            yield from self.choose_gain()
        if count:
            yield from self.restate(levels=self.best.score.variances, behind=self.settled(self.best.hypothesis).behind)

"""Finds a linear model's order, dead times and noise model. Of the fits that it tries, Schwarz's criterion chooses."""

import math
from dataclasses import replace

import numpy as np

from thetahat.kernels.linear import subspace
from thetahat.kernels.linear.prediction_error import Fit, System, Work, growth, refine
from thetahat.kernels.linear.record import Record
from thetahat.kernels.linear.reduction import separated
from thetahat.kernels.linear.validation import control_laws, foretold_inputs, nonlinearity, significant
from thetahat.kernels.models.batch import filled
from thetahat.kernels.models.curves import KNOTS
from thetahat.kernels.models.state_space import MOST_LAG

_DELAYED_INPUTS = 8
# A long ARX model that leaves this much less of the variance shows that the best fit is not the plant.
_BEATEN = 0.1
_CHANCE = 4.0  # in the cost
_SUSPECTED, _FEW = 2.3, 400  # standard deviations of a curve's test; and readings on which it is weak
# For a mode that grows by a factor of e over the record, and at most, under feedback, which may hold such a plant.
_GROWTH_PRICE, _HELD_PRICE = 5.0, 30.0


class Search:
    """`most_work` is in rough microseconds. Once it is spent, no further form is tried."""

    def __init__(
        self, record: Record, orders: range, lags: tuple[int, ...] | None, most_work: float, bends: bool
    ) -> None:
        self.record, self.orders, self.given_lags, self.most_work = record, orders, lags, most_work
        self.work_left, self.bends = most_work, bends
        self.readings, self.longest = record.readings, min(MOST_LAG, record.length // 4)
        self.inputs = np.flatnonzero(record.moving)[:_DELAYED_INPUTS].tolist()
        self.fits: list[tuple[float, Fit]] = []
        self.feedback = np.zeros(record.inputs, bool)
        self.closed = np.zeros(record.inputs, bool)  # the input does nothing but answer the outputs
        self.nonlinearity, self.beaten = 0.0, False

    @property
    def best(self) -> Fit:
        return min(self.fits, key=lambda pair: pair[0])[1]

    def _price(self, system: System) -> float:
        unknowns = system.freedom(self.record.moving) + system.order * len(self.record.stretches) / 2
        small_sample = self.readings / max(self.readings - 1.5 * unknowns, 0.1)
        # Under feedback, a noise model that is too plain biases the plant. So it pays only Akaike's price.
        spared = 2 * self.record.outputs * (system.order - system.split) * bool(self.feedback.any())
        return ((unknowns - spared) * math.log(self.readings) + 2.0 * spared) * small_sample + 3.0 * np.count_nonzero(
            system.lags
        )

    def spend(self, work: Work[Fit]) -> Work[Fit]:
        try:
            while True:
                self.work_left -= (cost := next(work))
                yield cost
        except StopIteration as end:
            return end.value

    def _try(self, system: System, like: Fit | None = None, goal: float | None = None) -> Work[Fit]:
        price = self._price(system)
        goal = min((score for score, _ in self.fits), default=math.inf) - price + 6 if goal is None else goal
        variances = self.best.variances if self.fits and self.best.cost < math.inf else self.arx.variances
        fit = yield from self.spend(refine(self.record, system, like.starts if like else None, variances, goal))
        # A mode that grows is far more often a fit to the noise than the plant's.
        A, split = fit.system.parts[0], fit.system.split
        plant, noise = (
            _GROWTH_PRICE * growth(each, self.record.length) ** 2 for each in (A[:split, :split], A[split:, split:])
        )
        self.fits.append((fit.cost + price + noise + (min(plant, _HELD_PRICE) if self.feedback.any() else plant), fit))
        return fit

    def _is_new(self, system: System) -> bool:
        return self.work_left > 0 and all(system.shape != fit.system.shape for _, fit in self.fits)

    def _may_be_direct(self, lags: tuple[int, ...]) -> tuple[bool, ...]:
        """Under feedback, an input that seems to act at once is the controller."""
        return tuple(bool(lag or not answers) for lag, answers in zip(lags, self.feedback, strict=True))

    def _allowed(self, system: System, direct: tuple[bool, ...]) -> System:
        direct = tuple(map(min, direct, self._may_be_direct(system.lags)))
        system = replace(system, matrix=system.matrix.copy(), direct=direct)
        system.parts[4][:, :-1] *= direct
        return system

    def _climb(self, fit: Fit) -> Work[None]:
        """To the best dead times near this fit's, in strides that double while they help."""
        for i in self.inputs if self.given_lags is None and fit.cost < math.inf else ():
            moves = [1, -1]
            while moves:
                move, lags = moves.pop(0), fit.system.lags
                lags = (*lags[:i], lags[i] + move, *lags[i + 1 :])
                system = self._allowed(replace(fit.system, lags=lags), fit.system.direct)
                if 0 <= lags[i] <= self.longest and self._is_new(system):
                    goal = fit.cost + self._price(fit.system) - self._price(system) - 1
                    if (trial := (yield from self._try(system, None, goal))).cost < goal:
                        fit, moves = trial, [2 * move, 1, -1]

    def _long_arx(self) -> Work[subspace.LongArx]:
        record, found, best = self.record, [0] * self.record.inputs, None
        for i in self.inputs if self.given_lags is None else ():
            found[i] = subspace.first_lag(record, i, self.longest)
            yield 300 + record.length * (20 + self.longest) ** 2 / 15_000
        options = [(self.given_lags or tuple(found), pole) for pole in subspace.POLES]
        for lags, pole in options + [((0,) * record.inputs, math.nan)] * any(found):
            direct = self._may_be_direct(lags)
            arx = subspace.long_arx(
                record, lags, direct, best.pole if best and math.isnan(pole) else pole, max(found, default=0)
            )
            best = arx if best is None or arx.score < best.score else best
            yield arx.work
        assert best
        plain = subspace.long_arx(record, best.lags, (False,) * record.inputs, best.pole, max(found, default=0))
        yield plain.work
        return best if best.score < plain.score - significant(record.inputs * record.outputs + 0.1) else plain

    def _shortfall(self) -> float:
        """How much better the long ARX model predicts than the best fit, after Akaike's allowance."""
        return self.best.cost + 2 * self.best.system.freedom(self.record.moving) - self.arx.score

    def _rise_in_order(self, starts: list[System]) -> Work[None]:
        for system in starts:
            # A resonance takes two states, and the first of them alone explains little.
            if self.fits and (
                self.work_left < 0 or system.order > self.best.system.order + (1 if self._shortfall() < 0 else 4)
            ):
                break
            fit = yield from self._try(system, goal=math.inf if system.order <= 2 and not self.known else None)
            if system.order <= 2 and fit.cost < self.best.cost + 0.5 * self.readings:
                yield from self._climb(fit)

    def _try_without_delays(self) -> Work[None]:
        """Noise hides the start of a slow response, so a dead time may have been found where there is none."""
        lags = (0,) * self.record.inputs
        arx = subspace.long_arx(
            self.record, lags, self._may_be_direct(lags) if any(self.arx.direct) else self.arx.direct, self.arx.pole
        )
        yield arx.work + 500
        order = max(self.best.system.order, self.orders[0])
        for system in subspace.reduced(arx, self.record, self.orders[-1])[order - 1 : order + 1]:
            if self._is_new(system):
                yield from self._try(system)

    def _vary(self, system: System) -> Work[None]:
        """The noise apart from the plant, a plant of lower order, other dead times, and direct terms."""
        for order in range(system.split, max(system.split - 2, self.orders[0] - 1), -1) if self.inputs else ():
            costs = []
            for noise_order in (1, 0, 2) if self.record.outputs <= 2 else (0,):
                best = self.best.system
                # A second state for the noise can help only where the best fit has a noise model at all.
                if noise_order == 2 and (order != best.split or not (best.shared or best.split < best.order)):
                    break
                other = separated(system, order, noise_order, self.record.length)
                if other.order <= self.orders[-1] + 2 and self._is_new(other):
                    costs.append((yield from self._try(other)).cost)
            if costs and min(costs) > self.best.cost + 0.5 * self.readings:
                break
        yield from self._climb(self.best)
        for i in self.inputs:
            fit = self.best
            other = self._allowed(fit.system, tuple(has != (c == i) for c, has in enumerate(fit.system.direct)))
            if self._is_new(other):
                yield from self._try(other, fit)

    def _bend(self, known: System | None) -> Work[None]:
        """Static curves before and after the plant (Hammerstein and Wiener), if the linear model leaves them work."""
        record, straight, feedback = self.record, self.best, bool(self.feedback.any())
        m, order, self.work_left = record.inputs, straight.system.split, self.most_work
        if known and known.curves:
            yield from self._try(known, goal=math.inf)
        share, work = nonlinearity(self.best, feedback, _SUSPECTED)
        yield work
        # A curve can be told from a line only where there are more than two levels.
        u = np.concatenate([stretch.u for stretch in record.stretches])
        before = [i for i in self.inputs if len(np.unique(np.round(u[:, i], 1))) > 2]
        after = list(range(m, m + record.outputs))
        for signals in filter(None, (after, before, before and before + after)):
            curves = {signal: self.best.system.curves.get(signal, np.zeros(KNOTS)) for signal in signals}
            both = len(signals) > max(len(after), len(before))
            source = self.best.system if both else straight.system
            system = separated(replace(source, curves=curves), min(order, source.split), int(feedback), record.length)
            # Curves unfold slowly, so a suspected one is not given up early. On few rows the test may miss one.
            if share or (self._is_new(system) and not both):
                yield from self._try(system, goal=math.inf if share or self.readings < _FEW else None)
        if not (share or self.best.system.curves):
            return
        curved = min((pair for pair in self.fits if pair[1].system.curves), key=lambda pair: pair[0])[1].system
        # The bends were noise to the linear model, and may have hidden a mode from it.
        for start in self.starts[order:][:2]:
            if self.work_left > 0:
                yield from self._try(separated(replace(start, curves=curved.curves), start.order, 0, record.length))
        for _ in range(2):
            before_varying = self.best
            yield from self._vary(self.best.system if self.best.system.curves else curved)
            if self.best is before_varying or not self.best.system.curves:
                break

    def run(self, known: System | None = None) -> Work[Fit]:
        """`known` is the model so far, which is tried first."""
        record, self.known = self.record, known and not known.curves
        controlled, self.closed = control_laws(record)
        if self.inputs:
            self.feedback = controlled | foretold_inputs(record, [filled(y) for _, y in record.stretches])
        self.arx = yield from self._long_arx()
        known = self._allowed(known, known.direct) if known and known.is_usable(record) else None
        if known and not known.curves:
            yield from self._try(known)
        starts = subspace.reduced(self.arx, record, self.orders[-1])
        self.starts = starts[min(self.orders[0], len(starts)) - 1 :]
        yield 1000
        # If the model so far predicts as well as the long one, the plant's order is near its own.
        lowest = self.best.system.split if self.fits and self._shortfall() < 0 else 0
        yield from self._rise_in_order([start for start in self.starts if start.order >= lowest])
        if any(self.arx.lags) and self.given_lags is None:
            yield from self._try_without_delays()
        for turn in range(3 if self.best.cost < math.inf else 0):
            before, suspected = self.best, self.feedback & ~controlled
            if turn == 1 and suspected.any():
                # An input that is only foreseeable, such as a sum of sines, does not answer the innovations.
                self.feedback = controlled | (suspected & foretold_inputs(record, before.innovations))
            yield from self._vary(before.system)
            if self.best is before and (turn or not suspected.any()):
                break
        if self.bends and self.inputs and self.best.cost < math.inf:
            yield from self._bend(known)
        if self.best.cost < math.inf:
            self.nonlinearity, work = nonlinearity(self.best, bool(self.feedback.any()))
            self.beaten = self._shortfall() > _BEATEN * self.readings + 30
            yield work
        return self.best


def cost_as_it_is(record: Record, system: System, variances: np.ndarray) -> float:
    """From the best initial states."""
    free, starts = np.zeros_like(system.free(record.moving)), np.zeros((len(record.stretches), system.order))
    fit = Fit(record, system, starts, variances, free)
    if fit.cost < math.inf and (system.curves or record.outputs > 1):
        starts = fit.step(held=np.arange(fit.size))[0][fit.size :].reshape(starts.shape)
        return Fit(record, system, starts, variances, free).cost
    return fit.cost - fit.step()[1] if fit.cost < math.inf else math.inf


def still_fits(record: Record, system: System, pole: float) -> Work[bool]:
    """Whether it predicts as well as a long ARX model with this Laguerre pole, which is far less work than a search."""
    arx = subspace.long_arx(record, system.lags, system.direct, pole)
    yield 3 * arx.work
    return cost_as_it_is(record, system, arx.variances) + 2 * system.freedom(record.moving) < arx.score + _CHANCE

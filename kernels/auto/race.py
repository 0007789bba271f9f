"""`auto` as the estimator sees it: a recursion whose state is that of whichever candidate leads."""

import math
from collections.abc import Iterable, Mapping
from typing import cast

import numpy as np

from thetahat.kernels.auto import blend, ledger, rating
from thetahat.kernels.auto.behaviour import behaviour
from thetahat.kernels.auto.candidates import SEGMENT, candidate_spec, kinds_for
from thetahat.kernels.auto.ledger import Entry, Ledger
from thetahat.kernels.auto.pace import OLD_RATE, earning_rate, wait_for_round
from thetahat.kernels.auto.rounds import Round, open_round
from thetahat.kernels.driver.recursion import Recursion
from thetahat.kernels.engine.copies import carry, frozen, started
from thetahat.kernels.engine.review import build_in
from thetahat.kernels.filter.observer import set_state
from thetahat.kernels.models.stops import set_stops
from thetahat.kernels.monitors.alerts import with_alerts
from thetahat.kernels.readout.flaws import feedback_flaw
from thetahat.kernels.readout.reading import step_seconds
from thetahat.kernels.refit.replay import replay
from thetahat.kernels.reports import Candidate, Derived, Diagnostics, Export, Standings
from thetahat.kernels.screening.archive import archived_rows
from thetahat.kernels.screening.history import set_inputs
from thetahat.kernels.screening.signals import ABSURD
from thetahat.kernels.spec import LinearSpec, Spec
from thetahat.kernels.state import State

_PAUSED_WAIT = 16
# How far past the outputs' range a simulation may go, in spans. A curved model knows nothing out there.
_LINEAR_REACH, _CURVED_REACH = 100.0, 0.5
# A forecast starts from the present, which may be on its way out of the range, and so may go this much further.
_FORECAST_LEEWAY = 3.0
# Beyond the data, a forecast is taken to be wrong by this share of how far out it is.
_EXTRAPOLATION = 0.5


class Race(Recursion):
    def __init__(self, spec: Spec) -> None:
        self.spec, self.kinds, self.seed = spec, kinds_for(spec), getattr(spec.model, "seed", 0)
        self.take(self._new_ledger())

    def _new_ledger(self) -> Ledger:
        kind, delay = self.kinds.plainest, [1] * len(self.spec.model_inputs)
        entry = Entry(kind.name, 0, delay, searched=not self.kinds)
        entry.state = started(kind.blank(leads=True))
        entry.packed = kind.pack(entry.state)
        return Ledger([entry], delay=delay.copy())

    def take(self, new: Ledger) -> None:
        self.kinds = kinds_for(self.spec, frozenset(new.oversized))
        self.ledger, self._round = new, cast(Round | None, None)
        self._follow_leader()
        self.next_work = self.state.counts.samples + self.state.review.build_at - self.state.archive.count

    def _follow_leader(self) -> None:
        leader = self.ledger.runners[0]
        self.state, self.assembly = leader.state, self.kinds[leader.kind].assembly

    def _work_in(self, samples: int) -> None:
        s = self.state
        build_in(s, samples)
        self.next_work = s.counts.samples + samples

    def _rebuild(self) -> None:
        live, work = self.state, self._round
        if not live.learning:
            # Nothing may change in a pause, and least of all the model.
            self._work_in(_PAUSED_WAIT)
            self.next_work = math.inf
            return
        if not self.ledger.agenda:
            open_round(self.ledger)
        if work is None or work.segments != live.archive.serials.tobytes():
            work = Round(self.ledger, self.kinds, self.seed)
        work.work()
        self._follow_leader()
        self._round = work if self.ledger.agenda else None
        self._work_in(1 if self.ledger.agenda else wait_for_round(self.ledger, self.state))

    @property
    def cost(self) -> float:
        runners = sum(self.kinds[entry.kind].learn_cost for entry in self.ledger.runners)
        return 1.0 + runners + earning_rate(self.state)

    @property
    def nbytes(self) -> int:
        learners, packed = self.ledger.runners + self.ledger.apprentices, self.ledger.runners + self.ledger.champions
        # A float in a list takes 32 bytes.
        models = sum(entry.packed.nbytes + 32 * (len(entry.guess) + len(entry.mean)) for entry in packed)
        return sum(entry.state.buffer.nbytes for entry in learners) + models

    def stored(self) -> dict[str, np.ndarray]:
        return ledger.store(self.ledger, self.kinds)

    def restore(self, arrays: Mapping[str, bytes]) -> None:
        self.take(ledger.restore(arrays, self.spec))

    def _derived(self, s: State) -> Derived | None:
        return behaviour(self.ledger, self.kinds, s)

    def diagnostics(self) -> Diagnostics:
        diagnostics, s, found = super().diagnostics(), self.state, self.ledger.linear
        allowed_for = self.ledger.runners[0].searched and not found.simulates
        diagnostics.flaws += [
            feedback_flaw(name, self.spec.outputs, closed, allowed_for)
            for name, feedback, closed in zip(self.model.inputs, found.feedback, found.closed, strict=False)
            if feedback or closed
        ]
        if not self.kinds:
            return diagnostics
        candidates = [
            Candidate(
                name=entry.kind,
                parameters=self.kinds[entry.kind].size,
                free_run_error=math.sqrt(entry.error),
                leads=entry.state is s,
                forecast_weight=round(weight, 6),
            )
            for entry, weight in zip(self.ledger.runners, blend.forecast_weights(self.ledger).tolist(), strict=False)
        ]
        seconds = step_seconds(self.assembly, s) if self.ledger.delay_found_at else math.nan
        delay: dict[str, float | None] = {
            name: max(lag - 1, 0) * seconds for name, lag in zip(self.model.inputs, self.ledger.delay, strict=True)
        }
        if self.ledger.runners[0].searched and s.built:
            lags = zip(self.model.inputs, self.ledger.linear.dead_time, strict=True)
            delay = {name: lag * step_seconds(self.assembly, s) for name, lag in lags}
        diagnostics.race = Standings(candidates=candidates, delay=delay, settled=earning_rate(s) == OLD_RATE)
        return diagnostics

    def export(self) -> Export:
        export, leader = super().export(), self.ledger.runners[0]
        export.spec = candidate_spec(self.spec, leader.kind, leader.delay, leader.seed)
        if leader.searched and self.state.built:
            delay = (self.state.state_space.lags + 1).tolist()
            export.spec = export.spec.model_copy(
                update={
                    "model": LinearSpec(order=self.ledger.linear.order, delay=delay, curves=self.ledger.linear.curved)
                }
            )
        return export

    def _present(self, entry: Entry) -> State:
        """A copy of a runner that has seen every sample."""
        live, s = self.state, entry.state.copy()
        if entry.state is not live:
            replay(s, archived_rows(live.archive, max(entry.position, live.archive.count - 2 * SEGMENT)))
            carry(live, s, ("signals", "clock"))
        return s

    def finalists(self) -> list[Entry]:
        """The champions with their weights, were the runners to be rated now."""
        ledger, live = self.ledger, self.state
        if not ledger.champions or (ledger.reviewed == live.archive.count and ledger.champions[0].weight):
            return ledger.champions
        test = rating.trial(self.ledger, archived_rows(live.archive))
        champions = ledger.champions
        entries = [rating.packed_copy(entry) for entry in champions + ledger.runners]
        rating.mark_outdated(entries)
        for entry, runner in zip(entries[len(champions) :], ledger.runners, strict=True):
            entry.state, entry.mean, entry.rounds = self._present(runner), runner.mean, runner.rounds
            rating.freeze(entry, self.kinds[entry.kind], ledger.stops)
            rating.probe(entry, self.kinds[entry.kind], test, live.review.grown_at)
        errors = {id(entry): rating.rate(entry, self.kinds[entry.kind], test, ledger.persistence) for entry in entries}
        if best := rating.contenders(entries):
            blend.weigh(best, np.array([errors[id(entry)] for entry in best]))
        return best

    def _forecasts(self, used: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """These runners' means, held within their bounds, their stds, and which did not need holding."""
        live, entries = self.state, [self.ledger.runners[i] for i in used]
        p, none = live.outputs, np.empty((0, live.outputs))
        starts = [self.at_latest_reading(frozen(self._present(entry))) for entry in entries]
        runs = np.array([self.run_frozen(s, u, none, True) for s in starts])
        bounds = np.array([self._bounds(entry, none, _FORECAST_LEEWAY) for entry in entries])
        bounds -= live.signals.wrapped[live.inputs :]
        means = runs[:, :, :p]
        return means.clip(bounds[:, :1], bounds[:, 1:]), runs[:, :, p:], blend.are_sound(means, bounds)

    def forecast(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        live = self.state
        if not (live.built and self.kinds):
            return super().forecast(u)
        weights = blend.forecast_weights(self.ledger)
        for used in (np.flatnonzero(weights[:-1] > blend.STAND_IN), np.arange(len(weights) - 1)):
            means, stds, sound = self._forecasts(used, u)
            if sound.any():
                break
        shares = blend.among(weights[used], sound)[:, None, None]
        mean = (shares * means).sum(axis=0)
        # Precisions are averaged: a small share of a vague model does not make the blend vague.
        variance = 1 / (shares / np.clip(stds, 1e-100, 1e100) ** 2).sum(axis=0)
        # Each model's own band already allows for some disagreement.
        variance = np.maximum(variance, (shares * (means - mean) ** 2).sum(axis=0)) + self._beyond_data(u, mean) ** 2
        held = live.sensors.accepted - live.signals.wrapped[live.inputs :]
        # Holding helps over the few steps on which it was tested, and must not bend a long forecast.
        fading = np.exp(-((np.arange(len(u)) / 64.0) ** 2))[:, None]
        return mean + weights[-1] * fading * (held - mean), np.sqrt(variance)

    def _beyond_data(self, u: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """A std for what no model can know: it grows with the furthest that a forecast has been outside the ranges."""
        signals, inputs = self.state.signals, self.state.inputs
        values, spans = np.c_[u, mean] + signals.wrapped, signals.high - signals.low
        outside = np.fmax(np.fmax(values - signals.high, signals.low - values), 0.0).clip(max=1e30)
        watched = ((signals.modelled == 1) | (np.arange(len(spans)) >= inputs)) & (signals.period == 0)
        # An input that has never moved has no span to go by, and any move of it is a leap in the dark.
        distance = np.where(spans > 0, outside / np.where(spans > 0, spans, 1.0), outside > 0)[:, watched]
        return _EXTRAPOLATION * np.maximum.accumulate(distance.max(axis=1, initial=0.0))[:, None] * spans[inputs:]

    def simulate(self, u: np.ndarray, y_start: np.ndarray) -> np.ndarray:
        champions, live = self.finalists() if self.kinds else [], self.state
        if not champions or not len(u):
            return super().simulate(u, y_start)
        rows = rating.trial(self.ledger, archived_rows(live.archive)).rows
        runs = np.array([self._simulate_one(champion, rows, u, y_start) for champion in champions])
        # A run that is held at its bound is there only to rounding.
        bounds = np.array([self._bounds(champion, y_start, 0.999) for champion in champions])
        return blend.average(runs, champions, bounds, np.array(self.ledger.scales))

    def _bounds(self, entry: Entry, y_start: np.ndarray, share: float = 1.0) -> np.ndarray:
        """The lowest and highest outputs that a model is believed to reach."""
        signals, inputs = self.state.signals, self.state.inputs
        seen = np.vstack([signals.low[inputs:], signals.high[inputs:], y_start])
        seen[~(np.abs(seen) < ABSURD)] = np.nan
        low, high = np.nanmin(seen, axis=0), np.nanmax(seen, axis=0)
        reach = share * (_LINEAR_REACH if self.kinds[entry.kind].is_linear else _CURVED_REACH)
        margin = np.where(signals.period[inputs:] > 0, ABSURD, reach * (high - low))
        return np.array([low - margin, high + margin])

    def _simulate_one(self, champion: Entry, rows: np.ndarray, u: np.ndarray, y_start: np.ndarray) -> np.ndarray:
        kind, stops, (low, high) = (
            self.kinds[champion.kind],
            np.array(self.ledger.stops),
            self._bounds(champion, y_start),
        )
        if champion.searched:
            return self.simulate_with(kind.unpack(champion.packed), u, y_start).clip(low, high)
        stops[0], stops[1] = np.maximum(stops[0], low), np.minimum(stops[1], high)
        s = self.for_another_record(kind.unpack(champion.packed), True)
        set_stops(s.stops, stops)
        if len(rows) and (np.abs(u[0]) < ABSURD).all():
            # A few readings cannot pin hidden states down, and would throw them anywhere but for where they have been.
            set_state(s, *rating.usual_states(champion, kind, rows))
            set_inputs(s.history, u[:1, s.history.columns])
        return self.run_frozen(s, u, y_start)

    def _go_on_with(self, new: Ledger) -> None:
        self._replace(new.runners[0].state)
        new.learned = self.state.counts.learned
        self.take(new)

    def _start_over(self) -> None:
        self._go_on_with(self._new_ledger())

    def reset(self, parameters: Iterable[str] | None) -> None:
        if parameters is not None:
            raise ValueError(
                f"`{self.spec.model.kind}` changes its parameters with its form, so it can only be reset as a whole"
            )
        super().reset(None)

    def adopt(self, other: Recursion) -> None:
        arrays = with_alerts(other.stored(), list(other.spec.alerts), list(self.spec.alerts))
        self._go_on_with(ledger.restore(arrays, self.spec))
        self._note_adoption(other)

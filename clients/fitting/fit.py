"""Reads files through the same alignment as a feed, into an estimator in this process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat import kernels
from thetahat.clients.fitting.learning_curves import LearningCurves
from thetahat.clients.fitting.validation import Validation, validate
from thetahat.clients.reading.accounts import Account
from thetahat.clients.reading.alignment.aligner import Aligner, Needs, stamped
from thetahat.clients.reading.binding import Binding, is_name
from thetahat.clients.reading.formats import blamed_on, open_source
from thetahat.clients.reading.request import Setup
from thetahat.clients.reading.rounding import significant
from thetahat.clients.reading.source import Floats, ReadOptions
from thetahat.clients.reading.threads import Prefetched
from thetahat.clients.reading.units import agreed_units

if TYPE_CHECKING:
    from thetahat.kernels.estimator import Estimator

BLOCKS_AHEAD = 8
#: Roughly how long the estimator may work between two reports of progress, in µs.
SLICE_COST = 200_000

Progress = Callable[[int, float | None], None]


@dataclass
class Records:
    """Files, each as blocks of samples. Later files are put on the first one's step."""

    #: The files of each recording.
    locations: Sequence[Sequence[str]]
    reading: ReadOptions
    setup: Setup
    needs: Needs
    step: float | None = None
    units: list[str] = field(default_factory=list)
    accounts: list[Account] = field(default_factory=list)
    #: The one value that each output has had so far, until any of them moves.
    resting: Floats | None = None
    moved: bool = False

    def __iter__(self) -> Iterator[tuple[int, Floats, float | None]]:
        """The file's number, its next samples, and the share of all files that has been read."""
        for number, (location, *beside) in enumerate(self.locations):
            with blamed_on(location):
                source = open_source(location, replace(self.reading, beside=beside))
                if source.endless:
                    raise ValueError("a live bus has no end to fit to. Use `thetahat feed`, or record it first.")
                needs = self.needs._replace(dt=self.needs.dt or (self.step if self.needs.even else None))
                aligner = Aligner(Binding.of(self.setup.channels, source), needs)
                self.units, done = agreed_units(self.units, aligner.binding.plain_signals()), 0
                for rows in aligner.align(source):
                    if len(self.locations) > 1 and not needs.static:
                        self._check_step(aligner)
                        rows = stamped(rows, done, needs.dt)
                    self._note_movement(rows[:, len(self.setup.spec.inputs) : -2])
                    share, done = source.share_read, done + len(rows)
                    yield number, rows, share and (number + share) / len(self.locations)
            self.accounts.append(Account.of(source, aligner))
            self.step = self.step or self.accounts[-1].step

    def _check_step(self, aligner: Aligner) -> None:
        """Rows without a time have been put a second apart, if no step was known."""
        step = aligner.state.plan and aligner.state.plan.step
        if step and not aligner.needs.dt and abs(step - 1) > 0.1 and any(not done.clock for done in self.accounts):
            raise ValueError(
                f"its rows are {step:g} s apart, but an earlier file has no time. Give the seconds between that "
                "file's rows with --dt, or put this file first."
            )

    def _note_movement(self, outputs: Floats) -> None:
        if not self.moved:
            seen = outputs if self.resting is None else np.vstack([self.resting, outputs])
            self.resting = np.fmin.reduce(seen)
            self.moved = bool((np.fmax.reduce(seen) > self.resting).any())


def _whole(blocks: Any) -> list[Floats]:
    return [np.concatenate([rows for _, rows, _ in own]) for _, own in groupby(blocks, itemgetter(0))]


@dataclass
class Outcome:
    estimator: "Estimator"
    accounts: list[Account]
    curves: LearningCurves | None
    validation: Validation | None
    #: False if no output ever changed, as in a parked car. Whatever the parameters are then, they are no model.
    moved: bool

    def body(self) -> dict[str, Any]:
        diagnostics = self.estimator.diagnostics().model_dump(mode="json")
        body = self.estimator.estimate().model_dump(mode="json")
        body |= {part: diagnostics[part] for part in ("fit", "counts", "excitation")}
        if not self.moved:
            outputs = ", ".join(self.estimator.spec.outputs)
            verdict = {"status": "unexcited", "reason": f"{outputs} never changes, so there is nothing to learn from"}
            body |= verdict | {
                "derived": None,
                "parameters": {name: p | verdict for name, p in body["parameters"].items()},
                "quantities": {name: q | verdict for name, q in body["quantities"].items()},
            }
        if body["derived"] and not any(account.clock or account.step for account in self.accounts):
            body["derived"]["time_unit"] = "samples"  # even if rows were numbered, to mark where each file begins
        body["files"] = [account.model_dump(mode="json") for account in self.accounts]
        if self.validation:
            body["test"] = self.validation.scores.model_dump(mode="json")
        return body


@dataclass
class Fitting:
    setup: Setup
    reading: ReadOptions
    passes: int = 1
    tests: Sequence[str] = ()
    holdout: float = 0.0
    warm_up: int = 50
    keep_curves: bool = False
    progress: Progress = lambda samples, share: None
    notice: Callable[[str], None] = lambda text: None

    def run(self, files: Sequence[str], merge: bool = False) -> Outcome:
        """With `merge` the files are of one recording, and the test files of another."""
        locations, tests = ([names] if merge and names else [[n] for n in names] for names in (files, self.tests))
        if self.tests and self.holdout:
            raise ValueError("give --test or --holdout, not both.")
        for location, *beside in tests:
            with blamed_on(location):
                if location != "-":
                    Binding.of(self.setup.channels, open_source(location, replace(self.reading, beside=beside)))
        training = Records(locations, self.reading, self.setup, self.setup.needs)
        curves = LearningCurves(self.setup.spec) if self.keep_curves else None
        held_out: list[Floats] = []
        inputs, outputs, condition = self.setup.channels
        if condition or not all(map(is_name, [*inputs, *outputs])):
            # The reader will need them too, and two threads must not import them at once.
            kernels.compile_kernels(self.notice)
        # The files are read while the kernels load, and then while they learn.
        with closing(Prefetched(training, BLOCKS_AHEAD)) as blocks:
            kernels.compile_kernels(self.notice)
            estimator = kernels.Estimator(self.setup.spec)
            if self.passes == 1 and not self.holdout:
                self._learn(estimator, blocks, curves)
            else:
                records, held_out = _split(_whole(blocks), self.holdout)
                # A report shows the first pass, the only one whose predictions are of samples not yet seen.
                if self.passes == 1 or curves:
                    self._learn(estimator, ((k, rows, None) for k, rows in enumerate(records)), curves)
                if self.passes > 1:
                    from thetahat.kernels.passes import fit

                    estimator = fit(self.setup.spec, records, self.passes)

        needs = self.setup.needs
        step = needs.dt or training.step
        if needs.seconds and not needs.dt and step and (held_out or self.tests):
            step = _simulated_step(estimator, step)
        testing = Records(tests, self.reading, self.setup, needs._replace(even=not needs.static), step, training.units)
        held_out += _whole(testing)
        validation = validate(estimator, held_out, needs.static, step, self.warm_up) if held_out else None
        return Outcome(estimator, training.accounts + testing.accounts, curves, validation, training.moved)

    def _learn(self, estimator: "Estimator", blocks: Any, curves: LearningCurves | None) -> None:
        for _, rows, share in blocks:
            start = 0
            while start < len(rows):
                size = curves.stride if curves else max(int(SLICE_COST / estimator.cost), 1)
                part = rows[start : start + size]
                predictions = estimator.update_rows(part)
                if curves:
                    curves.add(estimator, part, predictions)
                start += size
                self.progress(estimator.samples, share)


def _simulated_step(estimator: "Estimator", usual: float) -> float:
    """Equations without `dt` are simulated at the mean of their latest steps, which need not be the usual one."""
    # Any nearer, and the aligner resamples nothing.
    return significant(estimator.step) if abs(estimator.step / usual - 1) > 0.1 else usual


def _split(records: list[Floats], share: float) -> tuple[list[Floats], list[Floats]]:
    """The first samples to learn from, and the last `share` of them all to test on."""
    cuts = round(sum(map(len, records)) * (1 - share)) - np.cumsum([0, *map(len, records[:-1])])
    parts = [(rows[: max(cut, 0)], rows[max(cut, 0) :]) for rows, cut in zip(records, cuts, strict=True)]
    if cuts[0] < 1:
        raise ValueError(f"--holdout {share:g} leaves none of the {sum(map(len, records))} samples to learn from.")
    return [first for first, _ in parts if len(first)], [last for _, last in parts if len(last)]

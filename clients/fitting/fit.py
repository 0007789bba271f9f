"""Reads files through the same alignment as a feed, into an estimator in this process."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat import kernels
from thetahat.clients.fitting.agreement import agreement
from thetahat.clients.fitting.learning_curves import LearningCurves
from thetahat.clients.fitting.records import Block, Records, on_disk, split
from thetahat.clients.fitting.validation import Validation, validate
from thetahat.clients.reading.accounts import Account
from thetahat.clients.reading.binding import Binding, is_name
from thetahat.clients.reading.formats import blamed_on, open_source
from thetahat.clients.reading.request import Setup
from thetahat.clients.reading.rounding import significant
from thetahat.clients.reading.source import Floats, ReadOptions
from thetahat.clients.reading.threads import Prefetched

if TYPE_CHECKING:
    from thetahat.kernels.estimator import Estimator

BLOCKS_AHEAD = 8
#: Roughly how long the estimator may work between two reports of progress, in µs.
SLICE_COST = 200_000
SLICE_ROWS = 1 << 17

#: These models are fitted to the whole log, unless a number of passes is given.
REFITTED = ("equations", "process")
#: Their parameters mean the same in every fit, so files can be compared by them.
COMPARED = (*REFITTED, "regression", "arx", "armax", "oe", "bj")

Progress = Callable[[int, float | None], None]


@dataclass
class Outcome:
    estimator: "Estimator"
    accounts: list[Account]
    curves: LearningCurves | None
    validation: Validation | None
    #: False if no output ever changed, as in a parked car. Whatever the parameters are then, they are no model.
    moved: bool
    #: What each of several recordings gives by itself.
    alone: list["Estimator"]

    def body(self) -> dict[str, Any]:
        diagnostics = self.estimator.diagnostics().model_dump(mode="json")
        body = self.estimator.estimate().model_dump(mode="json")
        body |= {part: diagnostics[part] for part in ("fit", "counts", "excitation", "flaws")}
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
        if len(self.alone) > 1:
            for file, estimator in zip(body["files"], self.alone, strict=False):
                file |= estimator.estimate().model_dump(mode="json", include={"parameters", "quantities", "status"})
            body["agreement"] = agreement([f["parameters"] | f["quantities"] for f in body["files"] if "status" in f])
        if self.validation:
            body["test"] = self.validation.scores.model_dump(mode="json")
        return body


@dataclass
class Fitting:
    setup: Setup
    reading: ReadOptions
    passes: int | None = None
    tests: Sequence[str] = ()
    holdout: float = 0.0
    warm_up: int = 50
    keep_curves: bool = False
    progress: Progress = lambda samples, share: None
    notice: Callable[[str], None] = lambda text: None
    flagged: Collection[str] = ()

    def run(self, files: Sequence[str], merge: bool = False) -> Outcome:
        """With `merge` the files are of one recording, and the test files of another."""
        locations, tests = ([names] if merge and names else [[n] for n in names] for names in (files, self.tests))
        if self.tests and self.holdout:
            raise ValueError("give --test or --holdout, not both.")
        for location, *beside in tests:
            with blamed_on(location):
                if location != "-":
                    Binding.of(self.setup.channels, open_source(location, replace(self.reading, beside=beside)))
        training = Records(locations, self.reading, self.setup, self.setup.needs, flagged=self.flagged)
        curves = LearningCurves(self.setup.spec) if self.keep_curves else None
        held_out: list[Floats] = []
        inputs, outputs, condition = self.setup.channels
        if condition or self.flagged or not all(map(is_name, [*inputs, *outputs])):
            # The reader will need them too, and two threads must not import them at once.
            kernels.compile_kernels(self.notice)
        # The files are read while the kernels load, and then while they learn.
        with closing(Prefetched(training, BLOCKS_AHEAD)) as blocks:
            kernels.compile_kernels(self.notice)
            spec = self.setup.spec
            compared = len(locations) > 1 and spec.model.kind in COMPARED and not spec.literal
            refits = spec.model.kind in REFITTED and not spec.literal if self.passes is None else self.passes > 1
            source: Iterable[Block] = blocks
            if refits or self.holdout:
                records, held_out = split(on_disk(blocks), self.holdout)
                source = ((number, rows, None) for number, rows in enumerate(records))
            # A report shows the stream's pass, the only one whose predictions are of samples not yet seen.
            if curves or not refits:
                estimator, alone = self._learn(source, curves, compared and not refits)
            if refits:
                estimator, alone = self._refit(records), [self._refit([rows]) for rows in records if compared]

        needs = self.setup.needs
        step = needs.dt or training.step
        if needs.seconds and not needs.dt and step and (held_out or self.tests):
            step = _simulated_step(estimator, step)
        testing = Records(tests, self.reading, self.setup, needs._replace(even=not needs.static), step, training.units)
        testing.flagged = self.flagged
        held_out += on_disk(testing)
        validation = validate(estimator, held_out, needs.static, step, self.warm_up) if held_out else None
        return Outcome(estimator, training.accounts + testing.accounts, curves, validation, training.moved, alone)

    def _refit(self, records: list[Floats]) -> "Estimator":
        from thetahat.kernels.passes import fit

        return fit(self.setup.spec, records, *filter(None, [self.passes]))

    def _learn(
        self, blocks: Iterable[Block], curves: LearningCurves | None, compared: bool
    ) -> tuple["Estimator", list["Estimator"]]:
        """As a stream would: from all the recordings, and if they are to be `compared`, from each alone."""
        estimator = kernels.Estimator(self.setup.spec)
        alone: dict[int, Estimator] = {}
        for number, rows, share in blocks:
            if compared and number not in alone:
                alone[number] = kernels.Estimator(self.setup.spec)
            start = 0
            while start < len(rows):
                size = curves.stride if curves else int(np.clip(SLICE_COST / estimator.cost, 1, SLICE_ROWS))
                part = rows[start : start + size]
                predictions = estimator.update_rows(part)
                if compared:
                    alone[number].update_rows(part)
                if curves:
                    curves.add(estimator, part, predictions)
                start += size
                self.progress(estimator.samples, share)
        return estimator, list(alone.values())


def _simulated_step(estimator: "Estimator", usual: float) -> float:
    """Equations without `dt` are simulated at the mean of their latest steps, which need not be the usual one."""
    # Any nearer, and the aligner resamples nothing.
    return significant(estimator.step) if abs(estimator.step / usual - 1) > 0.1 else usual

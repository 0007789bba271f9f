"""The samples of a fit's files: as they are read, and kept on disk for work that needs them all."""

import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter

import numpy as np

from thetahat.clients.reading.accounts import Account
from thetahat.clients.reading.alignment.aligner import Aligner, Needs, stamped
from thetahat.clients.reading.binding import Binding
from thetahat.clients.reading.formats import blamed_on, open_source
from thetahat.clients.reading.request import Setup
from thetahat.clients.reading.source import Floats, ReadOptions
from thetahat.clients.reading.units import agreed_units
from thetahat.kernels.rows import EXTRAS

#: A recording's number, its next samples, and the share of all that has been read.
Block = tuple[int, Floats, float | None]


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
    #: The files whose column `learn` says which samples to learn from.
    flagged: Collection[str] = ()

    def __iter__(self) -> Iterator[Block]:
        for number, (location, *beside) in enumerate(self.locations):
            with blamed_on(location):
                source = open_source(location, replace(self.reading, beside=beside))
                if source.endless:
                    raise ValueError("a live bus has no end to fit to. Use `thetahat feed`, or record it first.")
                needs = self.needs._replace(dt=self.needs.dt or (self.step if self.needs.even else None))
                channels = self.setup.channels
                if location in self.flagged:
                    channels = channels._replace(condition=f"learn and ({channels.condition or 1})")
                aligner = Aligner(Binding.of(channels, source), needs)
                self.units, done = agreed_units(self.units, aligner.binding.plain_signals()), 0
                for rows in aligner.align(source):
                    if len(self.locations) > 1 and not needs.static:
                        self._check_step(aligner)
                        rows = stamped(rows, done, needs.dt)
                    self._note_movement(rows[:, len(self.setup.spec.inputs) : -EXTRAS])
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


def on_disk(blocks: Iterable[Block]) -> list[Floats]:
    """Each recording as one array, mapped from a temporary file, so that its length costs no memory."""
    records: list[Floats] = []
    for _, own in groupby(blocks, itemgetter(0)):
        with tempfile.TemporaryFile(prefix="thetahat-") as file:
            for _, rows, _ in own:
                file.write(np.ascontiguousarray(rows).data)
            file.flush()
            # Copy-on-write, since the kernels take only writable arrays.
            records.append(np.asarray(np.memmap(file, float, "c")).reshape(-1, rows.shape[1]))
    return records


def split(records: list[Floats], share: float) -> tuple[list[Floats], list[Floats]]:
    """The first samples to learn from, and the last `share` of them all to test on."""
    cuts = round(sum(map(len, records)) * (1 - share)) - np.cumsum([0, *map(len, records[:-1])])
    parts = [(rows[: max(cut, 0)], rows[max(cut, 0) :]) for rows, cut in zip(records, cuts, strict=True)]
    if cuts[0] < 1:
        raise ValueError(f"--holdout {share:g} leaves none of the {sum(map(len, records))} samples to learn from.")
    return [first for first, _ in parts if len(first)], [last for _, last in parts if len(last)]

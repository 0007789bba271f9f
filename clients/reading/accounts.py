"""What became of a source's rows, for the user."""

from pydantic import BaseModel

from thetahat.clients.reading.alignment.aligner import Aligner
from thetahat.clients.reading.source import Source


class Account(BaseModel):
    source: str
    read: int
    used: int
    skipped: dict[str, int]
    #: Cells that were neither numbers nor blank, by signal, and one of them as an example.
    unreadable: dict[str, tuple[int, str]]
    clock: str | None
    samples: int = 0
    step: float | None = None
    resampled: bool = False
    not_learned: dict[str, int] = {}
    #: Samples that the session had already.
    repeated: int = 0
    #: Conversions of units, and whatever else was done that the user should know of.
    notes: list[str] = []

    @classmethod
    def of(cls, source: Source, *aligners: Aligner) -> "Account":
        tally = source.tally
        account = cls(
            source=" + ".join([source.label, *source.reading.beside]),
            read=tally.read,
            used=tally.used,
            skipped=dict(tally.skipped),
            unreadable={name: (count, tally.examples[name][:40]) for name, count in tally.unreadable.items()},
            clock=source.clock and source.clock + (", taken as seconds" if source.seconds_assumed else ""),
        )
        notes = dict(tally.notes)
        for aligner in aligners:
            notes |= aligner.binding.notes
            account.samples += aligner.samples
            if plan := aligner.state.plan:
                account.step, account.resampled = plan.step, plan.resampled
            account.step = account.step or aligner.needs.dt
            for reason, count in aligner.unlearned.items():
                account.not_learned[reason] = account.not_learned.get(reason, 0) + count
        account.notes = list(filter(None, notes.values()))
        return account

    @property
    def _without_clock(self) -> str:
        if self.step:
            return f"none; rows are taken to be {self.step:g} s apart"
        return "none; rows are taken as evenly spaced, and times are in samples"

    def lines(self) -> list[str]:
        lines = [f"{self.read:,} rows read: {self.used:,} used, {self.read - self.used:,} skipped"]
        lines += [f"  {count:,} skipped: {reason}" for reason, count in self.skipped.items()]
        for name, (count, example) in self.unreadable.items():
            lines.append(f"  {count:,} cells of {name!r} are not numbers, such as {example!r}")
        lines += [f"time: {self.clock or self._without_clock}", *self.notes]
        if self.samples:
            lines.append(f"{self.samples:,} samples" + (f", resampled to {self.step:g} s" if self.resampled else ""))
        lines += [f"  {count:,} not learned from: {reason}" for reason, count in self.not_learned.items()]
        if self.repeated:
            lines.append(
                f"  {self.repeated:,} not sent: the session has them already. To learn them twice, give --again"
            )
        return lines

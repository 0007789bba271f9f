"""Where a session stands that is taught another session's kept samples."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace


class ReplayProgress(Struct):
    source: str
    state: Literal["replaying", "following", "done", "stopped"]
    done: Annotated[int, Meta(description="How many of the source's samples have been learned or skipped")]
    total: Annotated[int, Meta(description="How many there are")]
    skipped: Annotated[int, Meta(description="Those that were no longer kept when their turn came")]
    offset: Annotated[int, Meta(description="The source's seq of a new sample, less this session's")]
    reason: Annotated[str | None, Meta(description="Why it has stopped")]


class Replay(Struct, frozen=True):
    """Of `total` samples from the source's seq `first` on and, with `follow`, of all later ones."""

    source: str
    epoch: str
    columns: list[int]  # of the source's table, in the order of this session's rows
    first: int
    total: int
    follow: bool
    skipped: int = 0
    stopped: str | None = None

    def wants_more(self, samples: int) -> bool:
        return self.stopped is None and (self.follow or samples + self.skipped < self.total)

    def ending_at(self, samples: int) -> "Replay":
        """Without following any further."""
        return replace(self, follow=False, total=max(self.total, samples + self.skipped))

    def progress(self, samples: int) -> ReplayProgress:
        done = samples + self.skipped
        total = max(done, self.total) if self.follow else self.total
        progress = ReplayProgress(
            self.source, "replaying", min(done, total), total, self.skipped, self.first + self.skipped, self.stopped
        )
        if self.stopped is not None:
            progress.state = "stopped"
        elif done >= total:
            progress.state = "following" if self.follow else "done"
        return progress

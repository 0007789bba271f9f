"""Earlier states of an estimator, to roll back to."""

from msgspec import Struct

from thetahat import kernels
from thetahat.service import limits
from thetahat.service.sessions.thinning import survives

MOST_PINNED = 16
MOST_LISTED = 32
AUTOMATIC = ("automatic", "created", "feed connected")


class CheckpointValue(Struct, gc=False):
    value: float
    std: float | None


class Checkpoint(Struct):
    """`t` is on the samples' clock. Of a large model, only the first parameters are listed."""

    id: int
    samples: int
    time: float
    reason: str
    t: float | None = None
    parameters: dict[str, CheckpointValue] = {}

    def describe(self, estimator: "kernels.Estimator") -> None:
        names, values, stds = estimator.values_and_stds()
        self.t = estimator.t if estimator.samples else None
        self.parameters = dict(
            zip(names[:MOST_LISTED], map(CheckpointValue, values.tolist(), stds.tolist()), strict=False)
        )


class Checkpoints(Struct):
    """Automatic ones are thinned with age. Of those asked for, or made before a command, the newest are kept.

    Past the budget the oldest go, automatic ones first, but never the newest of either kind.
    """

    automatic: list[tuple[int, Checkpoint]] = []
    pinned: list[Checkpoint] = []
    count: int = 0

    def listed(self) -> list[Checkpoint]:
        return sorted([*(checkpoint for _, checkpoint in self.automatic), *self.pinned], key=lambda kept: kept.id)

    def add(self, samples: int, time: float, reason: str, size: int = 1) -> tuple[Checkpoint, set[int]]:
        """Returns the new checkpoint, and the ids of those that make way for it. Each takes about `size` bytes."""
        before = {checkpoint.id for checkpoint in self.listed()}
        checkpoint = Checkpoint(self.count, samples, time, reason)
        self.count += 1
        if reason in AUTOMATIC:
            newest = self.automatic[-1][0] + 1 if self.automatic else 0
            self.automatic = [pair for pair in (*self.automatic, (newest, checkpoint)) if survives(pair[0], newest, 3)]
        else:
            self.pinned = [*self.pinned, checkpoint][-MOST_PINNED:]
        while len(self.automatic) + len(self.pinned) > limits.CHECKPOINT_BYTES // size:
            if len(self.automatic) > 1:
                del self.automatic[0]
            elif len(self.pinned) > 1:
                del self.pinned[0]
            else:
                break
        return checkpoint, before - {kept.id for kept in self.listed()}


def document_name(checkpoint_id: int) -> str:
    return f"checkpoint-{checkpoint_id}"

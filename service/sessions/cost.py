"""What a session's samples cost to learn, as measured."""

import time

# An integrator takes as many steps as the equations need, which may be this many times more than expected.
WORST_JUMP, JUMP_SECONDS = 2000, 0.002
MEMORY_SAMPLES = 256


class Cost:
    """`seconds` is a running mean for one sample. It starts from the estimator's own guess."""

    __slots__ = ("clock", "may_jump", "measured", "seconds")

    def __init__(self, microseconds: float, *, may_jump: bool) -> None:
        self.seconds, self.may_jump = microseconds * 1e-6, may_jump
        self.clock = time.thread_time if may_jump else time.perf_counter  # which is cheaper to read
        self.measured = 0 if may_jump else MEMORY_SAMPLES

    def note(self, samples: int, seconds: float) -> None:
        self.seconds += (seconds - samples * self.seconds) / (samples + min(self.measured, MEMORY_SAMPLES))
        self.measured += samples

    def note_on_loop(self, samples: int, seconds: float) -> None:
        """For a time by `clock`, in which the estimator has done none of its longer work."""
        expected = samples * (8 * self.seconds + 50e-6)
        if not self.may_jump:
            seconds = min(seconds, expected)  # the rest is time in which the process did not run
        elif seconds > expected + JUMP_SECONDS:
            self.measured = 0
        self.note(samples, seconds)

    def samples_in(self, seconds: float) -> int:
        """How many samples are safe to begin with that much time. At least one."""
        samples = seconds / (self.seconds + 1e-9)
        if self.may_jump:
            samples = min(samples, max(samples / WORST_JUMP, 8 * self.measured))
        return int(samples) or 1

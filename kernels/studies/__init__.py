"""The two papers' experiments, which `thetahat reproduce` runs and draws."""

from collections.abc import Callable

# Called after each run, with its number of samples.
Tick = Callable[[int], object]

"""What every learner tells the estimator about itself."""

from typing import ClassVar

import numpy as np

from thetahat.kernels.models.base import Model
from thetahat.kernels.spec import Spec
from thetahat.kernels.state import State


class Learner:
    part: ClassVar[str]  # its block of the state
    most_parameters: ClassVar[int] = 2000
    has_covariance: ClassVar[bool] = True

    def __init__(self, spec: Spec, model: Model) -> None:
        self.spec, self.model = spec, model

    @property
    def needs_scales(self) -> bool:
        """Whether it must know the parameters' sizes even for a model that is linear in them."""
        return True

    @property
    def diagnostic_parts(self) -> set[str]:
        """The blocks of the state for diagnostics that only this learner has."""
        return set()

    @property
    def estimates_drift(self) -> bool:
        """Whether it has a covariance, and the user has not said how fast that is to forget."""
        return False

    def configure(self, s: State) -> None:
        raise NotImplementedError

    def reopen(self, s: State, chosen: list[int]) -> None:
        """Forget what is known of these parameters, which have been set back in θ."""

    def take_over(self, s: State, old: State, pairs: np.ndarray) -> None:
        """Know what `old` knows. The rows of `pairs` say where the shared unknowns stand in `s`, and where in `old`."""

    def covariance(self, s: State) -> np.ndarray | None:
        """θ's covariance, up to a factor."""
        return None

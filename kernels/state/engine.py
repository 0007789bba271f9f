"""The blocks that `engine/` writes."""

from thetahat.kernels.native import Block, Vector, setting, stored


class Review(Block):
    length: int = setting()  # of a window, in samples
    duration: float = setting()  # or in seconds, whichever ends first
    shortest: int = setting()
    samples: int = stored()
    seconds: float = stored()
    windows: int = stored()  # since learning started, or started again
    build_at: int = stored()  # the archive's count at which a scaled model is next built; 0 for never
    grown_at: int = stored()
    changed_at: int = stored()  # the archive's count when the plant was last found to have changed
    built_span: Vector = stored("signals")

"""Everything that learns. Importing this package is cheap: numba loads with the first `Estimator`."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from thetahat.kernels.bank import Bank, update_until_work
    from thetahat.kernels.driver.slicing import in_slices
    from thetahat.kernels.engine.snapshot import NewerFormatError, check_format
    from thetahat.kernels.estimator import Estimator
    from thetahat.kernels.spec import Spec

__all__ = [
    "Bank",
    "Estimator",
    "NewerFormatError",
    "Spec",
    "check_format",
    "compile_kernels",
    "in_slices",
    "update_until_work",
]
_MODULES = {"Bank": "bank", "Estimator": "estimator", "Spec": "spec"}
_MODULES |= {"NewerFormatError": "engine.snapshot", "check_format": "engine.snapshot"}
_MODULES |= {"in_slices": "driver.slicing", "update_until_work": "bank"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return found


def compile_kernels(progress: Callable[[str], None] | None = None) -> None:
    """Load every kernel now. `progress` hears of each one that has to be compiled first."""
    import_module(f"{__name__}.native.cache").announce_with(progress)
    import_module(f"{__name__}.estimator")

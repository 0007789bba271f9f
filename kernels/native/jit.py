"""numba's flags, set in one place."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

from thetahat.kernels.native.cache import KernelCache
from thetahat.kernels.native.linking import LinkOnlyCompiler, RareCompiler
from thetahat.kernels.native.pointers import CHECKED

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would make isfinite lie. Sums are ordered by hand, so "reassoc" is not needed either.
_FLAGS = {"fastmath": {"contract"}, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_FLAGS["boundscheck"] = CHECKED


def kernel(function: Function) -> Function:
    """A compiled function that other kernels call. Left unsaid, `forceinline` would be taken from its caller."""
    return numba.njit(no_cpython_wrapper=True, pipeline_class=LinkOnlyCompiler, forceinline=False, **_FLAGS)(function)


def rare(function: Function) -> Function:
    """A kernel that few samples reach. Its callers keep their registers for the usual way."""
    return numba.njit(no_cpython_wrapper=True, pipeline_class=RareCompiler, forceinline=False, **_FLAGS)(function)


def inline(function: Function) -> Function:
    """A kernel that is small or hot enough to be pasted into its callers."""
    return numba.njit(no_cpython_wrapper=True, pipeline_class=LinkOnlyCompiler, forceinline=True, **_FLAGS)(function)


def in_python(kernel: Function) -> Function:
    """The same source, for Python to call. It must call no other kernel."""
    return getattr(kernel, "py_func", kernel)


def entry(signature: str) -> Callable[[Function], Function]:
    """A kernel that Python calls. Its one signature is compiled or loaded at import, so never in mid-stream."""

    def compile_entry(function: Function) -> Function:
        dispatcher = numba.njit(nogil=True, **_FLAGS)(function)
        dispatcher._cache = KernelCache(function)
        dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    return compile_entry

"""numba's flags and its cache, set in one place."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from numba.core import caching

from thetahat.kernels.native.linking import LinkOnlyCompiler, RareCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would make isfinite lie. Sums are ordered by hand, so "reassoc" is not needed either.
_FLAGS = {"fastmath": {"contract"}, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

_announce: Callable[[str], None] | None = None


def announce_with(progress: Callable[[str], None] | None) -> None:
    global _announce
    _announce = progress


def _source_hash() -> str:
    """numba notices edits only in a function's own file, so the cache is named by every file that holds kernels."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    native = b"".join(source for source in sources if b"kernels.native" in source or b"from numba" in source)
    return hashlib.sha256(native + numba.__version__.encode()).hexdigest()[:16]


_FOLDER = Path(os.environ.get("THETAHAT_CACHE_DIR") or platformdirs.user_cache_dir("thetahat")) / _source_hash()


class _Locator(caching.InTreeCacheLocator):
    def get_cache_path(self) -> str:
        return str(_FOLDER)


class _Implementation(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator, caching.InTreeCacheLocator)


class _Cache(caching.FunctionCache):
    _impl_class = _Implementation

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba's own method first imports all that a compiler needs, which takes longer than the load.
        loaded = self._load_overload(signature, context)
        if loaded is None and _announce:
            _announce(f"compiling {self._py_func.__name__} (first start only)")
        return loaded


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
        dispatcher._cache = _Cache(function)
        dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    return compile_entry

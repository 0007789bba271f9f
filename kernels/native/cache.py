"""Compiled kernels on disk: one file for each, behind a checksum, since damaged machine code would crash the process.

A damaged file is compiled again. A folder that cannot be written is still read, and the next one takes the rest.
"""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching, serialize

from thetahat.kernels.native.pointers import CHECKED

_DIGEST = hashlib.sha256().digest_size

_announce: Callable[[str], None] | None = None


def announce_with(progress: Callable[[str], None] | None) -> None:
    global _announce
    _announce = progress


def _source_hash() -> str:
    """numba notices edits only in a function's own file, so the cache is named by every file that holds kernels."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    native = b"".join(source for source in sources if b"kernels.native" in source or b"from numba" in source)
    return hashlib.sha256(native + f"{numba.__version__} {sys.version_info[:2]} {CHECKED}".encode()).hexdigest()[:16]


# Never the temporary folder, where another user could leave code for this one to run.
_ROOTS = (
    os.environ.get("THETAHAT_CACHE_DIR"),
    platformdirs.user_cache_dir("thetahat"),
    Path(__file__).parent / "__pycache__",
)
_NAME = _source_hash()
FOLDERS = [Path(root) / _NAME for root in _ROOTS if root]


class KernelFiles:
    """What numba asks of its store. A key holds the signature and the type of processor."""

    def __init__(self, name: str, folders: list[Path]) -> None:
        self._name, self._folders = name, folders

    def _paths(self, key: Any) -> list[Path]:
        return [
            folder / f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}" for folder in self._folders
        ]

    def load(self, key: Any) -> Any:
        why = "first start only"
        for path in self._paths(key):
            with suppress(OSError):
                data = path.read_bytes()
                if hashlib.sha256(data[_DIGEST:]).digest() == data[:_DIGEST]:
                    return pickle.loads(data[_DIGEST:])
                why = f"{path} is damaged"
            # Only a folder that takes no files sends us to the next.
            if _is_writable(path.parent):
                break
        if _announce:
            _announce(f"compiling {self._name} ({why})")
        return None

    def save(self, key: Any, compiled: Any) -> None:
        data = serialize.dumps(compiled)
        for path in self._paths(key):
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                partial = path.with_name(f"{path.name}.{os.getpid()}")
                partial.write_bytes(hashlib.sha256(data).digest() + data)
                partial.replace(path)
                return
        where = ", ".join(str(folder.parent) for folder in self._folders)
        print(
            f"thetahat cannot keep {self._name} in {where}, and will compile it at each start. "
            "Set THETAHAT_CACHE_DIR to a folder that it may write.",
            file=sys.stderr,
        )


def _is_writable(folder: Path) -> bool:
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.exists(each))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


class _Locator(caching.InTreeCacheLocator):
    def ensure_cache_path(self) -> None:
        pass


class _Implementation(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class KernelCache(caching.FunctionCache):
    _impl_class = _Implementation

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = KernelFiles(function.__name__, FOLDERS)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba's own method first imports all that a compiler needs, which takes longer than the load.
        return self._load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # The folder's name covers the source.
        return str(signature), codegen.magic_tuple()

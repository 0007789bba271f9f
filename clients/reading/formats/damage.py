"""One message for a damaged file, whichever library reads it."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def unless_damaged(kind: str) -> Iterator[None]:
    """A format's library raises whatever its parser trips over."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = (str(error).splitlines() or [type(error).__name__])[0][:200]
        raise ValueError(f"this is not a whole {kind} file ({cause}).") from None

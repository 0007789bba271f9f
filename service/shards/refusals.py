"""Turns what the library says of bad input into refusals."""

import contextlib
from collections.abc import Iterator

from thetahat import kernels
from thetahat.service.errors import ServiceError, explain


@contextlib.contextmanager
def refusing(code: str = "bad_request", lead: str = "") -> Iterator[None]:
    """The library's ValueErrors are meant for users."""
    try:
        yield
    except kernels.NewerFormatError as error:
        raise ServiceError(code, str(error)) from None
    except ValueError as error:
        raise ServiceError(code, lead + explain(error)) from None

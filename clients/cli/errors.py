"""Turns what a command raises into one message for the user."""

import re

USER_ERRORS = (ValueError, OSError, RuntimeError)


def printable(text: str) -> str:
    """Without the control characters with which a name in a file could command the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", text)


def explain(error: Exception) -> str:
    from thetahat.service import errors

    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return errors.explain(error)

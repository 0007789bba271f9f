"""The codes that a table of values keeps for "no reading", such as 65535 for "SNA"."""

import re

from thetahat.clients.reading import names

_ABSENT = re.compile(r"(signal|value)?(sna|n/?a|notavailable|unavailable)")
_FAULTY = re.compile(r"(signal|value)?(invalid|notvalid|error|fault|init)(value)?")
#: A narrower signal is a status, to which "not available" is a state like any other.
MEASUREMENT_BITS = 8


def is_placeholder(code: float, text: str, bits: int) -> bool:
    # A list of states may have a fault too, but counts up from 0.
    extreme = abs(code) > 2 ** (bits - 1) - 8
    word = names.key(text)
    return bits >= MEASUREMENT_BITS and bool(_ABSENT.fullmatch(word) or (extreme and _FAULTY.fullmatch(word)))

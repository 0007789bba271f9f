"""Every format of stored values after the first, each with what leads to it from the one before.

A step is given a value of that kind as plain lists and dicts, and returns it as the next format has it. A new field
with a default needs no step, only a new number, which keeps earlier releases from reading the value without the field.
A released format is closed: the first change after a release opens the next one.
"""

from collections.abc import Callable
from typing import Any

# A `Download` holds a `Snapshot` and a `ParameterHistory`, and a `Tail` holds the entries of a `Record`. A step for
# the inner kind needs one for the outer too.
MIGRATIONS: dict[int, dict[Any, Callable[[Any], Any]]] = {
    2: {},
}

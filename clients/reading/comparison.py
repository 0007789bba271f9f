"""A text signal takes part in a model as a comparison, such as `gear == 'first'`, whose readings are 1 or 0."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from thetahat.clients.reading.names import plain

_WRITTEN = re.compile(r"(.+?) == '(.*)'", re.DOTALL)


class Comparison(NamedTuple):
    signal: str
    #: None for the signal as it is.
    text: str | None = None

    @classmethod
    def of(cls, name: str) -> "Comparison":
        return cls(match[1], match[2]) if (match := _WRITTEN.fullmatch(name)) else cls(name)

    def __str__(self) -> str:
        return self.signal if self.text is None else f"{self.signal} == '{self.text}'"

    def holds_for(self, value: str) -> bool:
        return plain(value).casefold() == plain(self.text or "").casefold()

    def never_met(self, values: Iterable[str]) -> str:
        shown = ", ".join(repr(value[:40]) for value in list(values)[:12]) or "none"
        return f"{self.signal!r} is never {self.text!r}. Its values: {shown}"

"""Ties a model's inputs, outputs and learning condition to a source's signals, directly or by an expression."""

import keyword
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.clients.reading import names
from thetahat.clients.reading.source import Floats, Signal, Source

if TYPE_CHECKING:
    from thetahat.kernels.expressions import Formula

_TOKEN = re.compile(r"""(["'`])(.+?)\1|(?<![\w.])([^\W\d][\w.]*+)(?!\s*\()""")
_OPERATOR = re.compile(r"""[-+*/^<>=!"'`,]|\b(and|or|not|if)\b|^\w+\(.*\)$""")
_CONSTANTS = ("pi",)


def is_name(text: str) -> bool:
    """Whether it looks like one signal's name rather than an expression."""
    stem, unit = names.split_unit(text)
    bare = stem if names.is_unit(unit) and text.endswith((")", "]")) else text
    return not _OPERATOR.search(bare) and not re.fullmatch(r"[\d.]+", text)


def rename(expression: str, new_name: Callable[[str], str | None]) -> str:
    """Replaces each name, bare or in quotes, for which `new_name` gives a text."""

    def replacement(match: re.Match[str]) -> str:
        if match[3] and (keyword.iskeyword(match[3]) or match[3] in _CONSTANTS):
            return match[0]
        return new_name(match[2] or match[3]) or match[0]

    return _TOKEN.sub(replacement, expression)


def identifier(name: str) -> str:
    return re.sub(r"^(?=\d)", "_", re.sub(r"\W+", "_", names.plain(name)).strip("_")) or "signal"


class Channels(NamedTuple):
    """Each is a signal's name, or an expression of signals."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    condition: str | None = None


class Term(NamedTuple):
    #: The place of each signal that it uses among the binding's, by the symbol that stands for it.
    places: dict[str, int]
    formula: "Formula | None" = None

    def evaluate(self, columns: Sequence[Floats]) -> Floats:
        used = {symbol: columns[place] for symbol, place in self.places.items()}
        if self.formula is None:
            return next(iter(used.values()))
        # A comparison with an unknown value would be false rather than unknown.
        unknown = np.zeros(len(columns[0]), dtype=bool)
        for column in used.values():
            unknown |= np.isnan(column)
        return np.where(unknown, np.nan, self.formula.evaluate(used))


class Binding:
    """With `signals` None they are not known yet, and each name that the channels use is taken for one."""

    def __init__(self, channels: Channels, signals: Sequence[Signal] | None, known: Sequence[str] = ()) -> None:
        self.names = list(known)
        self._signals = signals
        self.inputs = [self._term(text) for text in channels.inputs]
        self.outputs = [self._term(text) for text in channels.outputs]
        self.condition = None if channels.condition is None else self._term(channels.condition)
        for text, term in zip(channels.outputs, self.outputs, strict=True):
            if not term.places:
                raise ValueError(f"the output {text!r} uses no signal.")
        self.measured = sorted({place for term in self.outputs for place in term.places.values()})

    @classmethod
    def of(cls, channels: Channels, source: Source) -> "Binding":
        def enough(signals: list[Signal]) -> bool:
            try:
                return bool(cls(channels, signals))
            except ValueError:
                return False

        return cls(channels, source.signals(enough))

    def plain_signals(self) -> list[Signal | None]:
        """The signal that each output and then each input is, or None where it is computed."""
        by_name = {signal.name: signal for signal in self._signals or ()}
        terms = self.outputs + self.inputs
        return [None if term.formula else by_name.get(self.names[min(term.places.values())]) for term in terms]

    def rebound(self, channels: Channels) -> "Binding":
        """For other channels on the same signals, in the same order."""
        binding = Binding(channels, self._signals, self.names)
        if binding.names != self.names:
            raise ValueError(f"the session also needs {binding.names[len(self.names)]!r}; give its --spec.")
        return binding

    def _place(self, name: str) -> int:
        if self._signals is not None:
            name = names.find(name, self._signals).name
        if name not in self.names:
            self.names.append(name)
        return self.names.index(name)

    def _term(self, text: str) -> Term:
        text = text.strip()
        if is_name(text) or names.matches(text, self._signals or ()):
            return Term({text: self._place(text)})

        from thetahat.kernels.expressions import Formula

        symbols: dict[int, str] = {}

        def symbol(name: str) -> str | None:
            place = self._place(name)
            word = identifier(name)
            return symbols.setdefault(place, f"{word}_{place}" if word in symbols.values() or word != name else word)

        expression = rename(self._quote_names(text), symbol)
        return Term({name: place for place, name in symbols.items()}, Formula(expression, list(symbols.values())))

    def _quote_names(self, text: str) -> str:
        """Lets a name with spaces or brackets stand in an expression as it is."""
        spellings = {name for signal in self._signals or () for name in (signal.name, names.split_unit(signal.name)[0])}
        odd = [name.strip() for name in spellings if re.search(r"[^\W\d]", name) and re.search(r"[^\w.]", name.strip())]
        present = sorted((name for name in odd if name.casefold() in text.casefold()), key=len, reverse=True)
        if not present:
            return text
        pattern = rf"""(?i)(["'`]).+?\1|(?<![\w.])({"|".join(map(re.escape, present))})(?![\w.])"""
        return re.sub(pattern, lambda match: f"`{match[2]}`" if match[2] else match[0], text)

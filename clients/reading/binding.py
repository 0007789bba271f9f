"""Ties a model's inputs, outputs and learning condition to a source's signals, directly or by an expression."""

import keyword
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.clients.reading import names
from thetahat.clients.reading.comparison import Comparison
from thetahat.clients.reading.source import Floats, Signal, Source
from thetahat.clients.reading.units import Conversion

if TYPE_CHECKING:
    from thetahat.kernels.expressions import Formula

_TOKEN = re.compile(r"""(["'`])(.+?)\1|(?<![\w.])([^\W\d][\w.]*+)(?!\s*\()""")
_OPERATOR = re.compile(r"""[-+*/^<>=!"'`,]|\b(and|or|not|if)\b|^\w+\(.*\)$""")
_CONSTANTS = ("pi",)
_NAME = r"""(?:`[^`]+`|'[^']+'|"[^"]+"|(?<![\w.])[^\W\d][\w.]*+)"""
_COMPARED = re.compile(rf"({_NAME})\s*([=!]=)\s*({_NAME})")
_IN_UNIT = re.compile(r"in_unit\(`([^`]+)`, `([^`]*)`\)")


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


def in_unit(text: str, unit: str) -> str:
    """Asks for a signal, or its negative, in this unit. Any other expression is the user's own conversion."""
    sign, name = ("-", text[1:].strip()) if text.startswith("-") else ("", text)
    name = name[1:-1] if (quoted := re.fullmatch(r"""(["'`])[^"'`]+\1""", name)) else name
    return f"{sign}in_unit(`{name}`, `{unit}`)" if quoted or is_name(name) else text


def replace_comparisons(expression: str, symbol: Callable[[Comparison], str | None]) -> str:
    """Replaces each comparison of a name with a quoted text, for which `symbol` gives a name."""

    def replacement(match: re.Match[str]) -> str:
        name, text = (match[1], match[3]) if match[3][0] in "'\"" else (match[3], match[1])
        if text[0] not in "'\"" or not (found := symbol(Comparison(name.strip("'\"`"), text[1:-1]))):
            return match[0]
        return found if match[2] == "==" else f"(not {found})"

    return _COMPARED.sub(replacement, expression)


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

    def __init__(
        self,
        channels: Channels,
        signals: Sequence[Signal] | None,
        known: Sequence[str] = (),
        holds_text: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self.names = list(known)
        #: What was done about each signal's unit.
        self.notes: dict[str, str] = {}
        #: Where the signals are not known yet: the names that stand for a signal in a certain unit.
        self.in_units: dict[str, Signal] = {}
        self._signals = signals
        self._holds_text = holds_text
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
                return bool(cls(channels, signals, (), source.holds_text))
            except ValueError:
                return False

        signals = source.signals(enough)
        try:
            return cls(channels, signals, (), source.holds_text)
        except ValueError as error:
            # How the source was read may be why a signal is missing, or is there twice.
            raise ValueError(" ".join([str(error), *list(source.tally.notes.values())[:3]])) from None

    def plain_signals(self) -> list[Signal | None]:
        """The signal that each output and then each input is, or None where it is computed."""
        by_name = {signal.name: signal for signal in self._signals or ()}
        terms = self.outputs + self.inputs
        return [None if term.formula else by_name.get(self.names[min(term.places.values())]) for term in terms]

    def rebound(self, channels: Channels) -> "Binding":
        """For other channels on the same signals, in the same order."""
        binding = Binding(channels, self._signals, self.names, self._holds_text)
        if binding.names != self.names:
            raise ValueError(f"the session also needs {binding.names[len(self.names)]!r}; give its --spec.")
        return binding

    def _place(self, name: str, text: str | None = None) -> int:
        name = str(Comparison(name if self._signals is None else names.find(name, self._signals).name, text))
        if name not in self.names:
            self.names.append(name)
        return self.names.index(name)

    def _term(self, text: str) -> Term:
        text = _IN_UNIT.sub(self._converted, text.strip())
        if re.fullmatch(r"`[^`]+`", text):
            return Term({text: self._place(text[1:-1])})
        if is_name(text) or names.matches(text, self._signals or ()):
            return Term({text: self._place(text)})

        from thetahat.kernels.expressions import Formula

        symbols: dict[int, str] = {}
        compared: set[str] = set()

        def comparison_symbol(comparison: Comparison) -> str | None:
            if self._is_between_signals(comparison):
                return None
            place = self._place(*comparison)
            compared.add(symbols.setdefault(place, f"compared_{place}_"))
            return symbols[place]

        def symbol(name: str) -> str | None:
            if name in compared:
                return None
            place = self._place(name)
            word = identifier(name)
            return symbols.setdefault(place, f"{word}_{place}" if word in symbols.values() or word != name else word)

        expression = rename(replace_comparisons(self._quote_names(text), comparison_symbol), symbol)
        return Term({name: place for place, name in symbols.items()}, Formula(expression, list(symbols.values())))

    def _converted(self, match: re.Match[str]) -> str:
        name, unit = match.groups()
        if self._signals is None:
            self.in_units[f"{name} in {unit}"] = Signal(name, unit)
            return f"`{name} in {unit}`"
        signal = names.find(name, self._signals)
        conversion = Conversion.of(signal, unit)
        if conversion.note:
            self.notes[signal.name] = conversion.note
        return conversion.applied_to(f"`{name}`")

    def _is_between_signals(self, comparison: Comparison) -> bool:
        """Quotes mark a name too, so `gear == 'Target gear'` may compare two numbers."""
        signals = self._signals or ()
        return bool(names.matches(comparison.text or "", signals)) and not self._holds_text(
            names.find(comparison.signal, signals).name
        )

    def _quote_names(self, text: str) -> str:
        """Lets a name with spaces or brackets stand in an expression as it is."""
        forms = (form for signal in self._signals or () for form in (signal.name, *names.short_forms(signal.name)))
        spellings = {name.strip() for form in forms for name in (form, names.split_unit(form)[0])}
        odd = [name for name in spellings if re.search(r"[^\W\d]", name) and re.search(r"[^\w.]", name)]
        present = sorted((name for name in odd if name.casefold() in text.casefold()), key=len, reverse=True)
        if not present:
            return text
        pattern = rf"""(?i)(["'`]).+?\1|(?<![\w.])({"|".join(map(re.escape, present))})(?![\w.])"""
        return re.sub(pattern, lambda match: f"`{match[2]}`" if match[2] else match[0], text)

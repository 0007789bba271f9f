"""Numbers, users' text and formulas as C. Whatever a name holds, it stays a name."""

import math
import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from thetahat.kernels.exports.symbols import RULES, Symbol, Value, needed_for, tangents

_LONGEST_EXPRESSION = 70


def number(value: float) -> str:
    if math.isfinite(value):
        return f"R({float(value)!r})"
    return "R(NAN)" if math.isnan(value) else f"R({'-' * (value < 0)}INFINITY)"


def initializer(values: Any) -> str:
    """Of an array of any depth. C has no empty ones."""
    if not np.size(values):
        return "{" * np.ndim(values) + "0" + "}" * np.ndim(values)
    if np.ndim(values) > 1:
        return "{\n" + textwrap.indent(",\n".join(map(initializer, values)), "    ") + "\n}"
    return "{" + "\n    ".join(textwrap.wrap(", ".join(map(number, values)), 100, break_on_hyphens=False)) + "}"


def string(text: str) -> str:
    """Its UTF-8 bytes. A question mark could start a trigraph."""
    plain = (chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in text.encode())
    return '"' + "".join(plain) + '"'


def comment(text: str) -> str:
    """On one line, with nothing that could end the comment, open another or join the next line to it."""
    visible = "".join(letter if letter.isprintable() else " " for letter in text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", visible).replace("\\", "\N{SET MINUS}")


def identifier(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "_".join(re.findall("[A-Za-z0-9]+", letters))[:40]


def identifiers(names: Iterable[str]) -> list[str]:
    """In capitals. Where two would be alike, each has its place behind a double underscore, which no other has."""
    plain = [identifier(name).upper() for name in names]
    uses = Counter(plain)
    return [name if name and uses[name] == 1 else f"{name}__{i}" for i, name in enumerate(plain)]


class Writer:
    """Writes the bodies of functions, and collects the tables that they look up."""

    def __init__(self) -> None:
        self.tables: dict[str, str] = {}  # the initializer, and its array's name

    def _table(self, table: tuple[np.ndarray, np.ndarray]) -> str:
        name = self.tables.setdefault(initializer(np.concatenate(table)), f"table_{len(self.tables)}")
        return f"{name}, {len(table[0])}"

    def _expression(self, symbol: Symbol, texts: dict[Symbol, str]) -> str:
        if symbol.operation == "variable":
            return str(symbol.detail)
        operands = [texts[each] if isinstance(each, Symbol) else number(each) for each in symbol.operands]
        if symbol.operation == "past":
            return f"past(model, {symbol.detail}, {operands[0]})"
        pattern = RULES[symbol.operation].c
        text = pattern.format(*operands, detail=symbol.detail and self._table(symbol.detail))
        return text if re.fullmatch(r"\w+(\(\w+\))?\([^()]*\)", pattern) else f"({text})"

    def body(self, results: list[Value], x: list[Symbol]) -> str:
        """Fills `result`, and unless it is NULL, `slopes` with the derivatives by x, a column at a time."""
        moves = tangents(results, {each: Symbol("variable", detail=f"(real)(k == {i})") for i, each in enumerate(x)})
        values, symbols = set(needed_for(results)), needed_for([*results, *moves])
        uses = Counter([*results, *moves, *(operand for symbol in symbols for operand in symbol.operands)])
        texts: dict[Symbol, str] = {}
        before, within = list[str](), list[str]()
        for symbol in symbols:
            texts[symbol] = text = self._expression(symbol, texts)
            if symbol.operation != "variable" and (uses[symbol] > 1 or len(text) > _LONGEST_EXPRESSION):
                texts[symbol] = f"v{len(before) + len(within)}"
                (before if symbol in values else within).append(f"const real {texts[symbol]} = {text};")
        for lines, target, found in ((before, "result[{}]", results), (within, "slopes[{}][k]", moves)):
            for i, each in enumerate(found):
                lines.append(f"{target.format(i)} = {texts[each] if isinstance(each, Symbol) else number(each)};")
        loop = ["for (int k = 0; slopes && k < STATES; k++) {", *(f"    {line}" for line in within), "}"]
        return textwrap.indent("\n".join(before + loop), "    ")

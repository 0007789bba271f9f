"""Formulas as a graph, which can be differentiated, evaluated and written as C.

The operations are those of the expression tape, by their names in lower case, and a few more. What is known already
is a plain float, and is worked out at once.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Value: TypeAlias = "Symbol | float"
_serials = itertools.count()


class Symbol:
    """An operation's result. A `variable` has no operands, and its `detail` is its name in C."""

    __slots__ = ("detail", "operands", "operation", "serial")
    __array_ufunc__ = None

    def __init__(self, operation: str, *operands: Value, detail: Any = None) -> None:
        self.operation, self.operands, self.detail, self.serial = operation, operands, detail, next(_serials)

    def __add__(self, other: Value) -> Value:
        return apply("add", self, other) if other != 0 else self

    def __radd__(self, other: float) -> Value:
        return apply("add", other, self) if other != 0 else self

    def __sub__(self, other: Value) -> Value:
        return apply("subtract", self, other) if other != 0 else self

    def __rsub__(self, other: float) -> Value:
        return apply("subtract", other, self) if other != 0 else -self

    def __neg__(self) -> Value:
        return apply("negate", self)

    def __mul__(self, other: Value) -> Value:
        return apply("multiply", self, other) if isinstance(other, Symbol) else self.__rmul__(other)

    def __rmul__(self, other: float) -> Value:
        return 0.0 if other == 0 else self if other == 1 else -self if other == -1 else apply("multiply", other, self)

    def __truediv__(self, other: Value) -> Value:
        return apply("divide", self, other) if other != 1 else self

    def __rtruediv__(self, other: float) -> Value:
        return apply("divide", other, self)


class Rule(NamedTuple):
    c: str  # with {0}, {1}, … for the operands
    function: Callable[..., Any]
    # By each operand, from the result v and the operands. None: the result is taken to be constant.
    partials: Callable[..., tuple[Value, ...]] | None = None


def _is_true(a: float) -> bool:
    return abs(a) > 0


def _of_math(name: str, function: Callable[..., Any], partials: Callable[..., tuple[Value, ...]]) -> Rule:
    return Rule(f"MATH({name})({{0}})", function, partials)


def _interpolate(a: float, table: tuple[np.ndarray, np.ndarray]) -> float:
    return float(np.interp(a, *table))


def _table_slope(a: float, table: tuple[np.ndarray, np.ndarray]) -> float:
    x, y = table
    right = int(np.searchsorted(x, a, "right").clip(1, len(x) - 1))
    return float((y[right] - y[right - 1]) / (x[right] - x[right - 1])) if x[0] <= a <= x[-1] else 0.0


RULES = {
    "add": Rule("{0} + {1}", np.add, lambda v, a, b: (1.0, 1.0)),
    "subtract": Rule("{0} - {1}", np.subtract, lambda v, a, b: (1.0, -1.0)),
    "negate": Rule("-{0}", np.negative, lambda v, a: (-1.0,)),
    "multiply": Rule("{0} * {1}", np.multiply, lambda v, a, b: (b, a)),
    "divide": Rule("{0} / {1}", np.divide, lambda v, a, b: (apply("divide", 1.0, b), -v / b)),
    "where": Rule("is_true({0}) ? {1} : {2}", lambda a, b, c: b if _is_true(a) else c),
    "min": Rule("least({0}, {1})", np.minimum),
    "max": Rule("most({0}, {1})", np.maximum),
    "power": Rule(
        "MATH(pow)({0}, {1})", np.power, lambda v, a, b: (b * apply("power", a, b - 1.0), v * apply("log", a))
    ),
    "modulo": Rule("modulo({0}, {1})", np.mod, lambda v, a, b: (1.0, (v - a) / b)),
    "and": Rule("(real)(is_true({0}) && is_true({1}))", lambda a, b: _is_true(a) and _is_true(b)),
    "or": Rule("(real)(is_true({0}) || is_true({1}))", lambda a, b: _is_true(a) or _is_true(b)),
    "less": Rule("(real)({0} < {1})", np.less),
    "at_most": Rule("(real)({0} <= {1})", np.less_equal),
    "equal": Rule("(real)({0} == {1})", np.equal),
    "unequal": Rule("(real)is_true({0} - {1})", lambda a, b: _is_true(a - b)),
    "sin": _of_math("sin", np.sin, lambda v, a: (apply("cos", a),)),
    "cos": _of_math("cos", np.cos, lambda v, a: (-apply("sin", a),)),
    "tan": _of_math("tan", np.tan, lambda v, a: (1.0 + v * v,)),
    "asin": _of_math("asin", np.arcsin, lambda v, a: (1.0 / apply("sqrt", 1.0 - a * a),)),
    "acos": _of_math("acos", np.arccos, lambda v, a: (-1.0 / apply("sqrt", 1.0 - a * a),)),
    "atan": _of_math("atan", np.arctan, lambda v, a: (1.0 / (1.0 + a * a),)),
    "atan2": Rule("MATH(atan2)({0}, {1})", np.arctan2, lambda v, a, b: (b / (a * a + b * b), -a / (a * a + b * b))),
    "sinh": _of_math("sinh", np.sinh, lambda v, a: (apply("cosh", a),)),
    "cosh": _of_math("cosh", np.cosh, lambda v, a: (apply("sinh", a),)),
    "tanh": _of_math("tanh", np.tanh, lambda v, a: (1.0 - v * v,)),
    "exp": _of_math("exp", np.exp, lambda v, a: (v,)),
    "log": _of_math("log", np.log, lambda v, a: (1.0 / a,)),
    "log10": _of_math("log10", np.log10, lambda v, a: (1.0 / (a * math.log(10)),)),
    "sqrt": _of_math("sqrt", np.sqrt, lambda v, a: (0.5 / v,)),
    "abs": _of_math("fabs", np.abs, lambda v, a: (apply("sign", a),)),
    "floor": Rule("MATH(floor)({0})", np.floor),
    "sign": Rule("sign({0})", np.sign),
    "table": Rule("look_up({detail}, {0}, 0)", _interpolate, lambda v, a: (apply("slope", a, detail=v.detail),)),
    "slope": Rule("look_up({detail}, {0}, 1)", _table_slope),
    "finite": Rule("finite_or_zero({0})", lambda a: a if math.isfinite(a) else 0.0),
    # Its operand, which the derivatives take for a constant.
    "fixed": Rule("{0}", float),
}
_ARITHMETIC = ("add", "subtract", "negate", "multiply")


def apply(operation: str, *operands: Value, detail: Any = None) -> Value:
    if any(isinstance(operand, Symbol) for operand in operands):
        return Symbol(operation, *operands, detail=detail)
    with np.errstate(all="ignore"):
        return float(RULES[operation].function(*operands, *(() if detail is None else (detail,))))


def clip(value: Value, low: float, high: float) -> Value:
    return apply("min", apply("max", value, low), high)


def dot(weights: Iterable[Value], values: Iterable[Value]) -> Value:
    return sum((weight * value for weight, value in zip(weights, values, strict=True)), 0.0)


def needed_for(results: Iterable[Value]) -> list[Symbol]:
    """Each after its operands."""
    found, pending = set(), list(results)
    while pending:
        if isinstance(symbol := pending.pop(), Symbol) and symbol not in found:
            found.add(symbol)
            pending += symbol.operands
    return sorted(found, key=lambda symbol: symbol.serial)


def evaluate(results: list[Value], variables: Mapping[Symbol, float]) -> list[float]:
    known: dict[Any, Any] = dict(variables)
    for symbol in needed_for(results):
        if symbol not in known:
            operands = (known.get(operand, operand) for operand in symbol.operands)
            known[symbol] = apply(symbol.operation, *operands, detail=symbol.detail)
    return [known.get(result, result) for result in results]


def tangents(results: list[Value], seeds: Mapping[Symbol, Value]) -> list[Value]:
    """The results' derivatives along `seeds`. As on the tape, one that is not finite counts as 0."""
    known: dict[Any, Value] = dict(seeds)
    for symbol in needed_for(results):
        operation, operands = symbol.operation, symbol.operands
        moves = [known.get(operand, 0.0) for operand in operands]
        if all(move == 0 for move in moves):
            continue
        if operation == "where":
            known[symbol] = apply("where", operands[0], *moves[1:])
        elif operation in ("min", "max"):
            known[symbol] = apply("where", apply("equal", symbol, operands[0]), *moves)
        elif partials := RULES[operation].partials:
            parts = [partial * move for partial, move in zip(partials(symbol, *operands), moves, strict=True)]
            known[symbol] = sum((part if operation in _ARITHMETIC else apply("finite", part) for part in parts), 0.0)
    return [known.get(result, 0.0) for result in results]

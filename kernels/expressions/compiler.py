"""Turns the text of an expression into instructions."""

import ast
import math
import unicodedata
from collections.abc import Mapping
from functools import reduce

import numpy as np

from thetahat.kernels.expressions.evaluation import Operation
from thetahat.kernels.expressions.source import MAX_DEPTH, TOO_DEEP, Source
from thetahat.kernels.spec import LookupTable, unknown_name

MAX_INSTRUCTIONS = 20_000

_OPERATORS = {
    ast.Add: Operation.ADD,
    ast.Sub: Operation.SUBTRACT,
    ast.Mult: Operation.MULTIPLY,
    ast.Div: Operation.DIVIDE,
    ast.Pow: Operation.POWER,
    ast.Mod: Operation.MODULO,
    ast.And: Operation.AND,
    ast.Or: Operation.OR,
    ast.Lt: Operation.LESS,
    ast.LtE: Operation.AT_MOST,
    ast.Eq: Operation.EQUAL,
    ast.NotEq: Operation.UNEQUAL,
}
_MIRRORED = {ast.Gt: Operation.LESS, ast.GtE: Operation.AT_MOST}
_OF_ONE = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "exp", "log", "log10", "sqrt", "abs")
_ARGUMENTS = (
    dict.fromkeys((*_OF_ONE, "sign"), 1) | dict.fromkeys(("atan2", "power", "min", "max"), 2) | {"clip": 3, "where": 3}
)
_SYNONYMS = {"ln": "log", "pow": "power"} | {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2")}
_CONSTANTS = {"pi": math.pi, "true": 1.0, "false": 0.0}


class Tape:
    """Registers, and the instructions that fill them: (operation, target, first, second, third)."""

    def __init__(self) -> None:
        self.values: list[float] = []
        self.code: list[tuple[int, ...]] = []
        self.points: list[float] = []

    def register(self, value: float = 0.0) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def emit(self, operation: Operation, first: int, second: int | None = None, third: int = 0) -> int:
        if len(self.code) >= MAX_INSTRUCTIONS:
            raise ValueError(f"the expressions need more than the limit of {MAX_INSTRUCTIONS} operations")
        self.code.append((operation, self.register(), first, first if second is None else second, third))
        return len(self.values) - 1

    def table(self, table: LookupTable) -> int:
        start = len(self.points)
        self.points += [len(table.x), *table.x, *table.y]
        return start

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.array(self.code, np.int64).reshape(-1, 5), np.array(self.values), np.array(self.points, np.float64)


class Program:
    """A stretch of the tape that runs as one. A variable whose register is None gets one when first used."""

    def __init__(
        self,
        tape: Tape,
        variables: Mapping[str, int | None],
        terms: Mapping[str, str] | None = None,
        tables: Mapping[str, int] | None = None,
    ) -> None:
        self.tape, self.variables, self.terms, self.tables = tape, variables, terms or {}, tables or {}
        self.start = self.stop = len(tape.code)
        self.used: dict[str, int] = {}
        # Python reads identifiers in this normal form, so that µ and μ are one name.
        self._spellings = {unicodedata.normalize("NFKC", name): name for name in (*variables, *self.terms)}

    def add(self, text: str, label: str = "") -> int:
        """Compile `text`, and return the register of its value."""
        pending = [(Source(text, label, self._spellings), "")]
        # Each term goes before what uses it. A list does for recursion, which a long chain of terms would exhaust.
        while pending:
            self._source, term = pending[-1]
            if needed := self._uncompiled_term():
                name, node = needed
                if any(name == waiting for _, waiting in pending):
                    raise self._mistake(f"{name!r} is defined by itself", node)
                pending.append((Source(self.terms[name], f"terms.{name}", self._spellings), name))
                continue
            result = self._node(self._source.tree, 0)
            if term:
                self.used[term] = result
            pending.pop()
        self.stop = len(self.tape.code)
        return result

    def _mistake(self, problem: str, node: ast.expr) -> ValueError:
        return self._source.mistake(problem, node)

    def _spelled(self, node: ast.AST) -> str | None:
        """The name that this node is, if it is one."""
        match node:
            case ast.Name():
                name = self._source.name(node)
            case ast.Attribute(value=ast.Name(id=message), attr=signal):
                name = f"{message}.{signal}"
            case _:
                return None
        return name if name in self.variables else self._spellings.get(name, name)

    def _uncompiled_term(self) -> tuple[str, ast.expr] | None:
        for node in self._source.names if self.terms else ():
            if (name := self._spelled(node)) and name in self.terms and name not in self.used:
                return name, node
        return None

    def _node(self, node: ast.expr, depth: int) -> int:
        if depth > MAX_DEPTH:
            raise self._mistake(TOO_DEEP, node)
        emit, depth = self.tape.emit, depth + 1
        match node:
            case ast.Constant(value=int() | float() as number):
                if not abs(number) < 1e300:
                    raise self._mistake("this number is too large", node)
                return self.tape.register(float(number))
            case ast.Name() | ast.Attribute() if name := self._spelled(node):
                return self._name(name, node)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._node(operand, depth)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return emit(Operation.MULTIPLY, self._node(operand, depth), self.tape.register(-1.0))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return emit(Operation.EQUAL, self._node(operand, depth), self.tape.register(0.0))
            case ast.BinOp(op=operator) if type(operator) in _OPERATORS:
                return self._chain(node, depth)
            case ast.BoolOp(op=connective, values=operands):
                return self._fold(_OPERATORS[type(connective)], [self._node(each, depth) for each in operands])
            case ast.Compare(ops=relations) if all(type(each) in _OPERATORS | _MIRRORED for each in relations):
                return self._comparison(node, depth)
            case ast.IfExp(test=test, body=chosen, orelse=otherwise):
                return emit(Operation.WHERE, *(self._node(each, depth) for each in (test, chosen, otherwise)))
            case ast.Call(func=ast.Name() as function, args=arguments, keywords=[]):
                return self._call(self._source.name(function), node, [self._node(each, depth) for each in arguments])
        raise self._mistake(
            "only numbers, names, + - * / % **, comparisons, and/or/not and functions are allowed", node
        )

    def _fold(self, operation: Operation, registers: list[int]) -> int:
        return reduce(lambda left, right: self.tape.emit(operation, left, right), registers)

    def _comparison(self, node: ast.Compare, depth: int) -> int:
        sides = [self._node(each, depth) for each in (node.left, *node.comparators)]
        tests = [
            self.tape.emit(_MIRRORED[kind], right, left)
            if kind in _MIRRORED
            else self.tape.emit(_OPERATORS[kind], left, right)
            for kind, left, right in zip([type(each) for each in node.ops], sides, sides[1:], strict=False)
        ]
        return self._fold(Operation.AND, tests)

    def _name(self, name: str, node: ast.expr) -> int:
        if name not in self.used:
            if name in self.variables:
                register = self.variables[name]
                self.used[name] = self.tape.register() if register is None else register
            elif name in _CONSTANTS:
                return self.tape.register(_CONSTANTS[name])
            else:
                raise self._mistake(unknown_name(name, self._spellings.values()), node)
        return self.used[name]

    def _chain(self, node: ast.expr, depth: int) -> int:
        """a + b + c + … nests to the left, so it is walked in a loop and a long sum counts as one level."""
        links = []
        while isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            links.append(node)
            node = node.left
        result = self._node(node, depth)
        for link in reversed(links):
            if isinstance(link.op, ast.Pow) and isinstance(link.right, ast.Constant) and link.right.value == 2:
                result = self.tape.emit(Operation.MULTIPLY, result)
            else:
                result = self.tape.emit(_OPERATORS[type(link.op)], result, self._node(link.right, depth))
        return result

    def _call(self, name: str, node: ast.expr, arguments: list[int]) -> int:
        name = name if name in self.tables else _SYNONYMS.get(name, name)
        known = _ARGUMENTS | dict.fromkeys(self.tables, 1)
        if name not in known:
            raise self._mistake(unknown_name(name, known, "function"), node)
        if name in ("min", "max") and name not in self.tables and len(arguments) >= 2:
            return self._fold(Operation[name.upper()], arguments)
        if len(arguments) != known[name]:
            raise self._mistake(f"{name} takes {known[name]} argument(s), not {len(arguments)}", node)
        if name in self.tables:
            return self.tape.emit(Operation.TABLE, arguments[0], third=self.tables[name])
        if name == "clip":
            return self.tape.emit(Operation.MIN, self.tape.emit(Operation.MAX, *arguments[:2]), arguments[2])
        return self.tape.emit(Operation[name.upper()], *arguments)

"""Runs a tape, with forward-mode derivatives.

Each instruction gives a value v = op(a, b) and its partials, and its tangent is ∂v/∂a · tangent(a) + ∂v/∂b ·
tangent(b). A truth value is 1 or 0. Where a function has no derivative, it counts as 0.
"""

import math
from enum import IntEnum, auto

from thetahat.kernels.native import Block, Indices, Matrix, Table, Vector, entry, inline, kernel, lanes, setting
from thetahat.kernels.native.pointers import bare


class Operation(IntEnum):
    MULTIPLY = auto()
    ADD = auto()
    SUBTRACT = auto()
    DIVIDE = auto()
    WHERE = auto()
    MIN = auto()
    MAX = auto()
    POWER = auto()
    MODULO = auto()
    AND = auto()
    OR = auto()
    LESS = auto()
    AT_MOST = auto()
    EQUAL = auto()
    UNEQUAL = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    ATAN2 = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    EXP = auto()
    LOG = auto()
    LOG10 = auto()
    SQRT = auto()
    ABS = auto()
    SIGN = auto()
    TABLE = auto()


class Instructions(Block):
    code: Table = setting("instructions", 5)
    values: Vector = setting("registers")
    points: Vector = setting("table_points")
    tangents: Matrix = setting("registers", "tangents")


@inline
def is_true(value: float) -> bool:
    return abs(value) > 0.0


@inline
def _interpolate(table: Vector, a: float) -> tuple[float, float]:
    """Piecewise linear, and flat beyond the ends. A table is its length, its x and its y."""
    length = int(table[0])
    x, y = table[1:], table[1 + length :]
    low, high = 0, length - 1
    if a < x[low] or a > x[high]:
        return (y[low] if a < x[low] else y[high]), 0.0
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if a >= x[middle] else (low, middle)
    slope = (y[high] - y[low]) / (x[high] - x[low])
    return y[low] + slope * (a - x[low]), slope


@kernel
def _function(operation: int, a: float, b: float, table: Vector) -> tuple[float, float, float]:
    by_a = by_b = 0.0
    if operation == Operation.POWER:
        value = a**b
        by_a, by_b = b * (value / a if a != 0.0 else a ** (b - 1.0)), value * math.log(a)
    elif operation == Operation.MODULO:
        value = a % b
        by_a, by_b = 1.0, (value - a) / b
    elif operation == Operation.AND:
        value = 1.0 * (is_true(a) and is_true(b))
    elif operation == Operation.OR:
        value = 1.0 * (is_true(a) or is_true(b))
    elif operation == Operation.LESS:
        value = 1.0 * (a < b)
    elif operation == Operation.AT_MOST:
        value = 1.0 * (a <= b)
    elif operation == Operation.EQUAL:
        value = 1.0 * (a == b)
    elif operation == Operation.UNEQUAL:
        value = 1.0 * is_true(a - b)
    elif operation == Operation.SIN:
        value, by_a = math.sin(a), math.cos(a)
    elif operation == Operation.COS:
        value, by_a = math.cos(a), -math.sin(a)
    elif operation == Operation.TAN:
        value = math.tan(a)
        by_a = 1.0 + value * value
    elif operation == Operation.ASIN:
        value, by_a = math.asin(a), 1.0 / math.sqrt(1.0 - a * a)
    elif operation == Operation.ACOS:
        value, by_a = math.acos(a), -1.0 / math.sqrt(1.0 - a * a)
    elif operation == Operation.ATAN:
        value, by_a = math.atan(a), 1.0 / (1.0 + a * a)
    elif operation == Operation.ATAN2:
        value, by_a, by_b = math.atan2(a, b), b / (a * a + b * b), -a / (a * a + b * b)
    elif operation == Operation.SINH:
        value, by_a = math.sinh(a), math.cosh(a)
    elif operation == Operation.COSH:
        value, by_a = math.cosh(a), math.sinh(a)
    elif operation == Operation.TANH:
        value = math.tanh(a)
        by_a = 1.0 - value * value
    elif operation == Operation.EXP:
        value = by_a = math.exp(a)
    elif operation == Operation.LOG:
        value, by_a = math.log(a), 1.0 / a
    elif operation == Operation.LOG10:
        value, by_a = math.log10(a), 1.0 / (a * math.log(10.0))
    elif operation == Operation.SQRT:
        value = math.sqrt(a)
        by_a = 0.5 / value
    elif operation == Operation.ABS:
        value, by_a = abs(a), 1.0 * (a > 0.0) - 1.0 * (a < 0.0)
    elif operation == Operation.SIGN:
        value = math.copysign(1.0, a) if is_true(a) else a
    else:
        value, by_a = _interpolate(table, a)
    return value, (by_a if math.isfinite(by_a) else 0.0), (by_b if math.isfinite(by_b) else 0.0)


@kernel
def execute(code: Table, start: int, stop: int, values: Vector, points: Vector, tangents: Matrix, groups: int) -> None:
    for i in range(start, stop):
        operation, target, first, second = code[i, 0], code[i, 1], code[i, 2], code[i, 3]
        a, b = values[first], values[second]
        if operation == Operation.MULTIPLY:
            value, by_a, by_b = a * b, b, a
        elif operation == Operation.ADD:
            value, by_a, by_b = a + b, 1.0, 1.0
        elif operation == Operation.SUBTRACT:
            value, by_a, by_b = a - b, 1.0, -1.0
        elif operation == Operation.DIVIDE:
            value = a / b
            by_a, by_b = 1.0 / b, -value / b
        elif operation <= Operation.MAX:
            # Only the chosen side is read: the other may hold a NaN, which a factor of zero would not remove.
            if operation == Operation.WHERE:
                first = second if is_true(a) else code[i, 4]
            elif math.isnan(b) or (b < a if operation == Operation.MIN else b > a):
                first = second
            second = first
            value, by_a, by_b = values[first], 1.0, 0.0
        else:
            value, by_a, by_b = _function(operation, a, b, points[code[i, 4] :])
        if not math.isfinite(value):
            # A later step may make the value finite again, as atan(1/0) does. A NaN in its tangent would stay.
            by_a = by_b = 0.0
        values[target] = value
        result, of_a, of_b = lanes(tangents[target]), lanes(tangents[first]), lanes(tangents[second])
        for g in range(groups):
            result[g] = by_a * of_a[g] + by_b * of_b[g]


@inline
def holds(tape: Instructions, start: int, stop: int, result: int) -> bool:
    execute(tape.code, start, stop, tape.values, tape.points, tape.tangents, 0)
    return is_true(tape.values[result])


@entry("void(i8[:, ::1], f8[::1], f8[::1], i8[::1], i8, f8[:, ::1], f8[::1])")
def evaluate_rows(
    code: Table, values: Vector, points: Vector, registers: Indices, result: int, rows: Matrix, results: Vector
) -> None:
    for k in range(len(results)):
        for i in range(len(registers)):
            values[registers[i]] = rows[k, i]
        execute(bare(code), 0, len(code), bare(values), bare(points), bare(rows), 0)
        results[k] = values[result]

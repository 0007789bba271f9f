"""Four float64 values that are computed as one (SIMD).

LLVM's own vectoriser pays off from some sixteen elements on, and our vectors are often shorter. So every vector is
padded with zeros to whole groups of four, and `lanes(v)[g]` is group g. Groups have + − × ÷, also with a float.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

from thetahat.kernels.native.pointers import VectorType, moved_to, start_of

LANES = 4
_GROUP = ir.VectorType(ir.DoubleType(), LANES)
_BITS = ir.VectorType(ir.IntType(64), LANES)
_POSITIONS = ir.VectorType(ir.IntType(32), LANES)


def padded(length: int) -> int:
    return -(-length // LANES) * LANES


class GroupType(types.Type):
    def __init__(self) -> None:
        super().__init__("Group")


@register_model(GroupType)
class _GroupModel(models.PrimitiveModel):
    def __init__(self, manager: Any, group: GroupType) -> None:
        super().__init__(manager, group, _GROUP)


group = GroupType()


def _shuffle(builder: Any, value: Any, positions: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(_POSITIONS, positions))


def _as_groups(context: Any, builder: Any, call: Any, arguments: Any) -> list[Any]:
    def widen(value: Any, kind: Any) -> Any:
        number = context.cast(builder, value, kind, types.float64)
        first = builder.insert_element(ir.Constant(_GROUP, ir.Undefined), number, ir.IntType(32)(0))
        return _shuffle(builder, first, [0] * LANES)

    return [value if kind == group else widen(value, kind) for value, kind in zip(arguments, call.args, strict=True)]


def _define_operator(function: Any, instruction: str) -> None:
    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            if group in arguments:
                return signature(group, *(kind if kind == group else types.float64 for kind in arguments))

    def generate(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*_as_groups(context, builder, call, arguments), flags=("contract",))

    for kinds in ((GroupType, GroupType), (GroupType, types.Float), (types.Float, GroupType)):
        lower_builtin(function, *kinds)(generate)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


@intrinsic
def lanes(typing_context: Any, vector: Any) -> Any:
    """A vector of floats, seen as a vector of groups."""

    def generate(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        return moved_to(builder, arguments[0], builder.bitcast(start_of(builder, arguments[0]), _GROUP.as_pointer()))

    return VectorType(group)(vector), generate


@intrinsic
def broadcast(typing_context: Any, number: Any) -> Any:
    return group(number), lambda *call: _as_groups(*call)[0]


@intrinsic
def lane(typing_context: Any, values: Any, position: Any) -> Any:
    return types.float64(values, types.int64), lambda _, builder, __, arguments: builder.extract_element(*arguments)


@intrinsic
def group_of(typing_context: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Reading a group just after its values were stored one by one stalls the processor; this does not."""

    def generate(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        values = ir.Constant(_GROUP, ir.Undefined)
        for position, value in enumerate(arguments):
            values = builder.insert_element(values, value, ir.IntType(32)(position))
        # Adding zero keeps LLVM from storing the two halves apart.
        return builder.fadd(values, ir.Constant(_GROUP, [0.0] * LANES))

    return group(*[types.float64] * LANES), generate


@intrinsic
def total(typing_context: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        halves = builder.fadd(arguments[0], _shuffle(builder, arguments[0], [2, 3, 0, 1]))
        return builder.fadd(*(builder.extract_element(halves, ir.IntType(32)(i)) for i in range(2)))

    return types.float64(values), generate


@intrinsic
def square_root(typing_context: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        root = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_GROUP, [_GROUP]), "llvm.sqrt.v4f64")
        return builder.call(root, arguments)

    return group(values), generate


@intrinsic
def rough_inverse_root(typing_context: Any, values: Any) -> Any:
    """1/√x to within 3.5%, from halving and negating the exponent, bits and all."""

    def generate(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        halved = builder.lshr(builder.bitcast(arguments[0], _BITS), ir.Constant(_BITS, [1] * LANES))
        return builder.bitcast(builder.sub(ir.Constant(_BITS, [0x5FE6EC85E7DE30DA] * LANES), halved), _GROUP)

    return group(values), generate


@intrinsic
def where_less(typing_context: Any, left: Any, right: Any, chosen: Any, otherwise: Any) -> Any:
    """Lane by lane, `chosen if left < right else otherwise`."""

    def generate(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        first, second, *choices = _as_groups(context, builder, call, arguments)
        return builder.select(builder.fcmp_ordered("<", first, second), *choices)

    return group(left, right, chosen, otherwise), generate


@intrinsic
def all_less(typing_context: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *arguments), ir.IntType(LANES))
        return builder.icmp_unsigned("==", bits, bits.type(2**LANES - 1))

    return types.boolean(left, right), generate


@intrinsic
def low_bits_as_exponent(typing_context: Any, values: Any) -> Any:
    """The floats whose exponent fields are the lowest bits of `values`."""

    def generate(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        shifted = builder.shl(builder.bitcast(arguments[0], _BITS), ir.Constant(_BITS, [52] * LANES))
        return builder.bitcast(shifted, _GROUP)

    return group(values), generate


@intrinsic
def totals(typing_context: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """The group of four groups' totals."""

    def generate(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        def fold(left: Any, right: Any, *halves: list[int]) -> Any:
            return builder.fadd(*(builder.shuffle_vector(left, right, ir.Constant(_POSITIONS, h)) for h in halves))

        pairs = [fold(*arguments[i : i + 2], [0, 4, 2, 6], [1, 5, 3, 7]) for i in (0, 2)]
        return fold(pairs[0], pairs[1], [0, 1, 4, 5], [2, 3, 6, 7])

    return group(first, second, third, fourth), generate

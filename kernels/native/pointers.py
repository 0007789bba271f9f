"""Bare views for kernels: an address, and for a matrix a row length.

A numba array is seven words with a reference count, and a few dozen of them cost more to pass than a sample costs to
learn. These views index like NumPy's (`v[i]`, `v[i:]`, `m[i]`, `m[i, j]`), with no negative indices and no checks.

With THETAHAT_CHECKED=1 a view also carries the ends of its array, and an index outside them raises IndexError.
"""

import operator
import os
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

CHECKED = os.environ.get("THETAHAT_CHECKED") == "1"
_ADDRESS = ir.IntType(64)


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


class MatrixType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Matrix({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, view: VectorType) -> None:
        pointer = manager.lookup(view.dtype).get_value_type().as_pointer()
        super().__init__(manager, view, ir.LiteralStructType([pointer, _ADDRESS, _ADDRESS]) if CHECKED else pointer)


@register_model(MatrixType)
class _MatrixModel(models.StructModel):
    def __init__(self, manager: Any, view: MatrixType) -> None:
        super().__init__(manager, view, [("start", VectorType(view.dtype)), ("stride", types.int64)])


def _packed(builder: Any, *parts: Any) -> Any:
    view = ir.Constant(ir.LiteralStructType([part.type for part in parts]), ir.Undefined)
    for i, part in enumerate(parts):
        view = builder.insert_value(view, part, i)
    return view


def make_vector(builder: Any, start: Any, length: Callable[[], Any]) -> Any:
    """The view of a whole array. Its length is worked out only if it is to be checked."""
    if not CHECKED:
        return start
    return _packed(
        builder, start, *(builder.ptrtoint(each, _ADDRESS) for each in (start, builder.gep(start, [length()])))
    )


def start_of(builder: Any, view: Any) -> Any:
    return builder.extract_value(view, 0) if CHECKED else view


def moved_to(builder: Any, view: Any, start: Any) -> Any:
    """Another view of the same array."""
    return _packed(builder, start, builder.extract_value(view, 1), builder.extract_value(view, 2)) if CHECKED else start


def _refuse_unless(context: Any, builder: Any, holds: Any) -> None:
    with builder.if_then(builder.not_(holds), likely=False):
        where = context.active_code_library.name
        context.call_conv.return_user_exc(builder, IndexError, (f"an index in {where} is outside its array",))


def _checked(context: Any, builder: Any, item: Any) -> Any:
    """The address of the item that this view starts with."""
    address = start_of(builder, item)
    if CHECKED:
        first, end = (builder.ptrtoint(each, _ADDRESS) for each in (address, builder.gep(address, [_ADDRESS(1)])))
        low, high = builder.extract_value(item, 1), builder.extract_value(item, 2)
        _refuse_unless(
            context,
            builder,
            builder.and_(builder.icmp_unsigned(">=", first, low), builder.icmp_unsigned("<=", end, high)),
        )
    return address


def _item_type(view: Any, index: Any) -> Any:
    if isinstance(view, VectorType):
        return view if isinstance(index, types.SliceType) else view.dtype
    return view.dtype if isinstance(index, types.BaseTuple) else VectorType(view.dtype)


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        view, index = arguments
        if isinstance(view, VectorType | MatrixType):
            return signature(_item_type(view, index), view, types.unliteral(index))


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        view, index, _ = arguments
        if isinstance(view, VectorType | MatrixType):
            return signature(types.none, view, types.unliteral(index), view.dtype)


def _from_item(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
    """The view that starts at the index."""
    (view_type, index_type), (view, index) = call.args[:2], arguments[:2]
    if isinstance(view_type, VectorType):
        offset = builder.extract_value(index, 0) if isinstance(index_type, types.SliceType) else index
    elif isinstance(index_type, types.BaseTuple):
        view, stride = (builder.extract_value(view, i) for i in range(2))
        row, column = (builder.extract_value(index, i) for i in range(2))
        offset = builder.add(builder.mul(row, stride), column)
        if CHECKED:
            _refuse_unless(context, builder, builder.icmp_unsigned("<", column, stride))
    else:
        view, offset = builder.extract_value(view, 0), builder.mul(index, builder.extract_value(view, 1))
    return moved_to(builder, view, builder.gep(start_of(builder, view), [offset], inbounds=not CHECKED))


@lower_builtin(operator.getitem, VectorType, types.Any)
@lower_builtin(operator.getitem, MatrixType, types.Any)
def _get_item(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
    item = _from_item(context, builder, call, arguments)
    return item if isinstance(call.return_type, VectorType) else builder.load(_checked(context, builder, item), align=8)


@lower_builtin(operator.setitem, VectorType, types.Any, types.Any)
@lower_builtin(operator.setitem, MatrixType, types.Any, types.Any)
def _set_item(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
    builder.store(arguments[2], _checked(context, builder, _from_item(context, builder, call, arguments)), align=8)
    return context.get_dummy_value()


def make_matrix(context: Any, builder: Any, view: MatrixType, start: Any, stride: Any) -> Any:
    empty = ir.Constant(context.get_value_type(view), ir.Undefined)
    return builder.insert_value(builder.insert_value(empty, start, 0), stride, 1)


@intrinsic
def bare(typing_context: Any, array: Any) -> Any:
    """The bare view of a C-contiguous array of one or two dimensions."""
    view = (VectorType if array.ndim == 1 else MatrixType)(array.dtype)

    def generate(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        fields = context.make_array(array)(context, builder, arguments[0])
        start = make_vector(builder, fields.data, lambda: fields.nitems)
        if array.ndim == 1:
            return start
        return make_matrix(context, builder, view, start, builder.extract_value(fields.shape, 1))

    return view(array), generate

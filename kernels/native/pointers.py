"""Bare views for kernels: an address, and for a matrix a row length.

A numba array is seven words with a reference count, and a few dozen of them cost more to pass than a sample costs to
learn. These views index like NumPy's (`v[i]`, `v[i:]`, `m[i]`, `m[i, j]`), with no negative indices and no checks.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model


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
        super().__init__(manager, view, manager.lookup(view.dtype).get_value_type().as_pointer())


@register_model(MatrixType)
class _MatrixModel(models.StructModel):
    def __init__(self, manager: Any, view: MatrixType) -> None:
        super().__init__(manager, view, [("start", VectorType(view.dtype)), ("stride", types.int64)])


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


def _address(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
    (view_type, index_type), (view, index) = call.args[:2], arguments[:2]
    if isinstance(view_type, VectorType):
        offset = builder.extract_value(index, 0) if isinstance(index_type, types.SliceType) else index
        return builder.gep(view, [offset], inbounds=True)
    start, stride = (builder.extract_value(view, i) for i in range(2))
    if isinstance(index_type, types.BaseTuple):
        row, column = (builder.extract_value(index, i) for i in range(2))
        return builder.gep(start, [builder.add(builder.mul(row, stride), column)], inbounds=True)
    return builder.gep(start, [builder.mul(index, stride)], inbounds=True)


@lower_builtin(operator.getitem, VectorType, types.Any)
@lower_builtin(operator.getitem, MatrixType, types.Any)
def _get_item(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
    address = _address(context, builder, call, arguments)
    return address if isinstance(call.return_type, VectorType) else builder.load(address, align=8)


@lower_builtin(operator.setitem, VectorType, types.Any, types.Any)
@lower_builtin(operator.setitem, MatrixType, types.Any, types.Any)
def _set_item(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
    builder.store(arguments[2], _address(context, builder, call, arguments), align=8)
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
        if array.ndim == 1:
            return fields.data
        return make_matrix(context, builder, view, fields.data, builder.extract_value(fields.shape, 1))

    return view(array), generate

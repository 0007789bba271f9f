"""Named fields over one float64 buffer, which read the same in Python and in kernels.

    class Adam(Block):
        alpha: float = setting()          # follows from the spec, and no kernel changes it
        mean: Vector = stored("d")        # goes into snapshots
        gradient: Vector = scratch("d")   # means nothing between samples

Scalars sit at fixed places at the head of the buffer. Arrays follow, where the integer layout says, and their rows are
padded to whole groups of four. In Python an array field is a NumPy view without the padding.
"""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_getattr_generic, lower_setattr_generic, models, register_model

from thetahat.kernels.native.pointers import MatrixType, VectorType, make_matrix, make_vector

Vector: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Matrix: TypeAlias = Vector
Indices: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
Table: TypeAlias = Indices

_SCALAR_TYPES = {float: types.float64, int: types.int64, bool: types.boolean}
_OFFSET, _STRIDE, _ROWS, _COLUMNS = range(4)


class Field:
    """One named scalar or array. A dimension is a number, or a name that `Root.allocate` is given a size for."""

    place: int

    def __init__(self, dimensions: tuple[str | int, ...], stored: bool = False, constant: bool = False) -> None:
        self.dimensions, self.stored, self.constant = dimensions, stored, constant

    def __set_name__(self, owner: type, name: str) -> None:
        self.kind = owner.__annotations__[name]
        self.whole = self.kind in (int, bool, Indices)

    def view(self, block: "Block") -> np.ndarray:
        buffer = block.integers if self.whole else block.buffer
        if not self.dimensions:
            return buffer[self.place : self.place + 1]
        offset, stride, rows, columns = block.layout[self.place].tolist()
        if len(self.dimensions) == 1:
            return buffer[offset : offset + columns]
        return buffer[offset : offset + rows * stride].reshape(rows, stride)[:, :columns]

    def __get__(self, block: "Block", owner: type) -> Any:
        if self.dimensions:
            return self.view(block)
        return self.kind((block.integers if self.whole else block.buffer)[self.place])

    def __set__(self, block: "Block", value: Any) -> None:
        self.view(block)[...] = value


class Part:
    """A block within a block. Each block class has one place in the whole state."""

    def __init__(self, kind: type["Block"], writer: str | Mapping[str, str]) -> None:
        self.kind, self.writers = kind, dict.fromkeys(kind.fields, writer) if isinstance(writer, str) else writer

    def __get__(self, block: "Block", owner: type) -> "Block":
        return self.kind(block.buffer, block.integers, block.layout)


def stored(*dimensions: str | int) -> Any:
    return Field(dimensions, stored=True)


def setting(*dimensions: str | int) -> Any:
    return Field(dimensions, constant=True)


def scratch(*dimensions: str | int) -> Any:
    return Field(dimensions)


def part(kind: type["Block"], writer: str | Mapping[str, str]) -> Any:
    return Part(kind, writer)


class Block:
    __slots__ = ("buffer", "integers", "layout")
    fields: ClassVar[dict[str, Field]]

    def __init__(self, buffer: np.ndarray, integers: np.ndarray, layout: np.ndarray) -> None:
        self.buffer, self.integers, self.layout = buffer, integers, layout

    def __init_subclass__(cls) -> None:
        cls.fields = dict(cls._walk())

    @classmethod
    def _walk(cls) -> Iterator[tuple[str, Field]]:
        for name, member in vars(cls).items():
            if isinstance(member, Field):
                yield name, member
            elif isinstance(member, Part):
                yield from ((f"{name}.{inner}", field) for inner, field in member.kind.fields.items())


class BlockType(types.Type):
    def __init__(self, kind: type[Block]) -> None:
        self.kind = kind
        super().__init__(f"Block({kind.__module__}.{kind.__name__})")


@register_model(BlockType)
class _BlockModel(models.StructModel):
    def __init__(self, manager: Any, block: BlockType) -> None:
        super().__init__(
            manager, block, [("buffer", types.CPointer(types.float64)), ("layout", types.CPointer(types.int64))]
        )


def _member_type(block: BlockType, name: str) -> Any:
    member = vars(block.kind).get(name)
    if isinstance(member, Part):
        return BlockType(member.kind)
    if isinstance(member, Field):
        if not member.dimensions:
            return _SCALAR_TYPES[member.kind]
        return (VectorType, MatrixType)[len(member.dimensions) - 1](types.int64 if member.whole else types.float64)
    return None


@infer_getattr
class _Attributes(AttributeTemplate):
    key = BlockType

    def generic_resolve(self, block: BlockType, name: str) -> Any:
        return _member_type(block, name)


def _start(builder: Any, block: Any, field: Field) -> Any:
    offset = _from_layout(builder, block, field, _OFFSET) if field.dimensions else ir.IntType(64)(field.place)
    address = builder.gep(builder.extract_value(block, 0), [offset], inbounds=True)
    return builder.bitcast(address, ir.IntType(64).as_pointer()) if field.whole else address


def _from_layout(builder: Any, block: Any, field: Field, column: int) -> Any:
    return _load_once(builder, builder.gep(builder.extract_value(block, 1), [ir.IntType(64)(4 * field.place + column)]))


def _extent(builder: Any, block: Any, field: Field) -> Any:
    """With the spare group that follows each array, unless its whole block is left out."""
    following = builder.gep(builder.extract_value(block, 1), [ir.IntType(64)(4 * field.place + 4 + _OFFSET)])
    return builder.sub(builder.load(following), _from_layout(builder, block, field, _OFFSET))


def _load_once(builder: Any, address: Any) -> Any:
    """LLVM may keep such a value in a register, and remember what a branch has found out about it."""
    value = builder.load(address)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@lower_getattr_generic(BlockType)
def _get_field(context: Any, builder: Any, kind: BlockType, block: Any, name: str) -> Any:
    field = vars(kind.kind)[name]
    if isinstance(field, Part):
        return block
    start = _start(builder, block, field)
    if not field.dimensions:
        value = _load_once(builder, start) if field.constant else builder.load(start)
        return context.cast(builder, value, _held_as(field), _member_type(kind, name))
    start = make_vector(builder, start, lambda: _extent(builder, block, field))
    if len(field.dimensions) == 1:
        return start
    return make_matrix(context, builder, _member_type(kind, name), start, _from_layout(builder, block, field, _STRIDE))


@lower_setattr_generic(BlockType)
def _set_field(context: Any, builder: Any, call: Any, arguments: Any, name: str) -> None:
    field = vars(call.args[0].kind)[name]
    if field.constant:
        raise TypeError(f"{name} is a setting, which a kernel must not change")
    value = context.cast(builder, arguments[1], call.args[1], _held_as(field))
    builder.store(value, _start(builder, arguments[0], field))


def _held_as(field: Field) -> Any:
    return types.int64 if field.whole else types.float64


def copy_symmetric(source: Matrix, target: Matrix, pairs: Table) -> None:
    """From a matrix of which only the lower triangle counts. `pairs` has a row of places in `target`, then `source`."""
    here, there = pairs[:, (pairs[0] < target.shape[1]) & (pairs[1] < source.shape[1])]
    target[np.ix_(here, here)] = source[np.maximum.outer(there, there), np.minimum.outer(there, there)]

"""The outermost block, which owns the buffer: how it is laid out, copied, stored, and handed to a kernel."""

from collections.abc import Collection, Hashable, Mapping
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self, cast

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from thetahat.kernels.native.blocks import Block, BlockType
from thetahat.kernels.native.lanes import LANES, padded

_CACHE_LINE = 64


def _address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


class Plan:
    """What all states of one shape share. With thousands of them in turn, it is then read from the cache."""

    def __init__(self, kind: type["Root"], sizes: Mapping[str, int], parts: Collection[str]) -> None:
        self.kind, self.length, layout = kind, padded(kind.scalars), []
        for name, field in kind.fields.items():
            if field.dimensions:
                used = "." not in name or name.partition(".")[0] in parts
                shape = [(sizes[size] if isinstance(size, str) else size) if used else 0 for size in field.dimensions]
                rows, columns = [1, *shape][-2:]
                layout.append((self.length, padded(columns), rows, columns))
                # A group that starts within an array may reach past its end, and must find zeros there.
                self.length += rows * padded(columns) + LANES * used
        # The last row marks the end.
        self.layout = np.array([*layout, (self.length, 0, 0, 0)], dtype=np.int64)
        self.layout_address = _address_of(self.layout)

    @cached_property
    def stored(self) -> list[tuple[str, bool, slice, tuple[int, int] | None, int]]:
        """For each stored field: name, whether it is whole numbers, span, a matrix's padded shape, and columns."""
        found = []
        for name, field in self.kind.fields.items():
            start, stride, rows, columns = (
                self.layout[field.place].tolist() if field.dimensions else (field.place, 1, 1, 1)
            )
            if field.stored and rows * columns:
                shape = (rows, stride) if len(field.dimensions) == 2 else None
                found.append(
                    (name, field.whole, slice(start, start + (rows * stride if shape else columns)), shape, columns)
                )
        return found


@lru_cache(maxsize=256)
def _plan(kind: type["Root"], sizes: tuple[tuple[str, int], ...], parts: frozenset[str]) -> Plan:
    return Plan(kind, dict(sizes), parts)


class Root(Block):
    """`handle` is what an entry takes: a row of the buffer's address and the layout's.

    It is valid for as long as the block is referred to.
    """

    __slots__ = ("handle", "plan")
    scalars: ClassVar[int]

    def __init__(self, plan: Plan) -> None:
        spare = np.zeros(plan.length + _CACHE_LINE // 8)
        address = _address_of(spare)
        start = -address % _CACHE_LINE // 8
        buffer = spare[start : start + plan.length]
        super().__init__(buffer, buffer.view(np.int64), plan.layout)
        self.plan, self.handle = plan, np.array([(address + 8 * start, plan.layout_address)], np.int64)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        counts = {True: 0, False: 0}
        for field in cls.fields.values():
            field.place = counts[bool(field.dimensions)]
            counts[bool(field.dimensions)] += 1
        cls.scalars = counts[False]

    @classmethod
    def allocate(cls, sizes: Mapping[str, int], parts: Collection[str], most_bytes: int) -> Self:
        """A zeroed state in which only the named parts have room for their arrays."""
        plan = _plan(cast(Hashable, cls), tuple(sizes.items()), frozenset(parts))
        if 8 * plan.length > most_bytes:
            raise ValueError(f"this model needs {plan.length >> 17} MiB of memory; the limit is {most_bytes >> 20} MiB")
        return cls(plan)

    def copy(self) -> Self:
        twin = type(self)(self.plan)
        twin.buffer[:] = self.buffer
        return twin

    def __reduce__(self) -> Any:
        raise TypeError("a state holds addresses, so only `copy` can duplicate it")

    def stored_views(self) -> dict[str, np.ndarray]:
        """Those that are not empty."""
        buffers = self.buffer, self.integers
        return {
            name: buffers[whole][span] if shape is None else buffers[whole][span].reshape(shape)[:, :columns]
            for name, whole, span, shape, columns in self.plan.stored
        }


def opener(kind: type[Root]) -> Any:
    """The function with which an entry turns a handle's two addresses into a `kind`."""

    @intrinsic
    def open_block(typing_context: Any, buffer: Any, layout: Any) -> Any:
        def generate(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
            block = ir.Constant(context.get_value_type(call.return_type), ir.Undefined)
            for i, address in enumerate(arguments):
                block = builder.insert_value(block, builder.inttoptr(address, block.type.elements[i]), i)
            return block

        return BlockType(kind)(buffer, layout), generate

    return open_block

"""Arithmetic on padded vectors. Lengths are counted in groups of four."""

from thetahat.kernels.native.blocks import Matrix, Vector
from thetahat.kernels.native.jit import inline
from thetahat.kernels.native.lanes import broadcast, lanes, total


@inline
def dot(left: Vector, right: Vector, groups: int) -> float:
    a, b = lanes(left), lanes(right)
    # Two sums, since each addition has to wait for the one before.
    even = odd = broadcast(0.0)
    for pair in range(groups >> 1):
        even += a[2 * pair] * b[2 * pair]
        odd += a[2 * pair + 1] * b[2 * pair + 1]
    if groups & 1:
        even += a[groups - 1] * b[groups - 1]
    return total(even + odd)


@inline
def add_scaled(target: Vector, factor: float, source: Vector, groups: int) -> None:
    a, b = lanes(target), lanes(source)
    for g in range(groups):
        a[g] += factor * b[g]


@inline
def rescale(target: Vector, factor: float, source: Vector, groups: int) -> None:
    a, b = lanes(target), lanes(source)
    for g in range(groups):
        a[g] = factor * b[g]


@inline
def copy(target: Vector, source: Vector, groups: int) -> None:
    # Adding zero keeps LLVM from turning a short loop into a call of memmove.
    a, b = lanes(target), lanes(source)
    for g in range(groups):
        a[g] = b[g] + 0.0


@inline
def clear(target: Vector, groups: int) -> None:
    a = lanes(target)
    for g in range(groups):
        a[g] = broadcast(0.0)


@inline
def multiply(target: Vector, row: Vector, matrix: Matrix, length: int, groups: int) -> None:
    """target = row · matrix, at no cost for the row's zeros."""
    rescale(target, row[0], matrix[0], groups)
    for i in range(1, length):
        if row[i] != 0.0:
            add_scaled(target, row[i], matrix[i], groups)

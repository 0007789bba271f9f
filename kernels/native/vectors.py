"""Arithmetic on padded vectors. Lengths are counted in groups of four."""

from thetahat.kernels.native.blocks import Matrix, Vector
from thetahat.kernels.native.jit import inline
from thetahat.kernels.native.lanes import LANES, broadcast, lanes, total, where_less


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


@inline
def flush_tiny(target: Vector, groups: int) -> None:
    """Values that decay for long become subnormal, which many processors compute slowly."""
    a = lanes(target)
    for g in range(groups):
        a[g] = where_less(a[g] * a[g], 1e-300, 0.0, a[g])


@inline
def add_outer(matrix: Matrix, factor: float, vector: Vector, groups: int) -> None:
    """matrix += factor · v vᵀ, in the 4×4 tiles on and below the diagonal."""
    along = lanes(vector)
    for band in range(groups):
        i = LANES * band
        row0, row1 = lanes(matrix[i]), lanes(matrix[i + 1])
        row2, row3 = lanes(matrix[i + 2]), lanes(matrix[i + 3])
        v0, v1, v2, v3 = vector[i], vector[i + 1], vector[i + 2], vector[i + 3]
        for g in range(band + 1):
            column = factor * along[g]
            row0[g] += v0 * column
            row1[g] += v1 * column
            row2[g] += v2 * column
            row3[g] += v3 * column

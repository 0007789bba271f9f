"""What kernels are written with: numba's flags and cache, bare views of the state buffer, and SIMD arithmetic."""

from thetahat.kernels.native.blocks import Block, Indices, Matrix, Table, Vector, part, scratch, setting, stored
from thetahat.kernels.native.jit import entry, in_python, inline, kernel, rare
from thetahat.kernels.native.lanes import LANES, broadcast, lanes, padded, total
from thetahat.kernels.native.vectors import add_scaled, clear, copy, dot, multiply, rescale

__all__ = [
    "LANES",
    "Block",
    "Indices",
    "Matrix",
    "Table",
    "Vector",
    "add_scaled",
    "broadcast",
    "clear",
    "copy",
    "dot",
    "entry",
    "in_python",
    "inline",
    "kernel",
    "lanes",
    "multiply",
    "padded",
    "part",
    "rare",
    "rescale",
    "scratch",
    "setting",
    "stored",
    "total",
]

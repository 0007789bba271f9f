"""An estimator's saved state as a store holds it: without its blocks of zeros.

A young estimator is mostly its empty archive. A general compressor would take ten times as long as saving does.
"""

import struct

import numpy as np

from thetahat import kernels

_HEAD, _MAGIC = struct.Struct("<8sI"), b"packed\0\0"  # and the length; then a bit for each block, and the blocks kept
_BLOCK_BYTES = 256
_MOST_BYTES = 1 << 20  # copying a longer one would hold the GIL


def pack(estimator: "kernels.Estimator") -> bytes:
    state = estimator.to_bytes()
    if len(state) > _MOST_BYTES:
        return state
    count = len(state) // _BLOCK_BYTES
    blocks = np.frombuffer(state, "<u8", count * _BLOCK_BYTES // 8).reshape(count, -1)
    kept = np.bitwise_or.reduce(blocks, axis=1) != 0
    parts = np.packbits(kept).data, blocks.compress(kept, axis=0).data, state[count * _BLOCK_BYTES :]
    return b"".join((_HEAD.pack(_MAGIC, len(state)), *parts))


def unpack(data: bytes | memoryview) -> "kernels.Estimator":
    """Also takes what `to_bytes` gave. Raises ValueError if it is damaged."""
    if len(data) >= _HEAD.size and data[: len(_MAGIC)] == _MAGIC:
        count, rest = divmod(min(_HEAD.unpack_from(data)[1], _MOST_BYTES), _BLOCK_BYTES)
        marks, body = np.split(np.frombuffer(data, np.uint8, offset=_HEAD.size), [-(-count // 8)])
        kept = np.append(np.unpackbits(marks, count=count).view(bool), True)
        if len(body) != _BLOCK_BYTES * (np.count_nonzero(kept) - 1) + rest:
            raise ValueError("the saved estimator is damaged or cut short")
        blocks = np.zeros((count + 1, _BLOCK_BYTES), np.uint8)
        blocks[kept] = np.append(body, np.zeros(_BLOCK_BYTES - rest, np.uint8)).reshape(-1, _BLOCK_BYTES)
        data = blocks.ravel()[: count * _BLOCK_BYTES + rest].data
    return kernels.Estimator.from_bytes(data)

import asyncio
import json

import numpy as np
import pytest

from thetahat.service.background import by_turns
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.long_blocks import read_in_slices
from thetahat.service.protocol.messages import Samples, decode
from thetahat.service.protocol.rows import Layout

COLUMN = [None, *np.random.default_rng(0).standard_normal(8000).tolist()]
ROWS, FLAGS = [[value, 1] for value in COLUMN], [k % 3 > 0 for k in range(len(COLUMN))]
BLOCK = {"u": ROWS, "y": [row[:1] for row in ROWS], "seq": 4}
BY_NAME = {"u": {"a": COLUMN, "b": [1] * len(COLUMN)}, "y": {"c": COLUMN}}


def outcome(read, text):
    try:
        message = read(text)
        rows = Layout(["a", "b"], ["c"]).rows(message.u, message.y, message.t, message.learn, [0, 0])
    except ServiceError as error:
        return error.code, str(error)
    return rows.tobytes(), message.seq, message.cursor


def in_slices(text):
    return asyncio.run(by_turns(read_in_slices(text)))


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "message",
    [
        BLOCK,
        BY_NAME,
        BLOCK | {"t": COLUMN, "learn": FLAGS, "cursor": {"u": [[1]], "file": 'a "b\\'}},
        BLOCK | {"cursor": {"u": ROWS}},
        BLOCK | {"cursor": ['"', json.dumps(COLUMN)]},
        BLOCK | {"t": ROWS},
        BLOCK | {"t": {"a": COLUMN}},
        BLOCK | {"learn": COLUMN},
        BLOCK | {"u": [*ROWS, [1]]},
        BLOCK | {"u": [*ROWS, ["x", 1]]},
        BLOCK | {"u": COLUMN},
        BLOCK | {"y": "text"},
        BLOCK | {"extra": COLUMN},
        BY_NAME | {"y": {"c": ROWS}},
        BY_NAME | {"y": {"c": [float("nan"), *COLUMN[1:]]}},
        [BLOCK],
    ],
)
def test_a_block_read_in_slices_is_the_block_read_at_once(message, indent):
    text = json.dumps(message, indent=indent).encode()
    assert outcome(in_slices, text) == outcome(lambda whole: decode(whole, Samples), text)


def test_each_long_list_is_read_in_slices():
    message = in_slices(json.dumps(BY_NAME | {"y": BLOCK["y"], "t": COLUMN, "learn": FLAGS}).encode())
    assert all(isinstance(values, np.ndarray) for values in (message.u["a"], message.y, message.t, message.learn))

import asyncio
import json

import numpy as np
import pytest

from tests.service import heavy
from tests.service.support import as_json, binary_frame
from thetahat.kernels import Estimator
from thetahat.service.background import at_once, by_turns
from thetahat.service.errors import ServiceError
from thetahat.service.protocol import fleet, long_texts
from thetahat.service.protocol.long_texts import read_in_slices
from thetahat.service.protocol.messages import Samples, decode, encode_cursor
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


def test_a_long_text_with_failed_readings_and_odd_names_is_read_in_slices():
    name, column = 'a "}],\\', [float("nan"), float("inf"), *COLUMN[1:]] * 20
    message = in_slices(json.dumps({"u": {name: column, "b": 1}, "cursor": {"\\": "]"}}).encode())
    assert np.array_equal(message.u[name], column, equal_nan=True)
    assert (message.u["b"], message.cursor) == (1, {"\\": "]"})


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text[:-1],
        lambda text: text + "}",
        lambda text: "," + text,
        lambda text: text.replace("]]", "]}", 1),
        lambda text: text.replace("]]", "],]", 1),
        lambda text: text.replace('"seq"', ',"seq"'),
        lambda text: text.replace('"y":', '"y"'),
        lambda text: text.replace('"y"', '"y'),
    ],
)
def test_a_long_text_that_is_not_json_is_refused(spoil, monkeypatch):
    monkeypatch.setattr(long_texts, "EXPLAINED_BYTES", 0)
    with pytest.raises(ServiceError):
        in_slices(spoil(json.dumps(BLOCK)).encode())


def parts_of(binary, payloads):
    found = []
    for batch in (batch for payload in payloads for batch in at_once(fleet.read_batches(binary, payload, 256))):
        found += [(name, "open") for name in batch.open]
        for name, part in zip(batch.sessions, batch.parts, strict=True):
            if binary:
                rows = batch.rows[part.first : part.first + part.count]
            else:
                rows = Layout(["a", "b"], ["c"]).rows(part.u, part.y, part.t, part.learn, [0, 0])
            found.append((name, part.seq, encode_cursor(part.cursor), rows.tobytes()))
    return sorted(found, key=lambda part: part[0])


@pytest.mark.parametrize("binary", [False, True])
def test_a_long_fleet_message_is_the_same_read_at_once_in_slices_or_split_among_shards(binary, monkeypatch):
    names = [f"car-{k % 700}" for k in range(9000)]
    cursors = [[None, k, {"file": 'a"],', "at": [k]}][k % 3] for k in range(len(names))]
    if binary:
        header = {"sessions": names, "rows": [2] * 9000, "seq": list(range(9000)), "cursors": cursors}
        payload = binary_frame(header, np.arange(9000 * 6))
    else:
        parts = [{"session": name, "u": [k, 1], "y": [2], "cursor": cursors[k]} for k, name in enumerate(names)]
        parts[5000:5002] = [BLOCK | {"session": "car-1"}, {"session": "car-2", "u": {"a": [None, 1]}}]
        payload = json.dumps({"open": names, "samples": parts}).encode()
    assert len(payload) > fleet.LONG_BYTES
    sliced = parts_of(binary, [payload])
    split = at_once(fleet.split_message(binary, payload, lambda name: int(name[-1]) % 3))
    monkeypatch.setattr(fleet, "LONG_BYTES", len(payload))
    assert sliced == parts_of(binary, [payload]) == parts_of(binary, [message for _, message in split])
    assert len(sliced) == (9000 if binary else 18_000)


def test_a_report_written_in_slices_is_the_report():
    estimator = Estimator(heavy.wide_spec(100, 1))
    estimator.update(*heavy.wide_samples(50, 100, 1))
    for report in (estimator.estimate(), estimator.diagnostics(), estimator.export()):
        assert json.loads(long_texts.write_in_slices(report)) == as_json(report)

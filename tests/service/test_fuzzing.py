import json

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.service.support import SPEC, Socket, binary_frame, drive, open_stream

SEEDED = {"derandomize": True, "deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]


def state_of(client, session):
    described = client.session(session)
    return client.export(session), [described[key] for key in ("epoch", "next_seq", "cursor", "paused")]


def test_schemathesis_finds_no_500_and_no_refusal_that_changed_anything(url, client):
    schema = schemathesis.openapi.from_url(f"{url}/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 20
    statuses = set()

    def prepare():
        if client.create("fuzzed", SPEC)["next_seq"] == 0:
            client.post_samples("fuzzed", *drive(100))
        return state_of(client, "fuzzed")

    for operation in operations:
        modes = st.one_of([operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode])

        # Each log file that is posted starts a process.
        examples = 3 if operation.path.endswith(("/log", "/logs")) else 25 if operation.body else 6

        @settings(max_examples=examples, phases=[Phase.generate], **SEEDED)
        @given(modes, st.integers(0, 3))
        def attempt(case, aim):
            if aim < 3 and "id" in (case.path_parameters or {}):
                case.path_parameters["id"] = "fuzzed"
            before = prepare()
            response = case.call(timeout=60)
            case.validate_response(response, checks=CHECKS)
            statuses.add(response.status_code)
            if response.status_code >= 400:
                assert state_of(client, "fuzzed") == before

        attempt()
    assert statuses >= {200, 204, 404, 422}


numbers = st.none() | st.floats() | st.integers(-2, 2) | st.integers()
junk = st.recursive(
    numbers | st.booleans() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["pedal", "speed", ""]), inner),
    max_leaves=6,
)
fields = st.dictionaries(
    st.sampled_from(["u", "y", "t", "seq", "learn", "cursor", "rows", "cursors", "x"]), junk, max_size=2
)


@st.composite
def frames_for(draw, kind):
    """A good message, with fields changed and perhaps its bytes too."""
    binary = draw(st.booleans())
    if binary:
        header = ({"sessions": ["decoded"]} if kind == "fleet" else {}) | draw(fields)
        frame = binary_frame(header, draw(st.lists(st.floats(), min_size=3, max_size=3) | st.lists(st.floats())))
    else:
        message = {"u": [1, 2], "y": [3]} | draw(fields)
        frame = json.dumps({"samples": [message | {"session": "decoded"}]} if kind == "fleet" else message).encode()
    if draw(st.integers(0, 3)) == 3:
        at = draw(st.integers(0, len(frame)))
        frame = frame[:at] + draw(st.binary(max_size=3)) + frame[at + draw(st.sampled_from([0, 1, 999])) :]
    return binary, frame


@pytest.mark.parametrize("kind", ["stream", "fleet"])
def test_any_frame_is_answered_and_a_refused_one_changes_nothing(url, client, kind):
    client.create("decoded", SPEC)
    outcomes = set()
    with open_stream(url, "decoded", "?estimate_every=0") if kind == "stream" else Socket(url, "/v1/fleet") as socket:

        @settings(max_examples=300, phases=[Phase.generate], **SEEDED)
        @given(frames_for(kind))
        def attempt(frame):
            before = state_of(client, "decoded")
            socket.raw.send(frame[1], text=not frame[0])
            socket.send('{"the end": 0}')
            heard = []
            while "the end" not in (message := socket.next()).get("message", ""):
                heard.append(message)
            kinds = {message["type"] for message in heard}
            outcomes.update(kinds)
            assert kinds
            assert "unavailable" not in [message.get("code") for message in heard]
            assert (state_of(client, "decoded") == before) == ("predictions" not in kinds)

        attempt()
    assert outcomes == {"predictions", "error", "ack"}

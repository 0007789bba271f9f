"""A feed, an unreliable wire and an unreliable server, against a bare estimator."""

import asyncio
import json

import msgspec
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.service.stores.memory import MemoryStore
from tests.service.support import SPEC, as_json, drive
from thetahat.kernels import Estimator
from thetahat.service.node import Node
from thetahat.service.protocol import frames
from thetahat.service.protocol.messages import Hello, encode
from thetahat.service.protocol.outbox import Outbox
from thetahat.service.sessions.stored import SNAPSHOTS
from thetahat.service.settings import Settings
from thetahat.service.shards import fleet
from thetahat.service.shards.ports import Opening

U, Y = drive(50_000)
CAR = "car"


@pytest.fixture(autouse=True)
def park_even_a_lone_session(monkeypatch):
    monkeypatch.setattr(fleet, "FEWEST_TOGETHER", 1)


class Wire:
    unsent = 0

    def __init__(self):
        self.heard, self.closed = [], None

    def send(self, payload, binary=False):
        self.heard.append(frames.unpack(payload, dict)[0] if binary else json.loads(payload))

    def close(self, code):
        self.closed = code

    def pause(self):
        pass

    resume = pause


def copy_of(estimator):
    return Estimator.from_bytes(estimator.to_bytes())


class Protocol(RuleBasedStateMachine):
    """Sample k is always row k of U and Y, so the oracle needs to know only where the commands fell."""

    def __init__(self):
        super().__init__()
        self.runner = asyncio.Runner()
        self.run = self.runner.run
        self.store = MemoryStore(shards=2)
        self.oracle, self.paused, self.saved = Estimator(SPEC), False, {}
        self.writers, self.promised, self.outbox = 0, 0, None

    @initialize(kind=st.sampled_from(["stream", "fleet"]), slow=st.booleans())
    def begin(self, kind, slow):
        self.kind, self.slow = kind, slow
        self.start_node()
        self.call("create", spec=encode(SPEC))
        self.connect(resume=False)

    def start_node(self):
        self.node = Node(self.store.again(), Settings(snapshot_seconds=1000))
        self.run(self.node.start())
        self.shard = self.node.local[self.node.index_of(CAR)]

    def call(self, operation, **arguments):
        answer = self.run(self.node.call(operation, CAR, **arguments))
        return json.loads(answer) if isinstance(answer, bytes) else answer

    def tell(self, *sent):
        async def receive():
            if self.slow and CAR in self.shard.catalog.loaded:
                self.shard.catalog.loaded[CAR].cost.seconds = 0.01  # sends samples by way of a thread, and in parts
            self.inlet.receive(sent)

        self.run(receive())

    def connect(self, resume):
        self.writers += not resume
        self.wire = wire = Wire()

        async def greeted():
            opening = Opening(kind=self.kind, session=CAR, writer=str(self.writers), resume=resume, every=0)
            self.inlet = self.node.open(opening, wire)
            if self.kind == "fleet":
                self.inlet.receive([(False, encode({"resume" if resume else "open": [CAR]}))])
            while not wire.heard:
                await asyncio.sleep(0.0005)
            return wire.heard.pop(0)

        message = self.run(greeted())
        hello = msgspec.convert(message["sessions"][CAR] if self.kind == "fleet" else message, Hello)
        assert hello.next_seq == hello.acked >= self.promised
        assert hello.cursor_seq == (hello.cursor or 0)
        if resume:
            self.outbox.resume(hello)
            self.outbox.acknowledge(hello.acked)
        else:
            self.outbox = Outbox(CAR, hello)
        self.last_frame = None

    def frame_of(self, block):
        cursor = json.loads(block.cursor or "null")
        if self.kind == "stream":
            return True, frames.pack({"seq": block.seq, "cursor": cursor, "t": True, "learn": True}, block.rows)
        header = {"sessions": [CAR], "seq": [block.seq], "rows": [block.end - block.seq], "cursors": [cursor]}
        return True, frames.pack(header | {"t": True, "learn": True}, block.rows)

    def listen(self):
        for message in self.wire.heard:
            assert message["type"] != "error" or message["code"] in ("bad_seq", "unavailable")
            acked = message.get("acked", 0)
            acked = acked[CAR] if isinstance(acked, dict) else acked[0] if isinstance(acked, list) else acked
            self.promised = max(self.promised, acked)
            self.outbox.acknowledge(acked)
        self.wire.heard.clear()

    def oracle_at(self, samples):
        oracle = copy_of(self.oracle)
        if samples > oracle.samples:
            oracle.update(U[oracle.samples : samples], Y[oracle.samples : samples], learn=not self.paused)
        return oracle

    @rule(count=st.sampled_from([1, 1, 1, 2, 7, 300]), bookmark=st.booleans(), fate=st.sampled_from("sssssdlk"))
    def feed(self, count, bookmark, fate):
        """The next block is sent, duplicated, lost, or kept for later."""
        start, end = self.outbox.next_seq, self.outbox.next_seq + count
        self.outbox.put(U[start:end], Y[start:end], None, True, end if bookmark else None)
        while fate != "k" and (block := self.outbox.take()):
            if fate != "l":
                earlier, self.last_frame = self.last_frame, self.frame_of(block)
                self.tell(self.last_frame, *([self.last_frame, earlier or self.last_frame] if fate == "d" else []))

    @rule(seconds=st.sampled_from([0, 0.002, 0.012]))
    def wait(self, seconds):
        self.run(asyncio.sleep(seconds))
        self.listen()

    def hang_up(self):
        async def close():
            self.inlet.close()

        self.run(close())

    @rule(noticed=st.booleans())
    def reconnect(self, noticed):
        if noticed:
            self.hang_up()
        self.connect(resume=True)

    @rule(kind=st.sampled_from(["stream", "fleet"]))
    def take_over(self, kind):
        self.kind, old, old_inlet, stale = kind, self.wire, self.inlet, self.last_frame
        self.connect(resume=False)
        assert "taken_over" in [message.get("code") for message in old.heard]
        if stale:
            self.inlet, new_inlet = old_inlet, self.inlet
            self.tell(stale)
            self.inlet = new_inlet

    def settle(self):
        """Lets the server read what it was sent, and returns how many samples it has accepted."""

        async def read():
            while any(getattr(feed, "waiting", None) for feed in self.shard.conversations) or any(
                session.incoming for session in self.shard.catalog.loaded.values()
            ):
                await asyncio.sleep(0.001)

        self.run(read())
        return self.call("describe")["next_seq"]

    @rule(verb=st.sampled_from(["reset", "pause", "resume", "checkpoint", "rollback"]), pick=st.integers(0, 9))
    def command(self, verb, pick):
        if verb == "rollback" and not self.saved:
            return
        self.oracle = self.oracle_at(self.settle())
        if verb == "reset":
            self.call("reset", body=b"")
            self.oracle.reset()
        elif verb == "checkpoint":
            self.saved[self.call("checkpoint")["id"]] = copy_of(self.oracle)
        elif verb == "rollback":
            kept = [one["id"] for one in self.call("checkpoints")["checkpoints"] if one["id"] in self.saved]
            if kept:
                self.call("rollback", body=encode({"checkpoint": kept[pick % len(kept)]}))
                self.oracle.adopt(self.saved[kept[pick % len(kept)]])
            else:
                self.run(self.shard.journal.flushed())
        else:
            self.call(verb)
            self.paused = verb == "pause"

    @rule()
    def snapshot(self):
        self.run(self.shard.snapshotter.sweep(share=1.0))

    @rule(how=st.sampled_from(["drain", "crash", "crash", "crash and damage"]), slot=st.sampled_from(SNAPSHOTS))
    def restart(self, how, slot):
        self.listen()
        for shard in self.node.local.values():
            self.run(shard.stop(drain=how == "drain"))
        self.node.local.clear()
        self.run(self.node.stop())
        documents = self.shard.store.documents
        if how == "crash and damage" and all(documents[CAR, name] for name in SNAPSHOTS):
            documents[CAR, slot] = b""
        self.start_node()
        self.connect(resume=True)

    @rule()
    def compare(self):
        expected = self.oracle_at(self.settle())
        assert self.call("export") == as_json(expected.export())

    def teardown(self):
        with self.runner:
            if self.outbox is not None:
                try:
                    self.reconnect(noticed=True)
                    self.feed(1, True, "s")
                    assert self.settle() == self.outbox.next_seq
                    self.compare()
                finally:
                    self.run(self.node.stop())


TestProtocol = Protocol.TestCase
TestProtocol.settings = settings(
    max_examples=60,
    stateful_step_count=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

import asyncio
import random
import secrets
import shutil
import time
from contextlib import ExitStack

import pytest

from tests.nats_servers import NatsServer, three_servers
from tests.service.stores.conformance import StoreConformance
from thetahat.service.settings import Settings
from thetahat.service.stores import nats_documents, nats_log, nats_segments
from thetahat.service.stores.base import Document, StoreError
from thetahat.service.stores.nats import NatsStore
from thetahat.service.stores.nats_log import Taken
from thetahat.service.stores.nats_stream import Stream


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with ExitStack() as stack:
        yield [stack.enter_context(server).url for server in three_servers(tmp_path_factory.mktemp("nats"))]


async def opened(urls, **options):
    store = NatsStore(Settings(nats=urls, **options))
    async with asyncio.timeout(60):
        while True:
            try:
                await store.open()
                return store
            except StoreError:  # the servers are still finding each other
                await asyncio.sleep(0.1)
            except BaseException:
                await store.close()
                raise


async def claim_when_free(store):
    async with asyncio.timeout(30):
        while True:
            try:
                return await store.claim(0)
            except Taken:
                await asyncio.sleep(0.05)


async def state(store, kind):
    name = f"{store._settings.nats_name}_{kind}"
    return await store.connection.ask(lambda js: js.stream_info(name))


class TestNats(StoreConformance):
    @pytest.fixture
    def open_store(self, servers):
        name = secrets.token_hex(4)
        return lambda **options: opened(servers, **{"nats_name": name, "shards": 1, "lease_seconds": 30} | options)

    def test_three_servers_hold_three_replicas(self, lives):
        async def check(_, store):
            for kind in ("tokens", "log_0", "documents_0"):
                assert (await state(store, kind)).config.num_replicas == 3

        lives(check)

    @pytest.mark.parametrize("first", ["append", "save", "remove", "delete", "trim"])
    def test_jetstream_refuses_whatever_a_stale_owner_writes(self, open_store, first):
        async def run():
            old_store, new_store = await open_store(lease_seconds=1), await open_store()
            old = await old_store.claim(0)
            position = await old.append(b"old")
            await old.save([Document("a", "one", b"old")])
            await old.stop_upkeep()  # as if it were frozen
            new = await claim_when_free(new_store)
            assert not old.log.leased
            assert not old.log.lost  # it does not know, so it will really ask
            writes = {
                "append": lambda: old.append(b"stale"),
                "save": lambda: old.save([Document("a", "one", b"stale")]),
                "remove": lambda: old.save([Document("a", "one", None)]),
                "delete": lambda: old.delete("a"),
                "trim": lambda: old.trim(position),
            }
            for write in (writes[first], *writes.values()):
                with pytest.raises(Taken):
                    await write()
            await old_store.close()
            later = await new.append(b"new")
            assert await new.records() == [(position, b"old"), (later, b"new")]
            assert await new.load("a", ["one"]) == [b"old"]
            await new_store.close()

        asyncio.run(run())

    def test_an_idle_owner_keeps_its_lease_and_its_log_stays_short(self, open_store, monkeypatch):
        monkeypatch.setattr(nats_log, "RENEWALS_PER_LEASE", 16)  # so that a busy machine may miss most of them
        monkeypatch.setattr(nats_log, "SEGMENT_MESSAGES", 2)
        monkeypatch.setattr(nats_segments, "SEGMENT_MESSAGES", 2)

        async def run():
            store, rival = await open_store(lease_seconds=4), await open_store()
            shard = await store.claim(0)
            assert await shard.records() == []
            outlasted = time.monotonic() + 4.5
            async with asyncio.timeout(60):
                while (info := (await state(store, "log_0")).state).last_seq < 30 or time.monotonic() < outlasted:
                    with pytest.raises(Taken):
                        await rival.claim(0)
                    await asyncio.sleep(0.2)
            assert info.messages <= 12
            await store.close()
            await rival.close()

        asyncio.run(run())

    def test_a_write_whose_acknowledgement_is_lost_lands_once(self, lives, monkeypatch):
        publish = Stream.publish

        async def twice(self, *message):
            await publish(self, *message)
            monkeypatch.setattr(Stream, "publish", publish)
            return await publish(self, *message)

        async def write(shard, _):
            monkeypatch.setattr(Stream, "publish", twice)
            position = await shard.append(b"once")
            monkeypatch.setattr(Stream, "publish", twice)
            await shard.save([Document("a", "one", b"1"), Document("a", "two", b"2")])
            assert await shard.records() == [(position, b"once")]
            assert await shard.load("a", ["one", "two"]) == [b"1", b"2"]

        lives(write)

    def test_a_large_write_that_stops_half_way_leaves_what_was_there(self, lives, monkeypatch):
        publish, calls = Stream.publish, []

        async def fails_at_the_third(self, *message):
            calls.append(message)
            if len(calls) == 3:
                calls.clear()
                raise StoreError("cut")
            return await publish(self, *message)

        async def write(shard, _):
            await shard.save([Document("a", "one", b"1" * 2_000_000)])
            with monkeypatch.context() as patch:
                patch.setattr(Stream, "publish", fails_at_the_third)
                with pytest.raises(StoreError):
                    await shard.append(b"2" * 2_000_000)
                with pytest.raises(StoreError):
                    await shard.save([Document("a", "one", b"2" * 2_000_000)])
            await shard.append(b"3" * 1_000_000)

        async def read(shard, store):
            assert [record for _, record in await shard.records()] == [b"3" * 1_000_000]
            assert await shard.load("a", ["one"]) == [b"1" * 2_000_000]
            await shard.delete("a")
            await shard.save([Document("b", "one", b"1")] * nats_segments.SEGMENT_MESSAGES)
            await shard._documents.tidy()
            assert (await state(store, "documents_0")).state.bytes < 100_000

        lives(write, read)

    def test_an_idle_session_does_not_hold_back_the_front_of_the_stream(self, lives, monkeypatch):
        monkeypatch.setattr(nats_documents, "SLACK_BYTES", 2000)
        monkeypatch.setattr(nats_segments, "SEGMENT_MESSAGES", 8)

        async def write(shard, store):
            await shard.save([Document("idle", "one", b"kept")])
            await shard.save([Document("busy", "one", b"%d" % k) for k in range(100)])
            async with asyncio.timeout(60):
                while (info := (await state(store, "documents_0")).state).last_seq - info.first_seq >= 30:
                    await asyncio.sleep(0.1)

        async def read(shard, _):
            assert await shard.scan("one") == {"idle": b"kept", "busy": b"99"}

        lives(write, read)

    def test_what_comes_back_from_under_the_floor_means_nothing(self, lives, monkeypatch):
        """As when a killed server has forgotten that it dropped the first segment, but not the second."""
        monkeypatch.setattr(nats_segments, "SEGMENT_MESSAGES", 4)
        under = nats_segments.Segments.under

        async def write(shard, store):
            with monkeypatch.context() as patch:
                patch.setattr(nats_segments.Segments, "under", lambda *both: [one for one in under(*both) if one])
                await shard.save([Document("deleted", "one", b"1"), *[Document("kept", "one", b"old")] * 4])
                await shard.delete("deleted")
                await shard.save([Document("kept", "one", b"new")] * 4)
                await shard._documents.tidy()
                await shard.stop_upkeep()
            assert (await state(store, "documents_0")).state.first_seq == 1

        async def read(shard, store):
            assert await shard.scan("one") == {"kept": b"new"}
            await shard._documents.tidy()
            assert (await state(store, "documents_0")).state.first_seq > 8

        lives(write, read)

    def test_a_piece_that_lands_twice_is_read_once(self, lives, monkeypatch):
        publish, unanswered, body = Stream.publish, set(), random.Random(0).randbytes(1_200_000)

        async def first_answers_are_lost(self, subject, piece, headers, after):
            sequence = await publish(self, subject, piece, headers, after)
            return sequence if not piece or piece in unanswered else unanswered.add(piece)

        async def write(shard, _):
            with monkeypatch.context() as patch:
                patch.setattr(Stream, "publish", first_answers_are_lost)
                await shard.save([Document("a", "one", body)])
            assert len(unanswered) == 3

        async def read(shard, _):
            assert await shard.load("a", ["one"]) == [body]

        lives(write, read)

    def test_the_number_of_shards_is_the_clusters_own(self, open_store):
        async def run():
            await (await open_store(shards=2)).close()
            store = await open_store(shards=None)
            assert store.shards == 2
            await store.close()
            with pytest.raises(ValueError, match="has 2 shards"):
                await open_store(shards=3)

        asyncio.run(run())


def test_the_log_behind_a_trim_survives_the_death_of_all_servers(tmp_path):
    async def run(servers):
        store = await opened([server.url for server in servers], shards=1, lease_seconds=30)
        shard = await store.claim(0)
        written = [(await shard.append(b"%d" % k), b"%d" % k) for k in range(400)]
        await shard.trim(written[299][0])
        assert (await state(store, "log_0")).state.messages < 100 + nats_segments.SEGMENT_MESSAGES
        for server in servers:
            server.kill()
        for server in servers:
            server.start()
        assert await shard.records() == written[300:]
        await store.close()

    with ExitStack() as stack:
        asyncio.run(run([stack.enter_context(server) for server in three_servers(tmp_path)]))


def test_documents_outlive_a_server_that_dies_before_it_has_noted_what_it_deleted(tmp_path):
    """NATS 2.9.10 notes deletions late, and recovers its file 10.blk before 9.blk. In a stream that keeps one message
    a subject, it then holds on to the old message and throws away the new one."""
    names = [f"small-{k}" for k in range(50)]

    async def run(server):
        async def fill_until(block):
            while not list(tmp_path.glob(f"**/thetahat_documents_0/msgs/{block}.blk")):
                await shard.save([Document("ballast", secrets.token_hex(4), bytes(500_000))])

        store = await opened([server.url], shards=1, lease_seconds=30)
        shard = await store.claim(0)
        await fill_until(9)
        await shard.save([Document("a", name, b"old") for name in names])
        await fill_until(10)
        await shard.save([Document("a", name, b"new") for name in names])
        server.kill()
        server.start()
        assert await shard.load("a", names) == [b"new"] * len(names)
        await store.release(0)
        assert await (await store.claim(0)).load("a", names) == [b"new"] * len(names)
        await store.close()

    with NatsServer(tmp_path) as server:
        asyncio.run(run(server))


@pytest.mark.parametrize("kind", ["log_0", "documents_0", "tokens"])
def test_a_stream_that_goes_back_as_after_a_power_cut_is_read_afresh(tmp_path, kind):
    async def run(server):
        async def restart(copy_from, copy_to):
            server.stop()
            shutil.rmtree(copy_to, ignore_errors=True)
            shutil.copytree(copy_from, copy_to)
            server.start()
            await store.connection.ask(lambda js: js.account_info())

        store = await opened([server.url], shards=1, lease_seconds=1)
        shard = await store.claim(0)
        await shard.stop_upkeep()
        writes = {
            "log_0": shard.append,
            "documents_0": lambda body: shard.save([Document("a", "one", body)]),
            "tokens": lambda body: store.tokens.save(body.decode(), body),
        }
        folder = next(tmp_path.glob(f"**/thetahat_{kind}"))
        await writes[kind](b"kept")
        await restart(folder, tmp_path / "earlier")
        await writes[kind](b"lost")
        await store.tokens.scan()
        await restart(tmp_path / "earlier", folder)
        if kind == "tokens":
            await store.tokens.scan()
            await store.tokens.save("kept", None)
            assert "kept" not in await store.tokens.scan()
        else:
            with pytest.raises(StoreError):
                await writes[kind](b"later")
            assert shard.log.lost
            await store.release(0)
            shard = await claim_when_free(store)
            assert [record for _, record in await shard.records()] == [b"kept"] * (kind == "log_0")
        await store.close()

    with NatsServer(tmp_path / "nats") as server:
        asyncio.run(asyncio.wait_for(run(server), 100))


class TestOneNatsServerWithSmallMessages(StoreConformance):
    @pytest.fixture
    def open_store(self, tmp_path):
        with NatsServer(tmp_path, "max_payload: 65536") as server:
            yield lambda: opened([server.url], shards=1)

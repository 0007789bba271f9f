"""What every store must do. To enrol one, subclass this with an `open_store` fixture: an async function that opens
the same, at first empty, store each time it is called."""

import asyncio
import random

import pytest

from thetahat.service.stores.base import Chunk, Document, StoreError


class StoreConformance:
    @pytest.fixture
    def lives(self, open_store):
        """Runs each function on the store's first shard, closing and opening the store between them."""

        async def run(steps):
            for step in steps:
                store = await open_store()
                try:
                    await step(await store.claim(0), store)
                finally:
                    await store.close()

        return lambda *steps: asyncio.run(run(steps))

    def test_the_log_comes_back_in_order_with_its_positions(self, lives):
        written = []

        async def write(shard, _):
            assert await shard.records() == written
            for size in (1, 100, 3_000_000, 7):
                record = random.Random(size).randbytes(size)
                written.append((await shard.append(record), record))

        async def read(shard, _):
            assert await shard.records() == written
            assert [position for position, _ in written] == sorted({position for position, _ in written})
            assert written[0][0] > 0

        lives(write, write, read)

    def test_trimming_drops_only_the_front_and_positions_never_go_back(self, lives):
        positions = []

        async def fill(shard, _):
            positions.extend([await shard.append(b"%d" % k) for k in range(80)])
            await shard.trim(positions[69])

        async def empty(shard, _):
            assert await shard.records() == [(positions[k], b"%d" % k) for k in range(70, 80)]
            await shard.trim(positions[-1])
            await shard.trim(positions[-1])

        async def go_on(shard, _):
            assert await shard.records() == []
            assert await shard.append(b"later") > positions[-1]

        lives(fill, empty, go_on)

    def test_documents_are_saved_replaced_and_removed(self, lives):
        large = random.Random(0).randbytes(3_000_000)

        async def write(shard, _):
            await shard.save([Document("a", name, b"old") for name in ("one", "two", "three-3")])
            await shard.save([Document("a", "one", large), Document("a", "two", None), Document("a", "never", None)])
            await shard.save([])

        async def read(shard, _):
            assert await shard.load("a", ["three-3", "two", "one", "never"]) == [b"old", None, large, None]
            assert await shard.load("b", ["one"]) == [None]
            assert (await shard.names("a"), await shard.names("b")) == (["one", "three-3"], [])

        lives(write, read)

    def test_sessions_with_like_ids_stay_apart(self, lives):
        ids = ["car", "Car", "car.1", "car:1", "car_1", "car-1", "car.", "car..1", "c" * 128]

        async def write(shard, _):
            await shard.save([Document(one, name, one.encode()) for one in ids for name in ("listing", "other")])
            await shard.delete("car")
            await shard.delete("nobody")

        async def read(shard, _):
            assert await shard.scan("listing") == {one: one.encode() for one in ids[1:]}
            assert await shard.scan("list") == {}
            assert await shard.load("car", ["listing", "other"]) == [None, None]

        lives(write, read)

    def test_tokens_are_kept_and_seen_by_others_while_a_shard_is_claimed(self, lives, open_store):
        async def write(_, store):
            assert await store.tokens.scan() == {}
            other = await open_store()
            for token_id, record in (("aa", b"1"), ("bb", b"2"), ("aa", None)):
                await other.tokens.save(token_id, record)
            await other.close()
            await read(_, store)

        async def read(_, store):
            assert await store.tokens.scan() == {"bb": b"2"}

        lives(write, read)

    def test_a_shard_has_one_writer(self, lives, open_store):
        async def contest(shard, _):
            rival = await open_store()
            with pytest.raises(StoreError):
                await rival.claim(0)
            await rival.close()
            await shard.append(b"still mine")

        lives(contest)

    def test_chunks_of_samples_come_back_by_range_in_the_order_of_writing(self, lives):
        async def write(shard, _):
            await shard.samples.limit(10**8)
            large = random.Random(0).randbytes(shard.samples.largest_chunk)
            for chunk in (("aa", 0, 10, b"1"), ("bb", 0, 99, large), ("aa", 10, 30, b"2"), ("aa", 8, 20, b"again")):
                await shard.samples.add([Chunk(*chunk)])
            assert await bodies(shard, "bb", 98, 99) == [large]
            await read(shard, _)

        async def bodies(shard, epoch, since, until):
            return await shard.samples.load(epoch, await shard.samples.spans(epoch, since, until))

        async def read(shard, _):
            spans = await shard.samples.spans("aa", 0, 100)
            assert [span[1:] for span in spans] == [(0, 10, 1), (10, 30, 1), (8, 20, 5)]
            assert await bodies(shard, "aa", 10, 11) == [b"2", b"again"]
            assert await bodies(shard, "aa", 0, 8) == [b"1"]
            assert await bodies(shard, "aa", 30, 99) == await bodies(shard, "cc", 0, 99) == []
            assert await shard.samples.load("bb", spans[:1]) == [None]

        async def delete(shard, _):
            for epoch in ("bb", "never"):
                await shard.samples.delete(epoch)
            await after_deleting(shard, _)

        async def after_deleting(shard, _):
            assert await bodies(shard, "bb", 0, 99) == []
            await read(shard, _)

        lives(write, read, delete, after_deleting)

    def test_the_oldest_samples_make_way_and_a_lower_limit_applies_at_once(self, lives):
        async def check(shard, budget):
            spans = sorted([*await shard.samples.spans("aa", 0, 999), *await shard.samples.spans("bb", 0, 999)])
            assert [span.first for span in spans] == list(range(400 - len(spans), 400))
            assert budget / 10 < sum(span.size for span in spans) <= budget

        async def fill(shard, _):
            await shard.samples.limit(4_000_000)
            for k in range(400):
                await shard.samples.add([Chunk("ab"[k % 2] * 2, k, k + 1, random.Random(k).randbytes(30_000))])
            await check(shard, 4_000_000)

        async def lower(shard, _):
            await shard.samples.limit(1_000_000)
            await check(shard, 1_000_000)

        async def none(shard, _):
            await shard.samples.limit(0)
            assert await shard.samples.spans("bb", 0, 999) == []

        lives(fill, lower, none)

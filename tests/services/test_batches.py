"""Many writes at once. A NATS server that gains by it stores new records as atomic batches."""

import pytest

from moorline_common.bus.client import Bus
from moorline_common.errors import Conflict, Unavailable
from moorline_common.kv.nats_versions import syncs_a_batch_once
from moorline_common.kv.store import Entry, KvStore
from tests.support.waiting import eventually


def new_records(prefix, count):
    return [(f"{prefix}{number}", number, 0) for number in range(count)]


async def is_in_a_batch(bus, entry):
    stored = await bus.client.jetstream().get_msg("KV_many", entry.revision)
    return "Nats-Batch-Id" in stored.headers


async def forbid_batches(bus):
    stream = bus.client.jetstream()
    await stream.update_stream((await stream.stream_info("KV_many")).config, allow_atomic=None)


@pytest.mark.parametrize(("version", "expected"), [("2.11.9", False), ("2.14.5", False), ("2.15.0", True)])
def test_only_a_server_that_saves_syncs_gets_batches(version, expected):
    assert syncs_a_batch_once(version) == expected


async def test_new_records_go_in_a_batch_and_changes_do_not(bus):
    store = await KvStore.open(bus, "many", int, 1)
    created = await store.put_all(new_records("k", 100))
    assert created == [await store.get(f"k{number}") for number in range(100)]
    assert await is_in_a_batch(bus, created[0]) == syncs_a_batch_once(bus.server_version)
    changed = await store.put_all([*new_records("more", 50), ("k0", -1, created[0].revision)])
    assert not await is_in_a_batch(bus, changed[-1])


@pytest.mark.parametrize("allows_batches", [True, False])
async def test_a_conflict_fails_only_its_own_write(bus, allows_batches):
    store = await KvStore.open(bus, "many", int, 1)
    if not allows_batches:
        await forbid_batches(bus)
    taken = await store.put("k150", -1, 0)
    writes = new_records("k", 300)
    results = await store.put_all(writes)
    assert [number for number, result in enumerate(results) if isinstance(result, Conflict)] == [150]
    results[150] = taken
    assert results == [await store.get(key) for key, _, _ in writes]


async def test_of_two_writes_of_one_key_in_a_batch_the_first_wins(bus):
    store = await KvStore.open(bus, "many", int, 1)
    first, *_, second = await store.put_all([("same", 1, 0), *new_records("k", 50), ("same", 2, 0)])
    assert first == await store.get("same") and isinstance(second, Conflict)
    assert len(await store.keys()) == 51


async def test_what_was_acknowledged_is_there_after_the_server_is_killed(nats, background):
    acknowledged = []

    async def write_until_it_fails(store):
        for turn in range(1000):
            results = await store.put_all(new_records(f"{turn}-", 200))
            acknowledged.extend(result for result in results if isinstance(result, Entry))
            if isinstance(results[-1], Unavailable):
                return

    async with Bus.connected(nats.url) as bus:
        writing = background(write_until_it_fails(await KvStore.open(bus, "many", int, 1)))
        await eventually(lambda: len(acknowledged) > 400)
        nats.nats.process.kill()
        nats.nats.process.wait()
        await writing
    await nats.start_nats(0)
    async with Bus.connected(nats.url) as bus:
        assert set(await (await KvStore.open(bus, "many", int, 1)).entries()) >= set(acknowledged)

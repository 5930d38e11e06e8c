"""When a record that was read before will do, and when it has to be read again."""

import contextlib

from moorline_cli.local.processes import stop
from moorline_common.bus.client import Bus
from moorline_common.errors import Unavailable
from moorline_common.kv.large_store import LargeStore
from moorline_common.kv.store import KvStore
from tests.chaos.servers import Servers
from tests.support.waiting import eventually


async def test_a_record_is_read_again_only_once_its_bucket_has_changed(bus):
    store = await KvStore.open(bus, "large", str, 1)
    mine, theirs = LargeStore(store, str), LargeStore(store, str)
    await mine.put("key", "first", 0)
    listed = await mine.listing()
    sent = bus.client.stats["out_msgs"]
    first = await mine.get("key", as_of=listed.revision)
    assert (first.value, bus.client.stats["out_msgs"]) == ("first", sent)
    await theirs.put("key", "second", first.revision)
    assert (await mine.get("key", as_of=(await mine.listing()).revision)).value == "second"


async def test_a_record_is_read_again_once_its_bucket_is_restored_under_a_live_connection(bus):
    mine = LargeStore(await KvStore.open(bus, "large", str, 1), str)
    await mine.put("key", "in the backup", 0)
    await mine.put("key", "later", 1)
    await bus.client.jetstream().delete_key_value("large")
    await (await KvStore.open(bus, "large", str, 1)).put("key", "in the backup", 0)
    assert (await mine.get("key", as_of=(await mine.listing()).revision)).value == "in the backup"


async def test_a_replica_without_a_leader_vouches_for_no_record(tmp_path):
    async with Servers.running(tmp_path) as servers, Bus.connected(f"nats://127.0.0.1:{servers.hub_ports[0]}") as bus:
        store = await KvStore.open(bus, "formed", int, 3)
        written = await store.put("key", 1, 0)
        assert (await store.listing()).revision == written.revision

        async def is_disowned():
            with contextlib.suppress(Unavailable):
                return (await store.listing()).revision == 0

        stop([servers.processes["nats-2"], servers.processes["nats-3"]])
        await eventually(is_disowned)

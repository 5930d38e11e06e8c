"""Messages and records past what NATS or a ConfigMap holds, and servers that are too old."""

import random

import pytest

from moorline_agent.records.grants import NAME, GrantRecord, Grants
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Conflict, Rejected, SettingsError
from moorline_common.kv.large_store import LargeStore
from moorline_common.kv.store import KvStore
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.network.addresses import AddressSet, parse_address
from moorline_model.network.grants import Grant
from tests.support import objects as o
from tests.support.planning import addresses

LARGE = "x" * (3 << 20)


async def test_a_request_and_its_reply_may_be_larger_than_a_nats_message(nats, bus):
    async def doubled(request, _cluster):
        return m.Joined(m.Checkpoint(request.uid * 2, 0))

    async with Bus.connected(nats.url) as server, server.serving(subjects.JOIN, doubled):
        await server.client.flush()
        assert (await bus.call(subjects.JOIN, m.Join(LARGE), "a")).checkpoint.era == LARGE * 2
        with pytest.raises(Rejected, match="64 MiB"):
            await bus.call(subjects.JOIN, m.Join(LARGE * 22), "a")


async def test_a_large_record_is_swapped_whole_and_leaves_no_parts(bus):
    store = await KvStore.open(bus, "large", str, 1)
    writer, reader = LargeStore(store, str), LargeStore(store, str)
    await writer.put("key", LARGE, 0)
    with pytest.raises(Conflict):
        await reader.put("key", LARGE + "loser", 0)
    entry = await reader.get("key")
    assert entry.value == LARGE and (await reader.listing()).keys == ["key"]
    await reader.put("key", "small", entry.revision)
    assert (await writer.get("key")).value == "small" and await store.keys(reserved=True) == []


async def test_scattered_grants_are_split_among_config_maps(plane):
    dice, base = random.Random(0), parse_address("fd00::")
    large = Grants({"": Grant(1, AddressSet.of(base + dice.getrandbits(64) for _ in range(100_000)))})
    plane.apply(o.make("v1", "Namespace", names.NAMESPACE))
    async with RestClient.open(plane.kubeconfig) as port:

        async def maps():
            return [each.name for each in (await port.list(kinds.CONFIG_MAP)).objects if each.name.startswith(NAME)]

        await (record := GrantRecord(port, names.NAMESPACE)).load()
        await record.store(large)
        record = GrantRecord(port, names.NAMESPACE)
        assert len(await maps()) > 2 and await record.load() == large
        await record.store(Grants())
        assert await maps() == [NAME] and await GrantRecord(port, names.NAMESPACE).load() == Grants()


async def test_two_large_subnets_stop_no_grant(fleet_of):
    reserved = [f"fd00:1234:5678:9abc:1111:2222:3333:{number:x}" for number in range(4096, 30000, 2)]
    large = [o.subnet(name, "fd00:1234:5678:9abc::/64", network=name, reserved=reserved) for name in ("red", "blue")]
    async with fleet_of(o.host("n1")) as fleet:
        assert {each.result for each in await fleet.apply(large)} == {"created"}
        configs = o.macvlan("10.1.0.0/24"), o.macvlan("fd00:1234:5678:9abc::/64", network_name="blue")
        await fleet.apply(o.subnet("net", "10.1.0.0/24"), o.template("net", o.network(*configs)), o.pod("p", "net"))
        await fleet.when(lambda pods: len(addresses(pods["p"])) == 2)
        assert (await fleet.command("audit")).returncode == 0


@pytest.mark.parametrize(("version", "replicas", "needed"), [("2.9.10", 1, "2.10"), ("2.10.27", 3, "2.11")])
async def test_an_old_server_is_refused_with_the_way_to_a_newer_one(bus, version, replicas, needed):
    bus.client._server_info["version"] = version  # a stand-in for such a server, which `make` does not provide
    with pytest.raises(SettingsError, match=f"NATS {version} .* needs {needed} or later.* Get it with `"):
        await KvStore.open(bus, "any", int, replicas)

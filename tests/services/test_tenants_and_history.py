"""VlanPools, limits and the history, with all services running."""

import asyncio
import time

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.kv.stream import Retention
from moorline_common.runtime.clock import Clock
from moorline_ipam.history.api import HistoryApi
from moorline_model import names
from moorline_model.network.addresses import AddressSet
from moorline_model.network.history import Holding
from tests.support import objects as o
from tests.support.planning import addresses, codes
from tests.support.waiting import eventually

NET = "10.1.0.0/24"


async def test_pools_and_limits_hold_across_the_fleet_and_the_history_outlasts_every_service(fleet_of):
    hosts = [o.host(f"{cluster}{number}", cluster) for cluster in "ab" for number in range(4)]
    async with fleet_of(hosts, o.subnet("net", NET, maxPerNamespace=3)) as fleet:
        applied = await fleet.command("apply", "-f", "-", text=o.as_yaml(o.vlan_pool("ta", 300, "ta")))
        assert applied.stdout == "vlanpool/ta created\n"
        assert (await fleet.command("get", "vlanpools")).stdout.split()[5:8] == ["ta", "300", "ta"]
        templates = [o.template("net", o.network(o.vlan(300, NET)), namespace) for namespace in ("ta", "default")]
        await fleet.apply(templates, o.pods(3, "net", namespace="ta", annotations={names.CLUSTERS: "a"}))
        await fleet.running_pods(3)
        await fleet.apply(
            o.pod("over", "net", namespace="ta", annotations={names.CLUSTERS: "b"}), o.pod("other", "net")
        )
        pods = await fleet.when(
            lambda pods: "namespace-limit" in codes(pods["over"]) and codes(pods["other"]) == {"vlan-reserved"}
        )

        before = time.time()
        await fleet.hub.delete([m.Reference("Pod", "ta", "p0")])
        await fleet.when(lambda pods: pods["over"].phase == "Running")
        assert (await fleet.command("delete", "vlanpool", "ta")).stdout == "vlanpool/ta deleted\n"
        await fleet.running_pods(4)

        async def is_stored():
            found = await fleet.bus.call(subjects.HISTORY, m.FindHistory(vlan=300))
            return sorted(bool(one.until) for held in found.holdings.values() for one in held) == [False] * 4 + [True]

        await eventually(is_stored)

    async with fleet_of() as fleet:
        fleet.kill("agent-b")
        answer = await fleet.printed("who", "--vlan", "300", "--history")
        states = {one["pod"]: one["state"] for one in answer["holdings"]}
        assert (len(answer["holdings"]), answer["silentClusters"]) == (5, ["b"])
        assert (states["p0"], states["p1"], states["over"]) == ("ended", "live", "unknown")
        address, moment = addresses(pods["p0"])[0], time.strftime("%FT%TZ", time.gmtime(before))
        (holding,) = (await fleet.printed("who", address, "--at", moment))["holdings"]
        assert (holding["pod"], holding["cluster"], holding["node"]) == ("p0", "a", pods["p0"].node) and holding["mac"]
        assert (await fleet.command("who", address, "--at", "3d")).returncode == 1
        assert "is in the future" in (await fleet.command("who", address, "--at", "2999-01-01")).stderr


async def test_a_pool_holds_for_the_pods_that_are_applied_with_it(fleet_of):
    async with fleet_of([o.host("n1")]) as fleet:
        await fleet.apply(o.template("any", o.network(o.vlan(None)), "ta"))
        fleet.pause("agent-default")
        applying = asyncio.create_task(fleet.apply(o.vlan_pool("ta", 777, "ta"), o.pod("p", "any", namespace="ta")))

        async def is_declared():
            return (await fleet.bus.call(subjects.BOOKS, m.Empty())).vlan_pools

        await eventually(is_declared)
        assert not await fleet.hub.pods() and not applying.done()
        fleet.resume("agent-default")
        await applying
        pods = await fleet.running_pods(1)
        assert pods["p"].attachments[0].vlan == 777


async def test_a_bridges_port_and_a_trunk_hold_their_vlans_now_and_in_the_history(fleet_of):
    ports = {"port": {"vlan": 304}, "trunk": {"vlanTrunk": [{"id": 304}, {"minID": 400, "maxID": 410}]}}
    async with fleet_of([o.host("n1")]) as fleet:
        for name, keys in ports.items():
            config = {"type": "bridge", "bridge": "br0", "ipam": {}} | keys
            await fleet.apply(o.template(name, o.network(config)), o.pod(name, name))
        await fleet.running_pods(2)
        holders = (await fleet.printed("who", "--vlan", "304"))["holders"]
        assert sorted((one["vlan"] or 0, one["trunk"]) for one in holders) == [(0, "304,400-410"), (304, "")]
        await fleet.delete("port", "trunk")

        async def ended_on(vlan):
            found = await fleet.bus.call(subjects.HISTORY, m.FindHistory(vlan=vlan))
            return sorted(one.pod for held in found.holdings.values() for one in held if one.until)

        async def is_stored():
            return await ended_on(304) == ["port", "trunk"]

        await eventually(is_stored)
        assert (await ended_on(405), await ended_on(350)) == (["trunk"], [])
        assert "reaches back only to" in (await fleet.command("who", "--vlan", "304", "--at", "45d")).stderr


def holding(number, address, **fields):
    made = Holding("ns", f"p{number}", f"uid-{number}", "n1", "net1", "eth0", 0, "", (address,), "", "", True, number)
    return replace(made, **fields)


async def found(api, *blocks, **query):
    history = await api.find(m.FindHistory(addresses=AddressSet.from_json(list(blocks)) if blocks else None, **query))
    return sorted((one.since, one.until) for listed in history.holdings.values() for one in listed), history.more


async def test_a_look_up_joins_starts_to_ends_and_tells_families_networks_and_times_apart(bus):
    api = HistoryApi(bus, Retention(3600, 1 << 20), Clock())
    starts = (
        holding(10, "10.0.0.1/24"),
        holding(20, "10.0.0.1/24", vlan=7),
        holding(30, "10.0.0.1/24", network="red"),
        holding(40, "::a00:1/64"),
        holding(50, "fd00::ffff:ffff:ffff:ffff/48"),
    )
    await api.add(m.AddHistory(starts), "a")
    await api.add(m.AddHistory((replace(starts[0], until=15),)), "a")
    await api.add(m.AddHistory(starts[1:], repeated=True), "a")
    assert (await bus.client.jetstream().stream_info(subjects.HISTORY_STREAM)).state.messages == 2
    assert await found(api, "10.0.0.0-10.0.0.9") == ([(10, 15), (20, 0), (30, 0)], False)
    assert await found(api, "10.0.0.1", limit=2) == ([(20, 0), (30, 0)], True)
    assert await found(api, "10.0.0.1", at=15.9) == ([(10, 15)], False)
    assert await found(api, "10.0.0.1", at=17) == ([], False)
    assert await found(api, "10.0.0.1", network="red") == ([(30, 0)], False)
    assert await found(api, "fd00::-fd00:0:0:1::") == ([(50, 0)], False)
    assert await found(api, vlan=7) == ([(20, 0)], False)


async def test_trunks_whose_ids_lie_on_both_sides_of_a_vlan_do_not_hide_its_holders(bus):
    api = HistoryApi(bus, Retention(3600, 1 << 20), Clock())
    await api.add(m.AddHistory(tuple(holding(number, "10.0.0.1/24", vlan=350) for number in (1, 2))), "a")
    await api.add(m.AddHistory(tuple(holding(n, "10.0.0.2/24", trunk="300,400") for n in range(10, 210))), "a")
    assert await found(api, vlan=350, limit=2) == ([(1, 0), (2, 0)], False)
    assert await found(api, vlan=350, limit=1) == ([(2, 0)], True)


async def test_paging_skips_and_repeats_nothing_where_many_holdings_began_at_once(bus):
    api = HistoryApi(bus, Retention(3600, 1 << 20), Clock())
    holdings = [holding(n, "10.0.0.1/24", since=100 + n % 2 + n * 7 % 10 / 10) for n in range(200)]
    await api.add(m.AddHistory(tuple(holdings)), "a")
    paged, more = [], True
    while more:
        page = await api.find(m.FindHistory(limit=30, before=paged[-1].position if paged else None))
        paged += page.holdings["a"]
        more = page.more
    assert paged == sorted(holdings, key=lambda one: one.position, reverse=True)


async def test_the_oldest_records_give_way_by_size_and_by_age(bus):
    api = HistoryApi(bus, Retention(3600, 20_000), Clock())
    for number in range(1, 301):
        await api.add(m.AddHistory((holding(number, "10.0.0.1/24"),)), "a")
    kept, _ = await found(api, "10.0.0.1")
    assert 50 < len(kept) < 200 and kept[-1] == (300, 0) and kept[0] == (301 - len(kept), 0)

    brief = HistoryApi(bus, Retention(0.2, 20_000), Clock())

    async def is_empty():
        return await found(brief, "10.0.0.1") == await found(api, "10.0.0.1") == ([], False)

    await eventually(is_empty)

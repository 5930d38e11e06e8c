"""A StatefulSet's members keep their addresses and MACs."""

import itertools
import json

import pytest

from moorline_common import messages as m
from moorline_common import subjects
from moorline_model import kinds, names
from moorline_model.codec import plain
from moorline_model.network.leases import lease_of
from tests.support import objects as o
from tests.support.kubevirt import owned_by
from tests.support.multus import definition, using
from tests.unit.agent.site import Site
from tests.unit.scheduling.test_definitions import node

NET, OTHER = "10.1.0.0/24", "10.2.0.0/24"
KEPT = "moorline-addresses-kept"


def lan(*ranges, name="lan", **ipam):
    return definition(name, o.macvlan(*ranges, **ipam), namespace="default")


@pytest.fixture
async def site(clock, background):
    """The Subnet has two addresses, and only n1 and n2 reach it. n3 has Multus, and reaches the other."""
    nodes = node("n1"), node("n2"), node("n3", multus=True)
    site = Site(clock, background, *nodes, lan(NET), o.priority_class("urgent", 1000))
    await site.grant(o.subnet("net", NET, rangeEnd="10.1.0.2", nodes=["n1", "n2"]), o.subnet("other", OTHER))
    await site.lead()
    return site


@pytest.fixture
async def peer(site):
    return await site.create(o.make("apps/v1", "StatefulSet", "peer", spec={"replicas": 2}))


def member(of, ordinal=0, networks="lan", **spec):
    return owned_by(using(networks, f"{of['metadata']['name']}-{ordinal}", **spec), of)


async def redefine(site, new):
    await site.patch(new, spec=new["spec"])


async def test_the_next_pod_has_the_same_address_and_mac_on_another_node_and_under_another_agent(site, peer):
    first = await site.create(member(peer, **o.on("n1")))
    identity = await site.identity(first)
    assert identity[0][0] == ["10.1.0.1/24"] and identity[0][1].startswith("02:")
    await site.create(member(peer, 1))
    rival = await site.create(using("lan", "rival", priorityClassName="urgent"))
    assert "is exhausted" in await site.reason(rival)
    assert not (await site.get(first)).metadata.deletion_timestamp

    await site.delete(first)
    await site.lead()
    assert "is exhausted" in await site.reason(rival)
    assert await site.identity(await site.create(member(peer, **o.on("n2")))) == identity


async def test_the_address_is_kept_if_the_pod_ends_while_no_agent_runs_and_nothing_was_stored(site, peer):
    first = await site.create(member(peer))
    identity = await site.identity(first)
    site.stop()
    await site.delete(first, o.make("v1", "ConfigMap", f"{KEPT}-0", namespace=names.NAMESPACE))
    await site.lead()
    assert not any(map(lease_of, (await site.client.list(kinds.CLAIM)).objects))
    await site.create(using("lan", "rival"))
    assert await site.identity(await site.create(member(peer))) == identity


async def test_the_next_pod_waits_for_the_old_node_even_if_its_range_has_changed(site, peer, clock):
    first = await site.create(member(peer, **o.on("n1")))
    ((_, mac),) = await site.identity(first)
    site.bus.silent_nodes.add("n1")
    await site.delete(first)
    await redefine(site, lan(OTHER))
    second = await site.create(member(peer, **o.on("n2")))
    await clock.advance(60)
    assert "are with pod peer-0, until node n1 confirms that it is gone" in await site.reason(second)

    site.bus.silent_nodes.clear()
    await clock.advance(3)
    assert await site.identity(second) == [(["10.2.0.1/24"], mac)]
    assert site.cluster.state.address_cache.space("").taken.to_json() == ["10.2.0.1"]


async def test_a_member_goes_only_where_the_subnet_of_its_address_reaches(site, peer):
    await redefine(site, lan("10.0.0.0/8"))
    await site.delete(await site.create(member(peer, **o.on("n1"))))
    second = await site.create(member(peer, **o.on("n3")))
    assert "subnet net, which has the kept address 10.1.0.1, is out of reach" in await site.reason(second)
    assert (await site.identity(await site.create(using("lan", "free", **o.on("n3")))))[0][0] == ["10.2.0.1/8"]


@pytest.mark.parametrize(
    "how", ["scaled", "renumbered", "deleted", "replaced", "opted out", "other scheduler", "no nic"]
)
async def test_the_address_is_freed_when_the_member_no_longer_needs_it(site, peer, how):
    await site.create(using("lan", "filler"))
    await site.delete(await site.create(member(peer, 1)))
    rival = await site.create(using("lan", "rival"))
    assert "is exhausted" in await site.reason(rival)
    if how in ("scaled", "renumbered"):
        await site.patch(peer, spec={"replicas": 1} if how == "scaled" else {"ordinals": {"start": 2}})
    elif how in ("deleted", "replaced"):
        site.stop()
        await site.delete(peer)
        await site.create(peer) if how == "replaced" else None
        await site.lead()
    else:
        settings = {
            "opted out": {"annotations": {names.KEEP_ADDRESSES: "false"}, **o.on("nowhere")},
            "other scheduler": {"schedulerName": "default-scheduler"},
            "no nic": {},
        }
        await site.create(owned_by(o.pod("peer-1", **settings[how]), peer))
    assert await site.attachments(rival) and await site.stored(KEPT) == []


async def test_a_namespace_can_opt_out(site, peer):
    await site.create(o.make("v1", "Namespace", "default", annotations={names.KEEP_ADDRESSES: "False"}))
    (attachment,) = await site.attachments(await site.create(member(peer)))
    assert (attachment.owner, attachment.mac) == (None, "") and await site.stored(KEPT) == []


async def test_nobody_takes_a_kept_address_or_mac_by_naming_it(site, peer):
    first = await site.create(member(peer))
    identity = await site.identity(first)
    await site.delete(first)
    static = {"type": "static", "addresses": [{"address": "10.1.0.1/24"}]}
    await site.create(definition("thief", o.macvlan() | {"ipam": static}))
    await site.create(definition("router", o.macvlan(NET, gateway="10.1.0.1")))
    assert "address 10.1.0.1" in await site.reason(await site.create(using("thief", "thief")))
    forger = await site.create(using([{"name": "lan", "mac": identity[0][1]}], "forger"))
    assert f"MAC address {identity[0][1]} is taken" in await site.reason(forger)
    assert await site.identity(await site.create(member(peer))) == identity


async def test_addresses_follow_their_networks_when_those_change_places(site, peer):
    await site.create(lan(OTHER, name="wan"))
    first = await site.create(member(peer, networks="lan,wan,wan"))
    on_lan, on_wan, also_on_wan = await site.identity(first)
    await site.delete(first)
    assert await site.identity(await site.create(member(peer, networks="wan,lan,wan"))) == [on_wan, on_lan, also_on_wan]


async def test_a_member_comes_back_on_its_picked_vlan_and_gets_another_only_if_that_is_taken(site, peer):
    async def starts(name, on, vlan=None):
        claim = await site.create(o.claim(f"net-{next(numbers)}", o.network(o.vlan(vlan))))
        pod = o.pod(name, claims=[claim["metadata"]["name"]], **o.on(on))
        made = await site.create(owned_by(pod, peer) if name == "peer-0" else pod)
        return made, (await site.attachments(made))[0].vlan

    numbers = itertools.count()
    (earlier, lowest), (first, picked) = await starts("earlier", "n1"), await starts("peer-0", "n1")
    assert (lowest, picked) == (2, 3)
    await site.delete(earlier, first)
    await site.lead()
    second, again = await starts("peer-0", "n2")
    assert again == 3
    await site.delete(second)
    await starts("squatter", "n1", vlan=3)
    assert (await starts("peer-0", "n1"))[1] == 2


async def test_two_sets_can_swap_their_fixed_addresses(site, peer):
    other = await site.create(o.make("apps/v1", "StatefulSet", "other", spec={"replicas": 1}))
    await site.create(definition("static", o.macvlan() | {"ipam": {"type": "static"}}))

    def fixed(of, number):
        return member(
            of, networks=[{"name": "static", "ips": [f"10.9.0.{number}/24"], "mac": f"02:00:00:00:00:0{number}"}]
        )

    await site.delete(await site.create(fixed(peer, 1)), await site.create(fixed(other, 2)))
    waiting = await site.create(fixed(peer, 2))
    assert "is taken" in await site.reason(waiting)
    assert await site.identity(await site.create(fixed(other, 1))) == [(["10.9.0.1/24"], "")]
    assert await site.identity(waiting) == [(["10.9.0.2/24"], "")]


async def test_a_lease_from_before_owners_gets_one_and_keeps_the_mac_that_its_node_reported(site, peer):
    first = await site.create(using("lan", "peer-0"))
    await site.report_attached(first, mac="0a:00:00:00:00:07")
    assert await site.stored(KEPT) == []
    await site.patch(first, metadata=owned_by(first, peer)["metadata"])
    await site.delete(first)
    assert await site.identity(await site.create(member(peer))) == [(["10.1.0.1/24"], "0a:00:00:00:00:07")]


async def test_a_host_that_answers_for_a_kept_address_makes_the_member_wait_and_not_move(site, peer):
    await site.delete(await site.create(member(peer)))
    second = await site.create(member(peer))
    (claim,) = await site.claims(second)
    subject = m.ClaimOnNode(claim.key, claim.uid, second["metadata"]["uid"])
    report = m.ConflictReport(subject, m.AddressConflict("net1", "10.1.0.1", "0a:00:00:00:00:01"))
    answer = await site.ask(subjects.CONFLICT, report, lease_of(claim).node)
    assert answer.refusal == "member peer-0 of StatefulSet peer keeps that address"
    assert (await site.identity(second))[0][0] == ["10.1.0.1/24"]


async def test_under_multus_the_address_is_kept_from_whereabouts_and_handed_to_the_next_pod(site, peer):
    pool = o.make(kinds.WHEREABOUTS, "IPPool", "10.2.0.0-24", namespace="kube-system")

    async def entries():
        return plain((await site.get(pool)).spec.allocations)

    await redefine(site, lan(OTHER))
    first = await site.create(member(peer, **o.on("n3")))
    assert await site.identity(first) == [(["10.2.0.1/24"], "")]
    await site.delete(first)
    assert await entries() == {"1": {"id": "moorline", "podref": "", "ifname": ""}}

    # Its node died, so whereabouts still has the address down for the member.
    await site.patch(pool, spec={"allocations": {"1": {"id": "sandbox", "podref": "default/peer-0", "ifname": "net1"}}})
    second = await site.create(member(peer, **o.on("n3")))
    assert await site.identity(second) == [(["10.2.0.1/24"], "")]

    (claim,) = await site.claims(second)
    subject = m.ClaimOnNode(claim.key, claim.uid, second["metadata"]["uid"])
    found = m.FoundAddresses(subject, (m.Interface("net1", "", ("10.2.0.9/24",)),))
    assert "keeps 10.2.0.1" in (await site.ask(subjects.FOUND, found, "n3")).refusal


async def test_a_kept_address_is_stored_in_the_documented_format(site, peer):
    await site.delete(await site.create(member(peer)))
    (stored,) = map(json.loads, await site.stored(KEPT))
    assert (stored["version"], stored["owner"]["member"], stored["pod"]) == (1, "peer-0", "peer-0")


async def test_a_member_that_is_first_tried_during_the_release_of_its_last_pod_is_tried_again(site, peer):
    first = await site.create(member(peer))
    identity, holder = await site.identity(first), (await site.get(first)).spec.node_name
    site.bus.silent_nodes.add(holder)
    await site.delete(first)
    async with site.term._pod_locks.hold(("default", "peer-0")):  # as the release does, since both have one name
        second = await site.create(member(peer))
    await site.clock.advance(1)
    assert "confirms that it is gone" in await site.reason(second)
    site.bus.silent_nodes.clear()
    await site.clock.advance(60)
    assert await site.identity(second) == identity

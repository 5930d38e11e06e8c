"""Whom a pod preempts for a VLAN, an address or a device. `tests/differential` covers CPU and memory."""

import pytest

from moorline_manifests.fleets import fleet_of
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.engine import evaluate, reserve
from moorline_scheduling.plugins import DEFAULT_WEIGHTS
from moorline_scheduling.preemption.eligibility import Eligibility, preempts_below
from moorline_scheduling.preemption.search import find_preemption
from tests.support import objects as o
from tests.support.commands import run
from tests.support.planning import plan, read

NET = "10.1.0.0/24"
FIXED = o.macvlan(addresses=[{"address": "10.1.0.200/24"}])
MAC = o.macvlan() | {"mac": "02:00:00:00:00:01"}
GPU = {"requests": [o.want()]}


def asking(name, devices, priority=0, namespace="default", **settings):
    return [o.template(name, devices, namespace), o.pod(name, name, namespace=namespace, priority=priority, **settings)]


def choice(*objects):
    """Places all pods but the last in the order given. Returns the last one's node and victims, or None."""
    fleet = fleet_of(read(*objects))
    state = ClusterState("default", address_cache=AddressCache.owning(fleet.subnets))
    for _, each in fleet.clusters["default"].objects:
        state.put(each)
    *holders, pod = fleet.pods
    for holder in holders:
        resolved = state.resolve(holder)
        reservation = reserve(state, resolved, evaluate(state, resolved).fits[0], 0)
        for claim in reservation.claims:
            state.put(claim)
        reservation.commit()
    before = evaluate(state, state.resolve(pod)) if not pod.spec.resource_claims[0].resource_claim_name else None
    found = find_preemption(state, lambda: state.resolve(pod), Eligibility(preempts_below(pod)), DEFAULT_WEIGHTS)
    assert before is None or evaluate(state, state.resolve(pod)) == before, "the search left a trace"
    return found and (found.feasible.fits[0].node, sorted(victim.name for victim in found.victims))


@pytest.mark.parametrize("config", [FIXED, MAC, o.vlan(310)], ids=["address", "mac", "vlan"])
@pytest.mark.parametrize(("namespace", "expected"), [("default", ("n1", ["holder"])), ("other", None)])
def test_what_carries_traffic_is_taken_only_within_a_namespace(config, namespace, expected):
    wanted = o.network(config)
    bystander = o.pod("bystander", priority=-9)
    cluster = [o.host("n1"), o.subnet("net", NET), bystander]
    assert choice(cluster, asking("holder", wanted, 0, namespace), asking("urgent", wanted, 9)) == expected


def test_a_vlan_does_not_cross_namespaces_with_a_victim_that_goes_for_its_cpu():
    wanted, whole = o.network(o.vlan(310)), {"requests": {"cpu": 8}}
    holder = asking("holder", wanted, 0, "other", **whole)
    assert choice(o.host("n1"), holder, asking("urgent", wanted, 9, **whole)) is None
    assert choice(o.host("n1"), holder, asking("urgent", o.network(o.vlan(311)), 9, **whole)) == ("n1", ["holder"])


def test_any_vlan_and_any_address_come_from_the_least_pod_of_any_namespace():
    hosts = [o.node("n1"), o.nics("n1", vlans=range(300, 302))]
    any_vlan = o.network(o.vlan(None))
    holders = asking("dearer", any_vlan, 5), asking("least", any_vlan, 1, "other")
    assert choice(hosts, *holders, asking("urgent", any_vlan, 9)) == ("n1", ["least"])
    pooled, subnet = o.network(o.macvlan(NET)), o.subnet("net", NET, rangeEnd="10.1.0.2")
    holders = asking("dearer", pooled, 5, **o.on("n2")), asking("least", pooled, 1, "other", **o.on("n1"))
    urgent = asking("urgent", pooled, 9, **o.on("n2"))
    assert choice(o.host("n1"), o.host("n2"), subnet, *holders, urgent) == ("n2", ["least"])


def test_victims_on_two_nodes_free_an_address_and_cpu():
    pooled, subnet = o.network(o.macvlan(NET)), o.subnet("net", NET, rangeEnd="10.1.0.1")
    large = {"requests": {"cpu": 8}, **o.on("n2")}
    holders = asking("far", pooled, **o.on("n1")), o.pod("near", **large)
    found = choice(o.host("n1"), o.host("n2"), subnet, *holders, asking("urgent", pooled, 9, **large))
    assert found == ("n2", ["far", "near"])


def test_a_device_that_all_nodes_reach_is_freed_on_another_node():
    cluster = [o.node("n1"), o.node("n2"), o.device_class(), o.devices(None, o.device("d0"))]
    found = choice(cluster, asking("holder", GPU, **o.on("n1")), asking("urgent", GPU, 9, **o.on("n2")))
    assert found == ("n2", ["holder"])


@pytest.mark.parametrize(("second", "expected"), [(1, ("n1", ["a", "b"])), (9, None)])
def test_a_shared_claim_is_freed_only_with_all_its_users(second, expected):
    cluster = [o.node("n1"), o.device_class(), o.devices("n1", o.device("d0")), o.claim("shared", GPU)]
    users = o.pod("a", claims=["shared"]), o.pod("b", claims=["shared"], priority=second)
    assert choice(cluster, *users, asking("urgent", GPU, 9)) == expected


@pytest.mark.parametrize(
    "settings",
    [{"priority": 0}, {"priority": 9, "preemptionPolicy": "Never"}, {"priority": 9, "requests": {"cpu": 9}}],
    ids=["equal", "never", "useless"],
)
def test_nobody_is_preempted(settings):
    wanted = o.network(o.vlan(310))
    assert choice(o.host("n1"), asking("holder", wanted), asking("urgent", wanted, **settings)) is None


def test_plan_shows_victims_and_counts_each_once():
    low = [o.pod(f"low-{n}", requests={"cpu": 4}, nodeName="n1") for n in range(2)]
    objects = (
        o.node("n1"),
        low,
        o.priority_class("urgent", 9),
        o.pods(3, requests={"cpu": 4}, priorityClassName="urgent"),
    )
    first, second, third = plan(*objects)
    assert sorted(victim.name for victim in (*first.victims, *second.victims)) == ["low-0", "low-1"]
    assert (third.state, third.victims) == ("pending", ())
    assert f"default/{first.victims[0].name}" in run("plan", "-f", "-", text=o.as_yaml(*objects)).out


@pytest.mark.parametrize(("priority", "expected"), [(4, "placed"), (5, "pending")])
def test_room_is_left_for_another_schedulers_nominee_unless_it_is_outranked(priority, expected):
    fleet = fleet_of(read(o.node("n1"), o.pod("ours", requests={"cpu": 1}, priority=5)))
    nominee = o.pod("theirs", requests={"cpu": 8}, priority=priority) | {"status": {"nominatedNodeName": "n1"}}
    state = ClusterState("default")
    for each in (fleet.clusters["default"].objects[0][1], fleet_of(read(nominee)).pods[0]):
        state.put(each)
    fits = getattr(evaluate(state, state.resolve(fleet.pods[0])), "fits", ())
    assert ("placed" if fits else "pending") == expected

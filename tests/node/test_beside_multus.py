"""Multus attaches and Moorline reserves, on a real kubelet. Multus, whereabouts and sriov are stand-ins."""

import contextlib
import json
import os
import signal

import pytest

from tests.node.site import RUNNABLE
from tests.services.test_real_clusters import leases, reason
from tests.support import multus
from tests.support import objects as o
from tests.support.kubelet import NAME
from tests.support.multus import definition, network_status, pool_entries, using, workload
from tests.support.namespaces import addresses_of, ip, pinging, run
from tests.support.site import restart_agent
from tests.support.waiting import eventually

V1 = {"cniVersion": "1.0.0"}
RANGE, POOL = "10.7.0.0/24", "10.7.0.0-24"


@pytest.fixture
async def site(multus_site):
    multus.install(multus_site.node)
    multus_site.start_driver()
    await multus_site.has_multus()
    multus.add_namespace(multus_site.plane, "plain")
    multus.manage(multus_site.plane)
    return multus_site


def address(site, name, interface="net1"):
    (only,) = addresses_of(site.links(name)[interface])
    return only


def reconcile(site):
    run(*multus.stand_in(site.plane, "whereabouts", "reconcile"))


async def is_clean(site):
    site.plane.kubectl("delete", "deployments,pods", "--all", "-A")
    await eventually(lambda: not site.plane.get("pods,resourceclaims,overlappingrangeipreservations", "-A"))
    await eventually(lambda: not any(pool["spec"]["allocations"] for pool in site.plane.get("ippools", "-A")))


async def test_managed_and_unmanaged_pods_race_for_one_range_and_the_label_comes_off(site):
    plane = site.plane
    plane.apply(definition("lan", V1 | o.macvlan({"range": RANGE, "range_end": "10.7.0.14"})))
    plane.apply(using("default/lan", "earlier", namespace="plain", **RUNNABLE))
    await site.running_pods(1, "-A")
    plane.apply(
        workload("Deployment", "ours", "lan", RUNNABLE, replicas=6),
        workload("Deployment", "theirs", "default/lan", RUNNABLE, namespace="plain", replicas=6),
    )
    for _ in range(3):  # it removes the entries of pods that have yet to get a sandbox
        reconcile(site)
    running = await site.running_pods(13, "-A")
    held = {name: address(site, name) for name in running}
    assert len(set(held.values())) == 13 and all(list(site.links(name)) == ["eth0", "net1"] for name in running)
    assert {name: site.leased(name) for name in leases(plane)} == {n: [a] for n, a in held.items() if "ours" in n}
    assert "already has an interface" not in site.node.log("driver")
    podrefs = {int(held[name][7:-3]): f"{each['metadata']['namespace']}/{name}" for name, each in running.items()}
    assert {offset: entry["podref"] for offset, entry in pool_entries(plane, POOL).items()} == podrefs

    who = json.loads((await site.fleet.command("who", held["earlier"][:-3], "-o", "json")).stdout)
    assert [(each["namespace"], each["pod"], each["claim"]) for each in who["holders"]] == [("plain", "earlier", "")]
    assert (await site.fleet.command("audit")).returncode == 0
    plane.apply(using("lan", "last", **RUNNABLE), using("lan", "surplus", **RUNNABLE))
    await site.running_pods(14, "-A")
    await eventually(lambda: "is exhausted" in reason(plane, "last") + reason(plane, "surplus"))
    plane.kubectl("delete", "pods", "last", "surplus")

    one = next(name for name in held if "ours" in name)
    with pinging(site.node.sandbox(one)[1], held["earlier"][:-3]):
        multus.manage(plane, managed=False)
        plane.apply(using("lan", "later", **RUNNABLE))
        await site.runs("later")
    assert plane.get("pod", "later")["spec"]["schedulerName"] == "default-scheduler"
    assert address(site, "later") not in held.values() and {name: address(site, name) for name in held} == held
    await site.runs_in_a_new_sandbox(one)
    assert [address(site, one)] == site.leased(one)
    await is_clean(site)


@contextlib.asynccontextmanager
async def agent_paused(site):
    site.fleet.pause("agent-site")
    try:
        yield
    finally:
        site.fleet.resume("agent-site")


async def added_before_the_agent_could_restore(site, name):
    """Kills the pod's sandbox, and returns the address that Multus gives its next one while the agent is frozen."""
    before = network_status(site.plane.get("pod", name))["net1"]

    def look():
        now = network_status(site.plane.get("pod", name))["net1"]
        return now["mac"] != before["mac"] and now["ips"][0]

    async with agent_paused(site):
        os.kill(site.node.sandbox(name)[1], signal.SIGKILL)
        given = await eventually(look)
        assert not has_restarted(site, name)
    await eventually(lambda: has_restarted(site, name), 120)
    return given


def has_restarted(site, name):
    (container,) = site.plane.get("pod", name)["status"]["containerStatuses"]
    return container["restartCount"] and "running" in container["state"]


async def test_a_recreated_sandbox_starts_with_a_rightful_address(site):
    plane = site.plane
    plane.apply(
        definition("lan", V1 | o.macvlan(RANGE)),
        definition("routed", V1 | o.macvlan("10.8.0.0/24", gateway="10.8.0.1")),
    )
    plane.apply(using("lan", "first", **RUNNABLE), using("routed", "refused", **RUNNABLE))
    await site.runs("first", "refused")
    plane.apply(using("lan", "adopted", **RUNNABLE))
    await site.runs("adopted")
    plane.kubectl("delete", "pod", "first")
    await eventually(lambda: list(pool_entries(plane, POOL)) == [2] and "first" not in leases(plane))

    assert await added_before_the_agent_could_restore(site, "adopted") == "10.7.0.1"
    assert [address(site, "adopted")] == site.leased("adopted") == ["10.7.0.1/24"]
    await eventually(lambda: list(pool_entries(plane, POOL)) == [1])
    await site.told("adopted", "Its lease now has 10.7.0.1")

    # whereabouts gives the gateway's address, which is its lowest.
    assert await added_before_the_agent_could_restore(site, "refused") == "10.8.0.1"
    assert [address(site, "refused")] == site.leased("refused") == ["10.8.0.2/24"]
    await site.told("refused", "10.8.0.1 is a gateway, so its sandbox is made again")
    await is_clean(site)


async def test_whereabouts_gives_a_members_address_to_no_other_pod_while_the_agent_is_away(site):
    plane = site.plane
    plane.apply(definition("lan", V1 | o.macvlan(RANGE)), workload("StatefulSet", "peer", "lan", RUNNABLE, replicas=1))
    await site.runs("peer-0")
    first = plane.get("pod", "peer-0")["metadata"]["uid"]
    assert address(site, "peer-0") == "10.7.0.1/24"

    site.fleet.kill("agent-site")
    plane.kubectl("delete", "pod", "peer-0")
    assert not pool_entries(plane, POOL)
    plane.apply(using("default/lan", "rival", namespace="plain", **RUNNABLE))
    await site.running_pods(1, "-n", "plain")
    assert address(site, "rival") == "10.7.0.2/24"

    restart_agent(site.fleet, plane)
    assert (await site.running_pods(1))["peer-0"]["metadata"]["uid"] != first
    assert address(site, "peer-0") == "10.7.0.1/24"
    plane.kubectl("delete", "statefulset", "peer")
    await is_clean(site)


async def test_multus_makes_what_moorline_would_not_and_claims_work_beside_it(site):
    plane = site.plane
    for command in ("link add pf0 up type veth peer name pf0-end", "link set pf0-end up", "link set management-end up"):
        ip(command)
    ip("route add default via 198.19.0.254 dev management")
    room = {"example.com/vf": "2"}
    plane.kubectl(
        "patch",
        "node",
        NAME,
        "--subresource=status",
        "-p",
        json.dumps({"status": {"capacity": room, "allocatable": room}}),
    )
    fast = V1 | {"type": "sriov", "vlan": 7, "ipam": o.whereabouts(RANGE)}
    host_local = {"type": "host-local", "subnet": "10.6.0.0/24", "dataDir": str(site.node.folder / "local")}
    plane.apply(
        definition("fast", fast, annotations={"k8s.v1.cni.cncf.io/resourceName": "example.com/vf"}),
        definition("host-nic", V1 | {"type": "macvlan", "ipam": host_local}),
        definition("elsewhere", V1 | o.macvlan(parent="eth7")),
        definition("in-subnet", V1 | o.macvlan("10.1.0.0/24")),
    )
    own = {"requests": [o.net_want("own")], "config": [o.cni("own", o.macvlan("10.1.0.0/24"), "own")]}
    plane.apply(o.template("own", own), using("elsewhere", "lost", **RUNNABLE))
    plane.apply(o.pod("mixed", "own", annotations=multus.annotation("fast, host-nic, in-subnet"), **RUNNABLE))
    await site.told("lost", "no NIC offers macvlan on eth7")
    await site.runs("mixed")
    plane.apply(using("fast, fast", "greedy", **RUNNABLE))
    await site.told("greedy", "too little example.com/vf (1 node: needs 2, 1 free)")
    links = {name: addresses_of(link)[0].rpartition(".")[0] for name, link in site.links("mixed").items()}
    assert links == {"eth0": "198.18.0", "net1": "10.7.0", "net2": "10.6.0", "net3": "10.1.0", "own": "10.1.0"}
    assert address(site, "mixed", "net3") != address(site, "mixed", "own")
    await eventually(lambda: network_status(plane.get("pod", "mixed")).keys() == links.keys())
    assert sorted(entry["podref"] for entry in pool_entries(plane, "10.1.0.0-24").values()) == ["", "default/mixed"]
    who = json.loads((await site.fleet.command("who", "--vlan", "7", "-o", "json")).stdout)
    assert [(each["pod"], each["addresses"]) for each in who["holders"]] == [("mixed", [address(site, "mixed")])]

    who = json.loads((await site.fleet.command("who", address(site, "mixed", "net2")[:-3], "-o", "json")).stdout)
    assert [(each["pod"], each["interface"]) for each in who["holders"]] == [("mixed", "net2")]
    addresses = [{"address": "fe80::5/64"}, {"address": "10.27.0.5/24"}]
    plane.apply(definition("link-local", V1 | o.macvlan() | {"ipam": {"type": "static", "addresses": addresses}}))
    plane.apply(using("link-local", "link-local", **RUNNABLE))
    await site.runs("link-local")
    assert site.leased("link-local") == ["fe80::5/64", "10.27.0.5/24"]

    plane.apply(definition("in-subnet", V1 | o.macvlan("10.2.0.0/24")))
    await site.runs_in_a_new_sandbox("mixed")
    assert address(site, "mixed", "net3") == "10.2.0.1/24"
    await site.fleet.used("net", 1)
    await is_clean(site)

"""Preemption on real API servers, with simulated kubelets."""

import json

import pytest

from moorline_model import kinds, names
from tests.services.test_real_clusters import NET, leases
from tests.support import objects as o
from tests.support import site
from tests.support.planning import codes
from tests.support.waiting import eventually

OURS = {"schedulerName": names.SCHEDULER}
URGENT = {"priorityClassName": "urgent", **OURS}
VLAN = o.template("vlan", o.network(o.vlan(310, NET)))


def install(plane):
    plane.apply(o.priority_class("urgent", 1000), o.priority_class("dire", 2000), o.priority_class("some", 10))
    plane.apply(o.priority_class("patient", 5000, preemptionPolicy="Never"))


@pytest.fixture
def plane(shared_planes):
    with shared_planes.lend(install) as lent:
        lent.apply(o.node("n1", cpu=4), o.node("n2", cpu=4), VLAN)
        yield lent


@pytest.fixture
async def fleet(plane, fleet_of):
    subnets = o.subnet("net", NET), o.subnet("tiny", "10.2.0.0/24", rangeEnd="10.2.0.1")
    async with fleet_of(*subnets, real={"site": plane.kubeconfig}) as running:
        yield running


def nominations(plane):
    records = (
        each for each in plane.get("configmaps", "-n", names.NAMESPACE) if "nominations" in each["metadata"]["name"]
    )
    return [json.loads(text) for record in records for text in record.get("data", {}).values()]


async def test_a_pod_preempts_for_cpu_a_gpu_and_an_address_on_another_node(plane, fleet):
    plane.apply(
        o.device_class(),
        o.devices("n1", o.device("gpu-0")),
        o.template("gpu", {"requests": [o.want()]}),
        o.template("tiny", o.network(o.macvlan("10.2.0.0/24"))),
        site.held(o.pod("filler", requests={"cpu": 4}, nodeName="n1")),
        o.pod("low-gpu", "gpu", **OURS),
        o.pod("low-address", "tiny", **o.on("n1"), **OURS),
        o.pod("bystander", **o.on("n1"), **OURS),
    )
    await site.running(plane, "filler", "low-gpu", "low-address", "bystander")
    plane.apply(o.pod("cpu", requests={"cpu": 2}, **o.on("n1"), **URGENT))
    pod = await site.waiting(plane, "cpu", "waiting for 1 preempted pod to leave")
    assert pod["status"]["nominatedNodeName"] == "n1"
    assert site.condition(site.pods(plane)["filler"], "DisruptionTarget")["reason"] == "PreemptionByScheduler"
    data, text = await site.explained(fleet, "cpu")
    assert data["situation"] == "placing" and "pod default/filler on n1 has what this pod needs" in text
    site.let_go(plane, "filler")

    plane.apply(o.pod("gpu", "gpu", **URGENT), o.pod("address", "tiny", **o.on("n2"), **URGENT))
    assert await site.running(plane, "cpu", "gpu", "address") == ["n1", "n1", "n2"]
    assert site.pods(plane).keys() == {"cpu", "gpu", "address", "bystander"}
    assert leases(plane)["address"]["attachments"][0]["addresses"][0]["address"] == "10.2.0.1/24"
    await eventually(lambda: sum(event["reason"] == "Preempted" for event in plane.get("events")) == 3)
    await eventually(lambda: not nominations(plane))
    assert fleet.metrics("agent-site")["moorline_agent_evictions_total", "preemption"] == 3


async def test_a_killed_agent_takes_no_second_victim_and_the_freed_vlan_goes_to_the_preemptor(plane, fleet):
    plane.apply(*(site.held(o.pod(f"low-{node}", "vlan", **o.on(node), **OURS)) for node in ("n1", "n2")))
    await site.running(plane, "low-n1", "low-n2")
    plane.apply(o.pod("rival", "vlan", **OURS), o.pod("patient", "vlan", priorityClassName="patient", **OURS))
    await site.waiting(plane, "patient", "VLAN 310 on eth0 is taken")
    plane.apply(o.pod("urgent", "vlan", **URGENT))
    node = (await site.waiting(plane, "urgent", "preempted pod"))["status"]["nominatedNodeName"]
    (other,) = {"n1", "n2"} - {node}
    assert (await fleet.command("audit")).returncode == 0
    (record,) = nominations(plane)
    assert [victim["pod"] for victim in record["victims"]] == [["default", f"low-{node}"]]

    fleet.kill("agent-site")
    site.let_go(plane, f"low-{node}")
    site.restart_agent(fleet, plane)
    assert await site.running(plane, "urgent", f"low-{other}") == [node, other]
    assert leases(plane).keys() == {"urgent", f"low-{other}"}
    assert not [name for name in ("rival", "patient") if "nodeName" in site.pods(plane)[name]["spec"]]


async def test_a_victim_on_a_silent_node_frees_nothing(plane, fleet):
    plane.apply(*(o.pod(f"low-{node}", "vlan", **o.on(node), **OURS) for node in ("n1", "n2")))
    await site.running(plane, "low-n1", "low-n2")
    fleet.pause("node-driver-site")
    plane.apply(o.pod("urgent", "vlan", **URGENT))
    node = (await site.waiting(plane, "urgent", "preempted pod"))["status"]["nominatedNodeName"]
    (other,) = {"n1", "n2"} - {node}
    plane.kubectl("delete", "pod", f"low-{node}", "--force", "--grace-period=0")
    site.restart_agent(fleet, plane)

    async def held_by_the_silent_node():
        return {each.name: each.held for each in await fleet.hub.subnets()}["net"] == 1

    await eventually(held_by_the_silent_node)
    _, text = await site.explained(fleet, "urgent")
    assert "its node has not confirmed that" in text and f"moorline release --node {node}" in text
    found = site.pods(plane)
    assert "nodeName" not in found["urgent"]["spec"] and site.is_ready(found[f"low-{other}"])
    fleet.resume("node-driver-site")
    assert await site.running(plane, "urgent", f"low-{other}") == [node, other]


async def test_a_higher_pod_takes_over_a_nomination_and_a_deleted_preemptor_holds_nothing(plane, fleet):
    whole = {"requests": {"cpu": 4}, **o.on("n1")}
    plane.apply(site.held(o.pod("low", **whole, **OURS)))
    await site.running(plane, "low")
    plane.apply(o.pod("urgent", **whole, **URGENT))
    await site.waiting(plane, "urgent", "preempted pod")
    plane.apply(o.pod("dire", priorityClassName="dire", **whole, **OURS))
    await site.waiting(plane, "dire", "1 terminating pod")
    assert "nominatedNodeName" not in (await site.waiting(plane, "urgent", "too little CPU"))["status"]
    plane.kubectl("delete", "pod", "dire")
    await site.waiting(plane, "urgent", "1 terminating pod")
    site.let_go(plane, "low")
    await site.running(plane, "urgent")


async def test_a_budget_steers_the_choice_and_another_schedulers_nomination_is_kept(plane, fleet):
    whole = {"requests": {"cpu": 4}, **OURS}
    plane.apply(
        o.pod("guarded", labels={"app": "db"}, **o.on("n1"), **whole),
        o.pod("dearer", priorityClassName="some", **o.on("n2"), **whole),
        o.budget("db", "db", minAvailable=1),
    )
    await site.running(plane, "guarded", "dearer")
    plane.apply(o.pod("urgent", priorityClassName="urgent", **whole))
    assert await site.running(plane, "urgent", "guarded") == ["n2", "n1"]

    plane.apply(o.pod("theirs", requests={"cpu": 4}, priorityClassName="some"))
    plane.kubectl("patch", "pod", "theirs", "--subresource=status", "-p", '{"status":{"nominatedNodeName":"n1"}}')
    plane.kubectl("delete", "pod", "guarded")
    plane.apply(o.pod("small", requests={"cpu": 1}, **OURS))
    await site.waiting(plane, "small", "too little CPU (2 nodes")
    plane.kubectl("delete", "pod", "theirs")
    assert await site.running(plane, "small") == ["n1"]


async def test_a_submitted_pod_preempts_by_the_clusters_class_and_can_be_deleted_while_it_waits(plane, fleet):
    whole = {"requests": {"cpu": 4}, **o.on("n1")}
    await fleet.apply(VLAN, site.held(o.pod("low", "vlan", **whole)))
    await fleet.running_pods(1)
    await fleet.apply(o.pod("boastful", "vlan", priority=5000, **whole))
    await fleet.when(lambda pods: codes(pods["boastful"]) == {"insufficient-cpu", "node-affinity"})
    await fleet.apply(o.pod("first", "vlan", priorityClassName="urgent", **whole))
    pods = await fleet.when(lambda pods: codes(pods["first"]) == {"awaiting-victims"})
    assert (pods["first"].state, pods["first"].cluster) == ("pending", "site")
    assert "pod default/low on n1" in (await site.explained(fleet, "first"))[1]
    await fleet.delete("first")
    await fleet.when(lambda pods: "first" not in pods)
    assert "first" not in site.pods(plane)

    await fleet.apply(o.pod("second", "vlan", priorityClassName="urgent", **whole))
    await fleet.when(lambda pods: codes(pods["second"]) == {"awaiting-victims"})
    await eventually(lambda: [record["pod"][1] for record in nominations(plane)] == ["second"])
    fleet.kill("agent-site")
    site.let_go(plane, "low")
    await eventually(lambda: "low" not in site.pods(plane))
    site.restart_agent(fleet, plane)
    pods = await fleet.when(lambda pods: pods["second"].phase == "Running" and pods["low"].state == "failed")
    assert pods["boastful"].state == "pending" and leases(plane).keys() == {"second"}


async def test_in_a_fleet_one_cluster_preempts_and_only_if_none_has_room(fleet_of):
    hosts = [o.host(f"{cluster}1", cluster, cpu=4) for cluster in "abc"]
    whole = {"requests": {"cpu": 4}}
    async with fleet_of(hosts, o.priority_class("urgent", 1000), o.priority_class("some", 10)) as fleet:
        await fleet.apply(
            o.pod("dearer", priorityClassName="some", **o.on("a1"), **whole), o.pod("low", **o.on("b1"), **whole)
        )
        await fleet.running_pods(2)
        await fleet.apply(o.pod("first", priorityClassName="urgent", **whole))
        assert (await fleet.running_pods(3))["first"].cluster == "c"
        await fleet.apply(o.pod("second", priorityClassName="urgent", **whole))
        pods = await fleet.when(lambda pods: pods["second"].phase == "Running" and pods["low"].state == "failed")
        assert pods["second"].cluster == "b" and pods["dearer"].phase == "Running"
        assert [pod.name for pod in (await fleet.cluster("a").list(kinds.POD)).objects] == ["dearer"]


async def test_a_class_that_only_the_clusters_have_orders_the_hubs_queue(fleet_of):
    whole = {"requests": {"cpu": 4}}
    async with fleet_of(o.host("a1", "a", cpu=4), o.priority_class("patient", 9, preemptionPolicy="Never")) as fleet:
        await fleet.apply(o.pod("holder", **whole))
        await fleet.running_pods(1)
        await fleet.apply(o.pod("older", **whole), o.pod("patient", priorityClassName="patient", **whole))
        await fleet.when(lambda pods: codes(pods["older"]) == codes(pods["patient"]) == {"insufficient-cpu"})
        await fleet.delete("holder")
        pods = await fleet.when(lambda pods: "holder" not in pods and any(pod.phase for pod in pods.values()))
        assert (pods["patient"].state, pods["older"].state) == ("placed", "pending")

"""Growing and shrinking, on simulated clusters that boot nodes."""

import pytest

from moorline_agent.autoscaler.scale_down import KEEP_NODE, SAFE_TO_EVICT
from moorline_model import kinds, names
from moorline_model.node_groups.templates import MAX_SIZE, MIN_SIZE
from tests.services.test_fleet import placed
from tests.services.test_scaling import groups, when_group
from tests.support import objects as o
from tests.support.planning import codes
from tests.support.waiting import eventually
from tests.unit.scheduling.test_growing import ETH0, NET, group

VLAN = o.template("net", o.network(o.vlan(300, NET)))
DEPLOYMENT = kinds.GROUPS[0]


@pytest.fixture(autouse=True)
def hasty(monkeypatch):
    monkeypatch.setenv("MOORLINE_UNNEEDED_SECONDS", "2")


async def size(fleet, cluster="default", name="g"):
    return (await fleet.cluster(cluster).get(DEPLOYMENT, ("default", name))).spec.replicas


async def test_two_clusters_together_add_no_more_nodes_than_the_addresses_can_use(fleet_of, monkeypatch):
    monkeypatch.delenv("MOORLINE_UNNEEDED_SECONDS")
    world = [group(settings={MAX_SIZE: "2"}, cluster="a"), group(cluster="b"), ETH0]
    async with fleet_of(world, o.subnet("net", NET, rangeEnd="10.1.0.3")) as fleet:
        for name in "ab":
            await when_group(fleet, "g", bool, name)
        await fleet.apply(VLAN, o.pods(6, "net"))
        await fleet.when(
            lambda pods: len(placed(pods)) == 3 and all(p.node or "subnet-exhausted" in codes(p) for p in pods.values())
        )
        assert [await size(fleet, name) for name in "ab"] == [2, 1]


async def test_a_fleet_pod_hears_why_no_group_helps_until_one_does(fleet_of):
    async with fleet_of(group(), o.subnet("net", NET)) as fleet:
        await fleet.apply(VLAN, o.pod("p", "net"))
        await fleet.when(lambda pods: "list its nodes' interfaces in a DeviceTemplate" in pods["p"].reason)
        await fleet.cluster("default").create(
            kinds.DEVICE_TEMPLATE, ETH0 | {"metadata": {"name": "g", "namespace": "default"}}
        )
        await fleet.running_pods(1)


async def test_only_idle_nodes_go_and_the_minimum_stays(fleet_of):
    world = group(settings={MIN_SIZE: "1"}, replicas=6)
    roles = {"busy": {}, "daemon": {}, "unsafe": {SAFE_TO_EVICT: "false"}}
    world["metadata"]["annotations"][patience := "cluster.x-k8s.io/autoscaling-options-scaledownunneededtime"] = "1h"
    async with fleet_of(world, ETH0, o.subnet("net", NET)) as fleet:
        cluster = fleet.cluster("default")

        async def nodes():
            return {each.name: each for each in (await cluster.list(kinds.NODE)).objects}

        await when_group(fleet, "g", lambda each: each.ready == 6, "default")
        homes = dict(zip([*roles, "kept", "leased", "empty"], await nodes(), strict=True))
        for role, marks in roles.items():
            pod = o.pod(role, annotations=marks, namespace="default", nodeName=homes[role])
            pod["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "d"}] * (role != "busy")
            await cluster.create(kinds.POD, pod)
        await cluster.update(kinds.NODE, ("", homes["kept"]), {"metadata": {"annotations": {KEEP_NODE: "true"}}})
        await fleet.apply(VLAN, o.pod("leased", "net", nodeSelector={"kubernetes.io/hostname": homes["leased"]}))
        await fleet.running_pods(1)
        fleet.kill("node-driver-default")  # so the lease outlives its pod
        await cluster.delete(kinds.POD, await cluster.get(kinds.POD, ("default", "leased")), force=True)

        await cluster.update(DEPLOYMENT, ("default", "g"), {"metadata": {"annotations": {patience: None}}})

        async def only(*roles):
            assert (await nodes()).keys() == {homes[role] for role in roles} and await size(fleet) == len(roles)
            return True

        await eventually(lambda: only("busy", "unsafe", "kept", "leased"))
        fleet.child("node-driver-default").start()
        await eventually(lambda: only("busy", "unsafe", "kept"))
        for role in ("busy", "unsafe"):
            await cluster.delete(kinds.POD, await cluster.get(kinds.POD, ("default", role)), force=True)
        await eventually(lambda: only("kept"))
        assert not (await nodes())[homes["kept"]].spec.unschedulable


async def test_nothing_goes_during_a_rollout_and_an_interrupted_removal_is_undone(fleet_of):
    def generation(number):
        each = group(
            f"g-{number}", {"machinedeployment.clusters.x-k8s.io/revision": str(number)}, None, "MachineSet", replicas=1
        )
        each["metadata"]["ownerReferences"] = [{"kind": "MachineDeployment", "name": "g"}]
        return each

    async with fleet_of(group(replicas=1), generation(1), generation(2), group("other", replicas=1)) as fleet:
        cluster = fleet.cluster("default")
        await when_group(fleet, "g", lambda each: (each.state, each.ready) == ("rolling-out", 1), "default")
        await when_group(fleet, "other", lambda each: each.replicas == each.ready == 0, "default")
        (node,), (machine,) = [(await cluster.list(kind)).objects for kind in (kinds.NODE, kinds.MACHINE)]
        mark = {names.REMOVING: "2001-01-01T00:00:00Z"}
        await cluster.update(kinds.NODE, node.key, {"metadata": {"annotations": mark}, "spec": {"unschedulable": True}})
        await cluster.update(
            kinds.MACHINE, machine.key, {"metadata": {"annotations": mark | {"cluster.x-k8s.io/delete-machine": "x"}}}
        )

        async def undone():
            marked = (await cluster.get(kinds.MACHINE, machine.key)).metadata.annotations
            return not marked and not (await cluster.get(kinds.NODE, node.key)).spec.unschedulable

        await eventually(undone)
        assert (await groups(fleet, "default"))["g"].replicas == 1
        await cluster.update(kinds.GROUPS[1], ("default", "g-1"), {"spec": {"replicas": 0}})
        await when_group(fleet, "g", lambda each: each.replicas == 0, "default")


async def test_a_dead_nodes_lease_comes_back_when_its_machine_is_destroyed(fleet_of):
    async with fleet_of(group(), ETH0, o.subnet("net", NET)) as fleet:
        cluster = fleet.cluster("default")
        await fleet.apply(VLAN, o.pod("p", "net"))
        node = (await fleet.running_pods(1))["p"].node
        await cluster.update(kinds.MACHINE, ("default", node), {"status": {"nodeRef": {"name": node}}}, status=True)
        fleet.kill("node-driver-default")
        await cluster.delete(kinds.POD, await cluster.get(kinds.POD, ("default", "p")), force=True)
        await fleet.when(lambda pods: "waiting for node" in (pods["p"].reason or ""))
        await fleet.used("net", 1)
        await cluster.update(DEPLOYMENT, ("default", "g"), {"spec": {"replicas": 0}})
        await fleet.used("net", 0)


async def test_a_machine_pool_shrinks_only_when_all_its_nodes_can_go(fleet_of):
    world = [group("pool", kind="MachinePool", replicas=2), group("clock", replicas=0)]
    async with fleet_of(world) as fleet:
        cluster, (pools,) = fleet.cluster("default"), (kind for kind in kinds.GROUPS if kind.name == "MachinePool")

        async def replicas(kind, name):
            return (await cluster.get(kind, ("default", name))).spec.replicas

        async def gone(kind, name):
            return await replicas(kind, name) == 0

        await fleet.apply(o.pod("busy"))
        await fleet.running_pods(1)
        for _ in range(2):  # the other group's nodes come and go, which shows that the pool has been looked at
            await cluster.update(DEPLOYMENT, ("default", "clock"), {"spec": {"replicas": 1}})
            await eventually(lambda: gone(DEPLOYMENT, "clock"))
        assert await replicas(pools, "pool") == 2
        await fleet.delete("busy")
        await eventually(lambda: gone(pools, "pool"))

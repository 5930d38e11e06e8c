"""Pods that wait for volumes or devices, on real API servers.

Kubernetes' own controller binds the static volumes. The simulator's stands in for a CSI provisioner.
"""

import json

import pytest

from moorline_common.runtime.clock import Clock
from moorline_kube.rest import RestClient
from moorline_model import names
from moorline_model.k8s.storage import SELECTED_NODE
from moorline_simulator.volumes import SimulatedVolumes
from tests.services.test_real_clusters import NET, leases
from tests.support import objects as o
from tests.support import site
from tests.support.control_plane import CONSUMABLE, ControlPlane
from tests.support.planning import codes
from tests.support.waiting import eventually

OURS = {"schedulerName": names.SCHEDULER}
VLAN = o.template("vlan", o.network(o.vlan(310, NET)))
CLASSES = o.storage_class("local"), o.storage_class("fast", "disk.example.com")
GATES = f"{CONSUMABLE},DRAExtendedResource=true,DRADeviceBindingConditions=true"


@pytest.fixture
def plane(tmp_path):
    with ControlPlane.running(tmp_path / "plane", GATES) as running:
        running.apply(o.node("n1"), o.node("n2"), VLAN, *CLASSES)
        yield running


@pytest.fixture
async def fleet(plane, fleet_of):
    async with fleet_of(o.subnet("net", NET), real={"site": plane.kubeconfig}) as running:
        yield running


async def provision(plane):
    async with RestClient.open(plane.kubeconfig) as client:
        await SimulatedVolumes(client, Clock()).run()


def selected_node(plane, claim):
    return plane.get("pvc", claim)["metadata"].get("annotations", {}).get(SELECTED_NODE)


async def test_volumes_are_bound_and_provisioned_and_a_waiting_pod_holds_its_vlan(plane, fleet, background):
    # Static volumes, for a StatefulSet whose members choose at the same time.
    template = {"metadata": {"name": "data"}, "spec": o.volume_claim_spec("local")}
    database = o.workload(
        "StatefulSet", "db", replicas=3, podManagementPolicy="Parallel", volumeClaimTemplates=[template]
    )
    plane.apply(*(o.local_volume(f"pv-{n}", node, "local") for n, node in enumerate(("n2", "n2", "n1"))), database)
    assert sorted(await site.running(plane, "db-0", "db-1", "db-2")) == ["n1", "n2", "n2"]
    plane.kubectl("scale", "statefulset", "db", "--replicas=4")
    await site.waiting(
        plane, "db-3", "no volume can be bound or provisioned there for volume claim data-db-3 (2 nodes)"
    )

    # No provisioner runs yet.
    plane.apply(o.volume_claim("slow", "fast"), o.pod("slow", "vlan", volumes=o.mounts("slow"), **OURS))
    first = (await site.waiting(plane, "slow", "waiting for volume claim slow to be bound"))["status"][
        "nominatedNodeName"
    ]
    assert selected_node(plane, "slow") == first
    plane.kubectl("annotate", "pvc", "slow", f"{SELECTED_NODE}-")
    (node,) = {"n1", "n2"} - {first}
    await eventually(lambda: selected_node(plane, "slow") == node)
    await site.waiting(plane, "slow", f"holds its place on node {node}")
    site.restart_agent(fleet, plane)
    plane.apply(o.pod("rival", "vlan", **o.on(node), **OURS), *o.pods(40, **OURS))
    await site.waiting(plane, "rival", "VLAN 310 on eth0 is taken")
    await site.running(plane, *(f"p{n}" for n in range(40)))
    data, text = await site.explained(fleet, "slow")
    assert data["situation"] == "held-back" and "kubectl describe pvc" in text
    assert f"pod default/slow on {node} has VLAN 310 on eth0" in (await site.explained(fleet, "rival"))[1]
    assert (await fleet.command("audit")).returncode == 0

    # Generic ephemeral volumes, of a local pod and of a submitted one.
    plane.apply(o.pod("scratch", volumes=[o.ephemeral("tmp", "fast")], **OURS))
    await fleet.apply(VLAN, o.pod("submitted", "vlan", volumes=[o.ephemeral("tmp", "fast")]))
    await fleet.when(lambda pods: codes(pods["submitted"]) == {"awaiting-volume"})
    background(provision(plane))
    assert (await site.running(plane, "slow", "submitted", "scratch"))[:2] == [node, first]
    await fleet.running_pods(1)
    assert leases(plane).keys() == {"slow", "submitted"}


async def test_extended_resources_and_binding_conditions(plane, fleet):
    gpu = "example.com/gpu"
    plane.apply(
        o.node("plugin", extra={gpu: "1"}), o.device_class(extendedResourceName=gpu), o.devices("n1", o.device("d0"))
    )

    def asking(name):
        pod = o.pod(name, **OURS)
        pod["spec"]["containers"][0]["resources"] = {"limits": {gpu: "1"}}
        return pod

    plane.apply(asking("a"), asking("b"))
    nodes = dict(zip(await site.running(plane, "a", "b"), "ab", strict=True))
    assert nodes.keys() == {"n1", "plugin"}
    found = site.pods(plane)
    (claim,) = plane.get("resourceclaims")
    assert "extendedResourceClaimStatus" not in found[nodes["plugin"]]["status"]
    assert found[nodes["n1"]]["status"]["extendedResourceClaimStatus"] == {
        "resourceClaimName": claim["metadata"]["name"],
        "requestMappings": [{"containerName": "main", "resourceName": gpu, "requestName": "container-0-request-0"}],
    }
    assert claim["metadata"]["annotations"]["resource.kubernetes.io/extended-resource-claim"] == "true"
    await fleet.apply(asking("c"))
    await fleet.when(lambda pods: codes(pods["c"]) == {"insufficient-devices", "insufficient-resource"})
    plane.kubectl("delete", "pod", nodes["n1"])
    assert (await fleet.running_pods(1))["c"].node == "n1"
    await fleet.delete("c")
    await eventually(lambda: not plane.get("resourceclaims"))

    driver = "fabric.example.com"
    remote = o.device("far", bindsToNode=True, bindingConditions=["Attached"], bindingFailureConditions=["Failed"])
    plane.apply(
        o.device_class("fabric", driver),
        o.devices(None, remote, driver=driver),
        o.claim("far", {"requests": [o.want(of="fabric")]}),
        o.pod("far", "vlan", claims=["far"], **OURS),
    )

    def report(condition):
        status = {
            "type": condition,
            "status": "True",
            "reason": "Test",
            "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }
        devices = [{"driver": driver, "pool": "shared", "device": "far", "conditions": [status]}]
        patch = json.dumps({"status": {"devices": devices}})
        plane.kubectl("patch", "resourceclaim", "far", "--subresource=status", "--type=merge", "-p", patch)

    first = (await site.waiting(plane, "far", "binding condition Attached"))["status"]["nominatedNodeName"]
    assert plane.get("resourceclaim", "far")["status"]["allocation"]["allocationTimestamp"]
    report("Failed")
    await eventually(lambda: site.pods(plane)["far"]["status"].get("nominatedNodeName", first) != first)
    second = (await site.waiting(plane, "far", "binding condition Attached"))["status"]["nominatedNodeName"]
    site.restart_agent(fleet, plane)
    plane.apply(o.pod("after-the-restart", **OURS))
    await site.running(plane, "after-the-restart")
    assert "nodeName" not in site.pods(plane)["far"]["spec"] and leases(plane)["far"]["node"] == second
    report("Attached")
    assert await site.running(plane, "far") == [second]

"""Node groups on real API servers. `tests/conformance` runs these on Cluster API's own CRDs."""

import json

import pytest

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import Unavailable
from moorline_model.node_groups.templates import PRIORITY
from tests.services.test_real_clusters import NET, bound, reason
from tests.support import objects as o
from tests.support import site
from tests.support.cluster_api import API, INFRASTRUCTURE, ClusterApi, Provider, device_template, replicas
from tests.support.control_plane import ControlPlane
from tests.support.waiting import eventually

GPUS = {"dra-driver": o.GPU, "gpu-count": "2"}
NEEDS_GPU = [o.device_class(), o.template("gpu", {"requests": [o.want()]})]
OURS = {"schedulerName": "moorline"}


@pytest.fixture
def api():
    return ClusterApi()


def two_gpus(node):
    return [o.devices(node, o.device("a", {"model": "x"}), o.device("b", {"model": "x"}))]


def eth0(node):
    return [o.nics(node)]


async def groups(fleet, cluster="site"):
    try:
        return {
            each.group.rpartition("/")[2]: each
            for each in (await fleet.bus.call(subjects.GROUPS, m.Empty(), cluster)).groups
        }
    except Unavailable as error:
        raise AssertionError(error) from None


async def when_group(fleet, name, condition, cluster="site"):
    async def check():
        found = (await groups(fleet, cluster)).get(name)
        assert found and condition(found), found
        return found

    return await eventually(check)


async def when_schedulers_know_of_groups(fleet, clusters):
    """A scheduler asks a cluster to grow only once a heartbeat has counted its groups."""
    counts = {}
    async with fleet.bus.listening(subjects.HEARTBEAT, lambda beat, cluster: counts.update({cluster: beat.groups})):
        await eventually(lambda: all(map(counts.get, clusters)))


async def test_groups_wake_from_zero_for_gpus_and_for_vlans_as_far_as_addresses_go(api, plane, fleet_of, background):
    api.install(plane)
    capacity = {"capacity": {"cpu": "8", "memory": "32Gi"}}
    plane.apply(
        api.group("cards", GPUS),
        api.group("links", {"cpu": "", "memory": ""}, "MachinePool"),
        o.make(f"{INFRASTRUCTURE}/v1beta1", "TestMachineTemplate", "links", status=capacity),
        device_template("links", "eth0"),
        api.group("broken", {"cpu": "many"}, "MachineSet"),
        *NEEDS_GPU,
        o.template("vlan", o.network(o.vlan(300, NET))),
    )
    provider = Provider(api, plane, {"site": plane}, {"cards": two_gpus, "links": eth0})
    background(provider.run())
    subnet = o.subnet("net", NET, rangeEnd="10.1.0.3")
    async with fleet_of(subnet, real={"site": plane.kubeconfig}, scaling=True) as fleet:
        shown = await when_group(fleet, "links", lambda group: group.state == "ready")
        assert shown.sources["resource/cpu"] == "infrastructure template" and "DeviceTemplate" in shown.sources.values()
        assert "cpu is 'many'" in (await fleet.command("get", "groups")).stdout

        plane.apply(*o.pods(5, "gpu", prefix="gpu", **OURS))
        await eventually(lambda: len(bound(plane)) == 5)
        assert replicas(plane) == {"cards": 3, "links": 0, "broken": 0}

        plane.apply(*o.pods(3, "vlan", prefix="vlan", **OURS))
        await eventually(lambda: len(bound(plane)) == 8)
        assert replicas(plane) == {"cards": 3, "links": 3, "broken": 0}

        plane.apply(o.pod("late", "vlan", **OURS), o.pod("huge", requests={"cpu": "9"}, **OURS))
        await eventually(lambda: "is exhausted" in reason(plane, "late") and "/broken: " in reason(plane, "huge"))
        assert reason(plane, "late").endswith("More nodes would not help.")
        assert "/cards: on a new node, too little CPU (needs 9, 8 free)" in reason(plane, "huge")
        assert max(provider.sizes["cards"]) == max(provider.sizes["links"]) == 3 == replicas(plane)["links"]
        assert fleet.metrics("agent-site")["moorline_agent_scale_up_seconds_count", "decide"] >= 2


async def test_a_device_template_says_whether_it_is_in_effect(api, plane, fleet_of):
    def verdict():
        status = plane.get("devicetemplate", "links")["status"]
        (ready,) = status["conditions"]
        return status["observedGeneration"], ready["status"], ready["reason"]

    api.install(plane)
    template = device_template("links", "eth0")
    plane.apply(template)
    assert verdict() == (0, "Unknown", "Pending")
    async with fleet_of(real={"site": plane.kubeconfig}, scaling=True):
        await eventually(lambda: verdict() == (1, "False", "NoNodeGroup"))
        plane.apply(api.group("links", {}))
        await eventually(lambda: verdict() == (1, "True", "Applied"))
        template["spec"]["interfaces"][0]["vlans"] = "9000"
        plane.apply(template)
        await eventually(lambda: verdict() == (2, "False", "Refused"))
        assert "interface eth0: " in plane.kubectl("get", "devicetemplates", "-o", "wide")


async def test_late_slices_cause_no_second_scale_up_and_absent_ones_a_timeout(api, plane, fleet_of, background):
    api.install(plane)
    fpga = {"dra-driver": "fpga.example.com", "gpu-count": "1"}
    hasty = {PRIORITY: "1", "cluster.x-k8s.io/autoscaling-options-maxnodeprovisiontime": "4s"}
    wanted = [o.device_class("fpga", "fpga.example.com"), o.template("fpga", {"requests": [o.want(of="fpga")]})]
    plane.apply(api.group("slow", GPUS), api.group("dud", fpga | hasty), api.group("spare", fpga), *NEEDS_GPU, *wanted)
    slices = {"spare": lambda node: [o.devices(node, o.device("f"), driver="fpga.example.com")]}
    provider = Provider(api, plane, {"site": plane}, slices)
    background(provider.run())
    async with fleet_of(real={"site": plane.kubeconfig}, scaling=True) as fleet:
        plane.apply(o.pod("patient", "gpu", **OURS))
        await eventually(
            lambda: plane.get("nodes") and "to be added to MachineDeployment/default/slow" in reason(plane, "patient")
        )
        fleet.restart("agent-site")
        await when_group(fleet, "slow", lambda group: (group.state, group.arriving) == ("growing", 1))

        plane.apply(o.pod("moved", "fpga", **OURS))  # the new agent looks at both pods many times until this is bound
        await eventually(lambda: bound(plane).get("moved", "").startswith("spare-") and replicas(plane)["dud"] == 0)
        fleet.restart("agent-site")
        dud = await when_group(fleet, "dud", lambda group: group.state == "backing-off")
        assert "published no devices of fpga.example.com within 4 s" in dud.reason

        slices["slow"] = two_gpus
        await eventually(lambda: "patient" in bound(plane) and provider.sizes["dud"][-1] == 0)
        assert provider.sizes == {"slow": [0, 1], "dud": [0, 1, 0], "spare": [0, 1]} and not provider.unmarked


async def test_one_cluster_grows_for_a_fleet_pod_and_shrinks_to_zero(
    api, plane, fleet_of, background, tmp_path, monkeypatch
):
    """The first cluster also keeps the second's groups."""
    monkeypatch.setenv("MOORLINE_MANAGEMENT_KUBECONFIG", str(plane.kubeconfig))
    monkeypatch.setenv("MOORLINE_UNNEEDED_SECONDS", "3")
    api.install(plane)
    plane.apply(*(each for n in "ab" for each in (api.group(n, cluster=n), device_template(n, "eth0"))))
    with ControlPlane.running(tmp_path / "second") as second:
        planes = {"a": plane, "b": second}
        provider = Provider(api, plane, planes, {"a": eth0, "b": eth0})
        background(provider.run())
        real = {name: each.kubeconfig for name, each in planes.items()}
        async with fleet_of(o.subnet("net", NET), real=real, scaling=True, schedulers=2) as fleet:
            for name in planes:
                await when_group(fleet, name, lambda group: group.state == "ready", name)
                assert list(await groups(fleet, name)) == [name]
            await when_schedulers_know_of_groups(fleet, planes)
            for home, marks in (("a", {}), ("b", {"moorline.dev/preferred-clusters": "b"})):
                text = o.as_yaml(o.template("vlan", o.network(o.vlan(300, NET))), o.pod("p", "vlan", annotations=marks))
                applied = await fleet.command("apply", "-f", "-", "--wait", 60, "-o", "json", text=text)
                assert applied.returncode == 0 and json.loads(applied.stdout)["pods"][0]["cluster"] == home, applied
                assert replicas(plane) == {"a": 0, "b": 0, home: 1}
                await fleet.delete("p")
                await eventually(lambda home=home: replicas(plane)[home] == 0 and not planes[home].get("nodes"))
            assert provider.sizes == {"a": [0, 1, 0], "b": [0, 1, 0]} and not provider.unmarked
            fleet.restart("agent-b")
            await when_group(fleet, "b", lambda group: group.sources.get("resource/cpu") == "node b-1", "b")


async def test_a_group_grows_for_kube_schedulers_pod_unless_its_cluster_is_paused(api, plane, fleet_of, background):
    api.install(plane)
    plane.start_scheduler()
    plane.apply(o.make(f"{API}/v1beta1", "Cluster", "site", spec={"paused": True}), api.group("big", {"cpu": "8"}))
    provider = Provider(api, plane, {"site": plane}, {})
    background(provider.run())

    expendable = {"priorityClassName": "filler", "terminationGracePeriodSeconds": 0}

    def told(reason):
        return {e["involvedObject"]["name"]: e["message"] for e in plane.get("events") if e["reason"] == reason}

    async with fleet_of(real={"site": plane.kubeconfig}, scaling=True):
        plane.apply(o.priority_class("filler", -11))
        plane.apply(
            *o.pods(2, requests={"cpu": 5}),
            o.pod("huge", requests={"cpu": 9}),
            o.pod("filler", requests={"cpu": 8}, **expendable),  # it may get to a new node first, and be preempted
        )
        await eventually(lambda: "Cluster site is paused" in told("NotTriggerScaleUp").get("p0", ""))
        assert replicas(plane) == {"big": 0}
        plane.kubectl("patch", "cluster", "site", "--type=merge", "-p", '{"spec":{"paused":false}}')
        await eventually(lambda: bound(plane).keys() == {"p0", "p1"})
        await eventually(lambda: told("TriggeredScaleUp").keys() == {"p0", "p1"})
        assert max(provider.sizes["big"]) == 2

        # Nobody runs the scheduler `slow`, so the agent is sure to see a pod that has yet to preempt.
        plane.kubectl("delete", "pod", "filler", "--ignore-not-found")
        plane.apply(*(o.pod(f"on-{n}", requests={"cpu": 3}, nodeName=n, **expendable) for n in bound(plane).values()))
        unschedulable = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
        for name, cpu in (("small", 2), ("large", 6)):
            plane.apply(o.pod(name, requests={"cpu": cpu}, schedulerName="slow"))
            plane.kubectl("patch", "pod", name, "--subresource=status", "-p", json.dumps({"status": unschedulable}))
        await eventually(lambda: "large" in told("TriggeredScaleUp"))
        assert replicas(plane) == {"big": 3} and "small" not in told("TriggeredScaleUp")


async def test_two_clusters_add_nodes_for_the_last_addresses_once_across_a_restart(api, plane, fleet_of, tmp_path):
    """No provider runs, so the nodes never come, and the addresses stay unused."""
    with ControlPlane.running(tmp_path / "second") as second:
        planes = {"a": plane, "b": second}
        for name, own in planes.items():
            api.install(own)
            own.apply(api.group("g", cluster=name), device_template("g", "eth0"))
            own.apply(o.template("vlan", o.network(o.vlan(300, NET))))
        real = {name: each.kubeconfig for name, each in planes.items()}
        async with fleet_of(o.subnet("net", NET, rangeEnd="10.1.0.2"), real=real, scaling=True) as fleet:
            plane.apply(*o.pods(2, "vlan", **OURS))
            await eventually(lambda: replicas(plane) == {"g": 2})
            second.apply(*o.pods(2, "vlan", **OURS))
            await eventually(lambda: "is exhausted" in reason(second, "p1"))
            site.restart_agent(fleet, plane, "a")
            await when_group(fleet, "g", lambda group: group.arriving == 2, "a")
            plane.kubectl("delete", "pod", "p1")
            await eventually(lambda: replicas(second)["g"])
            await eventually(lambda: sum("is exhausted" in reason(second, name) for name in ("p0", "p1")))
            assert replicas(second) == {"g": 1} and "to be added" in reason(plane, "p0")


async def test_a_rollout_that_replaces_its_pod_adds_no_node(api, plane, fleet_of):
    api.install(plane)
    deployment = o.workload("Deployment", "gw", "vlan", minReadySeconds=500)
    deployment["metadata"]["annotations"] = {"moorline.dev/rollout": "replace"}
    plane.apply(o.node("n1"), api.group("g"), device_template("g", "eth0"), o.template("vlan", o.network(o.vlan(300))))
    async with fleet_of(real={"site": plane.kubeconfig}, scaling=True):
        await eventually(lambda: plane.get("resourceslices"))
        plane.apply(deployment)
        (old,) = await eventually(lambda: [name for name, pod in site.pods(plane).items() if site.is_ready(pod)])
        plane.kubectl("rollout", "restart", "deployment/gw")
        await eventually(lambda: old not in (found := bound(plane)) and found)
        plane.apply(o.pod("huge", requests={"cpu": 9}, **OURS))
        await eventually(lambda: "no group can add" in reason(plane, "huge"))
        assert len(site.pods(plane)) == 3 and replicas(plane) == {"g": 0}

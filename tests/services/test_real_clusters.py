"""The services against real control planes, checked with kubectl."""

import asyncio
import json
import signal
import subprocess

import pytest

from moorline_common.errors import Conflict
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.k8s.claims import DeviceStatus, NetworkData
from tests.support import objects as o
from tests.support.control_plane import ControlPlane
from tests.support.fleet import MOORLINE, moorline
from tests.support.planning import codes
from tests.support.programs import ROOT, require
from tests.support.waiting import eventually, until

NET = "10.1.0.0/24"


def lease(claim):
    return next((each["data"] for each in claim.get("status", {}).get("devices", ()) if "data" in each), None)


def leases(plane):
    return {found["pod"]: found for claim in plane.get("resourceclaims", "-A") if (found := lease(claim))}


def bound(plane):
    return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in plane.get("pods") if "nodeName" in pod["spec"]}


def reason(plane, name):
    return next((each.get("message", "") for each in plane.get("pod", name)["status"].get("conditions", ())), "")


def test_up_apply_and_delete_on_two_clusters_with_and_without_consumable_capacity(tmp_path):
    require("nats-server", install="make nats")
    with ControlPlane.running(tmp_path / "on") as gate_on, ControlPlane.running(tmp_path / "off", gates="") as gate_off:
        planes = {"test": gate_on, "test-2": gate_off}
        for name, plane in planes.items():
            plane.apply(o.node(f"{name}-node"))
        configs = [word for plane in planes.values() for word in ("--kubeconfig", plane.kubeconfig)]
        with subprocess.Popen([*MOORLINE, "up", "--nats-port", "0", *configs], stdout=subprocess.PIPE, text=True) as up:
            try:
                nats = "--nats", next(line.split()[-1] for line in up.stdout if "is ready at" in line)
                devices = o.network(o.vlan(300, NET, NET), o.macvlan(NET), o.macvlan(NET))
                text = o.as_yaml(o.subnet("net", NET), o.template("net", devices), o.pods(2, "net"))
                applied = moorline("apply", "-f", "-", "--wait", 60, "-o", "json", *nats, text=text)
                assert applied.returncode == 0, applied
                reports = json.loads(applied.stdout)["pods"]
                assert {report["cluster"] for report in reports} == planes.keys()
                for report in reports:
                    check_placement(planes[report["cluster"]], report, gate=report["cluster"] == "test")
                assert len({a for report in reports for each in report["attachments"] for a in each["addresses"]}) == 8

                deleted = moorline("delete", "p0", "p1", *nats)
                assert deleted.returncode == 0, deleted
                assert [plane.get("pods,resourceclaims", "-A") for plane in planes.values()] == [[], []]
                until(
                    lambda: (
                        json.loads(moorline("get", "subnets", "-o", "json", *nats).stdout)["subnets"][0]["used"] == 0
                    )
                )
                assert moorline("delete", "subnet", "net", *nats).returncode == 0
                until(lambda: all(len(plane.get("resourceslices")) == 1 for plane in planes.values()))
            finally:
                up.send_signal(signal.SIGINT)
        assert up.returncode == 0


def check_placement(plane, report, gate):
    pod, (claim,) = plane.get("pod", report["name"]), plane.get("resourceclaims")
    assert pod["spec"]["nodeName"] == report["node"]
    assert claim["status"]["reservedFor"] == [
        {"resource": "pods", "name": report["name"], "uid": pod["metadata"]["uid"]}
    ]
    assert claim["metadata"]["finalizers"] == [names.LEASE_FINALIZER]
    assert (lease(claim)["podUid"], lease(claim)["node"]) == (pod["metadata"]["uid"], report["node"])
    leased = [[each["address"] for each in attachment["addresses"]] for attachment in lease(claim)["attachments"]]
    assert leased == [attachment["addresses"] for attachment in report["attachments"]]
    link, addresses = claim["status"]["allocation"]["devices"]["results"][:2]
    assert link["device"] == "eth0-vlan-300"
    assert addresses.get("consumedCapacity") == ({"ips": "2"} if gate else None)
    until(lambda: plane.get("pod", report["name"])["status"]["phase"] == "Running")
    until(lambda: "networkData" in plane.get("resourceclaims")[0]["status"]["devices"][0])
    published = plane.get("resourceslice", "moorline-subnet-net")["spec"]
    assert "nodeName" not in published and int(published["devices"][0]["capacity"]["ips"]["value"]) >= 4


async def test_a_cluster_schedules_its_own_pods_with_nats_stopped(plane, fleet_of):
    plane.apply(*(o.node(f"n{n}") for n in range(6)), o.template("vlan", o.network(o.vlan(300, NET))))
    async with fleet_of(o.subnet("net", NET), real={"site": plane.kubeconfig}) as fleet:
        await eventually(lambda: plane.answers("get", "resourceslice", "moorline-subnet-net"))
        fleet.kill("nats")
        fleet.child("agent-site").process.terminate()
        fleet.child("agent-site").process.wait()
        fleet.child("agent-site").start()
        plane.apply(
            o.workload("Deployment", "web", "vlan", replicas=3),
            o.workload("StatefulSet", "db", "vlan", replicas=2),
            o.workload("Job", "batch", "vlan"),
        )
        await eventually(lambda: len(bound(plane)) == 6)
        assert len(set(bound(plane).values())) == 6
        assert {name: each["node"] for name, each in leases(plane).items()} == bound(plane)
        assert len({each["attachments"][0]["addresses"][0]["address"] for each in leases(plane).values()}) == 6

        plane.apply(o.pod("late", "vlan", schedulerName="moorline"))
        words = "VLAN 300 on eth0 is taken (6 nodes: needs 1, 0 free). More nodes would help."
        await eventually(lambda: f"moorline  {words}" in plane.kubectl("describe", "pod", "late"))
        assert reason(plane, "late") == words

        plane.kubectl("scale", "deployment/web", "statefulset/db", "--replicas=0")
        await eventually(lambda: not any(name.startswith("web") or name == "db-1" for name in bound(plane)))
        assert len(leases(plane)) == 6 and "late" not in bound(plane)  # no node could confirm yet
        fleet.child("nats").start()
        await eventually(lambda: sorted(name.partition("-")[0] for name in leases(plane)) == ["batch", "late"])
        await eventually(lambda: "late" in bound(plane) and len(plane.get("resourceclaims")) == 2)


async def test_the_agent_counts_what_others_placed_and_follows_kubernetes_protocol_for_their_devices(plane, fleet_of):
    gpus = o.devices("n1", o.device("d0"), o.device("d1"))
    plane.apply(o.node("n1", cpu=2), gpus, o.device_class(), o.template("gpu", {"requests": [o.want()]}))
    plane.spawn(
        "kube-scheduler", kubeconfig=plane.kubeconfig, leader_elect="false", secure_port=0, feature_gates=plane.gates
    )
    plane.apply(o.pod("theirs", "gpu", requests={"cpu": "1500m"}))
    await eventually(lambda: bound(plane))
    async with fleet_of(real={"site": plane.kubeconfig}):
        ours = {"schedulerName": "moorline"}
        gate = [{"name": "example.com/hold"}]
        plane.apply(
            o.pods(2, "gpu", **ours)[0],
            o.pod("big", requests={"cpu": "1"}, **ours),
            o.pod("gated", schedulingGates=gate, **ours),
        )
        await eventually(lambda: "p0" in bound(plane))
        plane.apply(o.pods(2, "gpu", **ours)[1])
        await eventually(
            lambda: "too few devices" in reason(plane, "p1") and "needs 1, 0.5 free" in reason(plane, "big")
        )
        claims = [claim for claim in plane.get("resourceclaims") if claim["status"]]
        assert {claim["status"]["allocation"]["devices"]["results"][0]["device"] for claim in claims} == {"d0", "d1"}
        assert all(claim["metadata"]["finalizers"] == [names.KUBERNETES_FINALIZER] for claim in claims)
        assert "gated" not in bound(plane)
        plane.kubectl("delete", "pod", "theirs")
        plane.kubectl("patch", "pod", "gated", "--type=merge", "-p", '{"spec": {"schedulingGates": null}}')
        await eventually(lambda: bound(plane).keys() == {"p0", "p1", "big", "gated"})


async def test_a_fleet_pod_is_fitted_as_admission_leaves_it_and_refusals_are_reported(plane, fleet_of):
    limits = o.make(
        "v1", "LimitRange", "defaults", spec={"limits": [{"type": "Container", "defaultRequest": {"cpu": "3"}}]}
    )
    plane.apply(
        o.node("small", cpu=2, memory="64Gi"),
        o.node("tainted", cpu=3, taints=[{"key": "a", "effect": "PreferNoSchedule"}]),
        limits,
    )
    async with fleet_of(o.subnet("net", NET), real={"site": plane.kubeconfig}) as fleet:
        await fleet.apply(o.template("net", o.network(o.macvlan(NET))), o.pod("grown", "net"))
        await fleet.when(lambda pods: pods["grown"].node == "tainted")
        await fleet.apply(o.pod("second", "net"), o.pod("homeless", namespace="absent"))
        pods = await fleet.when(lambda pods: codes(pods["second"]) == codes(pods["homeless"]) == {"cluster-refused"})
        assert "too little CPU" in pods["second"].reason and 'namespaces "absent" not found' in pods["homeless"].reason
        assert list(leases(plane)) == ["grown"]
        await fleet.apply(o.make("v1", "Namespace", "absent"))
        await fleet.delete("grown")
        await fleet.when(lambda pods: pods["second"].node and pods["homeless"].node)


async def test_a_standby_takes_over_and_the_old_leader_gives_nothing_twice(plane, fleet_of, monkeypatch):
    monkeypatch.setenv("MOORLINE_LEASE_SECONDS", "4")
    plane.apply(o.node("n1"), o.node("n2"), o.template("net", o.network(o.macvlan(NET))))
    async with fleet_of(o.subnet("net", NET), real={"site": plane.kubeconfig}) as fleet:
        standby = fleet.stack.start("standby", "agent", "--cluster", "site", "--kubeconfig", plane.kubeconfig)
        await eventually(lambda: "standing by" in standby.log.read_text())
        plane.apply(o.workload("Deployment", "web", "net", replicas=80))
        await eventually(lambda: bound(plane))
        fleet.pause("agent-site")
        await eventually(lambda: "leading cluster" in standby.log.read_text() and len(bound(plane)) == 80)
        fleet.resume("agent-site")
        await eventually(lambda: "standing by" in fleet.child("agent-site").log.read_text())
        held = leases(plane)
        assert {name: each["node"] for name, each in held.items()} == bound(plane)
        assert len({each["attachments"][0]["addresses"][0]["address"] for each in held.values()}) == 80


async def test_plan_reads_what_kubectl_prints(plane, fleet_of):
    example = ROOT / "examples/proposed-syntax.yaml"
    plane.apply(o.node("worker-1"))
    async with fleet_of(real={"site": plane.kubeconfig}) as fleet:
        assert (await fleet.command("apply", "-f", example, "--wait", 60)).returncode == 0
        await eventually(lambda: len(plane.get("resourceslices")) == 3)
        dump = plane.kubectl(
            "get", "nodes,pods,resourceslices,resourceclaims,namespaces", "-A", "-o", "yaml", "--show-managed-fields"
        )
    wanted = [(o.template(f"v{n}", o.network(o.vlan(n, "192.0.2.0/26"))), o.pod(f"p{n}", f"v{n}")) for n in (120, 121)]
    result = await asyncio.to_thread(
        moorline, "plan", "-o", "json", "-f", "-", text=f"{dump}---\n{o.as_yaml(*map(list, wanted))}"
    )
    taken, free = json.loads(result.stdout)["pods"]
    assert [each["code"] for each in taken["shortages"]] == ["vlan-taken"]
    assert free["attachments"][0]["addresses"] == ["192.0.2.3/26"]


async def test_a_taint_rule_holds_pods_off_a_device_until_it_is_deleted(tmp_path, fleet_of):
    with ControlPlane.running(tmp_path / "plane", "DRADeviceTaints=true") as plane:
        gpus = o.devices("n1", o.device("d0"), o.device("d1"))
        plane.apply(o.node("n1"), gpus, o.device_class(), o.template("gpu", {"requests": [o.want()]}))
        plane.apply(o.taint_rule(device="d0"))
        async with fleet_of(real={"site": plane.kubeconfig}):
            first, second = o.pods(2, "gpu", schedulerName="moorline")
            plane.apply(first)
            await eventually(lambda: bound(plane))
            plane.apply(second)
            await eventually(lambda: "too few devices" in reason(plane, "p1"))
            plane.kubectl("delete", "devicetaintrule", "rule")
            await eventually(lambda: len(bound(plane)) == 2)


async def test_a_no_execute_taint_on_a_nic_evicts_from_its_vlans_too_unless_it_is_tolerated(fleet_of, tmp_path):
    def wanting(name, config, *tolerations):
        devices = o.network(config)
        devices["requests"][0]["exactly"]["tolerations"] = list(tolerations)
        return o.template(name, devices), o.pod(name, name, schedulerName=names.SCHEDULER)

    with ControlPlane.running(tmp_path / "plane", "DRADeviceTaints=true") as plane:
        plane.apply(o.node("n1"), o.nics("n1", "eth0", "eth1"))
        async with fleet_of(o.subnet("net", NET), real={"site": plane.kubeconfig}):
            # Kubernetes' own eviction controller counts only tolerations that name the effect.
            always = {"operator": "Exists", "effect": "NoExecute"}
            briefly = always | {"tolerationSeconds": 3}
            plane.apply(
                *wanting("macvlan", o.macvlan(NET)),
                *wanting("vlan", o.vlan(300)),
                *wanting("shared", o.macvlan(parent="eth0.301")),
                *wanting("brief", o.vlan(302), briefly),
                *wanting("tolerant", o.vlan(303, NET), always),
                *wanting("elsewhere", o.vlan(300, NET, parent="eth1")),
            )
            await eventually(lambda: len(bound(plane)) == 6)
            plane.apply(o.taint_rule("nic", "NoExecute", driver=names.DRIVER, device="eth0"))
            await eventually(lambda: bound(plane).keys() == {"tolerant", "elsewhere"})
            plane.apply(o.taint_rule("driver", "NoExecute", driver=names.DRIVER))
            await eventually(lambda: bound(plane).keys() == {"tolerant"})
            claim = next(
                each for each in plane.get("resourceclaims") if each["metadata"]["name"].startswith("tolerant")
            )
            results = claim["status"]["allocation"]["devices"]["results"]
            assert [each["tolerations"] for each in results] == [[always], [always]]


async def test_another_driver_s_device_status_keeps_its_bytes(plane):
    devices = o.network(o.macvlan())
    devices["requests"].append(o.want())
    plane.apply(o.claim("mixed", devices))
    theirs = {"driver": o.GPU, "pool": "n1", "device": "a"}
    ours = {"driver": names.DRIVER, "pool": "n1", "device": "eth0"}
    ready = {"type": "Ready", "status": "True", "reason": "Up", "message": "", "observedGeneration": 1}
    entry = theirs | {
        "data": {"z": 1.0, "a": 2},
        "conditions": [ready | {"lastTransitionTime": "2026-01-01T00:00:00Z"}],
    }
    claim = plane.get("resourceclaim", "mixed")
    results = [ours | {"request": "net1"}, theirs | {"request": "r"}]
    claim["status"] = {"allocation": {"devices": {"results": results}}, "devices": [entry]}
    path = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/mixed"
    plane.kubectl("replace", "--raw", f"{path}/status", "-f", "-", text=json.dumps(claim, separators=(",", ":")))

    async with RestClient.open(plane.kubeconfig) as client:
        stale = current = await client.get(kinds.CLAIM, ("default", "mixed"))
        for interface in ("net1", "net2"):
            status = DeviceStatus(**ours, network_data=NetworkData(interface))
            current = await client.set_device_statuses(current, [current.status.devices[0], status])
            assert current.status.devices[1:] == (status,)
        with pytest.raises(Conflict):
            await client.set_device_statuses(stale, [stale.status.devices[0], status])
    stored = plane.kubectl("get", "--raw", path)
    assert '"data":{"z":1.0,"a":2}' in stored and '"observedGeneration":1' in stored

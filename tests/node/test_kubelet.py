"""Real pods, on a real kubelet and containerd, get real interfaces."""

import json
import os
import signal
import subprocess

import pytest

from moorline_cli.commands.doctor.run import examine_bus
from moorline_common.bus.endpoint import Endpoint
from moorline_model import names
from tests.services.test_leases import address, phase
from tests.services.test_real_clusters import NET, leases
from tests.support import objects as o
from tests.support.control_plane import ControlPlane
from tests.support.fleet import Fleet
from tests.support.kubelet import IMAGE, NAME, Node
from tests.support.namespaces import addresses_of, interfaces, ip, pings, private_network
from tests.support.waiting import eventually

RUNNABLE = {"containers": [{"name": "main", "image": IMAGE}], "terminationGracePeriodSeconds": 1}
RUNNABLE |= {"automountServiceAccountToken": False, "dnsPolicy": "Default"}


def pod(name, *templates, **spec):
    return o.pod(name, *templates, **{"schedulerName": names.SCHEDULER} | RUNNABLE | spec)


def events(plane, name):
    return " ".join(each["message"] for each in plane.get("events", f"--field-selector=involvedObject.name={name}"))


async def doctor_finds(fleet, expected):
    """Until the doctor's checks of the node have these outcomes. Returns what each says."""

    async def look():
        checks = {each.check: each for each in await examine_bus(Endpoint(fleet.stack.url), named=True)}
        assert {name: checks[name].status for name in expected} == expected, checks
        return {name: each.message for name, each in checks.items()}

    return await eventually(look)


@pytest.fixture
def real(tmp_path):
    with private_network(), ControlPlane.running(tmp_path / "plane") as plane, Node.running(plane) as node:
        plane.apply(o.template("net", o.network(o.macvlan(NET, "fd00::/64"))))
        yield plane, node


@pytest.fixture
async def site(real, tmp_path):
    plane, node = real
    subnets = [o.subnet("net", NET), o.subnet("v6", "fd00::/64")]
    async with Fleet.running(
        tmp_path / "fleet", subnets, real={"site": plane.kubeconfig}, simulate_nodes=False
    ) as fleet:
        node.start_driver(fleet.stack.url)
        yield plane, node, fleet


async def test_a_deployments_pods_reach_each_other_through_restarts_and_leave_nothing(site):
    plane, node, fleet = site
    plane.apply(pod("ordinary"))
    await eventually(lambda: phase(plane, "ordinary") == "Running")
    before = ip("-brief link show up")
    deployment = o.workload("Deployment", "web", "net", replicas=2)
    deployment["spec"]["template"]["spec"] |= RUNNABLE
    plane.apply(deployment)
    await eventually(lambda: len(leases(plane)) == 2 and all(phase(plane, name) == "Running" for name in leases(plane)))
    held = leases(plane)
    for name, lease in held.items():
        link, leased = (
            interfaces(node.sandbox(name)[1])["net1"],
            [each["address"] for each in lease["attachments"][0]["addresses"]],
        )
        assert (link["linkinfo"]["info_kind"], addresses_of(link)) == ("macvlan", leased)
        await eventually(lambda name=name: names.NETWORK_STATUS in plane.get("pod", name)["metadata"]["annotations"])
        (status,) = json.loads(plane.get("pod", name)["metadata"]["annotations"][names.NETWORK_STATUS])
        assert (status["interface"], status["mac"], status["ips"]) == (
            "net1",
            link["address"],
            [a.split("/")[0] for a in leased],
        )
        (entry,) = plane.get("resourceclaim", status["name"].partition("/")[2])["status"]["devices"]
        assert entry["networkData"] == {"interfaceName": "net1", "hardwareAddress": link["address"], "ips": leased}
        assert [(each["type"], each["status"]) for each in entry["conditions"]] == [("Ready", "True")]
    one, other = held
    source, target = node.sandbox(one)[1], address(held[other]).partition("/")[0]
    assert pings(source, target)

    command = ["nsenter", "--target", str(source), "--net", "busybox", "ping", "-i", "0.05", "-c", "1200", target]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ping:
        for number in (signal.SIGTERM, signal.SIGKILL):
            node.stop("driver", number)
            node.start_driver(fleet.stack.url)
        ping.send_signal(signal.SIGINT)
        answered = [int(line.split("seq=")[1].split()[0]) for line in ping.stdout if "seq=" in line]
    assert len(answered) > 5 and answered == list(range(len(answered)))

    old_sandbox, pid = node.sandbox(other)
    os.kill(pid, signal.SIGKILL)
    await eventually(lambda: (now := node.sandbox(other)) and now[0] != old_sandbox)
    assert address(held[other]) in addresses_of(interfaces(node.sandbox(other)[1])["net1"]) and leases(plane) == held

    wiped, registrations = plane.get("resourceslice", f"{NAME}-moorline")["metadata"]["uid"], node.registrations
    node.stop("kubelet")
    node.start_kubelet()
    await eventually(lambda: node.registrations > registrations)
    await doctor_finds(fleet, dict.fromkeys(("node-drivers", "kubelet-plugin", "cni-chain", "nics"), "ok"))
    await eventually(
        lambda: [s for s in plane.get("resourceslices") if s["spec"].get("nodeName") and s["metadata"]["uid"] != wiped]
    )

    plane.kubectl("delete", "deployment", "web")
    await eventually(lambda: not plane.get("resourceclaims") and ip("-brief link show up") == before)
    await fleet.used("net", 0)
    assert not list(node.folder.glob("state/[ps]*/*")) and (await fleet.command("audit")).returncode == 0

    (node.configs / "0-early.conf").write_text("{}")
    said = await doctor_finds(fleet, {"kubelet-plugin": "ok", "cni-chain": "failed", "nics": "failed"})
    assert said["cni-chain"].startswith(f"site/{NAME}: ") and "0-early.conf sorts before" in said["cni-chain"]
    (node.configs / "0-early.conf").unlink()
    node.stop("kubelet")
    node.stop("driver")
    await doctor_finds(fleet, {"node-drivers": "failed"})
    node.start_driver(fleet.stack.url, registering=False)
    said = await doctor_finds(fleet, {"node-drivers": "ok", "kubelet-plugin": "failed", "cni-chain": "ok"})
    assert "no kubelet has called" in said["kubelet-plugin"]


async def test_with_the_driver_down_only_ordinary_pods_start(site):
    plane, node, fleet = site
    # The kubelet prepares the claim, and then cannot make a sandbox until the primary CNI's plugin is back.
    (node.binaries / "bridge").rename(node.folder / "bridge")
    plane.apply(pod("claiming", "net"))
    await eventually(lambda: 'failed to find plugin "bridge"' in events(plane, "claiming"))
    assert list(node.folder.glob("state/pods/*"))
    node.stop("driver")
    (node.folder / "bridge").rename(node.binaries / "bridge")
    plane.apply(pod("ordinary"))
    await eventually(lambda: phase(plane, "ordinary") == "Running")
    await eventually(lambda: "needs the node driver, which is not running" in events(plane, "claiming"))
    assert phase(plane, "claiming") == "Pending" and node.sandbox("claiming") is None
    node.start_driver(fleet.stack.url)
    await eventually(lambda: phase(plane, "claiming") == "Running")
    assert address(leases(plane)["claiming"]) in addresses_of(interfaces(node.sandbox("claiming")[1])["net1"])


async def test_refusals_reach_the_pods_events(site):
    plane, _, fleet = site
    plane.apply(pod("holder", "net"))
    await eventually(lambda: phase(plane, "holder") == "Running")
    genuine = plane.get("resourceclaims")[0]["status"]
    fleet.kill("agent-site")  # it would undo the forgeries below

    def forge(name, config, words, lease=True, spec=None, **changes):
        devices = o.network(config)
        plane.apply(o.claim(name, devices), pod(name, claims=[name], **spec or {}))
        uid, link = plane.get("pod", name)["metadata"]["uid"], genuine["allocation"]["devices"]["results"][0]
        attachment = genuine["devices"][0]["data"]["attachments"][0] | {"addresses": []} | changes.pop("attachment", {})
        data = genuine["devices"][0]["data"] | {"pod": name, "podUid": uid, "attachments": [attachment]} | changes
        configs = [each | {"source": "FromClaim"} for each in devices["config"]]
        status = {"allocation": {"devices": {"results": [link], "config": configs}}}
        status |= {"reservedFor": [{"resource": "pods", "name": name, "uid": uid}]}
        status |= {
            "devices": [{key: link[key] for key in ("driver", "pool", "device", "shareID")} | {"data": data}] * lease
        }
        plane.kubectl(
            "patch", "resourceclaim", name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status})
        )
        bind = o.make("v1", "Binding", name, target={"kind": "Node", "name": NAME})
        plane.kubectl("create", "-f", "-", text=json.dumps(bind))
        return name, words

    holder = genuine["devices"][0]["data"]
    expected = [
        forge("other-parent", o.macvlan(parent="management"), "differs from what was allocated"),
        forge("other-vlan", o.vlan(6), "differs from what was allocated", attachment={"plugin": "vlan", "vlan": 5}),
        forge("not-allowed", {"plugins": [o.macvlan(), {"type": "sbr"}]}, "plugin type 'sbr' is not allowed"),
        forge(
            "path", {"plugins": [o.macvlan(), {"type": "../bin/tuning"}]}, "plugin type '../bin/tuning' is not allowed"
        ),
        forge("no-lease", o.macvlan(), "has no lease", lease=False),
        forge("others-lease", o.macvlan(), "lease is for pod holder alone", pod="holder", podUid=holder["podUid"]),
        forge("second-holder", o.macvlan(NET), "address 10.1.0.1 is still held", attachments=holder["attachments"]),
        forge("host-network", o.macvlan(), "a hostNetwork pod cannot", spec={"hostNetwork": True}),
    ]
    for name, words in expected:
        await eventually(lambda name=name, words=words: words in events(plane, name))
        assert phase(plane, name) == "Pending"

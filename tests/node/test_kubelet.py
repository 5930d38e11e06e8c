"""Real pods, on a real kubelet and containerd, get real interfaces."""

import json
import signal

from moorline_model import names
from tests.node.site import RUNNABLE, pod
from tests.services.test_leases import address, phase
from tests.services.test_real_clusters import NET, leases
from tests.support import objects as o
from tests.support.kubelet import NAME
from tests.support.namespaces import addresses_of, interfaces, ip, pinging, pings
from tests.support.waiting import eventually


async def test_a_deployments_pods_reach_each_other_through_restarts_and_leave_nothing(site):
    plane, node = site.plane, site.node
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

    with pinging(source, target):
        for number in (signal.SIGTERM, signal.SIGKILL):
            node.stop("driver", number)
            site.start_driver()
        connections = node.log("driver").count("connected to the container runtime")
        node.stop("containerd")
        node.start_containerd()
        await eventually(lambda: node.log("driver").count("connected to the container runtime") > connections)

    await site.runs_in_a_new_sandbox(other)
    assert site.has_its_addresses(other) and leases(plane) == held

    wiped, registrations = plane.get("resourceslice", f"{NAME}-moorline")["metadata"]["uid"], node.registrations
    node.stop("kubelet")
    node.start_kubelet()
    await eventually(lambda: node.registrations > registrations)
    await site.doctor_finds(dict.fromkeys(("node-drivers", "kubelet-plugin", "runtime", "pod-hooks", "nics"), "ok"))
    await eventually(
        lambda: [s for s in plane.get("resourceslices") if s["spec"].get("nodeName") and s["metadata"]["uid"] != wiped]
    )

    plane.kubectl("delete", "deployment", "web")
    await site.is_empty()
    await eventually(lambda: ip("-brief link show up") == before)

    node.stop("containerd")
    said = await site.doctor_finds({"kubelet-plugin": "ok", "runtime": "failed"})
    assert said["runtime"].startswith(f"site/{NAME}: the container runtime offers no NRI at /var/run/nri/nri.sock")
    await eventually(lambda: not [each for each in plane.get("resourceslices") if each["spec"].get("nodeName")])
    node.start_containerd()
    node.stop("kubelet")
    node.stop("driver")
    await site.doctor_finds({"node-drivers": "failed"})
    site.start_driver(registering=False)
    said = await site.doctor_finds({"node-drivers": "ok", "kubelet-plugin": "failed", "runtime": "ok"})
    assert "no kubelet has called" in said["kubelet-plugin"]


async def test_refusals_reach_the_pods_events(site):
    plane, fleet = site.plane, site.fleet
    plane.apply(pod("holder", "net"))
    await eventually(lambda: phase(plane, "holder") == "Running")
    genuine = plane.get("resourceclaims")[0]["status"]
    fleet.child("agent-site").process.terminate()  # it would undo the forgeries below, and its webhooks go with it
    assert fleet.child("agent-site").process.wait() == 0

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
        forge("not-allowed", {"plugins": [o.macvlan(), {"type": "portmap"}]}, "does not allow plugin portmap"),
        forge("large-mtu", o.macvlan() | {"mtu": 9000}, "the MTU of eth0 is too small (needs 9000, has 1500)"),
        forge(
            "path", {"plugins": [o.macvlan(), {"type": "../bin/tuning"}]}, "plugin type '../bin/tuning' is not allowed"
        ),
        forge("no-lease", o.macvlan(), "has no lease", lease=False),
        forge("others-lease", o.macvlan(), "lease is for pod holder alone", pod="holder", podUid=holder["podUid"]),
        forge("second-holder", o.macvlan(NET), "address 10.1.0.1 is still held", attachments=holder["attachments"]),
        forge("host-network", o.macvlan(), "a hostNetwork pod cannot", spec={"hostNetwork": True}),
    ]
    for name, words in expected:
        await site.told(name, words)
        assert phase(plane, name) == "Pending"

"""StatefulSet members and VMs keep their addresses on two real nodes, as seen by a router. KubeVirt is a stand-in."""

import json

import pytest

from moorline_model import kinds, names
from tests.node.site import RUNNABLE, Site, pod
from tests.support import kubevirt, multus
from tests.support import objects as o
from tests.support.kubelet import Node
from tests.support.namespaces import addresses_of, cached_mac, inside, interfaces, ip, neighbour, pinging, pings
from tests.support.programs import ROOT
from tests.support.site import is_ready, pods, restart_agent, waiting
from tests.support.waiting import eventually

SIGNALLING, GUESTS, GUESTS6 = "10.20.0.0/24", "10.30.0.0/24", "fd30::/64"
INTERFACE = kubevirt.interface_name("blue")


class TwoNodes:
    def __init__(self, site, second):
        self.site, self.plane, self.fleet = site, site.plane, site.fleet
        self.nodes = {node.name: node for node in (site.node, second)}

    async def runs(self, name, other_than=None):
        """Returns the pod once it is ready, and the process of its sandbox."""

        def look():
            found = pods(self.plane).get(name)
            assert found and found["metadata"]["uid"] != other_than and is_ready(found), self.site.events(name)
            return found

        found = await eventually(look, 120)
        return found, self.nodes[found["spec"]["nodeName"]].sandbox(name)[1]


@pytest.fixture
async def two(tmp_path):
    def prepare(plane):
        multus.install_crds(plane, [kinds.DEFINITION])
        kubevirt.install_crds(plane)
        plane.kubectl("apply", "-f", ROOT / "deploy/cluster/launcher-policy.yaml")

    async with Site.running(tmp_path, prepare) as site:
        for command in (
            "add br-vm up type bridge",
            "add uplink up master br-vm type veth peer name wire2",
            "set wire2 up",
        ):
            ip(f"link {command}")
        with Node.running(site.plane, "n2") as second:
            for node in (site.node, second):
                flags = "--plugin", "macvlan", "--plugin", "bridge", "--bridge", "br-vm", "--listen", "127.0.0.1:0"
                node.start_driver(site.fleet.stack.url, *flags)
            yield TwoNodes(site, second)
            assert "Traceback" not in second.log("driver")


@pytest.mark.timeout(600)
async def test_members_and_vms_keep_their_addresses(two):
    """One test, since two kubelets take long to start."""
    await member_keeps_its_address(two)
    await vm_keeps_its_address(two)
    await eventually(lambda: not two.plane.get("resourceclaims"))
    await two.fleet.used("sig", 0)
    assert (await two.fleet.printed("audit"))["findings"] == []


async def member_keeps_its_address(two):
    plane, fleet = two.plane, two.fleet
    await fleet.apply(o.subnet("sig", SIGNALLING, gateway="10.20.0.1", rangeEnd="10.20.0.3"))
    peer = o.workload("StatefulSet", "peer", "sig", replicas=2, serviceName="peer", podManagementPolicy="Parallel")
    peer["spec"]["template"]["spec"] |= RUNNABLE
    annotations = {names.SERVICE_NETWORK: "sig", names.SERVICE_SELECTOR: "app=peer"}
    service = o.make(
        "v1", "Service", "peer", annotations=annotations, spec={"clusterIP": "None", "ports": [{"port": 3868}]}
    )
    plane.apply(o.template("sig", o.network(o.macvlan(SIGNALLING))), o.priority_class("urgent", 1000), peer, service)
    current, pid = await two.runs("peer-0")
    other, _ = await two.runs("peer-1")
    link = interfaces(pid)["net1"]
    address, mac, visited = addresses_of(link)[0].partition("/")[0], link["address"], [current["spec"]["nodeName"]]
    plane.apply(pod("rival", "sig"), pod("urgent", "sig", priorityClassName="urgent"))

    def endpoints():
        listed = (one for piece in plane.get("endpointslices") for one in piece["endpoints"] or ())
        return {one["hostname"]: (one["addresses"], one["targetRef"]["uid"]) for one in listed if "hostname" in one}

    async def comes_back(router):
        nonlocal current
        current, pid = await two.runs("peer-0", other_than=current["metadata"]["uid"])
        visited.append(current["spec"]["nodeName"])
        link = interfaces(pid)["net1"]
        assert (addresses_of(link), link["address"]) == ([f"{address}/24"], mac)
        assert cached_mac(router, address) == mac and pings(router.pid, address, seconds=1)
        await eventually(lambda: endpoints().get("peer-0") == ([address], current["metadata"]["uid"]))
        for rival in ("rival", "urgent"):
            await waiting(plane, rival, "is exhausted")

    with neighbour("10.20.0.1/24") as router:
        assert pings(router.pid, address)
        plane.kubectl("delete", "pod", "peer-0", "--wait=false")
        await comes_back(router)

        plane.kubectl("drain", visited[-1], "--pod-selector", "apps.kubernetes.io/pod-index=0")
        await comes_back(router)
        assert visited[-1] != visited[-2]

        # With both nodes cordoned it has no pod for a while, and the agent restarts meanwhile.
        plane.kubectl("drain", visited[-1], "--pod-selector", "apps.kubernetes.io/pod-index=0")
        await waiting(plane, "peer-0", "cordoned")
        restart_agent(fleet, plane)
        await eventually(lambda: "leading cluster" in fleet.child("agent-site").logged())
        await is_shown_as_kept(two, address)
        plane.kubectl("uncordon", "n1", "n2")
        await comes_back(router)

    assert pods(plane)["peer-1"]["metadata"]["uid"] == other["metadata"]["uid"]
    holdings = (await two.fleet.printed("who", address, "--history"))["holdings"]
    assert [(one["pod"], one["node"], one["mac"]) for one in holdings] == [("peer-0", node, mac) for node in visited]
    assert [one["state"] for one in holdings] == ["ended"] * 3 + ["live"]

    plane.kubectl("scale", "statefulset", "peer", "--replicas=1")
    await two.runs("urgent")
    plane.kubectl("delete", "statefulset/peer", "service/peer", "pod/urgent", "pod/rival")


async def is_shown_as_kept(two, address):
    owner = "member peer-0 of StatefulSet peer"

    async def counted():
        return [(one.used, one.kept) for one in await two.fleet.hub.subnets() if one.name == "sig"] == [(2, 1)]

    await eventually(counted)
    assert two.fleet.metrics("ipam")["moorline_subnet_addresses", "kept", "sig"] == 1

    async def named():
        return [(one["kept"], one["owner"]) for one in (await two.fleet.printed("who", address))["holders"]] == [
            (True, owner)
        ]

    await eventually(named)
    audit = await two.fleet.command("audit")
    assert audit.returncode == 0 and f"{owner} in site/default keeps {address}" in audit.stdout
    explained = (await two.fleet.command("explain", "rival")).stdout
    assert f"{owner} in site/default keeps {address}/24" in explained
    assert "Deleting a pod frees no address that its StatefulSet" in explained
    (refusal,) = await two.fleet.apply(
        o.subnet("sig", SIGNALLING, gateway="10.20.0.1", rangeEnd="10.20.0.3", exclude=[address])
    )
    assert refusal.message == f"{address} is kept by {owner} in site/default"


async def vm_keeps_its_address(two):
    plane = two.plane
    ipam = o.whereabouts(GUESTS, GUESTS6, gateway="10.30.0.254", routes=[{"dst": "10.99.0.0/16"}])
    config = {"cniVersion": "1.0.0", "type": "bridge", "bridge": "br-vm", "allowPersistentIPs": True, "ipam": ipam}
    plane.apply(multus.definition("guests", config))
    multus.manage(plane)
    vm = kubevirt.create(plane, kubevirt.make(kinds.VM, "vm"))
    kubevirt.create(plane, kubevirt.ipam_claim(vm, "blue", "guests"))

    def launcher(instance, migration=None):
        return kubevirt.launcher(instance, {"blue": "guests"}, migration, ["blue"], **RUNNABLE)

    async def launch(instance, migration=None):
        return await two.runs(kubevirt.create(plane, launcher(instance, migration))["metadata"]["name"])

    async def start():
        instance = kubevirt.create(plane, kubevirt.make(kinds.VM_INSTANCE, "vm", vm))
        running, pid = await launch(instance)
        kubevirt.set_status(plane, instance, phase="Running", nodeName=running["spec"]["nodeName"])
        return instance, running, pid

    def migration(name):
        return kubevirt.create(plane, kubevirt.make(kinds.VM_MIGRATION, name, spec={"vmiName": "vm"}))

    def delete(*objects):
        plane.kubectl("delete", *(f"{one['kind']}/{one['metadata']['name']}" for one in objects))

    async def claimed_by(running):
        wanted = identity[1], running and {"name": running["metadata"]["name"]}
        await eventually(
            lambda: tuple(map(plane.get("ipamclaims")[0].get("status", {}).get, ("ips", "ownerPod"))) == wanted
        )

    instance, source, pid = await start()
    identity = kubevirt.bind_to_bridge(pid, INTERFACE)
    assert identity[1] == ["10.30.0.1/24", "fd30::1/64"]
    await claimed_by(source)
    delete(source, instance)
    await claimed_by(None)
    forged = launcher(instance)
    del forged["metadata"]["ownerReferences"]
    forged = kubevirt.create(plane, forged)
    await waiting(plane, forged["metadata"]["name"], "no live VirtualMachineInstance owns it")
    instance, source, pid = await start()
    assert kubevirt.bind_to_bridge(pid, INTERFACE) == identity

    with neighbour("10.30.0.254/24", "fd30::fe/64", wire="wire2") as router:
        with kubevirt.guest(pid, INTERFACE, *identity), pinging(router.pid, "10.30.0.1"):
            failing = migration("failing")
            is_refused_to_a_tenant(plane, launcher(instance, failing))
            target, pid = await launch(instance, failing)
            inside(router.pid, "ip", "neighbour", "flush", "all")
            assert pings(router.pid, "fd30::1") and frames_sent(pid) == 0
            assert "10.99.0.0/16 via 10.30.0.254" in inside(pid, "ip", "route")
            kubevirt.set_status(plane, failing, phase="Failed")
            delete(target)
            target, pid = await launch(instance, migration("succeeding"))
            assert kubevirt.bind_to_bridge(pid, INTERFACE) == identity
            await claimed_by(source)
        with kubevirt.guest(pid, INTERFACE, *identity):
            kubevirt.set_status(plane, instance, nodeName=target["spec"]["nodeName"])
            assert pings(router.pid, "10.30.0.1", seconds=1)
            delete(source)
            await claimed_by(target)
            assert pings(router.pid, "10.30.0.1") and pings(router.pid, "fd30::1")

        # With another binding, the pod itself is to answer once it is the only one.
        source, (target, pid) = target, await launch(instance, migration("unbridged"))
        kubevirt.set_status(plane, instance, nodeName=target["spec"]["nodeName"])
        delete(source)
        await claimed_by(target)
        inside(router.pid, "ip", "neighbour", "flush", "all")
        assert pings(router.pid, "10.30.0.1") and pings(router.pid, "fd30::1")

    assert not pods(plane)[forged["metadata"]["name"]]["spec"].get("nodeName")
    delete(forged, target, *plane.get("ipamclaims"), instance, vm)  # owners last, since their dependents go with them


def frames_sent(pid):
    return json.loads(inside(pid, "ip", "-json", "-stats", "link", "show", INTERFACE))[0]["stats64"]["tx"]["packets"]


def is_refused_to_a_tenant(plane, launcher):
    """Whoever may write pods can neither make a launcher, nor turn a pod into one."""
    plane.kubectl("create", "role", "tenant", "--verb=create,get,patch", "--resource=pods")
    plane.kubectl("create", "rolebinding", "tenant", "--role=tenant", "--user=tenant")
    assert "only KubeVirt" in plane.attempt("create", "--as=tenant", "-f", "-", text=json.dumps(launcher)).stderr
    owners = {"metadata": {"ownerReferences": launcher["metadata"].pop("ownerReferences")}}
    plane.kubectl("create", "--as=tenant", "-f", "-", text=json.dumps(launcher))
    name = launcher["metadata"]["name"]
    assert (
        "only KubeVirt"
        in plane.attempt("patch", "--as=tenant", "pod", name, "--type=merge", "-p", json.dumps(owners)).stderr
    )
    plane.kubectl("delete", "pod", name)

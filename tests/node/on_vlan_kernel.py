"""Runs as root under a kernel that has VLANs and ipvlan, and nothing else on it."""

import asyncio
import os

from moorline_manifests.reader import read_texts
from moorline_model import kinds
from moorline_model.network.devices import taken_vlans
from moorline_model.node_support import DEFAULT_PLUGINS, support_in
from moorline_node_driver.discovery.netlink import OWN_GROUP
from moorline_node_driver.policy import NodePolicy
from tests.support import objects as o
from tests.support.host import Host
from tests.support.namespaces import Namespace, addresses_of, cached_mac, inside, interfaces, ip, pings
from tests.support.planning import read
from tests.support.programs import ROOT
from tests.support.waiting import eventually

EXAMPLE = (ROOT / "examples/proposed-syntax.yaml").read_text().replace("worker-1", "n1").replace("sig0", "net1")
EXAMPLE = EXAMPLE.replace("192.0.2.0/26", "10.10.1.0/24").replace("2001:db8:120::/64", "10.10.2.0/24")
EXAMPLE = EXAMPLE.replace("120", "300").replace("count: 1000", "count: 250")


async def main(peers, sandbox, second):
    ip(f"link add eth0 type veth peer name wire netns {peers.pid}")
    ip("link set eth0 up")
    inside(peers.pid, "ip", "link", "set", "wire", "up")
    for vlan, address in ((300, "10.10.1.200/24"), (301, "10.10.2.201/24")):
        for words in (f"link add v{vlan} link wire up type vlan id {vlan}", f"address add {address} dev v{vlan}"):
            inside(peers.pid, "ip", *words.split())
    inside(
        peers.pid, "sh", "-c", "echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore"
    )  # answer only on the address's own VLAN

    async with Host.running(NodePolicy(("eth*",), ("br*",), plugins=(*DEFAULT_PLUGINS, "bridge"))) as host:
        ip("link add storage link eth0 type vlan id 7")

        async def host_vlan_is_taken():
            return taken_vlans((await host.nics())["eth0"]) == [range(7, 8)]

        await eventually(host_vlan_is_taken)
        pod, claim = await host.place(read_texts([("example", EXAMPLE)]))
        assert await host.call("Prepare", claim) == ""
        assert await host.start(pod.uid, "first", sandbox.path) == ""
        link = interfaces(sandbox.pid)["net1"]
        assert (link["linkinfo"]["info_kind"], link["linkinfo"]["info_data"]["id"]) == ("vlan", 300)
        assert sorted(addresses_of(link)) == ["10.10.1.1/24", "10.10.1.2/24", "10.10.2.1/24"]
        assert pings(sandbox.pid, "10.10.1.200")
        assert not pings(sandbox.pid, "10.10.2.201", seconds=1)
        inside(peers.pid, "ip", "address", "add", "10.10.2.201/24", "dev", "v300")
        inside(peers.pid, "ip", "address", "del", "10.10.2.201/24", "dev", "v301")
        assert pings(sandbox.pid, "10.10.2.201", count=3), "the same peer is reached once it is on VLAN 300"

        assert await host.start(pod.uid, "second", second.path) == ""  # the kernel allows the id only once
        assert "net1" not in interfaces(sandbox.pid) and pings(second.pid, "10.10.1.200")
        assert await host.call("Unprepare", claim) == "" and "net1" not in interfaces(second.pid)

        pod, claim = await host.place(read(o.template("bare", o.network(o.vlan(301))), o.pod("bare", "bare")))
        assert await host.call("Prepare", claim) == await host.start(pod.uid, "bare", second.path) == ""
        assert addresses_of(interfaces(second.pid)["net1"]) == []
        assert await host.call("Unprepare", claim) == ""

        config = {"type": "ipvlan", "master": "eth0", "ipam": o.whereabouts("10.10.1.0/24")}
        pod, claim = await host.place(read(o.template("t", o.network(config)), o.pod("p", "t")))
        assert await host.call("Prepare", claim) == await host.start(pod.uid, "third", sandbox.path) == ""
        assert interfaces(sandbox.pid)["net1"]["linkinfo"]["info_kind"] == "ipvlan"
        assert await host.call("Unprepare", claim) == ""

        await only_the_pods_own_vlan_is_probed(host, peers)
        await pods_share_a_subinterface(host, peers, sandbox, second)
        await an_owners_interface_has_its_mac_and_a_migrations_target_is_silent(host, peers, sandbox)
        await a_vrf_holds_the_interface(host, sandbox)
        await a_bridges_port_is_on_its_vlan(host, peers, sandbox)
        await the_hosts_links_are_published_with_the_vlans_that_they_lead_to(host)


async def place(host, name, config, **leased):
    return await host.place(read(o.template(name, o.network(config)), o.pod(name, name)), **leased)


def fixed(address):
    return {"ipam": {"type": "static", "addresses": [{"address": address}]}}


async def only_the_pods_own_vlan_is_probed(host, peers):
    inside(peers.pid, "ip", "link", "add", "v310", "link", "wire", "up", "type", "vlan", "id", "310")
    for number in (1, 2, 3):
        inside(peers.pid, "ip", "address", "add", f"192.0.2.{number}/24", "dev", "v310")
    _, claim = await place(host, "same", o.vlan(310) | fixed("192.0.2.1/24"))
    assert f"with MAC address {interfaces(peers.pid)['v310']['address']}" in await host.call("Prepare", claim)
    assert await host.call("Unprepare", claim) == ""
    for name, config in (
        ("other", o.vlan(311) | fixed("192.0.2.2/24")),
        ("untagged", {"type": "ipvlan", "master": "eth0"} | fixed("192.0.2.3/24")),
    ):
        _, claim = await place(host, name, config)
        assert await host.call("Prepare", claim) == await host.call("Unprepare", claim) == ""


async def pods_share_a_subinterface(host, peers, *sandboxes):
    inside(peers.pid, "ip", "link", "add", "v320", "link", "wire", "up", "type", "vlan", "id", "320")
    inside(peers.pid, "ip", "address", "add", "198.51.100.200/24", "dev", "v320")
    for kind in ("macvlan", "ipvlan"):
        vlan = {"macvlan": 320, "ipvlan": 321}[kind]
        parent, claims = f"eth0.{vlan}", []
        for number, sandbox in enumerate(sandboxes, start=1):
            config = {"type": kind, "master": parent} | fixed(f"198.51.100.{number}/24")
            pod, claim = await place(host, f"{kind}{number}", config)
            assert await host.call("Prepare", claim) == await host.start(pod.uid, pod.name, sandbox.path) == ""
            claims.append(claim)
        assert pings(sandboxes[0].pid, "198.51.100.2")
        assert pings(sandboxes[0].pid, "198.51.100.200", seconds=1) == (vlan == 320)
        made = interfaces(os.getpid())[parent]
        assert made["linkinfo"]["info_data"]["id"] == vlan and made["addr_info"] == []

        await host.stop_driver()
        await host.start_driver()
        nics = await host.nics()
        assert list(nics) == ["eth0"] and taken_vlans(nics["eth0"]) == [range(7, 8)]
        assert await host.call("Unprepare", claims[0]) == "" and parent in interfaces(os.getpid())
        assert "net1" in interfaces(sandboxes[1].pid)
        assert await host.call("Unprepare", claims[1]) == "" and parent not in interfaces(os.getpid())

    await host.stop_driver()
    ip(f"link add eth0.9 link eth0 group {OWN_GROUP} type vlan id 9")  # as a crash would leave it
    await host.start_driver()
    await eventually(lambda: "eth0.9" not in interfaces(os.getpid()))
    assert "storage" in interfaces(os.getpid())


async def an_owners_interface_has_its_mac_and_a_migrations_target_is_silent(host, peers, sandbox):
    configs = o.vlan(350), o.vlan(351), o.macvlan(parent="eth0.352"), o.macvlan(parent="eth0.353")
    for number, config in enumerate(configs):
        vlan, mac, is_target = 350 + number, f"02:00:00:00:01:0{number}", number % 2 == 1
        address, link = f"10.35.{number}.1", f"v{vlan}"
        for words in (f"link add {link} link wire up type vlan id {vlan}", f"address add {address}0/24 dev {link}"):
            inside(peers.pid, "ip", *words.split())
        pod, claim = await place(host, link, config | fixed(f"{address}/24"), mac=mac, standby=is_target)
        assert await host.call("Prepare", claim) == await host.start(pod.uid, link, sandbox.path) == ""
        made = interfaces(sandbox.pid)["net1"]
        assert (made["address"], addresses_of(made)) == (mac, [f"{address}/24"])
        assert pings(peers.pid, address, seconds=1) != is_target
        assert (cached_mac(peers, address) == mac) != is_target
        assert await host.call("Unprepare", claim) == "" and "net1" not in interfaces(sandbox.pid)


async def the_hosts_links_are_published_with_the_vlans_that_they_lead_to(host):
    for words in (
        "add inner link storage type vlan id 8",
        "add shim link storage type macvlan",
        "add guests type bridge",
        "add vlan370 link eth0 master guests type vlan id 370",
        "add switch type bridge",
        "add port master switch type veth peer name far",
        "add veth0123abcd master switch type veth peer name pod",
        "add office link switch type vlan id 361",
    ):
        ip(f"link {words}")
    expected = dict.fromkeys(("storage", "inner", "shim"), (("eth0", 7),))
    expected |= dict.fromkeys(("guests", "vlan370"), (("eth0", 370),)) | {"office": (("port", 361),)}

    async def published():
        (piece,) = (await host.port.list(kinds.SLICE)).objects
        assert support_in(piece).vlan_links == expected
        return True

    await eventually(published)


async def a_vrf_holds_the_interface(host, sandbox):
    config = {"plugins": [o.vlan(340) | fixed("203.0.113.1/24"), {"type": "vrf", "vrfname": "red"}]}
    pod, claim = await place(host, "vrf", config)
    assert await host.call("Prepare", claim) == await host.start(pod.uid, "vrf", sandbox.path) == ""
    assert interfaces(sandbox.pid)["net1"]["master"] == "red"
    assert await host.call("Unprepare", claim) == "" and not interfaces(sandbox.pid)


async def a_bridges_port_is_on_its_vlan(host, peers, sandbox):
    ip("link add br0 up type bridge vlan_filtering 1")
    ip(f"link add uplink up master br0 type veth peer name trunk netns {peers.pid}")
    inside(os.getpid(), "bridge", "vlan", "add", "dev", "uplink", "vid", "330")
    for words in ("link set trunk up", "link add v330 link trunk up type vlan id 330"):
        inside(peers.pid, "ip", *words.split())
    inside(peers.pid, "ip", "address", "add", "203.0.113.200/24", "dev", "v330")

    async def is_offered():
        return "br0" in await host.nics()

    await eventually(is_offered)
    for piece in (await host.port.list(kinds.SLICE)).objects:
        host.state.put(piece)
    port = {"type": "bridge", "bridge": "br0", "vlan": 330}
    _, claim = await place(host, "taken", port | fixed("203.0.113.200/24"))
    assert f"with MAC address {interfaces(peers.pid)['v330']['address']}" in await host.call("Prepare", claim)
    pod, claim = await place(host, "tagged", port | fixed("203.0.113.2/24"))
    assert await host.call("Prepare", claim) == await host.start(pod.uid, "tagged", sandbox.path) == ""
    assert pings(sandbox.pid, "203.0.113.200")


with Namespace() as a, Namespace() as b, Namespace() as c:
    asyncio.run(main(a, b, c))
print("every check passed")

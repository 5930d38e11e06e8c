"""On a real kubelet, what is on the wire decides: other hosts' addresses, a carrier, and a bridge's uplink."""

import json

from tests.node.site import NET6, pod
from tests.services.test_leases import phase
from tests.services.test_real_clusters import NET
from tests.support import objects as o
from tests.support.namespaces import cached_mac, inside, ip, neighbour, pings
from tests.support.waiting import eventually


def fixed(name, *addresses):
    ipam = {"type": "static", "addresses": [{"address": each} for each in addresses]}
    return o.template(name, o.network(o.macvlan() | {"ipam": ipam})), pod(name, name)


async def set_aside(site):
    result = await site.fleet.command("who", "::/0", "-o", "json")
    ipv4 = await site.fleet.command("who", "0.0.0.0/0", "-o", "json")
    return {each["address"]: each["mac"] for one in (result, ipv4) for each in json.loads(one.stdout)["setAside"]}


async def test_a_pod_never_starts_with_another_hosts_address(site):
    plane = site.plane
    with neighbour("10.1.0.2/24", "10.1.0.1/24", "fd00::1/64", "10.1.0.60/24", "fd00::60/64") as other:
        plane.apply(pod("pooled", "net"), *fixed("v4-fixed", "10.1.0.60/24"), *fixed("v6-fixed", "fd00::60/64"))
        await site.runs("pooled")
        assert site.leased("pooled") == ["10.1.0.3/24", "fd00::2/64"] and site.has_its_addresses("pooled")
        assert await set_aside(site) == dict.fromkeys(("10.1.0.1", "10.1.0.2", "fd00::1"), other.mac)
        await site.told("pooled", f"10.1.0.1 of net1 is in use by another host, with MAC address {other.mac}")
        for name, address in (("v4-fixed", "10.1.0.60"), ("v6-fixed", "fd00::60")):
            await site.told(name, f"{address} of net1 is in use by another host, with MAC address {other.mac}")
            assert phase(plane, name) == "Pending" and site.node.sandbox(name) is None

        plane.kubectl("delete", "pod", "v6-fixed")
        released = await site.fleet.command("release", "--address", "fd00::1")
        assert released.stdout == f"released fd00::1 in cluster site, for which {other.mac} had answered\n"
        inside(other.pid, "ip", "address", "delete", "10.1.0.60/24", "dev", "lan")
        inside(other.pid, "ip", "address", "delete", "10.1.0.1/24", "dev", "lan")
        await site.runs("v4-fixed")

        async def only_what_is_still_answered_for():
            return await set_aside(site) == {"10.1.0.2": other.mac}

        await eventually(only_what_is_still_answered_for, 120)
        plane.kubectl("delete", "pods", "--all")
        # While the host still answers, no probe clears its address before the command does.
        assert (await site.fleet.command("release", "--address", NET)).returncode == 0
    await site.is_empty()


async def test_a_new_interface_is_announced_and_a_pod_waits_for_a_link_that_works(bare_site):
    site, plane = bare_site, bare_site.plane
    site.start_driver("--plugin", "macvlan", "--plugin", "bridge", "--bridge", "br*")
    with neighbour("10.1.0.200/24", "fd00::200/64") as peer:
        addresses = "10.1.0.50", "fd00::50"
        for address in addresses:  # as a pod that had the address before has left them
            inside(
                peer.pid, "ip", "neighbour", "add", address, "dev", "lan", "lladdr", "02:00:00:00:00:99", "nud", "stale"
            )
        plane.apply(*fixed("amf", "10.1.0.50/24", "fd00::50/64"))
        await site.runs("amf")
        mac = site.links("amf")["net1"]["address"]
        await eventually(lambda: [cached_mac(peer, address) for address in addresses] == [mac, mac])

    ip("link set wire down")
    await eventually(lambda: '"carrier": {"bool": false}' in json.dumps(plane.get("resourceslices")))
    bridged = {"type": "bridge", "bridge": "br-data", "ipam": o.whereabouts(NET, NET6)}
    plane.apply(pod("no-carrier", "v4"), o.template("bridged", o.network(bridged)), pod("no-bridge", "bridged"))
    await site.told("no-carrier", "eth0 has no carrier")
    await site.told("no-bridge", "bridge br-data does not exist, and a new one would have no uplink")
    assert not any("nodeName" in plane.get("pod", name)["spec"] for name in ("no-carrier", "no-bridge"))

    ip("link set wire up")
    for words in ("add uplink type veth peer name wire2", "add br-data up type bridge", "set uplink up master br-data"):
        ip(f"link {words}")
    await site.told("no-bridge", "br-data has no carrier")
    ip("link set wire2 up")
    with neighbour("10.1.0.201/24", wire="wire2"):
        await site.runs("no-carrier", "no-bridge")
        assert pings(site.node.sandbox("no-bridge")[1], "10.1.0.201")

"""Decides which of the host's links are offered to pods, and describes each as a DRA device. Pure."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace

from moorline_model.k8s.quantity import Quantity
from moorline_model.k8s.slices import Attribute, Capacity, Device, RequestPolicy
from moorline_model.network.devices import BANDWIDTH, BRIDGES, CARRIER, MTU, nic
from moorline_model.node_support import Bridge, HostNic
from moorline_node_driver.policy import NodePolicy

_MOST_DEVICES = 128
_MOST_FIELDS = 32
_POD_PORT = re.compile(r"veth[0-9a-f]{8}")
"""As the bridge plugin names its ports."""
_POD_LINK = re.compile(r"(veth|cali|lxc|eni|azv|gke)[0-9a-f]{7}")
"""As the common primary CNIs name the host's end of a pod's veth."""


class HostLink(NamedTuple):
    """One of the host's links, as netlink reports it."""

    number: int
    name: str
    mac: str
    mtu: int
    speed: int | None
    kind: str | None
    """None for a physical NIC."""
    parent: int | None
    vlan: int | None
    up: bool
    carrier: bool
    master: int | None
    addresses: tuple[str, ...]
    """With their prefix lengths."""
    filters_vlans: bool = False
    """It is a bridge that minds its ports' VLANs."""
    is_ethernet: bool = True
    other_names: tuple[str, ...] = ()


def offered(links: list[HostLink], policy: NodePolicy, plugins: Collection[str]) -> list[Device]:
    """Returns a device for each link that pods may use as a parent.

    `plugins` are the types that make interfaces and are allowed, installed and served by the kernel. An allowed bridge
    is a device too, since its node may have no NIC besides the bridge's uplink.
    """
    plugins = {plugin for plugin in plugins if plugin != "bridge" or policy.bridges}
    vlans = [vlan for allowed in policy.vlans for vlan in allowed]
    devices = []
    parents = [link for link in links if _is_parent(link, policy)]
    for link in sorted(parents, key=lambda link: link.name):
        children = [child for child in links if child.parent == link.number]
        # Moving a NIC into a pod would take the host's addresses and VLANs with it.
        host_uses_it = link.addresses or any(child.kind != "veth" for child in children)
        usable = plugins - {"host-device"} if host_uses_it else plugins
        device = nic(link.name, usable, vlans, taken=[child.vlan for child in children if child.vlan])
        extra = {"mac": Attribute(string=link.mac), MTU: Attribute(int=link.mtu), CARRIER: Attribute(bool=link.carrier)}
        if "bridge" in usable:
            extra[BRIDGES] = Attribute(string=",".join(policy.bridges))
        capacity = {}
        if link.speed:
            extra["speedMbps"] = Attribute(int=link.speed)
            capacity[BANDWIDTH] = Capacity(Quantity.of(link.speed * 10**6), RequestPolicy(Quantity(0)))
        if len(device.attributes) + len(extra) + len(capacity) > _MOST_FIELDS:  # its VLAN ids are too scattered to list
            device = nic(link.name, usable - {"vlan"})
        devices.append(replace(device, attributes=device.attributes | extra, capacity=capacity))
    if "bridge" in plugins:
        for name in sorted(bridges(links, policy).keys() - {link.name for link in parents}):
            device = nic(name, ["bridge"])
            devices.append(replace(device, attributes=device.attributes | {BRIDGES: Attribute(string=name)}))
    return devices[:_MOST_DEVICES]


def bridges(links: list[HostLink], policy: NodePolicy) -> dict[str, Bridge]:
    """Returns the host's bridges that pods may join, by name."""
    found = {}
    for link in links:
        if link.kind == "bridge" and any(fnmatchcase(link.name, pattern) for pattern in policy.bridges):
            uplinks = uplinks_of(link, links)
            found[link.name] = Bridge(
                mtu=min((port.mtu for port in uplinks), default=None),
                carrier=not uplinks or (link.up and any(port.carrier for port in uplinks)),
                filters_vlans=link.filters_vlans,
                addresses=link.addresses,
            )
    return found


def host_nics(links: list[HostLink], default_route: str) -> dict[str, HostNic]:
    """Returns the NICs that carry the host's addresses. The links of the pod network, such as cni0, are none."""
    with_addresses = (link for link in links if link.addresses and link.up and link.is_ethernet)
    nics = (
        link for link in with_addresses if link.kind in (None, "bond", "team", "vlan") or link.name == default_route
    )
    return {link.name: _host_nic(link, links) for link in nics}


def possible_parents(links: list[HostLink]) -> dict[str, HostNic]:
    """Returns every link that a plugin under Multus could use, by each of its names. Pods' own ports are left out."""
    own = (link for link in links if not (link.kind == "veth" and (link.master or _POD_LINK.match(link.name))))
    return {name: _host_nic(link, links) for link in own for name in (link.name, *link.other_names)}


def _host_nic(link: HostLink, links: list[HostLink]) -> HostNic:
    vlans = sorted(child.vlan for child in links if child.parent == link.number and child.vlan)
    # A link that is down shows no carrier, and host-device brings it up.
    return HostNic(mtu=link.mtu, carrier=link.carrier or not link.up, vlans=tuple(vlans))


def uplinked_bridges(links: list[HostLink]) -> tuple[str, ...]:
    return tuple(sorted(link.name for link in links if link.kind == "bridge" and uplinks_of(link, links)))


def uplinks_of(bridge: HostLink, links: list[HostLink]) -> list[HostLink]:
    """Returns the bridge's ports that lead to neither a pod nor a VM."""
    return [port for port in links if port.master == bridge.number and not is_pod_port(port)]


def is_pod_port(link: HostLink) -> bool:
    return link.kind == "tun" or bool(_POD_PORT.fullmatch(link.name))


def _is_parent(link: HostLink, policy: NodePolicy) -> bool:
    if not link.up or link.master or not link.is_ethernet:
        return False
    if policy.parents:
        return any(fnmatchcase(link.name, pattern) for pattern in policy.parents)
    return link.kind in (None, "bond") and not link.addresses

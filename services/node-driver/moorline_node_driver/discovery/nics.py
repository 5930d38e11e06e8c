"""Decides which of the host's links are offered to pods, and describes each as a DRA device. Pure."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace

from moorline_model.k8s.quantity import Quantity
from moorline_model.k8s.slices import Attribute, Capacity, Device, RequestPolicy
from moorline_model.network.devices import BANDWIDTH, BRIDGES, nic
from moorline_node_driver.policy import NodePolicy

_MOST_DEVICES = 128
_MOST_FIELDS = 32


class HostLink(NamedTuple):
    """One of the host's Ethernet links, as netlink reports it."""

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
    enslaved: bool
    addressed: bool


def offered(links: list[HostLink], policy: NodePolicy, working: Collection[str]) -> list[Device]:
    """Returns a device for each link that pods may use as a parent.

    `working` are the plugin types whose binary and kernel support are there.
    """
    plugins = {plugin for plugin in working if plugin in policy.plugins and (plugin != "bridge" or policy.bridges)}
    vlans = [vlan for allowed in policy.vlans for vlan in allowed]
    devices = []
    parents = [link for link in links if _is_parent(link, policy)]
    for link in sorted(parents, key=lambda link: link.name):
        children = [child for child in links if child.parent == link.number]
        # Moving a NIC into a pod would take the host's addresses and VLANs with it.
        host_uses_it = link.addressed or any(child.kind != "veth" for child in children)
        usable = plugins - {"host-device"} if host_uses_it else plugins
        device = nic(link.name, usable, vlans, taken=[child.vlan for child in children if child.vlan])
        extra = {"mac": Attribute(string=link.mac), "mtu": Attribute(int=link.mtu)}
        if "bridge" in usable:
            extra[BRIDGES] = Attribute(string=",".join(policy.bridges))
        capacity = {}
        if link.speed:
            extra["speedMbps"] = Attribute(int=link.speed)
            capacity[BANDWIDTH] = Capacity(Quantity.of(link.speed * 10**6), RequestPolicy(Quantity(0)))
        if len(device.attributes) + len(extra) + len(capacity) > _MOST_FIELDS:  # its VLAN ids are too scattered to list
            device = nic(link.name, usable - {"vlan"})
        devices.append(replace(device, attributes=device.attributes | extra, capacity=capacity))
    return devices[:_MOST_DEVICES]


def _is_parent(link: HostLink, policy: NodePolicy) -> bool:
    if not link.up or link.enslaved:
        return False
    if policy.parents:
        return any(fnmatchcase(link.name, pattern) for pattern in policy.parents)
    return link.kind in (None, "bond") and not link.addressed

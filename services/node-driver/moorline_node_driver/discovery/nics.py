"""Which of the host's links are offered to pods, and as what. Pure."""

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
    """`working` are the plugin types whose binary and kernel support are there."""
    plugins = {plugin for plugin in working if plugin in policy.plugins and (plugin != "bridge" or policy.bridges)}
    vlans = [vlan for allowed in policy.vlans for vlan in allowed]
    devices = []
    for link in sorted((link for link in links if _is_parent(link, policy)), key=lambda link: link.name):
        children = [each for each in links if each.parent == link.number]
        # Moving a NIC into a pod would take the host's addresses and VLANs with it.
        own = plugins - {"host-device"} if link.addressed or any(c.kind != "veth" for c in children) else plugins
        device = nic(link.name, own, vlans, taken=[each.vlan for each in children if each.vlan])
        more = {"mac": Attribute(string=link.mac), "mtu": Attribute(int=link.mtu)}
        more |= {BRIDGES: Attribute(string=",".join(policy.bridges))} if "bridge" in own else {}
        capacity = {}
        if link.speed:
            more["speedMbps"] = Attribute(int=link.speed)
            capacity[BANDWIDTH] = Capacity(Quantity.of(link.speed * 10**6), RequestPolicy(Quantity(0)))
        if len(device.attributes) + len(more) + len(capacity) > _MOST_FIELDS:  # its VLAN ids are too scattered to list
            device = nic(link.name, own - {"vlan"})
        devices.append(replace(device, attributes=device.attributes | more, capacity=capacity))
    return devices[:_MOST_DEVICES]


def _is_parent(link: HostLink, policy: NodePolicy) -> bool:
    if not link.up or link.enslaved:
        return False
    if policy.parents:
        return any(fnmatchcase(link.name, pattern) for pattern in policy.parents)
    return link.kind in (None, "bond") and not link.addressed

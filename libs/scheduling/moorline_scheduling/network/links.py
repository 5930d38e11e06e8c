"""The devices on a node that could carry an interface: its NICs, and the VLAN ids that they offer."""

import itertools
import re
from collections import OrderedDict
from collections.abc import Collection, Container, Hashable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from moorline_model import names
from moorline_model.k8s.slices import Attribute, Device
from moorline_model.network.cni import MAX_VLAN, PARENT_KEYS, Interface
from moorline_model.network.devices import (
    allows_bridge,
    attribute,
    carries,
    offered_vlans,
    parent_name,
    subnet_cidr,
    supports,
    taken_vlans,
    vlan_device_name,
)
from moorline_model.network.segments import subinterface_of
from moorline_scheduling.cache.device_usage import VLAN_DEVICE
from moorline_scheduling.cache.devices import DeviceId, PublishedDevice
from moorline_scheduling.cache.node_table import remember
from moorline_scheduling.cel.attributes import names_read
from moorline_scheduling.cel.selectors import DeviceDescription, as_seen_by, selects

_MAX_CACHED_PORTS = 1024
_MAX_CACHED_LINK_DEVICES = 128
_GUARDED = re.compile(r"has\s*\(|\?|\bin\b(?!\s*\[)|\b(size|exists|exists_one|all|filter|map)\s*\(")
"""Finds a selector that may test whether an attribute exists, and so cannot be judged on a partial device."""


class Link(NamedTuple):
    published: PublishedDevice
    parent: str
    vlan: int | None
    taken: bool = False
    """True if the host itself uses this VLAN id."""
    shared_vlan: int | None = None
    """The VLAN id of a parent such as `eth1.300` that the node makes on demand."""
    by_multus: bool = False

    @property
    def trunk(self) -> str | None:
        """Returns the NIC that carries the link, if that is a VLAN."""
        if self.shared_vlan:
            return self.parent.rpartition(".")[0]
        return self.parent if self.vlan else None


class _Port(NamedTuple):
    """The parsed attributes of one of our published devices: a NIC, or one VLAN id of a NIC."""

    parent: str
    vlan: int | None
    """Set for a device that stands for one VLAN id, and not for a NIC."""
    plugins: frozenset[str]
    offered: list[range]
    taken: list[range]
    link_devices: dict[tuple[str, int | None], tuple[Device, DeviceDescription]]


_PORTS: OrderedDict[Hashable, _Port | None] = OrderedDict()
"""Parsed devices by their content, because nodes often have equal NICs."""
_UNREJECTED: OrderedDict[Hashable, dict[int, None]] = OrderedDict()
"""For selectors and a kind of NIC, the VLAN ids that they have not been seen to reject."""


def links(published_devices: list[PublishedDevice], interface: Interface) -> Iterator[Link]:
    """Yields the links that could carry the interface.

    If any VLAN id will do, a NIC stands for all of its ids, and `vlans_on` expands it. A bridge is created on demand,
    so any NIC that allows its name will do. A macvlan or ipvlan on `eth1.300` shares that VLAN of eth1, unless the node
    offers a NIC of that very name.
    """
    ports = [
        (published, port)
        for published in published_devices
        if published.id.driver == names.DRIVER and (port := _port(published))
    ]
    nics_with_vlan_devices = set()
    for published, port in ports:
        if port.vlan is not None:
            nics_with_vlan_devices.add(port.parent)
            if (
                interface.plugin == "vlan"
                and interface.parent in (None, port.parent)
                and interface.vlan in (None, port.vlan)
            ):
                yield Link(_link_device(published, port, published.device.name, port.vlan), port.parent, port.vlan)
    if len(ports) > 1:
        ports.sort(key=lambda pair: pair[1].parent != interface.parent)  # the NIC that the config names comes first
    subinterface = subinterface_of(interface.parent) if interface.link_mode else None
    if subinterface and any(port.parent == interface.parent for _, port in ports):
        subinterface = None
    for published, port in ports:
        parent = port.parent
        if port.vlan is not None or interface.plugin not in port.plugins:
            continue
        if interface.plugin == "bridge":
            bridge = interface.parent or parent
            if allows_bridge(published.device, bridge):
                yield Link(_link_device(published, port, published.device.name), bridge, None)
        elif subinterface and subinterface[0] == parent and parent not in nics_with_vlan_devices:
            vlan = subinterface[1]
            if "vlan" in port.plugins and any(vlan in span for span in port.offered):
                yield _vlan_link(published, port, vlan)._replace(parent=f"{parent}.{vlan}", vlan=None, shared_vlan=vlan)
        elif interface.parent not in (None, parent):
            continue
        elif interface.plugin != "vlan":
            yield Link(_link_device(published, port, published.device.name), parent, None)
        elif parent not in nics_with_vlan_devices and interface.vlan is None:
            yield Link(published, parent, None)
        elif parent not in nics_with_vlan_devices and any(interface.vlan in span for span in port.offered):
            yield _vlan_link(published, port, interface.vlan or 0)


def vlans_on(
    nic: PublishedDevice, selectors: tuple[str, ...], barred: Container[int], first: int = 0
) -> Iterator[Link | None]:
    """Yields the NIC's VLANs that the selectors do not reject, and None for each one that they are found to reject.

    The id `first` comes before the others. One evaluation serves all ids if the selectors cannot read the id, and all
    NICs that look the same to them.
    """
    port = _port(nic)
    assert port
    names_used = names_read(selectors)
    if names_used is not None and "vlanId" not in names_used:
        if selectors and selects(selectors, _vlan_link(nic, port, MAX_VLAN).published.description) is False:
            return
        yield from (_vlan_link(nic, port, vlan) for vlan in _starting_with(first, *port.offered) if vlan not in barred)
        return
    key = selectors, as_seen_by(selectors, _vlan_link(nic, port, MAX_VLAN).published.description), *port.offered
    if (unrejected := _UNREJECTED.get(key)) is None:
        unrejected = dict.fromkeys(itertools.chain.from_iterable(port.offered))
        remember(_UNREJECTED, key, unrejected, _MAX_CACHED_PORTS)
    for vlan in [vlan for vlan in _starting_with(first, unrejected) if vlan not in barred]:
        link = _vlan_link(nic, port, vlan) if vlan in unrejected else None
        if link and selects(selectors, link.published.description) is False:
            del unrejected[vlan]
            link = None
        yield link


def _starting_with(first: int, *spans: Collection[int]) -> Iterator[int]:
    if any(first in span for span in spans):
        yield first
    yield from (vlan for span in spans for vlan in span if vlan != first)


def _vlan_link(nic: PublishedDevice, port: _Port, vlan: int) -> Link:
    device = _link_device(nic, port, vlan_device_name(port.parent, vlan), vlan)
    return Link(device, port.parent, vlan, bool(port.taken) and any(vlan in ids for ids in port.taken))


def contradicts(selectors: tuple[str, ...], interface: Interface) -> str | None:
    """Returns a selector that would reject the interface's device on every node, going by the CNI config alone."""
    known = {supports(interface.plugin): Attribute(bool=True)}
    if not (interface.link_mode and subinterface_of(interface.parent)):  # that is a NIC on some nodes, and else a VLAN
        known["kind"] = Attribute(string="vlan" if interface.plugin == "vlan" else "nic")
        if interface.parent and interface.plugin != "bridge":
            known["name"] = Attribute(string=interface.parent)
    if interface.vlan:
        known["vlanId"] = Attribute(int=interface.vlan)
    description = DeviceDescription.of(names.DRIVER, Device("", known))
    return next((s for s in selectors if not _GUARDED.search(s) and selects((s,), description) is False), None)


def wanted(interface: Interface) -> str:
    """Returns the link that the interface needs in words, such as "macvlan on eth1"."""
    if interface.plugin == "bridge":
        return f"bridge {interface.parent}"
    if not interface.needs_nic:
        return interface.plugin
    kind = interface.plugin if interface.plugin != "vlan" else f"VLAN {interface.vlan or 'of any allowed id'}"
    return f"{kind} on {interface.parent}" if interface.parent else kind


def _port(published: PublishedDevice) -> _Port | None:
    """Returns the parsed device, or None if it stands for a Subnet."""
    device = published.device
    key = (
        published.description.content,
        device.name,
        device.taints,
        device.binding_conditions,
        bool(device.consumes_counters),
    )
    if key not in _PORTS:
        vlan_name = VLAN_DEVICE.fullmatch(device.name)
        vlan = attribute(device, "vlanId") or (int(vlan_name[2]) if vlan_name else None)
        plugins = frozenset(plugin for plugin in PARENT_KEYS if carries(device, plugin))
        if isinstance(vlan, int):
            parent = str(attribute(device, "name") or (vlan_name[1] if vlan_name else device.name))
            port = _Port(parent, vlan, plugins, offered=[], taken=[], link_devices={})
        else:
            try:
                offered, taken = offered_vlans(device), taken_vlans(device)
            except ValueError:  # a NIC whose ids cannot be read offers none
                offered, taken = [], []
            port = _Port(parent_name(device), None, plugins, offered=offered, taken=taken, link_devices={})
        remember(_PORTS, key, None if subnet_cidr(device) else port, _MAX_CACHED_PORTS)
    return _PORTS[key]


def _link_device(published: PublishedDevice, port: _Port, name: str, vlan: int | None = None) -> PublishedDevice:
    """Returns the device as selectors and constraints see it, with the attributes that every link has."""
    if (found := port.link_devices.get((name, vlan))) is None:
        attributes = {supports(plugin): Attribute(bool=plugin in port.plugins) for plugin in PARENT_KEYS}
        attributes |= published.device.attributes
        attributes |= {
            "kind": Attribute(string="nic" if vlan is None else "vlan"),
            "name": Attribute(string=port.parent),
        }
        if vlan is not None:
            attributes["vlanId"] = Attribute(int=vlan)
        device = replace(published.device, name=name, attributes=attributes, allow_multiple_allocations=False)
        found = device, DeviceDescription.of(names.DRIVER, device)
        if len(port.link_devices) < _MAX_CACHED_LINK_DEVICES and not device.consumes_counters:
            port.link_devices[name, vlan] = found
    return PublishedDevice(
        DeviceId(names.DRIVER, published.id.pool, name),
        *found,
        published.node,
        published.reach,
        published.slice,
    )

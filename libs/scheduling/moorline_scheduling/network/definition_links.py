"""The links of one node that could carry an interface from a NetworkAttachmentDefinition.

With Multus, any link that the node has will do, since Multus makes the interface. Without, the driver's policy applies.
"""

from moorline_model import names
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.slices import Device, ResourceSlice
from moorline_model.network.cni import PARENT_KEYS, Interface
from moorline_model.node_support import NodeSupport, host_nic_device, needs_multus, shared_host_nic, support_in
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Shortage
from moorline_scheduling.cache.devices import DeviceId, DeviceInventory, PublishedDevice
from moorline_scheduling.cel.selectors import DeviceDescription
from moorline_scheduling.network.links import Link, links, wanted

_MULTUS = Device("multus", allow_multiple_allocations=True)
"""Stands in an allocation for an interface that takes no particular link."""
_SHARING_PLUGINS = ("macvlan", "ipvlan")


def definition_links(inventory: DeviceInventory, node: Node, interface: Interface) -> list[Link] | Shortage:
    """Returns the links for the interface, or why the node has none."""
    definition = interface.definition
    assert definition
    ours = _our_slices(inventory, node.name)
    piece = next(filter(support_in, ours), None)
    support = support_in(piece)
    if not ours:
        return _no_parent(f"{wanted(interface)}, since no node driver has published the node's links")
    if definition.only_multus and not (support and support.multus):
        return needs_multus(definition)
    if not (piece and support):
        return list(links(inventory.published_devices(node), interface))
    if interface.needs_nic and interface.parent is None:
        if not support.default_route:
            return _no_parent(f"{interface.plugin} on the link of the default route")
        interface = interface._replace(parent=support.default_route)
    if support.multus:
        return [link._replace(by_multus=True) for link in _for_multus(piece, support, interface)] or _none(interface)
    return list(links(inventory.published_devices(node), interface)) or _on_host_nic(piece, support, interface)


def is_local_bridge(inventory: DeviceInventory, node: str, bridge: str | None) -> bool:
    """Returns whether the node has Multus, and that bridge has no uplink there or is yet to be made."""
    supports = map(support_in, _our_slices(inventory, node))
    return any(support and support.multus and bridge not in support.uplinked_bridges for support in supports)


def has_multus(inventory: DeviceInventory, node: str) -> bool:
    return any(support and support.multus for support in map(support_in, _our_slices(inventory, node)))


def _our_slices(inventory: DeviceInventory, node: str) -> list[ResourceSlice]:
    return [piece for piece in inventory.slices_on(node) if piece.spec.driver == names.DRIVER]


def _for_multus(piece: ResourceSlice, support: NodeSupport, interface: Interface) -> list[Link]:
    parent = interface.parent or ""
    if not interface.needs_nic:
        return [Link(_as_published(piece, _MULTUS), parent, None)]
    if parent not in support.host_nics:
        return []
    device = host_nic_device(parent, support.host_nics[parent], tuple(PARENT_KEYS))
    return list(links([_as_published(piece, device)], interface))


def _on_host_nic(piece: ResourceSlice, support: NodeSupport, interface: Interface) -> list[Link] | Shortage:
    parent = interface.parent or ""
    if parent not in support.host_nics or interface.plugin not in _SHARING_PLUGINS:
        return _none(interface)
    if support.host_nic_plugins is None:
        return Shortage(ReasonCode.HOST_NIC, nodes=1, what=parent)
    device = shared_host_nic(parent, support)
    return list(links([_as_published(piece, device)] if device else [], interface)) or _none(interface)


def _as_published(piece: ResourceSlice, device: Device) -> PublishedDevice:
    identity = DeviceId(names.DRIVER, piece.spec.pool.name, device.name)
    description = DeviceDescription.of(names.DRIVER, device)
    return PublishedDevice(identity, device, description, piece.spec.node_name, None, piece.name)


def _none(interface: Interface) -> Shortage:
    return _no_parent(wanted(interface))


def _no_parent(what: str) -> Shortage:
    return Shortage(ReasonCode.NO_PARENT, nodes=1, what=what)

"""The devices on a node that could carry an interface: its NICs, and the VLAN ids that they offer."""

import functools
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace

from moorline_model import names
from moorline_model.cni import PARENT_KEYS, Interface
from moorline_model.network_devices import (
    BRIDGES,
    attribute,
    offered_vlans,
    parent_name,
    subnet_cidr,
    supports,
    taken_vlans,
    vlan_device_name,
)
from moorline_model.slices import Attribute, Device
from moorline_placement.cel.selectors import Description, selects
from moorline_placement.devices.inventory import Offer
from moorline_placement.devices.usage import VLAN_DEVICE

_GUARDED = re.compile(r"has\s*\(|\?|\bin\b(?!\s*\[)|\b(size|exists|exists_one|all|filter|map)\s*\(")


class Link(NamedTuple):
    offer: Offer
    parent: str
    vlan: int | None
    taken: bool = False
    """By the host itself."""


def links(offers: list[Offer], interface: Interface) -> Iterator[Link]:
    """Lazy, since "any VLAN id" stands for thousands. A bridge is made on demand, so any NIC that can will do."""
    own = [o for o in offers if o.id.driver == names.DRIVER and not subnet_cidr(o.device)]
    published = [link for offer in own if (link := _published_vlan(offer))]
    listed = {link.parent for link in published}
    if interface.plugin == "vlan":
        for link in published:
            if interface.parent in (None, link.parent) and interface.vlan in (None, link.vlan):
                yield link
    for offer in sorted(own, key=lambda o: parent_name(o.device) != interface.parent):
        parent = parent_name(offer.device)
        if _published_vlan(offer) or not _can(offer.device, interface.plugin):
            continue
        if interface.plugin == "bridge":
            bridge, allowed = interface.parent or parent, str(attribute(offer.device, BRIDGES) or "*").split(",")
            if any(fnmatchcase(bridge, pattern) for pattern in allowed):
                yield Link(_as(offer, offer.device.name, "nic"), bridge, None)
        elif interface.parent not in (None, parent):
            continue
        elif interface.plugin != "vlan":
            yield Link(_as(offer, offer.device.name, "nic"), parent, None)
        elif parent not in listed:
            taken = taken_vlans(offer.device)
            for span in offered_vlans(offer.device):
                for vlan in span if interface.vlan is None else [interface.vlan] if interface.vlan in span else []:
                    device = _as(offer, vlan_device_name(parent, vlan), "vlan", vlan)
                    yield Link(device, parent, vlan, any(vlan in ids for ids in taken))


def contradicts(selectors: tuple[str, ...], interface: Interface) -> str | None:
    """A selector that rejects the config's device on any node at all, judged by what the config alone fixes."""
    known = {"kind": Attribute(string="vlan" if interface.plugin == "vlan" else "nic")}
    known[supports(interface.plugin)] = Attribute(bool=True)
    if interface.parent and interface.plugin != "bridge":
        known["name"] = Attribute(string=interface.parent)
    if interface.vlan:
        known["vlanId"] = Attribute(int=interface.vlan)
    description = Description.of(names.DRIVER, Device("", known))
    return next((s for s in selectors if not _GUARDED.search(s) and selects((s,), description) is False), None)


def wanted(interface: Interface) -> str:
    if interface.plugin == "bridge":
        return f"bridge {interface.parent}"
    kind = interface.plugin if interface.plugin != "vlan" else f"VLAN {interface.vlan or 'of any allowed id'}"
    return f"{kind} on {interface.parent}" if interface.parent else kind


@functools.cache
def _support_keys() -> list[str]:
    return [supports(plugin) for plugin in PARENT_KEYS]


def _can(nic: Device, plugin: str) -> bool:
    """A NIC that says nothing about plugin types can do all."""
    return bool(attribute(nic, supports(plugin))) or all(attribute(nic, key) is None for key in _support_keys())


def _published_vlan(offer: Offer) -> Link | None:
    named = VLAN_DEVICE.fullmatch(offer.device.name)
    vlan = attribute(offer.device, "vlanId") or (int(named[2]) if named else None)
    if not isinstance(vlan, int):
        return None
    parent = str(attribute(offer.device, "name") or (named[1] if named else offer.device.name))
    return Link(_as(offer, offer.device.name, "vlan", vlan, parent), parent, vlan)


def _as(offer: Offer, name: str, kind: str, vlan: int | None = None, parent: str | None = None) -> Offer:
    """The device as selectors and constraints see it, with the attributes that every link has."""
    attributes = {supports(plugin): Attribute(bool=_can(offer.device, plugin)) for plugin in PARENT_KEYS}
    attributes |= offer.device.attributes
    attributes |= {"kind": Attribute(string=kind), "name": Attribute(string=parent or parent_name(offer.device))}
    if vlan is not None:
        attributes["vlanId"] = Attribute(int=vlan)
    device = replace(offer.device, name=name, attributes=attributes, allow_multiple_allocations=False)
    return offer._replace(
        id=offer.id._replace(name=name), device=device, description=Description.of(names.DRIVER, device)
    )

"""Decides whether one node can make one interface. `check`, `plan`, the agent and the node driver all ask here.

A node says what it can do in its ResourceSlice: each NIC in its attributes, and the rest in one annotation. What a
slice leaves out, as one that was written by hand may, is taken to be no obstacle.
"""

import functools
import ipaddress
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import re2

from moorline_model import names
from moorline_model.codec import Json, Record, decode
from moorline_model.field_errors import FieldPath
from moorline_model.k8s.slices import Attribute, Device, ResourceSlice
from moorline_model.network import devices
from moorline_model.network.cni import Definition, Interface, any_case, cni_args, located_plugins, plugins_of
from moorline_model.network.devices import (
    CARRIER,
    MTU,
    allows_bridge,
    attribute,
    carries,
    offered_vlans,
    parent_name,
    parse_vlans,
    taken_vlans,
)
from moorline_model.network.leases import Attachment
from moorline_model.network.routers import bridge_addresses
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Shortage

DEFAULT_PLUGINS = ("vlan", "macvlan", "ipvlan", "tuning", "sbr", "vrf", "bandwidth")
"""The plugin types that a node driver allows unless it is told otherwise."""
VLAN_FILTERING = "VLAN filtering"
FIREWALL_PROGRAMS = {"ipMasq": ("iptables", "nft"), "macspoofchk": ("nft",)}
"""The bridge plugin runs one of these for each option."""
_LEASED_IPAMS = ("", "whereabouts", "static")
_HOST_LOCAL_OFFER = ", whose range Moorline serves itself if the agent has --serve-host-local"
_QUIET = re2.Options()
_QUIET.log_errors = False


class Bridge(Record, frozen=True):
    """A bridge that exists on a node. The figures are those of its uplinks, if it has any."""

    mtu: int | None = None
    carrier: bool = True
    filters_vlans: bool = True
    """Without this a bridge ignores its ports' VLANs, and the plugin turns it on only for a bridge that it makes."""
    addresses: tuple[str, ...] = ()
    """The bridge's own, with their prefix lengths."""


class HostNic(Record, frozen=True):
    """A link of a node that definitions may name, although it is not offered to claims."""

    mtu: int | None = None
    carrier: bool = True
    vlans: tuple[int, ...] = ()
    """The VLAN ids that the host itself has on it."""


class NodeSupport(Record, frozen=True, omit_defaults=False):
    """What a node's driver allows and has installed, apart from its NICs."""

    plugins: tuple[str, ...]
    """The chained plugins."""
    ipams: tuple[str, ...]
    """The IPAM types besides those whose addresses Moorline leases."""
    vlans: str
    """The VLAN ids that a bridge's port may have."""
    bridges: dict[str, Bridge]
    sysctls: tuple[str, ...] | None = None
    """The regular expressions of the tuning plugin's allowlist, if the node has one."""
    bridges_lack: tuple[str, ...] = ()
    """The bridge plugin's options whose programs the driver lacks, and VLAN_FILTERING if the kernel lacks that."""
    multus: bool = False
    """Multus is the runtime's CNI, so it makes the interfaces of definitions, whatever the driver's policy."""
    default_route: str = ""
    """The link of the default route, which a definition with no `master` means."""
    host_nics: dict[str, HostNic] = {}
    """With Multus, all links that could be a parent. Without, the NICs that carry the host's addresses."""
    host_nic_plugins: tuple[str, ...] | None = None
    """The types that definitions may use on those NICs without Multus. None if the driver does not share them."""
    uplinked_bridges: tuple[str, ...] = ()
    """With Multus, the bridges that lead to other hosts."""
    vlan_links: dict[str, tuple[tuple[str, int], ...]] = {}
    """For each of the host's links whose frames leave tagged, the NICs and VLAN ids with which they do."""


class Requirements(NamedTuple):
    """All of an interface's config that bears on which nodes can make it, besides its parent and VLAN id."""

    bridge: str | None = None
    is_routed: bool = False
    """The node routes for the bridge, so it needs no uplink."""
    mtu: int = 0
    plugins: tuple[str, ...] = ()
    ipam: str | None = None
    sysctls: tuple[str, ...] = ()
    port_vlans: tuple[tuple[int, int], ...] = ()
    bridge_options: tuple[str, ...] = ()
    gateways: tuple[str, ...] = ()
    """The addresses of which the bridge is to take one for each IP family, without giving up any that it has."""
    macvlan_mac: str | None = None
    is_definition: bool = False


def requirements_of(interface: Interface, gateways: Iterable[str] = ()) -> Requirements:
    """Reads an interface in which `config_rules` has found no fault.

    `gateways` has the `bridge_address` of each address that the interface may get.
    """
    if interface.needs_multus:
        return Requirements()
    first, *chained = plugins_of(interface.config)
    tunings = [plugin for plugin in chained if plugin["type"] == "tuning"]
    settings = [*tunings, *map(cni_args, tunings)]
    mtus = [any_case(section, "mtu") for section in (first, *settings)]
    sysctls = [any_case(section, "sysctl") for section in settings]
    is_bridge = interface.plugin == "bridge"
    port_vlans = tuple(_port_vlans(first)) if is_bridge else ()
    options = [option for option in FIREWALL_PROGRAMS if is_bridge and any_case(first, option)]
    # The gateway of a VLAN goes on a link of its own.
    adds_gateway = interface.bridge_routes and not interface.tag and not any_case(first, "forceAddress")
    return Requirements(
        bridge=interface.parent if is_bridge else None,
        is_routed=interface.bridge_routes and bool(interface.ipam_type),
        # A NIC that moves into the pod takes any MTU that its hardware can.
        mtu=0 if interface.plugin == "host-device" else max((mtu for mtu in mtus if isinstance(mtu, int)), default=0),
        plugins=tuple(plugin["type"] for plugin in chained),
        ipam=None if interface.ipam_type in _LEASED_IPAMS else interface.ipam_type,
        sysctls=tuple(name for section in sysctls if isinstance(section, dict) for name in section),
        port_vlans=port_vlans,
        bridge_options=(*options, VLAN_FILTERING) if port_vlans else tuple(options),
        gateways=tuple(sorted(set(gateways))) if adds_gateway else (),
        macvlan_mac=interface.mac if interface.plugin == "macvlan" else None,
        is_definition=interface.definition is not None,
    )


def _port_vlans(plugin: Json) -> Iterator[tuple[int, int]]:
    if plugin.get("vlan"):
        yield plugin["vlan"], plugin["vlan"]
    for entry in plugin.get("vlanTrunk") or ():
        if "id" in entry:
            yield entry["id"], entry["id"]
        if "minID" in entry:
            yield entry["minID"], entry["maxID"]


def support_in(piece: ResourceSlice | None) -> NodeSupport | None:
    """Returns what the slice's node allows, or None if the slice does not say."""
    text = piece.metadata.annotations.get(names.NODE_SUPPORT) if piece else None
    return _parse_support(text) if text else None


@functools.lru_cache(maxsize=256)
def _parse_support(text: str) -> NodeSupport | None:
    try:
        support = decode(text, NodeSupport)
        parse_vlans(support.vlans)
        for address in (address for bridge in support.bridges.values() for address in bridge.addresses):
            ipaddress.ip_interface(address)
    except (msgspec.DecodeError, ValueError):
        return None
    return support


def obstacles(needs: Requirements, nic: Device, support: NodeSupport | None) -> Iterator[Shortage]:
    """Yields each reason why the interface cannot be made through a NIC that offers its type and VLAN id."""
    if support:
        for what in _forbidden(needs, support):
            yield Shortage(ReasonCode.NODE_FORBIDS, nodes=1, what=what)
    link: str
    if needs.bridge is None:
        link, mtu, carrier = parent_name(nic), attribute(nic, MTU), attribute(nic, CARRIER)
        if needs.macvlan_mac and needs.macvlan_mac == attribute(nic, "mac"):
            yield Shortage(ReasonCode.NODE_FORBIDS, nodes=1, what=f"a macvlan with the MAC address of {link}")
    else:
        bridge = support.bridges.get(needs.bridge) if support else Bridge()
        if bridge is None and not needs.is_routed:
            yield Shortage(ReasonCode.BRIDGE_MISSING, nodes=1, what=needs.bridge)
        bridge = bridge or Bridge()
        for what in _forbidden_on(bridge, needs):
            yield Shortage(ReasonCode.NODE_FORBIDS, nodes=1, what=what)
        link, mtu, carrier = needs.bridge, bridge.mtu, bridge.carrier
    if carrier is False:
        yield Shortage(ReasonCode.NO_CARRIER, nodes=1, what=link)
    if isinstance(mtu, int) and needs.mtu > mtu:
        yield Shortage(ReasonCode.MTU_TOO_SMALL, nodes=1, needed=needs.mtu, free=mtu, what=link)


def _forbidden(needs: Requirements, support: NodeSupport) -> Iterator[str]:
    yield from (f"plugin {plugin}" for plugin in needs.plugins if plugin not in support.plugins)
    if needs.ipam and needs.ipam not in support.ipams:
        can_be_served = needs.is_definition and needs.ipam == "host-local"
        yield f"IPAM type {needs.ipam}" + (_HOST_LOCAL_OFFER if can_be_served else "")
    if support.sysctls is not None:
        for name in needs.sysctls:
            if not any(_matches(pattern, name) for pattern in support.sysctls):
                yield f"sysctl {name}"
    for first, last in needs.port_vlans:
        allowed = parse_vlans(support.vlans)
        barred = (vlan for vlan in range(first, last + 1) if not any(vlan in span for span in allowed))
        if vlan := next(barred, None):
            yield f"VLAN {vlan}"
    yield from (f"a bridge with {option}" for option in needs.bridge_options if option in support.bridges_lack)


def _forbidden_on(bridge: Bridge, needs: Requirements) -> Iterator[str]:
    if needs.port_vlans and not bridge.filters_vlans:
        yield f"{VLAN_FILTERING} on {needs.bridge}"
    for is_ipv6 in (False, True):
        gateways = [gateway for gateway in needs.gateways if (":" in gateway) == is_ipv6]
        in_the_way = [_address_in_the_way(gateway, bridge) for gateway in gateways]
        if gateways and all(in_the_way):
            yield f"gateway {gateways[0]} beside {in_the_way[0]} on {needs.bridge}"


def _address_in_the_way(gateway: str, bridge: Bridge) -> str | None:
    """The plugin lets a bridge have one IPv4 address, and one in each IPv6 subnet."""
    wanted = ipaddress.ip_interface(gateway)
    for present in map(ipaddress.ip_interface, bridge.addresses):
        if present == wanted:
            return None
        overlaps = wanted.ip in present.network or present.ip in wanted.network
        if overlaps or present.version == wanted.version == 4:
            return str(present)
    return None


def _matches(pattern: str, name: str) -> bool:
    """Matches as the tuning plugin does: anywhere in the name, in Go's syntax. A broken pattern allows nothing."""
    try:
        return re2.search(pattern, name, _QUIET) is not None
    except re2.error:
        return False


def needs_multus(definition: Definition) -> Shortage:
    return Shortage(ReasonCode.NEEDS_MULTUS, nodes=1, what=f"{definition.name}: {definition.only_multus}")


def shared_host_nic(name: str, support: NodeSupport) -> Device | None:
    """Returns the device for a NIC that carries the host's address, if Moorline may put definitions on it."""
    if support.multus or name not in support.host_nics or not support.host_nic_plugins:
        return None
    return host_nic_device(name, support.host_nics[name], support.host_nic_plugins)


@functools.lru_cache(maxsize=1024)
def host_nic_device(name: str, host_nic: HostNic, plugins: tuple[str, ...]) -> Device:
    """Returns the device that a link would be, if it were published."""
    device = devices.nic(name, plugins, taken=host_nic.vlans)
    state = {MTU: Attribute(int=host_nic.mtu), CARRIER: Attribute(bool=host_nic.carrier)}
    return msgspec.structs.replace(device, attributes=device.attributes | state)


def obstacle_to(
    attachment: Attachment, interface: Interface, nics: Sequence[Device], support: NodeSupport
) -> Shortage | None:
    """Returns why a node with these NICs cannot make an interface that was allocated on it, or None if it can."""
    if (definition := interface.definition) and definition.only_multus:
        return needs_multus(definition)
    if definition and (shared := shared_host_nic(attachment.parent, support)):
        nics = [*nics, shared]
    nic = next((nic for nic in nics if _offers(nic, attachment)), None)
    if nic is None:
        kind = f"VLAN {attachment.vlan}" if attachment.vlan else attachment.plugin
        return Shortage(ReasonCode.NO_PARENT, what=f"{kind} on {attachment.parent}")
    return next(obstacles(requirements_of(interface, bridge_addresses(attachment)), nic, support), None)


def _offers(nic: Device, attachment: Attachment) -> bool:
    if not carries(nic, attachment.plugin):
        return False
    if attachment.plugin == "bridge":
        return allows_bridge(nic, attachment.parent)
    name, vlan = attachment.subinterface or (attachment.parent, attachment.vlan)
    if parent_name(nic) != name:
        return False
    if vlan is None:
        return True
    is_free = not any(vlan in span for span in taken_vlans(nic))
    return carries(nic, "vlan") and is_free and any(vlan in span for span in offered_vlans(nic))


def cautions(interface: Interface) -> Iterator[tuple[FieldPath, str]]:
    """Yields what a node driver with default settings would refuse in a config, or what may not work, by its path."""
    (first_path, _), *chained = located_plugins(interface.config)
    for path, plugin in chained:
        if isinstance(kind := plugin.get("type"), str) and kind not in DEFAULT_PLUGINS:
            yield (*path, "type"), f"only nodes whose driver has `--plugin {kind}` take this"
    ipam = interface.ipam_type
    if ipam in _LEASED_IPAMS:
        return
    caution = (
        f"Moorline does not track the addresses of {ipam}, and only nodes whose driver has `--ipam {ipam}` take it"
    )
    if ipam == "host-local":
        caution += ". It repeats its addresses on every node: declare the range as a Subnet, and use type whereabouts"
    if ipam == "dhcp" and interface.plugin == "ipvlan":
        caution += ". An ipvlan shares its parent's MAC address, so a DHCP server's answer may never reach it"
    yield (*first_path, "ipam", "type"), caution

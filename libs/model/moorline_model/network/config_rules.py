"""What every node refuses in a CNI config, or its plugins fail on. `node_support` has what differs between nodes.

`check`, `plan`, the agent and the node driver all apply these rules. The plugins are Go programs, which match keys in
any case, so the rules do too.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

from moorline_model.codec import Json
from moorline_model.field_errors import FieldError, FieldPath
from moorline_model.network.cni import PARENT_KEYS, Interface, any_case, cni_args, located_plugins, vlan_id
from moorline_model.network.key_types import type_faults
from moorline_model.network.route_rules import default_route_faults, route_faults
from moorline_model.network.segments import parse_mac, subinterface_of
from moorline_model.network.whereabouts import StaticAddress

_MODES = {"macvlan": ("bridge", "private", "vepa"), "ipvlan": ("l2", "l3", "l3s")}
_VERSIONS = ("0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0")
_VERSIONS_WITHOUT_CHAINS = _VERSIONS[:2]
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
LINK_NAME = re.compile(r"[^\s/:]{1,15}")
_MTUS = range(68, 65536)
_LEAST_IPV6_MTU = 1280
_MOST_BURST_BITS = 8 * (2**32 - 1)
_CHECKED_KEYS = {
    key.casefold(): key
    for key in (
        *("type", "name", "cniVersion", "plugins", "ipam", "addresses", "args", "cni"),
        *("vlanId", "vlan", "vlanTrunk", "mode", "sysctl", *PARENT_KEYS.values()),
    )
}
_BARRED_KEYS = {
    key.casefold()
    for key in (
        *("runtimeConfig", "prevResult", "linkInContainer", "hwaddr", "kernelpath", "pciBusID"),
        *("dataDir", "resolvConf", "daemonSocketPath"),
    )
}
"""They would replace the leased addresses or parent, or name a path on the host."""


def faults_of(interface: Interface) -> Iterator[FieldError]:
    """Yields each reason why no node would make the interface. Paths start inside the config."""
    if interface.needs_multus:
        return
    yield from _list_faults(interface.config)
    yield from default_route_faults(interface)
    for index, (path, plugin) in enumerate(located_plugins(interface.config)):
        own = _chained_faults(plugin, interface) if index else _main_faults(plugin, interface)
        values = type_faults(plugin), _mtu_faults(plugin, interface), _mac_faults(plugin, interface)
        for fault in itertools.chain(_key_faults(plugin), *values, own):
            yield fault.under(path)


def lacks_addresses(interface: Interface) -> str | None:
    """Says so if the interface has a `static` IPAM with no address, which only a pod's annotation could complete."""
    if interface.ipam is None and interface.ipam_type == "static":
        return "its static IPAM has no addresses, so the plugin would fail"
    return None


def role_on_its_link(interface: Interface, static: StaticAddress) -> str | None:
    """Returns what a fixed address is, if the interface's own config rules it out."""
    block = static.cidr
    if static.address in interface.gateways:
        return "a gateway of its own interface"
    if block.family == 4 and block.prefix < 31 and static.address in (block.first, block.last):
        return f"the {'network' if static.address == block.first else 'broadcast'} address of {block}"
    return None


def clash_among(interfaces: Sequence[Interface]) -> str | None:
    """Says why no node could give one pod all of these interfaces."""
    named = [interface for interface in interfaces if interface.parent and interface.needs_nic]
    for one, other in itertools.permutations(named, 2):
        if one.parent == other.parent and one.link_mode and other.link_mode and one.link_mode != other.link_mode:
            return f"{one.parent} cannot carry both {one.link_mode} and {other.link_mode} interfaces"
        if one.plugin == "host-device" and one.parent in (other.parent, other.segment.parent):
            return f"host-device takes all of {one.parent}, so it cannot carry a {other.plugin} interface too"
        if one.vlan and other.link_mode and one.segment == other.segment:
            return f"VLAN {one.vlan} on {one.parent} cannot be both the pod's own and the parent of a {other.plugin}"
    return None


def _list_faults(config: Json) -> Iterator[FieldError]:
    version = config.get("cniVersion")
    if version and str(version) not in _VERSIONS:
        yield FieldError(("cniVersion",), f"{version!r} is not a CNI version: use one of {', '.join(_VERSIONS)}")
    if version in _VERSIONS_WITHOUT_CHAINS and len(located_plugins(config)) > 1:
        yield FieldError(("cniVersion",), f"version {version} cannot chain plugins: use 0.3.0 or later")
    name = config.get("name")
    if name and not (isinstance(name, str) and _NAME.fullmatch(name)):
        yield FieldError(("name",), f"the plugins refuse the name {name!r}: use letters, digits and inner _.-")


def _key_faults(plugin: Json) -> Iterator[FieldError]:
    sections: dict[FieldPath, object] = {(): plugin, ("ipam",): plugin.get("ipam"), ("args",): plugin.get("args")}
    for path, section in sections.items():
        for key, value in section.items() if isinstance(section, dict) else ():
            if key.casefold() in _BARRED_KEYS and value:
                yield FieldError((*path, key), f"the key {key!r} is not allowed")
            elif (spelling := _CHECKED_KEYS.get(key.casefold(), key)) != key:
                yield FieldError((*path, key), f"the key {key!r} must be spelled {spelling!r}")
    if any_case(cni_args(plugin), "ips") is not None:
        problem = (
            "args.cni.ips would replace the leased addresses: use the IPAM's `addresses`, or the annotation's `ips`"
        )
        yield FieldError(("args", "cni"), problem)


def _mtu_faults(plugin: Json, interface: Interface) -> Iterator[FieldError]:
    for mtu in (any_case(plugin, "mtu"), any_case(cni_args(plugin), "mtu")):
        if mtu is None or (type(mtu) is int and mtu == 0):
            continue
        if type(mtu) is not int or mtu not in _MTUS:
            yield FieldError(("mtu",), f"{mtu!r} is not an MTU: use a number from {_MTUS[0]} to {_MTUS[-1]}")
        elif mtu < _LEAST_IPV6_MTU and _has_ipv6(interface):
            yield FieldError(("mtu",), f"IPv6 addresses need an MTU of {_LEAST_IPV6_MTU} or more")


def _has_ipv6(interface: Interface) -> bool:
    return interface.ipam is not None and any(block.family == 6 for block in interface.ipam.blocks)


def _mac_faults(plugin: Json, interface: Interface) -> Iterator[FieldError]:
    if plugin.get("type") not in ("macvlan", "tuning", "bridge"):
        return
    for text in filter(None, (any_case(plugin, "mac"), any_case(cni_args(plugin), "mac"))):
        try:
            octets = bytes.fromhex(parse_mac(text).replace(":", ""))
        except ValueError as error:
            yield FieldError(("mac",), str(error))
            continue
        if octets[0] & 1 or not any(octets):
            yield FieldError(("mac",), f"{text} is a multicast or all-zero MAC address, which no interface can have")
        elif interface.plugin == "ipvlan":
            yield FieldError(("mac",), "an ipvlan has its parent's MAC address, and cannot be given another")
        elif not re.fullmatch(r"(\w\w:){5}\w\w|(\w\w-){5}\w\w|(\w{4}\.){2}\w{4}", str(text)):
            yield FieldError(("mac",), f"the plugins cannot read {text!r}: write it as {parse_mac(text)}")


def _main_faults(plugin: Json, interface: Interface) -> Iterator[FieldError]:
    kind = interface.plugin
    mode = plugin.get("mode")
    if kind == "macvlan" and mode == "passthru":
        yield FieldError(("mode",), "macvlan's passthru mode would take the whole NIC: use host-device")
    elif kind in _MODES and mode and mode not in _MODES[kind]:
        yield FieldError(("mode",), f"{mode!r} is not a mode of {kind}: use one of {', '.join(_MODES[kind])}")
    subinterface = subinterface_of(interface.parent) if interface.link_mode else None
    if interface.parent and not LINK_NAME.fullmatch(subinterface[0] if subinterface else interface.parent):
        yield FieldError((PARENT_KEYS[kind],), f"{interface.parent!r} cannot be the name of a link")
    if kind == "bridge":
        yield from _bridge_faults(plugin, interface)
        yield from _port_faults(plugin)
    yield from route_faults(interface)


def _bridge_faults(plugin: Json, interface: Interface) -> Iterator[FieldError]:
    if any_case(plugin, "hairpinMode") is True and any_case(plugin, "promiscMode") is True:
        yield FieldError(("promiscMode",), "the bridge plugin takes hairpinMode or promiscMode, but not both")
    if any_case(plugin, "disableContainerInterface") is True and interface.ipam_type:
        yield FieldError(("disableContainerInterface",), "an interface that stays down cannot have an ipam")


def _port_faults(plugin: Json) -> Iterator[FieldError]:
    """Checks the VLANs of a bridge's port."""
    if plugin.get("vlan") not in (None, 0) and not _is_vlan(plugin["vlan"]):
        yield FieldError(("vlan",), f"{plugin['vlan']!r} is not a VLAN id")
    trunk = plugin.get("vlanTrunk") or []
    for index, entry in enumerate(trunk if isinstance(trunk, list) else [trunk]):
        if not _is_trunk_entry(entry):
            yield FieldError(("vlanTrunk", index), "expected a VLAN id in `id`, or a range from `minID` to `maxID`")


def _is_trunk_entry(entry: object) -> bool:
    if not isinstance(entry, dict) or entry.keys() - {"id"} not in (set(), {"minID", "maxID"}):
        return False
    return all(map(_is_vlan, entry.values())) and bool(entry.get("minID", 0) <= entry.get("maxID", 0))


def _is_vlan(value: object) -> bool:
    try:
        return vlan_id(value) == value
    except ValueError:
        return False


def _chained_faults(plugin: Json, interface: Interface) -> Iterator[FieldError]:
    kind = plugin.get("type")
    if not (isinstance(kind, str) and _NAME.fullmatch(kind)):
        yield FieldError(("type",), f"plugin type {kind!r} is not allowed: expected the name of a CNI plugin")
    elif kind == "bandwidth":
        yield from _bandwidth_faults(plugin, interface)
    elif kind == "vrf" and not LINK_NAME.fullmatch(str(any_case(plugin, "vrfname") or "")):
        yield FieldError(("vrfname",), "the vrf plugin needs a `vrfname` of 1 to 15 characters")
    elif kind == "sbr" and not interface.ipam_type and interface.plugin not in ("vlan", "ipvlan"):
        yield FieldError(("type",), "the sbr plugin routes by the interface's addresses, so that needs an ipam")
    elif kind == "tuning":
        for section in (plugin.get("sysctl"), any_case(cni_args(plugin), "sysctl")):
            yield from _sysctl_faults(section or {}, interface)


def _bandwidth_faults(plugin: Json, interface: Interface) -> Iterator[FieldError]:
    for side in ("ingress", "egress"):
        rate, burst = (any_case(plugin, f"{side}{key}") or 0 for key in ("Rate", "Burst"))
        if not (type(rate) is int and type(burst) is int and rate >= 0 and 0 <= burst < _MOST_BURST_BITS):
            yield FieldError((f"{side}Rate",), f"{side}Rate and {side}Burst must be numbers, with a burst under 4 GiB")
        elif bool(rate) != bool(burst):
            yield FieldError((f"{side}Rate",), f"{side}Rate and {side}Burst go together")
        elif rate and interface.plugin != "bridge":
            yield FieldError(("type",), f"the bandwidth plugin shapes only a bridge's port, not a {interface.plugin}")
            return


def _sysctl_faults(section: object, interface: Interface) -> Iterator[FieldError]:
    if not isinstance(section, dict):
        yield FieldError(("sysctl",), "expected a mapping of names to values")
        return
    for name, value in section.items():
        if not name.startswith(("net.", "net/")):
            yield FieldError(("sysctl", name), "the tuning plugin sets only sysctls under `net.`")
        elif not isinstance(value, str):
            yield FieldError(("sysctl", name), f'the tuning plugin takes only text: write "{value}"')
        elif value != "0" and _has_ipv6(interface) and _disables_ipv6(name, interface):
            yield FieldError(("sysctl", name), "it would remove the interface's IPv6 addresses")


def _disables_ipv6(sysctl: str, interface: Interface) -> bool:
    links = filter(None, ("all", "IFNAME", interface.name))
    return any(sysctl.replace("/", ".") == f"net.ipv6.conf.{link}.disable_ipv6" for link in links)

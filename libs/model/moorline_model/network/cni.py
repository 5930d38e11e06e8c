"""Reads what an interface needs from its CNI config: plugin type, parent, VLAN id and addresses."""

import contextlib
import functools
import itertools
import json
import re
from collections import Counter
from typing import NamedTuple

import msgspec

from moorline_model.codec import Json, decode, encode
from moorline_model.field_errors import Faults, FieldError, Unsupported, at, nearest
from moorline_model.network import whereabouts
from moorline_model.network.addresses import format_address, parse_address
from moorline_model.network.routers import routers_in, routers_of
from moorline_model.network.segments import UNTAGGED, FixedUse, Segment, parse_mac
from moorline_model.network.whereabouts import typed

API_VERSION = "cni.networking.x-k8s.io/v1alpha1"
PARENT_KEYS = {"vlan": "master", "macvlan": "master", "ipvlan": "master", "bridge": "bridge", "host-device": "device"}
"""The plugin types that make an interface, and the key with which each names its parent."""
MAX_VLAN = 4094
DEFAULT_ROUTE = "default-route"
"""A key of the config that no plugin reads: the gateways that a Multus annotation named."""
_LIKE_VLAN_ID = r"v(lan)?[-_]?(id)?"
_MAX_DEPTH = 32
_WIDEST_TRUNK_RANGE = 1024


class Interface(NamedTuple):
    name: str | None
    plugin: str
    parent: str | None
    vlan: int | None
    ipam: whereabouts.Ipam | None
    """None unless Moorline leases the addresses: for whereabouts, whose work it does, and for static."""
    config: Json
    link_mode: str = ""
    """Interfaces that share a NIC must agree on this, if they have one: the kernel gives a NIC one such handler."""
    mac: str | None = None
    """Set if the config fixes it."""
    tag: int = UNTAGGED
    """The VLAN of a bridge's port."""
    bridge_routes: bool = False
    """The bridge itself takes the gateway's address, which is the block's first unless another is named."""
    gateways: frozenset[int] = frozenset()
    """Every router that the config names."""
    other_vlans: frozenset[int] = frozenset()
    """The VLANs that it is on besides its own."""

    @property
    def picks_vlan(self) -> bool:
        """Any free VLAN id will do."""
        return self.plugin == "vlan" and self.vlan is None

    @property
    def segment(self) -> Segment:
        """As far as the config alone says."""
        return Segment.on(self.parent, self.vlan if self.plugin == "vlan" else self.tag)

    def fixed_uses(self, segment: Segment) -> list[FixedUse]:
        uses = [FixedUse("mac", self.mac, segment)] if self.mac else []
        if ipam := self.ipam:
            uses += [FixedUse("address", format_address(each.address), segment, ipam.network) for each in ipam.static]
        return uses


@functools.lru_cache(maxsize=1024)
def _parsed(parameters: bytes) -> Interface:
    return parse_parameters(decode(parameters, Json))


def interface_of(parameters: Json) -> Interface:
    """As `parse_parameters`, and parses equal parameters only once."""
    return _parsed(encode(parameters))


def parse_parameters(parameters: Json) -> Interface:
    """Reads a claim's opaque parameters for Moorline's driver."""
    name = None
    with Faults() as faults:
        faults.unknown(parameters, ("apiVersion", "kind", "ifName", "config"))
        if parameters.get("kind", "CNI") not in ("CNI", "CNIConfig"):
            faults.add(("kind",), f"expected CNI, got {parameters['kind']!r}")
        with faults.at():
            name = typed(parameters, "ifName", str)
        if name is not None and (not re.fullmatch(r"[\w.+@=-]{1,15}", name, re.ASCII) or name in (".", "..")):
            well_formed = name.isprintable() and re.fullmatch(r"[^\s/:,]{1,15}", name) and name not in (".", "..")
            problem = f"{name!r} is not an interface name: use 1 to 15 letters, digits or _.+@=-"
            faults.add(("ifName",), problem, Unsupported if well_formed else FieldError)
        with at("config"):
            return _chain(name, as_mapping(parameters.get("config")))


def _chain(name: str | None, config: Json) -> Interface:
    plugins = typed(config, "plugins", list)
    if plugins is None:
        return _interface(name, config, config)
    if not plugins or not all(isinstance(plugin, dict) for plugin in plugins):
        raise FieldError(("plugins",), "expected a list of one or more plugin configs")
    with at("plugins"), Faults() as faults:
        for index, plugin in enumerate(plugins[1:], start=1):
            if "ipam" in plugin or str(plugin.get("type")) in PARENT_KEYS:
                faults.add((index,), "only the first plugin may make an interface or have an ipam", Unsupported)
        with at(0):
            return _interface(name, plugins[0], config)


def plugins_of(config: Json) -> list[Json]:
    """A list's plugins, or a single config as a list of one."""
    return [each for each in config.get("plugins") or () if isinstance(each, dict)] or [config]


def as_mapping(config: object) -> Json:
    """A CNI config, whether it was written as YAML or as JSON text."""
    if isinstance(config, str):
        try:
            json.loads(config, object_pairs_hook=unique_keys)  # it names the line of an error; msgspec is stricter
            config = msgspec.json.decode(config)
        except (json.JSONDecodeError, msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"is not JSON: {error}") from None
    if not isinstance(config, dict):
        raise ValueError("expected a CNI config")
    level: list[object] = [config]
    for _ in range(_MAX_DEPTH):
        level = [
            item
            for each in level
            if isinstance(each, dict | list)
            for item in (each.values() if isinstance(each, dict) else each)
        ]
    if level:
        raise ValueError(f"is nested deeper than {_MAX_DEPTH} levels")
    return config


def unique_keys(pairs: list[tuple[str, object]]) -> Json:
    """For `json`, which would let the last of two equal keys win."""
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError(f"duplicate key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r}")
    return mapping


def _interface(name: str | None, plugin: Json, config: Json) -> Interface:
    kind = typed(plugin, "type", str) or ""
    if kind not in PARENT_KEYS:
        raise Unsupported(("type",), f"plugin type {kind!r} is not supported: use one of {', '.join(PARENT_KEYS)}")
    parent_key, vlan = PARENT_KEYS[kind], None
    with Faults() as faults:
        for key in ("linkInContainer", "hwaddr", "kernelpath", "pciBusID"):
            if plugin.get(key):
                faults.add((key,), f"is not supported: name a NIC of the node with `{parent_key}`", Unsupported)
        for key, meant in misspelt_keys(plugin):
            faults.add((key,), f"not a key of the {kind} plugin; did you mean {meant!r}?")
        with faults.at():
            parent = typed(plugin, parent_key, str) or ("cni0" if kind == "bridge" else None)
        if kind == "vlan" and plugin.get("vlanId") is not None:
            with faults.at("vlanId"):
                vlan = vlan_id(plugin["vlanId"])
        section = typed(plugin, "ipam", dict) or {}
        with faults.at():
            mac = _fixed_mac(config)
        with faults.at():
            default_gateways = [parse_address(str(each)) for each in typed(config, DEFAULT_ROUTE, list) or ()]
        with at("ipam"):
            ipam = _ipam(section)
    link_mode = {"macvlan": "macvlan", "ipvlan": f"ipvlan-{plugin.get('mode') or 'l2'}"}.get(kind, "")
    is_bridge = kind == "bridge"
    tag = plugin["vlan"] if is_bridge and type(plugin.get("vlan")) is int else UNTAGGED
    bridge_routes = is_bridge and any(_any_case(plugin, key) for key in ("isGateway", "isDefaultGateway"))
    routers = (
        routers_of(ipam, bridge_routes=bridge_routes) if ipam else routers_in(section, bridge_routes=bridge_routes)
    )
    gateways = frozenset((*default_gateways, *routers))
    return Interface(
        name, kind, parent, vlan, ipam, config, link_mode, mac, tag, bridge_routes, gateways, _other_vlans(plugin)
    )


def misspelt_keys(plugin: Json) -> list[tuple[str, str]]:
    """Each with the key that it resembles. Those keys may be absent, and a slip must not pass for that."""
    pairs = itertools.product(plugin, (PARENT_KEYS[plugin["type"]], "ipam"))
    found = [(key, meant) for key, meant in pairs if key != meant and nearest(key, [meant], 0.8)]
    if plugin["type"] == "vlan":
        found += [(key, "vlanId") for key in plugin if key != "vlanId" and re.fullmatch(_LIKE_VLAN_ID, key.lower())]
    return found


def _any_case(section: object, key: str) -> object:
    """The value under `key` as Go finds it: in any case, and the last if there are several."""
    pairs = section.items() if isinstance(section, dict) else ()
    return {name.casefold(): value for name, value in pairs}.get(key.casefold())


def _fixed_mac(config: Json) -> str | None:
    """The MAC that the last of the plugins to set one leaves on the interface."""
    for plugin in reversed(plugins_of(config)):
        if plugin.get("type") in ("macvlan", "tuning", "bridge"):
            arguments = _any_case(_any_case(plugin, "args"), "cni")
            from_arguments, own = _any_case(arguments, "mac"), _any_case(plugin, "mac")
            if text := (own or from_arguments) if plugin["type"] == "macvlan" else (from_arguments or own):
                return parse_mac(text)
    return None


def _other_vlans(plugin: Json) -> frozenset[int]:
    """The ids of a bridge port's trunk, or the outer id of a VLAN inside another. A wide range names no id."""
    if plugin["type"] == "vlan":
        return frozenset(filter(None, [Segment.on(str(plugin.get("master")), UNTAGGED).vlan]))
    trunk = plugin.get("vlanTrunk") if plugin["type"] == "bridge" else None
    ids: set[int] = set()
    for entry in trunk if isinstance(trunk, list) else ():
        with contextlib.suppress(ValueError):
            ids.add(vlan_id(_any_case(entry, "id")))
        with contextlib.suppress(ValueError):
            span = range(vlan_id(_any_case(entry, "minID")), vlan_id(_any_case(entry, "maxID")) + 1)
            ids.update(span if len(span) <= _WIDEST_TRUNK_RANGE else ())
    return frozenset(ids)


def _ipam(section: Json) -> whereabouts.Ipam | None:
    kind = typed(section, "type", str) or ""
    if kind == "static":
        known = whereabouts.STATIC_KEYS
        with Faults() as faults:
            faults.unknown(section, known, "not a key of the static IPAM")
            own = {key: section[key] for key in known if key in section}
            if not own.get("addresses"):
                return None
            return whereabouts.parse(own)._replace(any_network=not own.get("network_name"))
    if section and (not kind or nearest(kind, ["whereabouts"])):
        with Faults() as faults:
            if kind != "whereabouts":
                faults.add(("type",), f"{kind!r} is not an IPAM type; did you mean 'whereabouts'?")
            return whereabouts.parse(section) if kind else None
    return None


def vlan_id(value: object) -> int:
    if not (re.fullmatch(r"\d{1,4}", str(value), re.ASCII) and 1 <= int(str(value)) <= MAX_VLAN):
        raise ValueError(f"{value!r} is not a VLAN id: use 1 to {MAX_VLAN}")
    return int(str(value))

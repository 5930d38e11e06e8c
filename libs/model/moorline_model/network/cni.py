"""Reads what an interface needs from its CNI config: plugin type, parent, VLAN id and addresses."""

import contextlib
import functools
import itertools
import json
import re
from collections import Counter
from typing import NamedTuple

import msgspec

from moorline_model.codec import Json, Record, convert, decode, encode
from moorline_model.field_errors import Faults, FieldError, FieldPath, Unsupported, at, nearest
from moorline_model.nested import dig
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
"""A key of the config that no plugin reads: the gateways that replace all of the pod's default routes."""
DEFINITION = "moorline.dev/definition"
"""A key of a config that the agent has made from a NetworkAttachmentDefinition. Its value is a `Definition`."""
_LIKE_VLAN_ID = r"v(lan)?[-_]?(id)?"
_MAX_DEPTH = 32
_WIDEST_TRUNK_RANGE = 1024


class Definition(Record, frozen=True):
    """Where a config comes from, and what follows from that."""

    name: str
    """As `NAMESPACE/NAME`."""
    only_multus: str = ""
    """Why Moorline cannot make the interface. The config then has only what is to be counted, and is never run."""
    needs_link: bool = True
    """False if the config's `master` only names a segment, and no link of the node can be checked."""
    replaces_ipam: bool = False
    """Moorline serves the range in place of host-local, on the nodes where it makes the interface."""


class Interface(NamedTuple):
    """The network interface that one CNI config asks for."""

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
    """The MAC address, if the config fixes one."""
    tag: int = UNTAGGED
    """The VLAN of a bridge's port."""
    bridge_routes: bool = False
    """The bridge itself takes the gateway's address, which is the block's first unless another is named."""
    gateways: frozenset[int] = frozenset()
    """Every router that the config names."""
    other_vlans: frozenset[int] = frozenset()
    """The VLANs that it is on besides its own."""
    definition: Definition | None = None

    @property
    def dns(self) -> Json:
        """Returns the DNS settings that the config passes on."""
        plugin = plugins_of(self.config)[0]
        return plugin.get("dns") or dig(plugin, "ipam", "dns") or {}

    @property
    def needs_multus(self) -> bool:
        return bool(self.definition and self.definition.only_multus)

    @property
    def needs_nic(self) -> bool:
        """Returns whether the interface is made on, or is, one particular link of its node."""
        return self.plugin != "bridge" and (self.definition is None or self.definition.needs_link)

    @property
    def ipam_type(self) -> str:
        """Returns the `type` of the config's IPAM, which is empty if it has none."""
        return str((plugins_of(self.config)[0].get("ipam") or {}).get("type") or "")

    @property
    def picks_vlan(self) -> bool:
        """Returns whether the config leaves the VLAN id to Moorline, so that any free one will do."""
        return self.plugin == "vlan" and self.vlan is None and not self.definition

    @property
    def segment(self) -> Segment:
        """Returns the interface's layer 2 segment, as far as the config alone says."""
        return Segment.on(self.parent, self.vlan or (None if self.picks_vlan else self.tag))

    def segment_on(self, node: str) -> Segment:
        """Returns the segment of the interface once it is on a node."""
        is_bridge = self.definition is not None and self.plugin == "bridge"
        return msgspec.structs.replace(self.segment, bridge_node=node) if is_bridge else self.segment

    def fixes(self, address: int) -> bool:
        """Returns whether the config asks for this address by number."""
        return self.ipam is not None and any(static.address == address for static in self.ipam.static)

    def fixed_uses(self, segment: Segment) -> list[FixedUse]:
        """Returns the MAC and the static addresses that the config fixes, as uses of `segment`."""
        uses = [FixedUse("mac", self.mac, segment)] if self.mac else []
        if self.ipam:
            for static in self.ipam.static:
                address = format_address(static.address)
                uses.append(FixedUse(kind="address", value=address, segment=segment, network=self.ipam.network))
        return uses


@functools.lru_cache(maxsize=1024)
def _parse_cached(parameters: bytes) -> Interface:
    return parse_parameters(decode(parameters, Json))


def interface_of(parameters: Json) -> Interface:
    """Reads parameters as `parse_parameters` does, but parses equal ones only once."""
    return _parse_cached(encode(parameters))


def parse_parameters(parameters: Json) -> Interface:
    """Reads a claim's opaque parameters for Moorline's driver."""
    if marker := dig(parameters, "config", DEFINITION):
        with at("config", DEFINITION):
            definition = convert(marker, Definition)
        return _parse_marked(parameters, definition)._replace(definition=definition)
    return _parse_unmarked(parameters)


def _parse_marked(parameters: Json, definition: Definition) -> Interface:
    if not definition.only_multus:
        return _parse_unmarked(parameters)
    name, config = typed(parameters, "ifName", str), parameters["config"]
    with at("config"):
        return _parse_config(name, config) if definition.needs_link else _parse_linkless(name, config)


def _parse_linkless(name: str | None, config: Json) -> Interface:
    """Reads the addresses, MAC and segment of a plugin of any type."""
    plugin = plugins_of(config)[0]
    as_macvlan = _parse_plugin(name, plugin | {"type": "macvlan"}, config)
    tag = typed(plugin, "vlan", int) or UNTAGGED
    return as_macvlan._replace(plugin=str(plugin.get("type")), link_mode="", tag=tag)


def _parse_unmarked(parameters: Json) -> Interface:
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
        if name in ("all", "default"):
            faults.add(("ifName",), f"the kernel keeps the name {name!r} for its own settings", Unsupported)
        with at("config"):
            return _parse_config(name, as_mapping(parameters.get("config")))


def _parse_config(name: str | None, config: Json) -> Interface:
    plugins = typed(config, "plugins", list)
    if plugins is None:
        return _parse_plugin(name, config, config)
    if not plugins or not all(isinstance(plugin, dict) for plugin in plugins):
        raise FieldError(("plugins",), "expected a list of one or more plugin configs")
    with at("plugins"), Faults() as faults:
        for index, plugin in enumerate(plugins[1:], start=1):
            if "ipam" in plugin or str(plugin.get("type")) in PARENT_KEYS:
                faults.add((index,), "only the first plugin may make an interface or have an ipam", Unsupported)
        with at(0):
            return _parse_plugin(name, plugins[0], config)


def plugins_of(config: Json) -> list[Json]:
    """Returns the plugins of a config list, or a single config as a list of one."""
    return [plugin for plugin in config.get("plugins") or () if isinstance(plugin, dict)] or [config]


def located_plugins(config: Json) -> list[tuple[FieldPath, Json]]:
    """Returns the plugins as `plugins_of` does, each with its path in the config."""
    plugins = plugins_of(config)
    return [((), config)] if plugins[0] is config else [(("plugins", n), plugin) for n, plugin in enumerate(plugins)]


def as_mapping(config: object) -> Json:
    """Returns a CNI config as a mapping, whether it was written as YAML or as JSON text."""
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
        children: list[object] = []
        for value in level:
            if isinstance(value, dict):
                children += value.values()
            elif isinstance(value, list):
                children += value
        level = children
    if level:
        raise ValueError(f"is nested deeper than {_MAX_DEPTH} levels")
    return config


def unique_keys(pairs: list[tuple[str, object]]) -> Json:
    """Builds a mapping, and refuses duplicate keys. It is a hook for `json`, which would let the last one win."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        duplicate, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"duplicate key {duplicate!r}")
    return mapping


def _parse_plugin(name: str | None, plugin: Json, config: Json) -> Interface:
    kind = typed(plugin, "type", str) or ""
    if kind not in PARENT_KEYS:
        raise Unsupported(("type",), f"plugin type {kind!r} is not supported: use one of {', '.join(PARENT_KEYS)}")
    parent_key = PARENT_KEYS[kind]
    vlan = None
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
            mac = fixed_mac(config)
        with faults.at():
            default_gateways = [parse_address(str(gateway)) for gateway in typed(config, DEFAULT_ROUTE, list) or ()]
        with at("ipam"):
            ipam = parse_ipam(section)
    link_mode = {"macvlan": "macvlan", "ipvlan": f"ipvlan-{plugin.get('mode') or 'l2'}"}.get(kind, "")
    is_bridge = kind == "bridge"
    tag = plugin["vlan"] if is_bridge and type(plugin.get("vlan")) is int else UNTAGGED
    bridge_routes = is_bridge and any(any_case(plugin, key) for key in ("isGateway", "isDefaultGateway"))
    routers = (
        routers_of(ipam, bridge_routes=bridge_routes) if ipam else routers_in(section, bridge_routes=bridge_routes)
    )
    return Interface(
        name=name,
        plugin=kind,
        parent=parent,
        vlan=vlan,
        ipam=ipam,
        config=config,
        link_mode=link_mode,
        mac=mac,
        tag=tag,
        bridge_routes=bridge_routes,
        gateways=frozenset((*default_gateways, *routers)),
        other_vlans=_other_vlans(plugin),
    )


def misspelt_keys(plugin: Json) -> list[tuple[str, str]]:
    """Returns each key that resembles an optional key, with that key. A typo must not pass for leaving it out."""
    pairs = itertools.product(plugin, (PARENT_KEYS[plugin["type"]], "ipam"))
    misspelt = [(key, meant) for key, meant in pairs if key != meant and nearest(key, [meant], 0.8)]
    if plugin["type"] == "vlan":
        misspelt += [(key, "vlanId") for key in plugin if key != "vlanId" and re.fullmatch(_LIKE_VLAN_ID, key.lower())]
    return misspelt


def any_case(section: object, key: str) -> object:
    """Returns the value under `key` as Go finds it: in any case, and the last if there are several."""
    pairs = section.items() if isinstance(section, dict) else ()
    return {name.casefold(): value for name, value in pairs}.get(key.casefold())


def cni_args(plugin: Json) -> object:
    """Returns the plugin's `args.cni`, whose settings some plugins take in place of their own keys."""
    return any_case(any_case(plugin, "args"), "cni")


def fixed_mac(config: Json) -> str | None:
    """Returns the MAC that the last of the plugins to set one leaves on the interface."""
    for plugin in reversed(plugins_of(config)):
        if plugin.get("type") in ("macvlan", "tuning", "bridge"):
            from_arguments = any_case(cni_args(plugin), "mac")
            from_plugin = any_case(plugin, "mac")
            text = (from_plugin or from_arguments) if plugin["type"] == "macvlan" else (from_arguments or from_plugin)
            if text:
                return parse_mac(text)
    return None


def _other_vlans(plugin: Json) -> frozenset[int]:
    """Returns the ids of a bridge port's trunk, or the outer id of a VLAN inside another. A wide range names no id."""
    if plugin["type"] == "vlan":
        outer_id = Segment.on(str(plugin.get("master")), UNTAGGED).vlan
        return frozenset([outer_id] if outer_id else [])
    spans = trunk_spans(plugin.get("vlanTrunk")) if plugin["type"] == "bridge" else []
    return frozenset(vlan for span in spans if len(span) <= _WIDEST_TRUNK_RANGE for vlan in span)


def trunk_spans(trunk: object) -> list[range]:
    """Returns the ids in a list such as a bridge's `vlanTrunk`, as far as they can be read."""
    spans = []
    for entry in trunk if isinstance(trunk, list) else ():
        for first, last in (("id", "id"), ("minID", "maxID")):
            with contextlib.suppress(ValueError):
                spans.append(range(vlan_id(any_case(entry, first)), vlan_id(any_case(entry, last)) + 1))
    return spans


def parse_ipam(section: Json) -> whereabouts.Ipam | None:
    """Reads an `ipam` section. Returns None for one whose addresses Moorline does not lease."""
    kind = typed(section, "type", str) or ""
    if kind == "static":
        known = whereabouts.STATIC_KEYS
        with Faults() as faults:
            faults.unknown(section, known, "not a key of the static IPAM")
            settings = {key: section[key] for key in known if key in section}
            if not settings.get("addresses"):
                return None
            return whereabouts.parse(settings)._replace(any_network=not settings.get("network_name"))
    if section and (not kind or nearest(kind, ["whereabouts"])):
        with Faults() as faults:
            if kind != "whereabouts":
                faults.add(("type",), f"{kind!r} is not an IPAM type; did you mean 'whereabouts'?")
            return whereabouts.parse(section) if kind else None
    return None


def vlan_id(value: object) -> int:
    """Reads a VLAN id from a number or from text. Raises ValueError if it is none."""
    if not (re.fullmatch(r"\d{1,4}", str(value), re.ASCII) and 1 <= int(str(value)) <= MAX_VLAN):
        raise ValueError(f"{value!r} is not a VLAN id: use 1 to {MAX_VLAN}")
    return int(str(value))

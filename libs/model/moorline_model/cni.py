"""Reads what an interface needs from its CNI config: plugin type, parent, VLAN id and addresses."""

import itertools
import json
import re
from collections import Counter
from typing import NamedTuple

import msgspec

from moorline_model import whereabouts
from moorline_model.codec import Json
from moorline_model.problems import Faults, FieldError, Unsupported, at, nearest
from moorline_model.whereabouts import typed

API_VERSION = "cni.networking.x-k8s.io/v1alpha1"
PARENT_KEYS = {"vlan": "master", "macvlan": "master", "ipvlan": "master", "bridge": "bridge", "host-device": "device"}
"""The plugin types that make an interface, and the key with which each names its parent."""
MAX_VLAN = 4094
_MAX_DEPTH = 32


class Interface(NamedTuple):
    name: str | None
    plugin: str
    parent: str | None
    vlan: int | None
    ipam: whereabouts.Ipam | None
    """None unless Moorline leases the addresses: for whereabouts, whose work it does, and for static."""
    config: Json
    regime: str = ""
    """Interfaces that share a NIC must agree on this, if they have one: the kernel gives a NIC one such handler."""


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
            faults.add(("ifName",), f"{name!r} is not an interface name: use 1 to 15 letters, digits or _.+@=-")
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
        for key, meant in itertools.product(plugin, (parent_key, "ipam")):  # either may be absent, so a slip would pass
            if key != meant and nearest(key, [meant], 0.8):
                faults.add((key,), f"not a key of the {kind} plugin; did you mean {meant!r}?")
        with faults.at():
            parent = typed(plugin, parent_key, str) or ("cni0" if kind == "bridge" else None)
        if kind == "vlan":
            for key in plugin:  # an absent vlanId means any free id, so a misspelt one must not pass for absent
                if key != "vlanId" and re.fullmatch(r"v(lan)?[-_]?(id)?", key.lower()):
                    faults.add((key,), "not a key of the vlan plugin; did you mean 'vlanId'?")
            if plugin.get("vlanId") is not None:
                with faults.at("vlanId"):
                    vlan = vlan_id(plugin["vlanId"])
        section = typed(plugin, "ipam", dict) or {}
        with at("ipam"):
            ipam = _ipam(section)
    regime = {"macvlan": "macvlan", "ipvlan": f"ipvlan-{plugin.get('mode') or 'l2'}"}.get(kind, "")
    return Interface(name, kind, parent, vlan, ipam, config, regime)


def _ipam(section: Json) -> whereabouts.Ipam | None:
    kind = typed(section, "type", str) or ""
    if kind == "static":
        known = ("type", "addresses", "routes", "dns")
        with Faults() as faults:
            faults.unknown(section, known, "not a key of the static IPAM")
            own = {key: section[key] for key in known if key in section}
            return whereabouts.parse(own) if own.get("addresses") else None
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

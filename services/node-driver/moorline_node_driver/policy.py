"""Checks a CNI config against what the node's operator allows. A claim's author writes it, and root runs it. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from moorline_model.codec import Json
from moorline_model.network.cni import PARENT_KEYS, plugins_of
from moorline_model.network.devices import ALL_VLANS
from moorline_model.network.leases import Attachment

_CHECKED_KEYS = (
    *("type", "name", "cniVersion", "plugins", "ipam", "addresses", "args", "cni"),
    *("vlanId", "vlan", "vlanTrunk", "mode", *PARENT_KEYS.values()),
)
_BARRED_KEYS = (
    *("runtimeConfig", "prevResult", "linkInContainer", "hwaddr", "kernelpath", "pciBusID"),
    *("dataDir", "resolvConf", "daemonSocketPath"),
)
"""They would replace the leased addresses or parent, or name a path on the host."""


@dataclass(frozen=True)
class NodePolicy:
    """The NICs, bridges, VLAN ids and plugins that pods may use on this node."""

    parents: tuple[str, ...] = ()
    """Patterns of NIC names. With none, the physical NICs and bonds that the host has no address on."""
    bridges: tuple[str, ...] = ()
    vlans: tuple[range, ...] = (range(2, ALL_VLANS.stop),)
    plugins: tuple[str, ...] = ("vlan", "macvlan", "ipvlan", "tuning")
    ipams: tuple[str, ...] = ()
    """The IPAM types allowed besides whereabouts and static, whose addresses are leased."""

    def objections(self, attachment: Attachment, config: Json, nics: set[str]) -> Iterator[str]:
        """Yields each reason to refuse an attachment. `nics` are those that the node offers now."""
        for plugin in plugins_of(config):
            kind = plugin.get("type")
            if kind not in self.plugins or "/" in kind:
                yield f"plugin type {kind!r} is not allowed on this node"
            ipam = (plugin.get("ipam") or {}).get("type")
            if ipam not in (None, "", "whereabouts", "static", *self.ipams):
                yield f"IPAM type {ipam!r} is not allowed on this node"
            if plugin.get("mode") == "passthru":
                yield "macvlan's passthru mode would take the whole NIC"
            for section in (plugin, plugin.get("ipam"), plugin.get("args")):
                yield from _key_objections(section)
            extras = plugin["args"].get("cni") if isinstance(plugin.get("args"), dict) else None
            if isinstance(extras, dict) and "ips" in map(str.casefold, extras):
                yield "args.cni.ips would replace the leased addresses"
        is_bridge = attachment.plugin == "bridge"
        vlans = _bridge_vlans(plugins_of(config)[0]) if is_bridge else [attachment.vlan]
        for vlan in vlans:
            if vlan and not any(vlan in allowed for allowed in self.vlans):
                yield f"VLAN {vlan} is not allowed on this node"
        if not is_bridge and attachment.parent not in nics:
            yield f"{attachment.parent} is not a NIC that this node offers"
        if is_bridge and not any(fnmatchcase(attachment.parent, pattern) for pattern in self.bridges):
            yield f"bridge {attachment.parent} is not allowed on this node"


def _bridge_vlans(plugin: Json) -> Iterator[object]:
    """Yields every VLAN id that a bridge config asks for. An unknown trunk key is yielded too, to be refused."""
    yield plugin.get("vlan")
    trunk = plugin.get("vlanTrunk")
    if not isinstance(trunk, list):
        return
    for entry in trunk:
        if not isinstance(entry, dict):
            continue
        for key, value in entry.items():
            yield value if key in ("id", "minID", "maxID") else key
        if entry.get("minID") in ALL_VLANS and entry.get("maxID") in ALL_VLANS:
            yield from range(int(entry["minID"]), int(entry["maxID"]))


def _key_objections(section: object) -> Iterator[str]:
    """Yields an objection to each barred or misspelled key.

    The plugins match keys whatever their case, so `MASTER` would get past a check of `master`.
    """
    if not isinstance(section, dict):
        return
    barred = {key.casefold() for key in _BARRED_KEYS}
    checked = {key.casefold(): key for key in _CHECKED_KEYS}
    for key, value in section.items():
        if key.casefold() in barred and value:
            yield f"the key {key!r} is not allowed"
        elif checked.get(key.casefold(), key) != key:
            yield f"the key {key!r} must be spelled {checked[key.casefold()]!r}"

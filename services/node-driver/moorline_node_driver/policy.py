"""What the node's operator allows. A claim's author writes a config that runs as root. Pure."""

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
    parents: tuple[str, ...] = ()
    """Patterns of NIC names. With none, the physical NICs and bonds that the host has no address on."""
    bridges: tuple[str, ...] = ()
    vlans: tuple[range, ...] = (range(2, ALL_VLANS.stop),)
    plugins: tuple[str, ...] = ("vlan", "macvlan", "ipvlan", "tuning")
    ipams: tuple[str, ...] = ()
    """Besides whereabouts and static, whose addresses are leased."""

    def objections(self, attachment: Attachment, config: Json, nics: set[str]) -> Iterator[str]:
        """`nics` are those that the node offers now."""
        for plugin in plugins_of(config):
            if (kind := plugin.get("type")) not in self.plugins or "/" in kind:
                yield f"plugin type {kind!r} is not allowed on this node"
            if (ipam := (plugin.get("ipam") or {}).get("type")) not in (None, "", "whereabouts", "static", *self.ipams):
                yield f"IPAM type {ipam!r} is not allowed on this node"
            if plugin.get("mode") == "passthru":
                yield "macvlan's passthru mode would take the whole NIC"
            for section in (plugin, plugin.get("ipam"), plugin.get("args")):
                yield from _key_objections(section)
            extras = plugin["args"].get("cni") if isinstance(plugin.get("args"), dict) else None
            if isinstance(extras, dict) and "ips" in map(str.casefold, extras):
                yield "args.cni.ips would replace the leased addresses"
        for vlan in _bridge_vlans(plugins_of(config)[0]) if attachment.plugin == "bridge" else [attachment.vlan]:
            if vlan and not any(vlan in allowed for allowed in self.vlans):
                yield f"VLAN {vlan} is not allowed on this node"
        if attachment.plugin != "bridge" and attachment.parent not in nics:
            yield f"{attachment.parent} is not a NIC that this node offers"
        if attachment.plugin == "bridge" and not any(fnmatchcase(attachment.parent, each) for each in self.bridges):
            yield f"bridge {attachment.parent} is not allowed on this node"


def _bridge_vlans(plugin: Json) -> Iterator[object]:
    yield plugin.get("vlan")
    for entry in plugin["vlanTrunk"] if isinstance(plugin.get("vlanTrunk"), list) else ():
        for key, value in entry.items() if isinstance(entry, dict) else ():
            yield value if key in ("id", "minID", "maxID") else key
        if isinstance(entry, dict) and entry.get("minID") in ALL_VLANS and entry.get("maxID") in ALL_VLANS:
            yield from range(int(entry["minID"]), int(entry["maxID"]))


def _key_objections(section: object) -> Iterator[str]:
    """The plugins match keys whatever their case, so `MASTER` would get past a check of `master`."""
    barred, checked = ({key.casefold(): key for key in keys} for keys in (_BARRED_KEYS, _CHECKED_KEYS))
    for key, value in section.items() if isinstance(section, dict) else ():
        if key.casefold() in barred and value:
            yield f"the key {key!r} is not allowed"
        elif checked.get(key.casefold(), key) != key:
            yield f"the key {key!r} must be spelled {checked[key.casefold()]!r}"

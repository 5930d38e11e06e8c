"""Works out the CNI config that a definition gives to one item of a pod's annotation."""

import contextlib
import copy
import json
from collections.abc import Iterator

from moorline_model.codec import Json
from moorline_model.field_errors import Faults, FieldError, FieldPath, at
from moorline_model.multus import go_config
from moorline_model.multus.annotation import Selection
from moorline_model.nested import dig, mappings
from moorline_model.network import cni, whereabouts
from moorline_model.network.whereabouts import typed

_RATES = ("ingressRate", "ingressBurst", "egressRate", "egressBurst")
_SET_MACS = ("macvlan", "bridge", "tuning", "sriov", "ovs")


def config_in(written: object, name: str, note: go_config.Note) -> tuple[Json, list[FieldPath]]:
    """Returns a definition's config as its plugins read it, and the stray keys that leave it with no network.

    Raises ValueError if it is no CNI config.
    """
    text = json.dumps(go_config.loads(written, note)) if isinstance(written, str) else written
    config = copy.deepcopy(cni.as_mapping(text))
    config.pop(cni.DEFINITION, None)
    if cni.any_case(config, "type") and config.pop("plugins", None):
        note(("plugins",), "Multus ignores this list, since the config has a `type` of its own")
    unusable = go_config.GoConfigReader(config, note).unusable
    return {"name": name} | config | {"name": config.get("name") or name}, unusable


def drop_operational_keys(config: Json) -> list[str]:
    """Removes the keys that tune whereabouts itself, and returns them. Some are credentials."""
    ipam = cni.plugins_of(config)[0].get("ipam")
    if not (isinstance(ipam, dict) and ipam.get("type") == "whereabouts"):
        return []
    dropped = sorted(whereabouts.OPERATIONAL_KEYS & ipam.keys())
    for key in dropped:
        del ipam[key]
    return dropped


def with_selection(definition: Json, selection: Selection) -> tuple[Json, list[str]]:
    """Returns a copy of the config with what the item sets, and the settings that no plugin of the config reads.

    Raises ValueError if the config has no place for one.
    """
    config = copy.deepcopy(definition)
    plugins = cni.plugins_of(config)
    settings = selection.settings
    if "cni-args" in settings:
        with _adding("cni-args", selection):
            check_args(config)
        for plugin in plugins:
            merged = (dig(plugin, "args", "cni") or {}) | settings["cni-args"]
            plugin["args"] = (plugin.get("args") or {}) | {"cni": merged}
    if cni.DEFAULT_ROUTE in settings:
        config[cni.DEFAULT_ROUTE] = settings[cni.DEFAULT_ROUTE]
    with _adding("ips", selection):
        is_read = {"ips": _set_addresses(plugins[0], settings.get("ips") or [])}
    is_read["mac"] = "mac" in settings and _set_mac(plugins, settings["mac"])
    is_read["bandwidth"] = "bandwidth" in settings and _set_bandwidth(plugins, settings["bandwidth"])
    for key, capability in (("portMappings",) * 2, ("deviceID",) * 2, ("infiniband-guid", "infinibandGUID")):
        takers = _capable(plugins, capability) if settings.get(key) else []
        is_read[key] = bool(takers)
        for plugin in takers:
            plugin["runtimeConfig"] = {capability: settings[key]}
    return config, [key for key in settings if not is_read.get(key, True)]


def check_args(config: Json) -> None:
    """Raises FieldError if a plugin's `args` or `args.cni` is not a mapping."""
    plugins: dict[FieldPath, Json] = {("plugins", index): plugin for index, plugin in mappings(config.get("plugins"))}
    with Faults() as faults:
        for path, plugin in (plugins or {(): config}).items():
            with faults.at(*path):
                args = typed(plugin, "args", dict) or {}
                with at("args"):
                    typed(args, "cni", dict)


@contextlib.contextmanager
def _adding(setting: str, selection: Selection) -> Iterator[None]:
    """Reports a wrong field of the definition as the reason why a pod's setting cannot be added to it."""
    try:
        yield
    except FieldError as error:
        raise ValueError(f"cannot add {setting} to the config of {selection.label}: {error}") from None


def _capable(plugins: list[Json], capability: str) -> list[Json]:
    return [plugin for plugin in plugins if dig(plugin, "capabilities", capability) is True]


def _set_addresses(plugin: Json, ips: list[str]) -> bool:
    """Puts the addresses that the IPAM plugin would give into its own section. Returns whether it reads `ips`.

    Multus passes them in CNI_ARGS, where they add to the config's. For `static`, `args.cni.ips` replaces both, and the
    capability `ips` replaces all three.
    """
    kind = dig(plugin, "ipam", "type")
    from_args = dig(plugin, "args", "cni", "ips")
    if kind == "host-local" and ips:
        plugin["args"] = {"cni": {"ips": ips}}
        return True
    if kind not in ("static", "whereabouts"):
        return False
    if from_args is not None:
        del plugin["args"]["cni"]["ips"]
    ipam = plugin["ipam"]
    if bare := next((address for address in ips if "/" not in address), None):
        raise ValueError(f"the {kind} IPAM needs a prefix length with the address {bare}")
    if kind == "static" and ips and _capable([plugin], "ips"):
        ipam["addresses"] = [{"address": address} for address in ips]
    elif kind == "static" and from_args and isinstance(from_args, list):
        ipam["addresses"] = [{"address": address} for address in from_args]
    elif ips:
        with at("ipam"):
            ipam["addresses"] = [*(typed(ipam, "addresses", list) or ()), *({"address": address} for address in ips)]
    return True


def _set_mac(plugins: list[Json], mac: str) -> bool:
    """Multus passes the MAC in CNI_ARGS too, so these plugins set it whether or not they declare the capability."""
    setters = [plugin for plugin in plugins if plugin.get("type") in _SET_MACS or _capable([plugin], "mac")]
    for plugin in setters:
        plugin["mac"] = mac
    return bool(setters)


def _set_bandwidth(plugins: list[Json], rates: Json) -> bool:
    """The bandwidth plugin takes the pod's rates only if its config has none."""
    takers = [plugin for plugin in _capable(plugins, "bandwidth") if not any(key in plugin for key in _RATES)]
    for plugin in takers:
        plugin |= {key: cni.any_case(rates, key) or 0 for key in _RATES}
    return bool(takers)

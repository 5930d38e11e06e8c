"""The type of each key that the standard plugins read. A plugin fails on a value of another type, such as `"true"`."""

from collections.abc import Iterator, Mapping

import msgspec

from moorline_model.codec import Json
from moorline_model.field_errors import FieldError, FieldPath
from moorline_model.network.cni import cni_args

_Types = Mapping[str, object]
_WORDS: dict[object, str] = {
    bool: "true or false",
    int: "a whole number",
    str: "text",
    dict: "a mapping",
    list[str]: "a list of texts",
}
_BRIDGE_FLAGS = (
    *("isGateway", "isDefaultGateway", "forceAddress", "ipMasq", "hairpinMode", "promiscMode"),
    *("preserveDefaultVlan", "macspoofchk", "enabledad", "disableContainerInterface", "portIsolation"),
)
_PLUGINS: dict[str, _Types] = {
    "macvlan": {"bcqueuelen": int},
    "bridge": {"ipMasqBackend": str} | dict.fromkeys(_BRIDGE_FLAGS, bool),
    "tuning": {"promisc": bool, "allmulti": bool, "txQLen": int},
    "sbr": {"table": int},
    "vrf": {"vrfname": str, "table": int},
}
_DNS: _Types = {"nameservers": list[str], "domain": str, "search": list[str], "options": list[str]}
_ROUTE: _Types = dict.fromkeys(("mtu", "advmss", "priority", "table", "scope"), int)


def type_faults(plugin: Json) -> Iterator[FieldError]:
    """Yields each value of the wrong type. Paths start inside the plugin's config."""
    kind = str(plugin.get("type"))
    ipam = plugin.get("ipam") or {}
    yield from _faults_in((), plugin, {"dns": dict, **_PLUGINS.get(kind, {})})
    yield from _faults_in(("dns",), plugin.get("dns"), _DNS)
    yield from _faults_in(("ipam", "dns"), ipam.get("dns"), _DNS)
    if ipam or kind in ("bridge", "tuning"):
        yield from _faults_in((), plugin, {"args": dict})
        yield from _faults_in(("args",), plugin.get("args"), {"cni": dict})
    if kind == "tuning":
        yield from _faults_in(("args", "cni"), cni_args(plugin), _PLUGINS[kind])
    if isinstance(routes := ipam.get("routes"), list):
        for index, route in enumerate(routes):
            yield from _faults_in(("ipam", "routes", index), route, _ROUTE)


def _faults_in(path: FieldPath, section: object, types: _Types) -> Iterator[FieldError]:
    if not isinstance(section, dict):
        return
    in_any_case = {key.casefold(): kind for key, kind in types.items()}
    for key, value in section.items():
        if value is not None and (kind := in_any_case.get(key.casefold())):
            try:
                msgspec.convert(value, kind)
            except msgspec.ValidationError:
                yield FieldError((*path, key), f"expected {_WORDS[kind]}, got {value!r}")

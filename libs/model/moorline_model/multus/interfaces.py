"""Turns one item of a pod's annotation into the parameters of a claim's request.

A node with Multus runs the definition itself, whatever is in it. So a config that Moorline could not run is no error
here: it is cut down to what must be counted, and marked as one that needs Multus.
"""

import contextlib
import functools

from moorline_model.codec import Json, plain
from moorline_model.field_errors import FieldError, at
from moorline_model.k8s.multus import NetworkAttachmentDefinition
from moorline_model.multus import configs, go_config, host_local
from moorline_model.multus.annotation import Selection
from moorline_model.nested import dig
from moorline_model.network import cni, config_rules
from moorline_model.network.addresses import format_address
from moorline_model.network.routers import routers_in
from moorline_model.network.segments import parse_mac, subinterface_of
from moorline_model.texts import cut

_LONGEST_OBJECTION = 400
_WITHOUT_NEIGHBOURS = ("dummy", "loopback", "ptp", "tap")
"""Each such interface is a segment of its own, so any number of them can have one fixed address or MAC."""


def parameters_for(
    definition: NetworkAttachmentDefinition,
    selection: Selection,
    *,
    serve_host_local: bool = False,
    objection: str = "",
) -> Json:
    """Returns the opaque parameters for one interface. Raises FieldError or ValueError where Multus would fail too.

    `objection` is a reason of the pod's own why Moorline cannot make it.
    """
    if not definition.spec.config.strip():
        return counted_only({}, selection, "its config is in a file on each node")
    with at("spec", "config"):
        config, _ = configs.with_selection(_config_in(definition.spec.config, definition.name), selection)
    first = cni.plugins_of(config)[0]
    if not first.get("type"):
        raise FieldError(("spec", "config"), "it names no plugin `type`")
    leased = host_local.as_leased(first) if serve_host_local else None
    runnable = _with_first_plugin(config, leased) if leased else config
    if objection := objection or objection_to(runnable, selection.interface):
        return counted_only(config, selection, objection)
    return _parameters(runnable, selection, cni.Definition(selection.label, replaces_ipam=bool(leased)))


def _with_first_plugin(config: Json, plugin: Json) -> Json:
    first = cni.plugins_of(config)[0]
    return (
        plugin
        if first is config
        else config | {"plugins": [plugin if one is first else one for one in config["plugins"]]}
    )


def objection_to(config: Json, interface_name: str) -> str:
    """Says why Moorline could not make on any node what Multus makes of this config. It is empty if Moorline can."""
    try:
        interface = cni.parse_parameters({"ifName": interface_name, "config": config})
    except FieldError as error:
        return error.problem if error.path[-1:] == ("type",) else str(error).removeprefix("config.")
    if interface.plugin == "host-device" and not interface.parent:
        return "its host-device names no `device`, so it takes one from a device plugin"
    if interface.plugin == "vlan" and not (interface.parent and interface.vlan):
        return "its vlan plugin needs both `master` and `vlanId`"
    if fault := next(config_rules.faults_of(interface), None):
        return str(fault)
    ipam = interface.ipam
    if ipam and not (ipam.ranges or ipam.static):
        return "its whereabouts config has no range"
    for static in ipam.static if ipam else ():
        if role := config_rules.role_on_its_link(interface, static):
            return f"{format_address(static.address)} is {role}"
    return config_rules.lacks_addresses(interface) or ""


def interface_for(definition: NetworkAttachmentDefinition, selection: Selection | None = None) -> cni.Interface | None:
    """Returns what Multus makes for the item, or for one that sets nothing. Returns None if Multus would fail."""
    try:
        return cni.interface_of(parameters_for(definition, selection or Selection(definition.key, "net1", {})))
    except (FieldError, ValueError):
        return None


def network_name_of(definition: NetworkAttachmentDefinition) -> str:
    """Returns the `name` in the definition's config, for which Multus fills in the definition's own."""
    with contextlib.suppress(ValueError):
        return str(_config_in(definition.spec.config, definition.name)["name"])
    return definition.name


@functools.lru_cache(maxsize=256)
def _config_in(text: str, name: str) -> Json:
    """Its result is shared, and must not be changed."""
    config, _ = configs.config_in(text, name, go_config.ignore)
    configs.drop_operational_keys(config)
    return config


def _parameters(config: Json, selection: Selection, definition: cni.Definition) -> Json:
    marked = config | {cni.DEFINITION: plain(definition)}
    return {"apiVersion": cni.API_VERSION, "kind": "CNI", "ifName": selection.interface, "config": marked}


def counted_only(config: Json, selection: Selection, objection: str) -> Json:
    """Returns the parameters of an interface that only Multus makes: its link or segment, addresses and MAC."""
    first = cni.plugins_of(config)[0]
    kind = first.get("type")
    link = _link_of(first)
    plugin = link or _segment_of(first, selection)
    if (kind == "bridge" or not link) and (trunk := _trunk_of(first)):
        plugin = plugin | {"vlanTrunk": trunk}
    is_alone = kind in _WITHOUT_NEIGHBOURS
    ipam = {} if is_alone and dig(first, "ipam", "type") == "static" else _ipam_of(first)
    plugins = [plugin | {"type": kind if isinstance(kind, str) and kind else "unknown", "ipam": ipam}]
    with contextlib.suppress(ValueError):
        if not is_alone and (mac := cni.fixed_mac(config) or first.get("mac")):
            plugins.append({"type": "tuning", "mac": parse_mac(mac)})
    reduced = {"plugins": plugins, cni.DEFAULT_ROUTE: selection.settings.get(cni.DEFAULT_ROUTE, [])}
    definition = cni.Definition(selection.label, cut(objection, _LONGEST_OBJECTION), needs_link=link is not None)
    return _parameters(reduced, selection, definition)


def _link_of(plugin: Json) -> Json | None:
    """Returns the keys that say which link of the node the plugin needs, if it is one that Moorline knows."""
    kind = str(plugin.get("type"))
    if kind not in cni.PARENT_KEYS or plugin.get("linkInContainer"):
        return None
    keys = ("type", cni.PARENT_KEYS[kind], "vlanId", "vlan", "mode", "isGateway", "isDefaultGateway")
    link = {key: plugin[key] for key in keys if key in plugin}
    try:
        interface = cni.parse_parameters({"config": link})
    except FieldError:
        return None
    is_named = {"vlan": interface.parent and interface.vlan, "host-device": interface.parent}.get(kind, True)
    return link if is_named else None


def _segment_of(plugin: Json, selection: Selection) -> Json:
    """A VF or a NIC from a device plugin may be on any wire. Any other network is taken to be a segment of its own."""
    segment: Json = {}
    if plugin.get("type") not in ("sriov", "host-device"):
        segment["master"] = plugin["bridge"] if isinstance(plugin.get("bridge"), str) else selection.label
    with contextlib.suppress(ValueError):
        segment["vlan"] = cni.vlan_id(plugin.get("vlan"))
    return segment


def _trunk_of(plugin: Json) -> list[Json]:
    """Returns the VLAN ids that a plugin of any type names besides its `vlan`, so that VlanPools hold for it too."""
    named = [cni.any_case(plugin, "vlanId")]
    for key in ("master", "device"):
        if subinterface := subinterface_of(str(cni.any_case(plugin, key))):
            named.append(subinterface[1])
    spans = cni.trunk_spans([{"id": vlan} for vlan in named])
    for key in ("vlanTrunk", "trunk"):
        spans += cni.trunk_spans(cni.any_case(plugin, key))
    return [{"minID": span[0], "maxID": span[-1]} for span in spans if span]


def _ipam_of(plugin: Json) -> Json:
    """Returns the plugin's IPAM if Moorline can lease its addresses, and otherwise only the routers that it names."""
    section = plugin.get("ipam")
    if not isinstance(section, dict):
        return {}
    with contextlib.suppress(FieldError, ValueError):
        if (ipam := cni.parse_ipam(section)) and (ipam.ranges or ipam.static):
            return section
    routers = routers_in(section, bridge_routes=False)
    return {"type": "other", "routes": [{"gw": format_address(router)} for router in routers]}

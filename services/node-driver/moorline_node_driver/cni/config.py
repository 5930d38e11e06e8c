"""Builds the plugins' input from a CNI config and its lease, and reads an interface from their result. Pure."""

from moorline_common.messages import Interface
from moorline_model.codec import Json, digest
from moorline_model.network.cni import PARENT_KEYS, any_case, cni_args, plugins_of
from moorline_model.network.leases import Attachment
from moorline_node_driver.cni.runtime import Chain, LinkSetup

_DEFAULT_VERSION = "1.0.0"
_RAISED_VERSIONS = {"0.1.0": "0.3.1", "0.2.0": "0.3.1"}
"""The results of these versions name no interface and no MAC."""
_DEFAULT_ROUTES = ({"dst": "0.0.0.0/0"}, {"dst": "::/0"})
_LINK_LOCAL = "fe80::"
_LONGEST_LINK_NAME = 15


def parent_link(attachment: Attachment) -> str:
    """Returns the name of the parent on the host. A sub-interface whose name would be too long has a shorter one."""
    if attachment.subinterface and len(attachment.parent) > _LONGEST_LINK_NAME:
        nic, vlan = attachment.subinterface
        return f"ml{digest(nic)[:8]}.{vlan}"
    return attachment.parent


def chain_for(config: Json, attachment: Attachment, pod_uid: str) -> Chain:
    """Returns how the interface is made. The vlan plugin cannot set a MAC, and no plugin can keep a link silent."""
    plugins = render(config, attachment, pod_uid)
    first = plugins[0]
    mac = attachment.mac if attachment.plugin == "vlan" else ""
    setup = LinkSetup(mac) if mac else None
    ipam = first.get("ipam") or {}
    routes_on_its_node = any(any_case(first, key) for key in ("isGateway", "isDefaultGateway"))
    if attachment.standby and ipam.get("type", "static") == "static" and not routes_on_its_node:
        addresses = tuple(leased.address for leased in attachment.addresses)
        routes = tuple(_gateway_for(route, attachment) | route for route in ipam.get("routes") or ())
        setup = LinkSetup(mac, is_silent=True, addresses=addresses, routes=routes)
        plugins = (first | {"ipam": _without_addresses(attachment, pod_uid)}, *plugins[1:])
    return Chain(attachment.interface, plugins, setup=setup, standby=attachment.standby)


def render(config: Json, attachment: Attachment, pod_uid: str) -> tuple[Json, ...]:
    """Returns the config that each plugin is given.

    The parent, VLAN id, addresses and an owner's MAC come from the lease, whatever the config says.
    """
    first, *rest = plugins_of(config)
    if attachment.mac and attachment.plugin != "vlan":
        first = first | {"mac": attachment.mac}
    first = _with_mac_in_place(first) | {PARENT_KEYS[attachment.plugin]: parent_link(attachment)}
    if attachment.vlan:
        first["vlanId"] = attachment.vlan
    ipam = first.get("ipam") or {}
    if attachment.plugin == "bridge" and any_case(first, "isDefaultGateway") and ipam.get("routes"):
        # The plugin adds the default routes itself, and fails if they are there already.
        first["ipam"] = ipam = ipam | {"routes": [route for route in ipam["routes"] if route not in _DEFAULT_ROUTES]}
    if ipam.get("type") == "whereabouts":
        addresses = [
            {"address": leased.address} | ({"gateway": leased.gateway} if leased.gateway else {})
            for leased in attachment.addresses
        ]
        routes = [_gateway_for(route, attachment) | route for route in ipam.get("routes") or ()]
        first["ipam"] = {"type": "static", "addresses": addresses, "routes": routes, "dns": ipam.get("dns", {})}
        first = {"dns": ipam.get("dns", {})} | first  # the vlan plugin reports DNS only from here
    if not ipam and (minimal := _without_addresses(attachment, pod_uid)):
        first["ipam"] = minimal
    version = str(config.get("cniVersion") or _DEFAULT_VERSION)
    shared = {"cniVersion": _RAISED_VERSIONS.get(version, version), "name": config.get("name") or "moorline"}
    return tuple(
        {key: value for key, value in plugin.items() if key != "capabilities"} | shared for plugin in (first, *rest)
    )


def _without_addresses(attachment: Attachment, pod_uid: str) -> Json:
    """Returns the IPAM of a link that gets no address. A vlan or ipvlan insists on one, and gets a link-local one."""
    if attachment.plugin not in ("vlan", "ipvlan"):
        return {}
    local = ":".join(digest(pod_uid)[start : start + 4] for start in range(0, 16, 4))
    return {"type": "static", "addresses": [{"address": f"{_LINK_LOCAL}{local}/64"}]}


def _with_mac_in_place(plugin: Json) -> Json:
    """Puts a fixed MAC where the plugin reads it: macvlan knows only `mac`, and bridge only `args.cni.mac`."""
    plain, argument = any_case(plugin, "mac"), any_case(cni_args(plugin), "mac")
    if plugin["type"] == "macvlan" and argument and not plain:
        return plugin | {"mac": argument}
    if plugin["type"] == "bridge" and plain and not argument:
        arguments = plugin.get("args") or {}
        return plugin | {"args": arguments | {"cni": (arguments.get("cni") or {}) | {"mac": plain}}}
    return plugin


def _gateway_for(route: Json, attachment: Attachment) -> Json:
    """Returns the `gw` key for a route: the first leased gateway of its IP family, if there is one.

    The plugins choose the same one, but then fail their own CHECK unless the route names it.
    """
    gateways = (leased.gateway for leased in attachment.addresses if leased.gateway)
    return next(({"gw": gateway} for gateway in gateways if (":" in gateway) == (":" in route["dst"])), {})


def interface_in(result: Json, name: str) -> Interface:
    """Reads a pod interface's MAC and addresses from a CNI result, leaving out link-local addresses."""
    links = result.get("interfaces") or []
    indexes = [index for index, link in enumerate(links) if link.get("name") == name and link.get("sandbox")]
    mac = links[indexes[0]].get("mac", "") if indexes else ""
    addresses = [ip["address"] for ip in result.get("ips") or () if ip.get("interface") in (None, *indexes)]
    global_addresses = tuple(address for address in addresses if not address.startswith(_LINK_LOCAL))
    default_routes = (route for route in result.get("routes") or () if route.get("dst", "").endswith("/0"))
    return Interface(name, mac, global_addresses, tuple(route["gw"] for route in default_routes if route.get("gw")))

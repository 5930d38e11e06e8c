"""From a CNI config and its lease to what the plugins are given, and from their result to an interface. Pure."""

from moorline_common.messages import Interface
from moorline_model.codec import Json, digest
from moorline_model.network.cni import PARENT_KEYS, plugins_of
from moorline_model.network.leases import Attachment

_DEFAULT_VERSION = "1.0.0"
_LINK_LOCAL = "fe80::"


def render(config: Json, attachment: Attachment, pod_uid: str) -> tuple[Json, ...]:
    """The parent, VLAN id and addresses come from the lease, whatever the config says."""
    first, *rest = plugins_of(config)
    first = first | {PARENT_KEYS[attachment.plugin]: attachment.parent}
    if attachment.vlan:
        first["vlanId"] = attachment.vlan
    if (ipam := first.get("ipam") or {}).get("type") == "whereabouts":
        addresses = [
            {"address": a.address} | ({"gateway": a.gateway} if a.gateway else {}) for a in attachment.addresses
        ]
        routes = [_gateway_for(route, attachment) | route for route in ipam.get("routes") or ()]
        first["ipam"] = {"type": "static", "addresses": addresses, "routes": routes, "dns": ipam.get("dns", {})}
        first = {"dns": ipam.get("dns", {})} | first  # the vlan plugin reports DNS only from here
    if attachment.vlan and not ipam:  # the vlan plugin insists on an address, so it gets one more link-local one
        local = ":".join(digest(pod_uid)[start : start + 4] for start in range(0, 16, 4))
        first["ipam"] = {"type": "static", "addresses": [{"address": f"{_LINK_LOCAL}{local}/64"}]}
    shared = {"cniVersion": str(config.get("cniVersion") or _DEFAULT_VERSION), "name": config.get("name") or "moorline"}
    return tuple(
        {key: value for key, value in plugin.items() if key != "capabilities"} | shared for plugin in (first, *rest)
    )


def _gateway_for(route: Json, attachment: Attachment) -> Json:
    """The plugins choose the same one, but then fail their own CHECK unless the route names it."""
    gateways = (each.gateway for each in attachment.addresses if each.gateway)
    return next(({"gw": gateway} for gateway in gateways if (":" in gateway) == (":" in route["dst"])), {})


def interface_in(result: Json, name: str) -> Interface:
    listed = result.get("interfaces") or []
    places = [place for place, each in enumerate(listed) if each.get("name") == name and each.get("sandbox")]
    addresses = tuple(each["address"] for each in result.get("ips") or () if each.get("interface") in (None, *places))
    addresses = tuple(address for address in addresses if not address.startswith(_LINK_LOCAL))
    return Interface(name, listed[places[0]].get("mac", "") if places else "", addresses)

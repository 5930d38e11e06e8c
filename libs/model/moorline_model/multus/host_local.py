"""Rewrites a `host-local` IPAM so that Moorline leases its addresses, and no two nodes give the same one."""

from moorline_model.codec import Json
from moorline_model.nested import dig, mappings
from moorline_model.network.addresses import format_address, parse_address, parse_cidr
from moorline_model.network.cni import any_case


def as_leased(plugin: Json) -> Json | None:
    """Returns the plugin's config with an equal `whereabouts` section, or None if there is no such section."""
    ipam = plugin.get("ipam")
    if dig(ipam, "type") != "host-local" or any_case(ipam, "resolvConf"):
        return None
    range_sets = any_case(ipam, "ranges") or []
    if not isinstance(range_sets, list) or not all(isinstance(one, list) and len(one) == 1 for one in range_sets):
        return None
    blocks = [block for (block,) in range_sets]
    if any_case(ipam, "subnet"):
        blocks.insert(0, ipam)
    asked = dig(plugin, "args", "cni", "ips") or []
    try:
        section = _section(blocks, asked, any_case(ipam, "routes"))
    except (ValueError, TypeError):
        return None
    return {key: value for key, value in plugin.items() if key != "args" or not asked} | {"ipam": section}


def _section(blocks: list[Json], asked: list[str], routes: object) -> Json:
    """Raises ValueError. As in host-local, a range's gateway is its first address unless it names another."""
    unplaced = {parse_address(str(address).partition("/")[0]) for address in asked}
    ranges, addresses = [], []
    gateways: dict[int, str] = {}
    for block in blocks:
        cidr = parse_cidr(str(any_case(block, "subnet")))
        gateway = str(any_case(block, "gateway") or format_address(cidr.first + 1))
        gateways.setdefault(cidr.family, gateway)
        if (fixed := next(filter(cidr.covers, sorted(unplaced)), None)) is not None:
            unplaced.remove(fixed)
            addresses.append({"address": f"{format_address(fixed)}/{cidr.prefix}", "gateway": gateway})
            continue
        bounds = {"range_start": any_case(block, "rangeStart"), "range_end": any_case(block, "rangeEnd")}
        ranges.append({"range": str(cidr), "exclude": [gateway]} | {key: at for key, at in bounds.items() if at})
    if unplaced or not blocks:
        raise ValueError("an address is in none of the ranges")
    routed = []
    for _, route in mappings(routes):
        family = parse_cidr(str(route.get("dst"))).family
        routed.append(({"gw": gateways[family]} if family in gateways else {}) | route)
    first_gateway = next(iter(gateways.values()))
    return {
        "type": "whereabouts",
        "ipRanges": ranges,
        "addresses": addresses,
        "routes": routed,
        "gateway": first_gateway,
    }

"""The routes of a CNI config that the kernel would refuse to add."""

from collections.abc import Iterator
from typing import NamedTuple

from moorline_model.field_errors import FieldError
from moorline_model.network.addresses import Cidr, format_address, is_ipv6_link_local, parse_address, parse_cidr
from moorline_model.network.cni import DEFAULT_ROUTE, Interface, any_case, plugins_of
from moorline_model.network.whereabouts import Ipam

_LINK_SCOPE = 253


class _Route(NamedTuple):
    destination: Cidr
    gateway: int | None
    priority: str
    table: str


def route_faults(interface: Interface) -> Iterator[FieldError]:
    """Yields each route that could not be added. Paths start inside the first plugin's config."""
    first, *chained = plugins_of(interface.config)
    entries = (first.get("ipam") or {}).get("routes") or []
    if not isinstance(entries, list):
        yield FieldError(("ipam", "routes"), f"expected a list, got {entries!r}")
        return
    ipam = interface.ipam
    blocks = _blocks(interface)
    routes: set[_Route] = set()
    for index, entry in enumerate(entries):
        try:
            route = _read(entry, ipam)
            _check(route, routes, blocks)
        except ValueError as error:
            yield FieldError(("ipam", "routes", index), str(error))
            continue
        routes.add(route)
        is_on_link = route.destination.family == 6 or any_case(entry, "scope") == _LINK_SCOPE
        if blocks and route.gateway is None and is_on_link:
            blocks.append(route.destination)
    # These add a default route of their own, through the gateway of an address.
    adds_route = any_case(first, "isDefaultGateway") or any(plugin.get("type") == "sbr" for plugin in chained)
    if ipam and blocks and adds_route:
        for index, static in enumerate(ipam.static):
            if static.gateway is not None and not any(block.reaches(static.gateway) for block in blocks):
                yield FieldError(("ipam", "addresses", index, "gateway"), _unreachable(static.gateway))


def default_route_faults(interface: Interface) -> Iterator[FieldError]:
    """Yields each gateway of the config's `default-route` that the interface could not reach."""
    blocks = _blocks(interface)
    for gateway in map(parse_address, map(str, interface.config.get(DEFAULT_ROUTE) or ())):
        if blocks and not any(block.reaches(gateway) for block in blocks):
            yield FieldError((DEFAULT_ROUTE,), _unreachable(gateway))


def _blocks(interface: Interface) -> list[Cidr]:
    """Returns the widest blocks that the interface could be on, or none if the config alone does not say."""
    ipam = interface.ipam
    if ipam is None or (interface.ipam_type == "whereabouts" and not ipam.ranges):
        return []
    return ipam.blocks


def _read(entry: object, ipam: Ipam | None) -> _Route:
    """Reads a route, with the gateway that it would get if it names none. Raises ValueError."""
    text = str(any_case(entry, "dst") or "")
    destination = parse_cidr(text)
    if destination.family == 4 and parse_address(text.partition("/")[0]) != destination.first:
        raise ValueError(f"the kernel refuses a route to {text}: write it as {destination}")
    named = any_case(entry, "gw")
    gateway = parse_address(str(named)) if named else None
    if named and (":" in str(named)) != (destination.family == 6):
        raise ValueError(f"the route to {destination} needs an IPv{destination.family} gateway, and has {named}")
    if ipam and not named:
        gateway = _default_gateway(ipam, destination.family)
    return _Route(destination, gateway, str(any_case(entry, "priority") or 0), str(any_case(entry, "table") or 0))


def _default_gateway(ipam: Ipam, family: int) -> int | None:
    """Returns the gateway of the family's first address that has one, or None if there is none or a Subnet decides."""
    for cidr, _ in ipam.ranges:
        if cidr.family == family:
            return ipam.gateway if ipam.gateway is not None and cidr.reaches(ipam.gateway) else None
    gateways = (static.gateway for static in ipam.static if static.cidr.family == family)
    return next((gateway for gateway in gateways if gateway is not None), None)


def _check(route: _Route, earlier: set[_Route], blocks: list[Cidr]) -> None:
    if route in earlier:
        raise ValueError(f"the route to {route.destination} is there twice")
    if route.gateway is None or not blocks or is_ipv6_link_local(route.gateway):
        return
    if not any(block.covers(route.gateway) for block in blocks):
        raise ValueError(_unreachable(route.gateway))


def _unreachable(gateway: int) -> str:
    return f"gateway {format_address(gateway)} is in none of the interface's subnets, so no route can use it"

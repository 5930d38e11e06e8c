"""Finds the routers that a CNI config names, whichever IPAM it uses."""

import contextlib
from collections.abc import Iterator

from moorline_model.codec import Json
from moorline_model.network.addresses import format_address, parse_address, parse_cidr
from moorline_model.network.leases import Attachment
from moorline_model.network.whereabouts import Ipam


def routers_of(ipam: Ipam, *, bridge_routes: bool) -> Iterator[int]:
    """Yields the routers of a whereabouts or static IPAM.

    With `bridge_routes`, the bridge takes a block's first address unless another gateway is named.
    """
    yield from ipam.next_hops
    if ipam.gateway is not None:
        yield ipam.gateway
    for cidr, _ in ipam.ranges:
        if bridge_routes and not (ipam.gateway is not None and cidr.reaches(ipam.gateway)):
            yield cidr.first + 1
    for static in ipam.static:
        if static.gateway is not None:
            yield static.gateway
        elif bridge_routes:
            yield static.cidr.first + 1


def routers_in(section: Json, *, bridge_routes: bool) -> Iterator[int]:
    """Yields the routers of an IPAM that Moorline leaves to its plugin, such as host-local. It skips bad values."""
    for route in _mappings(section.get("routes")):
        with contextlib.suppress(ValueError):
            yield parse_address(str(route.get("gw")))
    range_sets = section["ranges"] if isinstance(section.get("ranges"), list) else []
    ranges = [entry for range_set in range_sets for entry in _mappings(range_set)]
    for block in (section, *ranges):
        with contextlib.suppress(ValueError):
            if block.get("gateway"):
                yield parse_address(str(block["gateway"]))
            elif bridge_routes:
                yield parse_cidr(str(block.get("subnet"))).first + 1


def _mappings(value: object) -> list[Json]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def bridge_address(address: int, prefix: int, gateway: int | None) -> str:
    """Returns the address, with its prefix length, that a bridge with `isGateway` takes for a pod's address."""
    if gateway is None:
        gateway = parse_cidr(f"{format_address(address)}/{prefix}").first + 1
    return f"{format_address(gateway)}/{prefix}"


def bridge_addresses(attachment: Attachment) -> Iterator[str]:
    """Yields `bridge_address` for each leased address."""
    for leased in attachment.addresses:
        gateway = parse_address(leased.gateway) if leased.gateway else None
        yield bridge_address(leased.number, parse_cidr(leased.address).prefix, gateway)

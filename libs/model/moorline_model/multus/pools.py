"""How whereabouts names its IPPools and reservations, and the addresses in them."""

import re
from collections.abc import Collection

from moorline_model.network.addresses import Cidr, format_address, parse_address


def pool_name(network: str, cidr: Cidr) -> str:
    return _named(network, re.sub(r"[:/]", "-", str(cidr)))


def reservation_name(network: str, address: int) -> str:
    text = format_address(address)
    return _named(network, (f"{text}0" if text.endswith(":") else text).replace(":", "-"))


def _named(network: str, suffix: str) -> str:
    return f"{network}-{suffix}" if network else suffix


def reserved_by(name: str, networks: Collection[str]) -> tuple[str, int] | None:
    """Returns the network and the address in a reservation's name, if it is in one of the networks."""
    for network in sorted(networks, key=len, reverse=True):
        if not network or name.startswith(f"{network}-"):
            try:
                return network, parse_address(name[len(network) + bool(network) :].replace("-", ":"))
            except ValueError:
                continue
    return None


def prefix_of_pool(name: str, written_range: str) -> str:
    """Returns the part before the range in an IPPool's name, which is `[NETWORK-][NODE-]RANGE`."""
    return name.rpartition(re.sub(r"[:/]", "-", written_range).lower())[0].removesuffix("-")


def network_of_pool(prefix: str, around: Collection[str]) -> str:
    """Returns the network of an IPPool. Only the networks `around` the pool can tell a network's name from a node's."""
    candidates = [network for network in around if not network or f"{prefix}-".startswith(f"{network.lower()}-")]
    return max(candidates, key=len, default=prefix)


def address_at(cidr: Cidr, offset: str) -> int | None:
    """Returns the address that a key of a pool's `allocations` stands for, or None if that is no valid offset."""
    if re.fullmatch(r"\d{1,39}", offset, re.ASCII) and cidr.covers(address := cidr.first + int(offset)):
        return address
    return None

"""Subnets that overlap, and parts of one that have no effect.

Overlapping Subnets still give each address once, so an overlap is an error only where it harms the link.
"""

from collections import Counter
from collections.abc import Iterator

from moorline_manifests.contents import Item
from moorline_model.network.addresses import AddressSet, format_address, parse_address, parse_block
from moorline_model.network.subnets import Subnet

_MOST_OVERLAPS = 5
"""That are reported for one Subnet."""


def check(items: list[Item]) -> None:
    networks: dict[str, list[Item]] = {}
    for item in items:
        if not item.value.only_reserves:
            _check_alone(item)
        networks.setdefault(item.value.spec.network, []).append(item)
    for members in networks.values():
        usable = {item.value.name: item.value.usable() for item in members}
        told: Counter[str] = Counter()
        for earlier, later in _meeting([item for item in members if not item.value.only_reserves]):
            if told[later.value.name] < _MOST_OVERLAPS:
                told[later.value.name] += _check_pair(earlier, later, usable)


def _check_alone(item: Item) -> None:
    subnet: Subnet = item.value
    if parse_address(subnet.spec.cidr.partition("/")[0]) != subnet.cidr.first:
        item.document.warn(("spec", "cidr"), f"its host bits are ignored: this is {subnet.cidr}")
    for index, block in enumerate(subnet.spec.exclude):
        first, last = parse_block(block)
        if last < subnet.cidr.first or first > subnet.cidr.last:
            item.document.warn(("spec", "exclude", index), f"{block} is outside {subnet.cidr}, so it excludes nothing")


def _meeting(items: list[Item]) -> Iterator[tuple[Item, Item]]:
    """Pairs whose blocks overlap, each in file order. Two CIDRs are apart or nested, so a stack finds them."""
    around: list[tuple[int, Item]] = []
    for turn, item in sorted(enumerate(items), key=lambda each: (each[1].value.cidr.first, each[1].value.cidr.prefix)):
        while around and around[-1][1].value.cidr.last < item.value.cidr.first:
            around.pop()
        for other_turn, other in around:
            yield (other, item) if other_turn < turn else (item, other)
        around.append((turn, item))


def _check_pair(earlier: Item, later: Item, usable: dict[str, AddressSet]) -> bool:
    """Says whether there was something to report."""
    one, other = earlier.value, later.value
    named = f"the range {one.cidr}" if one.implied else f"Subnet {one.name} ({one.cidr})"
    named += f" at {earlier.document.where(('spec', 'cidr'))}"
    narrow, wide = sorted((one, other), key=lambda subnet: -subnet.cidr.prefix)
    edges = [format_address(end) for end in (narrow.cidr.first, narrow.cidr.last) if end in usable[wide.name]]
    shared = usable[one.name] & usable[other.name]
    gateways = {parse_address(subnet.spec.gateway) for subnet in (one, other) if subnet.spec.gateway}
    certain = not earlier.document.is_spoiled("spec") and not later.document.is_spoiled("spec")
    if edges:
        taken = " and ".join(edges)
        harm = f"a host of {wide.cidr} takes {taken} for a neighbour's, which no host of {narrow.cidr} may have"
    elif shared and len(gateways) > 1:
        harm = f"the same addresses get two gateways, {' and '.join(map(format_address, sorted(gateways)))}"
    elif shared:
        first = format_address(shared.first_block[0])
        harm, certain = f"both offer {shared.size} address(es) from {first} on, though each is given only once", False
    else:
        return False
    advice = "Narrow one, or give them different networks"
    later.document.report("error" if certain else "warning", ("spec", "cidr"), f"overlaps {named}: {harm}. {advice}")
    return True

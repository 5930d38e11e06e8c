"""Finds Subnets that overlap, and parts of one that have no effect.

Overlapping Subnets still give each address once, so an overlap is an error only where it harms the link.
"""

from collections import Counter
from collections.abc import Iterator

from moorline_manifests.contents import Item
from moorline_model.network.addresses import AddressSet, format_address, parse_address, parse_block
from moorline_model.network.subnets import Subnet

_MOST_OVERLAPS = 5
"""How many overlaps are reported for one Subnet."""


def check(items: list[Item]) -> None:
    """Checks each Subnet alone, and then each overlapping pair in one network."""
    networks: dict[str, list[Item]] = {}
    for item in items:
        if not item.value.only_reserves:
            _check_alone(item)
        networks.setdefault(item.value.spec.network, []).append(item)
    for members in networks.values():
        usable = {item.value.name: item.value.usable() for item in members}
        reported: Counter[str] = Counter()
        for earlier, later in _overlapping_pairs([item for item in members if not item.value.only_reserves]):
            if reported[later.value.name] < _MOST_OVERLAPS and _check_pair(earlier, later, usable):
                reported[later.value.name] += 1


def _check_alone(item: Item) -> None:
    subnet: Subnet = item.value
    if parse_address(subnet.spec.cidr.partition("/")[0]) != subnet.cidr.first:
        item.document.warn(("spec", "cidr"), f"its host bits are ignored: this is {subnet.cidr}")
    for index, block in enumerate(subnet.spec.exclude):
        first, last = parse_block(block)
        if last < subnet.cidr.first or first > subnet.cidr.last:
            item.document.warn(("spec", "exclude", index), f"{block} is outside {subnet.cidr}, so it excludes nothing")


def _overlapping_pairs(items: list[Item]) -> Iterator[tuple[Item, Item]]:
    """Yields the pairs whose blocks overlap, each in file order. CIDRs are apart or nested, so a stack finds them."""
    cidrs = [item.value.cidr for item in items]
    enclosing: list[int] = []
    for index in sorted(range(len(items)), key=lambda index: (cidrs[index].first, cidrs[index].prefix)):
        while enclosing and cidrs[enclosing[-1]].last < cidrs[index].first:
            enclosing.pop()
        for other in enclosing:
            yield items[min(index, other)], items[max(index, other)]
        enclosing.append(index)


def _check_pair(earlier: Item, later: Item, usable: dict[str, AddressSet]) -> bool:
    """Reports the harm that an overlap does, and returns whether there was any to report."""
    one, other = earlier.value, later.value
    label = f"the range {one.cidr}" if one.implied else f"Subnet {one.name} ({one.cidr})"
    label += f" at {earlier.document.where(('spec', 'cidr'))}"
    narrow, wide = sorted((one, other), key=lambda subnet: -subnet.cidr.prefix)
    edges = [format_address(end) for end in (narrow.cidr.first, narrow.cidr.last) if end in usable[wide.name]]
    shared = usable[one.name] & usable[other.name]
    gateways = {parse_address(subnet.spec.gateway) for subnet in (one, other) if subnet.spec.gateway}
    is_error = not earlier.document.is_spoiled("spec") and not later.document.is_spoiled("spec")
    if edges:
        taken = " and ".join(edges)
        harm = f"a host of {wide.cidr} takes {taken} for a neighbour's, which no host of {narrow.cidr} may have"
    elif shared and len(gateways) > 1:
        harm = f"the same addresses get two gateways, {' and '.join(map(format_address, sorted(gateways)))}"
    elif shared:
        first = format_address(shared.first_block[0])
        harm = f"both offer {shared.size} address(es) from {first} on, though each is given only once"
        is_error = False
    else:
        return False
    advice = "Narrow one, or give them different networks"
    later.document.report("error" if is_error else "warning", ("spec", "cidr"), f"overlaps {label}: {harm}. {advice}")
    return True

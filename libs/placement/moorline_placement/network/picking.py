"""Picks an address for every need of a pod, or none."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from moorline_model.addresses import AddressSet, union
from moorline_model.reports import Shortage
from moorline_model.subnets import Subnet
from moorline_placement.network.book import Space
from moorline_placement.network.needs import Need, Source

Pools: TypeAlias = Callable[[Space], AddressSet]
"""Which addresses of a space to pick from."""


class Picked(NamedTuple):
    need: Need
    source: Source
    address: int


def pick(needs: Sequence[Need], pools: Pools, reaches: Callable[[Subnet], bool]) -> tuple[Picked, ...] | Shortage:
    """The picks are in the order of the needs. The narrowest needs choose first, so wider ones cannot starve them."""
    sources = [[s for s in need.sources if s.subnet is None or reaches(s.subnet)] for need in needs]
    picks: dict[int, Picked] = {}
    chosen: dict[str, set[int]] = {}
    for index in sorted(range(len(needs)), key=lambda i: sum(source.window.size for source in sources[i])):
        need = needs[index]
        if not sources[index]:
            return Shortage("subnet-unreachable", 1, what=need.what)
        skip = chosen.setdefault(need.network, set())
        for source in sources[index]:
            address = need.space.next(source.window, pools(need.space) if source.subnet else source.window, skip)
            if address is not None:
                skip.add(address)
                picks[index] = Picked(need, source, address)
                break
        else:
            if need.fixed:
                return Shortage("address-taken", 1, what=need.what)
            free = union(source.window for source in sources[index]) & pools(need.space)
            rivals = sum(p.address in free for p in picks.values() if p.need.network == need.network)
            waiting = sum(other.what == need.what for i, other in enumerate(needs) if i not in picks)
            return Shortage("subnet-exhausted", 1, rivals + waiting, free.size, need.what)
    return tuple(picks[index] for index in range(len(needs)))

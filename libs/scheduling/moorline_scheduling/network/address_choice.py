"""Picks an address for every need of a pod, or none."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from moorline_model.network.addresses import AddressSet, union
from moorline_model.network.grants import AddressRequest
from moorline_model.network.subnets import Subnet
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Shortage
from moorline_scheduling.network.needs import AddressNeed, AddressSource, node_bound


class AddressChoice(NamedTuple):
    need: AddressNeed
    source: AddressSource
    address: int


def pick(needs: Sequence[AddressNeed], reaches: Callable[[Subnet], bool]) -> tuple[AddressChoice, ...] | Shortage:
    """The picks are in the order of the needs. The narrowest go first; one that finds nothing asks for a swap."""
    sources = [[s for s in need.sources if s.subnet is None or reaches(s.subnet)] for need in needs]
    picks: dict[int, AddressChoice] = {}

    def assign(index: int, asked: set[int]) -> bool:
        need = needs[index]
        rivals = {other: picked.address for other, picked in picks.items() if _competes(need, picked)}
        for source in sources[index]:
            pool = need.space.free if source.subnet else _free_on_segment(need, source)
            if (address := need.space.next(source.window, pool, set(rivals.values()))) is not None:
                picks[index] = AddressChoice(need, source, address)
                return True
        asked.add(index)
        for source, (other, address) in itertools.product(sources[index], rivals.items()):
            if other not in asked and address in source.window and assign(other, asked):
                picks[index] = AddressChoice(need, source, address)
                return True
        return False

    for index in sorted(range(len(needs)), key=lambda i: sum(source.window.size for source in sources[i])):
        need = needs[index]
        if not sources[index]:
            return Shortage(ReasonCode.SUBNET_UNREACHABLE, 1, what=need.what)
        if assign(index, set()):
            continue
        if need.fixed:
            return Shortage(ReasonCode.ADDRESS_TAKEN, 1, what=need.what)
        free = union(source.window for source in sources[index]) & need.space.free
        served = sum(p.address in free for p in picks.values() if p.need.network == need.network)
        waiting = sum(other.what == need.what for i, other in enumerate(needs) if i not in picks)
        return Shortage(ReasonCode.SUBNET_EXHAUSTED, 1, served + waiting, free.size, need.what)
    return tuple(picks[index] for index in range(len(needs)))


def _competes(need: AddressNeed, other: AddressChoice) -> bool:
    """An address outside every Subnet has to be unique on its segment only."""
    in_subnet = other.source.subnet is not None
    return need.network == other.need.network and (in_subnet or need.segment.meets(other.need.segment))


def _free_on_segment(need: AddressNeed, source: AddressSource) -> AddressSet:
    taken = source.window and need.space.wires.is_taken(source.window.first_block[0], need.segment)
    return AddressSet() if taken else source.window


def pick_apart(needs: Sequence[AddressNeed]) -> tuple[AddressChoice, ...] | None:
    """As `pick`, for needs that `are_apart`. None leaves the rest to that."""
    picks, given = [], list[int]()
    for need in needs:
        source = need.sources[0]
        if (address := need.space.next(source.window, need.space.free, given)) is None:
            return None
        picks.append(AddressChoice(need, source, address))
        given.append(address)
    return tuple(picks)


def are_apart(needs: Sequence[AddressNeed]) -> bool:
    """Whether each has one Subnet, the same on all nodes, and no need's pick can spoil a different one's."""
    if node_bound(needs) or not all(len(need.sources) == 1 and need.sources[0].subnet for need in needs):
        return False
    distinct = {(need.network, *need.sources[0].window.blocks()): need.sources[0].window for need in needs}.values()
    return sum(window.size for window in distinct) == union(distinct).size


def grant_requests(picks: Sequence[AddressChoice]) -> tuple[AddressRequest, ...]:
    """What a cluster must be granted. Where windows overlap, counts would not do, so it asks for the very picks."""
    groups: dict[tuple[str, str], list[AddressChoice]] = {}
    for each in picks:
        groups.setdefault((each.need.network, repr(each.source.window)), []).append(each)
    wants = []
    for (network, _), group in groups.items():
        window = group[0].source.window
        if any(
            key[0] == network and other is not group and other[0].source.window & window
            for key, other in groups.items()
        ):
            window = AddressSet((each.address, each.address) for each in group)
        wants.append(AddressRequest(network, window, len(group)))
    return tuple(wants)

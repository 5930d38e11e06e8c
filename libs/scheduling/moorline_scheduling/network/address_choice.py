"""Picks an address for every need of a pod, or none."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from moorline_model.network.addresses import AddressSet, format_address, union
from moorline_model.network.grants import AddressRequest
from moorline_model.network.leases import LeasedAddress
from moorline_model.network.subnets import Subnet
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Shortage
from moorline_scheduling.network.needs import AddressNeed, AddressSource, node_bound


class AddressChoice(NamedTuple):
    need: AddressNeed
    source: AddressSource
    address: int

    @property
    def leased(self) -> LeasedAddress:
        source = self.source
        return LeasedAddress(
            address=f"{format_address(self.address)}/{source.prefix}",
            subnet=source.subnet.name if source.subnet else None,
            gateway=None if source.gateway is None else format_address(source.gateway),
        )


def pick(needs: Sequence[AddressNeed], reaches: Callable[[Subnet], bool]) -> tuple[AddressChoice, ...] | Shortage:
    """Returns an address for each need, in the order of the needs, or the shortage that prevents it."""
    return pick_among(needs, [[s for s in need.sources if s.subnet is None or reaches(s.subnet)] for need in needs])


def pick_among(
    needs: Sequence[AddressNeed], sources: Sequence[Sequence[AddressSource]]
) -> tuple[AddressChoice, ...] | Shortage:
    """Does as `pick`, with the sources of each need that are within reach.

    The needs with the fewest possible addresses choose first. A need that finds nothing free takes the address of
    an earlier one that can move to another, as in bipartite matching.
    """
    picks: dict[int, AddressChoice] = {}

    def within_limit(index: int) -> list[AddressSource]:
        others = [choice for other, choice in picks.items() if other != index]
        return [source for source in sources[index] if _is_within_limit(needs[index], source, others)]

    def assign(index: int, visited: set[int]) -> bool:
        need = needs[index]
        competing = {other: picked.address for other, picked in picks.items() if _competes(need, picked)}
        for source in within_limit(index):
            pool = source.free_in(need.space) if source.is_pool else _free_on_segment(need, source)
            if (address := need.space.next(source.window, pool, set(competing.values()))) is not None:
                picks[index] = AddressChoice(need, source, address)
                return True
        visited.add(index)
        for source, (other, address) in itertools.product(within_limit(index), competing.items()):
            if other not in visited and address in source.window and assign(other, visited):
                picks[index] = AddressChoice(need, source, address)
                return True
        return False

    for index in sorted(range(len(needs)), key=lambda i: sum(source.window.size for source in sources[i])):
        need = needs[index]
        if not sources[index]:
            subnet = need.sources[0].subnet if need.is_kept else None
            what = f"{subnet.name}, which has the kept address {need.what}," if subnet else need.what
            return Shortage(ReasonCode.SUBNET_UNREACHABLE, nodes=1, what=what)
        if assign(index, set()):
            continue
        if not within_limit(index):
            return _over_limit(need, sources[index][0], needs)
        if need.fixed or need.is_kept:
            return Shortage(ReasonCode.ADDRESS_TAKEN, nodes=1, what=need.what)
        free = union(source.window & source.free_in(need.space) for source in sources[index])
        served = sum(choice.address in free for choice in picks.values() if choice.need.network == need.network)
        waiting = sum(other.what == need.what for i, other in enumerate(needs) if i not in picks)
        return Shortage(ReasonCode.SUBNET_EXHAUSTED, nodes=1, needed=served + waiting, free=free.size, what=need.what)
    return tuple(picks[index] for index in range(len(needs)))


def _limiting(need: AddressNeed, source: AddressSource) -> Subnet | None:
    """Returns the source's Subnet if that limits the need's namespace."""
    return source.subnet if need.namespace and source.subnet and source.subnet.spec.max_per_namespace else None


def _is_within_limit(need: AddressNeed, source: AddressSource, picked: Sequence[AddressChoice]) -> bool:
    """An owner gets back what it has kept, even if the limit has been lowered since."""
    if need.is_kept or (subnet := _limiting(need, source)) is None:
        return True
    room = need.space.namespaces.room(need.space.plan, subnet, need.namespace)
    return sum(choice.source.subnet is subnet for choice in picked) < room


def _over_limit(need: AddressNeed, source: AddressSource, needs: Sequence[AddressNeed]) -> Shortage:
    subnet = source.subnet
    assert subnet
    needed = sum(any(one.subnet is subnet for one in other.sources) for other in needs)
    room = need.space.namespaces.room(need.space.plan, subnet, need.namespace)
    return Shortage(ReasonCode.NAMESPACE_LIMIT, nodes=1, needed=needed, free=room, what=subnet.name)


def _competes(need: AddressNeed, other: AddressChoice) -> bool:
    """Returns whether the two must have different addresses. Outside every pool, only those on one segment must."""
    return need.network == other.need.network and (other.source.is_pool or need.segment.meets(other.need.segment))


def _free_on_segment(need: AddressNeed, source: AddressSource) -> AddressSet:
    taken = source.window and need.space.segments.is_taken(source.window.first_block[0], need.segment)
    return AddressSet() if taken else source.window


def pick_apart(needs: Sequence[AddressNeed]) -> tuple[AddressChoice, ...] | None:
    """Returns the same as `pick`, but faster, for needs that `are_apart`. None leaves it to `pick` to say why not."""
    picks = []
    given: list[int] = []
    for need in needs:
        source = need.sources[0]
        if (address := need.space.next(source.window, source.free_in(need.space), given)) is None:
            return None
        picks.append(AddressChoice(need, source, address))
        given.append(address)
    return tuple(picks)


def are_apart(needs: Sequence[AddressNeed]) -> bool:
    """Returns whether the needs can be met one by one, and alike on all nodes.

    That is so if each has one pool, which all nodes reach and which has no limit, and any two windows are either equal
    or disjoint.
    """
    if node_bound(needs) or not all(len(need.sources) == 1 and need.sources[0].is_pool for need in needs):
        return False
    if any(_limiting(need, need.sources[0]) for need in needs):
        return False
    distinct = {(need.network, *need.sources[0].window.blocks()): need.sources[0].window for need in needs}.values()
    return sum(window.size for window in distinct) == union(distinct).size


def grant_requests(picks: Sequence[AddressChoice]) -> tuple[AddressRequest, ...]:
    """Returns what a cluster must be granted to make these picks.

    It asks for a number of addresses from each window. Where windows overlap, a number is ambiguous, so it asks for
    the picked addresses themselves.
    """
    groups: dict[tuple[str, str], list[AddressChoice]] = {}
    for choice in picks:
        groups.setdefault((choice.need.network, repr(choice.source.window)), []).append(choice)
    requests = []
    for (network, _), group in groups.items():
        window = group[0].source.window
        if any(
            key[0] == network and other is not group and other[0].source.window & window
            for key, other in groups.items()
        ):
            window = AddressSet((choice.address, choice.address) for choice in group)
        requests.append(AddressRequest(network, window, len(group)))
    shares = Counter(
        (choice.need.network, subnet.name, choice.need.namespace)
        for choice in picks
        if not choice.need.is_kept and (subnet := _limiting(choice.need, choice.source))
    )
    for (network, name, namespace), count in shares.items():
        requests.append(AddressRequest(network, AddressSet(), count, share_of=(name, namespace)))
    return tuple(requests)

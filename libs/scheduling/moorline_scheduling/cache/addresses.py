"""The address cache: which Subnets exist, which addresses are taken, and which one to give next."""

from collections.abc import Container, Iterable, Iterator
from typing import Generic, TypeVar

from moorline_model.network.addresses import AddressSet, union
from moorline_model.network.allocations import HeldInterface
from moorline_model.network.ownership import plan_of
from moorline_model.network.segments import ANY_SEGMENT, Segment
from moorline_model.network.subnets import Subnet
from moorline_scheduling.cache.namespace_use import NamespaceUse

T = TypeVar("T", int, str)


class SegmentUses(Generic[T]):
    """The segments on which each address or MAC is in use."""

    def __init__(self) -> None:
        self._segments: dict[T, list[Segment]] = {}

    def __contains__(self, value: T) -> bool:
        return value in self._segments

    def __iter__(self) -> Iterator[tuple[T, Segment]]:
        return ((value, segment) for value, segments in self._segments.items() for segment in segments)

    def count(self, value: T, segment: Segment, sign: int) -> None:
        """Adds one use of the value if `sign` is +1, and removes one if it is -1."""
        segments = self._segments.setdefault(value, [])
        if sign > 0:
            segments.append(segment)
        else:
            segments.remove(segment)
        if not segments:
            del self._segments[value]

    def uses(self, value: T) -> int:
        return len(self._segments.get(value, ()))

    def is_taken(self, value: T, segment: Segment) -> bool:
        """Leaves out the uses on definitions' bridges, which `on_bridges` has."""
        return any(segment.meets(other) and not other.bridge_node for other in self._segments.get(value, ()))

    def on_bridges(self, value: T, segment: Segment) -> list[Segment]:
        return [other for other in self._segments.get(value, ()) if other.bridge_node and segment.meets(other)]


class AddressSpace:
    """One network's addresses, as one cluster sees them.

    `moorline plan` shares one space among its clusters and grants it every address.
    """

    def __init__(self) -> None:
        self.plan = plan_of(())
        self.gateways = AddressSet()
        """The routers that other clusters' claims and templates name."""
        self.granted = AddressSet()
        self.unobtainable = AddressSet()
        self.taken = AddressSet()
        self.free = AddressSet()
        self.untaken = AddressSet.everything()
        """What is free in a range that no Subnet covers, and that therefore needs no grant."""
        self.segments: SegmentUses[int] = SegmentUses()
        self.namespaces = NamespaceUse()
        self._last_given: dict[tuple[int, int], int] = {}
        self.preferred: list[int] = []
        """Given out before any other. Only a simulation sets them."""
        self._openings = 0

    @property
    def availability(self) -> object:
        """Compares equal for as long as no address has become available to any pod."""
        return self._openings, self.namespaces.openings, self.namespaces.shares, self.namespaces.unobtainable

    def declare(self, subnets: Iterable[Subnet]) -> None:
        """Sets the Subnets. `plan` stays the same object while they are unchanged, which keeps caches valid."""
        declared = {subnet.name: subnet for subnet in subnets}
        if declared != self.plan.subnets:
            self.plan = plan_of(declared.values())

    def grant(self, granted: AddressSet) -> None:
        self.restore_grant(granted, granted - self.taken)

    def obtainable(self) -> AddressSet:
        """Returns the addresses that are free now, or that the cluster could be granted."""
        return self.free | (AddressSet.everything() - self.unobtainable - self.taken)

    def hold(self, address: int, sign: int, segment: Segment = ANY_SEGMENT) -> None:
        """Counts one more (+1) or one fewer (-1) use of the address on a segment."""
        self.segments.count(address, segment, sign)
        self._openings += sign < 0
        if address in self.segments:
            self.taken.add(address, address)
            self.free.discard(address, address)
            self.untaken.discard(address, address)
        else:
            self.taken.discard(address, address)
            self.untaken.add(address, address)
            if address in self.granted:
                self.free.add(address, address)

    def restore_grant(self, granted: AddressSet, free: AddressSet) -> None:
        self.granted = granted
        self.free = free
        self._openings += 1

    def set_last_given(self, window: AddressSet, address: int) -> int:
        """Moves the window's cursor to the address, unless that was preferred. Returns where it was before."""
        before = self._last_given.get(window.first_block, -1)
        if address not in self.preferred:
            self._last_given[window.first_block] = address
        return before

    def next(self, window: AddressSet, pool: AddressSet, skip: Container[int]) -> int | None:
        """Returns the next address that is in both `window` and `pool` and not in `skip`, or None.

        Preferred addresses come first. Otherwise it continues after the last one given and wraps around, so that a
        freed address is reused as late as possible.
        """
        if not window:
            return None
        for address in self.preferred:
            if address in window and address in pool and address not in skip:
                return address
        for start in (self._last_given.get(window.first_block, -1) + 1, 0):
            while (inside := window.next_from(start)) is not None and (found := pool.next_from(inside)) is not None:
                if found == inside and found not in skip:
                    return found
                start = max(found, inside + 1)
        return None


class AddressCache:
    def __init__(self) -> None:
        self.spaces: dict[str, AddressSpace] = {}
        self.macs: SegmentUses[str] = SegmentUses()
        self._in_all_networks: SegmentUses[int] = SegmentUses()

    def hold(self, network: str | None, value: int | str, segment: Segment, sign: int) -> None:
        """Counts a MAC or an address. An address whose network is not known is taken in all of them."""
        if isinstance(value, str):
            self.macs.count(value, segment, sign)
        elif network is not None:
            self.space(network).hold(value, sign, segment)
        else:
            self._in_all_networks.count(value, segment, sign)
            for space in self.spaces.values():
                space.hold(value, sign, segment)

    def hold_all(self, namespace: str, interfaces: Iterable[HeldInterface], sign: int) -> None:
        """Counts what a namespace's lease or allocation holds."""
        for interface in interfaces:
            for network, value, segment in interface.holds():
                self.hold(network, value, segment, sign)
                if isinstance(value, int):
                    self.space(interface.attachment.network).namespaces.count(namespace, value, sign)

    def count_outside_subnets(self) -> int:
        """Returns how many addresses are taken that no Subnet hands out, such as those of a definition's own range."""
        anywhere = AddressSet()
        for address, _ in self._in_all_networks:
            anywhere.add(address, address)
        usable = {network: space.plan.all_usable for network, space in self.spaces.items()}
        known = sum((space.taken - usable[network] - anywhere).size for network, space in self.spaces.items())
        return known + (anywhere - union(usable.values())).size

    @staticmethod
    def owning(subnets: Iterable[Subnet]) -> "AddressCache":
        """Returns a cache that is granted every address of the Subnets."""
        address_cache = AddressCache()
        subnets = list(subnets)
        for network in {subnet.spec.network for subnet in subnets}:
            address_cache.space(network).declare(subnet for subnet in subnets if subnet.spec.network == network)
            address_cache.space(network).grant(AddressSet.everything())
        return address_cache

    def space(self, network: str) -> AddressSpace:
        if network not in self.spaces:
            self.spaces[network] = AddressSpace()
            for address, segment in self._in_all_networks:
                self.spaces[network].hold(address, +1, segment)
        return self.spaces[network]

"""The address book: which Subnets exist, which addresses are taken, and which one to give next."""

import contextlib
from collections.abc import Container, Iterable, Iterator

from moorline_model.addresses import AddressSet
from moorline_model.subnets import Subnet, usable_in


class Space:
    """One address space, as one cluster sees it. `plan` shares one among its clusters and grants it everything."""

    def __init__(self) -> None:
        self.subnets: dict[str, Subnet] = {}
        self.usable: dict[str, AddressSet] = {}
        self.granted = AddressSet()
        self.unobtainable = AddressSet()
        self.taken = AddressSet()
        self.free = AddressSet()
        self._holders: dict[int, int] = {}
        self._last_given: dict[tuple[int, int], int] = {}
        self._preferred: list[int] = []

    def declare(self, subnets: Iterable[Subnet]) -> None:
        """`subnets` stays the same object for as long as they do not change."""
        declared = {subnet.name: subnet for subnet in sorted(subnets, key=lambda subnet: subnet.name)}
        if declared != self.subnets:
            self.subnets, self.usable = declared, usable_in(declared.values())

    def grant(self, granted: AddressSet) -> None:
        self.granted, self.free = granted, granted - self.taken

    def obtainable(self) -> AddressSet:
        """What the cluster could use if it asked for it."""
        return self.free | (AddressSet.everything() - self.unobtainable - self.taken)

    def hold(self, address: int, sign: int) -> None:
        self._holders[address] = holders = self._holders.get(address, 0) + sign
        if holders:
            self.taken.add(address, address)
            self.free.discard(address, address)
        else:
            del self._holders[address]
            self.taken.discard(address, address)
            if address in self.granted:
                self.free.add(address, address)

    def given(self, window: AddressSet, address: int) -> None:
        if address not in self._preferred:
            self._last_given[window.first_block] = address

    @contextlib.contextmanager
    def preferring(self, addresses: list[int]) -> Iterator[None]:
        self._preferred = addresses
        try:
            yield
        finally:
            self._preferred = []

    def next(self, window: AddressSet, pool: AddressSet, skip: Container[int]) -> int | None:
        """The first address of `pool` in `window` after the last one given, so that a freed one rests for long."""
        if not window:
            return None
        for address in self._preferred:
            if address in window and address in pool and address not in skip:
                return address
        for start in (self._last_given.get(window.first_block, -1) + 1, 0):
            while (inside := window.next_from(start)) is not None and (found := pool.next_from(inside)) is not None:
                if found == inside and found not in skip:
                    return found
                start = max(found, inside + 1)
        return None


class AddressBook:
    def __init__(self) -> None:
        self.spaces: dict[str, Space] = {}

    @staticmethod
    def owning(subnets: Iterable[Subnet]) -> "AddressBook":
        """A book that may use every address of the Subnets."""
        book, subnets = AddressBook(), list(subnets)
        for network in {subnet.spec.network for subnet in subnets}:
            book.space(network).declare(subnet for subnet in subnets if subnet.spec.network == network)
            book.space(network).grant(AddressSet.everything())
        return book

    @contextlib.contextmanager
    def bookmarked(self) -> Iterator[None]:
        """Addresses that are picked in the block, and given back, do not move the order of those to come."""
        marks = [(space, space._last_given.copy()) for space in self.spaces.values()]
        try:
            yield
        finally:
            for space, mark in marks:
                space._last_given = mark

    def space(self, network: str) -> Space:
        if network not in self.spaces:
            self.spaces[network] = Space()
        return self.spaces[network]

"""Finds among many CIDRs those around an address or overlapping a block. Two CIDRs are either apart or nested."""

import bisect
from collections.abc import Iterable
from typing import Generic, TypeVar

from moorline_model.network.addresses import Cidr

T = TypeVar("T")


class CidrIndex(Generic[T]):
    def __init__(self, entries: Iterable[tuple[Cidr, T]]) -> None:
        self._entries = sorted(entries, key=lambda entry: entry[0].first)
        self._firsts = [cidr.first for cidr, _ in self._entries]
        self._by_size: dict[int, dict[int, list[T]]] = {}
        """By the number of addresses in a CIDR, and then by its first."""
        for cidr, value in self._entries:
            self._by_size.setdefault(cidr.last - cidr.first + 1, {}).setdefault(cidr.first, []).append(value)

    def around(self, address: int) -> list[T]:
        return [value for size, blocks in self._by_size.items() for value in blocks.get(address - address % size, ())]

    def overlapping(self, cidr: Cidr) -> list[T]:
        later = slice(bisect.bisect_right(self._firsts, cidr.first), bisect.bisect_right(self._firsts, cidr.last))
        return self.around(cidr.first) + [value for _, value in self._entries[later]]

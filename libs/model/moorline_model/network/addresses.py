"""IP addresses as integers, and sets of them as intervals, so that a /64 costs what a /24 does.

IPv6 addresses are offset by 2**128. Both families then fit one set and can never meet.
"""

import bisect
import functools
import ipaddress
import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_V6 = 1 << 128
_FEW_EDGES = 64
_ZEROS = re.compile(r":0(?::0)+:")
_QUAD = re.compile(r"(\d{1,3})\.(\d{1,3})\.(\d{1,3})\.(\d{1,3})", re.ASCII)
_SHORTENED = re.compile(r"((?:[0-9a-f]{1,4}:)*[0-9a-f]{1,4})::((?:[0-9a-f]{1,4}:)*[0-9a-f]{1,4})")
_DOTTED = re.compile(r"\d+(\.\d+){3}", re.ASCII)


@functools.lru_cache(maxsize=1 << 14)  # a lease is read again on every change to its claim or pod
def parse_address(text: str) -> int:
    """Returns the address as an integer. Leading zeros in an IPv4 address are decimal, as whereabouts reads them."""
    bare = text.strip()
    if (number := _parse_common_form(bare)) is not None:
        return number
    try:
        if _DOTTED.fullmatch(bare):
            return int(ipaddress.IPv4Address(".".join(str(int(part)) for part in bare.split("."))))
        if "%" not in bare:
            address = ipaddress.IPv6Address(bare)
            return int(address.ipv4_mapped) if address.ipv4_mapped else _V6 + int(address)
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not an IP address")


def _parse_common_form(text: str) -> int | None:
    """Parses the common spellings several times as fast as `ipaddress`, which gets the rest and all errors."""
    if dotted := _QUAD.fullmatch(text):
        a, b, c, d = map(int, dotted.groups())
        return a << 24 | b << 16 | c << 8 | d if a | b | c | d < 256 else None
    if not (halves := _SHORTENED.fullmatch(text)):
        return None
    head, tail = halves[1].split(":"), halves[2].split(":")
    if len(head) + len(tail) > 7 or not int(head[0], 16):
        return None
    zeros = [""] * (8 - len(head) - len(tail))
    return _V6 + int("".join([group.zfill(4) for group in (*head, *zeros, *tail)]), 16)


@functools.lru_cache(maxsize=4096)  # each lease repeats its gateway, and each report the edges of all grants
def format_address(address: int) -> str:
    if address < _V6:
        return f"{address >> 24}.{address >> 16 & 255}.{address >> 8 & 255}.{address & 255}"
    text = ":{:x}:{:x}:{:x}:{:x}:{:x}:{:x}:{:x}:{:x}:".format(*struct.unpack("!8H", (address - _V6).to_bytes(16)))
    zeros = max(_ZEROS.findall(text), key=len, default="")
    if not zeros:
        return text[1:-1]
    before, _, after = text.partition(zeros)
    return f"{before[1:]}::{after[:-1]}"


def describe(network: str, address: int) -> str:
    """Formats an address for a message, with its network if that has a name."""
    return format_address(address) + (f" in network {network!r}" if network else "")


class Cidr(NamedTuple):
    first: int
    last: int
    prefix: int

    @property
    def family(self) -> int:
        return 6 if self.first >= _V6 else 4

    def covers(self, address: int) -> bool:
        return self.first <= address <= self.last

    def reaches(self, gateway: int) -> bool:
        """Returns whether the block can use the gateway. An IPv6 router is usually named by its link-local address."""
        return self.covers(gateway) or (self.family == 6 and is_ipv6_link_local(gateway))

    def overlaps(self, other: "Cidr") -> bool:
        return self.first <= other.last and other.first <= self.last

    def __str__(self) -> str:
        return f"{format_address(self.first)}/{self.prefix}"


@functools.lru_cache(maxsize=1 << 14)
def parse_cidr(text: str) -> Cidr:
    """Reads `ADDRESS/LENGTH`. Host bits are masked off."""
    host, slash, length = text.strip().partition("/")
    if not slash:
        raise ValueError(f"{text!r} is not a CIDR: it needs a prefix length, as in 10.10.1.0/24")
    address = parse_address(host)
    bits = 128 if address >= _V6 else 32
    if not (length.isascii() and length.isdigit() and int(length) <= bits):
        raise ValueError(f"{text!r} is not a CIDR: its prefix length must be 0 to {bits}")
    host_mask = (1 << (bits - int(length))) - 1
    return Cidr(address & ~host_mask, address | host_mask, int(length))


def is_ipv6_link_local(address: int) -> bool:
    return parse_cidr("fe80::/10").covers(address)


def parse_block(text: str) -> tuple[int, int]:
    """Returns the first and last address of a CIDR, of `FIRST-LAST`, or of one address."""
    if "/" in text:
        cidr = parse_cidr(text)
        return cidr.first, cidr.last
    start, dash, end = text.partition("-")
    first = parse_address(start)
    last = parse_address(end if dash else start)
    if first > last or (first >= _V6) != (last >= _V6):
        raise ValueError(f"{text!r} is not a range from a lower to a higher address")
    return first, last


class AddressSet:
    """A set of addresses. Only `add` and `discard` change it; the operators return new sets."""

    __slots__ = ("_edges", "_texts")

    def __init__(self, blocks: Iterable[tuple[int, int]] = ()) -> None:
        self._edges: list[int] = []  # ascending; even indexes open an interval, odd ones are one past its end
        self._texts: list[str] | None = None  # a ledger is stored again and again, and few of its sets have changed
        edges = self._edges
        for first, last in sorted(blocks):
            if first > last:
                continue
            if edges and first <= edges[-1]:
                edges[-1] = max(edges[-1], last + 1)
            else:
                edges += first, last + 1

    @staticmethod
    def of(addresses: Iterable[int]) -> "AddressSet":
        return AddressSet((address, address) for address in addresses)

    @staticmethod
    def everything() -> "AddressSet":
        return AddressSet([(0, 2**32 - 1), (_V6, 2 * _V6 - 1)])

    @staticmethod
    def from_json(value: object) -> "AddressSet":
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise ValueError("expected a list of addresses and ranges")
        return AddressSet(map(parse_block, value))

    def to_json(self) -> list[str]:
        if self._texts is None:
            self._texts = [
                format_address(first) if first == last else f"{format_address(first)}-{format_address(last)}"
                for first, last in self.blocks()
            ]
        return self._texts.copy()

    def blocks(self) -> Iterator[tuple[int, int]]:
        """Yields the first and last address of each interval, in ascending order."""
        return ((start, end - 1) for start, end in zip(self._edges[::2], self._edges[1::2], strict=True))

    @property
    def first_block(self) -> tuple[int, int]:
        return self._edges[0], self._edges[1] - 1

    @property
    def size(self) -> int:
        return sum(self._edges[1::2]) - sum(self._edges[::2])

    def add(self, first: int, last: int) -> None:
        self._set_interval(first, last + 1, inside=True)

    def discard(self, first: int, last: int) -> None:
        self._set_interval(first, last + 1, inside=False)

    def _set_interval(self, start: int, end: int, *, inside: bool) -> None:
        """Adds or removes `[start, end)`. Each end becomes an edge only if membership changes there."""
        if start < end:
            self._texts = None
            low = bisect.bisect_left(self._edges, start)
            high = bisect.bisect_right(self._edges, end)
            start_edge = (start,) if low % 2 != inside else ()
            end_edge = (end,) if high % 2 != inside else ()
            self._edges[low:high] = start_edge + end_edge

    def next_from(self, address: int) -> int | None:
        """Returns the lowest member that is not below `address`."""
        index = bisect.bisect_right(self._edges, address)
        if index % 2:
            return address
        return self._edges[index] if index < len(self._edges) else None

    def lowest(self, count: int) -> "AddressSet":
        """Returns the set of the `count` lowest members."""
        result = AddressSet()
        for first, last in self.blocks():
            if count <= 0:
                break
            result.add(first, min(last, first + count - 1))
            count -= last - first + 1
        return result

    def coarse(self, most_blocks: int) -> "AddressSet":
        """Returns the set, with the gaps between its blocks filled if it has more blocks than that."""
        if len(self._edges) <= 2 * most_blocks:
            return self
        return AddressSet([(self._edges[0], self._edges[-1] - 1)]) & AddressSet.everything()

    def count_in(self, other: "AddressSet") -> int:
        """Returns how many members are also in `other`. It is quick if this set has few blocks."""
        if len(self._edges) != 2 or not other:
            return (self & other).size if other else 0
        start, end = self._edges
        low = bisect.bisect_right(other._edges, start)
        high = bisect.bisect_left(other._edges, end)
        edges = [start] * (low % 2) + other._edges[low:high] + [end] * (high % 2)
        return sum(edges[1::2]) - sum(edges[::2])

    def copy(self) -> "AddressSet":
        result = AddressSet()
        result._edges = self._edges.copy()
        return result

    def __or__(self, other: "AddressSet") -> "AddressSet":
        small, large = sorted((self, other), key=lambda addresses: len(addresses._edges))
        if len(small._edges) > _FEW_EDGES:
            return union((small, large))
        result = large.copy()
        for block in small.blocks():
            result.add(*block)
        return result

    def __sub__(self, other: "AddressSet") -> "AddressSet":
        complement = AddressSet()
        complement._edges = [-1, *(self & other)._edges, 4 * _V6]
        return self & complement

    def __and__(self, other: "AddressSet") -> "AddressSet":
        """Returns the intersection. Each block of the smaller set cuts its piece out of the larger."""
        small, large = sorted((self._edges, other._edges), key=len)
        result = AddressSet()
        edges = result._edges
        for start, end in zip(small[::2], small[1::2], strict=True):
            low = bisect.bisect_right(large, start)
            high = bisect.bisect_left(large, end)
            if low % 2:
                edges.append(start)
            edges += large[low:high]
            if high % 2:
                edges.append(end)
        return result

    def __contains__(self, address: int) -> bool:
        return bisect.bisect_right(self._edges, address) % 2 == 1

    def __bool__(self) -> bool:
        return bool(self._edges)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AddressSet) and self._edges == other._edges

    def __repr__(self) -> str:
        return ", ".join(self.to_json()) or "no address"


def union(sets: Iterable[AddressSet]) -> AddressSet:
    edges = [edge for addresses in sets for edge in addresses._edges]
    return AddressSet(zip(edges[::2], [end - 1 for end in edges[1::2]], strict=True))

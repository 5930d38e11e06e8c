"""Indexes the cluster's leases and allocations by address, in the terms in which whereabouts is told of them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.multus.pools import pool_name
from moorline_model.network.addresses import Cidr, parse_cidr
from moorline_model.network.allocations import AddressAllocation
from moorline_model.network.holdings import wiring_of
from moorline_model.network.leases import lease_of


class Leased(NamedTuple):
    """One address of one lease, or of an allocation. Then `pod` is the last that had it, and has no UID."""

    address: int
    network: str | None
    """None for a static address that could be in any."""
    pod: Key
    pod_uid: str
    interface: str
    handed_over_in: str
    """The pool from which whereabouts is to give it to the pod, if Multus attaches."""
    is_kept: bool
    """Whether an owner keeps it beyond the pod."""

    @property
    def podref(self) -> str:
        return "/".join(self.pod)

    def is_in(self, network: str, cidr: Cidr) -> bool:
        return cidr.covers(self.address) and self.network in (None, network)


def leased_by(claim: ResourceClaim | None) -> Iterator[Leased]:
    if not (claim and (lease := lease_of(claim))):
        return
    for attachment, interface in wiring_of(claim):
        any_network = bool(interface and interface.ipam and interface.ipam.any_network)
        for one in attachment.addresses:
            is_dynamic = (
                interface is not None and interface.ipam_type == "whereabouts" and not interface.fixes(one.number)
            )
            is_handed_over = attachment.by_multus and is_dynamic
            yield Leased(
                address=one.number,
                network=None if any_network and not one.subnet else attachment.network,
                pod=(claim.namespace, lease.pod),
                pod_uid=lease.pod_uid,
                interface=attachment.interface,
                handed_over_in=pool_name(attachment.network, parse_cidr(one.address)) if is_handed_over else "",
                is_kept=attachment.owner is not None,
            )


def kept_by(allocation: AddressAllocation | None) -> Iterator[Leased]:
    for held in allocation.interfaces if allocation else ():
        for network, value, _ in held.holds():
            if allocation and isinstance(value, int):
                yield Leased(
                    address=value,
                    network=network,
                    pod=(allocation.namespace, allocation.pod),
                    pod_uid="",
                    interface=held.attachment.interface,
                    handed_over_in="",
                    is_kept=True,
                )


class LeasedIndex:
    def __init__(self) -> None:
        self._by_address: dict[int, list[Leased]] = {}

    def update(self, old: Iterable[Leased], new: Iterable[Leased]) -> set[Leased]:
        """Takes in a change of a claim or an allocation, and returns the addresses that came or went."""
        before, after = set(old), set(new)
        for leased in after - before:
            self._by_address.setdefault(leased.address, []).append(leased)
        for leased in before - after:
            self._by_address[leased.address].remove(leased)
            if not self._by_address[leased.address]:
                del self._by_address[leased.address]
        return before ^ after

    def at(self, network: str, address: int) -> Leased | None:
        """Returns the newest lease on the address, or else its allocation."""
        newest_first = [one for one in reversed(self._by_address.get(address, ())) if one.network in (None, network)]
        return max(newest_first, key=lambda one: bool(one.pod_uid), default=None)

    def inside(self, network: str, cidr: Cidr) -> list[Leased]:
        """Returns one lease for each address of the block that has any."""
        found = (self.at(network, address) for address in self._by_address if cidr.first <= address <= cidr.last)
        return list(filter(None, found))

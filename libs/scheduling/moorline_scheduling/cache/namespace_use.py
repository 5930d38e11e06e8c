"""Counts each namespace's addresses in one address space, for the Subnets that have a `maxPerNamespace`."""

from collections import Counter

from moorline_model.network.addresses import AddressSet
from moorline_model.network.ownership import AddressPlan
from moorline_model.network.shares import Counts, count_of
from moorline_model.network.subnets import Subnet


class NamespaceUse:
    def __init__(self) -> None:
        self.shares: Counts | None = None
        """This cluster's part of each limit. With None, it may have all that is not `unobtainable`."""
        self.unobtainable: Counts = {}
        self.openings = 0
        """Goes up when a namespace lets go of an address."""
        self._holds: Counter[tuple[str, int]] = Counter()
        self._addresses: dict[str, AddressSet] = {}

    def count(self, namespace: str, address: int, sign: int) -> None:
        """An address counts once, even if both an allocation and its leases hold it."""
        if holds := self._holds.pop((namespace, address), 0) + sign:
            self._holds[namespace, address] = holds
            if namespace not in self._addresses:
                self._addresses[namespace] = AddressSet()
            self._addresses[namespace].add(address, address)
            return
        self.openings += 1
        self._addresses[namespace].discard(address, address)
        if not self._addresses[namespace]:
            del self._addresses[namespace]

    def set_shares(self, shares: Counts | None) -> None:
        self.shares = shares

    def room(self, plan: AddressPlan, subnet: Subnet, namespace: str) -> int:
        """Returns how many more addresses the namespace may have of a Subnet that limits it."""
        limit = subnet.spec.max_per_namespace or 0
        if self.shares is None:
            limit -= count_of(self.unobtainable, subnet.name, namespace)
        else:
            limit = min(limit, count_of(self.shares, subnet.name, namespace))
        return max(0, limit - self._used(plan, subnet, namespace))

    def report(self, plan: AddressPlan) -> Counts:
        """Returns what each namespace has of each Subnet that limits it."""
        return {
            subnet.name: {name: used for name in self._addresses if (used := self._used(plan, subnet, name))}
            for subnet in plan.limiting
        }

    def _used(self, plan: AddressPlan, subnet: Subnet, namespace: str) -> int:
        return (self._addresses.get(namespace, AddressSet()) & plan.askable[subnet.name]).size

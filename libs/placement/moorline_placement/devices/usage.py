"""How much of each device is taken."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from moorline_model import names
from moorline_model.claims import Allocation
from moorline_model.leases import Lease
from moorline_model.network_devices import BANDWIDTH, vlan_device_name
from moorline_model.quantity import NANO, Quantity
from moorline_model.slices import Capacity, Device
from moorline_placement.devices.inventory import DeviceId, Offer, Pool

VLAN_DEVICE = re.compile(r"(.+)-vlan-(\d+)")


class Take(NamedTuple):
    """One use of a device: all of it, or a share with amounts in billionths."""

    id: DeviceId
    whole: bool
    amounts: tuple[tuple[str, int], ...] = ()
    regime: str = ""
    """Shares that have one must all have the same."""


def link_takes(node: str, device: str, *, whole: bool, bandwidth: int = 0, regime: str = "") -> tuple[Take, ...]:
    """Our own devices count by node, whichever pool publishes them. A VLAN id also shares its NIC."""
    amounts = ((BANDWIDTH, bandwidth * NANO),) if bandwidth else ()
    if vlan := VLAN_DEVICE.fullmatch(device):
        return Take(DeviceId(names.DRIVER, node, device), True), Take(
            DeviceId(names.DRIVER, node, vlan[1]), False, amounts
        )
    return (Take(DeviceId(names.DRIVER, node, device), whole, () if whole else amounts, regime),)


def takes_of(allocation: Allocation, lease: Lease | None) -> Iterator[Take]:
    """For our own devices the lease is believed, since it says all whatever the feature gates."""
    for each in lease.attachments if lease else ():
        assert lease
        device = vlan_device_name(each.parent, each.vlan) if each.vlan else each.device
        yield from link_takes(
            lease.node, device, whole=each.plugin == "host-device", bandwidth=each.bandwidth, regime=each.regime
        )
    for result in allocation.devices.results:
        if result.admin_access:
            continue
        if result.driver != names.DRIVER:
            amounts = tuple((name, quantity.nanos) for name, quantity in result.consumed_capacity.items())
            yield Take(DeviceId(result.driver, result.pool, result.device), result.share_id is None, amounts)
        elif not lease and not result.pool.startswith("subnets/"):
            node = allocation.node_selector and allocation.node_selector.only_node
            yield from link_takes(node or result.pool.partition("/")[0], result.device, whole=False)


def consumption(device: Device, asked: dict[str, Quantity]) -> tuple[tuple[str, int], ...] | None:
    """What one share takes of each of the device's capacities, or None if the device can never give what is asked."""
    if not asked.keys() <= device.capacity.keys():
        return None
    amounts = []
    for name, capacity in device.capacity.items():
        amount = _rounded(capacity, asked.get(name))
        if amount is None or amount > capacity.value.nanos:
            return None
        amounts.append((name, amount))
    return tuple(amounts)


def _rounded(capacity: Capacity, asked: Quantity | None) -> int | None:
    policy = capacity.request_policy
    if asked is None:
        return (policy.default if policy and policy.default else capacity.value).nanos
    if policy and policy.valid_values:
        return min((value.nanos for value in policy.valid_values if value.nanos >= asked.nanos), default=None)
    if policy and (span := policy.valid_range):
        amount = max(asked.nanos, span.min.nanos)
        if span.step and span.step.nanos:
            amount += -(amount - span.min.nanos) % span.step.nanos
        return amount if span.max is None or amount <= span.max.nanos else None
    return asked.nanos


class Usage:
    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()

    def apply(self, takes: Iterable[Take], sign: int) -> None:
        for take in takes:
            self._add((take.id, take.whole), sign)
            if take.regime:
                self._add((take.id, "regime", None), sign)
                self._add((take.id, "regime", take.regime), sign)
            for name, amount in take.amounts:
                self._add((take.id, name), sign * amount)

    def in_use(self, device: DeviceId) -> bool:
        return (device, True) in self._counts or (device, False) in self._counts

    def consumed(self, device: DeviceId, capacity: str) -> int:
        return self._counts[device, capacity]

    def allows(self, take: Take, device: Device) -> bool:
        if take.whole:
            return not self.in_use(take.id)
        if take.regime and self._counts[take.id, "regime", None] != self._counts[take.id, "regime", take.regime]:
            return False
        return (take.id, True) not in self._counts and all(
            self._counts[take.id, name] + amount <= device.capacity[name].value.nanos for name, amount in take.amounts
        )

    def allows_all(self, takes: Iterable[Take], device: Device) -> bool:
        counts = self._counts
        for take in takes:
            if (take.id, True) in counts or (take.whole and (take.id, False) in counts):
                return False
            if (take.regime or take.amounts) and not self.allows(take, device):
                return False
        return True

    def counters_allow(self, offer: Offer, pool: Pool) -> bool:
        """A device draws its counters once, however many shares it has."""
        drawn: Counter[tuple[str, str, str]] = Counter()
        for other in pool.offers:
            if other.id != offer.id and other.device.consumes_counters and self.in_use(other.id):
                drawn.update(_draws(other, pool))
        return all(drawn[key] + amount <= pool.counters.get(key, -1) for key, amount in _draws(offer, pool).items())

    def _add(self, key: Hashable, amount: int) -> None:
        if total := self._counts.get(key, 0) + amount:
            self._counts[key] = total
        else:
            self._counts.pop(key, None)


def _draws(offer: Offer, pool: Pool) -> dict[tuple[str, str, str], int]:
    """A counter set is looked for in the device's own slice, as in 1.34, then in its pool, as from 1.35."""
    draws = {}
    for use in offer.device.consumes_counters:
        for name, counter in use.counters.items():
            key = offer.slice, use.counter_set, name
            if key not in pool.counters:
                key = next((other for other in pool.counters if other[1:] == key[1:]), key)
            draws[key] = counter.value.nanos
    return draws

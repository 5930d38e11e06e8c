"""How much of each device is taken."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from moorline_model import names
from moorline_model.k8s.claims import Allocation
from moorline_model.k8s.quantity import NANO, Quantity
from moorline_model.k8s.slices import Capacity, Device
from moorline_model.network.devices import BANDWIDTH, vlan_device_name
from moorline_model.network.leases import NetworkLease
from moorline_scheduling.cache.devices import DeviceId, DevicePool, PublishedDevice

VLAN_DEVICE = re.compile(r"(.+)-vlan-(\d+)")


class DeviceUse(NamedTuple):
    """One use of a device: all of it, or a share with amounts in billionths."""

    id: DeviceId
    whole: bool
    amounts: tuple[tuple[str, int], ...] = ()
    link_mode: str = ""
    """All shares of a device that have a link mode must have the same one."""


def link_uses(node: str, device: str, *, whole: bool, bandwidth: int = 0, link_mode: str = "") -> tuple[DeviceUse, ...]:
    """Returns what one interface consumes of our devices. A VLAN takes its id, and then a share of its NIC.

    It takes the id whole, unless it is a macvlan or ipvlan on a sub-interface.
    Our devices are counted by node, whichever pool publishes them.
    """
    amounts = ((BANDWIDTH, bandwidth * NANO),) if bandwidth else ()
    if vlan := VLAN_DEVICE.fullmatch(device):
        vlan_use = DeviceUse(DeviceId(names.DRIVER, node, device), not link_mode, (), link_mode)
        nic_use = DeviceUse(DeviceId(names.DRIVER, node, vlan[1]), False, amounts)
        return vlan_use, nic_use
    return (DeviceUse(DeviceId(names.DRIVER, node, device), whole, () if whole else amounts, link_mode),)


def uses_of(allocation: Allocation, lease: NetworkLease | None) -> Iterator[DeviceUse]:
    """Yields what an allocated claim consumes.

    Our own devices are read from the lease, because that is complete whichever feature gates the cluster has.
    """
    if lease:
        for attachment in lease.attachments:
            yield from link_uses(
                lease.node,
                vlan_device_name(attachment.parent, attachment.vlan) if attachment.vlan else attachment.device,
                whole=attachment.plugin == "host-device" and bool(attachment.parent),
                bandwidth=attachment.bandwidth,
                link_mode=attachment.link_mode,
            )
    for result in allocation.devices.results:
        if result.admin_access:
            continue
        if result.driver != names.DRIVER:
            amounts = tuple((name, quantity.nanos) for name, quantity in result.consumed_capacity.items())
            yield DeviceUse(DeviceId(result.driver, result.pool, result.device), result.share_id is None, amounts)
        elif not lease and not result.pool.startswith("subnets/"):
            node = allocation.node_selector and allocation.node_selector.only_node
            yield from link_uses(node or result.pool.partition("/")[0], result.device, whole=False)


def consumption(device: Device, requested: dict[str, Quantity]) -> tuple[tuple[str, int], ...] | None:
    """Returns what one share consumes of each capacity, or None if the device can never meet the request."""
    if not requested.keys() <= device.capacity.keys():
        return None
    amounts = []
    for name, capacity in device.capacity.items():
        amount = _rounded(capacity, requested.get(name))
        if amount is None or amount > capacity.value.nanos:
            return None
        amounts.append((name, amount))
    return tuple(amounts)


def _rounded(capacity: Capacity, requested: Quantity | None) -> int | None:
    """Returns the amount rounded up as the capacity's request policy says, or None if the policy forbids it."""
    policy = capacity.request_policy
    if requested is None:
        return (policy.default if policy and policy.default else capacity.value).nanos
    if policy and policy.valid_values:
        return min((value.nanos for value in policy.valid_values if value.nanos >= requested.nanos), default=None)
    if policy and (span := policy.valid_range):
        amount = max(requested.nanos, span.min.nanos)
        if span.step and span.step.nanos:
            amount += -(amount - span.min.nanos) % span.step.nanos
        return amount if span.max is None or amount <= span.max.nanos else None
    return requested.nanos


class DeviceUsage:
    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()
        """Holds no zeros. Its keys are:

        - (device, True) and (device, False): the uses of the whole device, and its shares
        - (device, capacity): the amount consumed
        - (device, "link-mode", mode): the shares with that link mode, or with any if the mode is None
        """

    def apply(self, uses: Iterable[DeviceUse], sign: int) -> None:
        for use in uses:
            self._add((use.id, use.whole), sign)
            if use.link_mode:
                self._add((use.id, "link-mode", None), sign)
                self._add((use.id, "link-mode", use.link_mode), sign)
            for name, amount in use.amounts:
                self._add((use.id, name), sign * amount)

    def in_use(self, device: DeviceId) -> bool:
        return (device, True) in self._counts or (device, False) in self._counts

    def is_overused(self, device_id: DeviceId, device: Device | None) -> bool:
        """Returns whether a device is held whole and by another too, or its shares add up to more than it has."""
        whole, shares = self._counts[device_id, True], self._counts[device_id, False]
        if whole:
            return whole + shares > 1
        capacities = device.capacity.items() if device else ()
        return any(self._counts[device_id, name] > capacity.value.nanos for name, capacity in capacities)

    def consumed(self, device: DeviceId, capacity: str) -> int:
        return self._counts[device, capacity]

    def allows(self, use: DeviceUse, device: Device) -> bool:
        if use.whole:
            return not self.in_use(use.id)
        if (
            use.link_mode
            and self._counts[use.id, "link-mode", None] != self._counts[use.id, "link-mode", use.link_mode]
        ):
            return False
        return (use.id, True) not in self._counts and all(
            self._counts[use.id, name] + amount <= device.capacity[name].value.nanos for name, amount in use.amounts
        )

    def allows_all(self, uses: Iterable[DeviceUse], device: Device) -> bool:
        """Returns whether `allows` holds for all the uses. It checks the common cases inline, for speed."""
        counts = self._counts
        for use in uses:
            if (use.id, True) in counts or (use.whole and (use.id, False) in counts):
                return False
            if (use.link_mode or use.amounts) and not self.allows(use, device):
                return False
        return True

    def counters_allow(self, published: PublishedDevice, pool: DevicePool) -> bool:
        """Returns whether the pool's shared counters have room for the device.

        A device consumes its counters once, however many shares it has.
        """
        consumed: Counter[tuple[str, str, str]] = Counter()
        for other in pool.published_devices:
            if other.id != published.id and other.device.consumes_counters and self.in_use(other.id):
                consumed.update(_counter_consumption(other, pool))
        needed = _counter_consumption(published, pool)
        return all(consumed[key] + amount <= pool.counters.get(key, -1) for key, amount in needed.items())

    def _add(self, key: Hashable, amount: int) -> None:
        if total := self._counts.get(key, 0) + amount:
            self._counts[key] = total
        else:
            self._counts.pop(key, None)


def _counter_consumption(published: PublishedDevice, pool: DevicePool) -> dict[tuple[str, str, str], int]:
    """Returns what the device consumes of each shared counter.

    A counter set is looked up in the device's own slice, as in Kubernetes 1.34, then in its pool, as from 1.35.
    """
    amounts = {}
    for use in published.device.consumes_counters:
        for name, counter in use.counters.items():
            key = published.slice, use.counter_set, name
            if key not in pool.counters:
                key = next((other for other in pool.counters if other[1:] == key[1:]), key)
            amounts[key] = counter.value.nanos
    return amounts

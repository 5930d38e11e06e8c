"""Finds devices that are allocated beyond what they have, as can happen where two schedulers share a cluster."""

from typing import NamedTuple

from moorline_model.k8s.claims import Allocation, ResourceClaim
from moorline_model.network.leases import lease_of
from moorline_scheduling.cache.device_usage import uses_of
from moorline_scheduling.cache.devices import DeviceId, PublishedDevice
from moorline_scheduling.cache.state import ClusterState


class Overuse(NamedTuple):
    device: DeviceId
    rivals: frozenset[DeviceId]
    """The device, and those that draw on the same shared counters if it is those that are short."""


def overuses(state: ClusterState, claim: ResourceClaim) -> list[Overuse]:
    """Returns the claim's devices that are held beyond what they have. The state must count the claim already."""
    return [overuse for device in _devices_of(claim) if (overuse := _overuse(state, device))]


def unavailable(state: ClusterState, allocation: Allocation) -> DeviceId | None:
    """Returns a device of a proposed allocation that cannot be had beside all that the state counts."""
    uses = list(uses_of(allocation, None))
    state.usage.apply(uses, +1)
    try:
        return next((use.id for use in uses if _overuse(state, use.id)), None)
    finally:
        state.usage.apply(uses, -1)


def holders(state: ClusterState, overuse: Overuse) -> list[ResourceClaim]:
    claims = state.objects(ResourceClaim).values()
    return [claim for claim in claims if not overuse.rivals.isdisjoint(_devices_of(claim))]


def _devices_of(claim: ResourceClaim) -> set[DeviceId]:
    allocation = claim.status.allocation
    return {use.id for use in uses_of(allocation, lease_of(claim))} if allocation else set()


def _overuse(state: ClusterState, device: DeviceId) -> Overuse | None:
    pool = state.inventory.pools.get((device.driver, device.pool))
    in_pool = pool.published_devices if pool else ()
    published = next((one for one in in_pool if one.id == device), None)
    if state.usage.is_overused(device, published.device if published else None):
        return Overuse(device, frozenset([device]))
    has_counters = published is not None and published.device.consumes_counters
    if pool and published and has_counters and pool.is_valid and not state.usage.counters_allow(published, pool):
        return Overuse(device, frozenset(one.id for one in in_pool if _counter_sets(one) & _counter_sets(published)))
    return None


def _counter_sets(published: PublishedDevice) -> set[str]:
    return {use.counter_set for use in published.device.consumes_counters}

"""A cluster's ResourceClaims, and the count of the devices, addresses and VLAN ids that they hold.

A claim is `observed` as the API server has it, and `assumed` as a reservation is about to write it. It counts once, in
whichever order the two come.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from moorline_model import names
from moorline_model.k8s.claims import Allocation, ClaimState, ResourceClaim, Result
from moorline_model.k8s.meta import Key
from moorline_model.network.allocations import HeldInterface
from moorline_model.network.holdings import Wired, addresses_without_lease, wiring_of
from moorline_model.network.leases import lease_of
from moorline_model.network.mentions import Mention, Mentions, mentions_in, vlans_selected_in
from moorline_model.network.segments import ANY_SEGMENT
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.allocations import AllocationCache
from moorline_scheduling.cache.change_log import ChangeLog
from moorline_scheduling.cache.device_usage import DeviceUsage, uses_of
from moorline_scheduling.cache.devices import DeviceInventory
from moorline_scheduling.cache.node_table import NodeTable
from moorline_scheduling.events import ClusterEvent


class ClaimCache:
    def __init__(
        self,
        changes: ChangeLog,
        table: NodeTable,
        inventory: DeviceInventory,
        usage: DeviceUsage,
        address_cache: AddressCache,
        allocations: AllocationCache,
        mentions: Mentions,
    ) -> None:
        self.current: dict[Key, ResourceClaim] = {}
        """Each claim as it will be once the reservations are written."""
        self._changes = changes
        self._table = table
        self._inventory = inventory
        self._usage = usage
        self._address_cache = address_cache
        self._allocations = allocations
        self._mentions = mentions
        self._observed: dict[Key, ResourceClaim] = {}
        self._assumed: dict[Key, list[ResourceClaim]] = {}
        self._held_by: dict[str, list[Key]] = {}
        """By pod UID. A claim is listed once for each of its versions here that has the pod."""
        self._given_up: set[tuple[str, Key]] = set()
        """In a simulation, the pods that are taken to have left, each with one of its claims."""

    def assumed(self, key: Key) -> Sequence[ResourceClaim]:
        return self._assumed.get(key, ())

    def held_by(self, uid: str) -> list[ResourceClaim]:
        """Returns the claims that are allocated for a pod, even if it is gone."""
        keys = dict.fromkeys(self._held_by.get(uid, ()))
        return [self.current[key] for key in keys if key in self.current]

    def set_given_up(self, uid: str, key: Key, given_up: bool) -> None:
        """Has a pod give up a claim, or take it back. The claim is free once all its pods have given it up."""
        self._changes.on_undo(self.set_given_up, uid, key, (uid, key) in self._given_up)
        if given_up:
            self._given_up.add((uid, key))
        else:
            self._given_up.discard((uid, key))
        self._recount(key)

    def observe(self, key: Key, claim: ResourceClaim | None) -> None:
        """Takes in a claim from the API server, or with None its deletion."""
        old = self._observed.pop(key, None)
        self._changes.on_undo(self.observe, key, old)
        self._index_holders(old, claim)
        if claim:
            self._observed[key] = claim
            newly_usable = old is None or (claim.status.allocation and not old.status.allocation)
            if newly_usable and not _is_for_one_pod(claim):
                self._changes.emit(ClusterEvent.CLAIM_CHANGED)  # any pod may be waiting for a claim of this name
        self._recount(key)

    def exchange(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        """Assumes `new` in place of `old`, which is the same claim. Either may be None."""
        self._changes.on_undo(self.exchange, new, old)
        claim = new or old
        assert claim
        self._index_holders(old, new)
        assumed = self._assumed.setdefault(claim.key, [])
        if old:
            assumed.remove(old)
        if new:
            assumed.append(new)
        if not assumed:
            del self._assumed[claim.key]
        self._recount(claim.key)

    def _index_holders(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new:
            for uid in holders_of(new):
                self._held_by.setdefault(uid, []).append(new.key)
        if old:
            for uid in holders_of(old):
                self._held_by[uid].remove(old.key)
                if not self._held_by[uid]:
                    del self._held_by[uid]

    def _is_given_up(self, claim: ResourceClaim) -> bool:
        holders = holders_of(claim)
        return bool(holders) and all((uid, claim.key) in self._given_up for uid in holders)

    def _recount(self, key: Key) -> None:
        old = self.current.pop(key, None)
        new = self._observed.get(key)
        assumed = self._assumed.get(key)
        if self._given_up:
            assumed = [claim for claim in assumed or () if not self._is_given_up(claim)]
            if new and self._is_given_up(new) and _is_freed_with_its_pods(new):
                new = replace(new, status=ClaimState())
        if assumed and not (new and new.status.allocation):
            new = assumed[-1]
        if new:
            self.current[key] = new
        if not (old and new and (old.spec is new.spec or old.spec == new.spec)):
            self._mentions.count(mentions_in(new) if new else (), +1)
            self._mentions.count(mentions_in(old) if old else (), -1)
        if not (old and new and _hold_the_same(old, new)):
            if new:
                self._count(new, +1)
            if old:
                self._count(old, -1)
        if old and _gave_back(old, new):
            self._changes.emit(ClusterEvent.CLAIM_RELEASED if _is_for_one_pod(old) else ClusterEvent.CLAIM_CHANGED, old)

    def _count(self, claim: ResourceClaim, sign: int) -> None:
        """Counts what a claim holds as taken, or with a negative sign as free."""
        if not claim.status.allocation:
            return
        lease = lease_of(claim)
        uses = list(uses_of(claim.status.allocation, lease))
        self._usage.apply(uses, sign)
        for driver, pool in {use.id[:2] for use in uses}:
            for node in self._nodes_of(driver, pool):
                self._table.note_device_use(node or None, freed=sign < 0)
        wiring = wiring_of(claim)
        if lease:
            self._address_cache.hold_all(claim.namespace, (HeldInterface.of(one, lease.node) for one in wiring), sign)
            self._allocations.count_lease(claim, sign)
        self._mentions.count(_picked_vlans(claim, wiring), sign)
        if not wiring:
            for address in addresses_without_lease(claim):
                self._address_cache.hold(None, address, ANY_SEGMENT, sign)

    def _nodes_of(self, driver: str, pool: str) -> Iterable[str]:
        """Returns the nodes that reach a pool. Moorline's own devices are counted by node."""
        if driver == names.DRIVER:
            return (pool,)
        known = self._inventory.pools.get((driver, pool))
        return known.places if known else ()


def holders_of(claim: ResourceClaim) -> set[str]:
    """Returns the UIDs of the claim's consumers, and of its lease's pod, which may be gone."""
    holders = {consumer.uid for consumer in claim.status.reserved_for}
    if claim.status.devices and (lease := lease_of(claim)):
        holders.add(lease.pod_uid)
    return holders


def _is_for_one_pod(claim: ResourceClaim) -> bool:
    return bool(claim.metadata.owner_references) or names.MADE_FOR in claim.metadata.annotations


def _is_freed_with_its_pods(claim: ResourceClaim) -> bool:
    """Kubernetes leaves the allocation of a stored claim that no scheduler has marked and no pod owns."""
    metadata = claim.metadata
    return bool(metadata.finalizers or metadata.owner_references or not metadata.resource_version)


def _gave_back(old: ResourceClaim, new: ResourceClaim | None) -> bool:
    """Returns whether the claim is gone, or has lost its allocation or a consumer."""
    if new is None:
        return True
    kept = new.status.allocation and len(new.status.reserved_for) >= len(old.status.reserved_for)
    return bool(old.status.allocation) and not kept


def _hold_the_same(old: ResourceClaim, new: ResourceClaim) -> bool:
    """Compares two versions of a claim. A lease stands for our own devices, whose results the API server may trim."""
    before, after = old.status.allocation, new.status.allocation
    if old is new or not (before and after):
        return old is new or before is after
    first, second = lease_of(old), lease_of(new)
    if not (first and second):
        return before == after and old.status.devices == new.status.devices
    same_lease = first.node == second.node and first.attachments == second.attachments
    same_config = before.devices.config == after.devices.config and old.spec == new.spec
    return same_lease and same_config and _foreign_results(before) == _foreign_results(after)


def _foreign_results(allocation: Allocation) -> list[Result]:
    return [result for result in allocation.devices.results if result.driver != names.DRIVER]


def _picked_vlans(claim: ResourceClaim, wiring: Iterable[Wired]) -> Iterator[Mention]:
    """Yields the VLAN ids that Moorline chose for the claim."""
    for attachment, interface in wiring:
        if attachment.vlan and interface and interface.picks_vlan and attachment.vlan not in vlans_selected_in(claim):
            yield Mention("picked", attachment.vlan, claim.namespace)

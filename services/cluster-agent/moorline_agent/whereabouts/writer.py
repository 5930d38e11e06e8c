"""Writes the cluster's leases into whereabouts' IPPools, so that it gives none of their addresses to another pod.

An entry with a pod's `podref` and `ifname` is one that whereabouts hands to that pod. An entry without only blocks its
address, and whereabouts' reconciler leaves it alone. Every write carries the pool's `resourceVersion`, as whereabouts'
own do, and changes only Moorline's own entries.
"""

import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence

from moorline_agent.cluster import Cluster, claim_keys
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_agent.controllers.lease_edits import Waiting
from moorline_agent.whereabouts.leased import Leased, LeasedIndex, leased_by
from moorline_agent.whereabouts.pools import ELSEWHERE, LEASED, PoolRange, WhereaboutsPools, is_made_here, is_ours
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.retry import retry_on_conflict
from moorline_common.runtime.tasks import run_until_first
from moorline_kube.client import CONFLICT, api_error
from moorline_model import kinds, names
from moorline_model.codec import Json
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.multus import IPPool, OverlappingRangeIPReservation, PoolEntry
from moorline_model.k8s.pods import Pod
from moorline_model.multus.pools import address_at, reservation_name, reserved_by
from moorline_model.network.addresses import AddressSet, format_address

_MOST_BLOCKED = 4096
"""Of other clusters' addresses, in one pool. whereabouts gives the lowest free address, so the lowest are blocked."""
_OFFSETS = range(2**63)
"""Those that whereabouts can read."""
_REST_FACTOR, _LONGEST_REST_SECONDS = 5, 0.5
_UNTRACKED: Json = {"metadata": {"managedFields": [{}]}}
"""Stops the API server from recording a manager for each entry, which would double the cost of every write."""
_LABELS = {names.PUBLISHER_LABEL: "agent"}


class PoolWriter:
    def __init__(self, cluster: Cluster, pools: WhereaboutsPools, grants: GrantSync, clock: Clock) -> None:
        self._cluster = cluster
        self._pools = pools
        self._grants = grants
        self._clock = clock
        self._index = LeasedIndex()
        self._resting_until: dict[Key, float] = {}
        self._locks: KeyedLock[str] = KeyedLock()
        self._pool_controller = Controller("the leases in IPPool", self._reconcile_pool, clock, workers=4)
        self._reservation_controller = Controller("the reservation", self._reconcile_reservation, clock, workers=4)
        self._has_reservations = kinds.IP_RESERVATION in cluster.optional
        if kinds.IP_POOL not in cluster.optional:
            return
        cluster.informer.listen(kinds.CLAIM, self._on_claim)
        cluster.informer.listen(kinds.POD, self._on_pod)
        cluster.informer.listen(kinds.IP_POOL, self._on_pool)
        if self._has_reservations:
            cluster.informer.listen(kinds.IP_RESERVATION, self._on_reservation)
        pools.on_ranges_change(self._on_ranges)
        grants.on_change(self._look_at_pools)

    async def run(self) -> None:
        await run_until_first(self._pool_controller.run(), self._reservation_controller.run())

    @contextlib.asynccontextmanager
    async def securing(self, claims: Sequence[ResourceClaim], waiting: Waiting) -> AsyncIterator[None]:
        """Tells whereabouts of leases that the block is to write. Raises Conflict if it has given an address away."""
        claims = claims if self._pools.ranges else ()
        for claim in claims:
            self._index.update(None, claim)
        try:
            addresses = [leased for claim in claims for leased in leased_by(claim) if any(self._ranges_around(leased))]
            if addresses:
                async with waiting():
                    for leased in addresses:
                        await self._enter_in_pools(leased)
            for leased in addresses:
                await self._reserve(leased)
            yield
        finally:
            for claim in claims:
                self._on_claim(claim, None)

    async def _enter_in_pools(self, leased: Leased) -> None:
        for name, pool_range in list(self._ranges_around(leased)):
            async with self._locks.hold(name):  # whoever had the lock may have written this lease too
                if self._entry_at(name, pool_range, leased.address) != self._entry_for(leased, name):
                    await self._write_pool((self._pools.namespace, name))

    async def _reserve(self, leased: Leased) -> None:
        for _, pool_range in list(self._ranges_around(leased)):
            await self._reconcile_reservation(self._reservation_key(pool_range, leased))
        if self.is_lost(leased):
            raise api_error(CONFLICT, f"whereabouts has given {format_address(leased.address)} to another pod")

    def is_lost(self, leased: Leased) -> bool:
        """Returns whether whereabouts has the address down for another pod."""
        for name, pool_range in self._ranges_around(leased):
            entry = self._entry_at(name, pool_range, leased.address)
            if entry and not is_ours(entry) and entry.podref != leased.podref:
                return True
            reservation = self._reservation(self._reservation_key(pool_range, leased))
            if reservation and not is_made_here(reservation) and reservation.spec.podref != leased.podref:
                return True
        return False

    # What has changed

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        self._look_at(self._index.update(old, new))

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.networks_claim and _may_get_sandbox(old) and not _may_get_sandbox(new):
            self._look_at(one for key in claim_keys(old) for one in leased_by(self._cluster.claim(key)))

    def _on_pool(self, old: IPPool | None, new: IPPool | None) -> None:
        pool = new or old
        assert pool
        self._pool_controller.add(pool.key)
        if old and (pool_range := self._pools.ranges.get(pool.name)):  # a reservation may have been kept for an entry
            for offset in old.spec.allocations.keys() - (new.spec.allocations.keys() if new else ()):
                if (address := address_at(pool_range.cidr, offset)) is not None:
                    self._reservation_controller.add((pool.namespace, reservation_name(pool_range.network, address)))

    def _on_reservation(
        self, old: OverlappingRangeIPReservation | None, new: OverlappingRangeIPReservation | None
    ) -> None:
        if reservation := new or old:
            self._reservation_controller.add(reservation.key)

    def _on_ranges(self) -> None:
        self._look_at_pools()
        for pool_range in self._pools.ranges.values():
            for leased in self._index.inside(pool_range.network, pool_range.cidr):
                self._reservation_controller.add(self._reservation_key(pool_range, leased))
        for key in self._cluster.informer.of(kinds.IP_RESERVATION) if self._has_reservations else ():
            self._reservation_controller.add(key)

    def _look_at_pools(self) -> None:
        wanted = ((self._pools.namespace, name) for name in self._pools.ranges)
        for key in {*wanted, *self._cluster.informer.of(kinds.IP_POOL)}:
            self._pool_controller.add(key)

    def _look_at(self, changed: Iterable[Leased]) -> None:
        for leased in changed:
            for name, pool_range in self._ranges_around(leased):
                holder = self._index.at(pool_range.network, leased.address)
                if not holder or self._entry_at(name, pool_range, leased.address) != self._entry_for(holder, name):
                    self._pool_controller.add((self._pools.namespace, name))
                self._reservation_controller.add(self._reservation_key(pool_range, leased))

    # Pools

    def _ranges_around(self, leased: Leased) -> Iterator[tuple[str, PoolRange]]:
        for name, pool_range in self._pools.ranges.items():
            if leased.is_in(pool_range.network, pool_range.cidr) and leased.address - pool_range.cidr.first in _OFFSETS:
                yield name, pool_range

    def _pool(self, key: Key) -> IPPool | None:
        return self._cluster.informer.of(kinds.IP_POOL).get(key)

    def _entry_at(self, name: str, pool_range: PoolRange, address: int) -> PoolEntry | None:
        pool = self._pool((self._pools.namespace, name))
        return pool.spec.allocations.get(str(address - pool_range.cidr.first)) if pool else None

    def _entry_for(self, leased: Leased, pool: str) -> PoolEntry:
        """A pod that has ended is handed nothing, since its successor may have the same name."""
        pod = self._cluster.pod(leased.pod) if leased.handed_over_in == pool else None
        if pod and pod.uid == leased.pod_uid and _may_get_sandbox(pod):
            return PoolEntry(LEASED, leased.podref, leased.interface)
        return PoolEntry(LEASED)

    async def _write_pool(self, key: Key) -> None:
        """Each write costs the API server the whole pool. So a rest follows it, in which the next leases gather."""

        async def attempt(is_retry: bool) -> bool:
            pool = await self._cluster.refresh(kinds.IP_POOL, key) if is_retry else self._pool(key)
            pool_range = self._pools.ranges.get(key[1]) if key[0] == self._pools.namespace else None
            changes = self._changes(key[1], pool_range, pool.spec.allocations if pool else {})
            if pool and changes:
                await self._cluster.update(kinds.IP_POOL, pool, _UNTRACKED | {"spec": {"allocations": changes}})
            elif pool_range and changes:
                spec = {"range": str(pool_range.cidr), "allocations": changes}
                await self._cluster.create(kinds.IP_POOL, _body(key, spec))
            return bool(changes)

        await self._clock.sleep(max(0, self._resting_until.pop(key, 0) - self._clock.monotonic()))
        started = self._clock.monotonic()
        if await retry_on_conflict(attempt, contended=f"IPPool {key[1]} keeps changing"):
            now = self._clock.monotonic()
            self._resting_until[key] = now + min(_REST_FACTOR * (now - started), _LONGEST_REST_SECONDS)

    async def _reconcile_pool(self, key: Key) -> None:
        async with self._locks.hold(key[1]):
            await self._write_pool(key)

    def _changes(self, name: str, pool_range: PoolRange | None, present: dict[str, PoolEntry]) -> Json:
        """Returns the merge patch that makes Moorline's entries in a pool what they should be."""
        wanted: dict[str, PoolEntry] = {}
        if pool_range:
            wanted = self._blocks(pool_range, present)
            for leased in self._index.inside(pool_range.network, pool_range.cidr):
                if (offset := leased.address - pool_range.cidr.first) in _OFFSETS:
                    wanted[str(offset)] = self._entry_for(leased, name)
        ours = {offset: entry for offset, entry in present.items() if is_ours(entry)}
        writable = (wanted.keys() - present.keys()) | ours.keys()
        return {offset: wanted.get(offset) for offset in writable if wanted.get(offset) != ours.get(offset)}

    def _blocks(self, pool_range: PoolRange, present: dict[str, PoolEntry]) -> dict[str, PoolEntry]:
        """Returns the entries for what other clusters hold. They stay as they are while ipam does not answer."""
        if self._grants.elsewhere is None:
            return {offset: entry for offset, entry in present.items() if entry.id == ELSEWHERE}
        blocked = self._grants.elsewhere.get(pool_range.network, AddressSet()) & pool_range.allowed
        addresses = (one for first, last in blocked.lowest(_MOST_BLOCKED).blocks() for one in range(first, last + 1))
        offsets = (address - pool_range.cidr.first for address in addresses)
        return dict.fromkeys((str(offset) for offset in offsets if offset in _OFFSETS), PoolEntry(ELSEWHERE))

    # OverlappingRangeIPReservations, which also keep an address from the pools that Moorline does not know yet

    def _reservation_key(self, pool_range: PoolRange, leased: Leased) -> Key:
        return self._pools.namespace, reservation_name(pool_range.network, leased.address)

    def _reservation(self, key: Key) -> OverlappingRangeIPReservation | None:
        return self._cluster.informer.of(kinds.IP_RESERVATION).get(key) if self._has_reservations else None

    async def _reconcile_reservation(self, key: Key) -> None:
        async def attempt(is_retry: bool) -> None:
            present = await self._cluster.refresh(kinds.IP_RESERVATION, key) if is_retry else self._reservation(key)
            spec = self._reservation_spec(key, present)
            if present is None and spec:
                await self._cluster.create(kinds.IP_RESERVATION, _body(key, spec))
            elif present and is_made_here(present) and not spec:
                await self._cluster.client.delete(kinds.IP_RESERVATION, present, unchanged=True)
                self._cluster.informer.drop(kinds.IP_RESERVATION, present)
            elif present and is_made_here(present) and spec and spec["podref"] != present.spec.podref:
                await self._cluster.update(kinds.IP_RESERVATION, present, {"spec": spec})

        if self._has_reservations:
            async with self._locks.hold(f"reservation {key[1]}"):
                await retry_on_conflict(attempt, contended=f"reservation {key[1]} keeps changing")

    def _reservation_spec(self, key: Key, present: OverlappingRangeIPReservation | None) -> Json | None:
        """Returns what the reservation should say, or None if Moorline has no use for it."""
        if key[0] != self._pools.namespace or not (reserved := reserved_by(key[1], self._pools.networks)):
            return None
        if present and self._pools.holds_for(*reserved, present.spec.podref):  # whereabouts relies on it
            return {"podref": present.spec.podref}
        leased = self._index.at(*reserved)
        if leased and any(self._ranges_around(leased)) and not self.is_lost(leased):
            return {"podref": leased.podref, "ifname": leased.interface}
        return None


def _may_get_sandbox(pod: Pod | None) -> bool:
    return pod is not None and not pod.finished and not pod.metadata.deletion_timestamp


def _body(key: Key, spec: Json) -> Json:
    return {"metadata": {"namespace": key[0], "name": key[1], "labels": _LABELS}, "spec": spec}

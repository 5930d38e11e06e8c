"""Writes the cluster's leases into whereabouts' IPPools, so that it gives none of their addresses to another pod.

Every write carries the pool's `resourceVersion`, as whereabouts' own do, and changes only Moorline's own entries.
"""

import contextlib
from collections.abc import AsyncIterator, Collection, Sequence

from moorline_agent.cluster import Cluster, claim_keys
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_agent.controllers.lease_edits import Waiting
from moorline_agent.whereabouts.entries import PoolEntries, live_uid
from moorline_agent.whereabouts.leased import Leased, kept_by, leased_by
from moorline_agent.whereabouts.pools import WhereaboutsPools, body_of
from moorline_agent.whereabouts.reservations import ReservationWriter
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.retry import retry_on_conflict
from moorline_common.runtime.tasks import run_until_first
from moorline_kube.client import CONFLICT, api_error
from moorline_model import kinds
from moorline_model.codec import Json
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.multus import IPPool
from moorline_model.k8s.pods import Pod
from moorline_model.multus.pools import address_at
from moorline_model.network.addresses import format_address
from moorline_model.network.allocations import AddressAllocation

_REST_FACTOR, _LONGEST_REST_SECONDS = 5, 0.5
_UNTRACKED: Json = {"metadata": {"managedFields": [{}]}}
"""Stops the API server from recording a manager for each entry, which would double the cost of every write."""


class PoolWriter:
    def __init__(self, cluster: Cluster, pools: WhereaboutsPools, grants: GrantSync, clock: Clock) -> None:
        self._cluster = cluster
        self._pools = pools
        self._clock = clock
        self._entries = PoolEntries(cluster, pools, grants)
        self._reservations = ReservationWriter(cluster, pools, self._entries, clock)
        self._resting_until: dict[Key, float] = {}
        self._locks: KeyedLock[str] = KeyedLock()
        self._controller = Controller("the leases in IPPool", self._reconcile, clock, workers=4)
        if kinds.IP_POOL not in cluster.optional:
            return
        cluster.informer.listen(kinds.CLAIM, self._on_claim)
        cluster.informer.listen(kinds.POD, self._on_pod)
        cluster.informer.listen(kinds.IP_POOL, self._on_pool)
        pools.on_ranges_change(self._on_ranges)
        grants.on_change(self._look_at_pools)

    async def run(self) -> None:
        await run_until_first(self._controller.run(), self._reservations.run())

    @contextlib.asynccontextmanager
    async def securing(self, claims: Sequence[ResourceClaim], waiting: Waiting) -> AsyncIterator[None]:
        """Tells whereabouts of leases that the block is to write. Raises Conflict if it has given an address away."""
        claims = claims if self._pools.ranges else ()
        for claim in claims:
            self._entries.refresh(self._entries.index.update((), leased_by(claim)))
        try:
            addresses = [one for claim in claims for one in leased_by(claim) if any(self._entries.ranges_around(one))]
            if addresses:
                async with waiting():
                    for leased in addresses:
                        await self._enter_in_pools(leased)
            for leased in addresses:
                await self._reservations.reserve(leased)
                if self.is_lost(leased):
                    address = format_address(leased.address)
                    raise api_error(CONFLICT, f"whereabouts has given {address} to another pod")
            yield
        finally:
            for claim in claims:
                self._on_claim(claim, None)

    def is_lost(self, leased: Leased) -> bool:
        """Returns whether whereabouts has the address down for another pod."""
        return self._reservations.is_lost(leased)

    async def _enter_in_pools(self, leased: Leased) -> None:
        for name, pool_range in list(self._entries.ranges_around(leased)):
            async with self._locks.hold(name):  # whoever had the lock may have written this lease too
                if not self._entries.is_written(name, pool_range, leased.address):
                    await self._write((self._pools.namespace, name))

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        self._look_at(self._entries.index.update(leased_by(old), leased_by(new)))

    def on_allocation(self, old: AddressAllocation | None, new: AddressAllocation | None) -> None:
        """Blocks an owner's addresses in the pools while it has no pod."""
        if kinds.IP_POOL in self._cluster.optional:
            self._look_at(self._entries.index.update(kept_by(old), kept_by(new)))

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if live_uid(old) != live_uid(new):
            keys = (key for pod in (old, new) if pod and pod.networks_claim for key in claim_keys(pod))
            self._look_at([leased for key in keys for leased in leased_by(self._cluster.claim(key))])

    def _on_pool(self, old: IPPool | None, new: IPPool | None) -> None:
        pool = new or old
        assert pool
        self._controller.add(pool.key)
        if old and (pool_range := self._pools.ranges.get(pool.name)):  # a reservation may wait for an entry to change
            for offset in old.spec.allocations.keys() ^ (new.spec.allocations.keys() if new else set()):
                if (address := address_at(pool_range.cidr, offset)) is not None:
                    self._reservations.look_at(pool_range.network, address)

    def _on_ranges(self) -> None:
        self._entries.forget_leases()
        self._look_at_pools()
        self._reservations.look_at_all()

    def _look_at_pools(self) -> None:
        self._entries.forget_blocks()
        self._reservations.move_fences()
        wanted = ((self._pools.namespace, name) for name in self._pools.ranges)
        for key in {*wanted, *self._cluster.informer.of(kinds.IP_POOL)}:
            self._controller.add(key)

    def _look_at(self, changed: Collection[Leased]) -> None:
        self._entries.refresh(changed)
        for leased in changed:
            for name, pool_range in self._entries.ranges_around(leased):
                if not self._entries.is_written(name, pool_range, leased.address):
                    self._controller.add((self._pools.namespace, name))
                self._reservations.look_at(pool_range.network, leased.address)

    async def _reconcile(self, key: Key) -> None:
        async with self._locks.hold(key[1]):
            await self._write(key)

    async def _write(self, key: Key) -> None:
        """Each write costs the API server the whole pool. So a rest follows it, in which the next leases gather."""

        async def attempt(is_retry: bool) -> bool:
            cached = self._cluster.informer.of(kinds.IP_POOL)
            pool = await self._cluster.refresh(kinds.IP_POOL, key) if is_retry else cached.get(key)
            pool_range = self._pools.ranges.get(key[1]) if key[0] == self._pools.namespace else None
            changes = self._entries.changes(key[1], pool_range, pool.spec.allocations if pool else {})
            if pool and changes:
                await self._cluster.update(kinds.IP_POOL, pool, _UNTRACKED | {"spec": {"allocations": changes}})
            elif pool_range and changes:
                spec = {"range": str(pool_range.cidr), "allocations": changes}
                await self._cluster.create(kinds.IP_POOL, body_of(key, spec))
            return bool(changes)

        await self._clock.sleep(max(0, self._resting_until.pop(key, 0) - self._clock.monotonic()))
        started = self._clock.monotonic()
        if await retry_on_conflict(attempt, contended=f"IPPool {key[1]} keeps changing"):
            now = self._clock.monotonic()
            self._resting_until[key] = now + min(_REST_FACTOR * (now - started), _LONGEST_REST_SECONDS)

"""Writes an OverlappingRangeIPReservation for each lease, which keeps its address from pools that do not exist yet.

Further ones fence off the addresses of other clusters for which a pool has no room.

whereabouts removes a pod's entry and reservation with its sandbox. A finalizer holds the reservation of a kept address
until the agent has put the entry back, so no other pod gets the address in between, even while no agent runs.
"""

from moorline_agent.cluster import Cluster
from moorline_agent.whereabouts.entries import PoolEntries
from moorline_agent.whereabouts.leased import Leased
from moorline_agent.whereabouts.pools import ELSEWHERE, WhereaboutsPools, body_of, is_made_here
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.retry import retry_on_conflict
from moorline_model import kinds, names
from moorline_model.codec import Json
from moorline_model.k8s.meta import Key
from moorline_model.k8s.multus import OverlappingRangeIPReservation
from moorline_model.multus.pools import reservation_name, reserved_by


class ReservationWriter:
    """It does nothing in a cluster that lacks the CRD."""

    def __init__(self, cluster: Cluster, pools: WhereaboutsPools, entries: PoolEntries, clock: Clock) -> None:
        self._cluster = cluster
        self._pools = pools
        self._entries = entries
        self._fences: set[tuple[str, int]] | None = None
        self._locks: KeyedLock[str] = KeyedLock()
        self._controller = Controller("the reservation", self._reconcile, clock, workers=4)
        self._is_served = kinds.IP_RESERVATION in cluster.optional
        if self._is_served:
            cluster.informer.listen(kinds.IP_RESERVATION, self._on_reservation)

    async def run(self) -> None:
        await self._controller.run()

    def look_at(self, network: str, address: int) -> None:
        self._controller.add(self._key(network, address))

    def look_at_all(self) -> None:
        for pool_range in self._pools.ranges.values():
            for leased in self._entries.index.inside(pool_range.network, pool_range.cidr):
                self.look_at(pool_range.network, leased.address)
        for network, address in self._fences or ():
            self.look_at(network, address)
        for key in self._cluster.informer.of(kinds.IP_RESERVATION) if self._is_served else ():
            self._controller.add(key)

    def move_fences(self) -> None:
        before, self._fences = self._fences, self._entries.fences()
        if self._fences != before:
            self.look_at_all()

    async def reserve(self, leased: Leased) -> None:
        for key in self._keys_of(leased):
            await self._reconcile(key)

    def is_lost(self, leased: Leased) -> bool:
        """Returns whether whereabouts has the address down for another pod, in a pool or in a reservation."""
        reservations = filter(None, map(self._reservation, self._keys_of(leased)))
        is_reserved = any(not is_made_here(one) and one.spec.podref != leased.podref for one in reservations)
        return is_reserved or self._entries.is_given_away(leased)

    def _on_reservation(
        self, old: OverlappingRangeIPReservation | None, new: OverlappingRangeIPReservation | None
    ) -> None:
        if reservation := new or old:
            self._controller.add(reservation.key)

    def _key(self, network: str, address: int) -> Key:
        return self._pools.namespace, reservation_name(network, address)

    def _keys_of(self, leased: Leased) -> list[Key]:
        return [self._key(pool_range.network, leased.address) for _, pool_range in self._entries.ranges_around(leased)]

    def _reservation(self, key: Key) -> OverlappingRangeIPReservation | None:
        return self._cluster.informer.of(kinds.IP_RESERVATION).get(key) if self._is_served else None

    async def _reconcile(self, key: Key) -> None:
        async def attempt(is_retry: bool) -> None:
            present = await self._cluster.refresh(kinds.IP_RESERVATION, key) if is_retry else self._reservation(key)
            if present and present.metadata.deletion_timestamp:
                await self._let_go(present)
            else:
                await self._write(key, present)

        if self._is_served:
            async with self._locks.hold(key[1]):
                await retry_on_conflict(attempt, contended=f"reservation {key[1]} keeps changing")

    async def _write(self, key: Key, present: OverlappingRangeIPReservation | None) -> None:
        """Changes a reservation of whereabouts' own only to take it over for a kept address."""
        spec = self._spec(key, present)
        is_kept = self._kept_at(key) is not None
        body = body_of(key, spec or {})
        body["metadata"]["finalizers"] = _finalizers(present, is_held=is_kept)
        if present is None:
            if spec:
                await self._cluster.create(kinds.IP_RESERVATION, body)
            return
        if not (is_kept or is_made_here(present)):
            return
        has_other_pod = spec and spec["podref"] != present.spec.podref
        if has_other_pod or is_kept != (names.LEASE_FINALIZER in present.metadata.finalizers):
            present = await self._cluster.update(kinds.IP_RESERVATION, present, body)
        if not spec:
            await self._cluster.client.delete(kinds.IP_RESERVATION, present, unchanged=True)
            self._cluster.informer.drop(kinds.IP_RESERVATION, present)

    async def _let_go(self, deleted: OverlappingRangeIPReservation) -> None:
        """Lets a deletion finish once the pools have the address again. The reservation is then made anew."""
        if names.LEASE_FINALIZER not in deleted.metadata.finalizers:
            return
        if leased := self._kept_at(deleted.key):
            for name, pool_range in list(self._entries.ranges_around(leased)):
                pool = await self._cluster.refresh(kinds.IP_POOL, (self._pools.namespace, name))
                if pool and str(leased.address - pool_range.cidr.first) not in pool.spec.allocations:
                    return
        patch = {"metadata": {"finalizers": _finalizers(deleted, is_held=False)}}
        await self._cluster.update(kinds.IP_RESERVATION, deleted, patch)

    def _kept_at(self, key: Key) -> Leased | None:
        """Returns the lease or allocation that the reservation is for, if an owner keeps that address."""
        reserved = reserved_by(key[1], self._pools.networks)
        leased = self._entries.index.at(*reserved) if reserved else None
        is_kept = leased and leased.is_kept and key in self._keys_of(leased) and not self.is_lost(leased)
        return leased if is_kept else None

    def _spec(self, key: Key, present: OverlappingRangeIPReservation | None) -> Json | None:
        """Returns what the reservation should say, or None if Moorline has no use for it."""
        if key[0] != self._pools.namespace or not (reserved := reserved_by(key[1], self._pools.networks)):
            return None
        if present and self._pools.holds_for(*reserved, present.spec.podref):  # whereabouts relies on it
            return {"podref": present.spec.podref}
        leased = self._entries.index.at(*reserved)
        if leased and self._keys_of(leased) and not self.is_lost(leased):
            return {"podref": leased.podref, "ifname": leased.interface}
        was_fence = present is not None and present.spec.podref == ELSEWHERE
        is_fence = was_fence if self._fences is None else reserved in self._fences
        return {"podref": ELSEWHERE} if is_fence else None


def _finalizers(reservation: OverlappingRangeIPReservation | None, *, is_held: bool) -> list[str]:
    present = reservation.metadata.finalizers if reservation else ()
    others = [finalizer for finalizer in present if finalizer != names.LEASE_FINALIZER]
    return [*others, names.LEASE_FINALIZER] if is_held else others

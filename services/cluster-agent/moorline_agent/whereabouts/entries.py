"""Works out the entries that Moorline wants in whereabouts' IPPools.

An entry with a pod's `podref` and `ifname` is one that whereabouts hands to that pod. An entry without only blocks its
address, and whereabouts' reconciler leaves it alone.
"""

from collections.abc import Iterable, Iterator

from moorline_agent.cluster import Cluster
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_agent.whereabouts.leased import Leased, LeasedIndex
from moorline_agent.whereabouts.pools import ELSEWHERE, LEASED, PoolRange, WhereaboutsPools, is_ours
from moorline_model import kinds
from moorline_model.codec import Json
from moorline_model.k8s.multus import PoolEntry
from moorline_model.k8s.pods import Pod
from moorline_model.network.addresses import AddressSet, union

_MOST_BLOCKED = 16_384
"""Of other clusters' addresses, in one pool. That is 1 MB of the 1.5 MB that etcd allows an object.

whereabouts gives the lowest free address, so the lowest are blocked.
"""
_FENCE_LENGTH = 128
"""whereabouts fails an ADD once it has met 100 addresses that have a reservation."""
_OFFSETS = range(2**63)
"""Those that whereabouts can read."""


class PoolEntries:
    """The wanted entries are kept between writes, since working out a large pool would hold up the webhooks."""

    def __init__(self, cluster: Cluster, pools: WhereaboutsPools, grants: GrantSync) -> None:
        self.index = LeasedIndex()
        self._cluster = cluster
        self._pools = pools
        self._grants = grants
        self._leased: dict[str, dict[str, PoolEntry]] = {}
        self._blocked: dict[str, dict[str, PoolEntry]] = {}

    def forget_leases(self) -> None:
        self._leased.clear()

    def forget_blocks(self) -> None:
        self._blocked.clear()

    def refresh(self, changed: Iterable[Leased]) -> None:
        """Works out these addresses again. Call it when their leases or their pods have changed."""
        for leased in changed:
            for name, pool_range in self.ranges_around(leased):
                entries = self._leased.get(name, {})
                offset = str(leased.address - pool_range.cidr.first)
                if holder := self.index.at(pool_range.network, leased.address):
                    entries[offset] = self._entry_for(holder, name)
                else:
                    entries.pop(offset, None)

    def ranges_around(self, leased: Leased) -> Iterator[tuple[str, PoolRange]]:
        for name, pool_range in self._pools.ranges.items():
            if leased.is_in(pool_range.network, pool_range.cidr) and leased.address - pool_range.cidr.first in _OFFSETS:
                yield name, pool_range

    def is_written(self, name: str, pool_range: PoolRange, address: int) -> bool:
        """Returns whether the address is leased, and the pool has the right entry for that."""
        holder = self.index.at(pool_range.network, address)
        return holder is not None and self._entry_at(name, pool_range, address) == self._entry_for(holder, name)

    def is_given_away(self, leased: Leased) -> bool:
        """Returns whether a pool has the address down for another pod."""
        entries = (self._entry_at(name, pool_range, leased.address) for name, pool_range in self.ranges_around(leased))
        return any(entry and not is_ours(entry) and entry.podref != leased.podref for entry in entries)

    def changes(self, name: str, pool_range: PoolRange | None, present: dict[str, PoolEntry]) -> Json:
        """Returns the merge patch that makes Moorline's entries in a pool what they should be."""
        wanted = self._blocks(name, pool_range, present) | self._leases(name, pool_range) if pool_range else {}
        differing = {offset for offset, _ in wanted.items() ^ present.items()}
        return {offset: wanted.get(offset) for offset in differing if offset not in present or is_ours(present[offset])}

    def fences(self) -> set[tuple[str, int]] | None:
        """Returns the addresses to reserve, each with its network, or None while ipam does not answer.

        They are the first of other clusters that each definition would meet past those that its pool has room to
        block. whereabouts gives up on them, and so never reaches the rest.
        """
        if self._grants.elsewhere is None:
            return None
        fences: set[tuple[str, int]] = set()
        for pool_range in self._pools.ranges.values():
            held = _held_in(pool_range, self._grants.elsewhere)
            unblocked = held - held.lowest(_MOST_BLOCKED)
            fence = union((unblocked & window).lowest(_FENCE_LENGTH) for window in pool_range.windows)
            fences.update((pool_range.network, address) for address in _each(fence))
        return fences

    def _entry_at(self, name: str, pool_range: PoolRange, address: int) -> PoolEntry | None:
        pool = self._cluster.informer.of(kinds.IP_POOL).get((self._pools.namespace, name))
        return pool.spec.allocations.get(str(address - pool_range.cidr.first)) if pool else None

    def _entry_for(self, leased: Leased, pool: str) -> PoolEntry:
        """A pod that has ended is handed nothing, since its successor may have the same name."""
        if leased.handed_over_in == pool and live_uid(self._cluster.pod(leased.pod)) == leased.pod_uid:
            return PoolEntry(LEASED, leased.podref, leased.interface)
        return PoolEntry(LEASED)

    def _leases(self, name: str, pool_range: PoolRange) -> dict[str, PoolEntry]:
        if name not in self._leased:
            self._leased[name] = {}
            self.refresh(self.index.inside(pool_range.network, pool_range.cidr))
        return self._leased[name]

    def _blocks(self, name: str, pool_range: PoolRange, present: dict[str, PoolEntry]) -> dict[str, PoolEntry]:
        """Returns the entries for what other clusters hold. They stay as they are while ipam does not answer."""
        if self._grants.elsewhere is None:
            return {offset: entry for offset, entry in present.items() if entry.id == ELSEWHERE}
        if name not in self._blocked:
            blocked = _held_in(pool_range, self._grants.elsewhere).lowest(_MOST_BLOCKED)
            offsets = (address - pool_range.cidr.first for address in _each(blocked))
            self._blocked[name] = dict.fromkeys((str(one) for one in offsets if one in _OFFSETS), PoolEntry(ELSEWHERE))
        return self._blocked[name]


def _held_in(pool_range: PoolRange, by_network: dict[str, AddressSet]) -> AddressSet:
    return by_network.get(pool_range.network, AddressSet()) & union(pool_range.windows)


def _each(addresses: AddressSet) -> Iterator[int]:
    return (address for first, last in addresses.blocks() for address in range(first, last + 1))


def live_uid(pod: Pod | None) -> str | None:
    """Returns the pod's UID if it may yet get a sandbox."""
    return pod.uid if pod and not pod.finished and not pod.metadata.deletion_timestamp else None

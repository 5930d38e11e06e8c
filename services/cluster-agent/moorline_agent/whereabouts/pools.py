"""Follows whereabouts' IPPools and reservations, and counts the addresses in them as taken."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from moorline_agent.cluster import Cluster
from moorline_model import kinds, names
from moorline_model.codec import Json
from moorline_model.k8s.meta import Key, Object, check_name
from moorline_model.k8s.multus import IPPool, NetworkAttachmentDefinition, OverlappingRangeIPReservation, PoolEntry
from moorline_model.k8s.pods import Pod
from moorline_model.multus.interfaces import interface_for
from moorline_model.multus.pools import address_at, network_of_pool, pool_name, prefix_of_pool, reserved_by
from moorline_model.network.addresses import AddressSet, Cidr, parse_cidr
from moorline_model.network.segments import ANY_SEGMENT
from moorline_scheduling.events import ClusterEvent

LEASED, ELSEWHERE = names.POOL_ENTRY, f"{names.POOL_ENTRY}-elsewhere"
"""The `id` of an entry for a lease of this cluster, and for an address of another cluster.

The latter is also the `podref` of a reservation for such an address.
"""
_DEFAULT_NAMESPACE = "kube-system"


class PoolRange(NamedTuple):
    """What one IPPool is for, whether or not it exists yet."""

    network: str
    cidr: Cidr
    windows: tuple[AddressSet, ...] = ()
    """For each definition, the addresses that it lets whereabouts give from the pool."""


class _Hold(NamedTuple):
    network: str
    address: int
    podref: str


def is_ours(entry: PoolEntry) -> bool:
    """whereabouts puts the sandbox's id into an entry that it hands over. From then on, that entry is its own."""
    return entry.id in (LEASED, ELSEWHERE)


def is_made_here(value: Object) -> bool:
    return names.PUBLISHER_LABEL in value.metadata.labels


def body_of(key: Key, spec: Json) -> Json:
    """Returns a new pool or reservation, marked as made here."""
    return {"metadata": {"namespace": key[0], "name": key[1], "labels": {names.PUBLISHER_LABEL: "agent"}}, "spec": spec}


class WhereaboutsPools:
    def __init__(self, cluster: Cluster) -> None:
        self.namespace = cluster.config.whereabouts_namespace or _DEFAULT_NAMESPACE
        self.ranges: dict[str, PoolRange] = {}
        """By name, the pools of that namespace, and those that a definition would have whereabouts make."""
        self.networks = {""}
        self._cluster = cluster
        self._defined: dict[Key, list[PoolRange]] = {}
        self._existing: dict[Key, PoolRange] = {}
        self._holds: dict[tuple[type[Object], Key], set[_Hold]] = {}
        self._counts = cluster.state.allocations.whereabouts_holds
        self._listeners: list[Callable[[], None]] = []
        self._daemons: set[Key] = set()
        self._is_loaded = False
        for kind, listener in (
            (kinds.DEFINITION, self._on_definition),
            (kinds.IP_POOL, self._on_pool),
            (kinds.IP_RESERVATION, self._on_reservation),
        ):
            if kind in cluster.optional:
                cluster.informer.listen(kind, listener)
        cluster.informer.listen(kinds.POD, self._on_pod)
        self._is_loaded = True
        self._survey()

    def on_ranges_change(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def holds_for(self, network: str, address: int, podref: str) -> int:
        """Returns how often the address is counted because whereabouts has given it to this pod."""
        return self._counts[_Hold(network, address, podref)]

    def sole_holds(self) -> Iterator[_Hold]:
        """Yields the addresses that are taken only because whereabouts has them down for a pod."""
        for (network, address, podref), count in self._counts.items():
            if self._cluster.state.address_cache.space(network).segments.uses(address) == count:
                yield _Hold(network, address, podref)

    def _on_definition(self, old: NetworkAttachmentDefinition | None, new: NetworkAttachmentDefinition | None) -> None:
        before = self._defined.pop(old.key, None) if old else None
        interface = interface_for(new) if new else None
        after = None
        if new and interface and (ipam := interface.ipam) and ipam.ranges:
            after = self._defined[new.key] = [
                PoolRange(ipam.network, cidr, (allowed,)) for cidr, allowed in ipam.ranges
            ]
        if before != after:
            self._survey()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new and not old and _is_daemon(new):
            self._daemons.add(new.key)
            if new.namespace != self.namespace:
                self._survey()
        elif old and not new:
            self._daemons.discard(old.key)

    def _on_pool(self, old: IPPool | None, new: IPPool | None) -> None:
        if old and new and old.spec.range == new.spec.range and new.namespace == self.namespace:
            self._count_pool(new)
            return
        if old:
            self._set_holds(old, set())
        self._survey()

    def _on_reservation(
        self, old: OverlappingRangeIPReservation | None, new: OverlappingRangeIPReservation | None
    ) -> None:
        reserved = reserved_by(new.name, self.networks) if new and not is_made_here(new) else None
        if subject := new or old:
            self._set_holds(subject, {_Hold(*reserved, subject.spec.podref)} if reserved else set())

    def _survey(self) -> None:
        """Works out anew which pools there are, and which network each is in."""
        if not self._is_loaded or kinds.IP_POOL not in self._cluster.optional:
            return
        defined = [one for ranges in self._defined.values() for one in ranges]
        pools = self._cluster.informer.of(kinds.IP_POOL)
        self._existing = {key: found for key, pool in pools.items() if (found := _range_of(pool, defined))}
        for pool in pools.values():
            self._count_pool(pool)
        self.namespace = self._cluster.config.whereabouts_namespace or self._namespace_in_use()
        self.ranges = {name: one for (namespace, name), one in self._existing.items() if namespace == self.namespace}
        for one in defined:
            with contextlib.suppress(ValueError):  # whereabouts could not make such a pool either
                name = check_name(pool_name(one.network, one.cidr))
                known = self.ranges.get(name)
                self.ranges[name] = one._replace(windows=one.windows + (known.windows if known else ()))
        networks = {"", *(one.network for one in (*defined, *self._existing.values()))}
        if networks != self.networks and kinds.IP_RESERVATION in self._cluster.optional:
            self.networks = networks
            for reservation in self._cluster.informer.of(kinds.IP_RESERVATION).values():
                self._on_reservation(None, reservation)
        for listener in self._listeners:
            listener()

    def _namespace_in_use(self) -> str:
        """Returns the namespace with the most pools that whereabouts has made or written to, or else its daemons'."""
        pools = self._cluster.informer.of(kinds.IP_POOL).values()
        used = (
            pool for pool in pools if not is_made_here(pool) or not all(map(is_ours, pool.spec.allocations.values()))
        )
        counts = Counter(pool.namespace for pool in used) or Counter(namespace for namespace, _ in self._daemons)
        return max(sorted(counts), key=lambda name: (counts[name], name == self.namespace), default=self.namespace)

    def _count_pool(self, pool: IPPool) -> None:
        found = self._existing.get(pool.key)
        self._set_holds(pool, set(_holds_in(pool, found)) if found else set())

    def _set_holds(self, subject: Object, holds: set[_Hold]) -> None:
        key = type(subject), subject.key
        before = self._holds.pop(key, set())
        if holds:
            self._holds[key] = holds
        state = self._cluster.state
        for changed, sign in ((holds - before, +1), (before - holds, -1)):
            for hold in changed:
                state.address_cache.hold(hold.network, hold.address, ANY_SEGMENT, sign)
                self._counts[hold] += sign
                if not self._counts[hold]:
                    del self._counts[hold]
        if before - holds:
            state.changes.emit(ClusterEvent.ADDRESSES_CHANGED)


def _is_daemon(pod: Pod) -> bool:
    """Returns whether the pod is of whereabouts' DaemonSet, which keeps its pools in its own namespace."""
    owners = pod.metadata.owner_references
    return pod.spec.host_network and any(one.kind == "DaemonSet" and "whereabouts" in one.name for one in owners)


def _range_of(pool: IPPool, defined: list[PoolRange]) -> PoolRange | None:
    try:
        cidr = parse_cidr(pool.spec.range)
    except ValueError:
        return None
    around = {one.network for one in defined if one.cidr.overlaps(cidr)}
    return PoolRange(network_of_pool(prefix_of_pool(pool.name, pool.spec.range), around), cidr)


def _holds_in(pool: IPPool, found: PoolRange) -> Iterator[_Hold]:
    for offset, entry in pool.spec.allocations.items():
        if not is_ours(entry) and (address := address_at(found.cidr, offset)) is not None:
            yield _Hold(found.network, address, entry.podref)

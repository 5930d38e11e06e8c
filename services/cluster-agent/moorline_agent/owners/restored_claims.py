"""Keeps ranges from handing out the addresses of an IPAMClaim that was restored from a backup, until its pod comes."""

import contextlib
from collections.abc import Iterator

from moorline_agent.cluster import Cluster
from moorline_agent.owners.allocations import Allocations
from moorline_model import kinds
from moorline_model.k8s.meta import Key
from moorline_model.k8s.multus import IPAMClaim
from moorline_model.multus.interfaces import interface_for, network_name_of
from moorline_model.network.allocations import AddressAllocation
from moorline_model.network.leases import LeasedAddress, Owner
from moorline_model.network.mentions import Mention
from moorline_model.network.whereabouts import MAX_ADDRESSES
from moorline_scheduling.events import ClusterEvent


class RestoredClaims:
    """Such an address is treated like one that a config asks for by number. Other plugins' claims are left out."""

    def __init__(self, cluster: Cluster, allocations: Allocations) -> None:
        self._cluster = cluster
        self._mentions: dict[Key, set[Mention]] = {}
        """For each claim that shows addresses and has no allocation."""
        if cluster.has(kinds.IPAM_CLAIM) and cluster.has(kinds.DEFINITION):
            allocations.on_change(self._on_allocation)
            cluster.informer.listen(kinds.IPAM_CLAIM, lambda old, new: self._update((new or old).key))
            cluster.informer.listen(kinds.DEFINITION, lambda _old, _new: self._update_all(), existing=False)

    def _on_allocation(self, _old: AddressAllocation | None, new: AddressAllocation | None) -> None:
        if new and new.owner.kind == kinds.IPAM_CLAIM.name:
            self._update((new.namespace, new.owner.name))

    def _update_all(self) -> None:
        for key in list(self._mentions):
            self._update(key)

    def _update(self, key: Key) -> None:
        state = self._cluster.state
        claim = self._cluster.informer.of(kinds.IPAM_CLAIM).get(key)
        before = self._mentions.pop(key, set())
        after: set[Mention] = set()
        is_allocated = claim and (key[0], Owner("IPAMClaim", key[1], claim.uid)) in state.allocations.by_owner
        if claim and claim.status.ips and not is_allocated:
            with contextlib.suppress(ValueError):  # its pod is told of an address that cannot be read
                after.update(self._mentions_of(claim))
            self._mentions[key] = after
        state.mentions.count(after - before, +1)
        state.mentions.count(before - after, -1)
        if before - after:
            state.changes.emit(ClusterEvent.ADDRESSES_CHANGED)

    def _mentions_of(self, claim: IPAMClaim) -> Iterator[Mention]:
        addresses = [LeasedAddress(text).number for text in claim.status.ips[:MAX_ADDRESSES]]
        for definition in self._cluster.informer.of(kinds.DEFINITION).values():
            interface = interface_for(definition) if network_name_of(definition) == claim.spec.network else None
            if interface and (ipam := interface.ipam):
                for address in addresses:
                    if any(address in entry.allowed for entry in ipam.ranges):
                        yield Mention("address", address, claim.namespace, network=ipam.network)

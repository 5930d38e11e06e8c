"""Who holds what a pod needs on whichever node, and who may not be made to give that up.

A fixed address, a fixed MAC or a named VLAN is taken only from a pod of the same namespace, since its traffic goes
with it.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from moorline_model.k8s.claims import MAX_RESULTS, ResourceClaim
from moorline_model.network.cni import Interface
from moorline_model.network.holdings import fixed_uses_of
from moorline_model.network.leases import Attachment, lease_of
from moorline_model.network.mentions import vlans_selected
from moorline_model.network.segments import FixedUse
from moorline_scheduling.cache.pods import PodInfo
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.cel.selectors import selects
from moorline_scheduling.dra.demand import ClaimDemand
from moorline_scheduling.dra.subrequest import SubRequest


class Holders:
    def __init__(self, state: ClusterState, namespace: str, demand: ClaimDemand) -> None:
        self._state = state
        self._namespace = namespace
        self._fixed = demand.fixed
        self._fixed_addresses = {
            (need.network, source.window.first_block[0])
            for need in demand.needs
            for source in need.sources
            if need.fixed and source.window
        }
        self._address_count = len(demand.needs)
        self._scarce = [
            (need.network, source.window)
            for need in demand.needs
            for source in need.sources
            if not need.fixed and (source.window & source.free_in(need.space)).size < len(demand.needs)
        ]
        subrequests = list(itertools.chain.from_iterable(demand.requests))
        self._vlans = [(vlan, sub.interface) for sub in subrequests if sub.interface for vlan in _named_vlans(sub)]
        self._shared_devices = _devices_on_many_nodes(state, [sub for sub in subrequests if not sub.interface])

    @property
    def may_be_elsewhere(self) -> bool:
        """Returns whether the pod needs anything that a pod on another node could hold."""
        return bool(self._fixed or self._scarce or self._shared_devices)

    def elsewhere(self, cheapest_first: Iterable[PodInfo]) -> Iterator[PodInfo]:
        """Yields enough of the pods to free each fixed value, scarce address and device that many nodes reach."""
        found: Counter[object] = Counter()
        for pod in cheapest_first:
            self._state.budget.check()
            if self._holds_fixed(pod):
                yield pod
            elif kinds := [kind for kind, enough in self._scarce_kinds(pod) if found[kind] < enough]:
                found.update(set(kinds))
                yield pod

    def is_protected(self, pod: PodInfo, node: str) -> bool:
        """Returns whether placing the pod on this node would take another namespace's fixed value or named VLAN."""
        if pod.namespace == self._namespace or not (self._fixed or self._vlans):
            return False
        if self._holds_fixed(pod):
            return True
        attachments = _attachments(self._state.claims_held_by(pod.uid)) if pod.node == node else ()
        return any(_keeps_vlan(held, vlan, wanted) for held in attachments for vlan, wanted in self._vlans)

    def _holds_fixed(self, pod: PodInfo) -> bool:
        if not self._fixed:
            return False
        claims = self._state.claims_held_by(pod.uid)
        held: list[FixedUse] = list(fixed_uses_of(claims))
        if attached := self._state.multus_pods.by_uid.get(pod.uid):
            held += (use for interface in attached.interfaces for use in interface.fixed_uses(interface.segment))
        from_pools = (
            (attachment.network, leased.number)
            for attachment in _attachments(claims)
            for leased in attachment.addresses
            if leased.subnet
        )
        is_fixed_there = any(use.clashes(other) for use in self._fixed for other in held)
        return is_fixed_there or not self._fixed_addresses.isdisjoint(from_pools)

    def _scarce_kinds(self, pod: PodInfo) -> Iterator[tuple[object, int]]:
        """Yields each kind of scarce thing that the pod holds, with how many of its holders are enough."""
        claims = self._state.claims_held_by(pod.uid)
        for attachment in _attachments(claims):
            for index, (network, window) in enumerate(self._scarce):
                if network == attachment.network and any(leased.number in window for leased in attachment.addresses):
                    yield index, self._address_count
        for claim in claims:
            for result in claim.status.allocation.devices.results if claim.status.allocation else ():
                if (result.driver, result.pool, result.device) in self._shared_devices:
                    yield (result.driver, result.pool), MAX_RESULTS


def _attachments(claims: Iterable[ResourceClaim]) -> Iterator[Attachment]:
    return (attachment for lease in filter(None, map(lease_of, claims)) for attachment in lease.attachments)


def _named_vlans(subrequest: SubRequest) -> set[int]:
    interface = subrequest.interface
    assert interface
    if interface.picks_vlan:
        return vlans_selected((*subrequest.device_class.spec.selectors, *subrequest.spec.selectors))
    return {interface.segment.vlan} if interface.segment.vlan else set()


def _keeps_vlan(held: Attachment, vlan: int, wanted: Interface) -> bool:
    """Interfaces of one link mode share a VLAN, and so do those on bridges. Any other has it for itself."""
    is_shared = (held.link_mode and held.link_mode == wanted.link_mode) or "bridge" in (held.plugin, wanted.plugin)
    return held.vlan_in_use == vlan and not is_shared


def _devices_on_many_nodes(state: ClusterState, subrequests: list[SubRequest]) -> set[tuple[str, str, str]]:
    pools = (pool for pool in state.inventory.pools.values() if "" in pool.places) if subrequests else ()
    return {
        published.id
        for pool in pools
        for published in pool.published_devices
        if not published.node and any(selects(sub.selectors, published.description) is True for sub in subrequests)
    }

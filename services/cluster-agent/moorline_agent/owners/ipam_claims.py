"""Fills in the status of the IPAMClaims that Moorline has allocated addresses for. It touches no other."""

from moorline_agent.cluster import Cluster
from moorline_agent.owners.allocations import Allocations
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller
from moorline_model import kinds
from moorline_model.codec import plain
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Condition, Key
from moorline_model.k8s.multus import IpamClaimStatus
from moorline_model.network.allocations import AddressAllocation, owners_in
from moorline_model.network.leases import Owner

_ALLOCATED = "IPsAllocated"


class IpamClaimStatusWriter:
    def __init__(self, cluster: Cluster, allocations: Allocations, clock: Clock) -> None:
        self._cluster = cluster
        self._clock = clock
        self._emptied: set[Key] = set()
        """The claims that have lost their addresses, and may still show them."""
        self._controller = Controller("IPAMClaim", self._reconcile, clock, workers=4)
        if cluster.has(kinds.IPAM_CLAIM):
            allocations.on_change(self._on_allocation)
            cluster.informer.listen(kinds.CLAIM, self._on_claim)
            cluster.informer.listen(kinds.IPAM_CLAIM, lambda old, new: self._controller.add((new or old).key))

    async def run(self) -> None:
        await self._controller.run()

    def _on_allocation(self, old: AddressAllocation | None, new: AddressAllocation | None) -> None:
        allocation = new or old
        assert allocation
        if allocation.owner.kind == kinds.IPAM_CLAIM.name:
            if old and old.addresses and not (new and new.addresses) and self._exists(old):
                self._emptied.add((old.namespace, old.owner.name))
            self._controller.add((allocation.namespace, allocation.owner.name))

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        for namespace, owner in owners_in(old) ^ owners_in(new):
            if owner.kind == kinds.IPAM_CLAIM.name:
                self._controller.add((namespace, owner.name))

    def _exists(self, allocation: AddressAllocation) -> bool:
        claim = self._cluster.informer.of(kinds.IPAM_CLAIM).get((allocation.namespace, allocation.owner.name))
        return claim is not None and claim.uid == allocation.owner.uid

    async def _reconcile(self, key: Key) -> None:
        claim = self._cluster.informer.of(kinds.IPAM_CLAIM).get(key)
        cache = self._cluster.state.allocations
        allocation = cache.by_owner.get((key[0], Owner("IPAMClaim", key[1], claim.uid))) if claim else None
        if claim and allocation and allocation.addresses:
            ips = tuple(leased.address for held in allocation.interfaces for leased in held.attachment.addresses)
            pod = {"name": allocation.pod} if cache.attached(allocation.key) else None
            status = IpamClaimStatus(ips, pod, self._conditions(claim.status))
            if status != claim.status:
                patch = {"status": {"ips": ips, "ownerPod": pod, "conditions": plain(status.conditions)}}
                await self._cluster.update(kinds.IPAM_CLAIM, claim, patch, status=True)
        elif claim and key in self._emptied:
            patch = {"status": {"ips": (), "ownerPod": None, "conditions": None}}
            await self._cluster.update(kinds.IPAM_CLAIM, claim, patch, status=True)
        self._emptied.discard(key)

    def _conditions(self, status: IpamClaimStatus) -> tuple[Condition, ...]:
        if any((one.type, one.status) == (_ALLOCATED, "True") for one in status.conditions):
            return status.conditions
        message = "Moorline has allocated the addresses."
        allocated = Condition(_ALLOCATED, "True", "SuccessfulAllocation", message, self._clock.timestamp())
        return (*(one for one in status.conditions if one.type != _ALLOCATED), allocated)

"""Keeps each owner's allocation for as long as the owner exists, in the ConfigMaps `moorline-addresses-kept-N`.

An allocation is made from the leases of the owner's pod. It is stored before any of those is released, so one of the
two always holds the addresses, and binding a pod takes no further write.
"""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from moorline_agent.cluster import Cluster, holds
from moorline_agent.records.pages import PagedRecord
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller
from moorline_common.runtime.logs import DecisionLog
from moorline_model import kinds, names
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod
from moorline_model.k8s.stateful_sets import StatefulSet
from moorline_model.kinds import Kind
from moorline_model.network.addresses import describe
from moorline_model.network.allocations import AddressAllocation, OwnerKey, allocation_from, id_of, owners_in
from moorline_model.network.leases import lease_of
from moorline_scheduling.dra.demand import demand_of
from moorline_scheduling.dra.inheritance import still_wanted
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.resolved_pod import ResolvedPod

Listener = Callable[[AddressAllocation | None, AddressAllocation | None], None]
_KINDS: dict[str, Kind[Any]] = {
    kind.name: kind for kind in (kinds.STATEFUL_SET, kinds.VM, kinds.VM_INSTANCE, kinds.IPAM_CLAIM)
}
_log = DecisionLog(__name__)


class Allocations:
    def __init__(self, cluster: Cluster, clock: Clock) -> None:
        self._cluster = cluster
        self._cache = cluster.state.allocations
        self._record = PagedRecord(
            cluster.client, cluster.config.namespace, "moorline-addresses-kept", AddressAllocation
        )
        self._by_name: dict[Key, set[OwnerKey]] = {}
        """By the namespace and name of an owner's object, the owners that have an allocation or a lease."""
        self._listeners: list[Listener] = []
        self._controller = Controller("the addresses of", self._reconcile, clock, workers=16)

    def on_change(self, listener: Listener) -> None:
        """Has the listener called with an allocation before and after each change. Call it before `load`."""
        self._listeners.append(listener)

    async def load(self) -> None:
        """Holds again what is stored. Call it before any pod is scheduled or released."""
        for allocation in await self._record.load():
            self._set(allocation.key, allocation)
            self._look_at(allocation.key)
        informer = self._cluster.informer
        informer.listen(kinds.CLAIM, self._on_claim)
        informer.listen(kinds.POD, self._on_pod)
        for kind in filter(self._cluster.has, _KINDS.values()):
            informer.listen(kind, self._on_owner)

    async def run(self) -> None:
        await self._controller.run()

    def on_bound(self, claims: Iterable[ResourceClaim]) -> None:
        """Takes in a pod's leases at once. The watch may take a while to show that it is bound."""
        for key in {key for claim in claims for key in owners_in(claim)}:
            self._look_at(key)

    async def before_release(self, claim: ResourceClaim) -> None:
        """Returns once what the lease's owners keep of it is stored."""
        for key in owners_in(claim):
            await self._reconcile(key)

    def on_unschedulable(self, pod: Pod) -> None:
        """Frees what a waiting pod could no longer use, since that may be just what it or another pod waits for."""
        state = self._cluster.state
        resolved = state.resolve(pod) if self._cache.by_owner and pod.spec.resource_claims else None
        ownership = resolved.ownership if isinstance(resolved, ResolvedPod) else None
        if not (isinstance(resolved, ResolvedPod) and ownership and ownership.kept) or ownership.source:
            return
        with contextlib.suppress(PodRejected):
            wanted = list(still_wanted(demand_of(state, resolved).requests))
            for key in ((pod.namespace, owner) for owner in ownership.owners):
                if (old := self._cache.by_owner.get(key)) and not self._cache.attached(key):
                    self._put(replace(old, interfaces=tuple(one for one in wanted if one.attachment.owner == key[1])))
                    self._controller.add(key)

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        for key in owners_in(old) | owners_in(new):
            self._look_at(key)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod
        if not self._by_name:
            return
        if controller := pod.controller:
            for key in list(self._by_name.get((pod.namespace, controller.name), ())):
                if key[1].member in ("", pod.name):
                    self._look_at(key)
        if pod.spec.resource_claims:
            self.on_bound(self._cluster.claims_of(pod))

    def _on_owner(self, old: Object | None, new: Object | None) -> None:
        is_update = isinstance(old, StatefulSet) and isinstance(new, StatefulSet) and old.spec == new.spec
        if is_update and new and not new.metadata.deletion_timestamp:  # its status changes with each of its pods
            return
        owner = new or old
        assert owner
        for key in list(self._by_name.get(owner.key, ())):
            self._look_at(key)

    def _look_at(self, key: OwnerKey) -> None:
        """Updates the allocation in memory now, and has the rest done soon."""
        self._by_name.setdefault((key[0], key[1].name), set()).add(key)
        if self._is_wanted(key):
            self._follow_leases(key)
        self._controller.add(key)

    async def _reconcile(self, key: OwnerKey) -> None:
        """An allocation is dropped only on a fresh look at its owner, and freed only once it is no longer stored."""
        namespace, owner = key
        kind = _KINDS[owner.kind]
        if not self._is_wanted(key) and self._cluster.has(kind):
            await self._cluster.refresh(kind, (namespace, owner.name))
        if self._is_wanted(key):
            self._follow_leases(key)
        else:
            self._record.discard(id_of(key))
        await self._record.flush()
        if id_of(key) not in self._record:
            self._set(key, None)
            if not self._cache.attached(key):
                self._forget(key)

    def _forget(self, key: OwnerKey) -> None:
        name = key[0], key[1].name
        if remaining := self._by_name.pop(name, set()) - {key}:
            self._by_name[name] = remaining

    def _is_wanted(self, key: OwnerKey) -> bool:
        """Returns whether the owner exists, and has not gone on without its addresses."""
        namespace, owner = key
        kind = _KINDS[owner.kind]
        found = self._cluster.informer.of(kind).get((namespace, owner.name)) if self._cluster.has(kind) else None
        if found is None or found.uid != owner.uid:
            return False
        if not isinstance(found, StatefulSet):
            launchers = map(self._cluster.pod, self._cluster.launchers_of[found.key])
            return kind is kinds.IPAM_CLAIM or not any(pod and self._runs_without(pod, key) for pod in launchers)
        if found.metadata.deletion_timestamp or not (found.unreadable or found.has_member(owner.member)):
            return False
        pod = self._cluster.pod((namespace, owner.member))
        if not (pod and pod.controller and pod.controller.uid == owner.uid) or pod.unreadable:
            return True
        could_keep = pod.spec.scheduler_name == names.SCHEDULER and self._cluster.state.owners.member_of(pod) == owner
        return could_keep and not self._runs_without(pod, key)

    def _runs_without(self, pod: Pod, key: OwnerKey) -> bool:
        """Returns whether the owner's pod has all that it asked for, and no lease names the owner."""
        if self._cache.attached(key) or pod.finished or pod.metadata.deletion_timestamp or not self._has_all(pod):
            return False
        return self._cluster.state.owners.of_running(pod).workload == key[1]

    def _has_all(self, pod: Pod) -> bool:
        """Returns whether the pod is bound, and all its claims are allocated."""
        placed = self._cluster.state.pods.by_uid.get(pod.uid)
        allocated = (claim for claim in self._cluster.claims_of(pod) if claim.status.allocation)
        entries = {entry for claim in allocated for entry in pod.entries_of(claim.name)}
        return bool(placed and not placed.assumed) and len(entries) == len(pod.spec.resource_claims)

    def _follow_leases(self, key: OwnerKey) -> None:
        """A running pod's leases replace the allocation. An ended pod's may be incomplete, and only add to it."""
        leased = (
            (claim, lease_of(claim)) for claim in filter(None, map(self._cluster.claim, self._cache.attached(key)))
        )
        active = [(claim, lease) for claim, lease in leased if lease and not lease.is_standby]
        if not active:
            return
        lease = active[0][1]
        pod = self._cluster.pod((key[0], lease.pod))
        if pod and holds(pod, lease):
            if self._has_all(pod):
                self._put(allocation_from(key, self._cluster.claims_of(pod)))
            return
        new = allocation_from(key, (claim for claim, _ in active))
        old = self._cache.by_owner.get(key, new)
        interfaces = {held.attachment.interface: held for held in (*old.interfaces, *new.interfaces)}
        self._put(replace(new, interfaces=tuple(interfaces.values())))

    def _put(self, allocation: AddressAllocation) -> None:
        if not allocation.interfaces:
            self._record.discard(id_of(allocation.key))
            return
        self._record.put(id_of(allocation.key), allocation)
        self._set(allocation.key, allocation)

    def _set(self, key: OwnerKey, new: AddressAllocation | None) -> None:
        if (old := self._cache.by_owner.get(key)) == new:
            return
        self._cache.set(key, new)
        for listener in self._listeners:
            listener(old, new)
        if old and (freed := set(old.addresses).difference(new.addresses if new else ())):
            addresses = [describe(*address) for address in sorted(freed)]
            _log.info("no-longer-kept", cluster=self._cluster.name, owner=f"{key[0]}: {key[1]}", addresses=addresses)

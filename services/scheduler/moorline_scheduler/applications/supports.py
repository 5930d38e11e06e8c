"""Gives each supporting object to the clusters that need it, and takes it from those that no longer do."""

from msgspec.structs import replace

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, Requeue
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference
from moorline_model.applications.records import Applied, Share
from moorline_scheduler.applications import budgets, needs, steps
from moorline_scheduler.applications.states import SiteStates
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.sharding import ShardRing
from moorline_scheduler.store import applied
from moorline_scheduler.store.workloads import WorkloadStore

_LINGER_SECONDS = 3.0
"""An object stays this long after its last pod, so that bare pods which come and go do not make it come and go."""
_RETRY_SECONDS = 1.0


class SupportController:
    """A controller whose keys are namespaces. The empty one has the cluster-scoped objects."""

    def __init__(
        self, store: WorkloadStore, states: SiteStates, clusters: ClusterHealth, ring: ShardRing, clock: Clock
    ) -> None:
        self._store = store
        self._catalog = store.catalog
        self._states = states
        self._clusters = clusters
        self._ring = ring
        self._clock = clock
        self._unneeded_since: dict[str, dict[tuple[Reference, str], float]] = {}
        self._controller = Controller("the supporting objects of", self._reconcile, clock, workers=4)
        self._catalog.on_change(self._on_record)
        self._catalog.on_presence(self._add)
        states.on_change(self._on_state)

    async def run(self) -> None:
        await self._controller.run()

    def add_all(self) -> None:
        for reference in self._catalog.records:
            self._add(reference.home)

    def _add(self, namespace: str) -> None:
        for name in (namespace, ""):
            if self._catalog.supports_in(name):
                self._controller.add(name)

    def _on_record(self, reference: Reference, _old: Applied | None) -> None:
        self._add(reference.home)

    def _on_state(self, cluster: str, reference: Reference) -> None:
        state = self._states.last(cluster, reference)
        is_workload = reference.kind in objects.WORKLOAD_KINDS
        is_removed = state and state.phase == "removed" and not is_workload
        may_move_budget = (is_workload or reference.kind == objects.BUDGET) and self._catalog.has_budget(reference.home)
        if is_removed or may_move_budget:
            self._add(reference.home)

    async def _reconcile(self, namespace: str) -> Requeue | None:
        if not self._ring.runs_applications():
            return None
        earlier = self._unneeded_since.pop(namespace, {})
        unneeded: dict[tuple[Reference, str], float] = {}
        changes = {}
        is_waiting = False
        for reference in self._catalog.supports_in(namespace):
            record = self._catalog.records[reference]
            needed = needs.clusters_needing(self._catalog, reference).difference(self._clusters.hub.retired)
            shares = steps.settled(record, self._states, self._clusters.hub.retired)
            for cluster in needed:
                shares[cluster] = self._wanted(reference, record, cluster, shares.get(cluster))
            for cluster, share in shares.items():
                if cluster not in needed and share.is_wanted:
                    since = earlier.get((reference, cluster), self._clock.monotonic())
                    if self._may_remove(record, since):
                        shares[cluster] = replace(applied.removed(share), is_deleted=record.deleting)
                    else:
                        unneeded[reference, cluster] = since
            if reference.kind == objects.BUDGET and not record.deleting:
                shares, may_change = self._with_parts(record, shares)
                is_waiting |= may_change
            if shares != record.shares:
                changes[reference] = replace(record, shares=shares)
        if unneeded:
            self._unneeded_since[namespace] = unneeded
        await self._store.write_objects(changes, self._clusters.serial_now())
        return Requeue(_RETRY_SECONDS) if unneeded or is_waiting else None

    def _with_parts(self, budget: Applied, shares: dict[str, Share]) -> tuple[dict[str, Share], bool]:
        """A recovering hub does not know yet which clusters have a part."""
        if self._clusters.hub.awaits("pods") and shares == budget.shares:
            return shares, True
        return budgets.shared(self._catalog, self._states, budget, shares, self._clock.monotonic())

    def _may_remove(self, record: Applied, unneeded_since: float) -> bool:
        """A recovering hub does not know yet what needs the object, or whether it was applied again."""
        has_lingered = self._clock.monotonic() - unneeded_since >= _LINGER_SECONDS
        return (record.deleting or has_lingered) and not self._clusters.hub.awaits("pods")

    def _wanted(self, reference: Reference, record: Applied, cluster: str, share: Share | None) -> Share:
        if share and (share.generation == record.generation or record.deleting or share.phase == "removing"):
            return share
        if share and self._is_held_back(reference, cluster):
            return share
        return replace(share or Share(0), generation=record.generation)

    def _is_held_back(self, reference: Reference, cluster: str) -> bool:
        """A changed network reaches a workload only once the hub knows that its addresses are in no other cluster."""
        if reference.kind not in needs.NETWORK_SOURCES:
            return False
        for user in self._catalog.users_of(reference):
            share = self._catalog.records[user].shares.get(cluster) if user.kind in objects.WORKLOAD_KINDS else None
            if share and not share.ended and not (share.is_wanted and needs.is_inspected(self._catalog, user)):
                return True
        return False

"""Sends each cluster the orders that it has not confirmed. An order is a level, so sending one twice does no harm."""

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import batches
from moorline_common.bus.client import Bus
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, Requeue
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference
from moorline_model.applications.records import Applied, Share
from moorline_scheduler.applications import needs
from moorline_scheduler.applications.states import SiteStates
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.sharding import ShardRing
from moorline_scheduler.store.catalog import Catalog, bare_pod
from moorline_scheduler.store.lifecycle import Workload

_PER_MESSAGE = 200
_RETRY_SECONDS = 0.5
_POD_WAIT_SECONDS = 8.0
_POLL_SECONDS = 0.02


class Delivery:
    """A controller whose keys are clusters."""

    def __init__(
        self, *, bus: Bus, catalog: Catalog, states: SiteStates, clusters: ClusterHealth, ring: ShardRing, clock: Clock
    ) -> None:
        self._bus = bus
        self._catalog = catalog
        self._states = states
        self._clusters = clusters
        self._ring = ring
        self._clock = clock
        self._due: dict[str, set[Reference]] = {}
        self._controller = Controller("the delivery to", self._reconcile, clock, workers=32)
        catalog.on_change(self._on_record)
        states.on_change(self._add)
        ring.on_change(self._add_all)

    async def run(self) -> None:
        await self._controller.run()

    def awaits_objects(self, pod: Workload) -> bool:
        """Returns whether a bare pod may need an object that its cluster lacks, which is quick to tell."""
        return bool(self._catalog.supports_in(pod.pod_key[0])) and self._lacking(pod) is not None

    async def objection_to(self, pod: Workload) -> str | None:
        """Waits until a bare pod's cluster has what the pod needs. Says why, if it cannot have that."""
        deadline = self._clock.monotonic() + _POD_WAIT_SECONDS
        while lacking := self._lacking(pod):
            reference, failure = lacking
            if failure or self._clock.monotonic() > deadline:
                return f"{pod.cluster} did not take {reference}" + (f": {failure}" if failure else " in time")
            await self._clock.sleep(_POLL_SECONDS)
        return None

    def _lacking(self, pod: Workload) -> tuple[Reference, str] | None:
        """Returns the first object that the pod has to wait for, with its failure if it has one."""
        cluster, (pod_class, named, _) = pod.cluster or "", bare_pod(pod)
        required = needs.required_for(
            self._catalog, named, pod_class.namespace, pod_class.application, pod_class.labels, cluster
        )
        for reference, record in sorted(required.items()):
            is_sent = needs.is_sent(record, cluster)
            state = self._states.current(cluster, reference, record.shares[cluster]) if is_sent else None
            if state is None or state.phase != "applied":
                return reference, state.note if state and state.phase == "failed" else ""
        return None

    def _on_record(self, reference: Reference, _old: Applied | None) -> None:
        for cluster in record.shares if (record := self._catalog.records.get(reference)) else ():
            self._add(cluster, reference)

    def _add_all(self) -> None:
        for reference in self._catalog.records:
            self._on_record(reference, None)

    def _add(self, cluster: str, reference: Reference) -> None:
        if self._ring.runs_applications() and self._unconfirmed(cluster, reference):
            self._due.setdefault(cluster, set()).add(reference)
            self._controller.add(cluster)

    def _unconfirmed(self, cluster: str, reference: Reference) -> Share | None:
        record = self._catalog.records.get(reference)
        share = record.shares.get(cluster) if record else None
        if share is None or share.phase == "waiting":
            return None
        state = self._states.last(cluster, reference)
        is_confirmed = (
            state and state.serial >= share.serial and not (state.lacks_version and state.serial == share.serial)
        )
        return None if is_confirmed else share

    async def _reconcile(self, cluster: str) -> Requeue | None:
        due = self._due[cluster] = {one for one in self._due[cluster] if self._unconfirmed(cluster, one)}
        if not (due and self._ring.runs_applications()):
            return None
        if cluster in self._clusters.joined() and cluster not in self._clusters.hub.awaits("pods"):
            in_order = sorted(due, key=lambda reference: (reference.kind in objects.WORKLOAD_KINDS, reference))
            for orders in batches(list(filter(None, (self._order(cluster, one) for one in in_order))), _PER_MESSAGE):
                self._states.take(cluster, await self._bus.call(subjects.DELIVER, m.Deliver(orders), cluster))
        return Requeue(_RETRY_SECONDS)

    def _order(self, cluster: str, reference: Reference) -> m.Order | None:
        """Returns None while an object that the workload needs, and that has to arrive first, is not ordered."""
        record = self._catalog.records[reference]
        share = record.shares[cluster]
        if share.phase == "removing":
            return m.Order(reference, share)
        versions = (one for one in (record.version, record.previous) if one and one.generation == share.generation)
        version = None if record.deleting else next(versions, None)
        if reference.kind not in objects.WORKLOAD_KINDS:
            return m.Order(reference, share, version)
        specs = self._catalog.spec(reference), self._catalog.previous_spec(reference)
        spec = next((spec for spec in specs if spec and spec.revision == share.revision), None)
        required = needs.required_by(self._catalog, spec, cluster) if spec and share.is_wanted else {}
        if not all(needs.is_sent(other, cluster) for other in required.values()):
            return None
        return m.Order(reference, share, version, required=tuple(sorted(required)), traits=record.traits)

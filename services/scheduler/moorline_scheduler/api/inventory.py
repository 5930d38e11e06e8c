"""Answers the page's searches among what the hub has a record of: bare pods, unplaced replicas and workloads."""

from collections.abc import Iterator

from moorline_common import listings
from moorline_common import messages as m
from moorline_common.runtime.tasks import yield_to_others
from moorline_common.summaries import pod_row, pods_with_reason, reasons_in
from moorline_model.applications.objects import Reference
from moorline_model.applications.records import Applied
from moorline_scheduler.api.listing import ListingApi
from moorline_scheduler.api.objects import object_report
from moorline_scheduler.api.reports import is_cut_off, pod_report
from moorline_scheduler.api.workload_pods import WorkloadPods
from moorline_scheduler.applications.fleet_view import FleetView
from moorline_scheduler.store.catalog import labels_of
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduler.store.workloads import WorkloadStore

_STUCK_AFTER_MILLISECONDS = 60_000
"""Twice the default grace period of a pod."""
_REPORTS_AT_A_TIME = 200


class InventoryApi:
    def __init__(self, store: WorkloadStore, view: FleetView, listing: ListingApi, workload_pods: WorkloadPods) -> None:
        self._store = store
        self._view = view
        self._listing = listing
        self._workload_pods = workload_pods

    async def highlights(self, _: m.Empty) -> m.Highlights:
        return m.Highlights(
            workloads=await self.workloads(m.FindWorkloads(listings.HIGHLIGHTS)),
            stuck_pods=await self.pods(m.FindPods(listings.HIGHLIGHTS, state="stuck")),
            stuck_objects=await self.workloads(m.FindWorkloads(listings.HIGHLIGHTS, stuck=True)),
        )

    async def reasons(self, window: m.Window) -> m.Listing[m.Waiting]:
        await self._store.catch_up()
        return reasons_in(self._listing.waiting(), window)

    async def pods(self, request: m.FindPods) -> m.Listing[m.PodRow]:
        def make_row(pod: Workload | m.PodEntry) -> m.PodRow:
            if isinstance(pod, m.PodEntry):
                return pod_row(request, pod, home="", from_hub=True)
            entry = m.PodEntry(pod_report(pod, self._view.clusters), pod.pod["metadata"].get("labels", {}))
            return pod_row(request, entry, home=_home(pod), from_hub=True)

        await self._store.catch_up()
        if request.from_hub is False:
            return m.Listing()
        chosen = None if request.reason is None else pods_with_reason(self._listing.waiting(), request.reason)
        named: list[tuple[tuple[str, str], str, Workload | m.PodEntry]] = []
        named += ((pod.pod_key, _home(pod), pod) for pod in self._bare_pods(request))
        named += ((entry.key, "", entry) for entry in self._replicas(request))
        candidates = (
            (position, pod)
            for key, home, pod in named
            if (chosen is None or key in chosen) and (position := listings.pod_position(request, key, home))
        )
        return listings.window_of(candidates, request.window, make_row)

    async def workloads(self, request: m.FindWorkloads) -> m.Listing[m.WorkloadRow]:
        """Lists the applied workloads. Scheduling goes on meanwhile, since each one's state has to be worked out."""
        await self._store.catch_up()
        catalog = self._view.catalog
        references = catalog.records if request.stuck else catalog.workloads()
        found = [reference for reference in references if self._is_wanted(request, reference)]
        rows = []
        for number, reference in enumerate(found, 1):
            if self._is_wanted(request, reference):  # it may have gone meanwhile
                report = object_report(self._view, reference)
                labels = dict(labels_of(catalog.records[reference])) if request.workload else {}
                rows.append((listings.workload_position(request, report, ""), m.WorkloadRow(report, labels=labels)))
            if number % _REPORTS_AT_A_TIME == 0:
                await yield_to_others()
        return listings.window_of_rows(rows, request.window)

    def _bare_pods(self, request: m.FindPods) -> Iterator[Workload]:
        """Yields the submitted pods that match, apart from their names.

        A pod that is stuck in a cluster which answers is left to that cluster, which knows what holds it.
        """
        if request.workload:
            return
        for pod in self._store.named(request.pod) if request.pod else self._store.workloads.values():
            if request.state == "pending" and (pod.placement or pod.deleting):
                continue
            if request.state == "stuck" and not (pod.deleting and is_cut_off(pod, self._view.clusters)):
                continue
            node = pod.placement.node if pod.placement else None
            if request.cluster in (None, pod.cluster) and request.node in (None, node):
                yield pod

    def _replicas(self, request: m.FindPods) -> Iterator[m.PodEntry]:
        """Yields the workloads' replicas that have no cluster yet."""
        if request.state != "stuck" and request.cluster is None and request.node is None:
            only = (request.pod,) if request.pod else None
            workloads = (request.workload,) if request.workload else None
            yield from self._workload_pods.unplaced(m.ListPods(only=only, workloads=workloads))

    def _is_wanted(self, request: m.FindWorkloads, reference: Reference) -> bool:
        record = self._view.catalog.records.get(reference)
        if record is None or record.is_gone or (request.stuck and not self._is_stuck(record)):
            return False
        return request.cluster in (None, *record.shares) and listings.finds_workload(request, reference)

    def _is_stuck(self, record: Applied) -> bool:
        """Returns whether a deleted object waits for a silent cluster, or for an order that was given long ago."""
        if not record.deleting:
            return False
        clusters = self._view.clusters
        overdue = clusters.serial_now() - _STUCK_AFTER_MILLISECONDS
        return any(not clusters.is_live(name) or share.serial < overdue for name, share in record.shares.items())


def _home(pod: Workload) -> str:
    return (pod.cluster or "") if pod.is_copy else ""

"""Lists the bare pods and the workloads' pods page by page, and sums up those that wait."""

import heapq
import itertools

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common.bus.batching import batches
from moorline_common.runtime.clock import Clock
from moorline_common.summaries import PodsByReason, backlog
from moorline_model.codec import encode
from moorline_model.k8s.meta import Key
from moorline_scheduler.api.confinement import UNCONFINED, Scope
from moorline_scheduler.api.reports import pod_report
from moorline_scheduler.api.workload_pods import WorkloadPods
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduler.store.workloads import WorkloadStore

_PAGE = 1000


class ListingApi:
    def __init__(
        self, store: WorkloadStore, clusters: ClusterHealth, workload_pods: WorkloadPods, clock: Clock
    ) -> None:
        self._store = store
        self._clusters = clusters
        self._workload_pods = workload_pods
        self._clock = clock

    async def pods(self, request: m.ListPods, scope: Scope = UNCONFINED) -> m.PodPage:
        """Returns the next page. The pods of one name are on one page."""
        store = self._store
        await store.catch_up()
        stamp = m.Stamp(revision=store.latest_revision, time=self._clock.time())
        only = request.only and tuple(key for key in request.only if key not in store.workloads)
        not_bare = replace(request, only=only)
        pages = await self._workload_pods.pages(not_bare)
        of_workloads: dict[Key, list[m.PodEntry]] = {}
        unplaced = self._workload_pods.unplaced(not_bare)
        for entry in itertools.chain(*(page.pods for page in pages.values() if page), unplaced):
            of_workloads.setdefault(entry.key, []).append(entry)

        bare = itertools.chain(store.workloads, store.copies) if request.only is None else request.only
        existing = (
            key for key in (bare if request.workloads is None else ()) if key in store.workloads or key in store.copies
        )
        later = {key for key in itertools.chain(existing, of_workloads) if request.after is None or key > request.after}
        # A cluster that has more pods may have some that come before another cluster's.
        ends = [page.pods[-1].key for page in pages.values() if page and page.more]
        visible = (key for key in later if "@" not in key[1] and scope.sees(key[0]) and all(key <= end for end in ends))
        keys = heapq.nsmallest(_PAGE + 1, visible)
        if ends and not keys:
            return await self.pods(replace(request, after=min(ends)), scope)
        named = (
            [*map(self._entry, store.named(key) if request.workloads is None else ()), *of_workloads.get(key, ())]
            for key in keys
        )
        page = next(batches(named, _PAGE), ())
        return m.PodPage(
            pods=tuple(itertools.chain(*page)),
            more=len(page) < len(keys) or bool(ends),
            stamp=stamp,
            silent=tuple(cluster for cluster, answer in pages.items() if answer is None),
        )

    async def overview(self, _: m.Empty) -> m.HubOverview:
        """Returns the waiting pods by reason, and the names that run twice, so that the ui need not list every pod."""
        await self._store.catch_up()
        return m.HubOverview(len(self._store.workloads), backlog(self.waiting()), self._duplicates())

    def waiting(self) -> PodsByReason:
        """Returns the bare pods and the replicas that wait at the hub."""
        waiting = PodsByReason()
        texts: dict[bytes, tuple[str, str]] = {}  # wording a reason is the costly part, and many pods share one
        for workload in self._store.workloads.values():
            if workload.placement or workload.deleting:
                continue
            status = encode((workload.stage, workload.cluster, workload.verdict, workload.scale_up))
            if status not in texts:
                report = pod_report(workload, self._clusters)
                texts[status] = report.state, report.reason or ""
            waiting.setdefault(texts[status], {})[workload.pod_key] = workload.pod["metadata"].get("labels", {})
        for entry in self._workload_pods.unplaced(m.ListPods()):
            report = entry.report
            waiting.setdefault((report.state, report.reason or ""), {})[entry.key] = entry.labels
        return waiting

    def _entry(self, workload: Workload) -> m.PodEntry:
        return m.PodEntry(
            report=pod_report(workload, self._clusters),
            labels=workload.pod["metadata"].get("labels", {}),
            timings=workload.placement.timings if workload.placement else None,
            considered=bool(workload.placement or (workload.verdict and workload.stage == "pending")),
        )

    def _duplicates(self) -> dict[str, tuple[str, ...]]:
        duplicates = {}
        for key in sorted(self._store.copies):
            running = [record for record in self._store.named(key) if record.is_dispatched and not record.is_over]
            homes = {(record.cluster or "", record.id) for record in running}
            if len(homes) > 1:
                duplicates["/".join(key)] = tuple(sorted(cluster for cluster, _ in homes))
        return duplicates

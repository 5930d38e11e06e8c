"""Lists the submitted pods page by page, and sums up those that wait."""

import heapq
import itertools

from moorline_common import messages as m
from moorline_common.bus.batching import batches
from moorline_common.runtime.clock import Clock
from moorline_common.summaries import PodsByReason, backlog
from moorline_model.codec import encode
from moorline_scheduler.api.reports import pod_report
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduler.store.workloads import WorkloadStore

_PAGE = 1000


class ListingApi:
    def __init__(self, store: WorkloadStore, clusters: ClusterHealth, clock: Clock) -> None:
        self._store = store
        self._clusters = clusters
        self._clock = clock

    async def pods(self, request: m.ListPods) -> m.PodPage:
        """Returns the next page. The copies of one pod are on one page."""
        store = self._store
        await store.catch_up()
        wanted = itertools.chain(store.workloads, store.copies) if request.only is None else request.only
        later = {key for key in wanted if "@" not in key[1] and (request.after is None or key > request.after)}
        keys = heapq.nsmallest(_PAGE + 1, (key for key in later if key in store.workloads or key in store.copies))
        page = next(batches((list(map(self._entry, store.named(key))) for key in keys), _PAGE), ())
        return m.PodPage(
            pods=tuple(itertools.chain(*page)),
            more=len(page) < len(keys),
            stamp=m.Stamp(revision=store.latest_revision, time=self._clock.time()),
        )

    async def overview(self, _: m.Empty) -> m.HubOverview:
        """Returns the waiting pods by reason, and the names that run twice, so that the ui need not list every pod."""
        await self._store.catch_up()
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
        return m.HubOverview(len(self._store.workloads), backlog(waiting), self._duplicates())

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

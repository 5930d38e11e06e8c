"""The pods of the workloads. The hub has no record of those that exist, so it asks their clusters."""

import asyncio
import contextlib
import itertools
from collections.abc import Iterable, Iterator

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import RemoteError
from moorline_model.api.reports import PodReport, unplaced_report
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference
from moorline_model.k8s.meta import Key
from moorline_scheduler.applications.fleet_view import FleetView

_MOST_UNPLACED = 1000
"""Of one workload's replicas that have no cluster, this many are listed."""


class WorkloadPods:
    def __init__(self, bus: Bus, view: FleetView) -> None:
        self._bus = bus
        self._view = view

    async def pages(self, request: m.ListPods) -> dict[str, m.PodPage | None]:
        """Returns the next page of each cluster that has a workload, or None for one that does not answer."""

        async def ask(cluster: str) -> m.PodPage | None:
            with contextlib.suppress(RemoteError):
                if self._view.clusters.is_live(cluster):
                    return await self._bus.call(subjects.WORKLOAD_PODS, request, cluster)
            return None

        records = map(self._view.catalog.records.__getitem__, self._chosen(request))
        clusters = sorted(
            {name for record in records for name, share in record.shares.items() if not share.is_abandoned}
        )
        return dict(zip(clusters, await asyncio.gather(*map(ask, clusters)), strict=True))

    def unplaced(self, request: m.ListPods) -> Iterator[m.PodEntry]:
        """Yields an entry for each replica that has no cluster, under a name that stands in for its pod's."""
        catalog = self._view.catalog
        for reference in self._chosen(request):
            record, spec = catalog.records[reference], catalog.spec(reference)
            if record.deleting or (
                record.targets and (reference.kind != objects.DEPLOYMENT or spec.placement == "each")
            ):
                continue
            for number in itertools.islice(range(sum(record.targets.values()), spec.count), _MOST_UNPLACED):
                key = reference.namespace, spec.pod_name(number)
                if request.only is None or key in request.only:
                    waiting = PodReport(*key, state="pending", reason="waiting for a scheduler")
                    report = unplaced_report(key, record.verdict) if record.verdict else waiting
                    yield m.PodEntry(
                        report, spec.pod.metadata.labels, considered=bool(record.verdict), workload=reference
                    )

    async def owner_of(self, pods: Iterable[Key]) -> dict[Key, Reference]:
        request = m.ListPods(only=tuple(pods))
        pages = filter(None, (await self.pages(request)).values())
        entries = itertools.chain(self.unplaced(request), *(page.pods for page in pages))
        return {entry.key: entry.workload for entry in entries if entry.workload}

    def _chosen(self, request: m.ListPods) -> list[Reference]:
        catalog = self._view.catalog
        if request.workloads is not None:
            return [reference for reference in request.workloads if reference in catalog.workloads()]
        if request.only is None:
            return list(catalog.workloads())
        return [
            reference for namespace in {key[0] for key in request.only} for reference in catalog.workloads_in(namespace)
        ]

"""Lists, retires and readmits the fleet's clusters. Any scheduler answers."""

import asyncio
import time

from moorline_common import messages as m
from moorline_common.bus.batching import batches
from moorline_common.errors import Rejected
from moorline_common.sites.registry import SiteRegistry
from moorline_model import kinds
from moorline_scheduler.api.pods import PodApi, Result
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.store.lifecycle import Stored, Workload, after
from moorline_scheduler.store.workloads import WorkloadStore

RETIRE_AFTER_SECONDS = 300
"""A cluster that has been silent for less may only be restarting."""


class ClustersApi:
    def __init__(self, books: WorkloadStore, fleet: ClusterHealth, registry: SiteRegistry, front: PodApi) -> None:
        self._books, self._fleet, self._registry, self._front = books, fleet, registry, front

    async def clusters(self, _: m.Empty) -> m.Clusters:
        hub = await self._registry.read()
        awaited = sorted({*hub.awaits("pods"), *hub.awaits("addresses")})
        return m.Clusters(tuple(self._fleet.reports(time.monotonic())), tuple(awaited))

    async def retire(self, request: m.Retire) -> m.Receipts:
        """The operator's word that the cluster runs nothing any more, taken as its answer about each of its pods."""
        cluster = request.cluster

        def edit(old: Stored | None) -> tuple[Stored | None, Result]:
            if not isinstance(old, Workload) or old.cluster != cluster:
                return old, "unchanged"
            return after(old, m.Refused()), "configured"

        if not request.force and (sign := await self._sign_of_life(cluster)):
            raise Rejected(
                f"cluster {cluster} may still be running its pods, since {sign}. "
                f"Wait until it has been silent for {RETIRE_AFTER_SECONDS // 60} minutes or, "
                "only if it is gone for good, give --force"
            )
        await self._registry.retire(cluster)
        await self._books.catch_up()
        there = [key for key, each in self._books.workloads.items() if each.cluster == cluster and each.is_out]
        for keys in batches(there, 500):
            await asyncio.gather(*(self._front.change(m.Reference(kinds.POD.name, *key), edit) for key in keys))
        return m.Receipts((m.Receipt(_reference(cluster), "deleted", f"it had {len(there)} pod(s)"),))

    async def readmit(self, request: m.Readmit) -> m.Receipts:
        hub = await self._registry.read()
        if request.cluster not in (*hub.sites, *hub.retired):
            raise Rejected(f"the fleet has no cluster {request.cluster}")
        await self._registry.readmit(request.cluster)
        result: Result = "configured" if request.cluster in hub.retired else "unchanged"
        return m.Receipts((m.Receipt(_reference(request.cluster), result),))

    async def _sign_of_life(self, cluster: str) -> str | None:
        """Silence counts only for as long as the hub has been there to hear."""
        if self._fleet.is_live(cluster, time.monotonic()):
            return "it is still answering"
        joined = time.time() - await self._registry.last_seen(cluster)
        if (silence := min(joined, self._fleet.silence(cluster, time.monotonic()))) < RETIRE_AFTER_SECONDS:
            return f"it was heard from {silence:.0f} s ago"
        if (uptime := time.time() - (await self._registry.read()).began) < RETIRE_AFTER_SECONDS:
            return f"the hub's store started only {uptime:.0f} s ago"
        return None


def _reference(cluster: str) -> m.Reference:
    return m.Reference(kinds.CLUSTER.name, "", cluster)

"""Lists, cordons, retires and readmits the fleet's clusters."""

import asyncio
import math

from moorline_common import messages as m
from moorline_common.bus.batching import batches
from moorline_common.errors import Rejected
from moorline_common.runtime.clock import Clock
from moorline_common.sites.registry import SiteRegistry
from moorline_model import kinds
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.store import lifecycle
from moorline_scheduler.store.lifecycle import Stored, Workload
from moorline_scheduler.store.workloads import Versioned, WorkloadStore

RETIRE_AFTER_SECONDS = 300
"""A cluster that has been silent for less may only be restarting."""
_AT_ONCE = 500


class ClustersApi:
    def __init__(self, store: WorkloadStore, clusters: ClusterHealth, registry: SiteRegistry, clock: Clock) -> None:
        self._store = store
        self._clusters = clusters
        self._registry = registry
        self._clock = clock

    async def clusters(self, _: m.Empty) -> m.Clusters:
        hub = await self._registry.read()
        awaited = sorted({*hub.awaits("pods"), *hub.awaits("addresses")})
        return m.Clusters(clusters=tuple(self._clusters.reports()), awaited=tuple(awaited))

    async def retire(self, request: m.Retire) -> m.Receipts:
        """Takes the operator's word that the cluster runs nothing any more as its answer about each of its pods."""
        cluster = request.cluster

        def transition(old: Versioned) -> Stored | None:
            if isinstance(old.value, Workload) and old.value.cluster == cluster:
                return lifecycle.after(old.value, m.Refused())
            return old.value

        if not request.force and (sign := await self._sign_of_life(cluster)):
            raise Rejected(
                f"cluster {cluster} may still be running its pods, since {sign}. "
                f"Wait until it has been silent for {RETIRE_AFTER_SECONDS // 60} minutes or, "
                "only if it is gone for good, give --force"
            )
        await self._registry.retire(cluster)
        await self._store.catch_up()
        there = [key for key, pod in self._store.workloads.items() if pod.cluster == cluster and pod.is_dispatched]
        for keys in batches(there, _AT_ONCE):
            await asyncio.gather(*(self._store.update(kinds.POD.name, key, transition) for key in keys))
        return m.Receipts((m.Receipt(_reference(cluster), "deleted", f"it had {len(there)} pod(s)"),))

    async def cordon(self, request: m.Cordon) -> m.Receipts:
        hub = await self._registry.read()
        if request.cluster not in (*hub.sites, *hub.cordoned):
            raise Rejected(f"the fleet has no cluster {request.cluster}, only: {', '.join(hub.sites) or 'none'}")
        await self._registry.cordon(request.cluster, request.level)
        is_same = (hub.cordoned, hub.draining) == (self._registry.state.cordoned, self._registry.state.draining)
        return m.Receipts((m.Receipt(_reference(request.cluster), "unchanged" if is_same else "configured"),))

    async def readmit(self, request: m.Readmit) -> m.Receipts:
        hub = await self._registry.read()
        if request.cluster not in (*hub.sites, *hub.retired):
            raise Rejected(f"the fleet has no cluster {request.cluster}")
        await self._registry.readmit(request.cluster)
        was_retired = request.cluster in hub.retired
        return m.Receipts((m.Receipt(_reference(request.cluster), "configured" if was_retired else "unchanged"),))

    async def _sign_of_life(self, cluster: str) -> str | None:
        """Says why the cluster may still be running. Silence counts only for as long as the hub could have heard."""
        if self._clusters.is_live(cluster):
            return "it is still answering"
        since_join = self._clock.time() - await self._registry.last_seen(cluster)
        since_heartbeat = self._clusters.seconds_since_heard(cluster)
        silence = min(since_join, since_heartbeat)
        doubt = self._registry.seen_lag if math.isinf(since_heartbeat) else 0  # this scheduler started later
        if silence < RETIRE_AFTER_SECONDS + doubt:
            return f"it was heard from {silence:.0f} s ago"
        uptime = self._clock.time() - (await self._registry.read()).began
        if uptime < RETIRE_AFTER_SECONDS:
            return f"the hub's store started only {uptime:.0f} s ago"
        return None


def _reference(cluster: str) -> m.Reference:
    return m.Reference(kind=kinds.CLUSTER.name, namespace="", name=cluster)

"""Keeps the scheduler's Prometheus gauges current."""

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController, Requeue
from moorline_model.k8s.meta import Key
from moorline_scheduler import metrics
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.store.workloads import WorkloadStore
from moorline_scheduling.queue.scheduling_queue import SchedulingQueue


class GaugeUpdater:
    def __init__(
        self, queue: SchedulingQueue[Key], store: WorkloadStore, clusters: ClusterHealth, clock: Clock
    ) -> None:
        self._queue = queue
        self._store = store
        self._clusters = clusters
        self._clock = clock

    async def run(self) -> None:
        await PeriodicController("the gauges", self._update, self._clock, period=None).run()

    async def _update(self) -> Requeue:
        live = self._clusters.live()
        metrics.WAITING.labels("queued").set(self._queue.queued_count)
        metrics.WAITING.labels("parked").set(self._queue.parked_count)
        metrics.CLUSTERS.labels("ready").set(len(live))
        metrics.CLUSTERS.labels("silent").set(len(set(self._clusters.known()).difference(live)))
        metrics.AWAITED.set(len({site for sites in self._clusters.hub.awaited.values() for site in sites}))
        metrics.TOMBSTONES.set(self._store.tombstone_count)
        return Requeue(self._clusters.poll_seconds)

"""Keeps the scheduling queue in step with the store, and wakes its parked pods when something has changed."""

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController, Requeue
from moorline_model.api.openings import Release, Vacancy
from moorline_model.codec import convert
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_scheduler.clusters import ClusterHealth, ClusterNews
from moorline_scheduler.dispatch.cluster_backoff import ClusterBackoff
from moorline_scheduler.dispatch.constraints import FleetConstraints
from moorline_scheduler.sharding import ShardRing
from moorline_scheduler.store.lifecycle import Workload, pod_key_of
from moorline_scheduler.store.workloads import WorkloadStore
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.queue.news import News
from moorline_scheduling.queue.scheduling_queue import RETRY_ALL_SECONDS, SchedulingQueue
from moorline_scheduling.resolved_pod import pod_signature

_WAKE_PAUSE_SECONDS = 0.05
_WORKLOAD_MOVED = News(
    {ClusterEvent.POD_ADDED, ClusterEvent.POD_REMOVED, ClusterEvent.CLAIM_RELEASED}, Vacancy(), Release()
)
"""That can end a tie, a spread or the hold on a fixed address. What it frees on nodes, the clusters report."""


class QueueFeeder:
    """The queue has exactly the pending pods that this scheduler owns."""

    def __init__(
        self,
        *,
        queue: SchedulingQueue[Key],
        store: WorkloadStore,
        ring: ShardRing,
        clusters: ClusterHealth,
        constraints: FleetConstraints,
        backoff: ClusterBackoff,
    ) -> None:
        self._queue = queue
        self._store = store
        self._ring = ring
        self._constraints = constraints
        self._backoff = backoff
        self._clusters = clusters
        self._priorities = clusters.priorities()
        self._held_back: dict[str, set[Key]] = {}
        store.on_workload(self._sync)
        ring.on_change(self._sync_all)
        clusters.on_news(self._on_news)

    def requeue(self, key: Key) -> None:
        """Makes a pending pod active, even if it is parked."""
        workload = self._store.workloads.get(key)
        if workload and self._is_ours_to_place(workload):
            self._add(workload)

    def hold_back(self, cluster: str, keys: set[Key]) -> None:
        """Sets the names under which the cluster runs pods that have no record yet. Nothing is placed under them."""
        before = self._held_back.pop(cluster, set())
        if keys:
            self._held_back[cluster] = keys
        for key in before ^ keys:
            self._sync(key)

    def _on_news(self, news: ClusterNews) -> None:
        if news.has_new_priorities and (priorities := self._clusters.priorities()) != self._priorities:
            self._priorities = priorities
            for key in self._store.workloads:
                self.requeue(key)

    def _sync(self, key: Key) -> None:
        if "@" in key[1]:  # a copy came or went, which changes whether a pod of its name can be placed
            self.requeue(pod_key_of(key))
        workload = self._store.workloads.get(key)
        if workload is None or workload.placement:
            self._backoff.forget(key)
        if workload is None or not self._is_ours_to_place(workload):
            self._queue.delete(key)
        elif self._queue.version(key) != self._store.revision(key):
            self._add(workload)

    def _sync_all(self) -> None:
        for key in self._store.workloads:
            self._sync(key)

    def _is_ours_to_place(self, workload: Workload) -> bool:
        if workload.stage != "pending" or not self._ring.owns(workload):
            return False
        return not any(workload.key in keys for keys in self._held_back.values())

    def _add(self, workload: Workload) -> None:
        pod = convert(workload.pod, Pod)
        self._queue.add(
            pod.key,
            priority=pod.spec.priority or self._priorities.get(pod.spec.priority_class_name, 0),
            created=workload.submitted,
            signature=pod_signature(pod, self._constraints.signature(workload)),
            version=self._store.revision(pod.key),
        )


class QueueWaker:
    """Passes the clusters' events to the queue, a few times a second at most however many come."""

    def __init__(
        self, queue: SchedulingQueue[Key], store: WorkloadStore, clusters: ClusterHealth, clock: Clock
    ) -> None:
        self._queue = queue
        self._clusters = clusters
        self._clock = clock
        self._news: list[News] = []
        self._membership: object = None
        """What every parked pod was last tried with."""
        self._should_wake_all = False
        self._refresh_at = 0.0
        self._controller = PeriodicController(
            "the waking of pods", self._wake, clock, period=None, pause=_WAKE_PAUSE_SECONDS
        )
        store.on_opening(self._on_opening)
        clusters.on_news(self._on_news)

    async def run(self) -> None:
        await self._controller.run()

    def _on_opening(self, is_workload: bool) -> None:
        if is_workload:
            self._news.append(_WORKLOAD_MOVED)
        else:
            self._should_wake_all = True
        self._controller.trigger()

    def _on_news(self, news: ClusterNews) -> None:
        if news.events:
            self._news.append(News(news.events, news.vacancy, news.release))
            self._controller.trigger()

    async def _wake(self) -> Requeue:
        now = self._clock.monotonic()
        hub = self._clusters.hub
        membership = self._clusters.live(), hub.awaited, hub.retired, hub.cordoned
        if self._should_wake_all or membership != self._membership:
            self._should_wake_all = False
            self._membership = membership
            self._refresh_at = now + RETRY_ALL_SECONDS
            self._queue.wake_all()
        elif now >= self._refresh_at:
            self._refresh_at = now + RETRY_ALL_SECONDS
            self._queue.refresh()
        while self._news:
            self._queue.notify(self._news.pop())
        return Requeue(self._clusters.poll_seconds)

"""Follows up with the cluster that has, or may have, a pod: settles unknown commits, tracks changes, and deletes."""

from typing import TypeAlias

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, Requeue
from moorline_common.subjects import Call
from moorline_model.k8s.meta import Key
from moorline_scheduler.clusters import ClusterHealth, ClusterNews
from moorline_scheduler.sharding import ShardRing
from moorline_scheduler.store import lifecycle
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduler.store.workloads import WorkloadStore, Write
from moorline_scheduling.queue.scheduling_queue import SchedulingQueue

_Question: TypeAlias = Call[m.Attempts, m.Outcomes]
_PER_MESSAGE = 64
_RETRY_SECONDS = 0.25
_PAUSE_SECONDS = 0.025
"""Lets changes gather, so that a busy cluster is asked about many pods at once."""


class StatusSync:
    """A controller whose keys are clusters. Each reconcile asks one about its pods that are due."""

    def __init__(
        self,
        *,
        bus: Bus,
        store: WorkloadStore,
        queue: SchedulingQueue[Key],
        clusters: ClusterHealth,
        ring: ShardRing,
        clock: Clock,
    ) -> None:
        self._bus = bus
        self._store = store
        self._queue = queue
        self._clusters = clusters
        self._ring = ring
        self._clock = clock
        self._due: dict[str, set[Key]] = {}
        backoff = Backoff(first=_RETRY_SECONDS, longest=1)
        self._controller = Controller("the follow-up with", self._reconcile, clock, workers=32, backoff=backoff)
        store.on_workload(self._on_workload)
        queue.on_attempt_end(self._on_workload)
        clusters.on_news(self._on_news)
        ring.on_change(self._add_all)
        self._add_all()

    async def run(self) -> None:
        await self._controller.run()

    def add(self, cluster: str, key: Key) -> None:
        self._due.setdefault(cluster, set()).add(key)
        self._controller.add(cluster)

    def _on_workload(self, key: Key) -> None:
        workload = self._store.workloads.get(key)
        if workload and workload.cluster and workload.awaits_cluster and not self._queue.is_in_flight(key):
            self.add(workload.cluster, key)

    def _on_news(self, news: ClusterNews) -> None:
        if news.has_gap:
            self._add_all(news.cluster)
        for pod in news.changed_pods:
            for workload in self._store.named(pod):
                self.add(news.cluster, workload.key)

    def _add_all(self, cluster: str | None = None) -> None:
        for key, workload in self._store.workloads.items():
            if workload.cluster and workload.is_dispatched and cluster in (None, workload.cluster):
                self.add(workload.cluster, key)

    async def _reconcile(self, cluster: str) -> Requeue | None:
        if not self._clusters.is_live(cluster):
            return Requeue(_RETRY_SECONDS)
        unfinished: set[Key] = set()
        questions: dict[_Question, list[tuple[Workload, int]]] = {}
        for key in self._due.pop(cluster, ()):
            workload = self._store.workloads.get(key)
            if self._queue.is_in_flight(key):
                unfinished.add(key)
            elif workload and workload.cluster == cluster and workload.is_dispatched and self._ring.owns(workload):
                unfinished.add(key)
                questions.setdefault(_question_about(workload), []).append((workload, self._store.revision(key)))
        try:
            for question, records in questions.items():
                for start in range(0, len(records), _PER_MESSAGE):
                    unfinished -= await self._ask(cluster, question, records[start : start + _PER_MESSAGE])
        finally:
            self._due.setdefault(cluster, set()).update(unfinished)
        await self._clock.sleep(_PAUSE_SECONDS)
        return Requeue(_RETRY_SECONDS) if unfinished else None

    async def _ask(self, cluster: str, question: _Question, records: list[tuple[Workload, int]]) -> set[Key]:
        """Writes each answer over the revision that it is about. Returns the pods that need no other question."""
        reply = await self._bus.call(question, m.Attempts(tuple(workload.attempt for workload, _ in records)), cluster)
        finished = set()
        writes = []
        for (workload, revision), outcome in zip(records, reply.outcomes, strict=True):
            if (changed := lifecycle.after(workload, outcome)) != workload:
                writes.append(Write(workload.key, changed, revision))
            elif not isinstance(outcome, m.Unknown):  # heartbeats say when a placed pod changes
                finished.add(workload.key)
        results = await self._store.write_all(writes)
        if question is not subjects.SETTLE:  # after that, the next question tells the agent that it is recorded
            finished |= {write.key for write, result in zip(writes, results, strict=True) if isinstance(result, int)}
        return finished


def _question_about(workload: Workload) -> _Question:
    if workload.stage == "committing" and not (workload.deleting and workload.is_nominated):
        return subjects.SETTLE
    return subjects.REMOVE if workload.deleting else subjects.INSPECT

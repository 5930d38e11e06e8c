"""Commits pods to their clusters: stores each target, sends the commit, and stores the cluster's answer."""

import asyncio
import contextlib
import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import batches
from moorline_common.bus.client import Bus
from moorline_common.errors import Conflict, RemoteError, Unavailable
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.sites.registry import SiteRegistry
from moorline_model.k8s.meta import Key
from moorline_model.network.segments import FixedUse
from moorline_scheduler import metrics
from moorline_scheduler.applications.delivery import Delivery
from moorline_scheduler.dispatch.cluster_backoff import ClusterBackoff
from moorline_scheduler.dispatch.constraints import FleetConstraints
from moorline_scheduler.dispatch.feeder import QueueFeeder
from moorline_scheduler.dispatch.sample import Sample
from moorline_scheduler.dispatch.status_sync import StatusSync
from moorline_scheduler.store import lifecycle
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduler.store.workloads import WorkloadStore, Write
from moorline_scheduling.fleet.choice import Target
from moorline_scheduling.queue.heap import QueuedPod
from moorline_scheduling.queue.scheduling_queue import SchedulingQueue

_DECISIONS_PER_MESSAGE = 128
_MOST_COMMITS_PER_CLUSTER = 256
_CONFLICT_BACKOFF = Backoff(first=0.01, longest=0.5)
_OUTAGE_BACKOFF = Backoff(first=0.5, longest=0.5)
_RIVAL_SECONDS = 0.05


class Assignment(NamedTuple):
    """A pod in flight, and where the cycle has decided to put it."""

    pod: QueuedPod[Key]
    workload: Workload
    target: Target
    sample: Sample

    @property
    def fixed(self) -> tuple[FixedUse, ...]:
        cluster = self.target.cluster
        return (self.sample.offers.get(cluster) or self.sample.preemptions[cluster]).fixed


class _Commit(NamedTuple):
    """An assignment whose target is stored."""

    assignment: Assignment
    workload: Workload
    revision: int

    def decision(self) -> m.Decision:
        sample = self.assignment.sample
        return m.Decision(
            attempt=self.workload.attempt,
            bundle=replace(sample.bundle, pod=self.workload.pod),
            nodes=self.assignment.target.nodes,
            anywhere=sample.is_fast_path or not sample.offers,
            preempt=not sample.offers,
            submitted=self.workload.submitted,
        )

    def write_after(self, outcome: m.Outcome) -> Write:
        return Write(self.workload.key, lifecycle.after(self.workload, outcome), self.revision)


def delay_after(failure: Conflict | Unavailable) -> Callable[[int], float]:
    """Returns how long a pod backs off after a write of its record has failed. The mirror will show what is stored."""
    return (_CONFLICT_BACKOFF if isinstance(failure, Conflict) else _OUTAGE_BACKOFF).delay


class Committer:
    def __init__(
        self,
        *,
        bus: Bus,
        queue: SchedulingQueue[Key],
        store: WorkloadStore,
        registry: SiteRegistry,
        constraints: FleetConstraints,
        backoff: ClusterBackoff,
        feeder: QueueFeeder,
        status_sync: StatusSync,
        delivery: Delivery,
        clock: Clock,
    ) -> None:
        self._bus = bus
        self._queue = queue
        self._store = store
        self._registry = registry
        self._constraints = constraints
        self._backoff = backoff
        self._feeder = feeder
        self._status_sync = status_sync
        self._delivery = delivery
        self._clock = clock
        self._in_flight: Counter[str] = Counter()

    def capacity(self, cluster: str) -> int:
        """Returns how many more pods the cluster can be sent now."""
        return _MOST_COMMITS_PER_CLUSTER - self._in_flight[cluster]

    def busy_clusters(self) -> set[str]:
        return {cluster for cluster in self._in_flight if self.capacity(cluster) <= 0}

    def start(self, assignments: list[Assignment], tasks: asyncio.TaskGroup) -> asyncio.Task[list[asyncio.Task[None]]]:
        """Takes over the pods' attempts. The task ends once they are sent, and returns a task for each message."""
        self._in_flight.update(assignment.target.cluster for assignment in assignments)
        return tasks.create_task(self._store_and_send(assignments, tasks))

    async def _store_and_send(
        self, assignments: list[Assignment], tasks: asyncio.TaskGroup
    ) -> list[asyncio.Task[None]]:
        commits = await self._withdraw_contested(await self._store_targets(assignments))
        by_cluster: dict[str, dict[Key, _Commit]] = {}
        for commit in commits:
            by_cluster.setdefault(commit.assignment.target.cluster, {})[commit.workload.key] = commit
        sending = []
        for cluster, own in by_cluster.items():
            early = [commit for commit in own.values() if self._delivery.awaits_objects(commit.workload)]
            for commit in early:
                del own[commit.workload.key]
            sending += self._send_all(cluster, own, tasks)
            if early:
                sending.append(tasks.create_task(self._send_after_objects(cluster, early, tasks)))
        return sending

    def _send_all(
        self, cluster: str, commits: dict[Key, _Commit], tasks: asyncio.TaskGroup
    ) -> list[asyncio.Task[None]]:
        sending = []
        for decisions in batches((commit.decision() for commit in commits.values()), _DECISIONS_PER_MESSAGE):
            batch = [commits[decision.attempt.pod] for decision in decisions]
            sending.append(tasks.create_task(self._send(cluster, batch, decisions)))
        return sending

    async def _send_after_objects(self, cluster: str, commits: list[_Commit], tasks: asyncio.TaskGroup) -> None:
        """Sends pods once their cluster has their Namespace, ServiceAccount and the like."""
        objections = await asyncio.gather(*(self._delivery.objection_to(commit.workload) for commit in commits))
        pairs = list(zip(commits, objections, strict=True))
        self._send_all(cluster, {commit.workload.key: commit for commit, objection in pairs if not objection}, tasks)
        if refused := [(commit, m.Refused(objection)) for commit, objection in pairs if objection]:
            self._in_flight[cluster] -= len(refused)
            await self._store_outcomes(cluster, refused)

    async def _store_targets(self, assignments: list[Assignment]) -> list[_Commit]:
        if not assignments:
            return []
        targeted = [lifecycle.targeted(one.workload, one.target.cluster, one.fixed) for one in assignments]
        writes = [Write(one.pod.key, new, one.pod.version) for one, new in zip(assignments, targeted, strict=True)]
        results = await self._store.write_all(writes)
        self._registry.advance()
        commits = []
        for assignment, workload, result in zip(assignments, targeted, results, strict=True):
            if isinstance(result, int):
                commits.append(_Commit(assignment=assignment, workload=workload, revision=result))
            else:
                self._in_flight[assignment.target.cluster] -= 1
                self._queue.back_off(assignment.pod, delay_after(result))
        return commits

    async def _withdraw_contested(self, commits: list[_Commit]) -> list[_Commit]:
        """Takes back each target whose claim, address, MAC or tie was sent elsewhere. Returns the rest.

        Each scheduler first stores its target and then looks for the other's, so at least one of two sees its rival.
        """
        losers = [commit for commit in commits if self._may_have_rival(commit.workload)]
        if not losers:
            return commits
        with contextlib.suppress(Unavailable):
            await self._store.catch_up_fully()
            losers = [commit for commit in losers if self._constraints.has_rival(commit.workload)]
        await self._store.write_all([commit.write_after(m.Refused()) for commit in losers])
        for assignment, _, _ in losers:
            self._in_flight[assignment.target.cluster] -= 1
            self._queue.back_off(assignment.pod, lambda _: random.uniform(0, _RIVAL_SECONDS))  # both may have given way
        lost = {commit.workload.key for commit in losers}
        return [commit for commit in commits if commit.workload.key not in lost]

    def _may_have_rival(self, workload: Workload) -> bool:
        return bool(workload.named_claims or workload.fixed or self._constraints.is_tied(workload))

    async def _send(self, cluster: str, commits: list[_Commit], decisions: tuple[m.Decision, ...]) -> None:
        request = m.Commit(ticket=commits[0].assignment.sample.tickets[cluster], decisions=decisions)
        try:
            with metrics.COMMIT.time():
                outcomes = (await self._bus.call(subjects.COMMIT, request, cluster)).outcomes
        except RemoteError as error:
            outcomes = (m.Unknown(str(error)),) * len(commits)
        self._in_flight[cluster] -= len(commits)
        for name, count in Counter(map(m.outcome_name, outcomes)).items():
            metrics.COMMITS.labels(name).inc(count)
        placed = await self._store_outcomes(cluster, list(zip(commits, outcomes, strict=True)))
        if not placed:
            return
        try:
            await self._bus.call(subjects.RECORDED, m.Attempts(tuple(workload.attempt for workload in placed)), cluster)
        except RemoteError:
            for workload in placed:  # being asked about a pod tells the agent as much
                self._status_sync.add(cluster, workload.key)

    async def _store_outcomes(self, cluster: str, outcomes: Sequence[tuple[_Commit, m.Outcome]]) -> list[Workload]:
        """Ends the pods' attempts, and returns those now `placed`. One that stays `committing` gets settled."""
        now = self._clock.time()
        writes = []
        for commit, outcome in outcomes:
            if isinstance(outcome, m.Done):
                metrics.END_TO_END.observe(max(0, now - commit.workload.submitted))
            elif isinstance(outcome, m.Refused):
                self._note_refusal(commit.workload, cluster, outcome.objection)
            if not isinstance(outcome, m.Unknown) or outcome.waiting:
                writes.append(commit.write_after(outcome))
        results = await self._store.write_all(writes)
        for commit, _ in outcomes:
            self._queue.done(commit.assignment.pod)
        placed = []
        for write, result in zip(writes, results, strict=True):
            if not isinstance(result, int):
                self._status_sync.add(cluster, write.key)
            elif write.workload and write.workload.stage == "placed":
                placed.append(write.workload)
        return placed

    def _note_refusal(self, workload: Workload, cluster: str, reason: str) -> None:
        if seconds := self._backoff.note_refusal(workload, cluster, reason):
            self._clock.call_later(seconds + 0.01, lambda: self._feeder.requeue(workload.key))

"""The hub's scheduling cycle: pop the most urgent pods, sample the clusters, decide, and commit or park each pod."""

import asyncio
import math
from collections import Counter, deque
from dataclasses import dataclass, field

from moorline_common.bus.batching import MAX_BATCH_BYTES
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import task_scope, yield_to_others
from moorline_model.codec import encode
from moorline_model.k8s.meta import Key
from moorline_model.reasons.verdicts import Invalid, Verdict
from moorline_scheduler import metrics
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.dispatch.commit import Assignment, Committer, delay_after
from moorline_scheduler.dispatch.constraints import FleetConstraints
from moorline_scheduler.dispatch.sample import ClusterSampler, Sample
from moorline_scheduler.store import lifecycle
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduler.store.workloads import WorkloadStore, Write
from moorline_scheduling.fleet.choice import FALLBACKS, ClusterSelector, Target
from moorline_scheduling.queue.backlogs import SMALLEST_BATCH, next_batch_size
from moorline_scheduling.queue.heap import QueuedPod
from moorline_scheduling.queue.scheduling_queue import SchedulingQueue

_BURST_PODS_PER_SECOND = 64
_PAUSE_SECONDS = 0.05
_RECOVERY_SECONDS = 3
"""After a restart of the store, pods are told that the hub is recovering only if that lasts longer than this."""


@dataclass
class _Decisions:
    assigned: list[Assignment] = field(default_factory=list)
    unschedulable: list[tuple[QueuedPod[Key], Verdict]] = field(default_factory=list)
    deferred: list[tuple[QueuedPod[Key], frozenset[str]]] = field(default_factory=list)
    """Each pod that fits, with the clusters that it has to wait for."""


class SchedulingCycle:
    def __init__(
        self,
        *,
        queue: SchedulingQueue[Key],
        store: WorkloadStore,
        clusters: ClusterHealth,
        constraints: FleetConstraints,
        sampler: ClusterSampler,
        committer: Committer,
        clock: Clock,
    ) -> None:
        self._queue = queue
        self._store = store
        self._clusters = clusters
        self._constraints = constraints
        self._sampler = sampler
        self._committer = committer
        self._clock = clock
        self._recent_pods = 0.0
        self._last_cycle_at = 0.0
        self._ready = asyncio.Event()
        queue.on_ready(self._ready.set)

    async def run(self) -> None:
        size = SMALLEST_BATCH
        async with task_scope() as tasks:
            while True:
                if self._is_hub_restarting():
                    await self._clock.sleep(_PAUSE_SECONDS)
                elif batch := self._queue.pop(size, live=self._clusters.live(), busy=self._committer.busy_clusters()):
                    handled = await self._schedule(batch, tasks)
                    size = next_batch_size(handled)
                    await (yield_to_others() if handled else self._clock.sleep(_PAUSE_SECONDS))
                elif (seconds := self._queue.seconds_until_ready()) == 0:  # their clusters are all busy
                    await self._clock.sleep(_PAUSE_SECONDS)
                else:
                    await self._clock.wait_for(self._ready, seconds)

    async def _schedule(self, batch: list[QueuedPod[Key]], tasks: asyncio.TaskGroup) -> int:
        """Runs one cycle. Returns how many of the pods were committed, parked or newly put into a backlog."""
        workloads = {pod.key: self._store.workloads[pod.key] for pod in batch}

        # 1. Ask the clusters once for each signature.
        samples = self._empty_samples(batch, workloads)
        with metrics.SAMPLE.time():
            is_burst = self._count_arrivals(len(batch)) > _BURST_PODS_PER_SECOND
            await self._sampler.fill(list(samples.values()), is_burst=is_burst, busy=self._committer.busy_clusters())

        # 2. Decide for each pod, in the queue's order.
        with metrics.DECIDE.time():
            decisions = self._decide(batch, workloads, samples)
        backlogged = sum(self._queue.defer(pod, clusters) for pod, clusters in decisions.deferred)
        now = self._clock.monotonic()
        for pod in [assignment.pod for assignment in decisions.assigned] + [pod for pod, _ in decisions.unschedulable]:
            metrics.QUEUE.observe(now - pod.queued_at)
        for signature, count in Counter(assignment.pod.signature for assignment in decisions.assigned).items():
            self._queue.wake_signature(signature, 2 * count)

        # 3. Commit, and park those that fit nowhere.
        starting = self._committer.start(decisions.assigned, tasks)
        needs_reservations = decisions.deferred or not all(map(self._is_independent, decisions.assigned))
        commits = await starting if needs_reservations else []
        await self._park(decisions.unschedulable, workloads)
        if commits:  # lets the agents reserve, so that the next sample sees it; a slow one is not waited for
            await asyncio.wait(commits, timeout=_PAUSE_SECONDS)
        return len(decisions.assigned) + len(decisions.unschedulable) + backlogged

    def _is_hub_restarting(self) -> bool:
        hub = self._clusters.hub
        return bool(hub.awaits("pods")) and 0 <= self._clock.time() - hub.began < _RECOVERY_SECONDS

    def _count_arrivals(self, pods: int) -> float:
        """Adds pods to a count that decays by a factor of e each second, and returns it."""
        now = self._clock.monotonic()
        self._recent_pods = self._recent_pods * math.exp(self._last_cycle_at - now) + pods
        self._last_cycle_at = now
        return self._recent_pods

    def _empty_samples(self, batch: list[QueuedPod[Key]], workloads: dict[Key, Workload]) -> dict[str, Sample]:
        """The oldest pod speaks for its signature, so none from before a recovery passes on a newer one's word."""
        samples: dict[str, Sample] = {}
        for pod in batch:
            if pod.signature in samples:
                samples[pod.signature].pods += 1
                continue
            bundle = self._store.dependencies.bundle(workloads[pod.key])
            verdicts: dict[str, Verdict] = {**self._constraints.ruled_out(workloads[pod.key])}
            if len(encode(bundle)) > MAX_BATCH_BYTES:
                too_large = Invalid(f"with its claims and classes, the pod has more than {MAX_BATCH_BYTES} bytes")
                verdicts = dict.fromkeys(self._clusters.known(), too_large)
            samples[pod.signature] = Sample(bundle=bundle, pods=1, verdicts=verdicts)
        return samples

    def _decide(
        self, batch: list[QueuedPod[Key]], workloads: dict[Key, Workload], samples: dict[str, Sample]
    ) -> _Decisions:
        decisions = _Decisions()
        selector = ClusterSelector(self._committer.capacity)
        backlog_heads = deque(self._queue.backlogs.heads())
        members = self._clusters.known()
        hopeless = {signature: one for signature, one in samples.items() if not (one.offers or one.preempting_cluster)}
        verdicts = {signature: sample.verdict(members) for signature, sample in hopeless.items()}
        given: set[Key | str] = set()  # a claim, fixed address, MAC or tie goes to one pod a cycle
        ties: dict[str, str | None] = {}
        for pod in batch:
            while backlog_heads and backlog_heads[0][0] < pod:
                selector.close(backlog_heads.popleft()[1])
            if pod.signature in verdicts:
                decisions.unschedulable.append((pod, verdicts[pod.signature]))
                continue
            sample = samples[pod.signature]
            exclusive: set[Key | str] = {*workloads[pod.key].named_claims, *sample.fixed_values}
            if pod.signature not in ties:
                ties[pod.signature] = self._constraints.tie_of(workloads[pod.key])
            exclusive.update(filter(None, [ties[pod.signature]]))
            if cluster := sample.preempting_cluster:
                exclusive.add(pod.signature)  # the next such pod may find cheaper victims in another cluster
                if given.isdisjoint(exclusive) and self._committer.capacity(cluster) > 0:
                    decisions.assigned.append(Assignment(pod, workloads[pod.key], Target(cluster, ()), sample))
                    given |= exclusive
                else:
                    decisions.deferred.append((pod, frozenset([cluster])))
                continue
            fallbacks = 0 if sample.is_fast_path else FALLBACKS
            if given.isdisjoint(exclusive) and (target := selector.select(pod.signature, sample.offers, fallbacks)):
                decisions.assigned.append(Assignment(pod, workloads[pod.key], target, sample))
                given |= exclusive
            else:
                decisions.deferred.append((pod, sample.preferred_clusters))
                selector.close(sample.preferred_clusters)
        return decisions

    async def _park(self, pods: list[tuple[QueuedPod[Key], Verdict]], workloads: dict[Key, Workload]) -> None:
        """Writes each verdict that is new to its pod's record, and parks the pods."""
        writes = [
            Write(pod.key, lifecycle.found_unschedulable(workloads[pod.key], verdict), pod.version)
            for pod, verdict in pods
            if workloads[pod.key].verdict != verdict
        ]
        results = dict(zip((write.key for write in writes), await self._store.write_all(writes), strict=True))
        for pod, verdict in pods:
            result = results.get(pod.key, pod.version)
            if isinstance(result, int):
                self._queue.park(pod, verdict, version=result)
            else:
                self._queue.back_off(pod, delay_after(result))

    def _is_independent(self, assignment: Assignment) -> bool:
        """Returns whether the next cycle need not see the pod reserved. The fast path gets other nodes each time."""
        workload = assignment.workload
        is_bound_to_others = workload.named_claims or assignment.fixed or self._constraints.is_tied(workload)
        return assignment.sample.is_fast_path and not is_bound_to_others

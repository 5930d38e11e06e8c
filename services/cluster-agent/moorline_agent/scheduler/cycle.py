"""Schedules the cluster's own pods, those with `schedulerName: moorline`. It needs no hub."""

import asyncio
import functools
import heapq
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from moorline_agent import metrics
from moorline_agent.cluster import TURN_SECONDS, Cluster
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_agent.controllers.pod_status import PodStatusWriter
from moorline_agent.metrics import Stopwatch
from moorline_agent.scheduler import binder
from moorline_agent.scheduler.evaluator import OVER_BUDGET
from moorline_agent.scheduler.pipelines import Pipeline
from moorline_common.runtime.tasks import nudged, run_until_first
from moorline_kube.client import API_ERRORS, CONFLICT, ApiError
from moorline_model import kinds, names
from moorline_model.api.reports import ScaleUpStatus
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.reasons.verdicts import WAITS_FOR_PODS, Invalid, Unschedulable
from moorline_scheduling.framework.runtime import Feasible, reserve
from moorline_scheduling.resolved_pod import ResolvedPod, pod_signature

_WAKE_PAUSE_SECONDS = 0.1
_SWEEP_SECONDS = 15
_LONGEST_BACKOFF_SECONDS = 120
log = logging.getLogger(__name__)


class _Turn(NamedTuple):
    urgency: int
    created: str
    arrival: int
    key: Key


class Scheduler:
    def __init__(self, cluster: Cluster, addressing: GrantSync) -> None:
        self._cluster, self._addressing, self._reasons = cluster, addressing, PodStatusWriter(cluster)
        self._turns: dict[Key, _Turn] = {}
        """Every pod that is ours to place. It is also in at most one of the three below."""
        self._queued: set[Key] = set()
        self._parked: dict[Key, Unschedulable | Invalid] = {}
        self._busy: set[Key] = set()
        self._missed: set[Key] = set()
        """Busy pods that were woken meanwhile."""
        self._heap: list[_Turn] = []
        self._failures: dict[Key, tuple[int, float]] = {}
        self._known_misses: dict[str, Unschedulable | Invalid] = {}
        self._misses_as_of = (0, 0)
        self._stuck: dict[Key, tuple[str, Unschedulable, ScaleUpStatus | None]] = {}
        """Pods whose last try found no node, with their shapes. Unlike `_parked`, it keeps one that is tried again."""
        self.on_stuck: Callable[[], None] = lambda: None
        self._arrivals = 0
        self._work_waits, self._changed = asyncio.Event(), cluster.watcher()
        cluster.informer.listen(kinds.POD, self._pod_changed)
        cluster.informer.listen(kinds.CLAIM, self._claim_changed)

    async def run(self) -> None:
        await run_until_first(self._schedule(), self._wake(), self._reasons.run())

    def waiting(self) -> int:
        return len(self._turns)

    def stuck(self) -> list[list[Pod]]:
        """The pods that fit no node, by shape, most urgent first."""
        pods, shapes = self._cluster.informer.of(kinds.POD), dict[str, list[Pod]]()
        for key in sorted(self._stuck, key=self._turns.__getitem__):
            if pods[key].uid not in self._cluster.state.pods.by_uid:
                shapes.setdefault(self._stuck[key][0], []).append(pods[key])
        return list(shapes.values())

    def outlook(self, key: Key) -> ScaleUpStatus | None:
        return self._stuck[key][2] if key in self._stuck else None

    def advise(self, key: Key, outlook: ScaleUpStatus) -> None:
        if key in self._stuck and self._stuck[key][2] != outlook:
            shape, verdict, _ = self._stuck[key]
            self._stuck[key] = shape, verdict, outlook
            self._reasons.unschedulable(self._cluster.informer.of(kinds.POD)[key], verdict.reason_with(outlook))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and _is_ours(new):
            self._arrivals += 1
            arrival = self._turns[new.key].arrival if new.key in self._turns else self._arrivals
            self._turns[new.key] = _Turn(-new.spec.priority, new.metadata.creation_timestamp or "", arrival, new.key)
            if not old or (pod_signature(old), old.claim_names) != (pod_signature(new), new.claim_names):
                self._queue(new.key)
        elif (pod := new or old) and self._turns.pop(pod.key, None):
            self._parked.pop(pod.key, None)
            self._stuck.pop(pod.key, None)
            self._failures.pop(pod.key, None)

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new and (not old or old.status != new.status):
            for key in self._cluster.users[new.key]:
                self._queue(key)

    def _queue(self, key: Key) -> None:
        resting = time.monotonic() < self._failures.get(key, (0, 0))[1]
        if key in self._busy:
            self._missed.add(key)
        elif key in self._turns and key not in self._queued and not resting:
            self._parked.pop(key, None)
            self._queued.add(key)
            heapq.heappush(self._heap, self._turns[key])
            self._work_waits.set()

    async def _wake(self) -> None:
        state, swept = self._cluster.state, time.monotonic()
        openings, arrivals = state.openings, state.arrivals
        while True:
            await nudged(self._changed, _SWEEP_SECONDS)
            sweep = time.monotonic() - swept >= _SWEEP_SECONDS  # keeps the numbers in reasons fresh
            if sweep:
                swept, self._known_misses = time.monotonic(), {}
            if sweep or state.openings != openings:
                for key in list(self._parked):
                    self._queue(key)
            elif state.arrivals != arrivals:
                for key, verdict in list(self._parked.items()):
                    if isinstance(verdict, Unschedulable) and any(
                        each.code in WAITS_FOR_PODS for each in verdict.shortages
                    ):
                        self._queue(key)
            openings, arrivals = state.openings, state.arrivals
            await asyncio.sleep(_WAKE_PAUSE_SECONDS)

    async def _schedule(self) -> None:

        async with asyncio.TaskGroup() as tasks:
            while True:
                while not self._heap:
                    self._work_waits.clear()
                    await self._work_waits.wait()
                watch = Stopwatch()
                pipeline = await self._cluster.pipelines.take()
                watch.lap("queue_time")
                key = heapq.heappop(self._heap).key
                self._queued.discard(key)
                self._busy.add(key)
                tasks.create_task(self._attend(key, watch, pipeline))
                await asyncio.sleep(0)

    async def _attend(self, key: Key, watch: Stopwatch, pipeline: Pipeline) -> None:
        cluster, failure = self._cluster, None
        try:
            with pipeline:
                async with cluster.turn(key, TURN_SECONDS):
                    watch.lap("node_lock_time")
                    await cluster.evaluator.breathe()
                    if (pod := cluster.informer.of(kinds.POD).get(key)) and _is_ours(pod):
                        failure = await self._place(pod, watch, pipeline)
        except Exception as error:
            if not isinstance(error, API_ERRORS):
                log.exception("cannot schedule pod %s", "/".join(key))
            failure = error
        pod = cluster.informer.of(kinds.POD).get(key)
        self._busy.discard(key)
        if pod and failure and key in self._turns:
            self._back_off(pod, failure)
        elif key in self._missed:
            self._queue(key)
        self._missed.discard(key)

    async def _place(self, pod: Pod, watch: Stopwatch, pipeline: Pipeline) -> Exception | None:
        def failed(failure: Exception) -> None:
            pipeline.give_up()
            self._tell_failure(pod, failure)

        cluster, state = self._cluster, self._cluster.state
        if pod.uid in state.pods.by_uid:  # bound, and the watch has yet to show it
            return None
        with watch.phase("fetch_node_info"):
            resolved = state.resolve(pod)
        if isinstance(resolved, ResolvedPod) and not all(asked.claim.uid for asked in resolved.claims):
            return None  # Kubernetes has yet to make the pod's claims; the pod changes when it has
        with watch.phase("binding_pipeline"):
            outcome = self._evaluate(resolved) if isinstance(resolved, ResolvedPod) else resolved
            reservation = None
            if isinstance(resolved, ResolvedPod) and isinstance(outcome, Feasible):
                reservation = reserve(state, resolved, outcome.fits[0], time.time())
        if reservation is None:
            assert not isinstance(outcome, Feasible)
            return await self._park(pod, outcome)
        self._stuck.pop(pod.key, None)
        with reservation, watch.phase("commit_decision"):
            failure = await binder.bind(cluster, reservation, watch, failed)
        metrics.COMMITS.labels("refused" if failure else "done").inc()
        if failure is None:
            watch.finish()
            self._reasons.scheduled(pod, reservation.node)
            cluster.notify()
        return failure

    def _evaluate(self, resolved: ResolvedPod) -> Feasible | Unschedulable | Invalid:
        """Pods of one shape share a miss, until something opens."""
        state = self._cluster.state
        if self._misses_as_of != (state.openings, state.arrivals):
            self._misses_as_of, self._known_misses = (state.openings, state.arrivals), {}
        claims = [asked.claim for asked in resolved.claims]
        plain = not any(
            claim.status.allocation or claim.metadata.deletion_timestamp or claim.unreadable for claim in claims
        )
        shape = functools.partial(pod_signature, resolved.pod, [claim.spec for claim in claims])
        if plain and self._known_misses and (known := self._known_misses.get(shape())):
            return known
        outcome = self._cluster.evaluator.evaluate(resolved, weights=self._cluster.config.weights)
        if plain and not isinstance(outcome, Feasible) and outcome != OVER_BUDGET:
            self._known_misses[shape()] = outcome
        return outcome

    async def _park(self, pod: Pod, verdict: Unschedulable | Invalid) -> Exception | None:
        """All or nothing: a pod that does not fit keeps no claim from an earlier, interrupted attempt."""
        self._parked[pod.key] = verdict
        self._note_stuck(pod, verdict)
        self._addressing.want(verdict.wants if isinstance(verdict, Unschedulable) else ())
        stranded = isinstance(verdict, Unschedulable) and any(
            each.code == "claim-elsewhere" for each in verdict.shortages
        )
        held = [
            claim.key
            for claim in self._cluster.claims_of(pod)
            if any(consumer.uid == pod.uid for consumer in claim.status.reserved_for)
            or (stranded and _is_abandoned(claim) and not self._cluster.state.is_reserved(claim.key))
        ]
        try:
            if held:
                await binder.undo(self._cluster, pod, held)
        except API_ERRORS as error:
            return error
        return None

    def _note_stuck(self, pod: Pod, verdict: Unschedulable | Invalid) -> None:
        earlier = self._stuck.pop(pod.key, None)
        if isinstance(verdict, Invalid) or verdict == OVER_BUDGET:  # a new node would make no difference
            return self._reasons.unschedulable(pod, verdict.reason)
        outlook = earlier[2] if earlier else None
        self._stuck[pod.key] = pod_signature(pod), verdict, outlook
        self._reasons.unschedulable(pod, verdict.reason_with(outlook))
        return None if earlier else self.on_stuck()

    def _back_off(self, pod: Pod, failure: Exception) -> None:
        count = self._failures.get(pod.key, (0, 0))[0] + 1
        seconds = min((0.02 if _is_race(failure) else 0.5) * 2 ** min(count, 16), _LONGEST_BACKOFF_SECONDS)
        self._failures[pod.key] = count, time.monotonic() + seconds
        self._tell_failure(pod, failure)
        asyncio.get_running_loop().call_later(seconds + 0.01, self._queue, pod.key)

    def _tell_failure(self, pod: Pod, failure: Exception) -> None:
        if not isinstance(failure, API_ERRORS):
            self._reasons.unschedulable(pod, f"Moorline failed on this pod: {type(failure).__name__}: {failure}")
        elif not _is_race(failure):
            self._reasons.unschedulable(pod, f"the cluster refused the pod's claims or binding: {failure}")


def _is_race(failure: Exception) -> bool:
    return isinstance(failure, ApiError) and failure.status == CONFLICT


def _is_ours(pod: Pod) -> bool:
    """A gated pod's condition belongs to the API server until its gates are gone."""
    spec = pod.spec
    waiting = not (spec.node_name or spec.scheduling_gates or pod.finished or pod.metadata.deletion_timestamp)
    return waiting and spec.scheduler_name == names.SCHEDULER and names.WORKLOAD not in pod.metadata.annotations


def _is_abandoned(claim: ResourceClaim) -> bool:
    allocated = claim.status.allocation is not None and names.KUBERNETES_FINALIZER in claim.metadata.finalizers
    return allocated and not claim.status.reserved_for

"""Schedules the cluster's own pods, those with `schedulerName: moorline`. It needs no hub.

A pod that was created with a `nodeName` is not bound, and only has its claims allocated on that node.
"""

import functools
from dataclasses import dataclass

from msgspec.structs import replace

from moorline_agent import metrics
from moorline_agent.cluster import Cluster, created_at, is_fleet_pod
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_agent.controllers.pod_status import PodStatusWriter
from moorline_agent.rollback import undo_bind
from moorline_agent.scheduler.attempt import Attempt, PodQueue, PodSource, Writes
from moorline_agent.scheduler.binder import Binder, is_race
from moorline_agent.scheduler.evaluator import Evaluator, resolved_signature
from moorline_common.errors import RemoteError
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_model import kinds, names
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import lease_of
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Unschedulable, Verdict, codes_of
from moorline_scheduling.cache.reservation import Reservation
from moorline_scheduling.engine import OVER_BUDGET, internal_error, reserve
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.plugins import CLAIMS_ONLY
from moorline_scheduling.resolved_pod import NETWORKS_LABEL, ResolvedPod, pod_signature

_RACE_BACKOFF = Backoff(first=0.04, longest=120)
_FAILURE_BACKOFF = Backoff(first=1, longest=120)


@dataclass(frozen=True, slots=True)
class LocalPodKey:
    pod: Key
    source: PodSource


class LocalPods:
    """The PodSource for the pods that were created in the cluster."""

    def __init__(
        self,
        *,
        cluster: Cluster,
        queue: PodQueue,
        evaluator: Evaluator,
        binder: Binder,
        grants: GrantSync,
        status: PodStatusWriter,
        clock: Clock,
    ) -> None:
        self._cluster = cluster
        self._queue = queue
        self._evaluator = evaluator
        self._binder = binder
        self._grants = grants
        self._status = status
        self._clock = clock
        self._pending: set[Key] = set()

    async def run(self) -> None:
        """Starts to queue the pods, once the cluster's grants are known to be valid."""
        await self._grants.confirmed()
        self._cluster.informer.listen(kinds.CLAIM, self._on_claim)
        self._cluster.informer.listen(kinds.POD, self._on_pod)

    def pending_count(self) -> int:
        return len(self._pending)

    def reserve(self, attempt: Attempt) -> Writes | None:
        state = self._cluster.state
        pod = self._cluster.pod(attempt.entry.key.pod)
        if pod is None or not self._is_pending(pod) or self._is_taken_care_of(pod):
            self._queue.done(attempt.entry)
            return None
        with attempt.stopwatch.phase("fetch_node_info"):
            resolved = state.resolve(pod)
        if not isinstance(resolved, ResolvedPod):
            return self._park(attempt, pod, resolved, signature=pod.uid)
        if not all(entry.claim.uid or entry.label == NETWORKS_LABEL for entry in resolved.claims):
            self._queue.done(attempt.entry)  # Kubernetes has yet to make the pod's claims; the pod changes when it has
            return None
        with attempt.stopwatch.phase("binding_pipeline"):
            signature = _signature(resolved) if self._queue.has_parked else ""
            outcome = self._evaluate(resolved, signature)
            if not isinstance(outcome, Feasible):
                return self._park(attempt, pod, outcome, signature or _signature(resolved))
            reservation = reserve(state, resolved, outcome.fits[0], self._clock.time())
        self._queue.wake_signature(signature, 2)
        return functools.partial(self._allocate_in_place if pod.spec.node_name else self._bind, attempt, reservation)

    def fail(self, attempt: Attempt, error: Exception) -> None:
        self.warn(attempt, error)
        self._queue.back_off(attempt.entry, (_RACE_BACKOFF if is_race(error) else _FAILURE_BACKOFF).delay)

    def warn(self, attempt: Attempt, error: Exception) -> None:
        pod = self._cluster.pod(attempt.entry.key.pod)
        if pod is None or is_race(error):
            return
        if isinstance(error, RemoteError):
            self._status.failed(pod, f"the cluster refused the pod's claims or binding: {error}")
        else:
            self._status.failed(pod, internal_error(error).reason)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new and self._is_pending(new):
            is_news = new.key not in self._pending
            self._pending.add(new.key)
            if is_news or not old or _has_changed(old, new):
                self._enqueue(new)
        elif old and old.key in self._pending:
            self._pending.remove(old.key)
            self._queue.delete(LocalPodKey(old.key, self))
            self._status.forget(old.key)

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if self._pending and new and (not old or old.status != new.status):
            for key in self._cluster.pods_using[new.key] & self._pending:
                if (pod := self._cluster.pod(key)) and not self._is_taken_care_of(pod):
                    self._enqueue(pod)

    def _is_pending(self, pod: Pod) -> bool:
        """Returns whether the pod is ours to place. A gated pod's condition belongs to the API server."""
        spec = pod.spec
        if spec.scheduling_gates or pod.finished or pod.metadata.deletion_timestamp:
            return False
        if spec.scheduler_name != names.SCHEDULER or is_fleet_pod(pod):
            return False
        return not spec.node_name or (bool(spec.resource_claims) and self._lacks_allocation(pod))

    def _lacks_allocation(self, pod: Pod) -> bool:
        if pod.has_started:
            return False
        claims = self._cluster.claims_of(pod)
        made = {status.name for status in pod.status.resource_claim_statuses}
        all_named = all(entry.resource_claim_name or entry.name in made for entry in pod.spec.resource_claims)
        reserved = [claim for claim in claims if any(one.uid == pod.uid for one in claim.status.reserved_for)]
        if not all_named or len(reserved) < len(pod.claim_names):
            return True
        return names.INTERFACES not in pod.metadata.annotations and any(map(lease_of, claims))

    def _is_taken_care_of(self, pod: Pod) -> bool:
        return not pod.spec.node_name and self._cluster.is_placed(pod)

    def _enqueue(self, pod: Pod) -> None:
        self._queue.add(LocalPodKey(pod.key, self), priority=pod.spec.priority, created=created_at(pod))

    def _evaluate(self, resolved: ResolvedPod, signature: str) -> Feasible | Verdict:
        """Evaluates the pod, unless pods like it are parked with a verdict that no event has put in doubt."""
        known = self._queue.known_verdict(signature)
        if known is not None and known != OVER_BUDGET:
            return known
        if node := resolved.pod.spec.node_name:
            outcome = self._evaluator.evaluate(resolved, among=[node], weights={}, registry=CLAIMS_ONLY)
            return replace(outcome, more_nodes_help=False) if isinstance(outcome, Unschedulable) else outcome
        return self._evaluator.evaluate(resolved, weights=self._cluster.config.weights)

    async def _bind(self, attempt: Attempt, reservation: Reservation) -> None:
        with reservation, attempt.stopwatch.phase("commit_decision"):
            failure = await self._binder.bind(attempt, reservation)
        metrics.COMMITS.labels("refused" if failure else "done").inc()
        if failure:
            self.fail(attempt, failure)
            return
        attempt.stopwatch.finish()
        self._status.scheduled(reservation.pod, reservation.node)
        self._queue.done(attempt.entry)

    async def _allocate_in_place(self, attempt: Attempt, reservation: Reservation) -> None:
        with reservation:
            await self._binder.allocate_in_place(attempt, reservation)
        self._queue.done(attempt.entry)
        if pod := self._cluster.pod(reservation.pod.key):
            self._on_pod(pod, pod)

    def _park(self, attempt: Attempt, pod: Pod, verdict: Verdict, signature: str) -> Writes | None:
        """Parks a pod that does not fit. It keeps no claim from an earlier attempt that was interrupted."""
        self._status.unschedulable(pod, verdict)
        if isinstance(verdict, Unschedulable):
            self._grants.want(verdict.wants)
        held = [claim.key for claim in self._cluster.claims_of(pod) if self._is_left_over(claim, pod, verdict)]

        async def undo_and_park() -> None:
            await undo_bind(self._cluster, pod, held)
            self._queue.park(attempt.entry, verdict, signature=signature)

        if held and not pod.spec.node_name:
            return undo_and_park
        self._queue.park(attempt.entry, verdict, signature=signature)
        return None

    def _is_left_over(self, claim: ResourceClaim, pod: Pod, verdict: Verdict) -> bool:
        if claim.status.reserved_for:
            return any(consumer.uid == pod.uid for consumer in claim.status.reserved_for)
        is_abandoned = claim.status.allocation is not None and names.KUBERNETES_FINALIZER in claim.metadata.finalizers
        is_in_the_way = is_abandoned and ReasonCode.CLAIM_ELSEWHERE in codes_of(verdict)
        return is_in_the_way and not self._cluster.state.is_reserved(claim.key)


def pods_wanting_nodes(cluster: Cluster, queue: PodQueue) -> list[list[Pod]]:
    """Returns the local pods that a new node might help, by signature, most urgent first."""
    groups = []
    for entries in queue.wanting_nodes():
        pods = (cluster.pod(entry.key.pod) for entry in entries if entry.signature)
        if unplaced := [pod for pod in pods if pod and not cluster.is_placed(pod)]:
            groups.append(unplaced)
    return groups


def _has_changed(old: Pod, new: Pod) -> bool:
    return old.claim_names != new.claim_names or pod_signature(old) != pod_signature(new)


def _signature(resolved: ResolvedPod) -> str:
    """Returns the pod's signature. One whose claims have a history is like no other pod."""
    for _, _, claim in resolved.claims:
        if claim.status.allocation or claim.metadata.deletion_timestamp or claim.unreadable:
            return resolved.pod.uid
    return resolved_signature(resolved)

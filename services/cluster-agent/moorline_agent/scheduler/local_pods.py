"""Schedules the cluster's own pods, those with `schedulerName: moorline`. It needs no hub.

A pod that was created with a `nodeName` is not bound, and only has its claims allocated on that node.
"""

import functools

from msgspec.structs import replace

from moorline_agent import metrics
from moorline_agent.cluster import Cluster, created_at, is_fleet_pod
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_agent.controllers.pod_status import PodStatusWriter
from moorline_agent.rollback import undo_bind
from moorline_agent.scheduler.attempt import (
    FAILURE_BACKOFF,
    Attempt,
    LocalPodKey,
    PodQueue,
    Writes,
    back_off,
    failure_text,
    is_race,
)
from moorline_agent.scheduler.binder import Binder
from moorline_agent.scheduler.evaluator import Evaluator, resolved_signature
from moorline_agent.scheduler.nominations import Nominations, Placement
from moorline_agent.scheduler.preemptor import Preemptor, needs_victims
from moorline_agent.scheduler.rollouts import Rollouts
from moorline_common.errors import Conflict
from moorline_common.runtime.clock import Clock
from moorline_model import kinds, names
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import lease_of
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Unschedulable, Verdict, codes_of
from moorline_scheduling.cache.node_table import Mask
from moorline_scheduling.cache.reservation import Reservation
from moorline_scheduling.engine import OVER_BUDGET, reserve
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.plugins import CLAIMS_ONLY
from moorline_scheduling.resolved_pod import NETWORKS_LABEL, ResolvedPod, pod_signature

_MOST_FAILURES = 8


class LocalPods:
    """The PodSource for the pods that were created in the cluster."""

    def __init__(
        self,
        *,
        cluster: Cluster,
        queue: PodQueue,
        evaluator: Evaluator,
        binder: Binder,
        nominations: Nominations,
        preemptor: Preemptor,
        rollouts: Rollouts,
        grants: GrantSync,
        status: PodStatusWriter,
        clock: Clock,
    ) -> None:
        self._cluster = cluster
        self._queue = queue
        self._evaluator = evaluator
        self._binder = binder
        self._nominations = nominations
        self._preemptor = preemptor
        self._rollouts = rollouts
        self._grants = grants
        self._status = status
        self._clock = clock
        self._pending: set[Key] = set()
        self._failed_on: dict[Key, list[str]] = {}
        """For each pod, the nodes on which its volumes or devices did not get ready."""

    async def run(self) -> None:
        """Starts to queue the pods, once the cluster's grants are known to be valid."""
        await self._grants.confirmed()
        self._nominations.resume()
        self._cluster.informer.listen(kinds.CLAIM, self._on_claim)
        self._cluster.informer.listen(kinds.POD, self._on_pod)

    def pending_count(self) -> int:
        return len(self._pending)

    def wanting_nodes(self) -> list[list[Pod]]:
        """Returns the pods that a new node might help, by signature, most urgent first."""
        groups = []
        for entries in self._queue.wanting_nodes():
            pods = (self._cluster.pod(entry.key.pod) for entry in entries if entry.signature)
            unplaced = [pod for pod in pods if pod and not self._cluster.is_placed(pod)]
            if unplaced and not self._rollouts.will_resolve(unplaced[0], self._status.verdict(unplaced[0].key)):
                groups.append(unplaced)
        return groups

    def on_withdrawn(self, pod: Pod, failed_on: str) -> None:
        """Queues a pod that has lost its nomination. After a failure it backs off, and other nodes come first."""
        if pod.key not in self._pending:
            return
        if not failed_on:
            self._enqueue(pod)
            return
        failures = self._failed_on.setdefault(pod.key, [])
        failures[:] = [*failures[-_MOST_FAILURES:], failed_on]
        self._clock.call_later(FAILURE_BACKOFF.delay(len(failures)), lambda: self._enqueue(pod))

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
            placement = self._place(resolved, signature)
            if not isinstance(placement, Placement):
                return self._park(attempt, pod, placement, signature or _signature(resolved))
        self._queue.wake_signature(signature, 2)
        if pod.spec.node_name:
            return functools.partial(self._allocate_in_place, attempt, placement.reservation)
        if placement.stage is None:
            return functools.partial(self._bind, attempt, placement.reservation)
        self._nominations.add(resolved, placement)
        self._queue.done(attempt.entry)
        return None

    def fail(self, attempt: Attempt, error: Exception) -> None:
        self.warn(attempt, error)
        back_off(self._queue, attempt, error)

    def warn(self, attempt: Attempt, error: Exception) -> None:
        if (pod := self._cluster.pod(attempt.entry.key.pod)) and not is_race(error):
            self._status.failed(pod, failure_text(error))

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
            self._failed_on.pop(old.key, None)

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

    def _place(self, resolved: ResolvedPod, signature: str) -> Placement | Verdict:
        """Reserves the pod's place, unless pods like it are parked with a verdict that no event has put in doubt."""
        known = self._queue.known_verdict(signature)
        if known is not None and known != OVER_BUDGET:
            return known
        outcome = self._evaluate(resolved)
        if not isinstance(outcome, Feasible):
            return self._make_room(resolved.pod, outcome)
        if resolved.claims:
            self._yield_to_newer_revision(resolved.pod)
        return Placement(reserve(self._cluster.state, resolved, outcome.fits[0], self._clock.time()))

    def _evaluate(self, resolved: ResolvedPod) -> Feasible | Verdict:
        if node := resolved.pod.spec.node_name:
            outcome = self._evaluator.evaluate(resolved, among=[node], weights={}, registry=CLAIMS_ONLY)
            return replace(outcome, more_nodes_help=False) if isinstance(outcome, Unschedulable) else outcome
        weights = self._cluster.config.weights
        return self._evaluator.evaluate(resolved, weights=weights, penalized=self._failed_nodes(resolved.pod))

    def _failed_nodes(self, pod: Pod) -> Mask | None:
        if pod.key not in self._failed_on:
            return None
        return self._cluster.state.table.mask_of(self._failed_on[pod.key])

    def _make_room(self, pod: Pod, verdict: Verdict) -> Placement | Verdict:
        """The pod's own older revision makes way before any pod of lower priority does."""
        resolve = functools.partial(self._cluster.state.resolve, pod)
        outcome = self._rollouts.make_room(pod, resolve, verdict)
        if isinstance(outcome, Placement) or self._rollouts.will_resolve(pod, outcome):
            return outcome
        found = self._preemptor.for_priority(pod, resolve, verdict)
        if needs_victims(found):
            return self._preemptor.reserve(found)
        return found if isinstance(found, Unschedulable) else outcome

    def _yield_to_newer_revision(self, pod: Pod) -> None:
        """Raises Conflict if a parked pod of the Deployment's newest revision fits now, so that it goes first."""
        parked = (newer for newer in self._rollouts.newer_pods(pod) if self._status.verdict(newer.key))
        if (newer := next(parked, None)) is None:
            return
        resolved = self._cluster.state.resolve(newer)
        if isinstance(resolved, ResolvedPod) and isinstance(self._evaluate(resolved), Feasible):
            self._enqueue(newer)
            raise Conflict(f"pod {newer.name} goes first")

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


def _has_changed(old: Pod, new: Pod) -> bool:
    return (
        old.claim_names != new.claim_names
        or old.controller != new.controller
        or pod_signature(old) != pod_signature(new)
    )


def _signature(resolved: ResolvedPod) -> str:
    """Returns the pod's signature. One whose claims have a history, or that has an owner, is like no other pod."""
    if resolved.ownership:
        return resolved.pod.uid
    for _, _, claim in resolved.claims:
        if claim.status.allocation or claim.metadata.deletion_timestamp or claim.unreadable:
            return resolved.pod.uid
    return resolved_signature(resolved)

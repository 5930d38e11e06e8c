"""Takes nominated pods the rest of the way: evicts their victims, has their volumes and devices made ready, and binds.

Such a pod is parked in the scheduling queue like any other, and so holds no pipeline while it waits. Each attempt
checks its placement afresh, makes the writes that are missing, and parks it again.
"""

import functools
from collections.abc import Callable

from moorline_agent import metrics
from moorline_agent.cluster import Cluster, claim_keys, created_at, is_fleet_pod
from moorline_agent.controllers.eviction import Evictor
from moorline_agent.controllers.pod_status import PodStatusWriter
from moorline_agent.records.nominations import Victim
from moorline_agent.rollback import undo_bind
from moorline_agent.scheduler.attempt import Attempt, LocalPodKey, PodQueue, Writes, back_off, failure_text, is_race
from moorline_agent.scheduler.binder import Binder
from moorline_agent.scheduler.nominations import Nominations, Nominee, Placement
from moorline_agent.scheduler.preemptor import Preemptor
from moorline_agent.scheduler.volume_binder import VolumeBinder
from moorline_common.errors import Conflict
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.logs import DecisionLog
from moorline_kube.client import NOT_FOUND, ApiError
from moorline_model import kinds
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.pods import Pod
from moorline_model.reasons.text import clause
from moorline_scheduling.cache.claims import holders_of
from moorline_scheduling.dra.binding_conditions import unmet_conditions
from moorline_scheduling.engine import OVER_BUDGET

BINDING_SECONDS = 600
"""How long a pod waits for its volumes, and then for its devices, as under kube-scheduler."""
_log = DecisionLog(__name__)


class NominatedPods:
    """The PodSource for the pods that have a nomination, whether they came from the hub or not."""

    def __init__(
        self,
        *,
        cluster: Cluster,
        queue: PodQueue,
        nominations: Nominations,
        preemptor: Preemptor,
        binder: Binder,
        evictor: Evictor,
        status: PodStatusWriter,
        on_withdrawn: Callable[[Pod, str], None],
        clock: Clock,
    ) -> None:
        """`on_withdrawn` gets each pod that has lost its nomination, with its node if something failed there."""
        self._cluster = cluster
        self._queue = queue
        self._nominations = nominations
        self._preemptor = preemptor
        self._binder = binder
        self._volumes = VolumeBinder(cluster)
        self._evictor = evictor
        self._status = status
        self._on_withdrawn = on_withdrawn
        self._clock = clock
        nominations.on_due(self._enqueue)
        cluster.informer.listen(kinds.POD, self._on_pod, existing=False)
        cluster.informer.listen(kinds.CLAIM, self._on_claim)

    def reserve(self, attempt: Attempt) -> Writes | None:
        nominee = self._nominations.get(attempt.entry.key.pod)
        if nominee is None:
            self._queue.done(attempt.entry)
            return None
        pod = self._waiting_pod(nominee)
        if pod is None or nominee.is_displaced:
            reason = "a pod of higher priority takes its place" if pod else "it waits no longer"
            return functools.partial(self._withdraw, attempt, nominee, reason)
        if failure := self._failure(nominee):
            return functools.partial(self._withdraw, attempt, nominee, failure, has_failed=True)
        if self._is_to_be_checked(nominee):
            resolve = functools.partial(self._nominations.resolve, nominee, pod)
            outcome = self._preemptor.place_again(nominee.placement, resolve, may_evict_more=not is_fleet_pod(pod))
            if outcome == OVER_BUDGET:
                raise Conflict("fitting the pod ran out of CPU time")
            if not isinstance(outcome, Placement):
                return functools.partial(self._withdraw, attempt, nominee, clause(outcome))
            self._nominations.update(nominee, outcome)
        nominee.is_fresh = False
        nominee.is_binding = nominee.placement.stage is None
        return functools.partial(self._bind if nominee.is_binding else self._prepare, attempt, nominee, pod)

    def fail(self, attempt: Attempt, error: Exception) -> None:
        self.warn(attempt, error)
        back_off(self._queue, attempt, error)

    def warn(self, attempt: Attempt, error: Exception) -> None:
        if (pod := self._cluster.pod(attempt.entry.key.pod)) and not is_race(error):
            self._status.failed(pod, failure_text(error))

    def _waiting_pod(self, nominee: Nominee) -> Pod | None:
        pod = self._cluster.pod(nominee.nomination.pod)
        if pod is None or pod.uid != nominee.nomination.uid:
            return None
        return None if pod.spec.node_name or pod.finished or pod.metadata.deletion_timestamp else pod

    def _failure(self, nominee: Nominee) -> str | None:
        """Says why the pod's volumes or devices will not be ready on this node."""
        nomination = nominee.nomination
        if nomination.stage == "victims":
            return None
        claims = filter(None, (self._cluster.claim(claim.key) for claim in nomination.claims))
        unmet = [condition for claim in claims for condition in unmet_conditions(claim)]
        for condition in (condition for condition in unmet if condition.has_failed):
            return f"device {condition.device} has the failure condition {condition.condition}"
        is_waiting = bool(unmet) or not self._volumes.are_bound(nomination.volumes)
        if is_waiting and self._clock.time() - nomination.since > BINDING_SECONDS:
            return f"its {nomination.stage} were not ready on node {nomination.node} within {BINDING_SECONDS} s"
        return self._volumes.failure(nomination.volumes) if nominee.has_asked else None

    def _is_to_be_checked(self, nominee: Nominee) -> bool:
        """A volume that is being made may use up the capacity that it was given for, so that pod is left as it is."""
        nomination = nominee.nomination
        is_provisioning = (
            nominee.has_asked
            and self._cluster.state.table.get(nomination.node)
            and self._volumes.are_made(nomination.volumes)
            and not self._volumes.are_bound(nomination.volumes)
        )
        return not (nominee.is_fresh or is_provisioning)

    async def _prepare(self, attempt: Attempt, nominee: Nominee, pod: Pod) -> None:
        """Stores the nomination, makes the writes of its stage, and parks the pod."""
        nomination = nominee.nomination
        try:
            await self._nominations.store(nominee)
            if nomination.stage == "victims":
                await self._evict(nominee, pod)
            elif nomination.stage == "volumes":
                are_made = self._volumes.are_made(nomination.volumes)
                await self._volumes.write(nomination.volumes)
                nominee.has_asked = are_made
            elif not self._is_allocated(nominee):
                await self._allocate(attempt, nominee)
                return
        except ApiError as error:
            if is_race(error):
                raise
            await self._withdraw(attempt, nominee, f"the cluster refused: {error}", has_failed=True)
            return
        self._park(attempt, nominee, pod)

    def _park(self, attempt: Attempt, nominee: Nominee, pod: Pod) -> None:
        verdict = self._nominations.verdict(nominee)
        self._status.unschedulable(pod, verdict, nominated_node=nominee.nomination.node)
        self._queue.park(attempt.entry, verdict, signature=pod.uid)

    async def _evict(self, nominee: Nominee, pod: Pod) -> None:
        for victim in nominee.nomination.victims:
            if victim.removal == "await" or victim.uid in nominee.evicted:
                continue
            try:
                await self._remove(victim, pod, nominee.nomination.node)
            except ApiError as error:
                if error.status != NOT_FOUND:
                    if not is_race(error):
                        self._preemptor.note_refusal(victim)
                    raise
            nominee.evicted.add(victim.uid)

    async def _remove(self, victim: Victim, pod: Pod, node: str) -> None:
        target = self._cluster.pod(victim.pod)
        if target is None or target.uid != victim.uid or target.metadata.deletion_timestamp or target.finished:
            return
        if victim.removal == "preempt":
            await self._evictor.preempt(target, f"Preempted by pod {pod.uid} on node {node}")
        else:
            await self._evictor.replace(target, pod, was_ready=victim.removal == "replace")
        metrics.EVICTIONS.labels("preemption" if victim.removal == "preempt" else "rollout").inc()

    def _is_allocated(self, nominee: Nominee) -> bool:
        written = (self._cluster.claim(claim.key) for claim in nominee.nomination.claims)
        return all(claim and nominee.nomination.uid in holders_of(claim) for claim in written)

    async def _allocate(self, attempt: Attempt, nominee: Nominee) -> None:
        reservation = nominee.placement.reservation
        if failure := await self._binder.allocate(attempt, reservation):
            self._after_failed_write(attempt, nominee, failure)
        else:
            self._park(attempt, nominee, reservation.pod)

    async def _bind(self, attempt: Attempt, nominee: Nominee, pod: Pod) -> None:
        reservation = nominee.placement.reservation
        with attempt.stopwatch.phase("commit_decision"):
            failure = await self._binder.bind(attempt, reservation)
        metrics.COMMITS.labels("refused" if failure else "done").inc()
        if failure:
            self._after_failed_write(attempt, nominee, failure)
            return
        attempt.stopwatch.finish()
        self._nominations.drop(nominee)
        self._status.scheduled(pod, reservation.node)
        self._queue.done(attempt.entry)

    def _after_failed_write(self, attempt: Attempt, nominee: Nominee, failure: Exception) -> None:
        """The binder has undone its writes and released the pod's place. Unless it was refused, it is held again."""
        old = nominee.placement.reservation
        nominee.is_binding = False
        if self._waiting_pod(nominee) and (is_race(failure) or not isinstance(failure, ApiError)):
            again = self._cluster.state.reserve(old.pod, old.node, old.claims, self._clock.time())
            self._nominations.update(nominee, Placement(again, has_room=False))
            self.fail(attempt, failure)
        else:
            self._end(attempt, nominee, failure_text(failure), has_failed=True)

    async def _withdraw(self, attempt: Attempt, nominee: Nominee, reason: str, *, has_failed: bool = False) -> None:
        """Takes back what was written for the nominee. A fleet pod is deleted, and so goes back to the hub."""
        nominee.is_binding = True
        reservation = nominee.placement.reservation
        pod = reservation.pod
        written = [claim.key for claim in reservation.claims if self._is_written_for(claim, pod)]
        try:
            if written or is_fleet_pod(pod):
                await undo_bind(self._cluster, pod, claim_keys(pod) if is_fleet_pod(pod) else written)
        finally:
            nominee.is_binding = False
        self._end(attempt, nominee, reason, has_failed=has_failed)

    def _is_written_for(self, planned: ResourceClaim, pod: Pod) -> bool:
        claim = self._cluster.claim(planned.key)
        return claim is not None and pod.uid in holders_of(claim)

    def _end(self, attempt: Attempt, nominee: Nominee, reason: str, *, has_failed: bool) -> None:
        nomination = nominee.nomination
        _log.info("nomination-ended", nomination.pod, cluster=self._cluster.name, node=nomination.node, reason=reason)
        self._nominations.drop(nominee)
        self._queue.done(attempt.entry)
        if (pod := self._waiting_pod(nominee)) is None:
            self._status.forget(nomination.pod)
        else:
            if has_failed:
                self._status.failed(pod, reason)
            self._on_withdrawn(pod, nomination.node if has_failed else "")
        for other in self._nominations:
            if nomination.uid in other.placement.displaced:
                self._enqueue(other)
        for victim in nomination.victims:
            self._wake_those_waiting_on(victim.uid)

    def _enqueue(self, nominee: Nominee) -> None:
        pod = nominee.placement.reservation.pod
        self._queue.add(LocalPodKey(pod.key, self), priority=pod.spec.priority, created=created_at(pod))

    def _wake_those_waiting_on(self, uid: str) -> None:
        for nominee in self._nominations.waiting_on(uid):
            self._enqueue(nominee)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old is None:
            return
        if (new is None or new.finished) and old.uid in self._nominations.doomed:
            self._wake_those_waiting_on(old.uid)
        if (nominee := self._nominations.of(old)) and not nominee.is_binding and not self._waiting_pod(nominee):
            self._enqueue(nominee)

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if old is None or not self._nominations:
            return
        after = holders_of(new) if new else set()
        for uid in holders_of(old) - after:
            self._wake_those_waiting_on(uid)
        if new and old.status.devices != new.status.devices:
            for consumer in new.status.reserved_for:
                if nominee := self._nominations.get((new.namespace, consumer.name)):
                    self._enqueue(nominee)

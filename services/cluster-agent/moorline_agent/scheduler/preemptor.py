"""Decides which pods make way for another, given what is already under way in the cluster."""

import dataclasses
import datetime
from collections.abc import Callable
from typing import TypeGuard

from moorline_agent.cluster import Cluster
from moorline_agent.records.nominations import Removal, Victim
from moorline_agent.scheduler.evaluator import Evaluator
from moorline_agent.scheduler.nominations import Nominations, Placement
from moorline_common.errors import Conflict
from moorline_common.runtime.clock import Clock
from moorline_model import kinds
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import lease_of
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Unschedulable, Verdict, codes_of
from moorline_scheduling.cache.claims import holders_of
from moorline_scheduling.cache.pods import PodInfo
from moorline_scheduling.engine import reserve
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.preemption.eligibility import Eligibility, preempts_below
from moorline_scheduling.preemption.search import Preemption, find_preemption
from moorline_scheduling.resolved_pod import ResolvedPod, Resolver

_RELEASE_SECONDS = 10
"""For this long after a pod has gone, its claims are expected to be freed, and no victim is taken in their stead."""
_STUCK_SECONDS = 30
"""A pod that is still terminating this long after its grace period is not counted on."""
_REFUSED_SECONDS = 60


class Preemptor:
    def __init__(self, cluster: Cluster, nominations: Nominations, evaluator: Evaluator, clock: Clock) -> None:
        self._cluster = cluster
        self._state = cluster.state
        self._nominations = nominations
        self._evaluator = evaluator
        self._clock = clock
        self._ended = dict.fromkeys(_ended_holders(cluster), clock.monotonic() + _RELEASE_SECONDS)
        self._refused: dict[str, float] = {}
        """By UID, the pods that the cluster would not let be evicted. Both say until when that counts."""
        cluster.informer.listen(kinds.POD, self._on_pod, existing=False)

    def for_priority(self, pod: Pod, resolve: Resolver, verdict: Verdict) -> Preemption | Unschedulable | None:
        """Looks for lesser pods whose leaving would end the verdict. A verdict that it returns asks for a grant."""
        below = preempts_below(pod)
        if pod.spec.node_name or not may_preempt_for(verdict) or not self._state.pods.has_any_below(below):
            return None
        return self.search(resolve, Eligibility(below=below))

    def search(self, resolve: Resolver, whom: Eligibility, first: str = "") -> Preemption | Unschedulable | None:
        """Counts on the pods that are leaving anyway before it takes any of `whom`."""
        self._forget_old()
        eligibility = dataclasses.replace(
            whom,
            doomed=self._nominations.doomed,
            unbound=self._nominations,
            ended=[*self._ended, *whom.ended],
            is_spared=self.is_spared,
        )
        with self._evaluator.pacing():
            return find_preemption(self._state, resolve, eligibility, self._cluster.config.weights, first)

    def reserve(self, found: Preemption, removal: Callable[[PodInfo], Removal] = lambda _: "preempt") -> Placement:
        """Holds the place that the victims are to free. Raises Conflict if one of them is just being bound."""
        displaced = tuple(victim.uid for victim in found.victims if victim.uid in self._nominations)
        victims = []
        for victim in (victim for victim in found.victims if victim.uid not in displaced):
            if victim.assumed:
                raise Conflict(f"pod {victim.namespace}/{victim.name} is being bound")
            is_going = victim.leaving or victim.uid in self._nominations.doomed
            how = "await" if is_going else removal(victim)
            victims.append(Victim((victim.namespace, victim.name), victim.uid, victim.node, how))
        reservation = reserve(self._state, found.resolved, found.feasible.fits[0], self._clock.time())
        return Placement(reservation, tuple(victims), displaced, has_room=False)

    def place_again(self, held: Placement, resolve: Resolver, *, may_evict_more: bool) -> Placement | Verdict:
        """Swaps a placement for one that holds now, with the same node, addresses and victims if those still do.

        What was held is never free for another pod in between. After a verdict it is held still.
        """
        state = self._state
        node = held.reservation.node
        with state.simulate() as simulation:
            held.reservation.release()
            for lease in filter(None, map(lease_of, held.reservation.claims)):
                for network, address in lease.addresses:
                    simulation.prefer(state.address_cache.space(network), [address])
            outcome = self._place(resolve, node)
            if not isinstance(outcome, Placement):
                outcome = self._keep_waiting(held, resolve, may_evict_more=may_evict_more) or outcome
            if isinstance(outcome, Placement):
                simulation.keep(quietly=outcome.reservation.node == node)
            return outcome

    def note_refusal(self, victim: Victim) -> None:
        """Keeps a pod that the cluster would not let be evicted from being chosen again soon."""
        self._refused[victim.uid] = self._clock.monotonic() + _REFUSED_SECONDS

    def is_spared(self, candidate: PodInfo) -> bool:
        """Returns whether the pod's eviction was refused a moment ago, or it is stuck terminating."""
        if not candidate.leaving:
            return candidate.uid in self._refused
        pod = self._cluster.pod((candidate.namespace, candidate.name))
        due = pod.metadata.deletion_timestamp if pod else None
        return (
            due is not None and self._clock.time() - datetime.datetime.fromisoformat(due).timestamp() > _STUCK_SECONDS
        )

    def _place(self, resolve: Resolver, node: str) -> Placement | Verdict:
        if not isinstance(resolved := resolve(), ResolvedPod):
            return resolved
        outcome = self._evaluator.evaluate(resolved, among=[node], weights={})
        if not isinstance(outcome, Feasible):
            outcome = self._evaluator.evaluate(resolved, weights=self._cluster.config.weights)
        if not isinstance(outcome, Feasible):
            return outcome
        return Placement(reserve(self._state, resolved, outcome.fits[0], self._clock.time()))

    def _keep_waiting(self, held: Placement, resolve: Resolver, *, may_evict_more: bool) -> Placement | None:
        """Keeps the pod's own victims if they are enough, and otherwise looks for others."""
        state = self._state
        node = held.reservation.node
        own = tuple(victim for victim in held.victims if self._is_counted_on(victim))
        with state.simulate():
            for victim in own:
                state.take_out(victim.uid)
            resolved = resolve()
            outcome = None
            if own and isinstance(resolved, ResolvedPod):
                outcome = self._evaluator.evaluate(resolved, among=[node], weights={})
        if isinstance(outcome, Feasible) and isinstance(resolved, ResolvedPod):
            return Placement(reserve(state, resolved, outcome.fits[0], self._clock.time()), own, has_room=False)
        gone = tuple(victim for victim in own if victim.uid not in state.pods.by_uid)
        whom = Eligibility(below=preempts_below(held.reservation.pod), ended=[victim.uid for victim in gone])
        found = self.search(resolve, whom, first=node)
        if not isinstance(found, Preemption) or (found.rank.victims and not may_evict_more):
            return None
        placement = self.reserve(found)
        earlier = {victim.uid: victim for victim in own}
        return placement._replace(victims=(*gone, *(earlier.get(victim.uid, victim) for victim in placement.victims)))

    def _is_counted_on(self, victim: Victim) -> bool:
        """A pod waits for one that it has evicted without any limit, so that it never takes a second in its place."""
        if victim.removal != "await":
            return True
        if (present := self._state.pods.by_uid.get(victim.uid)) is None:
            return self._ended.get(victim.uid, 0) > self._clock.monotonic()
        nominations = (nominee.nomination for nominee in self._nominations.waiting_on(victim.uid))
        is_evicted = any(
            one.uid == victim.uid and one.removal != "await" for other in nominations for one in other.victims
        )
        return (present.leaving or is_evicted) and not self.is_spared(present)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and not old.finished and (new is None or new.finished) and self._state.claims_held_by(old.uid):
            self._forget_old()
            self._ended[old.uid] = self._clock.monotonic() + _RELEASE_SECONDS

    def _forget_old(self) -> None:
        now = self._clock.monotonic()
        for deadlines in (self._ended, self._refused):
            while deadlines and deadlines[oldest := next(iter(deadlines))] <= now:
                del deadlines[oldest]


def _ended_holders(cluster: Cluster) -> set[str]:
    """Returns the UIDs of the pods that have ended and still hold claims. A new leader did not see them end."""
    claims = cluster.informer.of(kinds.CLAIM).values()
    holders = {uid for claim in claims for uid in holders_of(claim)}
    not_pods = {one.uid for claim in claims for one in claim.status.reserved_for if one.resource != "pods"}
    return holders - not_pods - {pod.uid for pod in cluster.informer.of(kinds.POD).values() if not pod.finished}


def may_preempt_for(verdict: Verdict) -> bool:
    """Returns False where the pod may well fit as things are."""
    return isinstance(verdict, Unschedulable) and not verdict.wants and ReasonCode.WORK_BUDGET not in codes_of(verdict)


def needs_victims(found: Preemption | Unschedulable | None) -> TypeGuard[Preemption]:
    """Without any, the pod fits as soon as the claims of ended pods are freed, and just waits for that."""
    return isinstance(found, Preemption) and bool(found.victims)

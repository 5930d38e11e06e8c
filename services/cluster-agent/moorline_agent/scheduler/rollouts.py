"""Lets a Deployment's rollout finish where its new pods need the VLANs or addresses that the old ones hold.

An old pod that is not Ready is evicted. One that is Ready is evicted only with the annotation, and only while the
Deployment is otherwise at rest, so that at most one is down.
"""

import datetime
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from moorline_agent.cluster import Cluster, controller_key, holds
from moorline_agent.records.nominations import Removal
from moorline_agent.scheduler.nominations import Placement
from moorline_agent.scheduler.preemptor import Preemptor, may_preempt_for, needs_victims
from moorline_common.runtime.clock import Clock
from moorline_model import kinds
from moorline_model.k8s.deployments import Deployment, ReplicaSet
from moorline_model.k8s.disruption import PodDisruptionBudget
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import lease_of
from moorline_model.network.rollouts import HOW_TO_ALLOW, may_replace
from moorline_model.reasons.codes import SHORT_OF_ADDRESSES, SHORT_OF_LINKS, ReasonCode
from moorline_model.reasons.verdicts import Shortage, Unschedulable, Verdict, codes_of
from moorline_scheduling.cache.pods import PodInfo
from moorline_scheduling.preemption.eligibility import Eligibility
from moorline_scheduling.resolved_pod import Resolver

_NETWORK_TAKEN = SHORT_OF_ADDRESSES | SHORT_OF_LINKS | {ReasonCode.MAC_TAKEN, ReasonCode.CLAIM_IN_USE}
_LEFT_TO_STRATEGY = "the Deployment stops that pod when its strategy allows"
_ONE_AT_A_TIME = "it is evicted only once the pods that were replaced before are gone, and their successors available"


class _Rollout(NamedTuple):
    deployment: Deployment
    newest: ReplicaSet
    older: list[ReplicaSet]


class Rollouts:
    def __init__(self, cluster: Cluster, preemptor: Preemptor, wake: Callable[[], None], clock: Clock) -> None:
        """`wake` has the pods that wait for a network tried again."""
        self._cluster = cluster
        self._preemptor = preemptor
        self._wake = wake
        self._clock = clock
        cluster.informer.listen(kinds.POD, self._on_pod, existing=False)
        cluster.informer.listen(kinds.REPLICA_SET, self._on_replica_set)
        cluster.informer.listen(kinds.DEPLOYMENT, self._on_deployment)

    def make_room(self, pod: Pod, resolve: Resolver, verdict: Verdict) -> Placement | Verdict:
        """Returns a place that older pods are to free, or else the verdict, with why they do not make way."""
        if codes_of(verdict).isdisjoint(_NETWORK_TAKEN) or not may_preempt_for(verdict) or pod.spec.node_name:
            return verdict
        rollout = self._rollout_of(pod)
        if rollout is None or not _is_of(pod, rollout.newest):
            return verdict
        older = [other for replica_set in rollout.older for other in self._pods(replica_set) if other.spec.node_name]
        unready = {other.uid for other in older if not other.is_ready or other.metadata.deletion_timestamp}

        def removal(victim: PodInfo) -> Removal:
            return "replace-unready" if victim.uid in unready else "replace"

        for eligible in filter(None, (unready, {other.uid for other in older})):
            found = self._preemptor.search(resolve, Eligibility(named=eligible, only_networks=True))
            if needs_victims(found):
                ready = [one for one in found.victims if one.uid in eligible and one.uid not in unready]
                obstacle = self._obstacle(rollout, ready) if ready else None
                return _waiting(verdict, obstacle) if obstacle else self._preemptor.reserve(found, removal)
            if found is not None:
                break
        return verdict

    def will_resolve(self, pod: Pod, verdict: Verdict | None) -> bool:
        """Returns whether the rollout itself ends the pod's wait, so that it is worth no victim and no new node.

        A new pod may only wait for its turn. An old one may stand in for a pod that has its successor already.
        """
        rollout = self._rollout_of(pod) if pod.spec.resource_claims else None
        if rollout is None or not isinstance(verdict, Unschedulable):
            return False
        if _is_of(pod, rollout.newest):
            return verdict.shortages[0].what in (_LEFT_TO_STRATEGY, _ONE_AT_A_TIME)
        staying = sum(not other.metadata.deletion_timestamp for other in self._placed(rollout))
        return staying >= rollout.deployment.spec.replicas

    def newer_pods(self, pod: Pod) -> list[Pod]:
        """Returns the unplaced pods of the Deployment's newest revision, if this pod is of an older one."""
        rollout = self._rollout_of(pod)
        if rollout is None or _is_of(pod, rollout.newest):
            return []
        return [other for other in self._pods(rollout.newest) if not self._cluster.is_placed(other)]

    def _obstacle(self, rollout: _Rollout, ready: list[PodInfo]) -> str | None:
        """Says why these pods, which are Ready, are not evicted now."""
        deployment = rollout.deployment
        namespace = self._cluster.informer.of(kinds.NAMESPACE).get(("", deployment.namespace))
        if deployment.spec.paused:
            return "the Deployment is paused"
        is_at_rest = self._is_at_rest(rollout)
        available = sum(self._is_available(pod, deployment) for pod in self._placed(rollout))
        may_stop_more = available > deployment.spec.replicas - deployment.spec.may_lack
        if deployment.spec.may_lack and (may_stop_more or not is_at_rest):
            return _LEFT_TO_STRATEGY
        if not may_replace(deployment, namespace):
            return f"the rollout needs an outage that its strategy forbids: {HOW_TO_ALLOW} lets Moorline evict that pod"
        if len(ready) > 1:
            return f"{len(ready)} such pods would have to be evicted at once"
        return self._budget_obstacle(ready[0]) if is_at_rest else _ONE_AT_A_TIME

    def _budget_obstacle(self, pod: PodInfo) -> str | None:
        """Says why the Eviction API would refuse. Unlike kube-scheduler, it takes an empty selector for all pods."""
        budgets = [
            budget
            for budget in self._cluster.state.objects(PodDisruptionBudget).values()
            if budget.namespace == pod.namespace and budget.spec.selector and budget.spec.selector.matches(pod.labels)
        ]
        listed = " and ".join(budget.name for budget in budgets)
        if len(budgets) > 1:
            return f"Kubernetes evicts no pod that has several PodDisruptionBudgets, as it has in {listed}"
        if budgets and not (budgets[0].status and budgets[0].status.disruptions_allowed > 0):
            return f"PodDisruptionBudget {listed} does not allow its eviction now"
        return None

    def _placed(self, rollout: _Rollout) -> list[Pod]:
        """Returns the pods of all revisions that are bound or nominated."""
        pods = (pod for replica_set in (rollout.newest, *rollout.older) for pod in self._pods(replica_set))
        return [pod for pod in pods if self._cluster.is_placed(pod)]

    def _is_at_rest(self, rollout: _Rollout) -> bool:
        """Returns whether none of its pods is on its way out, and every new one that has a node is available."""
        cluster = self._cluster
        placed = self._placed(rollout)
        new = (pod for pod in placed if _is_of(pod, rollout.newest))
        if any(pod.metadata.deletion_timestamp for pod in placed):
            return False
        if not all(self._is_available(pod, rollout.deployment) for pod in new):
            return False
        prefixes = tuple(f"{replica_set.name}-" for replica_set in (rollout.newest, *rollout.older))
        namespace = rollout.deployment.namespace
        claims = (claim for claim in cluster.informer.of(kinds.CLAIM).values() if claim.namespace == namespace)
        leases = (lease for lease in filter(None, map(lease_of, claims)) if lease.pod.startswith(prefixes))
        return all(holds(cluster.pod((namespace, lease.pod)), lease) for lease in leases)

    def _is_available(self, pod: Pod, deployment: Deployment) -> bool:
        ready = pod.condition("Ready")
        if not (pod.is_ready and ready and ready.last_transition_time and deployment.spec.min_ready_seconds):
            return pod.is_ready
        since = datetime.datetime.fromisoformat(ready.last_transition_time).timestamp()
        return self._clock.time() - since >= deployment.spec.min_ready_seconds

    def _rollout_of(self, pod: Pod) -> _Rollout | None:
        """Returns the pod's Deployment with its ReplicaSets, if it has several."""
        informer = self._cluster.informer
        replica_sets = informer.of(kinds.REPLICA_SET)
        own = next(map(replica_sets.get, controller_key(pod, kinds.REPLICA_SET.name)), None)
        deployment = (
            next(map(informer.of(kinds.DEPLOYMENT).get, controller_key(own, kinds.DEPLOYMENT.name)), None)
            if own
            else None
        )
        if deployment is None:
            return None
        *older, newest = sorted(
            map(replica_sets.__getitem__, self._cluster.replica_sets_of[deployment.key]), key=lambda one: one.revision
        )
        return _Rollout(deployment, newest, older) if older else None

    def _pods(self, replica_set: ReplicaSet) -> list[Pod]:
        pods = filter(None, map(self._cluster.pod, sorted(self._cluster.replicas_of[replica_set.key])))
        return [pod for pod in pods if _is_of(pod, replica_set) and not pod.finished]

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and new.spec.resource_claims and old.is_ready != new.is_ready and self._rollout_of(new):
            self._wake()

    def _on_replica_set(self, old: ReplicaSet | None, new: ReplicaSet | None) -> None:
        if new and new.revision != (old.revision if old else 1):
            self._wake()

    def _on_deployment(self, old: Deployment | None, new: Deployment | None) -> None:
        if old and new and (old.spec, old.metadata.annotations) != (new.spec, new.metadata.annotations):
            self._wake()


def _is_of(pod: Pod, replica_set: ReplicaSet) -> bool:
    return pod.controller is not None and pod.controller.uid == replica_set.uid


def _waiting(verdict: Verdict, obstacle: str) -> Verdict:
    assert isinstance(verdict, Unschedulable)
    return replace(verdict, shortages=(Shortage(ReasonCode.OLDER_REVISION, what=obstacle), *verdict.shortages))

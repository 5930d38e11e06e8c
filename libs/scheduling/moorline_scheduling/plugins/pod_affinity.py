"""Pod affinity and anti-affinity: the pod's own terms, and those of placed pods that are about it."""

from collections.abc import Iterator

import numpy as np

from moorline_model.k8s.pods import Pod
from moorline_model.kinds import Namespace
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.node_table import Floats, Integers
from moorline_scheduling.cache.pod_counts import PodQuery, Term, terms_against_others
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Filter, Plugin, Rejection, Score, rejection


def _covers(state: ClusterState, term: Term, name: str) -> bool:
    """Returns whether the term's `namespaceSelector`, if it has one, lets a namespace in."""
    if not term.namespace_selector or name in term.listed_namespaces:
        return True
    state.budget.check()
    namespace = state.objects(Namespace).get(("", name))
    labels = (namespace.metadata.labels if namespace else {}) | {"kubernetes.io/metadata.name": name}
    return all(requirement.matches(labels) for requirement in term.namespace_selector)


def _query(cycle: CycleState, term: Term) -> PodQuery:
    """Returns the query for one of the incoming pod's terms, with its namespaces spelled out."""
    if not term.namespace_selector:
        return term.query
    names = {cycle.pod.namespace, *cycle.state.pods.namespaces}
    return term.query._replace(namespaces=frozenset(name for name in names if _covers(cycle.state, term, name)))


def _bearing_on(cycle: CycleState, *, required: bool) -> Iterator[tuple[Term, Integers]]:
    """Yields the required anti-affinity terms, or else the preferred terms, with the pods that each counts by node.

    For a term of the incoming pod, those are the pods that it selects. For a term that selects the incoming pod, they
    are the pods that have it.
    """
    state = cycle.state
    for term in terms_against_others(cycle.pod_info):
        if (term.weight is None) == required:
            state.budget.check()
            yield term, state.pod_counts.matching(_query(cycle, term))
    for term, owners in state.pod_counts.terms_about(cycle.pod_info):
        if (term.weight is None) == required and _covers(state, term, cycle.pod.namespace):
            state.budget.check()
            yield term, owners.on(state.table)


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    table = cycle.state.table
    pod = cycle.pod_info
    if terms := pod.affinity.pod_affinity.required:
        # As in Kubernetes, only a pod that matches every term counts for any of them.
        query = PodQuery.all_of([_query(cycle, Term.of(term, pod)) for term in terms])
        matching = cycle.state.pod_counts.matching(query)
        satisfied = [cycle.per_domain(term.topology_key, matching) > 0 for term in terms]
        # The first pod of a group that selects itself may go to any node that has the topology keys.
        if not np.any(satisfied) and query.matches(pod):
            satisfied = [table.topology(term.topology_key) > 0 for term in terms]
        yield rejection(~np.all(satisfied, axis=0), ReasonCode.POD_AFFINITY)
    conflicting: dict[str, Integers] = {}
    for term, pods in _bearing_on(cycle, required=True):
        conflicting[term.topology_key] = conflicting.get(term.topology_key, 0) + pods
    if conflicting:
        violated = sum(cycle.per_domain(label, pods) for label, pods in conflicting.items())
        yield rejection(np.asarray(violated > 0), ReasonCode.POD_ANTI_AFFINITY)


def _applies(cycle: CycleState) -> bool:
    return cycle.pod_info.has_pod_terms or cycle.state.pod_counts.has_terms


def _score(cycle: CycleState) -> Floats | float:
    if not _applies(cycle):
        return 0.5
    weighted_pods: dict[tuple[int, str], Integers] = {}
    for term, pods in _bearing_on(cycle, required=False):
        key = term.weight or 0, term.topology_key
        weighted_pods[key] = weighted_pods.get(key, 0) + pods
    if not weighted_pods:
        return 0.5
    total = sum(weight * cycle.per_domain(label, pods) for (weight, label), pods in weighted_pods.items())
    score: Floats = 0.5 + 0.5 * total / (np.abs(total) + max(abs(weight) for weight, _ in weighted_pods) / 2)
    return score


def _has_preferred_terms(pod: Pod) -> bool:
    return bool(pod.spec.affinity.pod_affinity.preferred or pod.spec.affinity.pod_anti_affinity.preferred)


_EVENTS = frozenset({ClusterEvent.POD_REMOVED, ClusterEvent.NODE_CHANGED, ClusterEvent.NAMESPACE_CHANGED})
PLUGIN = Plugin(
    name="PodAffinity",
    filter=Filter(_filter, applies=_applies),
    scores=(Score("pod-affinity", _score, weight=2, is_asked_for=_has_preferred_terms),),
    wakes_on={ReasonCode.POD_AFFINITY: _EVENTS | {ClusterEvent.POD_ADDED}, ReasonCode.POD_ANTI_AFFINITY: _EVENTS},
)

"""Pod affinity and anti-affinity: the pod's own terms, and those of placed pods that are about it."""

from collections.abc import Iterable, Iterator

import numpy as np

from moorline_model.k8s.pods import Pod, PodAffinityTerm
from moorline_model.kinds import Namespace
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.node_table import Floats
from moorline_scheduling.cache.pods import PodInfo
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Filter, Plugin, Rejection, Score, rejection


def selects(state: ClusterState, term: PodAffinityTerm, owner: PodInfo, other: PodInfo) -> bool:
    """Returns whether a term in `owner`'s spec selects `other`."""
    if term.label_selector is None or not term.label_selector.matches(other.labels):
        return False
    for keys, equal in ((term.match_label_keys, True), (term.mismatch_label_keys, False)):
        if any((other.labels.get(key) == owner.labels[key]) != equal for key in keys if key in owner.labels):
            return False
    if term.namespace_selector is None:
        return other.namespace in (term.namespaces or (owner.namespace,))
    namespace = state.objects(Namespace).get(("", other.namespace))
    labels = (namespace.metadata.labels if namespace else {}) | {"kubernetes.io/metadata.name": other.namespace}
    return other.namespace in term.namespaces or term.namespace_selector.matches(labels)


def selected_by(cycle: CycleState, term: PodAffinityTerm) -> Iterator[PodInfo]:
    """Yields the placed pods that one of the incoming pod's terms selects."""
    cycle.state.budget.check()
    pods = cycle.state.pods
    candidates: Iterable[PodInfo] = pods.by_uid.values()
    if term.namespace_selector is None:
        namespaces = set(term.namespaces or [cycle.pod.namespace])
        candidates = (pod for namespace in namespaces for pod in pods.in_namespace(namespace))
    for other in candidates:
        if term.label_selector and term.label_selector.match_expressions:  # there is no limit to how many
            cycle.state.budget.check()
        if selects(cycle.state, term, cycle.pod_info, other):
            yield other


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    state = cycle.state
    pod = cycle.pod_info
    if terms := pod.affinity.pod_affinity.required:
        # As in Kubernetes, only a pod that matches every term counts for any of them.
        matching = cycle.per_node(
            other for other in selected_by(cycle, terms[0]) if all(selects(state, term, pod, other) for term in terms)
        )
        satisfied = [cycle.per_domain(term.topology_key, matching) > 0 for term in terms]
        # The first pod of a group that selects itself may go to any node that has the topology keys.
        if not np.any(satisfied) and all(selects(state, term, pod, pod) for term in terms):
            satisfied = [state.table.topology(term.topology_key) > 0 for term in terms]
        yield rejection(~np.all(satisfied, axis=0), ReasonCode.POD_AFFINITY)
    conflicting: dict[str, list[PodInfo]] = {}
    for term in pod.affinity.pod_anti_affinity.required:
        conflicting.setdefault(term.topology_key, []).extend(selected_by(cycle, term))
    for other in state.pods.with_pod_terms():
        for term in other.affinity.pod_anti_affinity.required:
            if selects(state, term, other, pod):
                conflicting.setdefault(term.topology_key, []).append(other)
    if conflicting:
        violated = [cycle.per_domain(label, cycle.per_node(pods)) > 0 for label, pods in conflicting.items()]
        yield rejection(np.asarray(np.any(violated, axis=0)), ReasonCode.POD_ANTI_AFFINITY)


def _applies(cycle: CycleState) -> bool:
    return bool(cycle.pod_info.has_pod_terms or cycle.state.pods.with_pod_terms())


def _preferred_terms(pod: PodInfo) -> Iterator[tuple[int, PodAffinityTerm]]:
    """Yields each preferred term with its weight, which is negative for anti-affinity."""
    for sign, side in ((1, pod.affinity.pod_affinity), (-1, pod.affinity.pod_anti_affinity)):
        yield from ((sign * preferred.weight, preferred.pod_affinity_term) for preferred in side.preferred)


def _score(cycle: CycleState) -> Floats | float:
    if not _applies(cycle):
        return 0.5
    weighted_pods: dict[tuple[int, str], list[PodInfo]] = {}
    for weight, term in _preferred_terms(cycle.pod_info):
        weighted_pods.setdefault((weight, term.topology_key), []).extend(selected_by(cycle, term))
    for other in cycle.state.pods.with_pod_terms():
        for weight, term in _preferred_terms(other):
            if selects(cycle.state, term, other, cycle.pod_info):
                weighted_pods.setdefault((weight, term.topology_key), []).append(other)
    if not weighted_pods:
        return 0.5
    total = sum(
        weight * cycle.per_domain(label, cycle.per_node(pods)) for (weight, label), pods in weighted_pods.items()
    )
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

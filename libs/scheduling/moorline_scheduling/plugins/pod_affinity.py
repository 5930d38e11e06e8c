"""Required pod affinity and anti-affinity: the pod's own, and the anti-affinity of pods already placed."""

from collections.abc import Iterable, Iterator

import numpy as np

from moorline_model.k8s.pods import PodAffinityTerm
from moorline_model.kinds import Namespace
from moorline_scheduling.cache.pods import PodInfo
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.framework.interface import CycleState, Rejection, rejection


def selects(state: ClusterState, term: PodAffinityTerm, owner: PodInfo, other: PodInfo) -> bool:
    """Whether a term in `owner`'s spec is about `other`."""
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
    """The placed pods that one of the newcomer's terms is about."""
    cycle.state.budget.check()
    pods = cycle.state.pods
    near: Iterable[PodInfo] = pods.by_uid.values()
    if term.namespace_selector is None:
        near = (r for name in set(term.namespaces or [cycle.pod.namespace]) for r in pods.in_namespace(name))
    for other in near:
        if term.label_selector and term.label_selector.match_expressions:  # there is no limit to how many
            cycle.state.budget.check()
        if selects(cycle.state, term, cycle.pod_info, other):
            yield other


def check(cycle: CycleState) -> Iterator[Rejection]:
    state, pod = cycle.state, cycle.pod_info
    if terms := pod.affinity.pod_affinity.required:
        # As in Kubernetes, only a pod that matches every term counts for any of them.
        friends = cycle.per_node(
            r for r in selected_by(cycle, terms[0]) if all(selects(state, t, pod, r) for t in terms)
        )
        near = [cycle.per_domain(term.topology_key, friends) > 0 for term in terms]
        if not np.any(near) and all(selects(state, term, pod, pod) for term in terms):  # the first of its set
            near = [state.table.domains(term.topology_key) > 0 for term in terms]
        yield rejection(~np.all(near, axis=0), "pod-affinity")
    foes: dict[str, list[PodInfo]] = {}
    for term in pod.affinity.pod_anti_affinity.required:
        foes.setdefault(term.topology_key, []).extend(selected_by(cycle, term))
    for other in state.pods.with_pod_terms():
        for term in other.affinity.pod_anti_affinity.required:
            if selects(state, term, other, pod):
                foes.setdefault(term.topology_key, []).append(other)
    if foes:
        repelled = [cycle.per_domain(label, cycle.per_node(pods)) > 0 for label, pods in foes.items()]
        yield rejection(np.asarray(np.any(repelled, axis=0)), "pod-anti-affinity")

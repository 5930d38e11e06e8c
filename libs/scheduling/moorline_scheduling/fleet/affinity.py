"""Which clusters a pod allows, and which of those it prefers."""

from collections.abc import Mapping

from moorline_model import names
from moorline_model.applications.workloads import WorkloadSpec
from moorline_model.k8s.meta import ObjectMeta, comma_list, parse_selector
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.errors import PodRejected


def _selects(pod: ObjectMeta, annotation: str, labels: Mapping[str, str]) -> bool:
    try:
        return parse_selector(pod.annotations.get(annotation, "")).matches(labels)
    except ValueError as error:
        raise PodRejected.invalid(f"annotation {annotation}: {error}") from None


def has_preference(pod: ObjectMeta) -> bool:
    return names.PREFERRED_CLUSTERS in pod.annotations or names.PREFERRED_CLUSTER_SELECTOR in pod.annotations


def allows(pod: ObjectMeta, cluster: str, labels: Mapping[str, str] | None) -> bool:
    """Returns whether the pod may run in the cluster.

    A selector cannot rule out a cluster whose labels are unknown, and an invalid selector rules out none.
    """
    named = comma_list(pod.annotations.get(names.CLUSTERS, "")) or [cluster]
    if cluster not in named or pod.labels.get(names.CLUSTER_LABEL, cluster) != cluster:
        return False
    try:
        return labels is None or _selects(pod, names.CLUSTER_SELECTOR, labels)
    except PodRejected:
        return True


def allows_workload(workload: WorkloadSpec, cluster: str, labels: Mapping[str, str] | None) -> bool:
    """Returns whether both the workload and its pod template allow the cluster."""
    return allows(workload.metadata, cluster, labels) and allows(workload.pod.metadata, cluster, labels)


def tier(pod: ObjectMeta, cluster: str, labels: Mapping[str, str]) -> int:
    """Returns how much the pod prefers the cluster; lower is better. Raises PodRejected if it may not run there.

    The preferred clusters come first, in their order, then those that the preferred selector matches, then the rest.
    """
    selected = _selects(pod, names.CLUSTER_SELECTOR, labels)
    matches_preference = _selects(pod, names.PREFERRED_CLUSTER_SELECTOR, labels)
    if not selected or not allows(pod, cluster, None):
        raise PodRejected.pending(ReasonCode.CLUSTER_EXCLUDED, cluster)
    preferred = comma_list(pod.annotations.get(names.PREFERRED_CLUSTERS, ""))
    if cluster in preferred:
        return preferred.index(cluster)
    return len(preferred) if matches_preference else len(preferred) + 1

"""Which clusters a pod allows, and which of those it prefers."""

from collections.abc import Mapping

from moorline_model import names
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
    """A selector cannot rule out a cluster whose labels are not known, and nor can one that is invalid."""
    named = comma_list(pod.annotations.get(names.CLUSTERS, "")) or [cluster]
    if cluster not in named or pod.labels.get(names.CLUSTER_LABEL, cluster) != cluster:
        return False
    try:
        return labels is None or _selects(pod, names.CLUSTER_SELECTOR, labels)
    except PodRejected:
        return True


def tier(pod: ObjectMeta, cluster: str, labels: Mapping[str, str]) -> int:
    """Lower is better: named clusters in their order, then selected ones, then the rest. Raises PodRejected."""
    selected = _selects(pod, names.CLUSTER_SELECTOR, labels)
    liked = _selects(pod, names.PREFERRED_CLUSTER_SELECTOR, labels)
    if not selected or not allows(pod, cluster, None):
        raise PodRejected.pending(ReasonCode.CLUSTER_EXCLUDED, cluster)
    preferred = comma_list(pod.annotations.get(names.PREFERRED_CLUSTERS, ""))
    return preferred.index(cluster) if cluster in preferred else len(preferred) + (not liked)

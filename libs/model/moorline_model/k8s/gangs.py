"""The ways in which a pod says that it must be placed together with others."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorline_model.k8s.pods import Pod

_LABELS = (
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "pod-group.scheduling.sigs.k8s.io/name",
)
_ANNOTATIONS = (
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "gang.scheduling.koordinator.sh/name",
    "yunikorn.apache.org/task-group-name",
)
GANG_KEYS = frozenset((*_LABELS, *_ANNOTATIONS))


def gang_markers(pod: Pod) -> Iterator[str]:
    """Yields each field, label or annotation that makes the pod one of a gang."""
    if pod.spec.workload_ref is not None:
        yield "spec.workloadRef"
    if pod.spec.scheduling_group is not None:
        yield "spec.schedulingGroup"
    yield from (f"the label {key}" for key in _LABELS if pod.metadata.labels.get(key))
    yield from (f"the annotation {key}" for key in _ANNOTATIONS if pod.metadata.annotations.get(key))


def without_gang(pod: Pod) -> Pod:
    metadata = replace(
        pod.metadata,
        labels={key: value for key, value in pod.metadata.labels.items() if key not in GANG_KEYS},
        annotations={key: value for key, value in pod.metadata.annotations.items() if key not in GANG_KEYS},
    )
    return replace(pod, metadata=metadata, spec=replace(pod.spec, workload_ref=None, scheduling_group=None))

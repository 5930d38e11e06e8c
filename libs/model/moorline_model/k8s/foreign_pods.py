"""A pod that another scheduler places, as the engine can fit it."""

from msgspec.structs import replace

from moorline_model import names
from moorline_model.k8s.gangs import without_gang
from moorline_model.k8s.pods import INLINE_DISKS, Pod


def for_estimate(pod: Pod) -> Pod:
    """Returns the pod without what Moorline would refuse, since its own scheduler takes that."""
    pod = without_gang(pod)
    annotations = pod.metadata.annotations
    if not pod.networks_claim:
        annotations = {key: value for key, value in annotations.items() if key != names.MULTUS_NETWORKS}
    volumes = tuple(volume for volume in pod.spec.volumes if not any(getattr(volume, disk) for disk in INLINE_DISKS))
    return replace(
        pod, metadata=replace(pod.metadata, annotations=annotations), spec=replace(pod.spec, volumes=volumes)
    )

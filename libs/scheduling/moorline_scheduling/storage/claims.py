"""Sorts a pod's volume claims into those that are bound and those that wait for the pod's node."""

from typing import NamedTuple

from msgspec.structs import replace

from moorline_model import names
from moorline_model.k8s.meta import ObjectMeta
from moorline_model.k8s.pods import Pod, Volume
from moorline_model.k8s.storage import SELECTED_NODE, PersistentVolume, PersistentVolumeClaim, StorageClass
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.errors import PodRejected


class UnboundClaim(NamedTuple):
    claim: PersistentVolumeClaim
    storage_class: StorageClass | None


class PodVolumes(NamedTuple):
    bound: list[PersistentVolume]
    unbound: list[UnboundClaim]
    """Smallest first, which is the order in which they choose."""


def volumes_of(state: ClusterState, pod: Pod) -> PodVolumes:
    """Raises PodRejected if the pod cannot use one of its claims on any node."""
    found = PodVolumes([], [])
    for claim in claims_of(state, pod):
        is_foreseen = names.FORESEEN in claim.metadata.annotations
        storage_class = class_of(state, claim)
        if volume := bound_volume(state, claim):
            found.bound.append(volume)
        elif claim.spec.volume_name:
            raise _unbound(claim.name, "is not bound to a volume that exists")
        elif is_foreseen and not state.runs_containers and not _knows_storage(state):
            continue
        elif claim.class_name and storage_class is None:
            raise _unbound(claim.name, f"is not bound, and StorageClass {claim.class_name} does not exist")
        elif (node := claim.metadata.annotations.get(SELECTED_NODE)) and not state.table.get(node):
            raise _unbound(claim.name, f"names node {node}, which is gone, in its annotation {SELECTED_NODE}")
        elif is_foreseen or (storage_class and storage_class.waits_for_consumer):
            found.unbound.append(UnboundClaim(claim, storage_class))
        else:
            raise _unbound(claim.name, "is not bound to a volume that exists")
    found.unbound.sort(key=lambda unbound: unbound.claim.size)
    return found


def claims_of(state: ClusterState, pod: Pod) -> list[PersistentVolumeClaim]:
    """Returns each claim that the pod mounts once. Raises PodRejected if one is missing."""
    named = (volume for volume in pod.spec.volumes if volume.persistent_volume_claim or volume.ephemeral)
    return list({claim.name: claim for claim in (_claim_of(state, pod, volume) for volume in named)}.values())


def bound_volume(state: ClusterState, claim: PersistentVolumeClaim) -> PersistentVolume | None:
    return state.objects(PersistentVolume).get(("", claim.spec.volume_name)) if claim.is_bound else None


def class_of(state: ClusterState, claim: PersistentVolumeClaim) -> StorageClass | None:
    """Returns the claim's class. One that names none is given the newest default."""
    classes = state.objects(StorageClass)
    if claim.class_name is not None:
        return classes.get(("", claim.class_name))
    defaults = sorted((one for one in classes.values() if one.is_default), key=lambda one: one.name)
    return max(defaults, key=lambda one: one.metadata.creation_timestamp or "", default=None)


def _knows_storage(state: ClusterState) -> bool:
    """Files that describe no storage at all do not limit where a new volume can be."""
    return bool(state.objects(StorageClass) or state.objects(PersistentVolume))


def _claim_of(state: ClusterState, pod: Pod, volume: Volume) -> PersistentVolumeClaim:
    """Kubernetes makes an ephemeral volume's claim after the pod, and a fleet pod has its node before it is made."""
    name = volume.persistent_volume_claim.claim_name if volume.persistent_volume_claim else f"{pod.name}-{volume.name}"
    claim = state.objects(PersistentVolumeClaim).get((pod.namespace, name))
    is_placed_first = not pod.metadata.resource_version or names.WORKLOAD in pod.metadata.annotations
    if volume.ephemeral and claim is None and is_placed_first:
        template = volume.ephemeral.volume_claim_template
        metadata = ObjectMeta(name, pod.namespace, annotations=template.metadata.annotations)
        return foreseen(PersistentVolumeClaim(metadata, template.spec))
    if claim is None or claim.metadata.deletion_timestamp:
        raise _unbound(name, "does not exist or is being deleted")
    if volume.ephemeral and not _is_made_for(claim, pod):
        raise _unbound(name, "was not made for this pod")
    return foreseen(claim) if volume.ephemeral and names.WORKLOAD in pod.metadata.annotations else claim


def foreseen(claim: PersistentVolumeClaim) -> PersistentVolumeClaim:
    """Marks a claim as new, so that it is taken to get a volume wherever its class can give one."""
    annotations = claim.metadata.annotations | {names.FORESEEN: ""}
    return replace(claim, metadata=replace(claim.metadata, annotations=annotations))


def _is_made_for(claim: PersistentVolumeClaim, pod: Pod) -> bool:
    owner = claim.controller
    return owner is not None and (owner.uid == pod.uid if pod.metadata.resource_version else owner.name == pod.name)


def _unbound(claim: str, problem: str) -> PodRejected:
    return PodRejected.pending(ReasonCode.VOLUME_UNBOUND, f"PersistentVolumeClaim {claim} {problem}")

"""A node must reach each of the pod's volumes, and have a slot to attach it."""

from collections.abc import Iterable, Iterator

import numpy as np

from moorline_model.k8s.meta import Key
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.storage import CSINode, CsiSource, PersistentVolume, PersistentVolumeClaim, StorageClass
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.pods import volume_claims_of
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Plugin, Rejection, rejection

_ZONE_LABELS = [
    (f"topology.kubernetes.io/{scope}", f"failure-domain.beta.kubernetes.io/{scope}") for scope in ("zone", "region")
]


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    volumes = [_bound_volume(cycle, name) for name in cycle.pod_info.volume_claims]
    for volume in volumes:

        def out_of_reach(node: Node, volume: PersistentVolume = volume) -> bool:
            required = volume.spec.node_affinity.required
            return bool(required and not required.matches(node)) or not _same_zone(volume, node)

        nodes = cycle.nodes_where("volume", (volume.spec.node_affinity, volume.metadata.labels), out_of_reach)
        yield rejection(nodes, ReasonCode.VOLUME_AFFINITY, volume.name)
    attached = {volume.spec.csi for volume in volumes if volume.spec.csi}
    for driver in sorted({source.driver for source in attached}):
        yield _check_attach_limit(cycle.state, driver, {source for source in attached if source.driver == driver})


def _bound_volume(cycle: CycleState, name: str) -> PersistentVolume:
    """Returns the volume that the claim is bound to. Raises PodRejected if the pod cannot use the claim."""
    state = cycle.state
    namespace = cycle.pod.namespace
    claim = state.objects(PersistentVolumeClaim).get((namespace, name))
    if claim is None or claim.metadata.deletion_timestamp:
        raise PodRejected.pending(
            ReasonCode.VOLUME_UNBOUND, f"PersistentVolumeClaim {name} does not exist or is being deleted"
        )
    if not claim.spec.volume_name:
        storage_class = state.objects(StorageClass).get(("", claim.spec.storage_class_name or ""))
        if storage_class and storage_class.volume_binding_mode == "WaitForFirstConsumer":
            raise PodRejected.invalid(
                f"PersistentVolumeClaim {name} is unbound, and binding WaitForFirstConsumer volumes is not supported"
            )
    volume = state.objects(PersistentVolume).get(("", claim.spec.volume_name))
    if volume is None or claim.status.phase in ("Pending", "Lost"):
        raise PodRejected.pending(
            ReasonCode.VOLUME_UNBOUND, f"PersistentVolumeClaim {name} is not bound to a volume that exists"
        )
    if "ReadWriteOncePod" in claim.spec.access_modes and any(state.pods.with_volume_claim(namespace, name)):
        raise PodRejected.pending(ReasonCode.VOLUME_IN_USE, name)
    return volume


def _same_zone(volume: PersistentVolume, node: Node) -> bool:
    """Returns whether the node matches the volume's zone and region labels. A node with no such labels passes."""
    labels = node.metadata.labels
    if not any(key in labels for keys in _ZONE_LABELS for key in keys):
        return True
    return all(
        labels.get(key, labels.get(keys[0])) in volume.metadata.labels[key].split("__")
        for keys in _ZONE_LABELS
        for key in keys
        if key in volume.metadata.labels
    )


def _sources(state: ClusterState, claims: Iterable[Key]) -> Iterator[CsiSource]:
    for key in claims:
        claim = state.objects(PersistentVolumeClaim).get(key)
        volume = state.objects(PersistentVolume).get(("", claim.spec.volume_name)) if claim else None
        if volume and volume.spec.csi:
            yield volume.spec.csi


def _check_attach_limit(state: ClusterState, driver: str, wanted: set[CsiSource]) -> Rejection:
    """Rejects the nodes on which the wanted volumes would exceed the CSI driver's limit."""
    full = np.zeros(len(state.table), np.bool_)
    for node in state.objects(CSINode).values():
        limit = next((entry.allocatable.count for entry in node.spec.drivers if entry.name == driver), None)
        if limit is not None and node.name in state.table.rows:
            claims = ((pod.namespace, name) for pod in state.pods.on_node(node.name) for name in pod.volume_claims)
            present = {source for source in _sources(state, claims) if source.driver == driver}
            full[state.table.rows[node.name]] = not wanted <= present and len(present | wanted) > limit
    return rejection(full, ReasonCode.VOLUME_LIMIT, driver)


PLUGIN = Plugin(
    name="Volumes",
    node_filter=_filter,
    reads_objects=lambda resolved: volume_claims_of(resolved.pod),
    wakes_on={
        ReasonCode.VOLUME_UNBOUND: {ClusterEvent.VOLUME_CHANGED},
        ReasonCode.VOLUME_AFFINITY: {ClusterEvent.VOLUME_CHANGED, ClusterEvent.NODE_CHANGED},
        ReasonCode.VOLUME_IN_USE: {ClusterEvent.VOLUME_CHANGED, ClusterEvent.POD_REMOVED},
        # A pod that is added may attach the very volume that this one needs.
        ReasonCode.VOLUME_LIMIT: {
            ClusterEvent.VOLUME_CHANGED,
            ClusterEvent.NODE_CHANGED,
            ClusterEvent.POD_REMOVED,
            ClusterEvent.POD_ADDED,
        },
    },
)

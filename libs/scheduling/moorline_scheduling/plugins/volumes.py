"""A node must reach each of the pod's volumes, or be able to get one, and have a slot to attach it."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from moorline_model.k8s.nodes import Node
from moorline_model.k8s.storage import CSINode, CsiSource, PersistentVolume, PersistentVolumeClaim
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.node_table import Floats
from moorline_scheduling.cache.pods import volume_claims_of
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.cache.volumes import VolumeBinding
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Filter, Plugin, Rejection, rejection
from moorline_scheduling.storage.claims import bound_volume, claims_of, class_of, volumes_of
from moorline_scheduling.storage.matching import mask_of, unmatched

_ZONE_LABELS = [
    (f"topology.kubernetes.io/{scope}", f"failure-domain.beta.kubernetes.io/{scope}") for scope in ("zone", "region")
]
_ALL_ZONE_LABELS = {key for keys in _ZONE_LABELS for key in keys}


def _filter_by_reach(cycle: CycleState) -> Iterator[Rejection]:
    if not cycle.pod_info.volume_claims:
        return
    volumes = volumes_of(cycle.state, cycle.pod)
    for volume in volumes.bound:
        reached = mask_of(cycle.state, volume.spec.node_affinity.required)
        if zones := {key: value for key, value in volume.metadata.labels.items() if key in _ALL_ZONE_LABELS}:
            reached &= cycle.nodes_where("volume", zones, functools.partial(_same_zone, volume))
        yield rejection(~reached, ReasonCode.VOLUME_AFFINITY, volume.name)
    for claim, code, nodes in unmatched(cycle.state, volumes.unbound):
        yield rejection(nodes, code, claim)


def _filter_by_use(cycle: CycleState) -> Iterator[Rejection]:
    state = cycle.state
    claims = claims_of(state, cycle.pod)
    wanted = set(_sources(state, claims))
    for claim in claims:
        if "ReadWriteOncePod" in claim.spec.access_modes and any(state.pods.with_volume_claim(*claim.key)):
            yield rejection(state.table.live, ReasonCode.VOLUME_IN_USE, claim.name)._replace(resolvable=False)
    for driver in sorted({source.driver for source in wanted}):
        yield _check_attach_limit(state, driver, {source for source in wanted if source.driver == driver})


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


def _sources(state: ClusterState, claims: Iterable[PersistentVolumeClaim]) -> Iterator[CsiSource]:
    """Yields the claims' CSI volumes. One that is not bound yet counts as a volume of its class's provisioner."""
    for claim in claims:
        if volume := bound_volume(state, claim):
            yield from filter(None, [volume.spec.csi])
        elif storage_class := class_of(state, claim):
            yield CsiSource(storage_class.provisioner, "/".join(claim.key))


def _attached(state: ClusterState, node: str, unmade: Iterable[VolumeBinding]) -> Iterator[CsiSource]:
    """Yields a node's volumes: those of its pods, those still attached, and those of claims that are yet to be made."""
    keys = ((pod.namespace, name) for pod in state.pods.on_node(node) for name in pod.volume_claims)
    yield from _sources(state, filter(None, map(state.objects(PersistentVolumeClaim).get, keys)))
    for attachment in state.storage.attachments.get(node, {}).values():
        volume = state.objects(PersistentVolume).get(("", attachment.spec.source.persistent_volume_name))
        if volume and volume.spec.csi:
            yield volume.spec.csi
    yield from (CsiSource(one.provisioner, "/".join(one.claim)) for one in unmade if one.node == node)


def _limits(state: ClusterState, driver: str) -> Floats:
    """Returns by row how many of the driver's volumes the node can have attached."""
    limits = np.full(len(state.table), np.inf)
    for node in state.objects(CSINode).values():
        limit = next((entry.allocatable.count for entry in node.spec.drivers if entry.name == driver), None)
        if limit is not None and node.name in state.table.rows:
            limits[state.table.rows[node.name]] = limit
    return limits


def _check_attach_limit(state: ClusterState, driver: str, wanted: set[CsiSource]) -> Rejection:
    """Rejects the nodes on which the wanted volumes would exceed the CSI driver's limit.

    It counts exactly only where all of a node's claims and attachments, of any driver, come to more than that.
    """
    table = state.table
    limits = state.storage.derived(("limits", driver), CSINode, functools.partial(_limits, state, driver))
    at_most = state.pod_counts.volume_claims.on(table) + state.storage.attached_counts() + len(wanted)
    full = table.live & (at_most > limits)
    if full.any():
        unmade = [binding for binding in state.volumes if binding.claim not in state.objects(PersistentVolumeClaim)]
        for row in np.flatnonzero(full).tolist():
            state.budget.check()
            present = {one for one in _attached(state, table.node(row).name, unmade) if one.driver == driver}
            full[row] = not wanted <= present and len(present | wanted) > limits[row]
    return rejection(full, ReasonCode.VOLUME_LIMIT, driver)


PLUGIN = Plugin(
    name="Volumes",
    node_filter=_filter_by_reach,
    filter=Filter(_filter_by_use, applies=lambda cycle: cycle.pod_info.volume_claims),
    reads_objects=lambda resolved: volume_claims_of(resolved.pod),
    wakes_on={
        ReasonCode.VOLUME_UNBOUND: {ClusterEvent.VOLUME_CHANGED, ClusterEvent.NODE_CHANGED},
        ReasonCode.VOLUME_AFFINITY: {ClusterEvent.VOLUME_CHANGED, ClusterEvent.NODE_CHANGED},
        ReasonCode.VOLUME_UNAVAILABLE: {ClusterEvent.VOLUME_CHANGED, ClusterEvent.NODE_CHANGED},
        ReasonCode.VOLUME_CAPACITY: {ClusterEvent.VOLUME_CHANGED, ClusterEvent.NODE_CHANGED},
        ReasonCode.AWAITING_VOLUME: {ClusterEvent.VOLUME_CHANGED, ClusterEvent.NODE_CHANGED},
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

"""Finds, for each node, an existing volume or a provisioner for each of a pod's unbound claims."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from moorline_model.codec import encode
from moorline_model.k8s.meta import LabelSelector
from moorline_model.k8s.nodes import NodeRequirement, NodeSelector, NodeSelectorTerm
from moorline_model.k8s.pods import Pod
from moorline_model.k8s.storage import (
    SELECTED_NODE,
    CSIDriver,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.node_table import Mask
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.cache.volumes import VolumeBinding
from moorline_scheduling.storage.claims import UnboundClaim, volumes_of


class Unmatched(NamedTuple):
    """The nodes on which a claim can have no volume, and why."""

    claim: str
    code: ReasonCode
    nodes: Mask


def bindings_on(state: ClusterState, pod: Pod, node: str) -> tuple[VolumeBinding, ...]:
    """Returns how the pod's unbound claims get their volumes on a node that fits it."""
    unbound = volumes_of(state, pod).unbound
    row = state.table.rows[node]
    chosen = _existing_volumes(state, unbound)
    return tuple(
        VolumeBinding(claim.key, node, by_row.get(row, ""), storage_class.provisioner if storage_class else "")
        for (claim, storage_class), by_row in zip(unbound, chosen, strict=True)
    )


def unmatched(state: ClusterState, unbound: Sequence[UnboundClaim]) -> Iterator[Unmatched]:
    """Yields where the claims find neither a volume nor a provisioner with room."""
    for (claim, storage_class), by_row in zip(unbound, _existing_volumes(state, unbound), strict=True):
        needs_new = ~_mask(state, list(by_row))
        provisionable = _provisionable(state, claim, storage_class)
        yield Unmatched(claim.name, ReasonCode.VOLUME_UNAVAILABLE, needs_new & ~provisionable)
        driver = state.objects(CSIDriver).get(("", storage_class.provisioner)) if storage_class else None
        if storage_class and driver and driver.spec.storage_capacity:
            yield Unmatched(claim.name, ReasonCode.VOLUME_CAPACITY, needs_new & ~_roomy(state, claim, storage_class))


def can_bind(volume: PersistentVolume, claim: PersistentVolumeClaim, class_name: str) -> bool:
    """Returns whether the volume suits the claim, wherever it is."""
    wanted, spec = claim.spec, volume.spec
    if volume.metadata.deletion_timestamp or volume.size < claim.size or spec.volume_mode != wanted.volume_mode:
        return False
    if spec.volume_attributes_class_name != wanted.volume_attributes_class_name:
        return False
    if volume.class_name != class_name:
        return False
    if spec.claim_ref:
        return volume.points_at(claim)
    return (
        volume.status.phase in ("Available", "")
        and set(wanted.access_modes) <= set(spec.access_modes)
        and (wanted.selector is None or wanted.selector.matches(volume.metadata.labels))
    )


def _existing_volumes(state: ClusterState, unbound: Sequence[UnboundClaim]) -> list[dict[int, str]]:
    """Returns for each claim, by row, the smallest volume that the node reaches and no earlier claim has taken."""
    chosen: list[dict[int, str]] = []
    for claim, storage_class in unbound:
        by_row: dict[int, str] = {}
        open_rows: dict[bytes, list[int]] = {}  # by node affinity, which the volumes of a zone share
        for volume in _candidates(state, claim, storage_class):
            state.budget.check()
            required = volume.spec.node_affinity.required
            reach = encode(required)
            if reach not in open_rows:
                open_rows[reach] = _rows(state, required)
            for row in open_rows[reach]:
                if row not in by_row and all(earlier.get(row) != volume.name for earlier in chosen):
                    by_row[row] = volume.name
            open_rows[reach] = [row for row in open_rows[reach] if row not in by_row]
        chosen.append(by_row)
    return chosen


def _candidates(
    state: ClusterState, claim: PersistentVolumeClaim, storage_class: StorageClass | None
) -> list[PersistentVolume]:
    """Returns the volumes that the claim may have, smallest first. One that is meant for it already is the only one."""
    if _selected_node(state, claim):
        return []
    volumes = state.objects(PersistentVolume)
    assumed = state.volumes.of(claim.key)
    if assumed and (own := volumes.get(("", assumed.volume))):
        return [own]
    class_name = storage_class.name if storage_class else ""
    taken = state.volumes.taken()
    suitable = [one for one in volumes.values() if one.name not in taken and can_bind(one, claim, class_name)]
    pointing = [volume for volume in suitable if volume.spec.claim_ref]
    return pointing[:1] or sorted(suitable, key=lambda volume: (volume.size, volume.name))


def _selected_node(state: ClusterState, claim: PersistentVolumeClaim) -> str | None:
    assumed = state.volumes.of(claim.key)
    return claim.metadata.annotations.get(SELECTED_NODE) or (assumed.node if assumed and not assumed.volume else None)


def _provisionable(state: ClusterState, claim: PersistentVolumeClaim, storage_class: StorageClass | None) -> Mask:
    assumed = state.volumes.of(claim.key)
    if storage_class is None or not storage_class.can_provision or (assumed and assumed.volume):
        return _mask(state, [])
    allowed = _mask(state, _rows(state, storage_class.allowed_nodes))
    if node := _selected_node(state, claim):
        allowed &= state.table.mask_of([node])
    return allowed


def _roomy(state: ClusterState, claim: PersistentVolumeClaim, storage_class: StorageClass) -> Mask:
    """Returns the nodes whose storage has room for the claim. As in Kubernetes, each claim is checked alone."""
    roomy = _mask(state, [])
    for capacity in state.objects(CSIStorageCapacity).values():
        is_enough = capacity.storage_class_name == storage_class.name and capacity.has_room_for(claim.size)
        if is_enough and capacity.node_topology is not None:
            state.budget.check()
            roomy[_rows(state, _as_node_selector(capacity.node_topology))] = True
    return roomy


def _as_node_selector(selector: LabelSelector) -> NodeSelector | None:
    requirements = [NodeRequirement(key, "In", (value,)) for key, value in selector.match_labels.items()]
    requirements += (NodeRequirement(one.key, one.operator, one.values) for one in selector.match_expressions)
    return NodeSelector((NodeSelectorTerm(tuple(requirements)),)) if requirements else None


def _rows(state: ClusterState, selector: NodeSelector | None) -> list[int]:
    return state.table.rows_matching(selector) if selector else state.table.live.nonzero()[0].tolist()


def _mask(state: ClusterState, rows: list[int]) -> Mask:
    mask = np.zeros(len(state.table), np.bool_)
    mask[rows] = True
    return mask

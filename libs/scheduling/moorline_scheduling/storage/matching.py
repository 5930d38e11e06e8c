"""Finds, for each node, an existing volume or a provisioner for each of a pod's unbound claims."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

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
from moorline_scheduling.storage.free_volumes import FreeVolumes, can_bind


class Unmatched(NamedTuple):
    """The nodes on which a claim can have no volume, and why."""

    claim: str
    code: ReasonCode
    nodes: Mask


def bindings_on(state: ClusterState, pod: Pod, node: str) -> tuple[VolumeBinding, ...]:
    """Returns how the pod's unbound claims get their volumes on a node that fits it."""
    unbound = volumes_of(state, pod).unbound
    chosen = _chosen_on([_candidates(state, *one) for one in unbound], state.table.rows[node])
    return tuple(
        VolumeBinding(claim.key, node, volume, storage_class.provisioner if storage_class else "")
        for (claim, storage_class), volume in zip(unbound, chosen, strict=True)
    )


def unmatched(state: ClusterState, unbound: Sequence[UnboundClaim]) -> Iterator[Unmatched]:
    """Yields where the claims find neither a volume nor a provisioner with room."""
    candidates = [_candidates(state, *one) for one in unbound]
    for number, (claim, storage_class) in enumerate(unbound):
        counts = candidates[number].counts
        needs_new = counts == 0
        rivals = sum((earlier.counts > 0 for earlier in candidates[:number]), np.zeros_like(counts))
        for row in np.flatnonzero(~needs_new & (counts <= rivals)).tolist():  # the earlier claims might take them all
            state.budget.check()
            needs_new[row] = not _chosen_on(candidates[: number + 1], row)[-1]
        provisionable = _provisionable(state, claim, storage_class)
        yield Unmatched(claim.name, ReasonCode.VOLUME_UNAVAILABLE, needs_new & ~provisionable)
        driver = state.objects(CSIDriver).get(("", storage_class.provisioner)) if storage_class else None
        if storage_class and driver and driver.spec.storage_capacity:
            make = functools.partial(_roomy, state, claim, storage_class)
            roomy = state.storage.derived((storage_class.name, claim.size), CSIStorageCapacity, make)
            yield Unmatched(claim.name, ReasonCode.VOLUME_CAPACITY, needs_new & ~roomy)


def _chosen_on(candidates: Sequence[FreeVolumes], row: int) -> list[str]:
    """Returns for each claim the smallest volume that the node reaches and no earlier claim has taken, if any."""
    chosen: list[str] = []
    for volumes in candidates:
        chosen.append(volumes.smallest_on(row, chosen))
    return chosen


def _candidates(state: ClusterState, claim: PersistentVolumeClaim, storage_class: StorageClass | None) -> FreeVolumes:
    """Returns the volumes that the claim may have. One that is meant for it already is the only one."""
    only = FreeVolumes(state)
    if _selected_node(state, claim):
        return only
    volumes = state.objects(PersistentVolume)
    class_name = storage_class.name if storage_class else ""
    assumed = state.volumes.of(claim.key)
    pointing = (volumes["", name] for name in sorted(state.storage.pointing_at.get(claim.key, ())))
    meant = (one for one in pointing if not state.volumes.is_taken(one.name) and can_bind(one, claim, class_name))
    if own := (assumed and volumes.get(("", assumed.volume))) or next(meant, None):
        only.add(own)
        return only
    return FreeVolumes.suiting(state, claim, class_name)


def _selected_node(state: ClusterState, claim: PersistentVolumeClaim) -> str | None:
    assumed = state.volumes.of(claim.key)
    return claim.metadata.annotations.get(SELECTED_NODE) or (assumed.node if assumed and not assumed.volume else None)


def _provisionable(state: ClusterState, claim: PersistentVolumeClaim, storage_class: StorageClass | None) -> Mask:
    assumed = state.volumes.of(claim.key)
    if storage_class is None or not storage_class.can_provision or (assumed and assumed.volume):
        return np.zeros(len(state.table), np.bool_)
    allowed = mask_of(state, storage_class.allowed_nodes)
    if node := _selected_node(state, claim):
        allowed &= state.table.mask_of([node])
    return allowed


def _roomy(state: ClusterState, claim: PersistentVolumeClaim, storage_class: StorageClass) -> Mask:
    """Returns the nodes whose storage has room for the claim. As in Kubernetes, each claim is checked alone."""
    roomy = np.zeros(len(state.table), np.bool_)
    for capacity in state.objects(CSIStorageCapacity).values():
        is_enough = capacity.storage_class_name == storage_class.name and capacity.has_room_for(claim.size)
        if is_enough and capacity.node_topology is not None:
            state.budget.check()
            roomy[state.storage.rows_of(_as_node_selector(capacity.node_topology))] = True
    return roomy


def _as_node_selector(selector: LabelSelector) -> NodeSelector | None:
    requirements = [NodeRequirement(key, "In", (value,)) for key, value in selector.match_labels.items()]
    requirements += (NodeRequirement(one.key, one.operator, one.values) for one in selector.match_expressions)
    return NodeSelector((NodeSelectorTerm(tuple(requirements)),)) if requirements else None


def mask_of(state: ClusterState, selector: NodeSelector | None) -> Mask:
    """Returns the nodes that match. With no selector, those are all."""
    mask = np.zeros(len(state.table), np.bool_)
    mask[state.storage.rows_of(selector)] = True
    return mask

"""ResourceClaims. One that is allocated ties the pod to the nodes that reach its devices.

The devices for the other claims are found last, node by node, by the allocator in `moorline_scheduling.dra`.
"""

from collections.abc import Iterator

from moorline_model import names
from moorline_model.network.leases import lease_of
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.reservation import Reservation
from moorline_scheduling.dra.extended_resources import claim_status
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import (
    AllocateClaim,
    CycleState,
    NameExtendedClaim,
    Plugin,
    Rejection,
    rejection,
)
from moorline_scheduling.resolved_pod import ResolvedPod

_MOST_CONSUMERS = 256


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    for _, _, claim in cycle.resolved.claims:
        status = claim.status
        if claim.metadata.deletion_timestamp:
            raise PodRejected.pending(ReasonCode.CLAIM_MISSING, f"ResourceClaim {claim.name}, which is being deleted,")
        if not status.allocation:
            continue
        results = status.allocation.devices.results
        lease = lease_of(claim)
        others = sum(consumer.uid != cycle.pod.uid for consumer in status.reserved_for)
        has_interface = any(result.driver == names.DRIVER for result in results)  # which only one pod can have
        if others >= _MOST_CONSUMERS or (has_interface and not (lease and lease.pod_uid == cycle.pod.uid)):
            raise PodRejected.pending(ReasonCode.CLAIM_IN_USE, claim.name)
        if selector := status.allocation.node_selector:
            out_of_reach = ~cycle.nodes_where("claim", selector, selector.matches)
            rejected = rejection(out_of_reach, ReasonCode.CLAIM_ELSEWHERE, claim.name)
            yield rejected._replace(resolvable=selector.only_node is None)


def _has_claims_in_use(resolved: ResolvedPod) -> bool:
    return any(claim.status.allocation or claim.metadata.deletion_timestamp for _, _, claim in resolved.claims)


def _pre_bind(reservation: Reservation) -> Iterator[AllocateClaim | NameExtendedClaim]:
    yield from map(AllocateClaim, reservation.claims)
    status = claim_status(reservation.pod, reservation.claims)
    if status != reservation.pod.status.extended_resource_claim_status:
        yield NameExtendedClaim(status)


_REASONS = (
    ReasonCode.CLAIM_IN_USE,
    ReasonCode.CLAIM_ELSEWHERE,
    ReasonCode.INSUFFICIENT_DEVICES,
    ReasonCode.DEVICE_TAINT,
    ReasonCode.DEVICE_CONFLICT,
    ReasonCode.SEARCH_BUDGET,
    ReasonCode.AWAITING_DEVICE,
)
_UNHELPED_BY_A_RELEASE = (
    ReasonCode.CLAIM_MISSING,
    ReasonCode.DEFINITION_MISSING,
    ReasonCode.RESOURCE_UNREQUESTED,
    ReasonCode.CLASS_MISSING,
    ReasonCode.POOL_INCOMPLETE,
)
_EVENTS = frozenset({ClusterEvent.CLAIM_CHANGED, ClusterEvent.DEVICES_CHANGED, ClusterEvent.NODE_CHANGED})
PLUGIN = Plugin(
    name="DynamicResources",
    node_filter=_filter,
    reads_objects=_has_claims_in_use,
    pre_bind=_pre_bind,
    wakes_on=dict.fromkeys(_UNHELPED_BY_A_RELEASE, _EVENTS)
    | dict.fromkeys(_REASONS, _EVENTS | {ClusterEvent.CLAIM_RELEASED}),
)

"""What is worked out once for all pods of one signature, and kept until something that it rests on changes."""

from typing import NamedTuple

from moorline_scheduling.cache.node_table import Mask, remember
from moorline_scheduling.cache.pods import PodInfo
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.dra.demand import ClaimDemand, demand_key
from moorline_scheduling.fleet.affinity import tier
from moorline_scheduling.framework.interface import CycleState, Rejection
from moorline_scheduling.framework.registry import Registry
from moorline_scheduling.resolved_pod import ResolvedPod, pod_signature

_MOST_KEPT = 2048


class PreparedPod(NamedTuple):
    as_of: object
    pod_info: PodInfo
    tier: int
    rejections: list[Rejection]
    """From the node filters: the nodes that the pod could not use even if they were empty."""
    suitable: Mask
    """All the other nodes."""
    demand: ClaimDemand


def prepare(state: ClusterState, resolved: ResolvedPod, registry: Registry) -> PreparedPod:
    """Runs the pre-filters and node filters, and reads the pod's claims. Raises PodRejected."""
    key = pod_signature(resolved.pod), demand_key(resolved)
    as_of = state.table.generation, state.rules_version, registry
    may_keep = True
    for reads_objects in registry.object_readers:
        may_keep = may_keep and not reads_objects(resolved)
    prepared: PreparedPod | None = state.prepared_pods.get(key) if may_keep else None
    if prepared and prepared.as_of == as_of and prepared.demand.holds(state):
        return prepared
    cycle = CycleState(state, resolved, PodInfo.of(resolved.pod))
    cluster_tier = tier(resolved.pod.metadata, state.name, state.labels)
    for pre_filter in registry.pre_filters:
        pre_filter(cycle)
    rejections = [rejected for node_filter in registry.node_filters for rejected in node_filter(cycle)]
    suitable = state.table.live.copy()
    for rejected in rejections:
        suitable &= ~rejected.nodes
    prepared = PreparedPod(
        as_of=as_of,
        pod_info=cycle.pod_info,
        tier=cluster_tier,
        rejections=rejections,
        suitable=suitable,
        demand=cycle.demand,
    )
    if may_keep:
        remember(state.prepared_pods, key, prepared, _MOST_KEPT)
    return prepared

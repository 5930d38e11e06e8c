"""What is worked out once for all pods of one shape, and kept until something that it rests on changes."""

from typing import NamedTuple

from moorline_model.codec import encode
from moorline_scheduling.cache.node_table import Mask, remember
from moorline_scheduling.cache.pods import SCORED_CPU, SCORED_MEMORY, PodInfo
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.dra.demand import ClaimDemand, demand_of
from moorline_scheduling.fleet import affinity
from moorline_scheduling.framework.interface import CycleState, Filter, Rejection
from moorline_scheduling.plugins import dynamic_resources, edge, node_affinity, taints, unreadable, unsupported, volumes
from moorline_scheduling.resolved_pod import ResolvedPod, pod_signature

WRONG_NODE: tuple[Filter, ...] = (
    unreadable.check,
    taints.check,
    node_affinity.check,
    edge.check,
    volumes.check,
    dynamic_resources.check,
)
_MOST_SHAPES, _MOST_DEMANDS = 2048, 256


class PreparedPod(NamedTuple):
    as_of: tuple[int, int]
    pod_info: PodInfo
    tier: int
    wrong: list[Rejection]
    """The nodes that it could not use even if they were empty."""
    suitable: Mask
    demand: ClaimDemand
    amounts: list[tuple[str, int]]
    solitary: bool
    """It has no rule about other pods."""


def prepare(state: ClusterState, resolved: ResolvedPod) -> PreparedPod:
    """Raises Refusal."""
    spec, as_of = resolved.pod.spec, (state.table.clock, state.rules)
    unallocated = [
        (each.entry, each.label, each.claim.spec) for each in resolved.claims if not each.claim.status.allocation
    ]
    asked = encode((unallocated, resolved.classes, resolved.mentions, resolved.pod.namespace, spec.host_network))
    key = pod_signature(resolved.pod), asked
    unusual = any(each.claim.metadata.deletion_timestamp or each.claim.unreadable for each in resolved.claims)
    lasting = len(unallocated) == len(resolved.claims) and not unusual
    shape: PreparedPod | None = state.shapes.get(key) if lasting else None
    if shape and shape.as_of == as_of and shape.demand.holds(state):
        return shape
    cycle = CycleState(state, resolved, pod_info := PodInfo.of(resolved.pod))
    tier = affinity.tier(resolved.pod.metadata, state.name, state.labels)
    unsupported.check(cycle)
    wrong = [rejection for check in WRONG_NODE for rejection in check(cycle)]
    suitable = state.table.live.copy()
    for rejection in wrong:
        suitable &= ~rejection.nodes
    demand: ClaimDemand | None = state.demands.pop(asked, None)
    demand = demand if demand and demand.holds(state) else demand_of(state, resolved)
    remember(state.demands, asked, demand, _MOST_DEMANDS)
    amounts = [pair for pair in pod_info.requests.items() if pair[1] and pair[0] not in (SCORED_CPU, SCORED_MEMORY)]
    social = pod_info.ports or pod_info.has_pod_terms or spec.topology_spread_constraints
    shape = PreparedPod(as_of, pod_info, tier, wrong, suitable, demand, amounts, not social)
    if lasting and not pod_info.volume_claims:
        remember(state.shapes, key, shape, _MOST_SHAPES)
    return shape

"""What is worked out once for all pods of one shape, and kept until something that it rests on changes."""

from typing import NamedTuple

from moorline_model.codec import encode
from moorline_placement import fleet
from moorline_placement.asks import Ask, shape_of
from moorline_placement.devices.demand import Demand, demand_of
from moorline_placement.filters import claims, edge, node_affinity, taints, unreadable, unsupported, volumes
from moorline_placement.filters.base import Filter, Question, Rejection
from moorline_placement.residents import SCORED_CPU, SCORED_MEMORY, Resident
from moorline_placement.state import ClusterState
from moorline_placement.table import Mask, remember

WRONG_NODE: tuple[Filter, ...] = (
    unreadable.check,
    taints.check,
    node_affinity.check,
    edge.check,
    volumes.check,
    claims.check,
)
_MOST_SHAPES, _MOST_DEMANDS = 2048, 256


class Shape(NamedTuple):
    as_of: tuple[int, int]
    newcomer: Resident
    tier: int
    wrong: list[Rejection]
    """The nodes that it could not use even if they were empty."""
    suitable: Mask
    demand: Demand
    amounts: list[tuple[str, int]]
    solitary: bool
    """It has no rule about other pods."""


def shape_for(state: ClusterState, ask: Ask) -> Shape:
    """Raises Refusal."""
    spec, as_of = ask.pod.spec, (state.table.clock, state.rules)
    unallocated = [(each.entry, each.label, each.claim.spec) for each in ask.claims if not each.claim.status.allocation]
    asked = encode((unallocated, ask.classes, ask.mentions, ask.pod.namespace, spec.host_network))
    key = shape_of(ask.pod), asked
    unusual = any(each.claim.metadata.deletion_timestamp or each.claim.unreadable for each in ask.claims)
    lasting = len(unallocated) == len(ask.claims) and not unusual
    shape: Shape | None = state.shapes.get(key) if lasting else None
    if shape and shape.as_of == as_of and shape.demand.holds(state):
        return shape
    question = Question(state, ask, newcomer := Resident.of(ask.pod))
    tier = fleet.tier(ask.pod.metadata, state.name, state.labels)
    unsupported.check(question)
    wrong = [rejection for check in WRONG_NODE for rejection in check(question)]
    suitable = state.table.live.copy()
    for rejection in wrong:
        suitable &= ~rejection.nodes
    demand: Demand | None = state.demands.pop(asked, None)
    demand = demand if demand and demand.holds(state) else demand_of(state, ask)
    remember(state.demands, asked, demand, _MOST_DEMANDS)
    amounts = [pair for pair in newcomer.requests.items() if pair[1] and pair[0] not in (SCORED_CPU, SCORED_MEMORY)]
    social = newcomer.ports or newcomer.has_pod_terms or spec.topology_spread_constraints
    shape = Shape(as_of, newcomer, tier, wrong, suitable, demand, amounts, not social)
    if lasting and not newcomer.volume_claims:
        remember(state.shapes, key, shape, _MOST_SHAPES)
    return shape

"""Topology spread: no domain may get more than `maxSkew` pods ahead of the emptiest."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from moorline_model import names
from moorline_model.codec import encode
from moorline_model.k8s.pods import Spread
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.node_table import Floats, Integers, Mask
from moorline_scheduling.cache.pod_counts import PodQuery, requirements_of
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import (
    CycleState,
    Filter,
    Plugin,
    Rejection,
    Score,
    rejection,
    sums_by_domain,
)
from moorline_scheduling.plugins import node_affinity, taints


class DomainCounts(NamedTuple):
    constraint: Spread
    counted: Mask
    """The nodes that form domains."""
    domains: Integers
    """By row, the number of the node's domain."""
    formed: Integers
    """The numbers of the domains that have a counted node."""
    peers: Integers
    """By a domain's number, its matching pods."""
    matches_self: bool
    """Whether the incoming pod matches the constraint's selector."""


def domain_counts(cycle: CycleState, when_unsatisfiable: str) -> Iterator[DomainCounts]:
    table = cycle.state.table
    labels = cycle.pod_info.labels
    constraints = [
        constraint
        for constraint in cycle.pod.spec.topology_spread_constraints
        # A spread over clusters is the hub's to keep.
        if constraint.when_unsatisfiable == when_unsatisfiable and constraint.topology_key != names.CLUSTER_LABEL
    ]
    keys = [constraint.topology_key for constraint in constraints]
    for constraint in constraints:
        counted, formed = _domains_of(cycle, constraint, keys)
        selector = constraint.label_selector
        wanted = selector and requirements_of(selector, labels, constraint.match_label_keys)
        if wanted:
            query = PodQuery(wanted, frozenset([cycle.pod.namespace]), with_leaving=False)
            pods = cycle.state.pod_counts.matching(query)
        else:  # Kubernetes counts no pod for an empty selector, although the incoming pod matches it
            pods = np.zeros(len(table), np.int64)
        domains = table.domains(constraint.topology_key)
        yield DomainCounts(
            constraint,
            counted=counted,
            domains=domains,
            formed=formed,
            peers=sums_by_domain(domains, pods, counted),
            matches_self=selector is not None and selector.matches(labels),
        )


def _domains_of(cycle: CycleState, constraint: Spread, keys: list[str]) -> tuple[Mask, Integers]:
    """Returns the nodes that have all the keys and pass the constraint's policies, and the numbers of their domains."""
    table, spec = cycle.state.table, cycle.pod.spec
    honors_affinity, honors_taints = (
        constraint.node_affinity_policy == "Honor",
        constraint.node_taints_policy == "Honor",
    )
    affinity = honors_affinity and (spec.node_selector, spec.affinity.node_affinity.required)
    inputs = encode((keys, affinity, honors_taints and spec.tolerations))

    def eligible() -> Mask:
        nodes = node_affinity.selected(cycle) if honors_affinity else table.live.copy()
        for key in keys:
            nodes &= table.domains(key) > 0
        return nodes & ~taints.tainted(cycle) if honors_taints else nodes

    counted = table.derived(("spread", inputs), eligible)
    key = constraint.topology_key
    return counted, table.derived(("spread", inputs, key), lambda: np.unique(table.domains(key)[counted]))


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    for constraint, _, domains, formed, peers, matches_self in domain_counts(cycle, "DoNotSchedule"):
        least = int(peers[formed].min()) if len(formed) >= constraint.min_domains else 0
        uneven = peers > constraint.max_skew + least - matches_self
        uneven[0] = True
        yield rejection(uneven.take(domains), ReasonCode.TOPOLOGY_SPREAD, constraint.topology_key)


def _score(cycle: CycleState) -> Floats | float:
    if not cycle.pod.spec.topology_spread_constraints:
        return 0
    scores = [
        counted / (1 + (peers - peers[formed].min()).clip(0) / constraint.max_skew).take(domains)
        for constraint, counted, domains, formed, peers, _ in domain_counts(cycle, "ScheduleAnyway")
        if len(formed)
    ]
    return np.asarray(np.mean(scores, axis=0)) if scores else 0


PLUGIN = Plugin(
    name="TopologySpread",
    filter=Filter(_filter, applies=lambda cycle: cycle.pod.spec.topology_spread_constraints),
    scores=(Score("spread", _score, weight=2, is_asked_for=lambda pod: pod.spec.topology_spread_constraints),),
    wakes_on={
        ReasonCode.TOPOLOGY_SPREAD: {ClusterEvent.POD_ADDED, ClusterEvent.POD_REMOVED, ClusterEvent.NODE_CHANGED}
    },
)

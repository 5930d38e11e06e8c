"""Topology spread: no domain may get more than `maxSkew` pods ahead of the emptiest."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from moorline_model import names
from moorline_model.k8s.pods import Spread
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.node_table import Floats, Integers, Mask
from moorline_scheduling.cache.pod_counts import PodQuery, requirements_of
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Filter, Plugin, Rejection, Score, rejection
from moorline_scheduling.plugins import node_affinity, taints


class DomainCounts(NamedTuple):
    constraint: Spread
    counted: Mask
    """The nodes that form domains."""
    peers: Integers
    """For each node, the matching pods in its domain."""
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
    labelled = table.live
    for constraint in constraints:
        labelled = labelled & (table.domains(constraint.topology_key) > 0)
    for constraint in constraints:
        counted = labelled
        if constraint.node_affinity_policy == "Honor":
            counted = counted & node_affinity.selected(cycle)
        if constraint.node_taints_policy == "Honor":
            counted = counted & ~taints.tainted(cycle)
        selector = constraint.label_selector
        wanted = selector and requirements_of(selector, labels, constraint.match_label_keys)
        pods = np.zeros(len(table), np.int64)
        if wanted:  # Kubernetes counts no pod for an empty selector, although the incoming pod matches it
            query = PodQuery(wanted, frozenset([cycle.pod.namespace]), with_leaving=False)
            pods = cycle.state.pod_counts.matching(query)
        peers = cycle.per_domain(constraint.topology_key, pods * counted)
        matches_self = selector is not None and selector.matches(labels)
        yield DomainCounts(constraint, counted=counted, peers=peers, matches_self=matches_self)


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    for constraint, counted, peers, matches_self in domain_counts(cycle, "DoNotSchedule"):
        domains = cycle.state.table.domains(constraint.topology_key)
        has_enough = np.count_nonzero(np.bincount(domains[counted])) >= constraint.min_domains
        least = int(peers[counted].min()) if has_enough else 0
        uneven = peers + matches_self - least > constraint.max_skew
        yield rejection((domains == 0) | uneven, ReasonCode.TOPOLOGY_SPREAD, constraint.topology_key)


def _score(cycle: CycleState) -> Floats | float:
    if not cycle.pod.spec.topology_spread_constraints:
        return 0
    scores = [
        counted / (1 + (peers - peers[counted].min()).clip(0) / constraint.max_skew)
        for constraint, counted, peers, _ in domain_counts(cycle, "ScheduleAnyway")
        if counted.any()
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

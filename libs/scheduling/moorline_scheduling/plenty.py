"""Sees without placing a pod that a cluster has room for some replicas, where it has plenty.

A self-contained pod changes nothing outside its own node, but for the addresses that it takes. So pods of that sort
all fit if each has as many nodes to choose from, and as many addresses, as there are pods and needs in all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from moorline_model.k8s.claims import ResourceClaim
from moorline_scheduling.cache.node_table import Floats
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.dra import extended_resources, shortcuts
from moorline_scheduling.dra.shortcuts import Undecided
from moorline_scheduling.framework.interface import CycleState
from moorline_scheduling.plugins import DEFAULT_WEIGHTS, REGISTRY
from moorline_scheduling.prepared_pod import PreparedPod
from moorline_scheduling.resolved_pod import ResolvedPod


class EqualPods(NamedTuple):
    resolved: ResolvedPod
    prepared: PreparedPod
    number: int


def score_with_plenty(state: ClusterState, earlier: Sequence[EqualPods], asked: Sequence[EqualPods]) -> float | None:
    """Returns the score of the first asked pod's node if all of them are sure to fit after the earlier ones."""
    everyone = [*earlier, *asked]
    if state.nominees or not all(_is_self_contained(state, pods) for pods in everyone) or _share_picked_vlans(everyone):
        return None
    addresses = sum(pods.number * len(pods.prepared.demand.needs) for pods in everyone)
    for need in (need for pods in asked for need in pods.prepared.demand.needs):
        if need.sources[0].window.count_in(need.sources[0].free_in(need.space)) < addresses:
            return None
    total = sum(pods.number for pods in everyone)
    scores = [_best_scores(state, pods, total) for pods in asked]
    if any(len(best) < total for best in scores):
        return None
    return float(scores[0][sum(pods.number for pods in earlier)])


def _is_self_contained(state: ClusterState, pods: EqualPods) -> bool:
    resolved, prepared, _ = pods
    spec, demand = resolved.pod.spec, prepared.demand
    if prepared.pod_info.has_pod_terms or prepared.pod_info.volume_claims or spec.topology_spread_constraints:
        return False
    if resolved.ownership or any(claim.key in state.objects(ResourceClaim) for _, _, claim in resolved.claims):
        return False
    only_links = demand.simple and all(only.interface for (only,) in demand.requests)
    return only_links and not demand.fixed and not extended_resources.backing_classes(state, resolved)


def _share_picked_vlans(everyone: Sequence[EqualPods]) -> bool:
    """Returns whether a VLAN id that is picked for one of the namespaces could be closed to another by that."""
    interfaces = (only.interface for pods in everyone for (only,) in pods.prepared.demand.requests)
    picks = any(interface and interface.picks_vlan for interface in interfaces)
    return picks and len({pods.resolved.pod.namespace for pods in everyone}) > 1


def _best_scores(state: ClusterState, pods: EqualPods, most: int) -> Floats:
    """Returns the scores of up to `most` nodes that could each take one of the pods, best first."""
    resolved, prepared, _ = pods
    cycle = CycleState(state, resolved, prepared.pod_info, prepared.demand)
    passing = prepared.suitable.copy()
    for rule in REGISTRY.filters:
        for rejected in rule.run(cycle) if rule.applies(cycle) else ():
            passing &= ~rejected.nodes
    demand = prepared.demand
    rows = np.flatnonzero(passing & ~shortcuts.known_infeasible(state, demand))
    if len(rows) < most:
        return np.zeros(0)
    scores = REGISTRY.score(cycle, DEFAULT_WEIGHTS)
    rows = rows[np.lexsort((state.table.ranks()[rows], -scores[rows]))]
    found = np.zeros(0, np.int64)
    while len(found) < most and len(rows):
        batch, rows = np.split(rows, [most - len(found)])
        for row in batch[~shortcuts.known_feasible(state, demand)[batch]].tolist():
            state.budget.check()
            picks = shortcuts.first_free(state, demand, row)
            if picks is Undecided.NONE_FREE:
                shortcuts.mark_infeasible(state, demand, row)
            elif picks is not Undecided.SEARCH:
                shortcuts.mark_feasible(state, demand, row)
        found = np.append(found, batch[shortcuts.known_feasible(state, demand)[batch]])
    return scores[found]

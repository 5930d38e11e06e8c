"""Ranks the nodes that fit. Each score runs from 0 to 1 on a fixed scale, so that clusters can be compared."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from moorline_model.codec import encode
from moorline_model.field_errors import suggestion
from moorline_model.k8s.nodes import untolerated
from moorline_model.k8s.pods import Pod, PodAffinityTerm
from moorline_model.names import POLARIS
from moorline_scheduling.cache.node_table import Floats, Integers
from moorline_scheduling.cache.pods import SCORED_CPU, SCORED_MEMORY, PodInfo
from moorline_scheduling.cache.resources import UNLIMITED
from moorline_scheduling.framework.interface import CycleState
from moorline_scheduling.plugins import edge, pod_affinity, topology_spread


def _most_allocated(cycle: CycleState) -> Floats:
    table, requests = cycle.state.table, cycle.pod_info.requests

    def share(resource: str, scored: str) -> Floats:
        scale = table.derived(("scale", resource), lambda: _scale(table.total(resource)))
        used: Floats = (table.used(scored) + requests[scored]) * scale
        return np.minimum(used, 0.5, out=used)

    return share("cpu", SCORED_CPU) + share("memory", SCORED_MEMORY)


def _scale(total: Integers) -> Floats:
    return 0.5 / np.maximum(total, 1) * (total < UNLIMITED)


def _node_affinity(cycle: CycleState) -> Floats | float:
    terms = cycle.pod.spec.affinity.node_affinity.preferred
    if not terms:
        return 0
    whole = sum(term.weight for term in terms)
    return cycle.state.table.column(
        ("preferred", encode(terms)),
        lambda node: sum(term.weight for term in terms if term.preference.matches(node)) / whole,
        np.float64,
    )


def _taints(cycle: CycleState) -> Floats:
    tolerations = cycle.pod.spec.tolerations
    return cycle.state.table.column(
        ("soft-taints", tolerations),
        lambda node: 1 / (1 + len(untolerated(node.spec.taints, tolerations, ("PreferNoSchedule",)))),
        np.float64,
    )


def _pod_affinity(cycle: CycleState) -> Floats | float:
    """The pod's own preferences, and those of placed pods that are about it."""

    def preferences(owner: PodInfo) -> Iterable[tuple[int, PodAffinityTerm]]:
        for sign, side in ((1, owner.affinity.pod_affinity), (-1, owner.affinity.pod_anti_affinity)):
            yield from ((sign * each.weight, each.pod_affinity_term) for each in side.preferred)

    state, pod = cycle.state, cycle.pod_info
    if not (pod.has_pod_terms or state.pods.with_pod_terms()):
        return 0.5
    pulls: dict[tuple[int, str], list[PodInfo]] = {}
    for weight, term in preferences(pod):
        pulls.setdefault((weight, term.topology_key), []).extend(pod_affinity.selected_by(cycle, term))
    for other in state.pods.with_pod_terms():
        for weight, term in preferences(other):
            if pod_affinity.selects(state, term, other, pod):
                pulls.setdefault((weight, term.topology_key), []).append(other)
    if not pulls:
        return 0.5
    pull = sum(weight * cycle.per_domain(label, cycle.per_node(pods)) for (weight, label), pods in pulls.items())
    score: Floats = 0.5 + 0.5 * pull / (np.abs(pull) + max(abs(weight) for weight, _ in pulls) / 2)
    return score


def _spread(cycle: CycleState) -> Floats | float:
    if not cycle.pod.spec.topology_spread_constraints:
        return 0
    each = [
        census.counted / (1 + (census.peers - census.peers[census.counted].min()).clip(0) / census.constraint.max_skew)
        for census in topology_spread.domain_counts(cycle, "ScheduleAnyway")
        if census.counted.any()
    ]
    return np.asarray(np.mean(each, axis=0)) if each else 0


def _nearness(cycle: CycleState) -> Floats | float:
    found = edge.distances(cycle)
    return 1 - np.minimum(found[0] / max(found[1], 1e-9), 1) if found else 0


def _least_recently_used(cycle: CycleState) -> Floats:
    """A node's place among the cluster's nodes, by when each last got a pod."""
    table = cycle.state.table
    times = np.sort(table.last_added[table.live])
    return 1 - np.searchsorted(times, table.last_added) / max(len(times), 1)


SCORES: dict[str, Callable[[CycleState], Floats | float]] = {
    "least-allocated": lambda cycle: 1 - _most_allocated(cycle),
    "most-allocated": _most_allocated,
    "node-affinity": _node_affinity,
    "pod-affinity": _pod_affinity,
    "taints": _taints,
    "spread": _spread,
    "nearness": _nearness,
    "least-recently-used": _least_recently_used,
}
DEFAULT_WEIGHTS: Mapping[str, float] = {
    "least-allocated": 1,
    "node-affinity": 2,
    "pod-affinity": 2,
    "taints": 3,
    "spread": 2,
    "nearness": 2,
}


def prefers_nodes(pod: Pod) -> bool:
    """Whether the pod itself says that it would rather have some nodes than others."""
    affinity, marks = pod.spec.affinity, (*pod.metadata.labels, *pod.metadata.annotations)
    wishes = affinity.node_affinity.preferred, affinity.pod_affinity.preferred, affinity.pod_anti_affinity.preferred
    return any(wishes) or bool(pod.spec.topology_spread_constraints) or any(key.startswith(POLARIS) for key in marks)


def parse_weights(settings: Iterable[str]) -> dict[str, float]:
    """Reads `NAME=WEIGHT` settings over the defaults. Naming `most-allocated` turns the default of its opposite off."""
    given: dict[str, float] = {}
    for setting in settings:
        name, _, weight = setting.partition("=")
        if name not in SCORES:
            raise ValueError(f"{name!r} is not a score{suggestion(name, SCORES) or ': use ' + ', '.join(SCORES)}")
        if not weight.replace(".", "", 1).isdecimal():
            raise ValueError(f"{setting!r} needs a weight from 0 up, as in {name}=2")
        given[name] = float(weight)
    return {**DEFAULT_WEIGHTS, **({"least-allocated": 0} if given.get("most-allocated") else {}), **given}


def score(cycle: CycleState, weights: Mapping[str, float]) -> Floats:
    total, level = np.zeros(len(cycle.state.table)), 0.0
    for name, weight in weights.items():
        values = SCORES[name](cycle) if weight else 0
        if isinstance(values, np.ndarray):
            total += values if weight == 1 else weight * values
        else:
            level += weight * values
    total += level
    return total.round(9, out=total)

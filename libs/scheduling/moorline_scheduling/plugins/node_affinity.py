"""A node must match the pod's `nodeSelector` and one term of its required node affinity. Preferred terms score."""

from collections.abc import Iterator

import numpy as np

from moorline_model.codec import encode
from moorline_model.k8s.nodes import Node
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.node_table import Floats, Mask
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Plugin, Rejection, Score, rejection


def selected(cycle: CycleState) -> Mask:
    """Returns the nodes that the pod's selector and required affinity allow."""
    nodes = cycle.state.table.labelled(cycle.pod.spec.node_selector)
    required = cycle.pod.spec.affinity.node_affinity.required
    return nodes & cycle.nodes_where("node-affinity", required, required.matches) if required else nodes


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    """No new node helps a pod that is tied to an existing one by name, as a DaemonSet's is."""
    required = cycle.pod.spec.affinity.node_affinity.required
    is_tied = bool(required and cycle.state.table.get(required.only_node or ""))
    yield rejection(~selected(cycle), ReasonCode.NODE_AFFINITY)._replace(resolvable=not is_tied)


def _score(cycle: CycleState) -> Floats | float:
    terms = cycle.pod.spec.affinity.node_affinity.preferred
    if not terms:
        return 0
    whole = sum(term.weight for term in terms)

    def share(node: Node) -> float:
        return sum(term.weight for term in terms if term.preference.matches(node)) / whole

    return cycle.state.table.column(("preferred", encode(terms)), share, np.float64)


PLUGIN = Plugin(
    name="NodeAffinity",
    node_filter=_filter,
    scores=(
        Score("node-affinity", _score, weight=2, is_asked_for=lambda pod: pod.spec.affinity.node_affinity.preferred),
    ),
    wakes_on={ReasonCode.NODE_AFFINITY: {ClusterEvent.NODE_CHANGED}},
)

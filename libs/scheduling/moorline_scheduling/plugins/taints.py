"""A pod goes only where it tolerates every taint. A cordon counts as one."""

from collections.abc import Iterator

import numpy as np

from moorline_model.k8s.nodes import Node, Taint, untolerated
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Shortage
from moorline_scheduling.cache.node_table import Floats, Mask
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Plugin, Rejection, Score, rejection

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


def tainted(cycle: CycleState) -> Mask:
    """Returns the nodes that have a taint which the pod does not tolerate."""
    tolerations = cycle.pod.spec.tolerations
    return cycle.nodes_where("taints", tolerations, lambda node: bool(untolerated(node.spec.taints, tolerations)))


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    tolerations = cycle.pod.spec.tolerations

    def explain(blamed: Mask) -> Iterator[Shortage]:
        for row in np.flatnonzero(blamed).tolist():
            first = untolerated(cycle.state.table.node(row).spec.taints, tolerations)[0]
            yield Shortage(ReasonCode.TAINT, 1, what=str(first))

    if untolerated([_CORDON], tolerations):
        yield rejection(cycle.nodes_where("cordons", None, lambda node: node.spec.unschedulable), ReasonCode.CORDONED)
    yield Rejection(tainted(cycle), explain)


def _score(cycle: CycleState) -> Floats:
    tolerations = cycle.pod.spec.tolerations

    def node_score(node: Node) -> float:
        return 1 / (1 + len(untolerated(node.spec.taints, tolerations, ("PreferNoSchedule",))))

    return cycle.state.table.column(("soft-taints", tolerations), node_score, np.float64)


PLUGIN = Plugin(
    name="Taints",
    node_filter=_filter,
    scores=(Score("taints", _score, weight=3),),
    wakes_on={ReasonCode.CORDONED: {ClusterEvent.NODE_CHANGED}, ReasonCode.TAINT: {ClusterEvent.NODE_CHANGED}},
)

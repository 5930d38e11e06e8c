"""A pod goes only where it tolerates every taint. A cordon counts as one."""

from collections.abc import Iterator

import numpy as np

from moorline_model.api.reports import Shortage
from moorline_model.k8s.nodes import Taint, untolerated
from moorline_scheduling.cache.node_table import Mask
from moorline_scheduling.framework.interface import CycleState, Rejection, rejection

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


def tainted(cycle: CycleState) -> Mask:
    tolerations = cycle.pod.spec.tolerations
    return cycle.nodes_where("taints", tolerations, lambda node: bool(untolerated(node.spec.taints, tolerations)))


def check(cycle: CycleState) -> Iterator[Rejection]:
    tolerations = cycle.pod.spec.tolerations

    def explain(blamed: Mask) -> Iterator[Shortage]:
        for row in np.flatnonzero(blamed).tolist():
            first = untolerated(cycle.state.table.node(row).spec.taints, tolerations)[0]
            yield Shortage("taint", 1, what=str(first))

    if untolerated([_CORDON], tolerations):
        yield rejection(cycle.nodes_where("cordons", None, lambda node: node.spec.unschedulable), "cordoned")
    yield Rejection(tainted(cycle), explain)

"""A pod goes only where it tolerates every taint. A cordon counts as one."""

from collections.abc import Iterator

import numpy as np

from moorline_model.nodes import Taint, untolerated
from moorline_model.reports import Shortage
from moorline_placement.filters.base import Question, Rejection, rejection
from moorline_placement.table import Mask

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


def tainted(question: Question) -> Mask:
    tolerations = question.pod.spec.tolerations
    return question.nodes_where("taints", tolerations, lambda node: bool(untolerated(node.spec.taints, tolerations)))


def check(question: Question) -> Iterator[Rejection]:
    tolerations = question.pod.spec.tolerations

    def explain(blamed: Mask) -> Iterator[Shortage]:
        for row in np.flatnonzero(blamed).tolist():
            first = untolerated(question.state.table.node(row).spec.taints, tolerations)[0]
            yield Shortage("taint", 1, what=str(first))

    if untolerated([_CORDON], tolerations):
        yield rejection(question.nodes_where("cordons", None, lambda node: node.spec.unschedulable), "cordoned")
    yield Rejection(tainted(question), explain)

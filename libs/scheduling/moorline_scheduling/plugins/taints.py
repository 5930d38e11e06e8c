"""A pod goes only where it tolerates every taint. A cordon counts as one."""

from collections.abc import Iterator

import numpy as np

from moorline_model.codec import digest
from moorline_model.k8s.nodes import Taint, untolerated
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Shortage
from moorline_scheduling.cache.node_table import Floats, Integers, Mask
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Plugin, Rejection, Score, rejection

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


def tainted(cycle: CycleState) -> Mask:
    """Returns the nodes that have a taint which the pod does not tolerate."""
    return _untolerated_counts(cycle, ("NoSchedule", "NoExecute")) > 0


def _untolerated_counts(cycle: CycleState, effects: tuple[str, ...]) -> Integers:
    """Returns by row how many taints of these effects the pod does not tolerate.

    Nodes have few different sets of taints, and each set is judged once.
    """
    table = cycle.state.table
    tolerations = cycle.pod.spec.tolerations

    def count() -> Integers:
        sets = table.column("taint-sets", lambda node: _number_of(node.spec.taints), np.int64)
        rows = np.flatnonzero(table.live & (sets != 0))
        _, first, set_of_row = np.unique(sets[rows], return_index=True, return_inverse=True)
        by_set = [len(untolerated(table.node(row).spec.taints, tolerations, effects)) for row in rows[first].tolist()]
        counts = np.zeros(len(table), np.int64)
        counts[rows] = np.array(by_set, np.int64)[set_of_row]
        return counts

    return table.derived(("taints", tolerations, effects), count)


def _number_of(taints: tuple[Taint, ...]) -> int:
    """Returns a number that stands for these taints, and 0 for none."""
    return int(digest(taints)[:15], 16) + 1 if taints else 0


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
    def score() -> Floats:
        return 1 / (1 + _untolerated_counts(cycle, ("PreferNoSchedule",)))

    return cycle.state.table.derived(("soft-taints", cycle.pod.spec.tolerations), score)


PLUGIN = Plugin(
    name="Taints",
    node_filter=_filter,
    scores=(Score("taints", _score, weight=3),),
    wakes_on={ReasonCode.CORDONED: {ClusterEvent.NODE_CHANGED}, ReasonCode.TAINT: {ClusterEvent.NODE_CHANGED}},
)

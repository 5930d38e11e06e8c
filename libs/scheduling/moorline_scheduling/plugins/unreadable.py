"""Rejects a node that holds a pod or claim which cannot be decoded, because its free resources are unknown."""

from collections.abc import Iterator

import numpy as np

from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Plugin, Rejection, rejection


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    for what, subject in (("the pod", cycle.pod), *((entry.label, entry.claim) for entry in cycle.resolved.claims)):
        if subject.unreadable:
            raise PodRejected.invalid(f"{what} cannot be read: {subject.unreadable}")
    table = cycle.state.table
    for node, what in cycle.state.unreadable.values():
        if node in table.rows:
            yield rejection(np.arange(len(table)) == table.rows[node], ReasonCode.UNREADABLE, what)


PLUGIN = Plugin(
    name="Unreadable",
    node_filter=_filter,
    reads_objects=lambda resolved: any(entry.claim.unreadable for entry in resolved.claims),
    wakes_on={ReasonCode.UNREADABLE: {ClusterEvent.NODE_CHANGED}},
)

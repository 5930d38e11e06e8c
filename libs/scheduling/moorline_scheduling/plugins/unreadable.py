"""A node that holds a pod or claim which cannot be decoded has no room that can be counted on."""

from collections.abc import Iterator

import numpy as np

from moorline_scheduling.errors import PodRejected
from moorline_scheduling.framework.interface import CycleState, Rejection, rejection


def check(cycle: CycleState) -> Iterator[Rejection]:
    for what, subject in (("the pod", cycle.pod), *((each.label, each.claim) for each in cycle.resolved.claims)):
        if subject.unreadable:
            raise PodRejected.invalid(f"{what} cannot be read: {subject.unreadable}")
    table = cycle.state.table
    for node, what in cycle.state.unreadable.values():
        if node in table.rows:
            yield rejection(np.arange(len(table)) == table.rows[node], "unreadable", what)

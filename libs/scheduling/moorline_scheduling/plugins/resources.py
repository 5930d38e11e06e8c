"""A node must have what the pod asks for. What it does not ask for may be overcommitted."""

import functools
from collections.abc import Iterator

import numpy as np

from moorline_model.reasons.codes import SHORT_OF_RESOURCES, ReasonCode
from moorline_model.reasons.verdicts import Shortage
from moorline_scheduling.cache.node_table import Floats, Integers, Mask
from moorline_scheduling.cache.pods import SCORED_CPU, SCORED_MEMORY
from moorline_scheduling.cache.resources import UNLIMITED
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Filter, Plugin, Rejection, Score

_CODES = {
    "cpu": ReasonCode.INSUFFICIENT_CPU,
    "memory": ReasonCode.INSUFFICIENT_MEMORY,
    "pods": ReasonCode.TOO_MANY_PODS,
}
_ONLY_SCORED = (SCORED_CPU, SCORED_MEMORY)


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    table = cycle.state.table
    for resource, needed in cycle.pod_info.requests.items():
        if needed and resource not in _ONLY_SCORED and resource not in cycle.resolved.claimed_resources:
            free = table.total(resource) - table.used(resource)
            yield Rejection(free < needed, functools.partial(_explain, resource, needed, free))


def _has_room(cycle: CycleState, row: int) -> bool:
    table = cycle.state.table
    for resource, needed in cycle.pod_info.requests.items():
        if needed and resource not in _ONLY_SCORED and table.free(resource, row) < needed:
            return False
    return True


def _explain(resource: str, needed: int, free: Integers, blamed: Mask) -> Iterator[Shortage]:
    yield Shortage(
        code=_CODES.get(resource, ReasonCode.INSUFFICIENT_RESOURCE),
        nodes=int(blamed.sum()),
        needed=_in_units(resource, needed),
        free=_in_units(resource, max(0, int(free[blamed].max()))),
        what=resource,
    )


def _in_units(resource: str, amount: int) -> int | float:
    """Turns thousandths of a CPU into CPUs. Other amounts stay as they are."""
    if resource != "cpu":
        return amount
    return amount / 1000 if amount % 1000 else amount // 1000


def _most_allocated(cycle: CycleState) -> Floats:
    table = cycle.state.table

    def half_share(resource: str, scored: str) -> Floats:
        scale = table.derived(("scale", resource), lambda: _scale(table.total(resource)))
        used: Floats = (table.used(scored) + cycle.pod_info.requests[scored]) * scale
        return np.minimum(used, 0.5, out=used)

    return half_share("cpu", SCORED_CPU) + half_share("memory", SCORED_MEMORY)


def _scale(total: Integers) -> Floats:
    """Returns the factors that map a full node to 0.5. The factor is 0 where the resource is unlimited."""
    return 0.5 / np.maximum(total, 1) * (total < UNLIMITED)


PLUGIN = Plugin(
    name="Resources",
    filter=Filter(_filter, passes=_has_room),
    scores=(
        Score("least-allocated", lambda cycle: 1 - _most_allocated(cycle), weight=1),
        Score("most-allocated", _most_allocated, weight=0),
    ),
    wakes_on=dict.fromkeys(SHORT_OF_RESOURCES, frozenset({ClusterEvent.POD_REMOVED, ClusterEvent.NODE_CHANGED})),
)

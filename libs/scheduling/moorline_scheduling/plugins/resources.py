"""A node must have what the pod asks for. What it does not ask for may be overcommitted."""

import functools
from collections.abc import Iterator

from moorline_model.api.reports import Shortage
from moorline_scheduling.cache.node_table import Integers, Mask
from moorline_scheduling.cache.pods import SCORED_CPU, SCORED_MEMORY
from moorline_scheduling.framework.interface import CycleState, Rejection

_CODES = {"cpu": "insufficient-cpu", "memory": "insufficient-memory", "pods": "too-many-pods"}


def check(cycle: CycleState) -> Iterator[Rejection]:
    table = cycle.state.table
    for resource, needed in cycle.pod_info.requests.items():
        if needed and resource not in (SCORED_CPU, SCORED_MEMORY):
            free = table.total(resource) - table.used(resource)
            yield Rejection(free < needed, functools.partial(_explain, resource, needed, free))


def _explain(resource: str, needed: int, free: Integers, blamed: Mask) -> Iterator[Shortage]:
    amounts = [needed, max(0, int(free[blamed].max()))]
    shown = [n if resource != "cpu" else n / 1000 if n % 1000 else n // 1000 for n in amounts]
    yield Shortage(_CODES.get(resource, "insufficient-resource"), int(blamed.sum()), shown[0], shown[1], resource)

"""Two shortcuts that avoid the search: pick the first free device for each request, and remember what nodes had."""

from collections.abc import Callable
from enum import Enum

from moorline_scheduling.cache.node_table import Mask
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.dra.allocator import AllocationFailure, DeviceChoice
from moorline_scheduling.dra.candidates import candidates
from moorline_scheduling.dra.demand import ClaimDemand


class Undecided(Enum):
    NONE_FREE = "the first request has no free device"
    SEARCH = "only the search can tell"


def first_free(state: ClusterState, demand: ClaimDemand, row: int) -> tuple[DeviceChoice, ...] | Undecided:
    """Returns the first free device for each request, if the search would find the same ones."""
    if not demand.simple:
        return Undecided.SEARCH
    usage = state.usage
    picks: list[DeviceChoice] = []
    applied = 0  # how many of the picks are counted in `usage`
    try:
        for (subrequest,) in demand.requests:
            if picks:
                usage.apply(picks[-1].candidate.uses, +1)
                applied += 1
            for candidate in candidates(state, subrequest, row):
                device = candidate.published.device
                if (candidate.link and candidate.link.taken) or not usage.allows_all(candidate.uses, device):
                    continue
                if candidate.failure or device.consumes_counters or device.takes_node_resources:
                    return Undecided.SEARCH
                if not candidate.taint:
                    picks.append(DeviceChoice(subrequest, candidate))
                    break
            else:
                return Undecided.SEARCH if picks else Undecided.NONE_FREE
        return tuple(picks)
    finally:
        for pick in picks[:applied]:
            usage.apply(pick.candidate.uses, -1)


def known_infeasible(state: ClusterState, demand: ClaimDemand) -> Mask:
    """Returns the nodes that lacked the devices, and on which no device has been freed or changed since."""
    mask: Mask = demand.checked_at(len(state.table), feasible=False) >= state.table.devices_freed_at
    return mask


def mark_infeasible(state: ClusterState, demand: ClaimDemand, row: int) -> None:
    demand.checked_at(len(state.table), feasible=False)[row] = state.table.device_generation


def known_feasible(state: ClusterState, demand: ClaimDemand) -> Mask:
    """Returns the nodes that had the devices, and on which no device has been taken, freed or changed since."""
    mask: Mask = demand.checked_at(len(state.table), feasible=True) >= state.table.devices_changed_at
    return mask


def mark_feasible(state: ClusterState, demand: ClaimDemand, row: int) -> None:
    demand.checked_at(len(state.table), feasible=True)[row] = state.table.device_generation


def failure_on(
    state: ClusterState, demand: ClaimDemand, row: int, search: Callable[[], object]
) -> AllocationFailure | None:
    """Returns why a node is known to be infeasible.

    It searches again if any of the node's devices has been taken since, because that changes the numbers in the reason.
    """
    known = demand.misses.get(row)
    if known is None or known[0] < state.table.devices_changed_at[row]:
        known = demand.misses[row] = state.table.device_generation, search()
    return known[1] if isinstance(known[1], AllocationFailure) else None

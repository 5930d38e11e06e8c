"""Two ways to spare the search: taking the first free device for each request, and remembering where none was."""

from collections.abc import Callable
from enum import Enum

from moorline_placement.devices.candidates import candidates
from moorline_placement.devices.demand import Demand
from moorline_placement.devices.search import Miss, Pick
from moorline_placement.state import ClusterState
from moorline_placement.table import Mask


class Undecided(Enum):
    NONE_FREE = "the first request has no free device"
    SEARCH = "only the search can tell"


def first_free(state: ClusterState, demand: Demand, row: int) -> tuple[Pick, ...] | Undecided:
    """Where it gives picks, they are the ones that the search would find."""
    if not demand.simple:
        return Undecided.SEARCH
    usage, picks, booked = state.usage, list[Pick](), 0
    try:
        for (way,) in demand.requests:
            if picks:
                usage.apply(picks[-1].candidate.takes, +1)
                booked += 1
            for candidate in candidates(state, way, row):
                device = candidate.offer.device
                if (candidate.link and candidate.link.taken) or not usage.allows_all(candidate.takes, device):
                    continue
                if candidate.failure or device.consumes_counters or device.binding_conditions:
                    return Undecided.SEARCH
                if not candidate.taint:
                    picks.append(Pick(way, candidate))
                    break
            else:
                return Undecided.SEARCH if picks else Undecided.NONE_FREE
        return tuple(picks)
    finally:
        for pick in picks[:booked]:
            usage.apply(pick.candidate.takes, -1)


def barren(state: ClusterState, demand: Demand) -> Mask:
    """The nodes that lacked the devices, and where none has been freed or changed since."""
    mask: Mask = demand.missed_at(len(state.table)) >= state.table.freed
    return mask


def note_barren(state: ClusterState, demand: Demand, row: int) -> None:
    demand.missed_at(len(state.table))[row] = state.table.moves


def miss_on(state: ClusterState, demand: Demand, row: int, search: Callable[[], object]) -> Miss | None:
    """Why a barren node is. The numbers in that change when a device is taken too."""
    known = demand.misses.get(row)
    if known is None or known[0] < state.table.stirred[row]:
        known = demand.misses[row] = state.table.moves, search()
    return known[1] if isinstance(known[1], Miss) else None

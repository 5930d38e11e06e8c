"""A VM's live migration. The target goes to another node than the source, where it can have the guest's addresses."""

from collections.abc import Iterator

from moorline_model.network.addresses import format_address
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.dra.subrequest import SubRequest
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Filter, Plugin, Rejection, rejection
from moorline_scheduling.network.definition_links import has_multus

_ONE_POD = "whereabouts gives an address to one pod only, and Multus attaches {}"


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    state, ownership = cycle.state, cycle.resolved.ownership
    assert ownership and ownership.source
    subrequests = [subrequest for alternatives in cycle.demand.requests for subrequest in alternatives]
    from_ranges = [one for one in subrequests if not all(need.fixed for need in one.needs)]
    if from_ranges and ownership.source.by_multus:
        raise PodRejected.pending(ReasonCode.MIGRATION_REFUSED, _ONE_POD.format("its source"))
    for subrequest in subrequests:
        if lost := _lost_address(subrequest):
            problem = f"the guest has {lost}, which its network no longer gives"
            raise PodRejected.pending(ReasonCode.MIGRATION_REFUSED, problem)
    yield rejection(state.table.mask_of([ownership.source.node]), ReasonCode.MIGRATION_REFUSED, "it runs there already")
    if any(one.interface and one.interface.definition for one in from_ranges):
        nodes = state.table.mask_of([node.name for node in state.table if has_multus(state.inventory, node.name)])
        yield rejection(nodes, ReasonCode.MIGRATION_REFUSED, _ONE_POD.format("there"))


def _lost_address(subrequest: SubRequest) -> str | None:
    """Returns an address that the source has on this interface, and that the target would not get."""
    addresses = (leased.number for leased in subrequest.kept.attachment.addresses) if subrequest.kept else ()
    return next((format_address(address) for address in addresses if address not in subrequest.kept_addresses), None)


_CLAIM_EVENTS = frozenset({ClusterEvent.CLAIM_CHANGED, ClusterEvent.CLAIM_RELEASED})
PLUGIN = Plugin(
    name="Migration",
    filter=Filter(_filter, applies=lambda cycle: cycle.resolved.ownership and cycle.resolved.ownership.source),
    wakes_on={
        ReasonCode.MIGRATION_REFUSED: _CLAIM_EVENTS | {ClusterEvent.DEVICES_CHANGED, ClusterEvent.NODE_CHANGED},
        ReasonCode.STILL_ATTACHED: _CLAIM_EVENTS,
        ReasonCode.OWNER_UNVERIFIED: _CLAIM_EVENTS,
    },
)

"""Secondary networks: a node must reach Subnets with enough free addresses, and a fixed MAC must be free.

The filter spares the allocator a hopeless pod. NICs and VLAN ids are devices, so the allocator finds those.
"""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from moorline_model import names
from moorline_model.network.addresses import parse_address
from moorline_model.network.holdings import wiring_of
from moorline_model.network.segments import FixedUse, Segment
from moorline_model.reasons.codes import LINK_UNFIT, SHORT_OF_ADDRESSES, SHORT_OF_LINKS, ReasonCode
from moorline_model.reasons.verdicts import MOST_OF_A_CODE, Shortage, Unschedulable, codes_of
from moorline_scheduling.cache.node_table import Mask
from moorline_scheduling.cache.reservation import Reservation
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import AnnotatePod, CycleState, Filter, Plugin, Rejection, Retry, rejection
from moorline_scheduling.network.address_choice import grant_requests, pick
from moorline_scheduling.network.definition_links import is_local_bridge


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    if mac := _taken_mac(cycle):
        raise PodRejected.pending(ReasonCode.MAC_TAKEN, mac)
    yield from _taken_on_bridges(cycle)
    needs = cycle.demand.certain_needs
    if cycle.addresses is not None or not needs:
        return
    live = cycle.state.table.live
    reach = cycle.demand.reach(cycle.state) if live.any() else None
    if reach and not cycle.is_thorough:  # the search checks only the nodes that it comes to
        cycle.has_deferred = True
        return
    anywhere = pick(needs, lambda _: True)
    if reach:
        for nodes, shortage in reach.shortages(live):
            yield _rejection(nodes, shortage, resolvable=not isinstance(anywhere, Shortage))
    elif isinstance(anywhere, Shortage):
        yield _rejection(live, anywhere, resolvable=False)


def _rejection(nodes: Mask, shortage: Shortage, *, resolvable: bool) -> Rejection:
    """Returns a Rejection that is always reported, because no other node could make up for missing addresses."""
    return Rejection(nodes, lambda blamed: [replace(shortage, nodes=int(blamed.sum()))], resolvable, always_named=True)


def _taken_mac(cycle: CycleState) -> str | None:
    for use in cycle.demand.fixed:
        if use.kind == "mac" and cycle.state.address_cache.macs.is_taken(use.value, use.segment):
            return use.value
    return None


def _taken_on_bridges(cycle: CycleState) -> Iterator[Rejection]:
    """A fixed value on a bridge with no uplink is taken only on the node of that bridge."""
    state = cycle.state
    for use in cycle.demand.fixed:
        holders = _holders_on_bridges(state, use)
        code = ReasonCode.MAC_TAKEN if use.kind == "mac" else ReasonCode.ADDRESS_TAKEN
        if not all(is_local_bridge(state.inventory, holder.bridge_node, holder.parent) for holder in holders):
            yield _rejection(state.table.live, Shortage(code, what=use.label), resolvable=False)
        elif holders:
            nodes = np.zeros_like(state.table.live)
            nodes[[state.table.rows[one.bridge_node] for one in holders if one.bridge_node in state.table.rows]] = True
            yield rejection(nodes, code, use.label)


def _holders_on_bridges(state: ClusterState, use: FixedUse) -> list[Segment]:
    if use.kind == "mac":
        return state.address_cache.macs.on_bridges(use.value, use.segment)
    return state.address_cache.space(use.network).segments.on_bridges(parse_address(use.value), use.segment)


def _post_filter(cycle: CycleState, verdict: Unschedulable, retry: Retry) -> Unschedulable | None:
    """Returns the grants to wait for if only this cluster lacks addresses, and not the whole fleet.

    It finds that out by evaluating the pod again as if the cluster had been granted all that it could get.
    """
    if codes_of(verdict).isdisjoint(SHORT_OF_ADDRESSES):
        return None
    with cycle.state.simulate() as simulation:
        for space in {need.space for need in cycle.demand.needs}:
            simulation.grant_obtainable(space)
        outcome = retry()
    if isinstance(outcome, Unschedulable):
        return (
            outcome if codes_of(outcome).isdisjoint(SHORT_OF_ADDRESSES) else replace(outcome, pools=cycle.demand.pools)
        )
    choices = [choice for _, choice in outcome.fits[0].solution.addresses if choice.source.subnet]
    requests = grant_requests(choices)
    shortages = []
    for request in (request for request in requests if not request.share_of):
        need = next(
            choice.need
            for choice in choices
            if choice.need.network == request.network and choice.address in request.window
        )
        free = (request.window & need.space.free).size
        if free < request.count:
            shortages.append(Shortage(ReasonCode.GRANT_PENDING, needed=request.count, free=free, what=need.what))
    listed = shortages[:MOST_OF_A_CODE] or [Shortage(ReasonCode.GRANT_PENDING, what=choices[0].need.what)]
    return Unschedulable(tuple(listed), more_nodes_help=False, wants=requests)


def _pre_bind(reservation: Reservation) -> Iterator[AnnotatePod]:
    """Names the pod's interfaces on the pod, so that its node never starts it without them."""
    wiring = [wired for claim in reservation.claims for wired in wiring_of(claim)]
    annotations = {
        names.INTERFACES: ",".join(wired.attachment.interface for wired in wiring),
        names.OWN_IPAM: ",".join(wired.attachment.interface for wired in wiring if wired.has_own_ipam),
    }
    if wiring:
        yield AnnotatePod({key: value for key, value in annotations.items() if value})


_REASONS = (
    *SHORT_OF_ADDRESSES,
    *SHORT_OF_LINKS,
    ReasonCode.GRANT_PENDING,
    ReasonCode.ADDRESS_RESERVED,
    ReasonCode.MAC_TAKEN,
)
_UNHELPED_BY_A_RELEASE = (
    *LINK_UNFIT,
    ReasonCode.SUBNET_UNDECLARED,
    ReasonCode.SUBNET_UNREACHABLE,
    ReasonCode.VLAN_RESERVED,
    ReasonCode.NO_PARENT,
)
_EVENTS = frozenset(
    {
        ClusterEvent.ADDRESSES_CHANGED,
        ClusterEvent.CLAIM_CHANGED,
        ClusterEvent.DEVICES_CHANGED,
        ClusterEvent.NODE_CHANGED,
    }
)
PLUGIN = Plugin(
    name="Network",
    filter=Filter(
        _filter,
        applies=lambda cycle: cycle.demand.needs or cycle.demand.fixed,
        passes=lambda cycle, _row: cycle.addresses is not None and not cycle.demand.fixed,
    ),
    post_filter=_post_filter,
    pre_bind=_pre_bind,
    wakes_on=dict.fromkeys(_UNHELPED_BY_A_RELEASE, _EVENTS)
    | dict.fromkeys(_REASONS, _EVENTS | {ClusterEvent.CLAIM_RELEASED}),
)

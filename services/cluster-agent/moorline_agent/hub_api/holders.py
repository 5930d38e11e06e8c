"""Says what the cluster holds: the leases on an address, a VLAN id or a node, and its grants."""

import itertools
from collections.abc import Iterator

from msgspec.structs import replace

from moorline_agent.applications.namespaces import Namespaces
from moorline_agent.cluster import Cluster, holds
from moorline_agent.controllers.double_allocations import DoubleAllocations
from moorline_agent.controllers.set_aside import SetAsideAddresses
from moorline_agent.hub_api.unleased import holder_of, stale_holders
from moorline_agent.scheduler.nominations import Nominations
from moorline_agent.whereabouts.pools import WhereaboutsPools
from moorline_common import messages as m
from moorline_common.bus.batching import batches
from moorline_common.listings import window_of_rows
from moorline_common.runtime.tasks import yield_to_others
from moorline_common.summaries import holder_reports
from moorline_model import kinds, names
from moorline_model.k8s.meta import Key
from moorline_model.network.allocations import id_of
from moorline_model.network.holdings import fixed_uses_of, wiring_of
from moorline_model.network.leases import LeasedAddress, NetworkLease, lease_of
from moorline_scheduling.network.definition_links import is_local_bridge

_PAGE = 1000
_CLAIMS_AT_A_TIME = 200


async def find(cluster: Cluster, nominations: Nominations, pools: WhereaboutsPools, query: m.FindHolders) -> m.Holders:
    """Returns a page of the holders that match."""
    if query.kept:
        holders = _kept(cluster, query)
    elif query.unleased:
        holders = _unleased(cluster, pools, query)
    else:
        holders = _leased(cluster, nominations, query, sorted(cluster.state.objects(kinds.CLAIM.type)))
    found = [_with_local_bridges(cluster, holder) for holder in itertools.islice(holders, _PAGE + 1)]
    page = next(batches(found, _PAGE), ())
    return m.Holders(page, more=len(page) < len(found))


async def interfaces(
    cluster: Cluster, nominations: Nominations, pools: WhereaboutsPools, request: m.FindInterfaces
) -> m.Listing[m.HolderReport]:
    """Lists the interfaces that match: by address if addresses were asked for, and otherwise by node and VLAN id."""
    query = replace(request.holders, after=None)
    claims = list(cluster.state.objects(kinds.CLAIM.type))
    found: list[m.Holder] = []
    for start in range(0, len(claims), _CLAIMS_AT_A_TIME):
        found += _leased(cluster, nominations, query, claims[start : start + _CLAIMS_AT_A_TIME])
        await yield_to_others()
    found += (*_unleased(cluster, pools, query), *_kept(cluster, query))
    reports = (report for holder in found for report in holder_reports(cluster.name, holder, query))
    return window_of_rows(((_position(report, query), report) for report in reports), request.window)


def _position(report: m.HolderReport, query: m.FindHolders) -> m.Position:
    numbers = (LeasedAddress(address).number for address in report.addresses)
    lowest = min((number for number in numbers if number in (query.addresses or ())), default=0)
    link = report.cluster, report.node, report.parent, f"{report.vlan or 0:04}"
    return f"{lowest:033x}", *link, report.namespace, report.pod, report.interface, report.state


def _leased(cluster: Cluster, nominations: Nominations, query: m.FindHolders, claims: list[Key]) -> Iterator[m.Holder]:
    """Reservations count, since their leases are about to be written. What a victim still has is the victim's."""
    waiting = (nominee.nomination for nominee in nominations if nominee.nomination.stage == "victims")
    promised = {claim.key for nomination in waiting for claim in nomination.claims}
    on_any_vlan = replace(query, vlan=None)
    current = cluster.state.objects(kinds.CLAIM.type)
    for key in claims:
        claim = cluster.claim(key) if key in promised else current.get(key)
        lease = lease_of(claim) if claim and (query.after is None or key > query.after) else None
        if not (claim and lease and _matches(on_any_vlan, lease)):
            continue
        lease = replace(lease, attachments=tuple(wired.described() for wired in wiring_of(claim)))
        if _matches(query, lease):
            is_live = cluster.state.is_reserved(key) or holds(cluster.pod((key[0], lease.pod)), lease)
            submitted = names.MADE_FOR in claim.metadata.annotations
            yield m.Holder(key, claim.uid, lease, not is_live, fixed_uses_of([claim]), submitted)


def _kept(cluster: Cluster, query: m.FindHolders) -> Iterator[m.Holder]:
    """An allocation keeps no VLAN id."""
    idle = {(one.namespace, id_of(one.key)): one for one in cluster.state.allocations.idle() if query.vlan is None}
    for key in sorted(key for key in idle if query.after is None or key > query.after):
        interfaces = idle[key].interfaces
        attachments = tuple(replace(held.attachment, vlan=None, mac=held.mac) for held in interfaces)
        lease = NetworkLease(pod=idle[key].pod, pod_uid="", node="", attachments=attachments)
        if _matches(query, lease):
            fixed = tuple(use for held in interfaces for use in held.fixed_uses())
            yield m.Holder(key, "", lease, ended=False, fixed=fixed, kept=True)


def _unleased(cluster: Cluster, pools: WhereaboutsPools, query: m.FindHolders) -> Iterator[m.Holder]:
    stale = stale_holders(cluster, pools)
    pods = cluster.informer.of(kinds.POD)
    for key in sorted(key for key in pods.keys() | stale.keys() if query.after is None or key > query.after):
        holder = stale.get(key) or holder_of(cluster.state, pods[key], by_vlan=query.vlan is not None)
        if holder and _matches(query, holder.lease):
            yield holder


def _with_local_bridges(cluster: Cluster, holder: m.Holder) -> m.Holder:
    """Names each bridge that has no uplink after its node, so that an audit compares only the pods there."""
    node = holder.lease.node
    bridges = {one.parent for one in holder.lease.attachments if one.by_multus and one.plugin == "bridge"}
    local = {bridge for bridge in bridges if is_local_bridge(cluster.state.inventory, node, bridge)}
    uses = (
        replace(use, segment=replace(use.segment, parent=f"{node}/{use.segment.parent}"))
        if use.segment.parent in local
        else use
        for use in holder.fixed
    )
    return replace(holder, fixed=tuple(uses))


def _matches(query: m.FindHolders, lease: NetworkLease) -> bool:
    return query.node in (None, lease.node) and any(map(query.matches, lease.attachments))


async def survey(cluster: Cluster, set_aside: SetAsideAddresses, doubles: DoubleAllocations, _: m.Empty) -> m.Survey:
    """Returns the cluster's grants, the nodes that have a node driver, and what is amiss."""
    specs = (piece.spec for piece in cluster.informer.of(kinds.SLICE).values())
    nodes = {spec.node_name for spec in specs if spec.driver == names.DRIVER and spec.node_name}
    grants = {network: space.granted for network, space in cluster.state.address_cache.spaces.items()}
    return m.Survey(grants, tuple(sorted(nodes)), set_aside.reports(), doubles.reports())


async def keeps_namespace(namespaces: Namespaces, namespace: m.Reference) -> m.Found:
    return m.Found(namespaces.stays(namespace.name))

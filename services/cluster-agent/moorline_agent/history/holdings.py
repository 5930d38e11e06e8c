"""Reads what a lease, or a pod that Multus has attached without Moorline, adds to the history."""

from moorline_agent.cluster import created_at
from moorline_agent.hub_api.unleased import holder_of
from moorline_model.k8s.claims import NetworkData, ResourceClaim
from moorline_model.k8s.pods import Pod
from moorline_model.network.history import Holding
from moorline_model.network.holdings import reported_interfaces, status_entries, wiring_of
from moorline_model.network.leases import Attachment, NetworkLease, lease_of
from moorline_scheduling.cache.state import ClusterState

_MAC_LENGTH = 17


def holdings_of_claim(claim: ResourceClaim) -> list[Holding]:
    """Returns the lease's interfaces that have an address or a VLAN id, with the MACs that their node has reported."""
    if (lease := lease_of(claim)) is None:
        return []
    reported = reported_interfaces(claim)
    holdings = []
    for wired in wiring_of(claim):
        attachment, interface = wired.described(), wired.interface
        data = reported.get(attachment.interface, NetworkData())
        holding = _holding(
            claim.namespace,
            lease,
            attachment,
            addresses=tuple(leased.address for leased in attachment.addresses) or data.ips,
            mac=data.hardware_address or attachment.mac or (interface and interface.mac) or "",
            since=lease.since or created_at(claim),
            is_leased=True,
        )
        holdings.append(holding)
    return [holding for holding in holdings if holding.addresses or holding.vlan or holding.trunk]


def holdings_of_pod(state: ClusterState, pod: Pod) -> list[Holding]:
    """Returns the same for the interfaces that the pod shows without a lease."""
    if (holder := holder_of(state, pod, by_vlan=True)) is None:
        return []
    macs = {entry.interface: entry.mac[:_MAC_LENGTH] for entry in status_entries(pod)}
    return [
        _holding(
            pod.namespace,
            holder.lease,
            attachment,
            addresses=tuple(shown.address for shown in attachment.addresses),
            mac=macs.get(attachment.interface, ""),
            since=created_at(pod),
            is_leased=False,
        )
        for attachment in holder.lease.attachments
        if attachment.addresses or attachment.vlan_in_use or attachment.trunk
    ]


def _holding(
    namespace: str,
    lease: NetworkLease,
    attachment: Attachment,
    *,
    addresses: tuple[str, ...],
    mac: str,
    since: float,
    is_leased: bool,
) -> Holding:
    return Holding(
        namespace=namespace,
        pod=lease.pod,
        pod_uid=lease.pod_uid,
        node=lease.node,
        interface=attachment.interface,
        parent=attachment.parent,
        vlan=attachment.vlan_in_use or 0,
        network=attachment.network,
        addresses=addresses,
        mac=mac,
        owner=str(attachment.owner or ""),
        is_leased=is_leased,
        since=round(since, 3),
        trunk=attachment.trunk,
    )

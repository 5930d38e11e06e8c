"""Describes what pods hold without Moorline, as if each had a lease, for `who`, `audit` and `explain`."""

from collections import defaultdict
from collections.abc import Iterator

from moorline_agent.cluster import Cluster
from moorline_agent.whereabouts.pools import WhereaboutsPools
from moorline_common import messages as m
from moorline_model.k8s.meta import Key
from moorline_model.k8s.multus import NetworkAttachmentDefinition
from moorline_model.k8s.pods import Pod
from moorline_model.multus.interfaces import interface_for
from moorline_model.network.addresses import format_address
from moorline_model.network.cni import Interface
from moorline_model.network.holdings import StatusEntry, Wired, leased_interfaces, unleased_entries
from moorline_model.network.leases import Attachment, LeasedAddress, NetworkLease
from moorline_model.network.segments import FixedUse
from moorline_scheduling.cache.state import ClusterState

_MOST_INTERFACES = _MOST_ADDRESSES = 64
"""Whoever can write a pod can write its `network-status`."""


def holder_of(state: ClusterState, pod: Pod, *, by_vlan: bool) -> m.Holder | None:
    """Returns what the pod's `network-status` shows beyond its leases, if it shows anything.

    A leased interface's VLAN is in its lease, so it is left out of a search `by_vlan`.
    """
    skipped = leased_interfaces(pod) if by_vlan else []
    counted = state.multus_pods.by_uid.get(pod.uid)
    by_name = {interface.name: interface for interface in counted.interfaces} if counted else {}
    attachments: list[Attachment] = []
    uses: list[FixedUse] = []
    for entry in unleased_entries(pod)[:_MOST_INTERFACES]:
        if entry.interface in skipped:
            continue
        interface = by_name.get(entry.interface)
        definition = state.objects(NetworkAttachmentDefinition).get(entry.definition(pod.namespace))
        interface = interface or (interface_for(definition) if definition else None)
        attachments.append(Wired(_attachment(entry, interface), interface).described())
        uses += _unique_values(entry, interface) if interface else ()
    if not attachments:
        return None
    lease = NetworkLease(pod=pod.name, pod_uid=pod.uid, node=pod.spec.node_name, attachments=tuple(attachments))
    return m.Holder(claim=pod.key, claim_uid="", lease=lease, ended=False, fixed=tuple(uses), unleased=True)


def stale_holders(cluster: Cluster, pools: WhereaboutsPools) -> dict[Key, m.Holder]:
    """Returns, by pod, the addresses that only whereabouts still has down for a pod that does not run."""
    attachments: dict[Key, list[Attachment]] = defaultdict(list)
    for network, address, podref in pools.sole_holds():
        namespace, _, name = podref.partition("/")
        pod = cluster.pod((namespace, name))
        if name and not (pod and pod.spec.node_name and not pod.finished):
            addresses = (LeasedAddress(format_address(address)),)
            attachment = Attachment(
                request="", interface="", plugin="", parent="", device="", network=network, addresses=addresses
            )
            attachments[namespace, name].append(attachment)
    holders = {}
    for key, held in attachments.items():
        lease = NetworkLease(pod=key[1], pod_uid="", node="", attachments=tuple(held[:_MOST_INTERFACES]))
        holders[key] = m.Holder(claim=key, claim_uid="", lease=lease, ended=True, unleased=True)
    return holders


def _attachment(entry: StatusEntry, interface: Interface | None) -> Attachment:
    ipam = interface.ipam if interface else None
    addresses = []
    for address in entry.addresses[:_MOST_ADDRESSES]:
        prefix = next((f"/{block.prefix}" for block in (ipam.blocks if ipam else ()) if block.covers(address)), "")
        addresses.append(LeasedAddress(format_address(address) + prefix))
    return Attachment(
        request=entry.name[:320],
        interface=entry.interface[:64],
        plugin=interface.plugin if interface else "",
        parent=(interface and interface.parent) or "",
        device="",
        vlan=interface.vlan if interface else None,
        network=ipam.network if ipam else "",
        addresses=tuple(addresses),
        by_multus=True,
    )


def _unique_values(entry: StatusEntry, interface: Interface) -> Iterator[FixedUse]:
    """Yields what no other pod on the segment may have. Another IPAM may repeat its addresses off the wire."""
    if interface.mac:
        yield FixedUse("mac", interface.mac, interface.segment)
    if interface.ipam or interface.needs_nic or interface.plugin == "sriov":
        network = interface.ipam.network if interface.ipam else ""
        for address in entry.addresses[:_MOST_ADDRESSES]:
            yield FixedUse("address", format_address(address), interface.segment, network)

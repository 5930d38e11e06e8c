"""Decides whether a claim may be prepared on this node. Pure."""

import contextlib
from collections.abc import Iterable

from moorline_model import names
from moorline_model.codec import Json
from moorline_model.field_errors import FieldError
from moorline_model.k8s.claims import Allocation, ResourceClaim, applies
from moorline_model.k8s.meta import comma_list
from moorline_model.k8s.pods import Pod
from moorline_model.network import cni, config_rules
from moorline_model.network.addresses import describe
from moorline_model.network.claim_references import containers_without
from moorline_model.network.holdings import Wired
from moorline_model.network.leases import Attachment, NetworkLease, lease_of
from moorline_node_driver.checkpoint import PreparedClaim


class NotPrepared(Exception):
    """Says why a claim cannot be prepared. The message reaches the pod's events."""


def record_for(
    claim: ResourceClaim | None, uid: str, pod: Pod | None, node: str, others: Iterable[PreparedClaim]
) -> PreparedClaim:
    """Checks a claim against its pod and the node's other claims, and returns its record. Raises NotPrepared."""
    if claim is None or claim.uid != uid or claim.status.allocation is None:
        raise NotPrepared("the claim no longer exists, or is not allocated")
    lease = lease_of(claim)
    if lease is None:
        raise NotPrepared(f"the claim has no lease: its pod needs `schedulerName: {names.SCHEDULER}`")
    if lease.node != node:
        raise NotPrepared(f"the claim's lease is for node {lease.node}, not {node}")
    if [consumer.uid for consumer in claim.status.reserved_for] != [lease.pod_uid]:
        raise NotPrepared(
            f"the claim's lease is for pod {lease.pod} alone, and the claim is not reserved for just that"
        )
    if pod is None or (pod.uid, pod.spec.node_name) != (lease.pod_uid, node):
        raise NotPrepared(f"the claim's lease is for pod {lease.pod}, which is not on this node")
    if pod.spec.host_network:
        raise NotPrepared("a hostNetwork pod cannot have interfaces of its own")
    configs = {attachment.interface: _config(claim.status.allocation, attachment) for attachment in lease.attachments}
    for other in others:
        if other.claim_uid == uid:
            continue
        ours, theirs = _exclusive(lease, configs), _exclusive(other.lease, other.configs)
        if shared := ours & (theirs | _shared_vlans(other.lease)) | _shared_vlans(lease) & theirs:
            raise NotPrepared(f"{min(shared)} is still held by another pod on this node")

    return PreparedClaim(
        claim=claim.key,
        claim_uid=uid,
        lease=lease,
        configs=configs,
        pod_interfaces=tuple(comma_list(pod.metadata.annotations.get(names.INTERFACES, ""))),
        guarded=not containers_without(pod.spec, pod.entries_of(claim.name)),
    )


def _shared_vlans(lease: NetworkLease) -> set[str]:
    subinterfaces = filter(None, (attachment.subinterface for attachment in lease.attachments))
    return {f"VLAN {vlan} on {parent}" for parent, vlan in subinterfaces}


def _exclusive(lease: NetworkLease, configs: dict[str, Json]) -> set[str]:
    """Names the VLAN ids, addresses and MACs of a lease, which no other pod on this node may hold.

    An address outside every Subnet, like a MAC, has to be unique on its segment only.
    """
    held = {f"VLAN {vlan} on {parent}" for parent, vlan in lease.vlans}
    for attachment in lease.attachments:
        interface = None
        with contextlib.suppress(FieldError):
            interface = cni.interface_of({"config": configs[attachment.interface]})
        segment = Wired(attachment, interface).segment
        wire = f"VLAN {segment.vlan} of {segment.parent}" if segment.vlan else segment.parent
        for leased in attachment.addresses:
            address = f"address {describe(attachment.network, leased.number)}"
            held.add(f"{address} on {wire}")
            if leased.subnet:
                held.add(address)
        if mac := attachment.mac or (interface and interface.mac):
            held.add(f"MAC address {mac} on {wire}")
    return held


def _config(allocation: Allocation, attachment: Attachment) -> Json:
    """Returns an attachment's CNI config, checked against its lease.

    The claim's config wins over its class's, which come first.
    """
    for config in reversed(allocation.devices.config):
        if config.opaque and config.opaque.driver == names.DRIVER and applies(config.requests, attachment.request):
            try:
                interface = cni.parse_parameters(config.opaque.parameters)
                if fault := next(config_rules.faults_of(interface), None):
                    raise fault
            except FieldError as error:
                raise NotPrepared(f"the CNI config of {attachment.interface}: {error}") from None
            asked = interface.plugin, interface.parent or attachment.parent, interface.vlan or attachment.vlan
            if asked != (attachment.plugin, attachment.parent, attachment.vlan):
                raise NotPrepared(f"the CNI config of {attachment.interface} differs from what was allocated")
            return interface.config
    raise NotPrepared(f"the claim has no CNI config for {attachment.interface}")

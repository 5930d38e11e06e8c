"""Whether a claim may be prepared on this node. Pure."""

from collections.abc import Iterable

from moorline_model import cni, names
from moorline_model.addresses import describe
from moorline_model.claims import Allocation, ResourceClaim, applies
from moorline_model.codec import Json
from moorline_model.leases import Attachment, Lease, lease_of
from moorline_model.pods import Pod
from moorline_model.problems import FieldError
from moorline_node_driver.records import Prepared


class NotPrepared(Exception):
    """The message reaches the pod's events."""


def record_for(
    claim: ResourceClaim | None, uid: str, pod: Pod | None, node: str, others: Iterable[Prepared]
) -> Prepared:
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
    for other in others:
        if other.claim_uid != uid and (shared := _exclusive(lease) & _exclusive(other.lease)):
            raise NotPrepared(f"{min(shared)} is still held by another pod on this node")
    configs = {each.interface: _config(claim.status.allocation, each) for each in lease.attachments}
    return Prepared(claim.key, uid, lease, configs)


def _exclusive(lease: Lease) -> set[str]:
    vlans = {f"VLAN {vlan} on {parent}" for parent, vlan in lease.vlans}
    return vlans | {f"address {describe(network, address)}" for network, address in lease.addresses}


def _config(allocation: Allocation, attachment: Attachment) -> Json:
    """The claim's config wins over its class's, which come first."""
    for config in reversed(allocation.devices.config):
        if config.opaque and config.opaque.driver == names.DRIVER and applies(config.requests, attachment.request):
            try:
                interface = cni.parse_parameters(config.opaque.parameters)
            except FieldError as error:
                raise NotPrepared(f"the CNI config of {attachment.interface}: {error}") from None
            asked = interface.plugin, interface.parent or attachment.parent, interface.vlan or attachment.vlan
            if asked != (attachment.plugin, attachment.parent, attachment.vlan):
                raise NotPrepared(f"the CNI config of {attachment.interface} differs from what was allocated")
            return interface.config
    raise NotPrepared(f"the claim has no CNI config for {attachment.interface}")

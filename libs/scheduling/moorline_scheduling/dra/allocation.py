"""Turns the allocator's solution into claim statuses: results, configs, node selector, consumer and lease."""

import itertools
from collections.abc import Iterator

from msgspec.structs import replace

from moorline_model import names
from moorline_model.codec import digest
from moorline_model.k8s.claims import (
    AllocatedDevices,
    Allocation,
    ClaimState,
    Config,
    Consumer,
    DeviceStatus,
    ResourceClaim,
    Result,
    applies,
)
from moorline_model.k8s.nodes import NodeSelector, NodeSelectorTerm, Toleration
from moorline_model.k8s.pods import Pod
from moorline_model.k8s.quantity import Quantity
from moorline_model.network.allocations import TAKE_A_MAC
from moorline_model.network.devices import subnet_device_name, subnet_pool
from moorline_model.network.leases import Attachment, NetworkLease, lease_data, lease_data_for, lease_of
from moorline_model.network.segments import made_up_mac
from moorline_scheduling.dra.allocator import DeviceChoice, Solution
from moorline_scheduling.dra.subrequest import SubRequest
from moorline_scheduling.network.address_choice import AddressChoice
from moorline_scheduling.resolved_pod import ResolvedPod


def allocated_claims(resolved: ResolvedPod, node: str, solution: Solution, now: float) -> tuple[ResourceClaim, ...]:
    """Returns all of the pod's claims, allocated as the solution says and reserved for the pod."""
    pod = resolved.pod
    used_names = [pick.subrequest.interface.name for pick in solution.picks if pick.subrequest.interface]
    spare_names = (name for number in itertools.count(1) if (name := f"net{number}") not in used_names)
    claims = []
    for entry, _, claim in resolved.claims:
        status = claim.status
        if not status.allocation:
            picks = [pick for pick in solution.picks if pick.subrequest.claim.entry == entry]
            share_ids = _share_ids(f"{pod.uid}/{entry}")
            results: list[Result] = []
            attachments: list[Attachment] = []
            for pick in picks:
                results.append(_result(pick, share_ids))
                if pick.subrequest.interface:
                    addresses = [picked for subrequest, picked in solution.addresses if subrequest is pick.subrequest]
                    if _uses_own_ipam(pick):
                        addresses = []
                    results += _subnet_results(addresses, share_ids, pick.subrequest.spec.tolerations)
                    interface_name = pick.subrequest.interface.name or next(spare_names)
                    attachment = _attachment(pick, interface_name, addresses)
                    attachments.append(_owned(attachment, pick.subrequest, resolved))
            devices = AllocatedDevices(tuple(results), _configs(claim, picks))
            device_statuses: tuple[DeviceStatus, ...] = ()
            if attachments:
                first = next(result for result in results if result.driver == names.DRIVER)
                lease = NetworkLease(
                    pod=pod.name, pod_uid=pod.uid, node=node, attachments=tuple(attachments), since=now
                )
                data = lease_data(lease)
                device_statuses = (DeviceStatus(first.driver, first.pool, first.device, first.share_id, data=data),)
            status = ClaimState(Allocation(devices, _node_selector(picks, node)), (), device_statuses)
        claims.append(replace(claim, status=reserved_for(status, pod)))
    return tuple(claims)


def handed_over(claim: ResourceClaim, before: Pod, after: Pod) -> ResourceClaim:
    """Returns the claim with its consumer and its lease moved to the same pod under a new UID."""
    consumers = [
        replace(consumer, uid=after.uid) if consumer.uid == before.uid else consumer
        for consumer in claim.status.reserved_for
    ]
    devices = claim.status.devices
    if (lease := lease_of(claim)) and lease.pod_uid == before.uid and devices[0].data:
        devices = (replace(devices[0], data=lease_data_for(devices[0].data, lease, after.uid)),)
    return replace(claim, status=ClaimState(claim.status.allocation, tuple(consumers), devices))


def reserved_for(status: ClaimState, pod: Pod) -> ClaimState:
    """Returns the status with the pod among its consumers."""
    if status.reserved_for and any(consumer.uid == pod.uid for consumer in status.reserved_for):
        return status
    return replace(status, reserved_for=(*status.reserved_for, Consumer("pods", pod.name, pod.uid)))


def _share_ids(seed: str) -> Iterator[str]:
    """Yields share IDs that have the form of random UUIDs, but depend only on the seed."""
    text = digest(seed)
    start = f"{text[:8]}-{text[8:12]}-4{text[13:16]}-8{text[17:20]}-{text[20:30]}"
    for number in itertools.count():
        yield f"{start}{number:02x}"


def _result(pick: DeviceChoice, share_ids: Iterator[str]) -> Result:
    spec = pick.subrequest.spec
    use = pick.candidate.uses[0]
    published = pick.candidate.published
    device_id = published.id
    return Result(
        request=pick.subrequest.name,
        driver=device_id.driver,
        pool=device_id.pool,
        device=device_id.name,
        admin_access=spec.admin_access,
        tolerations=spec.tolerations,
        share_id=None if use.whole else next(share_ids),
        consumed_capacity={name: Quantity(amount) for name, amount in use.amounts} if use.amounts else {},
        binding_conditions=published.device.binding_conditions,
        binding_failure_conditions=published.device.binding_failure_conditions,
        skip_node_operations=published.skipped_operations,
    )


def _subnet_results(
    addresses: list[AddressChoice], share_ids: Iterator[str], tolerations: tuple[Toleration, ...]
) -> list[Result]:
    """Returns one result for each request and Subnet, which consumes as many `ips` as it has addresses.

    Each has its interface's tolerations, since Kubernetes evicts a pod for any one result that lacks them.
    """
    counts: dict[tuple[str, str, str], int] = {}
    for need, source, _ in addresses:
        if source.subnet:
            key = need.request, subnet_pool(source.subnet), subnet_device_name(source.subnet)
            counts[key] = counts.get(key, 0) + 1
    return [
        Result(
            request=request,
            driver=names.DRIVER,
            pool=pool,
            device=device,
            tolerations=tolerations,
            share_id=next(share_ids),
            consumed_capacity={"ips": Quantity.of(count)},
        )
        for (request, pool, device), count in counts.items()
    ]


def _attachment(pick: DeviceChoice, name: str, addresses: list[AddressChoice]) -> Attachment:
    interface = pick.subrequest.interface
    link = pick.candidate.link
    assert interface and link
    return Attachment(
        request=pick.subrequest.name,
        interface=name,
        plugin=interface.plugin,
        parent=link.parent,
        device=link.published.id.name,
        vlan=link.vlan,
        network=addresses[0].need.network if addresses else "",
        addresses=tuple(choice.leased for choice in addresses),
        bandwidth=pick.subrequest.bandwidth,
        link_mode=interface.link_mode,
        by_multus=link.by_multus,
        tag=(link.by_multus and not link.vlan and interface.segment.vlan) or None,
    )


def _owned(attachment: Attachment, subrequest: SubRequest, resolved: ResolvedPod) -> Attachment:
    """Returns the attachment with its owner, if it has one, and with the MAC that this keeps or is to keep."""
    ownership, interface = resolved.ownership, subrequest.interface
    if not (ownership and interface and (owner := ownership.of_interface(attachment.interface))):
        return attachment
    mac = ""
    if attachment.plugin in TAKE_A_MAC and not (attachment.by_multus or interface.mac):
        mac = (subrequest.kept and subrequest.kept.attachment.mac) or made_up_mac(
            (resolved.pod.uid, attachment.interface)
        )
    reused = bool(subrequest.kept_addresses)
    return replace(attachment, owner=owner, mac=mac, reused=reused, standby=ownership.source is not None)


def _uses_own_ipam(pick: DeviceChoice) -> bool:
    """Returns whether Multus runs the IPAM plugin whose range Moorline would otherwise serve."""
    interface, link = pick.subrequest.interface, pick.candidate.link
    return bool(interface and interface.definition and interface.definition.replaces_ipam and link and link.by_multus)


def _configs(claim: ResourceClaim, picks: list[DeviceChoice]) -> tuple[Config, ...]:
    """Returns the configs that apply to the chosen sub-requests: first their classes', then the claim's."""
    subrequests = {pick.subrequest.name: pick.subrequest for pick in picks}
    from_classes = [
        Config(config.opaque, (name,), "FromClass")
        for name, subrequest in subrequests.items()
        for config in subrequest.device_class.spec.config
    ]
    from_claim = [
        config
        for config in claim.spec.devices.config
        if not config.requests or any(applies(config.requests, name) for name in subrequests)
    ]
    return (*from_classes, *(replace(config, source="FromClaim") for config in from_claim))


def _node_selector(picks: list[DeviceChoice], node: str) -> NodeSelector | None:
    """Returns a selector for the nodes that reach all the picked devices, or None if every node does."""
    published_devices = [pick.candidate.published for pick in picks]
    if any(
        published.node or published.device.binds_to_node or published.id.driver == names.DRIVER
        for published in published_devices
    ):
        return NodeSelector.named(node)
    terms = [term for published in published_devices if published.reach for term in published.reach.node_selector_terms]
    labels = tuple(dict.fromkeys(requirement for term in terms for requirement in term.match_expressions))
    fields = tuple(dict.fromkeys(requirement for term in terms for requirement in term.match_fields))
    return NodeSelector((NodeSelectorTerm(labels, fields),)) if terms else None

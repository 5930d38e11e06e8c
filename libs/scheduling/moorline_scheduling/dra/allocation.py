"""Writes a solution down as claim statuses: results, configs, node selector, consumer and lease."""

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
from moorline_model.k8s.nodes import NodeSelector, NodeSelectorTerm
from moorline_model.k8s.pods import Pod
from moorline_model.k8s.quantity import Quantity
from moorline_model.network.addresses import format_address
from moorline_model.network.devices import subnet_device_name, subnet_pool
from moorline_model.network.leases import Attachment, LeasedAddress, NetworkLease, lease_data, lease_of
from moorline_scheduling.dra.allocator import DeviceChoice, Solution
from moorline_scheduling.network.address_choice import AddressChoice
from moorline_scheduling.resolved_pod import ResolvedPod


def allocated_claims(resolved: ResolvedPod, node: str, solution: Solution) -> tuple[ResourceClaim, ...]:
    named = [pick.subrequest.interface.name for pick in solution.picks if pick.subrequest.interface]
    spare_names = (name for number in itertools.count(1) if (name := f"net{number}") not in named)
    claims = []
    for asked in resolved.claims:
        status = asked.claim.status
        if not status.allocation:
            picks = [pick for pick in solution.picks if pick.subrequest.claim.entry == asked.entry]
            shares = _share_ids(f"{resolved.pod.uid}/{asked.entry}")
            results: list[Result] = []
            attachments: list[Attachment] = []
            for pick in picks:
                results.append(_result(pick, shares))
                if pick.subrequest.interface:
                    addresses = [picked for subrequest, picked in solution.addresses if subrequest is pick.subrequest]
                    results += _subnet_results(addresses, shares)
                    attachments.append(
                        _attachment(pick, pick.subrequest.interface.name or next(spare_names), addresses)
                    )
            devices = AllocatedDevices(tuple(results), _configs(asked.claim, picks))
            entries: tuple[DeviceStatus, ...] = ()
            if attachments:
                first = next(result for result in results if result.driver == names.DRIVER)
                lease = lease_data(NetworkLease(resolved.pod.name, resolved.pod.uid, node, tuple(attachments)))
                entries = (DeviceStatus(first.driver, first.pool, first.device, first.share_id, data=lease),)
            status = ClaimState(Allocation(devices, _reach(picks, node)), (), entries)
        claims.append(replace(asked.claim, status=reserved_for(status, resolved.pod)))
    return tuple(claims)


def handed_over(claim: ResourceClaim, before: Pod, after: Pod) -> ResourceClaim:
    """The allocation for a pod that has only got another UID."""
    consumers = [replace(each, uid=after.uid) if each.uid == before.uid else each for each in claim.status.reserved_for]
    devices = claim.status.devices
    if (lease := lease_of(claim)) and lease.pod_uid == before.uid:
        devices = (replace(devices[0], data=lease_data(replace(lease, pod_uid=after.uid))),)
    return replace(claim, status=ClaimState(claim.status.allocation, tuple(consumers), devices))


def reserved_for(status: ClaimState, pod: Pod) -> ClaimState:
    if status.reserved_for and any(consumer.uid == pod.uid for consumer in status.reserved_for):
        return status
    return replace(status, reserved_for=(*status.reserved_for, Consumer("pods", pod.name, pod.uid)))


def _share_ids(seed: str) -> Iterator[str]:
    """In the form of random UUIDs."""
    text = digest(seed)
    start = f"{text[:8]}-{text[8:12]}-4{text[13:16]}-8{text[17:20]}-{text[20:30]}"
    for number in itertools.count():
        yield f"{start}{number:02x}"


def _result(pick: DeviceChoice, shares: Iterator[str]) -> Result:
    spec, use = pick.subrequest.spec, pick.candidate.uses[0]
    consumed = {name: Quantity(amount) for name, amount in use.amounts} if use.amounts else {}
    share = None if use.whole else next(shares)
    return Result(
        pick.subrequest.name, *pick.candidate.published.id, spec.admin_access, spec.tolerations, share, consumed
    )


def _subnet_results(addresses: list[AddressChoice], shares: Iterator[str]) -> list[Result]:
    counts: dict[tuple[str, str, str], int] = {}
    for need, source, _ in addresses:
        if source.subnet:
            key = need.request, subnet_pool(source.subnet), subnet_device_name(source.subnet)
            counts[key] = counts.get(key, 0) + 1
    return [
        Result(
            request, names.DRIVER, pool, device, share_id=next(shares), consumed_capacity={"ips": Quantity.of(count)}
        )
        for (request, pool, device), count in counts.items()
    ]


def _attachment(pick: DeviceChoice, name: str, addresses: list[AddressChoice]) -> Attachment:
    interface, link = pick.subrequest.interface, pick.candidate.link
    assert interface and link
    leased = tuple(
        LeasedAddress(
            f"{format_address(address)}/{source.prefix}",
            source.subnet.name if source.subnet else None,
            None if source.gateway is None else format_address(source.gateway),
        )
        for _, source, address in addresses
    )
    network = addresses[0].need.network if addresses else ""
    return Attachment(
        pick.subrequest.name,
        name,
        interface.plugin,
        link.parent,
        link.published.id.name,
        link.vlan,
        network,
        leased,
        pick.subrequest.bandwidth,
        interface.link_mode,
    )


def _configs(claim: ResourceClaim, picks: list[DeviceChoice]) -> tuple[Config, ...]:
    alternatives = {pick.subrequest.name: pick.subrequest for pick in picks}
    from_classes = [
        Config(config.opaque, (name,), "FromClass")
        for name, subrequest in alternatives.items()
        for config in subrequest.device_class.spec.config
    ]
    chosen = [
        c
        for c in claim.spec.devices.config
        if not c.requests or any(applies(c.requests, name) for name in alternatives)
    ]
    return (*from_classes, *(replace(config, source="FromClaim") for config in chosen))


def _reach(picks: list[DeviceChoice], node: str) -> NodeSelector | None:
    published_devices = [pick.candidate.published for pick in picks]
    if any(
        published.node or published.device.binds_to_node or published.id.driver == names.DRIVER
        for published in published_devices
    ):
        return NodeSelector.named(node)
    terms = [term for published in published_devices if published.reach for term in published.reach.node_selector_terms]
    labels = tuple(dict.fromkeys(r for term in terms for r in term.match_expressions))
    fields = tuple(dict.fromkeys(r for term in terms for r in term.match_fields))
    return NodeSelector((NodeSelectorTerm(labels, fields),)) if terms else None

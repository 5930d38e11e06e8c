"""Writes a solution down as claim statuses: results, configs, node selector, consumer and lease."""

import itertools
import uuid
from collections import Counter

from msgspec.structs import replace

from moorline_model import names
from moorline_model.addresses import format_address
from moorline_model.claims import (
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
from moorline_model.codec import digest, plain
from moorline_model.leases import Attachment, Lease, LeasedAddress
from moorline_model.network_devices import subnet_device, subnet_pool
from moorline_model.nodes import NodeSelector, NodeSelectorTerm
from moorline_model.pods import Pod
from moorline_model.quantity import Quantity
from moorline_placement.asks import Ask
from moorline_placement.devices.search import Pick, Solution
from moorline_placement.network.picking import Picked


def allocated_claims(ask: Ask, node: str, solution: Solution) -> tuple[ResourceClaim, ...]:
    named = {pick.way.interface.name for pick in solution.picks if pick.way.interface}
    spare_names = (name for number in itertools.count(1) if (name := f"net{number}") not in named)
    claims = []
    for asked in ask.claims:
        status = asked.claim.status
        if not status.allocation:
            picks = [pick for pick in solution.picks if pick.way.claim is asked]
            results: list[Result] = []
            attachments: list[Attachment] = []
            for pick in picks:
                results.append(_result(pick))
                if pick.way.interface:
                    addresses = [picked for way, picked in solution.addresses if way is pick.way]
                    results += _subnet_results(addresses)
                    attachments.append(_attachment(pick, pick.way.interface.name or next(spare_names), addresses))
            results = [_numbered(result, (ask.pod.uid, asked.entry, n)) for n, result in enumerate(results)]
            devices = AllocatedDevices(tuple(results), _configs(asked.claim, picks))
            status = ClaimState(Allocation(devices, _reach(picks, node)))
            if attachments:
                first = next(result for result in results if result.driver == names.DRIVER)
                lease = plain(Lease(ask.pod.name, ask.pod.uid, node, tuple(attachments)))
                entry = DeviceStatus(first.driver, first.pool, first.device, first.share_id, data=lease)
                status = replace(status, devices=(entry,))
        claims.append(replace(asked.claim, status=reserved_for(status, ask.pod)))
    return tuple(claims)


def reserved_for(status: ClaimState, pod: Pod) -> ClaimState:
    if any(consumer.uid == pod.uid for consumer in status.reserved_for):
        return status
    return replace(status, reserved_for=(*status.reserved_for, Consumer("pods", pod.name, pod.uid)))


_SHARED = "shared"


def _numbered(result: Result, seed: object) -> Result:
    return replace(result, share_id=str(uuid.UUID(digest(seed), version=4))) if result.share_id else result


def _result(pick: Pick) -> Result:
    spec, take = pick.way.spec, pick.candidate.takes[0]
    return Result(
        pick.way.name,
        *pick.candidate.offer.id,
        admin_access=spec.admin_access,
        tolerations=spec.tolerations,
        share_id=None if take.whole else _SHARED,
        consumed_capacity={name: Quantity(amount) for name, amount in take.amounts},
    )


def _subnet_results(addresses: list[Picked]) -> list[Result]:
    subnets = {picked.source.subnet.name: picked.source.subnet for picked in addresses if picked.source.subnet}
    counts = Counter((picked.need.request, picked.source.subnet.name) for picked in addresses if picked.source.subnet)
    return [
        Result(
            request,
            names.DRIVER,
            subnet_pool(subnets[name]),
            subnet_device(subnets[name], 0).name,
            share_id=_SHARED,
            consumed_capacity={"ips": Quantity.of(count)},
        )
        for (request, name), count in counts.items()
    ]


def _attachment(pick: Pick, name: str, addresses: list[Picked]) -> Attachment:
    interface, link = pick.way.interface, pick.candidate.link
    assert interface and link
    leased = tuple(
        LeasedAddress(
            f"{format_address(address)}/{source.prefix}",
            source.subnet.name if source.subnet else None,
            None if source.gateway is None else format_address(source.gateway),
        )
        for _, source, address in addresses
    )
    network = interface.ipam.network if interface.ipam else ""
    return Attachment(
        pick.way.name,
        name,
        interface.plugin,
        link.parent,
        link.offer.id.name,
        link.vlan,
        network,
        leased,
        pick.way.bandwidth,
        interface.regime,
    )


def _configs(claim: ResourceClaim, picks: list[Pick]) -> tuple[Config, ...]:
    ways = {pick.way.name: pick.way for pick in picks}
    from_classes = [
        Config(config.opaque, (name,), "FromClass")
        for name, way in ways.items()
        for config in way.device_class.spec.config
    ]
    chosen = [c for c in claim.spec.devices.config if not c.requests or any(applies(c.requests, name) for name in ways)]
    return (*from_classes, *(replace(config, source="FromClaim") for config in chosen))


def _reach(picks: list[Pick], node: str) -> NodeSelector | None:
    offers = [pick.candidate.offer for pick in picks]
    if any(offer.node or offer.device.binds_to_node or offer.id.driver == names.DRIVER for offer in offers):
        return NodeSelector.named(node)
    terms = [term for offer in offers if offer.reach for term in offer.reach.node_selector_terms]
    labels = tuple(dict.fromkeys(r for term in terms for r in term.match_expressions))
    fields = tuple(dict.fromkeys(r for term in terms for r in term.match_fields))
    return NodeSelector((NodeSelectorTerm(labels, fields),)) if terms else None

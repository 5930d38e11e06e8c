"""The devices of a node that match a request, whether or not they are free."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from moorline_model import names
from moorline_model.k8s.nodes import Node, Taint
from moorline_model.network.cni import Interface
from moorline_model.network.devices import BANDWIDTH, vlan_device_name
from moorline_model.network.segments import UNTAGGED
from moorline_model.node_support import Requirements, obstacles, support_in
from moorline_model.reasons.verdicts import Shortage
from moorline_scheduling.cache.device_usage import DeviceUse, consumption, link_uses
from moorline_scheduling.cache.devices import PublishedDevice
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.cel.selectors import SelectorError, selects
from moorline_scheduling.dra.lazy import Lazy
from moorline_scheduling.dra.subrequest import SubRequest
from moorline_scheduling.dra.taints import taint_on
from moorline_scheduling.network.definition_links import definition_links
from moorline_scheduling.network.links import Link, links, vlans_on
from moorline_scheduling.network.vlans import barred_on


class DeviceCandidate(NamedTuple):
    published: PublishedDevice
    uses: tuple[DeviceUse, ...]
    failure: SelectorError | None = None
    """A selector's error on this device. It makes the pod invalid only if the search reaches the device."""
    taint: Taint | None = None
    link: Link | None = None


_MAX_CACHED_VLANS = 128


def candidates(state: ClusterState, subrequest: SubRequest, row: int) -> Iterator[DeviceCandidate]:
    """Yields the node's devices that match the sub-request.

    They are built lazily, because a request for any VLAN id has thousands of candidates on each NIC.
    """

    def find(node: Node) -> list[Lazy[DeviceCandidate]]:
        if not subrequest.interface:
            published_devices = state.inventory.published_devices(node)
            return [Lazy(lambda: _device_candidates(state, subrequest, published_devices))]
        found = links_on(state, node, subrequest.interface)
        return [
            Lazy(functools.partial(_link_candidates, state, subrequest, node.name, link), _MAX_CACHED_VLANS)
            for link in (() if isinstance(found, Shortage) else found)
            if subrequest.bandwidth <= _bandwidth(link.published) and not obstacle_on(state, subrequest, link)
        ]

    picks_vlan = subrequest.interface is not None and subrequest.interface.picks_vlan
    for group in state.table.cell(subrequest.key, row, find):
        for candidate in group.read(state.budget):
            yield candidate
            if picks_vlan and not state.usage.allows(candidate.uses[-1], candidate.published.device):
                break  # the NIC itself has no room, whatever the id


def links_on(state: ClusterState, node: Node, interface: Interface) -> list[Link] | Shortage:
    """Returns the node's links that could carry the interface. For a definition, it may say why there is none."""
    if interface.definition:
        return definition_links(state.inventory, node, interface)
    return list(links(state.inventory.published_devices(node), interface))


def obstacle_on(state: ClusterState, subrequest: SubRequest, link: Link) -> Shortage | None:
    """Returns why the link's node could not make the sub-request's interface on it, or None if it could."""
    assert subrequest.requirements
    support = support_in(state.inventory.get(link.published.slice))
    if support and (reserved := subrequest.tenant.obstacle_on(support.vlan_links.get(link.trunk or link.parent, ()))):
        return reserved
    if link.by_multus:  # only what would fail under Multus too
        return next(obstacles(Requirements(mtu=subrequest.requirements.mtu), link.published.device, None), None)
    return next(obstacles(subrequest.requirements, link.published.device, support), None)


def _bandwidth(published: PublishedDevice) -> int:
    capacity = published.device.capacity.get(BANDWIDTH)
    return capacity.value.units if capacity else 0


def _device_candidates(
    state: ClusterState, subrequest: SubRequest, published_devices: list[PublishedDevice]
) -> Iterator[DeviceCandidate | None]:
    """Yields a candidate for each matching device of another driver, and None for one that a selector rejects."""
    for published in published_devices:
        device = published.device
        outcome = published.id.driver != names.DRIVER and selects(subrequest.selectors, published.description)
        if outcome is False:
            yield None
            continue
        amounts = consumption(device, subrequest.spec.capacity.requests)
        if isinstance(outcome, SelectorError):
            use = DeviceUse(published.id, whole=not device.allow_multiple_allocations)
            yield DeviceCandidate(published, (use,), SelectorError(f"a selector {outcome.problem}"))
        elif amounts is not None:
            shared = device.allow_multiple_allocations
            use = DeviceUse(published.id, not shared, amounts if shared else ())
            yield DeviceCandidate(published, (use,), taint=taint_on(state, subrequest, published))


def _link_candidates(
    state: ClusterState, subrequest: SubRequest, node: str, base: Link
) -> Iterator[DeviceCandidate | None]:
    """Yields the link itself, or each of its VLANs if it is a NIC on which any id will do."""
    interface = subrequest.interface
    assert interface
    is_trunk = interface.picks_vlan and base.vlan is None
    all_tainted = is_trunk and taint_on(state, subrequest, base.published) is not None
    barred = barred_on(subrequest.barred_vlans, base.parent)
    options = vlans_on(base.published, subrequest.selectors, barred, subrequest.preferred_vlan) if is_trunk else [base]
    for link in options:
        if not link or (link.vlan or UNTAGGED) in barred:
            yield None
        elif (outcome := selects(subrequest.selectors, link.published.description)) is not False:
            name = link.published.id.name if link.vlan is None else vlan_device_name(link.parent, link.vlan)
            uses = link_uses(
                node,
                name,
                whole=interface.plugin == "host-device" and interface.needs_nic,
                bandwidth=subrequest.bandwidth,
                link_mode=interface.link_mode,
            )
            failure = SelectorError(f"a selector {outcome.problem}") if isinstance(outcome, SelectorError) else None
            taint = taint_on(state, subrequest, link.published, vlan_on=link.trunk)
            yield DeviceCandidate(link.published, uses, failure, taint, link)
            if taint and all_tainted:
                return

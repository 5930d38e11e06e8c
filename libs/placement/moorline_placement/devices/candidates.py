"""The devices of a node that match a request, whether or not they are free."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from moorline_model import names
from moorline_model.network_devices import BANDWIDTH, vlan_device_name
from moorline_model.nodes import Node, Taint
from moorline_placement.cel.selectors import Failure, selects
from moorline_placement.devices.demand import Way
from moorline_placement.devices.inventory import Offer
from moorline_placement.devices.tainting import taint_on
from moorline_placement.devices.usage import Take, consumption, link_takes
from moorline_placement.lazy import Lazy
from moorline_placement.network.links import Link, links, vlans_on
from moorline_placement.state import ClusterState


class Candidate(NamedTuple):
    offer: Offer
    takes: tuple[Take, ...]
    failure: Failure | None = None
    """Why the device can be neither used nor passed over. It counts only if the search gets this far."""
    taint: Taint | None = None
    link: Link | None = None


_KEPT_VLANS = 128


def candidates(state: ClusterState, way: Way, row: int) -> Iterator[Candidate]:
    """They are made only as far as they are read, since a request for any VLAN id has thousands on each NIC."""

    def find(node: Node) -> list[Lazy[Candidate]]:
        offers = state.inventory.offers(node)
        if not (interface := way.interface):
            return [Lazy(lambda: _devices(state, way, offers))]
        roomy = [offer for offer in offers if way.bandwidth <= _bandwidth(offer)] if way.bandwidth else offers
        return [
            Lazy(functools.partial(_on_link, state, way, node.name, link), _KEPT_VLANS)
            for link in links(roomy, interface)
        ]

    picks_vlan = way.interface is not None and way.interface.picks_vlan
    for group in state.table.cell(way.key, row, find):
        for candidate in group.read(state.budget):
            yield candidate
            if picks_vlan and not state.usage.allows(candidate.takes[-1], candidate.offer.device):
                break  # the NIC itself has no room, whatever the id


def _bandwidth(offer: Offer) -> int:
    room = offer.device.capacity.get(BANDWIDTH)
    return room.value.units if room else 0


def _devices(state: ClusterState, way: Way, offers: list[Offer]) -> Iterator[Candidate | None]:
    for offer in offers:
        device = offer.device
        if offer.id.driver == names.DRIVER or (outcome := selects(way.selectors, offer.description)) is False:
            yield None
            continue
        amounts = consumption(device, way.spec.capacity.requests)
        if isinstance(outcome, Failure):
            whole = not device.allow_multiple_allocations
            yield Candidate(offer, (Take(offer.id, whole),), Failure(f"a selector {outcome.problem}"))
        elif amounts is not None:
            take = Take(offer.id, False, amounts) if device.allow_multiple_allocations else Take(offer.id, True)
            yield Candidate(offer, (take,), taint=taint_on(state, way, offer))


def _on_link(state: ClusterState, way: Way, node: str, found: Link) -> Iterator[Candidate | None]:
    """The link itself, or each of its VLANs if it is a NIC on which any id will do."""
    interface = way.interface
    assert interface
    is_trunk = interface.picks_vlan and found.vlan is None
    all_tainted = is_trunk and taint_on(state, way, found.offer) is not None
    for link in vlans_on(found.offer, way.selectors, way.barred_vlans) if is_trunk else [found]:
        if not link or link.vlan in way.barred_vlans:
            yield None
        elif (outcome := selects(way.selectors, link.offer.description)) is not False:
            name = link.offer.id.name if link.vlan is None else vlan_device_name(link.parent, link.vlan)
            takes = link_takes(
                node, name, whole=interface.plugin == "host-device", bandwidth=way.bandwidth, regime=interface.regime
            )
            failure = Failure(f"a selector {outcome.problem}") if isinstance(outcome, Failure) else None
            taint = taint_on(state, way, link.offer, vlan_on=link.parent if link.vlan else None)
            yield Candidate(link.offer, takes, failure, taint, link)
            if taint and all_tainted:
                return

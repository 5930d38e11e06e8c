"""The devices of a node that match a request, whether or not they are free."""

from collections.abc import Iterator
from typing import NamedTuple

from moorline_model import names
from moorline_model.cni import Interface
from moorline_model.network_devices import BANDWIDTH, vlan_device_name
from moorline_model.nodes import Node, Taint
from moorline_placement.cel.selectors import Failure, selects
from moorline_placement.devices.demand import Way
from moorline_placement.devices.inventory import Offer
from moorline_placement.devices.tainting import taint_on
from moorline_placement.devices.usage import Take, consumption, link_takes
from moorline_placement.network.links import Link, links
from moorline_placement.state import ClusterState


class Candidate(NamedTuple):
    offer: Offer
    takes: tuple[Take, ...]
    failure: Failure | None = None
    """Why the device can be neither used nor passed over. It counts only if the search gets this far."""
    taint: Taint | None = None
    link: Link | None = None


class Candidates:
    """A list that is made only as far as it is read, since a request for any VLAN id has thousands."""

    __slots__ = ("_made", "_source")

    def __init__(self, source: Iterator[Candidate], *, lazy: bool) -> None:
        self._made: list[Candidate] = [] if lazy else list(source)
        self._source = source if lazy else None

    def starting(self, index: int = 0) -> Iterator[tuple[int, Candidate]]:
        while True:
            if index >= len(self._made):
                if self._source is None or (candidate := next(self._source, None)) is None:
                    return
                self._made.append(candidate)
                continue
            yield index, self._made[index]
            index += 1

    def __iter__(self) -> Iterator[Candidate]:
        return (candidate for _, candidate in self.starting()) if self._source else iter(self._made)


def candidates(state: ClusterState, way: Way, row: int) -> Candidates:
    def find(node: Node) -> Candidates:
        offers = state.inventory.offers(node)
        if interface := way.interface:
            any_id = interface.plugin == "vlan" and interface.vlan is None
            return Candidates(_links(state, way, interface, node.name, offers), lazy=any_id)
        return Candidates(_devices(state, way, offers), lazy=True)

    return state.table.cell(way.key, row, find)


def _devices(state: ClusterState, way: Way, offers: list[Offer]) -> Iterator[Candidate]:
    for offer in offers:
        device = offer.device
        if offer.id.driver == names.DRIVER or (outcome := selects(way.selectors, offer.description)) is False:
            continue
        amounts = consumption(device, way.spec.capacity.requests)
        if isinstance(outcome, Failure):
            whole = not device.allow_multiple_allocations
            yield Candidate(offer, (Take(offer.id, whole),), Failure(f"a selector {outcome.problem}"))
        elif amounts is not None:
            take = Take(offer.id, False, amounts) if device.allow_multiple_allocations else Take(offer.id, True)
            yield Candidate(offer, (take,), taint=taint_on(state, way, offer))


def _links(state: ClusterState, way: Way, interface: Interface, node: str, offers: list[Offer]) -> Iterator[Candidate]:
    bandwidth = way.bandwidth
    for link in links(offers, interface):
        room = link.offer.device.capacity.get(BANDWIDTH)
        if bandwidth > (room.value.units if room else 0):
            continue
        if (outcome := selects(way.selectors, link.offer.description)) is not False:
            name = link.offer.id.name if link.vlan is None else vlan_device_name(link.parent, link.vlan)
            takes = link_takes(
                node, name, whole=interface.plugin == "host-device", bandwidth=bandwidth, regime=interface.regime
            )
            failure = Failure(f"a selector {outcome.problem}") if isinstance(outcome, Failure) else None
            taint = taint_on(state, way, link.offer, vlan_on=link.parent if link.vlan else None)
            yield Candidate(link.offer, takes, failure, taint, link)

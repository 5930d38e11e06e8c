"""Turns an interface's ranges and subnet selectors into needs of one address each."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from moorline_model import names
from moorline_model.network.addresses import AddressSet, Cidr, format_address, parse_address
from moorline_model.network.cni import Interface
from moorline_model.network.devices import subnet_device
from moorline_model.network.mentions import Mention
from moorline_model.network.segments import ANY_SEGMENT, Segment
from moorline_model.network.subnets import Subnet, excluded
from moorline_model.network.whereabouts import MAX_ADDRESSES, Ipam, StaticAddress
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.addresses import AddressCache, AddressSpace
from moorline_scheduling.cel.selectors import DeviceDescription, SelectorError, selects
from moorline_scheduling.errors import PodRejected, SubnetSelectorFailed, SurplusAddresses

_ABOUT_SUBNETS = re.compile(rf"{re.escape(names.WHEREABOUTS_DOMAIN)}|labels\.moorline\.dev|\bsubnet(Name)?\b")


class AddressSource(NamedTuple):
    """Where an address may come from. One with no Subnet is a fixed address outside them all, which needs no grant."""

    subnet: Subnet | None
    window: AddressSet
    prefix: int
    gateway: int | None


class AddressNeed(NamedTuple):
    request: str
    space: AddressSpace
    network: str
    what: str
    sources: tuple[AddressSource, ...]
    fixed: bool = False
    segment: Segment = ANY_SEGMENT


class SubnetSelection(NamedTuple):
    """Selectors for a subnet, in a request of their own or in the interface's."""

    request: str
    selectors: tuple[str, ...]
    amount: int | None


def is_about_subnets(expression: str) -> bool:
    return _ABOUT_SUBNETS.search(expression) is not None


def network_of(ipam: Ipam, address_cache: AddressCache) -> str:
    """The address space of an interface's addresses. Raises PodRejected if it could be one of several."""
    if not ipam.any_network:
        return ipam.network
    addresses = AddressSet.of(static.address for static in ipam.static)
    homes = sorted(name for name, space in address_cache.spaces.items() if space.plan.covered & addresses)
    if len(homes) > 1 and homes[0]:
        listed = ", ".join(map(repr, homes))
        raise PodRejected.invalid(
            f"its static addresses are in Subnets of the networks {listed}: name one in network_name"
        )
    return homes[0] if homes else ""


class InterfaceAddresses:
    """The needs of one interface. Its methods raise Refusal."""

    def __init__(
        self,
        request: str,
        interface: Interface,
        space: AddressSpace,
        cluster: str,
        namespace: str,
        mentions: Iterable[Mention],
    ) -> None:
        assert interface.ipam
        ipam = interface.ipam
        self._request, self._interface, self._ipam, self._space = request, interface, ipam, space
        self._plan = space.plan
        self._mentions = [each for each in mentions if not each.is_vlan and each.is_in(ipam.network)]
        self._own_numbers = AddressSet.of((*interface.gateways, *(each.address for each in ipam.static)))
        self._cluster, self._namespace = cluster, namespace
        self._dynamic = [self._need(request, self._named(str(r.cidr)), r.cidr, r.allowed) for r in ipam.ranges]
        self._asked: set[int] = set()

    def answer(self, selection: SubnetSelection) -> bool:
        """Says whether the ask is about this interface. With no ranges in the config, the ask chooses the subnet."""
        if not self._ipam.ranges:
            what = self._named(f"a subnet that request {selection.request!r} selects")
            need = self._selected(self._need(selection.request, what, None, AddressSet.everything()), selection)
            if not need.sources:
                raise PodRejected.pending(ReasonCode.SUBNET_UNDECLARED, what, selection.request)
            subnets = ", ".join(str(source.subnet.cidr) for source in need.sources if source.subnet)
            self._dynamic += [need._replace(what=self._named(subnets))] * (selection.amount or 1)
            return True
        narrowed = {index: self._selected(need, selection) for index, need in enumerate(self._dynamic)}
        matching = [index for index, need in narrowed.items() if need.sources and index not in self._asked]
        own = selection.request == self._request
        if len(matching) < (len(narrowed) if own else selection.amount or 1) or (
            own and selection.amount not in (None, len(matching))
        ):
            return False
        for index in matching if own else matching[: selection.amount or 1]:
            self._dynamic[index] = narrowed[index]._replace(request=selection.request)
            self._asked.add(index)
        return True

    def needs(self) -> tuple[AddressNeed, ...]:
        """Call it once every ask is answered."""
        asked = {self._dynamic[index].what for index in self._asked}
        for index, need in enumerate(self._dynamic):
            if need.what in asked and index not in self._asked:
                raise SurplusAddresses(need.what)
        if not self._dynamic and not self._ipam.static:
            raise PodRejected.invalid("its whereabouts config has no range, and no selector chooses a subnet")
        if (count := len(self._dynamic) + len(self._ipam.static)) > MAX_ADDRESSES:
            raise PodRejected.invalid(f"it asks for {count} addresses, and an interface can have {MAX_ADDRESSES}")
        return tuple(self._permitted(need) for need in (*self._dynamic, *map(self._fixed, self._ipam.static)))

    def _named(self, what: str) -> str:
        return f"{what} in network {self._ipam.network!r}" if self._ipam.network else what

    def _need(self, request: str, what: str, cidr: Cidr | None, allowed: AddressSet) -> AddressNeed:
        sources = []
        for name, subnet in self._plan.subnets.items():
            block = subnet.cidr
            if not subnet.only_reserves and (cidr is None or cidr.overlaps(block)):
                link = block if cidr is None else max(cidr, block, key=lambda each: each.prefix)
                gateway = _gateway(link, self._ipam.gateway, subnet)
                window = (allowed & self._plan.usable[name]) - self._own_numbers - self._space.gateways
                window -= AddressSet.of(each.number for each in self._heeded(subnet))
                if self._interface.bridge_routes and gateway is None:
                    window.discard(link.first + 1, link.first + 1)
                sources.append(AddressSource(subnet, window, link.prefix, gateway))
        if not sources:
            raise PodRejected.pending(ReasonCode.SUBNET_UNDECLARED, what, request if cidr is None else "")
        sources.sort(key=lambda source: source.subnet is None or source.subnet.cidr != cidr)
        return AddressNeed(request, self._space, self._ipam.network, what, tuple(sources))

    def _heeded(self, subnet: Subnet) -> Iterator[Mention]:
        return (each for each in self._mentions if each.counts_in(subnet))

    def _fixed(self, static: StaticAddress) -> AddressNeed:
        """A fixed address inside a Subnet must be in the cluster's grant, like any other."""
        address, plan = static.address, self._plan
        what = self._named(format_address(address))
        owners = plan.owners(address)
        if role := self._role(static, owners):
            raise PodRejected.pending(ReasonCode.ADDRESS_RESERVED, f"{what} is {role}")
        window = AddressSet.of([address]) - plan.reserved
        sources = tuple(AddressSource(owner, window, static.prefix, static.gateway) for owner in owners or (None,))
        return AddressNeed(self._request, self._space, self._ipam.network, what, sources, True, self._interface.segment)

    def _role(self, static: StaticAddress, owners: list[Subnet]) -> str | None:
        """What the address is, if it is one that no pod may have."""
        address, block = static.address, static.cidr
        if role := self._plan.role_of(address):
            return role
        if address in self._interface.gateways:
            return "a gateway of its own interface"
        if block.family == 4 and block.prefix < 31 and address in (block.first, block.last):
            return f"the {'network' if address == block.first else 'broadcast'} address of {block}"
        for owner in owners:
            set_aside = not owner.implied and address in excluded(owner.spec.exclude)  # as for a pod that routes
            named = any((each.kind, each.number) == ("gateway", address) for each in self._heeded(owner))
            if (named or address in self._space.gateways) and not set_aside:
                return f"the gateway of another config in Subnet {owner.name}"
        return None

    def _selected(self, need: AddressNeed, selection: SubnetSelection) -> AddressNeed:
        def passes(subnet: Subnet) -> bool:
            device = subnet_device(subnet, self._plan.usable[subnet.name].size)
            outcome = selects(selection.selectors, DeviceDescription.of(names.DRIVER, device))
            if isinstance(outcome, SelectorError):
                raise SubnetSelectorFailed(selection.request, device.name, outcome.problem)
            return outcome

        return need._replace(sources=tuple(s for s in need.sources if s.subnet and passes(s.subnet)))

    def _permitted(self, need: AddressNeed) -> AddressNeed:
        def permits(subnet: Subnet) -> bool:
            return subnet.reaches_cluster(self._cluster) and subnet.admits(self._namespace)

        need = need._replace(sources=tuple(source for source in need.sources if source.window) or need.sources)
        sources = tuple(source for source in need.sources if source.subnet is None or permits(source.subnet))
        if not sources:
            here = any(source.subnet and source.subnet.reaches_cluster(self._cluster) for source in need.sources)
            barred = f"namespace {self._namespace}" if here else f"cluster {self._cluster}"
            raise PodRejected.pending(ReasonCode.SUBNET_UNREACHABLE, f"{need.what}, for {barred},")
        return need._replace(sources=sources)


def _gateway(link: Cidr, configured: int | None, subnet: Subnet) -> int | None:
    if configured is not None and link.reaches(configured):
        return configured
    return parse_address(subnet.spec.gateway) if subnet.spec.gateway else None


def node_bound(needs: Sequence[AddressNeed]) -> bool:
    """Whether the answer can differ from node to node."""
    return any(s.subnet and (s.subnet.spec.nodes or s.subnet.spec.node_selector) for n in needs for s in n.sources)

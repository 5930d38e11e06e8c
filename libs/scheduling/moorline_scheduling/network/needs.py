"""Turns an interface's ranges and subnet selectors into needs of one address each."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from moorline_model import names
from moorline_model.network.addresses import AddressSet, Cidr, describe, format_address, parse_address
from moorline_model.network.cni import Interface
from moorline_model.network.config_rules import role_on_its_link
from moorline_model.network.devices import subnet_device
from moorline_model.network.mentions import Mention, Mentions
from moorline_model.network.segments import ANY_SEGMENT, Segment
from moorline_model.network.subnets import Subnet, excluded
from moorline_model.network.whereabouts import MAX_ADDRESSES, Ipam, StaticAddress
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.addresses import AddressCache, AddressSpace
from moorline_scheduling.cel.selectors import DeviceDescription, SelectorError, selects
from moorline_scheduling.errors import PodRejected, SubnetSelectorFailed, SurplusAddresses

_ABOUT_SUBNETS = re.compile(rf"{re.escape(names.WHEREABOUTS_DOMAIN)}|labels\.moorline\.dev|\bsubnet(Name)?\b")


class AddressSource(NamedTuple):
    """A range that an address may come from.

    A source without a Subnet lies outside all Subnets, and needs no grant. It is a static address unless `is_local`.
    """

    subnet: Subnet | None
    window: AddressSet
    prefix: int
    gateway: int | None
    is_local: bool = False
    """It is part of a definition's range, and a pool of this cluster alone."""

    @property
    def is_pool(self) -> bool:
        return self.is_local or self.subnet is not None

    def free_in(self, space: AddressSpace) -> AddressSet:
        """Returns the set from which a pool's addresses are given."""
        return space.untaken if self.is_local else space.free


class AddressNeed(NamedTuple):
    """One address that an interface needs. `what` names it in reasons, and `fixed` is set if it is static."""

    request: str
    space: AddressSpace
    network: str
    what: str
    sources: tuple[AddressSource, ...]
    fixed: bool = False
    segment: Segment = ANY_SEGMENT
    namespace: str = ""
    """Whose limit the address counts against. It is empty for one that only takes the place of another."""
    is_kept: bool = False
    """Only the address that the pod's owner has kept will do."""

    def for_kept(self, address: AddressSet) -> "AddressNeed":
        """Returns the need for just this one address, which must be in one of the sources."""
        sources = tuple(source._replace(window=address) for source in self.sources if source.window & address)
        what = self.what if self.fixed else describe(self.network, address.first_block[0])
        return self._replace(sources=sources, what=what, is_kept=True)


class SubnetSelection(NamedTuple):
    """Selectors for a subnet, in a request of their own or in the interface's."""

    request: str
    selectors: tuple[str, ...]
    amount: int | None


def is_about_subnets(expression: str) -> bool:
    return _ABOUT_SUBNETS.search(expression) is not None


def network_of(ipam: Ipam, address_cache: AddressCache) -> str:
    """Returns the name of the interface's address space. Raises PodRejected if it could be one of several."""
    if not ipam.any_network:
        return ipam.network
    addresses = AddressSet.of(static.address for static in ipam.static)
    networks = sorted(name for name, space in address_cache.spaces.items() if space.plan.covered & addresses)
    if len(networks) > 1 and networks[0]:
        listed = ", ".join(map(repr, networks))
        raise PodRejected.invalid(
            f"its static addresses are in Subnets of the networks {listed}: name one in network_name"
        )
    return networks[0] if networks else ""


class InterfaceAddresses:
    """Builds the address needs of one interface. Its methods raise PodRejected."""

    def __init__(
        self,
        request: str,
        interface: Interface,
        space: AddressSpace,
        cluster: str,
        namespace: str,
        mentions: Mentions,
        other_mentions: Iterable[Mention] = (),
        kept: Iterable[int] = (),
    ) -> None:
        """`other_mentions` are those of objects that the cluster does not have.

        `kept` are the addresses that the pod's owners have. Nobody takes one from them by naming it.
        """
        assert interface.ipam
        ipam = interface.ipam
        self._request = request
        self._interface = interface
        self._ipam = ipam
        self._space = space
        self._plan = space.plan
        self._cluster = cluster
        self._namespace = namespace
        self._mentions = mentions
        self._other_mentions = Mentions()
        self._other_mentions.count(other_mentions, +1)
        self._kept = AddressSet.of(kept)
        self._own_addresses = AddressSet.of((*interface.gateways, *(static.address for static in ipam.static)))
        self._dynamic = [
            self._dynamic_need(request, self._with_network(str(r.cidr)), r.cidr, r.allowed) for r in ipam.ranges
        ]
        self._narrowed: set[int] = set()
        """The indexes in `_dynamic` of the needs that a selection has narrowed."""

    def apply_selection(self, selection: SubnetSelection) -> bool:
        """Narrows the needs to the selected Subnets. Returns False if the selection does not fit this interface.

        If the CNI config has no ranges, the selection chooses the Subnet.
        """
        if not self._ipam.ranges:
            what = self._with_network(f"a subnet that request {selection.request!r} selects")
            need = self._narrow(self._dynamic_need(selection.request, what, None, AddressSet.everything()), selection)
            if not need.sources:
                raise PodRejected.pending(ReasonCode.SUBNET_UNDECLARED, what, selection.request)
            subnets = ", ".join(str(source.subnet.cidr) for source in need.sources if source.subnet)
            self._dynamic += [need._replace(what=self._with_network(subnets))] * (selection.amount or 1)
            return True
        narrowed = {index: self._narrow(need, selection) for index, need in enumerate(self._dynamic)}
        matching = [index for index, need in narrowed.items() if need.sources and index not in self._narrowed]
        is_own = selection.request == self._request
        count = len(narrowed) if is_own else selection.amount or 1  # the interface's own selectors cover all ranges
        if len(matching) < count or (is_own and selection.amount not in (None, len(matching))):
            return False
        for index in matching[:count]:
            self._dynamic[index] = narrowed[index]._replace(request=selection.request)
            self._narrowed.add(index)
        return True

    def needs(self) -> tuple[AddressNeed, ...]:
        """Returns the interface's needs. Call it after all selections have been applied."""
        selected_ranges = {self._dynamic[index].what for index in self._narrowed}
        for index, need in enumerate(self._dynamic):
            if need.what in selected_ranges and index not in self._narrowed:
                raise SurplusAddresses(need.what)
        if not self._dynamic and not self._ipam.static:
            raise PodRejected.invalid("its whereabouts config has no range, and no selector chooses a subnet")
        if (count := len(self._dynamic) + len(self._ipam.static)) > MAX_ADDRESSES:
            raise PodRejected.invalid(f"it asks for {count} addresses, and an interface can have {MAX_ADDRESSES}")
        needs = (*self._dynamic, *map(self._static_need, self._ipam.static))
        return tuple(self._permitted(need)._replace(namespace=self._namespace) for need in needs)

    def other_than(self, address: int, subnet: str | None) -> AddressNeed:
        """Returns the need for another address from the same range and Subnet as a leased one."""
        ranges = zip(self._dynamic, self._ipam.ranges, strict=True)
        need = next((need for need, entry in ranges if address in entry.allowed), None)
        need = need or self._dynamic_need(self._request, subnet or "", None, AddressSet.everything())
        sources = tuple(source for source in need.sources if (source.subnet and source.subnet.name) == subnet)
        return self._permitted(need._replace(sources=sources))

    def _with_network(self, what: str) -> str:
        return f"{what} in network {self._ipam.network!r}" if self._ipam.network else what

    def _dynamic_need(self, request: str, what: str, cidr: Cidr | None, allowed: AddressSet) -> AddressNeed:
        sources = []
        is_definition = self._interface.definition is not None
        uncovered = allowed - self._plan.reserved
        for subnet in self._plan.overlapping(cidr) if cidr else self._plan.subnets.values():
            block = subnet.cidr
            if not subnet.only_reserves:
                # whereabouts gives its range's own prefix.
                link = cidr if cidr and (is_definition or cidr.prefix >= block.prefix) else block
                sources.append(self._source(subnet, link, allowed & self._plan.usable[subnet.name]))
            if subnet.governs or not subnet.only_reserves:
                uncovered.discard(block.first, block.last)
        if cidr and is_definition and (uncovered or not sources):
            sources.append(self._source(None, cidr, uncovered))
        if not sources:
            raise PodRejected.pending(ReasonCode.SUBNET_UNDECLARED, what, request if cidr is None else "")
        sources.sort(key=lambda source: source.subnet is None or source.subnet.cidr != cidr)
        return AddressNeed(request, self._space, self._ipam.network, what, tuple(sources))

    def _source(self, subnet: Subnet | None, link: Cidr, addresses: AddressSet) -> AddressSource:
        """Returns the addresses as a source, less the routers and the fixed addresses that anything names."""
        gateway = _gateway(link, self._ipam.gateway, subnet)
        block = subnet.cidr if subnet else link
        mentions = self._mentions_between(block.first, block.last, subnet)
        named = (self._space.gateways & addresses) | AddressSet.of(mention.number for mention in mentions)
        window = addresses - self._own_addresses - (named - self._kept)
        if self._interface.bridge_routes and gateway is None:
            window.discard(link.first + 1, link.first + 1)
        return AddressSource(subnet, window, link.prefix, gateway, is_local=subnet is None)

    def _mentions_between(self, first: int, last: int, subnet: Subnet | None) -> Iterator[Mention]:
        for mention in (*self._mentions.between(first, last), *self._other_mentions.between(first, last)):
            if mention.is_in(self._ipam.network) and (subnet is None or mention.counts_in(subnet)):
                yield mention

    def _static_need(self, static: StaticAddress) -> AddressNeed:
        """Returns the need for a static address. Inside a Subnet it must be in the cluster's grant, like any other."""
        address = static.address
        plan = self._plan
        what = self._with_network(format_address(address))
        owners = plan.owners(address)
        if role := self._reserved_role(static, owners):
            raise PodRejected.pending(ReasonCode.ADDRESS_RESERVED, f"{what} is {role}")
        window = AddressSet.of([address]) - plan.reserved
        sources = tuple(AddressSource(owner, window, static.prefix, static.gateway) for owner in owners or (None,))
        return AddressNeed(
            self._request, self._space, self._ipam.network, what, sources, fixed=True, segment=self._interface.segment
        )

    def _reserved_role(self, static: StaticAddress, owners: list[Subnet]) -> str | None:
        """Returns what the address is reserved as, or None if a pod may have it."""
        address = static.address
        if role := self._plan.role_of(address):
            return role
        # Such a definition is left to Multus.
        if not self._interface.definition and (role := role_on_its_link(self._interface, static)):
            return role
        for owner in owners:
            set_aside = not owner.implied and address in excluded(owner.spec.exclude)  # as for a pod that routes
            is_gateway = any(mention.kind == "gateway" for mention in self._mentions_between(address, address, owner))
            if (is_gateway or address in self._space.gateways) and not set_aside and address not in self._kept:
                return f"the gateway of another config in Subnet {owner.name}"
        return None

    def _narrow(self, need: AddressNeed, selection: SubnetSelection) -> AddressNeed:
        def passes(subnet: Subnet) -> bool:
            device = subnet_device(subnet, self._plan.usable[subnet.name].size)
            outcome = selects(selection.selectors, DeviceDescription.of(names.DRIVER, device))
            if isinstance(outcome, SelectorError):
                raise SubnetSelectorFailed(selection.request, device.name, outcome.problem)
            return outcome

        return need._replace(sources=tuple(s for s in need.sources if s.subnet and passes(s.subnet)))

    def _permitted(self, need: AddressNeed) -> AddressNeed:
        """Returns the need with only those sources that this cluster and namespace may use."""

        def permits(subnet: Subnet) -> bool:
            return subnet.reaches_cluster(self._cluster) and subnet.admits(self._namespace)

        need = need._replace(sources=tuple(source for source in need.sources if source.window) or need.sources)
        sources = tuple(source for source in need.sources if source.subnet is None or permits(source.subnet))
        if not sources:
            reaches_cluster = any(
                source.subnet and source.subnet.reaches_cluster(self._cluster) for source in need.sources
            )
            barred = f"namespace {self._namespace}" if reaches_cluster else f"cluster {self._cluster}"
            raise PodRejected.pending(ReasonCode.SUBNET_UNREACHABLE, f"{need.what}, for {barred},")
        return need._replace(sources=sources)


def _gateway(link: Cidr, configured: int | None, subnet: Subnet | None) -> int | None:
    if configured is not None and link.reaches(configured):
        return configured
    return parse_address(subnet.spec.gateway) if subnet and subnet.spec.gateway else None


def node_bound(needs: Sequence[AddressNeed]) -> bool:
    """Returns whether any of the needs has a Subnet that only some nodes reach."""
    return any(s.subnet and (s.subnet.spec.nodes or s.subnet.spec.node_selector) for n in needs for s in n.sources)

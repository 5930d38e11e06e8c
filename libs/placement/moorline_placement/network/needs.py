"""Turns an interface's ranges and subnet selectors into needs of one address each."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from moorline_model import names
from moorline_model.addresses import AddressSet, Cidr, format_address, parse_address
from moorline_model.network_devices import subnet_device
from moorline_model.subnets import Subnet
from moorline_model.whereabouts import Ipam, StaticAddress
from moorline_placement.cel.selectors import Description, Failure, selects
from moorline_placement.network.book import Space
from moorline_placement.verdicts import Refusal

_ABOUT_SUBNETS = re.compile(rf"{re.escape(names.WHEREABOUTS_DOMAIN)}|labels\.moorline\.dev|\bsubnet(Name)?\b")


class Source(NamedTuple):
    """Where an address may come from. One with no Subnet is a fixed address that needs no grant."""

    subnet: Subnet | None
    window: AddressSet
    prefix: int
    gateway: int | None


class Need(NamedTuple):
    request: str
    space: Space
    network: str
    what: str
    sources: tuple[Source, ...]
    fixed: bool = False


class SubnetAsk(NamedTuple):
    """Selectors for a subnet, in a request of their own or in the interface's."""

    request: str
    selectors: tuple[str, ...]
    amount: int | None


def is_about_subnets(expression: str) -> bool:
    return _ABOUT_SUBNETS.search(expression) is not None


class Addressing:
    """The needs of one interface. Its methods raise Refusal."""

    def __init__(self, request: str, ipam: Ipam, space: Space, cluster: str, namespace: str) -> None:
        self._request, self._ipam, self._space = request, ipam, space
        self._cluster, self._namespace = cluster, namespace
        self._dynamic = [self._need(request, self._named(str(r.cidr)), r.cidr, r.allowed) for r in ipam.ranges]
        self._asked: set[int] = set()

    def answer(self, ask: SubnetAsk) -> bool:
        """Says whether the ask is about this interface. With no ranges in the config, the ask chooses the subnet."""
        if not self._ipam.ranges:
            what = self._named(f"a subnet that request {ask.request!r} selects")
            need = self._selected(self._need(ask.request, what, None, AddressSet.everything()), ask)
            if not need.sources:
                raise Refusal.pending("subnet-undeclared", what)
            subnets = ", ".join(str(source.subnet.cidr) for source in need.sources if source.subnet)
            self._dynamic += [need._replace(what=self._named(subnets))] * (ask.amount or 1)
            return True
        narrowed = {index: self._selected(need, ask) for index, need in enumerate(self._dynamic)}
        matching = [index for index, need in narrowed.items() if need.sources and index not in self._asked]
        own = ask.request == self._request
        if len(matching) < (len(narrowed) if own else ask.amount or 1) or (
            own and ask.amount not in (None, len(matching))
        ):
            return False
        for index in matching if own else matching[: ask.amount or 1]:
            self._dynamic[index] = narrowed[index]._replace(request=ask.request)
            self._asked.add(index)
        return True

    def needs(self) -> tuple[Need, ...]:
        """Call it once every ask is answered."""
        asked = {self._dynamic[index].what for index in self._asked}
        for index, need in enumerate(self._dynamic):
            if need.what in asked and index not in self._asked:
                raise Refusal.invalid(f"its CNI config takes more addresses of {need.what} than its requests ask for")
        if not self._dynamic and not self._ipam.static:
            raise Refusal.invalid("its whereabouts config has no range, and no selector chooses a subnet")
        return tuple(self._permitted(need) for need in (*self._dynamic, *map(self._fixed, self._ipam.static)))

    def _named(self, what: str) -> str:
        return f"{what} in network {self._ipam.network!r}" if self._ipam.network else what

    def _need(self, request: str, what: str, cidr: Cidr | None, allowed: AddressSet) -> Need:
        gateway, sources = self._ipam.gateway, []
        withheld = AddressSet((a, a) for a in (gateway, *(s.address for s in self._ipam.static)) if a is not None)
        for name, subnet in self._space.subnets.items():
            block = subnet.cidr
            if not subnet.only_reserves and (cidr is None or cidr.overlaps(block)):
                link = block if cidr is None else max(cidr, block, key=lambda each: each.prefix)
                window = (allowed & self._space.usable[name]) - withheld
                sources.append(Source(subnet, window, link.prefix, _gateway(link, gateway, subnet)))
        if not sources:
            raise Refusal.pending("subnet-undeclared", what)
        sources.sort(key=lambda source: source.subnet is None or source.subnet.cidr != cidr)
        return Need(request, self._space, self._ipam.network, what, tuple(sources))

    def _fixed(self, static: StaticAddress) -> Need:
        """A fixed address that a Subnet could also hand out must be in the cluster's grant, like any other."""
        window = AddressSet([(static.address, static.address)])
        owners = [self._space.subnets[name] for name, usable in self._space.usable.items() if static.address in usable]
        sources = tuple(Source(owner, window, static.prefix, static.gateway) for owner in owners or (None,))
        what = self._named(format_address(static.address))
        return Need(self._request, self._space, self._ipam.network, what, sources, fixed=True)

    def _selected(self, need: Need, ask: SubnetAsk) -> Need:
        def passes(subnet: Subnet) -> bool:
            device = subnet_device(subnet, self._space.usable[subnet.name].size)
            outcome = selects(ask.selectors, Description.of(names.DRIVER, device))
            if isinstance(outcome, Failure):
                raise Refusal.invalid(f"request {ask.request!r}, device {device.name}: a selector {outcome.problem}")
            return outcome

        return need._replace(sources=tuple(s for s in need.sources if s.subnet and passes(s.subnet)))

    def _permitted(self, need: Need) -> Need:
        def permits(subnet: Subnet) -> bool:
            spec = subnet.spec
            return subnet.reaches_cluster(self._cluster) and (not spec.namespaces or self._namespace in spec.namespaces)

        sources = tuple(source for source in need.sources if source.subnet is None or permits(source.subnet))
        if not sources:
            here = any(source.subnet and source.subnet.reaches_cluster(self._cluster) for source in need.sources)
            barred = f"namespace {self._namespace}" if here else f"cluster {self._cluster}"
            raise Refusal.pending("subnet-unreachable", f"{need.what}, for {barred},")
        return need._replace(sources=sources)


def _gateway(link: Cidr, configured: int | None, subnet: Subnet) -> int | None:
    if configured is not None and link.reaches(configured):
        return configured
    return parse_address(subnet.spec.gateway) if subnet.spec.gateway else None


def node_bound(needs: Sequence[Need]) -> bool:
    """Whether the answer can differ from node to node."""
    return any(s.subnet and (s.subnet.spec.nodes or s.subnet.spec.node_selector) for n in needs for s in n.sources)

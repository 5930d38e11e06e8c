"""The Subnet: a block of addresses, and who may use it."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorline_model import names
from moorline_model.addresses import AddressSet, Cidr, format_address, parse_address, parse_block, parse_cidr
from moorline_model.meta import Api, Object
from moorline_model.nodes import Node
from moorline_model.problems import at


def usable_span(cidr: Cidr) -> tuple[int, int]:
    """A block's first and last address are never handed out, in IPv6 too."""
    if cidr.last - cidr.first < 3:
        raise ValueError(f"{cidr} is too small: it has no address besides its first and last")
    return cidr.first + 1, cidr.last - 1


def inside(cidr: Cidr, text: str) -> int:
    address = parse_address(text)
    if not cidr.covers(address):
        raise ValueError(f"{text} is outside {cidr}")
    return address


def narrowed(cidr: Cidr, start: str | None, end: str | None, fields: tuple[str, str]) -> AddressSet:
    """The usable addresses from `start` to `end`. `fields` names the two for error messages."""
    first, last = usable_span(cidr)
    with at(fields[0]):
        low = inside(cidr, start) if start else cidr.first
    with at(fields[1]):
        high = inside(cidr, end) if end else cidr.last
        if high < low:
            raise ValueError(f"{end} is below the start, {format_address(low)}")
    return AddressSet([(max(first, low), min(last, high))])


def excluded(blocks: Iterable[str]) -> AddressSet:
    result = AddressSet()
    for index, block in enumerate(blocks):
        with at("exclude", index):
            result.add(*parse_block(block))
    return result


class SubnetSpec(Api, frozen=True):
    cidr: str
    range_start: str | None = None
    range_end: str | None = None
    exclude: tuple[str, ...] = ()
    gateway: str | None = None
    network: str = ""
    clusters: tuple[str, ...] = ()
    node_selector: dict[str, str] = {}
    nodes: tuple[str, ...] = ()
    """Each is `NODE`, or `CLUSTER/NODE`."""
    namespaces: tuple[str, ...] = ()


class Subnet(Object, frozen=True, kw_only=True):
    spec: SubnetSpec

    @property
    def cidr(self) -> Cidr:
        return parse_cidr(self.spec.cidr)

    @property
    def implied(self) -> bool:
        return names.IMPLIED in self.metadata.annotations

    def usable(self) -> AddressSet:
        """The addresses that may be handed out. Raises FieldError if the spec is wrong."""
        spec = self.spec
        with at("spec"):
            with at("cidr"):
                usable_span(self.cidr)
            result = narrowed(self.cidr, spec.range_start, spec.range_end, ("rangeStart", "rangeEnd"))
            result -= excluded(spec.exclude)
            if spec.gateway:
                with at("gateway"):
                    gateway = parse_address(spec.gateway)
                    # An IPv6 router is usually named by its link-local address.
                    if not (self.cidr.family == 6 and parse_cidr("fe80::/10").covers(gateway)):
                        inside(self.cidr, spec.gateway)
                result.discard(gateway, gateway)
        return result

    def reaches_cluster(self, cluster: str) -> bool:
        return not self.spec.clusters or cluster in self.spec.clusters

    def reaches_node(self, cluster: str, node: Node) -> bool:
        listed = self.spec.nodes
        named = not listed or node.name in listed or f"{cluster}/{node.name}" in listed
        return named and self.spec.node_selector.items() <= node.metadata.labels.items()


def merged(earlier: Subnet, later: Subnet) -> Subnet:
    """Two implied declarations of one CIDR are one subnet: it reaches what either does, and has what both have."""
    old, new = earlier.spec, later.spec
    nodes = tuple(sorted({*old.nodes, *new.nodes})) if old.nodes and new.nodes else ()
    clusters = tuple(sorted({*old.clusters, *new.clusters})) if old.clusters and new.clusters else ()
    smaller = min(earlier, later, key=lambda subnet: subnet.usable().size)
    return replace(smaller, spec=replace(smaller.spec, nodes=nodes, clusters=clusters))


def usable_in(subnets: Iterable[Subnet]) -> dict[str, AddressSet]:
    """What each Subnet of one address space may hand out. Where they overlap, none gives another's gateway."""
    subnets = list(subnets)
    gateways = AddressSet(parse_block(subnet.spec.gateway) for subnet in subnets if subnet.spec.gateway)
    return {subnet.name: subnet.usable() - gateways for subnet in subnets}

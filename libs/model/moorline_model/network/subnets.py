"""The Subnet: a block of addresses, and who may use it."""

import re
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from moorline_model import names
from moorline_model.field_errors import Faults, at
from moorline_model.k8s.meta import Api, Object, ObjectMeta
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.readiness import ResourceStatus
from moorline_model.network.addresses import AddressSet, Cidr, format_address, parse_address, parse_block, parse_cidr


def usable_span(cidr: Cidr) -> tuple[int, int]:
    """Returns the lowest and highest usable address. A block's first and last are never handed out, in IPv6 too."""
    if cidr.last - cidr.first < 3:
        raise ValueError(f"{cidr} is too small: it has no address besides its first and last")
    return cidr.first + 1, cidr.last - 1


def inside(cidr: Cidr | None, text: str) -> int:
    """Parses an address that must lie in `cidr`. If that is None, being wrong itself, only the spelling is checked."""
    address = parse_address(text)
    if cidr and not cidr.covers(address):
        raise ValueError(f"{text} is outside {cidr}")
    return address


def narrowed(cidr: Cidr | None, start: str | None, end: str | None, fields: tuple[str, str]) -> AddressSet:
    """Returns the usable addresses from `start` to `end`. `fields` names the two for error messages."""
    low, high = (cidr.first, cidr.last) if cidr else (0, 0)
    with Faults() as faults:
        with faults.at(fields[0]):
            low = inside(cidr, start) if start else low
        with faults.at(fields[1]):
            high = inside(cidr, end) if end else high
            if end and high < low:
                raise ValueError(f"{end} is below the start, {format_address(low)}")
    if not cidr:
        return AddressSet()
    first, last = usable_span(cidr)
    return AddressSet([(max(first, low), min(last, high))])


def excluded(blocks: Iterable[str], field: str = "exclude") -> AddressSet:
    """Parses a list of CIDRs, ranges and addresses into one set. `field` names the list for error messages."""
    spans = []
    with Faults() as faults:
        for index, block in enumerate(blocks):
            try:
                spans.append(parse_block(block))
            except ValueError as error:
                faults.add((field, index), str(error))
    return AddressSet(spans)


class SubnetSpec(Api, frozen=True):
    cidr: str
    range_start: str | None = None
    range_end: str | None = None
    exclude: tuple[str, ...] = ()
    gateway: str | None = None
    reserved: tuple[str, ...] = ()
    """Addresses that something else uses. Unlike `exclude`, this binds every Subnet of the network."""
    network: str = ""
    clusters: tuple[str, ...] = ()
    node_selector: dict[str, str] = {}
    nodes: tuple[str, ...] = ()
    """Each is `NODE`, or `CLUSTER/NODE`."""
    namespaces: tuple[str, ...] = ()
    max_per_namespace: Annotated[int, Meta(ge=1)] | None = None
    """How many addresses each namespace may have, in all clusters together."""


class SubnetStatus(ResourceStatus, frozen=True):
    """The Subnet's address counts and conditions. A count that does not fit 64 bits is text."""

    total: int | str | None = None
    used: int | str | None = None
    kept: int | None = None
    free: int | str | None = None


class Subnet(Object, frozen=True, kw_only=True):
    spec: SubnetSpec
    status: SubnetStatus = SubnetStatus()

    @property
    def cidr(self) -> Cidr:
        return parse_cidr(self.spec.cidr)

    @property
    def implied(self) -> bool:
        """Returns whether the Subnet was declared only by a range or a subnet device."""
        return names.IMPLIED in self.metadata.annotations

    @property
    def only_reserves(self) -> bool:
        """Returns whether the Subnet excludes its whole CIDR, as one imported from a whereabouts IPPool does."""
        return self.spec.exclude == (self.spec.cidr,)

    @property
    def is_imported(self) -> bool:
        """Returns whether the Subnet lists what whereabouts has given out."""
        return self.only_reserves and self.name.startswith(names.POOL_PREFIX)

    @property
    def governs(self) -> bool:
        """Returns whether the addresses of its block are its own, and not those of a wider Subnet."""
        return not self.implied and (self.is_restricted or bool(self.spec.gateway) or not self.only_reserves)

    @property
    def is_restricted(self) -> bool:
        """Returns whether some namespaces, clusters or nodes are barred from the Subnet, or limited in it."""
        spec = self.spec
        return bool(spec.namespaces or spec.clusters or spec.nodes or spec.node_selector or spec.max_per_namespace)

    def admits(self, namespace: str) -> bool:
        return not self.spec.namespaces or namespace in self.spec.namespaces

    def overrides(self, implied: "Subnet") -> bool:
        """Returns whether this Subnet replaces the implied one. A range that overlaps a declared Subnet makes none."""
        if self.implied or not implied.implied or self.only_reserves or implied.only_reserves:
            return False
        overlaps = self.spec.network == implied.spec.network and self.cidr.overlaps(implied.cidr)
        return overlaps or self.name == implied.name

    def gateway_only(self) -> "Subnet | None":
        """Returns what is left of an overridden Subnet: a reservation that keeps its gateway out of use."""
        if not self.spec.gateway:
            return None
        spec = SubnetSpec(
            cidr=self.spec.cidr, exclude=(self.spec.cidr,), reserved=(self.spec.gateway,), network=self.spec.network
        )
        return replace(self, spec=spec)

    def usable(self) -> AddressSet:
        """Returns the addresses that may be handed out. Raises FieldError if the spec is wrong."""
        spec = self.spec
        cidr = None
        result = AddressSet()
        with at("spec"), Faults() as faults:
            with faults.at("cidr"):
                usable_span(self.cidr)
                cidr = self.cidr
            with faults.at():
                result = narrowed(cidr, spec.range_start, spec.range_end, ("rangeStart", "rangeEnd"))
            for field, blocks in (("exclude", spec.exclude), ("reserved", spec.reserved)):
                if blocks:
                    with faults.at():
                        result -= excluded(blocks, field)
            if spec.gateway:
                with faults.at("gateway"):
                    gateway = parse_address(spec.gateway)
                    if cidr and not cidr.reaches(gateway):
                        raise ValueError(f"{spec.gateway} is outside {cidr}")
                    result.discard(gateway, gateway)
        return result

    def reaches_cluster(self, cluster: str) -> bool:
        return not self.spec.clusters or cluster in self.spec.clusters

    def reaches_node(self, cluster: str, node: Node) -> bool:
        nodes = self.spec.nodes
        is_listed = not nodes or node.name in nodes or f"{cluster}/{node.name}" in nodes
        return is_listed and self.spec.node_selector.items() <= node.metadata.labels.items()


def implied_subnet(cidr: str, network: str = "") -> Subnet:
    """Returns the Subnet that a bare range declares. The range decides its name, so that all declarations agree."""
    block = parse_cidr(cidr)
    name = re.sub(r"[^a-z0-9]+", "-", f"{network[:100]} {block}".lower()).strip("-")
    return Subnet(ObjectMeta(name, annotations={names.IMPLIED: "true"}), spec=SubnetSpec(str(block), network=network))


def merged(earlier: Subnet, later: Subnet) -> Subnet:
    """Merges two implied declarations of one CIDR. The result is the later one, reaching what either does."""
    old, new = earlier.spec, later.spec
    nodes = tuple(sorted({*old.nodes, *new.nodes})) if old.nodes and new.nodes else ()
    clusters = tuple(sorted({*old.clusters, *new.clusters})) if old.clusters and new.clusters else ()
    return replace(later, spec=replace(new, nodes=nodes, clusters=clusters))

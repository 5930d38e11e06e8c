"""The VlanPool, which reserves VLAN ids for namespaces, and the ids that a config puts on the wire."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from moorline_model.field_errors import FieldError, at
from moorline_model.k8s.meta import Api, DnsLabel, Object
from moorline_model.k8s.readiness import ResourceStatus
from moorline_model.network.cni import Interface, any_case, plugins_of, trunk_spans
from moorline_model.network.config_rules import LINK_NAME
from moorline_model.network.devices import parse_vlans
from moorline_model.network.segments import subinterface_of


class VlanPoolSpec(Api, frozen=True):
    vlans: str | int
    """Ids and ranges, such as `300-310,400`."""
    namespaces: Annotated[tuple[DnsLabel, ...], Meta(min_length=1)]
    clusters: tuple[str, ...] = ()
    parents: tuple[str, ...] = ()


class VlanPool(Object, frozen=True, kw_only=True):
    spec: VlanPoolSpec
    status: ResourceStatus = ResourceStatus()

    def check(self) -> None:
        """Raises FieldError if the spec is wrong. A parent that no NIC can be called would protect nothing."""
        self.ids()
        for index, parent in enumerate(self.spec.parents):
            if not LINK_NAME.fullmatch(parent) or subinterface_of(parent) or "*" in parent:
                raise FieldError(("spec", "parents", index), f"{parent!r} is not the name of a NIC, such as eth1")

    def ids(self) -> frozenset[int]:
        """Returns the reserved ids. Raises FieldError if they cannot be read."""
        with at("spec", "vlans"):
            if not (spans := parse_vlans(str(self.spec.vlans))):
                raise ValueError("it names no VLAN id")
        return frozenset(vlan for span in spans for vlan in span)

    def reaches_cluster(self, cluster: str) -> bool:
        return not self.spec.clusters or cluster in self.spec.clusters

    def covers(self, parent: str) -> bool:
        return not self.spec.parents or parent in self.spec.parents


def wire_of(interface: Interface) -> tuple[str | None, set[int]]:
    """Returns the interface's NIC or bridge, and the ids with which its frames leave that.

    On a sub-interface only the outermost id counts, since any other travels inside that VLAN.
    """
    parent = interface.parent
    ids = {vlan for vlan in (interface.vlan, interface.tag, *_trunk_ids(interface)) if vlan}
    while interface.needs_nic and (outer := subinterface_of(parent)):
        parent, ids = outer[0], {outer[1]}
    return parent, ids


def _trunk_ids(interface: Interface) -> Iterator[int]:
    if not interface.needs_nic:
        for span in trunk_spans(any_case(plugins_of(interface.config)[0], "vlanTrunk")):
            yield from span

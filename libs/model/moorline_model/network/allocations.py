"""The allocation: the addresses and MACs that an owner keeps, also while it has no pod.

A lease is one pod's attachment to an allocation. It names the owner, and the allocation is made from it.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from moorline_model.codec import Record, digest
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.network.addresses import format_address
from moorline_model.network.holdings import Wired, wiring_of
from moorline_model.network.leases import Attachment, Owner, lease_of
from moorline_model.network.segments import FixedUse, Segment

OwnerKey: TypeAlias = tuple[str, Owner]
"""An owner, after its namespace."""
TAKE_A_MAC = ("macvlan", "bridge", "vlan")
"""The plugin types whose interfaces Moorline gives a MAC. An ipvlan or a host-device has its NIC's."""


class Hold(NamedTuple):
    """An address or a MAC that is taken on a segment. One whose network is None is taken in all of them."""

    network: str | None
    value: int | str
    segment: Segment


class HeldInterface(Record, frozen=True):
    """What one interface takes, in a form that needs neither its claim nor its config."""

    attachment: Attachment
    segment: Segment
    fixed_mac: str | None = None
    any_network: bool = False
    """Its static addresses name no network, so any may yet get their Subnet."""

    @staticmethod
    def of(wired: Wired, node: str) -> "HeldInterface":
        attachment, interface = wired
        if interface is None:
            return HeldInterface(attachment, wired.segment)
        segment = interface.segment_on(node) if attachment.plugin == "bridge" else wired.segment
        return HeldInterface(attachment, segment, interface.mac, bool(interface.ipam and interface.ipam.any_network))

    @property
    def mac(self) -> str:
        return self.fixed_mac or self.attachment.mac

    def holds(self) -> Iterator[Hold]:
        for leased in self.attachment.addresses:
            network = None if self.any_network and not leased.subnet else self.attachment.network
            yield Hold(network, leased.number, self.segment)
        if self.mac:
            yield Hold(None, self.mac, self.segment)

    def fixed_uses(self) -> Iterator[FixedUse]:
        """Yields the MAC, and the addresses that are in no Subnet."""
        if self.mac:
            yield FixedUse("mac", self.mac, self.segment)
        for leased in self.attachment.addresses:
            if not leased.subnet:
                yield FixedUse("address", format_address(leased.number), self.segment, self.attachment.network)


class AddressAllocation(Record, frozen=True, omit_defaults=False):
    namespace: str
    owner: Owner
    interfaces: tuple[HeldInterface, ...]
    pod: str = ""
    """The pod that has it, or had it last."""
    version: Literal[1] = 1

    @property
    def key(self) -> OwnerKey:
        return self.namespace, self.owner

    @property
    def addresses(self) -> list[tuple[str, int]]:
        """Returns each address as (network, address)."""
        attachments = (held.attachment for held in self.interfaces)
        return [(attachment.network, leased.number) for attachment in attachments for leased in attachment.addresses]


def id_of(key: OwnerKey) -> str:
    """Returns a short text that stands for the owner."""
    return digest(key)[:20]


def owners_in(claim: ResourceClaim | None) -> set[OwnerKey]:
    """Returns the owners that the claim's lease names."""
    if not (claim and claim.status.devices and (lease := lease_of(claim))):
        return set()
    return {(claim.namespace, attachment.owner) for attachment in lease.attachments if attachment.owner}


def allocation_from(key: OwnerKey, claims: Iterable[ResourceClaim]) -> AddressAllocation:
    """Returns what the leases of one pod's claims give an owner."""
    namespace, owner = key
    interfaces = []
    pod = ""
    for claim in claims:
        if lease := lease_of(claim):
            pod = lease.pod
            for wired in wiring_of(claim):
                plain = wired._replace(attachment=replace(wired.attachment, reused=False, standby=False))
                if wired.attachment.owner == owner and any((held := HeldInterface.of(plain, lease.node)).holds()):
                    interfaces.append(held)
    return AddressAllocation(namespace, owner, tuple(interfaces), pod)

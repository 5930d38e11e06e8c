"""The lease: which interfaces and addresses one pod holds through one claim.

It lives on the claim, in `status.devices[].data` of the claim's first network result, and is written together with
the allocation.
"""

from collections.abc import Iterable
from typing import Literal

from msgspec import field
from msgspec.structs import replace

from moorline_model.codec import Json, Record, convert, plain
from moorline_model.k8s.claims import DeviceStatus, ResourceClaim
from moorline_model.names import DRIVER
from moorline_model.network.addresses import parse_address
from moorline_model.network.segments import subinterface_of

KIND = "Lease"


class LeasedAddress(Record, frozen=True):
    address: str
    """The address with its prefix length."""
    subnet: str | None = None
    gateway: str | None = None

    @property
    def number(self) -> int:
        return parse_address(self.address.partition("/")[0])


class Owner(Record, frozen=True):
    """What keeps an interface's addresses and MAC after its pod has gone. It is in the pod's namespace."""

    kind: Literal["StatefulSet", "VirtualMachine", "VirtualMachineInstance", "IPAMClaim"]
    name: str
    uid: str
    member: str = ""
    """For a StatefulSet, the name of the member's pods."""

    def __str__(self) -> str:
        return f"member {self.member} of {self.kind} {self.name}" if self.member else f"{self.kind} {self.name}"


class Attachment(Record, frozen=True):
    """One interface of a lease: its parent, its VLAN id and its addresses."""

    request: str
    interface: str
    plugin: str
    parent: str
    device: str
    vlan: int | None = None
    network: str = ""
    addresses: tuple[LeasedAddress, ...] = ()
    bandwidth: int = 0
    """What the interface takes of its parent's bandwidth, in bits a second."""
    link_mode: str = field(default="", name="regime")
    """The mode on which interfaces that share a NIC must agree. See `cni.Interface.link_mode`."""
    by_multus: bool = False
    """The node had Multus when the pod was placed, so whereabouts is to hand the pod these addresses."""
    tag: int | None = None
    """The VLAN that Multus puts the interface on, if that is neither the pod's own nor made by Moorline."""
    trunk: str = ""
    """Only in a report: the further VLAN ids that its frames can have, as a list with ranges."""
    owner: Owner | None = None
    mac: str = ""
    """The MAC that Moorline gives the interface of an owner, unless the config fixes one."""
    reused: bool = False
    """An earlier pod of the owner had these addresses, so they are not swapped for others."""
    standby: bool = False
    """The pod is the target of a live migration. Its source still answers for the addresses and the MAC."""

    @property
    def subinterface(self) -> tuple[str, int] | None:
        """Returns the NIC and the VLAN id of a parent that the node makes on demand, and that pods share."""
        found = subinterface_of(self.parent) if self.link_mode else None
        return found if found and self.device.endswith(f"-vlan-{found[1]}") else None

    @property
    def vlan_in_use(self) -> int | None:
        """Returns the VLAN id that the interface has for itself, or shares with others."""
        return self.subinterface[1] if self.subinterface else self.vlan or self.tag


class NetworkLease(Record, frozen=True, omit_defaults=False, tag_field="kind", tag=KIND):
    pod: str
    pod_uid: str
    node: str
    attachments: tuple[Attachment, ...]
    since: float = 0
    """When the pod got these addresses, in seconds since 1970. It is 0 in a lease that does not say."""
    version: Literal[1] = 1

    @property
    def addresses(self) -> list[tuple[str, int]]:
        """Returns each leased address as (network, address)."""
        return [
            (attachment.network, leased.number) for attachment in self.attachments for leased in attachment.addresses
        ]

    def holds_the_same_as(self, other: "NetworkLease | None") -> bool:
        """Returns whether both give one pod the same addresses. A lease can get its owner later."""
        return other is not None and (self.pod_uid, self.addresses) == (other.pod_uid, other.addresses)

    @property
    def is_standby(self) -> bool:
        return any(attachment.standby for attachment in self.attachments)

    @property
    def vlans(self) -> list[tuple[str, int]]:
        """Returns each leased VLAN id as (parent, id)."""
        return [(attachment.parent, attachment.vlan) for attachment in self.attachments if attachment.vlan]


def read_lease(status: DeviceStatus) -> NetworkLease | None:
    """Returns the lease in a device's status, if any. Raises ValueError for data of kind Lease that is malformed."""
    if status.driver != DRIVER or not status.data or status.data.get("kind") != KIND:
        return None
    if cached := _CACHE.get(id(status.data)):
        return cached[1]
    lease = convert(status.data, NetworkLease)
    _ = lease.addresses  # raises if one cannot be parsed
    _remember(status.data, lease)
    return lease


def lease_data(lease: NetworkLease) -> Json:
    """Returns the lease as the value of `status.devices[].data`."""
    data: Json = plain(lease)
    _remember(data, lease)
    return data


def lease_data_for(data: Json, lease: NetworkLease, pod_uid: str) -> Json:
    """Returns a lease's `data` with another pod UID."""
    moved = data | {"podUid": pod_uid}
    _remember(moved, replace(lease, pod_uid=pod_uid))
    return moved


_CACHE: dict[int, tuple[Json, NetworkLease]] = {}
"""Leases by the id of their data, as many parts read one on each change. Holding the data keeps its id from reuse."""


def _remember(data: Json, lease: NetworkLease) -> None:
    if len(_CACHE) >= 2048:
        _CACHE.clear()
    _CACHE[id(data)] = data, lease


def lease_of(claim: ResourceClaim) -> NetworkLease | None:
    """Returns the claim's lease, or None.

    A lease that is malformed or of a later version gives None too. What such a claim holds still counts as taken.
    """
    for status in claim.status.devices:
        try:
            if lease := read_lease(status):
                return lease
        except ValueError:
            continue
    return None


def leased_addresses(claims: Iterable[ResourceClaim]) -> list[str]:
    """Returns the addresses that the claims hold, each with its prefix length."""
    leases = filter(None, map(lease_of, claims))
    return [leased.address for lease in leases for attachment in lease.attachments for leased in attachment.addresses]

"""The lease: which interfaces and addresses one pod holds through one claim.

It lives on the claim, in `status.devices[].data` of the claim's first network result, and is written together with
the allocation.
"""

import contextlib
from typing import Literal

from msgspec import field

from moorline_model.codec import Json, Record, convert, plain
from moorline_model.k8s.claims import DeviceStatus, ResourceClaim
from moorline_model.names import DRIVER
from moorline_model.network.addresses import parse_address

KIND = "Lease"


class LeasedAddress(Record, frozen=True):
    address: str
    """With its prefix length."""
    subnet: str | None = None
    gateway: str | None = None

    @property
    def number(self) -> int:
        return parse_address(self.address.partition("/")[0])


class Attachment(Record, frozen=True):
    request: str
    interface: str
    plugin: str
    parent: str
    device: str
    vlan: int | None = None
    network: str = ""
    addresses: tuple[LeasedAddress, ...] = ()
    bandwidth: int = 0
    """Of the parent, in bits a second."""
    link_mode: str = field(default="", name="regime")
    """As in `cni.Interface`."""


class NetworkLease(Record, frozen=True, omit_defaults=False, tag_field="kind", tag=KIND):
    pod: str
    pod_uid: str
    node: str
    attachments: tuple[Attachment, ...]
    version: Literal[1] = 1

    @property
    def addresses(self) -> list[tuple[str, int]]:
        """Each with its address space."""
        return [(each.network, leased.number) for each in self.attachments for leased in each.addresses]

    @property
    def vlans(self) -> list[tuple[str, int]]:
        """Each with its parent."""
        return [(each.parent, each.vlan) for each in self.attachments if each.vlan]


def read_lease(status: DeviceStatus) -> NetworkLease | None:
    """Raises ValueError for something that calls itself a lease and is none."""
    if status.driver != DRIVER or not status.data or status.data.get("kind") != KIND:
        return None
    if (known := _READ.get(id(status.data))) is None:
        lease = convert(status.data, NetworkLease)
        _ = lease.addresses
        return _noted(status.data, lease)
    return known[1]


def lease_data(lease: NetworkLease) -> Json:
    """For `status.devices[].data`."""
    data: Json = plain(lease)
    _noted(data, lease)
    return data


_READ: dict[int, tuple[Json, NetworkLease]] = {}
"""Many parts read a claim's lease on each change. Holding the data keeps its id from being used again."""


def _noted(data: Json, lease: NetworkLease) -> NetworkLease:
    if len(_READ) >= 2048:
        _READ.clear()
    _READ[id(data)] = data, lease
    return lease


def lease_of(claim: ResourceClaim) -> NetworkLease | None:
    """None also for a lease that is malformed or of a later version. What such a claim holds still counts as taken."""
    for status in claim.status.devices:
        with contextlib.suppress(ValueError):
            if lease := read_lease(status):
                return lease
    return None

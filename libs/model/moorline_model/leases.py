"""The lease: which interfaces and addresses one pod holds through one claim.

It lives on the claim, in `status.devices[].data` of the claim's first network result, and is written together with
the allocation.
"""

from typing import Literal

from moorline_model.addresses import parse_address
from moorline_model.claims import ResourceClaim
from moorline_model.codec import Record, convert
from moorline_model.names import DRIVER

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


class Lease(Record, frozen=True, omit_defaults=False, tag_field="kind", tag=KIND):
    pod: str
    pod_uid: str
    node: str
    attachments: tuple[Attachment, ...]
    version: Literal[1] = 1

    @property
    def addresses(self) -> list[tuple[str, int]]:
        """Those that come from a Subnet, each with its address space."""
        return [
            (each.network, leased.number) for each in self.attachments for leased in each.addresses if leased.subnet
        ]

    @property
    def vlans(self) -> list[tuple[str, int]]:
        """Each with its parent."""
        return [(each.parent, each.vlan) for each in self.attachments if each.vlan]


def lease_of(claim: ResourceClaim) -> Lease | None:
    for status in claim.status.devices:
        if status.driver == DRIVER and status.data and status.data.get("kind") == KIND:
            return convert(status.data, Lease)
    return None

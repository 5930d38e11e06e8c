"""Questions about what a cluster or a node holds."""

from moorline_model.codec import Record
from moorline_model.k8s.meta import Key
from moorline_model.network.addresses import AddressSet
from moorline_model.network.devices import lists_vlan
from moorline_model.network.leases import Attachment, NetworkLease
from moorline_model.network.segments import FixedUse


class Found(Record, frozen=True):
    exists: bool


class FindHolders(Record, frozen=True):
    """Every condition that is given must hold."""

    network: str | None = None
    addresses: AddressSet | None = None
    vlan: int | None = None
    node: str | None = None
    after: Key | None = None
    unleased: bool = False
    """Asks for the pods that Multus has attached without Moorline, in place of the leases."""
    kept: bool = False
    """Asks for the allocations that no pod has, in place of the leases."""

    def matches(self, attachment: Attachment) -> bool:
        return (
            self.network in (None, attachment.network)
            and (self.vlan in (None, attachment.vlan_in_use) or lists_vlan(attachment.trunk, self.vlan or 0))
            and (self.addresses is None or any(each.number in self.addresses for each in attachment.addresses))
        )


class Holder(Record, frozen=True):
    """A lease. For a pod that has none, `claim` is the pod's own key, and `lease` describes what the pod shows.

    Where only whereabouts still has an address down for a pod that does not run, `lease` has no node. Nor has it for
    an allocation that is `kept`, whose `claim` names no object.
    """

    claim: Key
    claim_uid: str
    lease: NetworkLease
    ended: bool
    """The pod is gone or finished, and the node has yet to confirm it."""
    fixed: tuple[FixedUse, ...] = ()
    submitted: bool = False
    """The pod came through the hub."""
    unleased: bool = False
    kept: bool = False


class Holders(Record, frozen=True):
    holders: tuple[Holder, ...]
    more: bool = False


class SetAside(Record, frozen=True):
    """A pooled address that is given to no pod, because another host answered for it."""

    network: str
    address: str
    subnet: str
    mac: str
    node: str
    pod: Key
    """The pod that was to have it."""
    since: str


class DoubleAllocation(Record, frozen=True):
    """A device that its claims hold more of than there is."""

    device: str
    """As `DRIVER/POOL/NAME`."""
    claims: tuple[Key, ...]
    pods: tuple[Key, ...]


class Survey(Record, frozen=True):
    """A cluster's own record of its grants, by address space, its nodes that have a driver, and what is amiss."""

    grants: dict[str, AddressSet]
    nodes: tuple[str, ...]
    set_aside: tuple[SetAside, ...] = ()
    double_allocations: tuple[DoubleAllocation, ...] = ()


class NodeHoldings(Record, frozen=True):
    """The leases that a node has prepared, by claim UID."""

    leases: dict[str, NetworkLease]


class ReleaseNode(Record, frozen=True):
    node: str
    force: bool = False


class ReleaseAddresses(Record, frozen=True):
    """Asks that those of the addresses which are set aside be given out again."""

    addresses: AddressSet
    dry_run: bool = False


class ReleasedAddresses(Record, frozen=True):
    released: tuple[SetAside, ...]

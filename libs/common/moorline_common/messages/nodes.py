"""Between an agent and its nodes' drivers."""

from moorline_model.codec import Record
from moorline_model.k8s.meta import Key
from moorline_model.network.leases import Attachment


class ClaimOnNode(Record, frozen=True):
    claim: Key
    claim_uid: str
    pod_uid: str


class Interface(Record, frozen=True):
    name: str
    hardware_address: str
    addresses: tuple[str, ...]
    gateways: tuple[str, ...] = ()
    """Those of its default routes."""
    network: str = ""
    """For a pod's primary interface, the name in the CNI config."""


class Attached(Record, frozen=True):
    subject: ClaimOnNode
    interfaces: tuple[Interface, ...]
    by_multus: bool = False
    """Multus has made the interfaces, and has written the pod's `network-status` itself."""
    primary: Interface | None = None
    """The pod's own interface, if the claim stands for its Multus annotation."""


class FoundAddresses(Record, frozen=True):
    """Multus has given these interfaces other addresses than their lease has."""

    subject: ClaimOnNode
    interfaces: tuple[Interface, ...]


class Adoption(Record, frozen=True):
    refusal: str = ""
    """Why the pod may not keep the addresses. If this is empty, its lease has them now."""


class ReleaseAnswer(Record, frozen=True):
    gone: bool
    """The node has no interface from this lease, and will refuse it from now on."""


class AddressConflict(Record, frozen=True):
    """Another host answers for an address that an interface was to have."""

    interface: str
    address: str
    mac: str

    def __str__(self) -> str:
        return f"address {self.address} of {self.interface} is in use by another host, with MAC address {self.mac}"


class ConflictReport(Record, frozen=True):
    subject: ClaimOnNode
    conflict: AddressConflict


class ConflictAnswer(Record, frozen=True):
    refusal: str = ""
    """Why the lease keeps the address. If this is empty, the lease no longer has it."""


class Probe(Record, frozen=True):
    """Asks a node who answers for the attachment's addresses, on the attachment's network."""

    attachment: Attachment
    tag: int = 0
    """The VLAN of a bridge's port."""
    gateways: tuple[str, ...] = ()
    """The addresses that the bridge itself is to take."""


class Probed(Record, frozen=True):
    conflicts: tuple[AddressConflict, ...]
